//! What plain code does with its stack slots and registers, for code whose debug information does not say.

use formula::Formula;
use iced_x86::{Code, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use super::abi;
use super::decode::Instruction;
use super::operands::number_of;
use crate::{Flow, FrameRegisters};

/// Memory at a fixed distance from where a register points.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slot {
    pub(super) base: u16,
    pub(super) offset: u64,
}

impl Slot {
    pub fn is_in_frame(self) -> bool {
        [abi::STACK_POINTER, abi::FRAME_POINTER].contains(&self.base)
    }

    pub fn address_formula(self) -> Formula {
        Formula::register(self.base).plus(self.offset)
    }

    pub fn address(self, registers: &FrameRegisters) -> Option<u64> {
        Some(registers.get(self.base)?.wrapping_add(self.offset))
    }
}

impl Instruction {
    fn slot_at(&self, operand: u32) -> Option<Slot> {
        (self.0.op_kind(operand) == OpKind::Memory && self.0.memory_index() == Register::None)
            .then_some(())?;
        Some(Slot { base: number_of(self.0.memory_base())?, offset: self.0.memory_displacement64() })
    }

    /// The slot that it reads, writes or takes the address of.
    pub fn used_slot(&self) -> Option<Slot> {
        (0..self.0.op_count()).find_map(|operand| self.slot_at(operand))
    }

    pub fn loaded_slot(&self) -> Option<Slot> {
        self.slot_at(1).filter(|_| self.0.mnemonic() != Mnemonic::Lea)
    }

    pub fn stored_slot(&self) -> Option<Slot> {
        self.slot_at(0).filter(|_| self.0.mnemonic() == Mnemonic::Mov)
    }

    /// The address that it calls, or that it loads as a constant.
    pub fn named_address(&self) -> Option<u64> {
        match self.flow() {
            Flow::Call(target) => target,
            _ => (self.0.code() == Code::Mov_r64_imm64).then(|| self.0.immediate64()),
        }
    }

    /// How much it adds to a whole register.
    fn increment(&self) -> Option<u64> {
        (self.0.op0_kind() == OpKind::Register && self.0.op0_register().is_gpr64()).then_some(())?;
        match self.0.mnemonic() {
            Mnemonic::Inc => Some(1),
            Mnemonic::Add => self.0.try_immediate(1).ok(),
            _ => None,
        }
    }

    fn changes(&self, register: u16) -> bool {
        let mut factory = InstructionInfoFactory::new();
        let mut used = factory.info(&self.0).used_registers().iter();
        used.any(|own| {
            number_of(own.register()) == Some(register)
                && !matches!(own.access(), OpAccess::Read | OpAccess::CondRead)
        })
    }
}

/// The end of an unoptimised loop: `do { ... } while (++counter < limit)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Latch {
    pub start: u64,
    /// Where control goes on after the last round.
    pub end: u64,
    pub counter: Slot,
    pub limit: u64,
}

pub fn latches(code: &[Instruction]) -> Vec<Latch> {
    let latch = |[load, add, store, compare, branch]: &[Instruction; 5]| {
        let counter = load.loaded_slot()?;
        let counts = add.increment() == Some(1) && store.stored_slot() == Some(counter);
        let tests = compare.0.mnemonic() == Mnemonic::Cmp
            && compare.slot_at(0) == Some(counter)
            && branch.0.mnemonic() == Mnemonic::Jb;
        let limit = compare.0.try_immediate(1).ok().filter(|_| counts && tests)?;
        Some(Latch { start: load.address(), end: branch.end(), counter, limit })
    };
    code.windows(5).filter_map(|window| latch(window.first_chunk()?)).collect()
}

/// Each place that the tests of three nested counters lead to, and at which a 64-bit slot grows by a constant: its address, the slot and the constant.
pub fn strides(code: &[Instruction]) -> impl Iterator<Item = (u64, Slot, u64)> {
    code.windows(3).filter_map(|window| {
        let [load, add, store] = window.first_chunk()?;
        let found =
            load.loaded_slot().filter(|&slot| store.stored_slot() == Some(slot)).zip(add.increment())?;
        code.iter()
            .filter(|own| own.flow() == Flow::Branch(load.address()) && own.0.mnemonic() == Mnemonic::Jb)
            .nth(2)
            .map(|_| (load.address(), found.0, found.1))
    })
}

/// What a caller has while its call is under way. Where that is known, the formulas are constants.
pub struct Caller<'a> {
    /// A register that it will get back.
    pub preserved: &'a dyn Fn(u16) -> Option<Formula>,
    pub word_at: &'a dyn Fn(Formula) -> Option<Formula>,
}

impl Caller<'_> {
    /// An argument of the call, which `code` leads up to.
    pub fn argument(&self, code: &[Instruction], index: usize) -> Option<Formula> {
        let straight = code.rsplit(|own| own.flow() != Flow::Next).next()?;
        self.value_before(straight, straight.len(), abi::ARGUMENTS[index])
    }

    fn value_before(&self, code: &[Instruction], at: usize, register: u16) -> Option<Formula> {
        let mut later = code[at..].iter().filter(|own| own.changes(register));
        let undone = (self.preserved)(register).and_then(|end| {
            later.try_fold(end, |value, own| Some(value.plus(own.increment()?.wrapping_neg())))
        });
        undone.or_else(|| {
            let at = code[..at].iter().rposition(|own| own.changes(register))?;
            let (own, earlier) = (code[at], |register| self.value_before(code, at, register));
            let address = || own.slot_at(1).and_then(|slot| Some(earlier(slot.base)?.plus(slot.offset)));
            let value = match (own.0.mnemonic(), own.0.op1_kind()) {
                (Mnemonic::Lea, _) => address(),
                (Mnemonic::Mov, OpKind::Register) => earlier(number_of(own.0.op1_register())?),
                (Mnemonic::Mov, OpKind::Memory) => (self.word_at)(address()?),
                _ => None,
            };
            match own.0.op0_register().size() {
                size @ (4 | 8) => Some(value?.extend(8 * size as u64, false)),
                _ => None,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decode::sequence;

    #[test]
    fn arguments_are_worked_out_from_what_a_call_preserves() {
        // mov %r15,%rdx; mov -8(%rbp),%ecx; mov %rax,%rsi; mov %rbx,%rdi; add $1,%r15; xor %ebx,%ebx
        let bytes = [
            0x4c, 0x89, 0xfa, 0x8b, 0x4d, 0xf8, 0x48, 0x89, 0xc6, 0x48, 0x89, 0xdf, 0x49, 0x83, 0xc7, 1,
            0x31, 0xdb,
        ];
        let known = |all: &[(u64, u64)], key| Some(all.iter().find(|own| own.0 == key)?.1.into());
        let caller = Caller {
            preserved: &|number| known(&[(15, 7), (6, 0x108), (3, 0)], number.into()),
            word_at: &|address| known(&[(0x100, 9 << 32 | 5)], address.constant()?),
        };
        let code = Vec::from_iter(sequence(&bytes, 0));
        assert_eq!(
            [0, 1, 2, 3].map(|index| caller.argument(&code, index)?.constant()),
            [None, None, Some(6), Some(5)]
        );
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(6), cases: 3000, ..Default::default()
        })]

        #[test]
        fn no_bytes_give_an_argument_or_a_loop_out_of_nothing(
            moves in proptest::collection::vec((0x48..0x50u8, 0x83..0x8eu8, proptest::num::u8::ANY), 0..30),
        ) {
            let bytes = Vec::from_iter(moves.into_iter().flat_map(<[u8; 3]>::from));
            let (code, caller) = (Vec::from_iter(sequence(&bytes, 0)), Caller { preserved: &|_| None, word_at: &Some });
            proptest::prop_assert!((0..6).all(|index| caller.argument(&code, index).is_none()));
            proptest::prop_assert!(latches(&code).iter().all(|latch| latch.start < latch.end));
            proptest::prop_assert!(strides(&code).all(|stride| stride.0 < bytes.len() as u64));
        }
    }
}
