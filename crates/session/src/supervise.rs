//! `pardb run`: sees a job through with nobody watching. It speaks only of a failure, a deadlock or a long silence,
//! and ends only a job that cannot finish.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam_channel::Receiver;
use hang::{Hang, Verdict};
use logging::LogError;
use protocol::{Ending, Reason, Request, Resume, Signal};
use ranks::{Rank, RankSet};

use crate::session::{HUNG_STATUS, NOT_RUNNING};
use crate::survey::Pulses;
use crate::{Caveats, Report, Session};

const PULSE_INTERVAL: Duration = Duration::from_millis(400);
/// A look at a very large job takes long, and the next waits so many times that long.
const REST_FACTOR: u32 = 10;
const LONGEST_LOOK: Duration = Duration::from_secs(3);
/// The records of ranks that have waited for less than this are not worth reading.
const SUSPICIOUS_WAIT: Duration = Duration::from_millis(800);
/// How long a launcher gets to end a job in its own way.
const GRACE: Duration = Duration::from_secs(5);
/// How long ranks are waited for to stop.
const STOP_PATIENCE: Duration = Duration::from_secs(10);

pub struct Supervision {
    /// How long a failed job is kept for somebody to attach.
    pub hold: Option<Duration>,
    pub saves_cores: bool,
    /// The job writes straight to pardb's own output. Otherwise its output comes as reports.
    pub inherits_output: bool,
    /// Stops pardb itself as Ctrl-Z does, until it is continued.
    pub suspend: fn(),
}

struct Vigil {
    plan: Supervision,
    /// The step of a job script that the fields on reports are about.
    step: u32,
    pulses: Pulses,
    next_pulse: Instant,
    last_progress: Instant,
    /// The ranks that have been in one call for long, since when that set is so, and when it is next looked into.
    suspects: (Vec<(Rank, u64)>, Instant, Instant),
    reported_culprits: RankSet,
    has_reported_stall: bool,
    has_reported_failure: bool,
    is_terminating: bool,
    /// How the job stood when it was asked to end has been told, or is not wanted.
    is_end_told: bool,
    time_limit: Receiver<Duration>,
}

impl Session {
    /// Runs the job to its end.
    pub fn supervise(&mut self, plan: Supervision) -> Result<()> {
        self.launch.inherits_output = plan.inherits_output;
        self.launch_job("", None)?;
        let now = Instant::now();
        let mut vigil = Vigil {
            plan,
            step: 0,
            pulses: Pulses::new(),
            next_pulse: now + PULSE_INTERVAL,
            last_progress: now,
            suspects: (Vec::new(), now, now),
            reported_culprits: RankSet::default(),
            has_reported_stall: false,
            has_reported_failure: false,
            is_terminating: false,
            is_end_told: false,
            time_limit: crate::time_limit::watch(),
        };
        while self.is_job_alive() {
            self.receive(Some(
                self.deadline.map_or(vigil.next_pulse, |deadline| deadline.min(vigil.next_pulse)),
            ))?;
            // A fault of pardb's own must not cost the job.
            if let Err(error) = self.attend(&mut vigil) {
                self.job.as_ref().context(error.to_string())?;
                self.note(format!("{error:#}"));
                vigil.next_pulse = Instant::now() + PULSE_INTERVAL;
            }
        }
        let has_failed = self.job.as_ref().is_some_and(|job| job.status(false) != 0);
        if let Some(hint) = self.hint_at_missing_pardb().filter(|_| has_failed) {
            self.note(format!("the launcher has not started all ranks; {hint}"));
        }
        if let Some(ending) = self.job.take().and_then(|job| job.ending).filter(|_| self.job_status == 0) {
            self.job_status = ending.status();
            if let Ending::Killed(signal) = ending {
                self.job_signal = Some(signal);
            }
        }
        Ok(())
    }

    fn is_job_alive(&self) -> bool {
        self.job.as_ref().is_some_and(|job| !job.is_over())
    }

    fn attend(&mut self, vigil: &mut Vigil) -> Result<()> {
        self.pass_signals(vigil)?;
        let Some(job) = self.job.as_mut().filter(|job| !job.is_over()) else { return Ok(()) };
        if std::mem::replace(&mut vigil.step, job.step_count) != job.step_count {
            vigil.reported_culprits = RankSet::default();
            vigil.has_reported_stall = false;
            vigil.has_reported_failure = false;
        }
        let is_due = Instant::now() >= vigil.next_pulse;
        if is_due {
            vigil.next_pulse = Instant::now() + PULSE_INTERVAL;
        }
        if job.has_guest {
            // The time is not up while somebody is at work.
            self.deadline = self.deadline.map(|deadline| deadline.max(vigil.next_pulse));
            vigil.last_progress = Instant::now();
            return Ok(());
        }
        if std::mem::take(&mut job.had_guest) {
            job.untold = job.failed();
            self.send_settings()?;
            self.send_breakpoints()?;
        }
        if self.loss_due().is_some_and(|due| Instant::now() >= due) {
            let job = self.job.as_mut().context(NOT_RUNNING)?;
            let excuses = job.excuses(&job.lost().intersection(&job.untold));
            job.untold.remove(&job.lost());
            excuses.into_iter().for_each(|(ranks, why)| self.say(Report::Note(ranks, why)));
        }
        let job = self.job.as_ref().context(NOT_RUNNING)?;
        if !job.failed().is_empty() {
            return self.end_for_failure(vigil);
        }
        if !job.held().is_empty() {
            // A breakpoint of `-ex` is told, and passed.
            self.pass_ranks_on()?;
            if self.job.as_ref().is_some_and(|job| job.held().overlaps(&job.untold)) {
                self.report_stop(false)?;
            }
            return self.resume_held();
        }
        if self.deadline.take_if(|deadline| Instant::now() >= *deadline).is_some() {
            return self.end_for_timeout(vigil);
        }
        if let Ok(left) = vigil.time_limit.try_recv() {
            self.note(format!(
                "Slurm's time limit is {} seconds away; the job goes on after this report",
                left.as_secs()
            ));
            self.report_state()?;
        }
        if is_due && !vigil.is_terminating {
            let begun = Instant::now();
            self.look_for_hang(vigil)?;
            // Waiting for a node that is lost is no work.
            if self.job.as_ref().is_none_or(|job| job.last_loss < Some(begun)) {
                vigil.next_pulse =
                    vigil.next_pulse.max(begun + begun.elapsed().min(LONGEST_LOOK) * REST_FACTOR);
            }
        }
        Ok(())
    }

    fn end_for_timeout(&mut self, vigil: &mut Vigil) -> Result<()> {
        self.note("the time given by --timeout is up");
        self.has_hung = true;
        let reported = self.report_state().and_then(|culprits| self.keep_evidence(vigil, &culprits));
        reported.unwrap_or_else(|error| self.note(format!("{error:#}")));
        self.release(&RankSet::all())?;
        self.request(Request::Signal(Signal::TERM))?;
        let deadline = Instant::now() + GRACE;
        while self.is_job_alive() && Instant::now() < deadline {
            self.receive(Some(deadline))?;
        }
        // A script that has ended may have left its launcher running.
        if self.is_job_alive() { self.kill_job() } else { self.end_job() }
    }

    /// Resumes the ranks that are held, unless one has failed.
    pub(crate) fn resume_held(&mut self) -> Result<()> {
        let job = self.job.as_mut().context(NOT_RUNNING)?;
        let held = if job.failed().is_empty() { job.held() } else { RankSet::default() };
        job.note_resumed(&held);
        let unstarted = job.unstarted();
        self.request(Request::Resume(held.union(&unstarted), Resume::Continue)).map(drop)
    }

    fn pass_signals(&mut self, vigil: &mut Vigil) -> Result<()> {
        let signals = self.signals.as_mut().map(std::mem::take).unwrap_or_default();
        let last_job_control =
            signals.iter().rfind(|&&signal| signal == Signal::TSTP || signal == Signal::CONT);
        let must_suspend = last_job_control == Some(&Signal::TSTP);
        for signal in signals {
            let is_healthy =
                self.live_job().is_some_and(|job| job.failed().is_empty() && !vigil.has_reported_failure);
            if signal == Signal::TERM && !vigil.is_terminating && is_healthy {
                self.note("pardb got SIGTERM, and passes it on after this report");
                // Time is short, so the job is not watched first. The report must not keep the signal back.
                let survey = self.survey(&RankSet::all(), &vigil.pulses, true);
                survey
                    .and_then(|survey| self.report_hang(hang::explain(&survey)))
                    .log_error("report before SIGTERM");
            }
            // The ranks may have got the same signal sooner. Then their deaths are the report.
            vigil.is_end_told |=
                signal.asks_to_end() && !vigil.is_terminating && (is_healthy || signal != Signal::TERM);
            vigil.is_terminating |= signal.asks_to_end();
            self.request(Request::Signal(signal))?;
        }
        // A SIGCONT that has come meanwhile would never be repeated.
        let has_more_signals = !self.interrupts.is_empty() || self.signals.iter().flatten().next().is_some();
        if must_suspend && !has_more_signals {
            (vigil.plan.suspend)();
        }
        Ok(())
    }

    fn look_for_hang(&mut self, vigil: &mut Vigil) -> Result<()> {
        let (pulses, now) = (self.pulses()?, Instant::now());
        let baseline = std::mem::replace(&mut vigil.pulses, pulses);
        let progress = |(&rank, pulse): (&Rank, &protocol::mpi::Pulse)| (rank, pulse.progress);
        if vigil.pulses.is_empty() || !vigil.pulses.iter().map(progress).eq(baseline.iter().map(progress)) {
            vigil.last_progress = now;
        }
        let still = || vigil.pulses.iter().filter(|(_, pulse)| pulse.still_for >= SUSPICIOUS_WAIT);
        let suspects: Vec<_> = still().map(progress).collect();
        if suspects != vigil.suspects.0 {
            vigil.suspects = (suspects, now, now);
        }
        if now >= vigil.suspects.2 && still().any(|(_, pulse)| pulse.is_waiting) {
            vigil.suspects.2 = now + vigil.suspects.1.elapsed() / 4;
            let survey = self.survey(&still().map(|(&rank, _)| rank).collect(), &baseline, false)?;
            let knot = hang::might_be_deadlocked(&survey);
            // After a report, the ranks are paused again only when that could end the job.
            let could_be_total = self.job.as_ref().is_some_and(|job| knot == job.alive());
            if !knot.is_empty() && (vigil.reported_culprits.is_empty() || could_be_total) {
                let hang = hang::explain(&self.survey(&RankSet::all(), &baseline, true)?);
                let is_due = hang.verdict == Verdict::Deadlock
                    && (hang.is_total || vigil.reported_culprits.is_empty());
                if is_due && (!hang.is_total || self.is_data_at_rest()?) {
                    return self.report_deadlock(vigil, hang);
                }
            }
        }
        if vigil.last_progress.elapsed() >= self.stall_limit
            && !std::mem::replace(&mut vigil.has_reported_stall, true)
        {
            let seconds = self.stall_limit.as_secs_f64();
            self.note(format!(
                "no rank has made progress in MPI for {seconds} seconds; the job goes on after this report"
            ));
            self.report_state()?;
        }
        Ok(())
    }

    fn report_deadlock(&mut self, vigil: &mut Vigil, hang: Hang) -> Result<()> {
        let is_total = hang.is_total;
        vigil.reported_culprits = self.report_hang(hang)?;
        if !is_total {
            self.note("the job goes on while other ranks may be working");
            return Ok(());
        }
        self.has_hung = true;
        self.keep_evidence(vigil, &vigil.reported_culprits.clone())?;
        self.kill_job()
    }

    fn report_state(&mut self) -> Result<RankSet> {
        match self.live_job() {
            Some(_) => self.observe().and_then(|survey| self.report_hang(hang::explain(&survey))),
            None => Ok(RankSet::default()),
        }
    }

    /// Gives the culprits.
    fn report_hang(&mut self, hang: Hang) -> Result<RankSet> {
        let culprits = hang.culprits.clone();
        self.say(Report::Hang(hang));
        let (stacks, spots) = (self.stacks_of_job()?, self.locals_of(&culprits)?);
        self.say(stacks);
        if !spots.is_empty() {
            self.say(Report::Variables { kind: "locals", spots, caveats: Caveats::default() });
        }
        self.add_to_page(&culprits, true).map(|()| culprits)
    }

    fn stop_all(&mut self) -> Result<()> {
        self.request(Request::Interrupt(RankSet::all()))?;
        let limit = Instant::now() + STOP_PATIENCE;
        while self.job.as_ref().is_some_and(|job| !job.running.is_empty()) && Instant::now() < limit {
            self.receive(Some(limit))?;
        }
        Ok(())
    }

    fn end_for_failure(&mut self, vigil: &mut Vigil) -> Result<()> {
        self.stop_all()?;
        vigil.has_reported_failure = true;
        let job = self.job.as_mut().context(NOT_RUNNING)?;
        job.untold = job.alive();
        let (failed, status) = (job.failed(), job.status(true));
        let has = |wanted: fn(&Reason) -> bool| job.stopped.iter().any(|(_, reason)| wanted(reason));
        let (would_go_on, was_killed) = (
            has(|reason| *reason == Reason::FloatError),
            has(|reason| *reason == Reason::Dying(Ending::Killed(Signal::KILL))),
        );
        // A scheduler signals the ranks along with pardb, which has had its say then.
        let is_told = vigil.is_end_told
            && !has(|reason| reason.failure().is_some() && !matches!(reason, Reason::Dying(_)));
        let reported = if is_told { Ok(()) } else { self.report_failure(was_killed) }
            .and_then(|()| self.keep_evidence(vigil, &failed));
        reported.unwrap_or_else(|error| self.note(format!("{error:#}")));
        if would_go_on {
            return self.kill_job();
        }
        // The launcher now learns of the failure, and tells of it truly. Whether the others may finish is for it to say.
        if let Some(job) = self.job.as_mut().filter(|job| !job.is_over()) {
            let held = job.held();
            job.note_resumed(&held);
            self.request(Request::Resume(held, Resume::Continue))?;
        }
        let step_count = self.job()?.step_count;
        self.wait_after_failure(vigil, step_count)?;
        // Launchers mix the status of the ranks that they kill into their own.
        if status != 0 && !is_told && self.is_status_the_ranks(step_count) {
            self.job_status = status;
        }
        Ok(())
    }

    /// Whether a failed rank's status stands for the job. A script or a wrapper may have handled the failure.
    fn is_status_the_ranks(&self, step_count: u32) -> bool {
        // Without a job, pardb has ended it.
        let (Some(job), Some(line)) = (&self.job, &self.line) else { return true };
        let is_wrapper = |&index: &usize| {
            job::find_program(&line.words[index], ".".as_ref()).is_some_and(|path| job::is_wrapper(&path))
        };
        let has_wrapper = line.starters.iter().any(is_wrapper);
        if step_count > 0 || job.step_count > 0 || has_wrapper && line.starters == [0] {
            return false;
        }
        !has_wrapper || job.ending != Some(Ending::Exited(0))
    }

    fn report_failure(&mut self, with_memory: bool) -> Result<()> {
        self.report_stop(true)?;
        let stacks = self.stacks_of_job()?;
        self.say(stacks);
        if with_memory { self.report_memory(&RankSet::all()) } else { Ok(()) }
    }

    /// Saves cores and holds the job, as far as that was asked for.
    fn keep_evidence(&mut self, vigil: &mut Vigil, culprits: &RankSet) -> Result<()> {
        if !vigil.plan.saves_cores && vigil.plan.hold.is_none() || self.live_job().is_none() {
            return Ok(());
        }
        self.stop_all()?;
        if vigil.plan.saves_cores {
            let (answers, _) = self.ask(&RankSet::all(), None, protocol::Query::Where)?;
            let others = self
                .spots(&answers, &RankSet::all().without(culprits))
                .into_iter()
                .filter_map(|spot| spot.ranks.first());
            let saved = self.save_cores(&culprits.union(&others.collect()), None);
            saved.unwrap_or_else(|error| self.note(format!("no cores were saved: {error:#}")));
        }
        let Some(hold) = vigil.plan.hold.filter(|_| !vigil.is_terminating) else { return Ok(()) };
        let (minutes, host) = (hold.as_secs_f64() / 60.0, job::host_name());
        let anywhere = std::env::var("SLURM_JOB_ID")
            .map(|id| format!("run: pardb attach --job {id}; or "))
            .unwrap_or_default();
        self.note(format!(
            "the job is held for {minutes} min; {anywhere}on {host}, run: pardb attach {}",
            std::process::id()
        ));
        let limit = Instant::now() + hold;
        // Somebody who has attached may stay longer.
        while self.job.as_ref().is_some_and(|job| !job.is_over() && (job.has_guest || Instant::now() < limit))
        {
            self.receive(Some(Instant::now() + PULSE_INTERVAL))?;
            if self.signals.iter().flatten().any(|signal| signal.asks_to_end()) {
                break;
            }
        }
        self.signals = Some(Vec::new());
        Ok(())
    }

    /// Whether ranks are left, all of them have waited in MPI since the failure, and no data moves.
    fn are_survivors_stuck(&mut self) -> Result<bool> {
        let pulses = self.pulses()?;
        let is_stuck =
            |rank| pulses.get(&rank).is_some_and(|pulse| pulse.is_waiting && pulse.still_for >= GRACE);
        let job = self.job()?;
        let survivors = job.alive();
        // A rank that pardb does not see may be working.
        let has_unseen_ranks = job.traced().union(&job.exited_unobserved()) != job.all();
        if survivors.is_empty() || has_unseen_ranks || !survivors.iter().all(is_stuck) {
            return Ok(false);
        }
        self.is_data_at_rest()
    }

    /// Waits until the job ends, or its script starts the next one.
    fn wait_after_failure(&mut self, vigil: &mut Vigil, step_count: u32) -> Result<()> {
        let mut next_check = Instant::now() + GRACE;
        while self.is_job_alive() && self.job()?.step_count == step_count {
            if self.deadline.take_if(|deadline| Instant::now() >= *deadline).is_some() {
                return self.end_for_timeout(vigil);
            }
            if !vigil.is_terminating && Instant::now() >= next_check {
                next_check = Instant::now() + PULSE_INTERVAL;
                if self.are_survivors_stuck()? {
                    return self.kill_job();
                }
            }
            self.receive(Some(Instant::now() + PULSE_INTERVAL))?;
            self.pass_signals(vigil)?;
        }
        Ok(())
    }

    fn kill_job(&mut self) -> Result<()> {
        self.end_job()?;
        // A job that has not finished must not pass for a success.
        if self.job_status == 0 {
            self.job_status = HUNG_STATUS;
        }
        self.note("the job has been ended");
        Ok(())
    }
}
