//! Turns the arguments of a call into the values and addresses that the callee expects.

use anyhow::{Context as _, Result, ensure};
use symbols::{TypeKind, TypeRef};

use super::argument::CallArgument;
use super::{Argument, Callee};
use crate::classes::relative;
use crate::evaluate::may_own_memory;
use crate::type_relations::have_same_representation;
use crate::{Builtin, Context, Object, containers, fortran, type_name};

fn pass_address(address: u64) -> Argument {
    Argument::Value(Builtin::Long.ty(), address.to_le_bytes().into())
}

/// `index` does not count `this`.
pub fn pass_argument(
    callee: &Callee,
    index: usize,
    argument: &CallArgument,
    context: &dyn Context,
) -> Result<Argument> {
    let value = &argument.value;
    let Some(parameter) = callee.parameters().get(index) else {
        ensure!(
            !context.is_fortran() || callee.signature.is_some(),
            "the function has no debug information, so how it takes its arguments is not known"
        );
        // As in GDB, a function without debug information is taken to have a prototype that fits the arguments.
        let keeps_float = callee.signature.is_none() && !callee.name.contains("printf");
        let is_float = matches!(value.ty.bare().kind, TypeKind::Float);
        return pass_value(value, (keeps_float && is_float).then_some(&value.ty), context);
    };
    let is_by_address = callee.by_address.as_ref().is_some_and(|flags| flags.get(index) != Some(&false));
    let is_unprototyped =
        callee.signature.as_ref().is_some_and(|signature| signature.bare().attributes.is_unprototyped);
    match &parameter.bare().kind {
        _ if is_by_address => pass_fortran_reference(argument, parameter, context),
        TypeKind::Association(target) => pass_fortran_reference(argument, target, context),
        TypeKind::Reference(target) => pass_reference(value, target, context),
        TypeKind::Float if is_unprototyped && parameter.size() == Some(4) => {
            pass_value(value, Some(&Builtin::Double.ty()), context)
        }
        _ => pass_value(value, Some(parameter), context),
    }
}

/// Passes the address of `value` as a `target`, or of a temporary copy.
pub fn pass_reference(value: &Object, target: &TypeRef, context: &dyn Context) -> Result<Argument> {
    let value = relative(value.clone(), target, context)?.unwrap_or(value.clone());
    if value.ty.as_array().is_some() || have_same_representation(&value.ty, target) {
        return pass_storage(&value, target, context);
    }
    let converted = containers::plain(value, context)?.convert_implicitly(target, context)?;
    Ok(Argument::Temporary(converted.bytes(context)?))
}

/// Passes the address of the bytes of `value`. The callee must not reach the original of a snapshot through it.
fn pass_storage(value: &Object, target: &TypeRef, context: &dyn Context) -> Result<Argument> {
    value.check_present()?;
    let is_const = target.has_qualifier("const");
    let address = match (value.address(), &value.snapshot) {
        (Some(address), None) => Some(address),
        (Some(address), Some(_)) if is_const && (value.is_at_home() || may_own_memory(&value.ty, 0)) => {
            let is_unchanged = value.is_at_home()
                || Object::at(value.ty.clone(), address).bytes(context)? == value.bytes(context)?;
            is_unchanged.then_some(address)
        }
        _ => None,
    };
    if let Some(address) = address {
        return Ok(pass_address(address));
    }
    ensure!(
        !may_own_memory(&value.ty, 0),
        "a copy of a {} cannot be passed to a function; pass the program's variable",
        type_name(&value.ty)
    );
    Ok(Argument::Temporary(value.bytes(context)?))
}

fn pass_fortran_reference(
    argument: &CallArgument,
    dummy: &TypeRef,
    context: &dyn Context,
) -> Result<Argument> {
    let value = &argument.value;
    let has_descriptor = matches!(&dummy.bare().kind, TypeKind::Dynamic(shape) if shape.has_descriptor());
    let element = match &dummy.bare().kind {
        TypeKind::Dynamic(shape) => &shape.element,
        TypeKind::Association(target) => target,
        _ => fortran::element_type(dummy),
    };
    ensure!(
        !has_descriptor
            && !fortran::is_polymorphic(dummy)
            && !fortran::is_text(element)
            && element.size().is_some(),
        "pardb does not pass descriptors or Fortran strings"
    );
    let is_same_element = have_same_representation(fortran::element_type(&value.ty), element);
    if matches!(dummy.bare().kind, TypeKind::Association(_)) {
        // The callee may deallocate or reassociate it, so no temporary can stand in.
        let pointer =
            argument.association.as_ref().filter(|pointer| is_same_element && pointer.snapshot.is_none());
        let address = pointer.and_then(Object::address).with_context(|| {
            format!("the argument must be a pointer or allocatable variable of type {}", type_name(element))
        })?;
        return Ok(pass_address(address));
    }
    if value.why_absent() == Some("not present") {
        return Ok(pass_address(0));
    }
    let is_array_dummy = matches!(dummy.bare().kind, TypeKind::Array(_) | TypeKind::Dynamic(_));
    if !is_array_dummy && value.ty.as_array().is_none() && element.as_record().is_none() {
        return pass_reference(value, element, context);
    }
    // An element in memory starts a sequence, whose length only the caller knows.
    let is_long_enough = match value.ty.as_array() {
        Some(array) => {
            array.is_dense() && dummy.size().zip(value.ty.size()).is_none_or(|(needed, size)| needed <= size)
        }
        None => !is_array_dummy || value.is_at_home(),
    };
    ensure!(
        is_same_element && is_long_enough,
        "the argument must be a variable of type {}, with no gaps",
        type_name(dummy)
    );
    pass_storage(value, dummy, context)
}

/// With no `parameter`, it applies the default argument promotions.
fn pass_value(value: &Object, parameter: Option<&TypeRef>, context: &dyn Context) -> Result<Argument> {
    let decays = value.ty.as_array().is_some()
        && !value.ty.is_vector()
        && parameter.is_none_or(|parameter| parameter.pointee().is_some());
    if decays && (value.address().is_none() || value.is_stored_in_snapshot()) {
        return Ok(Argument::Temporary(value.bytes(context)?));
    }
    let value = match parameter {
        Some(parameter) if parameter.as_record().is_some() || parameter.as_array().is_some() => value.clone(),
        // A string literal has no address yet, and any address is true.
        Some(parameter)
            if matches!(parameter.bare().kind, TypeKind::Bool) && value.ty.as_array().is_some() =>
        {
            Object::integer(Builtin::Bool, 1)
        }
        _ => containers::plain(value.clone(), context)?.decayed()?,
    };
    let promoted = || match (&value.ty.bare().kind, value.ty.size()) {
        (TypeKind::Float, Some(4)) => Builtin::Double.ty(),
        (
            TypeKind::Bool
            | TypeKind::Character { .. }
            | TypeKind::Enumeration { .. }
            | TypeKind::Integer { .. },
            Some(..4),
        ) => Builtin::Int.ty(),
        _ => value.ty.clone(),
    };
    let ty = parameter.cloned().unwrap_or_else(promoted);
    ensure!(
        !ty.as_record().is_some_and(|record| record.is_passed_by_address()),
        "passing a {} by value needs its copy constructor, which pardb does not call",
        type_name(&ty)
    );
    // Overload resolution has checked that two vectors have one size.
    let converted =
        if ty.is_vector() { value.cast(&ty, context)? } else { value.convert_implicitly(&ty, context)? };
    Ok(Argument::Value(ty, converted.bytes(context)?))
}
