//! Functions and constants of the languages' libraries that pardb knows. A program's own of the same name go first.

use anyhow::{Result, bail, ensure};
use symbols::TypeKind;

use crate::arithmetic::{binary, common_float, float_object, truth, unary};
use crate::{Builtin, Context, Object, complex, intrinsics, wide};

const IN_BOTH: &str = "acos asin atan atan2 cos cosh exp floor hypot log log10 max min sin sinh tan tanh";
/// Each also with an `f` at its end, for `float`.
const IN_C: &str = "cbrt ceil fabs fmax fmin fmod log2 pow round sqrt trunc";
const IN_FORTRAN: &str = "btest ceiling dot_product epsilon huge iand ieor ior maxloc minloc norm2 sign tiny";

/// Other names of what [`crate::intrinsics`] has.
const ALIASES: [(&str, &str); 6] =
    [("labs", "abs"), ("llabs", "abs"), ("cabs", "abs"), ("iabs", "abs"), ("dabs", "abs"), ("dsqrt", "sqrt")];

/// The name under which it is computed.
pub fn known_as(name: &str, is_fortran: bool) -> Option<&str> {
    let is_in = |list: &str, name: &str| list.split(' ').any(|own| own == name);
    let is_of_c = |name| is_in(IN_BOTH, name) || is_in(IN_C, name);
    let is_known = match is_fortran {
        true => is_in(IN_BOTH, name) || is_in(IN_FORTRAN, name),
        false => name == "strncmp" || is_of_c(name) || name.strip_suffix('f').is_some_and(is_of_c),
    };
    ALIASES.iter().find(|own| own.0 == name).map(|own| own.1).or(is_known.then_some(name))
}

fn of_doubles(name: &str, arguments: &[f64]) -> Option<f64> {
    Some(match (name, arguments) {
        ("acos", [x]) => x.acos(),
        ("asin", [x]) => x.asin(),
        ("atan", [x]) => x.atan(),
        ("cbrt", [x]) => x.cbrt(),
        ("ceil" | "ceiling", [x]) => x.ceil(),
        ("cos", [x]) => x.cos(),
        ("cosh", [x]) => x.cosh(),
        ("exp", [x]) => x.exp(),
        ("floor", [x]) => x.floor(),
        ("log", [x]) => x.ln(),
        ("log10", [x]) => x.log10(),
        ("log2", [x]) => x.log2(),
        ("round", [x]) => x.round(),
        ("sin", [x]) => x.sin(),
        ("sinh", [x]) => x.sinh(),
        ("tan", [x]) => x.tan(),
        ("tanh", [x]) => x.tanh(),
        ("trunc", [x]) => x.trunc(),
        ("atan2", [y, x]) => y.atan2(*x),
        ("fmax", [x, y]) => x.max(*y),
        ("fmin", [x, y]) => x.min(*y),
        ("fmod", [x, y]) => x % y,
        ("hypot", [x, y]) => x.hypot(*y),
        // As compilers do it, and as a patched condition does.
        ("pow", [x, 2.0]) => x * x,
        ("pow", [x, y]) => x.powf(*y),
        _ => return None,
    })
}

/// For arguments that are no arrays.
pub fn compute(name: &str, arguments: &[Object], context: &dyn Context) -> Result<Object> {
    ensure!(
        !arguments.iter().any(|own| wide::is_wide(&own.ty) || complex::is_complex(&own.ty)),
        "pardb has no `{name}` for complex or very wide numbers"
    );
    let of = |operator, one: &Object, other: &Object| binary(operator, one.clone(), other.clone(), context);
    let one = Object::integer(Builtin::Int, 1);
    match (name, arguments) {
        ("iand", [left, right]) => of("&", left, right),
        ("ior", [left, right]) => of("|", left, right),
        ("ieor", [left, right]) => of("^", left, right),
        ("btest", [bits, place]) => {
            Ok(truth(of("&", &of(">>", bits, place)?, &one)?.is_true(context)?, context))
        }
        ("sign", [size, sign]) => {
            let is_negative = |own: &Object| own.number(context).map(|own| own.as_float().is_sign_negative());
            unary(if is_negative(size)? == is_negative(sign)? { "+" } else { "-" }, size, context)
        }
        _ if name.ends_with('f') => {
            let single = |own: Object| own.cast(&Builtin::Float.ty(), context);
            let arguments = arguments.iter().cloned().map(single).collect::<Result<Vec<_>>>()?;
            single(intrinsics::compute(&name[..name.len() - 1], &arguments, context)?)
        }
        _ => {
            // A pointer is no number here.
            let double = |own| Ok(of("*", own, &one)?.number(context)?.as_float());
            let Some(result) = of_doubles(name, &arguments.iter().map(double).collect::<Result<Vec<_>>>()?)
            else {
                bail!("`{name}` does not take these {} arguments", arguments.len())
            };
            match name {
                _ if !context.is_fortran() => float_object(Builtin::Double.ty(), result),
                "floor" | "ceiling" => Ok(Object::integer(Builtin::Long, result as i128)),
                _ => float_object(
                    common_float(&Vec::from_iter(arguments.iter().map(|own| &own.ty))).ty(),
                    result,
                ),
            }
        }
    }
}

/// What Fortran's `huge`, `tiny` and `epsilon` say of a type.
pub fn limit(name: &str, ty: &symbols::TypeRef) -> Result<Object> {
    let is_single = ty.size() == Some(4) || Builtin::UnkindedReal.is(ty);
    let (single, double) = match (name, &ty.bare().kind, ty.size()) {
        ("huge", TypeKind::Integer { .. }, Some(size @ 1..=16)) => {
            return Ok(Object::from_bits(ty.clone(), u128::MAX >> (129 - 8 * size)));
        }
        ("huge", TypeKind::Float, Some(4 | 8)) => (f32::MAX, f64::MAX),
        ("tiny", TypeKind::Float, Some(4 | 8)) => (f32::MIN_POSITIVE, f64::MIN_POSITIVE),
        ("epsilon", TypeKind::Float, Some(4 | 8)) => (f32::EPSILON, f64::EPSILON),
        _ => bail!("`{name}` needs a real of kind 4 or 8"),
    };
    if is_single {
        float_object(Builtin::Float.ty(), single.into())
    } else {
        float_object(ty.clone(), double)
    }
}

/// The macros of C's headers that are the same on every machine that pardb reaches.
pub fn standard_constant(name: &str) -> Option<Object> {
    let (ty, bits): (_, u64) = match name {
        "INT_MAX" => (Builtin::Int, i32::MAX as u64),
        "INT_MIN" => (Builtin::Int, i32::MIN as u64),
        "UINT_MAX" => (Builtin::UnsignedInt, u32::MAX.into()),
        "LONG_MAX" => (Builtin::Long, i64::MAX as u64),
        "SIZE_MAX" => (Builtin::UnsignedLong, u64::MAX),
        "NAN" => (Builtin::Float, f32::NAN.to_bits().into()),
        "INFINITY" => (Builtin::Float, f32::INFINITY.to_bits().into()),
        "FLT_MAX" => (Builtin::Float, f32::MAX.to_bits().into()),
        "FLT_EPSILON" => (Builtin::Float, f32::EPSILON.to_bits().into()),
        "DBL_MAX" => (Builtin::Double, f64::MAX.to_bits()),
        "DBL_MIN" => (Builtin::Double, f64::MIN_POSITIVE.to_bits()),
        "DBL_EPSILON" => (Builtin::Double, f64::EPSILON.to_bits()),
        "M_PI" => (Builtin::Double, std::f64::consts::PI.to_bits()),
        _ => return None,
    };
    Some(Object::from_bits(ty.ty(), bits.into()))
}
