//! Walks a thread's stack, one real call at a time. It reads unwind tables, and no other debug information.

use anyhow::{Context, Result, bail};
use symbols::{CallSite, CallerValue, FileAddress, Machine, OptimizedOut, UnwindRule};
use target::{Architecture, FrameRegisters, Registers, aarch64};

use crate::loaded::Mapped;
use crate::script::Scripts;
use crate::space::Space;

/// One call that has not returned.
#[derive(Clone, Copy)]
pub struct Activation {
    pub pc: u64,
    pub registers: FrameRegisters,
    /// The caller's stack pointer, which tells this call from any other that is active.
    pub frame_address: Option<u64>,
    pub code: Option<Mapped>,
    pub rule: Option<&'static UnwindRule>,
    /// `pc` is a return address, and may already belong to the next line or function.
    pub is_suspended: bool,
    /// It is the way back from a signal's handler.
    pub(crate) is_signal_return: bool,
    /// It is in a recorder whose file cannot be had, so it has no `code`.
    pub(crate) is_in_foreign_recorder: bool,
    /// The jump by which it left, if it is a tail call and was worked out, not found on the stack.
    pub left_by: Option<&'static CallSite>,
}

impl Activation {
    pub fn innermost(space: Space, registers: &Registers) -> Self {
        Self::new(space, registers.pc(), FrameRegisters::innermost(registers), false)
    }

    fn new(space: Space, pc: u64, registers: FrameRegisters, is_suspended: bool) -> Self {
        let mut new = Self {
            pc,
            registers,
            frame_address: None,
            code: None,
            rule: None,
            is_suspended,
            is_signal_return: false,
            is_in_foreign_recorder: false,
            left_by: None,
        };
        new.code = space.module_at(new.address());
        new.is_in_foreign_recorder = new.code.is_none() && space.is_in_foreign_recorder(pc);
        new.rule = new.code.and_then(|code| code.module.unwind_rule(code.in_file(new.address())));
        new.is_signal_return = match registers.architecture {
            Architecture::X86_64 => new.rule.is_some_and(|rule| rule.is_signal_frame),
            Architecture::Aarch64 => space.holds_code(pc, &aarch64::SIGNAL_RETURN),
        };
        new.frame_address =
            new.rule.and_then(|rule| rule.frame_address(&Unwinding { space, frame: &new }).ok());
        new
    }

    /// An address inside the instruction that it is executing.
    pub fn address(&self) -> u64 {
        self.pc.wrapping_sub(self.is_suspended.into())
    }

    pub fn sp(&self) -> Option<u64> {
        self.registers.sp()
    }

    pub fn is_hidden(&self) -> bool {
        self.is_in_foreign_recorder || self.code.is_some_and(|code| code.owner == protocol::Owner::Hidden)
    }

    pub fn is_signal_frame(&self) -> bool {
        self.is_signal_return
    }

    /// Nothing at the outermost frame. The error says why the caller cannot be found.
    pub fn caller(&self, space: Space) -> Result<Option<Self>> {
        let abi = self.registers.architecture.abi();
        if self.is_signal_return && self.registers.architecture == Architecture::Aarch64 {
            let registers = aarch64::interrupted(&self.registers, |at| space.word(at))
                .context("the stack cannot be read")?;
            return Ok(registers.get(abi.program_counter).map(|pc| Self::new(space, pc, registers, false)));
        }
        if self.is_in_foreign_recorder {
            return self
                .unwind_foreign_recorder(space)
                .context("the recorder's frame cannot be unwound")
                .map(Some);
        }
        let Some(rule) = self.rule else { return self.caller_without_rule(space).map(Some) };
        let Some(frame_address) = self.frame_address else {
            bail!("the frame's place on the stack is not known")
        };
        let mut registers = self.registers.preserved();
        registers.set(abi.stack_pointer, Some(frame_address));
        // A function that calls no other leaves its return address where it is.
        let returns_by = abi.link_register.inspect(|&link| registers.set(link, self.registers.get(link)));
        let returns_by = returns_by.unwrap_or(abi.program_counter);
        for (number, value) in rule.caller_registers(&Unwinding { space, frame: self }, frame_address) {
            match (number, value) {
                (_, CallerValue::Known(value)) => registers.set(number, Some(value)),
                (_, CallerValue::Unreadable) if number == returns_by => bail!("the stack cannot be read"),
                _ => registers.set(number, None),
            }
        }
        let interrupted = self.is_signal_frame();
        let pc = registers.get(returns_by).map(|pc| pc & abi.address_bits);
        registers.set(returns_by, None);
        registers.set(abi.program_counter, pc);
        let Some(pc) = pc.filter(|&pc| pc != 0 || interrupted) else {
            return Ok(None);
        };
        // Only a signal can move to another stack. `vfork` keeps its return address in a register.
        let is_higher =
            Some(frame_address) > self.sp() || Some(frame_address) == self.sp() && !self.is_suspended;
        if !interrupted && !is_higher {
            bail!("the stack is damaged");
        }
        Ok(Some(Self::new(space, pc, registers, !interrupted)))
    }

    /// Every function of the recorder keeps a frame pointer, except for the fast paths of blocking sends and receives,
    /// which push one word.
    fn unwind_foreign_recorder(&self, space: Space) -> Option<Self> {
        let abi = self.registers.architecture.abi();
        let sp = self.sp()?;
        let frame = self.registers.get(abi.frame_pointer).filter(|&frame| frame >= sp);
        let frame_return = frame.and_then(|frame| space.word(frame.checked_add(8)?));
        let is_nested = frame_return.is_some_and(|address| space.is_in_foreign_recorder(address));
        let follows_call = |&address: &u64| space.call_before(address).is_some();
        let (pc, sp, mut registers) = match space.word(sp.checked_add(8)?).filter(follows_call) {
            Some(pc) if !is_nested => (pc, sp.checked_add(16)?, self.registers.preserved()),
            _ => {
                let mut registers = self.registers.lost();
                registers.set(abi.frame_pointer, space.word(frame?));
                (frame_return.filter(|pc| is_nested || follows_call(pc))?, frame?.checked_add(16)?, registers)
            }
        };
        registers.set(abi.stack_pointer, Some(sp));
        registers.set(abi.program_counter, Some(pc));
        Some(Self::new(space, pc, registers, true))
    }

    /// A wild call leaves its return address where any call does, and generated code tends to keep a
    /// frame pointer. Either is believed only if it leads to just after a call.
    fn caller_without_rule(&self, space: Space) -> Result<Self> {
        let has_no_code = self.code.is_none_or(|code| !code.module.is_code(code.in_file(self.pc)));
        let is_wild = has_no_code && (self.code.is_some() || space.instruction(self.pc).is_err());
        let abi = self.registers.architecture.abi();
        // The linkage table of AArch64 has no unwind rules, and makes no frame.
        let is_stub = self.code.is_some_and(|code| code.module.is_stub(code.in_file(self.pc)));
        let has_no_frame = is_wild || is_stub && abi.link_register.is_some();
        let mut registers = if has_no_frame { self.registers.preserved() } else { self.registers.lost() };
        let found = if has_no_frame {
            self.registers.return_of_call(|at| space.word(at)).filter(|_| !self.is_suspended)
        } else {
            let frame = self.registers.get(abi.frame_pointer).filter(|&frame| Some(frame) >= self.sp());
            registers.set(abi.frame_pointer, frame.and_then(|frame| space.word(frame)));
            frame.and_then(|frame| {
                Some((space.word(frame.checked_add(8)?)? & abi.address_bits, frame.checked_add(16)?))
            })
        };
        let Some((pc, sp)) = found.filter(|found| space.call_before(found.0).is_some()) else {
            bail!(if is_wild { "the stack is damaged" } else { "this code has no unwind information" });
        };
        registers.set(abi.stack_pointer, Some(sp));
        registers.set(abi.program_counter, Some(pc));
        Ok(Self::new(space, pc, registers, true))
    }
}

/// A frame as its unwind rule sees it.
struct Unwinding<'a> {
    space: Space<'a>,
    frame: &'a Activation,
}

impl Machine for Unwinding<'_> {
    fn register(&self, number: u16) -> Result<u128> {
        Ok(self.frame.registers.get(number).ok_or(OptimizedOut)?.into())
    }

    fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        self.space.target.read(address, into)
    }

    fn relocate(&self, address: FileAddress) -> u64 {
        address.loaded(self.frame.code.map_or(0, |code| code.bias))
    }
}

/// The deepest stack that is followed.
pub const DEPTH_LIMIT: usize = 100_000;

/// The activations of one thread, found as they are asked for.
#[derive(Clone, Default)]
pub struct Unwound {
    activations: Vec<Activation>,
    complete: bool,
    /// Why the walk ended before the outermost frame.
    pub cut: Option<String>,
    scripts: Option<Scripts>,
}

impl Unwound {
    pub fn new(innermost: Activation) -> Self {
        Self { activations: vec![innermost], ..Self::default() }
    }

    pub fn scripts(&mut self, space: Space) -> &Scripts {
        self.scripts.get_or_insert_with(|| Scripts::read(space))
    }

    pub fn get(&mut self, space: Space, index: usize) -> Option<Activation> {
        while self.activations.len() <= index && !self.complete {
            match self.activations.last()?.caller(space) {
                Ok(Some(_)) if self.activations.len() == DEPTH_LIMIT => {
                    (self.complete, self.cut) =
                        (true, Some(format!("it is deeper than the limit of {DEPTH_LIMIT} frames")));
                }
                Ok(Some(caller)) => self.activations.push(caller),
                Ok(None) => self.complete = true,
                Err(error) => (self.complete, self.cut) = (true, Some(error.to_string())),
            }
        }
        self.activations.get(index).copied()
    }
}
