//! Reports as people read them.

use protocol::{Ending, Reason, Severity, Stream, Task};
use ranks::{Groups, RankSet};
use session::{
    BreakpointSet, Caveats, Cell, Diagnosis, Listing, Numbered, OutputLine, Report, Spot, Stop, StopGroup,
    Table,
};

use super::span::{Labels, Look, Span, columns, frame_line, harmless};
use super::values::summary;

/// How many places of one breakpoint are listed when it is set.
const SITES_LISTED: usize = 4;

/// How many of the work-items of ranks at one place are listed.
const TASKS_LISTED: usize = 4;

pub struct Text {
    colour: bool,
    /// Whose unfinished line the cursor stands after.
    open_line: Option<(RankSet, Stream)>,
}

impl Text {
    pub fn new(colour: bool) -> Self {
        Self { colour, open_line: None }
    }

    pub fn is_mid_line(&self) -> bool {
        self.open_line.is_some()
    }

    /// What it takes to get to the start of a line.
    pub fn end_line(&mut self) -> &'static str {
        if self.open_line.take().is_some() { "\n" } else { "" }
    }

    /// `size` is the number of the job's ranks, or 0 if there has been none.
    pub fn render(&mut self, report: &Report, size: u32) -> String {
        let labels = Labels { shown: size != 1, is_brief: false };
        if let Report::Output(lines) = report {
            return self.output(lines, labels);
        }
        let lines = lines_of(report, labels);
        lines.iter().fold(self.end_line().to_owned(), |text, line| text + &line.painted(self.colour) + "\n")
    }

    fn output(&mut self, lines: &[OutputLine], labels: Labels) -> String {
        let (mut text, mut label) = (String::new(), (&RankSet::default(), String::new()));
        for OutputLine { ranks, stream, text: written } in lines {
            if label.0 != ranks {
                label = (ranks, labels.before(ranks, Span::default()).painted(self.colour));
            }
            // A progress bar returns to the start of its line. Here each state gets a line of its own.
            let written = if written.contains('\r') {
                written.replace("\r\n", "\n").replace('\r', "\n").into()
            } else {
                written.clone()
            };
            for piece in written.split_inclusive('\n') {
                if self.open_line.as_ref().is_none_or(|open| (&open.0, &open.1) != (ranks, stream)) {
                    text.extend([self.end_line(), &label.1]);
                }
                text += &harmless(piece);
                self.open_line = (!piece.ends_with('\n')).then(|| (ranks.clone(), *stream));
            }
        }
        text
    }
}

pub fn lines_of(report: &Report, labels: Labels) -> Vec<Span> {
    let labels_for = |caveats: &Caveats| Labels { shown: labels.shown && !caveats.from_file, ..labels };
    let (mut lines, caveats) = match report {
        Report::Diff(diff) => (super::compare::diff_lines(diff, labels), Some(&diff.caveats)),
        Report::Stats(stats) => {
            (super::compare::stats_lines(stats, labels_for(&stats.caveats)), Some(&stats.caveats))
        }
        Report::Plot(plot) => (super::chart::lines(plot, labels), Some(&plot.caveats)),
        Report::Style(_) | Report::Size(_) | Report::Output(_) | Report::Appendix(_) => (Vec::new(), None),
        Report::Diagnosis(diagnosis) => (diagnosis_lines(diagnosis, labels), None),
        Report::Hang(hang) => (super::hang::lines(hang, labels), None),
        Report::Pending(pending) => (super::hang::pending_lines(pending, labels), Some(&pending.caveats)),
        Report::Stop(stop) => (stop_lines(stop, labels), None),
        Report::Frames(spots, caveats) => {
            (spots.iter().flat_map(|spot| spot_lines(spot, Span::default(), labels)).collect(), Some(caveats))
        }
        Report::Stacks(stacks) => (super::tree::lines(stacks, labels), Some(&stacks.caveats)),
        Report::Value { expression, number, values, caveats } => {
            let name = match number {
                Numbered::History(number) => format!("${number}"),
                Numbered::Display(number) => format!("{number}: {expression}"),
            };
            let row = |(label, value)| {
                vec![label, Span::of(Look::Variable, &name).and(Look::Plain, " = ").then(value)]
            };
            let mut lines =
                columns(labels_for(caveats).value_rows(values).into_iter().map(row).collect(), 30);
            let names_the_program = expression
                .split(|next: char| !next.is_alphanumeric() && next != '$' && next != '_')
                .any(|word| word.starts_with(char::is_alphabetic));
            lines.extend(
                (caveats.from_file && names_the_program)
                    .then(|| Span::of(Look::Quiet, "(from the program's file; nothing is running)")),
            );
            (lines, Some(caveats))
        }
        Report::Variables { kind, spots, caveats } => {
            (spots.iter().flat_map(|spot| variable_lines(spot, kind, labels)).collect(), Some(caveats))
        }
        Report::Text { kind: "type", texts, caveats } => {
            let short = texts
                .select(|text| Some(text.lines().map(super::names::name).collect::<Vec<_>>().join("\n")));
            (text_lines(&short, labels_for(caveats)), Some(caveats))
        }
        Report::Text { texts, caveats, .. } => (text_lines(texts, labels_for(caveats)), Some(caveats)),
        Report::Table(table) => (table_lines(table, labels_for(&table.caveats)), Some(&table.caveats)),
        Report::Listing(listing) => (listing_lines(listing, labels), None),
        Report::BreakpointSet(breakpoint) => (breakpoint_lines(breakpoint, labels), None),
        Report::Help(text) => (text.lines().map(Span::plain).collect(), None),
        Report::Note(ranks, text) => (vec![labels.before(ranks, Span::plain(text))], None),
        Report::Error(message) => (vec![Span::of(Look::Alarm, "error: ").and(Look::Plain, message)], None),
    };
    if let Some(caveats) = caveats {
        lines.extend(
            caveats
                .errors
                .by_rank()
                .into_iter()
                .map(|(ranks, error)| labels.before(ranks, Span::of(Look::Alarm, &error.message))),
        );
        let paused = Span::of(Look::Quiet, "running; paused for an instant to answer");
        lines.extend((!caveats.running.is_empty()).then(|| labels.before(&caveats.running, paused)));
    }
    lines
}

fn stop_lines(stop: &Stop, labels: Labels) -> Vec<Span> {
    let mut lines: Vec<_> = stop.groups.iter().flat_map(|group| stop_group_lines(group, labels)).collect();
    // The launcher's status is news only where it is not plain from the ranks'.
    let is_plain =
        |ending: &Ending| stop.groups.iter().any(|group| group.reason == Some(Reason::Ended(*ending)));
    lines.extend(
        stop.job.filter(|ending| !is_plain(ending)).map(|ending| Span::plain(format!("the job {ending}"))),
    );
    lines
}

/// What a failure is called.
pub fn failure_name(reason: &Reason) -> String {
    match *reason {
        Reason::Signal(signal) | Reason::Dying(Ending::Killed(signal)) => {
            format!("{signal} ({})", signal.meaning())
        }
        Reason::Dying(Ending::Exited(code)) => format!("exit with status {code}"),
        Reason::Abort(code) => format!("abort with code {code}"),
        Reason::MpiError(_) => "fatal MPI error".into(),
        Reason::Sanitizer => "sanitizer's report".into(),
        _ => "floating-point exception".into(),
    }
}

fn field(name: &str, value: Span) -> Span {
    Span::of(Look::Quiet, format!("{name:>7} ")).then(value)
}

fn task_lines(tasks: &Groups<Task>, labels: Labels) -> Vec<Span> {
    let (labels, mut lines) = (Labels { shown: tasks.len() > 1, ..labels }, Vec::new());
    for (ranks, task) in tasks.by_rank().into_iter().take(TASKS_LISTED) {
        let item = task.item.as_ref().map(|item| format!(", work-item {item}")).unwrap_or_default();
        let kernel = Span::of(Look::Function, super::names::name(&task.kernel))
            .and(Look::Plain, format!(" on {}{item}", task.device));
        lines.push(field(if lines.is_empty() { "kernel:" } else { "" }, labels.before(ranks, kernel)));
    }
    lines.extend(
        (tasks.len() > TASKS_LISTED)
            .then(|| field("", Span::of(Look::Quiet, "and more; `info workitems` lists all"))),
    );
    let Some((_, first)) = tasks.iter().next_back() else { return lines };
    lines.extend(
        first.item.as_ref().err().map(|why| field("item:", Span::plain(format!("not known: {why}")))),
    );
    for (ranks, submitted) in tasks.select(|task| Some(task.submitted.clone())).iter() {
        let when = |index| Span::plain(if index == 0 { "submitted by " } else { "and earlier by " });
        lines.extend(
            (0..).zip(submitted).map(|(index, frame)| {
                field("", labels.before(ranks, when(index).then(frame_line(frame, &[]))))
            }),
        );
    }
    lines
}

fn stop_group_lines(group: &StopGroup, labels: Labels) -> Vec<Span> {
    let mut lines = place_lines(group, labels);

    lines.extend(
        group.cause.iter().map(|cause| field("cause:", Span::of(Look::Alarm, cause.replace('\n', " ")))),
    );
    for own in &group.watched {
        lines.push(field(
            "watch:",
            Span::of(Look::Variable, &own.expression).and(
                Look::Plain,
                if own.new.is_empty() { " is gone, since its frame has returned" } else { "" },
            ),
        ));
        for (name, values) in
            [("old:", &own.old), (if own.old.is_empty() { "value:" } else { "new:" }, &own.new)]
        {
            let rows = Labels { shown: values.len() > 1, ..labels }
                .value_rows(values)
                .into_iter()
                .map(|(label, value)| vec![label, value]);
            lines.extend(
                columns(rows.collect(), 30)
                    .into_iter()
                    .enumerate()
                    .map(|(index, line)| field(if index == 0 { name } else { "" }, line)),
            );
        }
        lines.extend(own.origin.iter().map(|origin| field("by:", Span::plain(origin))));
    }
    if let Some(failure) = &group.failure {
        lines.extend(
            (!failure.hosts.is_empty()).then(|| field("host:", Span::plain(failure.hosts.join(", ")))),
        );
        let locals = failure.locals.iter().flat_map(|local| labels.variable(local));
        lines.extend(
            locals.enumerate().map(|(index, line)| field(if index == 0 { "locals:" } else { "" }, line)),
        );
    }
    lines
}

fn place_lines(group: &StopGroup, labels: Labels) -> Vec<Span> {
    let numbered = |noun: &str, ids: &[u32]| {
        Span::plain(format!("{noun} {}", ids.iter().map(u32::to_string).collect::<Vec<_>>().join(" and ")))
    };
    let reason = match &group.reason {
        None => Span::plain("running"),
        Some(Reason::Step) => Span::default(),
        Some(Reason::Interrupt) => Span::plain("stopped"),
        Some(Reason::Breakpoint(ids)) => numbered("breakpoint", ids),
        Some(Reason::Watchpoint(ids)) => numbered("watchpoint", ids),
        Some(Reason::Called) => Span::plain("back from the call"),
        Some(Reason::Ended(ending)) => {
            Span::of(if ending.status() == 0 { Look::Plain } else { Look::Alarm }, ending.to_string())
        }
        Some(Reason::Lost(why)) => Span::of(Look::Alarm, format!("lost: {why}")),
        Some(other) => Span::of(Look::Alarm, failure_name(other)),
    };
    match &group.spot {
        None => vec![labels.before(&group.ranks, reason)],
        Some(Err(error)) => {
            vec![labels.before(&group.ranks, reason.and(Look::Plain, ": ").and(Look::Alarm, error))]
        }
        Some(Ok(spot)) => spot_lines(spot, reason, labels),
    }
}

fn spot_lines(spot: &Spot, reason: Span, labels: Labels) -> Vec<Span> {
    let place = &spot.place;
    let mut line = if reason.width() > 0 { reason.and(Look::Plain, " in ") } else { reason };
    if let Some(call) = &place.call {
        line = line.and(Look::Function, &**call).and(Look::Plain, ", from ");
    }
    line = line.then(frame_line(&place.frame, &spot.variables));
    line = line.and(
        Look::Quiet,
        place.instruction.as_ref().map(|instruction| format!(" <{instruction}>")).unwrap_or_default(),
    );
    if spot.threads.iter().any(|(_, &thread)| thread != 1) {
        let numbers: RankSet = spot.threads.iter().map(|(_, &thread)| thread).collect();
        line = line.and(Look::Plain, format!(", thread {numbers}"));
    }
    let source = spot.source_line.as_ref().zip(place.frame.line);
    let source =
        source.map(|(text, number)| Span::of(Look::Quiet, format!("{number:>6}  ")).and(Look::Plain, text));
    let heading = Span::plain("        returned ")
        .and(Look::Variable, spot.history.map(|number| format!("${number} = ")).unwrap_or_default());
    let returned = match &labels.value_rows(&spot.returned)[..] {
        [] => None,
        [(_, only)] => Some(heading.then(only.clone())),
        _ => Some(heading.then(summary(&spot.returned))),
    };
    [labels.before(&spot.ranks, line)]
        .into_iter()
        .chain(source)
        .chain(returned)
        .chain(task_lines(&spot.tasks, labels))
        .collect()
}

fn variable_lines(spot: &Spot, kind: &str, labels: Labels) -> Vec<Span> {
    let heading = labels.before(&spot.ranks, frame_line(&spot.place.frame, &[]));
    let none = spot.variables.is_empty().then(|| Span::of(Look::Quiet, format!("no {kind}")));
    let variables = spot.variables.iter().flat_map(|variable| labels.variable(variable)).chain(none);
    [heading].into_iter().chain(variables.map(|line| Span::plain("  ").then(line))).collect()
}

fn text_lines(texts: &Groups<String>, labels: Labels) -> Vec<Span> {
    let rows = labels.ordered(texts).flat_map(|(label, text)| match text.lines().collect::<Vec<_>>()[..] {
        [line] => vec![vec![label, Span::plain(line)]],
        ref lines => (label.width() > 0)
            .then_some(label)
            .into_iter()
            .chain(lines.iter().copied().map(Span::plain))
            .map(|line| vec![line])
            .collect(),
    });
    columns(rows.collect(), 30)
}

fn table_lines(table: &Table, labels: Labels) -> Vec<Span> {
    if table.rows.is_empty() {
        return vec![Span::plain(format!("there are no {}", table.kind))];
    }
    let is_used = |&column: &usize| table.rows.iter().any(|(_, cells)| cells[column] != Cell::Empty);
    let used: Vec<_> = (0..table.columns.len()).filter(is_used).collect();
    let cell = |cell: &Cell| match cell {
        Cell::Empty => Span::default(),
        Cell::Flag(flag) => Span::plain(if *flag { "yes" } else { "no" }),
        Cell::Number(number) => Span::plain(number.to_string()),
        Cell::Text(text) => Span::plain(text),
        Cell::Frame(frame) => frame_line(frame, &[]),
        Cell::WorkItems(all) => {
            let name = |(item, selected, thread): &(Option<protocol::Coordinates>, bool, u32)| {
                format!(
                    "{}{}",
                    if *selected { "*" } else { "" },
                    item.map_or_else(|| format!("(thread {thread})"), |item| item.to_string())
                )
            };
            Span::plain(all.iter().map(name).collect::<Vec<_>>().join(" "))
        }
    };
    let heading = [Span::default()]
        .into_iter()
        .chain(used.iter().map(|&column| Span::of(Look::Quiet, table.columns[column])))
        .collect();
    let rows = table.rows.iter().map(|(ranks, cells)| {
        [labels.of(ranks)].into_iter().chain(used.iter().map(|&at| cell(&cells[at]))).collect()
    });
    columns([heading].into_iter().chain(rows).collect(), 80)
}

fn listing_lines(listing: &Listing, labels: Labels) -> Vec<Span> {
    let rows = listing.lines.iter().map(|line| {
        let marker = if labels.shown || line.ranks.is_empty() {
            labels.of(&line.ranks)
        } else {
            Span::of(Look::Ranks, "=>")
        };
        vec![marker, Span::of(Look::Quiet, format!("{:>4}  ", line.number)).and(Look::Plain, &line.text)]
    });
    columns(rows.collect(), 30)
}

fn breakpoint_lines(breakpoint: &BreakpointSet, labels: Labels) -> Vec<Span> {
    let BreakpointSet { noun, id, temporary, location, ranks, sites, similar } = breakpoint;
    let scope = ranks.as_ref().map_or("all ranks".to_owned(), RankSet::named);
    let scope = if labels.shown { format!(" on {scope}") } else { String::new() };
    let heading = Span::plain(format!("{}{noun} {id}{scope}: ", if *temporary { "temporary " } else { "" }));
    let hint = similar.as_ref().map(|similar| format!("; did you mean `{similar}`?")).unwrap_or_default();
    match &sites[..] {
        [] if *noun == "catchpoint" => vec![heading.and(Look::Plain, location)],
        [] => vec![
            heading.and(Look::Plain, format!("pending, since nothing that is loaded has {location}{hint}")),
        ],
        [only] => vec![heading.then(frame_line(&only.frame, &[]))],
        _ => {
            let listed = sites
                .iter()
                .take(SITES_LISTED)
                .map(|site| Span::plain("  ").then(frame_line(&site.frame, &[])));
            let more = (sites.len() > SITES_LISTED).then(|| Span::of(Look::Quiet, "  ..."));
            [heading.and(Look::Plain, format!("{} places", sites.len()))]
                .into_iter()
                .chain(listed)
                .chain(more)
                .collect()
        }
    }
}

fn diagnosis_lines(diagnosis: &Diagnosis, labels: Labels) -> Vec<Span> {
    let mut lines: Vec<_> =
        diagnosis.examined.iter().flatten().map(|line| Span::of(Look::Quiet, line)).collect();
    for (ranks, finding) in &diagnosis.findings {
        let look = if finding.severity == Severity::Note { Look::Prompt } else { Look::Alarm };
        let mut sentences = finding.message.split_inclusive(". ").map(str::trim_end);
        let head = Span::of(look, format!("{}: ", finding.severity.word()))
            .and(Look::Plain, sentences.next().unwrap_or_default());
        lines.push(labels.before(ranks, head));
        lines.extend(sentences.map(|sentence| Span::plain(format!("  {sentence}"))));
        lines.push(Span::of(Look::Quiet, "  fix: ").and(Look::Plain, &finding.fix));
    }
    let is_clear = diagnosis.findings.iter().all(|(_, finding)| finding.severity == Severity::Note);
    lines.extend(
        (diagnosis.examined.is_some() && is_clear)
            .then(|| Span::of(Look::File, "all clear: nothing keeps this job from being debugged")),
    );
    lines
}
