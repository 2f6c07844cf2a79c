//! Finds the parts of a library's class, and walks its nodes. Nothing that it reads is trusted.

use std::collections::VecDeque;

use anyhow::{Result, bail, ensure};
use symbols::{Type, TypeKind, TypeRef};

use super::{Items, Source, View};
use crate::{Builtin, Context, Object, type_name};

pub const DAMAGED: &str = "the object is not initialised yet, or damaged";
/// No process has more memory than this.
const ADDRESS_SPACE: u64 = 1 << 47;
/// The most nodes that are walked.
const WALK_LIMIT: usize = 20_000_000;
/// A balanced tree that fits in memory is less deep than this.
const TREE_DEPTH_LIMIT: u32 = 96;
const SEARCH_LIMIT: usize = 500;

#[derive(Debug)]
pub struct UnknownLayout;

impl std::fmt::Display for UnknownLayout {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("the class has a layout that pardb does not know")
    }
}

impl std::error::Error for UnknownLayout {}

#[derive(Clone, Copy)]
pub struct Layout<'o, 'a> {
    pub object: &'o Object,
    /// As `vector`.
    pub class: &'o str,
    pub context: &'a dyn Context,
}

pub fn word_at(address: u64, context: &dyn Context) -> Result<u64> {
    let mut bytes = [0; 8];
    context.read(address, &mut bytes).map(|()| u64::from_le_bytes(bytes))
}

/// It ends after the first error, and with one at the limit.
pub fn walk<'a>(items: impl Iterator<Item = Result<Object>> + 'a) -> Source<'a> {
    let limited = items.enumerate().map(|(index, item)| {
        if index < WALK_LIMIT {
            item
        } else {
            bail!("the container is above the limit of {WALK_LIMIT} nodes")
        }
    });
    let mut has_failed = false;
    Source::Walk(Box::new(limited.take_while(move |item| !std::mem::replace(&mut has_failed, item.is_err()))))
}

/// The nodes of a list, each of which has the next one's address at `link`. It ends at a null one.
pub fn chain(first: u64, link: u64, context: &dyn Context) -> impl Iterator<Item = Result<u64>> {
    // Brent's way to find a cycle: a node is remembered after every power of two.
    let (mut previous, mut remembered, mut steps) = (None, 0, 0u64);
    std::iter::from_fn(move || {
        let node = previous.map_or(Ok(first), |node: u64| word_at(node.wrapping_add(link), context));
        let Ok(node @ 1..) = node else { return node.err().map(Err) };
        let is_again = node == remembered;
        (previous, steps) = (Some(node), steps + 1);
        remembered = if steps.is_power_of_two() { node } else { remembered };
        Some(if is_again { Err(anyhow::anyhow!("the list runs in a circle")) } else { Ok(node) })
    })
}

/// The nodes of a binary tree, in order.
pub fn tree(root: u64, [left, right]: [u64; 2], context: &dyn Context) -> impl Iterator<Item = Result<u64>> {
    let (mut above, mut next) = (Vec::new(), (root, 0));
    let mut advance = move || {
        while let (node @ 1.., depth) = next {
            ensure!(depth < TREE_DEPTH_LIMIT, DAMAGED);
            above.push(next);
            next = (word_at(node.wrapping_add(left), context)?, depth + 1);
        }
        let Some((node, depth)) = above.pop() else { return Ok(None) };
        next = (word_at(node.wrapping_add(right), context)?, depth + 1);
        Ok(Some(node))
    };
    std::iter::from_fn(move || advance().transpose())
}

impl<'a> Layout<'_, 'a> {
    /// The least deeply nested member that has one of these names.
    pub fn part(&self, names: &[&str]) -> Result<Object> {
        self.part_where(|name, _| names.contains(&name))
    }

    pub fn part_where(&self, wanted: impl Fn(&str, &Type) -> bool) -> Result<Object> {
        let mut pending = VecDeque::from([(&self.object.ty, 0)]);
        for _ in 0..SEARCH_LIMIT {
            let Some((outer, start)) = pending.pop_front() else { break };
            for member in outer.as_record().and_then(|record| record.members()).unwrap_or_default() {
                let offset = member.offset_bits.ok_or(UnknownLayout)? / 8 + start;
                if member.name.is_some_and(|name| wanted(name, &member.ty)) {
                    return Ok(self.object.part(member.ty.clone(), offset));
                }
                pending.push_back((&member.ty, offset));
            }
        }
        bail!(UnknownLayout)
    }

    pub fn member(&self, name: &str) -> Result<Object> {
        Ok(self.object.find_member(name, self.context)?.ok_or(UnknownLayout)?)
    }

    /// The first words of a part.
    pub fn words<const N: usize>(&self, names: &[&str]) -> Result<[u64; N]> {
        let part = if names.is_empty() { self.object.clone() } else { self.part(names)? };
        let mut words = [[0; 8]; N];
        part.read(self.context, 0, words.as_flattened_mut())?;
        Ok(words.map(u64::from_le_bytes))
    }

    pub fn word(&self, names: &[&str]) -> Result<u64> {
        self.words(names).map(|[word]| word)
    }

    pub fn argument(&self, index: usize) -> Result<TypeRef> {
        Ok(self
            .object
            .ty
            .as_record()
            .and_then(|record| record.template_argument(index))
            .ok_or(UnknownLayout)?)
    }

    /// An iterator, as a pointer to the value in its node.
    pub fn pointer_into(&self, node: &[&str], header: u64) -> Result<View<'a>> {
        // GCC leaves out the arguments of a template that was first only declared.
        let by_name = || {
            let argument = self.object.ty.bare_name().split_once('<')?.1.strip_suffix('>')?;
            let null =
                crate::evaluate(&crate::parse(&format!("({argument} *)0"), self.context).ok()?, self.context)
                    .ok()?;
            null.ty.pointee().cloned()
        };
        let ty = self.argument(0).or_else(|error| by_name().ok_or(error))?;
        let address = self.word(node)?.wrapping_add(header.next_multiple_of(ty.alignment()));
        Ok(View::Same(Object::from_bits(Type::pointer_to(ty), address.into())))
    }

    pub fn element_size(&self) -> Result<u64> {
        let ty = self.argument(0)?;
        ty.size()
            .filter(|&size| size > 0)
            .ok_or_else(|| anyhow::anyhow!("the debug information does not describe {}", type_name(&ty)))
    }

    /// Of a string, whose class may be only declared.
    pub fn character(&self) -> TypeRef {
        let name = self.object.ty.bare_name().split(['<', ',', '>']).nth(1).unwrap_or_default();
        let wide =
            [("wchar_t", 4), ("char32_t", 4), ("char16_t", 2)].into_iter().find(|known| known.0 == name);
        wide.map_or(Builtin::Char.ty(), |(name, size)| {
            Type::new(Some(name), Some(size), TypeKind::Character { signed: false })
        })
    }

    pub fn text(&self, start: u64, length: u64) -> Result<View<'a>> {
        ensure!(length < ADDRESS_SPACE, DAMAGED);
        Ok(View::Text(Object::at(Type::array_of(self.character(), length), start)))
    }

    pub fn array(&self, start: u64, count: u64) -> Result<Object> {
        ensure!(count < ADDRESS_SPACE / self.element_size()?, DAMAGED);
        Ok(Object::at(Type::array_of(self.argument(0)?, count), start))
    }

    pub fn array_items(&self, title: String, array: Object) -> View<'a> {
        let count = array.ty.as_array().and_then(|array| array.count).unwrap_or(0);
        View::Items(Items { title, count, source: Source::Array(array), mapped: None })
    }

    pub fn vector(&self, [start, end, limit]: [u64; 3]) -> Result<View<'a>> {
        let size = self.element_size()?;
        ensure!(
            start <= end && end <= limit && (end - start) % size == 0 && (start != 0 || limit == 0),
            DAMAGED
        );
        let (count, capacity) = ((end - start) / size, (limit - start) / size);
        Ok(self.array_items(
            format!("std::vector of length {count}, capacity {capacity}"),
            self.array(start, count)?,
        ))
    }

    /// `skip` elements come before the first, and `blocks` is the address of the table of blocks.
    pub fn deque(&self, blocks: u64, per_block: u64, skip: u64, count: u64) -> Result<View<'a>> {
        let (size, context) = (self.element_size()?, self.context);
        let place = move |index: u64| {
            let index = index.wrapping_add(skip);
            Ok(word_at(blocks.wrapping_add((index / per_block).wrapping_mul(8)), context)?
                .wrapping_add(index % per_block * size))
        };
        self.nodes((0..count).map(place), 0, Some(count))
    }

    /// A container whose nodes have their values after `header` bytes. With no count, they are counted.
    pub fn nodes(
        &self,
        nodes: impl Iterator<Item = Result<u64>> + 'a,
        header: u64,
        count: Option<u64>,
    ) -> Result<View<'a>> {
        ensure!(count < Some(ADDRESS_SPACE), DAMAGED);
        let key = self.argument(0)?;
        let mapped = self.class.ends_with("map").then(|| self.argument(1)).transpose()?;
        let offset =
            header.next_multiple_of(key.alignment().max(mapped.as_ref().map_or(1, |ty| ty.alignment())));
        let mapped = mapped
            .map(|ty| Ok::<_, anyhow::Error>((self.element_size()?.next_multiple_of(ty.alignment()), ty)))
            .transpose()?;
        let items = nodes.map(move |node| Ok(Object::at(key.clone(), node?.wrapping_add(offset))));
        let (count, source) = match count {
            // A walk that ends too soon ends in an error.
            Some(count) => {
                (count, walk(items.chain([()].into_iter().map(|()| bail!(DAMAGED))).take(count as usize)))
            }
            None => {
                let all: Vec<_> = Items { title: String::new(), count: 0, source: walk(items), mapped: None }
                    .walk()
                    .collect::<Result<_>>()?;
                (all.len() as u64, walk(all.into_iter().map(Ok)))
            }
        };
        let title = format!("std::{} with {count} element{}", self.class, if count == 1 { "" } else { "s" });
        Ok(View::Items(Items { title, count, source, mapped: mapped.map(|(offset, ty)| (ty, offset)) }))
    }

    /// `counts` are those of the owners and of the weak pointers.
    pub fn owner(&self, address: u64, counts: Option<(i64, i64)>) -> Result<View<'a>> {
        let own = self.argument(0)?;
        let pointer = Object::from_bits(
            Type::pointer_to(own.as_array().map_or(&own, |array| &array.element).clone()),
            address.into(),
        );
        let state = match counts {
            None if self.class == "unique_ptr" => String::new(),
            None => " (empty)".into(),
            Some((0, weak)) => format!(" (expired, weak count {weak})"),
            Some((owners, weak)) => format!(" (use count {owners}, weak count {})", weak.wrapping_sub(1)),
        };
        let is_alive = address != 0
            && counts.is_none_or(|counts| counts.0 > 0)
            && !matches!(own.bare().kind, TypeKind::Void);
        let use_count = (self.class != "unique_ptr").then(|| counts.map_or(0, |counts| counts.0));
        Ok(View::Owner {
            title: format!("std::{}<{}>{state}", self.class, type_name(&own)),
            pointer,
            is_alive,
            use_count,
        })
    }
}
