//! Takes over a process in which a killed agent has left its traps and its [handler](super::insurance).
//!
//! A thread that has not had a processor since then may be anywhere in that agent's code, so its memory stays.

use logging::LogError;

use super::insurance::SIZE;
use super::process::Traced;
use crate::x86_64::TRAP;
use crate::x86_64::filter::Jump;
use crate::x86_64::rescue::{self, Action};
use crate::{Target, ThreadId};

impl Traced {
    /// Whether a SIGTRAP may be meant for a killed agent's handler.
    pub(super) fn may_have_leftovers(&self) -> bool {
        self.outlives_tracer() && !self.has_tried_insurance
    }

    /// Its address, if the action's handler is an agent's.
    fn left_handler(&self, [start, ..]: Action) -> Option<u64> {
        let mut found = [0; rescue::FORMER_ACTION as usize];
        self.read(start, &mut found).ok()?;
        rescue::image(start, Action::default()).ok()?.starts_with(&found).then_some(start)
    }

    fn left_records(&self, start: u64) -> impl Iterator<Item = (u64, Vec<u8>)> {
        (start + rescue::RECORDS..start + SIZE).step_by(rescue::RECORD_SIZE as usize).map_while(|record| {
            let [address, length, bytes] = [0, 8, 16].map(|offset| self.word_at(record + offset));
            Some((address.filter(|&own| own != 0)?, bytes?.to_le_bytes().get(..length? as usize)?.into()))
        })
    }

    /// Where a thread is to go on whose SIGTRAP a killed agent has caused. `pc` is where it has stopped.
    pub(super) fn place_after_left_trap(&mut self, id: ThreadId, code: i32, pc: u64) -> Option<u64> {
        (code > 0 && self.may_have_leftovers()).then_some(())?;
        let start = self.present_action(id).and_then(|action| self.left_handler(action))?;
        let is_trap = |address| self.left_records(start).any(|own| own.0 == address && own.1.len() < 2);
        match code {
            // That agent may have moved the thread back already.
            libc::SI_KERNEL => [pc.wrapping_sub(1), pc].into_iter().find(|&address| is_trap(address)),
            _ => Some(pc),
        }
    }

    /// Does what that agent's handler would, and gives the action that it had replaced. All threads are stopped.
    pub(super) fn clear_leftovers(&mut self, present: Action) -> Option<Action> {
        let (start, through) = (self.left_handler(present)?, self.live_thread());
        // The code may have been unloaded since, so each place is looked at first.
        let mut is_patched = false;
        for (address, bytes) in Vec::from_iter(self.left_records(start)) {
            if bytes == [TRAP] {
                let mut present = [0];
                is_patched = self.read(address, &mut present).is_ok() && Jump::may_begin_with(present[0]);
            }
            match bytes[..] {
                [original] if original != TRAP => self.restore_trap(address, original),
                _ if is_patched => {
                    _ = self.memory.write(through, address, &bytes).log_error("remove a stale breakpoint")
                }
                _ => {}
            }
        }
        // A thread that is half-way through the handler would write over the new traps.
        let (place, filler) = rescue::disarmament(start)?;
        self.memory.write(through, place, &filler).log_error("clear a stale patch");
        self.order.iter().for_each(|&id| super::watch::clear(id));
        self.has_foreign_copies = true;
        self.action_at(start + rescue::FORMER_ACTION)
    }
}
