//! A number that differs on most ranks: its range, its pattern, and the ranks that break that.

use ranks::{Groups, Rank, RankSet};

use crate::Value;

/// With fewer different values than this, each is worth a line.
const FEWEST_VALUES: usize = 7;
/// A value is an outlier this many times the middle half's width beyond that half.
const FENCE: f64 = 4.0;
/// With more ranks than this, a large group is judged by a share of its ranks.
const POINT_LIMIT: usize = 4096;

pub struct Spread {
    /// All but the outliers.
    pub usual: RankSet,
    /// Among those, as they print.
    pub low: String,
    pub high: String,
    /// The factor of the rank, and what is added.
    pub line: Option<(f64, f64)>,
    /// Of all ranks, or of a sample.
    pub points: Vec<(Rank, f64)>,
    pub outliers: Groups<Value>,
}

fn quantile(values: impl Iterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.collect();
    let place = ((values.len() - 1) as f64 * share).round() as usize;
    *values.select_nth_unstable_by(place, f64::total_cmp).1
}

impl Value {
    /// The lowest and the highest number that it stands for, if all are finite.
    pub(crate) fn ends(&self) -> Option<[(f64, &Self); 2]> {
        let [low, high] = match self {
            Self::Many(many) => many.range.as_ref()?.each_ref(),
            Self::Reference(reference) => [&reference.1; 2],
            _ => [self; 2],
        };
        let finite = |value: &Self| value.number().filter(|number| number.is_finite());
        let number = finite(low)?;
        Some([(number, low), (if std::ptr::eq(low, high) { number } else { finite(high)? }, high)])
    }
}

/// The lowest and the highest of all.
pub(crate) fn range<'a>(all: impl Iterator<Item = [(f64, &'a Value); 2]>) -> Option<[&'a Value; 2]> {
    let wider = |[low, high]: [(f64, _); 2], [other_low, other_high]: [(f64, _); 2]| {
        [
            if other_low.0 < low.0 { other_low } else { low },
            if other_high.0 >= high.0 { other_high } else { high },
        ]
    };
    Some(all.reduce(wider)?.map(|end| end.1))
}

impl Spread {
    pub fn is_wanted(values: &Groups<Value>) -> bool {
        values.len() >= FEWEST_VALUES
    }

    /// Nothing, unless most of the values are finite numbers.
    pub fn of(values: &Groups<Value>) -> Option<Self> {
        let finite: Vec<_> =
            values.iter().filter_map(|(ranks, value)| Some((ranks, value, value.ends()?))).collect();
        let (all, count) = (values.ranks(), finite.iter().map(|own| own.0.len()).sum::<usize>());
        let known = || finite.iter().filter(|own| !own.1.is_summary());
        let step = known().map(|own| own.0.len()).sum::<usize>().div_ceil(POINT_LIMIT).max(1);
        // Nothing is drawn of a few values, so any of their ranks will do.
        let gap = if Self::is_wanted(values) { step } else { 1 };
        let mut points: Vec<_> = known()
            .flat_map(|(ranks, _, [(number, _), _])| {
                ranks.iter().step_by(gap).take(ranks.len().div_ceil(step)).map(|rank| (rank, *number))
            })
            .collect();
        (points.len() >= 2 && 2 * count > all.len()).then_some(())?;
        points.sort_by_key(|point| point.0);
        let numbers = || points.iter().map(|point| point.1);
        // Medians, so that the ranks that are wrong do not bend the line.
        let slope = quantile(
            points.windows(2).map(|pair| (pair[1].1 - pair[0].1) / f64::from(pair[1].0 - pair[0].0)),
            0.5,
        );
        let start = quantile(points.iter().map(|&(rank, number)| number - slope * f64::from(rank)), 0.5);
        // Whole numbers are exact, and others may have been rounded to single precision.
        let tolerance = if numbers().all(|number| number.fract() == 0.0) { 0.0 } else { 1e-5 * slope.abs() };
        let is_on_line = |rank: Rank, number: f64| {
            (number - start - slope * f64::from(rank)).abs() <= tolerance && number.abs() < 9e15
        };
        let (mut on_line, mut in_fence) = (Vec::new(), Vec::new());
        let (lower, upper) = (quantile(numbers(), 0.25), quantile(numbers(), 0.75));
        let fence = lower - FENCE * (upper - lower)..=upper + FENCE * (upper - lower);
        for &(ranks, value, [(low, _), (high, _)]) in &finite {
            // A summary has had its own outliers taken out.
            in_fence.extend(
                (fence.contains(&low) || fence.contains(&high) || low < lower && high > upper)
                    .then_some(ranks),
            );
            on_line.extend(match value {
                Value::Many(many) => {
                    let agrees = |[factor, added]: &[crate::Real; 2]| {
                        let mut ends = ranks.first().into_iter().chain(ranks.last());
                        ends.all(|rank| is_on_line(rank, added.0 + factor.0 * f64::from(rank)))
                    };
                    many.line.filter(agrees).map(|_| ranks.clone())
                }
                _ => Some(((low - start) / slope).round() as Rank)
                    .filter(|&rank| ranks.contains(rank) && is_on_line(rank, low))
                    .map(RankSet::one),
            });
        }
        let holds_for = |passed: &RankSet, tenths: usize| {
            10 * count.saturating_sub(passed.len()) <= (tenths * count).max(10)
        };
        let on_line =
            Some(RankSet::union_of(&on_line)).filter(|own| slope != 0.0 && count > 3 && holds_for(own, 2));
        let line = on_line.as_ref().map(|_| (slope, start));
        let usual = on_line
            .or_else(|| Some(RankSet::union_of(in_fence)).filter(|own| holds_for(own, 1)))
            .unwrap_or_else(|| RankSet::union_of(finite.iter().map(|own| own.0)));
        points.retain(|point| usual.contains(point.0));
        let [low, high] =
            range(finite.iter().filter(|own| own.0.overlaps(&usual)).map(|own| own.2))?.map(Value::to_string);
        Some(Self { low, high, line, points, outliers: values.within(&all.without(&usual)), usual })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spread(value: impl Fn(u32) -> f64) -> (Option<(f64, f64)>, String) {
        let found = Spread::of(
            &(0..64)
                .map(|rank| (RankSet::one(rank), Value::Scalar(value(rank).to_string().to_lowercase())))
                .collect(),
        )
        .unwrap();
        (found.line, found.outliers.ranks().to_string())
    }

    #[test]
    fn the_rank_that_breaks_a_pattern_is_found_wherever_it_is() {
        for odd in 0..64 {
            let name = odd.to_string();
            assert_eq!(
                spread(|rank| f64::from(10 * rank + 5 + u32::from(rank == odd))),
                (Some((10.0, 5.0)), name.clone())
            );
            assert_eq!(
                spread(|rank| if rank == odd { 1e6 } else { f64::from(rank).sin() }),
                (None, name.clone())
            );
            assert_eq!(
                spread(|rank| if rank == odd { f64::NAN } else { f64::from(rank) }),
                (Some((1.0, 0.0)), name)
            );
        }
        assert_eq!(spread(|rank| f64::from(rank * rank)), (None, String::new()));
    }
}
