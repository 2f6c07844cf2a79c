//! The raw system calls. Signals stay integers, since real-time ones have no names.
#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;
use std::ptr::{from_mut, from_ref};

use libc::{c_int, c_uint, siginfo_t};

use crate::{Registers, ThreadId};

const NT_X86_XSTATE: usize = 0x202;

/// # Safety
/// `address` and `data` must be what `request` expects, and valid where they are pointers.
unsafe fn ptrace(request: c_uint, thread: ThreadId, address: usize, data: usize) -> io::Result<i64> {
    // SAFETY: the caller vouches for the arguments.
    match unsafe { libc::ptrace(request, thread, address, data) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

/// The requests whose argument is a plain number.
#[derive(Clone, Copy)]
pub enum Control {
    Seize { options: c_int },
    Interrupt,
    Listen,
    Continue(Option<i32>),
    Step(Option<i32>),
    Detach(Option<i32>),
}

pub fn control(thread: ThreadId, control: Control) -> io::Result<()> {
    let (request, data) = match control {
        Control::Seize { options } => (libc::PTRACE_SEIZE, Some(options)),
        Control::Interrupt => (libc::PTRACE_INTERRUPT, None),
        Control::Listen => (libc::PTRACE_LISTEN, None),
        Control::Continue(signal) => (libc::PTRACE_CONT, signal),
        Control::Step(signal) => (libc::PTRACE_SINGLESTEP, signal),
        Control::Detach(signal) => (libc::PTRACE_DETACH, signal),
    };
    // SAFETY: none of these requests takes a pointer.
    unsafe { ptrace(request, thread, 0, data.unwrap_or(0) as usize) }.map(drop)
}

/// # Safety
/// `request` must write one `T` to its data argument, and all zeros must be a valid `T`.
unsafe fn fetch<T>(request: c_uint, thread: ThreadId, address: usize) -> io::Result<(i64, T)> {
    let mut value = MaybeUninit::<T>::zeroed();
    // SAFETY: the caller vouches that `value` is large enough, and valid even if nothing is written.
    unsafe { Ok((ptrace(request, thread, address, value.as_mut_ptr() as usize)?, value.assume_init())) }
}

pub fn registers(thread: ThreadId) -> io::Result<Registers> {
    const { assert!(size_of::<[u64; 27]>() == size_of::<libc::user_regs_struct>()) };
    // SAFETY: the array has the layout of `user_regs_struct`.
    Ok(Registers::from_kernel(unsafe { fetch(libc::PTRACE_GETREGS, thread, 0) }?.1))
}

pub fn set_registers(thread: ThreadId, registers: &Registers) -> io::Result<()> {
    // SAFETY: the words begin with a `user_regs_struct`.
    unsafe { ptrace(libc::PTRACE_SETREGS, thread, 0, from_ref(&registers.words) as usize) }.map(drop)
}

/// The FXSAVE area, in units of 16 bytes.
pub fn float_registers(thread: ThreadId) -> io::Result<[u128; 32]> {
    const { assert!(size_of::<[u128; 32]>() == size_of::<libc::user_fpregs_struct>()) };
    // SAFETY: the array has the size of `user_fpregs_struct`.
    Ok(unsafe { fetch(libc::PTRACE_GETFPREGS, thread, 0) }?.1)
}

pub fn set_float_registers(thread: ThreadId, area: &[u128; 32]) -> io::Result<()> {
    // SAFETY: the array has the size of `user_fpregs_struct`.
    unsafe { ptrace(libc::PTRACE_SETFPREGS, thread, 0, from_ref(area) as usize) }.map(drop)
}

/// The XSAVE area, whose size depends on the processor.
pub fn extended_registers(thread: ThreadId) -> io::Result<Vec<u8>> {
    let mut area = vec![0u8; 16 << 10];
    let mut place = libc::iovec { iov_base: area.as_mut_ptr().cast(), iov_len: area.len() };
    // SAFETY: the request writes no more than `place` describes, and stores how much that was.
    unsafe { ptrace(libc::PTRACE_GETREGSET, thread, NT_X86_XSTATE, from_mut(&mut place) as usize) }?;
    area.truncate(place.iov_len);
    Ok(area)
}

pub fn set_extended_registers(thread: ThreadId, area: &[u8]) -> io::Result<()> {
    let place = libc::iovec { iov_base: area.as_ptr().cast_mut().cast(), iov_len: area.len() };
    // SAFETY: the request only reads what `place` describes, and stores its length again.
    unsafe { ptrace(libc::PTRACE_SETREGSET, thread, NT_X86_XSTATE, from_mut(&mut { place }) as usize) }
        .map(drop)
}

fn debug_register_place(index: usize) -> usize {
    std::mem::offset_of!(libc::user, u_debugreg) + 8 * index
}

pub fn debug_register(thread: ThreadId, index: usize) -> io::Result<u64> {
    // SAFETY: the C library's wrapper gives the word as its result. No debug register holds all ones.
    unsafe { ptrace(libc::PTRACE_PEEKUSER, thread, debug_register_place(index), 0) }.map(|word| word as u64)
}

pub fn set_debug_register(thread: ThreadId, index: usize, value: u64) -> io::Result<()> {
    // SAFETY: both arguments are numbers to this process.
    unsafe { ptrace(libc::PTRACE_POKEUSER, thread, debug_register_place(index), value as usize) }.map(drop)
}

pub fn set_signal_bytes(thread: ThreadId, bytes: &[u8; size_of::<siginfo_t>()]) -> io::Result<()> {
    // SAFETY: the request reads one `siginfo_t`.
    unsafe { ptrace(libc::PTRACE_SETSIGINFO, thread, 0, from_ref(bytes) as usize) }.map(drop)
}

/// Where this processor has a component of the XSAVE area.
pub fn extended_offset(component: u32) -> usize {
    #[allow(unused_unsafe)]
    // SAFETY: every x86-64 processor has the instruction.
    let answer = unsafe { std::arch::x86_64::__cpuid_count(0xd, component) };
    answer.ebx as usize
}

pub fn signal_bytes(thread: ThreadId) -> io::Result<[u8; size_of::<siginfo_t>()]> {
    // SAFETY: the request writes one `siginfo_t`.
    Ok(unsafe { fetch(libc::PTRACE_GETSIGINFO, thread, 0) }?.1)
}

pub fn signal_info(thread: ThreadId) -> io::Result<siginfo_t> {
    // SAFETY: the request writes one `siginfo_t`.
    Ok(unsafe { fetch(libc::PTRACE_GETSIGINFO, thread, 0) }?.1)
}

pub fn event_message(thread: ThreadId) -> io::Result<u64> {
    // SAFETY: the request writes one word.
    Ok(unsafe { fetch(libc::PTRACE_GETEVENTMSG, thread, 0) }?.1)
}

pub fn signal_mask(thread: ThreadId) -> io::Result<u64> {
    // SAFETY: the request writes as many bytes as its address says.
    Ok(unsafe { fetch(libc::PTRACE_GETSIGMASK, thread, size_of::<u64>()) }?.1)
}

pub fn set_signal_mask(thread: ThreadId, mask: u64) -> io::Result<()> {
    // SAFETY: the request reads as many bytes as its address says.
    unsafe { ptrace(libc::PTRACE_SETSIGMASK, thread, size_of::<u64>(), from_ref(&mask) as usize) }.map(drop)
}

/// Of a page that another process changes too.
pub fn first_word(page: &memmap2::MmapRaw) -> &std::sync::atomic::AtomicI64 {
    // SAFETY: a mapping is aligned and not empty, and both sides change the word atomically.
    unsafe { std::sync::atomic::AtomicI64::from_ptr(page.as_mut_ptr().cast()) }
}

/// Whether an instruction of the thread has raised one of these, and it has not stopped for that yet.
pub fn has_raised(thread: ThreadId, signals: &[c_int]) -> bool {
    const BATCH: usize = 8;
    for offset in (0..).step_by(BATCH) {
        let range = libc::ptrace_peeksiginfo_args { off: offset, flags: 0, nr: BATCH as i32 };
        // SAFETY: the request reads `range`, and writes at most `BATCH` records.
        let peeked = unsafe {
            fetch::<[siginfo_t; BATCH]>(libc::PTRACE_PEEKSIGINFO, thread, from_ref(&range) as usize)
        };
        let Ok((count, queued)) = peeked else { break };
        if queued.iter().any(|info| signals.contains(&info.si_signo) && info.si_code > 0) {
            return true;
        }
        if count < BATCH as i64 {
            break;
        }
    }
    false
}

/// The next status of `thread`, or of any tracee or child if that is -1.
pub fn wait(thread: ThreadId, block: bool) -> io::Result<Option<(ThreadId, c_int)>> {
    let (mut status, flags) = (0, libc::__WALL | libc::__WNOTHREAD | if block { 0 } else { libc::WNOHANG });
    loop {
        // SAFETY: `status` is a valid place for the result.
        match unsafe { libc::waitpid(thread, from_mut(&mut status), flags) } {
            0 => return Ok(None),
            -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            -1 => return Err(io::Error::last_os_error()),
            thread => return Ok(Some((thread, status))),
        }
    }
}

/// Whom [`wait`] would tell of, and whether that has stopped for SIGTRAP. The status stays to be collected.
pub fn peek(thread: ThreadId) -> io::Result<Option<(ThreadId, bool)>> {
    let flags = libc::__WALL | libc::__WNOTHREAD | libc::WNOHANG | libc::WNOWAIT | libc::WEXITED;
    let (kind, mut info) =
        (if thread < 0 { libc::P_ALL } else { libc::P_PID }, MaybeUninit::<siginfo_t>::zeroed());
    // SAFETY: `info` is a valid place for the result, and is all zeros if there is none.
    unsafe {
        if libc::waitid(kind, thread.max(0) as libc::id_t, info.as_mut_ptr(), flags) == -1 {
            return Err(io::Error::last_os_error());
        }
        let info = info.assume_init();
        Ok((info.si_pid() != 0)
            .then(|| (info.si_pid(), info.si_code == libc::CLD_TRAPPED && info.si_status() == libc::SIGTRAP)))
    }
}

pub fn send_signal(pid: ThreadId, signal: c_int) {
    // SAFETY: the call takes no pointer.
    unsafe { libc::kill(pid, signal) };
}

/// Reads as much as is readable, and says how much that was.
pub fn read_memory(thread: ThreadId, address: u64, into: &mut [u8]) -> usize {
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: into.len() };
    // SAFETY: `local` describes `into`. The kernel checks `remote`.
    unsafe { libc::process_vm_readv(thread, &local, 1, &remote, 1, 0) }.max(0) as usize
}

/// Writes only where the process itself could.
pub fn write_memory(thread: ThreadId, address: u64, bytes: &[u8]) -> bool {
    let local = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: bytes.len() };
    // SAFETY: `local` describes `bytes`, which the call only reads. The kernel checks `remote`.
    unsafe { libc::process_vm_writev(thread, &local, 1, &remote, 1, 0) == bytes.len() as isize }
}

pub fn poke_word(thread: ThreadId, address: u64, word: u64) -> io::Result<()> {
    // SAFETY: both arguments are numbers to this process.
    unsafe { ptrace(libc::PTRACE_POKETEXT, thread, address as usize, word as usize) }.map(drop)
}

/// The words at these addresses, up to the first that cannot be read.
pub fn read_words(thread: ThreadId, addresses: &[u64]) -> Vec<u64> {
    let place = |&address: &u64| libc::iovec { iov_base: address as *mut libc::c_void, iov_len: 8 };
    let remote = Vec::from_iter(addresses.iter().take(libc::UIO_MAXIOV as usize).map(place));
    let mut words = vec![0; remote.len()];
    let local = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: 8 * words.len() };
    // SAFETY: `local` describes `words`, and the kernel checks the other process's addresses.
    let length =
        unsafe { libc::process_vm_readv(thread, &local, 1, remote.as_ptr(), remote.len() as u64, 0) };
    words.truncate(length.max(0) as usize / 8);
    words
}
