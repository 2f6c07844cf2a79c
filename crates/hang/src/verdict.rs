//! The verdict on a whole job.

use std::collections::BTreeSet;

use ranks::{Groups, Rank, RankSet};

use crate::matching::{Ledger, Outlook};
use crate::proof::{Waits, obstacle};
use crate::standing::standings;
use crate::{Hang, Sight, State, Survey, Verdict, causes, cycles, with_verb};

/// How many separate deadlocks, culprits' doings or gaps get a sentence.
const SENTENCE_LIMIT: usize = 3;

struct Case<'a> {
    ledger: Ledger<'a>,
    waits: Waits<'a>,
}

/// Whether the records alone make it worth stopping the ranks for their stacks, which a proof needs.
pub fn might_be_deadlocked(survey: &Survey) -> RankSet {
    let case = Case::new(survey);
    case.knot(|sight| sight.is_confirmed, false)
}

pub fn explain(survey: &Survey) -> Hang {
    let case = Case::new(survey);
    let deadlocked = case.knot(|sight| obstacle(sight).is_none(), false);
    let (verdict, culprits, mut sentences) = match () {
        () if !deadlocked.is_empty() => case.deadlock(&deadlocked),
        () => case.stall().unwrap_or_else(|| case.no_stall()),
    };
    let lost = case.ranks_where(|sight| sight.state == State::Lost);
    if !lost.is_empty() && !sentences.iter().any(|own| own.ends_with(" lost")) {
        sentences.push(format!("{} lost", with_verb(&lost, "is", "are")));
    }
    let is_done = |rank: Rank, sight: &Sight| {
        sight.state == State::Ended || deadlocked.contains(rank) && sight.is_in_call()
    };
    let capitalised = |sentence: String| sentence[..1].to_uppercase() + &sentence[1..] + ".";
    Hang {
        verdict,
        is_total: !deadlocked.is_empty() && survey.iter().all(|(&rank, sight)| is_done(rank, sight)),
        sentences: sentences.into_iter().map(capitalised).collect(),
        standings: standings(survey, &case.waits, &culprits, &deadlocked),
        size: survey.last_key_value().map_or(0, |last| last.0 + 1),
        culprits,
        deadlocked,
    }
}

type Finding = (Verdict, RankSet, Vec<String>);

impl<'a> Case<'a> {
    fn new(survey: &'a Survey) -> Self {
        let ledger = Ledger::new(survey);
        Self { waits: Waits::new(&ledger), ledger }
    }

    fn ranks_where(&self, wanted: impl Fn(&Sight) -> bool) -> RankSet {
        self.ledger.survey.iter().filter(|(_, sight)| wanted(sight)).map(|(&rank, _)| rank).collect()
    }

    /// The deadlocked ranks among those that `counts` accepts. Finalized ranks alone are no deadlock.
    fn knot(&self, counts: impl Fn(&Sight) -> bool, is_impatient: bool) -> RankSet {
        let waiting: RankSet = self.waits.by_rank.keys().copied().collect();
        let candidates = self.ranks_where(counts).intersection(&waiting.union(&self.waits.finalized));
        let stuck = self.waits.largest_knot(candidates, None, is_impatient);
        if stuck.overlaps(&waiting) { stuck } else { RankSet::default() }
    }

    fn blame(&self, stuck: &RankSet) -> (RankSet, Vec<String>) {
        let knots = cycles::knots(&self.waits, stuck);
        let blames: Vec<_> =
            knots.iter().map(|knot| causes::blame(&self.ledger, &self.waits, knot, stuck)).collect();
        let mut seen = BTreeSet::new();
        let distinct: Vec<_> = blames.iter().filter(|blame| seen.insert(&blame.sentences)).collect();
        let more = (distinct.len() > SENTENCE_LIMIT)
            .then(|| format!("there are {} more such knots", distinct.len() - SENTENCE_LIMIT));
        let sentences =
            distinct.iter().take(SENTENCE_LIMIT).flat_map(|blame| blame.sentences.iter().cloned());
        (RankSet::union_of(blames.iter().map(|blame| &blame.culprits)), sentences.chain(more).collect())
    }

    fn deadlock(&self, stuck: &RankSet) -> Finding {
        let (culprits, mut sentences) = self.blame(stuck);
        let held_up = self.ranks_where(Sight::is_in_call).intersection(stuck).without(&culprits);
        sentences.extend(
            (!held_up.is_empty())
                .then(|| format!("{} only held up by that", with_verb(&held_up, "is", "are"))),
        );
        let others = self.ranks_where(|sight| sight.state != State::Ended).without(stuck);
        sentences.extend((!others.is_empty()).then(|| {
            format!("{} not part of it, and may still be working", with_verb(&others, "is", "are"))
        }));
        (Verdict::Deadlock, culprits, sentences)
    }

    /// The ranks that have stayed in one call.
    fn waiters(&self) -> RankSet {
        self.ranks_where(|sight| sight.is_in_call() && !sight.has_moved)
    }

    fn stall(&self) -> Option<Finding> {
        let is_frozen = |sight: &Sight| sight.posture.as_ref().is_some_and(|posture| posture.is_frozen);
        let outside = self.ranks_where(|sight| match sight.state {
            State::Untraced => false,
            _ => !sight.has_moved && (!sight.is_in_call() || is_frozen(sight)),
        });
        let awaited = |rank| match self.waits.by_rank.get(&rank) {
            Some(wait) => wait.awaited().unwrap_or_else(RankSet::all),
            None => RankSet::all().without(&self.waits.finalized),
        };
        let (waiters, held) = (self.waiters(), self.ranks_where(|sight| sight.state == State::Held));
        let (waiters, culprits) = [outside, held].into_iter().find_map(|idle| {
            let wanted: Groups<RankSet> = waiters
                .without(&idle)
                .iter()
                .map(|rank| (RankSet::one(rank), awaited(rank).intersection(&idle)))
                .collect();
            let culprits = RankSet::union_of(wanted.iter().map(|(_, ranks)| ranks));
            (!culprits.is_empty()).then(|| (wanted.ranks_where(|ranks| !ranks.is_empty()), culprits))
        })?;
        let mut sentences =
            vec![format!("{} in MPI for {}", with_verb(&waiters, "waits", "wait"), culprits.named_briefly())];
        let doing = |rank| {
            let sight = &self.ledger.survey[&rank];
            (RankSet::one(rank), (sight.doing(), sight.posture.as_ref().map(|posture| posture.frame.clone())))
        };
        let doings: Groups<_> = culprits.iter().map(doing).collect();
        for (ranks, (doing, frame)) in doings.by_rank().into_iter().take(SENTENCE_LIMIT) {
            let place = frame.as_ref().map(|frame| format!(", in {frame}")).unwrap_or_default();
            sentences.push(format!(
                "{} {}{place}",
                with_verb(ranks, "is", "are"),
                doing.as_deref().unwrap_or("outside MPI")
            ));
        }
        sentences.extend(self.missing_from_collective().map(|found| found.1));
        sentences.extend(self.gaps());
        Some((Verdict::Stalled, culprits, sentences))
    }

    fn no_stall(&self) -> Finding {
        let (moving, waiters) = (self.ranks_where(|sight| sight.has_moved), self.waiters());
        let polling = self.ranks_where(|sight| sight.has_polled && !sight.has_moved);
        let suspected = self.knot(|sight| !sight.has_moved, true);
        let plain = |verdict, sentence: String| (verdict, RankSet::default(), vec![sentence]);
        let verdict = if moving.is_empty() { Verdict::Unknown } else { Verdict::Running };
        let (verdict, culprits, mut sentences) = match () {
            () if !suspected.is_empty() => {
                let (culprits, causes) = self.blame(&suspected);
                let lead = "this looks like a deadlock, but that is not proved".to_owned();
                (verdict, culprits, [vec![lead], causes].concat())
            }
            () if !moving.is_empty() => {
                return plain(verdict, format!("{} progress in MPI", with_verb(&moving, "makes", "make")));
            }
            () if !waiters.is_empty() => {
                let (missing, sentence) =
                    self.missing_from_collective().or_else(|| self.left_behind()).unzip();
                let lead = format!("{} in MPI, and none has moved", with_verb(&waiters, "waits", "wait"));
                (verdict, missing.unwrap_or_default(), [lead].into_iter().chain(sentence).collect())
            }
            () if self.ranks_where(|sight| sight.state == State::Running).is_empty() => {
                return plain(verdict, "no rank is running, and none was waiting in MPI".into());
            }
            () if !polling.is_empty() => {
                let lead = with_verb(&polling, "polls", "poll");
                return plain(
                    verdict,
                    format!("{lead} MPI and nothing arrives, which a program may do while it works"),
                );
            }
            () => return plain(Verdict::Running, "no rank is waiting in MPI".into()),
        };
        let obstacles: Groups<_> = self
            .ledger
            .survey
            .iter()
            .filter(|(rank, _)| suspected.contains(**rank))
            .filter_map(|(&rank, sight)| Some((RankSet::one(rank), obstacle(sight)?)))
            .collect();
        let told = sentences.len();
        sentences.extend(
            obstacles
                .iter()
                .map(|(ranks, why)| format!("{} cannot be part of a proof: {why}", ranks.named_briefly())),
        );
        sentences.extend(self.gaps());
        if sentences.len() == told && (culprits.is_empty() || !suspected.is_empty()) {
            let why = if suspected.is_empty() {
                "their calls match, so data may be on its way"
            } else {
                "it is too soon to tell"
            };
            sentences.push(why.into());
        }
        (verdict, culprits, sentences)
    }

    /// All have begun a collective, and it has ended for some only.
    fn left_behind(&self) -> Option<(RankSet, String)> {
        self.waits.by_rank.iter().find_map(|(&rank, wait)| {
let (operation, _) = wait.parts.iter().find(|part| matches!(part.1, Outlook::Moving(_)))?;
let (left, Outlook::Moving(inside)) = (self.ledger.leavers(rank, operation)?, self.ledger.outlook(rank, operation)) else { return None };
let sentence = format!("{} still in the {} in {} that {} left; unless data is on its way, their counts or datatypes differ", with_verb(&inside, "is", "are"), operation.call, operation.frame, with_verb(&left, "has", "have"));
Some((std::cmp::min_by_key(left, inside, RankSet::len), sentence))
})
    }

    /// By the stacks, which do not tell the communicator.
    fn missing_from_collective(&self) -> Option<(RankSet, String)> {
        let in_collectives =
            self.ledger.survey.iter().filter(|(rank, _)| !self.waits.by_rank.contains_key(rank)).filter_map(
                |(&rank, sight)| {
                    let posture = sight.posture.as_ref().filter(|posture| posture.is_collective)?;
                    Some((RankSet::one(rank), posture.call.clone()?))
                },
            );
        let calls: Groups<_> = in_collectives.collect();
        let (inside, call) = calls.by_rank().into_iter().rev().max_by_key(|group| group.0.len())?;
        // Those that have a record may be in it too, and of untraced ones nothing is known.
        let inside =
            &inside.union(&self.ranks_where(|sight| {
                sight.posture.as_ref().is_some_and(|own| own.call.as_ref() == Some(call))
            }));
        let known = self.ranks_where(|sight| sight.state != State::Untraced);
        let missing = Some(known.without(inside)).filter(|missing| !missing.is_empty())?;
        Some(match missing.len() <= inside.len() {
            true => {
                let sentence = format!(
                    "{} missing from the {call} of {}",
                    with_verb(&missing, "is", "are"),
                    inside.named_briefly()
                );
                (missing, sentence)
            }
            false => (inside.clone(), format!("only {} in {call}", with_verb(inside, "is", "are"))),
        })
    }

    /// What the record lacks for the ranks that wait.
    fn gaps(&self) -> Vec<String> {
        let (mut own, mut others) = (Groups::default(), BTreeSet::new());
        for rank in self.waiters().iter() {
            let sight = &self.ledger.survey[&rank];
            match (self.ledger.record(rank), self.waits.by_rank.get(&rank)) {
                (Err(why), _) => own.insert(rank, why),
                (_, Some(wait)) => {
                    own.add(
                        &wait.call.has_unknown.then_some(rank).into_iter().collect(),
                        "a request comes from a call that is not modelled".into(),
                    );
                    others.extend(wait.parts.iter().filter_map(|part| {
                        if let Outlook::Unknown(why, _) = &part.1 { Some(why.clone()) } else { None }
                    }));
                }
                _ if self.waits.finalized.contains(rank) => {}
                _ => {
                    let call = sight
                        .posture
                        .as_ref()
                        .and_then(|posture| posture.call.as_deref())
                        .unwrap_or("its call");
                    own.insert(rank, format!("{call} is not modelled"));
                }
            }
        }
        let own = own.iter().map(|(ranks, why)| format!("{}: {why}", ranks.named_briefly()));
        own.chain(others)
            .take(SENTENCE_LIMIT)
            .map(|gap| format!("a gap in the record rules out proof ({gap})"))
            .collect()
    }
}
