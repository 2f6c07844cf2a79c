//! Tells a rank that waits in MPI from one that only visits it often.

use protocol::Owner;
use target::ThreadId;

use crate::Process;
use crate::frames::Level;

#[derive(Default)]
pub struct Waiting {
    /// The call that the rank was last seen in. A trap at its return address tells if it ever leaves.
    call: Option<Call>,
    has_returned: bool,
    /// The function that was last seen polling.
    poller: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
struct Call {
    thread: ThreadId,
    return_address: u64,
    sp: u64,
}

impl Process {
    /// Whether the rank is in an MPI call, and has left none since it was last asked.
    pub(crate) fn is_waiting(&mut self) -> bool {
        let stepper = self.control.stepping.as_ref().map(|stepping| stepping.thread);
        let (mut call, mut poller, mut in_poller) = (None, None, false);
        for thread in self.threads.iter().filter(|thread| stepper.is_none_or(|stepper| stepper == thread.id))
        {
            let Ok(stack) = self.stack_of(thread) else { continue };
            let levels: Vec<Level> = stack.levels().take(stack.user_level() + 1).collect();
            let Some(user) = levels.last().filter(|user| user.frame.owner == Owner::Program) else {
                continue;
            };
            in_poller |=
                user.activation.entry().is_some() && user.activation.entry() == self.control.waiting.poller;
            let Some(entry) = levels.iter().rposition(|level| level.frame.owner == Owner::Mpi) else {
                continue;
            };
            let runtimes = self.space().runtimes();
            if levels[entry].frame.function.as_ref().is_some_and(|name| runtimes.is_polling_call(name)) {
                poller = user.activation.entry();
            } else if let Some(sp) = user.activation.sp() {
                call = call.or(Some(Call { thread: thread.id, return_address: user.activation.pc, sp }));
            }
        }
        let has_moved = self.control.waiting.has_returned;
        let last_poller = self.control.waiting.poller.filter(|_| in_poller);
        self.stop_watching_wait();
        let call =
            call.filter(|call| self.control.is_running() && self.hold_trap(call.return_address).is_ok());
        self.control.waiting = Waiting { call, has_returned: false, poller: poller.or(last_poller) };
        !has_moved && (call.is_some() || self.control.waiting.poller.is_some())
    }

    pub(super) fn notice_return(&mut self, thread: ThreadId, pc: u64, sp: u64) {
        if self
            .control
            .waiting
            .call
            .is_some_and(|call| call.thread == thread && call.return_address == pc && sp >= call.sp)
        {
            self.stop_watching_wait();
            self.control.waiting.has_returned = true;
        }
    }

    pub(super) fn stop_watching_wait(&mut self) {
        if let Some(call) = std::mem::take(&mut self.control.waiting).call {
            self.release_trap(call.return_address);
        }
    }
}
