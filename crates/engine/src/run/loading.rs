//! Follows code as the loader and JIT compilers bring it and take it away.

use protocol::Owner;
use target::ThreadId;

use crate::loaded::{Change, Mapped};
use crate::{Occurrence, Process};

#[derive(Default)]
pub struct Loading {
    /// The trap by which the loader tells of new libraries. It is planted only while somebody cares.
    pub(super) loader_trap: Option<u64>,
    /// Those of JIT compilers, which come and go with it.
    compiler_traps: Vec<u64>,
    /// Somebody else wants to hear of libraries.
    is_watched: bool,
    /// A library has a copied instruction or a filter, which must be forgotten if it is unloaded.
    pub(super) has_changed_library: bool,
}

impl Loading {
    /// For when the program is gone.
    pub(super) fn forget_traps(&mut self) {
        (self.loader_trap, self.compiler_traps, self.has_changed_library) = Default::default();
    }
}

impl Process {
    /// Asks to be told of [`Occurrence::LibrariesLoaded`].
    pub fn watch_libraries(&mut self, wanted: bool) {
        self.loading.is_watched = wanted;
        self.update_loader_trap();
    }

    pub(super) fn update_loader_trap(&mut self) {
        let needs_guards =
            self.guards.are_wanted && (!self.guards.are_complete || self.loaded.has_offload_runtime());
        let wanted = self.loading.is_watched
            || self.loading.has_changed_library
            || self.breakpoints.definitions().next().is_some()
            || needs_guards;
        match self.loading.loader_trap {
            None if wanted => {
                self.refresh_libraries();
                let address = self.loaded.notification_address();
                self.loading.loader_trap = address.filter(|&address| self.hold_trap(address).is_ok());
            }
            Some(address) if !wanted => {
                self.loading.loader_trap = None;
                self.loaded_is_current &= !self.control.is_running();
                self.release_trap(address);
            }
            _ => {}
        }
        let announcers = self.loaded.compiled.compilers.iter().map(|compiler| compiler.announcer);
        let mut traps: Vec<_> = announcers.filter(|_| wanted).collect();
        traps.retain(|&address| self.hold_trap(address).is_ok());
        std::mem::replace(&mut self.loading.compiler_traps, traps)
            .into_iter()
            .for_each(|address| self.release_trap(address));
    }

    /// Says whether changes that outlast a trap may be made to the code at `address`.
    pub(super) fn claim_code(&mut self, address: u64) -> bool {
        let space = self.space();
        let may_go = space
            .module_at(address)
            .is_some_and(|code| code.owner == Owner::Program && Some(code) != space.loaded.program());
        let is_followed = self.loading.loader_trap.is_some();
        self.loading.has_changed_library |= may_go && is_followed;
        !may_go || is_followed
    }

    /// Plants all breakpoints in a program that has just been started.
    pub(super) fn plant_anew(&mut self) {
        self.loaded.find_compilers(&*self.target, 0);
        self.find_all_sites(0);
        self.plant_guards(0);
        self.update_watches();
    }

    pub(crate) fn refresh_libraries(&mut self) {
        if !std::mem::replace(&mut self.loaded_is_current, true) {
            self.loaded.reread(&*self.target, false);
            self.loaded.compiled = Default::default();
            self.loaded.find_compilers(&*self.target, 0);
            self.adopt_device_code(None);
        }
    }

    /// For a thread that has come to `address`, which may be where new code is announced.
    pub(super) fn notice_loading(&mut self, thread: ThreadId, address: u64) {
        if self.loading.loader_trap == Some(address) {
            let Some(Change { added_from, mut removed }) = self.loaded.notified(&*self.target) else {
                return;
            };
            removed.extend(self.loaded.compiled.forget(&removed));
            self.forget_code(&removed);
            if added_from < self.loaded.objects().len() {
                self.loaded.find_compilers(&*self.target, added_from);
                self.adopt_device_code(Some(thread));
                self.find_all_sites(added_from);
                self.plant_guards(added_from);
                self.update_watches();
                self.occurrences.extend(self.loading.is_watched.then_some(Occurrence::LibrariesLoaded));
            }
        } else if let Some(&compiler) =
            self.loaded.compiled.compilers.iter().find(|own| own.announcer == address)
        {
            let (runtimes, known) = (self.space().runtimes(), self.loaded.all_objects().count());
            let removed = self.loaded.compiled.notified(&*self.target, runtimes, compiler);
            self.forget_code(&removed);
            self.adopt_device_code(Some(thread));
            self.find_all_sites(known);
        }
    }

    fn forget_code(&mut self, removed: &[Mapped]) {
        if removed.is_empty() {
            return;
        }
        // The memory of a JIT compiler's code is still there, and may be used again.
        for address in self.traps.addresses().filter(|&address| {
            removed.iter().any(|code| code.module.is_from_compiler() && code.contains(address))
        }) {
            self.target.remove_trap(address);
        }
        let is_gone = |address| {
            removed.iter().any(|code| {
                code.contains(address) || code.spare().is_some_and(|spare| spare.contains(&address))
            })
        };
        self.target.forget_code(&is_gone);
        self.traps.forget(&is_gone);
        self.guards.forget(&is_gone);
        self.watches.forget(&is_gone);
        self.ledger.forget(&is_gone, removed);
        self.breakpoints.forget(&is_gone);
        self.loading.compiler_traps.retain(|&address| !is_gone(address));
    }
}
