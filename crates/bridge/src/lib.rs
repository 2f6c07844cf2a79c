//! A rank behind a GPU vendor's debugger. pardb drives that over GDB/MI, and turns what it says into the answers that the
//! engine would give, so that they merge with those of other ranks.

mod breakpoints;
mod debugger;
mod devices;
mod frames;
mod look;
mod record;
mod run;
mod value;

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::BorrowedFd;
use std::process::Command;

use anyhow::{Result, ensure};
use logging::LogError;
use protocol::{Answer, Breakpoint, Debuggee, Happening, Owner, Query, Resume, Settings};
use rustix::process::{Pid, Signal};

use crate::breakpoints::Breakpoints;
use crate::debugger::Debugger;
use crate::devices::Vendor;
use crate::run::Control;

/// The process that a debugger is to take over.
pub struct Subject {
    pub pid: u32,
    pub rank: u32,
    pub size: Option<u32>,
    /// It runs on once the debugger has it. Otherwise the user believes that it is stopped.
    pub is_running: bool,
    /// SIGSTOP holds it until then.
    pub is_suspended: bool,
    /// Sends SIGSTOP to one thread of a process.
    pub stop_thread: fn(u32, u32),
    pub owner_of_library: fn(&str) -> Owner,
    /// From a stack, and the number of the user's own frame in it.
    pub posture_of: fn(&[protocol::Frame], usize) -> protocol::mpi::Posture,
}

pub struct Bridge {
    debugger: Debugger,
    vendor: Vendor,
    subject: Subject,
    program: String,
    /// Absent while it has to be asked for again.
    libraries: Option<frames::Libraries>,
    settings: Settings,
    breakpoints: Breakpoints,
    control: Control,
    /// The debugger's number for each of pardb's `$N`.
    history: BTreeMap<u32, String>,
    news: VecDeque<Happening>,
}

impl Bridge {
    /// Starts the debugger, and does not wait for it.
    pub fn attach(command: Command, subject: Subject) -> Result<Self> {
        let name = protocol::base_name(&command.get_program().to_string_lossy()).to_owned();
        let program =
            std::fs::read_link(format!("/proc/{}/exe", subject.pid))?.to_string_lossy().into_owned();
        let (vendor, mut debugger) =
            (Vendor::of_debugger(&name), Debugger::start(command, name, subject.rank)?);
        let own = [("rank", Some(subject.rank)), ("size", subject.size)];
        let variables =
            own.into_iter().filter_map(|(name, value)| Some(format!("set $_{name} = {}", value?)));
        // A call would hold up the agent, and with it the ranks that the call may be waiting for.
        let settings = "set mi-async on;set confirm off;set width 0;set may-call-functions off;set print frame-arguments none;\
            set debuginfod enabled off;handle SIGCONT nostop noprint;handle SIGSTOP stop nopass";
        for line in settings.split(';').map(str::to_owned).chain(variables) {
            debugger.send(&debugger::console(&line))?;
        }
        let attach = debugger.send(&format!("-target-attach {}", subject.pid))?;
        Ok(Self {
            control: Control::new(attach, &subject),
            debugger,
            vendor,
            subject,
            program,
            libraries: None,
            settings: Settings::default(),
            breakpoints: Breakpoints::default(),
            history: BTreeMap::new(),
            news: VecDeque::new(),
        })
    }

    /// Readable when the debugger has news.
    pub fn doorbell(&self) -> BorrowedFd<'_> {
        self.debugger.descriptor()
    }

    fn send_signal(&self, signal: Signal) {
        Pid::from_raw(self.subject.pid as i32).map(|pid| rustix::process::kill_process(pid, signal));
    }
}

impl Debuggee for Bridge {
    fn poll(&mut self) -> Option<Happening> {
        if self.news.is_empty()
            && !self.control.has_ended
            && let Err(error) = self.advance()
        {
            self.give_up(&error);
        }
        self.news.pop_front()
    }

    fn tick(&mut self) {
        self.notice_death();
        self.notice_lost_interrupt();
        self.notice_silence();
    }

    fn pids(&self) -> Vec<u32> {
        vec![self.subject.pid]
    }

    fn is_running(&self) -> bool {
        self.control.goal.is_some()
    }

    fn is_still(&self) -> bool {
        !self.control.is_executing || self.control.has_ended
    }

    fn pause(&mut self, paused: bool) {
        self.control.is_paused = paused;
    }

    fn interrupt(&mut self) {
        self.control.is_halting = self.is_running();
    }

    fn resume(&mut self, how: &Resume) -> Result<()> {
        ensure!(!self.is_running(), "the rank is not stopped");
        self.plan(how)
    }

    fn configure(&mut self, settings: &Settings) {
        (self.settings, self.control.is_configured) = (settings.clone(), false);
    }

    fn set_breakpoints(&mut self, breakpoints: &[Breakpoint]) {
        self.breakpoints.want(breakpoints.iter().filter(|own| own.ranks.contains(self.subject.rank)));
    }

    fn guard(&mut self, wanted: bool) {
        self.breakpoints.is_guarded = wanted;
    }

    fn ask(&mut self, thread: Option<u32>, query: &Query, _: &dyn Fn() -> bool) -> Result<Vec<Answer>> {
        match query {
            Query::Record { .. } => {
                Ok(vec![Answer::Record(Err(format!("it is under {}", self.debugger.name)))])
            }
            _ if !query.needs_stillness() => Err(self.unsupported()),
            _ => self.in_thread(thread, |bridge| bridge.answer(query)),
        }
    }

    fn detach(&mut self) {
        if !std::mem::replace(&mut self.control.has_ended, true) {
            // That takes back a SIGSTOP that has crossed another stop.
            self.control.is_owed_interrupt.then(|| self.send_signal(Signal::CONT));
            self.debugger.command("-target-detach").log_error("detach the GPU debugger");
        }
        self.control.goal = None;
    }

    fn kill(&mut self) {
        (self.control.is_killed, self.control.is_paused) = (true, false);
        self.send_signal(Signal::KILL);
    }
}
