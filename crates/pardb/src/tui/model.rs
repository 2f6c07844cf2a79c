//! What the screen shows.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use ranks::RankSet;
use session::{Cell, Overview, Report, Session};

use super::Shared;
use super::source::Source;
use crate::render::{Labels, Look, Span, lines_of};

/// How many lines the two scrolling panes keep, and how much of each.
const HISTORY_LIMIT: usize = 2000;
const LINE_LIMIT: usize = 2000;

#[derive(Default)]
pub struct Model {
    pub overview: Overview,
    /// The ranks at each place, for the key that goes through them.
    pub groups: Vec<RankSet>,
    pub source: Option<Arc<Source>>,
    /// The ranks at the lines of that source, and its breakpoints.
    pub marks: BTreeMap<u32, RankSet>,
    pub breakpoints: BTreeMap<u32, u64>,
    pub cursor: u32,
    /// The line that the cursor was last moved to by a stop.
    followed: Option<(Arc<str>, u32)>,
    pub stack: Vec<Span>,
    pub locals: Vec<Span>,
    pub log: VecDeque<Span>,
    pub output: VecDeque<Span>,
    /// So many lines at the end of the log explain a failure or a hang, and have not been shown yet.
    pub explanation: Option<usize>,
    pub prompt: String,
    pub input: tui_input::Input,
    pub progress: Option<String>,
    size: u32,
    pub is_busy: bool,
    sources_version: u32,
    pub is_drawn: bool,
    pub has_ended: bool,
}

fn append(pane: &mut VecDeque<Span>, lines: impl IntoIterator<Item = Span>) {
    pane.extend(lines);
    pane.drain(..pane.len().saturating_sub(HISTORY_LIMIT));
}

fn is_plain_step(group: &session::StopGroup) -> bool {
    let has_result = group.spot.iter().flatten().any(|spot| !spot.returned.is_empty());
    group.reason == Some(protocol::Reason::Step) && !has_result
}

impl Model {
    fn labels(&self) -> Labels {
        Labels { shown: self.size != 1, is_brief: true }
    }

    pub fn say(&mut self, line: Span) {
        append(&mut self.log, [line]);
    }

    pub fn add(&mut self, report: &Report) {
        let labels = self.labels();
        match report {
            Report::Size(size) => self.size = *size,
            Report::Style(style) => crate::render::set_style(*style),
            Report::Output(all) => {
                let recent = all[all.len().saturating_sub(HISTORY_LIMIT)..].iter();
                let lines = recent.flat_map(|own| {
                    own.text.lines().map(|text| {
                        labels
                            .before(&own.ranks, Span::plain(String::from_iter(text.chars().take(LINE_LIMIT))))
                    })
                });
                append(&mut self.output, lines);
            }
            // The other panes show where a step has ended.
            Report::Stop(stop) if stop.groups.iter().all(is_plain_step) && stop.job.is_none() => {}
            _ => {
                let lines = lines_of(report, labels);
                let is_grave = match report {
                    Report::Stop(stop) => {
                        stop.groups.iter().any(|own| own.cause.is_some() || own.failure.is_some())
                    }
                    _ => matches!(report, Report::Hang(_)),
                };
                self.explanation =
                    self.explanation.or(is_grave.then_some(0)).map(|count| count + lines.len());
                append(&mut self.log, lines)
            }
        }
    }

    /// Adds what all the words have in common, and lists them if that is nothing.
    pub fn complete(&mut self, line: &str, start: usize, words: &[String]) {
        if words.is_empty() || self.input.value() != line {
            return;
        }
        let shared = rustyline::completion::longest_common_prefix(words).unwrap_or_default();
        if start + shared.len() > line.len() {
            self.input = format!("{}{shared}", &line[..start]).into();
        } else {
            self.say(Span::of(Look::Quiet, words.join("  ")));
        }
    }
}

fn first_report(session: &mut Session, line: &str) -> Option<Report> {
    session.quietly(line).ok()?.into_iter().rfind(|report| !matches!(report, Report::Note(..)))
}

fn local_lines(reports: [Option<Report>; 2], labels: Labels) -> Vec<Span> {
    let spots_of =
        |report| if let Some(Report::Variables { spots, .. }) = report { spots } else { Vec::new() };
    let mut spots: Vec<_> =
        reports.into_iter().flat_map(spots_of).filter(|own| !own.variables.is_empty()).collect();
    spots.sort_by_key(|own| own.ranks.first());
    let (mut lines, has_several) = (Vec::new(), spots.iter().any(|own| own.ranks != spots[0].ranks));
    for (index, spot) in spots.iter().enumerate() {
        lines.extend(
            (has_several && (index == 0 || spots[index - 1].ranks != spot.ranks))
                .then(|| labels.before(&spot.ranks, Span::of(Look::Quiet, spot.place.frame.to_string()))),
        );
        for variable in &spot.variables {
            let mark = Span::of(Look::OddRanks, if variable.values.len() > 1 { "≠" } else { " " });
            let marks = [mark].into_iter().chain(std::iter::repeat(Span::plain(" ")));
            lines.extend(marks.zip(labels.variable(variable)).map(|(mark, line)| mark.then(line)));
        }
    }
    lines
}

/// Asks the session for all that the panes show. Only ranks that stand still are asked.
pub(super) fn refresh(session: &mut Session, shared: &Shared) {
    let (overview, places, labels) = (session.overview(), session.places(), shared.lock().labels());
    let seen = overview.held().intersection(&overview.focus);
    let mut ask = |command: &str| {
        (!seen.is_empty()).then(|| first_report(session, &format!("[{seen}] {command}"))).flatten()
    };
    let stack = ask("backtrace").map(|mut report| {
        // The locals have the arguments, and the tree has little room.
        if let Report::Stacks(stacks) = &mut report {
            stacks.variables = Default::default();
        }
        lines_of(&report, labels)
    });
    let locals = local_lines(["info args", "info locals"].map(ask), labels);
    let place_of =
        |own: &session::Whereabouts| own.frames.first().and_then(|frame| frame.file.clone().zip(frame.line));
    let in_focus = places.within(&seen).select(place_of);
    let position =
        session.position().filter(|own| in_focus.is_empty() || in_focus.iter().any(|group| group.1 == own));
    let position = position.or_else(|| Some(in_focus.by_rank().first()?.1.clone()));
    let version = session.sources_version();
    let is_current = std::mem::replace(&mut shared.lock().sources_version, version) == version;
    let shown = shared.lock().source.clone().filter(|_| is_current);
    let source = position.as_ref().map(|(file, _)| {
        shown.filter(|own| own.file == *file).unwrap_or_else(|| {
            Source::new(file.clone(), session.source_text(file, &seen).map(|own| own.1)).into()
        })
    });
    let line_here = |place: Option<(Arc<str>, u32)>| {
        place.filter(|own| Some(&own.0) == position.as_ref().map(|own| &own.0)).map(|own| own.1)
    };
    // Listing the breakpoints would pause the ranks that run, so that waits for a change.
    let has_changed = shared.lock().is_busy || overview.running.is_empty();
    let breakpoints =
        has_changed.then(|| first_report(session, "info breakpoints")).flatten().map(|report| {
            let rows = if let Report::Table(table) = report { table.rows } else { Vec::new() };
            let row = |(_, cells): (_, Vec<Cell>)| match &cells[..] {
                [Cell::Number(id), _, Cell::Frame(frame), ..] => {
                    Some((line_here(frame.file.clone().zip(frame.line))?, *id))
                }
                _ => None,
            };
            rows.into_iter().filter_map(row).collect()
        });
    shared.change(|model| {
        model.marks = places
            .select(|own| line_here(place_of(own)))
            .into_iter()
            .map(|(ranks, line)| (line, ranks))
            .collect();
        model.groups = places.by_rank().into_iter().map(|own| own.0.clone()).collect();
        if model.followed != position {
            model.cursor = position.as_ref().map_or(1, |own| own.1);
        }
        model.breakpoints = breakpoints.unwrap_or(std::mem::take(&mut model.breakpoints));
        (model.followed, model.source, model.stack, model.locals, model.overview) =
            (position.clone(), source, stack.unwrap_or_default(), locals, session.overview());
    });
}
