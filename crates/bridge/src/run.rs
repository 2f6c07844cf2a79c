//! Run control. The debugger forgets a step when it is interrupted, so the bridge remembers where each step is to end.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use logging::LogError;
use procfs_core::FromRead;
use procfs_core::process::Stat;
use protocol::{Change, Ending, Happening, Reason, Resume, Signal, Skip, StepKind};
use serde_json::Value;

use crate::record::{Fields, Record};
use crate::{Bridge, Subject, breakpoints};

#[derive(Default)]
pub struct Control {
    /// The token of the command that attaches, until the process has stopped for it.
    attach: Option<u64>,
    /// What the user has resumed the rank for.
    pub goal: Option<Goal>,
    pub is_executing: bool,
    pub is_paused: bool,
    pub is_halting: bool,
    pub is_configured: bool,
    pub is_killed: bool,
    pub has_ended: bool,
    has_interrupted: bool,
    /// Since when the debugger has owed a stop.
    awaited_since: Option<std::time::Instant>,
    /// An interrupt's signal may come after another stop.
    pub is_owed_interrupt: bool,
    /// The thread of the host that the user had selected. An interrupt may come to another.
    thread: Option<u32>,
    /// The kernel's id of that thread. Nothing, once an interrupt is to go to the whole process.
    thread_id: Option<u32>,
    /// The frame that was chosen. Otherwise it is the user's own.
    pub level: Option<usize>,
    pub cause: Option<String>,
    pub returned: Option<protocol::Value>,
    pub change: Option<Change>,
    /// The MPI call that the rank was last seen in.
    pub last_call: Option<(usize, protocol::Frame)>,
}

#[derive(Clone)]
pub enum Goal {
    Continue,
    Reach {
        /// What is run in the frame at `depth`, once the thread is back in it. With none, that is all.
        command: Option<String>,
        depth: usize,
        line: Option<u32>,
        /// How often more.
        repeats: u32,
        is_returning: bool,
    },
}

impl Control {
    pub fn new(attach: u64, subject: &Subject) -> Self {
        Self {
            attach: Some(attach),
            goal: subject.is_running.then_some(Goal::Continue),
            is_executing: true,
            thread: Some(1),
            thread_id: Some(subject.pid),
            ..Self::default()
        }
    }
}

impl Bridge {
    pub(crate) fn plan(&mut self, how: &Resume) -> Result<()> {
        let (command, count) = match how {
            Resume::Continue | Resume::Finish => (None, 1),
            Resume::Step(kind, count) => {
                let word = match kind {
                    StepKind::Into => "step",
                    StepKind::Over => "next",
                    StepKind::Forward => "until",
                    StepKind::Instruction => "step-instruction",
                    StepKind::OverInstruction => "next-instruction",
                };
                (Some(format!("-exec-{word}")), *count)
            }
            Resume::RunTo { location, any_frame } => {
                let place = breakpoints::place_of(location, "-")?;
                (
                    Some(crate::debugger::console(&format!(
                        "{} {place} &",
                        if *any_frame { "advance" } else { "until" }
                    ))),
                    1,
                )
            }
            Resume::Divert(_) | Resume::Call => return Err(self.unsupported()),
        };
        let thread = self.is_on_host().then(|| self.selected_thread()).transpose()?;
        if std::mem::replace(&mut self.control.thread, thread) != thread || self.control.thread_id.is_none() {
            self.control.thread_id = thread.and_then(|thread| self.kernels_id_of(thread));
        }
        self.control.goal =
            Some(if *how == Resume::Continue { Goal::Continue } else { self.aim(command, count - 1)? });
        (self.control.level, self.control.cause, self.control.returned, self.control.change) =
            Default::default();
        Ok(())
    }

    fn aim(&mut self, command: Option<String>, repeats: u32) -> Result<Goal> {
        let frames = self.frames()?;
        let is_by_instruction = command.as_ref().is_some_and(|own| own.ends_with("instruction"));
        let level =
            if is_by_instruction { 0 } else { self.selected_level(&frames) } + usize::from(command.is_none());
        let line = frames.get(level).context("`finish` has no meaning in the outermost frame")?.line;
        Ok(Goal::Reach { command, depth: frames.len() - level, line, repeats, is_returning: false })
    }

    /// Deals with what the debugger has said, and then moves it towards what is wanted.
    pub(crate) fn advance(&mut self) -> Result<()> {
        loop {
            while let Some(record) = self.debugger.next_record()? {
                self.hear(record)?;
            }
            if self.control.has_ended || self.control.attach.is_some() || !self.act()? {
                return Ok(());
            }
        }
    }

    fn hear(&mut self, record: Record) -> Result<()> {
        let Record::Fields { token, kind, class, fields } = record else { return Ok(()) };
        match (kind, class.as_str()) {
            ('^', "error") if token.is_some() && token == self.control.attach => {
                bail!("{} cannot attach: {}", self.debugger.name, fields.text("msg").unwrap_or_default())
            }
            ('*', "stopped") if self.control.attach.take().is_some() => {
                self.control.is_executing = false;
                if self.subject.is_suspended {
                    self.send_signal(rustix::process::Signal::CONT);
                }
            }
            ('*', "stopped") => self.stopped(&fields)?,
            // The user has resumed it through `vendor`.
            ('*', "running") if self.control.goal.is_none() && !self.control.is_executing => {
                (self.control.goal, self.control.is_executing) = (Some(Goal::Continue), true);
            }
            ('=', "library-loaded" | "library-unloaded") => self.libraries = None,
            _ => {}
        }
        Ok(())
    }

    /// Says whether it has done something, which may have brought news.
    fn act(&mut self) -> Result<bool> {
        let must_stop = self.control.is_paused || self.control.is_halting;
        if self.control.is_executing {
            let is_due = must_stop && !std::mem::replace(&mut self.control.has_interrupted, true);
            self.control.is_owed_interrupt |= is_due;
            // The debugger's own way is SIGINT, which a program may block, and dies of if it comes after a detach.
            is_due.then(|| self.send_interrupt());
            return Ok(false);
        }
        if self.control.is_killed {
            self.end(Reason::Ended(Ending::Killed(Signal::KILL)));
            return Ok(false);
        }
        self.update_settings()?;
        self.update_breakpoints()?;
        match self.control.goal.clone() {
            Some(_) if self.control.is_halting => self.stop(Reason::Interrupt, None),
            Some(goal) if !must_stop => {
                if let Err(error) = self.pursue(goal) {
                    self.news.push_back(Happening::Failure(error.to_string()));
                    self.stop(Reason::Interrupt, None);
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// It goes to the resumed thread. If another took it before that one had left its breakpoint, GDB would tell the
    /// same hit again.
    fn send_interrupt(&self) {
        match self.control.thread_id {
            Some(id) => (self.subject.stop_thread)(self.subject.pid, id),
            None => self.send_signal(rustix::process::Signal::STOP),
        }
    }

    /// A signal for a thread is lost with that thread.
    pub(crate) fn notice_lost_interrupt(&mut self) -> Option<()> {
        let id =
            self.control.thread_id.filter(|_| self.control.is_executing && self.control.has_interrupted)?;
        let stat = Stat::from_file(format!("/proc/{}/task/{id}/stat", self.subject.pid));
        (!stat.is_ok_and(|own| !matches!(own.state, 'Z' | 'X'))).then(|| {
            self.control.thread_id = None;
            self.send_interrupt();
        })
    }

    fn update_settings(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.control.is_configured, true) {
            return Ok(());
        }
        let (settings, limit) = (&self.settings, |count: u32| if count == u32::MAX { 0 } else { count });
        let mut lines = vec![
            format!("set print elements {}", limit(settings.print_elements)),
            format!("set print repeats {}", limit(settings.print_repeats)),
            format!("set backtrace past-main {}", u8::from(settings.backtrace_past_main)),
            format!("set scheduler-locking {:?}", settings.scheduler_locking).to_lowercase(),
            "skip delete".into(),
        ];
        // Whether a signal is a stop is decided here.
        let handled = settings.signals.keys().chain([&Signal::INT]);
        lines.extend(handled.map(|&signal| {
            format!("handle {signal} stop {}pass", if settings.policy(signal).pass { "" } else { "no" })
        }));
        lines.extend(settings.skips.iter().map(|skip| match skip {
            Skip::Mpi => "skip -rfunction ^P?MPI_".into(),
            Skip::Function(name) => {
                format!("skip -rfunction ^{}$", name.replace('*', ".*").replace('?', "."))
            }
            Skip::File(name) => format!("skip -gfile {}", crate::record::quoted(name)),
        }));
        // There may be no skips to delete, and a device may have no locking.
        lines.iter().for_each(|line| _ = self.debugger.console(line).log_error("configure the GPU debugger"));
        Ok(())
    }

    fn pursue(&mut self, goal: Goal) -> Result<()> {
        let command = match goal {
            Goal::Continue => "-exec-continue".into(),
            Goal::Reach { command, depth, line, repeats, .. } => {
                self.control.thread.map(|thread| self.select_thread(thread)).transpose()?;
                let frames = self.frames()?;
                let is_returning = frames.len() > depth;
                let is_there = frames.len() < depth
                    || !is_returning && frames.first().is_some_and(|own| own.line != line);
                self.control.goal =
                    Some(Goal::Reach { command: command.clone(), depth, line, repeats, is_returning });
                self.debugger
                    .command(&format!("-stack-select-frame {}", frames.len().saturating_sub(depth + 1)))?;
                match command.filter(|_| !is_there) {
                    _ if is_returning => "-exec-finish".into(),
                    Some(command) => command,
                    None => return self.conclude(),
                }
            }
        };
        self.debugger.command(&command)?;
        (self.control.is_executing, self.control.has_interrupted, self.control.awaited_since) =
            (true, false, None);
        Ok(())
    }

    /// One step has ended.
    fn conclude(&mut self) -> Result<()> {
        self.control.level = Some(0);
        match self.control.goal.take() {
            Some(Goal::Reach { command, repeats: repeats @ 1.., .. }) => {
                self.control.goal = Some(self.aim(command, repeats - 1)?)
            }
            _ => self.stop(Reason::Step, Some(0)),
        }
        Ok(())
    }

    fn stop(&mut self, reason: Reason, level: Option<usize>) {
        (self.control.goal, self.control.is_halting, self.control.level) = (None, false, level);
        self.news.push_back(Happening::Stopped(reason));
    }

    fn end(&mut self, reason: Reason) {
        self.control.has_ended = true;
        self.stop(reason, None);
    }

    /// The debugger does not notice that a process is killed while it holds that stopped.
    pub(crate) fn notice_death(&mut self) -> Option<()> {
        (!self.control.has_ended && !self.control.is_executing).then_some(())?;
        let stat_in = |folder: &Path| Stat::from_file(folder.join("stat")).ok();
        let folder = Path::new("/proc").join(self.subject.pid.to_string());
        let own = stat_in(&folder).filter(|own| own.state == 'Z')?;
        let mut threads =
            folder.join("task").read_dir().ok()?.flatten().filter_map(|own| stat_in(&own.path()));
        let status = own.exit_code.filter(|_| threads.all(|thread| thread.state == 'Z'))?;
        self.end(Reason::Ended(Ending::of(ExitStatusExt::from_raw(status))));
        Some(())
    }

    /// For an attach or an interrupt, to which no command's patience applies.
    pub(crate) fn notice_silence(&mut self) {
        let control = &mut self.control;
        let is_awaited = !control.has_ended
            && control.is_executing
            && (control.attach.is_some() || control.has_interrupted);
        control.awaited_since =
            is_awaited.then(|| control.awaited_since.unwrap_or_else(std::time::Instant::now));
        if control.awaited_since.is_some_and(|since| since.elapsed() > crate::debugger::PATIENCE) {
            self.control.is_owed_interrupt.then(|| self.send_signal(rustix::process::Signal::CONT));
            self.give_up(&anyhow::anyhow!("{} has not answered for two minutes", self.debugger.name));
        }
    }

    pub(crate) fn give_up(&mut self, error: &anyhow::Error) {
        if self.subject.is_suspended && self.control.attach.is_some() {
            self.send_signal(rustix::process::Signal::CONT);
        }
        self.end(if self.control.is_killed {
            Reason::Ended(Ending::Killed(Signal::KILL))
        } else {
            Reason::Lost(error.to_string())
        });
    }

    fn stopped(&mut self, stop: &Value) -> Result<()> {
        self.control.is_executing = false;
        let (name, reason) =
            (stop.text("signal-name").unwrap_or_default(), stop.text("reason").unwrap_or_default());
        match reason {
            "exited-normally" | "exited" => {
                let code = stop.text("exit-code").map_or(Ok(0), |code| i32::from_str_radix(code, 8))?;
                self.end(Reason::Ended(Ending::Exited(code)));
            }
            "exited-signalled" => {
                self.end(Reason::Ended(Ending::Killed(Signal::parse(name).unwrap_or(Signal::KILL))))
            }
            "signal-received" => self.signalled(name, stop.text("signal-meaning").unwrap_or_default()),
            "breakpoint-hit" => self.hit(stop.number("bkptno").unwrap_or_default())?,
            _ if reason.contains("watchpoint") => self.watched(stop),
            // It gives no reason when it has left a frame without lines.
            "function-finished" | ""
                if matches!(
                    self.control.goal,
                    Some(Goal::Reach { command: Some(_), is_returning: true, .. })
                ) => {}
            "end-stepping-range" | "location-reached" | "function-finished" => {
                self.control.returned = stop.text("return-value").map(|text| self.value_of(text));
                self.conclude()?;
            }
            _ if self.control.has_interrupted => {}
            _ => self.stop(Reason::Interrupt, Some(0)),
        }
        Ok(())
    }

    fn signalled(&mut self, name: &str, meaning: &str) {
        if matches!(name, "0" | "SIGSTOP") {
            self.control.is_owed_interrupt = false;
            self.control.thread.map(|thread| self.select_thread(thread));
            return;
        }
        // A device has faults of its own, such as CUDA_EXCEPTION_14.
        let signal = Signal::parse(name).unwrap_or_else(|| {
            self.control.cause = Some(format!("{meaning} ({name}, on the device)"));
            Signal::SEGV
        });
        let policy = self.settings.policy(signal);
        // The debugger cannot hold a rank as it dies, so a fault is a stop even where nobody is watching.
        let is_failure =
            signal.is_crash() && self.breakpoints.is_guarded && !self.settings.signals.contains_key(&signal);
        if policy.stop || is_failure {
            self.stop(Reason::Signal(signal), None);
        } else if policy.print {
            self.news.push_back(Happening::Note(format!("received {signal} ({})", signal.meaning())));
        }
    }

    fn hit(&mut self, number: u32) -> Result<()> {
        match self.breakpoints.numbered(number).cloned() {
            Some(protocol::Breakpoint { log: Some(log), id, .. }) => {
                let line = self.printf(&log).unwrap_or_else(|error| format!("dprintf {id}: {error}"));
                self.news
                    .push_back(Happening::Logged(format!("{}\n", line.strip_suffix('\n').unwrap_or(&line))));
            }
            Some(own) => self.stop(Reason::Breakpoint(vec![own.id]), Some(0)),
            None if Some(number) != self.breakpoints.guard => self.stop(Reason::Interrupt, Some(0)),
            None if self.breakpoints.is_guarded => {
                let code = self.evaluate("errorcode").or_else(|_| self.evaluate("$esi"))?;
                self.stop(Reason::Abort(code.parse().unwrap_or(1)), None);
            }
            None => {}
        }
        Ok(())
    }

    fn watched(&mut self, stop: &Value) {
        let number = ["wpt", "hw-rwpt", "hw-awpt"]
            .iter()
            .find_map(|name| stop[name].number("number"))
            .or(stop.number("wpnum"));
        let Some((id, protocol::Location::Watch(watch))) =
            number.and_then(|number| self.breakpoints.numbered(number)).map(|own| (own.id, &own.location))
        else {
            return self.stop(Reason::Interrupt, Some(0));
        };
        let expression = watch.expression.clone();
        let [old, new, read] =
            ["old", "new", "value"].map(|name| Some(self.value_of(stop["value"].text(name)?)));
        self.control.change = Some(Change { id, expression, old, new: new.or(read), origin: None });
        self.stop(Reason::Watchpoint(vec![id]), Some(0));
    }
}
