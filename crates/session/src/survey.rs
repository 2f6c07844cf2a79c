//! Collects what the analysis of a hang needs.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use hang::{PATIENCE, Sight, State, Survey};
use protocol::mpi::{Posture, Pulse};
use protocol::{Answer, Query, Reason};
use ranks::{Rank, RankSet};

use crate::Session;
use crate::job_state::JobState;
use crate::session::NOT_RUNNING;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(200);
/// How long a running job is watched: at least, at least where only stacks tell, and at most.
const SHORTEST_WATCH: Duration = Duration::from_millis(400);
const WATCH_BY_STACKS: Duration = Duration::from_millis(1200);
const LONGEST_WATCH: Duration = Duration::from_secs(4);

/// How long each rank must have run with its data unchanged, before a job is ended.
const DATA_WATCH: Duration = Duration::from_millis(600);

/// How long a launcher is waited for that is still starting its ranks.
const LONGEST_START: Duration = Duration::from_secs(10);

pub type Pulses = BTreeMap<Rank, Pulse>;

/// What the samples of one rank's stack have shown.
#[derive(Default)]
struct Samples {
    was_in_call: bool,
    /// At some time it was outside, or had left its call since the sample before.
    was_outside: bool,
    has_polled: bool,
}

impl Session {
    /// Each rank's part of the answers.
    fn each<T: Clone>(
        &mut self,
        ranks: &RankSet,
        query: Query,
        part: fn(Answer) -> Option<T>,
    ) -> Result<BTreeMap<Rank, T>> {
        let alive =
            self.job.as_ref().map(|job| job.alive().intersection(ranks)).filter(|alive| !alive.is_empty());
        let answers = alive.map(|alive| self.ask(&alive, None, query)).transpose()?.unwrap_or_default().0;
        let parts = answers.into_iter().filter_map(|(ranks, answer)| Some((ranks, part(answer)?)));
        let mut each = BTreeMap::new();
        for (ranks, part) in parts {
            each.extend(ranks.iter().zip(std::iter::repeat_n(part, ranks.len())));
        }
        Ok(each)
    }

    /// Of the ranks that have a record.
    pub(crate) fn pulses(&mut self) -> Result<Pulses> {
        self.each(&RankSet::all(), Query::Pulse, |answer| {
            if let Answer::Pulse(pulse) = answer { Some(pulse) } else { None }
        })
    }

    /// Whether no data has moved into or out of any rank, while all have stayed in their calls and have had time to run.
    /// This is evidence apart from the records' counts, which a call that was not recorded makes wrong.
    pub(crate) fn is_data_at_rest(&mut self) -> Result<bool> {
        let get_digest = |answer| if let Answer::Digest(digest) = answer { Some(digest) } else { None };
        let first_digests = self.each(&RankSet::all(), Query::DataDigest, get_digest)?;
        let first_pulses = self.pulses()?;
        let deadline = Instant::now() + LONGEST_WATCH;
        loop {
            let next_sample = Instant::now() + SAMPLE_INTERVAL;
            while Instant::now() < next_sample {
                self.receive(Some(next_sample))?;
            }
            let pulses = self.pulses()?;
            let has_waited = |(rank, first): (&Rank, &Pulse)| {
                let pulse = pulses.get(rank).filter(|pulse| pulse.progress == first.progress);
                pulse.is_some_and(|pulse| pulse.still_for >= first.still_for + DATA_WATCH)
            };
            if first_pulses.iter().all(has_waited) {
                break;
            }
            if Instant::now() >= deadline {
                return Ok(false);
            }
        }
        let digests = self.each(&RankSet::all(), Query::DataDigest, get_digest)?;
        let is_at_rest = digests == first_digests && digests.keys().copied().eq(self.job()?.alive().iter());
        tracing::debug!(is_at_rest, "compared the ranks' data");
        Ok(is_at_rest)
    }

    fn postures(&mut self, ranks: &RankSet) -> Result<BTreeMap<Rank, Posture>> {
        self.each(
            ranks,
            Query::Posture,
            |answer| if let Answer::Posture(own) = answer { Some(own) } else { None },
        )
    }

    /// Watches the job until it is plain who moves and who waits.
    pub(crate) fn observe(&mut self) -> Result<Survey> {
        let limit = Instant::now() + LONGEST_START;
        let is_starting = |job: &JobState| {
            job.is_launched && !job.is_over() && (job.started.is_empty() || !job.unstarted().is_empty())
        };
        while self.job.as_ref().is_some_and(is_starting) && Instant::now() < limit && !self.is_interrupted {
            self.receive(Some(limit))?;
        }
        self.live_job().context(NOT_RUNNING)?;
        let (begun, baseline) = (Instant::now(), self.pulses()?);
        let (mut previous, mut samples) = (baseline.clone(), BTreeMap::<Rank, Samples>::new());
        while let Some(running) =
            self.job.as_ref().map(|job| job.running.clone()).filter(|running| !running.is_empty())
        {
            let unrecorded = running.without(&previous.keys().copied().collect());
            self.sample_stacks(&unrecorded, &mut samples)?;
            let next = Instant::now() + SAMPLE_INTERVAL;
            while Instant::now() < next {
                self.receive(Some(next))?;
            }
            if std::mem::take(&mut self.is_interrupted) {
                bail!("interrupted");
            }
            let pulses = self.pulses()?;
            let is_ripening = |(rank, now): (&Rank, &Pulse)| {
                let has_stayed = previous.get(rank).is_some_and(|before| before.progress == now.progress);
                running.contains(*rank) && now.is_waiting && has_stayed && now.still_for < PATIENCE
            };
            let length = match () {
                () if pulses.iter().any(is_ripening) => LONGEST_WATCH,
                () if unrecorded.is_empty() => SHORTEST_WATCH,
                () => WATCH_BY_STACKS,
            };
            previous = pulses;
            if begun.elapsed() >= length {
                break;
            }
        }
        let mut survey = self.survey(&RankSet::all(), &baseline, true)?;
        for (rank, sight) in &mut survey {
            if let Some(own) = samples.get(rank) {
                sight.has_moved |= own.was_outside && (own.was_in_call || sight.is_in_call())
                    || own.was_in_call && !sight.is_in_call();
                sight.has_polled |= own.has_polled;
            }
        }
        Ok(survey)
    }

    fn sample_stacks(&mut self, ranks: &RankSet, samples: &mut BTreeMap<Rank, Samples>) -> Result<()> {
        let stayed =
            self.each(ranks, Query::Waiting, |answer| (answer == Answer::Truth(true)).then_some(()))?;
        for (rank, posture) in self.postures(ranks)? {
            // The first answer tells of the time before the watch.
            let has_left = samples.contains_key(&rank) && !stayed.contains_key(&rank);
            let (own, is_in_call) =
                (samples.entry(rank).or_default(), posture.call.is_some() && !posture.is_polling);
            own.was_in_call |= is_in_call;
            own.was_outside |= has_left || !is_in_call;
            own.has_polled |= posture.is_polling;
        }
        Ok(())
    }

    /// Reads the records of `ranks`, and then looks again at whether they still hold. Only `with_stacks` pauses any.
    pub(crate) fn survey(&mut self, ranks: &RankSet, baseline: &Pulses, with_stacks: bool) -> Result<Survey> {
        let query = Query::Record { pauses: with_stacks };
        let mut records = self.each(ranks, query, |answer| match answer {
            Answer::Record(record) => Some(record),
            _ => None,
        })?;
        let mut postures = if with_stacks { self.postures(ranks)? } else { BTreeMap::new() };
        let (second, job) = (self.pulses()?, self.job.as_ref().context(NOT_RUNNING)?);
        let (held, ended, lost) = (job.held(), job.stopped.ranks_where(Reason::is_gone), job.lost());
        let sight = |rank| {
            let state = match () {
                () if job.running.contains(rank) => State::Running,
                () if held.contains(rank) && job.is_core => State::Saved,
                () if held.contains(rank) => State::Held,
                () if lost.contains(rank) => State::Lost,
                () if ended.contains(rank) => State::Ended,
                () => State::Untraced,
            };
            let excuse = || match state {
                State::Ended => Err("it has ended".to_owned()),
                State::Lost => Err("it is lost".to_owned()),
                _ => Err("it has no record".to_owned()),
            };
            let (record, now) = (records.remove(&rank).unwrap_or_else(excuse), second.get(&rank));
            let is_same =
                |one: &Pulse, other: &Pulse| (one.progress, one.polls) == (other.progress, other.polls);
            let change = baseline.get(&rank).zip(now);
            let sight = Sight {
                is_confirmed: record
                    .as_ref()
                    .ok()
                    .zip(now)
                    .is_some_and(|(record, now)| is_same(&record.pulse, now)),
                has_moved: now.is_some_and(|now| {
                    now.still_for < PATIENCE
                        && baseline.get(&rank).is_none_or(|before| before.progress != now.progress)
                }),
                has_polled: change.is_some_and(|(before, now)| before.polls != now.polls),
                posture: postures.remove(&rank),
                record,
                state,
            };
            (rank, sight.checked_against_stack())
        };
        Ok(job.all().iter().map(sight).collect())
    }
}
