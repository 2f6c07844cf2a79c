//! Reads what the ranks and the launcher write.

use std::fs::File;
use std::io::Write;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use anyhow::Result;
use logging::LogError;
use protocol::Stream;
use ranks::Rank;
use rustc_hash::FxHashMap;
use rustix::event::{Timespec, epoll};
use rustix::io::Errno;

const CHUNK: usize = 64 << 10;

/// What a stopped rank wrote fits in this many reads. A child of its that writes on is not waited for.
const DRAIN_LIMIT: usize = 300;

type Deliver<'a> = dyn FnMut(Option<Rank>, Stream, Vec<u8>) + 'a;

struct Source {
    reader: OwnedFd,
    rank: Option<Rank>,
    stream: Stream,
    /// The launcher's own pipe. Some launchers take its closing for the rank's end.
    original: Option<File>,
}

pub struct Outputs {
    /// Readable when any source is.
    pub any: OwnedFd,
    sources: FxHashMap<u64, Source>,
    next_key: u64,
    /// What the ranks write is given back to their launcher, since pardb has nobody to show it to.
    pub goes_to_launcher: bool,
}

impl Outputs {
    pub fn new() -> Result<Self> {
        Ok(Self {
            any: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            sources: FxHashMap::default(),
            next_key: 0,
            goes_to_launcher: false,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

    pub fn add(
        &mut self,
        reader: OwnedFd,
        rank: Option<Rank>,
        stream: Stream,
        original: Option<OwnedFd>,
    ) -> Result<()> {
        rustix::io::ioctl_fionbio(&reader, true)?;
        epoll::add(&self.any, &reader, epoll::EventData::new_u64(self.next_key), epoll::EventFlags::IN)?;
        self.sources
            .insert(self.next_key, Source { reader, rank, stream, original: original.map(File::from) });
        self.next_key += 1;
        Ok(())
    }

    /// `numbers` has the new rank numbers by the old ones.
    pub fn renumber(&mut self, numbers: &std::collections::BTreeMap<Rank, Rank>) {
        for rank in self.sources.values_mut().filter_map(|source| source.rank.as_mut()) {
            *rank = numbers.get(rank).copied().unwrap_or(*rank);
        }
    }

    /// Reads once from each source that has something.
    pub fn read_ready(&mut self, deliver: &mut Deliver) {
        let mut events = [MaybeUninit::uninit(); 64];
        if let Ok((ready, _)) = epoll::wait(&self.any, &mut events, Some(&Timespec::default())) {
            for event in ready {
                match self.sources.get(&event.data.u64()) {
                    // A terminal is slower than a pipe, and an error message should not overtake what led up to it.
                    Some(&Source { rank, stream: Stream::Stderr, .. }) => {
                        self.read_each(|own| own == rank, 1, deliver)
                    }
                    _ => drop(self.read(event.data.u64(), deliver)),
                }
            }
        }
    }

    /// Reads all that has been written so far by the sources that `wanted` accepts.
    pub fn drain(&mut self, wanted: impl Fn(Option<Rank>) -> bool, deliver: &mut Deliver) {
        self.read_each(wanted, DRAIN_LIMIT, deliver);
    }

    fn read_each(&mut self, wanted: impl Fn(Option<Rank>) -> bool, reads: usize, deliver: &mut Deliver) {
        let mut keys: Vec<_> =
            self.sources.iter().filter(|(_, source)| wanted(source.rank)).map(|(&key, _)| key).collect();
        keys.sort_unstable();
        for key in keys {
            (0..reads).find(|_| !self.read(key, deliver));
        }
    }

    fn read(&mut self, key: u64, deliver: &mut Deliver) -> bool {
        let Some(source) = self.sources.get(&key) else { return false };
        let mut buffer = [MaybeUninit::uninit(); CHUNK];
        match rustix::io::read(&source.reader, &mut buffer) {
            Ok((bytes @ [_, ..], _)) => {
                match source.original.as_ref().filter(|_| self.goes_to_launcher) {
                    Some(mut original) => {
                        _ = original.write_all(bytes).log_error("pass a rank's output to its launcher")
                    }
                    None => deliver(source.rank, source.stream, bytes.to_vec()),
                }
                return true;
            }
            Err(Errno::AGAIN | Errno::INTR) => {}
            // A terminal tells its end by an error.
            Ok(_) | Err(_) => {
                epoll::delete(&self.any, &source.reader).log_error("stop watching a rank's output");
                self.sources.remove(&key);
            }
        }
        false
    }
}
