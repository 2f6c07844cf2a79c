//! Types. The members of a record are read on first use, which also ends the recursion of linked types.

use std::sync::Arc;

use gimli::{AttributeValue, constants as dw};

use super::arrays::{self, Array, ArrayStyle, Shape};
use super::entry::{Entry, EntryId};
use super::records::Record;
use super::variable::constant_bytes;

/// Pointers, arrays and aliases nest less deeply than this, unless the data is damaged.
pub(super) const NESTING_LIMIT: u32 = 100;

pub(super) const ELSEWHERE: &str = "type from a type unit or a missing debug file";

pub type TypeRef = Arc<Type>;

pub struct Type {
    pub name: Option<Arc<str>>,
    /// As the debug information states it. [`Type::size`] also works it out.
    pub stated_size: Option<u64>,
    pub kind: TypeKind,
    pub attributes: TypeAttributes,
}

/// DWARF attributes that only calls and `alignof` depend on.
#[derive(Clone, Copy, Default)]
pub struct TypeAttributes {
    pub alignment: Option<u64>,
    /// `T&&`, or a method that is qualified with `&&`.
    pub is_rvalue_reference: bool,
    /// A method that is qualified with `&`.
    pub is_lvalue_qualified: bool,
    /// A C function without a prototype, whose callers apply the default argument promotions.
    pub is_unprototyped: bool,
    /// `enum class`.
    pub is_scoped_enum: bool,
}

impl TypeAttributes {
    fn read(entry: &Entry) -> Self {
        let has_flag = |name| entry.flag(name) || entry.origins().any(|origin| origin.flag(name));
        let declaring_unit = entry.origins().last().map_or(entry.unit, |origin| origin.unit);
        let is_function = matches!(entry.tag(), dw::DW_TAG_subroutine_type | dw::DW_TAG_subprogram);
        Self {
            alignment: entry.number(dw::DW_AT_alignment),
            is_rvalue_reference: entry.tag() == dw::DW_TAG_rvalue_reference_type
                || has_flag(dw::DW_AT_rvalue_reference),
            is_lvalue_qualified: has_flag(dw::DW_AT_reference),
            is_unprototyped: is_function && declaring_unit.is_c() && !has_flag(dw::DW_AT_prototyped),
            is_scoped_enum: has_flag(dw::DW_AT_enum_class),
        }
    }
}

pub enum TypeKind {
    Void,
    Bool,
    Integer {
        signed: bool,
    },
    Character {
        signed: bool,
    },
    Float,
    /// `_Decimal32`, `_Decimal64` or `_Decimal128`.
    DecimalFloat,
    Complex,
    Pointer(TypeRef),
    Reference(TypeRef),
    /// A Fortran pointer, allocatable scalar or argument, which stands for its target.
    Association(TypeRef),
    Array(Array),
    /// An array or string whose bounds only the running program knows.
    Dynamic(Box<Shape>),
    /// A pointer to a member of this class.
    MemberPointer(TypeRef),
    Record(Record),
    Enumeration {
        signed: bool,
        enumerators: Vec<(&'static str, i128)>,
        needs_keyword: bool,
    },
    Alias(TypeRef),
    Qualified(&'static str, TypeRef),
    Function {
        result: TypeRef,
        parameters: Vec<TypeRef>,
        variadic: bool,
    },
    /// What it is, in words.
    Unsupported(&'static str),
}

impl Type {
    pub fn new(name: Option<&str>, stated_size: Option<u64>, kind: TypeKind) -> TypeRef {
        Arc::new(Self { name: name.map(Arc::from), stated_size, kind, attributes: TypeAttributes::default() })
    }

    pub fn reference_to(target: TypeRef, is_rvalue_reference: bool) -> TypeRef {
        let attributes = TypeAttributes { is_rvalue_reference, ..TypeAttributes::default() };
        Arc::new(Self { name: None, stated_size: Some(8), kind: TypeKind::Reference(target), attributes })
    }

    pub fn const_of(inner: TypeRef) -> TypeRef {
        Self::new(None, None, TypeKind::Qualified("const", inner))
    }

    /// Whether the type has `qualifier`, also through aliases. An array has the qualifiers of its elements.
    pub fn has_qualifier(&self, qualifier: &str) -> bool {
        match &self.kind {
            TypeKind::Qualified(word, inner) => *word == qualifier || inner.has_qualifier(qualifier),
            TypeKind::Alias(inner) => inner.has_qualifier(qualifier),
            TypeKind::Array(array) => array.element.has_qualifier(qualifier),
            _ => false,
        }
    }

    pub fn is_vector(&self) -> bool {
        self.as_array().is_some_and(|array| array.style == ArrayStyle::Vector)
    }

    /// The result of `alignof`. Unlike the calling conventions, it honours the attributes of an alias.
    pub fn declared_alignment(&self) -> u64 {
        match (self.attributes.alignment, &self.kind) {
            (Some(alignment), _) => alignment,
            (None, TypeKind::Alias(inner) | TypeKind::Qualified(_, inner)) => inner.declared_alignment(),
            (None, TypeKind::Dynamic(shape)) => shape.element.declared_alignment(),
            (None, TypeKind::Array(array)) if !self.is_vector() => array.element.declared_alignment(),
            _ => self.alignment(),
        }
    }

    pub fn void() -> TypeRef {
        Self::new(Some("void"), Some(1), TypeKind::Void)
    }

    pub fn fortran_character() -> TypeRef {
        Self::new(Some("character"), Some(1), TypeKind::Character { signed: false })
    }

    pub fn pointer_to(target: TypeRef) -> TypeRef {
        Self::new(None, Some(8), TypeKind::Pointer(target))
    }

    pub fn array_of(element: TypeRef, count: u64) -> TypeRef {
        Array::of(element, count, ArrayStyle::C).into_type()
    }

    /// The type behind all aliases and qualifiers.
    pub fn bare(&self) -> &Self {
        match &self.kind {
            TypeKind::Alias(inner) | TypeKind::Qualified(_, inner) => inner.bare(),
            _ => self,
        }
    }

    pub fn size(&self) -> Option<u64> {
        let bare = self.bare();
        match &bare.kind {
            // A vector of three takes the room of four.
            TypeKind::Array(array) if array.style == crate::ArrayStyle::Vector => {
                array.element.size()?.checked_mul(array.count?.checked_next_power_of_two()?)
            }
            TypeKind::Array(array) => array.element.size()?.checked_mul(array.count?),
            TypeKind::Record(record) => {
                bare.stated_size.or_else(|| record.size()).or_else(|| standard_size(bare.name.as_deref()?))
            }
            _ => bare.stated_size,
        }
    }

    /// What its address is a multiple of.
    pub fn alignment(&self) -> u64 {
        self.alignment_within(NESTING_LIMIT)
    }

    pub(super) fn alignment_within(&self, depth: u32) -> u64 {
        match &self.bare().kind {
            _ if depth == 0 => 1,
            TypeKind::Array(array) if array.style != ArrayStyle::Vector => {
                array.element.alignment_within(depth - 1)
            }
            TypeKind::Record(record) => record.alignment(depth - 1),
            TypeKind::Complex => self.size().unwrap_or(2) / 2,
            TypeKind::MemberPointer(_) => 8,
            _ => self.size().unwrap_or(8),
        }
        .max(1)
    }

    pub fn as_array(&self) -> Option<&Array> {
        if let TypeKind::Array(array) = &self.bare().kind { Some(array) } else { None }
    }

    pub fn as_record(&self) -> Option<&Record> {
        if let TypeKind::Record(record) = &self.bare().kind { Some(record) } else { None }
    }

    pub fn pointee(&self) -> Option<&TypeRef> {
        if let TypeKind::Pointer(target) = &self.bare().kind { Some(target) } else { None }
    }

    /// The name of the type behind all aliases.
    pub fn bare_name(&self) -> &str {
        self.bare().name.as_deref().unwrap_or_default()
    }

    pub fn is_signed(&self) -> bool {
        use TypeKind::{Character, Enumeration, Integer};
        matches!(self.bare().kind, Integer { signed } | Character { signed } | Enumeration { signed, .. } if signed)
    }
}

/// Clang leaves the definition of a string to the library, which seldom has debug information.
fn standard_size(name: &str) -> Option<u64> {
    let sizes = [("std::__cxx11::basic_string<", 32), ("std::__1::basic_string<", 24)];
    sizes.into_iter().find(|known| name.starts_with(known.0) && name.ends_with('>')).map(|known| known.1)
}

/// Compilers write negative numbers as `sdata`, and all others in the smallest form that holds them.
pub(super) fn signed_number(value: super::entry::Attribute) -> Option<i64> {
    value.udata_value().map(|number| number as i64).or_else(|| value.sdata_value())
}

pub(super) fn enumerator_value(entry: &Entry, signed: bool, size: Option<u64>) -> i128 {
    let bytes = constant_bytes(entry).and_then(|bytes| bytes.try_into().ok()).unwrap_or_default();
    let spare = 128 - 8 * size.unwrap_or(4).clamp(1, 16);
    let high = i128::from_le_bytes(bytes) << spare;
    if signed { high >> spare } else { (high as u128 >> spare) as i128 }
}

/// The type that an entry describes. No entry means `void`.
pub(super) fn type_of(id: Option<EntryId>) -> TypeRef {
    nested_type(id, 0)
}

fn nested_type(id: Option<EntryId>, depth: u32) -> TypeRef {
    let Some(id) = id else { return Type::void() };
    id.unit.types.get(id.offset, || match id.read().filter(|_| depth < NESTING_LIMIT) {
        Some(entry) => read_type(&entry, depth + 1),
        None => unsupported("damaged type"),
    })
}

pub(super) fn unsupported(what: &'static str) -> TypeRef {
    Type::new(None, None, TypeKind::Unsupported(what))
}

fn read_type(entry: &Entry, depth: u32) -> TypeRef {
    let inner = || match entry.type_id() {
        None if entry.raw.has_attr(dw::DW_AT_type) => unsupported(ELSEWHERE),
        id => nested_type(id, depth),
    };
    let mut size = entry.number(dw::DW_AT_byte_size);
    let needs_keyword = !entry.unit.has_namespaces() && !entry.unit.is_fortran();
    let record = |keyword| TypeKind::Record(Record::new(keyword, needs_keyword, entry.id()));
    // What is left is `c_ptr`, a procedure, or C's own arguments of `main`.
    let is_association = || {
        entry.unit.is_fortran()
            && !matches!(
                inner().bare().kind,
                TypeKind::Void
                    | TypeKind::Function { .. }
                    | TypeKind::Pointer(_)
                    | TypeKind::Character { .. }
            )
    };
    let kind = match entry.tag() {
        // To C they are other names of integers.
        dw::DW_TAG_base_type | dw::DW_TAG_typedef
            if matches!(entry.name(), Some("wchar_t" | "char16_t" | "char32_t")) =>
        {
            size = size.or_else(|| inner().size());
            TypeKind::Character { signed: entry.name() == Some("wchar_t") }
        }
        // There, `long double` is another name of quadruple precision.
        dw::DW_TAG_base_type
            if entry.unit.info.module.is_aarch64()
                && entry.name().is_some_and(|name| name.ends_with("long double")) =>
        {
            let name = entry.name().map(|name| name.replace("long double", "_Float128"));
            TypeKind::Alias(Type::new(name.as_deref(), size, base_kind(entry)))
        }
        dw::DW_TAG_base_type => base_kind(entry),
        dw::DW_TAG_pointer_type | dw::DW_TAG_reference_type if is_association() => {
            size = Some(8);
            TypeKind::Association(inner())
        }
        dw::DW_TAG_pointer_type => {
            size = size.or(Some(8));
            TypeKind::Pointer(inner())
        }
        dw::DW_TAG_unspecified_type => {
            size = Some(8);
            TypeKind::Pointer(Type::void())
        }
        dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type => {
            size = Some(8);
            TypeKind::Reference(inner())
        }
        dw::DW_TAG_typedef => TypeKind::Alias(inner()),
        dw::DW_TAG_const_type => TypeKind::Qualified("const", inner()),
        dw::DW_TAG_volatile_type => TypeKind::Qualified("volatile", inner()),
        dw::DW_TAG_restrict_type => TypeKind::Qualified("restrict", inner()),
        dw::DW_TAG_atomic_type => TypeKind::Qualified("_Atomic", inner()),
        dw::DW_TAG_structure_type => record("struct"),
        dw::DW_TAG_class_type => record("class"),
        dw::DW_TAG_union_type => record("union"),
        dw::DW_TAG_array_type => return arrays::read_array(entry, inner()),
        dw::DW_TAG_string_type => return arrays::read_string(entry),
        dw::DW_TAG_enumeration_type => {
            let is_negative =
                |child: Entry| child.get(dw::DW_AT_const_value).and_then(signed_number) < Some(0);
            let signed = if entry.type_id().is_some() {
                inner().is_signed()
            } else {
                entry.children().any(is_negative)
            };
            let enumerator = |child: Entry| Some((child.name()?, enumerator_value(&child, signed, size)));
            TypeKind::Enumeration {
                signed,
                enumerators: entry.children().filter_map(enumerator).collect(),
                needs_keyword,
            }
        }
        dw::DW_TAG_subroutine_type | dw::DW_TAG_subprogram | dw::DW_TAG_inlined_subroutine => {
            let declared =
                entry.reference(dw::DW_AT_abstract_origin).and_then(EntryId::read).unwrap_or(entry.clone());
            let parameters = declared.children().filter(|child| child.tag() == dw::DW_TAG_formal_parameter);
            let kind = TypeKind::Function {
                result: inner(),
                parameters: parameters.map(|parameter| nested_type(parameter.type_id(), depth)).collect(),
                variadic: declared.children().any(|child| child.tag() == dw::DW_TAG_unspecified_parameters),
            };
            let attributes = TypeAttributes::read(entry);
            return Arc::new(Type { name: None, stated_size: Some(1), kind, attributes });
        }
        dw::DW_TAG_ptr_to_member_type => {
            let is_method = matches!(inner().kind, TypeKind::Function { .. });
            size = Some(if is_method { 16 } else { 8 });
            TypeKind::MemberPointer(nested_type(entry.reference(dw::DW_AT_containing_type), depth))
        }
        _ => TypeKind::Unsupported("unknown kind of type"),
    };
    let name = if entry.tag() == dw::DW_TAG_base_type {
        // Flang gives all kinds of a type one name.
        let kind = size
            .filter(|_| entry.unit.is_flang())
            .map(|size| if matches!(kind, TypeKind::Complex) { size / 2 } else { size });
        entry
            .name()
            .map(|name| kind.map_or_else(|| base_name(name), |kind| format!("{name}(kind={kind})").into()))
    } else {
        entry.qualified_name()
    };
    Arc::new(Type { name, stated_size: size, kind, attributes: TypeAttributes::read(entry) })
}

/// GCC spells `unsigned long` as `long unsigned int`.
fn base_name(name: &str) -> Arc<str> {
    match (name.strip_suffix(" unsigned int"), name.strip_suffix(" int")) {
        (Some(width), _) => format!("unsigned {width}").into(),
        (_, Some(width)) if width != "unsigned" && width != "signed" => width.into(),
        _ => name.into(),
    }
}

fn base_kind(entry: &Entry) -> TypeKind {
    let Some(AttributeValue::Encoding(encoding)) = entry.get(dw::DW_AT_encoding) else {
        return TypeKind::Unsupported("damaged type");
    };
    match encoding {
        dw::DW_ATE_boolean => TypeKind::Bool,
        dw::DW_ATE_signed => TypeKind::Integer { signed: true },
        dw::DW_ATE_unsigned | dw::DW_ATE_address => TypeKind::Integer { signed: false },
        dw::DW_ATE_signed_char => TypeKind::Character { signed: true },
        dw::DW_ATE_unsigned_char | dw::DW_ATE_UTF => TypeKind::Character { signed: false },
        dw::DW_ATE_float => TypeKind::Float,
        dw::DW_ATE_decimal_float => TypeKind::DecimalFloat,
        dw::DW_ATE_complex_float => TypeKind::Complex,
        _ => TypeKind::Unsupported("unknown kind of number"),
    }
}
