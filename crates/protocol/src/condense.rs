//! Keeps a reply bounded when every rank has an answer of its own.
//!
//! Where one question has too many different answers, those that stand out are kept, and a summary takes the place of the
//! rest. Summaries merge with each other and with plain answers, so each agent of a tree does the same.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ranks::{Groups, Rank, RankSet};

use crate::spread::range;
use crate::{
    Answer, Change, Many, Part, Picture, Place, Real, Slot, Spread, Stack, Stats, Stretch, Value, Variable,
};

/// How many different answers to one question are all passed on.
const LIMIT: usize = 1000;
/// Past that, how many are kept for each reason that there is to keep one. An eighth of the limit is kept as a sample.
const NOTABLE: usize = 48;
/// How many of the largest groups of ranks at one place, and of the smallest, have their variables summed up apart.
const PLACES: usize = 8;
/// In how many parts the ranks are cut for a plot over all of them. A drawing has no more than half as many.
const PLOT_PARTS: u32 = 2048;

/// Answers that differ only because their ranks do.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Question {
    Value,
    Returned,
    Variable(Slot),
    Leaf(String, u32),
    Change(u32, String, Option<String>),
    Digest(Stretch),
    Stats,
    Scalars,
    /// One of which nothing can be summed up, with the thread or the like that it is about.
    Other(&'static str, u32),
    /// All of its answers are needed, or they tell of the program and not of the rank.
    Exempt,
}

fn question(answer: &Answer) -> Question {
    match answer {
        Answer::Value(_) => Question::Value,
        Answer::Returned(_) => Question::Returned,
        Answer::Variable(own) => Question::Variable(own.slot.clone()),
        Answer::Part(Part::Leaf { path, order, .. }) => Question::Leaf(path.clone(), *order),
        Answer::Part(Part::Digest { stretch, .. }) => Question::Digest(stretch.clone()),
        Answer::Change(own) => Question::Change(own.id, own.expression.clone(), own.origin.clone()),
        Answer::Stats(_) | Answer::SummedStats(..) => Question::Stats,
        Answer::Picture(own) if own.axes.is_empty() && own.cells.len() == 1 => Question::Scalars,
        Answer::Stack(own) => Question::Other("stack", own.thread),
        Answer::Place(own) => Question::Other("place", own.thread),
        Answer::InFlight(own, _) => Question::Other("item", own.thread),
        Answer::Shape(own) => Question::Other("shape", own.index),
        Answer::Register { index, .. } => Question::Other("register", *index),
        Answer::Hits { breakpoint, .. } => Question::Other("hits", *breakpoint),
        Answer::Error(_) => Question::Other("error", 0),
        Answer::Text(_) => Question::Other("text", 0),
        Answer::Process { .. } => Question::Other("process", 0),
        Answer::MemoryUse { .. } => Question::Other("memory", 0),
        _ => Question::Exempt,
    }
}

fn value_of(answer: &Answer) -> Option<&Value> {
    match answer {
        Answer::Value(value)
        | Answer::Returned(value)
        | Answer::Variable(Variable { value, .. })
        | Answer::Part(Part::Leaf { value, .. }) => Some(value),
        _ => None,
    }
}

/// `asked` has the ranks that the whole tree was asked about.
pub fn condense(answers: Groups<Answer>, asked: &RankSet) -> Groups<Answer> {
    let is_summary = |answer: &Answer| value_of(answer).is_some_and(Value::is_summary);
    if answers.len() <= LIMIT && !answers.iter().any(|own| is_summary(own.1)) {
        return answers;
    }
    let (places, mut questions) = (places(&answers), BTreeMap::<_, Vec<_>>::new());
    answers.into_iter().for_each(|own| questions.entry(question(&own.1)).or_default().push(own));
    let mut condensed = Groups::default();
    for (question, own) in questions {
        let (is_fine, own) =
            (own.len() <= LIMIT && !own.iter().any(|own| is_summary(&own.1)), Groups::from_iter(own));
        let values = |wrap: &dyn Fn(Value) -> Answer| {
            let (values, everywhere) = (own.select(|answer| value_of(answer).cloned()), vec![RankSet::all()]);
            let thread = if let Question::Variable(slot) = &question { Some(slot.thread) } else { None };
            let parts = thread.and_then(|thread| places.get(&thread)).unwrap_or(&everywhere);
            let values = parts.iter().flat_map(|part| of_values(values.within(part), LIMIT / parts.len()));
            values.map(|(ranks, value)| (ranks, wrap(value))).collect()
        };
        condensed.merge(match question.clone() {
            _ if is_fine => own,
            Question::Exempt => own,
            Question::Value => values(&Answer::Value),
            Question::Returned => values(&Answer::Returned),
            Question::Variable(slot) => {
                values(&|value| Answer::Variable(Variable { slot: slot.clone(), value }))
            }
            Question::Leaf(path, order) => {
                values(&|value| Answer::Part(Part::Leaf { path: path.clone(), order, value }))
            }
            Question::Change(id, expression, origin) => {
                of_changes(&own, Change { id, expression, origin, old: None, new: None })
            }
            Question::Digest(_) => of_digests(&own),
            Question::Stats => of_stats(&own),
            Question::Scalars => of_scalars(&own, asked),
            Question::Other(..) => {
                // The last in order are the largest, where that means anything.
                let kept = best(&own, LIMIT / 4, |ranks, _| Reverse(ranks.len()))
                    .union(&RankSet::union_of(own.iter().rev().take(LIMIT / 2).map(|own| own.0)));
                let left_out = (own.ranks().without(&kept), Answer::Error(crate::Error::omitted()));
                own.within(&kept).into_iter().chain([left_out]).collect()
            }
        });
    }
    condensed
}

/// For each thread, all ranks in parts. Variables are shown place by place, so a summary should not mix places.
fn places(answers: &Groups<Answer>) -> BTreeMap<u32, Vec<RankSet>> {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for (ranks, answer) in answers.iter() {
        if let Answer::Stack(Stack { thread, .. }) | Answer::Place(Place { thread, .. }) = answer {
            places.entry(*thread).or_default().push(ranks.clone());
        }
    }
    for parts in places.values_mut() {
        parts.sort_by_key(RankSet::len);
        parts.drain(PLACES.min(parts.len())..parts.len().saturating_sub(PLACES).max(PLACES.min(parts.len())));
        parts.push(RankSet::all().without(&RankSet::union_of(parts.iter())));
    }
    places
}

/// The ranks of the `count` groups that come first by `key`, and then by their ranks.
fn best<T: Ord, K: Ord>(groups: &Groups<T>, count: usize, key: impl Fn(&RankSet, &T) -> K) -> RankSet {
    let mut all: Vec<_> = groups.iter().collect();
    all.sort_by_cached_key(|&(ranks, own)| (key(ranks, own), ranks.first()));
    RankSet::union_of(all.iter().take(count).map(|own| own.0))
}

/// Ranks whose values stand out, most notable first: NaNs, extremes, those that break the pattern, and the rarest.
fn notable(values: &Groups<Value>, spread: Option<&Spread>) -> Vec<Rank> {
    let known = || values.iter().filter(|own| !own.1.is_summary());
    let tainted = known().filter(|own| own.1.is_tainted()).take(NOTABLE);
    let numbers = || known().filter_map(|own| Some((Real(own.1.ends()?[0].0), own.0)));
    let extremes = [numbers().min(), numbers().max()].into_iter().flatten().map(|own| own.1);
    let outliers = spread.iter().flat_map(|own| own.outliers.iter()).filter(|own| !own.1.is_summary());
    let mut rare: Vec<_> = match spread {
        _ if !Spread::is_wanted(values) => known().collect(),
        _ => outliers.collect(),
    };
    rare.sort_by_key(|own| own.0.len());
    let sets =
        tainted.map(|own| own.0).chain(extremes).chain(rare.into_iter().take(NOTABLE).map(|own| own.0));
    let mut ranks: Vec<_> = sets.filter_map(RankSet::first).collect();
    if let Some((_, items)) = Value::by_item(values) {
        let of_items: Vec<_> =
            items.filter(|own| own.len() > 1).map(|own| notable(&own, Spread::of(&own).as_ref())).collect();
        // Each item gets its turn, so that none uses up the room.
        let turns = (0..NOTABLE).flat_map(|turn| of_items.iter().filter_map(move |own| own.get(turn)));
        ranks.extend(turns.take(8 * NOTABLE));
    }
    ranks
}

fn of_values(values: Groups<Value>, limit: usize) -> Groups<Value> {
    let values = Value::merge_by_meaning(values);
    if values.len() <= limit && !values.iter().any(|own| own.1.is_summary()) {
        return values;
    }
    let spread = Spread::of(&values);
    let mut known = values.by_rank();
    known.retain(|own| !own.1.is_summary());
    let sample = known.iter().step_by(known.len().div_ceil(limit / 8).max(1)).filter_map(|own| own.0.first());
    let mut wanted: RankSet = notable(&values, spread.as_ref()).into_iter().chain(sample).collect();
    known.sort_by_key(|own| Reverse(own.0.len()));
    wanted.add(&RankSet::union_of(known.iter().take(NOTABLE).map(|own| own.0).filter(|own| own.len() > 1)));
    let (kept, rest): (Vec<_>, Vec<_>) =
        values.into_iter().partition(|own| !own.1.is_summary() && own.0.overlaps(&wanted));
    let (mut kept, rest) = (Groups::from_iter(kept), Groups::from_iter(rest));
    let (usual, line) = spread.map_or((RankSet::default(), None), |own| (own.usual, own.line));
    for (part, line) in [(rest.within(&usual), line), (rest.within(&rest.ranks().without(&usual)), None)] {
        let sum_up = |values: &Groups<Value>| {
            let ends: Option<Vec<_>> = values.iter().map(|own| own.1.ends()).collect();
            Value::Many(Box::new(Many {
                range: ends.and_then(|ends| range(ends.into_iter())).map(|ends| ends.map(Value::clone)),
                line: line.map(|(slope, start)| [Real(slope), Real(start)]),
                is_tainted: values.iter().any(|own| own.1.is_tainted()),
            }))
        };
        kept.add(&part.ranks(), Value::outline(&part, &sum_up));
    }
    kept
}

fn of_changes(answers: &Groups<Answer>, bare: Change) -> Groups<Answer> {
    let side = |side: fn(&Change) -> &Option<Value>| {
        let values =
            answers.select(|own| if let Answer::Change(own) = own { side(own).clone() } else { None });
        let mut values = of_values(values, LIMIT).select(|value| Some(Some(value.clone())));
        values.add(&answers.ranks().without(&values.ranks()), None);
        values
    };
    let (olds, news, mut changes) = (side(|own| &own.old), side(|own| &own.new), Groups::default());
    for (ranks, old) in olds {
        for (ranks, new) in news.within(&ranks) {
            changes.add(&ranks, Answer::Change(Change { old: old.clone(), new, ..bare.clone() }));
        }
    }
    changes
}

/// Digests only lead `diff` to the parts that it looks into, so the ordinary ones are dropped.
fn of_digests(answers: &Groups<Answer>) -> Groups<Answer> {
    let oddity = |_: &RankSet, answer: &Answer| match *answer {
        Answer::Part(Part::Digest { is_tainted, peak, .. }) => Reverse((is_tainted, peak)),
        _ => Reverse((false, 0)),
    };
    answers.within(
        &best(answers, NOTABLE, oddity).union(&best(answers, NOTABLE, |ranks, _| Reverse(ranks.len()))),
    )
}

fn of_stats(answers: &Groups<Answer>) -> Groups<Answer> {
    let each =
        answers.select(|answer| if let Answer::Stats(own) = answer { Some(own.clone()) } else { None });
    let kept = RankSet::union_of(&[
        best(&each, NOTABLE, |_, own| own.nan == 0),
        best(&each, NOTABLE, |_, own| own.inf == 0),
        best(&each, NOTABLE, |_, own| (own.min.is_none(), own.min)),
        best(&each, NOTABLE, |_, own| Reverse(own.max)),
    ]);
    let (rest, mut sum) = (answers.ranks().without(&kept), Stats::default());
    for (ranks, answer) in answers.within(&rest).by_rank() {
        match answer {
            Answer::Stats(own) => sum.add(own, ranks.len() as u64),
            Answer::SummedStats(own, _) => sum.add(own, 1),
            _ => {}
        }
    }
    let summed = Answer::SummedStats(sum, rest.first().unwrap_or(0));
    answers.within(&kept).into_iter().chain([(rest, summed)]).collect()
}

/// Neighbours share one patch.
fn of_scalars(answers: &Groups<Answer>, asked: &RankSet) -> Groups<Answer> {
    let first = asked.first().unwrap_or(0);
    let (width, mut parts) = ((asked.last().unwrap_or(0) - first + 1).div_ceil(PLOT_PARTS), BTreeMap::new());
    for (ranks, answer) in answers.iter() {
        let Answer::Picture(Picture { cells, .. }) = answer else { continue };
        for rank in ranks.iter() {
            let (members, patch) =
                parts.entry(rank.saturating_sub(first) / width).or_insert((RankSet::default(), cells[0]));
            members.insert(rank);
            *patch = if *patch == cells[0] { *patch } else { patch.merged(cells[0]) };
        }
    }
    let picture = |(ranks, patch)| (ranks, Answer::Picture(Picture { axes: Vec::new(), cells: vec![patch] }));
    parts.into_values().map(picture).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{Extreme, Item, Notation};

    const SIZE: u32 = 6000;

    fn number(number: f64) -> Value {
        Value::Scalar(number.to_string().to_lowercase())
    }

    /// What comes out of a tree of two levels, with the ranks dealt out to `nodes` in turns of `block`.
    fn through_tree(nodes: u32, block: u32, answer: impl Fn(Rank) -> Answer) -> Groups<Answer> {
        let (all, mut merged) = (RankSet::below(SIZE), Groups::default());
        for node in 0..nodes {
            let own = all.iter().filter(|rank| rank / block % nodes == node);
            merged.merge(condense(own.map(|rank| (RankSet::one(rank), answer(rank))).collect(), &all));
        }
        let answers = condense(merged, &all);
        assert!(answers.len() <= LIMIT && answers.ranks() == all);
        answers
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, cases: 12, ..Default::default() })]

        #[test]
        fn a_nan_the_extremes_and_a_lone_dissenter_come_through_any_tree(
            nodes in 1..8u32, block in prop_oneof![Just(1u32), 2..1500u32], odd in 1..3000u32, nan in 3001..SIZE - 1,
        ) {
            let value = |rank| number(if rank == nan { f64::NAN } else { f64::from(3 * rank + 7 + u32::from(rank == odd)) });
            let values = through_tree(nodes, block, |rank| Answer::Value(value(rank))).select(|own| value_of(own).cloned());
            let spread = Spread::of(&values).unwrap();
            prop_assert_eq!((spread.line, &*spread.low, &*spread.high), (Some((3.0, 7.0)), "7", "18004"));
            prop_assert_eq!(spread.outliers, [odd, nan].map(|rank| (RankSet::one(rank), value(rank))).into_iter().collect());
        }

        #[test]
        fn what_is_kept_is_exact_and_a_summary_is_true(nodes in 1..8u32, block in 1..900u32, odd in 0..SIZE) {
            let noise = |rank: Rank| if rank == odd { 1e9 } else { f64::from(rank).sin() };
            let record = |rank: Rank| {
                let mode = Value::Scalar(if rank == SIZE - 1 - odd { "FAST" } else { "SLOW" }.into());
                Value::whole("", Notation::Record, vec![Item::new("x", number(noise(rank))), Item::new("mode", mode)], false)
            };
            let values = through_tree(nodes, block, |rank| Answer::Value(record(rank))).select(|own| value_of(own).cloned());
            prop_assert!([odd, SIZE - 1 - odd].iter().all(|&rank| values.of(rank) == Some(&record(rank))));
            for (ranks, value) in values.iter() {
                let Value::Whole(whole) = value else { panic!("{value}") };
                let [(low, _), (high, _)] = whole.items[0].value.ends().unwrap();
                prop_assert!(ranks.iter().all(|rank| (low..=high).contains(&noise(rank))));
            }
        }

        #[test]
        fn the_total_of_statistics_is_kept(nodes in 1..8u32, block in 1..900u32, nan in 0..SIZE) {
            let own = |rank: Rank| {
                let extreme = Some(Extreme { near: Real(rank.into()), exact: None });
                Stats { count: 2, min: extreme, max: extreme, mean: Real(rank.into()), nan: (rank == nan).into(), ..Stats::default() }
            };
            let (answers, mut total) = (through_tree(nodes, block, |rank| Answer::Stats(own(rank))), Stats::default());
            prop_assert!([0, nan, SIZE - 1].iter().all(|&rank| answers.of(rank) == Some(&Answer::Stats(own(rank)))));
            for (_, answer) in answers.iter() {
                let (Answer::Stats(own) | Answer::SummedStats(own, _)) = answer else { panic!("{answer:?}") };
                total.add(own, 1);
            }
            prop_assert_eq!((total.count, total.nan), (2 * u64::from(SIZE), 1));
            prop_assert!((total.mean.0 - 2999.5).abs() < 0.3);
        }
    }

    #[test]
    fn other_answers_say_whose_are_left_out() {
        let answers = through_tree(3, 1, |rank| {
            Answer::Text(if rank % 2 == 0 { "same".into() } else { rank.to_string() })
        });
        assert_eq!(answers.ranks_where(|own| *own == Answer::Text("same".into())).label(), "0-5998:2");
        assert!(answers.ranks_where(|own| *own == Answer::Error(crate::Error::omitted())).len() > 2000);
    }
}
