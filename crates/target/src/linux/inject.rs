//! System calls that pardb has a stopped process make, and the memory that it gets by them.

use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, bail, ensure};
use logging::LogError;

use super::process::Traced;
use super::sys::{self, Control};
use super::tracer::Status;
use crate::{PAGE, Target, ThreadId, abi};

const SYSTEM_CALL: [u8; 2] = [0x0f, 0x05];

/// A number that pardb and a process both count down. It outlives the process.
#[derive(Clone)]
pub struct Counter {
    page: Rc<memmap2::MmapRaw>,
    /// In the process.
    pub address: u64,
}

impl Counter {
    pub fn left(&self) -> u64 {
        sys::first_word(&self.page).load(SeqCst).max(0) as u64
    }

    /// Gives what was left.
    pub fn replace(&self, count: u64) -> u64 {
        sys::first_word(&self.page).swap(count.try_into().unwrap_or(i64::MAX), SeqCst).max(0) as u64
    }

    /// Says whether any was left.
    pub fn take(&self) -> bool {
        sys::first_word(&self.page).fetch_sub(1, SeqCst) > 0
    }
}

fn bit_of(signal: i32) -> u64 {
    1 << (signal - 1)
}

impl Traced {
    /// The kernel's own library has one, for when it cannot answer by itself.
    fn system_call_instruction(&mut self) -> Option<u64> {
        if self.system_call_at.is_none() {
            let (start, mut code) = (self.layout().ok()?.vdso?, [0; 2 * PAGE as usize]);
            let length = sys::read_memory(self.live_thread(), start, &mut code);
            let own = memchr::memmem::find(&code[..length], &SYSTEM_CALL);
            self.system_call_at = own.map(|offset| start + offset as u64);
        }
        self.system_call_at
    }

    /// One that is to make system calls. There is none unless all are stopped.
    pub(super) fn able_thread(&self) -> Result<ThreadId> {
        let able = self.order.iter().copied().filter(|id| self.threads[id].can_make_calls);
        let id = able.min_by_key(|&id| self.registers(id).is_ok_and(|own| own.system_call().is_some()));
        id.filter(|_| self.all_stopped()).context("no thread can make a system call now")
    }

    pub(super) fn system_call(&mut self, number: i64, arguments: &[u64]) -> Result<u64> {
        self.system_call_by(self.able_thread()?, number, arguments)
    }

    /// Signals that come meanwhile stay pending.
    pub(super) fn system_call_by(&mut self, id: ThreadId, number: i64, arguments: &[u64]) -> Result<u64> {
        self.await_result(id)?;
        let (saved, signal, mask) = (self.registers(id)?, sys::signal_bytes(id), sys::signal_mask(id)?);
        // The code of any other stop has its event in the second byte.
        let holds_signal = sys::signal_info(id).is_ok_and(|info| info.si_code >> 8 <= 0);
        let instruction = self.insured_system_call(&saved, mask).or_else(|| self.system_call_instruction());
        let (instruction, mut registers) = (instruction.context("the process has no vDSO")?, saved);
        for (register, &value) in abi::SYSTEM_CALL_ARGUMENTS.into_iter().zip(arguments) {
            registers.set(register, value);
        }
        registers.set(abi::INTEGER_RESULTS[0], number as u64);
        registers.set_pc(instruction);
        registers.leave_system_call();
        self.set_registers(id, registers)?;
        // The kernel would take away the handler of a signal that it has to force through.
        sys::set_signal_mask(id, !(bit_of(libc::SIGTRAP) | bit_of(libc::SIGSYS)))
            .log_error("block a thread's signals");
        let mut result = self.step_now(id, instruction);
        // Only from its usual stop can it be left suspended. And it goes on stepping until it is next resumed, so if
        // the agent is killed before that, it gets a SIGTRAP, which is fatal if it is blocked.
        let was_suspended = self.threads.get(&id).is_some_and(|thread| thread.suspended);
        if result.is_ok() && (was_suspended || !holds_signal && mask & bit_of(libc::SIGTRAP) != 0) {
            match self.stop_anew(id) {
                Ok(is_suspended) => _ = self.threads.entry(id).and_modify(|own| own.suspended = is_suspended),
                Err(error) => result = Err(error),
            }
        }
        sys::set_signal_mask(id, mask).log_error("restore a thread's signal mask");
        self.set_registers(id, saved).log_error("restore a thread's registers");
        signal.and_then(|signal| sys::set_signal_bytes(id, &signal)).log_error("restore a thread's siginfo");
        self.memory.forget();
        match result? {
            error @ -4095..0 => Err(std::io::Error::from_raw_os_error(-error as i32).into()),
            value => Ok(value as u64),
        }
    }

    /// To be called before a thread's registers are saved or changed. It runs no instruction.
    pub(super) fn await_result(&self, id: ThreadId) -> Result<()> {
        let Some(thread) = self.threads.get(&id).filter(|own| own.awaits_result.take()) else {
            return Ok(());
        };
        thread.registers.set(None);
        if self.stop_anew(id)? {
            self.tracer.put_back(
                self.pid,
                id,
                Status::Event { event: libc::PTRACE_EVENT_STOP, signal: libc::SIGSTOP },
            );
            bail!("the process has been suspended");
        }
        Ok(())
    }

    /// Moves a thread to an interrupt's stop, which comes before any instruction. Says whether its process is suspended.
    fn stop_anew(&self, id: ThreadId) -> Result<bool> {
        sys::control(id, Control::Interrupt)?;
        sys::control(id, Control::Continue(None))?;
        match self.tracer.wait_for(id)?.context("the process is ending")? {
            Status::Event { event: libc::PTRACE_EVENT_STOP, signal } => Ok(signal != libc::SIGTRAP),
            ending => {
                self.tracer.put_back(self.pid, id, ending);
                bail!("the process is ending")
            }
        }
    }

    fn step_now(&mut self, id: ThreadId, instruction: u64) -> Result<i64> {
        let mut held_back = Vec::new();
        let result = loop {
            sys::control(id, Control::Step(None))?;
            let Some(status) = self.tracer.wait_for(id)? else {
                self.threads.entry(id).and_modify(|thread| thread.stopped = false);
                bail!("the process is ending")
            };
            match status {
                Status::Signal(signal) if sys::signal_info(id)?.si_code <= 0 => held_back.push(signal),
                Status::Signal(libc::SIGTRAP) => {
                    let registers = sys::registers(id)?;
                    if registers.pc() != instruction {
                        break registers.get(abi::INTEGER_RESULTS[0]).unwrap_or_default() as i64;
                    }
                }
                Status::Signal(libc::SIGSTOP) => held_back.push(libc::SIGSTOP),
                Status::Signal(_) => break -i64::from(libc::EPERM),
                Status::Event { event: libc::PTRACE_EVENT_STOP, .. } => {}
                ending => {
                    self.tracer.put_back(self.pid, id, ending);
                    self.threads.entry(id).and_modify(|thread| thread.can_make_calls = false);
                    bail!("the process is ending")
                }
            }
        };
        held_back.into_iter().for_each(|signal| sys::send_signal(self.pid, signal));
        Ok(result)
    }

    /// Memory for code, at `start` unless that is 0.
    pub(super) fn map_code(&mut self, start: u64, length: u64) -> Result<Range<u64>> {
        let [protection, flags] =
            [libc::PROT_READ | libc::PROT_EXEC, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS];
        let own =
            self.system_call(libc::SYS_mmap, &[start, length, protection as u64, flags as u64, u64::MAX, 0])?;
        if start != 0 && own != start {
            self.unmap(own..own + length);
            bail!("the address is taken");
        }
        Ok(own..own + length)
    }

    /// Says whether it has gone.
    pub(super) fn unmap(&mut self, range: Range<u64>) -> bool {
        self.system_call(libc::SYS_munmap, &[range.start, range.end - range.start]).is_ok()
    }

    pub(super) fn new_counter(&mut self) -> Result<Counter> {
        // The padding of an ELF header serves as an empty name.
        let name = self.layout()?.vdso.context("the process has no vDSO")? + 15;
        let descriptor = self.system_call(libc::SYS_memfd_create, &[name, libc::MFD_CLOEXEC.into()])?;
        let mut share = || {
            let file = std::fs::File::options()
                .read(true)
                .write(true)
                .open(self.proc_path(&format!("fd/{descriptor}")))?;
            file.set_len(PAGE)?;
            let (page, protection) =
                (memmap2::MmapRaw::map_raw(&file)?.into(), libc::PROT_READ | libc::PROT_WRITE);
            let arguments = [0, PAGE, protection as u64, libc::MAP_SHARED as u64, descriptor, 0];
            Ok::<_, anyhow::Error>(Counter { page, address: self.system_call(libc::SYS_mmap, &arguments)? })
        };
        let counter = share();
        ensure!(self.system_call(libc::SYS_close, &[descriptor]).is_ok(), "the process is ending");
        counter.inspect(|own| self.filters.other_pages.push(own.address..own.address + PAGE))
    }
}
