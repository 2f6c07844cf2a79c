//! The general registers of a thread, and of one of its frames.

use crate::{Architecture, aarch64, x86_64};

/// Those of a stopped thread.
#[derive(Clone, Copy, PartialEq)]
pub struct Registers {
    /// In the order of the kernel's structure.
    pub(crate) words: [u64; aarch64::WORDS],
    pub architecture: Architecture,
}

/// How a register's value is best shown.
#[derive(Clone, Copy, PartialEq)]
pub enum RegisterKind {
    Integer { bytes: u8 },
    Float { bytes: u8 },
    DataPointer,
    CodePointer,
    Flags,
    Vector,
}

impl Registers {
    pub(crate) fn zeroed(architecture: Architecture) -> Self {
        Self { words: [0; aarch64::WORDS], architecture }
    }

    fn place(&self, number: u16) -> Option<usize> {
        match self.architecture {
            Architecture::X86_64 => x86_64::registers::place(number),
            Architecture::Aarch64 => Some(number.into()).filter(|&place| place < aarch64::WORDS),
        }
    }

    pub fn pc(&self) -> u64 {
        self.get(self.architecture.abi().program_counter).unwrap_or_default()
    }

    pub fn sp(&self) -> u64 {
        self.get(self.architecture.abi().stack_pointer).unwrap_or_default()
    }

    /// By DWARF number.
    pub fn get(&self, number: u16) -> Option<u64> {
        Some(self.words[self.place(number)?])
    }

    pub(crate) fn set(&mut self, number: u16, value: u64) -> Option<()> {
        self.words[self.place(number)?] = value;
        Some(())
    }

    pub(crate) fn set_pc(&mut self, pc: u64) {
        self.set(self.architecture.abi().program_counter, pc);
    }
}

/// The general registers as they are in one frame, where some may be lost.
#[derive(Clone, Copy)]
pub struct FrameRegisters {
    values: [u64; aarch64::ABI.program_counter as usize + 1],
    known: u64,
    pub architecture: Architecture,
}

impl FrameRegisters {
    pub fn innermost(registers: &Registers) -> Self {
        let architecture = registers.architecture;
        let values = std::array::from_fn(|number| registers.get(number as u16).unwrap_or_default());
        Self { values, known: (2 << architecture.abi().program_counter) - 1, architecture }
    }

    /// With none of them known.
    pub fn lost(&self) -> Self {
        Self { known: 0, ..*self }
    }

    /// What is sure to hold in the caller before any unwind rule is applied.
    pub fn preserved(&self) -> Self {
        let kept = self.architecture.abi().preserved.iter().map(|number| 1 << number).sum::<u64>();
        Self { known: self.known & kept, ..*self }
    }

    /// Whether the register belongs to a frame, and not to the thread as a whole.
    pub fn holds(&self, number: u16) -> bool {
        number <= self.architecture.abi().program_counter
    }

    pub fn get(&self, number: u16) -> Option<u64> {
        self.values.get(usize::from(number)).copied().filter(|_| self.known >> number & 1 == 1)
    }

    pub fn sp(&self) -> Option<u64> {
        self.get(self.architecture.abi().stack_pointer)
    }

    pub fn set(&mut self, number: u16, value: Option<u64>) {
        if self.holds(number) {
            self.values[usize::from(number)] = value.unwrap_or_default();
            self.known = self.known & !(1 << number) | u64::from(value.is_some()) << number;
        }
    }
}
