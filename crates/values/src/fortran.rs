//! What is particular to Fortran's data: pointers that stand for their targets, polymorphism, sections, and operations
//! on whole arrays.

use anyhow::{Context as _, Result, bail, ensure};
use symbols::{Array, ArrayStyle, Member, Type, TypeKind, TypeRef, Wanted};

use crate::elements::Elements;
use crate::object::dense;
use crate::{Builtin, Context, Object, type_name};

/// The most elements that an operation on whole arrays takes.
const ELEMENTAL_LIMIT: u64 = 1 << 24;

pub fn is_array(ty: &Type) -> bool {
    ty.as_array().is_some_and(|array| array.style == ArrayStyle::Fortran)
}

pub fn is_text(ty: &Type) -> bool {
    ty.as_array().is_some_and(|array| array.style == ArrayStyle::Text)
}

pub fn text(bytes: &[u8]) -> Object {
    Object::from_bytes(
        Array::of(Type::fortran_character(), bytes.len() as u64, ArrayStyle::Text).into_type(),
        bytes,
    )
}

/// Those of one array, slowest first, which is the reverse of their order in the source.
pub fn dimensions(ty: &TypeRef) -> Vec<&Array> {
    std::iter::successors(ty.as_array(), |array| array.element.as_array())
        .take_while(|array| array.style == ArrayStyle::Fortran)
        .collect()
}

pub fn element_type(ty: &TypeRef) -> &TypeRef {
    dimensions(ty).last().map_or(ty, |fastest| &fastest.element)
}

/// The same places in memory, with another type at each.
pub fn with_elements(ty: &TypeRef, element: &TypeRef) -> TypeRef {
    dimensions(ty).into_iter().rev().fold(element.clone(), |element, array| {
        Array { element, stride: array.step(), ..array.clone() }.into_type()
    })
}

/// gfortran wraps a polymorphic variable in a record of its data and its table of procedures.
pub fn is_polymorphic(ty: &Type) -> bool {
    ty.bare_name().starts_with("__class_") && ty.as_record().is_some_and(|record| record.is_fortran())
}

/// What a pointer or a polymorphic variable stands for. Any other object stands for itself.
pub fn target(object: Object, context: &dyn Context) -> Result<Object> {
    match &object.ty.bare().kind {
        _ if object.is_gone() || object.why_absent().is_some() => Ok(object),
        TypeKind::Association(target) if object.bits(context)? == 0 => Ok(Object::absent(
            target.clone(),
            if is_text(target) || matches!(target.kind, TypeKind::Dynamic(_)) {
                "not allocated"
            } else {
                "not associated"
            },
        )),
        TypeKind::Association(target) => Ok(object.target(target, context)?),
        _ if is_polymorphic(&object.ty) => unwrap_class(&object, context),
        _ => Ok(object),
    }
}

fn unwrap_class(class: &Object, context: &dyn Context) -> Result<Object> {
    let part = |name| {
        class.find_member(name, context)?.context("the compiler does not describe the polymorphic variable")
    };
    let mut data = part("_data")?;
    if let TypeKind::Association(declared) | TypeKind::Pointer(declared) = &data.ty.bare().kind {
        data = match data.bits(context)? {
            0 => Object::absent(
                declared.clone(),
                if class.ty.bare_name().ends_with('a') { "not allocated" } else { "not associated" },
            ),
            address => Object::at(declared.clone(), address as u64),
        };
    }
    let table =
        context.linked_name_at(part("_vptr")?.bits(context)? as u64).filter(|_| data.why_absent().is_none());
    let length = || Some(part("_len").ok()?.bits(context).ok()? as u64);
    Ok(match table.and_then(|table| type_of_table(table, length, context)) {
        Some(real) => data.clone().with_type(with_elements(&data.ty, &real)),
        None => data,
    })
}

/// The table of `circle` in module `mesh` is named `__vtab_mesh_Circle`, and that of `real(8)` `__vtab_REAL_8_`.
fn type_of_table(linked: &str, length: impl Fn() -> Option<u64>, context: &dyn Context) -> Option<TypeRef> {
    let name = linked.split_once("__vtab_")?.1.split('.').next()?;
    let Some((word, kind)) = name
        .strip_suffix('_')
        .and_then(|name| name.split_once('_'))
        .filter(|_| name.starts_with(char::is_uppercase))
    else {
        return context.lookup_type(&name[name.find(char::is_uppercase)?..].to_lowercase(), Wanted::Tag);
    };
    let kind: u64 = kind.rsplit('_').next()?.parse().ok().filter(|&kind| kind <= 16)?;
    let (size, own) = match word {
        "INTEGER" => (kind, TypeKind::Integer { signed: true }),
        "LOGICAL" => (kind, TypeKind::Bool),
        "REAL" => (kind.next_power_of_two(), TypeKind::Float),
        "COMPLEX" => (2 * kind.next_power_of_two(), TypeKind::Complex),
        "CHARACTER" if kind == 1 => {
            return Some(Array::of(Type::fortran_character(), length()?, ArrayStyle::Text).into_type());
        }
        _ => return None,
    };
    Some(Type::new(Some(&format!("{}(kind={kind})", word.to_lowercase())), Some(size), own))
}

/// gfortran keeps the length of a component of deferred length in a hidden one.
pub fn deferred_string(record: &Object, member: &Member, context: &dyn Context) -> Option<TypeRef> {
    matches!(&member.ty.kind, TypeKind::Association(target) if is_text(target)).then_some(())?;
    let length =
        record.find_member(&format!("_{}_length", member.name?), context).ok()??.bits(context).ok()?;
    let string = Array::of(Type::fortran_character(), length as u64, ArrayStyle::Text).into_type();
    Some(Type::new(None, Some(8), TypeKind::Association(string)))
}

pub enum Subscript {
    At(i64),
    /// First, last and step.
    Range([Option<i64>; 3]),
}

/// An element, a section or a substring. The subscripts are in the source's order.
pub fn select(array: &Object, subscripts: &[Subscript]) -> Result<Object> {
    array.check_present()?;
    let mut all = dimensions(&array.ty);
    all.extend(array.ty.as_array().filter(|_| all.is_empty()));
    let mut ty = all
        .last()
        .with_context(|| format!("a value of type {} cannot be indexed", type_name(&array.ty)))?
        .element
        .clone();
    ensure!(
        subscripts.len() == all.len(),
        "the array has {} dimension{}, not {}",
        all.len(),
        if all.len() == 1 { "" } else { "s" },
        subscripts.len()
    );
    let mut offset = 0i64;
    for (own, subscript) in all.into_iter().rev().zip(subscripts) {
        let step = own.step().context("the compiler does not give the array's bounds")?;
        let last = own.count.map(|count| own.first_index.wrapping_add_unsigned(count).wrapping_sub(1));
        let check = |index: i64| match last {
            _ if index >= own.first_index && last.is_none_or(|last| index <= last) => {
                Ok(index.wrapping_sub(own.first_index).wrapping_mul(step))
            }
            _ => bail!(
                "index {index} is outside the bounds {}:{}",
                own.first_index,
                last.map_or("*".into(), |last| last.to_string())
            ),
        };
        offset = offset.wrapping_add(match *subscript {
            Subscript::At(index) => check(index)?,
            Subscript::Range([from, to, by]) => {
                let (from, by) = (from.unwrap_or(own.first_index), by.unwrap_or(1));
                let to =
                    to.or(last).context("the array's upper bound is not known, so the section needs one")?;
                ensure!(by != 0, "a section's step cannot be zero");
                let count = ((i128::from(to) - i128::from(from) + i128::from(by)) / i128::from(by))
                    .clamp(0, i64::MAX.into()) as i64;
                ty = Array { stride: Some(step.wrapping_mul(by)), ..Array::of(ty, count as u64, own.style) }
                    .into_type();
                if count == 0 {
                    0
                } else {
                    check(from.wrapping_add((count - 1).wrapping_mul(by))).and(check(from))?
                }
            }
        });
    }
    if array.is_at_home() || ty.as_array().is_none_or(Array::is_dense) {
        return Ok(array.part(ty, offset as u64));
    }
    // A copy has no addresses to stride over.
    array.gathered(&ty, offset)
}

/// Applies an operation to each element of the arrays among the operands.
pub fn elemental(
    operands: &[Object],
    context: &dyn Context,
    operation: &dyn Fn(&[Object]) -> Result<Object>,
) -> Result<Object> {
    let extents = |operand: &Object| {
        dimensions(&operand.ty)
            .iter()
            .map(|array| array.count)
            .collect::<Option<Vec<_>>>()
            .context("the array's size is not known")
    };
    let (mut shape, mut arrays) = (None, Vec::new());
    for (index, operand) in operands.iter().enumerate().filter(|(_, operand)| is_array(&operand.ty)) {
        ensure!(
            *shape.get_or_insert(extents(operand)?) == extents(operand)?,
            "the arrays have different shapes"
        );
        arrays.push((index, Elements::of_array(operand)?));
    }
    let count = arrays.first().map_or(1, |first| first.1.count);
    ensure!(
        count <= ELEMENTAL_LIMIT,
        "the array is above the limit of {ELEMENTAL_LIMIT} elements for an operation on each; `stats` has none"
    );
    let mut own: Vec<_> = operands
        .iter()
        .map(|operand| if is_array(&operand.ty) { operand.clone() } else { operand.frozen(context) })
        .collect();
    let (mut bytes, mut ty) = (Vec::new(), Builtin::Logical.ty());
    for position in 0..count {
        arrays.iter().for_each(|(index, elements)| own[*index] = elements.at(position));
        let result = operation(&own)?;
        bytes.extend(result.bytes(context)?);
        ty = dense(&result.ty);
    }
    let ty = shape
        .unwrap_or_default()
        .into_iter()
        .rev()
        .fold(ty, |element, count| Array::of(element, count, ArrayStyle::Fortran).into_type());
    Ok(Object::from_bytes(ty, &bytes))
}

/// As an assignment converts: a string is cut or padded, and a scalar fills an array.
pub fn convert(value: Object, ty: &TypeRef, context: &dyn Context) -> Result<Object> {
    if is_array(ty) {
        let element = element_type(ty);
        return elemental(&[value, Object::gone(ty.clone())], context, &|own| {
            own[0].clone().cast(element, context)
        });
    }
    let mut bytes = crate::text::of_string(&value, context)?.context("a string takes only a string")?;
    bytes.resize(
        ty.size()
            .filter(|&size| size <= crate::text::STRING_LIMIT as u64)
            .context("the string is too long")? as usize,
        b' ',
    );
    Ok(Object::from_bytes(dense(ty), &bytes))
}
