//! Evaluates a parsed expression.

use anyhow::{Context as _, Result, bail};
use symbols::{Type, TypeKind};

use crate::arithmetic::{self, truth};
use crate::containers::{self, View};
use crate::fortran::{self, Subscript};
use crate::unevaluated::{with_true_values, with_type_only};
use crate::{Builtin, Context, Expr, Home, Object, calls, intrinsics, snapshot, type_name};

pub fn evaluate(expression: &Expr, context: &dyn Context) -> Result<Object> {
    match context.progress() {
        Some(progress) => progress.once(expression, || compute(expression, context)),
        None => compute(expression, context),
    }
}

pub(crate) fn operand(expression: &Expr, context: &dyn Context) -> Result<Object> {
    evaluate(expression, context)?.referent(context)
}

/// A condition keeps its value while a call in one of its branches changes the program.
fn condition(expression: &Expr, context: &dyn Context) -> Result<Object> {
    let value = operand(expression, context)?;
    Ok(context.progress().map_or(value.clone(), |progress| progress.keep(expression, value.frozen(context))))
}

/// It recurses once for each operator of a chain, so the larger cases have stack frames of their own.
fn compute(expression: &Expr, context: &dyn Context) -> Result<Object> {
    let operand = |inner| checked_operand(expression, inner, context);
    match expression {
        Expr::Literal(object) => Ok(object.clone()),
        Expr::Name { name, file } => context.lookup(name, file.as_deref()),
        Expr::Dollar(name) => snapshot::read_variable(name, context),
        Expr::Unary("*", pointer) => match operand(pointer)? {
            object if is_plain_class(&object, context)? => {
                calls::operator(expression, "*", &[(pointer, object)], context)
            }
            pointer => Ok(dereference(pointer.clone(), context)?.derived_from(&pointer, context)),
        },
        Expr::Unary("&", inner) => compute_address(expression, inner, context),
        Expr::Unary(operator, inner) => compute_unary(expression, operator, inner, context),
        Expr::Binary(operator @ ("&&" | "||"), left, right) => match condition(left, context)? {
            first if !fortran::is_array(&first.ty) && first.is_true(context)? == (*operator == "||") => {
                Ok(truth(*operator == "||", context))
            }
            first if !context.is_fortran() => first
                .is_true(context)
                .and(operand(right)?.is_true(context))
                .map(|holds| truth(holds, context)),
            first => arithmetic::binary(operator, first, operand(right)?, context),
        },
        Expr::Binary("@", first, count) => compute_repetition(expression, first, count, context),
        Expr::Binary(operator, left, right) => compute_binary(expression, operator, left, right, context),
        Expr::Assign { operator, target, value, gives_old } => {
            compute_assignment(expression, *operator, target, value, *gives_old, context)
        }
        Expr::Choice(parts) => compute_choice(parts, context),
        Expr::Member(record, name) => compute_member(expression, record, name, context),
        Expr::Index(array, at) => compute_index(expression, array, at, context),
        Expr::Call(callee, arguments) => call(expression, callee, arguments, None, context),
        Expr::Range(_) => bail!("a range such as `2:5` belongs in the subscripts of an array"),
        Expr::Cast(ty, inner) => compute_cast(expression, ty, inner, context),
        Expr::SizeOf(inner) => {
            Ok(Object::integer(Builtin::UnsignedLong, unevaluated_operand(inner, context)?.size()?.into()))
        }
        Expr::AlignOf(inner) => compute_alignment(inner, context),
    }
}

/// An operand of `expression`. Only an assignment takes a convenience variable that has no value.
fn checked_operand(expression: &Expr, inner: &Expr, context: &dyn Context) -> Result<Object> {
    match (operand(inner, context)?, inner) {
        (object, Expr::Dollar(name))
            if matches!(object.ty.kind, TypeKind::Void) && !matches!(expression, Expr::Assign { .. }) =>
        {
            let is_misspelt = ["rank", "size", "thread"].contains(&name.as_str());
            bail!(
                "${name} has no value{}",
                if is_misspelt { format!("; pardb's own is $_{name}") } else { String::new() }
            )
        }
        (object, _) => Ok(object),
    }
}

#[inline(never)]
fn compute_repetition(
    expression: &Expr,
    first: &Expr,
    count: &Expr,
    context: &dyn Context,
) -> Result<Object> {
    let operand = |inner| checked_operand(expression, inner, context);
    let first = operand(first)?;
    let count = with_true_values(context, |context| self::operand(count, context)?.to_integer(context))?;
    let count =
        u64::try_from(count).ok().filter(|&count| count > 0).context("`@` needs a count above zero")?;
    let array_type = Type::array_of(first.ty.clone(), count);
    let mut array = Object::at(array_type, first.program_address()?);
    array.snapshot = first.snapshot.map(|part| part.narrow(None));
    Ok(array)
}

#[inline(never)]
fn compute_assignment(
    expression: &Expr,
    operator: Option<&str>,
    target: &Expr,
    value: &Expr,
    gives_old: bool,
    context: &dyn Context,
) -> Result<Object> {
    let operand = |inner| checked_operand(expression, inner, context);
    let (mut new, mut place) = (operand(value)?, operand(target)?);
    let variable_name = match target {
        Expr::Dollar(name) if place.snapshot.is_some() => Some(name),
        _ => None,
    };
    if variable_name.is_none() {
        place = assignable(place.clone(), context)?.derived_from(&place, context);
    }
    let old = place.frozen(context);
    if let Some(operator) = operator {
        new = arithmetic::binary(operator, old.clone(), new, context)?;
    }
    let stored = match variable_name {
        Some(name) => snapshot::write_variable(name, new, context)?,
        None => place.assign(&new.convert_implicitly(&place.ty, context)?, context)?,
    };
    Ok(if gives_old { old } else { stored })
}

#[inline(never)]
fn compute_choice(parts: &[Expr; 3], context: &dyn Context) -> Result<Object> {
    let [test, first, second] = parts;
    let (taken, skipped) =
        if condition(test, context)?.is_true(context)? { (first, second) } else { (second, first) };
    let result = evaluate(taken, context)?;
    // The skipped operand contributes its type. An error in it does not matter.
    let common_type = with_type_only(context, |context| {
        let taken_type = result.clone().referent(context).ok()?.ty;
        arithmetic::common_arithmetic_type(&taken_type, &operand(skipped, context).ok()?.ty)
    });
    match common_type {
        Some(ty) => result.referent(context)?.cast(&ty, context),
        None => Ok(result),
    }
}

#[inline(never)]
fn compute_cast(
    expression: &Expr,
    ty: &symbols::TypeRef,
    inner: &Expr,
    context: &dyn Context,
) -> Result<Object> {
    let operand = |inner| checked_operand(expression, inner, context);
    let value = match inner {
        Expr::Call(callee, arguments) => {
            call(inner, callee, arguments, Some(ty), context)?.referent(context)?
        }
        _ => operand(inner)?,
    };
    let mut result = value.clone().cast(ty, context)?;
    if result.snapshot.is_none() && result.address().is_some() {
        result.snapshot = value.snapshot.map(|part| part.narrow(None));
    }
    Ok(result)
}

#[inline(never)]
fn compute_index(expression: &Expr, array: &Expr, at: &Expr, context: &dyn Context) -> Result<Object> {
    let operand = |inner| checked_operand(expression, inner, context);
    let base = operand(array)?;
    let result = if base.ty.as_record().is_some() && containers::view(&base, context)?.is_none() {
        calls::method(expression, (array, base.clone()), "operator[]", std::slice::from_ref(at), context)?
    } else {
        index(base.clone(), operand(at)?, context)?
    };
    Ok(result.derived_from(&base, context))
}

#[inline(never)]
fn compute_member(expression: &Expr, record: &Expr, name: &str, context: &dyn Context) -> Result<Object> {
    let operand = |inner| checked_operand(expression, inner, context);
    let base = operand(record)?;
    let result = if matches!(record, Expr::Binary("@", ..)) {
        member_of_all(&base, name, context)?
    } else {
        member(base.clone(), name, context)?
    };
    Ok(result.derived_from(&base, context))
}

#[inline(never)]
fn compute_address(expression: &Expr, inner: &Expr, context: &dyn Context) -> Result<Object> {
    let operand = |inner| checked_operand(expression, inner, context);
    let object = operand(inner)?;
    Ok(Object::from_bits(Type::pointer_to(object.ty.clone()), object.program_address()?.into()))
}

#[inline(never)]
fn compute_unary(expression: &Expr, operator: &str, inner: &Expr, context: &dyn Context) -> Result<Object> {
    let operand = |inner| checked_operand(expression, inner, context);
    let operands = [(inner, operand(inner)?)];
    if may_be_overloaded(operator, &operands, context)? {
        return calls::operator(expression, operator, &operands, context);
    }
    arithmetic::unary(operator, &operands[0].1, context)
}

#[inline(never)]
fn compute_binary(
    expression: &Expr,
    operator: &str,
    left: &Expr,
    right: &Expr,
    context: &dyn Context,
) -> Result<Object> {
    let operand = |inner| checked_operand(expression, inner, context);
    let operands = [(left, operand(left)?), (right, operand(right)?)];
    if may_be_overloaded(operator, &operands, context)? {
        return calls::operator(expression, operator, &operands, context);
    }
    let [(_, left), (_, right)] = operands;
    arithmetic::binary(operator, left, right, context)
}

#[inline(never)]
fn compute_alignment(inner: &Expr, context: &dyn Context) -> Result<Object> {
    let object = unevaluated_operand(inner, context)?;
    object.size()?;
    Ok(Object::integer(Builtin::UnsignedLong, object.ty.declared_alignment().into()))
}

fn unevaluated_operand(expression: &Expr, context: &dyn Context) -> Result<Object> {
    with_type_only(context, |context| with_language_type(expression, operand(expression, context)?, context))
}

/// Comparisons print as 0 or 1 in C++ too, but `sizeof` and overload resolution need their true type.
pub(crate) fn with_language_type(expression: &Expr, value: Object, context: &dyn Context) -> Result<Object> {
    if expression.is_boolean() && Builtin::Int.is(&value.ty) && context.is_cplusplus() {
        return value.cast(&Builtin::Bool.ty(), context);
    }
    Ok(value)
}

/// Whether it is of a C++ class that pardb does not interpret itself.
fn is_plain_class(object: &Object, context: &dyn Context) -> Result<bool> {
    Ok(object.ty.as_record().is_some_and(|record| !record.needs_keyword && !record.is_fortran())
        && !context.is_fortran()
        && containers::view(object, context)?.is_none())
}

/// Whether the operator has to be looked up among the program's functions.
fn may_be_overloaded(operator: &str, operands: &[(&Expr, Object)], context: &dyn Context) -> Result<bool> {
    // Comparisons of enumerations are the usual breakpoint conditions, which can neither call nor wait for a search.
    let may_call = context.progress().is_some() || context.type_only_source().is_some();
    let is_comparison = matches!(operator, "==" | "!=" | "<" | "<=" | ">" | ">=");
    for (_, operand) in operands {
        let is_enumeration =
            matches!(operand.ty.bare().kind, TypeKind::Enumeration { needs_keyword: false, .. });
        if is_plain_class(operand, context)? {
            return Ok(true);
        }
        if is_enumeration && may_call && !is_comparison && context.is_cplusplus() {
            return calls::has_enumeration_operator(operator, operands, context);
        }
    }
    Ok(false)
}

/// A copy of a container's bytes would leave two owners of its memory.
fn assignable(place: Object, context: &dyn Context) -> Result<Object> {
    match containers::view(&place, context)?.filter(|_| place.home != Home::Nowhere) {
        Some(View::Same(inner) | View::Holder { label: "", inner: Some(inner), .. }) => {
            assignable(inner, context)
        }
        None if place.home == Home::Nowhere || !may_own_memory(&place.ty, 0) => Ok(place),
        _ => bail!("a value of type {} cannot be changed as a whole; its parts can", type_name(&place.ty)),
    }
}

pub(crate) fn may_own_memory(ty: &Type, depth: u32) -> bool {
    match &ty.bare().kind {
        TypeKind::Array(array) => may_own_memory(&array.element, depth),
        TypeKind::Record(record) if record.is_fortran() => {
            depth > 32
                || record
                    .members()
                    .unwrap_or_default()
                    .iter()
                    .any(|member| may_own_memory(&member.ty, depth + 1))
        }
        TypeKind::Record(record) => record.is_passed_by_address(),
        kind => depth > 0 && matches!(kind, TypeKind::Dynamic(_) | TypeKind::Association(_)),
    }
}

pub fn dereference(pointer: Object, context: &dyn Context) -> Result<Object> {
    match containers::view(&pointer, context)? {
        Some(View::Holder { inner, .. }) if !pointer.ty.bare_name().contains("::atomic<") => {
            return inner.context("it holds no value");
        }
        Some(
            View::Holder { inner: Some(inner), .. } | View::Owner { pointer: inner, .. } | View::Same(inner),
        ) => return dereference(inner, context),
        _ => {}
    }
    match &pointer.ty.bare().kind {
        TypeKind::Pointer(target) if matches!(target.bare().kind, TypeKind::Void) => {
            bail!("a `void *` points to nothing in particular; cast it first, as in *(int *)p")
        }
        TypeKind::Pointer(target) => pointer.check_present().and_then(|()| pointer.target(target, context)),
        // A pointer of Fortran's stands for its target already.
        _ if context.is_fortran() => Ok(pointer),
        TypeKind::Array(array) if !pointer.ty.is_vector() => Ok(pointer.part(array.element.clone(), 0)),
        TypeKind::Function { .. } => Ok(pointer),
        TypeKind::Integer { .. } => Ok(Object::at(Builtin::Int.ty(), pointer.bits(context)? as u64)),
        _ => bail!("a value of type {} is not a pointer", type_name(&pointer.ty)),
    }
}

pub(crate) fn index(array: Object, at: Object, context: &dyn Context) -> Result<Object> {
    if let Some(view) = containers::view(&array, context)? {
        return containers::index(view, &at, context);
    }
    match &array.ty.bare().kind {
        TypeKind::Array(_) if fortran::is_array(&array.ty) => {
            fortran::select(&array, &[Subscript::At(at.to_integer(context)?.try_into()?)])
        }
        TypeKind::Array(own) => {
            let at = at.to_integer(context)?;
            let position = at.wrapping_sub(own.first_index.into());
            // C lets an index run on into whatever memory follows.
            if own.count.is_some_and(|count| !(0..i128::from(count)).contains(&position))
                && (array.address().is_none() || array.ty.is_vector() || array.is_stored_in_snapshot())
                && context.type_only_source().is_none()
                && !array.is_gone()
            {
                bail!("index {at} is outside the array");
            }
            array.element(position as u64)
        }
        TypeKind::Pointer(target) if array.synthetic_target().is_some() && at.to_integer(context)? == 0 => {
            array.target(target, context)
        }
        TypeKind::Pointer(_) => dereference(arithmetic::binary("+", array, at, context)?, context),
        TypeKind::Unsupported(what) => bail!("cannot read a {what}"),
        _ => array
            .check_present()
            .and_then(|()| bail!("a value of type {} cannot be indexed", type_name(&array.ty))),
    }
}

/// `points%x` or `particles.mass`, which is an array too.
fn member_of_all(array: &Object, name: &str, context: &dyn Context) -> Result<Object> {
    let (start, own) = (array.place_in_memory()?, array.ty.as_array().context("the value is no array")?);
    let element = if fortran::is_array(&array.ty) { fortran::element_type(&array.ty) } else { &own.element };
    let first = member(Object::at(element.clone(), start), name, context)?;
    let end = start.wrapping_add(element.size().unwrap_or(0));
    let inside =
        first.address().filter(|address| (start..end).contains(address) && !fortran::is_array(&first.ty));
    let ty = match fortran::is_array(&array.ty) {
        true => fortran::with_elements(&array.ty, &first.ty),
        false => symbols::Array { element: first.ty.clone(), stride: own.step(), ..own.clone() }.into_type(),
    };
    let address = inside.context("only a component that is one plain value can be taken of a whole array")?;
    if array.is_at_home() {
        Ok(Object::at(ty, address))
    } else {
        array.gathered(&ty, (address - start) as i64)
    }
}

/// `.` and `->` both follow a pointer, as they do in GDB, and also a smart one.
fn member(mut record: Object, name: &str, context: &dyn Context) -> Result<Object> {
    if let Some(lanes) = containers::components(&record, name, context) {
        return lanes;
    }
    if fortran::is_array(&record.ty) || record.ty.as_array().is_some_and(|array| array.stride.is_some()) {
        return member_of_all(&record, name, context);
    }
    if crate::complex::is_complex(&record.ty)
        && let Some(index) = ["re", "im"].iter().position(|own| own.eq_ignore_ascii_case(name))
    {
        return Ok(crate::complex::parts(&record)?[index].clone());
    }
    if matches!(record.ty.bare().kind, TypeKind::Pointer(_) | TypeKind::Array(_)) {
        record = dereference(record, context)?;
    }
    let shown = || type_name(&record.ty);
    let Some(layout) = record.ty.as_record() else {
        record.check_present()?;
        bail!("a value of type {} has no members", shown())
    };
    layout.members().with_context(|| format!("the debug information does not describe {}", shown()))?;
    if let Some(found) = record.find_member(name, context)? {
        return Ok(found);
    }
    if let Some(found) =
        record.most_derived(context).map(|whole| whole.find_member(name, context)).transpose()?.flatten()
    {
        return Ok(found);
    }
    // A file that does not use a static member may not declare it.
    let of_class =
        |class: &symbols::TypeRef| context.lookup(&format!("::{}::{name}", class.bare_name()), None).ok();
    let is_data = |own: &Object| !matches!(own.ty.kind, TypeKind::Function { .. });
    match containers::view(&record, context)? {
        Some(View::Items(containers::Items { source: containers::Source::Array(array), .. })) => {
            member_of_all(&array, name, context)
        }
        Some(View::Holder { inner, .. }) => member(inner.context("it holds no value")?, name, context),
        Some(View::Owner { pointer: inner, .. } | View::Same(inner)) => member(inner, name, context),
        view => {
            let classes = crate::classes::lineage(&record.ty);
            let has_statics = view.is_none() && !layout.needs_keyword && !layout.is_fortran();
            if let Some(found) = classes.iter().filter(|_| has_statics).filter_map(of_class).find(is_data) {
                return Ok(found);
            }
            let names = record.member_names();
            let listed =
                if names.len() > 20 { String::new() } else { format!("; it has {}", names.join(", ")) };
            bail!("{} has no member `{name}`{listed}", shown())
        }
    }
}

/// Whatever is written with parentheses. `result` is the type that it is cast to.
fn call(
    node: &Expr,
    callee: &Expr,
    arguments: &[Expr],
    result: Option<&symbols::TypeRef>,
    context: &dyn Context,
) -> Result<Object> {
    let values = || arguments.iter().map(|argument| operand(argument, context)).collect::<Result<Vec<_>>>();
    if let Some(name) = intrinsics::named(callee, context) {
        return intrinsics::compute(&name, &values()?, context);
    }
    if let Expr::Member(owner, name) = callee
        && !context.is_fortran()
        && let object = operand(owner, context)?
        && !object.member_names().contains(&name.as_str())
    {
        let result = calls::method(node, (owner, object.clone()), name, arguments, context)?;
        return Ok(result.derived_from(&object, context));
    }
    let object = operand(callee, context);
    match (&object, object.as_ref().map(|object| &object.ty.bare().kind)) {
        (Ok(array), Ok(TypeKind::Array(_) | TypeKind::Dynamic(_))) if context.is_fortran() => {
            let read = |argument: &Expr| match argument {
                Expr::Range(parts) => {
                    let bound = |part| with_true_values(context, |context| subscript(part, context));
                    let [from, to, by] = parts.each_ref().map(|part| part.as_ref().map(bound).transpose());
                    Ok(Subscript::Range([from?, to?, by?]))
                }
                _ => subscript(argument, context).map(Subscript::At),
            };
            let subscripts = arguments.iter().map(read).collect::<Result<Vec<_>>>()?;
            Ok(fortran::select(array, &subscripts)?.derived_from(array, context))
        }
        (Ok(functor), Ok(TypeKind::Record(_))) if !context.is_fortran() => {
            let result = calls::method(node, (callee, functor.clone()), "operator()", arguments, context)?;
            Ok(result.derived_from(functor, context))
        }
        _ => calls::function(node, callee, object, arguments, result, context),
    }
}

fn subscript(expression: &Expr, context: &dyn Context) -> Result<i64> {
    let value = operand(expression, context)?;
    anyhow::ensure!(!matches!(value.ty.bare().kind, TypeKind::Float), "a subscript must be an integer");
    Ok(value.to_integer(context)?.try_into()?)
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use symbols::{Array, ArrayStyle, TypeRef, Wanted};

    use super::*;
    use crate::{Position, Style, parse, show};

    pub fn seeded() -> ProptestConfig {
        ProptestConfig {
            rng_seed: RngSeed::Fixed(3),
            failure_persistence: None,
            cases: 2000,
            ..Default::default()
        }
    }

    /// A process with one array, `a`, of the bytes 0 to 255.
    pub struct OneArray;

    impl Context for OneArray {
        fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
            let bytes: Vec<_> = (0..=255).collect();
            let rest = bytes.get(address.wrapping_sub(0x1000) as usize..).unwrap_or_default();
            into.copy_from_slice(rest.get(..into.len()).context("unmapped")?);
            Ok(())
        }
        fn write(&self, _: u64, _: &[u8]) -> Result<()> {
            bail!("read-only")
        }
        fn set_register(&self, _: u16, _: u128) -> Result<()> {
            bail!("no registers")
        }
        fn lookup(&self, name: &str, _: Option<&str>) -> Result<Object> {
            (name == "a")
                .then(|| Object::at(Type::array_of(Builtin::Short.ty(), 128), 0x1000))
                .context("unknown")
        }
        fn lookup_type(&self, _: &str, _: Wanted) -> Option<TypeRef> {
            None
        }
        fn dollar(&self, _: &str) -> Result<Object> {
            Ok(Object::void())
        }
        fn set_dollar(&self, _: &str, _: Object) -> Result<()> {
            Ok(())
        }
        fn symbol_at(&self, _: u64) -> Option<String> {
            None
        }
        fn is_fortran(&self) -> bool {
            false
        }
    }

    /// The same process as Fortran sees it, where `a` is `integer(2) :: a(0:15, 8)`.
    pub struct InFortran;

    impl Context for InFortran {
        fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
            OneArray.read(address, into)
        }
        fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
            OneArray.write(address, bytes)
        }
        fn set_register(&self, number: u16, value: u128) -> Result<()> {
            OneArray.set_register(number, value)
        }
        fn lookup(&self, name: &str, _: Option<&str>) -> Result<Object> {
            let column = Array { first_index: 0, ..Array::of(Builtin::Short.ty(), 16, ArrayStyle::Fortran) };
            Ok(OneArray
                .lookup(name, None)?
                .with_type(Array::of(column.into_type(), 8, ArrayStyle::Fortran).into_type()))
        }
        fn lookup_type(&self, _: &str, _: Wanted) -> Option<TypeRef> {
            None
        }
        fn dollar(&self, name: &str) -> Result<Object> {
            OneArray.dollar(name)
        }
        fn set_dollar(&self, _: &str, _: Object) -> Result<()> {
            Ok(())
        }
        fn symbol_at(&self, _: u64) -> Option<String> {
            None
        }
        fn is_fortran(&self) -> bool {
            true
        }
    }

    fn print(text: &str) -> Result<String> {
        print_in(text, &OneArray)
    }

    fn print_in(text: &str, context: &dyn Context) -> Result<String> {
        let object = evaluate(&parse(text, context)?, context)?;
        Ok(show(
            &object,
            context,
            Style { format: None, elements: 200, repeats: 10, is_raw: false },
            Position::Alone,
        )?
        .to_string())
    }

    #[test]
    fn expressions_follow_the_rules_of_c() {
        for (text, value) in [
            ("1 + 2 * 3 << 1", "14"),
            ("-1 < 1u", "0"),
            ("-7 / 2 + -7 % 2", "-4"),
            ("7 / 2.0", "3.5"),
            ("(unsigned char)300", "44 ','"),
            ("0xffffffff + 1", "0"),
            ("0 && 1 / 0", "0"),
            ("a[1]@2", "{770, 1284}"),
            ("&a[3] - a", "3"),
            ("0.1L", "0.100000000000000000001"),
            ("(long double)1 / 3 == 1.0 / 3", "0"),
            ("(long double)1 / 3", "0.333333333333333333342"),
            ("(long)-(long double)9007199254740993", "-9007199254740993"),
            ("*(short (*)[2])a", "{256, 770}"),
            ("not 0 and (0 or double(7) / 2 == 3.5)", "1"),
            ("pow(2, 10) + fmax(0.0 / 0, 1) + floor(-0.5) + std::max(1, 2) + labs(-1)", "1027"),
            ("sqrtf(2) == sqrt(2)", "0"),
            ("strncmp(\"abc\", \"abd\", 2) + strncmp(\"a\", \"ab\", 2)", "-1"),
            ("sizeof a + sizeof(long)", "264"),
            ("strcmp(\"a\\n\", \"a\\12\")", "0"),
        ] {
            assert_eq!(print(text).unwrap(), value, "{text}");
        }
    }

    #[test]
    fn expressions_follow_the_rules_of_fortran() {
        for (text, value) in [
            ("-2**2**3 + 010", "-246"),
            ("2**(-1) + 7/2", "3"),
            (".NOT. 1.eq.2 .and. 1.5_8 /= 1.d0", ".TRUE."),
            (".true. .neqv. 1 < 2", ".FALSE."),
            ("'it''s' // \"  \" == 'it''s'", ".TRUE."),
            ("(1, 2) * (3, 4)", "(-5,10)"),
            ("a(1, 1)", "770"),
            ("a(2:0:-1, 1)", "(1284, 770, 256)"),
            ("shape(a(::5, 2:))", "(4, 7)"),
            ("size(a, dim=2) + lbound(a, 1)", "8"),
            ("count(a(:, 1) > 770 .and. a(:, 2) /= 0)", "14"),
            ("a(3:2, 1)", "()"),
            ("modulo(-7, 3) * 10 + mod(-7, 3)", "19"),
            ("maxloc(mod(a(:, 1:2), 4000))", "(16, 1)"),
            ("minloc(abs(a(:, 1) - 1300))", "(3)"),
            ("dot_product(a(0:1, 1), a(0:1, 1) / 256)", "2566"),
            ("norm2(a(0:1, 1) / 514 + 3d0)", "5"),
            ("floor(-0.5) + ceiling(0.5) + sign(3, -1) + iand(6, 3)", "-1"),
            ("huge(1) == 2147483647 .and. 1d0 + epsilon(1d0) > 1 .and. btest(4, 2)", ".TRUE."),
            ("maxval(abs(a(0:2, 1) - 1000))", "744"),
        ] {
            assert_eq!(print_in(text, &InFortran).unwrap(), value, "{text}");
        }
        assert!(
            print_in("a(16, 1)", &InFortran).unwrap_err().to_string().contains("outside the bounds 0:15")
        );
    }

    #[test]
    fn an_address_is_no_number() {
        for text in ["a * 2", "a + a", "1 - a", "a + 0.5", "-a", "a & 7"] {
            assert!(print(text).unwrap_err().to_string().contains("short"), "{text}");
        }
    }

    #[test]
    fn absurd_sizes_are_refused_or_bounded() {
        assert!(print(&"(".repeat(1000)).unwrap_err().to_string().contains("limit"));
        assert!(print(&"1+".repeat(5000)).unwrap_err().to_string().contains("limit"));
        assert!(print("a[0]@0x1000000000000000").unwrap().contains("unmapped"));
    }

    proptest! {
            #![proptest_config(seeded())]

            #[test]
            fn int_arithmetic_wraps_as_the_machine_does(a in -99_999..99_999i32, b in any::<i16>(), c in 1..i32::MAX) {
                let expected = a.wrapping_mul(b.into()).wrapping_sub(a % c) ^ (a >> 3);
                prop_assert_eq!(print(&format!("({a}) * ({b}) - ({a}) % {c} ^ ({a}) >> 3")).unwrap(), expected.to_string());
            }

            #[test]
    fn a_section_has_the_elements_that_a_loop_visits(from in 0..16i64, to in 0..16i64, by in prop_oneof![-5..0i64, 1..6i64], column in 1..=8i64) {
        let visited = std::iter::successors(Some(from), |at| Some(at + by)).take_while(|at| (to - at) * by >= 0);
        let expected: Vec<_> = visited.map(|at| print_in(&format!("a({at},{column})"), &InFortran).unwrap()).collect();
        for section in [format!("a({from}:{to}:{by},{column})"), format!("(a + 0)({}:{}:{by},{column})", from + 1, to + 1)] {
            prop_assert_eq!(print_in(&section, &InFortran).unwrap(), format!("({})", expected.join(", ")));
        }
    }

    #[test]
    fn any_fortran_gives_a_value_or_a_message(text in r#"(a|a\(|0|1|-1|9223372036854775807|1d308|1_8|\.true\.|\.not\.|\.eq\.|\*\*|//|size\(|sum\(|any\(|mod\(|trim\(|int\(|é|[-+*/%<=:.,()'" ]){0,14}"#) {
        prop_assert!(!print_in(&text, &InFortran).unwrap_or_else(|error| error.to_string()).is_empty());
    }

    #[test]
            fn any_text_gives_a_value_or_a_message(
                text in r#"(a|0|1|64|0x7fffffffffffffff|1e308|\$x|é|sizeof|\(char \*\)|\(__int128\)|[-+*/%&|^~!<>=?:@.,()\[\]'"\\ ]){0,12}"#
            ) {
                prop_assert!(!print(&text).unwrap_or_else(|error| error.to_string()).is_empty());
            }
        }
}
