//! Complex numbers.

use anyhow::{Result, bail, ensure};
use symbols::{Type, TypeKind, TypeRef};

use crate::arithmetic::{binary, truth};
use crate::{Builtin, Context, Object};

pub fn is_complex(ty: &Type) -> bool {
    matches!(ty.bare().kind, TypeKind::Complex)
}

/// The name tells the format of a wide part.
pub fn part_type(ty: &Type) -> TypeRef {
    match ty.size() {
        Some(8) => Builtin::Float.ty(),
        Some(16) => Builtin::Double.ty(),
        size => Type::new(Some(ty.bare_name()), size.map(|size| size / 2), TypeKind::Float),
    }
}

/// The real and the imaginary part of any number.
pub fn parts(number: &Object) -> Result<[Object; 2]> {
    if !is_complex(&number.ty) {
        return Ok([number.clone(), Object::from_bits(number.ty.clone(), 0)]);
    }
    Ok([0, number.size()? / 2].map(|offset| number.part(part_type(&number.ty), offset)))
}

pub fn convert(number: &Object, ty: &TypeRef, context: &dyn Context) -> Result<Object> {
    join(parts(number)?, ty, context)
}

pub fn join(parts: [Object; 2], ty: &TypeRef, context: &dyn Context) -> Result<Object> {
    let [real, imaginary] = parts.map(|part| part.cast(&part_type(ty), context)?.bytes(context));
    Ok(Object::from_bytes(ty.clone(), &[real?, imaginary?].concat()))
}

pub fn double_type(context: &dyn Context) -> TypeRef {
    Type::new(
        Some(if context.is_fortran() { "complex(kind=8)" } else { "complex double" }),
        Some(16),
        TypeKind::Complex,
    )
}

pub fn magnitude(number: &Object, context: &dyn Context) -> Result<f64> {
    let [real, imaginary] =
        parts(number)?.map(|part| Ok::<_, anyhow::Error>(part.number(context)?.as_float()));
    Ok(hypot(real?, imaginary?))
}

/// The usual one would let an infinity hide a NaN.
pub fn hypot(real: f64, imaginary: f64) -> f64 {
    if real.is_nan() || imaginary.is_nan() { f64::NAN } else { real.hypot(imaginary) }
}

pub fn compute(operator: &str, left: &Object, right: &Object, context: &dyn Context) -> Result<Object> {
    ensure!(
        left.ty.pointee().is_none() && right.ty.pointee().is_none(),
        "`{operator}` has no meaning for a pointer and a complex number"
    );
    let ([a, b], [c, d]) = (parts(left)?, parts(right)?);
    let of = |operator, one: &Object, other: &Object| binary(operator, one.clone(), other.clone(), context);
    let products = |operator, [p, q, r, s]: [&Object; 4]| of(operator, &of("*", p, q)?, &of("*", r, s)?);
    let result = match operator {
        "==" | "!=" => {
            return Ok(truth(
                (of("==", &a, &c)?.is_true(context)? && of("==", &b, &d)?.is_true(context)?)
                    == (operator == "=="),
                context,
            ));
        }
        "+" | "-" => [of(operator, &a, &c)?, of(operator, &b, &d)?],
        "*" => [products("-", [&a, &c, &b, &d])?, products("+", [&a, &d, &b, &c])?],
        "/" => {
            let norm = products("+", [&c, &c, &d, &d])?;
            [
                of("/", &products("+", [&a, &c, &b, &d])?, &norm)?,
                of("/", &products("-", [&b, &c, &a, &d])?, &norm)?,
            ]
        }
        _ => bail!("`{operator}` is not computed for complex numbers"),
    };
    let widest = std::cmp::max_by_key(&left.ty, &right.ty, |ty| ty.size().filter(|_| is_complex(ty)));
    let ty =
        if part_type(widest).size() < result[0].ty.size() { double_type(context) } else { widest.clone() };
    join(result, &ty, context)
}
