//! Patches the entries of the functions by which a program ends its job, so that they notify the agent first.
//!
//! The patches are in place while the process is not traced. Under ptrace, the engine has breakpoints there.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use engine::Process;
use recorder::monitor::{
    EntryHook, HOOK_CALL, HOOK_FUNCTION_SYMBOL, HOOK_LIMIT, HOOK_SIZE, HOOK_TABLE_SYMBOL,
};

#[derive(Default)]
pub struct EntryHooks {
    hooks: Vec<EntryHook>,
    patch: Vec<u8>,
    table_address: u64,
}

fn open_memory(pid: u32) -> Result<File> {
    let path = job::live_path(pid, "mem");
    File::options()
        .read(true)
        .write(true)
        .open(&path)
        .with_context(|| format!("cannot open {}", path.display()))
}

/// Returns nothing if the library that had the function has been unloaded.
fn read_entry(memory: &File, hook: &EntryHook) -> Option<[u8; HOOK_SIZE]> {
    let mut bytes = [0; HOOK_SIZE];
    memory.read_exact_at(&mut bytes, hook.address).ok()?;
    Some(bytes)
}

impl EntryHooks {
    /// Adds the functions of the modules that are loaded now.
    pub fn find_functions(&mut self, process: &Process) -> Result<()> {
        let find = |name| process.find_preload_symbol(name).with_context(|| format!("the rank lacks {name}"));
        self.patch = [&HOOK_CALL[..], &find(HOOK_FUNCTION_SYMBOL)?.to_le_bytes()].concat();
        self.table_address = find(HOOK_TABLE_SYMBOL)?;
        for function in process.list_guarded_functions() {
            let is_known = self.hooks.iter().any(|hook| hook.address == function.address);
            if is_known || !runtimes::is_failure_function(function.name) {
                continue;
            }
            // A shorter function only jumps to another.
            let Some(entry) = function.code.get(..HOOK_SIZE) else { continue };
            let mut hook = EntryHook { address: function.address, ..EntryHook::default() };
            hook.original[..HOOK_SIZE].copy_from_slice(entry);
            self.hooks.push(hook);
        }
        ensure!(
            self.hooks.len() <= HOOK_LIMIT,
            "{} functions need a hook, of at most {HOOK_LIMIT}",
            self.hooks.len()
        );
        Ok(())
    }

    /// No thread of the process may be executing the first bytes of a hooked function.
    pub fn install(&self, pid: u32) -> Result<()> {
        if self.hooks.is_empty() {
            return Ok(());
        }
        let memory = open_memory(pid)?;
        memory.write_all_at(bytemuck::cast_slice(&self.hooks), self.table_address)?;
        for hook in &self.hooks {
            // The first byte may be the engine's breakpoint, which the patch replaces.
            if read_entry(&memory, hook).is_some_and(|entry| entry[1..] == hook.original[1..HOOK_SIZE]) {
                memory.write_all_at(&self.patch, hook.address)?;
            }
        }
        Ok(())
    }

    pub fn remove(&self, pid: u32) -> Result<()> {
        if self.hooks.is_empty() {
            return Ok(());
        }
        let memory = open_memory(pid)?;
        for hook in &self.hooks {
            if read_entry(&memory, hook).is_some_and(|entry| entry[..] == self.patch) {
                memory.write_all_at(&hook.original[..HOOK_SIZE], hook.address)?;
            }
        }
        Ok(())
    }

    /// Whether a thread of a stopped process is past the first instruction of a hooked function, and within the patch.
    pub fn would_overwrite_thread(&self, process: &Process) -> bool {
        self.hooks
            .iter()
            .any(|hook| process.has_thread_in(&(hook.address + 1..hook.address + HOOK_SIZE as u64)))
    }
}
