//! Identity and inheritance of types. Each compilation unit has its own copy of a type, so they compare by structure.

use symbols::{Type, TypeKind, TypeRef, same_name};

use crate::classes::lineage;

/// Whether two types are the same, apart from aliases and top-level qualifiers.
pub fn is_same_type(left: &Type, right: &Type) -> bool {
    use TypeKind::*;
    let (left, right) = (left.bare(), right.bare());
    let is_same_qualified = |left: &Type, right: &Type| {
        qualifier_mask(left) == qualifier_mask(right) && is_same_type(left, right)
    };
    match (&left.kind, &right.kind) {
        _ if std::ptr::eq(left, right) => true,
        (Pointer(left_target), Pointer(right_target)) | (Reference(left_target), Reference(right_target)) => {
            left.attributes.is_rvalue_reference == right.attributes.is_rvalue_reference
                // Only the type of `nullptr` is a pointer with a name.
                && left.name == right.name
                && is_same_qualified(left_target, right_target)
        }
        (Association(left), Association(right)) => is_same_type(left, right),
        (MemberPointer(left_class), MemberPointer(right_class)) => {
            left.size() == right.size() && is_same_type(left_class, right_class)
        }
        (Array(left), Array(right)) => {
            left.count.zip(right.count).is_none_or(|(left, right)| left == right)
                && left.style == right.style
                && is_same_type(&left.element, &right.element)
        }
        (
            Function { result, parameters, .. },
            Function { result: other_result, parameters: other_parameters, .. },
        ) => is_same_type(result, other_result) && are_same_types(parameters, other_parameters),
        (Record(left_record), Record(right_record)) if left.name.is_none() && right.name.is_none() => {
            let layout = |record: &symbols::Record| {
                let members = record.members().unwrap_or_default().iter();
                members.map(|member| (member.name, member.offset_bits, member.ty.size())).collect::<Vec<_>>()
            };
            layout(left_record) == layout(right_record)
        }
        (Record(_), Record(_)) => same_name(left.bare_name(), right.bare_name()),
        (Void, Void) | (Bool, Bool) | (Complex, Complex) => left.size() == right.size(),
        (Dynamic(_) | Unsupported(_), _) => false,
        (left_kind, right_kind) => {
            std::mem::discriminant(left_kind) == std::mem::discriminant(right_kind)
                && left.size() == right.size()
                && same_name(left.bare_name(), right.bare_name())
        }
    }
}

pub fn are_same_types(left: &[TypeRef], right: &[TypeRef]) -> bool {
    left.len() == right.len() && left.iter().zip(right).all(|(left, right)| is_same_type(left, right))
}

/// Whether the bytes of one type can serve as the other: they differ at most in signedness or in a name.
pub fn have_same_representation(left: &Type, right: &Type) -> bool {
    match (&left.bare().kind, &right.bare().kind) {
        (TypeKind::Record(_) | TypeKind::Array(_), _) => is_same_type(left, right),
        (left_kind, right_kind) => {
            left.size() == right.size()
                && std::mem::discriminant(left_kind) == std::mem::discriminant(right_kind)
        }
    }
}

/// Bit 0 for `const`, and bit 1 for `volatile`.
pub fn qualifier_mask(ty: &Type) -> u8 {
    u8::from(ty.has_qualifier("const")) | u8::from(ty.has_qualifier("volatile")) << 1
}

/// 0 if `base` is the type `derived`, and otherwise the least number of derivations from `base` to `derived`.
pub fn base_distance(derived: &TypeRef, base: &Type) -> Option<u32> {
    if is_same_type(derived, base) {
        return Some(0);
    }
    base.as_record()?;
    crate::classes::base_depths(derived)
        .into_iter()
        .find(|(_, ty)| is_same_type(ty, base))
        .map(|(depth, _)| depth)
}

pub fn is_base_of(base: &TypeRef, derived: &TypeRef) -> bool {
    lineage(derived).iter().skip(1).any(|class| is_same_type(class, base))
}
