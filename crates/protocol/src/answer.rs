//! What ranks answer. A rank gives a list of small facts, and equal facts merge across ranks, so a stack
//! is shared even when one of its arguments differs everywhere.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Build, Device, Finding, Kernel, Location, Part, Picture, Stats, Task, Value, VariableKind, mpi};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Answer {
    Error(crate::Error),
    /// The rank is running, and was paused for this answer.
    Running,
    Place(Place),
    /// What the thread of the [`Answer::Place`] does on a device.
    Task(Task),
    InFlight(Place, Task),
    /// With the number of threads that are in its kernels.
    Device(Device, u32),
    Kernel(Kernel),
    Lanes {
        active: Vec<u32>,
        selected: u32,
    },
    Stack(Stack),
    Variable(Variable),
    Shape(crate::Shape),
    Value(Value),
    /// What the function that `finish` ran out of gave back.
    Returned(Value),
    /// The evaluation needs [`crate::Resume::Call`].
    Calls,
    Change(Change),
    Stats(Stats),
    /// Of all the ranks whose own are left out, together. The lowest of them keeps two such sums apart.
    SummedStats(Stats, ranks::Rank),
    Picture(Picture),
    Part(Part),
    Truth(bool),
    Text(String),
    /// With its address.
    Instruction(u64, String),
    Register {
        index: u32,
        name: String,
        raw: String,
        natural: String,
    },
    Library(Library),
    Process {
        pid: u32,
        program: String,
        threads: u32,
    },
    /// A place where a location or breakpoint lies.
    Site {
        breakpoint: Option<u32>,
        site: Site,
    },
    Hits {
        breakpoint: u32,
        count: u64,
        ignore: u64,
        /// Whether a patch or a trap sorts the hits out.
        method: Option<String>,
    },
    Location(Location),
    Name(String),
    /// What went wrong, where the rank has stopped for a failure.
    Cause(String),
    Finding(Finding),
    Build(Build),
    /// The machine of a rank that has failed.
    Host(String),
    Node(crate::Node),
    Job(crate::Sighting),
    Pulse(mpi::Pulse),
    /// The error says why there is none.
    Record(Result<Box<mpi::Record>, String>),
    Posture(mpi::Posture),
    Digest(u64),
    /// In MiB.
    MemoryUse {
        resident: u64,
        peak: u64,
        shared: u64,
        swapped: u64,
        reserved: u64,
    },
    /// In bytes.
    Size(u64),
    Offer(Offer),
    Source {
        path: String,
        text: Vec<u8>,
        /// Why it is not the file that was compiled.
        stale: Option<String>,
    },
}

/// What a watchpoint has seen.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Change {
    pub id: u32,
    pub expression: String,
    /// Absent where the value was only read.
    pub old: Option<Value>,
    /// Absent where its frame has returned, which ends the watchpoint.
    pub new: Option<Value>,
    /// Who changed it, if no instruction of the rank's did.
    pub origin: Option<String>,
}

/// A frame by its meaning. It holds an address only where nothing else is known of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Frame {
    #[serde(with = "crate::names")]
    pub function: Option<Arc<str>>,
    #[serde(with = "crate::names")]
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
    #[serde(with = "crate::names")]
    pub module: Option<Arc<str>>,
    pub kind: FrameKind,
    pub owner: Owner,
    /// The compiler has made it of an OpenMP region in `function`.
    pub is_region: bool,
    /// The kernel whose body it is.
    #[serde(with = "crate::names")]
    pub kernel: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum FrameKind {
    #[default]
    Normal,
    Inlined,
    /// It jumped to its callee, and has nothing left on the stack.
    TailCall,
    /// The kernel called a signal handler here.
    SignalHandler,
}

/// Whose code a frame runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Owner {
    #[default]
    Program,
    /// The C library and the runtimes of languages.
    System,
    /// The MPI library and all that it brings along.
    Mpi,
    /// A runtime for offloaded code, its headers, and what it wraps around a kernel.
    Offload,
    /// The recorder. No frame ever has this owner, since none of its frames is shown.
    Hidden,
}

/// Where a thread is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub thread: u32,
    pub selected: bool,
    /// The thread belongs to the MPI library or to an offload runtime.
    pub helper: bool,
    pub frame: Frame,
    /// The library call that `frame` is waiting for, such as `MPI_Recv`.
    pub call: Option<Arc<str>>,
    /// The instruction, as `main+12`, where the frame is not at the start of a line.
    pub instruction: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stack {
    pub thread: u32,
    /// The thread belongs to the MPI library or to an offload runtime.
    pub helper: bool,
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// The number of `frames[0]`.
    pub first_level: u32,
    /// The number of the frame that the user is looking at.
    pub selected_level: u32,
    /// Why there may be more callers than are listed.
    pub cut: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Variable {
    pub slot: Slot,
    pub value: Value,
}

/// Which variable of which frame.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Slot {
    pub thread: u32,
    /// Counted from the outermost listed frame, where the stacks of different ranks agree.
    pub depth: u32,
    pub kind: VariableKind,
    pub index: u32,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Library {
    pub path: String,
    pub symbols: SymbolLevel,
    /// Of a sample of its functions, how many have lines and how many were looked at.
    pub lines: (u32, u32),
    /// A source file of those.
    pub source: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SymbolLevel {
    Unreadable(String),
    Exported,
    Names,
    Debug,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Site {
    pub frame: Frame,
    /// As the frame's module numbers it.
    pub address: u64,
    /// As `main+12`.
    pub instruction: Option<String>,
}

/// The last part of a path.
pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Frame {
    /// The body of a kernel goes by the kernel's name, since it often has none of its own.
    pub fn name(&self) -> Option<&str> {
        self.kernel.as_deref().or(self.function.as_deref())
    }
}

/// As `solve at heat.c:12`.
impl std::fmt::Display for Frame {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}", self.name().unwrap_or("??"))?;
        match (&self.file, self.line, &self.module) {
            (Some(file), Some(line), _) => write!(out, " at {}:{line}", base_name(file)),
            (_, _, Some(module)) => write!(out, " of {}", base_name(module)),
            _ => Ok(()),
        }
    }
}

/// How good a node is as the source of a file, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Offer {
    /// Its ranks were compiled from the file, so it can ask a server.
    Knows,
    /// It has a file of that name, and nothing to check it by.
    Unchecked,
    Stale,
    Right,
}
