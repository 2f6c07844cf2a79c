//! When the prompt comes back, and what is reported then.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use logging::LogError;
use protocol::{Answer, Query, Reason, Request, Resume, Signal};
use ranks::RankSet;

use crate::job_state::JobState;
use crate::session::NOT_RUNNING;
use crate::{JobInput, Session};

/// How often running ranks are looked at while others are held.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

/// How often the keyboard is looked at while the job waits for input.
const INPUT_INTERVAL: Duration = Duration::from_millis(20);

/// How long more ranks are expected from a launcher that does not tell the job's size.
const ARRIVAL_PATIENCE: Duration = Duration::from_millis(500);

/// Stops that come while the user is at the prompt are gathered for this long, to be told together.
const NEWS_DELAY: Duration = Duration::from_millis(100);

/// Ranks behind a lost agent get this long to come back by another way, before their loss is told.
const RETURN_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    /// The rules of a command that resumes ranks.
    Command,
    /// As `Command`, but ranks that compute are waited for on a terminal too.
    UntilSettled,
    /// As `UntilSettled`, for what ends soon: the lines that follow are commands, even if rank 0 has been reading.
    Brief,
    Until(Instant),
}

impl Session {
    pub(crate) fn job(&self) -> Result<&JobState> {
        self.job.as_ref().context(NOT_RUNNING)
    }

    /// Waits for `awaited` and reports where the job is then.
    pub(crate) fn wait_and_report(&mut self, awaited: &RankSet, patience: Patience) -> Result<()> {
        let waited = self.wait(awaited.clone(), patience);
        self.console.progress(None);
        waited?;
        self.report_stop(true)
    }

    pub(crate) fn wait(&mut self, mut awaited: RankSet, patience: Patience) -> Result<()> {
        let begun = Instant::now();
        let initial_step_count = self.job()?.step_count;
        let (mut next_sample, mut waiting_since, mut is_stopping) = (begun + SAMPLE_INTERVAL, None, false);
        loop {
            self.pass_on_termination()?;
            if self.must_interrupt() {
                // A second Ctrl-C gives up on ranks that do not stop.
                if std::mem::replace(&mut is_stopping, true) {
                    return Ok(());
                }
                self.request(Request::Interrupt(RankSet::all()))?;
            }
            let passing = self.passing_due().filter(|_| !is_stopping);
            if passing.is_some_and(|due| Instant::now() >= due) {
                self.pass_ranks_on()?;
                continue;
            }
            let (job, now) = (self.job()?, Instant::now());
            // `awaited` names ranks of one job, and the next job of a script may have more.
            if is_stopping || job.has_crashed() || job.step_count != initial_step_count {
                awaited = RankSet::all();
            }
            let (held, unstarted) = (job.held(), job.unstarted());
            let start_is_stalled = !held.is_empty() && now > job.last_start + self.settle;
            let more_may_come = !unstarted.is_empty()
                || job.size.is_none() && job.is_launched && now < job.last_start + ARRIVAL_PATIENCE;
            let is_starting = more_may_come && !is_stopping && !start_is_stalled;
            let loss_due = self.loss_due();
            let is_pending =
                is_starting || passing.is_some() || loss_due.is_some() || job.running.overlaps(&awaited);
            if job.lacks_pardb {
                return self.give_up_launch();
            }
            // The others may wait for those for ever.
            if loss_due.is_some_and(|due| now >= due) {
                return Ok(());
            }
            // With no rank left, the launcher still has their output and the job's status to give.
            if job.is_over()
                || !is_pending && (is_stopping || !job.alive().is_empty() || !job.lost().is_empty())
            {
                return Ok(());
            }
            let give_up = match patience {
                Patience::Until(limit) => Some(limit),
                Patience::Command
                    if self.console.is_terminal()
                        && !held.is_empty()
                        && !is_stopping
                        && !job.has_crashed() =>
                {
                    job.last_stop.filter(|&stop| stop > begun).map(|stop| stop + self.settle)
                }
                _ => None,
            };
            if give_up.is_some_and(|limit| now >= limit) {
                return Ok(());
            }
            let is_holding_up = !held.union(&job.lost()).is_empty();
            let may_settle = is_holding_up && !is_starting && !matches!(patience, Patience::Until(_));
            // A host program waits for its cards in ways that pardb cannot see.
            let is_on_card =
                self.remote.cards.is_some() && job.size.is_some_and(|size| held.last() >= Some(size));
            let has_stopped_since = |since: &mut Instant| job.last_stop.is_some_and(|stop| stop > *since);
            waiting_since.take_if(has_stopped_since);
            self.show_start_progress(begun);
            if may_settle && now >= next_sample {
                waiting_since = (is_on_card || self.are_all_waiting()?).then(|| waiting_since.unwrap_or(now));
                if waiting_since.is_some_and(|since| now >= since + self.settle) {
                    return Ok(());
                }
                next_sample = Instant::now() + SAMPLE_INTERVAL.min(self.settle);
                continue;
            }
            let check_again = now
                + if !matches!(patience, Patience::Brief) && !is_stopping && self.relay_input()? {
                    INPUT_INTERVAL
                } else {
                    SAMPLE_INTERVAL
                };
            let wake = [
                Some(check_again),
                passing,
                give_up,
                loss_due,
                self.deadline,
                Some(next_sample).filter(|_| may_settle),
            ];
            self.receive(wake.into_iter().flatten().min().filter(|_| !self.is_interrupted).or(Some(now)))?;
        }
    }

    /// Whether the user has pressed Ctrl-C, or the time is up.
    pub(crate) fn must_interrupt(&mut self) -> bool {
        let timed_out = self.deadline.take_if(|deadline| Instant::now() >= *deadline).is_some();
        if timed_out {
            self.has_hung = true;
            self.note("the time given by --timeout is up");
        }
        std::mem::take(&mut self.is_interrupted) || timed_out
    }

    /// Once a rank is gone, the launcher ends the others. That is no news worth a stop.
    fn pass_on_termination(&mut self) -> Result<()> {
        let Some(job) = self.job.as_mut().filter(|job| job.alive() != job.traced()) else { return Ok(()) };
        let terminated = job
            .stopped
            .ranks_where(|reason| *reason == Reason::Signal(Signal::TERM))
            .intersection(&job.untold);
        if !terminated.is_empty() && !self.settings.signals.contains_key(&Signal::TERM) {
            job.untold.remove(&terminated);
            job.note_resumed(&terminated);
            self.request(Request::Resume(terminated, Resume::Continue))?;
        }
        Ok(())
    }

    fn show_start_progress(&mut self, begun: Instant) {
        let Some(job) =
            self.job.as_ref().filter(|job| job.is_launched && begun.elapsed() > Duration::from_millis(100))
        else {
            return;
        };
        let text = match (job.started.len(), job.size) {
            (0, _) => Some("waiting for the launcher to start the ranks".to_owned()),
            (started, Some(size)) if started < size as usize => {
                Some(format!("starting ranks: {started} of {size}"))
            }
            _ => None,
        };
        self.console.progress(text.as_deref());
    }

    fn are_all_waiting(&mut self) -> Result<bool> {
        let running = self.job()?.running.clone();
        let answers = match self.request(Request::Ask {
            ranks: running.clone(),
            thread: None,
            query: Query::Waiting,
        }) {
            Err(_) if self.is_interrupted => return Ok(false),
            answers => answers?,
        };
        Ok(answers.ranks_where(|answer| *answer == Answer::Truth(true)) == running)
    }

    /// Says whether the job is still waiting for input.
    fn relay_input(&mut self) -> Result<bool> {
        let Some(job) = self.job.as_mut().filter(|job| job.wants_input) else { return Ok(false) };
        let Some(input) = self.console.input_for_job() else { return Ok(true) };
        job.wants_input = false;
        // The job may have ended meanwhile.
        self.request(Request::Input(if let JobInput::Text(text) = input { Some(text) } else { None }))
            .log_error("pass input to the job");
        Ok(true)
    }

    /// When stops that have not been told will be.
    pub(crate) fn news_due(&self) -> Option<Instant> {
        let job = self.job.as_ref().filter(|job| job.has_news())?;
        let is_complete =
            job.resumed.overlaps(&job.untold) && !job.resumed.overlaps(&job.running.union(&job.unstarted()));
        self.loss_due().or(job.last_stop.map(|stop| if is_complete { stop } else { stop + NEWS_DELAY }))
    }

    /// When the loss of ranks is to be told.
    pub(crate) fn loss_due(&self) -> Option<Instant> {
        let job = self.job.as_ref().filter(|job| job.lost().overlaps(&job.untold))?;
        job.last_loss.map(|loss| loss + RETURN_PATIENCE)
    }

    /// Tells what has happened while no command was waiting.
    pub(crate) fn report_news(&mut self) -> Result<()> {
        self.pass_on_termination()?;
        self.is_interrupted =
            self.must_interrupt() && self.job.as_ref().is_some_and(|job| !job.running.is_empty());
        if self.is_interrupted || self.job.as_ref().is_some_and(JobState::has_crashed) {
            return self.wait_and_report(&RankSet::all(), Patience::UntilSettled);
        }
        if self.passing_due().is_some_and(|due| Instant::now() >= due) {
            self.pass_ranks_on()?;
        }
        if self.news_due().is_some_and(|due| Instant::now() < due) { Ok(()) } else { self.report_last_news() }
    }

    /// Tells the stops that nobody has waited for.
    pub(crate) fn report_last_news(&mut self) -> Result<()> {
        if self.job.as_ref().is_some_and(JobState::has_news) { self.report_stop(false) } else { Ok(()) }
    }
}
