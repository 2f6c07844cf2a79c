//! Turns what `waitpid` reports into events.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use logging::LogError;

use super::process::{Thread, Traced};
use super::sys::{self, Control};
use super::tracer::Status;
use crate::x86_64::TRAP;
use crate::{Cause, Event, Target, ThreadId};

impl Traced {
    pub(super) fn interpret(&mut self, id: ThreadId, status: Status) {
        self.memory.forget();
        match status {
            Status::Exited(_) | Status::Killed(_) => self.bury(id, status),
            Status::Event { event: libc::PTRACE_EVENT_EXIT, .. } => {
                self.hold_ending(id).unwrap_or_else(|| self.let_end(id))
            }
            Status::Event { event: libc::PTRACE_EVENT_EXEC, .. } => self.start_over(),
            _ => self.stopped(id, status),
        }
        if self.all_stopped() {
            self.traps.settle();
            if std::mem::take(&mut self.may_have_unseen_threads) {
                // They are told first, so that the process never seems to be all stopped.
                for id in self.seize_new_threads().0 {
                    self.may_have_unseen_threads = true;
                    self.interrupt(id);
                    self.events.push_front(Event::ThreadStarted(id));
                }
            }
        }
    }

    /// Holds a thread whose whole process is ending.
    fn hold_ending(&mut self, id: ThreadId) -> Option<()> {
        self.threads.get(&id).filter(|_| self.holds_endings)?.registers.set(None);
        let (status, call) = (sys::event_message(id).ok()? as i32, self.registers(id).ok()?.system_call());
        let is_cause = call.is_some_and(|call| call.0 == libc::SYS_exit_group);
        // Another thread's exec ends this one with status 0, and would wait for it.
        (is_cause || status != 0 && call.is_none_or(|call| call.0 != libc::SYS_exit)).then_some(())?;
        let thread = self.threads.get_mut(&id)?;
        (thread.stopped, thread.is_ending, thread.suspended, thread.can_make_calls) =
            (true, true, false, false);
        thread.awaits_result.set(false);
        let (cause, unpassed) =
            (Cause::Ending { status: ExitStatus::from_raw(status), is_cause }, self.leave_copy(id));
        self.events.push_back(Event::Stopped { thread: id, cause, unpassed });
        Some(())
    }

    fn stopped(&mut self, id: ThreadId, status: Status) {
        let Some(thread) = self.threads.get_mut(&id) else { return };
        thread.stopped = true;
        thread.registers.set(None);
        let event = if let Status::Event { event, .. } = status { event } else { 0 };
        let returning = [libc::PTRACE_EVENT_FORK, libc::PTRACE_EVENT_CLONE, libc::PTRACE_EVENT_VFORK_DONE];
        thread.awaits_result.set(returning.contains(&event));
        thread.can_make_calls = thread.awaits_result.get()
            || matches!(status, Status::Signal(_) | Status::Event { event: libc::PTRACE_EVENT_STOP, .. });
        let stepping = std::mem::take(&mut thread.stepping);
        let cause = match status {
            Status::Signal(libc::SIGTRAP) => self.trap_cause(id, stepping),
            Status::Signal(signal @ (libc::SIGSEGV | libc::SIGBUS)) => {
                self.fault_of_filter(id).map_or(Cause::Signal(signal), Cause::Trap)
            }
            Status::Signal(signal) => {
                self.restart_interrupted_wait(id);
                Cause::Signal(signal)
            }
            Status::Event { event: libc::PTRACE_EVENT_STOP, signal } => {
                thread.suspended = signal != libc::SIGTRAP;
                if self.has_more_to_tell(id, stepping) {
                    let Some(thread) = self.threads.get_mut(&id) else { return };
                    thread.registers.set(None);
                    (thread.stopped, thread.stepping) = (false, stepping);
                    let was_suspended = std::mem::take(&mut thread.suspended);
                    sys::control(id, Control::Continue(None)).log_error("resume a thread");
                    if was_suspended {
                        sys::send_signal(self.pid, libc::SIGSTOP);
                    }
                    return;
                }
                self.restart_interrupted_wait(id);
                Cause::Paused
            }
            Status::Event { event: libc::PTRACE_EVENT_VFORK_DONE, .. } => Cause::ChildLeft,
            _ => self.adopt_offspring(id).unwrap_or(Cause::Paused),
        };
        let Some(cause) = self.sift_float_traps(id, cause) else { return self.resume(id, stepping, None) };
        let unpassed = !matches!(cause, Cause::Trap(_)) && self.leave_copy(id);
        self.events.push_back(Event::Stopped { thread: id, cause, unpassed });
    }

    /// The kernel reports an interrupt ahead of a trap that came first. Until that trap is collected, the thread stands
    /// inside an instruction, and a detach would kill it. A filter's fault must not pass for the program's either.
    fn has_more_to_tell(&self, id: ThreadId, stepping: bool) -> bool {
        let is_testing = || self.registers(id).is_ok_and(|own| self.filters.testing_at(own.pc()).is_some());
        (stepping
            || !self.traps.is_empty()
            || self.may_have_leftovers()
            || !self.threads[&id].watched.is_empty())
            && sys::has_raised(id, &[libc::SIGTRAP])
            || !self.filters.is_empty()
                && is_testing()
                && sys::has_raised(id, &[libc::SIGTRAP, libc::SIGSEGV, libc::SIGBUS])
    }

    /// A filter that has read a bad pointer leaves the hit to pardb. This gives its site.
    fn fault_of_filter(&self, id: ThreadId) -> Option<u64> {
        let registers = self.registers(id).ok()?;
        let site = self.filters.testing_at(registers.pc())?;
        (sys::signal_info(id).ok()?.si_code > 0).then(|| self.leave_filter(id, registers).map(|_| site))?
    }

    fn trap_cause(&mut self, id: ThreadId, stepping: bool) -> Cause {
        let (Ok(info), Ok(mut registers)) = (sys::signal_info(id), self.registers(id)) else {
            return Cause::Paused;
        };
        let was_rewound = self.tracer.take_rewound(id);
        let address = registers.pc().wrapping_sub((!was_rewound).into());
        let was_ours = self.traps.lately_restored(address).is_some_and(|original| original != TRAP);
        let is_instruction = info.si_code == libc::SI_KERNEL;
        if let Some(site) = self.filters.testing_at(address).filter(|_| is_instruction) {
            self.leave_filter(id, registers);
            Cause::Trap(site)
        } else if is_instruction && (self.traps.is_changed(address) || self.note_entry(address) || was_ours) {
            // At once, so that the thread is sound even if the agent is killed.
            registers.set_pc(address);
            (!was_rewound).then(|| self.set_registers(id, registers));
            if self.traps.is_changed(address) || was_ours { Cause::Trap(address) } else { Cause::Paused }
        } else if let Some(places) =
            self.touched_places(id).filter(|_| matches!(info.si_code, libc::TRAP_HWBKPT | libc::TRAP_TRACE))
        {
            Cause::Watched { places, has_stepped: stepping }
        } else if stepping && matches!(info.si_code, libc::TRAP_TRACE | libc::TRAP_BRKPT) {
            Cause::Stepped
        } else if let Some(pc) = self.place_after_left_trap(id, info.si_code, address.wrapping_add(1)) {
            registers.set_pc(pc);
            self.set_registers(id, registers).log_error("move a thread's program counter");
            Cause::Paused
        } else {
            registers.set_pc(address.wrapping_add(1));
            was_rewound.then(|| self.set_registers(id, registers));
            Cause::Signal(libc::SIGTRAP)
        }
    }

    /// Moves a thread out of a copied instruction, and says whether that instruction is still to run.
    fn leave_copy(&mut self, id: ThreadId) -> bool {
        let registers =
            (!self.copies.is_empty() || !self.filters.is_empty()).then(|| self.registers(id).ok());
        let Some(mut registers) = registers.flatten() else { return false };
        let Some((pc, unpassed)) = self.copies.translate(registers.pc()) else {
            return self.leave_filter(id, registers).unwrap_or(false);
        };
        registers.set_pc(pc);
        self.set_registers(id, registers).log_error("move a thread's program counter");
        unpassed
    }

    /// The kernel names the event by the child's exit signal, so the call's flags must say what was made.
    fn clone_flags(&self, parent: ThreadId) -> Option<i32> {
        let registers = self.registers(parent).ok()?;
        Some(match registers.system_call()?.0 {
            libc::SYS_clone => registers.system_call_argument(0) as i32,
            libc::SYS_clone3 => self.word_at(registers.system_call_argument(0))? as i32,
            libc::SYS_vfork => libc::CLONE_VM | libc::CLONE_VFORK,
            _ => 0,
        })
    }

    fn adopt_offspring(&mut self, parent: ThreadId) -> Option<Cause> {
        let id = sys::event_message(parent).ok()? as ThreadId;
        let flags = self.clone_flags(parent)?;
        let shares_memory = flags & libc::CLONE_VM != 0;
        let float = self.threads.get(&parent)?.float.inherited();
        if shares_memory && flags & libc::CLONE_VFORK == 0 {
            if self.tracer.adopt(id, self.pid) {
                self.add_thread(id, Thread { float, ..Thread::running() });
                self.events.push_back(Event::ThreadStarted(id));
            }
            return None;
        }
        self.tracer.adopt_child(id).then_some(())?;
        let mut child = Self::new(self.tracer.clone(), id, self.options);
        child.add_thread(id, Thread { float, ..Thread::stopped() });
        if let Ok(mut registers) = child.registers(id)
            && let Some((pc, _)) = self.copies.translate(registers.pc())
        {
            registers.set_pc(pc);
            child.set_registers(id, registers).log_error("move a child out of a displaced instruction");
        }
        if !shares_memory {
            // A jump may have been removed since the fork.
            self.filters.originals().for_each(|(site, original)| {
                _ = child.memory.write(id, site, original).log_error("remove a patch from a child")
            });
            for (address, original) in self.traps.recent_changes() {
                child.restore_trap(address, original);
            }
        }
        Some(Cause::Forked { child: Box::new(child), shares_memory })
    }

    /// After an exec, the thread that made it has taken the process's id, and all others are gone.
    fn start_over(&mut self) {
        for id in std::mem::take(&mut self.order).into_iter().filter(|&id| id != self.pid) {
            self.tracer.unregister(id);
        }
        self.threads.clear();
        (self.memory, self.traps, self.overwritten, self.copies, self.filters, self.watched) =
            Default::default();
        (self.system_call_at, self.insurance, self.has_tried_insurance, self.has_foreign_copies) =
            Default::default();
        self.tracer.insure(self.pid, false);
        self.add_thread(self.pid, Thread::stopped());
        self.events.push_back(Event::Stopped { thread: self.pid, cause: Cause::Exec, unpassed: false });
    }
}
