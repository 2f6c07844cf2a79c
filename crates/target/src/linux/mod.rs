//! The ptrace back end.

pub mod attach;
mod dump;
mod events;
mod filters;
mod float;
pub mod inject;
mod insurance;
mod interrupted_wait;
mod leftovers;
mod memory;
mod process;
mod regions;
mod sys;
pub mod tracer;
mod watch;

use anyhow::{Context, Result};

use crate::{Activity, Layout, Origin, Registers};

/// By the system call that a thread was stopped in.
pub fn activity(registers: &Registers) -> Activity {
    let waits = registers.will_restart()
        || registers.system_call().is_some_and(|call| call.1 == -i64::from(libc::EINTR));
    match registers.system_call().map_or(-1, |call| call.0) {
        // On a busy machine, a sleep may be over long before the thread gets to leave it.
        libc::SYS_nanosleep | libc::SYS_clock_nanosleep => Activity::Sleeping,
        _ if !waits => Activity::Computing,
        libc::SYS_pause | libc::SYS_rt_sigsuspend => Activity::Sleeping,
        // A sleep that was stopped before goes on under this number. Unlike `poll`, it has no second argument.
        libc::SYS_restart_syscall if registers.system_call_argument(1) == 0 => Activity::Sleeping,
        libc::SYS_read | libc::SYS_readv if registers.system_call_argument(0) == 0 => Activity::ReadingInput,
        libc::SYS_read
        | libc::SYS_readv
        | libc::SYS_write
        | libc::SYS_writev
        | libc::SYS_openat
        | libc::SYS_flock
        | libc::SYS_fcntl => Activity::InputOrOutput,
        libc::SYS_futex => Activity::WaitingForThread,
        libc::SYS_wait4 | libc::SYS_waitid => Activity::WaitingForChild,
        _ => Activity::WaitingForEvent,
    }
}

/// Reads the bytes of a `siginfo_t`.
pub fn signal_origin(info: &[u8]) -> Option<Origin> {
    use libc::*;
    let int = |at: usize| Some(i32::from_le_bytes(*info.get(at..)?.first_chunk()?));
    Some(match (int(0)?, int(8)?) {
        (_, SI_USER | SI_TKILL | SI_QUEUE) => Origin::Process(int(16)? as u32),
        (SIGSEGV | SIGBUS | SIGILL | SIGFPE, code @ 1..) => {
            Origin::Fault { code, address: u64::from_le_bytes(*info.get(16..)?.first_chunk()?) }
        }
        _ => Origin::Kernel,
    })
}

/// An entry of the auxiliary vector.
pub fn auxiliary(vector: &[u8], key: u64) -> Option<u64> {
    let entries = vector.as_chunks::<8>().0.as_chunks().0.iter().map(|entry| entry.map(u64::from_le_bytes));
    entries.filter(|&[own, value]| own == key && value != 0).map(|[_, value]| value).next()
}

pub fn layout(vector: &[u8]) -> Result<Layout> {
    Ok(Layout {
        entry_point: auxiliary(vector, libc::AT_ENTRY).context("the process has no program")?,
        loader: auxiliary(vector, libc::AT_BASE),
        vdso: auxiliary(vector, libc::AT_SYSINFO_EHDR),
    })
}

pub fn without_deleted_mark(path: &str) -> &str {
    path.strip_suffix(" (deleted)").unwrap_or(path)
}

/// From the text of `/proc/PID/status`.
pub fn field_of_status(status: &[u8], name: &str) -> Option<String> {
    let status = String::from_utf8_lossy(status);
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
}
