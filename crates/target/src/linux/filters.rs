//! Puts the jump of a filter in the place of a trap and the trap back, and gets threads out of a filter's code.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use logging::LogError;

use super::process::Traced;
use super::sys;
use crate::PAGE;
use crate::x86_64::TRAP;
use crate::x86_64::filter::{Code, Filter, Frame, Jump, Saved, Stage};
use crate::{LONGEST_INSTRUCTION, Registers, Target, ThreadId, abi};

/// The free memory that a jump's target needs.
const CODE_LIMIT: u64 = 16 << 10;
/// After so many traps, a covered instruction counts as one that other code jumps to.
const ENTRY_LIMIT: i64 = 16;

#[derive(Default)]
pub struct Filters {
    /// They stay when their jumps go, since a thread may still be inside.
    placed: Vec<Placed>,
    /// Instructions that no jump is to cover.
    entered: BTreeSet<u64>,
    /// What else is to be unmapped at the end.
    pub other_pages: Vec<Range<u64>>,
}

struct Placed {
    filter: Filter,
    jump: Jump,
    code: Code,
    pages: Range<u64>,
    /// What lies under the jump.
    original: Vec<u8>,
    is_armed: bool,
    /// The traps at covered instructions that no signal handler's return accounts for.
    entries: i64,
}

impl Placed {
    /// The writes that put the trap back. Threads may be running, so each instruction begins with a trap until it is whole.
    fn removal(&self) -> [(u64, Vec<u8>); 3] {
        let (site, mut guarded) = (self.filter.site, self.original.clone());
        self.jump.entries().for_each(|address| guarded[(address - site) as usize] = TRAP);
        [(site, vec![TRAP]), (site + 1, guarded[1..].into()), (site + 1, self.original[1..].into())]
    }
}

impl Filters {
    /// As [`Placed::removal`], and then what takes the place of each trap of the filters.
    pub fn rescue_steps(&self) -> impl Iterator<Item = (u64, Vec<u8>)> {
        const NO_OPERATION: u8 = 0x90;
        self.placed.iter().flat_map(|own| {
            let entries = own.jump.entries().map(|address| (address, Vec::new()));
            own.removal()
                .into_iter()
                .chain(entries)
                .chain([(own.filter.site, own.original[..1].into()), (own.code.trap, vec![NO_OPERATION])])
        })
    }

    fn armed(&self) -> impl Iterator<Item = &Placed> {
        self.placed.iter().filter(|own| own.is_armed)
    }

    pub fn is_empty(&self) -> bool {
        self.placed.is_empty()
    }

    pub fn is_armed(&self, site: u64) -> bool {
        self.armed().any(|own| own.filter.site == site)
    }

    /// Where a thread goes that is to pass the trap at `site`.
    pub fn onward(&self, site: u64) -> Option<u64> {
        self.armed().find(|own| own.filter.site == site)?.code.copy_of(site)
    }

    /// The site of the filter whose test has this instruction.
    pub fn testing_at(&self, pc: u64) -> Option<u64> {
        Some(
            self.placed
                .iter()
                .find(|own| matches!(own.code.meaning(pc), Some((_, Stage::Testing))))?
                .filter
                .site,
        )
    }

    /// What a copy of the process, made a moment ago, has to have put back.
    pub fn originals(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.placed.iter().map(|own| (own.filter.site, &own.original[..]))
    }

    pub fn forget(&mut self, is_gone: &dyn Fn(u64) -> bool) {
        self.other_pages
            .extend(self.placed.extract_if(.., |own| is_gone(own.filter.site)).map(|own| own.pages));
        self.entered.retain(|&address| !is_gone(address));
    }
}

impl Traced {
    fn is_in_the_way(&self, jump: &Jump) -> bool {
        let span = jump.span();
        let overlaps =
            |other: Range<u64>| other.start != span.start && other.start < span.end && span.start < other.end;
        span.clone().skip(1).any(|address| self.traps.is_changed(address))
            || self.filters.armed().any(|own| overlaps(own.jump.span()))
            || jump.entries().any(|address| self.filters.entered.contains(&address))
    }

    /// It changes nothing.
    pub(super) fn plan_filter(&self, filter: &Filter) -> Result<(Jump, Code)> {
        // The filter's own reads and writes would trip it.
        ensure!(self.watched.is_empty(), "there is a watchpoint");
        let mut code = [0; Jump::LONGEST + LONGEST_INSTRUCTION];
        let length =
            (1..=code.len()).rev().find(|&length| self.read(filter.site, &mut code[..length]).is_ok());
        let (free, own) =
            (self.free_ranges()?, self.filters.placed.iter().find(|own| own.filter.site == filter.site));
        let is_free = |target: u64| {
            let range = free.get(free.partition_point(|range| range.end <= target));
            range.is_some_and(|range| range.start <= target && target + CODE_LIMIT <= range.end)
                || own.is_some_and(|own| own.jump.target == target)
        };
        let is_entered = |address| self.filters.entered.contains(&address);
        let jumps = Jump::all(&code[..length.unwrap_or(0)], filter.site, is_entered, is_free);
        let mut plans = jumps
            .filter(|jump| !self.is_in_the_way(jump))
            .filter_map(|jump| Some((Code::new(filter, &jump)?, jump)));
        plans.next().map(|(code, jump)| (jump, code)).context("no jump fits there")
    }

    /// All threads are stopped.
    pub(super) fn add_filter(&mut self, filter: &Filter) -> Result<()> {
        let site = filter.site;
        ensure!(
            self.all_stopped() && self.traps.is_changed(site) && !self.filters.is_armed(site),
            "the rank is busy"
        );
        let known = self.filters.placed.iter().position(|own| own.filter.site == site);
        let placed = match known.map(|index| self.filters.placed.swap_remove(index)) {
            Some(own)
                if own.filter == *filter && self.watched.is_empty() && !self.is_in_the_way(&own.jump) =>
            {
                own
            }
            outdated => {
                outdated.map(|own| (self.rewrite_records(), self.unmap(own.pages)));
                self.place(filter)?
            }
        };
        let (bytes, original) = (placed.jump.bytes.clone(), placed.original.clone());
        self.filters.placed.push(Placed { is_armed: true, entries: 0, ..placed });
        self.rewrite_records();
        self.overwritten.record(site + 1, &original[1..]);
        self.memory.write(self.live_thread(), site, &bytes).inspect_err(|_| self.remove_jumps())
    }

    fn place(&mut self, filter: &Filter) -> Result<Placed> {
        let (jump, code) = self.plan_filter(filter)?;
        let (start, mut original) = (jump.target / PAGE * PAGE, vec![0; jump.bytes.len()]);
        self.read(filter.site, &mut original)?;
        let length = (jump.target + code.bytes.len() as u64).next_multiple_of(PAGE) - start;
        let pages = self.map_code(start, length).context("the rank cannot map memory for code")?;
        self.memory
            .write(self.live_thread(), jump.target, &code.bytes)
            .inspect_err(|_| _ = self.unmap(pages.clone()))?;
        Ok(Placed { filter: filter.clone(), jump, code, pages, original, is_armed: false, entries: 0 })
    }

    pub(super) fn remove_jumps(&mut self) {
        let through = self.live_thread();
        for own in self.filters.placed.iter_mut().filter(|own| own.is_armed) {
            own.removal()
                .into_iter()
                .try_for_each(|(address, bytes)| self.memory.write(through, address, &bytes))
                .log_error("remove a patch");
            self.overwritten.forget(&|address| own.jump.span().contains(&address));
            own.is_armed = false;
        }
    }

    /// The jumps are gone, and all threads are stopped.
    pub(super) fn unmap_filters(&mut self) {
        let Filters { placed, other_pages, .. } = std::mem::take(&mut self.filters);
        placed.into_iter().map(|own| own.pages).chain(other_pages).for_each(|pages| _ = self.unmap(pages));
    }

    /// Says whether a trap that a thread has met is, or was, a part of a jump.
    pub(super) fn note_entry(&mut self, address: u64) -> bool {
        let has_entry = |own: &&mut Placed| own.jump.entries().any(|entry| entry == address);
        let Some(own) = self.filters.placed.iter_mut().find(has_entry) else { return false };
        own.entries += 1;
        if own.entries > ENTRY_LIMIT {
            self.filters.entered.insert(address);
            self.remove_jumps();
        }
        true
    }

    /// A thread that stands at a covered instruction goes on at its copy. A signal's handler must not see that.
    pub(super) fn enter_copy(&mut self, id: ThreadId, has_signal: bool) -> Option<()> {
        self.filters.armed().find(|own| own.jump.covered.len() > 1)?;
        let mut registers = self.registers(id).ok()?;
        let is_entry =
            |own: &&mut Placed| own.is_armed && own.jump.entries().any(|entry| entry == registers.pc());
        let own = self.filters.placed.iter_mut().find(is_entry)?;
        if has_signal {
            own.entries -= 1;
            return None;
        }
        registers.set_pc(own.code.copy_of(registers.pc())?);
        self.set_registers(id, registers).ok()
    }

    /// Puts a thread where it would be without the filter, and says whether it has passed the test but not the site.
    pub(super) fn leave_filter(&self, id: ThreadId, mut registers: Registers) -> Option<bool> {
        const SIGN_FLAG: u64 = 1 << 7;
        let (site, (saved, stage)) = self
            .filters
            .placed
            .iter()
            .find_map(|own| Some((own.filter.site, own.code.meaning(registers.pc())?)))?;
        let (pc, has_passed) = match stage {
            Stage::Testing => (site, false),
            Stage::Counting => (site, registers.get(abi::FLAGS)? & SIGN_FLAG == 0),
            Stage::Passed => (site, true),
            Stage::Copy { of, has_pushed } => {
                registers.set(abi::STACK_POINTER, registers.sp() + 8 * u64::from(has_pushed));
                (of, of == site)
            }
        };
        self.restore_from_frame(id, &mut registers, saved)?;
        registers.set_pc(pc);
        self.set_registers(id, registers).ok().map(|()| has_passed)
    }

    fn restore_from_frame(&self, id: ThreadId, registers: &mut Registers, saved: Saved) -> Option<()> {
        const LOW_FLAGS: u64 = 0xd5;
        const OVERFLOW_FLAG: u64 = 1 << 11;
        let sp = registers.sp();
        let word = |offset: usize| self.word_at(sp + offset as u64);
        if saved >= Saved::Floats {
            let mut area = sys::float_registers(id).ok()?;
            for (index, number) in abi::FLOAT_RESULTS.into_iter().enumerate() {
                let [low, high] = [0, 8].map(|half| word(Frame::VECTORS + 16 * index + half).map(u128::from));
                area[crate::x86_64::registers::place_in_float_area(number)?] = low? | high? << 64;
            }
            area[1] = area[1] & !(u128::from(u32::MAX) << 64)
                | u128::from(word(Frame::FLOAT_CONTROL)? as u32) << 64;
            sys::set_float_registers(id, &area).ok()?;
        }
        if saved >= Saved::Flags {
            let (own, others) =
                (word(Frame::FLAGS)?, registers.get(abi::FLAGS)? & !(LOW_FLAGS | OVERFLOW_FLAG));
            registers.set(abi::FLAGS, others | own >> 8 & LOW_FLAGS | ((own & 1) * OVERFLOW_FLAG));
        }
        for (index, (_, number)) in Frame::GENERAL.into_iter().enumerate().filter(|_| saved >= Saved::General)
        {
            registers.set(number, word(8 * index)?);
        }
        registers
            .set(abi::STACK_POINTER, sp + if saved >= Saved::StackPointer { Frame::SIZE as u64 } else { 0 })
    }
}
