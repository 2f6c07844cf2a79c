//! A remote process's memory, in blocks that are kept until it runs.

use anyhow::{Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::Stub;

const LARGEST_BLOCK: usize = 2048;
const CACHED_BLOCKS_LIMIT: usize = 512;

#[derive(Default)]
pub struct Memory {
    /// One that cannot be read is empty.
    blocks: FxHashMap<u64, Vec<u8>>,
}

impl Stub {
    /// A block never spans two pages, so it is readable as a whole or not at all.
    fn block_size(&self) -> u64 {
        1 << self.capacity.min(LARGEST_BLOCK).ilog2()
    }

    /// The start of the block that has `address`, and the request for it.
    pub(super) fn block_at(&self, address: u64) -> (u64, String) {
        let start = address & !(self.block_size() - 1);
        (start, format!("m{start:x},{:x}", self.block_size()))
    }

    pub(super) fn write_memory(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        let size = self.capacity - 32;
        for (index, part) in bytes.chunks(size).enumerate() {
            let at = address.wrapping_add((index * size) as u64);
            let answer = self.link.ask(&format!("M{at:x},{:x}:{}", part.len(), hex::encode(part)))?;
            ensure!(answer == b"OK", "cannot write to memory at address {at:#x}");
        }
        Ok(())
    }
}

impl Memory {
    pub fn forget(&mut self) {
        self.blocks.clear();
    }

    pub fn keep(&mut self, start: u64, answer: &[u8]) {
        self.blocks.insert(start, hex::decode(answer).unwrap_or_default());
    }

    pub fn read(&mut self, stub: &mut Stub, address: u64, into: &mut [u8]) -> Result<()> {
        let (size, mut done) = (stub.block_size(), 0);
        while done < into.len() {
            let at = address.wrapping_add(done as u64);
            let (start, skip) = (at & !(size - 1), (at % size) as usize);
            if !self.blocks.contains_key(&start) {
                if self.blocks.len() > CACHED_BLOCKS_LIMIT {
                    self.forget();
                }
                let count =
                    ((skip + into.len() - done) as u64).div_ceil(size).min(super::link::WINDOW as u64);
                let (starts, requests): (Vec<_>, Vec<_>) =
                    (0..count).map(|index| stub.block_at(start.wrapping_add(index * size))).unzip();
                starts
                    .into_iter()
                    .zip(stub.link.ask_all(&requests)?)
                    .for_each(|(start, own)| self.keep(start, &own));
            }
            let Some(rest @ [_, ..]) = self.blocks[&start].get(skip..) else {
                bail!("cannot access memory at address {at:#x}")
            };
            let count = rest.len().min(into.len() - done);
            into[done..done + count].copy_from_slice(&rest[..count]);
            done += count;
        }
        Ok(())
    }
}
