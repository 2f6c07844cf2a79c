//! The layouts of libstdc++.

use anyhow::{Result, ensure};
use symbols::{Type, TypeKind};

use super::layout::{DAMAGED, Layout, chain, tree, word_at};
use super::{View, bits};

/// The bytes before the value in a node of a list, a tree and a hash table.
const LIST_HEADER: u64 = 16;
const TREE_HEADER: u64 = 32;
const LINK_HEADER: u64 = 8;

pub fn view<'a>(own: &Layout<'_, 'a>) -> Result<Option<View<'a>>> {
    let (name, context) = (own.object.ty.bare_name(), own.context);
    Ok(Some(match own.class {
        "basic_string" if name.starts_with("std::__cxx11::") => {
            let [start, length] = if name.contains("pmr::") {
                [own.word(&["_M_p"])?, own.word(&["_M_string_length"])?]
            } else {
                own.words(&[])?
            };
            own.text(start, length)?
        }
        // The strings of the old ABI keep their length before their characters.
        "basic_string" => own.text(own.word(&[])?, word_at(own.word(&[])?.wrapping_sub(24), context)?)?,
        "vector" if name.contains("::vector<bool,") => {
            let ([start], [end, offset]) = (own.words(&["_M_start"])?, own.words(&["_M_finish"])?);
            ensure!(start <= end && (offset as u32) < 64 && end - start < 1 << 47, DAMAGED);
            bits("std::vector<bool>", start, (end - start) * 8 + u64::from(offset as u32), context)
        }
        "vector" => own.vector([
            own.word(&["_M_start"])?,
            own.word(&["_M_finish"])?,
            own.word(&["_M_end_of_storage"])?,
        ])?,
        "valarray" => {
            let count = own.word(&["_M_size"])?;
            own.array_items(
                format!("std::valarray of length {count}"),
                own.array(own.word(&["_M_data"])?, count)?,
            )
        }
        "deque" => {
            let ([first, first_block, _, first_slot], [last, last_block, _, last_slot]) =
                (own.words(&["_M_start"])?, own.words(&["_M_finish"])?);
            let size = own.element_size()?;
            let (per_block, skip) = ((512 / size).max(1), first.wrapping_sub(first_block) / size);
            let whole = (last_slot.wrapping_sub(first_slot) / 8).wrapping_mul(per_block);
            own.deque(
                first_slot,
                per_block,
                skip,
                whole.wrapping_add(last.wrapping_sub(last_block) / size).wrapping_sub(skip),
            )?
        }
        "list" => {
            own.nodes(chain(own.word(&["_M_node"])?, 0, context), LIST_HEADER, Some(own.word(&["_M_size"])?))?
        }
        "forward_list" => own.nodes(chain(own.word(&["_M_head"])?, 0, context), LINK_HEADER, None)?,
        "map" | "multimap" | "set" | "multiset" => {
            let [_, root] = own.words(&["_M_header"])?;
            own.nodes(tree(root, [16, 24], context), TREE_HEADER, Some(own.word(&["_M_node_count"])?))?
        }
        "unordered_map" | "unordered_multimap" | "unordered_set" | "unordered_multiset" => own.nodes(
            chain(own.word(&["_M_before_begin"])?, 0, context),
            LINK_HEADER,
            Some(own.word(&["_M_element_count"])?),
        )?,
        "unique_ptr" => {
            // The other element of its tuple is the deleter.
            let is_data = |ty: &Type| {
                ty.pointee().is_some_and(|target| !matches!(target.bare().kind, TypeKind::Function { .. }))
            };
            own.owner(
                own.part_where(|name, ty| name == "_M_head_impl" && is_data(ty))?.bits(context)? as u64,
                None,
            )?
        }
        "shared_ptr" | "weak_ptr" => {
            let counts = Some(own.word(&["_M_pi"])?)
                .filter(|&block| block != 0)
                .map(|block| word_at(block.wrapping_add(8), context))
                .transpose()?;
            own.owner(own.word(&["_M_ptr"])?, counts.map(|both| ((both as i32).into(), both as i64 >> 32)))?
        }
        "_List_iterator" | "_List_const_iterator" => own.pointer_into(&["_M_node"], LIST_HEADER)?,
        "_Rb_tree_iterator" | "_Rb_tree_const_iterator" => own.pointer_into(&["_M_node"], TREE_HEADER)?,
        "_Node_iterator" | "_Node_const_iterator" => own.pointer_into(&["_M_cur"], LINK_HEADER)?,
        _ => return Ok(None),
    }))
}
