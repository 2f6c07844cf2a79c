//! `diff`: what differs between the ranks, the most suspicious first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use protocol::{Answer, Part, Query, Spread, Stretch, Value};
use ranks::{Groups, RankSet};

use super::Call;
use crate::{Diff, Named, Report, Session};

/// Each round looks 64 times closer into an array, or one array deeper.
const ROUND_LIMIT: usize = 16;
/// How many stretches are opened in one round: of one array, and in all.
const OPENED_OF_ONE: usize = 4;
const OPENED_LIMIT: usize = 64;
/// How many differences are listed: of one array, and in all.
const LISTED_OF_ONE: usize = 6;
const LISTED_LIMIT: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Suspicion {
    NotANumber,
    /// A few ranks stand against all the rest, or break their pattern.
    Minority,
    FewValues,
    Everywhere,
}

fn suspicion<T: Ord>(groups: &Groups<T>, is_tainted: impl Fn(&T) -> bool) -> Suspicion {
    let (all, largest) = (groups.ranks().len(), groups.iter().map(|group| group.0.len()).max().unwrap_or(0));
    match () {
        () if groups.iter().any(|group| is_tainted(group.1)) => Suspicion::NotANumber,
        () if largest > 1 && all - largest <= (all / 8).max(1) => Suspicion::Minority,
        () if 2 * groups.len() <= all => Suspicion::FewValues,
        () => Suspicion::Everywhere,
    }
}

fn suspicion_of_values(values: &Groups<Value>) -> Suspicion {
    let breaks_pattern = || {
        Spread::of(values)
            .is_some_and(|own| !own.outliers.is_empty() && (own.line.is_some() || Spread::is_wanted(values)))
    };
    match suspicion(values, Value::is_tainted) {
        Suspicion::FewValues | Suspicion::Everywhere if breaks_pattern() => Suspicion::Minority,
        plain => plain,
    }
}

#[derive(Default)]
struct Comparison {
    /// With the array that each lies in.
    found: Vec<(Suspicion, Option<String>, Named)>,
    /// Stretches that were opened, with the ranks that have them.
    opened: BTreeMap<String, RankSet>,
    omitted: BTreeSet<String>,
    uncompared: BTreeSet<String>,
    /// Pointers whose targets were not looked at, since nothing tells their length.
    pointers: Vec<String>,
}

impl Comparison {
    fn outermost_array(&self, path: &str) -> Option<String> {
        let holds = |array: &&String| {
            let inside =
                path.strip_prefix("key ").and_then(|rest| rest.split_once(" of ")).map_or(path, |own| own.1);
            let after = |start: &str| {
                inside.trim_start_matches(['(', '*']).strip_prefix(start.trim_start_matches(['(', '*']))
            };
            after(array)
                .is_some_and(|rest| rest.starts_with(['[', '(', ')']) || rest.is_empty() && inside != path)
        };
        self.opened.keys().filter(holds).min_by_key(|array| array.len()).cloned()
    }

    /// Takes in one round's answers, and gives the stretches to look into next.
    fn absorb(&mut self, answers: Groups<Answer>) -> Vec<Stretch> {
        let (mut leaves, mut digests) =
            (BTreeMap::<_, (u32, Vec<_>)>::new(), BTreeMap::<_, Groups<_>>::new());
        for (ranks, answer) in answers {
            match answer {
                // That the optimiser has dropped a value in some ranks is no difference of the program's.
                Answer::Part(Part::Leaf {
                    value: Value::Absent(protocol::Absence::OptimizedOut), ..
                }) => {}
                Answer::Part(Part::Leaf { path, order, value }) => {
                    leaves.entry(path).or_insert((order, Vec::new())).1.push((ranks, value))
                }
                Answer::Part(Part::Digest { stretch, hash, peak, is_tainted }) => {
                    digests.entry(stretch).or_default().add(&ranks, (hash, is_tainted, peak))
                }
                Answer::Part(Part::Uncompared(what))
                    if self.opened.get(&what).is_none_or(|own| own.overlaps(&ranks)) =>
                {
                    self.uncompared.extend([what])
                }
                _ => {}
            }
        }
        let mut leaves: Vec<_> = leaves.into_iter().collect();
        leaves.sort_by_key(|(_, (order, _))| *order);
        let followed: BTreeSet<_> =
            leaves.iter().filter_map(|own| Some(own.0.split_once("->")?.0.to_owned())).collect();
        for (name, (_, values)) in leaves {
            let leads_on = |value: &Value| matches!(value, Value::Pointer(pointer) if pointer.is_valid && pointer.target.is_none());
            if values.iter().any(|own| leads_on(&own.1))
                && !followed.contains(&name)
                && !name.ends_with(".get()")
            {
                self.pointers.push(name.clone());
            }
            // The members of a union, or of a class and its base, may share a path.
            let values = Value::merge_by_meaning(values);
            if values.iter().any(|(ranks, _)| *ranks != values.ranks()) {
                self.found.push((
                    suspicion_of_values(&values),
                    self.outermost_array(&name),
                    Named { name, values },
                ));
            }
        }
        let mut differing: Vec<_> = digests.into_iter().filter(|(_, hashes)| hashes.len() > 1).collect();
        // Where all ranks differ, a stretch comes first in which one has far larger values than the next.
        let prominence = |digests: &Groups<(u64, bool, u64)>| {
            let mut peaks: Vec<_> = digests.iter().map(|own| own.1.2).collect();
            peaks.sort_by_key(|&peak| Reverse(peak));
            (f64::from_bits(peaks[0]) / f64::from_bits(peaks[1])).log(4.0) as u32
        };
        differing.sort_by_cached_key(|(_, digests)| {
            (suspicion(digests, |own| own.1), Reverse(prominence(digests)))
        });
        let (mut next, mut counts) = (Vec::new(), BTreeMap::new());
        for (stretch, hashes) in differing {
            let array = self.outermost_array(&stretch.array).unwrap_or(stretch.array.clone());
            let count = counts.entry(array.clone()).or_insert(0);
            *count += 1;
            if *count > OPENED_OF_ONE || next.len() == OPENED_LIMIT {
                self.omitted.insert(array);
            } else {
                self.opened.entry(stretch.array.clone()).or_default().add(&hashes.ranks());
                next.push(stretch);
            }
        }
        next
    }

    fn listed(&mut self) -> Vec<Named> {
        self.found.sort_by_key(|own| own.0);
        let (mut listed, mut counts) = (Vec::new(), BTreeMap::new());
        for (_, array, named) in std::mem::take(&mut self.found) {
            let count = counts.entry(array.clone()).or_insert(0);
            *count += 1;
            match array
                .filter(|_| *count > LISTED_OF_ONE)
                .or_else(|| (listed.len() == LISTED_LIMIT).then(|| "the variables".into()))
            {
                Some(rest) => self.omitted.extend([rest]),
                None => listed.push(named),
            }
        }
        listed
    }
}

impl Session {
    pub(super) fn diff(&mut self, call: Call) -> Result<()> {
        // After a failure the focus is on the failing rank, which is to be compared with the others.
        let ranks =
            self.former_focus.clone().filter(|_| !call.has_prefix).unwrap_or_else(|| call.ranks.clone());
        let call = Call { ranks: &ranks, ..call };
        let (answers, caveats) = self.look_live(
            call,
            Query::Dissect(Some(call.arguments.into()).filter(|text: &String| !text.is_empty())),
        )?;
        let (compared, mut comparison) = (answers.ranks(), Comparison::default());
        ensure!(compared.len() > 1, "`diff` compares ranks, and only {} has the value", compared.named());
        let mut wanted = comparison.absorb(answers);
        for _ in 0..ROUND_LIMIT {
            if !wanted.is_empty() {
                wanted = comparison.absorb(self.ask(&compared, call.thread, Query::Open(wanted))?.0);
            }
        }
        comparison.omitted.extend(wanted.into_iter().map(|stretch| stretch.array));
        let variables = comparison.listed();
        if let Some(first) = comparison.pointers.first().filter(|_| variables.is_empty()) {
            comparison
                .uncompared
                .insert(format!("what pointers lead to; try `diff *{first}` or `diff {first}[0]@n`"));
        }
        let (omitted, uncompared) =
            (comparison.omitted.into_iter().collect(), comparison.uncompared.into_iter().collect());
        self.say(Report::Diff(Diff { variables, omitted, uncompared, caveats }));
        Ok(())
    }
}
