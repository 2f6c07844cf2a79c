//! What ranks work out of whole arrays: statistics, pictures, and digests to compare.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::Value;

/// A floating-point number that can be part of an answer, since it is ordered by its bits.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Real(pub f64);

impl Ord for Real {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl PartialOrd for Real {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Real {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Real {}

impl std::hash::Hash for Real {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}

/// An element's value. A wide integer has more digits than `near` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Extreme {
    pub near: Real,
    pub exact: Option<i128>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stats {
    pub count: u64,
    /// These three leave out NaNs and infinities.
    pub min: Option<Extreme>,
    pub max: Option<Extreme>,
    pub mean: Real,
    pub nan: u64,
    pub inf: u64,
    /// As `[3][4]` or `(4,3)`.
    pub first_nan: Option<String>,
    pub first_inf: Option<String>,
    /// The elements are complex, and these are of their magnitudes.
    pub of_magnitudes: bool,
}

impl Stats {
    pub fn finite(&self) -> u64 {
        self.count - self.nan - self.inf
    }

    /// Adds elements that come later, `times` over.
    pub fn add(&mut self, later: &Self, times: u64) {
        let (own, added) = (self.finite() as f64, later.finite() as f64 * times as f64);
        if added > 0.0 && self.mean != later.mean {
            // Each part is scaled first, so that nothing overflows.
            self.mean.0 = self.mean.0 * (own / (own + added)) + later.mean.0 * (added / (own + added));
        }
        (self.count, self.nan, self.inf) =
            (self.count + later.count * times, self.nan + later.nan * times, self.inf + later.inf * times);
        (self.min, self.max) = (self.min.into_iter().chain(later.min).min(), self.max.max(later.max));
        self.first_nan = self.first_nan.take().or_else(|| later.first_nan.clone());
        self.first_inf = self.first_inf.take().or_else(|| later.first_inf.clone());
        self.of_magnitudes |= later.of_magnitudes;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Axis {
    pub first: i64,
    pub count: u64,
    /// Among how many cells its indexes are shared out.
    pub cells: u64,
}

/// An array, shrunk to what a plot can show.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Picture {
    /// Slowest first. A scalar has none.
    pub axes: Vec<Axis>,
    pub cells: Vec<Patch>,
}

/// The elements that share a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Patch {
    /// Of the finite ones. `low` is above `high` if there are none.
    pub low: Real,
    pub high: Real,
    pub mean: Real,
    /// One is a NaN or an infinity.
    pub is_tainted: bool,
}

impl Patch {
    pub fn merged(self, other: Self) -> Self {
        let (low, high) = (self.low.min(other.low), self.high.max(other.high));
        Self {
            low,
            high,
            mean: Real(low.0 / 2.0 + high.0 / 2.0),
            is_tainted: self.is_tainted || other.is_tainted,
        }
    }
}

/// A stretch of the elements of an array or a container, by their places in memory order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stretch {
    /// An expression for the array.
    pub array: String,
    pub start: u64,
    pub length: u64,
}

/// A piece of a variable, for comparing with those of other ranks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Part {
    /// `order` is its place among the parts that were asked for together.
    Leaf { path: String, order: u32, value: Value },
    Digest {
        stretch: Stretch,
        hash: u64,
        /// The bits of the largest magnitude in it.
        peak: u64,
        is_tainted: bool,
    },
    /// An array that is too long to be compared to its end.
    Uncompared(String),
}
