//! Calls of the program's functions at the user's wish. A call is run control like any other: nothing waits for it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use protocol::{Evaluation, Happening, Reason, Signal};
use symbols::{Type, TypeKind, TypeRef};
use target::{ThreadId, ThreadState, abi};
use values::{Expr, Object, Progress};

use crate::Process;
use crate::convention;
use crate::process::Thread;

/// For this long the calling thread runs alone. After that it may be waiting for another.
const TIME_ALONE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Calls {
    pending: Option<Pending>,
    active: Option<Call>,
}

/// An evaluation that has not ended.
pub struct Pending {
    pub request: Evaluation,
    pub thread: Option<u32>,
    /// Boxed, since `progress` knows its nodes by their addresses.
    pub expression: Box<Expr>,
    pub progress: Progress,
    /// The results of earlier calls may lie on the stack above this.
    stack_in_use: u64,
    failure: Option<String>,
}

struct Call {
    state: ThreadState,
    /// The engine's own record of the thread, as it was.
    before: Thread,
    return_address: u64,
    sp: u64,
    result: Option<TypeRef>,
    result_address: Option<u64>,
    began: Instant,
}

impl Pending {
    pub fn new(request: Evaluation, thread: Option<u32>, expression: Expr) -> Self {
        Self {
            request,
            thread,
            expression: expression.into(),
            progress: Progress::default(),
            stack_in_use: u64::MAX,
            failure: None,
        }
    }
}

impl Calls {
    pub fn take_pending(&mut self) -> Result<Pending> {
        let mut pending = self.pending.take().context("no evaluation is under way")?;
        pending.failure.take().map_or(Ok(pending), |failure| bail!(failure))
    }

    pub(super) fn thread(&self) -> Option<ThreadId> {
        self.active.as_ref().map(|call| call.before.id)
    }
}

impl Process {
    pub(crate) fn await_call(&mut self, pending: Pending) -> Result<()> {
        ensure!(self.target.is_live(), "a function can be called only in a live job");
        ensure!(!self.control.is_running(), "a function can be called only in a rank that is stopped");
        ensure!(!self.failures.is_ending(), "the rank is ending, and can run no more code");
        ensure!(self.calls.active.is_none(), "an earlier call has not returned; `continue` lets it");
        self.calls.pending = Some(pending);
        Ok(())
    }

    /// Gives the thread that is to run.
    pub(super) fn begin_call(&mut self) -> Result<ThreadId> {
        let pending = self.calls.pending.as_ref().context("no evaluation is under way")?;
        let (invocation, id) = (
            pending.progress.take_invocation().context("no call is wanted")?,
            self.chosen_thread(pending.thread)?.id,
        );
        // The start-up code never runs again, and ends a backtrace.
        let program = self.loaded.program().context("the program is not known")?;
        let return_address =
            self.space().instruction(program.in_process(program.module.entry_point()))?.end();
        let (state, registers) = (self.target.save_state(id)?, self.target.registers(id)?);
        let setup = convention::lay_out(
            registers.architecture,
            &invocation,
            return_address,
            registers.sp().saturating_sub(registers.architecture.abi().red_zone).min(pending.stack_in_use),
        )?;
        setup
            .memory
            .iter()
            .try_for_each(|(address, bytes)| self.target.write(*address, bytes))
            .context("the stack has no room for a call")?;
        self.hold_trap(return_address)?;
        let (flags, direction) = abi::DIRECTION_FLAG;
        let mut changes = setup
            .registers
            .into_iter()
            .chain(registers.get(flags).map(|own| (flags, (own & !direction).into())));
        if let Err(error) =
            changes.try_for_each(|(number, value)| self.target.set_register(id, number, value))
        {
            self.target.restore_state(id, &state);
            self.release_trap(return_address);
            return Err(error);
        }
        let thread = self.thread_mut(id).context("the thread has ended")?;
        let before = std::mem::replace(thread, Thread { id, number: thread.number, ..Thread::default() });
        self.calls.pending.iter_mut().for_each(|pending| pending.stack_in_use = setup.sp);
        self.calls.active = Some(Call {
            state,
            before,
            return_address,
            sp: setup.sp,
            result: invocation.result,
            result_address: setup.result_address,
            began: Instant::now(),
        });
        Ok(id)
    }

    /// Puts the thread back as it was before the call.
    pub(crate) fn undo_call(&mut self) {
        let Some(Call { state, before, return_address, .. }) = self.calls.active.take() else { return };
        self.target.restore_state(before.id, &state);
        self.release_trap(return_address);
        self.thread_mut(before.id).into_iter().zip([before]).for_each(|(thread, before)| *thread = before);
    }

    /// The calling thread has met a trap. Breakpoints do not stop it.
    pub(super) fn trapped_in_call(&mut self, id: ThreadId, address: u64) {
        let (Some(call), Ok(registers)) = (&self.calls.active, self.target.registers(id)) else { return };
        if (address, registers.sp()) != (call.return_address, call.sp) {
            self.thread_mut(id).into_iter().for_each(|thread| thread.counted = Some(address));
            self.notice_return(id, address, registers.sp());
            self.check_guards(id, address, registers.sp());
            return;
        }
        let result = match call.result.clone() {
            Some(ty) if matches!(ty.bare().kind, TypeKind::Void) => Object::void(),
            Some(ty) if call.result_address.is_some() => {
                Object::at(ty, call.result_address.unwrap_or_default())
            }
            Some(ty) => convention::result(ty.clone(), &*self.target, id)
                .unwrap_or(Object::absent(ty, "not readable")),
            None => Object::absent(Type::void(), "of unknown type; cast the call to see it"),
        };
        self.calls.pending.iter().for_each(|pending| pending.progress.returned(result.clone()));
        self.undo_call();
        self.halt(None, Reason::Called);
    }

    /// Says whether the signal has ended the call. A fault of the user's call must not become one of the job.
    pub(super) fn signalled_in_call(&mut self, id: ThreadId, signal: Signal) -> bool {
        if self.calls.thread() != Some(id) || !signal.is_crash() {
            return false;
        }
        let place = self
            .target
            .registers(id)
            .map(|registers| self.scene(None).caller(registers.pc().wrapping_add(1)))
            .unwrap_or_default();
        let failure =
            format!("the call got {signal} in {place}, and was given up; the rank is back where it was");
        self.calls.pending.iter_mut().for_each(|pending| pending.failure = Some(failure.clone()));
        self.undo_call();
        self.halt(None, Reason::Called);
        true
    }

    pub(crate) fn widen_overdue_call(&mut self) {
        let is_overdue = self.calls.active.as_ref().is_some_and(|call| call.began.elapsed() > TIME_ALONE);
        if !is_overdue
            || self.control.is_halting()
            || self.threads.len() == 1
            || self.control.only.take().is_none()
        {
            return;
        }
        for thread in self.threads.iter_mut().filter(|thread| !thread.running) {
            // A signal that the user has stopped at is not delivered behind their back.
            (thread.parked, thread.level, thread.visible_calls) = (thread.signal.is_some(), None, None);
        }
        self.tell(Happening::Note("the call takes long, so the rank's other threads run too".into()));
    }
}
