//! Call sites, which optimised code records so that lost arguments and tail calls can be worked out.

use gimli::{Operation, constants as dw};

use super::entry::{Entry, EntryId};
use crate::{Expression, FileAddress, Function};

pub struct CallSite {
    id: EntryId,
    /// An address inside the instruction that calls.
    pub address: FileAddress,
    pub is_tail_call: bool,
}

pub enum Callee {
    At(FileAddress),
    /// By its linker's name, and perhaps in another module.
    Named(&'static str),
    /// Through a pointer, whose value in the caller's frame this gives.
    Computed(Expression),
    Unknown,
}

/// An argument, by how it is passed.
#[derive(Clone, Copy, PartialEq)]
pub enum Parameter {
    Register(u16),
    /// What the pointer in this register pointed to.
    BehindRegister(u16),
    /// One that the compiler removed from the function, by the key of its entry.
    Removed((usize, usize)),
}

impl Parameter {
    /// Reads the operand of `DW_OP_entry_value`, or the place of a call's argument.
    pub(super) fn parse(bytes: gimli::Expression<crate::Reader>, encoding: gimli::Encoding) -> Option<Self> {
        let operations: Vec<_> = bytes.operations(encoding).collect::<Result<_, _>>().ok()?;
        match operations[..] {
            [Operation::Register { register }] | [Operation::RegisterOffset { register, offset: 0, .. }] => {
                Some(Self::Register(register.0))
            }
            [Operation::RegisterOffset { register, offset: 0, .. }, Operation::Deref { .. }] => {
                Some(Self::BehindRegister(register.0))
            }
            _ => None,
        }
    }
}

impl CallSite {
    pub(super) fn read(entry: &Entry) -> Option<Self> {
        let returns_to = entry.address(dw::DW_AT_call_return_pc).or_else(|| entry.address(dw::DW_AT_low_pc));
        Some(Self {
            id: entry.id(),
            address: returns_to.map(FileAddress::before).or_else(|| entry.address(dw::DW_AT_call_pc))?,
            is_tail_call: entry.flag(dw::DW_AT_call_tail_call) || entry.flag(dw::DW_AT_GNU_tail_call),
        })
    }

    pub fn callee(&self) -> Callee {
        let find = |entry: Entry| {
            if let Some(target) = expression(&entry, [dw::DW_AT_call_target, dw::DW_AT_GNU_call_site_target])
            {
                return Some(Callee::Computed(target));
            }
            let origin = entry.reference(dw::DW_AT_call_origin).or_else(|| entry.origin())?.read()?;
            match origin.ranges().first() {
                Some(code) => Some(Callee::At(code.start)),
                None => origin.linkage_name().or_else(|| origin.name()).map(Callee::Named),
            }
        };
        self.id.read().and_then(find).unwrap_or(Callee::Unknown)
    }

    /// How to compute, in the caller's frame, what was passed.
    pub fn argument(&self, wanted: Parameter) -> Option<Expression> {
        let (passed_as, names) = match wanted {
            Parameter::BehindRegister(number) => {
                (Parameter::Register(number), [dw::DW_AT_call_data_value, dw::DW_AT_GNU_call_site_data_value])
            }
            other => (other, [dw::DW_AT_call_value, dw::DW_AT_GNU_call_site_value]),
        };
        let passing = |argument: &Entry| match argument.get(dw::DW_AT_location) {
            Some(place) => Parameter::parse(place.exprloc_value()?, argument.unit.raw.encoding()),
            None => {
                let removed = argument.reference(dw::DW_AT_call_parameter).or_else(|| argument.origin())?;
                Some(Parameter::Removed(removed.key()))
            }
        };
        expression(&self.id.read()?.children().find(|argument| passing(argument) == Some(passed_as))?, names)
    }
}

/// The attribute under its DWARF 5 name or its GNU one.
fn expression(entry: &Entry, names: [gimli::DwAt; 2]) -> Option<Expression> {
    Some(Expression::in_unit(
        entry.unit,
        names.into_iter().find_map(|name| entry.get(name))?.exprloc_value()?,
    ))
}

impl Function {
    /// The call that returns to `address`.
    pub fn call_returning_to(&self, address: FileAddress) -> Option<&CallSite> {
        self.call_sites.iter().find(|site| !site.is_tail_call && site.address == address.before())
    }

    pub fn tail_calls(&self) -> impl Iterator<Item = &CallSite> {
        self.call_sites.iter().filter(|site| site.is_tail_call)
    }
}
