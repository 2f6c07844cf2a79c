//! Ranks that are added to a job: those behind remote stubs, and further processes of this machine.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use engine::Process;
use protocol::{Answer, Connection, Debuggee, Event, FileChoice, ProcessChoice, RankProcess, Reason, Stream};
use ranks::{Groups, Rank, RankSet};
use target::remote::{FileSources, Remote};

use crate::agent::Agent;
use crate::cards::Watchers;
use crate::dial::{Dialled, Dialler};

#[derive(Default)]
pub struct Added {
    /// Also those that could not be reached, or have gone.
    pub ranks: RankSet,
    /// The stub of each that has one.
    pub stubs: BTreeMap<Rank, String>,
    /// pardb has had these started, so they end with the session.
    ours: RankSet,
    /// A stub that waits to be given a process.
    idle: Option<Dialled>,
    pub watchers: Option<Watchers>,
}

/// A process behind a stub, which is stopped.
pub struct Reached {
    pub remote: Remote,
    pub stub: String,
    /// Where the stub writes what the process does.
    pub output: Option<OwnedFd>,
    pub is_ours: bool,
}

enum Outcome {
    Reached(Vec<Result<Reached>>),
    Idle(Box<Dialled>),
}

/// Whether the pattern matches the last part of a path.
pub fn has_name(pattern: &str, path: &str) -> bool {
    [path, protocol::base_name(path)].iter().any(|name| wildmatch::WildMatch::new(pattern).matches(name))
}

impl Dialled {
    /// The pids of the processes with such a name, among those that are `wanted`.
    pub fn matching(
        &mut self,
        pattern: &str,
        wanted: impl FnMut(&(u32, String)) -> bool,
    ) -> Result<Vec<u32>> {
        let pids = Vec::from_iter(self.stub.processes()?.into_iter().filter(wanted).map(|own| own.0));
        let named = pids.iter().zip(self.stub.first_words(&pids)?);
        Ok(named.filter(|(_, word)| !word.is_empty() && has_name(pattern, word)).map(|own| *own.0).collect())
    }

    pub fn reach(self, process: &ProcessChoice, files: &FileSources) -> Result<Reached> {
        let Self { stub, name, errors } = self;
        let remote = match process {
            ProcessChoice::Pid(pid) => stub.attach(*pid, files.clone()),
            ProcessChoice::Start(words) => stub.start(words, files.clone()),
            _ => stub.take(files.clone()),
        };
        let said = crate::dial::last_words(errors.as_ref(), remote.is_err());
        let remote = remote.map_err(|error| anyhow::anyhow!("{error:#}{said}"))?;
        let is_started = matches!(process, ProcessChoice::Start(_));
        let is_ours = is_started || name.starts_with('|') && remote.was_started_by_stub();
        Ok(Reached { remote, stub: name, output: errors, is_ours })
    }
}

fn reach(
    dialler: Dialler,
    name: &str,
    idle: Option<Dialled>,
    process: &ProcessChoice,
    files: &FileSources,
) -> Result<Outcome> {
    let dial = || dialler.dial(name, !matches!(process, ProcessChoice::Present));
    let mut first = idle.map_or_else(dial, Ok)?;
    let pattern = match process {
        ProcessChoice::PresentIfAny if !first.stub.has_process() => return Ok(Outcome::Idle(first.into())),
        ProcessChoice::Name(pattern) if !first.stub.has_process() => pattern,
        _ => return Ok(Outcome::Reached(vec![first.reach(process, files)])),
    };
    let mut pids = first.matching(pattern, |_| true)?;
    // Somebody else's process of that name is meant only if there is no other.
    let own: Vec<_> = pids.iter().copied().filter(|&pid| first.stub.is_own(pid)).collect();
    if !own.is_empty() {
        pids = own;
    }
    ensure!(!pids.is_empty(), "no process there is named {pattern}");
    ensure!(
        pids.len() == 1 || first.errors.is_some(),
        "processes {pids:?} are named {pattern}, and this stub takes one; use ssh:HOST"
    );
    let links = [Ok(first)].into_iter().chain(std::iter::repeat_with(dial));
    Ok(Outcome::Reached(
        pids.into_iter().zip(links).map(|(pid, link)| link?.reach(&ProcessChoice::Pid(pid), files)).collect(),
    ))
}

impl Agent {
    pub fn file_sources(&self, FileChoice { program, sysroot }: FileChoice) -> Result<FileSources> {
        let link = self.link.clone();
        let progress = move |path: &std::path::Path, bytes: u64, is_done: bool| {
            let what = format!("{} ({} kB)", path.display(), bytes.div_ceil(1000));
            link.tell(Event::Progress((!is_done).then(|| format!("fetching {what}"))));
            is_done.then(|| link.tell(Event::Note(RankSet::default(), format!("fetched {what}"))));
            !link.is_cancelled()
        };
        let cache = crate::debuginfod::cache_folder()
            .context("there is no home folder for the cache")?
            .join("pardb/files");
        Ok(FileSources { program, sysroot, cache, progress: Arc::new(progress) })
    }

    /// All stubs are spoken to at once. One that fails keeps its rank's number.
    pub fn connect(
        &mut self,
        Connection { stubs, process, files, first }: Connection,
    ) -> Result<Groups<Answer>> {
        let (files, dialler) = (self.file_sources(files)?, Dialler(self.open_files));
        let mut idle = self.added.idle.take();
        let outcomes: Vec<_> = std::thread::scope(|scope| {
            let (process, files) = (&process, &files);
            let spawn = |index: usize| {
                let name = &stubs[index];
                let idle = idle.take_if(|own| own.name == *name);
                scope.spawn(move || reach(dialler, name, idle, process, files))
            };
            Vec::from_iter((0..stubs.len()).map(spawn)).into_iter().map(|thread| thread.join()).collect()
        });
        let (mut refusals, mut numbers) = (Groups::default(), self.next_rank().max(first)..);
        for (name, outcome) in stubs.iter().zip(outcomes) {
            let all = match outcome.unwrap_or_else(|_| bail!("pardb has failed")) {
                Ok(Outcome::Reached(all)) => all,
                Ok(Outcome::Idle(dialled)) => {
                    self.added.idle = Some(*dialled);
                    continue;
                }
                Err(error) => vec![Err(error)],
            };
            for (reached, rank) in all.into_iter().zip(&mut numbers) {
                self.added.ranks.insert(rank);
                if let Err(error) = reached.and_then(|reached| self.adopt_remote(rank, reached, true)) {
                    refusals.insert(rank, Answer::Error(format!("{name}: {error:#}").into()));
                }
            }
        }
        Ok(refusals)
    }

    pub fn next_rank(&self) -> Rank {
        self.added.ranks.last().map_or(0, |last| last + 1).max(self.size.unwrap_or(0))
    }

    pub fn adopt_remote(
        &mut self,
        rank: Rank,
        Reached { remote, stub, output, is_ours }: Reached,
        stays: bool,
    ) -> Result<()> {
        self.doorbells.add(remote.doorbell()?, rank)?;
        let mut process = Process::new(Box::new(remote), false, self.identity(rank, None), &runtimes::Known);
        process.read_program().inspect_err(|_| {
            if is_ours {
                process.kill()
            }
        })?;
        match output {
            Some(output) if is_ours => self.outputs.add(output, Some(rank), Stream::Stdout, None)?,
            // The stub's own remarks must not fill the pipe.
            Some(output) => crate::dial::discard(output),
            None => {}
        }
        self.added.ranks.insert(rank);
        self.added.stubs.insert(rank, stub);
        is_ours.then(|| self.added.ours.insert(rank));
        self.take_start(&RankSet::one(rank), None, true);
        process.configure(&self.settings);
        process.set_breakpoints(&self.breakpoints);
        process.guard(true);
        stays.then(|| process.interrupt());
        self.ranks.insert(rank, Box::new(process));
        self.command(&RankSet::one(rank), |_| {});
        Ok(())
    }

    pub fn add_processes(&mut self, processes: &[RankProcess], answers: &mut Groups<Answer>) {
        let ranks = self.take_hold(processes, answers);
        self.added.ranks.add(&ranks);
        self.take_start(&ranks, None, true);
        self.command(&ranks, |rank| rank.interrupt());
        self.arm(&ranks);
    }

    /// The errors say whose files these are not.
    pub fn use_files(&mut self, files: &FileChoice) -> Groups<Answer> {
        let ranks = self.added.stubs.keys().copied().collect();
        self.while_still(&ranks, |agent| {
            let own = agent.ranks.iter_mut().filter(|own| ranks.contains(*own.0));
            let refusals = own.filter_map(|(&number, rank)| Some((number, rank.use_files(files).err()?)));
            refusals.map(|(number, error)| (RankSet::one(number), Answer::Error(error.into()))).collect()
        })
    }

    pub fn monitor(&mut self, stub: &str, command: &str) -> Result<Groups<Answer>> {
        let idle = self.added.idle.take_if(|own| own.name == stub);
        let mut dialled = idle.map_or_else(|| Dialler(self.open_files).dial(stub, true), Ok)?;
        let said = dialled.stub.monitor(command)?;
        self.added.idle = (command != "exit").then_some(dialled);
        Ok([(RankSet::one(0), Answer::Text(said))].into_iter().collect())
    }

    /// The added ranks are no part of the job, so they do not share its end.
    pub fn disconnect(&mut self) {
        let Added { ranks, ours, idle, .. } = std::mem::take(&mut self.added);
        self.added.idle = idle;
        if !ranks.is_empty() {
            ours.iter().filter_map(|number| self.ranks.remove(&number)).for_each(|mut rank| rank.kill());
            self.let_go(&ranks);
        }
    }

    /// Processes on cards that run on after the job has ended are let go.
    pub fn leave_cards(&mut self) {
        let Some(caught) = self.added.watchers.take().map(|watchers| watchers.caught.clone()) else { return };
        let running = self
            .ranks
            .iter()
            .filter(|own| caught.contains(*own.0) && own.1.is_running())
            .map(|own| *own.0)
            .collect();
        self.while_still(&running, |agent| {
            // One may have stopped just now for a reason of its own.
            let left = running.without(&agent.held.ranks());
            agent.let_go(&left);
            agent.take_stops([(left, Reason::Released)].into_iter().collect());
        });
    }
}
