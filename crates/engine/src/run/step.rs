//! The state machine of `step`, `next`, `finish`, `until` and their kin, for one thread.

use anyhow::{Context, Result, bail};
use protocol::{FrameKind, Happening, Location, Owner, Reason, Resume, Skip, StepKind};
use symbols::{TypeKind, TypeRef};
use target::{Architecture, Flow, Registers, ThreadId, aarch64, abi};

use super::line_step::{self, LineStep, Manner, Survey, Verdict, survey};
use super::work_item::Followed;
use crate::frames::{CallStack, Level};
use crate::unwind::Activation;
use crate::{Occurrence, Process};

/// The functions that learn where an exception or a `longjmp` is going to land.
const LANDING_ANNOUNCERS: [(&str, Action); 4] = [
    ("_Unwind_SetIP", Action::NoteException),
    ("longjmp", Action::NoteLongJump),
    ("siglongjmp", Action::NoteLongJump),
    ("__longjmp_chk", Action::NoteLongJump),
];

pub struct Stepping {
    pub thread: ThreadId,
    /// What to do again, and how often, once this step has ended.
    repeat: Option<(StepKind, u32)>,
    line: Option<LineStep>,
    /// Each holds a trap.
    goals: Vec<Goal>,
    /// The instruction that is being run alone.
    leap: Option<Leap>,
    /// Where a call that is being entered returns to, and the stack pointer then.
    entering: Option<(u64, u64)>,
    /// An exception or `longjmp` that lands in a frame below this address is none of the step's business.
    floor: u64,
    result_type: Option<TypeRef>,
    pub(super) followed: Option<Followed>,
}

#[derive(Clone, Copy)]
struct Leap {
    address: u64,
    sp: u64,
    is_call: bool,
    returns_by_register: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Goal {
    address: u64,
    frame: FrameTest,
    action: Action,
}

/// Tells the call that a goal is meant for from deeper, recursive ones.
#[derive(Clone, Copy, PartialEq)]
enum FrameTest {
    Any,
    FrameAtLeast(u64),
    StackAtLeast(u64),
    StackAt(u64),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Stop,
    /// Stop, with the function's result at hand.
    StopReturned,
    /// See whether the line step ends here.
    Judge,
    /// As `Judge`, after a call from the same line has returned.
    Rejoin,
    /// Run this one instruction, then see.
    Leap,
    NoteException,
    NoteLongJump,
}

/// How a step begins. Making one changes nothing, but for a diversion, so a command that cannot work leaves no trace.
pub struct Plan {
    stepping: Stepping,
    start: Start,
}

enum Start {
    Survey,
    Leap,
    Run(Vec<Goal>),
    /// Entering an inlined call runs no instruction.
    Reveal(usize),
}

impl Goal {
    pub(super) fn anywhere(address: u64, action: Action) -> Self {
        Self { address, frame: FrameTest::Any, action }
    }
}

impl Stepping {
    pub(super) fn is_by_line(&self) -> bool {
        self.line.is_some()
    }

    /// The line whose calls it is to enter.
    pub(super) fn entered_line(&self) -> Option<u32> {
        self.line.as_ref().filter(|line| line.manner == Manner::Into)?.number()
    }

    /// For when its work-item has ended, and with it all that was still to do.
    pub(super) fn let_go(&mut self) {
        (self.followed, self.line, self.repeat) = (None, None, None);
    }

    pub fn wants_single_step(&self, thread: ThreadId) -> bool {
        self.thread == thread && self.leap.is_some()
    }
}

fn return_to(activation: &Activation, action: Action) -> Result<Goal> {
    let sp = activation.sp().context("that frame left by a tail call, so nothing returns to it")?;
    Ok(Goal { address: activation.pc, frame: FrameTest::StackAtLeast(sp), action })
}

/// The nearest caller of a level that is really on the stack.
fn real_caller(stack: &CallStack, level: &Level) -> Option<Activation> {
    (level.index + 1..)
        .map_while(|index| stack.activation(index))
        .find(|caller| caller.left_by.is_none() && !caller.is_hidden())
}

impl Process {
    /// Nothing for `continue`.
    pub(super) fn plan_step(&self, how: &Resume) -> Result<Option<Plan>> {
        if *how == Resume::Continue {
            return Ok(None);
        }
        let thread = self.chosen_thread(None)?;
        let stack = self.stack_of(thread)?;
        self.plan_from(&stack, thread.level.unwrap_or_else(|| stack.user_level()), how).map(Some)
    }

    fn plan_from(&self, stack: &CallStack, number: usize, how: &Resume) -> Result<Plan> {
        let mut levels = stack.levels().skip(number);
        let level = levels.next().context("the selected frame is gone")?;
        let mut stepping = Stepping {
            thread: stack.thread.context("the program is not running")?,
            repeat: None,
            line: None,
            goals: Vec::new(),
            leap: None,
            entering: None,
            floor: level.activation.frame_address.unwrap_or(0),
            result_type: None,
            followed: None,
        };
        let stays_in_kernel = level.frame.kernel.is_none();
        let start = match how {
            Resume::Step(kind, count) => {
                stepping.repeat = count.checked_sub(1).filter(|&more| more > 0).map(|more| (*kind, more));
                self.plan_one_step(&mut stepping, stack, [level].into_iter().chain(levels), *kind)?
            }
            Resume::RunTo { location, any_frame } => {
                stepping.floor += 1;
                self.plan_run_to(stack, &level, location, *any_frame)?
            }
            Resume::Divert(function) => self.divert(stepping.thread, function)?,
            Resume::Finish | Resume::Continue | Resume::Call => {
                let mut outer = levels.next().context("`finish` has no meaning in the outermost frame")?;
                if level.frame.kind == FrameKind::Inlined && level.activation.left_by.is_none() {
                    // An inlined call has ended when any line of its caller begins.
                    outer.frame.line = None;
                    begin_line(&mut stepping, &outer, Manner::Over, &[])?
                } else {
                    stepping.floor += 1;
                    stepping.result_type = level.call.and_then(|call| match &call.signature().kind {
                        TypeKind::Function { result, .. } => Some(result.clone()),
                        _ => None,
                    });
                    let caller = real_caller(stack, &level).context("the caller cannot be found")?;
                    Start::Run(vec![return_to(&caller, Action::StopReturned)?])
                }
            }
        };
        if stepping.line.is_some()
            || *how == Resume::Finish && stays_in_kernel
            || matches!(how, Resume::RunTo { .. })
        {
            stepping.followed = self
                .threads
                .iter()
                .find(|thread| thread.id == stepping.thread)
                .and_then(|thread| self.item_to_follow(thread));
        }
        Ok(Plan { stepping, start })
    }

    /// `levels` begins with the selected one.
    fn plan_one_step(
        &self,
        stepping: &mut Stepping,
        stack: &CallStack,
        mut levels: impl Iterator<Item = Level>,
        kind: StepKind,
    ) -> Result<Start> {
        let innermost = stack.activation(0).context("the thread has no frame")?;
        if matches!(kind, StepKind::Instruction | StepKind::OverInstruction) {
            let call = self
                .space()
                .instruction(innermost.pc)
                .ok()
                .filter(|found| matches!(found.flow(), Flow::Call(_)));
            stepping.floor = innermost.frame_address.unwrap_or(0);
            return Ok(match call.filter(|_| kind == StepKind::OverInstruction) {
                Some(call) => {
                    Start::Run(vec![Goal { address: call.end(), ..return_to(&innermost, Action::Stop)? }])
                }
                None => Start::Leap,
            });
        }
        // Code without lines is run out of.
        let level = levels.find(|level| level.frame.line.is_some() && level.activation.left_by.is_none());
        let level = level.context("no frame has line information; use `stepi`, `finish` or a breakpoint")?;
        stepping.floor = level.activation.frame_address.unwrap_or(0);
        let manner = match kind {
            StepKind::Into => Manner::Into,
            StepKind::Forward => Manner::Beyond(level.activation.pc),
            _ => Manner::Over,
        };
        let skips = self.skips_in(level.activation.code);
        let code = level.activation.code.filter(|_| level.index == 0 && manner == Manner::Into);
        let calls: Vec<_> = code
            .zip(innermost.function())
            .iter()
            .flat_map(|(code, own)| own.calls_at(code.in_file(innermost.pc)))
            .collect();
        match calls.iter().position(|&call| Some(call) == level.call).filter(|&depth| depth + 1 < calls.len())
        {
            Some(depth) if !line_step::skips_call(&skips, calls[depth + 1], level.frame.owner) => {
                Ok(Start::Reveal(depth + 2))
            }
            _ => begin_line(stepping, &level, manner, &skips),
        }
    }

    fn divert(&self, thread: ThreadId, name: &str) -> Result<Start> {
        let (space, registers) = (self.space(), self.target.registers(thread)?);
        let found = space
            .hidden()
            .into_iter()
            .chain(space.modules())
            .find_map(|code| Some(code.in_process(code.module.export(name)?.address)));
        let (function, sp) = (
            found.with_context(|| format!("there is no `{name}` to call"))?,
            ((registers.sp() - abi::ABI.red_zone) & !15) - 8,
        );
        self.target.write(sp, &registers.pc().to_le_bytes())?;
        let mut changes = abi::ARGUMENTS
            .map(|number| (number, 0))
            .into_iter()
            .chain([(abi::STACK_POINTER, sp), (abi::PROGRAM_COUNTER, function)]);
        changes.try_for_each(|(number, value)| self.target.set_register(thread, number, value.into()))?;
        Ok(Start::Run(vec![Goal::anywhere(registers.pc(), Action::Stop)]))
    }

    fn plan_run_to(
        &self,
        stack: &CallStack,
        level: &Level,
        location: &Location,
        any_frame: bool,
    ) -> Result<Start> {
        let space = self.space();
        let frame = level
            .activation
            .frame_address
            .filter(|_| !any_frame)
            .map_or(FrameTest::Any, FrameTest::FrameAtLeast);
        let places = super::locate(space, space.modules(), location, &mut Default::default()).into_iter();
        let mut goals: Vec<_> = places
            .map(|(code, place)| Goal {
                address: code.in_process(place.address),
                frame,
                action: Action::Stop,
            })
            .collect();
        if goals.is_empty() {
            bail!("no code matches {location}");
        }
        goals.extend(real_caller(stack, level).map(|caller| return_to(&caller, Action::Stop)).transpose()?);
        Ok(Start::Run(goals))
    }

    pub(super) fn begin_step(&mut self, plan: Plan) {
        let mut next = Some(plan);
        // A loop, since any number of steps into inlined calls may end at once.
        while let Some(Plan { stepping, start }) = next.take() {
            let id = stepping.thread;
            let Ok(registers) = self.target.registers(id) else { return };
            self.control.stepping = Some(stepping);
            // A trap where the step begins is not one that it has run into.
            self.thread_mut(id).into_iter().for_each(|thread| thread.counted = Some(registers.pc()));
            match start {
                Start::Survey => self.survey_line(&registers),
                Start::Leap => self.leap(&registers),
                Start::Run(goals) => self.aim(goals, true),
                Start::Reveal(visible) => next = self.conclude(Some(visible)),
            }
        }
    }

    pub(super) fn end_step(&mut self) {
        self.tell_passes();
        self.aim(Vec::new(), false);
        self.control.stepping = None;
    }

    /// Replaces the goals. With `guarded`, control may also leave by an exception or a `longjmp`.
    pub(super) fn aim(&mut self, mut goals: Vec<Goal>, guarded: bool) {
        self.control.is_step_brief = false;
        if guarded {
            let is_runtime = |index, name: &str| {
                index == 0 || ["/libc.so", "/libgcc_s", "/libunwind"].iter().any(|part| name.contains(part))
            };
            for code in self.space().modules_where(|index, object| is_runtime(index, &object.name)) {
                for (name, action) in LANDING_ANNOUNCERS {
                    let symbols = code.c_function(name);
                    goals.extend(
                        symbols.map(|symbol| Goal::anywhere(code.in_process(symbol.address), action)),
                    );
                }
            }
        }
        // New ones first, so that a trap that both sets need stays in place.
        goals.retain(|goal| self.hold_trap(goal.address).is_ok());
        let Some(stepping) = &mut self.control.stepping else { return };
        stepping.leap = None;
        for goal in std::mem::replace(&mut stepping.goals, goals) {
            self.release_trap(goal.address);
        }
    }

    fn add_goal(&mut self, goal: Goal) {
        let is_new = self.control.stepping.as_ref().is_some_and(|stepping| !stepping.goals.contains(&goal));
        if is_new && self.hold_trap(goal.address).is_ok() {
            self.control.stepping.iter_mut().for_each(|stepping| stepping.goals.push(goal));
        }
    }

    fn leap(&mut self, registers: &Registers) {
        let instruction = self.space().instruction(registers.pc()).ok();
        let is_call = instruction.is_some_and(|found| matches!(found.flow(), Flow::Call(_)));
        let returns_by_register = instruction.is_some_and(|found| found.returns_by_register());
        self.aim(Vec::new(), false);
        if let Some(stepping) = &mut self.control.stepping {
            stepping.leap =
                Some(Leap { address: registers.pc(), sp: registers.sp(), is_call, returns_by_register });
        }
    }

    /// A single step would end inside a signal's handler, so it waits until the handler has returned.
    pub(super) fn defer_single_step(&mut self, id: ThreadId) {
        if self.control.stepping.as_ref().is_some_and(|stepping| stepping.wants_single_step(id))
            && let Ok(registers) = self.target.registers(id)
        {
            let goal = Goal {
                address: registers.pc(),
                frame: FrameTest::StackAt(registers.sp()),
                action: Action::Leap,
            };
            self.aim(vec![goal], true);
        }
    }

    fn follow(&mut self, survey: Survey, frame: FrameTest, registers: &Registers) {
        if survey.leaps.contains(&registers.pc()) {
            return self.leap(registers);
        }
        let exits = survey.exits.into_iter().map(|address| Goal { address, frame, action: Action::Judge });
        let leaps = survey.leaps.into_iter().map(|address| Goal { address, frame, action: Action::Leap });
        self.aim(exits.chain(leaps).collect(), survey.has_calls);
    }

    fn line(&self) -> Option<&LineStep> {
        self.control.stepping.as_ref()?.line.as_ref()
    }

    fn survey_line(&mut self, registers: &Registers) {
        if let Some(line) = self.line() {
            let frame = line.frame_address.map_or(FrameTest::Any, FrameTest::FrameAtLeast);
            let survey = line.survey(self.space(), registers.pc());
            let is_brief = survey.is_brief();
            self.follow(survey, frame, registers);
            self.control.is_step_brief = is_brief;
        }
    }

    pub(super) fn reached_trap(&mut self, id: ThreadId, address: u64) {
        let Some(stepping) = self.control.stepping.as_ref().filter(|stepping| stepping.thread == id) else {
            return;
        };
        let Ok(registers) = self.target.registers(id) else { return };
        let is_meant = |goal: &&Goal| match goal.frame {
            FrameTest::Any => true,
            FrameTest::StackAtLeast(sp) => registers.sp() >= sp,
            FrameTest::StackAt(sp) => registers.sp() == sp,
            FrameTest::FrameAtLeast(lowest) => {
                Activation::innermost(self.space(), &registers).frame_address.is_none_or(|own| own >= lowest)
            }
        };
        let Some(goal) = stepping.goals.iter().filter(|goal| goal.address == address).find(is_meant) else {
            return;
        };
        match goal.action {
            Action::Stop => self.finish_step(None),
            Action::StopReturned => {
                self.returned = stepping.result_type.clone();
                self.finish_step(None);
            }
            Action::Judge => self.judge(&registers, None),
            Action::Rejoin => self.judge(&registers, Some(address.wrapping_sub(1))),
            Action::Leap => self.leap(&registers),
            Action::NoteException => self.expect_landing(registers.argument(1)),
            Action::NoteLongJump => self.expect_landing(self.longjmp_target(id, &registers)),
        }
    }

    fn longjmp_target(&self, id: ThreadId, registers: &Registers) -> Option<u64> {
        let (space, buffer) = (self.space(), registers.argument(0)?);
        let word_at = |address| space.word(address);
        if registers.architecture == Architecture::X86_64 {
            return abi::longjmp_target(buffer, self.target.thread_pointer(id)?, word_at);
        }
        let secret = ["__pointer_chk_guard_local", "__pointer_chk_guard"].into_iter().find_map(|name| {
            space
                .modules()
                .find_map(|code| word_at(code.in_process(code.module.symbols_named(name).first()?.address)))
        });
        aarch64::longjmp_target(buffer, secret?, word_at)
    }

    /// For a thread at the start of a function: where that returns to, and the stack pointer then.
    pub(super) fn return_of_call(&self, registers: &Registers) -> Option<(u64, u64)> {
        target::FrameRegisters::innermost(registers).return_of_call(|address| self.space().word(address))
    }

    fn expect_landing(&mut self, address: Option<u64>) {
        let is_instruction = |&address: &u64| {
            self.space()
                .module_at(address)
                .is_some_and(|code| crate::look::starts_instruction(code, code.in_file(address)))
        };
        if let (Some(address), Some(stepping)) = (address.filter(is_instruction), &self.control.stepping) {
            let action = if stepping.line.is_some() { Action::Judge } else { Action::Stop };
            self.add_goal(Goal { address, frame: FrameTest::FrameAtLeast(stepping.floor), action });
        }
    }

    pub(super) fn finish_single_step(&mut self) {
        let Some(stepping) = &mut self.control.stepping else { return };
        let (Some(leap), Ok(registers)) = (stepping.leap.take(), self.target.registers(stepping.thread))
        else {
            return;
        };
        let Some(line) = &stepping.line else { return self.finish_step(None) };
        let has_returned = leap.returns_by_register || registers.sp() > leap.sp;
        if stepping.entering.is_none() {
            if !leap.is_call && (has_returned || line.is_in_function(registers.pc(), leap.address)) {
                return self.judge(&registers, Some(leap.address).filter(|_| !has_returned));
            }
            // It has made a call, or a jump in place of one.
            let entering = self.return_of_call(&registers);
            self.control.stepping.iter_mut().for_each(|stepping| stepping.entering = entering);
        }
        self.enter(&registers);
    }

    /// Goes on from the start of a callee, or from somewhere on the way to it.
    fn enter(&mut self, registers: &Registers) {
        let Some((stepping, line)) = self.control.stepping.as_ref().zip(self.line()) else { return };
        let Some((return_address, sp)) = stepping.entering else { return self.finish_step(None) };
        let (space, pc) = (self.space(), registers.pc());
        let code = space.module_at(pc).filter(|_| line.manner == Manner::Into);
        // The linkage table and the lazy binder both end in a jump to the real function.
        if code.is_some_and(|code| {
            code.module.is_stub(code.in_file(pc))
                || space.loaded.is_loader(code)
                    && self.return_of_call(registers).is_none_or(|own| own.1 != sp)
        }) {
            let found = survey(space, pc, |_| false, |_, _| Some(true));
            return self.follow(found, FrameTest::Any, registers);
        }
        let callee = code.and_then(|code| self.destination(code, pc));
        let body = callee.map(|(code, entry)| {
            let function =
                code.function_at(entry).filter(|function| function.body.entry == code.in_file(entry));
            function.map_or(entry, |function| {
                code.in_process(crate::gfortran::true_start(
                    self.space(),
                    code,
                    function.after_prologue(),
                    None,
                ))
            })
        });
        let frame = if callee.is_some_and(|callee| callee.1 != pc) {
            FrameTest::Any
        } else {
            FrameTest::FrameAtLeast(sp)
        };
        let mut goals = vec![Goal {
            address: return_address,
            frame: FrameTest::StackAtLeast(sp),
            action: Action::Rejoin,
        }];
        self.control.stepping.iter_mut().for_each(|stepping| stepping.entering = None);
        if body == Some(pc) {
            return self.finish_step(None);
        }
        goals.extend(body.map(|address| Goal { address, frame, action: Action::Stop }));
        self.aim(goals, true);
    }

    /// `from` is an address in the instruction that ran last in this frame, where that is known.
    fn judge(&mut self, registers: &Registers, from: Option<u64>) {
        let Some(mut line) = self.line().cloned() else { return };
        let (pc, here) = (registers.pc(), Activation::innermost(self.space(), registers));
        let is_passed = |activation: &Activation| {
            let is_bare_mpi = activation
                .code
                .is_some_and(|code| code.owner == Owner::Mpi && code.line_at(activation.address()).is_none());
            activation.is_signal_frame() || activation.is_hidden() || is_bare_mpi
        };
        let mut callers = std::iter::successors(Some(here), |inner| inner.caller(self.space()).ok()?);
        if is_passed(&here)
            && let Some(goal) = callers
                .find(|caller| !is_passed(caller))
                .and_then(|caller| return_to(&caller, Action::Judge).ok())
        {
            return self.aim(vec![goal], false);
        }
        let same_frame =
            here.frame_address == line.frame_address && line.is_in_function(pc, from.unwrap_or(pc));
        if !same_frame {
            match line.moved_to(&here) {
                Some(moved) => line = moved,
                None => return self.finish_step(None),
            }
        }
        if !(same_frame && from.is_some_and(|from| line.stretch_at(from).contains(&pc))) {
            match line.judge(pc) {
                Verdict::Stop(visible_calls) => return self.finish_step(visible_calls),
                Verdict::Switch(switched) => line = switched,
                Verdict::Keep => {}
            }
        }
        if let Some(stepping) = &mut self.control.stepping {
            (stepping.floor, stepping.entering) = (line.frame_address.unwrap_or(0), None);
            stepping.line = Some(line);
        }
        self.survey_line(registers);
    }

    fn finish_step(&mut self, visible_calls: Option<usize>) {
        if let Some(next) = self.conclude(visible_calls) {
            self.begin_step(next);
        }
    }

    /// Ends one step: the process stops, unless another is to follow.
    fn conclude(&mut self, visible_calls: Option<usize>) -> Option<Plan> {
        let stepping = self.control.stepping.as_ref()?;
        let (id, repeat) = (stepping.thread, stepping.repeat);
        self.end_step();
        let again = repeat.map(|(kind, count)| {
            self.refresh_libraries();
            let innermost = self.innermost(id)?;
            let stack = self.stack_from(Some(id), crate::unwind::Unwound::new(innermost));
            self.plan_from(
                &stack.showing(visible_calls.or_else(|| innermost.begun_calls())),
                0,
                &Resume::Step(kind, count),
            )
        });
        match again {
            Some(Ok(plan)) => return Some(plan),
            Some(Err(error)) => {
                self.occurrences.push_back(Occurrence::Happened(Happening::Note(error.to_string())))
            }
            None => {}
        }
        self.stop_here(id, Reason::Step, visible_calls);
        None
    }
}

/// Steps the line of `level`, after running back out to that frame if need be.
fn begin_line(stepping: &mut Stepping, level: &Level, manner: Manner, skips: &[Skip]) -> Result<Start> {
    stepping.line =
        Some(LineStep::from_level(level, manner, skips).context("the frame is in no known code")?);
    Ok(if level.index == 0 {
        Start::Survey
    } else {
        Start::Run(vec![return_to(&level.activation, Action::Rejoin)?])
    })
}
