//! The methods of the standard containers that pardb computes itself.

use anyhow::{Context as _, Result, bail};

use super::{Items, View, mapped_value};
use crate::arithmetic::binary;
use crate::{Builtin, Context, Object, complex};

fn nth(items: Items, index: i128) -> Result<Object> {
    let count = items.count;
    let position = u64::try_from(index).ok().filter(|&position| position < count);
    let position =
        position.with_context(|| format!("index {index} is outside the container, whose size is {count}"))?;
    match &items.source {
        super::Source::Array(array) => array.element(position),
        _ => {
            items
                .walk()
                .enumerate()
                .find(|(at, item)| *at as u64 == position || item.is_err())
                .context("the container ends too soon")?
                .1
        }
    }
}

fn equal_keys<'a>(
    items: Items<'a>,
    wanted: &'a Object,
    context: &'a dyn Context,
) -> impl Iterator<Item = Result<Object>> + 'a {
    let test = move |key: Object| {
        Ok(binary("==", key.clone(), wanted.clone(), context)?.is_true(context)?.then_some(key))
    };
    items.walk().filter_map(move |key| key.and_then(test).transpose())
}

fn of_text(text: Object) -> Items<'static> {
    let count = text.ty.as_array().and_then(|array| array.count).unwrap_or(0);
    Items { title: String::new(), count, source: super::Source::Array(text), mapped: None }
}

/// `v[i]` and `m[key]`. Unlike the program's own, it never adds a key. Lists, sets and tuples take a position too.
pub fn index(view: View, at: &Object, context: &dyn Context) -> Result<Object> {
    let is_array = matches!(&view, View::Items(items) if items.mapped.is_none());
    if let Some(subscripts) = super::sycl::subscripts(at, context)?.filter(|_| is_array) {
        let (first, others) = subscripts.split_first().context("the id has no dimensions")?;
        return others.iter().try_fold(index(view, first, context)?, |row, at| {
            crate::evaluate::index(row, at.clone(), context)
        });
    }
    match view {
        // The type of an element does not depend on whether the element exists.
        View::Items(Items { mapped: Some((ty, _)), .. }) if context.type_only_source().is_some() => {
            Ok(Object::at(ty, 0))
        }
        View::Items(Items { source: super::Source::Array(array), .. })
            if context.type_only_source().is_some() =>
        {
            array.element(0)
        }
        View::Items(items) => match items.mapped.clone() {
            Some(mapped) => Ok(mapped_value(
                &equal_keys(items, at, context).next().context("the map has no such key")??,
                &mapped,
            )),
            None => nth(items, at.to_integer(context)?),
        },
        View::Text(text) => nth(of_text(text), at.to_integer(context)?),
        View::Fields { title: "sycl::item", fields } if !fields.is_empty() => {
            crate::evaluate::index(fields[0].1.clone(), at.clone(), context)
        }
        View::Fields { fields, .. } => {
            Ok(fields.get(at.to_integer(context)? as usize).context("there is no such element")?.1.clone())
        }
        View::Holder { inner, .. } => {
            crate::evaluate::index(inner.context("it holds no value")?, at.clone(), context)
        }
        View::Owner { pointer: inner, .. } | View::Same(inner) => {
            crate::evaluate::index(inner, at.clone(), context)
        }
    }
}

/// Nothing for a method that is not one of these.
pub fn call_method(
    view: View,
    name: &str,
    arguments: &[Object],
    context: &dyn Context,
) -> Result<Option<Object>> {
    let (size, truth) = (
        |count: u64| Object::integer(Builtin::UnsignedLong, count.into()),
        |holds: bool| Object::integer(Builtin::Bool, holds.into()),
    );
    let view = if let View::Text(text) = view { View::Items(of_text(text)) } else { view };
    Ok(Some(match (view, name, arguments) {
        (View::Fields { title: "sycl::item", fields }, "get_linear_id", []) => {
            size(super::sycl::linear_id(&fields, context)?)
        }
        (View::Fields { fields, .. }, _, [] | [_]) => {
            let Some((_, field)) = fields.into_iter().find(|own| Some(&*own.0) == name.strip_prefix("get_"))
            else {
                return Ok(None);
            };
            arguments
                .iter()
                .try_fold(field, |all, axis| crate::evaluate::index(all, axis.clone(), context))?
        }
        (View::Items(items), "x" | "y" | "z" | "w", []) => {
            nth(items, "xyzw".find(name).unwrap_or(0) as i128)?
        }
        (view @ View::Items(_), "get", [axis]) => index(view, axis, context)?,
        (View::Items(items), "size", []) if items.title.starts_with("sycl::") => match &items.source {
            super::Source::Array(array) => size(crate::elements::Elements::of_array(array)?.count),
            _ => size(items.count),
        },
        (View::Items(items), "size" | "length", []) => size(items.count),
        (View::Items(items), "empty", []) => truth(items.count == 0),
        (View::Items(items), "capacity", []) => match items.title.split_once("capacity ") {
            Some((_, count)) => size(count.parse()?),
            None => return Ok(None),
        },
        (View::Items(items), "front", []) => nth(items, 0)?,
        (View::Items(items), "back", []) => {
            let last = i128::from(items.count) - 1;
            nth(items, last)?
        }
        (View::Items(Items { source: super::Source::Array(array), .. }), "data" | "c_str", []) => {
            array.decayed()?
        }
        (View::Items(Items { source: super::Source::Array(array), count, .. }), "begin" | "end", []) => {
            binary("+", array.decayed()?, size(if name == "end" { count } else { 0 }), context)?
        }
        (View::Items(items), "count" | "contains", [key]) => {
            let count = equal_keys(items, key, context).try_fold(0, |count, key| key.map(|_| count + 1))?;
            if name == "count" { size(count) } else { truth(count > 0) }
        }
        (view @ View::Items(_), "at", [at]) => index(view, at, context)?,
        (View::Holder { inner, .. }, "has_value", []) => truth(inner.is_some()),
        (View::Holder { inner: None, .. }, "value", []) => bail!("it holds no value"),
        (View::Holder { inner: Some(inner), .. }, "value" | "load", []) => inner,
        (View::Holder { title, .. }, "index", []) => size(
            title
                .trim_end_matches(']')
                .rsplit(' ')
                .next()
                .and_then(|index| index.parse().ok())
                .unwrap_or(u64::MAX),
        ),
        (View::Owner { pointer, .. }, "get", []) => pointer,
        (View::Owner { use_count: Some(count), .. }, "use_count", []) => {
            Object::integer(Builtin::Long, count.into())
        }
        (View::Same(number), "real" | "imag", []) if complex::is_complex(&number.ty) => {
            complex::parts(&number)?[usize::from(name == "imag")].clone()
        }
        (View::Same(inner), "get", []) => inner,
        _ => return Ok(None),
    }))
}
