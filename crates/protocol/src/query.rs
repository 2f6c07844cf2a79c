//! Questions that are put to a stopped rank.

use serde::{Deserialize, Serialize};

use crate::{Coordinates, Location, Printf, Stretch, Watch};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Query {
    /// The selected frame: [`crate::Answer::Place`] and the frame's arguments.
    Where,
    /// As `Where`, but the function's arguments may be left out.
    WhereBriefly,
    /// Selects a frame, then answers as `Where`.
    SelectFrame(FrameChoice),
    /// Selects a thread, then answers as `Where`.
    SelectThread(u32),
    /// Selects the thread that runs a work-item, then answers as `Where`.
    SelectWorkItem(Coordinates),
    /// Selects a SIMD lane of the thread, then answers as `Where`.
    SelectLane(u32),
    Lanes,
    /// A command for the GPU debugger that has the rank.
    Vendor(String),
    WorkItems,
    Devices,
    Kernels,
    Backtrace(BacktraceOptions),
    /// One [`crate::Answer::Place`] for each thread.
    Threads,
    Variables(VariableKind),
    Parts(crate::Parts),
    /// A rank that must run for it answers [`crate::Answer::Calls`].
    Evaluate(Evaluation),
    /// Goes on with the evaluation after its call.
    EvaluateOn,
    Stats(String),
    /// `resolution` is the most cells of a line, and of each side of a map.
    Picture {
        expression: String,
        resolution: [u32; 2],
    },
    /// Writes an array to `STEM.npy`, or to `STEM.RANK.npy`.
    Save {
        expression: String,
        stem: String,
        with_rank: bool,
    },
    /// The parts of an expression, or of all arguments and locals.
    Dissect(Option<String>),
    /// The parts of stretches that an earlier answer had digests of.
    Open(Vec<Stretch>),
    /// Whether a watchpoint can be set. The answer says whether it would outlast the run.
    CheckWatch {
        watch: Watch,
        condition: Option<String>,
    },
    /// Whether the expression is not zero.
    Test(String),
    Printf(Printf),
    TypeOf {
        expression: String,
        expand: bool,
    },
    /// With no expression, goes on after what was examined last.
    Examine {
        expression: Option<String>,
        count: u32,
        format: char,
        size: Option<u8>,
    },
    /// The function around `start` or the selected frame, or the range up to `end`. `as_in_file` shows the
    /// file's addresses, which are the same in every rank.
    Disassemble {
        start: Option<String>,
        end: Option<String>,
        raw: bool,
        as_in_file: bool,
    },
    /// One [`crate::Answer::Instruction`] for each of the function around this address.
    Instructions(u64),
    /// The named registers, or the general ones.
    Registers(Vec<String>),
    Libraries,
    Process,
    /// Where each breakpoint is planted, and how often it was hit.
    Breakpoints,
    /// Where a location is in the code. With `entry`, a function means its start, not its body.
    Locate {
        location: Location,
        entry: bool,
    },
    /// Turns an expression for a code address into a [`Location::Address`].
    CodeAddress(String),
    /// Checks that a condition has a meaning at the location.
    CheckCondition {
        location: Location,
        condition: String,
    },
    Complete {
        kind: NameKind,
        prefix: String,
    },
    /// Names that a regular expression matches.
    Search {
        kind: NameKind,
        pattern: String,
    },
    /// Names that are spelled nearly like this one.
    Similar {
        kind: NameKind,
        name: String,
    },
    /// Whether the rank has stayed inside one MPI call since it was last asked.
    Waiting,
    Pulse,
    /// The recorder's record. Unless the rank `pauses` for it, it is whole only if the rank has not moved meanwhile.
    Record {
        pauses: bool,
    },
    Posture,
    /// A [`crate::Answer::Digest`] that stays the same while no data moves into or out of the rank.
    DataDigest,
    /// Findings on whether `MPI_COMM_WORLD`, which has this size, is the job that the launcher has started.
    CheckWorld(u32),
    /// Findings about the rank's set-up, and the builds that it runs.
    Diagnose,
    /// The agent answers it.
    Node,
    MemoryUse,
    /// How large a core file would be.
    CoreSize,
    /// Writes a core file, whose name is this and the rank's number.
    SaveCore(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evaluation {
    pub expression: String,
    pub format: Option<char>,
    pub is_raw: bool,
    /// The rank keeps the value as `$N`.
    pub history: Option<u32>,
    pub may_call: bool,
    /// Convenience variables that only the session knows, such as `bpnum`. `None` is void.
    pub session_variables: Vec<(String, Option<i32>)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FrameChoice {
    Level(u32),
    /// Positive is towards the callers.
    Relative(i32),
    Function(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BacktraceOptions {
    pub all_threads: bool,
    pub arguments: bool,
    pub locals: bool,
    /// Only so many innermost frames, or outermost ones if negative.
    pub limit: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum VariableKind {
    Argument,
    Local,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NameKind {
    Function,
    File,
    /// Whatever can stand in an expression.
    Variable,
}

impl Query {
    /// The others are answered while the rank runs, and do not disturb it.
    pub fn needs_stillness(&self) -> bool {
        !matches!(
            self,
            Self::Pulse
                | Self::Record { pauses: false }
                | Self::MemoryUse
                | Self::Node
                | Self::DataDigest
                | Self::CheckWorld(_)
        )
    }
}
