//! Many stacks as one tree, from `main` down to where each rank is.

use std::collections::{BTreeMap, HashMap};

use protocol::{Frame, Owner, Stack, Variable, VariableKind};
use ranks::RankSet;
use session::{Named, Stacks};

use super::span::{Labels, Look, Span, call, columns, position};

/// A cycle of up to so many frames counts as recursion.
const LONGEST_CYCLE: usize = 64;

/// Recursion is shortened if it is longer than this, to `RECURSION_ENDS` frames at each end.
const RECURSION_LIMIT: usize = 24;
const RECURSION_ENDS: usize = 6;
/// How many lines a chain of frames takes before the rest is shortened.
const CHAIN_LIMIT: usize = 500;

/// A stack as it is shown, outermost frame first.
struct Path<'a> {
    ranks: &'a RankSet,
    stack: &'a Stack,
    steps: Vec<Step>,
    is_folded: bool,
}

struct Step {
    frame: Frame,
    /// Its place among all the stack's frames, from the outermost.
    depth: u32,
    /// It stands for itself and all that it called inside MPI or an offload runtime.
    is_folded: bool,
}

/// The variables of a frame, by thread, depth and kind.
type Variables<'a> = HashMap<(u32, u32, VariableKind), Vec<(&'a RankSet, &'a Variable)>>;

impl<'a> Path<'a> {
    fn new(ranks: &'a RankSet, stack: &'a Stack, fold: bool) -> Self {
        let (mut steps, mut is_inside) = (Vec::<Step>::new(), false);
        let selected = stack.frames.first().filter(|_| stack.selected_level == 0 && stack.first_level == 0);
        let has_offload = stack.frames.iter().any(|frame| frame.owner == Owner::Offload);
        // Whoever has stopped inside a library wants to see how they got there.
        let folds_offload = fold && selected.is_none_or(|frame| frame.owner != Owner::Offload);
        let mut is_in_kernel = false;
        for (depth, frame) in (0..).zip(stack.frames.iter().rev()) {
            // A runtime's own thread has nothing to tell before the kernel.
            if frame.kernel.is_some()
                && folds_offload
                && !steps.iter().any(|step| step.frame.owner == Owner::Program && !step.is_folded)
            {
                steps.clear();
            }
            is_in_kernel |= frame.kernel.is_some();
            let is_callback = frame.owner == Owner::Program && (frame.line.is_some() || is_in_kernel);
            if is_inside && !is_callback {
                continue;
            }
            let level = stack.first_level + stack.frames.len() as u32 - 1 - depth;
            is_inside = fold && frame.owner == Owner::Mpi && level < stack.selected_level
                || folds_offload
                    && (frame.owner == Owner::Offload
                        || has_offload
                            && frame.owner == Owner::System
                            && frame.line.is_none()
                            && level != stack.selected_level);
            let frame = if is_inside {
                Frame { function: frame.function.clone(), ..Frame::default() }
            } else {
                frame.clone()
            };
            steps.push(Step { frame, depth, is_folded: is_inside });
        }
        Self { ranks, stack, steps, is_folded: fold }
    }

    fn level(&self, step: usize) -> u32 {
        self.stack.first_level + self.stack.frames.len() as u32 - 1 - self.steps[step].depth
    }
}

struct Tree<'a> {
    variables: &'a Variables<'a>,
    labels: Labels,
    rows: Vec<Vec<Span>>,
}

pub fn lines(report: &Stacks, labels: Labels) -> Vec<Span> {
    let mut variables = Variables::new();
    for (ranks, variable) in report.variables.iter() {
        variables
            .entry((variable.slot.thread, variable.slot.depth, variable.slot.kind))
            .or_default()
            .push((ranks, variable));
    }
    let (mut threads, mut has_folded) = (BTreeMap::<u32, Vec<Path>>::new(), false);
    for (ranks, stack) in report.stacks.by_rank() {
        let (path, is_hidden) =
            (Path::new(ranks, stack, report.fold), report.fold && report.all_threads && stack.helper);
        has_folded |= is_hidden || path.steps.len() < stack.frames.len();
        if !is_hidden {
            threads.entry(if report.all_threads { stack.thread } else { 0 }).or_default().push(path);
        }
    }
    // Threads that do the same, as OpenMP's do, are shown once.
    let mut trees: Vec<(RankSet, Vec<Span>)> = Vec::new();
    for (thread, paths) in &threads {
        let mut tree = Tree { variables: &variables, labels, rows: Vec::new() };
        tree.branches(&paths.iter().collect::<Vec<_>>(), 0, None);
        let lines = columns(tree.rows, 70);
        match trees.iter_mut().find(|known| known.1 == lines) {
            Some(known) => known.0.insert(*thread),
            None => trees.push((RankSet::one(*thread), lines)),
        }
    }
    let mut lines = Vec::new();
    for (numbers, tree) in trees {
        if threads.len() > 1 {
            lines.extend((!lines.is_empty()).then(Span::default));
            lines.push(Span::of(Look::Prompt, numbers.named().replace("rank", "thread")));
        }
        lines.extend(tree);
    }
    let has_offload =
        report.stacks.iter().flat_map(|own| &own.1.frames).any(|frame| frame.owner == Owner::Offload);
    let folded = if has_offload { "the runtimes" } else { "MPI" };
    let remedy = if report.all_threads && report.variables.is_empty() { "--all" } else { "`bt -all`" };
    lines.extend(has_folded.then(|| {
        Span::of(Look::Quiet, format!("(the insides of {folded} are folded away; {remedy} shows them)"))
    }));
    lines
}

impl Tree<'_> {
    /// Shows what follows the first `start` steps of `paths`. `indent` is absent at the roots.
    fn branches(&mut self, paths: &[&Path], start: usize, indent: Option<&str>) {
        let (mut groups, mut known) = (Vec::<Vec<&Path>>::new(), HashMap::new());
        for &path in paths {
            let index = *known.entry(path.steps.get(start).map(|step| &step.frame)).or_insert(groups.len());
            groups.resize_with(groups.len().max(index + 1), Vec::new);
            groups[index].push(path);
        }
        let ranks_of = |group: &[&Path]| RankSet::union_of(group.iter().map(|path| path.ranks));
        let largest = groups.iter().map(|group| ranks_of(group).len()).max().unwrap_or(0);
        for (index, group) in groups.iter().enumerate() {
            let (joint, rail) = match indent {
                None => ("", ""),
                Some(_) if index + 1 == groups.len() => ("└─ ", "   "),
                Some(_) => ("├─ ", "│  "),
            };
            let (indent, label) = (indent.unwrap_or_default(), self.labels.among(&ranks_of(group), largest));
            let gap = if label.width() > 0 { " " } else { "" };
            let margin =
                Span::of(Look::Quiet, format!("{indent}{rail}{}{gap}", " ".repeat(label.width().min(16))));
            let head = Span::of(Look::Quiet, format!("{indent}{joint}")).then(label).and(Look::Plain, gap);
            self.chain(group, start, head, &margin, &format!("{indent}{rail}"));
        }
    }

    /// Shows the steps that `paths` share from `start` on, and then where they part.
    fn chain(&mut self, paths: &[&Path], start: usize, mut head: Span, margin: &Span, indent: &str) {
        let first = paths[0];
        let is_shared = |&at: &usize| {
            paths
                .iter()
                .all(|path| path.steps.get(at).is_some_and(|step| step.frame == first.steps[at].frame))
        };
        let end = (start..first.steps.len()).take_while(is_shared).last().map_or(start, |last| last + 1);
        let mut remark = |rows: &mut Vec<Vec<Span>>, text: String| {
            rows.push(vec![std::mem::replace(&mut head, margin.clone()).and(Look::Quiet, text)])
        };
        if let Some(why) = paths.iter().find_map(|path| path.stack.cut.as_ref()).filter(|_| start == 0) {
            remark(&mut self.rows, format!("... ({why})"));
        }
        if start == end {
            return remark(&mut self.rows, "(here)".into());
        }
        let (mut at, first_row) = (start, self.rows.len());
        while at < end {
            // Recursion that follows no short cycle, as through a tree, is cut too.
            let is_endless =
                first.is_folded && self.rows.len() - first_row >= CHAIN_LIMIT && end - at > RECURSION_LIMIT;
            let run = if is_endless { end - at } else { recursion(&first.steps[at..end]) };
            let shown = if run > RECURSION_LIMIT { RECURSION_ENDS } else { run };
            for step in at..at + shown {
                self.frame(paths, step, std::mem::replace(&mut head, margin.clone()), margin);
            }
            if shown < run {
                self.rows.push(vec![
                    margin
                        .clone()
                        .and(Look::Quiet, format!("... {} more frames like these ...", run - 2 * shown)),
                ]);
                (at + run - shown..at + run).for_each(|step| self.frame(paths, step, margin.clone(), margin));
            }
            at += run;
        }
        if paths.iter().any(|path| path.steps.len() > end) {
            self.branches(paths, end, Some(indent));
        }
    }

    fn frame(&mut self, paths: &[&Path], at: usize, head: Span, margin: &Span) {
        let (step, level) = (&paths[0].steps[at], paths[0].level(at));
        let gather = |kind| {
            let mut sources = BTreeMap::<_, RankSet>::new();
            for path in paths.iter().filter(|_| !step.is_folded) {
                sources.entry((path.stack.thread, path.steps[at].depth, kind)).or_default().add(path.ranks);
            }
            let mut gathered: Vec<Named> = Vec::new();
            for (key, ranks) in sources {
                let own = Named::gather(self.variables.get(&key).into_iter().flatten().copied(), &ranks);
                for (index, named) in own.into_iter().enumerate() {
                    match gathered.get_mut(index).filter(|known| known.name == named.name) {
                        Some(known) => {
                            known.values = protocol::Value::merge_by_meaning(
                                std::mem::take(&mut known.values).into_iter().chain(named.values),
                            )
                        }
                        None => gathered.push(named),
                    }
                }
            }
            gathered
        };
        let (arguments, locals) = (gather(VariableKind::Argument), gather(VariableKind::Local));
        // A frame has a number only where it has the same one in all these ranks.
        let number = if paths.iter().all(|path| path.level(at) == level) {
            format!("#{level:<2} ")
        } else {
            "    ".into()
        };
        self.rows.push(vec![
            head.and(Look::Quiet, number).then(call(&step.frame, &arguments)),
            position(&step.frame),
        ]);
        let lines = locals.iter().flat_map(|local| self.labels.variable(local));
        self.rows.extend(lines.map(|line| vec![margin.clone().and(Look::Plain, "      ").then(line)]));
    }
}

/// The length of the recursion that `steps` begin with, or 1.
fn recursion(steps: &[Step]) -> usize {
    let repeating = |cycle: usize| {
        let again = steps
            .iter()
            .zip(steps.iter().skip(cycle))
            .take_while(|(one, other)| one.frame == other.frame)
            .count();
        Some(again + cycle).filter(|&run| run > RECURSION_LIMIT.max(3 * cycle))
    };
    (1..=LONGEST_CYCLE).find_map(repeating).unwrap_or(1)
}
