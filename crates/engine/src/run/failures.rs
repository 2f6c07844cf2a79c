//! A process that fails: whether its end should stop the job, and what led to it.

use std::collections::VecDeque;
use std::os::unix::process::ExitStatusExt;

use protocol::{Ending, Reason, Signal};
use target::ThreadId;

use super::faults::Fault;
use crate::Process;

/// How many signals are remembered. A JIT or a collector survives any number of faults.
const FAULTS_KEPT: usize = 32;
/// How many frames of signal handlers may lie above a fault.
const HANDLER_DEPTH_LIMIT: usize = 300;

#[derive(Default)]
pub struct Failures {
    /// Why the process has stopped, where that is a failure other than a signal that is still to be delivered.
    cause: Option<String>,
    pub(crate) noted: Option<String>,
    /// Oldest first.
    faults: VecDeque<Fault>,
    /// The last signal that the user saw it stop for.
    pub(super) told_signal: Option<Signal>,
    /// How it is ending, and the thread that called `exit`.
    ending: Option<(Ending, Option<ThreadId>)>,
    pub(super) is_undecided: bool,
}

impl Failures {
    pub(crate) fn add_fault(&mut self, fault: Fault) {
        self.faults.push_back(fault);
        if self.faults.len() > FAULTS_KEPT {
            self.faults.pop_front();
        }
    }

    pub(crate) fn is_ending(&self) -> bool {
        self.ending.is_some()
    }

    pub(super) fn set_cause(&mut self, cause: Option<String>) {
        self.cause = cause;
    }

    pub(super) fn resumed(&mut self) {
        self.cause = None;
    }
}

impl Process {
    pub(super) fn remember_signal(&mut self, id: ThreadId, signal: Signal) {
        // A profiler's timer must not push a fault out.
        let is_notable = signal.default_policy().stop || signal == Signal::ALRM;
        if is_notable && let Some(fault) = Fault::of(&*self.target, id, signal) {
            self.failures.add_fault(fault);
        }
    }

    /// The cause of the present stop, in words.
    pub(crate) fn cause(&self) -> Option<String> {
        let of_signal = || {
            let thread = self.chosen_thread(None).ok().filter(|thread| !thread.signal_is_untold)?;
            let is_it = |fault: &&Fault| fault.thread == thread.id && Some(fault.signal) == thread.signal;
            self.explain(self.failures.faults.iter().rfind(is_it)?)
        };
        self.failures.cause.clone().or_else(of_signal).filter(|_| !self.control.is_running())
    }

    /// The signal that the process has stopped for, or is dying of.
    pub(crate) fn stopping_signal(&self) -> Option<i32> {
        let pending = || self.chosen_thread(None).ok()?.signal;
        match self.failures.ending {
            Some((Ending::Killed(signal), _)) => Some(signal.0),
            _ => pending()
                .or(self.failures.told_signal.filter(|_| self.failures.cause.is_some()))
                .map(|signal| signal.0),
        }
    }

    /// Takes on the process of a core file.
    pub fn rest(&mut self, signal: Option<(ThreadId, i32)>) {
        self.refresh_libraries();
        let reason = signal.map_or(Reason::Interrupt, |(_, signal)| Reason::Signal(Signal(signal)));
        self.halt(signal.map(|found| found.0), reason);
        if let Some((id, signal)) = signal {
            self.remember_signal(id, Signal(signal));
            let of_abort = || {
                self.space()
                    .runtimes()
                    .explain_abort(&self.scene(Some(id)))
                    .filter(|_| signal == Signal::ABRT.0)
            };
            self.failures.cause =
                self.failures.faults.back().and_then(|fault| self.explain(fault)).or_else(of_abort);
            self.look_past_handlers(id, None);
        }
    }

    /// Selects the user's frame outside the signal handlers, or outside activation `first`.
    fn look_past_handlers(&mut self, id: ThreadId, first: Option<usize>) -> Option<()> {
        let stack = self.stack_of(self.scene(Some(id)).thread?).ok()?;
        let calls = (0..HANDLER_DEPTH_LIMIT).map_while(|index| Some((index, stack.activation(index)?)));
        let interrupted =
            || calls.filter(|(_, call)| call.is_signal_frame()).last().map(|(index, _)| index + 1);
        let level = stack.user_level_from(first.or_else(interrupted)?);
        let level = Some(level).filter(|&level| level != stack.user_level());
        self.thread_mut(id)?.level = level;
        Some(())
    }

    /// The first fault that a thread has not come back from, and its place on the stack.
    fn unsurvived_fault(&self, id: ThreadId) -> Option<(&Fault, usize)> {
        // A healthy rank comes here too as it exits, and should not wait for its stack to be read.
        self.failures.faults.iter().find(|fault| fault.signal.is_crash())?;
        let stack = self.stack_of(self.scene(Some(id)).thread?).ok()?;
        let calls = (0..HANDLER_DEPTH_LIMIT).map_while(|index| Some((index, stack.activation(index)?)));
        let found = calls.filter(|(_, call)| !call.is_suspended).filter_map(|(index, call)| {
            let is_here =
                |fault: &&Fault| fault.thread == id && (fault.pc, Some(fault.sp)) == (call.pc, call.sp());
            let here =
                self.failures.faults.iter().rev().filter(is_here).filter(|fault| fault.signal.is_crash());
            // A handler may raise the signal again, or find no stack to run on. That says less than the fault did.
            Some((here.min_by_key(|fault| (!fault.has_address(), !fault.is_own_doing()))?, index))
        });
        found.last()
    }

    /// Stops the process for a failure. Where that follows from a fault that the user has not seen, it is the fault.
    pub(super) fn fail(&mut self, id: ThreadId, mut reason: Reason, mut cause: String) {
        let unseen = |fault: &Fault| self.failures.told_signal != Some(fault.signal);
        let mut first = None;
        if let Some((fault, index)) = self.unsurvived_fault(id).filter(|found| unseen(found.0)) {
            (reason, first) = (Reason::Signal(fault.signal), Some(index));
            cause = self.explain(fault).unwrap_or_default();
        } else if let Some(fault) =
            self.failures.faults.iter().rfind(|fault| fault.is_own_doing() && unseen(fault))
        {
            let frame = self.scene(None).caller(fault.pc + 1);
            cause += &format!("; earlier it went on from a {} in {frame}", fault.signal);
        }
        if let Some(finding) = self.space().runtimes().explain_failed_start(&self.scene(Some(id))) {
            self.tell(protocol::Happening::Finding(finding));
        }
        self.halt_for(id, reason);
        self.threads.iter_mut().for_each(|thread| (thread.level, thread.visible_calls) = (None, None));
        first.and_then(|first| self.look_past_handlers(id, Some(first)));
        self.failures.cause = Some(cause).filter(|cause| !cause.is_empty());
    }

    /// One thread of a process that is ending. The verdict waits for all.
    pub(super) fn note_ending(&mut self, id: ThreadId, status: std::process::ExitStatus, is_cause: bool) {
        let killed = || Ending::Killed(Signal(status.signal().unwrap_or_default()));
        self.failures.is_undecided |= self.failures.ending.is_none();
        let (_, exiting) =
            self.failures.ending.get_or_insert((status.code().map_or_else(killed, Ending::Exited), None));
        *exiting = exiting.or(is_cause.then_some(id));
    }

    /// Says whether the process is to be held.
    pub(super) fn judge_ending(&mut self) -> bool {
        let Some((ending, exiting)) = self.failures.ending else { return false };
        let signal = if let Ending::Killed(signal) = ending { Some(signal) } else { None };
        if !self.guards.are_wanted
            || self.guards.has_failed
            || signal.is_some() && signal == self.failures.told_signal
        {
            return false;
        }
        self.refresh_libraries();
        let last = self.failures.faults.iter().rfind(|fault| Some(fault.signal) == signal).copied();
        let Some(id) =
            exiting.or(last.map(|fault| fault.thread)).or(self.threads.first().map(|main| main.id))
        else {
            return false;
        };

        let has_crashed = signal.is_some_and(Signal::is_crash)
            || self
                .unsurvived_fault(id)
                .is_some_and(|found| self.failures.told_signal != Some(found.0.signal));
        let judged = self.space().runtimes().judge_ending(ending, &self.scene(Some(id)));
        let Some(cause) = judged.or(has_crashed.then(String::new)) else { return false };
        self.fail(id, Reason::Dying(ending), last.and_then(|fault| self.explain(&fault)).unwrap_or(cause));
        self.failures.cause = self.failures.noted.take().or(self.failures.cause.take());
        true
    }
}
