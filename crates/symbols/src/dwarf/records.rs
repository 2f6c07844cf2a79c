//! Structures, classes and unions. Their members are read on first use, which also ends the recursion of linked types.

use std::sync::OnceLock;

use anyhow::{Context, Result};
use gimli::{AttributeValue, Operation, constants as dw};

use super::entry::{Entry, EntryId};
use super::types::{NESTING_LIMIT, signed_number, type_of};
use crate::{Expression, Global, Setting, Type, TypeKind, TypeRef, Variable, Wanted};

pub struct Record {
    /// `struct`, `class` or `union`.
    pub keyword: &'static str,
    /// In C the keyword is part of the type's name.
    pub needs_keyword: bool,
    id: EntryId,
    definition: OnceLock<Option<Definition>>,
    alignment: OnceLock<u64>,
}

struct Definition {
    id: EntryId,
    size: Option<u64>,
    members: Vec<Member>,
    statics: Vec<Variable>,
    template_arguments: Vec<Option<EntryId>>,
}

pub struct Member {
    pub name: Option<&'static str>,
    pub ty: TypeRef,
    /// Absent for a virtual base, whose place varies.
    pub offset_bits: Option<u64>,
    /// Computes the address of a virtual base from that of the object.
    pub virtual_place: Option<Expression>,
    /// The width of a bit-field.
    pub bits: Option<u64>,
    pub is_base: bool,
}

/// The declaration of a member function, which may have no code.
pub struct Method {
    /// With the template arguments, if it has any.
    pub name: &'static str,
    pub linkage_name: Option<&'static str>,
    /// Its parameters include `this`.
    pub signature: TypeRef,
    pub has_this: bool,
    pub is_virtual: bool,
    pub vtable_index: Option<u64>,
}

impl Method {
    fn read(entry: &Entry) -> Option<Self> {
        let first_parameter = entry.children().find(|child| child.tag() == dw::DW_TAG_formal_parameter);
        let location = entry.get(dw::DW_AT_vtable_elem_location).and_then(|value| value.exprloc_value());
        let vtable_index = match location.map(|bytes| bytes.operations(entry.unit.raw.encoding()).next()) {
            Some(Ok(Some(Operation::UnsignedConstant { value }))) => Some(value),
            _ => None,
        };
        Some(Self {
            name: entry.name()?,
            linkage_name: entry.linkage_name(),
            signature: type_of(Some(entry.id())),
            has_this: first_parameter.is_some_and(|parameter| parameter.flag(dw::DW_AT_artificial)),
            is_virtual: entry.raw.has_attr(dw::DW_AT_virtuality),
            vtable_index,
        })
    }
}

impl Record {
    pub(super) fn new(keyword: &'static str, needs_keyword: bool, id: EntryId) -> Self {
        Self { keyword, needs_keyword, id, definition: OnceLock::new(), alignment: OnceLock::new() }
    }

    pub fn is_fortran(&self) -> bool {
        self.id.unit.is_fortran()
    }

    /// Absent where the module only declares the record.
    pub fn members(&self) -> Option<&[Member]> {
        Some(&self.definition()?.members)
    }

    /// The declarations of its static members. Only a constant has its value there.
    pub fn statics(&self) -> &[Variable] {
        self.definition().map_or(&[], |own| &own.statics)
    }

    /// Counted among those that are types.
    pub fn template_argument(&self, index: usize) -> Option<TypeRef> {
        Some(type_of(*self.definition()?.template_arguments.get(index)?))
    }

    /// The member functions that the class itself declares as `name`.
    pub fn find_methods(&self, name: &str) -> Vec<Method> {
        let is_named = |entry: &Entry| {
            entry.name().is_some_and(|declared| {
                crate::same_name(declared, name)
                    || crate::without_template_arguments(declared).trim_end() == name
            })
        };
        let declarations = self.children().filter(|child| child.tag() == dw::DW_TAG_subprogram);
        declarations.filter(is_named).filter_map(|entry| Method::read(&entry)).collect()
    }

    /// The bases that the class names in a declaration `using Base::name`.
    pub fn find_using_bases(&self, name: &str) -> Vec<String> {
        let mut bases = Vec::new();
        for child in self.children().filter(|child| child.tag() == dw::DW_TAG_imported_declaration) {
            let target = child.reference(dw::DW_AT_import).and_then(EntryId::read);
            if let Some(target) = target.filter(|target| target.name() == Some(name)) {
                bases.push(target.unit.qualifiers(target.raw.offset()).join("::"));
            }
        }
        bases
    }

    /// Clang omits the using-declarations of a class.
    pub fn records_using_declarations(&self) -> bool {
        let producer = self.id.unit.root().and_then(|root| root.text(dw::DW_AT_producer));
        producer.is_none_or(|producer| producer.starts_with("GNU "))
    }

    /// Where Clang only declares a class, it still lists the methods that have code in the unit.
    fn children(&self) -> impl Iterator<Item = Entry> {
        let id = self.definition().map_or(self.id, |definition| definition.id);
        id.read().into_iter().flat_map(|entry| entry.children())
    }

    /// For a GNU C structure with variable-length members: a copy with the bounds and offsets that they have in the
    /// frame of `setting`. `None` for any other record.
    pub(super) fn resolve_variable_length(&self, setting: Setting) -> Result<Option<Self>> {
        let is_defined_here = self.id.read().is_some_and(|entry| !entry.flag(dw::DW_AT_declaration));
        let definition = (self.needs_keyword && is_defined_here).then(|| self.definition()).flatten();
        let Some(definition) = definition.filter(|definition| definition.size.is_none()) else {
            return Ok(None);
        };
        let mut members = Vec::new();
        let mut end = 0u64;
        for member in &definition.members {
            // A pointer may lead back to this record.
            let is_pointer = fundamental_element(&member.ty).pointee().is_some();
            let resolved =
                if is_pointer { None } else { member.ty.settled(Setting { object: None, ..setting })? };
            let ty = resolved.map_or(member.ty.clone(), |(ty, _)| ty);
            let offset_bits = match (member.offset_bits, member.virtual_place) {
                (Some(offset_bits), _) => offset_bits,
                (None, Some(location)) if member.bits.is_none() => {
                    location.number(setting.frame, Some(0))?.wrapping_mul(8)
                }
                _ => anyhow::bail!("the compiler does not describe the offset of a member"),
            };
            let size = ty.size().context("the compiler does not describe the length of a member")?;
            end = end.max((offset_bits / 8).saturating_add(size));
            members.push(Member { ty, offset_bits: Some(offset_bits), virtual_place: None, ..*member });
        }
        let alignment = members.iter().map(|member| member.ty.alignment()).max().unwrap_or(1);
        let resolved = Definition {
            id: definition.id,
            size: end.checked_next_multiple_of(alignment),
            members,
            statics: Vec::new(),
            template_arguments: Vec::new(),
        };
        Ok(Some(Self { definition: Some(resolved).into(), ..Self::new(self.keyword, true, self.id) }))
    }

    pub(super) fn size(&self) -> Option<u64> {
        self.definition()?.size
    }

    pub(super) fn alignment(&self, depth: u32) -> u64 {
        if let Some(&known) = self.alignment.get() {
            return known;
        }
        let Some(own) = self.definition() else { return 8 };
        let stated = own.id.read().and_then(|entry| entry.number(dw::DW_AT_alignment));
        let natural = || {
            let is_misaligned = |member: &Member| {
                let offset = member.offset_bits.filter(|_| member.bits.is_none()).unwrap_or(0) / 8;
                !offset.is_multiple_of(member.ty.alignment_within(depth))
            };
            let largest = own.members.iter().map(|member| member.ty.alignment_within(depth)).max();
            if own.members.iter().any(is_misaligned) { 1 } else { largest.unwrap_or(1) }
        };
        // A packed record's size is no multiple of what its members ask for.
        let found =
            stated.unwrap_or_else(|| natural().min(1 << own.size.unwrap_or(0).trailing_zeros().min(12)));
        *self.alignment.get_or_init(|| found)
    }

    /// Whether calls pass its address, because C++ does not let it be copied byte by byte.
    pub fn is_passed_by_address(&self) -> bool {
        self.has_own_copying(NESTING_LIMIT / 4)
    }

    fn has_own_copying(&self, depth: u32) -> bool {
        let Some((own, entry)) = self.definition().and_then(|own| Some((own, own.id.read()?))) else {
            return true;
        };
        if let Some(AttributeValue::CallingConvention(stated)) = entry.get(dw::DW_AT_calling_convention) {
            return stated == dw::DW_CC_pass_by_reference;
        }
        let class = entry.name().and_then(|name| name.split('<').next());
        let takes_own_class = |parameter: Entry| matches!(&type_of(parameter.type_id()).kind, TypeKind::Reference(target) if target.as_record().is_some_and(|record| record.definition().is_some_and(|other| other.id == own.id)));
        let is_special = |method: Entry| {
            let is_written = !method.flag(dw::DW_AT_artificial)
                && method.number(dw::DW_AT_defaulted) != Some(1)
                && !method.flag(dw::DW_AT_deleted);
            let copies = || method.name() == class && method.children().nth(1).is_some_and(takes_own_class);
            method.raw.has_attr(dw::DW_AT_virtuality)
                || method.tag() == dw::DW_TAG_subprogram
                    && is_written
                    && (method.name().is_some_and(|name| name.starts_with('~')) || copies())
        };
        let is_inherited = |member: &Member| {
            let innermost =
                std::iter::successors(Some(&*member.ty), |ty: &&Type| Some(&*ty.as_array()?.element)).last();
            innermost
                .and_then(Type::as_record)
                .is_some_and(|inner| depth == 0 || inner.has_own_copying(depth - 1))
        };
        let is_copy_or_move_constructor =
            |method: &Entry| method.name() == class && method.children().nth(1).is_some_and(takes_own_class);
        let constructors: Vec<_> = entry.children().filter(is_copy_or_move_constructor).collect();
        let cannot_be_copied =
            !constructors.is_empty() && constructors.iter().all(|method| method.flag(dw::DW_AT_deleted));
        cannot_be_copied || entry.children().any(is_special) || own.members.iter().any(is_inherited)
    }

    fn definition(&self) -> Option<&Definition> {
        let read = || {
            let mut entry = self.id.read()?;
            if entry.flag(dw::DW_AT_declaration) {
                let Global::Type(found) =
                    entry.unit.info.module.global(&entry.qualified_name()?, Wanted::Tag, None)?
                else {
                    return None;
                };
                entry = found.as_record()?.id.read()?;
            }
            let mut own = Definition {
                id: entry.id(),
                size: entry.number(dw::DW_AT_byte_size),
                members: Vec::new(),
                statics: Vec::new(),
                template_arguments: Vec::new(),
            };
            for child in entry.children() {
                match child.tag() {
                    dw::DW_TAG_template_type_parameter => own.template_arguments.push(child.type_id()),
                    dw::DW_TAG_member | dw::DW_TAG_variable if child.flag(dw::DW_AT_declaration) => {
                        own.statics.extend(Variable::read(&child))
                    }
                    _ => own.members.extend(member(&child)),
                }
            }
            Some(own)
        };
        self.definition.get_or_init(read).as_ref()
    }
}

/// The element type behind all array dimensions.
fn fundamental_element(ty: &Type) -> &Type {
    match &ty.bare().kind {
        TypeKind::Array(array) => fundamental_element(&array.element),
        _ => ty,
    }
}

fn member(entry: &Entry) -> Option<Member> {
    let is_base = entry.tag() == dw::DW_TAG_inheritance;
    if !is_base && entry.tag() != dw::DW_TAG_member || entry.flag(dw::DW_AT_declaration) {
        return None;
    }
    let ty = type_of(entry.type_id());
    let place = entry.get(dw::DW_AT_data_member_location);
    let offset = place.map_or(Some(0), |place| {
        place.udata_value().or_else(|| {
            match place.exprloc_value()?.operations(entry.unit.raw.encoding()).next() {
                Ok(Some(Operation::PlusConstant { value })) => Some(value),
                _ => None,
            }
        })
    });
    let bits = entry.number(dw::DW_AT_bit_size);
    // The old form counts from the most significant bit of the storage unit.
    let from_the_top = entry.get(dw::DW_AT_bit_offset).and_then(|top| {
        let unit_bits = entry.number(dw::DW_AT_byte_size).or(ty.size())?.checked_mul(8)?;
        Some(unit_bits.wrapping_sub(signed_number(top)? as u64).wrapping_sub(bits?))
    });
    let extra_bits = entry.number(dw::DW_AT_data_bit_offset).or(from_the_top).unwrap_or(0);
    let offset_bits = offset.map(|offset| offset.wrapping_mul(8).wrapping_add(extra_bits));
    let virtual_place = place
        .filter(|_| offset.is_none())
        .and_then(|place| Some(Expression::in_unit(entry.unit, place.exprloc_value()?)));
    Some(Member { name: entry.name(), ty, offset_bits, virtual_place, bits, is_base })
}
