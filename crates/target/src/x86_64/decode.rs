//! What an instruction does to the flow of control, and how it reads.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Formatter, GasFormatter, Mnemonic};

use crate::Flow;

#[derive(Clone, Copy, PartialEq)]
pub struct Instruction(pub(crate) iced_x86::Instruction);

impl Instruction {
    pub fn decode(bytes: &[u8], address: u64) -> Self {
        Self(Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode())
    }

    pub fn address(&self) -> u64 {
        self.0.ip()
    }

    /// The address of the instruction that follows in memory.
    pub fn end(&self) -> u64 {
        if self.0.is_invalid() { self.0.ip().wrapping_add(1) } else { self.0.next_ip() }
    }

    pub fn flow(&self) -> Flow {
        match self.0.flow_control() {
            _ if self.0.mnemonic() == Mnemonic::Syscall => Flow::Next,
            FlowControl::Next | FlowControl::Interrupt => Flow::Next,
            FlowControl::UnconditionalBranch => Flow::Jump(self.0.near_branch_target()),
            FlowControl::ConditionalBranch => Flow::Branch(self.0.near_branch_target()),
            FlowControl::Call => Flow::Call(Some(self.0.near_branch_target())),
            FlowControl::IndirectCall => Flow::Call(None),
            _ => Flow::Unknown,
        }
    }

    /// The fixed address that its memory operand names.
    pub fn referenced_address(&self) -> Option<u64> {
        self.0.is_ip_rel_memory_operand().then(|| self.0.ip_rel_memory_address())
    }

    /// In AT&T syntax.
    pub fn text(&self) -> String {
        let mut formatter = GasFormatter::new();
        let options = formatter.options_mut();
        options.set_first_operand_char_index(7);
        options.set_uppercase_hex(false);
        options.set_small_hex_numbers_in_decimal(false);
        options.set_branch_leading_zeros(false);
        options.set_rip_relative_addresses(true);
        let mut text = String::new();
        formatter.format(&self.0, &mut text);
        text
    }
}

/// The instructions of `bytes`, which lie at `address`.
pub fn sequence(bytes: &[u8], address: u64) -> impl Iterator<Item = Instruction> + '_ {
    crate::Architecture::X86_64.sequence(bytes, address).filter_map(crate::Instruction::on_x86_64)
}
