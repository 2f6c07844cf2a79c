//! The state of a session, and its exchanges with the agent.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use crossbeam_channel::{Receiver, at, never, select_biased};
use job::JobLine;
use protocol::{Answer, Ending, Event, Finding, Message, Query, Reason, Request, Settings, Signal};
use ranks::{Groups, RankSet};

use crate::agent_link::{AGENT_LOST, AgentLink};
use crate::commands::{BreakpointTable, Habits, LaunchSettings, RemoteSettings};
use crate::job_state::JobState;
use crate::output::OutputLog;
use crate::sources::Sources;
use crate::{Caveats, Console, Report};

pub const NOT_RUNNING: &str = "the job is not running";

/// The exit status for a timeout or a deadlock.
pub const HUNG_STATUS: i32 = 124;

/// For so long, a reply or a script's next line is waited for alone. Waiting for several things takes another thread, and
/// waking that costs more than a simple command does.
const MOMENT: Duration = Duration::from_millis(2);

pub struct Options {
    /// How to start an agent.
    pub agent: Command,
    /// The ranks to trace.
    pub ranks: RankSet,
    /// After this long, the job is interrupted.
    pub timeout: Option<Duration>,
    /// Standard input brings no commands, so a job may have it.
    pub job_inherits_input: bool,
    /// The signals that pardb gets: Ctrl-C, and under `pardb run` those that it passes on.
    pub interrupts: Receiver<Signal>,
    pub passes_signals: bool,
    /// The job's signals are no stops.
    pub is_unattended: bool,
    /// Whether a launched job gets the recorder.
    pub records: bool,
    pub debugs_kernels: bool,
    /// Whether the console writes a page, for which more is collected.
    pub writes_page: bool,
    /// Where other nodes are to find this one.
    pub address: Option<SocketAddr>,
    pub gpu: Option<protocol::GpuChoice>,
    pub log: Option<protocol::LogSettings>,
}

pub struct Session {
    pub(crate) console: Box<dyn Console>,
    /// The reports of a command that a view runs for itself.
    pub(crate) captured: Option<Vec<Report>>,
    pub(crate) agent: AgentLink,
    pub(crate) agent_command: Command,
    pub(crate) address: Option<SocketAddr>,
    /// This session's own agent, while `agent` is that of a job which it has joined.
    pub(crate) own_agent: Option<AgentLink>,
    pub(crate) interrupts: Receiver<Signal>,
    /// Under `pardb run`, the signals that are still to be passed on.
    pub(crate) signals: Option<Vec<Signal>>,
    pub(crate) writes_page: bool,
    /// The codes and subjects of what has been said unasked.
    pub(crate) told_findings: BTreeSet<(String, String)>,
    /// While `doctor` works, what would otherwise be said unasked.
    pub(crate) gathered_findings: Option<Groups<Finding>>,
    /// `doctor` has found an error.
    pub(crate) is_unwell: bool,
    pub(crate) wanted_ranks: RankSet,
    pub(crate) line: Option<JobLine>,
    pub(crate) launch: LaunchSettings,
    pub(crate) remote: RemoteSettings,
    pub(crate) job: Option<JobState>,
    pub(crate) focus: RankSet,
    /// The user's own focus, while a failure has moved it.
    pub(crate) former_focus: Option<RankSet>,
    /// Under `pardb run`, how long a job may make no progress before that is reported.
    pub(crate) stall_limit: Duration,
    pub(crate) settings: Settings,
    pub(crate) settle: Duration,
    pub(crate) breakpoints: BreakpointTable,
    pub(crate) habits: Habits,
    pub(crate) output: OutputLog,
    pub(crate) sources: Sources,
    pub(crate) deadline: Option<Instant>,
    /// A Ctrl-C that has not been acted on.
    pub(crate) is_interrupted: bool,
    /// The prompt is showing.
    is_idle: bool,
    /// The time ran out, or a deadlock was proved.
    pub(crate) has_hung: bool,
    pub(crate) has_failed: bool,
    pub(crate) wants_to_quit: bool,
    /// The status of a job that is gone.
    pub(crate) job_status: i32,
    /// Under `pardb run`, the signal that the launcher has died of, if its status is to be pardb's.
    pub(crate) job_signal: Option<Signal>,
}

impl Session {
    pub fn new(console: Box<dyn Console>, mut options: Options) -> Result<Self> {
        let mut session = Self {
            console,
            captured: None,
            own_agent: None,
            signals: options.passes_signals.then(Vec::new),
            writes_page: options.writes_page,
            former_focus: None,
            told_findings: BTreeSet::new(),
            gathered_findings: None,
            is_unwell: false,
            stall_limit: Duration::from_secs(300),
            agent: AgentLink::start(&mut options.agent)?,
            agent_command: options.agent,
            address: options.address,
            interrupts: options.interrupts,
            wanted_ranks: options.ranks,
            line: None,
            launch: LaunchSettings::new(options.job_inherits_input, options.records, options.debugs_kernels),
            remote: RemoteSettings::default(),
            job: None,
            focus: RankSet::all(),
            settings: Settings {
                is_unattended: options.is_unattended,
                gpu: options.gpu,
                log: options.log,
                ..Settings::default()
            },
            settle: Duration::from_secs(2),
            breakpoints: BreakpointTable::default(),
            habits: Habits::default(),
            output: OutputLog::default(),
            sources: Sources::default(),
            deadline: options.timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
            is_interrupted: false,
            is_idle: false,
            has_hung: false,
            has_failed: false,
            wants_to_quit: false,
            job_status: 0,
            job_signal: None,
        };
        if session.settings != Settings::default() {
            session.send_settings()?;
        }
        Ok(session)
    }

    /// Takes the line that `run` will start. `program` is the ranks' program, if the user named it.
    pub fn load(&mut self, words: &[OsString], program: Option<PathBuf>) -> Result<()> {
        let parse = if self.signals.is_some() { JobLine::parse_unattended } else { JobLine::parse };
        let line = parse(words, program.as_deref())?;
        self.request(Request::Preview(line.programs.clone()))?;
        self.line = Some(line);
        // That is how GDB opens a core.
        if let [_, file] = words
            && job::is_core(file.as_ref())
        {
            self.note(format!(
                "{} is taken as the program's argument; `pardb core` opens cores",
                file.display()
            ));
        }
        Ok(())
    }

    /// For a session that begins with nothing to debug.
    pub fn introduce(&mut self) {
        if self.console.is_terminal() {
            self.note("there is no job yet: use `file`, `attach` or `target`, or start pardb in front of a launcher line such as `mpirun -n 4 ./app`");
        }
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    pub fn get_job_signal(&self) -> Option<Signal> {
        self.job_signal
    }

    pub fn wants_to_quit(&self) -> bool {
        self.wants_to_quit
    }

    /// As `(pardb 0-63, 2 running)`.
    fn prompt(&self) -> String {
        if self.breakpoints.actions.is_recording() {
            return "> ".into();
        }
        let Some(job) = self.live_job() else { return "(pardb) ".into() };
        let focus = self.focus.intersection(&job.traced()).brief();
        let focus = if focus.len() > 40 {
            format!("{} ranks", self.focus.intersection(&job.traced()).len())
        } else {
            focus
        };
        let running = job.running.union(&job.untold).without(&job.lost()).len();
        format!(
            "(pardb {focus}{}) ",
            if running > 0 { format!(", {running} running") } else { String::new() }
        )
    }

    /// The job, if any rank of it is in pardb's hands as far as the user knows.
    pub(crate) fn live_job(&self) -> Option<&JobState> {
        self.job.as_ref().filter(|job| !job.alive().is_empty() || !job.untold.is_empty())
    }

    pub(crate) fn say(&mut self, report: Report) {
        if let Some(captured) =
            self.captured.as_mut().filter(|_| !matches!(report, Report::Stop(_) | Report::Diagnosis(_)))
        {
            return captured.push(report);
        }
        self.show_output(true);
        if self.is_idle {
            self.console.prompt(&self.prompt());
        }
        self.console.report(report);
    }

    pub(crate) fn note(&mut self, text: impl Into<String>) {
        self.say(Report::Note(RankSet::default(), text.into()));
    }

    /// Reports a failure, which also decides the exit status.
    pub fn fail(&mut self, error: &anyhow::Error) {
        tracing::info!("a command has failed: {error:#}");
        self.has_failed = true;
        self.say(Report::Error(format!("{error:#}")));
    }

    pub(crate) fn show_output(&mut self, all: bool) {
        let lines = self.output.take(all);
        if !lines.is_empty() {
            self.console.report(Report::Output(lines));
        }
    }

    pub(crate) fn request(&mut self, request: Request) -> Result<Groups<Answer>> {
        self.agent.send(&request).or_else(|_| self.lose_agent())?;
        loop {
            let was_interrupted = self.is_interrupted;
            if let Some(reply) = self.receive(None)? {
                return reply.map_err(|error| anyhow!(error));
            }
            if self.is_interrupted && !was_interrupted {
                self.agent.send(&Request::Cancel)?;
            }
        }
    }

    /// Waits for one thing to happen, but not past `until`. A reply is handed back, and all else is dealt with.
    pub(crate) fn receive(
        &mut self,
        until: Option<Instant>,
    ) -> Result<Option<Result<Groups<Answer>, protocol::Error>>> {
        self.console.follow(&|| crate::Overview::of(self.job.as_ref(), &self.focus));
        let due = [until, self.output.due()].into_iter().flatten().min();
        let patience = due.map_or(MOMENT, |due| due.saturating_duration_since(Instant::now()).min(MOMENT));
        if self.interrupts.is_empty() && self.agent.is_ready(patience) {
            match self.agent.read() {
                Ok(Some(Message::Reply(reply))) => return Ok(Some(reply)),
                Ok(Some(Message::Event(event))) => {
                    // It is no answer to a view's own command.
                    let captured = self.captured.take();
                    self.handle(event);
                    self.captured = captured;
                }
                Ok(None) => {}
                Err(error) if error.kind() == std::io::ErrorKind::Unsupported => {
                    return self.lose_agent().or(Err(error.into()));
                }
                Err(_) => return self.lose_agent(),
            }
        } else {
            self.sleep_until(due);
        }
        if self.output.due().is_some_and(|due| due <= Instant::now()) {
            self.show_output(false);
        }
        Ok(None)
    }

    /// A signal or the agent ends it sooner.
    fn sleep_until(&mut self, due: Option<Instant>) {
        let (bell, timer) = (self.agent.bell(), due.map_or_else(never, at));
        select_biased! {
            recv(self.interrupts) -> signal => match (signal, &mut self.signals) {
                // A closed channel is always ready, and would starve the others.
                (Err(_), _) => self.interrupts = never(),
                (Ok(signal), Some(signals)) => signals.push(signal),
                (Ok(_), None) => self.is_interrupted = true,
            },
            recv(bell) -> _ => {}
            recv(timer) -> _ => {}
        }
    }

    fn lose_agent<T>(&mut self) -> Result<T> {
        self.job = None;
        match self.own_agent {
            Some(_) => {
                self.leave_as_guest();
                bail!("the `pardb run` of this job has ended")
            }
            None if self.signals.is_some() => bail!("pardb's agent has died; the job runs on without it"),
            None => bail!(AGENT_LOST),
        }
    }

    fn handle(&mut self, event: Event) {
        let job = match (&mut self.job, &event) {
            (_, Event::Progress(text)) => return self.console.progress(text.as_deref()),
            (None, Event::Note(ranks, text)) => return self.say(Report::Note(ranks.clone(), text.clone())),
            (None, _) => return,
            (Some(job), _) => job,
        };
        match event {
            Event::Progress(_) => {}
            Event::Findings(_) if job.has_guest => {}
            Event::Findings(findings) => self.tell_findings(findings),
            Event::Failure(ranks, text) if self.gathered_findings.is_some() => {
                self.tell_findings([(ranks, crate::commands::refusal(text))].into_iter().collect())
            }
            Event::Started { ranks, size, traced } => {
                let (known, back) = (job.all().len(), job.lost().intersection(&ranks).without(&job.untold));
                // Until it starts a launcher, a job script is the only rank.
                let may_be_script = job.step_count == 0
                    && self
                        .line
                        .as_ref()
                        .is_some_and(|line| line.starters == [0] && line.programs.is_empty());
                let first_size = size.filter(|_| job.is_launched && job.size.is_none() && !may_be_script);
                job.note_start(&ranks, size, traced);
                let count = job.all().len();
                if count != known {
                    self.console.report(Report::Size(count as u32));
                }
                if !back.is_empty() {
                    self.say(Report::Note(back, "within reach again".into()));
                }
                if let Some(Err(error)) =
                    first_size.map(|size| self.check_wanted_ranks(&RankSet::below(size)))
                {
                    self.handle(Event::Failure(RankSet::default(), error.into()));
                }
            }
            Event::StepStarted { spans_nodes } => {
                job.begin_step(spans_nodes);
                self.restore_focus();
            }
            Event::WorldRank { .. } | Event::Log(_) => {}
            Event::LastHits(hits) => job.last_hits.merge(hits),
            Event::Stopped(stops) => job.note_stops(stops),
            Event::Output { rank, stream, bytes } => {
                self.output.add(rank, stream, &bytes);
                if rank.is_none() {
                    self.heed_launcher(&bytes);
                }
            }
            Event::Resumed(ranks) => job.note_resumed(&ranks),
            Event::Guest(is_there) => {
                job.has_guest = is_there;
                job.had_guest = true;
            }
            Event::InputWanted(wanted) => job.wants_input = wanted,
            Event::JobEnded(ending) => {
                job.ending = Some(ending);
                // Another front end may have killed it.
                let killed = [(job.alive(), Reason::Ended(Ending::Killed(Signal::KILL)))];
                job.note_stops(killed.into_iter().collect());
            }
            Event::Note(..) | Event::Failure(..) if job.has_guest => {}
            Event::Note(ranks, text) => self.say(Report::Note(ranks, text)),
            // The job's own status must come through.
            Event::Failure(ranks, text) if self.signals.is_some() => {
                self.say(Report::Note(ranks, text.message))
            }
            Event::Failure(ranks, text) if ranks.is_empty() => self.fail(&anyhow!(text)),
            Event::Failure(ranks, text) => self.fail(&anyhow!("{}: {text}", ranks.named())),
        }
    }

    /// Shows the prompt, and what the job does while the user thinks, until `input` brings something or ends.
    pub fn idle<T>(&mut self, input: &Receiver<T>) -> Option<T> {
        self.console.prompt(&self.prompt());
        self.is_idle = true;
        let item = self.await_input(input);
        self.is_idle = false;
        item
    }

    /// Ctrl-C at the prompt.
    pub fn interrupt_all(&mut self) {
        self.is_interrupted = true;
        self.report_news().unwrap_or_else(|error| self.fail(&error));
    }

    fn await_input<T>(&mut self, input: &Receiver<T>) -> Option<T> {
        loop {
            // A script's next command goes first, so that what it sees does not depend on timing.
            match input.try_recv() {
                Ok(item) => return Some(item),
                Err(error) if error.is_disconnected() => return None,
                Err(_) => {}
            }
            if let Err(error) = self.report_news() {
                self.fail(&error);
            }
            if self.job.is_none() || !self.agent.is_ready(Duration::ZERO) {
                let is_quiet =
                    self.job.as_ref().is_none_or(|job| job.running.is_empty() && job.unstarted().is_empty());
                if is_quiet && let Ok(item) = input.recv_timeout(MOMENT) {
                    return Some(item);
                } else if self.wakes_for_input(input) {
                    continue;
                }
            }
            if let Err(error) = self.receive(Some(Instant::now())) {
                self.fail(&error);
            }
        }
    }

    /// Sleeps until there is input or anything else to do.
    fn wakes_for_input<T>(&self, input: &Receiver<T>) -> bool {
        let bell = self.job.as_ref().map_or_else(never, |_| self.agent.bell());
        let mut ready = crossbeam_channel::Select::new();
        let input_index = ready.recv(input);
        ready.recv(&self.interrupts);
        ready.recv(&bell);
        let due = [self.output.due(), self.passing_due(), self.deadline, self.news_due()];
        match due.into_iter().flatten().min() {
            Some(due) => ready.ready_deadline(due) == Ok(input_index),
            None => ready.ready() == input_index,
        }
    }

    /// The ranks of `ranks` that a command is about: those that were named, or else those that are traced.
    pub(crate) fn addressed(&self, ranks: &RankSet) -> Result<RankSet> {
        let job = self.live_job().context(NOT_RUNNING)?;
        Ok(if *ranks == RankSet::all() { job.traced() } else { ranks.intersection(&job.all()) })
    }

    /// Puts a query to ranks, and sorts their errors and marks out of the answers.
    pub(crate) fn ask(
        &mut self,
        ranks: &RankSet,
        thread: Option<u32>,
        query: Query,
    ) -> Result<(Groups<Answer>, Caveats)> {
        let ranks = self.addressed(ranks)?;
        let answers = self.request(Request::Ask { ranks: ranks.clone(), thread, query })?;
        let (answers, mut caveats) = sort_out(answers);
        if let Some(job) = &self.job {
            let excuses = job.excuses(&ranks.without(&job.alive()).without(&answers.ranks()));
            caveats.errors.merge(excuses.select(|excuse| Some(excuse.as_str().into())));
        }
        Ok((answers, caveats))
    }

    /// As [`Session::ask`], but while nothing runs the programs' files answer.
    pub(crate) fn ask_or_preview(
        &mut self,
        ranks: &RankSet,
        thread: Option<u32>,
        query: Query,
    ) -> Result<(Groups<Answer>, Caveats)> {
        if self.live_job().is_some() {
            return self.ask(ranks, thread, query);
        }
        let (answers, caveats) = sort_out(self.request(Request::AskPrograms(query))?);
        Ok((answers, Caveats { from_file: true, ..caveats }))
    }

    /// A command that no rank could answer has failed. If all say the same, that is its error.
    pub(crate) fn require_answers(
        &mut self,
        (answers, caveats): (Groups<Answer>, Caveats),
    ) -> Result<(Groups<Answer>, Caveats)> {
        if answers.is_empty() {
            match caveats.errors.by_rank()[..] {
                [] => bail!(NOT_RUNNING),
                [(ranks, error)]
                    if self.job.as_ref().is_some_and(|job| {
                        !caveats.from_file && (*ranks != job.traced() || *ranks != job.all())
                    }) =>
                {
                    bail!("{}: {error}", ranks.named())
                }
                [(_, error)] => bail!("{error}"),
                _ => self.has_failed = true,
            }
        }
        Ok((answers, caveats))
    }

    /// Leaves the job as `quit` does, and gives pardb's exit status.
    pub fn finish(mut self) -> i32 {
        if self.breakpoints.actions.is_recording() {
            self.fail(&anyhow!("`commands` lacks its `end`, so the lines after it have not run"));
        }
        let has_news = self.job.as_ref().is_some_and(|job| job.has_news() || !job.untold.is_empty());
        let has_lost_ranks = self.job.as_ref().is_some_and(|job| !job.lost().is_empty());
        let outcome = if has_news { self.report_stop(false) } else { Ok(()) }.and_then(|()| self.leave_job());
        if let Err(error) = outcome {
            self.fail(&error);
        }
        self.show_output(true);
        self.console.end_line();
        self.agent.close(!self.job.as_ref().is_some_and(JobState::is_free));
        match () {
            () if self.has_failed => 125,
            () if self.has_hung => HUNG_STATUS,
            () if self.is_unwell => 1,
            () if has_lost_ranks && self.job_status == 0 => 125,
            () => self.job_status,
        }
    }
}

pub fn sort_out(answers: Groups<Answer>) -> (Groups<Answer>, Caveats) {
    let (mut proper, mut caveats) = (Groups::default(), Caveats::default());
    for (ranks, answer) in answers {
        match answer {
            Answer::Error(error) => caveats.errors.add(&ranks, error),
            Answer::Running => caveats.running = ranks,
            answer => proper.add(&ranks, answer),
        }
    }
    (proper, caveats)
}
