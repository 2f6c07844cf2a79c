//! Watchpoints, by the debug registers. Each thread has its own, and a new thread starts with none.

use anyhow::{Context, Result};
use logging::LogError;

use super::process::Traced;
use super::sys;
use crate::{Target, ThreadId, WatchedPlace, abi};

const STATUS: usize = 6;
const CONTROL: usize = 7;

fn load(thread: ThreadId, places: &[WatchedPlace]) -> std::io::Result<()> {
    // The kernel checks an address against the length that its register has at that moment.
    sys::set_debug_register(thread, CONTROL, 0)?;
    let mut control = 0;
    for (index, place) in places.iter().enumerate() {
        sys::set_debug_register(thread, index, place.address)?;
        let (length, access) =
            ([0, 1, 3, 2][place.length.ilog2() as usize], if place.with_reads { 3 } else { 1 });
        control |= 1 << (2 * index) | (length << 2 | access) << (16 + 4 * index);
    }
    sys::set_debug_register(thread, CONTROL, control)
}

/// The debug registers outlast a tracer.
pub(super) fn clear(thread: ThreadId) {
    load(thread, &[]).log_error("clear a thread's debug registers");
}

impl Traced {
    pub(super) fn set_watched(&mut self, places: &[WatchedPlace]) -> Result<()> {
        if self.watched == places {
            return Ok(());
        }
        self.watched = places.into();
        for id in self.order.clone() {
            match self.threads[&id].stopped {
                true => self.load_watched(id).context("the system does not grant the debug registers")?,
                // It gets them as it resumes from that stop.
                false => self.interrupt(id),
            }
        }
        Ok(())
    }

    pub(super) fn load_watched(&mut self, id: ThreadId) -> std::io::Result<()> {
        let Some(thread) = self.threads.get_mut(&id).filter(|thread| thread.watched != self.watched) else {
            return Ok(());
        };
        thread.watched = self.watched.clone();
        // A thread may be killed at any moment.
        load(id, &self.watched)
            .or_else(|error| if error.raw_os_error() == Some(libc::ESRCH) { Ok(()) } else { Err(error) })
    }

    /// After a debug trap: the places that were touched, as they are numbered now. Nothing, if it was no watchpoint's.
    pub(super) fn touched_places(&self, id: ThreadId) -> Option<u8> {
        let loaded = &self.threads.get(&id).filter(|thread| !thread.watched.is_empty())?.watched;
        let status = sys::debug_register(id, STATUS)
            .ok()
            .filter(|status| status & ((1 << abi::WATCHED_PLACES) - 1) != 0)?;
        sys::set_debug_register(id, STATUS, 0).log_error("clear a thread's debug status");
        let was_touched = |place: &WatchedPlace| {
            loaded.iter().enumerate().any(|(index, own)| own == place && status >> index & 1 == 1)
        };
        Some(self.watched.iter().enumerate().filter(|own| was_touched(own.1)).map(|own| 1 << own.0).sum())
    }
}
