//! Carries out the front end's requests.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use engine::{Identity, Process, ProgramFile};
use protocol::{Answer, Breakpoint, Debuggee, Event, Node, Query, Reason, Request, Resume, Settings};
use ranks::{Groups, RankSet};

use crate::agent::Agent;
use crate::link::HOST;

/// A fault in reading one rank's data must not cost the user the job.
pub fn ask(
    rank: &mut dyn Debuggee,
    thread: Option<u32>,
    query: &Query,
    is_cancelled: &dyn Fn() -> bool,
) -> Vec<Answer> {
    let asked = catch_unwind(AssertUnwindSafe(|| rank.ask(thread, query, is_cancelled)));
    let answers =
        asked.unwrap_or_else(|_| Err(anyhow!("pardb failed while reading this; the job is unharmed")));
    answers.unwrap_or_else(|error| vec![Answer::Error(error.into())])
}

impl Agent {
    /// Has the branches work on the request while this node does, and merges what comes of it.
    pub fn answer(&mut self, request: Request) -> Result<Groups<Answer>> {
        engine::notice_changed_files();
        let is_for_all = match &request {
            Request::Resume(ranks, how) => return self.resume_everywhere(&request, ranks, how),
            Request::Join { .. } => self.is_guest,
            Request::Attach(_)
            | Request::Snapshot(_)
            | Request::Discover(_)
            | Request::FindHost { .. }
            | Request::Configure(_)
            | Request::SetBreakpoints(_)
            | Request::Interrupt(_)
            | Request::Ask { .. }
            | Request::FindSource { .. }
            | Request::ReadSource { rank: Some(_), .. }
            | Request::Input(_)
            | Request::Detach(_)
            | Request::ExpectCollapse => true,
            _ => false,
        };
        if !is_for_all {
            return self.answer_here(request);
        }
        self.branches.forward(&request, true);
        let own = self.answer_here(request.clone());
        let mut answers = self.gather_replies(&request)?;
        answers.merge(own?);
        Ok(match &request {
            Request::Ask { ranks, .. } => protocol::condense(answers, ranks),
            _ => protocol::condense(answers, &RankSet::all()),
        })
    }

    fn answer_here(&mut self, request: Request) -> Result<Groups<Answer>> {
        let mut answers = Groups::default();
        match request {
            Request::Preview(programs) => {
                self.programs = programs.iter().map(|path| self.preview(path)).collect::<Result<_>>()?
            }
            Request::Launch(launch) => self.launch(*launch).inspect_err(|_| {
                self.disconnect();
                self.dismiss()
            })?,
            Request::Attach(selection) => self.attach(&self.selected(&selection), &mut answers),
            Request::Snapshot(selection) => self.snapshot(&self.selected(&selection), &mut answers),
            Request::OpenCores { program, cores } => self.open_cores(&program, &cores)?,
            Request::Connect(connection) => answers = self.connect(connection)?,
            Request::Add(processes) => self.add_processes(&processes, &mut answers),
            Request::UseFiles(files) => answers = self.use_files(&files),
            Request::Monitor { stub, command } => answers = self.monitor(&stub, &command)?,
            Request::Disconnect => self.disconnect(),
            Request::Join { .. } if self.is_guest => {}
            Request::Join { controls } => self.join(controls)?,
            Request::Summon(summons) => answers = self.summon(summons)?,
            Request::Discover(clue) => answers = self.discover(&clue),
            Request::FindHost { tag, tracers } => {
                self.find_host(tag, &tracers).then(|| answers.insert(0, Answer::Truth(true)));
            }
            Request::Dismiss => {
                self.dismiss();
                self.is_guest = false;
                self.uplink.iter_mut().for_each(|own| own.is_dismissed = true);
            }
            Request::Signal(signal) => self.forward_signal(signal),
            Request::Configure(settings) => self.configure(settings),
            Request::SetBreakpoints(table) => self.set_breakpoints(table),
            Request::Resume(ranks, how) => self.resume(&ranks, &how, &mut answers),
            Request::Interrupt(ranks) => self.interrupt(&ranks),
            Request::Ask { ranks, thread, query } if !query.needs_stillness() => {
                answers = self.ask(&ranks, thread, &query)?
            }
            Request::Ask { ranks, thread, query } => {
                answers = self.while_still(&ranks, |agent| agent.ask(&ranks, thread, &query))?
            }
            Request::AskPrograms(query) => {
                answers = self.ask_programs(&query);
                self.evaluations.extend(matches!(query, Query::Evaluate(_)).then_some(query));
            }
            Request::FindSource { file, places } => answers = self.offer_source(&file, &places),
            Request::ReadSource { rank: None, file, places } => answers = self.find_source(file, places)?,
            Request::ReadSource { rank: Some(rank), file, places } if self.ranks.contains_key(&rank) => {
                answers.insert(0, self.read_source(&file, &places, true)?)
            }
            Request::Input(text) => match self.launched.as_mut().and_then(|job| job.input.as_mut()) {
                Some(input) => input.give(text),
                None if self.uplink.is_some() => {}
                None => bail!("the job's input does not come through pardb"),
            },
            Request::Detach(ranks) => self.detach(&ranks),
            Request::Kill => self.end_job(),
            Request::ExpectCollapse => self.expect_collapse(),
            Request::Renumber(world_ranks) => self.renumber(world_ranks),
            Request::Flush => self.flush(),
            Request::ReadSource { .. } | Request::Cancel | Request::Credit(_) => {}
        }
        Ok(answers)
    }

    pub fn configure(&mut self, settings: Settings) {
        if let Some(log) = settings.log.as_ref().filter(|_| self.log.is_none() && self.guests.asker == HOST)
            && let Err(error) = self.start_log(log)
        {
            self.news.note(&RankSet::default(), false, format!("{error:#}"));
        }
        self.programs.iter_mut().for_each(|program| program.configure(&settings));
        self.command(&RankSet::all(), |rank| rank.configure(&settings));
        self.settings = settings;
    }

    pub fn set_breakpoints(&mut self, table: Vec<Breakpoint>) {
        // An agent that links up meanwhile is to get the new ones.
        self.breakpoints = table.clone();
        self.programs.iter_mut().for_each(|program| program.set_breakpoints(&table));
        self.while_still(&RankSet::all(), |agent| {
            agent.command(&RankSet::all(), |rank| rank.set_breakpoints(&table))
        });
    }

    pub fn preview(&self, path: &Path) -> Result<Process> {
        let identity = Identity { rank: 0, size: None, recall: self.shared_recall.clone() };
        let mut program = Process::new(Box::new(ProgramFile::open(path)?), false, identity, &runtimes::Known);
        program.read_program()?;
        program.configure(&self.settings);
        program.set_breakpoints(&self.breakpoints);
        Ok(program)
    }

    /// With several programs, it is enough that one can answer.
    pub fn ask_programs(&mut self, query: &Query) -> Groups<Answer> {
        let mut all: Vec<_> =
            self.programs.iter_mut().flat_map(|program| ask(program, None, query, &|| false)).collect();
        if all.iter().any(|answer| !matches!(answer, Answer::Error(_))) {
            all.retain(|answer| !matches!(answer, Answer::Error(_)));
        }
        all.into_iter().map(|answer| (RankSet::one(0), answer)).collect()
    }

    fn ask(&mut self, ranks: &RankSet, thread: Option<u32>, query: &Query) -> Result<Groups<Answer>> {
        let mut answers = Groups::default();
        if *query == Query::Node {
            let parent = self.uplink.as_ref().map(|own| own.parent.clone());
            let node = Node { host: job::host_name(), pid: std::process::id(), parent };
            answers.add(&self.present(ranks).into_iter().collect(), Answer::Node(node));
            return Ok(answers);
        }
        let asker = self.asker().cloned();
        let is_cancelled = || asker.as_ref().is_none_or(|link| link.is_cancelled());
        for number in self.present(ranks) {
            if is_cancelled() {
                bail!("interrupted");
            }
            let Some(rank) = self.ranks.get_mut(&number) else { continue };
            let running = (rank.is_running() && query.needs_stillness()).then_some(Answer::Running);
            let has_failed = *query == Query::Where
                && !self.has_cores
                && self.held.of(number).is_some_and(|reason| reason.failure().is_some());
            let host = (has_failed || *query == Query::Process && !self.has_cores)
                .then(|| Answer::Host(self.added.stubs.get(&number).cloned().unwrap_or_else(job::host_name)));
            for mut answer in
                ask(rank.as_mut(), thread, query, &is_cancelled).into_iter().chain(running).chain(host)
            {
                self.watch.complete(number, &mut answer);
                answers.insert(number, answer);
            }
        }
        let killed = Reason::Dying(protocol::Ending::Killed(protocol::Signal::KILL));
        if *query == Query::MemoryUse && self.held.iter().any(|(_, reason)| *reason == killed) {
            self.watch.add_memory_samples(ranks, &mut answers);
        }
        let in_kernels = answers.ranks_where(|answer| matches!(answer, Answer::Task(_)));
        in_kernels.iter().for_each(|rank| self.warn_of_shared_device(rank));
        Ok(answers)
    }

    fn resume_everywhere(
        &mut self,
        request: &Request,
        ranks: &RankSet,
        how: &Resume,
    ) -> Result<Groups<Answer>> {
        let is_fatal = |reason: &Reason| {
            matches!(reason, Reason::Abort(_) | Reason::MpiError(_) | Reason::Dying(_))
                || self.settings.is_unattended && reason.failure().is_some()
        };
        let before = self.held.within(&ranks.intersection(&self.alive()));
        if *how == Resume::Continue
            && self.uplink.is_none()
            && !self.is_guest
            && !before.ranks_where(is_fatal).is_empty()
        {
            self.announce_collapse();
        }
        self.news.expected = before.ranks();
        // After a call, a rank is held for what it was before.
        if *how != Resume::Call {
            self.held.forget(&self.news.expected);
        }
        self.tell_others(Event::Resumed(before.ranks()));
        self.branches.forward(request, true);
        let own = self.answer_here(request.clone());
        let mut refusals = self.gather_replies(request)?;
        refusals.merge(own?);
        let still_held = before.within(&refusals.ranks().intersection(&self.news.expected));
        if !still_held.is_empty() {
            self.news.expected.remove(&still_held.ranks());
            self.held.merge(still_held.clone());
            self.tell_others(Event::Stopped(still_held));
        }
        Ok(refusals)
    }

    fn resume(&mut self, ranks: &RankSet, how: &Resume, answers: &mut Groups<Answer>) {
        self.launched.iter_mut().for_each(|job| job.plan.held_at_start.remove(ranks));
        // All are made ready first, since the ones that run take the processors from the agent.
        for (&number, rank) in
            self.ranks.iter_mut().filter(|(number, rank)| ranks.contains(**number) && !rank.is_running())
        {
            rank.resume(how).unwrap_or_else(|error| answers.insert(number, Answer::Error(error.into())));
        }
        self.command(ranks, |_| {});
    }
}
