//! The processors that pardb knows, and the one way by which the engine reaches what differs between them.

use crate::{FrameRegisters, RegisterKind, Registers, aarch64, x86_64};

pub const LONGEST_INSTRUCTION: usize = 15;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Architecture {
    #[default]
    X86_64,
    Aarch64,
}

/// The roles of registers, by their DWARF numbers.
pub struct Abi {
    pub frame_pointer: u16,
    pub stack_pointer: u16,
    /// No register of a frame has a higher number.
    pub program_counter: u16,
    pub thread_pointer: u16,
    /// Where a call leaves its return address, unless that is the stack.
    pub link_register: Option<u16>,
    /// The bits of a saved return address that are the address, and no signature.
    pub address_bits: u64,
    /// Where the first integer arguments go.
    pub arguments: &'static [u16],
    /// The registers that a call leaves as they were.
    pub preserved: &'static [u16],
    /// How much a function may use below the stack pointer.
    pub red_zone: u64,
}

impl Architecture {
    /// By the `e_machine` of an ELF file.
    pub fn of_machine(machine: u16) -> Option<Self> {
        [(62, Self::X86_64), (183, Self::Aarch64)].into_iter().find(|own| own.0 == machine).map(|own| own.1)
    }

    pub fn name(self) -> &'static str {
        ["x86-64", "AArch64"][self as usize]
    }

    pub fn abi(self) -> &'static Abi {
        [&x86_64::abi::ABI, &aarch64::ABI][self as usize]
    }

    pub fn decode(self, bytes: &[u8], address: u64) -> Instruction {
        match self {
            Self::X86_64 => Instruction::X86_64(x86_64::decode::Instruction::decode(bytes, address)),
            Self::Aarch64 => Instruction::Aarch64(aarch64::Instruction::decode(bytes, address)),
        }
    }

    /// The instructions of `bytes`, which lie at `address`.
    pub fn sequence(self, bytes: &[u8], address: u64) -> impl Iterator<Item = Instruction> + '_ {
        let at = move |next: u64| {
            let rest = bytes.get(usize::try_from(next.wrapping_sub(address)).ok()?..)?;
            (!rest.is_empty()).then(|| self.decode(rest, next))
        };
        std::iter::successors(at(address), move |previous| at(previous.end()))
    }

    /// The call instruction that ends where `bytes` do, which is at `end`.
    pub fn call_before(self, bytes: &[u8], end: u64) -> Option<Instruction> {
        // A direct call and one through the GOT are by far the most common, so they are tried first.
        let lengths: &[usize] = if self == Self::X86_64 { &[5, 6, 2, 3, 4, 7] } else { &[4] };
        let mut candidates = lengths.iter().filter_map(|&length| {
            Some(self.decode(bytes.get(bytes.len().checked_sub(length)?..)?, end.wrapping_sub(length as u64)))
        });
        candidates.find(|found| matches!(found.flow(), Flow::Call(_)) && found.end() == end)
    }

    /// The fixed addresses that the code works out, in order.
    pub fn referenced_addresses(self, bytes: &[u8], address: u64) -> Vec<u64> {
        match self {
            Self::X86_64 => {
                self.sequence(bytes, address).filter_map(|own| own.referenced_address()).collect()
            }
            Self::Aarch64 => aarch64::referenced_addresses(bytes, address),
        }
    }

    /// The names of the registers that `info registers` lists.
    pub fn listed_registers(self) -> Vec<String> {
        match self {
            Self::X86_64 => x86_64::registers::listed().map(str::to_owned).collect(),
            Self::Aarch64 => aarch64::listed().collect(),
        }
    }

    /// The DWARF number and kind of the register with this name.
    pub fn find_register(self, name: &str) -> Option<(u16, RegisterKind)> {
        [x86_64::registers::find, aarch64::find][self as usize](name)
    }

    /// As `[ ZF IF ]`.
    pub fn describe_flags(self, flags: u64) -> String {
        let names = [&x86_64::registers::FLAGS[..], &aarch64::FLAGS][self as usize];
        let set = names.iter().filter(|(bit, _)| flags >> bit & 1 == 1);
        format!("[ {}]", set.map(|(_, name)| format!("{name} ")).collect::<String>())
    }
}

impl FrameRegisters {
    /// At the start of a function: where it returns to, and the stack pointer then.
    pub fn return_of_call(&self, word_at: impl Fn(u64) -> Option<u64>) -> Option<(u64, u64)> {
        let abi = self.architecture.abi();
        let sp = self.get(abi.stack_pointer)?;
        match abi.link_register {
            Some(link) => Some((self.get(link)? & abi.address_bits, sp)),
            None => Some((word_at(sp)?, sp.checked_add(8)?)),
        }
    }
}

impl Registers {
    pub fn argument(&self, index: usize) -> Option<u64> {
        self.get(*self.architecture.abi().arguments.get(index)?)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flow {
    Next,
    Jump(u64),
    /// To the address, or on to the next instruction.
    Branch(u64),
    Call(Option<u64>),
    /// A return, a jump through a pointer, or something that faults. Only running it tells where it goes.
    Unknown,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Instruction {
    X86_64(x86_64::decode::Instruction),
    Aarch64(aarch64::Instruction),
}

impl Instruction {
    pub fn on_x86_64(self) -> Option<x86_64::decode::Instruction> {
        if let Self::X86_64(own) = self { Some(own) } else { None }
    }

    pub fn address(&self) -> u64 {
        match self {
            Self::X86_64(own) => own.address(),
            Self::Aarch64(own) => own.address,
        }
    }

    /// The address of the instruction that follows in memory.
    pub fn end(&self) -> u64 {
        match self {
            Self::X86_64(own) => own.end(),
            Self::Aarch64(own) => own.address.wrapping_add(4),
        }
    }

    pub fn flow(&self) -> Flow {
        match self {
            Self::X86_64(own) => own.flow(),
            Self::Aarch64(own) => own.flow(),
        }
    }

    /// Whether it returns without moving the stack pointer.
    pub fn returns_by_register(&self) -> bool {
        matches!(self, Self::Aarch64(own) if own.is_return())
    }

    /// The fixed address that its memory operand names.
    pub fn referenced_address(&self) -> Option<u64> {
        self.on_x86_64()?.referenced_address()
    }

    /// As GDB shows it. `name_of` gives `main+4` for an address.
    pub fn text(&self, name_of: impl Fn(u64) -> Option<String>) -> String {
        let mut text = match self {
            Self::X86_64(own) => own.text(),
            Self::Aarch64(own) => own.text(),
        };
        let target = match self.flow() {
            Flow::Jump(target) | Flow::Branch(target) | Flow::Call(Some(target)) => Some(target),
            _ => self.referenced_address().inspect(|address| text += &format!("        # {address:#x}")),
        };
        text + &target.and_then(name_of).map(|name| format!(" <{name}>")).unwrap_or_default()
    }
}
