//! Threads, frames and their variables.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use protocol::{
    Answer, BacktraceOptions, Frame, FrameChoice, Owner, Place, Slot, Stack, Variable, VariableKind,
};
use serde_json::Value;

use crate::Bridge;
use crate::record::Fields;

const DEPTH_LIMIT: usize = 10_000;
/// A backtrace has the variables of so many of its innermost frames.
const DETAILED_FRAMES: usize = 200;

/// Where the code of each library is.
pub type Libraries = Vec<(Range<u64>, Arc<str>)>;

impl Bridge {
    pub(crate) fn libraries(&mut self) -> &Libraries {
        self.libraries.get_or_insert_with(|| {
            let listed = self.debugger.command("-file-list-shared-libraries").unwrap_or_default();
            let of_one = |own: &Value| {
                let range = own.list("ranges").first()?;
                Some((range.address("from")?..range.address("to")?, own.text("target-name")?.into()))
            };
            listed.list("shared-libraries").iter().filter_map(of_one).collect()
        })
    }

    pub(crate) fn frame_of(&mut self, fields: &Value) -> Frame {
        let address = fields.address("addr").unwrap_or_default();
        let library = self.libraries().iter().find(|own| own.0.contains(&address)).map(|own| own.1.clone());
        let name = fields.text("func").filter(|name| *name != "??");
        // The engine names a function without its parameters, and an MPI function as its caller does.
        let name = name.map(|name| {
            let is_list = |&at: &usize| {
                !name[at..].starts_with("(anonymous") && name.ends_with(')') && !name.contains("operator")
            };
            &name[..name.match_indices('(').map(|found| found.0).find(is_list).unwrap_or(name.len())]
        });
        Frame {
            function: name.map(|name| if name.starts_with("PMPI_") { &name[1..] } else { name }.into()),
            file: fields.text("fullname").map(Arc::from),
            line: fields.number("line"),
            owner: library.as_ref().map_or(Owner::Program, |path| (self.subject.owner_of_library)(path)),
            module: library.or_else(|| Some(self.program.as_str().into())),
            ..Frame::default()
        }
    }

    /// Of the selected thread, innermost first.
    pub(crate) fn frames(&mut self) -> Result<Vec<Frame>> {
        let listed = self.debugger.command(&format!("-stack-list-frames 0 {}", DEPTH_LIMIT - 1))?;
        let mut frames: Vec<_> = listed.list("stack").iter().map(|own| self.frame_of(own)).collect();
        if let Some(outermost) = frames.last_mut().filter(|_| !self.is_on_host()) {
            outermost.kernel = outermost.function.clone();
        }
        Ok(frames)
    }

    pub(crate) fn selected_level(&self, frames: &[Frame]) -> usize {
        let is_users = |own: &Frame| own.owner == Owner::Program && own.line.is_some();
        self.control.level.or_else(|| frames.iter().position(is_users)).unwrap_or(0)
    }

    pub(crate) fn thread_numbers(&mut self) -> Result<Vec<u32>> {
        Ok(self
            .debugger
            .command("-thread-info")?
            .list("threads")
            .iter()
            .filter_map(|own| own.number("id"))
            .collect())
    }

    pub(crate) fn selected_thread(&mut self) -> Result<u32> {
        Ok(self.evaluate("$_gthread")?.parse()?)
    }

    /// From a name such as `Thread 0x7ffff7a3c740 (LWP 512)`.
    pub(crate) fn kernels_id_of(&mut self, thread: u32) -> Option<u32> {
        let answer = self.debugger.command(&format!("-thread-info {thread}")).ok()?;
        let name = answer.list("threads").first()?.text("target-id")?;
        name.split_once("LWP ")?.1.split(')').next()?.parse().ok()
    }

    pub(crate) fn select_thread(&mut self, thread: u32) -> Result<()> {
        self.debugger
            .command(&format!("-thread-select {thread}"))
            .ok()
            .with_context(|| format!("there is no thread {thread}"))?;
        self.control.level = None;
        Ok(())
    }

    /// Runs `act` with another thread selected, if one is named.
    pub(crate) fn in_thread<T>(
        &mut self,
        thread: Option<u32>,
        act: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let Some(thread) = thread else { return act(self) };
        let (before, level, focus) = (self.selected_thread()?, self.control.level, self.save_focus());
        if thread == before {
            return act(self);
        }
        self.select_thread(thread)?;
        let outcome = act(self);
        self.select_thread(before)?;
        self.control.level = level;
        focus.map(|line| self.debugger.console(&line)).transpose().and(outcome)
    }

    /// Has the debugger select the frame that the user is looking at.
    pub(crate) fn enter_frame(&mut self) -> Result<(Vec<Frame>, usize)> {
        let frames = self.frames()?;
        let level = self.selected_level(&frames);
        self.debugger.command(&format!("-stack-select-frame {level}"))?;
        Ok((frames, level))
    }

    pub(crate) fn select_frame(&mut self, choice: &FrameChoice) -> Result<()> {
        let (frames, current) = self.enter_frame()?;
        let level = match choice {
            FrameChoice::Level(level) => *level as usize,
            FrameChoice::Relative(by) => {
                let reached = current.saturating_add_signed(*by as isize).min(frames.len() - 1);
                ensure!(
                    reached != current || *by == 0,
                    "this is the {} frame",
                    if *by > 0 { "outermost" } else { "innermost" }
                );
                reached
            }
            FrameChoice::Function(name) => frames
                .iter()
                .position(|own| own.name() == Some(name))
                .with_context(|| format!("no frame is in `{name}`"))?,
        };
        ensure!(level < frames.len(), "there is no frame {level}");
        self.control.level = Some(level);
        Ok(())
    }

    fn is_helper(thread: u32, frames: &[Frame]) -> bool {
        thread > 1
            && frames
                .iter()
                .rfind(|own| own.owner != Owner::System)
                .is_some_and(|own| own.owner == Owner::Mpi)
    }

    /// `selected` is the number of the thread that the user has selected.
    pub(crate) fn place(&mut self, selected: Option<u32>) -> Result<Place> {
        let ((frames, level), thread) = (self.enter_frame()?, self.selected_thread()?);
        let callee = level.checked_sub(1).filter(|_| self.control.level.is_none());
        Ok(Place {
            thread,
            selected: selected.is_none_or(|selected| selected == thread),
            helper: Self::is_helper(thread, &frames),
            call: callee.and_then(|level| frames[level].function.clone()),
            frame: frames.get(level).context("the selected frame is gone")?.clone(),
            instruction: None,
        })
    }

    /// Of the frame that the debugger has selected. With `is_brief`, as in the line of a frame.
    pub(crate) fn variables(
        &mut self,
        kind: VariableKind,
        [thread, depth]: [u32; 2],
        is_brief: bool,
    ) -> Result<Vec<Answer>> {
        let listed = self.debugger.command(&format!(
            "-stack-list-variables --{}-values",
            if is_brief { "simple" } else { "all" }
        ))?;
        let wanted = listed
            .list("variables")
            .iter()
            .filter(|own| own.text("arg").is_some() == (kind == VariableKind::Argument));
        let answer = |(index, own): (u32, &Value)| {
            let slot = Slot { thread, depth, kind, index, name: own.text("name").unwrap_or_default().into() };
            Answer::Variable(Variable { slot, value: self.value_of(own.text("value").unwrap_or("...")) })
        };
        Ok((0..).zip(wanted).map(answer).collect())
    }

    pub(crate) fn backtrace(&mut self, options: &BacktraceOptions) -> Result<Vec<Answer>> {
        let (mut frames, thread) = (self.frames()?, self.selected_thread()?);
        let (selected_level, helper, whole) =
            (self.selected_level(&frames) as u32, Self::is_helper(thread, &frames), frames.len());
        let count = options.limit.map_or(whole, |limit| whole.min(limit.unsigned_abs() as usize));
        let first = if options.limit < Some(0) { whole - count } else { 0 };
        frames = frames.drain(first..first + count).collect();
        let mut answers = Vec::new();
        for index in (0..count.min(DETAILED_FRAMES)).filter(|&index| frames[index].line.is_some()) {
            let kinds = [(options.arguments, VariableKind::Argument), (options.locals, VariableKind::Local)];
            for (_, kind) in kinds.into_iter().filter(|own| own.0) {
                self.debugger.command(&format!("-stack-select-frame {}", first + index))?;
                answers.extend(self.variables(
                    kind,
                    [thread, (count - 1 - index) as u32],
                    kind == VariableKind::Argument,
                )?);
            }
        }
        let cut = (first + count < whole || whole == DEPTH_LIMIT).then(|| "more frames follow".into());
        answers.push(Answer::Stack(Stack {
            thread,
            helper,
            frames,
            first_level: first as u32,
            selected_level,
            cut,
        }));
        Ok(answers)
    }
}
