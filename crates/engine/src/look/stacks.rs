//! Backtraces, the selected frame and its variables.

use anyhow::{Context, Result, bail};
use protocol::{
    Answer, BacktraceOptions, FrameArguments, FrameChoice, Place, Slot, Stack, Value, Variable, VariableKind,
};

use values::{Object, Position};

use crate::context::FrameContext;
use crate::frames::{CallStack, Level};

use crate::process::Thread;
use crate::{Process, Snapshot};

pub(super) const NO_SCRIPT_VARIABLES: &str = "pardb does not read the variables of Python";

/// A backtrace has the variables of so many frames at each of its ends.
const DETAILED_FRAMES: usize = 200;

pub fn selected_level(thread: &Thread, stack: &CallStack) -> Result<(usize, Level)> {
    let number = thread.level.unwrap_or_else(|| stack.user_level());
    Ok((number, stack.levels().nth(number).context("the selected frame is gone")?))
}

impl Process {
    pub(crate) fn place(&self, thread: &Thread, stack: &CallStack) -> Result<(Place, Level)> {
        let (number, level) = selected_level(thread, stack)?;
        let callee = number
            .checked_sub(1)
            .filter(|_| thread.level.is_none())
            .and_then(|inner| stack.levels().nth(inner));
        // A script reaches MPI through the interpreter and a binding.
        let is_script = level.frame.module.is_none() && level.frame.line.is_some();
        let entry =
            || stack.levels().take(number).filter(|own| own.frame.owner == protocol::Owner::Mpi).last();
        let callee = if is_script { callee.and_then(|_| entry()) } else { callee };
        let code = level.activation.code.filter(|_| thread.level == Some(0));
        let pc = level.activation.pc;
        let mid_line =
            code.filter(|code| code.line_at(pc).is_none_or(|line| line.range.start != code.in_file(pc)));
        let in_kernel = |code: crate::Mapped| {
            Some(format!(
                "{}+{}",
                level.frame.kernel.as_ref()?,
                code.in_file(pc).0 - code.symbol_at(pc)?.address.0
            ))
        };
        let place = Place {
            thread: thread.number,
            selected: self.chosen_thread(None)?.id == thread.id,
            helper: thread.number > 1 && stack.is_helper(),
            frame: level.frame.clone(),
            call: callee
                .filter(|callee| callee.activation.code.is_none_or(|code| code.runtime.is_none()))
                .and_then(|callee| callee.frame.function)
                .map(|name| {
                    self.space().runtimes().bound_function(&name).map_or(name, |name| name[1..].into())
                }),
            instruction: mid_line.map(|code| {
                in_kernel(code)
                    .or_else(|| code.describe(pc))
                    .unwrap_or_else(|| format!("{:#x}", code.in_file(pc).0))
            }),
        };
        Ok((place, level))
    }

    pub(super) fn whereabouts(&self, thread: Option<u32>) -> Result<Vec<Answer>> {
        self.describe_stop(thread, true)
    }

    pub(super) fn describe_stop(&self, thread: Option<u32>, with_arguments: bool) -> Result<Vec<Answer>> {
        let thread = self.chosen_thread(thread)?;
        let stack = self.stack_of(thread)?;
        let (place, level) = self.place(thread, &stack)?;
        let context = self.context(&stack).in_level(&level);
        let mut answers = vec![Answer::Place(place)];
        if with_arguments {
            answers.extend(variables(&context, 0, 0, VariableKind::Argument, Position::InFrameLine));
        }
        answers.extend(self.returned_value(thread, &context).map(Answer::Returned));
        answers.extend(
            self.watches.changes.iter().filter(|_| !self.control.is_running()).cloned().map(Answer::Change),
        );
        let has_failed = self.selected == Some(thread.id) && self.control.has_failed();
        let task = self.task_of(&stack, has_failed);
        let blame = (has_failed && task.is_none()).then(|| self.blame_compiler(thread.id)).flatten();
        let excuse = level.activation.code.filter(|_| level.index == 0);
        let excuse =
            excuse.and_then(|code| crate::gfortran::excuse_line(self.space(), code, level.activation.pc));
        let causes =
            self.cause().filter(|_| self.selected == Some(thread.id)).into_iter().chain(blame).chain(excuse);
        answers.extend(causes.reduce(|all, own| format!("{all}; {own}")).map(Answer::Cause));
        answers.extend(task.map(Answer::Task));
        Ok(answers)
    }

    fn returned_value(&self, thread: &Thread, context: &FrameContext) -> Option<Value> {
        let ty =
            self.returned.clone().filter(|_| self.selected == Some(thread.id) && thread.level == Some(0))?;
        let object = crate::convention::result(ty, &*self.target, thread.id)?;
        self.identity.recall.set("_returned", object.keepsake(context));
        context.show(&object, None, Position::Alone).ok()
    }

    pub(super) fn places_of_threads(&self) -> Vec<Answer> {
        let place =
            |thread| self.place(thread, &self.stack_of(thread)?).map(|(place, _)| Answer::Place(place));
        self.threads
            .iter()
            .map(|thread| place(thread).unwrap_or_else(|error| Answer::Error(error.to_string().into())))
            .collect()
    }

    pub(super) fn select_frame(&mut self, thread: Option<u32>, choice: &FrameChoice) -> Result<()> {
        if self.control.is_running() {
            bail!("it is running; `interrupt` stops it");
        }
        let thread = self.chosen_thread(thread)?;
        let stack = self.stack_of(thread)?;
        let current = selected_level(thread, &stack)?.0;
        let number = match choice {
            FrameChoice::Level(number) => {
                stack
                    .levels()
                    .nth(*number as usize)
                    .with_context(|| format!("there is no frame {number}"))?;
                *number as usize
            }
            FrameChoice::Relative(by) => {
                let reached =
                    stack.levels().take(current.saturating_add_signed(*by as isize) + 1).count() - 1;
                if reached == current && *by != 0 {
                    bail!("this is the {} frame", if *by > 0 { "outermost" } else { "innermost" });
                }
                reached
            }
            FrameChoice::Function(name) => {
                let is_it = |own: &str| {
                    own == name || own.strip_suffix(name.as_str()).is_some_and(|head| head.ends_with("::"))
                };
                let by = |name_of: fn(&protocol::Frame) -> Option<&str>| {
                    stack.levels().position(|level| name_of(&level.frame).is_some_and(is_it))
                };
                let found = by(protocol::Frame::name).or_else(|| by(|frame| frame.function.as_deref()));
                found.with_context(|| format!("no frame is in `{name}`"))?
            }
        };
        let id = thread.id;
        self.thread_mut(id).into_iter().for_each(|thread| thread.level = Some(number));
        Ok(())
    }

    pub(super) fn variables(&self, thread: Option<u32>, kind: VariableKind) -> Result<Vec<Answer>> {
        let thread = self.chosen_thread(thread)?;
        let stack = self.stack_of(thread)?;
        let (place, level) = self.place(thread, &stack)?;
        level.call.with_context(|| {
            match level
                .activation
                .code
                .filter(|code| code.owner == protocol::Owner::Program)
                .and_then(|code| code.module.missing_part())
            {
                _ if level.frame.module.is_none() && level.frame.line.is_some() => NO_SCRIPT_VARIABLES.into(),
                Some(part) => format!(
                    "this frame's debug information is in {part}, which is missing or of another build"
                ),
                None => "this frame has no debug information (compile with -g)".into(),
            }
        })?;
        let context = self.context(&stack).in_level(&level);
        Ok([Answer::Place(place)]
            .into_iter()
            .chain(variables(&context, 0, 0, kind, Position::InList))
            .collect())
    }

    pub(super) fn backtrace(&self, thread: Option<u32>, options: &BacktraceOptions) -> Result<Vec<Answer>> {
        let of_one = |thread: &Thread| {
            let stack = self.stack_of(thread)?;
            Ok(self.describe_stack(&stack, thread.number, selected_level(thread, &stack)?.0, options))
        };
        if !options.all_threads {
            return of_one(self.chosen_thread(thread)?);
        }
        self.chosen_thread(None)?;
        Ok(self.threads.iter().map(of_one).flat_map(or_error).collect())
    }

    /// Names the frames of a snapshot. It needs the process's files, but not that it is stopped.
    pub fn describe_snapshot(&self, snapshot: Snapshot) -> Vec<Answer> {
        let stacks = snapshot.0.into_iter().map(|(number, id, unwound)| {
            let stack = self.stack_from(Some(id), unwound?);
            // Which frame is the user's does not matter here, only that nothing inside MPI is.
            Ok(self.describe_stack(&stack, number, u32::MAX as usize, &BacktraceOptions::default()))
        });
        stacks.flat_map(or_error).collect()
    }

    fn describe_stack(
        &self,
        stack: &CallStack,
        thread: u32,
        selected: usize,
        options: &BacktraceOptions,
    ) -> Vec<Answer> {
        let innermost = options.limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX - 1);
        let mut levels: Vec<_> = stack.levels().take(innermost + 1).collect();
        let ends_in_main = levels
            .last()
            .is_some_and(|last| last.frame.function.as_deref() == Some("main") && !last.frame.is_region);
        let cut = if levels.len() > innermost {
            Some("more frames follow".into())
        } else {
            stack.cut().filter(|_| !ends_in_main).or_else(|| stack.script_trouble())
        };
        levels.truncate(innermost);
        let outermost = options
            .limit
            .filter(|&limit| limit < 0)
            .map_or(usize::MAX, |limit| limit.unsigned_abs() as usize);
        let first_level = levels.len().saturating_sub(outermost);
        levels.drain(..first_level);

        let mut answers = Vec::new();
        let kinds = [
            (options.arguments, VariableKind::Argument, Position::InFrameLine),
            (options.locals, VariableKind::Local, Position::InList),
        ];
        for (depth, level) in levels.iter().rev().enumerate() {
            let is_detailed = depth < DETAILED_FRAMES || levels.len() - depth <= DETAILED_FRAMES;
            for (_, kind, position) in kinds.into_iter().filter(|kind| kind.0 && is_detailed) {
                answers.extend(variables(
                    &self.context(stack).in_level(level),
                    thread,
                    depth as u32,
                    kind,
                    position,
                ));
            }
        }
        answers.push(Answer::Stack(Stack {
            thread,
            helper: thread > 1 && stack.is_helper(),
            frames: levels.into_iter().map(|level| level.frame).collect(),
            first_level: first_level as u32,
            selected_level: selected as u32,
            cut,
        }));
        answers
    }
}

fn or_error(answers: Result<Vec<Answer>>) -> Vec<Answer> {
    answers.unwrap_or_else(|error| vec![Answer::Error(error.to_string().into())])
}

fn variables(
    context: &FrameContext,
    thread: u32,
    depth: u32,
    kind: VariableKind,
    position: Position,
) -> Vec<Answer> {
    let position = match context.process.settings.print_frame_arguments {
        FrameArguments::None if position == Position::InFrameLine => return Vec::new(),
        FrameArguments::All => Position::InList,
        _ => position,
    };
    let all = context.viewpoint.into_iter().flat_map(|viewpoint| viewpoint.variables());
    let is_listed = |variable: &&symbols::Variable| {
        variable.is_argument == (kind == VariableKind::Argument) && (context.is_raw || is_in_source(variable))
    };
    let answer = |(index, variable): (u32, &symbols::Variable)| {
        let mut name = variable.name.to_owned();
        let object = context.local(variable).map(|object| {
            // What it was on entry is the next best thing, and the name says that it is only that.
            let at_entry = (object.is_gone() && variable.is_argument)
                .then(|| context.value_at_entry(variable))
                .flatten();
            at_entry.inspect(|_| name += "@entry").unwrap_or(object)
        });
        let value = object.and_then(|object| context.show(&object, None, position));
        let value = value.unwrap_or_else(|error| Value::Absent(protocol::Absence::Error(error.to_string())));
        Answer::Variable(Variable { slot: Slot { thread, depth, kind, index, name }, value })
    };
    let mut answers: Vec<_> = (0..).zip(all.filter(is_listed)).map(answer).collect();
    // Clang keeps what a lambda has captured only in its closure.
    let closure = context.this().ok().flatten().filter(|own| {
        kind == VariableKind::Local
            && !context.is_raw
            && own.ty.bare().name.as_ref().is_none_or(|name| name.contains("_ZTS"))
    });
    for name in closure
        .iter()
        .flat_map(Object::member_names)
        .filter(|name| context.find_local(name).is_none() && !name.starts_with("__"))
    {
        let value = context
            .find(name, None)
            .and_then(|object| context.show(&object, None, position))
            .unwrap_or_else(|error| Value::Absent(protocol::Absence::Error(error.to_string())));
        answers.push(Answer::Variable(Variable {
            slot: Slot { thread, depth, kind, index: answers.len() as u32, name: name.into() },
            value,
        }));
    }
    answers
}

/// As opposed to the helpers that a compiler makes up.
pub fn is_in_source(variable: &symbols::Variable) -> bool {
    !(variable.name.contains('.')
        || variable.artificial && (variable.name.starts_with('_') || variable.name == "dyn_ptr"))
}
