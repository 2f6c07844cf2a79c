//! Where a step by source lines ends. The rules are GDB's, so that the two stop at the same places.
//!
//! The code is not stepped through. It is read, and traps are planted where control can leave the line.

use std::ops::Range;
use std::sync::Arc;

use protocol::{Owner, Skip};
use rustc_hash::FxHashSet;
use symbols::{Function, Scope};
use target::{Flow, Instruction};

use crate::frames::{Level, begun_calls};
use crate::loaded::Mapped;
use crate::space::Space;
use crate::unwind::Activation;

/// How many instructions are read for one plan. Where that is not enough, the next plan goes on.
const SURVEY_LIMIT: usize = 4000;

#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    Into,
    Over,
    /// Over, with no stop below this address in the same function.
    Beyond(u64),
}

/// The line that is being stepped, in one activation.
#[derive(Clone)]
pub struct LineStep {
    pub manner: Manner,
    pub code: Mapped,
    pub frame_address: Option<u64>,
    function: Option<&'static Function>,
    call: Option<&'static Scope>,
    line: (Option<Arc<str>>, Option<u32>),
    skips: Arc<[Skip]>,
}

pub enum Verdict {
    /// With so many of the calls at the address shown.
    Stop(Option<usize>),
    Keep,
    /// It is in the middle of another line, which is to be finished.
    Switch(LineStep),
}

/// Where a thread has to be looked at again.
#[derive(Default)]
pub struct Survey {
    /// Addresses at which the step may end or change.
    pub exits: Vec<u64>,
    /// Instructions whose destination shows only by running them.
    pub leaps: Vec<u64>,
    pub has_calls: bool,
    pub has_loops: bool,
}

impl Survey {
    /// Whether the thread is sure to come to an exit in a moment.
    pub fn is_brief(&self) -> bool {
        !self.has_calls && !self.has_loops && self.leaps.is_empty()
    }
}

/// For an inlined call.
pub fn skips_call(skips: &[Skip], call: &Scope, owner: Owner) -> bool {
    let file = || call.declared_at().map(|place| place.0);
    !skips.is_empty() && super::entering::is_skipped(skips, owner, call.name().as_deref(), file().as_deref())
}

impl LineStep {
    pub fn from_level(level: &Level, manner: Manner, skips: &[Skip]) -> Option<Self> {
        Some(Self {
            manner,
            code: level.activation.code?,
            frame_address: level.activation.frame_address,
            function: level.activation.function(),
            call: level.call,
            line: (level.frame.file.clone(), level.frame.line),
            skips: skips.into(),
        })
    }

    /// The same step, after it has returned to a caller.
    pub fn moved_to(&self, activation: &Activation) -> Option<Self> {
        let manner = if self.manner == Manner::Into { Manner::Into } else { Manner::Over };
        let (code, frame_address, function) =
            (activation.code?, activation.frame_address, activation.function());
        Some(Self { manner, code, frame_address, function, call: None, ..self.clone() })
    }

    pub fn number(&self) -> Option<u32> {
        self.line.1
    }

    pub fn is_in_function(&self, address: u64, from: u64) -> bool {
        match self.function {
            Some(function) => function.body.contains(self.code.in_file(address)),
            None => {
                let start = |address| self.code.symbol_at(address).map(|symbol| symbol.address);
                self.code.contains(address) && start(address) == start(from)
            }
        }
    }

    /// The stretch of one line around `address`. Control that stays inside it is not judged.
    pub fn stretch_at(&self, address: u64) -> Range<u64> {
        let line = self.code.line_at(address);
        line.map_or(0..0, |line| self.code.in_process(line.range.start)..self.code.in_process(line.range.end))
    }

    pub fn judge(&self, address: u64) -> Verdict {
        let at = self.code.in_file(address);
        if matches!(self.manner, Manner::Beyond(start) if address < start) {
            return Verdict::Keep;
        }
        let calls: Vec<_> = self.function.iter().flat_map(|function| function.calls_at(at)).collect();
        let begun = self.function.map_or(0, |function| begun_calls(function, at));
        let current = calls[..begun].last().copied();
        let enters = |calls: &[&'static Scope]| {
            self.manner == Manner::Into
                && !calls.iter().any(|call| skips_call(&self.skips, call, self.code.owner))
        };
        let same_call = current == self.call;
        if let Some(ahead) = calls.get(begun).and_then(|ahead| ahead.inlining.clone()).filter(|_| same_call) {
            return match (ahead.file, ahead.line) == self.line {
                true if enters(&calls[begun..=begun]) => Verdict::Stop(Some(begun + 1)),
                true => Verdict::Keep,
                false => Verdict::Stop(Some(begun)),
            };
        }
        if !same_call && self.call.is_some_and(|own| calls[..begun].contains(&own)) {
            let inner: Vec<_> =
                calls[..begun].iter().copied().skip_while(|&call| Some(call) != self.call).skip(1).collect();
            return if enters(&inner) { Verdict::Stop(Some(begun)) } else { Verdict::Keep };
        }
        let Some(found) = self.code.line_at(at.loaded(self.code.bias)) else { return Verdict::Stop(None) };
        let line = (Some(found.file), Some(found.line));
        match (line != self.line, found.range.start == at) {
            (true, true) if found.is_statement => Verdict::Stop(Some(begun)),
            // A few instructions that were moved here from another line do not make it that line's turn.
            (true, true) | (false, _) if same_call => Verdict::Keep,
            (true, true) => Verdict::Switch(Self { call: current, line: (None, None), ..self.clone() }),
            _ => Verdict::Switch(Self { call: current, line, ..self.clone() }),
        }
    }

    pub fn survey(&self, space: Space, start: u64) -> Survey {
        let is_leap = |instruction: &Instruction| match instruction.flow() {
            Flow::Call(_) => self.manner == Manner::Into,
            Flow::Jump(target) | Flow::Branch(target) => !self.is_in_function(target, start),
            _ => false,
        };
        survey(space, start, is_leap, |from, to| {
            // What follows a call that never returns is another function.
            self.is_in_function(to, start)
                .then(|| self.stretch_at(from).contains(&to) || matches!(self.judge(to), Verdict::Keep))
        })
    }
}

/// Follows control from `start`. `passes` says whether it may go from one address to another unseen, and
/// gives nothing where it cannot go at all.
pub fn survey(
    space: Space,
    start: u64,
    is_leap: impl Fn(&Instruction) -> bool,
    passes: impl Fn(u64, u64) -> Option<bool>,
) -> Survey {
    let (mut found, mut seen, mut pending) = (Survey::default(), FxHashSet::from_iter([start]), vec![start]);
    while let Some(address) = pending.pop() {
        let instruction = space.instruction(address).ok().filter(|instruction| !is_leap(instruction));
        let Some(instruction) = instruction.filter(|instruction| instruction.flow() != Flow::Unknown) else {
            found.leaps.push(address);
            continue;
        };
        found.has_calls |= matches!(instruction.flow(), Flow::Call(_));
        let successors = match instruction.flow() {
            Flow::Jump(target) => [Some(target), None],
            Flow::Branch(target) => [Some(target), Some(instruction.end())],
            _ => [None, Some(instruction.end())],
        };
        for next in successors.into_iter().flatten() {
            found.has_loops |= next <= address;
            match passes(address, next) {
                Some(true) if seen.contains(&next) => {}
                Some(true) if seen.len() < SURVEY_LIMIT => pending.extend(seen.insert(next).then_some(next)),
                Some(true) => found.leaps.push(next),
                Some(false) => found.exits.push(next),
                None => {}
            }
        }
    }
    found
}
