//! The threads, registers and memory of one process, behind the [`Target`] trait. Nothing here knows DWARF.

pub mod aarch64;
mod architecture;
mod core_file;
mod journal;
mod linux;
mod registers;
pub mod remote;
mod x86_64;

use std::convert::Infallible;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
pub use architecture::{Abi, Architecture, Flow, Instruction, LONGEST_INSTRUCTION};
pub use core_file::CoreFile;
pub use linux::attach::AttachError;
pub use linux::inject::Counter;
pub use linux::signal_origin;
pub use linux::tracer::Tracer;
pub use registers::{FrameRegisters, RegisterKind, Registers};
pub use x86_64::filter::Filter;
pub use x86_64::{abi, dataflow, decode, operands};

/// Says whether it has read everything.
pub type SharedReader = dyn Fn(u64, &mut [u8]) -> bool + Sync;

/// The system's number for a thread.
pub type ThreadId = i32;

/// A back end that follows no child has events that can pass between threads.
pub enum Event<Child = Box<dyn Target>> {
    /// `unpassed` means that the thread was sent round a trap, but has yet to run the instruction under it.
    Stopped {
        thread: ThreadId,
        cause: Cause<Child>,
        unpassed: bool,
    },
    /// The thread counts as running until its first stop.
    ThreadStarted(ThreadId),
    ThreadEnded(ThreadId),
    Exited(i32),
    Killed(i32),
    /// The way to the process is gone, for this reason.
    Lost(String),
    /// A trap or a watched place could not be set after all.
    Refused(String),
    Note(String),
    /// What the process has written, where a stub passes that on.
    Output(Vec<u8>),
}

impl Event<Infallible> {
    fn widen(self) -> Event {
        match self {
            Self::Stopped { thread, cause, unpassed } => {
                let cause = match cause {
                    Cause::Trap(address) => Cause::Trap(address),
                    Cause::Stepped => Cause::Stepped,
                    Cause::Watched { places, has_stepped } => Cause::Watched { places, has_stepped },
                    Cause::Signal(signal) => Cause::Signal(signal),
                    Cause::Exec => Cause::Exec,
                    _ => Cause::Paused,
                };
                Event::Stopped { thread, cause, unpassed }
            }
            Self::ThreadStarted(id) => Event::ThreadStarted(id),
            Self::ThreadEnded(id) => Event::ThreadEnded(id),
            Self::Exited(code) => Event::Exited(code),
            Self::Killed(signal) => Event::Killed(signal),
            Self::Lost(why) => Event::Lost(why),
            Self::Refused(why) => Event::Refused(why),
            Self::Note(text) => Event::Note(text),
            Self::Output(text) => Event::Output(text),
        }
    }
}

pub enum Cause<Child = Box<dyn Target>> {
    /// It reached a trap, which may have been removed since. The thread stands at this address.
    Trap(u64),
    Stepped,
    /// An instruction has touched these of the watched places, by their bits. It may also have been a single step.
    Watched {
        places: u8,
        has_stepped: bool,
    },
    /// Nothing happened that the program would notice.
    Paused,
    /// The signal is delivered only if it is given to [`Target::resume`].
    Signal(i32),
    /// An operation has raised these exceptions, which [`Target::trap_float_errors`] asked for. It has not run.
    FloatError(u8),
    /// The process is ending with this status, as `waitpid` would give it, and that cannot be undone. `is_cause`
    /// marks the thread that called `exit`.
    Ending {
        status: std::process::ExitStatus,
        is_cause: bool,
    },
    /// The child is stopped. One that shares the memory keeps the parent waiting until `ChildLeft`.
    Forked {
        child: Child,
        shares_memory: bool,
    },
    ChildLeft,
    /// The process runs another program now. It has only this thread, and no traps.
    Exec,
}

/// How an attempt to run the instruction under a trap, without lifting the trap, turned out.
pub enum Bypass {
    /// Resuming or stepping the thread will run it.
    Prepared,
    /// It has been carried out.
    Done,
    Impossible,
}

/// Where a signal came from.
#[derive(Clone, Copy)]
pub enum Origin {
    /// The thread's own instruction, with the system's `si_code` and the address at fault.
    Fault {
        code: i32,
        address: u64,
    },
    Process(u32),
    Kernel,
}

/// What a thread that is not being looked at does.
#[derive(Clone, Copy, PartialEq)]
pub enum Activity {
    Computing,
    Sleeping,
    ReadingInput,
    InputOrOutput,
    WaitingForThread,
    WaitingForChild,
    WaitingForEvent,
    Suspended,
}

/// What one debug register watches: 1, 2, 4 or 8 bytes at a multiple of that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WatchedPlace {
    pub address: u64,
    pub length: u8,
    pub with_reads: bool,
}

/// All that a call would change of a thread.
pub struct ThreadState {
    registers: Registers,
    extended: Vec<u8>,
    signal: Option<[u8; 128]>,
}

pub struct CorePlan {
    /// The thread that the core is about, and the signal that it has stopped for.
    pub thread: ThreadId,
    pub signal: Option<i32>,
    /// Bytes that the core is to have in the place of the memory's own, by address.
    pub patches: Vec<(u64, Vec<u8>)>,
}

/// What the system told a program about itself when it started.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub entry_point: u64,
    pub loader: Option<u64>,
    pub vdso: Option<u64>,
}

/// A process, or a stand-in for one. A method with a body does what fits a stand-in, which cannot run.
///
/// A thread can be killed at any moment, so requests that control it do not fail; its end arrives as an event.
pub trait Target {
    fn architecture(&self) -> Architecture {
        Architecture::X86_64
    }

    /// Whether it is behind a stub: each request costs a round trip, and its pid means nothing on this machine.
    fn is_far(&self) -> bool {
        false
    }

    /// Fills all of `into`. Traps do not show.
    fn read(&self, address: u64, into: &mut [u8]) -> Result<()>;

    /// A way for several threads to read data at once. It sees traps as they are, so it is not for code.
    fn shared_reader(&self) -> Option<Box<SharedReader>> {
        None
    }

    /// The words of data at the first of these addresses: as many as can be had at the cost of one read.
    fn scattered_words(&self, _addresses: &[u64]) -> Vec<u64> {
        Vec::new()
    }

    fn layout(&self) -> Result<Layout>;
    /// The running program, and the path that it was started from.
    fn program(&self) -> Result<(File, PathBuf)>;

    /// Opens a file as the process would.
    fn open(&self, path: &Path) -> Result<File> {
        Ok(File::open(path)?)
    }

    /// The file that is mapped at `address`, even if it has lost the `name` that the loader knows.
    fn mapped_file(&self, _address: u64, _name: &str) -> Result<(File, PathBuf)> {
        bail!(NOT_RUNNING)
    }

    /// Names copies of a far process's program and root folder, and gives back the former ones.
    fn use_files(&mut self, _program: Option<PathBuf>, _sysroot: Option<PathBuf>) -> [Option<PathBuf>; 2] {
        [None, None]
    }

    fn pid(&self) -> u32 {
        0
    }

    /// Whether it can run.
    fn is_live(&self) -> bool {
        false
    }

    /// Oldest first.
    fn threads(&self) -> Vec<ThreadId> {
        Vec::new()
    }

    fn registers(&self, _thread: ThreadId) -> Result<Registers> {
        bail!(NOT_RUNNING)
    }

    /// A vector or floating-point register, by its DWARF number.
    fn wide_register(&self, _thread: ThreadId, _number: u16) -> Result<u128> {
        bail!(NOT_RUNNING)
    }

    /// Nothing while the thread has no thread-local storage.
    fn thread_pointer(&self, thread: ThreadId) -> Option<u64> {
        let number = self.architecture().abi().thread_pointer;
        let apart = || Some(self.wide_register(thread, number).ok()? as u64);
        self.registers(thread).ok()?.get(number).or_else(apart).filter(|&pointer| pointer != 0)
    }

    /// The whole of vector register `index`, as wide as the processor has it.
    fn vector_register(&self, _thread: ThreadId, _index: usize) -> Result<Vec<u8>> {
        bail!(NOT_RUNNING)
    }

    /// Of the signal that the thread has stopped for.
    fn signal_origin(&self, _thread: ThreadId) -> Option<Origin> {
        None
    }

    fn activity(&self, thread: ThreadId) -> Activity {
        self.registers(thread).map_or(Activity::Computing, |registers| linux::activity(&registers))
    }

    /// A size in bytes from `/proc/PID/status`, such as `VmRSS`.
    fn memory_use(&self, _name: &str) -> Result<u64> {
        bail!(NOT_RUNNING)
    }

    /// Writes a core file, or with no file only works out its size.
    fn save_core(&self, _file: Option<&File>, _plan: &CorePlan) -> Result<u64> {
        bail!(NOT_RUNNING)
    }

    fn save_state(&self, _thread: ThreadId) -> Result<ThreadState> {
        bail!(NOT_RUNNING)
    }

    fn restore_state(&self, _thread: ThreadId, _state: &ThreadState) {}

    /// Why there can be no watchpoints.
    fn check_watching(&self) -> Result<()> {
        Ok(())
    }

    /// Asks for [`Cause::Watched`] from every thread, also from those to come.
    fn watch(&mut self, _places: &[WatchedPlace]) -> Result<()> {
        bail!(NOT_RUNNING)
    }

    /// Changes a register, by its DWARF number, at the user's wish.
    fn set_register(&self, _thread: ThreadId, _number: u16, _value: u128) -> Result<()> {
        bail!(NOT_RUNNING)
    }

    /// Changes memory at the user's wish.
    fn write(&self, _address: u64, _bytes: &[u8]) -> Result<()> {
        bail!(NOT_RUNNING)
    }

    /// Drops what was remembered of memory, which other processes can change while this one is stopped.
    fn forget_memory(&self) {}

    fn insert_trap(&mut self, _address: u64) -> Result<()> {
        bail!(NOT_RUNNING)
    }

    fn remove_trap(&mut self, _address: u64) {}

    /// Makes the process survive its traps if pardb is killed. It does nothing unless all threads are stopped.
    fn insure(&mut self) {}

    /// Whether [`Target::filter_trap`] would find a way.
    fn check_filter(&self, _filter: &Filter) -> Result<()> {
        bail!("the process is behind a stub")
    }

    /// Has the process pass a trap by itself where the filter's test is zero. All threads must be stopped. The filter may go
    /// at any time, and does when any trap comes or goes.
    fn filter_trap(&mut self, filter: &Filter) -> Result<()> {
        self.check_filter(filter)
    }

    fn has_filter(&self, _site: u64) -> bool {
        false
    }

    /// All threads must be stopped.
    fn share_counter(&mut self) -> Option<Counter> {
        None
    }

    fn remove_filters(&mut self) {}

    /// Forgets the changes to code that is no longer mapped.
    fn forget_code(&mut self, _is_gone: &dyn Fn(u64) -> bool) {}

    /// Gets a thread that stands at a trap past it. `spare` is unused executable memory near the trap.
    fn bypass_trap(&mut self, _thread: ThreadId, _spare: Option<Range<u64>>) -> Bypass {
        Bypass::Impossible
    }

    /// Whether this signal would end the process without a [`Cause::Ending`].
    fn would_end_unseen(&self, _signal: i32) -> bool {
        false
    }

    /// Asks for [`Cause::Ending`].
    fn hold_endings(&mut self, _wanted: bool) {}

    /// Asks for [`Cause::FloatError`], by the bits of [`abi::FLOAT_ERRORS`]. It holds for threads as they resume.
    fn trap_float_errors(&mut self, _errors: u8) {}

    /// Lets the operation that a thread has stopped at give the result of IEEE 754.
    fn excuse_float_error(&mut self, _thread: ThreadId) {}

    fn next_event(&mut self) -> Option<Event> {
        None
    }

    fn resume(&mut self, _thread: ThreadId, _single_step: bool, _signal: Option<i32>) {}

    /// Makes a running thread stop soon, for this or any other cause.
    fn interrupt(&mut self, _thread: ThreadId) {}

    /// Carries out what it has put off of traps, resumes and interrupts. It says whether that has brought events.
    fn commit(&mut self) -> bool {
        false
    }

    /// Called now and then.
    fn tick(&mut self) {}

    /// Ends a stop by job control, as the shell's `fg` does.
    fn wake(&mut self) {}

    /// Its working folder and its arguments, if it runs on this machine.
    fn invocation(&self) -> Option<(PathBuf, Vec<String>)> {
        None
    }

    /// The name of another process of its machine.
    fn name_of_process(&self, _pid: u32) -> Option<String> {
        None
    }

    /// Why a thread that was interrupted cannot stop, if it cannot.
    fn why_stuck(&self, _thread: ThreadId) -> Option<String> {
        None
    }

    /// Undoes pardb's changes and lets the process go, with the signals that its threads were about to get.
    fn detach(&mut self, _signals: &[(ThreadId, i32)]) {}

    fn kill(&mut self) {}
}

const PAGE: u64 = 4096;
const NOT_RUNNING: &str = "the program is not running";
