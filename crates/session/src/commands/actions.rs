//! `commands`: what is done when ranks stop at a breakpoint.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use protocol::{Reason, Request, Resume};
use ranks::{Groups, RankSet};

use super::habits::opens_block;
use super::{Call, SOURCE_DEPTH_LIMIT, split_word};
use crate::Session;

/// Ranks that will be passed on wait this long for others, so that their answers merge.
const GATHERING: Duration = Duration::from_millis(30);

#[derive(Default)]
pub struct Actions {
    by_breakpoint: BTreeMap<u32, Vec<String>>,
    /// The breakpoints whose lines are being read, those lines, and how many blocks are open in them.
    recording: Option<(Vec<u32>, Vec<String>, u32)>,
}

impl Actions {
    pub fn is_recording(&self) -> bool {
        self.recording.is_some()
    }

    pub fn text(&self, id: u32) -> String {
        self.by_breakpoint.get(&id).map(|lines| lines.join("; ")).unwrap_or_default()
    }

    fn lines(&self, reason: &Reason) -> Vec<&[String]> {
        let (Reason::Breakpoint(ids) | Reason::Watchpoint(ids)) = reason else { return Vec::new() };
        ids.iter().map(|id| self.by_breakpoint.get(id).map_or(&[][..], Vec::as_slice)).collect()
    }

    /// Whether the lines of each breakpoint of this stop end in `continue`.
    fn pass(&self, reason: &Reason) -> bool {
        let lists = self.lines(reason);
        !lists.is_empty() && lists.iter().all(|lines| lines.last().is_some_and(|last| is_continue(last)))
    }
}

fn is_continue(line: &str) -> bool {
    matches!(line, "c" | "cont" | "continue")
}

impl Session {
    pub(super) fn begin_actions(&mut self, call: Call) -> Result<()> {
        let ids = self.breakpoints.chosen(if call.arguments.is_empty() { "$bpnum" } else { call.arguments });
        // The lines up to `end` must not run now, even if they have no breakpoint to go to.
        if ids.is_ok() || self.is_scripted() {
            self.breakpoints.actions.recording =
                Some((ids.as_ref().cloned().unwrap_or_default(), Vec::new(), 0));
        }
        if ids.is_ok() && !self.is_scripted() {
            self.note("type one command a line, and then `end`");
        }
        ids.map(drop)
    }

    /// Whether lines go into a breakpoint's list, until `end`.
    pub fn is_reading_commands(&self) -> bool {
        self.breakpoints.actions.recording.is_some()
    }

    /// Says whether the line belongs to a list.
    pub(super) fn record_action(&mut self, line: &str) -> bool {
        let actions = &mut self.breakpoints.actions;
        let Some((ids, lines, depth)) = &mut actions.recording else { return false };
        if line == "end" && *depth == 0 {
            actions.by_breakpoint.extend(ids.iter().map(|&id| (id, lines.clone())));
            actions.recording = None;
        } else {
            let (word, arguments) = split_word(line);
            *depth = *depth + u32::from(opens_block(word, arguments)) - u32::from(line == "end");
            lines.push(line.to_owned());
        }
        true
    }

    /// Runs the lines of each stop in its ranks, but for a `continue` at their end.
    pub(crate) fn run_actions(&mut self, stops: Groups<Reason>) -> Result<()> {
        for (ranks, reason) in stops {
            let lists = self.breakpoints.actions.lines(&reason).into_iter();
            let own = lists.flat_map(|lines| {
                lines.split_last().filter(|own| is_continue(own.0)).map_or(lines, |own| own.1)
            });
            let lines: Vec<_> = own.filter(|line| *line != "silent").cloned().collect();
            if lines.is_empty() {
                continue;
            }
            ensure!(
                self.habits.source_depth < SOURCE_DEPTH_LIMIT,
                "the commands of breakpoints resume each other more than {SOURCE_DEPTH_LIMIT} deep; end them in `continue`"
            );
            let (focus, repeat) =
                (std::mem::replace(&mut self.focus, ranks.clone()), self.habits.repeat.take());
            self.habits.source_depth += 1;
            lines.iter().for_each(|line| self.execute(line));
            self.habits.source_depth -= 1;
            self.habits.repeat = repeat;
            // A `focus` among the lines is meant to last.
            if self.focus == ranks {
                self.focus = focus;
            }
        }
        Ok(())
    }

    fn passing_stops(&self) -> Groups<Reason> {
        let job = self
            .job
            .as_ref()
            .filter(|job| !self.breakpoints.actions.by_breakpoint.is_empty() && !job.has_crashed());
        job.map(|job| {
            job.stopped
                .within(&job.untold)
                .select(|reason| self.breakpoints.actions.pass(reason).then(|| reason.clone()))
        })
        .unwrap_or_default()
    }

    /// When ranks are to be passed on, if any wait for that.
    pub(crate) fn passing_due(&self) -> Option<Instant> {
        let job = self.job.as_ref().filter(|_| !self.passing_stops().is_empty())?;
        job.last_stop.map(|stop| if job.running.is_empty() { stop } else { stop + GATHERING })
    }

    /// Runs the lines that end in `continue`, and resumes their ranks without waiting for the others.
    pub(crate) fn pass_ranks_on(&mut self) -> Result<()> {
        let stops = self.passing_stops();
        if stops.is_empty() {
            return Ok(());
        }
        let silent = stops.ranks_where(|reason| {
            self.breakpoints.actions.lines(reason).iter().all(|lines| lines[0] == "silent")
        });
        self.job.iter_mut().for_each(|job| job.untold.remove(&silent));
        self.run_actions(stops.within(&silent))?;
        if silent != stops.ranks() {
            self.report_ranks(stops.ranks().without(&silent))?;
        }
        let Some(job) = self.job.as_mut().filter(|job| !job.has_crashed() && !self.wants_to_quit) else {
            return Ok(());
        };
        let ready: RankSet =
            job.held().intersection(&stops.ranks()).without(&job.untold).without(&job.failed());
        job.note_resumed(&ready);
        self.request(Request::Resume(ready, Resume::Continue)).map(drop)
    }
}
