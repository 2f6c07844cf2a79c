//! A jump that is safe whatever else jumps to its neighbourhood, so that it needs no proof about the function's code.
//!
//! Where it is longer than the first instruction, its distance is chosen to fit: each later instruction under it either
//! keeps its bytes, or begins with a trap. The filter's code then has to lie wherever such a distance leads.

use std::ops::Range;

use iced_x86::{Code, FlowControl, Mnemonic, Register};

use crate::decode::{Instruction, sequence};
use crate::x86_64::{TRAP, displace};

const OPCODE: u8 = 0xe9;
/// It does nothing to a jump, but moves the distance over other bytes.
const PREFIX: u8 = 0x2e;
const PREFIX_LIMIT: usize = 3;

#[derive(Clone)]
pub struct Jump {
    /// The instructions that run elsewhere.
    pub covered: Vec<Instruction>,
    pub bytes: Vec<u8>,
    pub target: u64,
}

fn can_run_elsewhere(instruction: Instruction) -> bool {
    let own = instruction.0;
    match own.code() {
        Code::Call_rel32_64 => true,
        // The return address is pushed before the target is read.
        Code::Call_rm64 => own.op0_register() != Register::RSP && own.memory_base() != Register::RSP,
        _ => own.mnemonic() != Mnemonic::Syscall && displace::is_movable(instruction),
    }
}

/// The values to try for one byte of the distance. Near and below come first, since the heap grows above a program.
fn choices(fixed: Option<u8>, index: usize) -> Vec<u8> {
    match (fixed, index) {
        (Some(byte), _) => vec![byte],
        (_, 0) => vec![0],
        (_, 1) => vec![0, 0x40, 0x80, 0xc0],
        (_, 2) => (0..=0xff).rev().collect(),
        _ => (0x81..=0xff).rev().chain((0..0x7f).rev()).collect(),
    }
}

impl Jump {
    pub const LONGEST: usize = 5 + PREFIX_LIMIT;

    /// Also while it is being taken out.
    pub fn may_begin_with(byte: u8) -> bool {
        [OPCODE, PREFIX, TRAP].contains(&byte)
    }

    /// Those for the `code` at `site` whose targets are free, best first. They cover nothing that `is_entered`.
    pub fn all(
        code: &[u8],
        site: u64,
        is_entered: impl Fn(u64) -> bool,
        is_free: impl Fn(u64) -> bool,
    ) -> impl Iterator<Item = Self> {
        let mut movable = Vec::new();
        for own in sequence(code, site).take_while(|&own| can_run_elsewhere(own)) {
            if own.address() != site && is_entered(own.address()) {
                break;
            }
            movable.push(own);
            if !matches!(own.0.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch) {
                break;
            }
        }
        let shapes =
            (1..=movable.len()).flat_map(|count| (0..=PREFIX_LIMIT).map(move |prefixes| (count, prefixes)));
        shapes.filter_map(move |(count, prefixes)| Self::fitted(code, &movable[..count], prefixes, &is_free))
    }

    fn fitted(
        code: &[u8],
        covered: &[Instruction],
        prefixes: usize,
        is_free: impl Fn(u64) -> bool,
    ) -> Option<Self> {
        let (site, last) = (covered[0].address(), covered.last()?);
        let (distance, end) = (site + prefixes as u64 + 1, site + prefixes as u64 + 5);
        (covered[0].end() >= distance && last.address() < end && code.len() >= prefixes + 5).then_some(())?;
        let [first, second, third, fourth] = [0, 1, 2, 3].map(|index| {
            let address = distance + index as u64;
            let kept = (address >= last.end()).then(|| code[(address - site) as usize]);
            choices(kept.or(covered.iter().any(|own| own.address() == address).then_some(TRAP)), index)
        });
        let highs = fourth.iter().flat_map(|&d| third.iter().map(move |&c| (c, d)));
        let mut distances = highs
            .flat_map(|(c, d)| second.iter().map(move |&b| (b, c, d)))
            .map(|(b, c, d)| [first[0], b, c, d]);
        let target = |distance| end.wrapping_add_signed(i32::from_le_bytes(distance).into());
        let distance = distances.find(|&distance| is_free(target(distance)))?;
        let bytes = [&vec![PREFIX; prefixes][..], &[OPCODE], &distance].concat();
        Some(Self { covered: covered.into(), bytes, target: target(distance) })
    }

    /// The bytes that it changes or stands for. No other trap or jump may lie there.
    pub fn span(&self) -> Range<u64> {
        let site = self.covered[0].address();
        site..self.covered[self.covered.len() - 1].end().max(site + self.bytes.len() as u64)
    }

    /// The addresses at which it has traps.
    pub fn entries(&self) -> impl Iterator<Item = u64> {
        self.covered[1..].iter().map(Instruction::address)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::Flow;

    const SITE: u64 = 0x40_1000;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

        #[test]
        fn every_instruction_under_a_jump_is_whole_or_a_trap(code in prop::collection::vec(any::<u8>(), 24)) {
            for jump in Jump::all(&code, SITE, |_| false, |target| target < 1 << 31) {
                let patched = [&jump.bytes, &code[jump.bytes.len()..]].concat();
                prop_assert_eq!(Instruction::decode(&patched, SITE).flow(), Flow::Jump(jump.target));
                prop_assert!(jump.target < 1 << 31);
                let end = (jump.covered[jump.covered.len() - 1].end() - SITE) as usize;
                prop_assert_eq!(&patched[end..], &code[end..]);
                for start in sequence(&code[..end], SITE).skip(1) {
                    prop_assert_eq!(patched[(start.address() - SITE) as usize], TRAP);
                }
            }
        }
    }

    #[test]
    fn a_single_byte_is_enough_and_a_system_call_is_left_alone() {
        let first =
            |code: &[u8]| Jump::all(code, SITE, |_| false, |_| true).next().map(|own| own.covered.len());
        assert_eq!(first(&[0x55, 0x48, 0x89, 0xe5, 0x41, 0x57]), Some(1));
        assert_eq!(first(&[0x0f, 0x05, 0x48, 0x89, 0xe5, 0x41]), None);
    }
}
