//! The few calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use logging::LogError;
use rustix::process::{Resource, Rlimit, Signal};

fn signal_set(signals: &[i32]) -> libc::sigset_t {
    // SAFETY: all zeros is a valid `sigset_t`, and both calls only write to it.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

/// The signal state that this process was started with. Rust's runtime and the agent change theirs.
static INHERITED_MASK: AtomicU64 = AtomicU64::new(0);
static INHERITED_IGNORED: AtomicU64 = AtomicU64::new(0);
const CHANGED_DISPOSITIONS: [i32; 2] = [libc::SIGPIPE, libc::SIGCHLD];

/// It runs before Rust's runtime, which ignores SIGPIPE.
#[used]
#[unsafe(link_section = ".init_array")]
static SAVE_INHERITED_SIGNALS: extern "C" fn() = save_inherited_signals;

extern "C" fn save_inherited_signals() {
    // SAFETY: both calls only fill the zeroed value that they are given.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            libc::SIG_BLOCK,
            0usize,
            INHERITED_MASK.as_ptr(),
            size_of::<u64>(),
        );
        for signal in CHANGED_DISPOSITIONS {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            INHERITED_IGNORED.fetch_or(u64::from(action.sa_sigaction == libc::SIG_IGN) << signal, Relaxed);
        }
    }
}

/// Makes `command` inherit the signal mask and the ignored signals that this process did.
pub fn restore_inherited_signals(command: &mut Command) {
    let restore = || {
        // SAFETY: the mask is a valid set, and neither disposition is a function.
        unsafe {
            libc::syscall(
                libc::SYS_rt_sigprocmask,
                libc::SIG_SETMASK,
                INHERITED_MASK.as_ptr(),
                0usize,
                size_of::<u64>(),
            );
            for signal in CHANGED_DISPOSITIONS {
                let is_ignored = INHERITED_IGNORED.load(Relaxed) >> signal & 1 != 0;
                libc::signal(signal, if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL });
            }
        }
        Ok(())
    };
    // SAFETY: `restore` only makes system calls, which is allowed between fork and exec.
    unsafe { command.pre_exec(restore) };
}

/// Takes SIGTSTP's default action although the process has a handler. It returns when the process is continued.
pub fn suspend_process() {
    // SAFETY: the saved action is the one that was installed, and is put back unchanged.
    unsafe {
        let mut installed = std::mem::zeroed();
        libc::sigaction(libc::SIGTSTP, &std::mem::zeroed(), &mut installed);
        libc::raise(libc::SIGTSTP);
        libc::sigaction(libc::SIGTSTP, &installed, std::ptr::null_mut());
    }
}

/// Blocks `signals`, and returns a descriptor that reads them. It must come before any thread, so that all block them.
pub fn open_signal_descriptor(signals: &[i32]) -> io::Result<OwnedFd> {
    let set = signal_set(signals);
    // SAFETY: `set` is valid, and the new descriptor has no other owner.
    unsafe {
        // Whoever started pardb may have ignored it, and then the kernel would tell of no stop.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
        match libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor)),
        }
    }
}

/// What becomes of a child in relation to the agent.
#[derive(Clone, Copy, PartialEq)]
pub enum Isolation {
    /// It gets a session of its own, out of reach of Ctrl-C, and SIGTERM when the agent dies.
    EndsWithAgent,
    /// It gets a session of its own.
    OutlivesAgent,
    /// It stays in the user's process group, with the user's terminal.
    None,
}

/// Gives a child the signal state and the limits that pardb was started with.
pub fn isolate(command: &mut Command, open_files: Rlimit, isolation: Isolation) {
    let prepare = move || {
        if isolation != Isolation::None {
            rustix::process::setsid()?;
        }
        rustix::process::setrlimit(Resource::Nofile, open_files)?;
        rustix::process::set_parent_process_death_signal(
            (isolation == Isolation::EndsWithAgent).then_some(Signal::TERM),
        )?;
        Ok(())
    };
    // SAFETY: `prepare` only makes system calls, which is allowed between fork and exec.
    unsafe { command.pre_exec(prepare) };
    restore_inherited_signals(command);
}

/// Returns a copy of an inherited descriptor, if that is open.
pub fn duplicate_descriptor(descriptor: i32) -> Option<OwnedFd> {
    // SAFETY: the call takes no pointer, and the new descriptor has no other owner.
    unsafe {
        let copy = libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 0);
        (copy >= 0).then(|| OwnedFd::from_raw_fd(copy))
    }
}

/// The wait status of a process that has been reaped, which Linux keeps since 6.15.
pub fn get_reaped_status(pidfd: &OwnedFd) -> Option<i32> {
    const PIDFD_GET_INFO: libc::Ioctl = 0xc040_ff0b;
    const PIDFD_INFO_EXIT: u32 = 1 << 3;
    // The first version of `struct pidfd_info` begins with a mask, and ends with the status.
    let mut info = [0u32; 16];
    info[0] = PIDFD_INFO_EXIT;
    // SAFETY: the request's number says that the structure has these 64 bytes.
    let result = unsafe { libc::ioctl(pidfd.as_raw_fd(), PIDFD_GET_INFO, info.as_mut_ptr()) };
    (result == 0 && info[0] & PIDFD_INFO_EXIT != 0).then_some(info[15] as i32)
}

/// Gives the next program the same addresses in every rank and every run, where the system allows that.
pub fn disable_address_randomisation() {
    // SAFETY: the call takes no pointer, and the first one only asks.
    unsafe { libc::personality((libc::personality(0xffff_ffff) | libc::ADDR_NO_RANDOMIZE) as _) };
}

/// Takes a descriptor that the front end left open for the agent.
pub fn inherit(descriptor: i32) -> io::Result<OwnedFd> {
    // SAFETY: the front end passes a descriptor that nothing else in this process knows of.
    let owned = unsafe { OwnedFd::from_raw_fd(descriptor) };
    rustix::io::fcntl_setfd(&owned, rustix::io::FdFlags::CLOEXEC)?;
    Ok(owned)
}

/// Leaves the session and the descriptors of whoever has started this process, but for the standard three, and sets
/// `variables`. If it `forks`, the caller's own process ends here. It must come before any thread.
pub fn become_daemon(forks: bool, variables: &[(String, String)]) -> io::Result<()> {
    let entries = std::fs::read_dir("/proc/self/fd")?.flatten();
    let inherited: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    let mut everywhere = rustix::thread::CpuSet::new();
    (0..rustix::thread::CpuSet::MAX_CPU).for_each(|cpu| everywhere.set(cpu));
    // SAFETY: there is one thread, and nothing in this process owns a descriptor above 2 yet.
    unsafe {
        match if forks { libc::fork() } else { 0 } {
            -1 => return Err(io::Error::last_os_error()),
            0 => {}
            _ => libc::_exit(0),
        }
        inherited.into_iter().filter(|&own| own > 2).for_each(|own| _ = libc::close(own));
        variables.iter().for_each(|(name, value)| std::env::set_var(name, value));
    }
    rustix::process::setsid().log_error("start a session");
    // The rank that has started it may be bound to one core.
    rustix::thread::sched_setaffinity(None, &everywhere).log_error("widen the agent's CPU affinity");
    // A copy that was sent has no name.
    Ok(rustix::thread::set_name(c"pardb")?)
}

/// It takes real-time signals too, which have no names.
pub fn send_numbered_signal(pid: u32, signal: i32) -> io::Result<()> {
    // SAFETY: the call takes no pointer.
    if unsafe { libc::kill(pid as i32, signal) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub fn stop_thread(pid: u32, thread: u32) {
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_tgkill, pid, thread, libc::SIGSTOP) };
}
