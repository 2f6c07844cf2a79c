//! Locations as formulas, which hold whenever a thread is at one address.

use formula::{Binary, Formula};
use gimli::Operation;

use crate::{Expression, FileAddress, Storage, Variable};

/// What the locations of one module are relative to.
#[derive(Clone)]
pub struct Anchors {
    pub pc: FileAddress,
    pub bias: u64,
    pub frame_address: Formula,
    pub frame_base: Formula,
    pub thread_block: Formula,
}

#[derive(Clone)]
pub enum Place {
    Memory(Formula),
    /// The value itself, in the low bits.
    Value(Formula),
}

impl Place {
    /// The bytes of a scalar, perhaps with others above them.
    pub fn word(self, size: u64) -> Formula {
        match self {
            Self::Memory(address) => address.load(size),
            Self::Value(value) => value,
        }
    }
}

fn word_of(bytes: &[u8]) -> Formula {
    bytes.iter().take(8).rev().fold(0, |word, &byte| word << 8 | u64::from(byte)).into()
}

fn binary(operation: &Operation<crate::Reader>, left: Formula, right: Formula) -> Option<Formula> {
    const LESS: Binary = Binary::Less { is_signed: true };
    let operator = match operation {
        Operation::Plus => Binary::Add,
        Operation::Minus => Binary::Subtract,
        Operation::Mul => Binary::Multiply,
        Operation::Div => Binary::Divide { is_signed: true },
        Operation::And => Binary::And,
        Operation::Or => Binary::Or,
        Operation::Xor => Binary::Xor,
        Operation::Shl => Binary::ShiftLeft,
        Operation::Shr => Binary::ShiftRight { is_signed: false },
        Operation::Shra => Binary::ShiftRight { is_signed: true },
        Operation::Eq => Binary::Equal,
        Operation::Lt => LESS,
        Operation::Ne => return Some(left.with(Binary::Equal, right).is_zero()),
        Operation::Ge => return Some(left.with(LESS, right).is_zero()),
        Operation::Gt => return Some(right.with(LESS, left)),
        Operation::Le => return Some(right.with(LESS, left).is_zero()),
        _ => return None,
    };
    Some(left.with(operator, right))
}

impl Expression {
    /// Nothing for one with branches, types or pieces, or that needs the caller. `object` is the address of a descriptor.
    pub fn place(&self, anchors: &Anchors, object: Option<&Formula>) -> Option<Place> {
        let (mut stack, mut operations) = (Vec::<Formula>::new(), self.bytes.operations(self.encoding));
        let relocated =
            |address: u64| (address != 0).then(|| FileAddress(address).loaded(anchors.bias).into());
        while let Some(operation) = operations.next().ok()? {
            let mut last = |value| operations.next().ok()?.is_none().then_some(Place::Value(value));
            let top = match operation {
                Operation::Register { register } => return last(Formula::register(register.0)),
                Operation::StackValue => return last(stack.pop()?),
                Operation::ImplicitValue { data } => return last(word_of(data.slice())),
                Operation::UnsignedConstant { value } => value.into(),
                Operation::SignedConstant { value } => (value as u64).into(),
                Operation::Address { address } => relocated(address)?,
                Operation::AddressIndex { index } => relocated(self.unit?.access().address(index).ok()?)?,
                Operation::RegisterOffset { register, offset, base_type } if base_type.0 == 0 => {
                    Formula::register(register.0).plus(offset as u64)
                }
                Operation::FrameOffset { offset } => anchors.frame_base.clone().plus(offset as u64),
                Operation::CallFrameCFA => anchors.frame_address.clone(),
                Operation::PushObjectAddress => object?.clone(),
                Operation::TLS => anchors.thread_block.clone().plus(stack.pop()?),
                Operation::Deref { base_type, size, space: false } if base_type.0 == 0 => {
                    stack.pop()?.load(size.into())
                }
                Operation::PlusConstant { value } => stack.pop()?.plus(value),
                Operation::Neg => Formula::from(0).with(Binary::Subtract, stack.pop()?),
                Operation::Not => stack.pop()?.with(Binary::Xor, u64::MAX),
                Operation::Pick { index } => stack.iter().nth_back(index.into())?.clone(),
                Operation::Swap => stack.remove(stack.len().checked_sub(2)?),
                _ => {
                    let right = stack.pop()?;
                    binary(&operation, stack.pop()?, right)?
                }
            };
            stack.push(top);
        }
        stack.pop().map(Place::Memory)
    }

    /// As [`Expression::number`].
    pub fn formula(&self, anchors: &Anchors, object: Option<&Formula>) -> Formula {
        self.place(anchors, object)
            .map_or_else(Formula::unknown, |(Place::Memory(own) | Place::Value(own))| own)
    }
}

impl Variable {
    pub fn place(&self, anchors: &Anchors, object: Option<&Formula>) -> Option<Place> {
        match self.storage_at(anchors.pc) {
            _ if self.is_misdescribed() => None,
            Storage::Gone => None,
            Storage::Constant(bytes) => Some(Place::Value(word_of(bytes))),
            Storage::Located(expression) => Some(match expression.place(anchors, object)? {
                Place::Memory(address) if self.is_optional() => {
                    Place::Memory(address.clone().provided(address))
                }
                place => place,
            }),
        }
    }
}
