//! Offloaded code on devices that execute on the CPU: what the engine needs to know of a runtime, and what it makes of that.

mod answers;
mod kernels;
mod ledger;
mod run;
mod sources;

pub use kernels::locate_kernel;
pub use ledger::{Deed, Ledger};
use protocol::{Coordinates, Frame};
pub use run::{KernelRun, Seen};
use symbols::{Module, Symbol, Type};

use crate::{Activation, Scene};

/// One runtime for offloaded code.
pub trait Offload: Sync {
    /// As `PoCL`.
    fn name(&self) -> &'static str;

    /// As `OpenCL`. The runtimes of one interface number their devices together, in the order of their loading.
    fn interface(&self) -> &'static str;

    /// Whether this is the library by which the runtime is known to be there.
    fn is_main_library(&self, path: &str) -> bool;

    /// Whether a library is a part of the runtime.
    fn owns(&self, path: &str) -> bool {
        self.is_main_library(path)
    }

    /// Whether a frame beneath the runtime's own is in its compiler.
    fn is_compiling(&self, _frame: &Frame) -> bool {
        false
    }

    /// The variables that make it compile kernels for debugging. They are set only if none of them is.
    fn switches(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// Whether this library announces kernels through GDB's JIT interface.
    fn has_jit_list(&self, _path: &str) -> bool {
        false
    }

    /// Whether an object on that list has only the runtime's own functions.
    fn is_support_code(&self, _module: &'static Module) -> bool {
        false
    }

    /// Whether a library holds kernels.
    fn is_device_library(&self, _path: &str) -> bool {
        false
    }

    /// What stands for such a library in frames, where its path differs from rank to rank.
    fn image_name(&self) -> Option<&'static str> {
        None
    }

    /// How to tell the names that its compiler gives to a text that is no file.
    fn made_up_sources(&self) -> Option<fn(&str) -> bool> {
        None
    }

    /// Whether a program's code is loaded for its first launch, rather than when it is built.
    fn loads_at_launch(&self) -> bool {
        false
    }

    /// Whether a function may have several copies of a line, of which a work-item runs one.
    fn copies_lines(&self) -> bool {
        false
    }

    /// The functions by which the runtime starts the module's kernels.
    fn entries(&self, module: &'static Module) -> Vec<Symbol>;

    /// The kernel that a function belongs to which the runtime has called.
    fn kernel_name(&self, entry: &str) -> String;

    /// The user's function that holds this one's code, where that is not its name in the debug information.
    fn source_function(&self, _symbol: &str) -> Option<String> {
        None
    }

    /// Whether the compiler has made this function up to call a kernel's body.
    fn is_wrapper(&self, module: &'static Module, symbol: &str) -> bool;

    /// The names of its devices, by their numbers.
    fn devices(&self, scene: &Scene) -> Vec<String>;

    /// The device that the scene's thread works for.
    fn device_of(&self, scene: &Scene, run: Option<&KernelRun>) -> Option<u32>;

    /// Whether each device loads code of its own, so that code tells the device.
    fn has_code_per_device(&self) -> bool {
        false
    }

    /// For a thread that loads such code: the device that it is for, and perhaps some that have it already.
    fn loading_devices(&self, _scene: &Scene) -> std::collections::BTreeSet<u32> {
        Default::default()
    }

    fn work_item(&self, run: &KernelRun) -> Result<WorkItem, NoWorkItem>;

    fn schedule(&self, run: &KernelRun) -> Schedule;

    /// The work-item's id along an axis, whenever a thread is where this one is.
    fn id_formula(&self, run: &KernelRun, axis: usize) -> Option<formula::Formula>;

    /// Where this item has a variable of the call, if that is not where the debug information says.
    fn own_part(
        &self,
        _run: &KernelRun,
        _call: &Activation,
        _place: &Described,
    ) -> Option<Result<Part, NoWorkItem>> {
        None
    }

    /// The host's code that has submitted the kernel, where the kernel itself tells.
    fn submitter(&self, _run: &KernelRun) -> Option<Frame> {
        None
    }
}

/// A variable in memory, as the debug information has it.
pub struct Described<'a> {
    pub ty: &'a Type,
    pub address: u64,
    /// The frame has only a pointer to it.
    pub is_indirect: bool,
}

pub enum Part {
    /// The variable has become an array over the work-group.
    Element([u64; 3]),
    At(u64),
}

#[derive(Clone, Copy, PartialEq)]
pub struct WorkItem {
    pub global: Coordinates,
    /// Absent where there are no work-groups.
    pub local: Option<Coordinates>,
}

#[derive(Clone, Debug)]
pub enum NoWorkItem {
    /// The code runs several at once, so its variables are no one's. The text says what to do.
    Merged(String),
    Between,
    Unknown(String),
}

impl std::fmt::Display for NoWorkItem {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Merged(remedy) => {
                write!(out, "the optimiser has vectorised or merged the work-items; {remedy}")
            }
            Self::Between => write!(out, "the thread is between work-items, or outside their loop"),
            Self::Unknown(why) => out.write_str(why),
        }
    }
}

impl std::error::Error for NoWorkItem {}

/// How a thread goes from one work-item to the next.
#[derive(Clone, Copy, PartialEq)]
pub enum Schedule {
    /// By a loop that the source has.
    Visible,
    /// Each runs to its end.
    InTurn,
    /// It may leave one at a barrier, and come back to it.
    Interleaved,
}
