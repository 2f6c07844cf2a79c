//! A rank that is traced only while it fails, or while somebody inspects it.
//!
//! A query attaches to the process and detaches again. A failure, an interrupt or a breakpoint also *arms* it: the entry
//! hooks give way to the engine's breakpoints, and from then on it is debugged like any other rank.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use engine::{Identity, Process};
use logging::LogError;
use protocol::{Answer, Breakpoint, Debuggee, Ending, Happening, Query, Reason, Resume, Settings, Signal};
use ranks::Rank;
use recorder::monitor::{FAULT_LOG_LENGTH, FAULT_LOG_SYMBOL, FaultLog};
use target::Tracer;

use super::Notice;
use super::entry_hooks::EntryHooks;
use super::process_handle::ProcessHandle;
use crate::doorbells::Doorbells;

/// How long a rank stays traced after a possible failure, or after a query that the next one builds on.
const LINGER_TIME: Duration = Duration::from_secs(2);

pub struct MonitoredRank {
    tracer: Tracer,
    doorbells: Doorbells,
    identity: Identity,
    settings: Settings,
    breakpoints: Vec<Breakpoint>,
    /// The process that the launcher has started. It stands for the rank until a descendant turns out to be that.
    wrapper_pid: u32,
    /// Copies of the rank's PMI socket and output pipes. Hydra kills the other ranks as soon as one of those closes, which
    /// would leave no stacks to report after a SIGKILL.
    launcher_channels: Vec<OwnedFd>,
    subject: Subject,
    is_guarded: bool,
    is_paused: bool,
    /// It was interrupted, as for another rank's failure. If it is killed now, that is the launcher's doing.
    is_interrupted: bool,
    /// It was reported as stopped although it could not be attached to.
    is_nominally_stopped: bool,
    /// The notifications that wait until the process is armed.
    blocked: Vec<Notice>,
    events: VecDeque<Happening>,
}

/// The process that stands for the rank, and the program that it runs.
struct Subject {
    handle: ProcessHandle,
    /// Reads the process's memory without ptrace.
    observer: Process,
    hooks: EntryHooks,
    attachment: Option<Attachment>,
    /// Why the last attach has failed.
    attach_error: Option<String>,
    is_wrapper: bool,
    has_initialized_mpi: bool,
    /// It has announced its end, or its hooks cannot be installed.
    must_stay_traced: bool,
    /// The job itself has sent it a fatal signal.
    is_terminated_by_job: bool,
    /// It has ended with no notice, and that has been reported as a failure.
    sudden_death: Option<(Ending, String)>,
    has_ended: bool,
}

struct Attachment {
    process: Process,
    needs_arming: bool,
    is_armed: bool,
    keep_until: Instant,
}

impl Subject {
    fn new(tracer: &Tracer, identity: &Identity, handle: ProcessHandle) -> Self {
        Self {
            observer: Process::new(tracer.observe(handle.pid), true, identity.clone(), &runtimes::Known),
            handle,
            hooks: EntryHooks::default(),
            attachment: None,
            attach_error: None,
            is_wrapper: false,
            has_initialized_mpi: false,
            must_stay_traced: false,
            is_terminated_by_job: false,
            sudden_death: None,
            has_ended: false,
        }
    }
}

impl MonitoredRank {
    pub fn new(
        tracer: Tracer,
        doorbells: Doorbells,
        identity: Identity,
        pid: u32,
        launcher_channels: Vec<OwnedFd>,
    ) -> Self {
        let rank = Self {
            subject: Subject::new(&tracer, &identity, ProcessHandle::open(pid)),
            tracer,
            doorbells,
            identity,
            settings: Settings::default(),
            breakpoints: Vec::new(),
            wrapper_pid: pid,
            launcher_channels,
            is_guarded: false,
            is_paused: false,
            is_interrupted: false,
            is_nominally_stopped: false,
            blocked: Vec::new(),
            events: VecDeque::new(),
        };
        rank.watch_for_end();
        rank
    }

    fn watch_for_end(&self) {
        if let Some(pidfd) = &self.subject.handle.pidfd {
            self.doorbells.add(pidfd, self.identity.rank).log_error("watch for a rank's end");
        }
    }

    pub fn get_pid(&self) -> u32 {
        self.subject.handle.pid
    }

    pub fn has_initialized_mpi(&self) -> bool {
        self.subject.has_initialized_mpi
    }

    pub fn is_wrapper(&self) -> bool {
        self.subject.is_wrapper
    }

    /// Whether the engine has the process, and will see whatever it does.
    pub fn is_armed(&self) -> bool {
        self.subject.attachment.as_ref().is_some_and(|attachment| attachment.is_armed)
    }

    pub fn is_attached(&self) -> bool {
        self.subject.attachment.is_some()
    }

    pub fn set_rank(&mut self, rank: Rank) {
        self.identity.rank = rank;
        if let Some(attachment) = &mut self.subject.attachment {
            attachment.process.set_rank(rank);
        }
        self.subject.observer.set_rank(rank);
        self.subject.handle = ProcessHandle::open(self.get_pid());
        self.watch_for_end();
    }

    fn replace_subject(&mut self, pid: u32) {
        self.subject = Subject::new(&self.tracer, &self.identity, ProcessHandle::open(pid));
        self.watch_for_end();
    }

    /// Makes the program that `pid` has just loaded stand for the rank. The rank must not be attached to another process.
    pub fn adopt_program(&mut self, pid: u32, is_wrapper: bool) {
        if pid != self.get_pid() {
            self.replace_subject(pid);
        }
        self.subject.hooks = EntryHooks::default();
        self.subject.is_wrapper = is_wrapper;
        self.subject.has_initialized_mpi = false;
        if !is_wrapper {
            self.hook_loaded_modules();
        }
    }

    /// The process is about to initialise MPI, which it may have loaded since it started.
    pub fn note_mpi_init(&mut self, pid: u32) {
        if pid != self.get_pid() {
            self.replace_subject(pid);
        }
        self.subject.is_wrapper = false;
        self.subject.has_initialized_mpi = true;
        self.hook_loaded_modules();
    }

    fn hook_loaded_modules(&mut self) {
        let pid = self.get_pid();
        // The patches could collide with another debugger's breakpoints, and pardb could not attach anyway.
        let has_other_tracer = !self.is_attached() && job::tracer_of(pid).is_some();
        let may_install = !self.is_armed() && !has_other_tracer;
        let Subject { observer, hooks, .. } = &mut self.subject;
        let hooked = observer.reload_modules().and_then(|()| hooks.find_functions(observer));
        let hooked = hooked.and_then(|()| if may_install { hooks.install(pid) } else { Ok(()) });
        if hooked.log_error("hook a rank's functions, so it stays traced").is_none() {
            self.subject.must_stay_traced = true;
            self.arm();
        }
    }

    /// Keeps the sender blocked until the engine can see what happens next. `is_ending` says that it will not recover.
    pub fn trace_possible_failure(&mut self, notice: Notice, is_ending: bool) {
        if self.is_guarded && !self.subject.is_wrapper {
            self.subject.must_stay_traced |= is_ending;
            self.blocked.push(notice);
            self.arm();
            self.linger();
        }
    }

    pub fn expect_termination(&mut self) {
        self.subject.is_terminated_by_job = true;
    }

    /// The process is about to exit with `status`.
    pub fn note_exit(&mut self, status: i32) {
        // The engine reports the end of a process that it has.
        if !self.is_attached() {
            self.end_subject(Reason::Ended(Ending::Exited(status)));
        }
    }

    /// Returns to the wrapper if the process was only one of its helpers, and otherwise ends the rank.
    fn end_subject(&mut self, reason: Reason) {
        self.blocked.clear();
        self.subject.attachment = None;
        if self.get_pid() != self.wrapper_pid
            && !self.subject.has_initialized_mpi
            && self.subject.sudden_death.is_none()
        {
            self.replace_subject(self.wrapper_pid);
            self.subject.is_wrapper = true;
            return;
        }
        self.subject.has_ended = true;
        self.launcher_channels.clear();
        self.events.push_back(Happening::Stopped(reason));
    }

    /// Notices that the process has ended while it was not traced.
    pub fn check_for_end(&mut self) {
        let subject = &self.subject;
        let is_unobserved =
            subject.attachment.is_none() && !subject.has_ended && subject.sudden_death.is_none();
        if is_unobserved && subject.handle.has_ended() {
            self.handle_sudden_end();
        }
    }

    /// For an untraced process that has ended without a notification.
    fn handle_sudden_end(&mut self) {
        let known = self
            .tracer
            .child_status(self.get_pid())
            .map(Ending::of)
            .or_else(|| self.subject.handle.get_ending());
        let subject = &self.subject;
        let is_expected = !self.is_guarded || subject.is_wrapper || subject.is_terminated_by_job;
        let failure = match known {
            _ if is_expected => None,
            Some(ending @ Ending::Killed(signal)) if signal.is_crash() => {
                Some((ending, "the signal was blocked, or its handler was bypassed or had no stack"))
            }
            _ if !subject.has_initialized_mpi || self.is_interrupted => None,
            Some(ending @ Ending::Killed(Signal::KILL)) => Some((ending, runtimes::KILLED_FROM_OUTSIDE)),
            Some(ending @ Ending::Killed(_)) => {
                Some((ending, "its own handler has restored the default action"))
            }
            Some(Ending::Exited(0)) => None,
            Some(ending) => Some((ending, "it has ended without calling exit")),
            None => Some((
                Ending::Killed(Signal::KILL),
                "presumably killed: it has run no exit or signal handler, and this kernel does not keep its status",
            )),
        };
        match failure {
            Some((ending, cause)) => {
                self.subject.sudden_death = Some((ending, cause.into()));
                // A level-triggered descriptor of a dead process would keep the agent awake.
                self.subject.handle.pidfd = None;
                self.events.push_back(Happening::Stopped(Reason::Dying(ending)));
            }
            None => self.end_subject(known.map_or(Reason::Released, Reason::Ended)),
        }
    }

    fn attach(&mut self) -> Option<&mut Attachment> {
        let is_alive = !self.subject.has_ended && self.subject.sudden_death.is_none();
        if self.subject.attachment.is_none() && is_alive {
            let attached = self.tracer.seize(self.get_pid(), false).and_then(|target| {
                let mut process = Process::new(target, true, self.identity.clone(), &runtimes::Known);
                process.configure(&self.settings);
                process.read_program()?;
                Ok(Attachment { process, needs_arming: false, is_armed: false, keep_until: Instant::now() })
            });
            tracing::debug!(
                rank = self.identity.rank,
                pid = self.get_pid(),
                is_ok = attached.is_ok(),
                "attach"
            );
            self.subject.attach_error = attached.as_ref().err().map(|error| format!("{error:#}"));
            self.subject.attachment = attached.log_error("attach to a rank");
        }
        self.subject.attachment.as_mut()
    }

    fn arm(&mut self) {
        match self.attach() {
            Some(attachment) => attachment.needs_arming = !attachment.is_armed,
            None => self.blocked.clear(),
        }
    }

    fn linger(&mut self) {
        if let Some(attachment) = &mut self.subject.attachment {
            attachment.keep_until = Instant::now() + LINGER_TIME;
        }
    }

    fn may_detach(&self, attachment: &Attachment) -> bool {
        let is_in_use = self.is_paused || !self.breakpoints.is_empty() || !self.settings.is_unattended;
        let is_failing =
            attachment.needs_arming || self.subject.must_stay_traced || attachment.process.may_be_failing();
        !is_in_use
            && !is_failing
            && attachment.process.is_running()
            && Instant::now() >= attachment.keep_until
    }

    /// Moves the attachment towards being armed or detached. Both need all threads stopped.
    fn advance_attachment(&mut self) {
        let Some(mut attachment) = self.subject.attachment.take() else { return };
        loop {
            let may_detach = self.may_detach(&attachment);
            attachment.process.pause(self.is_paused || attachment.needs_arming || may_detach);
            while let Some(event) = attachment.process.poll() {
                match event {
                    Happening::Stopped(reason) if reason.is_gone() => {
                        attachment.process.detach();
                        return self.end_subject(reason);
                    }
                    Happening::Stopped(Reason::Dying(Ending::Killed(Signal::KILL)))
                        if self.is_interrupted =>
                    {
                        self.events.push_back(Happening::Stopped(Reason::Interrupt));
                    }
                    event => self.events.push_back(event),
                }
            }
            if !attachment.process.is_still() {
                break;
            }
            if attachment.needs_arming {
                self.finish_arming(&mut attachment);
            } else if may_detach && self.may_detach(&attachment) {
                if self.finish_detaching(&mut attachment) {
                    return;
                }
            } else if !may_detach {
                break;
            }
        }
        if attachment.is_armed {
            self.blocked.clear();
        }
        self.subject.attachment = Some(attachment);
    }

    fn finish_arming(&mut self, attachment: &mut Attachment) {
        let process = &mut attachment.process;
        self.subject.hooks.remove(self.get_pid()).log_error("remove a rank's entry hooks");
        process.refresh_modules();
        process.set_breakpoints(&self.breakpoints);
        process.guard(self.is_guarded && !self.subject.is_wrapper);
        import_faults(process).log_error("read a rank's fault log");
        attachment.needs_arming = false;
        attachment.is_armed = true;
    }

    /// Returns false if the process has to run on first.
    fn finish_detaching(&mut self, attachment: &mut Attachment) -> bool {
        if attachment.is_armed {
            if self.subject.hooks.would_overwrite_thread(&attachment.process) {
                attachment.keep_until = Instant::now() + LINGER_TIME;
                return false;
            }
            if self.subject.hooks.install(self.get_pid()).log_error("hook a rank's functions").is_none() {
                self.subject.must_stay_traced = true;
                return false;
            }
        }
        tracing::debug!(rank = self.identity.rank, pid = self.get_pid(), "detach");
        attachment.process.detach();
        true
    }
}

/// Tells the engine of the faults that the program's own handlers have got, oldest first.
fn import_faults(process: &mut Process) -> Result<()> {
    let Some(address) = process.find_preload_symbol(FAULT_LOG_SYMBOL) else { return Ok(()) };
    let mut log = FaultLog::default();
    process.read_memory(address, bytemuck::bytes_of_mut(&mut log))?;
    for number in log.count.saturating_sub(FAULT_LOG_LENGTH as u64)..log.count {
        let fault = &log.faults[number as usize % FAULT_LOG_LENGTH];
        process.import_fault(fault.thread_pointer, fault.pc, fault.sp, &fault.signal_info);
    }
    Ok(())
}

impl Debuggee for MonitoredRank {
    fn poll(&mut self) -> Option<Happening> {
        if self.events.is_empty() {
            self.advance_attachment();
        }
        self.events.pop_front()
    }

    fn tick(&mut self) {
        if let Some(attachment) = &mut self.subject.attachment {
            attachment.process.tick();
        }
        if self.subject.handle.pidfd.is_none() {
            self.check_for_end();
        }
    }

    fn pids(&self) -> Vec<u32> {
        vec![self.get_pid()]
    }

    fn is_running(&self) -> bool {
        match &self.subject.attachment {
            Some(attachment) => attachment.process.is_running(),
            None => !self.is_nominally_stopped && self.subject.sudden_death.is_none(),
        }
    }

    /// A process that cannot be attached to is not waited for. Its queries fail.
    fn is_still(&self) -> bool {
        match &self.subject.attachment {
            Some(attachment) => attachment.process.is_still(),
            None => self.is_paused || !self.is_running(),
        }
    }

    fn pause(&mut self, paused: bool) {
        self.is_paused = paused;
        if paused {
            self.attach();
        }
    }

    fn interrupt(&mut self) {
        self.is_interrupted = true;
        self.arm();
        if let Some(attachment) = &mut self.subject.attachment {
            attachment.process.interrupt();
        } else if self.is_running() && !self.subject.handle.has_ended() {
            self.is_nominally_stopped = true;
            self.events.push_back(Happening::Stopped(Reason::Interrupt));
        }
    }

    fn resume(&mut self, how: &Resume) -> Result<()> {
        if let Some(attachment) = self.subject.attachment.as_mut().filter(|_| !self.is_nominally_stopped) {
            attachment.process.resume(how)?;
            self.linger();
        } else if *how != Resume::Continue {
            bail!("pardb is not attached to this rank, so it can only continue");
        } else if let Some((ending, _)) = self.subject.sudden_death {
            self.end_subject(Reason::Ended(ending));
        }
        self.is_interrupted = false;
        self.is_nominally_stopped = false;
        Ok(())
    }

    fn configure(&mut self, settings: &Settings) {
        self.settings = settings.clone();
        if let Some(attachment) = &mut self.subject.attachment {
            attachment.process.configure(settings);
        }
    }

    fn set_breakpoints(&mut self, breakpoints: &[Breakpoint]) {
        self.breakpoints = breakpoints.to_vec();
        match &mut self.subject.attachment {
            Some(attachment) if attachment.is_armed => attachment.process.set_breakpoints(breakpoints),
            _ if !breakpoints.is_empty() => self.arm(),
            _ => {}
        }
    }

    fn guard(&mut self, wanted: bool) {
        self.is_guarded = wanted;
        if let Some(attachment) = self.subject.attachment.as_mut().filter(|attachment| attachment.is_armed) {
            attachment.process.guard(wanted && !self.subject.is_wrapper);
        }
    }

    fn ask(
        &mut self,
        thread: Option<u32>,
        query: &Query,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Vec<Answer>> {
        if let Some((_, cause)) = &self.subject.sudden_death {
            let error = Answer::Error("the process is gone, so it has no stack".into());
            let cause = (*query == Query::Where).then(|| Answer::Cause(cause.clone()));
            return Ok([error].into_iter().chain(cause).collect());
        }
        if !query.needs_stillness() {
            return self.subject.observer.ask(thread, query, is_cancelled);
        }
        // This query leaves a breakpoint, which the next one checks.
        if *query == Query::Waiting {
            self.linger();
        }
        match &mut self.subject.attachment {
            Some(attachment) => attachment.process.ask(thread, query, is_cancelled),
            None => {
                Err(anyhow!(self.subject.attach_error.clone().unwrap_or_else(|| "it has just ended".into())))
            }
        }
    }

    fn detach(&mut self) {
        if let Some(mut attachment) = self.subject.attachment.take() {
            attachment.process.detach();
        }
        self.blocked.clear();
    }

    fn kill(&mut self) {
        self.is_guarded = false;
        if let Some(attachment) = &mut self.subject.attachment {
            attachment.process.kill();
        } else if let Some((ending, _)) = self.subject.sudden_death {
            self.end_subject(Reason::Ended(ending));
        } else if !self.subject.handle.has_ended() {
            crate::launch::send_signal(self.get_pid(), rustix::process::Signal::KILL);
        }
    }
}
