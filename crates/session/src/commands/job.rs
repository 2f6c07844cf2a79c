//! Starting a job, joining one, and leaving it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use logging::LogError;
use protocol::{InputSource, Launch, Location, Redirect, Request};
use ranks::RankSet;

use super::resume::split_background;
use super::{Call, typed_path};
use crate::job_state::JobState;
use crate::output::OutputLog;
use crate::session::NOT_RUNNING;
use crate::waiting::Patience;
use crate::{Report, Session};

/// What `run` remembers from one run to the next.
pub struct LaunchSettings {
    /// As typed, with redirections. Absent while those of the line stand.
    pub arguments: Option<String>,
    pub environment: Vec<(String, Option<String>)>,
    inherits_input: bool,
    pub inherits_output: bool,
    pub records: bool,
    pub debugs_kernels: bool,
}

impl LaunchSettings {
    pub fn new(inherits_input: bool, records: bool, debugs_kernels: bool) -> Self {
        Self {
            arguments: None,
            environment: Vec::new(),
            inherits_input,
            inherits_output: false,
            records,
            debugs_kernels,
        }
    }
}

/// Takes the redirections out of the text after `run`, and gives the remaining words.
fn read_arguments(text: &str, launch: &mut Launch) -> Result<Vec<String>> {
    // A sign inside quotes is an argument like any other, so the words are split twice: with and without them.
    let words = shell_words::split(text).map_err(|error| anyhow!("cannot read the arguments: {error}"))?;
    let masked = shell_words::split(&mask_quoted(text)).unwrap_or_default();
    let (mut plain, mut words) = (Vec::new(), words.into_iter().zip(masked));
    while let Some((word, masked)) = words.next() {
        let Some(sign) =
            ["2>&1", "2>>", "2>", ">>", ">", "<"].into_iter().find(|sign| masked.starts_with(sign))
        else {
            plain.push(word);
            continue;
        };
        if sign == "2>&1" {
            launch.stderr = launch.stdout.clone();
            continue;
        }
        let name = Some(word[sign.len()..].to_owned())
            .filter(|name| !name.is_empty())
            .or_else(|| Some(words.next()?.0));
        let path = typed_path(&shell_words::quote(&name.with_context(|| format!("`{sign}` needs a file"))?));
        match sign {
            "<" => launch.input = InputSource::File(path),
            ">" | ">>" => launch.stdout = Some(Redirect { path, append: sign == ">>" }),
            _ => launch.stderr = Some(Redirect { path, append: sign == "2>>" }),
        }
    }
    Ok(plain)
}

fn mask_quoted(text: &str) -> String {
    let (mut quote, mut escaped) = (None, false);
    let mask = |character: char| {
        let is_literal = std::mem::take(&mut escaped);
        match character {
            '<' | '>' if is_literal || quote.is_some() => return '_',
            _ if is_literal => {}
            '\\' if quote != Some('\'') => escaped = true,
            '"' | '\'' if quote.is_none() => quote = Some(character),
            _ if quote == Some(character) => quote = None,
            _ => {}
        }
        character
    };
    text.chars().map(mask).collect()
}

impl Session {
    /// Asks, on a terminal, before something ends a live job.
    fn may_end_job(&mut self, question: &str) -> bool {
        let is_alive = self.job.as_ref().is_some_and(|job| !job.is_over());
        !is_alive || self.confirm(question)
    }

    pub(super) fn run(&mut self, call: Call) -> Result<()> {
        let (arguments, in_background) = split_background(call.arguments);
        if !self.launch_job(arguments, None)? || in_background {
            return Ok(());
        }
        self.await_first_stop()
    }

    pub(super) fn start(&mut self, call: Call) -> Result<()> {
        let (arguments, in_background) = split_background(call.arguments);
        if self.launch_job(arguments, Some(Location::Main))? && !in_background {
            self.await_first_stop()
        } else {
            Ok(())
        }
    }

    fn await_first_stop(&mut self) -> Result<()> {
        self.wait_and_report(&RankSet::all(), Patience::Command)?;
        let Some(all) = self.job.as_ref().filter(|job| job.size.is_some()).map(JobState::all) else {
            return Ok(());
        };
        if !self.focus.overlaps(&all) {
            self.focus = RankSet::all();
            self.note(format!("the job has only {}, so the focus is on all again", all.named()));
        }
        Ok(())
    }

    pub(crate) fn check_wanted_ranks(&self, all: &RankSet) -> Result<()> {
        let under_gpu = self.settings.gpu.iter().map(|choice| ("--gpu-ranks", &choice.ranks));
        for (option, wanted) in under_gpu.chain([("--ranks", &self.wanted_ranks)]) {
            let beyond = wanted.without(all);
            if *wanted != RankSet::all() && !beyond.is_empty() {
                bail!("{option} names {}, but the job has only {}", beyond.named(), all.named());
            }
        }
        Ok(())
    }

    /// Says whether it did launch, which the user may decline.
    pub(crate) fn launch_job(&mut self, arguments: &str, stop_at: Option<Location>) -> Result<bool> {
        if self.settings.is_unattended && self.signals.is_none() {
            bail!("`pardb run` starts the job by itself, after these commands");
        }
        if let Some(stub) = self.remote.extended.clone() {
            return Ok(self.may_end_job("The job is running. End it and start again?")
                && self.run_remotely(stub, arguments, stop_at).map(|()| true)?);
        }
        let line =
            self.line.clone().context("there is no job to run; start pardb in front of a launcher line")?;
        let mut launch = Launch {
            words: line.words.clone(),
            starters: line.starters.clone(),
            ranks: self.wanted_ranks.clone(),
            programs: line.programs.clone(),
            capture: !line.launcher_handles_output && !self.settings.is_unattended,
            inherits_output: self.launch.inherits_output,
            records: self.launch.records,
            debugs_kernels: self.launch.debugs_kernels,
            input: if self.launch.inherits_input { InputSource::Inherited } else { InputSource::Relayed },
            stdout: None,
            stderr: None,
            // Intel's driver lets kernels be debugged only if it is told at its start.
            environment: (self
                .settings
                .gpu
                .iter()
                .map(|_| ("ZET_ENABLE_PROGRAM_DEBUGGING".into(), Some("1".into()))))
            .chain(self.launch.environment.clone())
            .collect(),
            spans_nodes: line.spans_nodes || self.address.is_some(),
            address: self.address,
            is_contained: line.is_contained,
            has_limitation: line.limitation.is_some(),
            cards: self.remote.cards.clone(),
        };
        let typed = Some(arguments.to_owned())
            .filter(|text| !text.is_empty())
            .or_else(|| self.launch.arguments.clone());
        if let Some(text) = &typed {
            // Redirections alone leave the line's own arguments in place.
            let words = read_arguments(text, &mut launch)?;
            if !words.is_empty() || text.is_empty() {
                launch.words = line.with_arguments(&words)?;
            }
        }
        // The program may have been rebuilt or removed since the last run.
        line.check_programs()?;
        if self.job.as_ref().is_some_and(|job| job.is_launched)
            && !self.may_end_job("The job is running. End it and start again?")
        {
            return Ok(false);
        }
        self.launch.arguments = typed;
        self.drop_job()?;
        self.request(Request::Preview(line.programs))?;
        if let Some(location) = stop_at {
            self.add_breakpoint(location, RankSet::all(), true, None)?;
        }
        let mut job = JobState::new(true, self.wanted_ranks.clone());
        job.is_spread = launch.spans_nodes;
        self.begin_job(job);
        if let Some(limitation) = line.limitation {
            self.note(limitation);
        }
        self.request(Request::Launch(Box::new(launch))).inspect_err(|_| self.job = None)?;
        Ok(true)
    }

    pub(super) fn begin_job(&mut self, job: JobState) {
        self.restore_focus();
        self.show_output(true);
        self.told_findings.retain(|(code, _)| code == "no-line-table");
        self.sources.forget();
        (self.job, self.job_status, self.output) = (Some(job), 0, OutputLog::default());
    }

    /// Launchers tell in their own words that they cannot run the starter, but all name its path.
    pub(crate) fn heed_launcher(&mut self, said: &[u8]) {
        let (Some(job), Some(line)) = (&mut self.job, &self.line) else { return };
        let is_starting = line.spans_nodes && (job.started.is_empty() || job.all() != job.started);
        let path = self.agent_command.get_program().to_string_lossy();
        // A verbose one names it too.
        let said = String::from_utf8_lossy(said);
        let has_failed = || {
            ["No such file", "not found", "denied", "unable to", "could not"]
                .iter()
                .any(|words| said.contains(words))
        };
        job.lacks_pardb |= is_starting && said.contains(&*path) && has_failed();
    }

    fn need_of_pardb(&self) -> String {
        format!("pardb must be at {} on every node", self.agent_command.get_program().display())
    }

    /// For a job of which some ranks have never come.
    pub(crate) fn hint_at_missing_pardb(&self) -> Option<String> {
        let job = self.job.as_ref().filter(|_| self.line.as_ref().is_some_and(|line| line.spans_nodes))?;
        (job.started.is_empty() || job.all() != job.started)
            .then(|| format!("unless another reason is given above, it is that {}", self.need_of_pardb()))
    }

    pub(crate) fn give_up_launch(&mut self) -> Result<()> {
        self.end_job()?;
        bail!(
            "{}, and the launcher has not found it on the one that it names. Install it in a shared folder, or start the job \
             without pardb and use `pardb attach`, which brings pardb along",
            self.need_of_pardb()
        )
    }

    pub(super) fn detach(&mut self, call: Call) -> Result<()> {
        call.expect_no_arguments()?;
        let ranks = call.prefix_or_all();
        self.live_job().context(NOT_RUNNING)?;
        let released = self.release(&ranks)?;
        self.say(Report::Note(released, "detached".into()));
        Ok(())
    }

    pub(crate) fn release(&mut self, ranks: &RankSet) -> Result<RankSet> {
        match self.own_agent {
            Some(_) if *ranks != RankSet::all() => {
                bail!("the ranks stay with `pardb run`, so `detach` takes no prefix here")
            }
            Some(_) => self.leave_as_guest(),
            None => drop(self.request(Request::Detach(ranks.clone()))?),
        }
        let job = self.job.as_mut().context(NOT_RUNNING)?;
        let released = job.alive().union(&job.unstarted()).intersection(ranks);
        job.stopped.forget(&released);
        for set in [&mut job.running, &mut job.untold, &mut job.wanted] {
            set.remove(&released);
        }
        job.detached.add(&released);
        if !job.is_launched && job.is_over() {
            self.request(Request::Dismiss)?;
        }
        Ok(released)
    }

    pub(super) fn kill(&mut self, call: Call) -> Result<()> {
        call.expect_no_arguments()?;
        if call.has_prefix {
            bail!("`kill` ends the whole job, so it takes no rank prefix");
        }
        self.job.as_ref().filter(|job| !job.is_over() && !job.is_core).context(NOT_RUNNING)?;
        if self.may_end_job("End the job?") {
            self.end_job()?;
            self.note("the job was ended");
        }
        Ok(())
    }

    pub(crate) fn end_job(&mut self) -> Result<()> {
        self.job_status = self.job.as_ref().map_or(0, |job| job.status(true));
        self.request(Request::Kill)?;
        self.leave_as_guest();
        self.job = None;
        Ok(())
    }

    /// Ends a launched job, and lets an attached one go.
    pub(super) fn drop_job(&mut self) -> Result<()> {
        self.forget_transient_watchpoints()?;
        match &self.job {
            Some(job) if job.is_launched => self.end_job(),
            Some(job) => {
                self.job_status = job.status(job.is_remote && !job.failed().is_empty());
                if self.own_agent.is_none() {
                    self.request(Request::Disconnect)?;
                }
                self.release(&RankSet::all()).map(|_| self.job = None)
            }
            None => Ok(()),
        }
    }

    pub(super) fn quit(&mut self, call: Call) -> Result<()> {
        call.expect_no_arguments()?;
        let would_end = self.job.as_ref().is_some_and(|job| job.is_launched && !job.is_free());
        self.wants_to_quit = !would_end || self.may_end_job("The job is running. End it and quit?");
        Ok(())
    }

    /// As Ctrl-C does, it keeps [`Session::finish`] from waiting for a detached job.
    pub fn leave_free_job_running(&mut self) {
        self.is_interrupted = self.job.as_ref().is_some_and(JobState::is_free);
    }

    pub(crate) fn leave_job(&mut self) -> Result<()> {
        if !self.job.as_ref().is_some_and(JobState::is_free) {
            return self.drop_job();
        }
        if self.console.is_terminal() {
            self.note("waiting for the detached job to finish; Ctrl-C leaves it running");
        }
        if !self.launch.inherits_input {
            self.request(Request::Input(None)).log_error("close the job's input");
        }
        while self.job.as_ref().is_some_and(JobState::is_free) {
            if self.must_interrupt() {
                return Ok(());
            }
            self.receive(Some(Instant::now() + Duration::from_millis(250)))?;
        }
        self.report_last_news()?;
        self.drop_job()
    }

    pub(super) fn input(&mut self, call: Call) -> Result<()> {
        let text =
            Some(call.arguments).filter(|text| !text.is_empty()).map(|text| format!("{text}\n").into_bytes());
        self.job.as_mut().context(NOT_RUNNING)?.wants_input = false;
        self.request(Request::Input(text)).map(drop)
    }
}
