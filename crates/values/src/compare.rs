//! Takes variables apart for `diff`. An array gives digests of its stretches, and only those that differ between ranks
//! are opened in a later round, so that no rank has to send all of it.

use std::hash::Hash;
use std::ops::Range;

use anyhow::{Context as _, Result};
use protocol::{Part, Stretch, Value};
use symbols::{TypeKind, TypeRef};
use xxhash_rust::xxh3::Xxh3;

use crate::containers::{self, Items, Source, View};
use crate::elements::{Elements, index_text};
use crate::show::absent;
use crate::{Context, Object, Position, Style, fortran, numbers, show, text};

/// A stretch opens into this many.
const FAN: u64 = 64;
const DEPTH_LIMIT: u32 = 20;
/// How many elements that are not plain numbers are compared in one round.
const COMPOSITE_LIMIT: u64 = 500_000;
const PART_LIMIT: usize = 20_000;

const EXACT: Style = Style { format: None, elements: u32::MAX, repeats: 10, is_raw: false };

pub struct Dissection<'a> {
    context: &'a dyn Context,
    composites_left: u64,
    pub parts: Vec<Part>,
}

/// The elements of an array or a container.
enum Sequence<'a> {
    Array(Elements),
    Walk(Items<'a>),
}

/// Their ends do not depend on the array's length, so that ranks with different lengths still agree on most.
fn first_stretches(count: u64) -> impl Iterator<Item = (u64, u64)> {
    let length = |start: u64| FAN.pow(start.max(FAN).ilog(FAN));
    let starts = std::iter::successors(Some(0), move |&start: &u64| start.checked_add(length(start)));
    starts.take_while(move |&start| start < count).map(move |start| (start, length(start)))
}

/// So that `.x` or `[3]` can follow.
fn operand(path: &str) -> String {
    let mut depth = 0;
    let is_plain = path.replace("->", ".").chars().all(|next| {
        depth += i32::from("([".contains(next)) - i32::from(")]".contains(next));
        depth > 0 || next.is_alphanumeric() || "_$.%:)]".contains(next)
    });
    if is_plain { path.to_owned() } else { format!("({path})") }
}

impl<'a> Dissection<'a> {
    pub fn new(context: &'a dyn Context) -> Self {
        Self { context, composites_left: COMPOSITE_LIMIT, parts: Vec::new() }
    }

    /// A variable or an expression. If it points to a record, that is meant.
    pub fn add(&mut self, path: &str, object: Result<Object>) {
        let pointed_to = |object: &Object| {
            let target = object
                .target(
                    object
                        .ty
                        .pointee()
                        .filter(|ty| ty.as_record().is_some_and(|record| record.members().is_some()))?,
                    self.context,
                )
                .ok()?;
            (self.context.meaning_of(object).is_none() && target.read(self.context, 0, &mut [0]).is_ok())
                .then_some(target)
        };
        if let Some(target) = object.as_ref().ok().and_then(pointed_to) {
            self.record(
                &format!("{}->", operand(path)),
                &target.most_derived(self.context).unwrap_or(target),
                0,
            );
        }
        self.part(path, object, 0);
    }

    fn leaf(&mut self, path: String, value: Value) {
        if self.parts.len() < PART_LIMIT {
            self.parts.push(Part::Leaf { path, order: self.parts.len() as u32, value });
        } else if self.parts.len() == PART_LIMIT {
            self.parts.push(Part::Uncompared(format!("what follows {path}")));
        }
    }

    fn part(&mut self, path: &str, object: Result<Object>, depth: u32) {
        if let Err(error) = object.and_then(|object| self.descend(path, &object, depth + 1)) {
            self.leaf(path.into(), absent(&error));
        }
    }

    fn descend(&mut self, path: &str, given: &Object, depth: u32) -> Result<()> {
        let context = self.context;
        let follows = depth <= 1
            || !matches!(&given.ty.bare().kind, TypeKind::Association(target) if target.as_record().is_some());
        let object = if follows { given.clone().referent(context)? } else { given.clone() };
        object.check_present()?;
        // An array of `char` is as often flags or a buffer as it is a string.
        let holds_string = || {
            text::string_of(&object, context).is_ok_and(|bytes| {
                !bytes.is_empty()
                    && bytes.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
            })
        };
        let is_text = |ty: &TypeRef| {
            ty.as_array().is_some_and(|array| {
                text::character_size(&array.element).is_some()
                    && (fortran::is_text(ty) || array.element.bare_name() == "char" && holds_string())
            })
        };
        match containers::view(&object, context)? {
            _ if self.parts.len() > PART_LIMIT => {}
            _ if depth > DEPTH_LIMIT => self.parts.push(Part::Uncompared(path.into())),
            Some(View::Holder { inner: Some(inner), .. } | View::Same(inner)) => {
                self.part(path, Ok(inner), depth)
            }
            Some(View::Owner { pointer, is_alive: true, .. }) => {
                let target = crate::evaluate::dereference(pointer.clone(), context)?;
                self.part(&format!("{}.get()", operand(path)), Ok(pointer), depth);
                // A few steps more of the depth keep a graph of shared pointers from being walked many times over.
                self.part(
                    &format!("(*{path})"),
                    Ok(target.most_derived(context).unwrap_or(target)),
                    depth + 3,
                );
            }
            Some(View::Owner { pointer, .. }) => {
                self.part(&format!("{}.get()", operand(path)), Ok(pointer), depth)
            }
            Some(View::Fields { fields, .. }) => {
                for (name, field) in fields {
                    self.part(
                        &format!("{}{}{name}", operand(path), if name.starts_with('[') { "" } else { "." }),
                        Ok(field),
                        depth,
                    );
                }
            }
            Some(View::Items(_)) => self.sequence(path, &object)?,
            None if object.ty.as_array().is_some_and(|array| array.count.is_some())
                && !is_text(&object.ty) =>
            {
                self.sequence(path, &object)?
            }
            None if object.ty.as_record().is_some() && context.meaning_of(&object).is_none() => {
                let mark =
                    if object.ty.as_record().is_some_and(|record| record.is_fortran()) { "%" } else { "." };
                let is_reference = matches!(given.ty.bare().kind, TypeKind::Reference(_));
                let whole = (depth <= 1 || is_reference).then(|| object.most_derived(context)).flatten();
                self.record(
                    &(operand(path) + mark),
                    &whole.unwrap_or(object),
                    depth + 3 * u32::from(is_reference),
                );
            }
            // What lies behind the end of a string of C's is not part of it.
            None if is_text(&object.ty) && !fortran::is_text(&object.ty) => {
                self.leaf(path.into(), Value::Scalar(text::quote(&text::string_of(&object, context)?, '"')))
            }
            _ => self.leaf(
                path.into(),
                show(&object, context, Style { elements: 10_000, ..EXACT }, Position::InList)?,
            ),
        }
        Ok(())
    }

    fn record(&mut self, prefix: &str, object: &Object, depth: u32) {
        for member in object
            .ty
            .as_record()
            .and_then(|record| record.members())
            .filter(|_| depth <= DEPTH_LIMIT)
            .unwrap_or_default()
        {
            match (member.name, object.member(member, self.context)) {
                (Some(name), _) if name.starts_with('_') && prefix.ends_with('%') => {}
                (Some(name), part) => self.part(&format!("{prefix}{name}"), part, depth),
                (None, Ok(part)) => self.record(prefix, &part, depth + 1),
                (None, Err(_)) => {}
            }
        }
    }

    fn elements(&self, object: &Object) -> Result<Sequence<'a>> {
        Ok(match containers::view(object, self.context)? {
            Some(View::Items(Items { source: Source::Array(array), .. })) => {
                Sequence::Array(Elements::of_array(&array)?)
            }
            Some(View::Items(items)) => Sequence::Walk(items),
            Some(View::Holder { inner, .. }) => self.elements(&inner.context("it holds no value")?)?,
            _ => Sequence::Array(Elements::of_array(object)?),
        })
    }

    fn sequence(&mut self, path: &str, object: &Object) -> Result<()> {
        let sequence = self.elements(object)?;
        let (size, count) = match &sequence {
            Sequence::Array(elements) if elements.is_fortran => {
                let bounds: Vec<_> = elements
                    .dimensions
                    .iter()
                    .rev()
                    .map(|own| {
                        format!(
                            "{}:{}",
                            own.first,
                            own.first.wrapping_add_unsigned(own.count).wrapping_sub(1)
                        )
                    })
                    .collect();
                ((path.to_owned(), format!("bounds ({})", bounds.join(","))), elements.count)
            }
            Sequence::Array(Elements { count, .. }) if object.ty.as_array().is_some() => {
                ((path.to_owned(), format!("{count} elements")), *count)
            }
            Sequence::Array(Elements { count, .. }) | Sequence::Walk(Items { count, .. }) => {
                ((format!("{}.size()", operand(path)), count.to_string()), *count)
            }
        };
        self.leaf(size.0, Value::Scalar(size.1));
        if let Sequence::Array(elements) = &sequence {
            elements.check_end(self.context)?;
        }
        self.digests(path, sequence, first_stretches(count))
    }

    /// The stretches follow each other.
    fn digests(
        &mut self,
        path: &str,
        sequence: Sequence<'a>,
        stretches: impl Iterator<Item = (u64, u64)>,
    ) -> Result<()> {
        let (context, mut stretches, mut values) = (self.context, stretches.peekable(), Vec::new());
        let (count, number) = match &sequence {
            Sequence::Array(elements) => (
                elements.count,
                numbers::plain_number(elements, context)
                    .filter(|ty| !crate::wide::is_wide(ty) && ty.size() <= Some(16)),
            ),
            Sequence::Walk(items) => (items.count, None),
        };
        let (plain, mut each) = match (number, sequence) {
            (Some(ty), Sequence::Array(elements)) => {
                (Some((ty, elements)), Box::new(std::iter::empty()) as Entries)
            }
            (_, sequence) => (None, entries(sequence, stretches.peek().map_or(0, |first| first.0)..count)),
        };
        for (start, length) in stretches.take_while(|own| own.0 < count) {
            let (mut hasher, mut is_tainted, mut peak, range) =
                (Xxh3::new(), false, 0f64, start..start.saturating_add(length).min(count));
            if let Some((ty, elements)) = &plain {
                elements.read(range, context, &mut |bytes| {
                    hasher.update(bytes);
                    numbers::decode(ty, bytes, &mut values, context)?;
                    is_tainted |= values.iter().fold(false, |found, value| found | !value.is_finite());
                    peak = values.iter().fold(peak, |peak, value| peak.max(value.abs()));
                    Ok(())
                })?;
            } else {
                let Some(left) = self.composites_left.checked_sub(range.end - start) else {
                    self.parts.push(Part::Uncompared(format!("{path} from element {start} on")));
                    break;
                };
                self.composites_left = left;
                context.check_cancelled()?;
                for entry in each.by_ref().take((range.end - start) as usize) {
                    let Entry { key, value, .. } = entry?;
                    for object in key.iter().chain([&value]) {
                        let mut shown = show(object, context, EXACT, Position::InList)?;
                        shown.take_addresses();
                        shown.hash(&mut hasher);
                        is_tainted |= shown.is_tainted();
                    }
                }
            }
            self.parts.push(Part::Digest {
                stretch: Stretch { array: path.into(), start, length },
                hash: hasher.digest(),
                peak: peak.to_bits(),
                is_tainted,
            });
        }
        Ok(())
    }

    /// Gives smaller stretches, or else the elements.
    pub fn open(&mut self, stretch: &Stretch, array: &Object) -> Result<()> {
        let Stretch { array: path, start, length } = stretch;
        let sequence = self.elements(&array.clone().referent(self.context)?)?;
        if *length > FAN {
            return self.digests(
                path,
                sequence,
                (0..FAN).map(|index| (start + index * (length / FAN), length / FAN)),
            );
        }
        for (position, entry) in (*start..).zip(entries(sequence, *start..start + length)) {
            let Entry { index, key, value } = entry?;
            let key = key.map(|key| show(&key, self.context, EXACT, Position::InList)).transpose()?;
            let index = key.as_ref().map_or_else(&*index, |key| format!("[{key}]"));
            key.into_iter().for_each(|key| self.leaf(format!("key {position} of {path}"), key));
            self.part(&(operand(path) + &index), Ok(value), 1);
        }
        Ok(())
    }
}

struct Entry {
    index: Box<dyn Fn() -> String>,
    key: Option<Object>,
    value: Object,
}

type Entries<'a> = Box<dyn Iterator<Item = Result<Entry>> + 'a>;

fn entries(sequence: Sequence, range: Range<u64>) -> Entries {
    match sequence {
        Sequence::Array(elements) => {
            let (end, elements) = (range.end.min(elements.count), std::rc::Rc::new(elements));
            Box::new((range.start..end).map(move |position| {
                let (value, own) = (elements.at(position), elements.clone());
                Ok(Entry {
                    index: Box::new(move || index_text(&own.dimensions, own.is_fortran, position)),
                    key: None,
                    value,
                })
            }))
        }
        Sequence::Walk(items) => {
            let mapped = items.mapped.clone();
            Box::new((0..range.end).zip(items.walk()).skip(range.start as usize).map(
                move |(position, item)| {
                    let (item, index) = (item?, Box::new(move || format!("[{position}]")));
                    Ok(match &mapped {
                        Some(mapped) => {
                            Entry { index, value: containers::mapped_value(&item, mapped), key: Some(item) }
                        }
                        None => Entry { index, key: None, value: item },
                    })
                },
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_stretches_cover_an_array_once() {
        for count in [0, 1, 64, 65, 4096, 4097, 100_000_000] {
            let end = first_stretches(count).fold(0, |end, (start, length)| {
                assert_eq!(start, end);
                start + length
            });
            assert!(end >= count && first_stretches(count).count() < 300);
        }
    }
}
