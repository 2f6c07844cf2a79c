//! The layouts of libc++. Where a member has two names, version 20 has renamed it.

use anyhow::{Result, ensure};
use symbols::Type;

use super::layout::{DAMAGED, Layout, UnknownLayout, chain, tree, word_at};
use super::{View, bits};
use crate::Object;

/// The bytes before the value in a node of a list or a hash table, of a tree, and of a forward list.
const LIST_HEADER: u64 = 16;
const TREE_HEADER: u64 = 25;
const LINK_HEADER: u64 = 8;
/// What a short string has room for.
const SHORT_BYTES: u64 = 23;

pub fn view<'a>(own: &Layout<'_, 'a>) -> Result<Option<View<'a>>> {
    let context = own.context;
    Ok(Some(match own.class {
        "basic_string" => match (own.words(&[])?, own.character().size().unwrap_or(1)) {
            ([capacity, length, start], _) if capacity & 1 == 1 => own.text(start, length)?,
            ([first, ..], size) => {
                let length = first >> 1 & 0x7f;
                ensure!(length * size < SHORT_BYTES, DAMAGED);
                View::Text(own.object.part(Type::array_of(own.character(), length), size))
            }
        },
        "vector" if own.object.ty.bare_name().contains("::vector<bool,") => {
            let count = own.word(&["__size_"])?;
            ensure!(count < 1 << 50, DAMAGED);
            bits("std::vector<bool>", own.word(&["__begin_"])?, count, context)
        }
        "vector" => own.vector([
            own.word(&["__begin_"])?,
            own.word(&["__end_"])?,
            own.word(&["__end_cap_", "__cap_"])?,
        ])?,
        "valarray" => {
            let start = own.word(&["__begin_"])?;
            let count = own.word(&["__end_"])?.wrapping_sub(start) / own.element_size()?;
            own.array_items(format!("std::valarray of length {count}"), own.array(start, count)?)
        }
        "deque" => {
            let ([_, blocks], size) = (own.words(&["__map_"])?, own.element_size()?);
            own.deque(
                blocks,
                if size < 256 { 4096 / size } else { 16 },
                own.word(&["__start_"])?,
                own.word(&["__size_"])?,
            )?
        }
        "list" => {
            let [_, first] = own.words(&["__end_"])?;
            own.nodes(chain(first, 8, context), LIST_HEADER, Some(own.word(&["__size_alloc_", "__size_"])?))?
        }
        "forward_list" => own.nodes(chain(own.word(&["__before_begin_"])?, 0, context), LINK_HEADER, None)?,
        "map" | "multimap" | "set" | "multiset" => own.nodes(
            tree(own.word(&["__pair1_", "__end_node_"])?, [0, 8], context),
            TREE_HEADER,
            Some(own.word(&["__pair3_", "__size_"])?),
        )?,
        "unordered_map" | "unordered_multimap" | "unordered_set" | "unordered_multiset" => own.nodes(
            chain(own.word(&["__p1_", "__first_node_"])?, 0, context),
            LIST_HEADER,
            Some(own.word(&["__p2_", "__size_"])?),
        )?,
        "__list_iterator" | "__list_const_iterator" => own.pointer_into(&["__ptr_"], LIST_HEADER)?,
        "__tree_iterator" | "__tree_const_iterator" => own.pointer_into(&["__ptr_"], TREE_HEADER)?,
        "__hash_iterator" | "__hash_const_iterator" => {
            inside(own.part(&["__node_"])?.with_type(own.argument(0)?), &["__value_"], own)?
        }
        "__map_iterator" | "__map_const_iterator" | "__hash_map_iterator" | "__hash_map_const_iterator" => {
            inside(super::plain(own.member("__i_")?, context)?, &["__cc", "__cc_"], own)?
        }
        "unique_ptr" => own.owner(own.word(&["__ptr_"])?, None)?,
        "shared_ptr" | "weak_ptr" => {
            // Both counts are kept less one.
            let count = |address: u64| word_at(address, context).map(|count| (count as i64).wrapping_add(1));
            let block = Some(own.word(&["__cntrl_"])?).filter(|&block| block != 0);
            let counts = block.map(|block| {
                Ok::<_, anyhow::Error>((count(block.wrapping_add(8))?, count(block.wrapping_add(16))?))
            });
            own.owner(own.word(&["__ptr_"])?, counts.transpose()?)?
        }
        _ => return Ok(None),
    }))
}

/// A pointer to a part of what `pointer` points to.
fn inside<'a>(pointer: Object, names: &[&str], own: &Layout<'_, 'a>) -> Result<View<'a>> {
    let target = pointer.ty.pointee().ok_or(UnknownLayout)?.clone();
    let part =
        Layout { object: &Object::at(target, pointer.bits(own.context)? as u64), ..*own }.part(names)?;
    Ok(View::Same(Object::from_bits(Type::pointer_to(part.ty.clone()), part.place_in_memory()?.into())))
}
