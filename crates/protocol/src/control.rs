//! Run control: where to stop, how to go on, and why a rank stopped.

use std::collections::BTreeMap;
use std::fmt;

use ranks::RankSet;
use serde::{Deserialize, Serialize};

use crate::{Coordinates, Signal, SignalPolicy};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Location {
    Function {
        name: String,
        file: Option<String>,
    },
    Line {
        file: String,
        line: u32,
    },
    /// An address as the file `module` numbers it, which holds in every rank.
    Address {
        module: String,
        address: u64,
    },
    /// Where the user's own program begins: `main`, or Fortran's `program`.
    Main,
    /// The program's very first instruction.
    Entry,
    /// Where a C++ exception is thrown, or else caught.
    Exception {
        is_thrown: bool,
    },
    Watch(Watch),
    /// Any operation that raises one of these, unless it runs inside a function or library that is `ignored`.
    FloatError {
        kinds: Vec<FloatError>,
        ignored: Vec<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Watch {
    pub expression: String,
    pub access: Access,
    /// The memory that it means now is watched, whatever becomes of the names in it.
    pub by_address: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Access {
    Write,
    Read,
    Any,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Printf {
    /// A string literal of C's, with its quotes.
    pub format: String,
    pub arguments: Vec<String>,
}

impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Function { name, file: None } => write!(out, "{name}"),
            Self::Function { name, file: Some(file) } => write!(out, "{file}:{name}"),
            Self::Line { file, line } => write!(out, "{file}:{line}"),
            Self::Address { module, address } => write!(out, "{}+{address:#x}", crate::base_name(module)),
            Self::Exception { is_thrown } => write!(out, "{}", if *is_thrown { "throw" } else { "catch" }),
            Self::Watch(Watch { expression, access, by_address }) => write!(
                out,
                "{}watch {}{expression}",
                ["", "r", "a"][*access as usize],
                if *by_address { "-l " } else { "" }
            ),
            Self::Main => write!(out, "main"),
            Self::Entry => write!(out, "the entry point"),
            Self::FloatError { kinds, ignored } => {
                let ignore = (!ignored.is_empty()).then_some("ignore");
                let mut words = kinds
                    .iter()
                    .map(|kind| kind.word())
                    .chain(ignore)
                    .chain(ignored.iter().map(String::as_str));
                write!(out, "fpe").and_then(|()| words.try_for_each(|word| write!(out, " {word}")))
            }
        }
    }
}

/// The exceptions of IEEE 754 that can be caught.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum FloatError {
    Invalid,
    Divide,
    Overflow,
    Underflow,
}

impl FloatError {
    pub const ALL: [Self; 4] = [Self::Invalid, Self::Divide, Self::Overflow, Self::Underflow];

    pub fn word(self) -> &'static str {
        ["invalid", "divide", "overflow", "underflow"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Breakpoint {
    pub id: u32,
    pub location: Location,
    pub ranks: RankSet,
    pub enabled: bool,
    /// Each rank stops at it once.
    pub temporary: bool,
    pub condition: Option<String>,
    /// The only work-item that it stops.
    pub item: Option<Coordinates>,
    /// How many hits each rank lets pass.
    pub ignore: u64,
    /// Changes whenever the user sets `ignore`, so that ranks start counting anew.
    pub ignore_serial: u32,
    /// What is written in the place of a stop.
    pub log: Option<Printf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Resume {
    Continue,
    Step(StepKind, u32),
    Finish,
    /// Runs to the location, or until the selected frame returns. `until` wants the location in that
    /// frame; `advance` takes it in any.
    RunTo {
        location: Location,
        any_frame: bool,
    },
    /// Calls a function with zeros for its arguments, and stops when that returns. The rank cannot go on afterwards.
    Divert(String),
    /// Makes the call that an evaluation has asked for, and stops as it was with [`Reason::Called`].
    Call,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StepKind {
    Into,
    Over,
    /// Like `Over`, but never stops after a jump backwards.
    Forward,
    Instruction,
    OverInstruction,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reason {
    Breakpoint(Vec<u32>),
    Watchpoint(Vec<u32>),
    /// A function that the user called has returned, or was given up.
    Called,
    Step,
    Signal(Signal),
    Interrupt,
    /// It has called `MPI_Abort` with this code.
    Abort(i32),
    /// MPI is about to end the job for an error of this class.
    MpiError(i32),
    /// A sanitizer has reported something that the rank can go on from.
    Sanitizer,
    /// An operation has raised an exception that `catch fpe` catches.
    FloatError,
    /// It is ending in a way that ends the job. It can be looked at, and its launcher knows nothing yet.
    Dying(Ending),
    Ended(Ending),
    /// It is exiting, and pardb does not learn its status.
    Released,
    /// Its node cannot be reached, for this reason.
    Lost(String),
}

impl Reason {
    /// For a failure, which stops the whole job: the exit status that it stands for.
    pub fn failure(&self) -> Option<i32> {
        match *self {
            Self::Signal(signal) if signal.is_crash() => Some(Ending::Killed(signal).status()),
            Self::FloatError => Some(Ending::Killed(Signal::FPE).status()),
            Self::Abort(code) | Self::MpiError(code) => Some(code & 0xff),
            Self::Sanitizer => Some(0),
            Self::Dying(ending) => Some(ending.status()),
            _ => None,
        }
    }

    /// Whether the rank is out of pardb's hands.
    pub fn is_gone(&self) -> bool {
        matches!(self, Self::Ended(_) | Self::Released | Self::Lost(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Ending {
    Exited(i32),
    Killed(Signal),
}

impl Ending {
    pub fn of(status: std::process::ExitStatus) -> Self {
        let signal = || std::os::unix::process::ExitStatusExt::signal(&status).unwrap_or_default();
        status.code().map_or_else(|| Self::Killed(Signal(signal())), Self::Exited)
    }

    /// The status that a shell would report.
    pub fn status(self) -> i32 {
        match self {
            Self::Exited(code) => code,
            Self::Killed(signal) => 128 + signal.0,
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(0) => write!(out, "exited normally"),
            Self::Exited(code) => write!(out, "exited with status {code}"),
            Self::Killed(signal) => write!(out, "died of {signal} ({})", signal.meaning()),
        }
    }
}

/// The settings that ranks need to know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// The signals for which the user changed the default.
    pub signals: BTreeMap<Signal, SignalPolicy>,
    pub scheduler_locking: SchedulerLocking,
    /// Conditions and ignore counts may be tested inside the rank.
    pub compiles_conditions: bool,
    /// How many elements of an array or string to show.
    pub print_elements: u32,
    /// How many equal elements in a row are shown one by one.
    pub print_repeats: u32,
    /// Containers, handles and objects show their members as they are declared.
    pub print_raw: bool,
    pub print_frame_arguments: FrameArguments,
    pub backtrace_past_main: bool,
    /// Nobody is watching, so the job stops only for what it would not survive.
    pub is_unattended: bool,
    pub skips: Vec<Skip>,
    pub gpu: Option<GpuChoice>,
    pub log: Option<LogSettings>,
}

/// The agent of the front end writes its own log and those of the other agents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogSettings {
    pub filter: String,
    /// Without one, the log goes to standard error.
    #[serde(with = "crate::os_path")]
    pub file: Option<std::path::PathBuf>,
}

/// The ranks that a GPU vendor's debugger is to have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuChoice {
    pub ranks: RankSet,
    /// With none, each rank's libraries decide.
    pub debugger: Option<String>,
}

impl Settings {
    pub fn policy(&self, signal: Signal) -> SignalPolicy {
        let passing = SignalPolicy { stop: false, print: false, pass: true };
        let default = || if self.is_unattended { passing } else { signal.default_policy() };
        self.signals.get(&signal).copied().unwrap_or_else(default)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            signals: BTreeMap::new(),
            scheduler_locking: SchedulerLocking::Off,
            compiles_conditions: true,
            print_elements: 200,
            print_repeats: 10,
            print_raw: false,
            print_frame_arguments: FrameArguments::Scalars,
            backtrace_past_main: false,
            is_unattended: false,
            skips: Vec::new(),
            gpu: None,
            log: None,
        }
    }
}

/// Which values of arguments the line of a frame has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FrameArguments {
    All,
    Scalars,
    None,
}

/// When only the selected thread of a rank runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SchedulerLocking {
    Off,
    Step,
    On,
}

/// What `step` does not enter. A name may have the wildcards `*` and `?`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Skip {
    Mpi,
    Function(String),
    File(String),
}
