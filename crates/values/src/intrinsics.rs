//! Functions that pardb computes itself, so that conditions can use them without running code.

use anyhow::{Context as _, Result, bail, ensure};
use symbols::{Array, ArrayStyle, TypeKind};

use crate::arithmetic::{Number, binary, float_object, truth, unary};
use crate::numbers::Numbers;
use crate::text::string_of;
use crate::{Builtin, Context, Expr, Object, complex, containers, fortran, mathematics, wide};

const ANYWHERE: &str = "strcmp strlen isnan isinf isfinite abs fabs sqrt creal cimag";
const IN_FORTRAN: &str = "aimag all allocated any associated cmplx count dble ieee_is_finite ieee_is_nan int kind lbound len len_trim loc \
    max maxval min minval mod modulo nint present rank real shape size sum trim ubound";

/// In Fortran a variable may have such a name too.
pub fn named(callee: &Expr, context: &dyn Context) -> Option<String> {
    let is_in = |list: &str, name: &str| list.split(' ').any(|own| own == name);
    let of_library = |name: &str, typed: &str| {
        let known = mathematics::known_as(name, context.is_fortran())?;
        (typed.starts_with("std::") || !context.is_programs_own(typed)).then(|| known.to_owned())
    };
    match callee {
        Expr::Name { name, file: None } if context.is_fortran() => {
            let is_variable = || {
                context
                    .lookup(name, None)
                    .is_ok_and(|own| matches!(own.ty.bare().kind, TypeKind::Array(_) | TypeKind::Dynamic(_)))
            };
            match name.to_lowercase() {
                name if is_in(ANYWHERE, &name) || is_in(IN_FORTRAN, &name) => {
                    (!is_variable()).then_some(name)
                }
                name => of_library(&name, &name),
            }
        }
        Expr::Name { name: typed, file: None } => match typed.trim_start_matches("std::") {
            name if is_in(ANYWHERE, name) => Some(name.into()),
            name => of_library(name, typed),
        },
        Expr::Dollar(name) => Some(name.strip_prefix('_')?.to_owned())
            .filter(|name| is_in("streq strlen creal cimag caller_is any_caller_is", name)),
        _ => None,
    }
}

fn int(value: i128) -> Object {
    Object::integer(if i32::try_from(value).is_ok() { Builtin::Int } else { Builtin::Long }, value)
}

pub fn compute(name: &str, arguments: &[Object], context: &dyn Context) -> Result<Object> {
    let (text, truth) = (|object| string_of(object, context), |holds| truth(holds, context));
    let trimmed = |object| {
        text(object).map(|bytes| {
            bytes[..bytes.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)].to_vec()
        })
    };
    Ok(match (name, arguments) {
        ("strcmp", [one, other]) => int(text(one)?.cmp(&text(other)?) as i128),
        ("strncmp", [one, other, length]) => {
            let length = length.to_integer(context)? as usize;
            int(text(one)?.iter().take(length).cmp(text(other)?.iter().take(length)) as i128)
        }
        ("caller_is" | "any_caller_is", [function, depth @ ..]) if depth.len() < 2 => {
            let depth = depth.first().map_or(Ok(1), |own| own.to_integer(context))?;
            let depth = usize::try_from(depth).ok().context("the number of frames is negative")?;
            let (wanted, callers) = (text(function)?, context.callers(depth));
            let mut asked = callers.iter().skip(if name == "caller_is" { depth } else { 0 }).flatten();
            truth(asked.any(|own| own.as_bytes() == wanted))
        }
        ("streq", [one, other]) => truth(text(one)? == text(other)?),
        ("strlen", [one]) => Object::integer(Builtin::UnsignedLong, text(one)?.len() as i128),
        ("len", [one]) => int(Object::gone(fortran::element_type(&one.ty).clone())
            .size()
            .and_then(|size| one.check_present().map(|()| size))?
            .into()),
        ("len_trim", [one]) => int(trimmed(one)?.len() as i128),
        ("trim", [one]) => fortran::text(&trimmed(one)?),
        ("allocated" | "associated" | "present", [one]) => {
            ensure!(!one.is_gone(), symbols::OptimizedOut);
            truth(one.why_absent().is_none_or(|why| name == "present" && why != "not present"))
        }
        ("associated", [one, other]) => truth(
            one.address().is_some() && one.address() == other.address() && one.ty.size() == other.ty.size(),
        ),
        ("loc", [one]) => Object::integer(Builtin::Long, one.program_address()?.into()),
        ("kind", [one]) => int((fortran::element_type(&one.ty).size().unwrap_or(0)
            >> u32::from(complex::is_complex(fortran::element_type(&one.ty))))
        .into()),
        ("rank", [one]) => int(one.check_present().map(|()| fortran::dimensions(&one.ty).len())? as i128),
        ("size" | "shape" | "lbound" | "ubound", [array, dimension @ ..]) if dimension.len() < 2 => {
            bounds(name, array, dimension.first(), context)?
        }
        ("any" | "all" | "count" | "sum" | "minval" | "maxval", [array]) => reduce(name, array, context)?,
        ("maxloc" | "minloc", [array]) => place_of_extreme(name == "maxloc", array, context)?,
        ("dot_product", [one, other]) => {
            reduce("sum", &binary("*", one.clone(), other.clone(), context)?, context)?
        }
        ("norm2", [one]) => {
            compute("sqrt", &[compute("dot_product", &[one.clone(), one.clone()], context)?], context)?
        }
        ("huge" | "tiny" | "epsilon", [one]) => mathematics::limit(name, fortran::element_type(&one.ty))?,
        _ if arguments.iter().any(|one| fortran::is_array(&one.ty)) => {
            fortran::elemental(arguments, context, &|own| of_numbers(name, own, context))?
        }
        _ => of_numbers(
            name,
            &arguments
                .iter()
                .map(|one| containers::plain(one.clone(), context))
                .collect::<Result<Vec<_>>>()?,
            context,
        )?,
    })
}

fn of_numbers(name: &str, arguments: &[Object], context: &dyn Context) -> Result<Object> {
    let of = |operator, one: &Object, other: &Object| binary(operator, one.clone(), other.clone(), context);
    let holds = |operator, one: &Object, other: &Object| of(operator, one, other)?.is_true(context);
    let (zero, double) = (int(0), |value| float_object(Builtin::Double.ty(), value));
    let any_part = |one: &Object, test: &dyn Fn(&Object) -> Result<bool>| {
        complex::parts(one)?
            .iter()
            .try_fold(false, |found, part| Ok::<_, anyhow::Error>(found || test(part)?))
    };
    let is_nan = |part: &Object| holds("!=", part, part);
    // Only an infinity or a NaN gives a NaN here.
    let is_unbounded = |part: &Object| is_nan(&of("-", part, part)?);
    Ok(match (name, arguments) {
        ("isnan" | "ieee_is_nan", [one]) => truth(any_part(one, &is_nan)?, context),
        ("isinf", [one]) => truth(any_part(one, &|part| Ok(is_unbounded(part)? && !is_nan(part)?))?, context),
        ("isfinite" | "ieee_is_finite", [one]) => truth(!any_part(one, &is_unbounded)?, context),
        ("abs" | "fabs", [one]) if complex::is_complex(&one.ty) => {
            double(complex::magnitude(one, context)?)?.cast(&complex::part_type(&one.ty), context)?
        }
        ("fabs", [one]) if !wide::is_wide(&one.ty) => double(one.number(context)?.as_float().abs())?,
        ("abs" | "fabs", [one]) => unary(if holds("<", one, &zero)? { "-" } else { "+" }, one, context)?,
        ("sqrt", [one]) if !wide::is_wide(&one.ty) && !complex::is_complex(&one.ty) => {
            let root = double(one.number(context)?.as_float().sqrt())?;
            if context.is_fortran() && matches!(one.ty.bare().kind, TypeKind::Float) {
                root.cast(&one.ty, context)?
            } else {
                root
            }
        }
        ("creal" | "cimag" | "aimag" | "real", [one]) if complex::is_complex(&one.ty) || name != "real" => {
            complex::parts(one)?[usize::from(name.ends_with("imag"))].clone()
        }
        ("real", [one]) => one.clone().cast(&Builtin::Float.ty(), context)?,
        ("real", [one, kind]) => one.clone().cast(
            &if kind.to_integer(context)? == 4 { Builtin::Float } else { Builtin::Double }.ty(),
            context,
        )?,
        ("dble", [one]) => one.clone().cast(&Builtin::Double.ty(), context)?,
        ("int", [one]) => Object::integer(Builtin::Long, one.to_integer(context)?),
        ("nint", [one]) => Object::integer(Builtin::Long, one.number(context)?.as_float().round() as i128),
        ("cmplx", [real, imaginary]) => {
            complex::join([real.clone(), imaginary.clone()], &complex::double_type(context), context)?
        }
        ("mod" | "modulo", [one, other]) => {
            let rest = match (one.number(context)?, other.number(context)?) {
                (Number::Integer(_), Number::Integer(_)) => of("%", one, other)?,
                (one, other) => double(one.as_float() % other.as_float())?,
            };
            let has_other_sign =
                holds("!=", &rest, &zero)? && holds("<", &rest, &zero)? != holds("<", other, &zero)?;
            if name == "modulo" && has_other_sign { of("+", &rest, other)? } else { rest }
        }
        ("min" | "max", [first, rest @ ..]) if !rest.is_empty() => rest
            .iter()
            .try_fold(first, |best, next| {
                holds(if name == "min" { "<" } else { ">" }, next, best)
                    .map(|wins| if wins { next } else { best })
            })?
            .clone(),
        _ if mathematics::known_as(name, context.is_fortran()).is_some() => {
            mathematics::compute(name, arguments, context)?
        }
        _ => bail!("`{name}` does not take these {} arguments", arguments.len()),
    })
}

fn bounds(name: &str, array: &Object, dimension: Option<&Object>, context: &dyn Context) -> Result<Object> {
    array.check_present()?;
    let of_one = |own: &Array| match (name, own.count.map(i128::from)) {
        ("lbound", count) => Ok(if count == Some(0) { 1 } else { own.first_index.into() }),
        (_, None) => bail!("the compiler does not give the array's upper bound"),
        ("ubound", Some(count @ 1..)) => Ok(i128::from(own.first_index) + count - 1),
        (_, Some(count)) => Ok(count),
    };
    let all: Vec<_> = fortran::dimensions(&array.ty).into_iter().rev().collect();
    ensure!(!all.is_empty(), "`{name}` needs an array");
    if let Some(number) = dimension.map(|number| number.to_integer(context)).transpose()? {
        return of_one(
            all.get((number as usize).wrapping_sub(1))
                .with_context(|| format!("the array has no dimension {number}"))?,
        )
        .map(int);
    }
    let numbers = all.into_iter().map(of_one).collect::<Result<Vec<_>>>()?;
    if name == "size" {
        return Ok(int(numbers.into_iter().fold(1, i128::saturating_mul)));
    }
    Ok(integer_array(&numbers))
}

fn integer_array(numbers: &[i128]) -> Object {
    let bytes: Vec<_> = numbers.iter().flat_map(|&number| (number as i64).to_le_bytes()).collect();
    Object::from_bytes(
        Array::of(Builtin::Long.ty(), numbers.len() as u64, ArrayStyle::Fortran).into_type(),
        &bytes,
    )
}

fn ordered_numbers<'a>(name: &str, array: &Object, context: &'a dyn Context) -> Result<Numbers<'a>> {
    let numbers = Numbers::of(array, context)?;
    let element = &numbers.element;
    ensure!(
        !numbers.dimensions.is_empty() && !wide::is_wide(element) && !complex::is_complex(element),
        "`{name}` needs an array of integers, logicals, or reals of kind 4 or 8"
    );
    Ok(numbers)
}

/// The first such place, counted from 1 whatever the bounds are. A NaN is passed over.
fn place_of_extreme(is_largest: bool, array: &Object, context: &dyn Context) -> Result<Object> {
    let numbers = ordered_numbers(if is_largest { "maxloc" } else { "minloc" }, array, context)?;
    let (mut best, mut place) = (None, 0);
    numbers.each_block(&mut |start, values, bytes| {
        // Large integers may be the same double.
        let exact = crate::numbers::integers(&numbers.element, bytes).into_iter().flatten();
        let all = (start..).zip(values.iter().copied().zip(exact.chain(std::iter::repeat(0))));
        for (position, own) in all.filter(|own| !own.1.0.is_nan()) {
            if best.is_none_or(|best| if is_largest { own > best } else { own < best }) {
                (best, place) = (Some(own), position);
            }
        }
    })?;
    let index = |own: &crate::elements::Dimension| {
        let index = place % own.count.max(1);
        place /= own.count.max(1);
        i128::from(index) + i128::from(numbers.count > 0)
    };
    Ok(integer_array(&Vec::from_iter(numbers.dimensions.iter().rev().map(index))))
}

fn reduce(name: &str, array: &Object, context: &dyn Context) -> Result<Object> {
    let numbers = ordered_numbers(name, array, context)?;
    let element = &numbers.element;
    let (mut set, mut real, mut whole) = (0, None::<f64>, None::<i128>);
    numbers.each_block(&mut |_, values, bytes| {
        set += values.iter().filter(|&&value| value != 0.0).count() as u64;
        // `min` and `max` pass over a NaN, as gfortran's do.
        match (name, crate::numbers::integers(&numbers.element, bytes)) {
            ("sum", Some(exact)) => whole = exact.chain(whole).reduce(i128::wrapping_add),
            ("minval", Some(exact)) => whole = exact.chain(whole).min(),
            ("maxval", Some(exact)) => whole = exact.chain(whole).max(),
            ("sum", None) => {
                real = real.into_iter().chain(values.iter().copied()).reduce(|sum, next| sum + next)
            }
            ("minval", None) => real = values.iter().copied().chain(real).reduce(f64::min),
            ("maxval", None) => real = values.iter().copied().chain(real).reduce(f64::max),
            _ => {}
        }
    })?;
    match (name, whole, real) {
        ("any", ..) => Ok(truth(set > 0, context)),
        ("all", ..) => Ok(truth(set == numbers.count, context)),
        ("count", ..) | ("sum", None, None) => Ok(int(set.into())),
        (_, Some(whole), _) => Ok(int(whole)),
        (_, _, Some(real)) => float_object(element.clone(), real),
        _ => bail!("the array has no elements"),
    }
}
