//! Keeps a process alive that has traps in it when the agent is killed.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::process::Traced;
use crate::x86_64::rescue::{self, Action};
use crate::{Target, ThreadId, abi};

/// Room for some 170,000 traps. Only what is used takes memory.
pub const SIZE: u64 = 4 << 20;
const MASK_SIZE: u64 = 8;

pub struct Insurance {
    start: u64,
    /// Every byte that has been under a trap.
    originals: BTreeMap<u64, u8>,
    records: u64,
}

impl Traced {
    /// All threads are stopped.
    pub(super) fn install_handler(&mut self) -> Result<()> {
        let present = self.present_action(self.able_thread()?).context("the process has ended")?;
        let former = self.clear_leftovers(present).unwrap_or(present);
        let start = self.map_code(0, SIZE)?.start;
        self.insurance = Some(Insurance { start, originals: self.traps.changes().collect(), records: 0 });
        self.memory.write(self.live_thread(), start, &rescue::image(start, former)?)?;
        self.rewrite_records();
        self.tracer.insure(self.pid, true);
        self.set_action(start + rescue::OWN_ACTION)
    }

    /// `action` is the address of a `struct sigaction`.
    fn set_action(&mut self, action: u64) -> Result<()> {
        self.system_call(libc::SYS_rt_sigaction, &[libc::SIGTRAP as u64, action, 0, MASK_SIZE]).map(drop)
    }

    pub(super) fn present_action(&mut self, id: ThreadId) -> Option<Action> {
        let place = self.registers(id).ok()?.sp().checked_sub(abi::ABI.red_zone + 32)?;
        self.system_call_by(id, libc::SYS_rt_sigaction, &[libc::SIGTRAP as u64, 0, place, MASK_SIZE]).ok()?;
        self.action_at(place)
    }

    pub(super) fn action_at(&self, address: u64) -> Option<Action> {
        let mut words = [[0; 8]; 4];
        self.read(address, words.as_flattened_mut()).ok().map(|()| words.map(u64::from_le_bytes))
    }

    /// A `syscall` instruction that is safe even if the agent is killed meanwhile.
    pub(super) fn insured_system_call(&self, saved: &crate::Registers, mask: u64) -> Option<u64> {
        let start = self.insurance.as_ref()?.start;
        let code = rescue::system_call_and_return(start, saved, mask).ok()?;
        self.memory
            .write(self.live_thread(), start + rescue::SYSTEM_CALL, &code)
            .ok()
            .map(|()| start + rescue::SYSTEM_CALL)
    }

    fn write_records(&mut self, first: u64, records: &[u8]) -> Option<()> {
        let through = self.live_thread();
        let own = self.insurance.as_mut()?;
        let (offset, ended) = (rescue::RECORDS + first * rescue::RECORD_SIZE, [records, &[0; 8]].concat());
        (offset + ended.len() as u64 <= SIZE).then_some(())?;
        own.records = first + records.len() as u64 / rescue::RECORD_SIZE;
        self.memory.write(through, own.start + offset, &ended).ok()
    }

    /// To be called before a trap goes in.
    pub(super) fn record_trap(&mut self, address: u64, original: u8) -> Option<()> {
        let own = self.insurance.as_mut()?;
        let (is_new, first) = (own.originals.insert(address, original) != Some(original), own.records);
        is_new.then(|| self.write_records(first, &rescue::record(address, &[original])))?
    }

    /// The jumps of filters have to go before the traps that they stand for.
    pub(super) fn rewrite_records(&mut self) -> Option<()> {
        let traps = self.insurance.as_ref()?.originals.iter().map(|(&address, &byte)| (address, vec![byte]));
        let records = self
            .filters
            .rescue_steps()
            .chain(traps)
            .flat_map(|(address, bytes)| rescue::record(address, &bytes));
        self.write_records(0, &Vec::from_iter(records))
    }

    pub(super) fn forget_records(&mut self, is_gone: &dyn Fn(u64) -> bool) -> Option<()> {
        self.insurance.as_mut()?.originals.retain(|&address, _| !is_gone(address));
        self.rewrite_records()
    }

    /// The traps are gone. A handler that the program has set meanwhile may call this one, which then stays.
    pub(super) fn remove_handler(&mut self) -> Option<()> {
        self.write_records(0, &[]);
        self.tracer.insure(self.pid, false);
        let Insurance { start, .. } = self.insurance.take()?;
        [start, 0].contains(&self.present_action(self.able_thread().ok()?)?[0]).then_some(())?;
        self.set_action(start + rescue::FORMER_ACTION).ok()?;
        self.unmap(start..start + SIZE).then_some(())
    }
}
