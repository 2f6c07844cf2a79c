//! The state of one debugged process, and its face towards the agent.

use std::collections::VecDeque;
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use protocol::{Answer, Breakpoint, Debuggee, Happening, Query, Reason, Resume, Settings, Signal};
use symbols::TypeRef;
use target::{Target, ThreadId};

use crate::context::FrameContext;
use crate::frames::CallStack;
use crate::loaded::Loaded;
use crate::run::{Breakpoints, Calls, Control, Failures, Filters, Guards, Loading, Traps, Watches};
use crate::space::Space;
use crate::unwind::{Activation, Unwound};
use crate::{Recall, Runtimes};

/// Which rank a process is.
#[derive(Clone)]
pub struct Identity {
    pub rank: u32,
    pub size: Option<u32>,
    pub recall: Rc<Recall>,
}

pub struct Process {
    pub(crate) target: Box<dyn Target>,
    pub(crate) identity: Identity,
    pub(crate) settings: Settings,
    pub(crate) loaded: Loaded,
    /// Whether `loaded` is sure to be up to date.
    pub(crate) loaded_is_current: bool,
    pub(crate) threads: Vec<Thread>,
    pub(crate) next_thread_number: u32,
    pub(crate) selected: Option<ThreadId>,
    pub(crate) traps: Traps,
    pub(crate) breakpoints: Breakpoints,
    pub(crate) filters: Filters,
    pub(crate) loading: Loading,
    pub(crate) ledger: crate::offload::Ledger,
    pub(crate) control: Control,
    pub(crate) guards: Guards,
    /// The modules whose lack of lines has been explained.
    pub(crate) explained: Vec<&'static symbols::Module>,
    pub(crate) failures: Failures,
    pub(crate) calls: Calls,
    pub(crate) watches: Watches,
    pub(crate) occurrences: VecDeque<Occurrence>,
    /// The type of the value that the function gave back which `finish` has just left.
    pub(crate) returned: Option<TypeRef>,
    /// Where `x` goes on.
    pub(crate) next_to_examine: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Thread {
    pub id: ThreadId,
    /// What the user calls it.
    pub number: u32,
    pub running: bool,
    pub interrupted: bool,
    /// Why it does not stop, once that has been given up on.
    pub stuck: Option<String>,
    /// The address of a trap that it stands at and has been dealt with for.
    pub counted: Option<u64>,
    /// The program counters and stack pointers of counted traps that it will meet again, after a signal
    /// handler or a restarted system call.
    pub comebacks: Vec<(u64, u64)>,
    /// The signal that it gets when it resumes.
    pub signal: Option<Signal>,
    /// The signal is cause for a stop, but another stop came first.
    pub signal_is_untold: bool,
    /// It waits at a breakpoint for another thread's step to end.
    pub parked: bool,
    /// The watched places that it touched while another stop came first.
    pub touched: u8,
    /// The child of its `vfork`, which may run once no trap is in their shared memory.
    pub borrower: Option<Box<dyn Target>>,
    /// Whose code it has begun with, once that has been looked at.
    pub starter: Option<protocol::Owner>,
    /// The frame that was chosen. Otherwise it is the user's own.
    pub level: Option<usize>,
    /// How many of the inlined calls at its address it is shown to be in.
    pub visible_calls: Option<usize>,
}

/// What a process tells whoever looks for the rank among wrappers. It stands still until it is asked again.
pub enum Occurrence {
    Exec,
    LibrariesLoaded,
    /// A stopped child.
    Child(Box<dyn Target>),
    Happened(Happening),
}

/// The real calls of every thread, which can be given names after the process has been let go.
pub struct Snapshot(pub(crate) Vec<(u32, ThreadId, Result<Unwound>)>);

impl Process {
    /// Takes over a target whose threads are all `running` or all stopped. Either way they run on.
    pub fn new(
        target: Box<dyn Target>,
        running: bool,
        identity: Identity,
        runtimes: &'static dyn Runtimes,
    ) -> Self {
        let mut process = Self {
            target,
            identity,
            settings: Settings::default(),
            loaded: Loaded::empty(runtimes),
            loaded_is_current: false,
            threads: Vec::new(),
            next_thread_number: 1,
            selected: None,
            traps: Traps::default(),
            breakpoints: Breakpoints::default(),
            filters: Filters::default(),
            loading: Loading::default(),
            ledger: Default::default(),
            control: Control::default(),
            guards: Guards::default(),
            explained: Vec::new(),
            failures: Failures::default(),
            calls: Calls::default(),
            watches: Watches::default(),
            occurrences: VecDeque::new(),
            returned: None,
            next_to_examine: None,
        };
        for id in process.target.threads() {
            process.add_thread(id, running);
        }
        process
    }

    /// Finds the program. Its error is the reason why the process cannot be debugged.
    pub fn read_program(&mut self) -> Result<()> {
        let runtimes = self.space().runtimes();
        (self.loaded, self.loaded_is_current) = (Loaded::empty(runtimes), false);
        self.loaded = Loaded::initial(&*self.target, runtimes)?;
        Ok(())
    }

    pub fn pid(&self) -> u32 {
        self.target.pid()
    }

    /// Nothing unless it runs on this machine, under this agent.
    pub(crate) fn local_pid(&self) -> Option<u32> {
        (self.target.is_live() && !self.target.is_far()).then(|| self.pid())
    }

    pub fn program_path(&self) -> Result<std::path::PathBuf> {
        Ok(self.target.program()?.1)
    }

    pub fn library_paths(&self) -> impl Iterator<Item = &str> {
        self.loaded.objects().iter().skip(1).map(|object| object.name.as_str())
    }

    pub fn program_has_debug_info(&self) -> bool {
        self.loaded.program().is_some_and(|program| program.module.has_debug_info())
    }

    pub(crate) fn add_thread(&mut self, id: ThreadId, running: bool) {
        self.threads.push(Thread { id, number: self.next_thread_number, running, ..Thread::default() });
        self.next_thread_number += 1;
    }

    pub(crate) fn space(&self) -> Space<'_> {
        Space { target: &*self.target, loaded: &self.loaded }
    }

    pub(crate) fn thread_mut(&mut self, id: ThreadId) -> Option<&mut Thread> {
        self.threads.iter_mut().find(|thread| thread.id == id)
    }

    /// The thread with this number, or else the selected one.
    pub(crate) fn chosen_thread(&self, number: Option<u32>) -> Result<&Thread> {
        let Some(number) = number else {
            let selected = self.threads.iter().find(|thread| Some(thread.id) == self.selected);
            return selected.or(self.threads.first()).context("the program is not running");
        };
        self.threads
            .iter()
            .find(|thread| thread.number == number)
            .with_context(|| format!("there is no thread {number}"))
    }

    pub(crate) fn innermost(&self, id: ThreadId) -> Result<Activation> {
        Ok(Activation::innermost(self.space(), &self.target.registers(id)?))
    }

    pub(crate) fn unwound(&self, thread: &Thread) -> Result<Unwound> {
        if let Some(why) = &thread.stuck {
            bail!("thread {} is {why}", thread.number);
        }
        self.innermost(thread.id).map(Unwound::new)
    }

    pub(crate) fn stack_from(&self, thread: Option<ThreadId>, unwound: Unwound) -> CallStack<'_> {
        CallStack::new(self.space(), thread, unwound, self.settings.backtrace_past_main)
    }

    pub(crate) fn stack_of(&self, thread: &Thread) -> Result<CallStack<'_>> {
        Ok(self.stack_from(Some(thread.id), self.unwound(thread)?).showing(thread.visible_calls))
    }

    /// A context with no frame.
    pub(crate) fn context<'a>(&'a self, stack: &'a CallStack<'a>) -> FrameContext<'a> {
        FrameContext {
            stack,
            process: self,
            progress: None,
            bound: &[],
            reads: None,
            is_raw: self.settings.print_raw,
            is_cancelled: &|| false,
            frame: None,
            viewpoint: None,
        }
    }

    /// Unwinds every thread of a process that is still.
    pub fn snapshot(&mut self) -> Snapshot {
        self.refresh_libraries();
        let unwind = |thread| {
            let mut unwound = self.unwound(thread)?;
            unwound.get(self.space(), usize::MAX);
            unwound.scripts(self.space());
            Ok(unwound)
        };
        Snapshot(self.threads.iter().map(|thread| (thread.number, thread.id, unwind(thread))).collect())
    }
}

impl Debuggee for Process {
    fn poll(&mut self) -> Option<Happening> {
        loop {
            if let Occurrence::Happened(happening) = self.next_occurrence()? {
                return Some(happening);
            }
        }
    }

    fn tick(&mut self) {
        self.target.tick();
        self.give_up_on_overdue();
        self.widen_overdue_call();
        self.poll_watches();
    }

    fn pids(&self) -> Vec<u32> {
        self.local_pid().into_iter().collect()
    }

    fn is_running(&self) -> bool {
        self.control.is_running()
    }

    fn is_still(&self) -> bool {
        self.control.has_ended() || self.all_stopped()
    }

    fn pause(&mut self, paused: bool) {
        self.control.paused = paused;
    }

    fn interrupt(&mut self) {
        self.halt(None, Reason::Interrupt);
    }

    fn resume(&mut self, how: &Resume) -> Result<()> {
        self.start_running(how)
    }

    fn configure(&mut self, settings: &Settings) {
        (!settings.compiles_conditions).then(|| self.remove_filters());
        self.settings = settings.clone();
    }

    fn set_breakpoints(&mut self, breakpoints: &[Breakpoint]) {
        self.replace_breakpoints(breakpoints);
    }

    fn guard(&mut self, wanted: bool) {
        self.set_guards(wanted);
    }

    fn ask(
        &mut self,
        thread: Option<u32>,
        query: &Query,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Vec<Answer>> {
        self.target.forget_memory();
        // The loader's list is safe to read only while nothing changes it.
        if query.needs_stillness() {
            self.refresh_libraries();
        }
        self.answer(thread, query, is_cancelled)
    }

    fn use_files(&mut self, files: &protocol::FileChoice) -> Result<()> {
        let [program, sysroot] = self.target.use_files(files.program.clone(), files.sysroot.clone());
        let fresh = Loaded::initial(&*self.target, self.space().runtimes());
        let fresh = fresh.inspect_err(|_| drop(self.target.use_files(program, sysroot)))?;
        let definitions: Vec<_> = self.breakpoints.definitions().cloned().collect();
        self.replace_breakpoints(&[]);
        (self.loaded, self.loaded_is_current) = (fresh, false);
        self.replace_breakpoints(&definitions);
        self.set_guards(self.guards.are_wanted);
        Ok(())
    }

    fn detach(&mut self) {
        // A call would return to a trap that is about to go.
        self.undo_call();
        let passed = |thread: &Thread| {
            Some((thread.id, thread.signal.filter(|&signal| self.passes(thread, signal))?.0))
        };
        let signals: Vec<_> = self.threads.iter().filter_map(passed).collect();
        self.target.detach(&signals);
        // A child that shares the memory may go only now that the traps have.
        self.threads.clear();
        self.control.end();
    }

    fn kill(&mut self) {
        self.target.kill();
    }
}
