//! All that is particular to AArch64. pardb meets it only through a stub.

use yaxpeax_arch::{Decoder, U8Reader};

use crate::{Abi, Flow, FrameRegisters, RegisterKind};

/// `x0` to `x30`, `sp`, `pc` and `cpsr`. DWARF numbers them in this order too, but has no number for the last.
pub const WORDS: usize = 34;
const STATUS: u16 = 33;
/// The DWARF number of `v0`.
pub const FIRST_VECTOR: u16 = 64;
/// Where a function that returns a large value is told to put it.
pub const RESULT_ADDRESS: u16 = 8;

pub const ABI: Abi = Abi {
    frame_pointer: 29,
    stack_pointer: 31,
    program_counter: 32,
    thread_pointer: 36,
    link_register: Some(30),
    address_bits: (1 << 48) - 1,
    arguments: &[0, 1, 2, 3, 4, 5, 6, 7],
    preserved: &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29],
    red_zone: 0,
};

pub(crate) const FLAGS: [(u8, &str); 4] = [(28, "V"), (29, "C"), (30, "Z"), (31, "N")];

/// `mov x8, #139; svc #0`, by which a signal's handler returns. No unwind table describes it.
pub const SIGNAL_RETURN: [u8; 8] = [0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4];

/// The registers of the code that a signal has interrupted, for a frame at [`SIGNAL_RETURN`].
pub fn interrupted(frame: &FrameRegisters, word_at: impl Fn(u64) -> Option<u64>) -> Option<FrameRegisters> {
    // A `siginfo_t`, the start of a `ucontext_t` and the address at fault come first.
    let (saved, mut registers) = (frame.sp()?.checked_add(128 + 176 + 8)?, frame.lost());
    for number in 0..=ABI.program_counter {
        registers.set(number, Some(word_at(saved.checked_add(8 * u64::from(number))?)?));
    }
    Some(registers)
}

/// Where glibc's `longjmp` will land. It stores the address scrambled with a secret of the process.
pub fn longjmp_target(buffer: u64, secret: u64, word_at: impl Fn(u64) -> Option<u64>) -> Option<u64> {
    Some((word_at(buffer.checked_add(11 * 8)?)? ^ secret) & ABI.address_bits)
}

pub(crate) fn listed() -> impl Iterator<Item = String> {
    (0..=30).map(|number| format!("x{number}")).chain(["sp", "pc", "cpsr"].map(str::to_owned))
}

pub(crate) fn find(name: &str) -> Option<(u16, RegisterKind)> {
    Some(match name {
        "sp" => (ABI.stack_pointer, RegisterKind::DataPointer),
        "fp" => (ABI.frame_pointer, RegisterKind::DataPointer),
        "pc" => (ABI.program_counter, RegisterKind::CodePointer),
        "lr" => (30, RegisterKind::CodePointer),
        "cpsr" => (STATUS, RegisterKind::Flags),
        "tpidr" => (ABI.thread_pointer, RegisterKind::DataPointer),
        _ => match name.split_at_checked(1).and_then(|(bank, index)| Some((bank, index.parse().ok()?)))? {
            ("x", index @ ..=30) => (index, RegisterKind::Integer { bytes: 8 }),
            ("w", index @ ..=30) => (index, RegisterKind::Integer { bytes: 4 }),
            ("v" | "q", index @ ..=31) => (FIRST_VECTOR + index, RegisterKind::Vector),
            ("d", index @ ..=31) => (FIRST_VECTOR + index, RegisterKind::Float { bytes: 8 }),
            ("s", index @ ..=31) => (FIRST_VECTOR + index, RegisterKind::Float { bytes: 4 }),
            _ => return None,
        },
    })
}

#[derive(Clone, Copy, PartialEq)]
pub struct Instruction {
    pub(crate) address: u64,
    word: u32,
}

impl Instruction {
    pub(crate) fn decode(bytes: &[u8], address: u64) -> Self {
        Self { address, word: bytes.first_chunk().copied().map_or(0, u32::from_le_bytes) }
    }

    /// A field of so many bits, with its sign.
    fn signed(&self, lowest: u32, bits: u32) -> i64 {
        i64::from(self.word) << (64 - lowest - bits) >> (64 - bits)
    }

    pub(crate) fn flow(&self) -> Flow {
        let to = |lowest, bits| self.address.wrapping_add_signed(4 * self.signed(lowest, bits));
        match self.word >> 24 {
            0x14..=0x17 => Flow::Jump(to(0, 26)),
            0x94..=0x97 => Flow::Call(Some(to(0, 26))),
            // `b.cond`, `cbz` and `cbnz`, and then `tbz` and `tbnz`.
            0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Flow::Branch(to(5, 19)),
            0x36 | 0x37 | 0xb6 | 0xb7 => Flow::Branch(to(5, 14)),
            0xd6 | 0xd7 if self.word >> 21 & 7 == 1 => Flow::Call(None),
            0xd6 | 0xd7 | 0 => Flow::Unknown,
            // Of the exceptions, only `svc` comes back.
            0xd4 if self.word & 0xe0_001f != 1 => Flow::Unknown,
            _ => Flow::Next,
        }
    }

    pub(crate) fn is_return(&self) -> bool {
        self.word >> 21 == 0x6b2
    }

    /// What `adr` or `adrp` works out.
    fn relative_address(&self) -> Option<u64> {
        let offset = self.signed(5, 19) << 2 | i64::from(self.word >> 29 & 3);
        match self.word >> 24 & 0x9f {
            0x10 => Some(self.address.wrapping_add_signed(offset)),
            0x90 => Some((self.address & !0xfff).wrapping_add_signed(offset << 12)),
            _ => None,
        }
    }

    pub(crate) fn text(&self) -> String {
        let bytes = self.word.to_le_bytes();
        let decoded = yaxpeax_arm::armv8::a64::InstDecoder::default().decode(&mut U8Reader::new(&bytes));
        let text = decoded.map_or_else(|_| format!(".inst {:#010x}", self.word), |own| own.to_string());
        let target = match self.flow() {
            Flow::Jump(target) | Flow::Branch(target) | Flow::Call(Some(target)) => Some(target),
            _ => self.relative_address(),
        };
        // The library writes a target as `$+0x10`.
        let text = match text.split_once('$').zip(target) {
            Some(((head, _), target)) => format!("{head}{target:#x}"),
            None => text,
        };
        text.split_once(' ').map_or(text.clone(), |(name, operands)| format!("{name:<6} {operands}"))
    }
}

/// An address is made in two steps: `adrp` gives its page, and an `add` or a load the rest.
pub(crate) fn referenced_addresses(bytes: &[u8], address: u64) -> Vec<u64> {
    let (mut pages, mut found) = ([None::<u64>; 32], Vec::new());
    for (offset, bytes) in (0..).step_by(4).zip(bytes.chunks(4)) {
        let own = Instruction::decode(bytes, address.wrapping_add(offset));
        let (page, low) = (pages[own.word as usize >> 5 & 31], u64::from(own.word >> 10 & 0xfff));
        match own.word >> 22 {
            0x244 => found.extend(page.map(|page| page.wrapping_add(low))),
            0x3e5 => found.extend(page.map(|page| page.wrapping_add(8 * low))),
            _ => {
                own.relative_address().into_iter().for_each(|page| pages[own.word as usize & 31] = Some(page))
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_branch_is_told_with_its_target() {
        for (word, flow) in [
            (0x17ff_ffff_u32, Flow::Jump(0xffc)),
            (0x9400_0004, Flow::Call(Some(0x1010))),
            (0x54ff_ffcd, Flow::Branch(0xff8)),
            (0xb500_0040, Flow::Branch(0x1008)),
            (0x3707_ffe0, Flow::Branch(0xffc)),
            (0xd63f_0020, Flow::Call(None)),
            (0xd61f_0220, Flow::Unknown),
            (0xd65f_03c0, Flow::Unknown),
            (0xd420_7d00, Flow::Unknown),
            (0xd400_0001, Flow::Next),
            (0x9100_03fd, Flow::Next),
        ] {
            let own = Instruction::decode(&word.to_le_bytes(), 0x1000);
            assert_eq!((own.flow(), own.is_return()), (flow, word == 0xd65f_03c0), "{word:#x}");
        }
    }
}
