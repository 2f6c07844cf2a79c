//! What an agent needs of a process that is traced only from time to time.

use std::ops::Range;

use protocol::Signal;

use crate::Process;
use crate::run::Fault;

/// A function whose call may be a failure.
pub struct GuardedFunction {
    pub name: &'static str,
    pub address: u64,
    /// Its code, as the file has it.
    pub code: &'static [u8],
}

impl Process {
    /// Reads the program and the list of libraries again. The process should not be loading one.
    pub fn reload_modules(&mut self) -> anyhow::Result<()> {
        self.target.forget_memory();
        self.read_program()?;
        self.refresh_libraries();
        Ok(())
    }

    /// For after memory was changed from outside. All threads must be stopped.
    pub fn refresh_modules(&mut self) {
        self.target.forget_memory();
        self.refresh_libraries();
    }

    /// The address of a name that the preloaded library exports.
    pub fn find_preload_symbol(&self, name: &str) -> Option<u64> {
        self.scene(None).hidden_symbol(name)
    }

    pub fn read_memory(&self, address: u64, buffer: &mut [u8]) -> anyhow::Result<()> {
        self.target.forget_memory();
        self.target.read(address, buffer)
    }

    pub fn list_guarded_functions(&self) -> Vec<GuardedFunction> {
        let mut functions = Vec::new();
        for (name, code, symbol) in self.find_guarded_symbols(0) {
            let bytes = code.module.bytes_at(symbol.address);
            functions.push(GuardedFunction {
                name,
                address: code.in_process(symbol.address),
                code: bytes.get(..symbol.size as usize).unwrap_or_default(),
            });
        }
        functions
    }

    /// Remembers a fault that a thread got while it was not traced. All threads must be stopped.
    pub fn import_fault(&mut self, thread_pointer: u64, pc: u64, sp: u64, signal_info: &[u8]) -> Option<()> {
        let has_pointer = |&id: &target::ThreadId| self.target.thread_pointer(id) == Some(thread_pointer);
        let thread = self.threads.iter().map(|thread| thread.id).find(has_pointer)?;
        let signal = Signal(i32::from_le_bytes(*signal_info.first_chunk()?));
        self.failures.add_fault(Fault {
            thread,
            signal,
            origin: target::signal_origin(signal_info)?,
            pc,
            sp,
        });
        Some(())
    }

    /// Whether a stopped thread's next instruction is in `range`.
    pub fn has_thread_in(&self, range: &Range<u64>) -> bool {
        let mut registers = self.threads.iter().filter_map(|thread| self.target.registers(thread.id).ok());
        registers.any(|registers| range.contains(&registers.pc()))
    }

    /// Whether a failure has begun whose report would be lost if the process were detached now.
    pub fn may_be_failing(&self) -> bool {
        self.guards.has_suspects() || self.failures.noted.is_some() || self.failures.is_ending()
    }

    pub fn set_rank(&mut self, rank: u32) {
        self.identity.rank = rank;
    }
}
