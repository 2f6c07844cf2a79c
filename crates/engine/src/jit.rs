//! The lists in which JIT compilers announce their code, as GDB's manual lays them out.

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashSet;
use symbols::Module;
use target::Target;

use crate::loaded::words;

pub const DESCRIPTOR: &str = "__jit_debug_descriptor";
/// The compiler calls it after each change.
pub const ANNOUNCER: &str = "__jit_debug_register_code";

const ENTRY_LIMIT: usize = 100_000;
const SIZE_LIMIT: u64 = 1 << 30;
const REGISTER: u64 = 1;
const UNREGISTER: u64 = 2;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Entry {
    pub node: u64,
    start: u64,
    size: u64,
}

pub enum Announcement {
    Added(Entry),
    Removed(u64),
}

impl Entry {
    /// With the address of the next.
    fn at(target: &dyn Target, node: u64) -> Result<(Self, u64)> {
        let [next, _, start, size] =
            words(target, node).with_context(|| format!("its entry at {node:#x} cannot be read"))?;
        Ok((Self { node, start, size }, next))
    }

    /// The module and its bias.
    pub fn open(self, target: &dyn Target) -> Result<(&'static Module, u64)> {
        ensure!(self.size <= SIZE_LIMIT, "it claims {} bytes, which is above the limit of 1 GiB", self.size);
        target.read(self.start.wrapping_add(self.size.saturating_sub(1)), &mut [0])?;
        let mut bytes = vec![0; self.size as usize];
        target.read(self.start, &mut bytes)?;
        Module::from_compiler(bytes)
    }
}

/// The action, the entry that it is about, and the first entry.
fn header(target: &dyn Target, descriptor: u64) -> Result<[u64; 3]> {
    let [start, relevant, first] = words(target, descriptor).context("it cannot be read")?;
    ensure!(start as u32 == 1, "it has version {}, not 1", start as u32);
    Ok([start >> 32, relevant, first])
}

pub fn announcement(target: &dyn Target, descriptor: u64) -> Result<Option<Announcement>> {
    Ok(match header(target, descriptor)? {
        [REGISTER, node, _] => Some(Announcement::Added(Entry::at(target, node)?.0)),
        [UNREGISTER, node, _] => Some(Announcement::Removed(node)),
        _ => None,
    })
}

/// What comes before a damaged entry is kept.
pub fn read_list(target: &dyn Target, descriptor: u64, entries: &mut Vec<Entry>) -> Result<()> {
    let ([.., mut node], mut seen) = (header(target, descriptor)?, FxHashSet::default());
    while node != 0 {
        ensure!(seen.insert(node), "it runs in a circle");
        ensure!(seen.len() <= ENTRY_LIMIT, "it is above the limit of {ENTRY_LIMIT} objects");
        let (entry, next) = Entry::at(target, node)?;
        entries.push(entry);
        node = next;
    }
    Ok(())
}
