//! How a set travels: as strides, or as its words where those are fewer.

use serde::{Deserialize, Serialize};

use crate::set::{Stretch, Stride};
use crate::{MAX_RANK, RankSet};

/// Each entry begins with the gap since the end of the one before, and its count.
#[derive(Serialize, Deserialize)]
pub(crate) enum Wire {
    Strides(Vec<(u32, u32, u32)>),
    Words(Vec<(u32, u32, u64)>),
}

impl From<RankSet> for Wire {
    fn from(set: RankSet) -> Self {
        // A word takes the room of about four strides.
        let (limit, mut next) = (4 * set.0.len(), 0);
        let entry = |own: Stride| {
            (
                own.first - std::mem::replace(&mut next, own.last + 1),
                (own.last - own.first) / own.step,
                own.step,
            )
        };
        let strides: Vec<_> = set.strides(3).take(limit + 1).map(entry).collect();
        if strides.len() <= limit {
            return Self::Strides(strides);
        }
        let mut next = 0;
        let entry = |own: &Stretch| {
            (own.start - std::mem::replace(&mut next, own.end), own.end - own.start, own.bits)
        };
        Self::Words(set.0.iter().map(entry).collect())
    }
}

/// What lies beyond the highest rank is left out.
impl From<Wire> for RankSet {
    fn from(wire: Wire) -> Self {
        let (mut set, mut next) = (Self::default(), 0u32);
        match wire {
            Wire::Strides(strides) => strides.into_iter().for_each(|(gap, steps, step)| {
                let first = next.saturating_add(gap);
                let last = first.saturating_add(steps.saturating_mul(step));
                set.append_stride(Stride { first, last, step });
                next = last.saturating_add(1);
            }),
            Wire::Words(words) => words.into_iter().for_each(|(gap, count, bits)| {
                let start = next.saturating_add(gap);
                next = start.saturating_add(count);
                set.append(Stretch { start, bits, end: next.min((MAX_RANK + 1) / 64) });
            }),
        }
        set
    }
}
