//! One frame, as the location expressions of its variables see it.

use anyhow::{Context, Result, bail};
use symbols::{FileAddress, Machine, OptimizedOut, Parameter};

use crate::calls;
use crate::frames::CallStack;
use crate::loaded::Mapped;
use crate::unwind::Activation;

/// How many callers up an argument's value is followed.
const ENTRY_VALUE_LIMIT: u32 = 32;

#[derive(Clone, Copy)]
pub struct FrameMachine<'a> {
    stack: &'a CallStack<'a>,
    /// The activation and its index. Global variables need none.
    frame: Option<(usize, Activation)>,
    /// The module that the expression comes from.
    code: Mapped,
    depth: u32,
}

impl<'a> FrameMachine<'a> {
    pub fn new(stack: &'a CallStack<'a>, frame: Option<(usize, Activation)>, code: Mapped) -> Self {
        Self { stack, frame, code, depth: 0 }
    }

    fn frame(&self) -> Result<(usize, Activation)> {
        self.frame.context("it has a value only while its function runs")
    }

    fn deeper(&self) -> Result<Self> {
        Ok((self.depth < ENTRY_VALUE_LIMIT)
            .then(|| Self { depth: self.depth + 1, ..*self })
            .ok_or(OptimizedOut)?)
    }

    fn passed(&self, parameter: Parameter) -> Option<u64> {
        let ((index, own), space) = (self.frame?, self.stack.space);
        let caller = self.stack.activation(index + 1)?;
        let (site, code) = (caller.call_site()?, caller.code?);
        let machine = Self { frame: Some((index + 1, caller)), code, ..self.deeper().ok()? };
        let value = site.argument(parameter)?;
        // The caller's word counts only if it called this very function, and that was not entered again.
        let entry = own
            .entry()
            .filter(|&entry| calls::target_of(space, (code, site), &own, Some(&machine)) == Some(entry))?;
        calls::chains(space, entry, &own)?.is_empty().then(|| value.number(&machine, None).ok())?
    }
}

/// A register as it is in an activation.
pub fn register_in(stack: &CallStack, index: usize, activation: &Activation, number: u16) -> Result<u128> {
    if activation.registers.holds(number) {
        return Ok(activation.registers.get(number).ok_or(OptimizedOut)?.into());
    }
    let (target, thread) = (stack.space.target, stack.thread.context("the program is not running")?);
    match target.registers(thread)?.get(number) {
        Some(value) => Ok(value.into()),
        // No call preserves a vector register, or where one does, pardb does not follow it.
        None if index > 0 => bail!(OptimizedOut),
        None => target.wide_register(thread, number),
    }
}

impl Machine for FrameMachine<'_> {
    fn register(&self, number: u16) -> Result<u128> {
        let (index, activation) = self.frame()?;
        register_in(self.stack, index, &activation, number)
    }

    fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        self.stack.space.target.read(address, into)
    }

    fn relocate(&self, address: FileAddress) -> u64 {
        self.code.in_process(address)
    }

    fn frame_base(&self) -> Result<u64> {
        let activation = self.frame()?.1;
        let function = activation.function().filter(|_| activation.left_by.is_none());
        let base = function.and_then(|function| function.frame_base(self.code.in_file(activation.address())));
        base.ok_or(OptimizedOut)?.number(&self.deeper()?, None)
    }

    fn frame_address(&self) -> Result<u64> {
        Ok(self.frame()?.1.frame_address.ok_or(OptimizedOut)?)
    }

    fn thread_local(&self, offset: u64) -> Result<u64> {
        let (space, thread) =
            (self.stack.space, self.stack.thread.ok_or(symbols::Absent("local to each thread"))?);
        let pointer = space.target.thread_pointer(thread);
        Ok(crate::tls::block(
            space,
            self.code,
            pointer.context("the thread has no thread-local storage yet")?,
        )?
        .wrapping_add(offset))
    }

    fn entry_value(&self, parameter: Parameter) -> Result<u64> {
        Ok(self.passed(parameter).ok_or(OptimizedOut)?)
    }
}
