//! Where a thread has the thread-local variables of a module, by the layouts that glibc publishes for debuggers.

use anyhow::{Context, Result};
use symbols::Absent;

use crate::loaded::Mapped;
use crate::space::Space;

/// The size of an entry in a thread's table of blocks, and in the loader's table of modules.
const ENTRY_SIZE: u64 = 16;
const LIST_LIMIT: usize = 1000;

/// The offset of a field, which glibc gives as the last of three numbers.
fn field(space: Space, name: &str) -> Option<u64> {
    let libraries = space
        .modules_where(|_, object| object.name.contains("/libc.so") || object.name.contains("/libpthread"));
    let (code, symbol) = { libraries }
        .find_map(|code| Some((code, code.module.symbols_named(&format!("_thread_db_{name}")).first()?)))?;
    Some(u32::from_le_bytes(code.module.bytes_at(symbol.address).get(8..12)?.try_into().ok()?).into())
}

/// The loader's count of changes when the module was loaded. A thread that has not caught up has stale entries.
fn generation(space: Space, mut id: u64) -> Option<u64> {
    let loader = space.modules().find(|&code| space.loaded.is_loader(code))?;
    let globals = loader.in_process(loader.module.export("_rtld_global")?.address);
    let mut list = space.word(globals + field(space, "rtld_global__dl_tls_dtv_slotinfo_list")?)?;
    for _ in 0..LIST_LIMIT {
        match id.checked_sub(space.word(list)?) {
            Some(rest) => (id, list) = (rest, space.word(list.wrapping_add(8))?),
            None => return space.word(list.wrapping_add(id.wrapping_add(1).wrapping_mul(ENTRY_SIZE))),
        }
    }
    None
}

pub fn block(space: Space, code: Mapped, thread_pointer: u64) -> Result<u64> {
    // On x86-64 the blocks lie below the thread pointer. On AArch64 they lie above it, after two words.
    let is_above = space.target.architecture() == target::Architecture::Aarch64;
    let at = |offset| {
        if is_above { thread_pointer.wrapping_add(offset) } else { thread_pointer.wrapping_sub(offset) }
    };
    if Some(code) == space.loaded.program() {
        let (size, alignment) =
            code.module.thread_local_block().context("the program has no thread-local variables")?;
        return Ok(at(if is_above { alignment.max(16) } else { size }));
    }
    let node = space
        .loaded
        .objects()
        .iter()
        .find(|object| space.open(object).as_ref() == Ok(&code))
        .map(|object| object.node);
    let read = |name| space.word(node?.wrapping_add(field(space, name)?));
    let (offset, id) = read("link_map_l_tls_offset")
        .zip(read("link_map_l_tls_modid"))
        .context("this C library does not say where thread-local variables are")?;
    if offset as i64 > 0 {
        return Ok(at(offset));
    }
    // A library that was loaded later gets its block when a thread first uses it.
    let allocated = || {
        let table = space.word(thread_pointer.wrapping_add(if is_above { 0 } else { 8 }))?;
        let is_current = id <= space.word(table.wrapping_sub(ENTRY_SIZE))?
            && generation(space, id).is_none_or(|since| space.word(table) >= Some(since));
        space
            .word(table.wrapping_add(id.wrapping_mul(ENTRY_SIZE)))
            .filter(|&block| is_current && block != 0 && block != u64::MAX)
    };
    Ok(allocated().ok_or(Absent("not allocated"))?)
}

/// The value of a key of `pthread_key_create`.
pub fn specific(space: Space, thread_pointer: u64, key: u32) -> Option<u64> {
    const KEYS_PER_BLOCK: u64 = 32;
    let (blocks, key) = (thread_pointer.wrapping_add(field(space, "pthread_specific")?), u64::from(key));
    let block = space.word(blocks.wrapping_add(key / KEYS_PER_BLOCK * 8))?;
    // A sequence number comes before each value.
    space.word(block.wrapping_add(key % KEYS_PER_BLOCK * ENTRY_SIZE + 8))
}
