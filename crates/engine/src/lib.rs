//! One debugged process: its loaded code, breakpoints, stepping and unwinding. What it needs of MPI, it asks of `Runtimes`.

mod callees;
mod calls;
mod compiled;
mod context;
mod convention;
mod cpp_lookup;
mod frames;
mod gfortran;
mod gfortran_setup;
mod jit;
mod loaded;
mod look;
mod lookup;
mod machine;
mod meaning;
mod monitoring;
mod offload;
mod process;
mod program_file;
mod recall;
mod run;
mod scene;
mod script;
mod shared_loop;
mod shared_vla;
mod space;
mod tls;
mod unwind;

pub use loaded::Mapped;
pub use monitoring::GuardedFunction;
pub use offload::{Deed, Described, KernelRun, NoWorkItem, Offload, Part, Schedule, Seen, WorkItem};
pub use process::{Identity, Occurrence, Process, Snapshot};
pub use program_file::ProgramFile;
use protocol::{Answer, Ending, Finding, Owner, Query, Reason, Value};
pub use recall::Recall;
pub use scene::{Scene, SceneFrame, SceneModule};
pub use script::ScriptCall;
pub use symbols::notice_changed_files;
pub use unwind::Activation;

/// The name of the file beside core files that holds [`Runtimes::hidden_library`].
pub const HIDDEN_LIBRARY_COPY: &str = ".pardb-recorder.so";

/// What the engine needs to be told about the libraries that a program may use.
pub trait Runtimes {
    fn owner_of_library(&self, path: &str) -> Owner;

    fn offload(&self) -> &'static [&'static dyn Offload];

    /// Parts of the paths of the offload runtimes' headers.
    fn offload_headers(&self) -> &'static [&'static str];

    /// Which of the runtime's switches pardb has set for the process.
    fn describe_switches(&self, runtime: &dyn Offload, scene: &Scene) -> Option<String>;

    /// Whether a function that was linked into the program itself is an entry to MPI.
    fn is_mpi_function(&self, name: &str) -> bool;

    /// Whether a program or library may run scripts.
    fn is_interpreter(&self, path: &str) -> bool;
    /// What such a one is running in all threads. The error says why that is not known.
    fn script_calls(
        &self,
        code: Mapped,
        read: &dyn Fn(u64, &mut [u8]) -> bool,
    ) -> anyhow::Result<Vec<ScriptCall>>;
    /// Whether a call returns at once, so that a rank waits by making it again and again.
    fn is_polling_call(&self, name: &str) -> bool;

    /// The image of the library whose owner is [`Owner::Hidden`]. Its file is gone when its job is.
    fn hidden_library(&self) -> &'static [u8];

    /// The functions of a library, or with no path of the program, whose call may be a failure.
    fn guarded_functions(&self, path: Option<&str>, scene: &Scene) -> &'static [&'static str];

    /// The scene's thread is at the start of a guarded function.
    fn judge_call(&self, function: &str, scene: &Scene) -> Judgement;

    /// Why an end is a failure that should stop the job, if it is.
    fn judge_ending(&self, ending: Ending, scene: &Scene) -> Option<String>;

    /// Why the scene's thread has raised SIGABRT.
    fn explain_abort(&self, scene: &Scene) -> Option<String>;

    /// Whether the scene's thread is in code whose floating-point exceptions are not the user's concern.
    fn expects_float_errors(&self, scene: &Scene) -> bool;

    /// What a value of a library's type stands for, by the type's name.
    fn meaning_of(&self, type_name: &str, bytes: &[u8], scene: &Scene) -> Option<Value>;

    /// A constant that a library's header defines as a macro: its type's name, its size and its value.
    fn constant(&self, name: &str, is_fortran: bool, scene: &Scene) -> Option<(&'static str, u64, u64)>;

    /// The functions during which another process may write to this one's memory.
    fn receiving_functions(&self) -> &'static [String];

    /// The scene's thread is at the start of the function that throws or catches a C++ exception.
    fn describe_exception(&self, is_thrown: bool, scene: &Scene) -> Option<String>;

    /// Answers the queries that are about MPI.
    fn answer(&self, query: &Query, scene: &Scene) -> anyhow::Result<Vec<Answer>>;

    /// The C function that a binding for another language leads to.
    fn bound_function(&self, binding: &str) -> Option<String>;

    /// Whether only an MPI library with its inner symbols can have a function of this name.
    fn is_inner_mpi_function(&self, name: &str) -> bool;

    /// Why `function` of this module has no lines, and what to do.
    fn explain_no_lines(&self, function: &str, module: &SceneModule, scene: &Scene) -> Finding;

    /// What explains that the scene's thread has failed in starting MPI, if it has.
    fn explain_failed_start(&self, scene: &Scene) -> Option<Finding>;
}

/// What a call of a guarded function means. Each text is the cause, in words.
pub enum Judgement {
    Pass,
    Fail(Reason, String),
    /// It is a failure if the function, before it returns, writes something by itself.
    FailOnWrite(Reason, String),
    /// The process may end because of this.
    Note(String),
    /// The process goes on, but the user should know.
    Tell(Vec<Finding>),
    /// The host asks something of an offload runtime.
    Record(Deed),
    /// What follows does not work in a traced process.
    Release,
}
