//! Where the kernel and DWARF keep each register.

use super::abi;
use crate::{Architecture, RegisterKind, Registers};

/// In the order of the kernel's `user_regs_struct`.
pub const NAMES: [&str; 27] = [
    "r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8", "rax", "rcx", "rdx", "rsi", "rdi",
    "orig_rax", "rip", "cs", "eflags", "rsp", "ss", "fs_base", "gs_base", "ds", "es", "fs", "gs",
];
const RAX: usize = 10;
const ORIG_RAX: usize = 15;
const RIP: usize = 16;
const RSP: usize = 19;

/// Places in `NAMES` by DWARF number: the general registers, then those from 49 on.
const GENERAL: [usize; 17] = [RAX, 12, 11, 5, 13, 14, 4, RSP, 9, 8, 7, 6, 3, 2, 1, 0, RIP];
const SPECIAL: [(u16, usize); 9] =
    [(49, 18), (51, 17), (52, 20), (53, 23), (50, 24), (54, 25), (55, 26), (58, 21), (59, 22)];

/// DWARF numbers in the order in which people expect to read the registers.
const LISTED: [u16; 17] = [0, 3, 2, 1, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16];

pub const FLAGS: [(u8, &str); 9] =
    [(0, "CF"), (2, "PF"), (4, "AF"), (6, "ZF"), (7, "SF"), (8, "TF"), (9, "IF"), (10, "DF"), (11, "OF")];

pub fn place(number: u16) -> Option<usize> {
    let special = || SPECIAL.iter().find(|entry| entry.0 == number).map(|entry| entry.1);
    GENERAL.get(usize::from(number)).copied().or_else(special)
}

impl Registers {
    /// Reads a `user_regs_struct`.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let words = bytes.get(..8 * NAMES.len())?.as_chunks().0;
        Some(Self::from_kernel(std::array::from_fn(|index| u64::from_le_bytes(words[index]))))
    }

    pub(crate) fn from_kernel(words: [u64; NAMES.len()]) -> Self {
        let mut registers = Self::zeroed(Architecture::X86_64);
        registers.words[..NAMES.len()].copy_from_slice(&words);
        registers
    }

    pub(crate) fn bytes(&self) -> impl Iterator<Item = u8> + use<> {
        self.words.into_iter().take(NAMES.len()).flat_map(u64::to_le_bytes)
    }

    /// Keeps the kernel from moving the thread back to restart a system call.
    pub(crate) fn leave_system_call(&mut self) {
        self.words[ORIG_RAX] = u64::MAX;
    }

    /// The number and result of the system call that the thread has just made.
    pub(crate) fn system_call(&self) -> Option<(i64, i64)> {
        let number = self.words[ORIG_RAX] as i64;
        (number >= 0 && self.architecture == Architecture::X86_64).then_some((number, self.words[RAX] as i64))
    }

    pub(crate) fn system_call_argument(&self, index: usize) -> u64 {
        self.words[GENERAL[usize::from(abi::SYSTEM_CALL_ARGUMENTS[index])]]
    }

    /// Whether the thread was stopped inside a system call that the kernel is going to start again.
    pub fn will_restart(&self) -> bool {
        self.system_call().is_some_and(|(_, result)| matches!(-result, 512..=514 | 516))
    }

    /// Has the kernel start the system call again, unless a signal handler runs first.
    pub(crate) fn restart_system_call(&mut self) {
        self.set_system_call_result(-514);
    }

    pub(crate) fn set_system_call_result(&mut self, result: i64) {
        self.words[RAX] = result as u64;
    }
}

pub fn listed() -> impl Iterator<Item = &'static str> {
    LISTED
        .iter()
        .map(|&number| GENERAL[usize::from(number)])
        .chain(SPECIAL.map(|entry| entry.1))
        .map(|at| NAMES[at])
}

pub fn find(name: &str) -> Option<(u16, RegisterKind)> {
    if let Some(index) = name.strip_prefix("xmm").and_then(|index| index.parse::<u16>().ok()) {
        return (index < 16).then(|| (17 + index, RegisterKind::Vector));
    }
    let (full, bytes) = match name {
        "pc" => ("rip".into(), 8),
        "sp" => ("rsp".into(), 8),
        "fp" => ("rbp".into(), 8),
        _ if name.len() == 3 && name.starts_with('e') => (name.replacen('e', "r", 1), 4),
        _ if name.starts_with('r') && name.ends_with('d') => (name.trim_end_matches('d').into(), 4),
        _ => (name.to_owned(), 8),
    };
    let number = (0..=59).find(|&number| place(number).is_some_and(|at| NAMES[at] == full))?;
    let kind = match (number, bytes) {
        (abi::FRAME_POINTER | abi::STACK_POINTER, 8) => RegisterKind::DataPointer,
        (abi::PROGRAM_COUNTER, 8) => RegisterKind::CodePointer,
        (49, _) => RegisterKind::Flags,
        _ => RegisterKind::Integer { bytes },
    };
    Some((number, kind))
}

/// Where the FXSAVE area has a vector or x87 register, in units of 16 bytes.
pub(crate) fn place_in_float_area(number: u16) -> Option<usize> {
    match usize::from(number) {
        xmm @ 17..=32 => Some(10 + xmm - 17),
        st @ 33..=40 => Some(2 + st - 33),
        _ => None,
    }
}

pub(crate) fn in_float_area(area: &[u8], number: u16) -> anyhow::Result<u128> {
    let bytes = place_in_float_area(number).and_then(|index| area.as_chunks().0.get(index));
    Ok(u128::from_le_bytes(*bytes.ok_or_else(|| anyhow::anyhow!("register {number} cannot be read"))?))
}
