//! Moves a process's threads towards what is wanted of them: all stopped, all running, or one alone.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use logging::LogError;
use protocol::{Happening, Reason, Resume, SchedulerLocking, Signal};
use target::{Bypass, ThreadId, abi};

use super::step::Stepping;
use super::waiting::Waiting;
use crate::process::Thread;
use crate::{Occurrence, Process};

/// How long a thread may take to stop before the reason is looked for, and how long threads wait at a
/// breakpoint for another's step, which may itself be waiting for them.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Control {
    phase: Phase,
    /// Held for a moment, unknown to the user.
    pub paused: bool,
    pub(super) stepping: Option<Stepping>,
    pub(super) solo: Option<Solo>,
    /// Under scheduler locking, the one thread that runs.
    pub(super) only: Option<ThreadId>,
    /// The MPI library's own threads are not woken for a line that takes a moment. That would cost more than the step.
    pub(super) is_step_brief: bool,
    pub(super) waiting: Waiting,
    /// Children are handed over, not let go.
    pub(super) follows_children: bool,
    /// A program has just been started, and has no breakpoints yet.
    pub(super) needs_planting: bool,
    interrupted_at: Option<Instant>,
    pub(super) parked_at: Option<Instant>,
}

#[derive(Default, PartialEq)]
enum Phase {
    #[default]
    Running,
    /// The stop is told when the last thread has stopped.
    Halting(Reason),
    Stopped {
        has_failed: bool,
    },
    Ended,
}

/// A thread that must run alone, because traps are lifted for it.
pub(super) struct Solo {
    pub thread: ThreadId,
    /// The trap that it steps over. For a `vfork`, all are lifted.
    pub trap: Option<u64>,
    pub started: bool,
}

impl Control {
    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running | Phase::Halting(_))
    }

    pub fn has_failed(&self) -> bool {
        self.phase == Phase::Stopped { has_failed: true }
    }

    pub fn has_ended(&self) -> bool {
        self.phase == Phase::Ended
    }

    pub(super) fn is_halting(&self) -> bool {
        self.phase != Phase::Running
    }

    pub fn end(&mut self) {
        *self = Self { phase: Phase::Ended, ..Self::default() };
    }
}

impl Process {
    /// Whether children become [`Occurrence::Child`]. Otherwise they are cleaned and let go.
    pub fn follow_children(&mut self, follow: bool) {
        self.control.follows_children = follow;
    }

    /// Deals with events until there is something to tell or nothing left to do.
    pub fn next_occurrence(&mut self) -> Option<Occurrence> {
        while self.occurrences.is_empty() {
            if std::mem::take(&mut self.control.needs_planting) {
                self.plant_anew();
            }
            match self.target.next_event() {
                Some(event) => self.handle(event),
                None => {
                    while self.reconcile() {}
                    if !self.target.commit() {
                        break;
                    }
                }
            }
        }
        self.occurrences.pop_front()
    }

    /// With no thread left, the process is about to end, which is not a stop.
    pub(crate) fn all_stopped(&self) -> bool {
        !self.threads.is_empty()
            && self.threads.iter().all(|thread| !thread.running || thread.stuck.is_some())
    }

    /// Stops the whole process. The first reason stands, unless that was only an interrupt.
    pub(crate) fn halt(&mut self, culprit: Option<ThreadId>, reason: Reason) -> bool {
        let accepted = matches!(self.control.phase, Phase::Running | Phase::Halting(Reason::Interrupt));
        if accepted {
            self.end_step();
            self.stop_watching_wait();
            self.remove_filters();
            self.selected = culprit.or(self.selected);
            if let Reason::Signal(signal) = reason {
                self.failures.told_signal = Some(signal);
            }
            self.control.phase = Phase::Halting(reason);
        }
        accepted
    }

    /// Stops the process for a reason that outranks any other, even if it has stopped already.
    pub(super) fn halt_for(&mut self, culprit: ThreadId, reason: Reason) {
        self.control.phase = Phase::Running;
        self.halt(Some(culprit), reason);
    }

    pub(crate) fn passes(&self, thread: &Thread, signal: Signal) -> bool {
        // One that the user never saw is none of pardb's business.
        thread.signal_is_untold || self.settings.policy(signal).pass
    }

    pub(crate) fn start_running(&mut self, how: &Resume) -> Result<()> {
        if !self.target.is_live() {
            bail!("a core file cannot run");
        }
        if !matches!(self.control.phase, Phase::Stopped { .. }) {
            bail!("the rank is not stopped");
        }
        // Only the stack's return addresses are needed, and asking a stub for them again takes time.
        if !self.target.is_far() {
            self.target.forget_memory();
        }
        self.refresh_libraries();
        if *how == Resume::Call {
            (self.control.only, self.control.parked_at) = (Some(self.begin_call()?), None);
            self.control.phase = Phase::Running;
            self.target.wake();
            return Ok(());
        }
        let selected = self.chosen_thread(None)?.id;
        let plan = self.plan_step(how)?;
        let locked = match self.settings.scheduler_locking {
            SchedulerLocking::Off => false,
            SchedulerLocking::Step => matches!(how, Resume::Step(..)),
            SchedulerLocking::On => true,
        };
        self.control.only = locked.then_some(selected);
        self.control.phase = Phase::Running;
        (self.returned, self.control.parked_at) = (None, None);
        self.failures.resumed();
        let untold = self
            .threads
            .iter_mut()
            .find(|thread| thread.signal_is_untold && (!locked || thread.id == selected));
        if let Some(Thread { id, signal: Some(signal), signal_is_untold, .. }) = untold {
            let (id, signal) = (*id, *signal);
            *signal_is_untold = false;
            self.halt(Some(id), Reason::Signal(signal));
            return Ok(());
        }
        for thread in &mut self.threads {
            (thread.level, thread.visible_calls, thread.parked) = (None, None, false);
        }
        self.watches.changes.clear();
        if self.review_touched_places() {
            return Ok(());
        }
        if !self.settings.is_unattended {
            self.target.wake();
        }
        if let Some(plan) = plan {
            self.begin_step(plan);
        }
        Ok(())
    }

    /// Returns true if it has changed what is wanted, and must be called again.
    fn reconcile(&mut self) -> bool {
        if self.control.has_ended() {
            return false;
        }
        if self.failures.is_undecided {
            if !self.all_stopped() {
                return false;
            }
            (self.failures.is_undecided, self.control.solo, self.control.only) = Default::default();
            self.threads.iter_mut().for_each(|thread| thread.parked = false);
            if !self.judge_ending() {
                self.control.phase = Phase::Running;
            }
        }
        // Stepping over a trap can wait for the next resume. A `vfork` child cannot.
        let must_stop = self.control.is_halting() || self.control.paused;
        self.control.solo.take_if(|solo| must_stop && !solo.started && solo.trap.is_some());
        let lender = || self.threads.iter().find(|thread| thread.borrower.is_some());
        if self.control.solo.is_none() {
            self.control.solo = lender().map(|thread| Solo { thread: thread.id, trap: None, started: false });
        }
        if self.filters.wanted.is_some() && self.control.solo.is_none() && self.all_stopped() {
            self.place_filter();
        }
        if self.control.solo.is_some() || must_stop || self.filters.wanted.is_some() {
            self.stop_threads();
            return false;
        }
        self.control.interrupted_at = None;
        for index in 0..self.threads.len() {
            let thread = &self.threads[index];
            let may_run =
                !thread.running && !thread.parked && self.control.only.is_none_or(|only| only == thread.id);
            if may_run && !self.may_rest(index) {
                self.resume_thread(index);
                if self.control.solo.is_some() || self.control.is_halting() {
                    return true;
                }
            }
        }
        false
    }

    fn may_rest(&mut self, index: usize) -> bool {
        let thread = &self.threads[index];
        if !self.control.is_step_brief
            || self.control.stepping.as_ref().is_none_or(|step| step.thread == thread.id)
        {
            return false;
        }
        self.threads[index].starter = thread.starter.or_else(|| self.stack_of(thread).ok()?.starter());
        self.threads[index].starter == Some(protocol::Owner::Mpi)
    }

    fn stop_threads(&mut self) {
        let soloist = self.control.solo.as_ref().filter(|solo| solo.started).map(|solo| solo.thread);
        for thread in self.threads.iter_mut().filter(|thread| thread.running && !thread.interrupted) {
            if Some(thread.id) != soloist || self.control.paused || self.control.phase != Phase::Running {
                thread.interrupted = true;
                self.target.interrupt(thread.id);
                self.control.interrupted_at.get_or_insert_with(Instant::now);
            }
        }
        if !self.all_stopped() {
            return;
        }
        self.control.interrupted_at = None;
        if self.control.solo.as_ref().is_some_and(|solo| !solo.started) {
            return self.start_solo();
        }
        if let Phase::Halting(reason) = &self.control.phase {
            self.occurrences.push_back(Occurrence::Happened(Happening::Stopped(reason.clone())));
            self.control.phase = Phase::Stopped { has_failed: reason.failure().is_some() };
        }
    }

    fn start_solo(&mut self) {
        let Some(solo) = &mut self.control.solo else { return };
        solo.started = true;
        let (id, trap) = (solo.thread, solo.trap);
        match trap {
            Some(address) => self.target.remove_trap(address),
            None => self.traps.set_lifted(&mut *self.target, true),
        }
        if let Some(child) = self.thread_mut(id).and_then(|thread| thread.borrower.take()) {
            self.release_child(child);
        }
        self.run(id, trap.is_some(), None);
    }

    /// Puts back what was lifted for a thread that ran alone.
    pub(super) fn end_solo(&mut self, id: ThreadId) -> Option<u64> {
        let solo = self.control.solo.take_if(|solo| solo.thread == id).filter(|solo| solo.started)?;
        match solo.trap {
            Some(address) if self.traps.contains(address) => {
                _ = self.target.insert_trap(address).log_error("reinsert a breakpoint")
            }
            Some(_) => {}
            None => self.traps.set_lifted(&mut *self.target, false),
        }
        solo.trap
    }

    pub(super) fn release_child(&mut self, child: Box<dyn target::Target>) {
        // Dropping a target lets it go.
        self.occurrences.extend(self.control.follows_children.then(|| Occurrence::Child(child)));
    }

    fn run(&mut self, id: ThreadId, single_step: bool, signal: Option<Signal>) {
        if let Some(thread) = self.thread_mut(id) {
            (thread.running, thread.counted) = (true, None);
        }
        self.loaded_is_current &= self.loading.loader_trap.is_some();
        self.target.resume(id, single_step, signal.map(|signal| signal.0));
    }

    fn resume_thread(&mut self, index: usize) {
        let thread = &self.threads[index];
        let (id, counted) = (thread.id, thread.counted);
        let signal = thread.signal.filter(|&signal| self.passes(thread, signal));
        (self.threads[index].signal, self.threads[index].signal_is_untold) = (None, false);
        if signal.is_some() {
            self.defer_single_step(id);
        }
        let single_step = self.control.stepping.as_ref().is_some_and(|step| step.wants_single_step(id));
        let may_meet_trap =
            !self.traps.is_empty() && (!self.target.is_far() || counted.is_some() || signal.is_some());
        let Some(registers) =
            Some(id).filter(|_| may_meet_trap).and_then(|id| self.target.registers(id).ok())
        else {
            return self.run(id, single_step, signal);
        };
        let (pc, sp) = (registers.pc(), registers.sp());
        let restart = pc.wrapping_sub(abi::SYSTEM_CALL_LENGTH);
        if registers.will_restart() {
            self.expect_comeback(index, Some(restart).filter(|_| signal.is_none()), sp);
        } else if signal.is_some() {
            self.expect_comeback(index, counted.filter(|&counted| counted == pc), sp);
        } else if counted == Some(pc) && self.traps.contains(pc) {
            return self.pass_trap(index, pc, single_step);
        }
        self.run(id, single_step, signal);
    }

    fn expect_comeback(&mut self, index: usize, address: Option<u64>, sp: u64) {
        let comebacks = &mut self.threads[index].comebacks;
        let new =
            address.filter(|&address| self.traps.contains(address) && !comebacks.contains(&(address, sp)));
        comebacks.extend(new.map(|address| (address, sp)));
        new.filter(|&address| self.target.has_filter(address)).inspect(|_| self.target.remove_filters());
    }

    fn pass_trap(&mut self, index: usize, pc: u64, single_step: bool) {
        let id = self.threads[index].id;
        single_step.then(|| self.target.remove_filters());
        let spare =
            self.claim_code(pc).then(|| self.loaded.spare_near(self.space().module_at(pc)?)).flatten();
        match self.target.bypass_trap(id, spare) {
            Bypass::Done if single_step => {
                self.threads[index].counted = None;
                self.single_stepped(id, false);
                if !self.control.is_halting() {
                    self.resume_thread(index);
                }
            }
            Bypass::Prepared | Bypass::Done => self.run(id, single_step, None),
            Bypass::Impossible => {
                self.control.solo = Some(Solo { thread: id, trap: Some(pc), started: false })
            }
        }
    }

    pub(crate) fn give_up_on_overdue(&mut self) {
        let is_overdue = |since: Option<Instant>| since.is_some_and(|since| since.elapsed() > PATIENCE);
        if is_overdue(self.control.interrupted_at) {
            for thread in self.threads.iter_mut().filter(|thread| thread.running) {
                thread.stuck = self.target.why_stuck(thread.id);
            }
        }
        self.control.is_step_brief = false;
        if is_overdue(self.control.parked_at) {
            self.threads.iter_mut().for_each(|thread| thread.parked = false);
        }
    }

    /// Whether threads that reach a breakpoint should wait for a step of another to end.
    pub(super) fn should_park(&self, id: ThreadId) -> bool {
        self.calls.thread().is_some()
            || self.control.stepping.as_ref().is_some_and(|step| step.thread != id)
                && self.control.parked_at.is_none_or(|since| since.elapsed() <= PATIENCE)
    }
}
