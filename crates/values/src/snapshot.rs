//! Convenience variables and history values. Each is a shallow copy that remembers the address it was read from,
//! since containers and descriptors need that. No assignment through one may reach that address.

use std::rc::Rc;

use anyhow::{Context as _, Result, bail, ensure};
use symbols::TypeKind;

use crate::containers::{self, View};
use crate::object::extend;
use crate::{Context, Home, Object};

#[derive(Clone)]
pub struct SnapshotPart {
    /// What follows the `$`.
    name: Rc<str>,
    /// The byte offset in the copy. `None` for what the copy only refers to, such as a vector's elements.
    offset: Option<u64>,
    /// The first bit in the byte at `offset`, and the width.
    bit_field: Option<(u8, u8)>,
}

impl SnapshotPart {
    pub fn narrow(&self, offset: Option<u64>) -> Self {
        let offset = self.offset.zip(offset).and_then(|(outer, inner)| outer.checked_add(inner));
        Self { name: self.name.clone(), offset, bit_field: None }
    }

    pub fn narrow_to_bit_field(&self, offset: u64, first_bit: u8, width: u8) -> Self {
        Self { bit_field: Some((first_bit, width)), ..self.narrow(Some(offset)) }
    }

    /// Whether its bytes are in the copy.
    pub fn is_stored(&self) -> bool {
        self.offset.is_some()
    }

    pub fn is_history(&self) -> bool {
        !self.name.starts_with(|first: char| first.is_alphabetic() || first == '_')
    }

    /// Stores `value` in the copy, and returns the part as it is then.
    pub fn assign(&self, value: &Object, context: &dyn Context) -> Result<Object> {
        let name = &self.name;
        ensure!(!self.is_history(), "${name} cannot be changed, since it is a history value");
        let variable = context.dollar(name)?;
        let Some(offset) = self.offset.and_then(|offset| usize::try_from(offset).ok()) else {
            bail!("${name} is a shallow copy, and the left side is not a contiguous part of that copy")
        };
        let mut bytes = variable.bytes(context)?;
        let target = bytes.get_mut(offset..).context("the left side is outside the variable")?;
        let stored = match self.bit_field {
            Some((first_bit, width)) => {
                let bits = value.bits(context)?;
                for bit in 0..usize::from(width) {
                    let position = usize::from(first_bit) + bit;
                    let byte =
                        target.get_mut(position / 8).context("the left side is outside the variable")?;
                    *byte &= !(1 << (position % 8));
                    *byte |= ((bits >> bit) as u8 & 1) << (position % 8);
                }
                Object::from_bits(value.ty.clone(), extend(bits, width.into(), value.ty.is_signed()) as u128)
            }
            None => {
                let new_bytes = value.bytes(context)?;
                let target =
                    target.get_mut(..new_bytes.len()).context("the left side is outside the variable")?;
                target.copy_from_slice(&new_bytes);
                Object::from_bytes(value.ty.clone(), &new_bytes)
            }
        };
        context.set_dollar(name, variable.with_bytes(&bytes))?;
        Ok(stored)
    }
}

/// Reads `$name`.
pub fn read_variable(name: &str, context: &dyn Context) -> Result<Object> {
    Ok(mark_as_snapshot(context.dollar(name)?, name))
}

/// Sets `$name` to a copy of `value`.
pub fn write_variable(name: &str, value: Object, context: &dyn Context) -> Result<Object> {
    let has_unknown_length = value.ty.as_array().is_some_and(|array| array.count.is_none());
    let value = if has_unknown_length && !context.is_fortran() { value.decayed()? } else { value };
    let mut copy = value.frozen_whole(context);
    if copy.is_at_home() && !matches!(copy.ty.bare().kind, TypeKind::Function { .. }) {
        // Without a copy, the variable would follow the program's memory.
        copy.bytes(context)?;
    }
    if copy.address().is_none() {
        copy.home = Home::Nowhere;
    }
    copy.snapshot = None;
    context.set_dollar(name, copy.clone())?;
    Ok(mark_as_snapshot(copy, name))
}

fn mark_as_snapshot(mut object: Object, name: &str) -> Object {
    let is_snapshot_of_history = !name.starts_with(|first: char| first.is_alphabetic() || first == '_');
    if is_snapshot_of_history || !matches!(object.home, Home::Register(_)) {
        let offset = (!object.is_at_home()).then_some(0);
        object.snapshot = Some(SnapshotPart { name: name.into(), offset, bit_field: None });
    }
    object
}

impl Object {
    /// Marks the result of an operation on `base` as reached through the same snapshot, unless `base` is a pointer.
    pub(crate) fn derived_from(mut self, base: &Self, context: &dyn Context) -> Self {
        let Some(part) = base.snapshot.as_ref().filter(|_| self.snapshot.is_none()) else { return self };
        let is_pointer = match containers::view(base, context) {
            Ok(Some(View::Owner { pointer: inner, .. } | View::Same(inner))) => inner.ty.pointee().is_some(),
            _ => base.ty.pointee().is_some() || matches!(base.ty.bare().kind, TypeKind::Integer { .. }),
        };
        if !is_pointer {
            self.snapshot = Some(part.narrow(None));
        }
        self
    }

    /// Whether its contents are the bytes of a convenience variable or a history value.
    pub(crate) fn is_stored_in_snapshot(&self) -> bool {
        self.snapshot.as_ref().is_some_and(SnapshotPart::is_stored)
    }

    /// The address that `&` returns. As in GDB, a history value has that of its original.
    pub(crate) fn program_address(&self) -> Result<u64> {
        match &self.snapshot {
            Some(part) if part.is_stored() && !part.is_history() => {
                bail!("${} is a copy that is not in the program's memory, so it has no address", part.name)
            }
            _ => self.place_in_memory(),
        }
    }
}
