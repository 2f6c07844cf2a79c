//! What a view that is no prompt needs beside the commands: an editor, or the full screen.

use anyhow::{Result, anyhow};
use protocol::{Answer, BacktraceOptions, Frame, Parts, Query, Reason, Shape};
use ranks::{Groups, Rank, RankSet};

use crate::job_state::JobState;
use crate::{Named, Report, Session};

/// How the ranks stand. It takes no question to any.
#[derive(Clone, Default)]
pub struct Overview {
    pub all: RankSet,
    pub running: RankSet,
    /// Also those that have ended.
    pub stopped: Groups<Reason>,
    pub focus: RankSet,
    /// The status of a job that has ended.
    pub status: Option<i32>,
}

impl Overview {
    pub(crate) fn of(job: Option<&JobState>, focus: &RankSet) -> Self {
        let Some(job) = job else { return Self { focus: focus.clone(), ..Self::default() } };
        Self {
            all: job.all(),
            running: job.running.union(&job.untold),
            stopped: job.stopped.within(&job.all().without(&job.untold)),
            focus: focus.clone(),
            status: (job.is_over() && job.untold.is_empty()).then(|| job.status(false)),
        }
    }

    pub fn held(&self) -> RankSet {
        self.stopped.ranks_where(|reason| !reason.is_gone())
    }
}

/// What ranks have in common that count as being at the same place.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Whereabouts {
    /// From the selected frame outwards.
    pub frames: Vec<Frame>,
    /// The library's function that the first of those has called.
    pub call: Option<Frame>,
}

/// One part of a value, across ranks.
pub struct Branch {
    /// Its place in the page.
    pub index: u32,
    pub variable: Named,
    /// Where ranks differ, the largest.
    pub shape: Option<Shape>,
}

impl Session {
    pub fn overview(&self) -> Overview {
        Overview::of(self.job.as_ref(), &self.focus)
    }

    pub fn has_job(&self) -> bool {
        self.job.is_some()
    }

    /// Whether some rank has been waiting in one MPI call for a while. It pauses none.
    pub fn is_waiting_in_mpi(&mut self) -> bool {
        let is_stuck =
            |pulse: &protocol::mpi::Pulse| pulse.is_waiting && pulse.still_for >= hang::PATIENCE / 2;
        self.live_job().is_some() && self.pulses().is_ok_and(|all| all.values().any(is_stuck))
    }

    /// Runs a command for the view's own ends, and gives its reports. Stops and output go to the console all the same.
    pub fn quietly(&mut self, line: &str) -> Result<Vec<Report>> {
        let (has_failed, repeat) = (self.has_failed, self.habits.repeat.take());
        self.captured = Some(Vec::new());
        // It is no line of a list that the user may be typing.
        self.execute_with_prefix(line).unwrap_or_else(|error| self.fail(&error));
        (self.has_failed, self.habits.repeat) = (has_failed, repeat);
        let keep = |report| if let Report::Error(error) = report { Err(anyhow!(error)) } else { Ok(report) };
        self.captured.take().into_iter().flatten().map(keep).collect()
    }

    /// The number of the breakpoint that was set last.
    pub fn last_breakpoint(&self) -> u32 {
        self.breakpoints.last_id
    }

    pub fn has_breakpoint(&self, id: u64) -> bool {
        self.breakpoints.all.iter().any(|own| u64::from(own.id) == id)
    }

    /// The ranks that are held, by place. One whose stack cannot be read has no frames.
    pub fn places(&mut self) -> Groups<Whereabouts> {
        let held = self.overview().held();
        let asked =
            (!held.is_empty()).then(|| self.ask(&held, None, Query::Backtrace(BacktraceOptions::default())));
        let mut places = asked.and_then(Result::ok).unwrap_or_default().0.select(|answer| {
            let Answer::Stack(stack) = answer else { return None };
            let (inner, outer) = stack.frames.split_at_checked(stack.selected_level as usize)?;
            let entry = inner.iter().rfind(|own| own.owner == protocol::Owner::Mpi);
            let call = entry
                .or(inner.last())
                .map(|own| Frame { function: own.function.clone(), ..Frame::default() });
            Some(Whereabouts { frames: outer.into(), call })
        });
        places.add(&held.without(&places.ranks()), Whereabouts { frames: Vec::new(), call: None });
        places
    }

    pub fn parts(&mut self, ranks: &RankSet, request: Parts) -> Result<Vec<Branch>> {
        let (answers, caveats) = self.ask_or_preview(ranks, None, Query::Parts(request))?;
        if let Some((_, error)) = caveats.errors.iter().next().filter(|_| answers.is_empty()) {
            return Err(anyhow!("{error}"));
        }
        let variables = answers
            .select(|answer| if let Answer::Variable(own) = answer { Some(own.clone()) } else { None });
        let mut indexes: Vec<_> = variables.iter().map(|own| &own.1.slot).collect();
        indexes.dedup();
        let shapes: Vec<_> = answers
            .iter()
            .filter_map(|own| if let Answer::Shape(shape) = own.1 { Some(shape) } else { None })
            .collect();
        let branch = |(mut variable, slot): (Named, &protocol::Slot)| {
            let own = &shapes[shapes.partition_point(|own| own.index < slot.index)
                ..shapes.partition_point(|own| own.index <= slot.index)];
            // A rank that lacks the part must not seem to agree with the others.
            let lacking =
                if caveats.from_file { RankSet::default() } else { ranks.without(&variable.values.ranks()) };
            variable.values.add(&lacking, protocol::Value::Absent("none".into()));
            Branch {
                index: slot.index,
                variable,
                shape: own.iter().max_by_key(|own| (own.elements, own.has_members)).map(|&own| own.clone()),
            }
        };
        Ok(Named::gather(variables.iter(), &RankSet::all()).into_iter().zip(indexes).map(branch).collect())
    }

    /// Those of the function around `address` in this rank, in the order of their addresses.
    pub fn instructions(&mut self, rank: Rank, address: u64) -> Result<Vec<(u64, String)>> {
        let asked = self.ask(&RankSet::one(rank), None, Query::Instructions(address))?;
        let instruction = |(_, answer)| match answer {
            Answer::Instruction(address, text) => Some((address, text)),
            _ => None,
        };
        Ok(self.require_answers(asked)?.0.into_iter().filter_map(instruction).collect())
    }

    /// Where the source `file` of the debug information was found, and its lines.
    pub fn source_text(&mut self, file: &str, ranks: &RankSet) -> Result<(String, Vec<String>)> {
        self.source_for(file, ranks).map(|source| (source.path.clone(), source.lines.clone()))
    }

    /// It changes when files may have to be read anew.
    pub fn sources_version(&self) -> u32 {
        self.sources.version
    }

    /// The line that was looked at last, or else that of `main`.
    pub fn position(&mut self) -> Option<(std::sync::Arc<str>, u32)> {
        self.current_position().ok()
    }
}
