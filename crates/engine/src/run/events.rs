//! What each event of the target means for the process.

use std::time::Instant;

use protocol::{Ending, Happening, Reason, Signal};
use target::{Cause, Event, ThreadId};

use super::Traps;
use crate::{Occurrence, Process};

impl Process {
    pub(super) fn handle(&mut self, event: Event) {
        match event {
            Event::ThreadStarted(id) => self.add_thread(id, true),
            Event::ThreadEnded(id) => {
                self.end_solo(id);
                if self.control.stepping.as_ref().is_some_and(|step| step.thread == id) {
                    self.end_step();
                    self.threads.iter_mut().for_each(|thread| thread.parked = false);
                }
                self.control.only.take_if(|only| *only == id);
                self.threads.retain(|thread| thread.id != id);
            }
            Event::Exited(code) => self.ended(Ending::Exited(code)),
            Event::Killed(signal) => self.ended(Ending::Killed(Signal(signal))),
            Event::Lost(why) => {
                self.threads.clear();
                self.control.end();
                self.tell(Happening::Stopped(Reason::Lost(why)));
            }
            Event::Refused(why) => {
                self.tell(Happening::Failure(why));
                self.halt(None, Reason::Interrupt);
            }
            Event::Note(text) => self.tell(Happening::Note(text)),
            Event::Output(text) => self.tell(Happening::Logged(String::from_utf8_lossy(&text).into())),
            Event::Stopped { thread, cause: Cause::Exec, .. } => self.executed(thread),
            Event::Stopped { thread, cause, unpassed } => self.stopped(thread, cause, unpassed),
        }
    }

    pub(crate) fn tell(&mut self, happening: Happening) {
        self.occurrences.push_back(Occurrence::Happened(happening));
    }

    fn ended(&mut self, ending: Ending) {
        self.explain_unbound_breakpoints();
        self.occurrences.extend(self.breakpoints.last_hits().map(Occurrence::Happened));
        self.threads.clear();
        self.control.end();
        self.tell(Happening::Stopped(Reason::Ended(ending)));
    }

    fn executed(&mut self, id: ThreadId) {
        self.traps = Traps::default();
        self.breakpoints.forget_sites();
        self.loading.forget_traps();
        self.guards.forget(&|_| true);
        (self.guards.are_complete, self.failures, self.calls, self.watches, self.ledger, self.filters) =
            Default::default();
        (self.control.stepping, self.control.solo, self.control.only, self.control.waiting) =
            Default::default();
        (self.threads, self.next_thread_number) = (Vec::new(), 1);
        self.add_thread(id, false);
        self.control.needs_planting = true;
        self.occurrences.push_back(Occurrence::Exec);
        if let Err(error) = self.read_program() {
            self.tell(Happening::Failure(format!("{error:#}")));
        }
    }

    fn stopped(&mut self, id: ThreadId, cause: Cause, unpassed: bool) {
        let stepped_over = self.end_solo(id);
        let pc = (unpassed || stepped_over.is_some())
            .then(|| Some(self.target.registers(id).ok()?.pc()))
            .flatten();
        let unpassed = unpassed || stepped_over.is_some() && pc == stepped_over;
        let is_calling = self.calls.thread() == Some(id);
        let Some(thread) = self.thread_mut(id) else { return };
        (thread.running, thread.interrupted, thread.stuck) = (false, false, None);
        thread.counted = pc.filter(|_| unpassed);
        match cause {
            Cause::Trap(address) => self.trapped(id, address),
            Cause::Stepped => self.single_stepped(id, unpassed),
            Cause::Watched { places, has_stepped } => {
                if !self.touched(id, places) && has_stepped {
                    self.single_stepped(id, unpassed);
                }
            }

            Cause::FloatError(_) if is_calling => self.target.excuse_float_error(id),
            Cause::Signal(signal) => self.signalled(id, Signal(signal)),
            Cause::FloatError(raised) => self.raised_float_error(id, raised),
            Cause::Ending { status, is_cause } => {
                thread.signal_is_untold = false;
                self.note_ending(id, status, is_cause)
            }
            Cause::Forked { child, shares_memory: true } => thread.borrower = Some(child),
            Cause::Forked { child, shares_memory: false } => self.release_child(child),
            Cause::Paused | Cause::ChildLeft | Cause::Exec => {}
        }
    }

    fn signalled(&mut self, id: ThreadId, signal: Signal) {
        if self.signalled_in_call(id, signal) {
            return;
        }
        self.remember_signal(id, signal);
        let policy = self.settings.policy(signal);
        // A stub cannot hold a process as it ends, so this is the last chance for a report.
        let is_last =
            self.settings.is_unattended && signal.is_crash() && self.target.would_end_unseen(signal.0);
        let untold = (policy.stop || is_last) && !self.halt(Some(id), Reason::Signal(signal));
        if policy.print && !policy.stop {
            self.tell(Happening::Note(format!("received {signal} ({})", signal.meaning())));
        }
        if let Some(thread) = self.thread_mut(id) {
            (thread.signal, thread.signal_is_untold) = (Some(signal), untold);
        }
    }

    fn trapped(&mut self, id: ThreadId, address: u64) {
        self.notice_loading(id, address);
        // A thread that is left uncounted at its trap meets it again when it resumes, so no hit is lost.
        if self.control.is_halting() {
            return;
        }
        if self.calls.thread() == Some(id) {
            return self.trapped_in_call(id, address);
        }
        if self.has_strayed(id, address) {
            return;
        }
        if self.should_park(id) && self.would_stop(id, address) {
            self.control.parked_at =
                self.control.parked_at.or(self.calls.thread().is_none().then(Instant::now));
            return self.thread_mut(id).into_iter().for_each(|thread| thread.parked = true);
        }
        if !self.arrived(id) {
            self.reached_trap(id, address);
        }
    }

    pub(super) fn single_stepped(&mut self, id: ThreadId, unpassed: bool) {
        let was_asked_for = self.control.stepping.as_ref().is_some_and(|step| step.wants_single_step(id));
        if was_asked_for {
            let pc = self.target.registers(id).ok().map(|registers| registers.pc());
            pc.inspect(|&pc| self.notice_loading(id, pc));
            if pc.is_some_and(|pc| self.has_strayed(id, pc)) {
                return;
            }
            let is_let_go = self.control.stepping.as_ref().is_some_and(|step| !step.wants_single_step(id));
            if let Some(pc) = pc.filter(|_| is_let_go) {
                return self.trapped(id, pc);
            }
            if unpassed || !self.arrived(id) {
                self.finish_single_step();
            }
        }
    }

    /// Counts a thread's arrival where it stands, and says whether a breakpoint stopped it.
    fn arrived(&mut self, id: ThreadId) -> bool {
        let Ok(registers) = self.target.registers(id) else { return false };
        let (pc, sp) = (registers.pc(), registers.sp());
        self.notice_return(id, pc, sp);
        self.note_result(id, pc, sp);
        let Some(thread) = self.thread_mut(id) else { return false };
        thread.counted = Some(pc);
        if let Some(index) = thread.comebacks.iter().position(|&comeback| comeback == (pc, sp)) {
            thread.comebacks.remove(index);
            return false;
        }
        if self.check_watch_traps(id, pc, sp) {
            // A breakpoint here is still to come.
            self.thread_mut(id).into_iter().for_each(|thread| thread.counted = None);
            return true;
        }
        let Some(hit) = self.count_hit(id, pc) else { return self.check_guards(id, pc, sp) };
        self.identity.recall.set_hit_breakpoint(&hit.ids);
        if let Some(is_thrown) = self.breakpoints.catches_exception(&hit.ids) {
            self.failures
                .set_cause(self.space().runtimes().describe_exception(is_thrown, &self.scene(Some(id))));
            return self.halt(Some(id), Reason::Breakpoint(hit.ids));
        }
        let visible = hit.call.and_then(|call| {
            let code = self.space().module_at(pc)?;
            Some(code.function_at(pc)?.calls_at(code.in_file(pc)).position(|active| active == call)? + 1)
        });
        let bare = self.space().module_at(pc).filter(|code| {
            self.breakpoints.has_function(&hit.ids)
                && (code.line_at(pc).is_none() || code.module.missing_part().is_some())
        });
        bare.into_iter().for_each(|code| self.explain_no_lines(code, code.name_at(pc)));
        self.stop_here(id, Reason::Breakpoint(hit.ids), visible);
        true
    }

    /// Stops the process, and shows the thread's innermost frame.
    pub(super) fn stop_here(&mut self, id: ThreadId, reason: Reason, visible_calls: Option<usize>) {
        let visible_calls = visible_calls.or_else(|| self.innermost(id).ok()?.begun_calls());
        self.halt(Some(id), reason);
        if let Some(thread) = self.thread_mut(id) {
            (thread.level, thread.visible_calls) = (Some(0), visible_calls);
        }
    }
}
