//! Raw system calls. They are safe in signal handlers and `vfork` children, and leave `errno` alone.

use core::ffi::CStr;

pub const READ: usize = 0;
pub const OPEN: usize = 2;
pub const CLOSE: usize = 3;
pub const MMAP: usize = 9;
pub const MPROTECT: usize = 10;
pub const MUNMAP: usize = 11;
pub const RT_SIGACTION: usize = 13;
pub const RT_SIGPROCMASK: usize = 14;
pub const PREAD: usize = 17;
pub const PWRITE: usize = 18;
pub const ACCESS: usize = 21;
pub const GETPID: usize = 39;
pub const SOCKET: usize = 41;
pub const CONNECT: usize = 42;
pub const SENDTO: usize = 44;
pub const GETSOCKOPT: usize = 55;
pub const EXECVE: usize = 59;
pub const GETEUID: usize = 107;
pub const SIGALTSTACK: usize = 131;
pub const PRCTL: usize = 157;
pub const GETTID: usize = 186;
pub const EXIT_GROUP: usize = 231;
pub const RT_TGSIGQUEUEINFO: usize = 297;

pub const EINTR: usize = 4;
pub const EMFILE: usize = 24;

pub const PAGE_SIZE: usize = 4096;
pub const PROT_READ: usize = 1;
pub const PROT_WRITE: usize = 2;
pub const PROT_EXEC: usize = 4;
const MAP_PRIVATE_ANONYMOUS_NORESERVE: usize = 0x4022;
const O_NONBLOCK_CLOEXEC: usize = 0o2004000;

/// Returns the result, or the error number. An interrupted call is repeated.
///
/// # Safety
/// `arguments` must be valid for the system call `number`.
pub unsafe fn call<const N: usize>(number: usize, arguments: [usize; N]) -> Result<usize, usize> {
    let mut registers = [0; 6];
    registers[..N].copy_from_slice(&arguments);
    loop {
        let result: isize;
        // SAFETY: the caller vouches for the arguments.
        unsafe {
            core::arch::asm!(
                "syscall",
                inlateout("rax") number => result,
                in("rdi") registers[0], in("rsi") registers[1], in("rdx") registers[2],
                in("r10") registers[3], in("r8") registers[4], in("r9") registers[5],
                out("rcx") _, out("r11") _,
                options(nostack),
            )
        };
        match result {
            -4095..0 if -result as usize == EINTR => {}
            -4095..0 => return Err(-result as usize),
            _ => return Ok(result as usize),
        }
    }
}

/// The address of a value, as a system call's argument.
pub fn address_of<T: ?Sized>(pointer: *const T) -> usize {
    pointer.cast::<u8>().expose_provenance()
}

pub fn get_pid() -> u32 {
    // SAFETY: the call takes no argument.
    unsafe { call(GETPID, []) }.unwrap_or(0) as u32
}

pub fn get_thread_id() -> u32 {
    // SAFETY: the call takes no argument.
    unsafe { call(GETTID, []) }.unwrap_or(0) as u32
}

pub fn get_thread_pointer() -> u64 {
    let pointer;
    // SAFETY: the first word of a thread's control block points to itself.
    unsafe { core::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, readonly)) };
    pointer
}

/// `mode` is that of access(2).
pub fn can_access(path: &CStr, mode: usize) -> bool {
    // SAFETY: the path ends in a zero.
    unsafe { call(ACCESS, [address_of(path), mode]) }.is_ok()
}

/// Returns the address of new zeroed memory.
pub fn map_memory(size: usize) -> Option<usize> {
    let protection = PROT_READ | PROT_WRITE;
    // SAFETY: an anonymous mapping at no fixed address changes no existing memory.
    unsafe { call(MMAP, [0, size, protection, MAP_PRIVATE_ANONYMOUS_NORESERVE, usize::MAX, 0]) }.ok()
}

/// Overwrites memory that may be read-only, and leaves its pages with `protection` if it has to change that.
///
/// # Safety
/// The bytes at `address` must be the caller's to replace.
pub unsafe fn write_protected(address: usize, bytes: &[u8], protection: usize) -> bool {
    const WRITE_ONLY: usize = 1;
    let start = address & !(PAGE_SIZE - 1);
    let length = address + bytes.len() - start;
    // SAFETY: the caller vouches for the destination, and the other arguments describe `bytes`.
    unsafe {
        if let Some(memory) = Descriptor::open(c"/proc/self/mem", WRITE_ONLY)
            && call(PWRITE, [memory.0, address_of(bytes), bytes.len(), address]) == Ok(bytes.len())
        {
            return true;
        }
        if call(MPROTECT, [start, length, protection | PROT_WRITE]).is_err() {
            return false;
        }
        (address as *mut u8).copy_from(bytes.as_ptr(), bytes.len());
        call(MPROTECT, [start, length, protection]).is_ok()
    }
}

/// An open file, which is closed on drop.
pub struct Descriptor(pub usize);

impl Descriptor {
    pub fn open(path: &CStr, flags: usize) -> Option<Self> {
        // SAFETY: the path ends in a zero.
        unsafe { call(OPEN, [address_of(path), flags | O_NONBLOCK_CLOEXEC]) }.ok().map(Self)
    }

    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Option<usize> {
        // SAFETY: the call writes no more than the buffer holds.
        unsafe { call(PREAD, [self.0, address_of(buffer.as_mut_ptr()), buffer.len(), offset as usize]) }.ok()
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor has no other owner. Linux releases it whatever the result is.
        let _ = unsafe { call(CLOSE, [self.0]) };
    }
}
