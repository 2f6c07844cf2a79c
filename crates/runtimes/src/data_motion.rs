//! Evidence, apart from the record's counts, on whether data is moving into or out of a rank.
//!
//! A transfer changes a receive buffer, the MPI library's shared memory, the amount of private memory that is resident,
//! or the count of bytes read and written. Only resident pages are read, since reading others would allocate them.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use engine::Scene;
use procfs_core::FromRead;
use procfs_core::process::{Io, MMPermissions, MMapPath, MemoryMaps};

use crate::record;

const PAGE_SIZE: u64 = 4096;
/// How many pages are hashed, of the receive buffers and of the shared memory each.
const SAMPLED_PAGE_LIMIT: usize = 2048;
/// How many pages of each are tested for being resident. Larger ranges are tested in evenly spaced runs.
const TESTED_PAGE_LIMIT: u64 = 1 << 20;
const RUN_LENGTH: u64 = 512;

/// A value that stays the same while no data moves.
pub fn compute_digest(scene: &Scene) -> Result<u64> {
    let pid = scene.pid().context("the rank is not a process of this machine")?;
    let mut hasher = DefaultHasher::new();
    job::status_field(pid, "RssAnon").hash(&mut hasher);
    // A kernel may be built without these counters.
    let counters = Io::from_file(job::live_path(pid, "io")).ok();
    counters.map(|counters| (counters.rchar, counters.wchar)).hash(&mut hasher);

    let page_map = File::open(job::live_path(pid, "pagemap")).context("cannot open the rank's page map")?;
    for ranges in [record::read_receive_buffers(scene)?, list_shared_memory(pid)?] {
        let pages = list_resident_parts(&page_map, &ranges)?;
        for part in pages.iter().step_by(pages.len().div_ceil(SAMPLED_PAGE_LIMIT).max(1)) {
            let mut bytes = vec![0; (part.end - part.start) as usize];
            // The memory of a device is mapped but unreadable.
            if scene.read(part.start, &mut bytes).is_ok() {
                hasher.write(&bytes);
            }
        }
    }
    Ok(hasher.finish())
}

/// The writable shared mappings, but for those of devices.
fn list_shared_memory(pid: u32) -> Result<Vec<Range<u64>>> {
    let text = std::fs::read(job::live_path(pid, "maps"))?;
    let maps = MemoryMaps::from_read(String::from_utf8_lossy(&text).as_bytes())?;
    let mut ranges = Vec::new();
    for map in maps {
        let is_device = matches!(&map.pathname, MMapPath::Path(path) if path.starts_with("/sys") || path.starts_with("/dev") && !path.starts_with("/dev/shm"));
        if map.perms.contains(MMPermissions::SHARED | MMPermissions::WRITE) && !is_device {
            ranges.push(map.address.0..map.address.1);
        }
    }
    Ok(ranges)
}

/// The parts of `ranges` that lie in resident pages, each within one page.
fn list_resident_parts(page_map: &File, ranges: &[Range<u64>]) -> Result<Vec<Range<u64>>> {
    const PRESENT: u64 = 1 << 63;
    let page_count: u64 = ranges.iter().map(|range| (range.end - range.start) / PAGE_SIZE).sum();
    let stride = RUN_LENGTH * page_count.div_ceil(TESTED_PAGE_LIMIT).max(1);
    let mut parts = Vec::new();
    for range in ranges {
        let end_page = range.end.div_ceil(PAGE_SIZE);
        for first_page in (range.start / PAGE_SIZE..end_page).step_by(stride as usize) {
            let mut entries = vec![0u64; RUN_LENGTH.min(end_page - first_page) as usize];
            page_map.read_at(bytemuck::cast_slice_mut(&mut entries), first_page * 8)?;
            for (page, _) in (first_page..).zip(entries).filter(|(_, entry)| entry & PRESENT != 0) {
                parts.push(range.start.max(page * PAGE_SIZE)..range.end.min((page + 1) * PAGE_SIZE));
            }
        }
    }
    Ok(parts)
}
