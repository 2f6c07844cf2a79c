//! Watchpoints. The debug registers catch the rank's own instructions. What another process or the kernel writes gives no
//! trap, so values are also compared when a call of MPI returns, and a few times a second.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use protocol::{Access, Breakpoint, Change, Happening, Location, Owner, Reason, Watch};
use target::{ThreadId, WatchedPlace, abi};

use super::watched::{Bound, Return, Sample};
use crate::Process;

#[derive(Default)]
pub struct Watches {
    all: Vec<Watchpoint>,
    /// Those that have ended with their frames.
    ended: Vec<u32>,
    /// What the debug registers hold.
    places: Vec<WatchedPlace>,
    /// The traps on the functions that receive.
    receivers: BTreeMap<u64, &'static str>,
    /// Calls of those, each with a trap where the user's code goes on.
    receiving: Vec<(Return, &'static str)>,
    /// Why the process has stopped.
    pub changes: Vec<Change>,
}

struct Watchpoint {
    definition: Breakpoint,
    watch: Watch,
    bound: Bound,
    condition: Option<Bound>,
    /// It holds a trap.
    scope: Option<Return>,
    last: Sample,
    /// The last look found it changed, but a trap for that may have been on its way.
    is_suspect: bool,
}

impl Watches {
    pub(super) fn forget(&mut self, is_gone: &dyn Fn(u64) -> bool) {
        self.receivers.retain(|&address, _| !is_gone(address));
    }

    fn enabled(&self) -> impl Iterator<Item = &Watchpoint> {
        self.all.iter().filter(|own| own.definition.enabled)
    }

    /// The values' own places come first. What leads to them is watched as far as there is room.
    fn wanted_places(&self, more: &[WatchedPlace]) -> Result<Vec<WatchedPlace>> {
        let mut places = Vec::new();
        let add = |places: &mut Vec<_>, place: &WatchedPlace| {
            places.extend((!places.contains(place)).then_some(*place))
        };
        self.enabled().flat_map(|own| &own.last.own).chain(more).for_each(|place| add(&mut places, place));
        ensure!(
            places.len() <= abi::WATCHED_PLACES,
            "the processor watches at most {} places of up to 8 aligned bytes, and this needs more; watch single elements, or delete another watchpoint",
            abi::WATCHED_PLACES
        );
        self.enabled().flat_map(|own| &own.last.leading).for_each(|place| add(&mut places, place));
        places.truncate(abi::WATCHED_PLACES);
        Ok(places)
    }
}

impl Process {
    /// Says whether the watchpoint has a meaning in another run too.
    pub(crate) fn check_watch(&self, watch: &Watch, condition: Option<&str>) -> Result<bool> {
        ensure!(self.target.is_live() || self.threads.is_empty(), "a core file cannot run");
        self.target.check_watching()?;
        let (bound, scope) = self.in_frame(None, |context| {
            condition.map(|text| Bound::of_condition(text, context)).transpose()?;
            Bound::of_watch(watch, context)
        })?;
        let sample = bound.sample(self, watch.access);
        ensure!(!sample.own.is_empty(), "there is no memory to watch: the value is {}", sample.value);
        let is_known = self.watches.all.iter().any(|own| own.watch == *watch);
        self.watches.wanted_places(if is_known { &[] } else { &sample.own })?;
        Ok(scope.is_none() && !watch.by_address && !watch.expression.contains("0x"))
    }

    /// Follows the table of breakpoints. One whose names mean nothing yet may get its meaning with the next library.
    pub(super) fn update_watches(&mut self) {
        let definitions: Vec<_> = self
            .breakpoints
            .definitions()
            .filter(|own| matches!(own.location, Location::Watch(_)) && !self.watches.ended.contains(&own.id))
            .cloned()
            .collect();
        if definitions.is_empty() && self.watches.all.is_empty() || self.threads.is_empty() {
            return;
        }
        let mut old = std::mem::take(&mut self.watches.all);
        for definition in definitions {
            let known =
                old.iter().position(|own| own.definition.id == definition.id).map(|at| old.swap_remove(at));
            let Some(mut own) = known.or_else(|| self.bind(&definition)) else { continue };
            if own.definition.condition != definition.condition {
                own.condition = self.bind_condition(&definition);
            }
            if !own.definition.enabled {
                own.last = own.bound.sample(self, own.watch.access);
            }
            self.watches.all.push(Watchpoint { definition, ..own });
        }
        old.into_iter().filter_map(|own| own.scope).for_each(|scope| self.release_trap(scope.address));
        self.arm();
        self.trap_receivers();
    }

    fn bind_condition(&self, definition: &Breakpoint) -> Option<Bound> {
        self.in_frame(None, |context| {
            Bound::of_condition(definition.condition.as_deref().unwrap_or("1"), context)
        })
        .ok()
    }

    fn bind(&mut self, definition: &Breakpoint) -> Option<Watchpoint> {
        let Location::Watch(watch) = &definition.location else { return None };
        // While the process starts or loads, its frames are not those that the user meant.
        let (bound, scope) = match self.control.is_running() && !self.control.paused {
            true => Bound::of_watch(watch, &self.context(&self.stack_from(None, Default::default()))),
            false => self.in_frame(None, |context| Bound::of_watch(watch, context)),
        }
        .ok()?;
        let scope = scope.filter(|scope| self.hold_trap(scope.address).is_ok());
        let (last, condition) = (bound.sample(self, watch.access), self.bind_condition(definition));
        Some(Watchpoint {
            definition: definition.clone(),
            watch: watch.clone(),
            bound,
            condition,
            scope,
            last,
            is_suspect: false,
        })
    }

    fn arm(&mut self) {
        let armed =
            self.watches.wanted_places(&[]).and_then(|places| self.target.watch(&places).map(|()| places));
        match armed {
            Ok(places) => {
                // An access that is still to be told keeps its place, whatever number that has now.
                let before = std::mem::replace(&mut self.watches.places, places);
                for thread in self.threads.iter_mut().filter(|thread| thread.touched != 0) {
                    let was_touched = |place| {
                        (0..).zip(&before).any(|(bit, own)| own == place && thread.touched >> bit & 1 == 1)
                    };
                    thread.touched = (0..)
                        .zip(&self.watches.places)
                        .map(|(bit, own)| u8::from(was_touched(own)) << bit)
                        .sum();
                }
            }
            Err(error) => self.tell(Happening::Note(format!("a watchpoint may stop late: {error:#}"))),
        }
    }

    fn trap_receivers(&mut self) {
        let (space, is_wanted) = (self.space(), self.watches.enabled().next().is_some());
        let libraries = space.modules_where(|index, object| {
            is_wanted && (index == 0 || space.runtimes().owner_of_library(&object.name) == Owner::Mpi)
        });
        let defining = libraries.filter(|code| {
            code.module.export("PMPI_Wait").is_some()
                || code.owner == Owner::Program && code.module.c_symbol("PMPI_Init").is_some()
        });
        let of_one = |code: crate::loaded::Mapped| {
            space.runtimes().receiving_functions().iter().filter_map(move |name| {
                Some((code.in_process(code.module.symbols_named(name).first()?.address), &name[1..]))
            })
        };
        let mut found: BTreeMap<_, _> = defining.flat_map(of_one).collect();
        found.retain(|&address, _| self.hold_trap(address).is_ok());
        std::mem::replace(&mut self.watches.receivers, found)
            .into_keys()
            .for_each(|address| self.release_trap(address));
    }

    pub(crate) fn resample_watches(&mut self) {
        let mut all = std::mem::take(&mut self.watches.all);
        all.iter_mut().for_each(|own| own.last = own.bound.sample(self, own.watch.access));
        self.watches.all = all;
        if !self.watches.all.is_empty() {
            self.arm();
        }
    }

    /// Says whether the thread's access has stopped the process.
    pub(super) fn touched(&mut self, id: ThreadId, places: u8) -> bool {
        if self.calls.thread().is_some() || self.is_amid_watched_value(id).unwrap_or(false) {
            return false;
        }
        if !self.control.is_halting() {
            return self.review_watches(Some(id), places, None);
        }
        // The change that a look has just found was this thread's after all.
        if self.watches.changes.iter_mut().filter_map(|change| change.origin.take()).count() > 0 {
            self.selected = Some(id);
        } else {
            self.thread_mut(id).into_iter().for_each(|thread| thread.touched |= places);
        }
        false
    }

    /// A copy that goes byte by byte traps again, and until its last trap the value is torn.
    fn is_amid_watched_value(&self, id: ThreadId) -> Result<bool> {
        let (registers, mut code) = (self.target.registers(id)?, [0; 2]);
        self.target.read(registers.pc(), &mut code)?;
        let covers = |address: u64| {
            self.watches.places.iter().any(|place| address.wrapping_sub(place.address) < place.length.into())
        };
        Ok(abi::next_byte_of_copy(code, &registers)
            .is_some_and(|next| covers(next) && covers(next.wrapping_sub(1))))
    }

    /// Those of threads whose stop came second.
    pub(super) fn review_touched_places(&mut self) -> bool {
        while let Some(thread) = self.threads.iter_mut().find(|thread| thread.touched != 0) {
            let (id, places) = (thread.id, std::mem::take(&mut thread.touched));
            if self.review_watches(Some(id), places, None) {
                return true;
            }
        }
        false
    }

    pub(crate) fn poll_watches(&mut self) {
        if self.watches.all.is_empty()
            || self.control.is_halting()
            || self.control.paused
            || self.calls.thread().is_some()
        {
            return;
        }
        self.target.forget_memory();
        let mut all = std::mem::take(&mut self.watches.all);
        let mut is_sure = false;
        for own in all.iter_mut().filter(|own| own.definition.enabled) {
            let has_changed =
                own.bound.sample(self, own.watch.access).bytes.is_some_and(|now| Some(now) != own.last.bytes);
            is_sure |= std::mem::replace(&mut own.is_suspect, has_changed) && has_changed;
        }
        self.watches.all = all;
        if is_sure {
            self.review_watches(
                None,
                0,
                Some("another process or the kernel, a moment before this stop".into()),
            );
        }
    }

    /// Says whether the thread's arrival at `pc` has stopped the process.
    pub(super) fn check_watch_traps(&mut self, id: ThreadId, pc: u64, sp: u64) -> bool {
        let is_over = |call: &Return| call.thread == id && sp >= call.sp;
        if let Some(&name) = self.watches.receivers.get(&pc) {
            self.expect_delivery(id, name);
        }
        let over: Vec<_> = self.watches.receiving.extract_if(.., |own| is_over(&own.0)).collect();
        over.iter().for_each(|own| self.release_trap(own.0.address));
        let origin = over.last().map(|own| format!("another process or the kernel, during {}", own.1));
        let has_left = self.watches.all.iter().filter_map(|own| own.scope).any(|scope| is_over(&scope));
        (origin.is_some() || has_left) && self.review_watches(Some(id), 0, origin)
    }

    fn expect_delivery(&mut self, thread: ThreadId, name: &'static str) -> Option<()> {
        self.refresh_libraries();
        let stack = self.stack_of(self.scene(Some(thread)).thread?).ok()?;
        let user = (stack.levels().nth(stack.user_level())?.index.max(1)..)
            .map_while(|index| stack.activation(index))
            .find(|own| own.left_by.is_none())?;
        let call = Some(Return { thread, address: user.pc, sp: user.sp()? })
            .filter(|call| self.watches.receiving.iter().all(|own| own.0 != *call))?;
        self.hold_trap(call.address).ok().map(|()| self.watches.receiving.push((call, name)))
    }

    /// Looks at every value, and stops the process if that is due. `touched` has the bits of the places that have trapped.
    fn review_watches(&mut self, thread: Option<ThreadId>, touched: u8, origin: Option<String>) -> bool {
        let sp = thread.and_then(|id| Some((id, self.target.registers(id).ok()?.sp())));
        for mut own in std::mem::take(&mut self.watches.all) {
            let (id, expression) = (own.definition.id, own.watch.expression.clone());
            // An exception or a `longjmp` leaves a frame without passing its trap.
            if let Some(scope) =
                own.scope.filter(|scope| sp.is_some_and(|(id, sp)| id == scope.thread && sp >= scope.sp))
            {
                self.release_trap(scope.address);
                self.watches.ended.push(id);
                self.watches.changes.extend(own.definition.enabled.then_some(Change {
                    id,
                    expression,
                    old: None,
                    new: None,
                    origin: None,
                }));
                continue;
            }
            let was_touched = (0..)
                .zip(&self.watches.places)
                .any(|(index, place)| touched >> index & 1 == 1 && own.last.own.contains(place));
            let old = std::mem::replace(&mut own.last, own.bound.sample(self, own.watch.access));
            let has_changed = old.bytes != own.last.bytes;
            let is_hit = match own.watch.access {
                Access::Write => has_changed,
                Access::Read => was_touched && !has_changed,
                Access::Any => was_touched || has_changed,
            };
            // A condition that cannot be evaluated stops, as it does for a breakpoint.
            let holds = || {
                own.condition.as_ref().is_none_or(|condition| condition.holds(self, thread).unwrap_or(true))
            };
            if own.definition.enabled && is_hit && holds() && self.breakpoints.count_watch_hit(id) {
                let (old, new) = (has_changed.then_some(old.value), Some(own.last.value.clone()));
                self.watches.changes.push(Change { id, expression, old, new, origin: origin.clone() });
            }
            self.watches.all.push(Watchpoint { is_suspect: false, ..own });
        }
        self.arm();
        if self.watches.changes.is_empty() {
            return false;
        }
        self.refresh_libraries();
        let reason = Reason::Watchpoint(self.watches.changes.iter().map(|change| change.id).collect());
        // Inside `memcpy` or MPI, the user's own frame says more.
        match thread.filter(|&id| {
            touched != 0
                && self
                    .innermost(id)
                    .is_ok_and(|own| own.code.is_some_and(|code| code.owner == Owner::Program))
        }) {
            Some(id) => self.stop_here(id, reason, None),
            None => drop(self.halt(thread, reason)),
        }
        true
    }
}
