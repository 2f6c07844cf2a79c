//! The traps in a process. Several users may want one at the same address.

use anyhow::Result;
use logging::LogError;
use rustc_hash::FxHashMap;
use target::Target;

use crate::Process;

#[derive(Default)]
pub struct Traps {
    users: FxHashMap<u64, u32>,
    /// They are out of the memory for as long as a `vfork` child runs in it.
    lifted: bool,
}

impl Traps {
    pub fn is_empty(&self) -> bool {
        self.users.is_empty()
    }

    pub fn contains(&self, address: u64) -> bool {
        self.users.contains_key(&address)
    }

    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.users.keys().copied()
    }

    pub fn users_of(&self, address: u64) -> u32 {
        self.users.get(&address).copied().unwrap_or(0)
    }

    pub fn set_lifted(&mut self, target: &mut dyn Target, lifted: bool) {
        self.lifted = lifted;
        for &address in self.users.keys() {
            if lifted {
                target.remove_trap(address);
            } else {
                target.insert_trap(address).log_error("reinsert a breakpoint");
            }
        }
    }

    pub fn forget(&mut self, is_gone: &dyn Fn(u64) -> bool) {
        self.users.retain(|&address, _| !is_gone(address));
    }
}

impl Process {
    pub(crate) fn hold_trap(&mut self, address: u64) -> Result<()> {
        self.remove_filters();
        (!self.settings.is_unattended).then(|| self.target.insure());
        if !self.traps.contains(address) && !self.traps.lifted {
            self.target.insert_trap(address)?;
        }
        *self.traps.users.entry(address).or_default() += 1;
        Ok(())
    }

    pub(crate) fn release_trap(&mut self, address: u64) {
        let Some(users) = self.traps.users.get_mut(&address) else { return };
        *users -= 1;
        if *users == 0 {
            self.traps.users.remove(&address);
            self.target.remove_trap(address);
            for thread in &mut self.threads {
                thread.comebacks.retain(|comeback| comeback.0 != address);
            }
        }
    }
}
