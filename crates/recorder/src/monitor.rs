//! The protocol between the preloaded library and the agent, by which a process is monitored without ptrace.
//!
//! For each event the library connects to the agent's abstract socket, sends a [`Notification`] and perhaps a path, and
//! blocks until the agent sends one [`Reply`] byte or closes the connection.

use crate::record::plain_data;

/// Its value is `MODE,PID,SOCKET,NAMES`: a [`Mode`], the pid of the rank's exec wrapper, the agent's socket name, and
/// file-name prefixes separated by `/`. A program with such a name notifies the agent when it starts.
pub const CONFIG_VARIABLE: &str = "PARDB_PRELOAD";
/// AddressSanitizer refuses to start unless it is the first library or has this option.
pub const ASAN_OPTION: &str = "verify_asan_link_order=0";
/// The first argument of the pardb process that replaces a launcher inside a job script.
pub const LAUNCH_ARGUMENT: &core::ffi::CStr = c"__launch";

/// The exported name of the library's [`FaultLog`].
pub const FAULT_LOG_SYMBOL: &str = "pardb_fault_log";
/// The exported name of the library's table of [`EntryHook`]s.
pub const HOOK_TABLE_SYMBOL: &str = "pardb_entry_hooks";
/// The exported function that a hooked function calls.
pub const HOOK_FUNCTION_SYMBOL: &str = "pardb_entry_hook";

pub const FAULT_LOG_LENGTH: usize = 32;
pub const HOOK_LIMIT: usize = 32;
/// The size of the patch at a hooked function's entry: an indirect call, followed by its target.
pub const HOOK_SIZE: usize = 14;
/// `call [rip + 0]`. It is one instruction, so no thread can be stopped inside the patch.
pub const HOOK_CALL: [u8; 6] = [0xff, 0x15, 0, 0, 0, 0];

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub enum Mode {
    /// The agent traces the process. The library only propagates itself and reports launchers and rank numbers.
    Traced = b't',
    /// Nothing traces the process until the library asks for it.
    Monitored = b'm',
}

/// The values of [`Notification::kind`].
pub mod kind {
    /// A program has been loaded. The path is the one that was executed, and `value` has [`super::start_flag`]s.
    pub const PROGRAM_START: u32 = 1;
    /// The process is about to initialise MPI.
    pub const MPI_INIT: u32 = 2;
    /// MPI has been initialised. `value` is the world rank, and `detail` the world size.
    pub const MPI_READY: u32 = 3;
    /// The signal `value` is about to end the process. `detail` is the pid of its sender, or 0.
    pub const FATAL_SIGNAL: u32 = 4;
    /// The process is about to exit with the status `value`. `detail` is 1 if that may be a failure.
    pub const EXIT: u32 = 5;
    /// The process may be about to fail: it has entered a hooked function, or its own handler is getting SIGABRT.
    pub const POSSIBLE_FAILURE: u32 = 6;
    /// The process is about to execute the static program at the path. `value` is 1 if it spawns a child for that.
    pub const STATIC_EXEC: u32 = 7;
    /// From pardb's own [`super::LAUNCH_ARGUMENT`] process. A message of pardb's protocol follows.
    pub const LAUNCH: u32 = 8;
}

pub mod start_flag {
    pub const HAS_MPI: u32 = 1;
    pub const HAS_SANITIZER: u32 = 2;
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub enum Reply {
    /// Also what a closed connection means.
    Continue,
    /// The process is a wrapper of the rank, and must report its exit.
    ReportExit,
    /// The process is the rank, and must report its exit and fatal signals.
    ReportFailures,
    /// The process executes programs without the C library, so the variables must be put back into its environment.
    KeepEnvironment,
    /// The process is a launcher, and must execute pardb with [`LAUNCH_ARGUMENT`].
    InterceptLauncher,
    /// The process must not pass the library on.
    StopPropagating,
}

impl Reply {
    pub fn from_byte(byte: u8) -> Self {
        let replies = [
            Self::ReportExit,
            Self::ReportFailures,
            Self::KeepEnvironment,
            Self::InterceptLauncher,
            Self::StopPropagating,
        ];
        replies.into_iter().find(|&reply| reply as u8 == byte).unwrap_or(Self::Continue)
    }
}

plain_data! {
    pub struct Notification {
        pub kind: u32,
        /// The pid of the exec wrapper that the process descends from, which identifies the rank.
        pub wrapper_pid: u32,
        pub value: u32,
        pub detail: u32,
        /// The number of bytes of the path that follows.
        pub path_length: u32,
    }

    /// A fault that was passed to the program's own handler.
    pub struct LoggedFault {
        pub thread_pointer: u64,
        pub pc: u64,
        pub sp: u64,
        /// The beginning of its `siginfo_t`.
        pub signal_info: [u8; 24],
    }

    /// Fault number N is at N modulo the length.
    pub struct FaultLog {
        pub count: u64,
        pub faults: [LoggedFault; FAULT_LOG_LENGTH],
    }

    /// A function whose entry the agent has patched. The library undoes the patch if the agent is gone.
    pub struct EntryHook {
        pub address: u64,
        pub original: [u8; 16],
    }
}
