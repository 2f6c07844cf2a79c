//! The set itself: a bitmap in which equal words are stored once.

use serde::{Deserialize, Serialize};

use crate::wire::Wire;

/// A process's number in `MPI_COMM_WORLD`.
pub type Rank = u32;

/// The highest rank that a set can hold.
pub const MAX_RANK: Rank = 99_999_999;

/// A set of ranks, spelled `0-3,7`. A range, or every second rank of one, costs the same at any length, and no set costs
/// more than two bits a rank.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Wire", into = "Wire")]
pub struct RankSet(
    /// Sorted and apart. None is empty, and two that touch have different bits.
    pub(crate) Vec<Stretch>,
);

/// Words of 64 ranks each, from `start` up to `end`, that all have these bits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Stretch {
    pub start: u32,
    pub bits: u64,
    pub end: u32,
}

/// The ranks from `first` to `last` in equal steps.
#[derive(Clone, Copy)]
pub(crate) struct Stride {
    pub first: Rank,
    pub last: Rank,
    pub step: u32,
}

impl Stretch {
    fn last(self) -> Rank {
        self.end * 64 - 1 - self.bits.leading_zeros()
    }
}

/// The bits of every `step`th rank, of which `rank` is one. `step` divides 64.
fn comb(step: u32, rank: Rank) -> u64 {
    (u64::MAX / (u64::MAX >> (64 - step))) << (rank % step)
}

impl RankSet {
    pub fn one(rank: Rank) -> Self {
        Self::range(rank, rank)
    }

    /// Every rank of a job of `size` ranks.
    pub fn below(size: u32) -> Self {
        size.checked_sub(1).map(|last| Self::range(0, last)).unwrap_or_default()
    }

    /// Every rank of any job.
    pub fn all() -> Self {
        Self::range(0, MAX_RANK)
    }

    pub fn range(first: Rank, last: Rank) -> Self {
        let mut set = Self::default();
        set.append_stride(Stride { first, last, step: 1 });
        set
    }

    /// The stretch must begin in the set's last word, or after it.
    pub(crate) fn append(&mut self, mut new: Stretch) {
        if new.bits == 0 || new.start >= new.end {
            return;
        }
        if let Some(mut last) = self.0.pop_if(|last| last.end > new.start) {
            last.end -= 1;
            self.0.extend((last.start < last.end).then_some(last));
            self.append(Stretch { bits: last.bits | new.bits, end: new.start + 1, ..new });
            new.start += 1;
            return self.append(new);
        }
        match self.0.last_mut() {
            Some(last) if (last.end, last.bits) == (new.start, new.bits) => last.end = new.end,
            _ => self.0.push(new),
        }
    }

    /// The stride must begin above all of the set. One that is no set of ranks adds nothing.
    pub(crate) fn append_stride(&mut self, Stride { first, last, step }: Stride) {
        if first > last || last > MAX_RANK || step == 0 {
            return;
        }
        if 64 % step != 0 {
            return (first..=last).step_by(step as usize).for_each(|rank| self.insert(rank));
        }
        let (bits, from, to) = (comb(step, first), first / 64, last / 64);
        let (head, tail) = (u64::MAX << (first % 64), u64::MAX >> (63 - last % 64));
        let word = |start, bits| Stretch { start, bits, end: start + 1 };
        if from == to {
            return self.append(word(from, bits & head & tail));
        }
        self.append(word(from, bits & head));
        self.append(Stretch { start: from + 1, bits, end: to });
        self.append(word(to, bits & tail));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|own| (own.end - own.start) as usize * own.bits.count_ones() as usize).sum()
    }

    pub fn first(&self) -> Option<Rank> {
        self.first_from(0)
    }

    pub fn last(&self) -> Option<Rank> {
        self.0.last().map(|own| own.last())
    }

    /// The stretch that has this rank's word, or else the next one.
    fn stretch_from(&self, rank: Rank) -> &[Stretch] {
        &self.0[self.0.partition_point(|own| own.end <= rank / 64)..]
    }

    fn first_from(&self, rank: Rank) -> Option<Rank> {
        let lowest = |word: u32, bits: u64| (bits != 0).then(|| word * 64 + bits.trailing_zeros());
        self.stretch_from(rank).iter().find_map(|own| match rank / 64 {
            word if word < own.start => lowest(own.start, own.bits),
            word => lowest(word, own.bits & u64::MAX << (rank % 64))
                .or_else(|| lowest(word + 1, own.bits).filter(|_| word + 1 < own.end)),
        })
    }

    pub fn contains(&self, rank: Rank) -> bool {
        self.stretch_from(rank)
            .first()
            .is_some_and(|own| own.start <= rank / 64 && own.bits >> (rank % 64) & 1 == 1)
    }

    pub fn iter(&self) -> impl Iterator<Item = Rank> + '_ {
        let words = self.0.iter().flat_map(|own| (own.start..own.end).map(|word| (word, own.bits)));
        words.flat_map(|(word, bits)| {
            let rests =
                std::iter::successors(Some(bits), |rest| Some(rest & (rest - 1)).filter(|&rest| rest != 0));
            rests.map(move |rest| word * 64 + rest.trailing_zeros())
        })
    }

    /// The set as strides. One with a step above 1 has at least `shortest` ranks.
    pub(crate) fn strides(&self, shortest: u32) -> impl Iterator<Item = Stride> + '_ {
        let from = move |first: Rank| {
            let step = self.first_from(first + 1).map_or(1, |second| second - first);
            let mut last = first;
            while (step == 1 || shortest < u32::MAX) && self.first_from(last + 1) == Some(last + step) {
                last += step;
                let own = self.stretch_from(last)[0];
                if 64 % step == 0 && own.bits == comb(step, last) {
                    last = own.last();
                }
            }
            let is_too_short = step > 1 && (last - first) / step + 1 < shortest;
            if is_too_short { Stride { first, last: first, step: 1 } } else { Stride { first, last, step } }
        };
        std::iter::successors(self.first().map(from), move |before| {
            self.first_from(before.last + 1).map(from)
        })
    }

    pub fn insert(&mut self, rank: Rank) {
        let rank = rank.min(MAX_RANK);
        // Ranks nearly always arrive in order.
        match self.0.last() {
            Some(last) if last.end > rank / 64 + 1 => self.add(&Self::one(rank)),
            _ => self.append(Stretch { start: rank / 64, bits: 1 << (rank % 64), end: rank / 64 + 1 }),
        }
    }

    pub fn add(&mut self, other: &Self) {
        match self.0.last().zip(other.0.first()) {
            Some((own, theirs)) if own.end > theirs.start + 1 => *self = self.union(other),
            _ => other.0.iter().for_each(|&stretch| self.append(stretch)),
        }
    }

    pub fn remove(&mut self, other: &Self) {
        *self = self.without(other);
    }

    /// `both` gets the words of the two sets. Unless it `keeps` what only one of them has, that is skipped unseen.
    fn combine(&self, other: &Self, keeps: [bool; 2], both: impl Fn(u64, u64) -> u64) -> Self {
        let (mut set, mut sides, mut word) = (Self::default(), [&self.0[..], &other.0[..]], 0);
        loop {
            for side in [0, 1] {
                if !keeps[1 - side] {
                    let Some(needed) = sides[side].first() else { return set };
                    word = word.max(needed.start);
                }
            }
            for side in &mut sides {
                if side.first().is_some_and(|own| own.end <= word) {
                    let is_next = side.get(1).is_none_or(|next| next.end > word);
                    *side = &side[if is_next { 1 } else { side.partition_point(|own| own.end <= word) }..];
                }
            }
            let [(left, left_end), (right, right_end)] = sides.map(|side| match side.first() {
                Some(own) if own.start <= word => (own.bits, own.end),
                next => (0, next.map_or(u32::MAX, |next| next.start)),
            });
            let end = left_end.min(right_end);
            if end == u32::MAX {
                return set;
            }
            set.append(Stretch { start: word, bits: both(left, right), end });
            word = end;
        }
    }

    pub fn union(&self, other: &Self) -> Self {
        self.combine(other, [true, true], |own, theirs| own | theirs)
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.combine(other, [false, false], |own, theirs| own & theirs)
    }

    pub fn without(&self, other: &Self) -> Self {
        self.combine(other, [true, false], |own, theirs| own & !theirs)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        !self.intersection(other).is_empty()
    }

    pub fn union_of<'a>(sets: impl IntoIterator<Item = &'a Self>) -> Self {
        let (mut words, mut longer) = (Vec::new(), Self::default());
        for set in sets {
            match set.0[..] {
                [only] if only.end == only.start + 1 => words.push(only),
                _ => longer.add(set),
            }
        }
        // Many sets of one rank each are the usual case, and are not worth a pass over the union each.
        words.sort_unstable();
        let mut union = Self::default();
        words.into_iter().for_each(|word| union.append(word));
        union.union(&longer)
    }
}

impl FromIterator<Rank> for RankSet {
    fn from_iter<I: IntoIterator<Item = Rank>>(ranks: I) -> Self {
        let mut ranks: Vec<_> = ranks.into_iter().filter(|&rank| rank <= MAX_RANK).collect();
        ranks.sort_unstable();
        let mut set = Self::default();
        ranks.into_iter().for_each(|rank| set.insert(rank));
        set
    }
}
