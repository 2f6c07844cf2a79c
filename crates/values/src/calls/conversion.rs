//! The implicit conversion sequences of C++, and how they rank ([over.best.ics] and [over.ics.rank] in the standard).

use std::cmp::Ordering;

use symbols::{TypeKind, TypeRef};

use super::argument::CallArgument;
use crate::type_relations::{base_distance, is_same_type, qualifier_mask};
use crate::{Context, Home, containers};

/// Best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Exact,
    Promotion,
    Conversion,
    UserDefined,
    Ellipsis,
    /// The language has no such conversion, but a debugger's user needs it, as from an address to a pointer.
    Nonstandard,
}

/// A conversion to any base class is better than one to `void *`, and that is better than one to `bool`.
const VOID_POINTER_DISTANCE: u32 = u32::MAX - 1;
const BOOL_DISTANCE: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub struct Conversion {
    pub rank: Rank,
    /// Orders conversions of one rank, such as those to nearer and farther bases.
    distance: u32,
    /// For a reference parameter: whether it is an rvalue reference.
    binds_rvalue_reference: Option<bool>,
    /// For a pointer or a reference to the argument's own type: the [`qualifier_mask`] of its target.
    qualifiers: Option<u8>,
    /// It exists only if the program has a constructor or a conversion function, which pardb does not call.
    pub needs_user_code: bool,
}

impl Conversion {
    pub fn of_rank(rank: Rank) -> Self {
        Self::with_distance(rank, 0)
    }

    fn with_distance(rank: Rank, distance: u32) -> Self {
        Self { rank, distance, binds_rvalue_reference: None, qualifiers: None, needs_user_code: false }
    }

    fn to_base(distance: u32) -> Self {
        Self::with_distance(if distance == 0 { Rank::Exact } else { Rank::Conversion }, distance)
    }

    /// `Less` if `self` is better, without the tie-breakers of references and qualifiers.
    pub fn compare_rank(&self, other: &Self) -> Ordering {
        (self.rank, self.distance).cmp(&(other.rank, other.distance))
    }

    /// `Less` if `self` is better.
    pub fn compare(&self, other: &Self) -> Ordering {
        let bindings = self.binds_rvalue_reference.zip(other.binds_rvalue_reference);
        let are_same_kind = self.binds_rvalue_reference.is_some() == other.binds_rvalue_reference.is_some();
        let qualifiers = self.qualifiers.zip(other.qualifiers).filter(|_| are_same_kind);
        self.compare_rank(other)
            .then(bindings.map_or(Ordering::Equal, |(left, right)| right.cmp(&left)))
            .then(
                qualifiers
                    .map_or(Ordering::Equal, |(left, right)| left.count_ones().cmp(&right.count_ones())),
            )
    }
}

/// `None` if `argument` cannot initialise `parameter`.
pub fn find_conversion(
    parameter: &TypeRef,
    argument: &CallArgument,
    context: &dyn Context,
) -> Option<Conversion> {
    let TypeKind::Reference(target) = &parameter.bare().kind else {
        return convert_value(parameter, argument, context);
    };
    let is_rvalue_reference = parameter.bare().attributes.is_rvalue_reference;
    let takes_temporary = is_rvalue_reference || target.has_qualifier("const");
    let mut conversion = match base_distance(&argument.value.ty, target) {
        // The function would be free to move from the program's variable.
        Some(_) if is_rvalue_reference && argument.is_lvalue => return None,
        Some(_)
            if argument.is_const && !target.has_qualifier("const")
                || !argument.is_lvalue && !takes_temporary =>
        {
            Conversion::of_rank(Rank::Nonstandard)
        }
        Some(distance) => {
            Conversion { qualifiers: Some(qualifier_mask(target)), ..Conversion::to_base(distance) }
        }
        None if takes_temporary => convert_value(target, argument, context)?,
        None => return None,
    };
    conversion.binds_rvalue_reference = Some(is_rvalue_reference);
    Some(conversion)
}

/// The conversion of the implicit object argument, for a method with `signature` whose `this` points to `class`.
pub fn convert_object(signature: &TypeRef, class: &TypeRef, object: &CallArgument) -> Option<Conversion> {
    let attributes = signature.bare().attributes;
    let is_const_method = class.has_qualifier("const");
    if attributes.is_rvalue_reference && object.is_lvalue
        || attributes.is_lvalue_qualified && !object.is_lvalue && !is_const_method
    {
        return None;
    }
    Some(Conversion {
        binds_rvalue_reference: Some(attributes.is_rvalue_reference),
        qualifiers: Some(qualifier_mask(class)),
        ..Conversion::of_rank(if object.is_const && !is_const_method {
            Rank::Nonstandard
        } else {
            Rank::Exact
        })
    })
}

fn is_integer(ty: &TypeRef) -> bool {
    use TypeKind::{Bool, Character, Enumeration, Integer};
    matches!(ty.bare().kind, Bool | Character { .. } | Enumeration { .. } | Integer { .. })
}

fn is_arithmetic(ty: &TypeRef) -> bool {
    is_integer(ty) || matches!(ty.bare().kind, TypeKind::Float | TypeKind::Complex | TypeKind::DecimalFloat)
}

/// What the argument points to, after an array or a function has decayed.
pub fn decayed_target(ty: &TypeRef) -> Option<&TypeRef> {
    match &ty.bare().kind {
        TypeKind::Array(array) if !ty.is_vector() => Some(&array.element),
        TypeKind::Function { .. } => Some(ty),
        _ => ty.pointee(),
    }
}

fn convert_value(parameter: &TypeRef, argument: &CallArgument, context: &dyn Context) -> Option<Conversion> {
    let source = &argument.value.ty;
    let user_defined =
        |needs_user_code| Conversion { needs_user_code, ..Conversion::of_rank(Rank::UserDefined) };
    let rank = match &parameter.bare().kind {
        TypeKind::Record(record) => {
            let by_constructor = || (!record.needs_keyword).then(|| user_defined(true));
            return base_distance(source, parameter).map(Conversion::to_base).or_else(by_constructor);
        }
        _ if source.as_record().is_some() => {
            // pardb itself unwraps an atomic, a smart pointer or an MPI handle.
            let unwrapped = containers::plain(argument.value.clone(), context).ok()?;
            if unwrapped.ty.as_record().is_some() {
                return source.as_record().filter(|record| !record.needs_keyword).map(|_| user_defined(true));
            }
            return convert_value(parameter, &CallArgument::of_lvalue(unwrapped), context)
                .map(|_| user_defined(false));
        }
        TypeKind::Pointer(target) => return convert_to_pointer(parameter, target, argument, context),
        _ if is_same_type(source, parameter) => Rank::Exact,
        _ if parameter.is_vector() && source.is_vector() && parameter.size() == source.size() => {
            Rank::Conversion
        }
        TypeKind::Bool if decayed_target(source).is_some() => {
            return Some(Conversion::with_distance(Rank::Conversion, BOOL_DISTANCE));
        }
        TypeKind::Integer { .. } if decayed_target(source).is_some() && parameter.size() == Some(8) => {
            Rank::Nonstandard
        }
        _ if !is_arithmetic(parameter) || !is_arithmetic(source) => return None,
        TypeKind::Enumeration { needs_keyword: false, .. } => Rank::Nonstandard,
        _ if source.bare().attributes.is_scoped_enum => Rank::Nonstandard,
        _ => {
            return Some(
                find_promotion(parameter, argument).unwrap_or(Conversion::of_rank(Rank::Conversion)),
            );
        }
    };
    Some(Conversion::of_rank(rank))
}

fn find_promotion(parameter: &TypeRef, argument: &CallArgument) -> Option<Conversion> {
    let source = &argument.value.ty;
    let promoted_name = match (&source.bare().kind, source.size()?) {
        (TypeKind::Float, 4) => "double",
        (TypeKind::Enumeration { enumerators, .. }, 4) => {
            let fits_int = enumerators.iter().all(|(_, value)| i32::try_from(*value).is_ok());
            if fits_int { "int" } else { "unsigned int" }
        }
        // An enumeration of another size has a fixed underlying type, to which it promotes best.
        (TypeKind::Enumeration { .. }, size)
            if parameter.size() == Some(size)
                && parameter.is_signed() == source.is_signed()
                && matches!(parameter.bare().kind, TypeKind::Integer { .. } | TypeKind::Character { .. }) =>
        {
            return Some(Conversion::of_rank(Rank::Promotion));
        }
        _ if !is_integer(source) => return None,
        (_, ..4) => "int",
        (TypeKind::Character { signed }, 4) => {
            if *signed {
                "int"
            } else {
                "unsigned int"
            }
        }
        _ if matches!(argument.value.home, Home::BitField { bits: ..32, .. }) => "int",
        _ => return None,
    };
    (parameter.bare_name() == promoted_name).then(|| Conversion::with_distance(Rank::Promotion, 1))
}

fn convert_to_pointer(
    parameter: &TypeRef,
    target: &TypeRef,
    argument: &CallArgument,
    context: &dyn Context,
) -> Option<Conversion> {
    let source = &argument.value.ty;
    let is_null_constant = argument.is_literal
        && (source.pointee().is_some() || matches!(source.bare().kind, TypeKind::Integer { .. }))
        && argument.value.bits(context).is_ok_and(|bits| bits == 0);
    let is_nullptr_type = |ty: &TypeRef| ty.bare_name() == "decltype(nullptr)";
    if is_null_constant || is_nullptr_type(source) {
        let is_exact = is_nullptr_type(parameter) && source.pointee().is_some();
        return Some(Conversion::of_rank(if is_exact { Rank::Exact } else { Rank::Conversion }));
    }
    if is_nullptr_type(parameter) {
        return None;
    }
    let Some(source_target) = decayed_target(source) else {
        return is_integer(source).then(|| Conversion::of_rank(Rank::Nonstandard));
    };
    let is_void = |ty: &TypeRef| matches!(ty.bare().kind, TypeKind::Void);
    let mut conversion = match base_distance(source_target, target) {
        Some(distance) => Conversion::to_base(distance),
        None if is_void(target) => Conversion::with_distance(Rank::Conversion, VOID_POINTER_DISTANCE),
        // C compilers accept any pointer, with a warning.
        None if is_void(source_target)
            || !context.is_cplusplus()
            || is_same_without_qualifiers(source_target, target) =>
        {
            return Some(Conversion::of_rank(Rank::Nonstandard));
        }
        None => return None,
    };
    let is_const_source =
        source_target.has_qualifier("const") || source.as_array().is_some() && argument.is_const;
    if is_const_source && !target.has_qualifier("const") {
        conversion.rank = Rank::Nonstandard;
    }
    conversion.qualifiers = Some(qualifier_mask(target));
    Some(conversion)
}

/// As `char *` and `const char *`.
fn is_same_without_qualifiers(left: &TypeRef, right: &TypeRef) -> bool {
    match left.pointee().zip(right.pointee()) {
        Some((left, right)) => is_same_without_qualifiers(left, right),
        None => is_same_type(left, right),
    }
}
