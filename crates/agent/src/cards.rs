//! Catches processes on other machines as they appear. Only a stub is needed there, so its list of processes is polled.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, bounded};
use logging::LogError;
use protocol::{Cards, ProcessChoice};
use ranks::RankSet;
use target::remote::FileSources;

use crate::agent::Agent;
use crate::dial::{Dialled, Dialler};
use crate::link::{Inbound, Mailbox};
use crate::stubs::Reached;

const INTERVAL: Duration = Duration::from_millis(2);
/// The list is read for this long after a fork, since the exec follows, and otherwise this often.
const VIGIL: Duration = Duration::from_millis(250);
/// Each process needs a stub of its own, and a login takes too long to wait for.
const SPARE_STUBS: usize = 3;

/// Dropping it ends the watch.
pub struct Watchers {
    _life: Arc<()>,
    pub caught: RankSet,
    /// They are held until the job's size tells their numbers.
    waiting: Vec<Reached>,
}

struct Watcher {
    link: Dialled,
    spares: Receiver<Result<Dialled>>,
    pattern: String,
    seen: BTreeSet<u32>,
    /// When each process was first listed with its present program.
    listed: BTreeMap<(u32, String), Instant>,
    listed_at: Instant,
    files: FileSources,
}

impl Watcher {
    fn new(dialler: Dialler, name: &str, pattern: &str, files: FileSources) -> Result<Self> {
        let (sender, spares) = bounded(0);
        let (ready, readiness) = bounded(SPARE_STUBS);
        for _ in 0..SPARE_STUBS {
            let (name, sender, mut ready) = (name.to_owned(), sender.clone(), Some(ready.clone()));
            std::thread::spawn(move || {
                let dial = || {
                    Some(dialler.dial(&name, true)).inspect(|_| _ = ready.take().map(|ready| ready.send(())))
                };
                std::iter::from_fn(dial).try_for_each(|spare| sender.send(spare).ok())
            });
        }
        let mut link = dialler.dial(name, true)?;
        readiness.iter().take(SPARE_STUBS).count();
        // What runs already belongs to another job.
        let seen = link.matching(pattern, |_| true)?.into_iter().collect();
        Ok(Self {
            link,
            spares,
            pattern: pattern.into(),
            seen,
            listed: BTreeMap::new(),
            listed_at: Instant::now(),
            files,
        })
    }

    /// A command line is read until it has settled, since an exec changes it after the program's name.
    fn newcomers(&mut self) -> Result<Vec<u32>> {
        let (before, earlier) = (std::mem::take(&mut self.listed), self.listed_at);
        self.listed_at = Instant::now();
        self.link.matching(&self.pattern, |process| {
            let since = before.get(process).copied().unwrap_or(self.listed_at);
            self.listed.insert(process.clone(), since);
            earlier < since + VIGIL && !self.seen.contains(&process.0)
        })
    }

    fn watch(mut self, life: &Weak<()>, mailbox: &Mailbox) -> Result<()> {
        let (mut latest, mut changed_at) = (Vec::new(), Instant::now());
        while life.strong_count() > 0 {
            let now = self.link.stub.latest_pid()?;
            if std::mem::replace(&mut latest, now) != latest {
                changed_at = Instant::now();
            }
            if changed_at.elapsed() < VIGIL || self.listed_at.elapsed() > VIGIL {
                for pid in self.newcomers()? {
                    self.seen.insert(pid);
                    if self.link.stub.is_forked_from(pid, |parent| self.seen.contains(&parent)) {
                        continue;
                    }
                    let (spares, files, mailbox, name) =
                        (self.spares.clone(), self.files.clone(), mailbox.clone(), self.link.name.clone());
                    std::thread::spawn(move || {
                        let reached = spares
                            .recv()
                            .map_err(Into::into)
                            .and_then(|spare| spare?.reach(&ProcessChoice::Pid(pid), &files));
                        mailbox.post(Inbound::Caught(
                            reached
                                .map(Box::new)
                                .with_context(|| format!("{name}: cannot catch process {pid}")),
                        ));
                    });
                }
            }
            std::thread::sleep(INTERVAL);
        }
        Ok(())
    }
}

impl Agent {
    /// It returns when all cards are being watched.
    pub fn watch_cards(&mut self, Cards { stubs, name, files }: Cards) -> Result<()> {
        let (files, dialler, life) = (self.file_sources(files)?, Dialler(self.open_files), Arc::new(()));
        let (ready, readiness) = bounded(stubs.len());
        for stub in stubs.clone() {
            let (name, files, ready, life, mailbox) =
                (name.clone(), files.clone(), ready.clone(), Arc::downgrade(&life), self.mailbox.clone());
            std::thread::spawn(move || match Watcher::new(dialler, &stub, &name, files) {
                Err(error) => {
                    _ = ready
                        .send(Err(error.context(format!("cannot watch {stub}"))))
                        .log_error("report a stub's failure")
                }
                Ok(watcher) => {
                    ready.send(Ok(())).log_error("report that a stub is watched");
                    if let (Err(error), 1..) = (watcher.watch(&life, &mailbox), life.strong_count()) {
                        mailbox.post(Inbound::Caught(Err(
                            error.context(format!("{stub} is watched no longer"))
                        )));
                    }
                }
            });
        }
        readiness.iter().take(stubs.len()).collect::<Result<()>>()?;
        self.added.watchers = Some(Watchers { _life: life, caught: RankSet::default(), waiting: Vec::new() });
        Ok(())
    }

    pub fn take_caught(&mut self, caught: Result<Box<Reached>>) {
        match (caught, &mut self.added.watchers) {
            (Ok(reached), Some(watchers)) => watchers.waiting.push(*reached),
            (Err(error), Some(_)) => self.news.note(&RankSet::default(), false, format!("{error:#}")),
            _ => {}
        }
    }

    pub fn number_caught(&mut self) {
        while let Some(reached) =
            self.added.watchers.as_mut().filter(|_| self.size.is_some()).and_then(|own| own.waiting.pop())
        {
            let (rank, note) = (
                self.next_rank(),
                format!("caught process {} on {}", target::Target::pid(&reached.remote), reached.stub),
            );
            // After a failure, the whole job stands still.
            let stays = self.held.iter().any(|(_, reason)| reason.failure().is_some());
            self.added.watchers.iter_mut().for_each(|own| own.caught.insert(rank));
            match self.adopt_remote(rank, reached, stays) {
                Ok(()) => self.news.note(&RankSet::one(rank), false, note),
                Err(error) => self.news.note(
                    &RankSet::default(),
                    false,
                    format!("{note}, but cannot debug it: {error:#}"),
                ),
            }
        }
    }
}
