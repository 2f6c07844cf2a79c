//! What `stats` and `plot` keep of an array as it streams by.

use anyhow::{Result, ensure};
use protocol::{Axis, Extreme, Patch, Picture, Real, Stats};

use crate::elements::index_text;
use crate::numbers::Numbers;
use crate::{Context, Object, complex};

/// So many sums are kept side by side, which lets the compiler use vector instructions.
const LANES: usize = 8;

/// Of the finite values.
struct Tally {
    low: f64,
    high: f64,
    mean: f64,
    finite: u64,
}

fn tally(values: &[f64]) -> Tally {
    let (mut low, mut high, mut sum) = ([f64::INFINITY; LANES], [f64::NEG_INFINITY; LANES], [0.0; LANES]);
    let (groups, rest) = values.as_chunks::<LANES>();
    let mut add = |lane: usize, value: f64| {
        low[lane] = if value < low[lane] { value } else { low[lane] };
        high[lane] = if value > high[lane] { value } else { high[lane] };
        sum[lane] += value;
    };
    groups.iter().for_each(|group| (0..LANES).for_each(|lane| add(lane, group[lane])));
    rest.iter().for_each(|&value| add(0, value));
    let sum: f64 = sum.iter().sum();
    let ends = |low: &mut dyn Iterator<Item = f64>, high: &mut dyn Iterator<Item = f64>| {
        (low.fold(f64::INFINITY, f64::min), high.fold(f64::NEG_INFINITY, f64::max))
    };
    if sum.is_finite() {
        let (low, high) = ends(&mut low.into_iter(), &mut high.into_iter());
        return Tally { low, high, mean: sum / values.len().max(1) as f64, finite: values.len() as u64 };
    }
    // A value is not finite, or the sum has overflowed.
    let kept = || values.iter().copied().filter(|value| value.is_finite());
    let ((low, high), finite) = (ends(&mut kept(), &mut kept()), kept().count() as u64);
    Tally { low, high, mean: kept().map(|value| value / finite as f64).sum(), finite }
}

pub fn statistics(array: &Object, context: &dyn Context) -> Result<Stats> {
    let numbers = Numbers::of(array, context)?;
    let mut all = Stats { of_magnitudes: complex::is_complex(&numbers.element), ..Stats::default() };
    let Numbers { element, dimensions, is_fortran, .. } = &numbers;
    let blocks = numbers.map_blocks(|start, values, bytes| {
        let Tally { low, high, mean, finite } = tally(values);
        let extreme = |near: f64, pick: fn(i128, i128) -> i128| {
            // Up to 2^53, a `double` is exact.
            let exact = crate::numbers::integers(element, bytes)
                .and_then(|exact| if near.abs() < 9e15 { Some(near as i128) } else { exact.reduce(pick) });
            (finite > 0).then_some(Extreme { near: Real(near), exact })
        };
        let odd = if finite == values.len() as u64 { &[] } else { values };
        let first = |test: fn(f64) -> bool| {
            Some(index_text(dimensions, *is_fortran, start + odd.iter().position(|&own| test(own))? as u64))
        };
        let nan = odd.iter().filter(|value| value.is_nan()).count() as u64;
        let count = values.len() as u64;
        let (min, max) = (extreme(low, i128::min), extreme(high, i128::max));
        Stats {
            count,
            min,
            max,
            mean: Real(mean),
            nan,
            inf: count - finite - nan,
            first_nan: first(f64::is_nan),
            first_inf: first(f64::is_infinite),
            of_magnitudes: false,
        }
    })?;
    blocks.iter().for_each(|block| all.add(block, 1));
    Ok(all)
}

/// `resolution` is the most cells of a line, and of each side of a map.
pub fn picture(array: &Object, resolution: [u32; 2], context: &dyn Context) -> Result<Picture> {
    let numbers = Numbers::of(array, context)?;
    let kept: Vec<_> =
        numbers.dimensions.iter().filter(|own| own.count != 1 || numbers.dimensions.len() == 1).collect();
    ensure!(
        kept.len() <= 2,
        "the array has {} dimensions; a plot takes a section with one or two",
        kept.len()
    );
    ensure!(numbers.count > 0, "the array has no elements");
    let limit = u64::from(resolution[kept.len() / 2].max(1));
    let axes: Vec<_> = kept
        .iter()
        .map(|own| Axis { first: own.first, count: own.count, cells: own.count.min(limit) })
        .collect();
    let single = Axis { first: 0, count: 1, cells: 1 };
    let (slow, fast) = (axes.iter().rev().nth(1).unwrap_or(&single), axes.last().unwrap_or(&single));
    let empty =
        Patch { low: Real(f64::INFINITY), high: Real(f64::NEG_INFINITY), mean: Real(0.0), is_tainted: false };
    let mut cells = vec![(empty, 0.0); (slow.cells * fast.cells) as usize];
    numbers.each_block(&mut |mut position, mut values, _| {
        while !values.is_empty() {
            let (row, column) = (
                position / fast.count * slow.cells / slow.count,
                position % fast.count * fast.cells / fast.count,
            );
            let end = ((column + 1) * fast.count).div_ceil(fast.cells);
            let (own, rest) = values.split_at(((end - position % fast.count) as usize).min(values.len()));
            let (Tally { low, high, mean, finite }, (cell, weight)) =
                (tally(own), &mut cells[(row * fast.cells + column) as usize]);
            let total = (*weight + finite as f64).max(1.0);
            cell.mean.0 = cell.mean.0 * (*weight / total) + mean * (finite as f64 / total);
            (cell.low.0, cell.high.0, *weight) =
                (cell.low.0.min(low), cell.high.0.max(high), *weight + finite as f64);
            cell.is_tainted |= finite < own.len() as u64;
            (position, values) = (position + own.len() as u64, rest);
        }
    })?;
    Ok(Picture { axes, cells: cells.into_iter().map(|cell| cell.0).collect() })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use symbols::Type;

    use super::*;
    use crate::Builtin;
    use crate::evaluate::tests::{OneArray, seeded};

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, ..seeded() })]

        #[test]
        fn statistics_and_cells_agree_with_a_plain_loop(pattern in prop::collection::vec(proptest::num::f64::ANY, 1..40), length in 1..70_000usize) {
            let values: Vec<_> = pattern.iter().copied().cycle().take(length).collect();
            let bytes: Vec<_> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
            let array = Object::from_bytes(Type::array_of(Builtin::Double.ty(), length as u64), &bytes);
            let (stats, finite) = (statistics(&array, &OneArray).unwrap(), || values.iter().copied().filter(|value| value.is_finite()));
            prop_assert_eq!((stats.count, stats.finite()), (length as u64, finite().count() as u64));
            prop_assert_eq!([stats.min, stats.max].map(|own| own.map(|own| own.near.0)), [finite().reduce(f64::min), finite().reduce(f64::max)]);
            prop_assert_eq!(stats.first_nan.clone(), values.iter().position(|value| value.is_nan()).map(|at| format!("[{at}]")));
            let (mean, scale) = (finite().map(|value| value / stats.finite() as f64).sum::<f64>(), finite().fold(1e-290, |scale, value| value.abs().max(scale)));
            prop_assert!((stats.mean.0 - mean).abs() <= 1e-9 * scale);
            let cells = picture(&array, [7, 7], &OneArray).unwrap().cells;
            prop_assert_eq!(cells.iter().map(|cell| cell.high.0).fold(f64::NEG_INFINITY, f64::max), finite().fold(f64::NEG_INFINITY, f64::max));
        }
    }
}
