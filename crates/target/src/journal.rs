//! Every byte that pardb has changed in a process for its own ends, so that it can be hidden and undone.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Journal {
    originals: BTreeMap<u64, u8>,
    /// Bytes that were put back. A thread may have met the change before that, and not have told yet.
    restored: FxHashMap<u64, u8>,
}

impl Journal {
    pub fn is_empty(&self) -> bool {
        self.originals.is_empty() && self.restored.is_empty()
    }

    /// Notes what lay at `address` before a change. An earlier note stands.
    pub fn record(&mut self, address: u64, originals: &[u8]) {
        for (address, &byte) in (address..).zip(originals) {
            self.originals.entry(address).or_insert(byte);
        }
    }

    /// Ends the change at `address`, and gives the byte to put back.
    pub fn take(&mut self, address: u64) -> Option<u8> {
        let byte = self.originals.remove(&address)?;
        self.restored.insert(address, byte);
        Some(byte)
    }

    pub fn is_changed(&self, address: u64) -> bool {
        self.originals.contains_key(&address)
    }

    /// The original of a byte whose change was ended lately.
    pub fn lately_restored(&self, address: u64) -> Option<u8> {
        self.restored.get(&address).copied()
    }

    /// To be called when no thread can have anything left to tell.
    pub fn settle(&mut self) {
        self.restored.clear();
    }

    pub fn forget(&mut self, is_gone: &dyn Fn(u64) -> bool) {
        self.originals.retain(|&address, _| !is_gone(address));
        self.restored.retain(|&address, _| !is_gone(address));
    }

    pub fn changes(&self) -> impl Iterator<Item = (u64, u8)> + '_ {
        self.originals.iter().map(|(&address, &byte)| (address, byte))
    }

    /// The changes that a copy of the process, made a moment ago, may hold.
    pub fn recent_changes(&self) -> impl Iterator<Item = (u64, u8)> + '_ {
        self.changes().chain(self.restored.iter().map(|(&address, &byte)| (address, byte)))
    }

    /// Makes bytes that were read from `address` look untouched.
    pub fn hide(&self, address: u64, bytes: &mut [u8]) {
        for (at, &original) in self.originals.range(address..address.saturating_add(bytes.len() as u64)) {
            bytes[(at - address) as usize] = original;
        }
    }
}
