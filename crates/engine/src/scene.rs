//! A process as [`crate::Runtimes`] gets to see it.

use protocol::{Frame, FrameKind, Owner};
use target::{Activity, FrameRegisters};

use crate::Process;
use crate::frames::describe;
use crate::process::Thread;

/// How many frames of a thread are looked at.
const FRAME_LIMIT: usize = 300;
const TEXT_LIMIT: usize = 2000;

#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub(crate) process: &'a Process,
    pub(crate) thread: Option<&'a Thread>,
}

pub struct SceneModule {
    pub module: &'static symbols::Module,
    pub owner: Owner,
}

pub struct SceneFrame {
    pub frame: Frame,
    registers: FrameRegisters,
}

impl SceneFrame {
    /// The registers that the function keeps across its calls, as far as they are known.
    pub fn preserved(&self) -> impl Iterator<Item = u64> {
        self.registers.architecture.abi().preserved.iter().filter_map(|&number| self.registers.get(number))
    }

    pub fn sp(&self) -> Option<u64> {
        self.registers.sp()
    }

    pub fn is_in(&self, function: &str) -> bool {
        self.frame.function.as_deref() == Some(function)
    }

    /// Whether it is surely code of the user's, and not just some library that pardb does not know.
    pub fn is_users(&self, scene: &Scene) -> bool {
        let program = scene.process.loaded.program().map(|program| &program.module.path);
        self.frame.owner == Owner::Program
            && (self.frame.line.is_some() || self.frame.module.as_ref() == program)
            || self.frame.kind == FrameKind::SignalHandler
    }
}

impl<'a> Scene<'a> {
    pub fn read(&self, address: u64, into: &mut [u8]) -> anyhow::Result<()> {
        self.process.target.read(address, into)
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.process.space().word(address)
    }

    pub fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        crate::loaded::words(&*self.process.target, address)
    }

    pub fn bytes_of_text(&self, address: u64, limit: usize) -> Option<Vec<u8>> {
        Some(values::read_string(|at, into| self.read(at, into), address, limit).ok()?.0)
    }

    pub fn text(&self, address: u64) -> Option<String> {
        Some(String::from_utf8_lossy(&self.bytes_of_text(address, TEXT_LIMIT)?).trim().to_owned())
    }

    /// At the start of a function, one of its first integer arguments.
    pub fn argument(&self, index: usize) -> Option<u64> {
        self.process.target.registers(self.thread?.id).ok()?.argument(index)
    }

    pub fn libraries(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.process.library_paths()
    }

    /// The address of an exported name, in the program or else in the libraries that `wanted` accepts.
    pub fn symbol(&self, name: &str, wanted: impl Fn(&str) -> bool) -> Option<u64> {
        let mut modules =
            self.process.space().modules_where(|index, object| index == 0 || wanted(&object.name));
        modules.find_map(|code| Some(code.in_process(code.module.export(name)?.address)))
    }

    /// As [`Scene::symbol`], for a library's names that are not exported too.
    pub fn inner_symbol(&self, name: &str, wanted: impl Fn(&str) -> bool) -> Option<u64> {
        let mut modules = self.process.space().modules_where(|_, object| wanted(&object.name));
        modules.find_map(|code| Some(code.in_process(code.module.symbols_named(name).first()?.address)))
    }

    pub fn library_at(&self, address: u64) -> Option<&'static str> {
        Some(&self.process.space().module_at(address)?.module.path)
    }

    /// What `pthread_getspecific` would give in the thread.
    pub fn thread_specific(&self, key: u32) -> Option<u64> {
        crate::tls::specific(self.process.space(), self.process.target.thread_pointer(self.thread?.id)?, key)
    }

    /// The program, and then the libraries that `wanted` accepts.
    pub fn modules(&self, wanted: impl Fn(&str) -> bool) -> Vec<SceneModule> {
        let modules = self.process.space().modules_where(|index, object| index == 0 || wanted(&object.name));
        modules.map(|code| SceneModule { module: code.module, owner: code.owner }).collect()
    }

    /// Nothing for a core file, or behind a stub.
    pub fn pid(&self) -> Option<u32> {
        self.process.local_pid()
    }

    /// The number that pardb has for the rank.
    pub fn get_rank(&self) -> u32 {
        self.process.identity.rank
    }

    /// How many ranks the launcher has started.
    pub fn job_size(&self) -> Option<u32> {
        self.process.identity.size
    }

    pub fn hidden_symbol(&self, name: &str) -> Option<u64> {
        let code = self.process.space().hidden()?;
        Some(code.in_process(code.module.export(name)?.address))
    }

    /// Where the data begins of a recorder whose symbols cannot be had.
    pub fn find_foreign_recorder_data(&self) -> Option<u64> {
        Some(self.process.space().find_foreign_recorder()?.dynamic)
    }

    /// The linker's name of what begins at `address`.
    pub fn name_at(&self, address: u64) -> Option<&'static str> {
        let code = self.process.space().module_at(address)?;
        code.symbol_at(address)
            .filter(|symbol| symbol.address == code.in_file(address))
            .map(|symbol| symbol.name)
    }

    /// The frame of the call that returns to `address`.
    pub fn caller(&self, address: u64) -> Frame {
        let (space, inside) = (self.process.space(), address.wrapping_sub(1));
        let frames = space.module_at(inside).map(|code| describe(space, code, inside)).unwrap_or_default();
        frames.into_iter().map(|found| found.1).find(|frame| frame.owner != Owner::Mpi).unwrap_or_default()
    }

    /// Innermost first, and the number of the user's own.
    pub fn frames(&self) -> (Vec<SceneFrame>, usize) {
        let Some(stack) = self.thread.and_then(|thread| self.process.stack_of(thread).ok()) else {
            return (Vec::new(), 0);
        };
        let levels = stack.levels().take(FRAME_LIMIT);
        let frames =
            levels.map(|level| SceneFrame { frame: level.frame, registers: level.activation.registers });
        (frames.collect(), stack.user_level())
    }

    /// The same scene in each thread, the main one first.
    pub fn threads(&self) -> impl Iterator<Item = Self> + use<'a> {
        let process = self.process;
        process.threads.iter().map(move |thread| Self { process, thread: Some(thread) })
    }

    pub fn is_in_hidden_library(&self) -> bool {
        let stack = self.thread.and_then(|thread| self.process.stack_of(thread).ok());
        (0..FRAME_LIMIT)
            .map_while(|index| stack.as_ref()?.real_activation(index))
            .any(|call| call.is_hidden())
    }

    /// Whether the MPI library started the thread.
    pub fn is_helper(&self) -> bool {
        let other = self.thread.filter(|thread| thread.number > 1);
        other.is_some_and(|thread| self.process.stack_of(thread).is_ok_and(|stack| stack.is_helper()))
    }

    /// What the thread does, and whether that keeps it from moving even inside MPI.
    pub fn doing(&self) -> (String, bool) {
        let Some(thread) = self.thread else { return ("ending".into(), true) };
        let words = match self.process.target.activity(thread.id) {
            _ if thread.stuck.is_some() => return ("in uninterruptible I/O".into(), true),
            Activity::Suspended => return ("stopped by a signal".into(), true),
            Activity::Computing => "computing or looping",
            Activity::Sleeping => "sleeping",
            Activity::ReadingInput => "reading standard input",
            Activity::InputOrOutput => "waiting for a file or a pipe",
            Activity::WaitingForThread => "waiting for a lock or another thread",
            Activity::WaitingForChild => "waiting for a child process",
            Activity::WaitingForEvent => "waiting in a system call",
        };
        (words.into(), false)
    }

    /// The last [`crate::Judgement::Note`].
    pub fn noted(&self) -> Option<String> {
        self.process.failures.noted.clone()
    }

    pub fn is_unattended(&self) -> bool {
        self.process.settings.is_unattended
    }

    /// Whether the job has other ranks.
    pub fn has_peers(&self) -> bool {
        self.process.identity.size != Some(1)
    }
}

impl crate::Process {
    pub(crate) fn scene(&self, thread: Option<target::ThreadId>) -> Scene<'_> {
        Scene { process: self, thread: self.threads.iter().find(|own| Some(own.id) == thread) }
    }
}
