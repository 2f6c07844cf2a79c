//! Values as they are read from ranks, and how those of different ranks merge.

use std::borrow::Cow;
use std::fmt::{self, Write};

use ranks::{Groups, RankSet};
use serde::{Deserialize, Serialize};

/// No rank makes a deeper value, and a message with one could overflow the stack.
const DEPTH_LIMIT: u32 = 200;

fn nested<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    thread_local!(static DEPTH: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });
    let depth = DEPTH.replace(DEPTH.get() + 1);
    let inner = if depth < DEPTH_LIMIT {
        T::deserialize(deserializer)
    } else {
        Err(serde::de::Error::custom("too deep"))
    };
    DEPTH.set(depth);
    inner
}

/// It displays as GDB would print it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Value {
    /// A number, character, enumerator or string.
    Scalar(String),
    Pointer(Box<Pointer>),
    /// Where it refers to, and what lies there.
    Reference(#[serde(deserialize_with = "nested")] Box<(Pointer, Value)>),
    Whole(#[serde(deserialize_with = "nested")] Box<Whole>),
    Absent(Absence),
    /// What stands for the values of many ranks that were too many to send.
    Many(#[serde(deserialize_with = "nested")] Box<Many>),
}

/// Why there is no value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum Absence {
    #[error("optimized out")]
    OptimizedOut,
    /// Reading it has failed.
    #[error("error: {0}")]
    Error(String),
    /// As `not allocated`.
    #[error("{0}")]
    Other(String),
}

impl From<&str> for Absence {
    fn from(reason: &str) -> Self {
        Self::Other(reason.into())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Many {
    /// The lowest and the highest, if all are finite numbers.
    pub range: Option<[Value; 2]>,
    /// The factor of the rank and what is added, if that gives each value.
    pub line: Option<[crate::Real; 2]>,
    pub is_tainted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pointer {
    /// The type, where it is shown.
    pub cast: Option<String>,
    /// Absent where ranks that have different ones were merged.
    pub address: Option<u64>,
    /// What lies there: a symbol or a string.
    pub target: Option<String>,
    /// It is neither null nor wild, so its address is only where this rank happens to keep the thing.
    pub is_valid: bool,
}

/// A record, an array or a container.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Whole {
    /// What comes before the bracket, as `std::set with 2 elements = `.
    pub title: String,
    pub notation: Notation,
    pub items: Vec<Item>,
    pub has_more: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Item {
    /// Empty for an element, and for an anonymous member.
    pub name: String,
    pub value: Value,
    pub repeats: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Notation {
    Record,
    List,
    FortranRecord,
    FortranList,
    /// A list of lists.
    FortranColumns,
}

/// How a view wants values written.
#[derive(Clone, Copy)]
pub struct Spelling {
    pub type_name: fn(&str) -> Cow<'_, str>,
    /// Each member of a record gets a line.
    pub is_pretty: bool,
}

impl Item {
    pub fn new(name: impl Into<String>, value: Value) -> Self {
        Self { name: name.into(), value, repeats: 1 }
    }
}

impl Value {
    pub fn whole(title: impl Into<String>, notation: Notation, items: Vec<Item>, has_more: bool) -> Self {
        Self::Whole(Box::new(Whole { title: title.into(), notation, items, has_more }))
    }

    /// The number that it is, if any.
    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Scalar(text)
                if text.starts_with(|first: char| first.is_ascii_digit() || first == '-')
                    || matches!(&**text, "nan" | "inf") =>
            {
                text.parse().ok()
            }
            Self::Reference(reference) => reference.1.number(),
            _ => None,
        }
    }

    /// Whether any part of it is a NaN or an infinity.
    pub fn is_tainted(&self) -> bool {
        match self {
            Self::Scalar(text) => {
                !text.contains(['"', '\''])
                    && text
                        .split([' ', ',', '(', ')', '-'])
                        .any(|word| matches!(word, "nan" | "inf" | "nani" | "infi"))
            }
            Self::Reference(reference) => reference.1.is_tainted(),
            Self::Whole(whole) => whole.items.iter().any(|item| item.value.is_tainted()),
            Self::Many(many) => many.is_tainted,
            Self::Pointer(_) | Self::Absent(_) => false,
        }
    }

    /// Whether it stands for different values.
    pub fn is_summary(&self) -> bool {
        match self {
            Self::Whole(whole) => whole.items.iter().any(|item| item.value.is_summary()),
            other => matches!(other, Self::Many(_)),
        }
    }

    /// If all are records or arrays of one shape: one of them, and the values of each of its items.
    pub fn by_item(values: &Groups<Self>) -> Option<(&Whole, impl Iterator<Item = Groups<Self>>)> {
        fn whole(value: &Value) -> Option<&Whole> {
            if let Value::Whole(whole) = value { Some(whole) } else { None }
        }
        let first = whole(values.iter().next()?.1)?;
        let is_alike = |own: &Whole| {
            (&own.title, own.has_more, own.items.len()) == (&first.title, first.has_more, first.items.len())
                && own
                    .items
                    .iter()
                    .zip(&first.items)
                    .all(|(a, b)| (&a.name, a.repeats) == (&b.name, b.repeats))
        };
        values.iter().all(|(_, value)| whole(value).is_some_and(is_alike)).then_some(())?;
        let item = move |index: usize| {
            Self::merge_by_meaning(values.select(|value| Some(whole(value)?.items[index].value.clone())))
        };
        Some((first, (0..first.items.len()).map(item)))
    }

    /// One value for all. Each part that differs is what `sum_up` makes of it.
    pub fn outline(values: &Groups<Self>, sum_up: &impl Fn(&Groups<Self>) -> Self) -> Self {
        match (values.iter().next().filter(|_| values.len() == 1), Self::by_item(values)) {
            (Some((_, only)), _) => only.clone(),
            (_, Some((first, parts))) => {
                let item = |(item, own): (&Item, _)| Item {
                    value: Self::outline(&own, sum_up),
                    name: item.name.clone(),
                    repeats: item.repeats,
                };
                Self::whole(
                    &*first.title,
                    first.notation,
                    first.items.iter().zip(parts).map(item).collect(),
                    first.has_more,
                )
            }
            _ => sum_up(values),
        }
    }

    fn visit_pointers(&mut self, visit: &mut impl FnMut(&mut Pointer)) {
        match self {
            Self::Pointer(pointer) => visit(pointer),
            Self::Reference(reference) => {
                visit(&mut reference.0);
                reference.1.visit_pointers(visit);
            }
            Self::Whole(whole) => whole.items.iter_mut().for_each(|item| item.value.visit_pointers(visit)),
            Self::Scalar(_) | Self::Absent(_) | Self::Many(_) => {}
        }
    }

    /// Takes out the addresses that are no part of its meaning, and gives them.
    pub fn take_addresses(&mut self) -> Vec<Option<u64>> {
        let mut taken = Vec::new();
        self.visit_pointers(&mut |pointer| taken.extend(pointer.is_valid.then(|| pointer.address.take())));
        taken
    }

    /// Joins the values that differ only in where each rank keeps things. An address stays if it is the same in all.
    pub fn merge_by_meaning(values: impl IntoIterator<Item = (RankSet, Self)>) -> Groups<Self> {
        let mut merged = std::collections::BTreeMap::<Self, (RankSet, Vec<Option<u64>>)>::new();
        for (ranks, mut value) in values {
            let own = value.take_addresses();
            let (all, shared) = merged.entry(value).or_insert_with(|| (RankSet::default(), own.clone()));
            all.add(&ranks);
            shared.iter_mut().zip(own).for_each(|(shared, own)| *shared = own.filter(|_| own == *shared));
        }
        let restore = |(mut value, (ranks, addresses)): (Self, (RankSet, Vec<Option<u64>>))| {
            let mut addresses = addresses.into_iter();
            value.visit_pointers(&mut |pointer| {
                if pointer.is_valid {
                    pointer.address = addresses.next().flatten();
                }
            });
            (ranks, value)
        };
        merged.into_iter().map(restore).collect()
    }

    pub fn write(&self, out: &mut impl Write, spelling: Spelling, depth: usize) -> fmt::Result {
        match self {
            Self::Scalar(text) => out.write_str(text),
            Self::Pointer(pointer) => pointer.write(out, spelling, ""),
            Self::Reference(reference) => {
                reference.0.write(out, spelling, "@")?;
                out.write_str(": ").and_then(|()| reference.1.write(out, spelling, depth))
            }
            Self::Whole(whole) => whole.write(out, spelling, depth),
            Self::Absent(why) => write!(out, "<{why}>"),
            Self::Many(many) => match &many.range {
                Some([low, high]) => write!(out, "<between {low} and {high}>"),
                None if many.is_tainted => out.write_str("<differs, with NaN or infinity>"),
                None => out.write_str("<differs>"),
            },
        }
    }
}

impl Pointer {
    fn write(&self, out: &mut impl Write, spelling: Spelling, mark: &str) -> fmt::Result {
        self.cast.iter().try_for_each(|name| write!(out, "({}) ", (spelling.type_name)(name)))?;
        match self.address {
            Some(address) => write!(out, "{mark}{address:#x}"),
            None => write!(out, "{mark}0x..."),
        }?;
        self.target.iter().try_for_each(|target| write!(out, " {target}"))
    }
}

impl Whole {
    fn write(&self, out: &mut impl Write, spelling: Spelling, depth: usize) -> fmt::Result {
        if self.items.is_empty() && !self.has_more && self.title.ends_with(" = ") {
            return out.write_str(&(spelling.type_name)(self.title.trim_end_matches(" = ")));
        }
        let [open, comma, close] = match self.notation {
            Notation::Record if self.items.is_empty() && !self.has_more => ["{<No data fields>", "", "}"],
            Notation::Record | Notation::List => ["{", ", ", "}"],
            Notation::FortranRecord => ["( ", ", ", " )"],
            Notation::FortranList => ["(", ", ", ")"],
            Notation::FortranColumns => ["(", " ", ")"],
        };
        let has_lines = spelling.is_pretty
            && !self.items.is_empty()
            && matches!(self.notation, Notation::Record | Notation::FortranRecord);
        let gap = |text: &'static str, depth: usize| -> Cow<str> {
            if has_lines { format!("{}\n{}", text.trim(), "  ".repeat(depth)).into() } else { text.into() }
        };
        write!(out, "{}{}", (spelling.type_name)(&self.title), gap(open, depth + 1))?;
        for (index, Item { name, value, repeats }) in self.items.iter().enumerate() {
            out.write_str(&if index == 0 { "".into() } else { gap(comma, depth + 1) })?;
            // A base class goes by its type.
            match name.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')) {
                Some(base) => write!(out, "<{}> = ", (spelling.type_name)(base))?,
                None if name.is_empty() => {}
                None => write!(out, "{name} = ")?,
            }
            value.write(out, spelling, depth + usize::from(has_lines))?;
            if *repeats > 1 {
                write!(out, " <repeats {repeats} times>")?;
            }
        }
        let more = match (self.has_more, self.notation) {
            (false, _) => "",
            (true, Notation::FortranList) if !self.items.is_empty() => ", ...",
            (true, Notation::FortranColumns) if !self.items.is_empty() => " ...",
            _ => "...",
        };
        write!(out, "{more}{}{}", gap("", depth), if has_lines { close.trim() } else { close })
    }
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(out, Spelling { type_name: |name| name.into(), is_pretty: false }, 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(address: u64, is_valid: bool, weight: u64) -> Value {
        let next =
            Value::Pointer(Box::new(Pointer { cast: None, address: Some(address), target: None, is_valid }));
        Value::whole(
            "",
            Notation::Record,
            vec![Item::new("next", next), Item::new("weight", Value::Scalar(weight.to_string()))],
            false,
        )
    }

    #[test]
    fn only_valid_addresses_merge_and_in_any_order() {
        let values = [
            node(16, true, 1),
            node(32, true, 1),
            node(0, false, 1),
            node(8, false, 1),
            node(48, true, 2),
            node(48, true, 2),
        ];
        let all: Vec<_> = (0..).map(RankSet::one).zip(values).collect();
        let merged = Value::merge_by_meaning(all.clone());
        let texts: Vec<_> =
            merged.by_rank().iter().map(|(ranks, value)| format!("{ranks} {value}")).collect();
        assert_eq!(
            texts,
            [
                "0-1 {next = 0x..., weight = 1}",
                "2 {next = 0x0, weight = 1}",
                "3 {next = 0x8, weight = 1}",
                "4-5 {next = 0x30, weight = 2}"
            ]
        );
        for cut in 0..all.len() {
            let halves = [&all[cut..], &all[..cut]].map(|half| Value::merge_by_meaning(half.to_vec()));
            assert_eq!(Value::merge_by_meaning(halves.into_iter().flatten()), merged);
        }
    }
}
