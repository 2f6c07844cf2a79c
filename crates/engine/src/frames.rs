//! A thread's frames as the source has them: real calls, inlined ones and tail calls.

use std::cell::RefCell;
use std::sync::Arc;

use protocol::{Frame, FrameKind, Owner};
use symbols::{FileAddress, Function, Scope};
use target::ThreadId;

use crate::calls::tail_calls_between;
use crate::loaded::Mapped;
use crate::space::Space;
use crate::unwind::{Activation, Unwound};

/// How far out from the innermost frame the user's own is looked for.
const USER_FRAME_SEARCH_LIMIT: usize = 1000;

const ERRAND_DEPTH_LIMIT: usize = 16;

pub struct CallStack<'a> {
    pub space: Space<'a>,
    pub thread: Option<ThreadId>,
    /// How many of the calls that are active at the innermost address have begun, if not all.
    visible_calls: Option<usize>,
    past_main: bool,
    unwound: RefCell<Unwound>,
    /// The activations with the tail calls between them, and how many of `unwound` that covers.
    calls: RefCell<(Vec<Activation>, usize)>,
}

/// One line of a backtrace.
#[derive(Clone)]
pub struct Level {
    /// Its place among [`CallStack::activation`].
    pub index: usize,
    pub activation: Activation,
    /// The function or inlined call, where there is debug information.
    pub call: Option<&'static Scope>,
    pub frame: Frame,
}

impl<'a> CallStack<'a> {
    pub fn new(space: Space<'a>, thread: Option<ThreadId>, unwound: Unwound, past_main: bool) -> Self {
        Self {
            space,
            thread,
            visible_calls: None,
            past_main,
            unwound: unwound.into(),
            calls: RefCell::default(),
        }
    }

    pub fn showing(self, visible_calls: Option<usize>) -> Self {
        Self { visible_calls, ..self }
    }

    /// A call that is really on the stack.
    pub fn real_activation(&self, index: usize) -> Option<Activation> {
        self.unwound.borrow_mut().get(self.space, index)
    }

    pub fn activation(&self, index: usize) -> Option<Activation> {
        let (calls, covered) = &mut *self.calls.borrow_mut();
        while calls.len() <= index {
            let caller = self.real_activation(*covered)?;
            let between = calls.last().map(|callee| tail_calls_between(self.space, callee, &caller));
            calls.extend(between.into_iter().flatten().chain([caller]));
            *covered += 1;
        }
        Some(calls[index])
    }

    /// Why the last of [`CallStack::levels`] is not the outermost frame.
    pub fn cut(&self) -> Option<String> {
        self.unwound.borrow().cut.clone()
    }

    /// Why the frames of scripts are missing.
    pub fn script_trouble(&self) -> Option<String> {
        self.unwound.borrow_mut().scripts(self.space).trouble.clone()
    }

    /// Innermost first, up to `main`.
    pub fn levels(&self) -> impl Iterator<Item = Level> {
        let program = self.space.loaded.program();
        let mut reached_main = false;
        let activations = (self.errand_depth().unwrap_or(0)..).map_while(move |index| {
            let activation =
                Some(index).filter(|_| !reached_main).and_then(|index| self.activation(index))?;
            let levels = self.levels_of(index, activation);
            let is_main = levels.last().is_some_and(|outer| {
                outer.frame.function.as_deref() == Some("main") && !outer.frame.is_region
            });
            reached_main = (is_main && activation.code == program || self.starts_script(index, &levels))
                && !self.past_main;
            Some(levels)
        });
        activations.flatten()
    }

    /// Whether these levels end with a script's main program, outside of which the interpreter has only started up.
    fn starts_script(&self, index: usize, levels: &[Level]) -> bool {
        levels.last().is_some_and(|outer| outer.frame.function.as_deref() == Some("<module>"))
            && !(index + 1..).map_while(|outer| self.activation(outer)).any(|own| self.runs_script(&own))
    }

    pub fn runs_script(&self, activation: &Activation) -> bool {
        self.unwound.borrow_mut().scripts(self.space).frames_in(activation).is_some()
    }

    /// How many of the innermost activations the hidden library has called for its own ends.
    fn errand_depth(&self) -> Option<usize> {
        let hidden = self
            .space
            .hidden()
            .filter(|_| self.real_activation(0).is_some_and(|own| own.code != self.space.loaded.program()))?;
        let depth = (0..ERRAND_DEPTH_LIMIT)
            .map_while(|index| self.activation(index))
            .position(|own| own.is_hidden())?;
        // What an interposed function of the C library calls is the program's own call.
        let entry =
            (depth..).map_while(|index| self.activation(index).filter(Activation::is_hidden)).last()?;
        let entry_name = hidden.symbol_at(entry.address()).map(|symbol| symbol.name);
        if entry_name.is_some_and(|name| !name.starts_with("pardb_")) {
            return None;
        }
        let callee = self.activation(depth.checked_sub(1)?).filter(|callee| !callee.is_signal_frame())?;
        // A binding has many names, of which the hidden library has the one that compilers use.
        let is_wrapped = |name: &str| {
            [name, &format!("{}_", name.to_lowercase().trim_end_matches('_'))]
                .iter()
                .any(|name| hidden.module.export(name).is_some())
        };
        let is_other_call = |name| self.space.runtimes().is_mpi_function(name) && !is_wrapped(name);
        let code = callee.code?;
        (code.owner == Owner::System || is_other_call(code.symbol_at(callee.address())?.name))
            .then_some(depth)
    }

    fn levels_of(&self, index: usize, activation: Activation) -> Vec<Level> {
        let level = |(call, frame)| Level { index, activation, call, frame };
        if activation.is_hidden() {
            return Vec::new();
        }
        if activation.is_signal_frame() {
            let frame = Frame { kind: FrameKind::SignalHandler, owner: Owner::System, ..Frame::default() };
            return vec![level((None, Frame { function: Some("<signal handler called>".into()), ..frame }))];
        }
        let Some(code) = activation.code else { return vec![level((None, Frame::default()))] };
        let mut frames = describe(self.space, code, activation.address());
        // The interpreter's own extensions are no more the user's than it is.
        if let scripts = self.unwound.borrow_mut().scripts(self.space)
            && scripts.code.is_some_and(|own| own == code || code.module.path.contains("/lib-dynload/"))
        {
            if let Some(own) = scripts.frames_in(&activation) {
                return own.iter().map(|frame| level((None, frame.clone()))).collect();
            }
            frames.iter_mut().for_each(|own| own.1.owner = Owner::System);
        }
        if let Some(visible) = self.visible_calls.filter(|_| index == 0) {
            frames.drain(..frames.len().saturating_sub(visible.max(1)));
        }
        if activation.left_by.is_some()
            && let Some((_, outer)) = frames.last_mut()
        {
            outer.kind = FrameKind::TailCall;
        }
        self.mark_kernel(index, code, &mut frames);
        // OpenCL's dispatcher jumps on to a function without a name.
        if let [(_, Frame { function: name @ None, owner: Owner::Offload, .. })] = &mut frames[..] {
            let caller = self
                .activation(index + 1)
                .filter(|caller| caller.code.is_some_and(|own| own.owner == Owner::Program));
            *name = caller.and_then(|caller| caller.imported_callee(self.space)).map(Arc::from);
        }
        frames.extend(self.lost_mpi_entry(index, code, &frames).map(|frame| (None, frame)));
        frames.into_iter().map(level).collect()
    }

    /// The body of a kernel is the user's outermost frame in it.
    fn mark_kernel(&self, index: usize, code: Mapped, frames: &mut [(Option<&Scope>, Frame)]) -> Option<()> {
        let runtime = self.space.runtime_of(code)?;
        let (call, body) = frames.iter_mut().rfind(|own| own.1.owner != Owner::Offload)?;
        // A region that does nothing but start the next, as `target teams` does.
        if index > 0 && body.is_region && call.and_then(Scope::declared_at).map(|place| place.1) >= body.line
        {
            body.owner = Owner::Offload;
            return None;
        }
        let mut entry = self.activation(index)?;
        for outer in (index + 1..)
            .map_while(|outer| self.activation(outer))
            .take_while(|outer| outer.code == Some(code))
        {
            describe(self.space, code, outer.address())
                .iter()
                .all(|own| own.1.owner == Owner::Offload)
                .then_some(())?;
            entry = outer;
        }
        body.kernel = Some(runtime.kernel_name(code.symbol_at(entry.address())?.name).into());
        Some(())
    }

    /// An MPI function that jumped on to an inner one leaves no frame, but its caller's code names it.
    fn lost_mpi_entry(
        &self,
        index: usize,
        code: Mapped,
        frames: &[(Option<&Scope>, Frame)],
    ) -> Option<Frame> {
        let runtimes = self.space.runtimes();
        let is_entry =
            |frame: &Frame| frame.function.as_ref().is_some_and(|name| runtimes.is_mpi_function(name));
        (code.owner == Owner::Mpi && !is_entry(&frames.last()?.1)).then_some(())?;
        let caller = (index + 1..)
            .map_while(|outer| self.activation(outer))
            .find(|caller| !caller.is_hidden())
            .filter(|caller| caller.code.is_some_and(|own| own.owner == Owner::Program))?;
        let function = Some(caller.imported_callee(self.space)?.into());
        let module = Some(code.module.path.clone());
        Some(Frame { function, module, kind: FrameKind::TailCall, owner: Owner::Mpi, ..Frame::default() })
            .filter(is_entry)
    }

    /// The number of the innermost frame that is the user's own.
    pub fn user_level(&self) -> usize {
        self.user_level_from(0)
    }

    /// As [`CallStack::user_level`], among the frames from this activation outwards.
    pub fn user_level_from(&self, first: usize) -> usize {
        let (mut without_lines, mut innermost, mut in_kernel) = (None, None, None);
        for (number, level) in self
            .levels()
            .take(USER_FRAME_SEARCH_LIMIT)
            .enumerate()
            .skip_while(|(_, level)| level.index < first)
        {
            innermost.get_or_insert(number);
            // A kernel may run on the thread that waits for it, whose own frames are another matter.
            match (level.activation.code.and_then(|code| code.runtime), in_kernel) {
                (Some(_), _) => in_kernel = in_kernel.or(Some(number)),
                (None, Some(first)) => return without_lines.filter(|&own| own >= first).unwrap_or(first),
                _ => {}
            }
            match level.frame.owner {
                // Templates of the standard library are compiled into the program, but are not the user's.
                Owner::Program if level.frame.file.as_deref().is_some_and(is_system_header) => {}
                Owner::Program if level.frame.line.is_some() => return number,
                Owner::Program if level.frame.module.is_some() => {
                    without_lines = without_lines.or(Some(number))
                }
                // What came before was only some library that MPI uses.
                Owner::Mpi | Owner::Offload if in_kernel.is_none() => without_lines = None,
                _ => {}
            }
        }
        without_lines.or(innermost).unwrap_or(0)
    }

    fn codes(&self) -> impl Iterator<Item = Mapped> {
        (0..).map_while(|index| self.real_activation(index)).filter_map(|one| one.code)
    }

    /// Whose code the thread has begun with.
    pub fn starter(&self) -> Option<Owner> {
        self.codes().map(|code| code.owner).filter(|&owner| owner != Owner::System).last()
    }

    /// Whether the MPI library started the thread for its own ends, or an offload runtime that has no kernel for it.
    pub fn is_helper(&self) -> bool {
        match self.starter() {
            Some(Owner::Offload) => self.codes().all(|code| code.owner != Owner::Program),
            owner => owner == Some(Owner::Mpi),
        }
    }
}

/// The frames that one address stands for, innermost first.
pub fn describe(space: Space, code: Mapped, address: u64) -> Described {
    let runtime = space.runtime_of(code);
    let named = |function: Option<Arc<str>>, (file, line): (Option<Arc<str>>, _), kind| {
        let is_mpi = code.owner == Owner::Program
            && function.as_ref().is_some_and(|name| space.runtimes().is_mpi_function(name));
        let owner = match function.as_deref() {
            _ if is_mpi => Owner::Mpi,
            Some("_start") => Owner::System,
            _ if file.as_ref().is_some_and(|file| {
                space.runtimes().offload_headers().iter().any(|folder| file.contains(folder))
            }) =>
            {
                Owner::Offload
            }
            _ => code.owner,
        };
        let module = runtime
            .and_then(|runtime| runtime.image_name())
            .map_or_else(|| code.module.path.clone(), Arc::from);
        Frame { function, file, line, module: Some(module), kind, owner, ..Frame::default() }
    };
    let from_symbols = || {
        let name = code.symbol_at(address).map(|symbol| symbols::display_name(symbol.name).into());
        name.or_else(|| {
            Some(format!("{}@plt", symbols::display_name(space.stub_name(address & !15)?)).into())
        })
    };
    let mut position = code.line_at(address).map_or((None, None), |line| (Some(line.file), Some(line.line)));
    let Some(function) = code.function_at(address) else {
        return mark_wrapper(
            space,
            code,
            address,
            vec![(None, named(from_symbols(), position, FrameKind::Normal))],
        );
    };
    let calls: Vec<_> = function.calls_at(code.in_file(address)).collect();
    let frames = calls.into_iter().rev().map(|call| {
        let caller = call.inlining.clone().map_or((None, None), |from| (from.file, from.line));
        let kind = if call.inlining.is_some() { FrameKind::Inlined } else { FrameKind::Normal };
        // The C library calls `poll` `__poll` within itself.
        let is_internal = code.owner == Owner::System && kind == FrameKind::Normal;
        let public = is_internal
            .then(|| code.symbol_at(address))
            .flatten()
            .filter(|symbol| symbol.global && !symbol.name.starts_with('_'));
        let name = public.map(|symbol| symbol.name.into()).or_else(|| call.name()).or_else(from_symbols);
        (
            Some(call),
            Frame {
                is_region: call.is_region(),
                ..named(name, std::mem::replace(&mut position, caller), kind)
            },
        )
    });
    mark_wrapper(space, code, address, frames.collect())
}

type Described = Vec<(Option<&'static Scope>, Frame)>;

/// Gives the functions that a compiler has made for a kernel the names of the source.
fn mark_wrapper(space: Space, code: Mapped, address: u64, mut frames: Described) -> Described {
    let known = space.runtime_of(code).and_then(|runtime| Some((runtime, code.symbol_at(address)?.name)));
    if let Some(((runtime, symbol), (_, outer))) = known.zip(frames.last_mut()) {
        // Without debug information, the body that was inlined into a wrapper has no frame of its own.
        if runtime.is_wrapper(code.module, symbol) && code.module.has_debug_info() {
            (outer.function, outer.owner) = (Some(runtime.kernel_name(symbol).into()), Owner::Offload);
        }
    }
    // The host has a copy of such a region too.
    for frame in frames.iter_mut().map(|own| &mut own.1).filter(|frame| frame.owner == Owner::Program) {
        let of_source =
            |name: &str| space.runtimes().offload().iter().find_map(|runtime| runtime.source_function(name));
        if let Some(name) = frame.function.as_deref().and_then(of_source) {
            (frame.function, frame.is_region) = (Some(name.into()), true);
        }
    }
    frames
}

/// How many of the calls that are active at `address` have run an instruction yet. An inlined call that
/// begins here still counts as ahead, as a real call would.
pub fn begun_calls(function: &Function, address: FileAddress) -> usize {
    let calls: Vec<_> = function.calls_at(address).collect();
    let begins_here = |call: &&&Scope| call.entry == address || !call.contains(address.before());
    calls.len() - calls[1..].iter().rev().take_while(begins_here).count()
}

pub fn is_system_header(path: &str) -> bool {
    path.starts_with("/usr/include/") || path.contains("/include/c++/")
}
