//! Runs the instruction under a trap somewhere else, so that the trap stays for other threads and a hit
//! costs one stop, not two.
//!
//! The copy ends in a jump back, and has no state, so all threads share it. A thread that stops inside
//! a copy is moved to the matching place in the original, so nobody ever sees a copy's address.

use std::ops::Range;

use iced_x86::{Code, Encoder, FlowControl, Mnemonic, OpKind};
use rustc_hash::FxHashMap;

use super::decode::Instruction;
use super::operands;
use crate::Registers;

#[derive(Clone, Copy)]
struct Copy {
    original: Instruction,
    start: u64,
    /// Where the jump back begins.
    jump: u64,
}

#[derive(Default)]
pub struct Copies {
    by_original: FxHashMap<u64, Copy>,
    /// The next free byte of each spare range, by the range's start.
    free: FxHashMap<u64, u64>,
}

impl Copies {
    pub fn is_empty(&self) -> bool {
        self.by_original.is_empty()
    }

    pub fn start_of(&self, original: u64) -> Option<u64> {
        self.by_original.get(&original).map(|copy| copy.start)
    }

    /// Makes a copy in `spare`, if the instruction allows it, there is room and `write` succeeds.
    pub fn add(
        &mut self,
        original: Instruction,
        spare: Range<u64>,
        write: impl FnOnce(u64, &[u8]) -> bool,
    ) -> Option<u64> {
        let start = *self.free.get(&spare.start).unwrap_or(&spare.start);
        let (code, jump) = encode(original, start)?;
        let end = start + code.len() as u64;
        (end <= spare.end && write(start, &code)).then(|| {
            self.free.insert(spare.start, end);
            self.by_original.insert(original.address(), Copy { original, start, jump });
            start
        })
    }

    /// For a `pc` inside a copy: where the thread really is, and whether the instruction is still to run.
    pub fn translate(&self, pc: u64) -> Option<(u64, bool)> {
        let copy = self.by_original.values().find(|copy| pc == copy.start || pc == copy.jump)?;
        Some(if pc == copy.start { (copy.original.address(), true) } else { (copy.original.end(), false) })
    }

    pub fn forget(&mut self, is_gone: &dyn Fn(u64) -> bool) {
        self.by_original.retain(|&original, _| !is_gone(original));
        self.free.retain(|&start, _| !is_gone(start));
    }
}

pub(super) fn is_movable(Instruction(moved): Instruction) -> bool {
    match moved.flow_control() {
        // A fault would tell its handler the copy's address.
        FlowControl::Next => !matches!(moved.mnemonic(), Mnemonic::Div | Mnemonic::Idiv),
        FlowControl::ConditionalBranch => moved.is_jcc_near(),
        FlowControl::UnconditionalBranch | FlowControl::IndirectBranch | FlowControl::Return => true,
        _ => moved.mnemonic() == Mnemonic::Syscall,
    }
}

fn encode(original: Instruction, start: u64) -> Option<(Vec<u8>, u64)> {
    let mut moved = original.0;
    moved.as_near_branch();
    is_movable(Instruction(moved)).then_some(())?;
    let mut encoder = Encoder::new(64);
    let jump = start + encoder.encode(&moved, start).ok()? as u64;
    encoder
        .encode(&iced_x86::Instruction::with_branch(Code::Jmp_rel32_64, original.end()).ok()?, jump)
        .ok()?;
    Some((encoder.take_buffer(), jump))
}

/// Where a call goes. A call is carried out by pardb, since a copy would push the copy's address.
pub fn call_target(
    call: Instruction,
    registers: &Registers,
    word_at: impl Fn(u64) -> Option<u64>,
) -> Option<u64> {
    match (call.0.code(), call.0.op0_kind()) {
        (Code::Call_rel32_64, _) => Some(call.0.near_branch_target()),
        (Code::Call_rm64, OpKind::Register) => operands::general(registers, call.0.op0_register()),
        (Code::Call_rm64, _) => word_at(operands::address(call, 0, registers)?),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Flow;
    use crate::decode::sequence;

    fn copy_of(bytes: &[u8]) -> Option<Vec<Instruction>> {
        let (code, _) = encode(Instruction::decode(bytes, 0x1000), 0x9000)?;
        Some(sequence(&code, 0x9000).collect())
    }

    #[test]
    fn a_copy_reaches_the_same_data_and_jumps_back() {
        let copy = copy_of(&[0x48, 0x8b, 0x05, 0x10, 0, 0, 0]).unwrap();
        assert_eq!(copy[0].referenced_address(), Some(0x1017));
        assert_eq!(copy[1].flow(), Flow::Jump(0x1007));
    }

    #[test]
    fn a_short_branch_keeps_both_of_its_targets() {
        let copy = copy_of(&[0x74, 0x10]).unwrap();
        assert_eq!((copy[0].flow(), copy[1].flow()), (Flow::Branch(0x1012), Flow::Jump(0x1002)));
    }

    #[test]
    fn calls_and_faulting_instructions_are_not_copied() {
        for bytes in [&[0xe8, 0, 0, 0, 0][..], &[0x0f, 0x0b], &[0xcc], &[0xf7, 0xf9], &[0xe2, 0xfe]] {
            assert!(copy_of(bytes).is_none(), "{bytes:x?}");
        }
    }
}
