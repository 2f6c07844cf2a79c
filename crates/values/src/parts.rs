//! The members and elements of a value, a page at a time.

use anyhow::Result;
use symbols::TypeKind;

use crate::containers::{self, Source, View};
use crate::elements::{Elements, index_text};
use crate::{Context, Object};

/// Deeper bases stay closed.
const BASE_LIMIT: usize = 8;

pub struct Part {
    pub name: String,
    /// How an expression names it, if one can.
    pub expression: Option<String>,
    pub object: Result<Object>,
}

pub struct Page {
    pub parts: Vec<Part>,
    /// Of all pages. A record has members instead.
    pub elements: u64,
}

fn members(parts: impl IntoIterator<Item = Part>, start: u64, count: usize) -> Page {
    Page { parts: parts.into_iter().skip(start as usize).take(count).collect(), elements: 0 }
}

/// Those of bases stand among the class's own, since a base alone would be shown as the whole object again.
fn add_members(
    record: &Object,
    spell: &dyn Fn(&str) -> Option<String>,
    context: &dyn Context,
    parts: &mut Vec<Part>,
    depth: usize,
) {
    let all = record.ty.as_record().and_then(|own| own.members()).unwrap_or_default();
    for member in all.iter().filter(|own| own.name.is_none_or(|name| !name.starts_with("_vptr"))) {
        match (record.member(member, context), member.name.filter(|_| !member.is_base)) {
            (Ok(base), _)
                if member.is_base
                    && depth < BASE_LIMIT
                    && matches!(containers::view(&base, context), Ok(None)) =>
            {
                add_members(&base, spell, context, parts, depth + 1)
            }
            (object, name) => {
                // The name means the last one of that name, which hides those of the bases.
                let hidden = parts.iter_mut().filter(|own| Some(&own.name[..]) == name);
                hidden.for_each(|own| (own.name, own.expression) = (format!("{} (hidden)", own.name), None));
                let shown = name.map_or_else(|| format!("<{}>", crate::type_name(&member.ty)), str::to_owned);
                parts.push(Part { name: shown, expression: name.and_then(spell), object })
            }
        }
    }
}

/// `expression` names the whole.
pub fn page(
    whole: &Object,
    expression: Option<&str>,
    start: u64,
    count: usize,
    context: &dyn Context,
) -> Result<Page> {
    let whole = whole.clone().referent(context)?;
    let spelled = |before: &str, after: &str| {
        expression.map(|own| {
            if own.contains(|next| "*+-/ ,@".contains(next)) && !context.is_fortran() {
                format!("{before}({own}){after}")
            } else {
                format!("{before}{own}{after}")
            }
        })
    };
    let target = |pointer: &Object| {
        let is_there = pointer.bits(context).is_ok_and(|address| address != 0);
        let part = || Part {
            name: "*".into(),
            expression: spelled("*", ""),
            object: crate::dereference(pointer.clone(), context),
        };
        members(is_there.then(part), start, count)
    };
    let unnamed = |name: String, object| Part { name, expression: None, object: Ok(object) };
    Ok(match (containers::view(&whole, context)?, &whole.ty.bare().kind) {
        (Some(View::Items(items)), _) => {
            let (elements, mapped, is_indexed) =
                (items.count, items.mapped.clone(), matches!(items.source, Source::Array(_)));
            let positions = (start..elements).take(count);
            let objects: Vec<_> = match items.source {
                Source::Array(array) => positions.clone().map(|position| array.element(position)).collect(),
                Source::Walk(walk) => walk.skip(start as usize).take(positions.clone().count()).collect(),
            };
            let part = |(position, object): (u64, Result<Object>)| match (&mapped, object) {
                (Some(mapped), Ok(key)) => {
                    let style = crate::Style { format: None, elements: 40, repeats: 10, is_raw: false };
                    let name = crate::show(&key, context, style, crate::Position::InList)
                        .map_or("?".into(), |own| own.to_string());
                    unnamed(format!("[{name}]"), containers::mapped_value(&key, mapped))
                }
                (_, object) => {
                    let name = format!("[{position}]");
                    Part { expression: spelled("", &name).filter(|_| is_indexed), name, object }
                }
            };
            Page { parts: positions.zip(objects).map(part).collect(), elements }
        }
        (Some(View::Fields { fields, .. }), _) => {
            members(fields.into_iter().map(|(name, object)| unnamed(name, object)), start, count)
        }
        (Some(View::Holder { inner, .. }), _) => {
            members(inner.map(|object| unnamed("value".into(), object)), start, count)
        }
        (Some(View::Owner { pointer, is_alive: true, .. }), _) => target(&pointer),
        (None, TypeKind::Array(array))
            if !matches!(array.element.bare().kind, TypeKind::Character { .. }) =>
        {
            let all = Elements::of_array(&whole)?;
            let part = |position| {
                let name = index_text(&all.dimensions, all.is_fortran, position);
                Part { expression: spelled("", &name), name, object: Ok(all.at(position)) }
            };
            Page { parts: (start..all.count).take(count).map(part).collect(), elements: all.count }
        }
        (None, TypeKind::Record(record)) => {
            let (derived, mut parts) = (whole.most_derived(context), Vec::new());
            let spell =
                |name: &str| spelled("", &format!("{}{name}", if record.is_fortran() { '%' } else { '.' }));
            add_members(derived.as_ref().unwrap_or(&whole), &spell, context, &mut parts, 0);
            members(parts, start, count)
        }
        (None, TypeKind::Pointer(to))
            if !matches!(
                to.bare().kind,
                TypeKind::Void | TypeKind::Function { .. } | TypeKind::Character { .. }
            ) =>
        {
            target(&whole)
        }
        _ => members([], 0, 0),
    })
}
