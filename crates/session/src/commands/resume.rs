//! The commands that resume and stop ranks.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use protocol::{Answer, Request, Resume, StepKind};
use ranks::RankSet;

use super::{Call, number};
use crate::session::NOT_RUNNING;
use crate::waiting::Patience;
use crate::{Report, Session};

/// Takes a trailing `&` off.
pub fn split_background(arguments: &str) -> (&str, bool) {
    arguments.strip_suffix('&').map_or((arguments, false), |rest| (rest.trim_end(), true))
}

pub fn seconds(text: &str) -> Result<Duration> {
    const LONGEST: f64 = 1e8;
    let seconds =
        Some(number::<f64>(text, "a number of seconds")?).filter(|seconds| (0.0..=LONGEST).contains(seconds));
    Ok(Duration::from_secs_f64(
        seconds.with_context(|| format!("`{text}` is not between 0 and {LONGEST} seconds"))?,
    ))
}

impl Session {
    pub(super) fn continue_ranks(&mut self, call: Call) -> Result<()> {
        let (count, in_background) = split_background(call.arguments);
        if !count.is_empty() {
            self.ignore_present_hits(call.ranks, number(count, "a number of hits")?)?;
        }
        let call = call.with(if in_background { "&" } else { "" });
        // Ranks that the launcher is still starting can be waited for too.
        if self.live_job().is_none() && self.job.as_ref().is_some_and(|job| !job.is_over() && !job.is_free())
        {
            self.request(Request::Resume(RankSet::all(), Resume::Continue))?;
            return if in_background {
                Ok(())
            } else {
                self.wait_and_report(&RankSet::all(), Patience::Command)
            };
        }
        // A failure has stopped every rank, so the job goes on as a whole.
        if call.has_prefix {
            return self.resume_plainly(call, Resume::Continue);
        }
        self.restore_focus();
        self.resume_plainly(Call { ranks: &self.focus.clone(), ..call }, Resume::Continue)
    }

    pub(super) fn resume_plainly(&mut self, call: Call, how: Resume) -> Result<()> {
        let (arguments, in_background) = split_background(call.arguments);
        call.with(arguments).expect_no_arguments()?;
        self.resume(call, how, in_background)
    }

    pub(super) fn step(&mut self, call: Call, kind: StepKind) -> Result<()> {
        let (count, in_background) = split_background(call.arguments);
        let count = if count.is_empty() {
            1
        } else {
            number::<std::num::NonZeroU32>(count, "a number of steps")?.get()
        };
        self.resume(call, Resume::Step(kind, count), in_background)
    }

    pub(super) fn until(&mut self, call: Call) -> Result<()> {
        if split_background(call.arguments).0.is_empty() {
            self.step(call, StepKind::Forward)
        } else {
            self.run_to(call, false)
        }
    }

    pub(super) fn run_to(&mut self, call: Call, any_frame: bool) -> Result<()> {
        let (text, in_background) = split_background(call.required("a location")?);
        self.live_job().context(NOT_RUNNING)?;
        let location = self.location(call.with(text))?;
        self.resume(call, Resume::RunTo { location, any_frame }, in_background)
    }

    fn resume(&mut self, call: Call, how: Resume, in_background: bool) -> Result<()> {
        if call.thread.is_some() {
            bail!("`thread apply` cannot resume; select the thread with `thread N`");
        }

        let addressed = self.addressed(call.ranks)?;
        let job = self.job.as_mut().context(NOT_RUNNING)?;
        // A stop that the user has not heard of is reported, not resumed from.
        let busy = job.running.union(&job.untold).intersection(&addressed);
        let ready = job.held().intersection(&addressed).without(&busy);
        if ready.is_empty() && busy.is_empty() {
            let excuses = job.excuses(&addressed);
            let listed: Vec<_> = excuses
                .by_rank()
                .into_iter()
                .map(|(ranks, why)| format!("{}: {why}", ranks.named()))
                .collect();
            bail!("there is nothing to resume ({})", listed.join("; "));
        }
        let is_continue = how == Resume::Continue;
        if ready.is_empty() && !is_continue && !job.untold.overlaps(&addressed) {
            bail!("{} cannot step while running; use `wait` or `interrupt`", busy.named());
        }
        // Nobody runs on from a crash that is still to be told.
        let ready = if job.has_crashed() { RankSet::default() } else { ready };
        let (before, unstarted) = (job.stopped.within(&ready), job.unstarted().intersection(call.ranks));
        job.note_resumed(&ready);
        let refusals = self.request(Request::Resume(ready.union(&unstarted), how))?;
        if let Some(job) = &mut self.job {
            let refused = refusals.ranks().intersection(&job.running);
            job.running.remove(&refused);
            job.stopped.merge(before.within(&refused));
        }
        let resumed = ready.without(&refusals.ranks());
        let errors = refusals
            .select(|answer| if let Answer::Error(error) = answer { Some(error.clone()) } else { None });
        if let ([(_, error)], true) = (&errors.by_rank()[..], resumed.is_empty()) {
            bail!("{error}");
        }
        self.has_failed |= resumed.is_empty() && !errors.is_empty();
        errors
            .into_iter()
            .for_each(|(ranks, error)| self.say(Report::Note(ranks, format!("not resumed: {error}"))));
        let running = self.job.as_ref().map(|job| busy.without(&job.lost())).unwrap_or_default();
        if !is_continue && !running.is_empty() {
            self.say(Report::Note(running, "still running, so not stepped".into()));
        }
        if in_background {
            return Ok(());
        }
        self.wait_and_report(
            &if is_continue { resumed.union(&busy).union(&unstarted) } else { resumed },
            Patience::Command,
        )
    }

    pub(super) fn interrupt(&mut self, call: Call) -> Result<()> {
        let ranks = if call.arguments == "-a" {
            &RankSet::all()
        } else {
            call.expect_no_arguments().map(|()| call.ranks)?
        };
        let job = self.job.as_ref().filter(|job| !job.is_over() && !job.is_free()).context(NOT_RUNNING)?;
        if !job.started.is_empty() && !job.running.union(&job.untold).union(&job.unstarted()).overlaps(ranks)
        {
            self.note("no rank in focus is running");
            return Ok(());
        }
        self.request(Request::Interrupt(ranks.clone()))?;
        self.wait_and_report(ranks, Patience::Brief)
    }

    pub(super) fn wait_command(&mut self, call: Call) -> Result<()> {
        let limit = Some(call.arguments).filter(|text| !text.is_empty()).map(seconds).transpose()?;
        let job = self.job.as_ref().filter(|job| !job.is_over() || job.has_news()).context(NOT_RUNNING)?;
        if job.running.is_empty() && !job.has_news() && !job.alive().is_empty() && job.unstarted().is_empty()
        {
            self.note("no rank is running");
            return Ok(());
        }
        self.wait_and_report(
            call.ranks,
            limit.map_or(Patience::UntilSettled, |limit| Patience::Until(Instant::now() + limit)),
        )
    }
}
