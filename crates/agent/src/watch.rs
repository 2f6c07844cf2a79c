//! Keeps an eye on running ranks without stopping them: how long each has been in one MPI call, and whether the
//! kernel has run out of memory.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use protocol::mpi::Pulse;
use protocol::{Answer, Debuggee, Query};
use ranks::{Groups, Rank, RankSet};

use crate::agent::Agent;

const INTERVAL: Duration = Duration::from_millis(200);
/// After a longer pause, the whole job may have been frozen meanwhile.
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);
/// How often the memory use of untraced ranks is sampled, since a rank that is killed leaves nothing to read.
const MEMORY_INTERVAL: Duration = Duration::from_secs(1);
/// A rank that is killed this soon after the out-of-memory killer has struck is taken to be its victim.
const KILL_DELAY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Watch {
    last_round: Option<Instant>,
    stills: BTreeMap<Rank, Still>,
    /// The kernel's count of processes that it has killed for memory, and when that last grew.
    memory_kills: Option<(u64, Option<Instant>)>,
    memory_victims: RankSet,
    memory_samples: BTreeMap<Rank, (Instant, Answer)>,
    pub warned_of_sharing: RankSet,
}

struct Still {
    progress: u64,
    length: Duration,
    /// The processor time that it had used at the last look.
    ticks: Option<u64>,
}

/// Whether the process sleeps, and its processor time. Nothing if it is stopped or stuck.
fn schedule(pid: u32) -> Option<(bool, u64)> {
    let stat = job::stat_of(pid)?;
    matches!(stat.state, 'R' | 'S').then_some((stat.state == 'S', stat.utime + stat.stime))
}

impl Watch {
    fn check_memory_kills(&mut self) -> Option<Instant> {
        let counters = fs::read_to_string("/proc/vmstat").ok()?;
        let count = counters.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())?;
        let (known, when) = self.memory_kills.get_or_insert((count, None));
        if std::mem::replace(known, count) != count {
            *when = Some(Instant::now());
        }
        *when
    }

    pub fn note_kill(&mut self, rank: Rank) {
        if self.check_memory_kills().is_some_and(|when| when.elapsed() < KILL_DELAY) {
            self.memory_victims.insert(rank);
        }
    }

    pub fn sample_memory(&mut self, number: Rank, rank: &mut dyn Debuggee) {
        let is_due =
            self.memory_samples.get(&number).is_none_or(|(time, _)| time.elapsed() >= MEMORY_INTERVAL);
        if is_due
            && let Ok([answer @ Answer::MemoryUse { .. }]) =
                rank.ask(None, &Query::MemoryUse, &|| false).as_deref()
        {
            self.memory_samples.insert(number, (Instant::now(), answer.clone()));
        }
    }

    /// Gives those of `ranks` that could not tell their memory use their last sample.
    pub fn add_memory_samples(&self, ranks: &RankSet, answers: &mut Groups<Answer>) {
        let answered = answers.ranks_where(|answer| matches!(answer, Answer::MemoryUse { .. }));
        for (&number, (_, sample)) in &self.memory_samples {
            if ranks.contains(number) && !answered.contains(number) {
                answers.forget(&RankSet::one(number));
                answers.insert(number, sample.clone());
            }
        }
    }

    /// Adds what only the watch knows to a rank's answer.
    pub fn complete(&self, rank: Rank, answer: &mut Answer) {
        let date = |pulse: &mut Pulse| {
            if let Some(still) = self.stills.get(&rank).filter(|still| still.progress == pulse.progress) {
                pulse.still_for = still.length;
            }
        };
        match answer {
            Answer::Pulse(pulse) => date(pulse),
            Answer::Record(Ok(record)) => date(&mut record.pulse),
            Answer::Cause(cause) if self.memory_victims.contains(rank) => {
                *cause = "killed by the kernel's out-of-memory killer".into();
            }
            _ => {}
        }
    }
}

impl Agent {
    pub fn take_pulses(&mut self) {
        let elapsed = self.watch.last_round.map_or(INTERVAL, |last| last.elapsed());
        if elapsed < INTERVAL || self.ranks.is_empty() {
            return;
        }
        self.watch.last_round = Some(Instant::now());
        self.watch.check_memory_kills();
        let is_monitoring = self.launched.as_ref().is_some_and(|job| job.plan.may_monitor);
        for (&number, rank) in self.ranks.iter_mut().filter(|(_, rank)| rank.is_running()) {
            if is_monitoring {
                self.watch.sample_memory(number, rank.as_mut());
            }
            let Some(&pid) = rank.pids().first() else { continue };
            let Ok(&[Answer::Pulse(Pulse { progress, .. })]) =
                rank.ask(None, &Query::Pulse, &|| false).as_deref()
            else {
                continue;
            };
            match self.watch.stills.get_mut(&number).filter(|still| still.progress == progress) {
                None => drop(
                    self.watch.stills.insert(number, Still { progress, length: Duration::ZERO, ticks: None }),
                ),
                Some(still) => {
                    // Time counts only while the rank is free to run, and gets to.
                    let now = schedule(pid);
                    if now.is_some_and(|(sleeps, ticks)| sleeps || still.ticks != Some(ticks)) {
                        still.length += elapsed.min(LONGEST_INTERVAL);
                    }
                    still.ticks = now.map(|now| now.1).or(still.ticks);
                }
            }
        }
    }
}
