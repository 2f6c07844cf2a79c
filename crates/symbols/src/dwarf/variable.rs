//! Variables and arguments.

use std::sync::OnceLock;

use anyhow::{Result, bail};
use gimli::{AttributeValue, constants as dw};

use super::Unit;
use super::entry::{Attribute, Entry, EntryId};
use super::types::{ELSEWHERE, type_of, unsupported};
use crate::{Expression, FileAddress, OptimizedOut, Setting, Source, Type, TypeKind, TypeRef};

pub struct Variable {
    pub name: &'static str,
    pub is_argument: bool,
    /// The compiler made it up.
    pub artificial: bool,
    /// Other files can name it, so the loader may have moved it to another module.
    pub external: bool,
    pub linkage_name: Option<&'static str>,
    /// The Fortran module that it belongs to, if it was found by its name.
    pub module: Option<&'static str>,
    pub declaration_line: Option<u32>,
    unit: &'static Unit,
    location: Option<Attribute>,
    constant: Option<Vec<u8>>,
    type_id: Option<EntryId>,
    ty: OnceLock<TypeRef>,
}

pub enum Storage<'a> {
    Located(Expression),
    /// Little-endian, and possibly longer than the type.
    Constant(&'a [u8]),
    Gone,
}

impl Variable {
    pub(super) fn read(entry: &Entry) -> Option<Self> {
        Some(Self::read_as(entry, entry.name()?))
    }

    pub(super) fn read_as(entry: &Entry, name: &'static str) -> Self {
        let located = entry.inherited(|entry| Some((entry.unit, entry.get(dw::DW_AT_location)?)));
        let is_set = |flag| entry.inherited(|entry| entry.flag(flag).then_some(())).is_some();
        Self {
            name,
            is_argument: entry.tag() == dw::DW_TAG_formal_parameter,
            artificial: is_set(dw::DW_AT_artificial),
            external: is_set(dw::DW_AT_external),
            linkage_name: entry.linkage_name(),
            module: None,
            declaration_line: entry
                .inherited(|origin| origin.number(dw::DW_AT_decl_line))
                .and_then(|line| line.try_into().ok()),
            unit: located.map_or(entry.unit, |located| located.0),
            location: located.map(|located| located.1),
            constant: entry.inherited(constant_bytes),
            type_id: entry.type_id(),
            ty: match entry.type_id().is_none() && entry.inherited(|own| own.get(dw::DW_AT_type)).is_some() {
                true => unsupported(ELSEWHERE).into(),
                false => OnceLock::new(),
            },
        }
    }

    /// The length of a string, which lies at `place`.
    pub(super) fn length_at(string: &Entry, place: Attribute) -> Self {
        let ty = Type::new(
            None,
            string.number(dw::DW_AT_string_length_byte_size).or(Some(8)),
            TypeKind::Integer { signed: true },
        );
        Self { location: Some(place), ty: ty.into(), ..Self::read_as(string, "") }
    }

    /// The value of one that holds a bound.
    pub(super) fn integer(&self, Setting { frame, pc, object }: Setting) -> Result<i64> {
        let (size, mut bytes) =
            (self.ty().size().filter(|size| (1..=8).contains(size)).ok_or(OptimizedOut)?, [0; 8]);
        let mut fill = |from: &[u8]| bytes.iter_mut().zip(from).for_each(|(byte, from)| *byte = *from);
        match self.storage_at(pc) {
            Storage::Gone => bail!(OptimizedOut),
            Storage::Constant(constant) => fill(constant),
            Storage::Located(place) => {
                match place.of_object(object).locate(frame)?.pop().map(|piece| piece.source) {
                    Some(Source::Memory(address)) => frame.read(address, &mut bytes[..size as usize])?,
                    Some(Source::Register(number)) => fill(&frame.register(number)?.to_le_bytes()),
                    Some(Source::Bytes(value)) => fill(&value),
                    _ => bail!(OptimizedOut),
                }
            }
        }
        Ok(i64::from_le_bytes(bytes) << (64 - 8 * size) >> (64 - 8 * size))
    }

    /// Whether it is a Fortran argument, which the caller may have left out.
    pub fn is_optional(&self) -> bool {
        self.is_argument && self.unit.is_fortran()
    }

    /// Whether it has its value without a frame.
    pub fn is_static(&self) -> bool {
        match self.storage_at(FileAddress(0)) {
            Storage::Located(place) => place.is_static(),
            Storage::Constant(_) => true,
            Storage::Gone => false,
        }
    }

    /// Flang 19 calls every derived type an integer, and tells so only by the size of the variable's symbol.
    pub fn is_misdescribed(&self) -> bool {
        let symbol = self
            .linkage_name
            .filter(|_| self.unit.is_flang())
            .and_then(|name| self.unit.info.module.symbols_named(name).first());
        symbol.zip(self.ty().size()).is_some_and(|(symbol, size)| {
            symbol.size != size && !matches!(self.ty().kind, TypeKind::Association(_))
        })
    }

    /// Whether Flang has described it as a default integer with a location list and not as an argument. It does so
    /// for strings whose length is not constant, and for the integers of a host procedure.
    pub fn is_flang_indirect_integer(&self) -> bool {
        self.has_location_list()
            && !self.is_argument
            && self.ty().name.as_deref() == Some("integer(kind=4)")
            && self.unit.is_flang()
    }

    pub fn has_location_list(&self) -> bool {
        self.location.is_some_and(|location| location.exprloc_value().is_none())
    }

    /// The offset from the frame base of the variable, or of the pointer to it.
    pub fn frame_offset(&self, pc: FileAddress) -> Option<i64> {
        match self.storage_at(pc) {
            Storage::Located(location) => location.frame_offset(),
            _ => None,
        }
    }

    pub fn ty(&self) -> &TypeRef {
        self.ty.get_or_init(|| type_of(self.type_id))
    }

    pub fn storage_at(&self, address: FileAddress) -> Storage<'_> {
        match (self.location, &self.constant) {
            (Some(location), _) => {
                Expression::at(self.unit, location, address).map_or(Storage::Gone, Storage::Located)
            }
            (None, Some(bytes)) => Storage::Constant(bytes),
            (None, None) => Storage::Gone,
        }
    }
}

pub(super) fn constant_bytes(entry: &Entry) -> Option<Vec<u8>> {
    let number = match entry.get(dw::DW_AT_const_value)? {
        AttributeValue::Block(bytes) => return Some(bytes.to_vec()),
        AttributeValue::Sdata(number) => i128::from(number),
        AttributeValue::Data16(number) => number as i128,
        other => match other.udata_value() {
            Some(number) => number.into(),
            None => return Some([entry.unit.text(other)?.as_bytes(), &[0]].concat()),
        },
    };
    Some(number.to_le_bytes().to_vec())
}
