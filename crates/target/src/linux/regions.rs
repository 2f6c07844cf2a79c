//! Which addresses of a process are in use, and which are free.

use std::ops::Range;

use anyhow::{Context, Result};
use procfs_core::FromRead;
use procfs_core::process::Stat;

use super::process::Traced;

/// Below this, a null pointer with an offset should still fault.
const LOWEST_MAPPING: u64 = 1 << 20;
/// What is left free for the heap to grow into. Beyond it, `malloc` goes on elsewhere.
const HEAP_ROOM: u64 = 128 << 20;

/// A line of `/proc/PID/maps`.
pub struct Region {
    pub range: Range<u64>,
    /// As `r-xp`.
    pub modes: String,
    pub offset: u64,
    pub name: String,
}

impl Region {
    pub fn parse(line: &str) -> Option<Self> {
        let (hex, mut fields) = (|text| u64::from_str_radix(text, 16).ok(), line.splitn(6, ' '));
        let ((start, end), modes, offset) =
            (fields.next()?.split_once('-')?, fields.next()?.into(), hex(fields.next()?)?);
        let name = fields.nth(2).unwrap_or_default().trim_start().into();
        Some(Self { range: hex(start)?..hex(end)?, modes, offset, name })
    }
}

impl Traced {
    pub(super) fn regions(&self) -> Result<Vec<Region>> {
        let maps = std::fs::read(self.proc_path("maps"))?;
        Ok(String::from_utf8_lossy(&maps).lines().filter_map(Region::parse).collect())
    }

    /// The ranges, in order, where a mapping is in the way of neither the heap nor the stack.
    pub(super) fn free_ranges(&self) -> Result<Vec<Range<u64>>> {
        let heap = Stat::from_file(self.proc_path("stat"))?.start_brk.context("the heap cannot be found")?;
        let regions = self.regions()?;
        let end_of_heap = regions.iter().rfind(|own| own.name == "[heap]").map_or(heap, |own| own.range.end);
        let below_stack = regions.into_iter().take_while(|own| own.name != "[stack]").map(|own| own.range);
        let mut taken = Vec::from_iter(below_stack.chain(std::iter::once(heap..end_of_heap + HEAP_ROOM)));
        taken.sort_by_key(|own| own.start);
        let mut start = LOWEST_MAPPING;
        let before = |own: Range<u64>| {
            let free = start..own.start;
            start = start.max(own.end);
            free
        };
        Ok(taken.into_iter().map(before).filter(|free| !free.is_empty()).collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]

        #[test]
        fn a_name_may_hold_anything_and_a_line_may_end_anywhere(name in "(/[ -~é]{0,30})?", start: u32, cut in 0..60usize) {
            let line = format!("{start:x}-ffffffffff600000 r-xp 00001000 fe:00 77      {name}");
            let region = Region::parse(&line).unwrap();
            prop_assert_eq!((region.range.start, region.offset, region.name), (start.into(), 0x1000, name));
            let part = Region::parse(&String::from_iter(line.chars().take(cut)));
            prop_assert!(part.is_none_or(|own| own.range == region.range));
        }
    }
}
