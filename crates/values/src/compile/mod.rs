//! Turns a condition into a formula. Where the formula gives a result, evaluating the condition gives the same one. What
//! cannot be followed, and what would be an error, is unknown.

mod containers;
mod numbers;
mod places;

use formula::Formula;
use symbols::{Anchors, Place, TypeRef, Variable};

use self::numbers::Number;
use self::places::Thing;
use crate::{Builtin, Context, Expr, Object, intrinsics};

/// What a name stands for at a breakpoint, at any of its hits.
pub enum Meaning {
    Variable(&'static Variable, Anchors),
    Placed(TypeRef, Place, Anchors),
    MemberOfThis,
    Constant(Object),
}

pub trait Names: Context {
    fn meaning(&self, name: &str, file: Option<&str>) -> Option<Meaning>;
    fn meaning_of_dollar(&self, name: &str) -> Option<Meaning>;
    /// Along one axis.
    fn work_item_id(&self, axis: u64) -> Option<Formula>;
}

/// It is 1 where the condition holds, and otherwise 0.
pub fn compile(condition: &Expr, names: &dyn Names) -> Formula {
    let truth = |inner| compile(inner, names);
    match condition {
        Expr::Binary("&&", left, right) => truth(left).choose(truth(right), 0),
        Expr::Binary("||", left, right) => truth(left).choose(1, truth(right)),
        Expr::Unary("!", inner) => truth(inner).is_zero(),
        _ => plain(condition, names).map_or_else(Formula::unknown, |own| own.is_true()),
    }
}

/// The first of the innermost parts that cannot be compiled, as the user would know it.
pub fn obstacle(part: &Expr, names: &dyn Names) -> Option<String> {
    let is_known = number(part, names).map(|own| !own.is_true().is_unknown());
    let is_logic = matches!(part, Expr::Binary("&&" | "||", ..) | Expr::Unary("!", _));
    if !is_logic && is_known.unwrap_or_else(|| thing(part, names).is_some()) {
        return None;
    }
    let (own, inner) = match part {
        Expr::Call(callee, arguments) => {
            let owner = if let Expr::Member(owner, _) = &**callee { Some(&**owner) } else { None };
            (&**callee, owner.into_iter().chain(arguments).collect())
        }
        _ => (part, part.children()),
    };
    let mut inner = inner.into_iter().filter(|own| !matches!(own, Expr::Literal(_)));
    inner.find_map(|own| obstacle(own, names)).or_else(|| (!is_logic).then(|| title(own)))
}

fn title(part: &Expr) -> String {
    match part {
        Expr::Name { name, .. } | Expr::Member(_, name) => format!("`{name}`"),
        Expr::Dollar(name) => format!("`${name}`"),
        Expr::Unary(operator, _) | Expr::Binary(operator, ..) => format!("`{operator}` on these types"),
        Expr::Index(array, _) => format!("an element of {}", title(array)),
        Expr::Choice(_) => "`?:` on these types".into(),
        _ => "this condition".into(),
    }
}

fn axis_of(expression: &Expr, names: &dyn Names) -> Option<u64> {
    let Expr::Index(array, axis) = expression else { return None };
    matches!(&**array, Expr::Dollar(name) if name == "_workitem_global_id").then_some(())?;
    number(axis, names)?.integer()?.constant()
}

fn number(expression: &Expr, names: &dyn Names) -> Option<Number> {
    let operand = |inner| number(inner, names);
    if let Some(axis) = axis_of(expression, names) {
        return Number::of_bits(Builtin::Long.ty(), names.work_item_id(axis)?);
    }
    match expression {
        Expr::Binary("&&" | "||", ..) | Expr::Unary("!", _) => {
            Some(Number::truth(compile(expression, names)))
        }
        Expr::Unary("&", inner) => thing(inner, names)?.address(),
        Expr::Unary(operator @ ("-" | "+" | "~"), inner) => operand(inner)?.unary(operator),
        Expr::Binary(operator, left, right) => plain(left, names)?.binary(operator, plain(right, names)?),
        Expr::Choice(parts) => {
            Number::choose(compile(&parts[0], names), operand(&parts[1])?, operand(&parts[2])?)
        }
        Expr::SizeOf(inner) => {
            let size = match &**inner {
                Expr::Literal(object) => object.size().ok(),
                Expr::Name { .. } => thing(inner, names)?.size(),
                // Only these have a size whatever the pointer or the index is.
                Expr::Unary("*", whole) | Expr::Index(whole, _) if is_plain_memory(whole, names) => {
                    thing(inner, names)?.size()
                }
                _ => None,
            };
            Number::of_bits(Builtin::UnsignedLong.ty(), size?.into())
        }
        Expr::Cast(ty, inner) => operand(inner)?.cast(ty),
        Expr::Call(callee, arguments) => match intrinsics::named(callee, names) {
            Some(name) => intrinsic(&name, arguments, names),
            None => thing(expression, names)?.number(),
        },
        _ => thing(expression, names)?.number(),
    }
}

fn is_plain_memory(expression: &Expr, names: &dyn Names) -> bool {
    matches!(expression, Expr::Name { .. })
        && thing(expression, names).is_some_and(|own| own.ty.as_record().is_none())
}

/// As [`number`], where a smart pointer counts as its pointer.
fn plain(expression: &Expr, names: &dyn Names) -> Option<Number> {
    number(expression, names).or_else(|| thing(expression, names)?.owned()?.number())
}

fn intrinsic(name: &str, arguments: &[Expr], names: &dyn Names) -> Option<Number> {
    let numbers = |all: &[Expr]| all.iter().map(|own| number(own, names)).collect::<Option<Vec<_>>>();
    if let ("present", [Expr::Name { name, file: None }]) = (name, arguments) {
        let Meaning::Variable(variable, anchors) = names.meaning(name, None)? else { return None };
        let Place::Memory(address) = variable.place(&anchors, None)? else { return None };
        return variable.is_optional().then(|| Number::truth(address.is_zero().is_zero()));
    }
    if !matches!(name, "size" | "lbound" | "ubound" | "allocated" | "associated") {
        return numbers::intrinsic(name, &numbers(arguments)?, names.is_fortran());
    }
    let (array, dimension) = match arguments {
        [array] => (array, None),
        [array, dimension] => (array, Some(number(dimension, names)?.integer()?.constant()?)),
        _ => return None,
    };
    thing(array, names)?.inquire(name, dimension)
}

fn thing(expression: &Expr, names: &dyn Names) -> Option<Thing> {
    let integer = |inner| number(inner, names)?.integer();
    // A pointer may be the result of arithmetic.
    let base = |inner| match inner {
        &Expr::Cast(..) | &Expr::Binary(..) | &Expr::Unary("&", _) => {
            Some(Thing::of_number(number(inner, names)?))
        }
        _ => thing(inner, names),
    };
    let found = match expression {
        Expr::Literal(object) => Thing::constant(object, names)?,
        Expr::Name { name, file } => named(names.meaning(name, file.as_deref())?, name, names)?,
        Expr::Dollar(name) => named(names.meaning_of_dollar(name)?, name, names)?,
        Expr::Member(record, name) => base(record)?.member(name, names)?,
        Expr::Unary("*", pointer) if !names.is_fortran() => base(pointer)?.target()?,
        Expr::Index(array, at) if !names.is_fortran() => base(array)?.index(integer(at)?)?,
        Expr::Call(array, subscripts) if names.is_fortran() => {
            thing(array, names)?.select(subscripts.iter().map(integer).collect::<Option<_>>()?)?
        }
        Expr::Call(callee, arguments) => {
            let Expr::Member(owner, method) = &**callee else { return None };
            base(owner)?.call(method, &arguments.iter().map(integer).collect::<Option<Vec<_>>>()?)?
        }
        _ => return None,
    };
    found.referent()
}

fn named(meaning: Meaning, name: &str, names: &dyn Names) -> Option<Thing> {
    match meaning {
        Meaning::Variable(variable, anchors) => {
            Some(Thing::new(variable.ty().clone(), variable.place(&anchors, None)?, anchors))
        }
        Meaning::Placed(ty, place, anchors) => Some(Thing::new(ty, place, anchors)),
        Meaning::Constant(object) => Thing::constant(&object, names),
        Meaning::MemberOfThis => {
            let this = names.meaning("this", None).filter(|own| !matches!(own, Meaning::MemberOfThis))?;
            let this = named(this, name, names)?;
            let of_class = || {
                let class = this.ty.pointee()?.bare_name();
                let own = names.meaning(&format!("::{class}::{name}"), None)?;
                named(Some(own).filter(|own| !matches!(own, Meaning::MemberOfThis))?, name, names)
            };
            this.clone().member(name, names).or_else(of_class)
        }
    }
}
