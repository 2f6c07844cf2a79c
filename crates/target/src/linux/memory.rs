//! A process's memory, as it really is.

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;

use super::regions::Region;
use super::sys;
use crate::ThreadId;
use crate::journal::Journal;

/// A block never spans two pages, so it is readable as a whole or not at all.
const BLOCK: usize = 2048;
const PAGE_SIZE: u64 = 4096;
const CACHED_BLOCKS_LIMIT: usize = 128;

#[derive(Default)]
pub struct Memory {
    blocks: RefCell<FxHashMap<u64, Box<[u8; BLOCK]>>>,
    /// `/proc/PID/mem`, which can write to code, even while threads run.
    file: OnceCell<Option<File>>,
    protected_ranges: RefCell<Option<Vec<Range<u64>>>>,
}

impl Memory {
    /// `through` is any live thread of the process.
    pub fn read(&self, through: ThreadId, address: u64, into: &mut [u8]) -> Result<()> {
        let mut done = if into.len() > BLOCK { sys::read_memory(through, address, into) } else { 0 };
        let blocks = &mut *self.blocks.borrow_mut();
        while done < into.len() {
            let at = address.wrapping_add(done as u64);
            let (start, skip) = (at & !(BLOCK as u64 - 1), at as usize % BLOCK);
            if !blocks.contains_key(&start) {
                let mut block = Box::new([0; BLOCK]);
                if sys::read_memory(through, start, &mut block[..]) < BLOCK
                    && !self.read_protected(through, start, &mut block)
                {
                    bail!("cannot access memory at address {at:#x}");
                }
                if blocks.len() == CACHED_BLOCKS_LIMIT {
                    blocks.clear();
                }
                blocks.insert(start, block);
            }
            let count = (BLOCK - skip).min(into.len() - done);
            into[done..done + count].copy_from_slice(&blocks[&start][skip..skip + count]);
            done += count;
        }
        Ok(())
    }

    /// Reads a block of a mapping that lacks read permission, which `process_vm_readv` refuses.
    fn read_protected(&self, through: ThreadId, start: u64, block: &mut [u8; BLOCK]) -> bool {
        // Null pointers are common, and need no look at the mappings.
        if start < PAGE_SIZE {
            return false;
        }
        let mut protected_ranges = self.protected_ranges.borrow_mut();
        let ranges = protected_ranges.get_or_insert_with(|| find_protected_ranges(through));
        ranges.iter().any(|range| range.contains(&start))
            && self.open_file(through).is_some_and(|file| file.read_exact_at(block, start).is_ok())
    }

    fn open_file(&self, through: ThreadId) -> Option<&File> {
        self.file
            .get_or_init(|| File::options().read(true).write(true).open(format!("/proc/{through}/mem")).ok())
            .as_ref()
    }

    /// Writes regardless of the pages' protection. Without `/proc`, `through` must be stopped.
    pub fn write(&self, through: ThreadId, address: u64, bytes: &[u8]) -> Result<()> {
        let touched = (address & !(BLOCK as u64 - 1))..address.saturating_add(bytes.len() as u64);
        self.blocks.borrow_mut().retain(|start, _| !touched.contains(start));
        if self.open_file(through).is_some_and(|file| file.write_all_at(bytes, address).is_ok()) {
            return Ok(());
        }
        // A hardened kernel lets only ptrace write to code.
        for (at, &byte) in (address..=u64::MAX).zip(bytes) {
            let mut word = [0; 8];
            let readable = sys::read_memory(through, at & !7, &mut word) == word.len();
            word[at as usize % 8] = byte;
            if !readable || sys::poke_word(through, at & !7, u64::from_le_bytes(word)).is_err() {
                bail!("cannot access memory at address {at:#x}");
            }
        }
        Ok(())
    }

    /// As `write`, with a note of what was there.
    pub fn overwrite(&self, through: ThreadId, address: u64, code: &[u8], journal: &mut Journal) -> bool {
        let mut originals = vec![0; code.len()];
        self.read(through, address, &mut originals).is_ok() && {
            journal.record(address, &originals);
            self.write(through, address, code).is_ok()
        }
    }

    pub fn forget(&self) {
        self.blocks.borrow_mut().clear();
        self.protected_ranges.take();
    }
}

/// The mappings without read permission. Those of devices are left out, since a read may change a device's state.
fn find_protected_ranges(through: ThreadId) -> Vec<Range<u64>> {
    let Ok(maps) = std::fs::read(format!("/proc/{through}/maps")) else { return Vec::new() };
    let is_device = |name: &str| {
        name.starts_with("/dev/") && !name.starts_with("/dev/shm/") && !name.starts_with("/dev/zero")
            || name.starts_with("/sys/")
    };
    String::from_utf8_lossy(&maps)
        .lines()
        .filter_map(Region::parse)
        .filter(|region| !region.modes.starts_with('r') && !is_device(&region.name))
        .map(|region| region.range)
        .collect()
}
