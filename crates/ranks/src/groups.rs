use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Rank, RankSet};

/// Each distinct answer, with the ranks that gave it. A rank may give several.
///
/// Merging is associative and commutative, so the order in which answers meet does not matter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Groups<T: Ord>(BTreeMap<T, RankSet>);

impl<T: Ord> Default for Groups<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Ord> Groups<T> {
    pub fn insert(&mut self, rank: Rank, answer: T) {
        self.0.entry(answer).or_default().insert(rank);
    }

    pub fn add(&mut self, ranks: &RankSet, answer: T) {
        if !ranks.is_empty() {
            self.0.entry(answer).or_default().add(ranks);
        }
    }

    pub fn merge(&mut self, mut other: Self) {
        if other.len() > self.len() {
            std::mem::swap(self, &mut other);
        }
        for (answer, ranks) in other.0 {
            self.add(&ranks, answer);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The groups in the order of their answers.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&RankSet, &T)> {
        self.0.iter().map(|(answer, ranks)| (ranks, answer))
    }

    /// The groups in the order of their lowest ranks.
    pub fn by_rank(&self) -> Vec<(&RankSet, &T)> {
        let mut groups: Vec<_> = self.iter().collect();
        groups.sort_by_key(|group| group.0.first());
        groups
    }

    /// The first answer of this rank.
    pub fn of(&self, rank: Rank) -> Option<&T> {
        self.iter().find(|group| group.0.contains(rank)).map(|group| group.1)
    }

    /// Every rank that answered.
    pub fn ranks(&self) -> RankSet {
        self.ranks_where(|_| true)
    }

    pub fn ranks_where(&self, wanted: impl Fn(&T) -> bool) -> RankSet {
        RankSet::union_of(self.iter().filter(|group| wanted(group.1)).map(|group| group.0))
    }

    /// Groups anew by a part of each answer, leaving out the answers that lack it.
    pub fn select<U: Ord>(&self, part: impl Fn(&T) -> Option<U>) -> Groups<U> {
        self.iter().filter_map(|(ranks, answer)| Some((ranks.clone(), part(answer)?))).collect()
    }

    /// The answers of `ranks` alone.
    pub fn within(&self, ranks: &RankSet) -> Self
    where
        T: Clone,
    {
        let shared = self.iter().map(|(own, answer)| (own.intersection(ranks), answer));
        shared.filter(|group| !group.0.is_empty()).map(|(own, answer)| (own, answer.clone())).collect()
    }

    /// Drops whatever `ranks` answered.
    pub fn forget(&mut self, ranks: &RankSet) {
        self.0.retain(|_, own| {
            own.remove(ranks);
            !own.is_empty()
        });
    }
}

impl<T: Ord> FromIterator<(RankSet, T)> for Groups<T> {
    fn from_iter<I: IntoIterator<Item = (RankSet, T)>>(items: I) -> Self {
        let mut groups = Self::default();
        for (ranks, answer) in items {
            groups.add(&ranks, answer);
        }
        groups
    }
}

impl<T: Ord> IntoIterator for Groups<T> {
    type Item = (RankSet, T);
    type IntoIter =
        std::iter::Map<std::collections::btree_map::IntoIter<T, RankSet>, fn((T, RankSet)) -> (RankSet, T)>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter().map(|(answer, ranks)| (ranks, answer))
    }
}
