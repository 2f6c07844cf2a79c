//! Arithmetic on `long double` and on quadruple precision, which the machine's `double` would round.

use std::cmp::Ordering;

use anyhow::{Result, bail};
use rustc_apfloat::ieee::{Double, Quad, X87DoubleExtended};
use rustc_apfloat::{Float, FloatConvert};
use symbols::{TypeKind, TypeRef};

use crate::arithmetic::Number;
use crate::float::is_quadruple;
use crate::{Context, Object};

pub fn is_wide(ty: &TypeRef) -> bool {
    matches!(ty.bare().kind, TypeKind::Float) && ty.size() > Some(8)
}

/// Quadruple precision holds every value of the other formats.
fn exactly(object: &Object, context: &dyn Context) -> Result<Quad> {
    Ok(match object.number(context)? {
        _ if is_wide(&object.ty) && is_quadruple(object.ty.bare()) => Quad::from_bits(object.bits(context)?),
        _ if is_wide(&object.ty) => {
            X87DoubleExtended::from_bits(object.bits(context)? & ((1 << 80) - 1)).convert(&mut false).value
        }
        Number::Integer(value) => Quad::from_i128(value).value,
        Number::Float(value) => Double::from_bits(value.to_bits().into()).convert(&mut false).value,
    })
}

fn narrowed(value: Quad) -> X87DoubleExtended {
    value.convert(&mut false).value
}

fn stored(value: Quad, ty: &TypeRef) -> Object {
    Object::from_bits(
        ty.clone(),
        if is_quadruple(ty.bare()) { value.to_bits() } else { narrowed(value).to_bits() },
    )
}

pub fn convert(object: &Object, ty: &TypeRef, context: &dyn Context) -> Result<Object> {
    Ok(stored(exactly(object, context)?, ty))
}

pub fn negate(object: &Object, context: &dyn Context) -> Result<Object> {
    Ok(stored(-exactly(object, context)?, &object.ty))
}

pub fn truncate(object: &Object, context: &dyn Context) -> Result<i128> {
    Ok(exactly(object, context)?.to_i128(128).value)
}

pub fn compare(left: &Object, right: &Object, context: &dyn Context) -> Result<Option<Ordering>> {
    Ok(exactly(left, context)?.partial_cmp(&exactly(right, context)?))
}

/// One of the operands must be wide.
pub fn compute(operator: &str, left: &Object, right: &Object, context: &dyn Context) -> Result<Object> {
    fn apply<F: Float>(operator: &str, a: F, b: F) -> Result<u128> {
        let result = match operator {
            "+" => a + b,
            "-" => a - b,
            "*" => a * b,
            "/" => a / b,
            "**" => bail!("`**` is not computed in extended precision; convert with `dble`"),
            _ => bail!("`{operator}` needs integers"),
        };
        Ok(result.value.to_bits())
    }
    let width = |object: &&Object| (is_wide(&object.ty), is_quadruple(object.ty.bare()));
    let (ty, a, b) =
        (&std::cmp::max_by_key(left, right, width).ty, exactly(left, context)?, exactly(right, context)?);
    let bits = if is_quadruple(ty.bare()) {
        apply(operator, a, b)
    } else {
        apply(operator, narrowed(a), narrowed(b))
    };
    Ok(Object::from_bits(ty.clone(), bits?))
}

/// The bits of a `long double` literal.
pub fn parse(digits: &str) -> Option<u128> {
    Some(digits.parse::<X87DoubleExtended>().ok()?.to_bits())
}

/// The number of the wide type `ty` that is nearest to the decimal `digits`.
pub fn parse_as(digits: &str, ty: &TypeRef) -> Result<Object> {
    let bits =
        if is_quadruple(ty.bare()) { digits.parse::<Quad>().ok().map(Quad::to_bits) } else { parse(digits) };
    let Some(bits) = bits else { bail!("`{digits}` is not a valid number") };
    Ok(Object::from_bits(ty.clone(), bits))
}
