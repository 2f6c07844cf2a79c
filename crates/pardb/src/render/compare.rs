//! `diff` and `stats` as people read them.

use protocol::{Extreme, Stats};
use session::{Diff, Statistics};

use super::span::{Labels, Look, Span, columns};
use super::values::{EXACT_DIGITS, distinguishing_digits, rounded};

/// With more rows than this, only those that stand out are shown.
const ROW_LIMIT: usize = 16;

pub fn diff_lines(diff: &Diff, labels: Labels) -> Vec<Span> {
    let mut lines: Vec<_> = diff.variables.iter().flat_map(|variable| labels.variable(variable)).collect();
    if lines.is_empty() && diff.omitted.is_empty() {
        lines.push(Span::plain(if diff.uncompared.is_empty() {
            "no difference"
        } else {
            "no difference in what was compared"
        }));
    }
    let remark = |text: &str, names: &[String]| {
        (!names.is_empty()).then(|| Span::of(Look::Quiet, format!("({text}: {})", names.join(", "))))
    };
    lines.extend(
        [
            remark("`diff` of one element shows all of it; there is more in", &diff.omitted),
            remark("not compared", &diff.uncompared),
        ]
        .into_iter()
        .flatten(),
    );
    lines
}

/// The significant digits of the columns of one table, with which different values never print alike.
#[derive(Clone, Copy)]
struct Precision {
    extreme_digits: usize,
    mean_digits: usize,
}

/// The mean, without the rounding error that could put it outside the elements.
fn clamped_mean(stats: &Stats) -> Option<f64> {
    Some(stats.mean.0.max(stats.min?.near.0).min(stats.max?.near.0))
}

impl Precision {
    /// So many digits tell any two single-precision numbers apart.
    const LEAST_DIGITS: usize = 9;

    fn of(rows: &[&Stats]) -> Self {
        let extremes_of =
            |stats: &Stats| stats.min.into_iter().chain(stats.max).map(|extreme| extreme.near.0);
        let is_short_single = |number: f64| f64::from(number as f32) == number && number.abs() < 1e9;
        let are_singles = rows.iter().flat_map(|stats| extremes_of(stats)).all(is_short_single);
        let means: Vec<_> = rows.iter().filter_map(|stats| clamped_mean(stats)).collect();
        let mut mean_digits = distinguishing_digits(&means, Self::LEAST_DIGITS);
        for stats in rows {
            let row: Vec<_> = extremes_of(stats).chain(clamped_mean(stats)).collect();
            mean_digits = distinguishing_digits(&row, mean_digits);
        }
        // More digits can round two numbers together again, if seldom.
        mean_digits = distinguishing_digits(&means, mean_digits);
        Self { extreme_digits: if are_singles { Self::LEAST_DIGITS } else { EXACT_DIGITS }, mean_digits }
    }
}

fn stats_row(label: Span, own: &Stats, places: [String; 2], precision: Precision) -> Vec<Span> {
    let extreme = |own: Option<Extreme>| {
        own.map_or("-".into(), |own| {
            own.exact.map_or_else(|| rounded(own.near.0, precision.extreme_digits), |exact| exact.to_string())
        })
    };
    let odd = |count: u64, place: String| {
        if count == 0 {
            Span::plain("0")
        } else {
            Span::of(Look::Alarm, format!("{count}, first at {place}"))
        }
    };
    let mean = match clamped_mean(own) {
        Some(mean) if own.min != own.max => rounded(mean, precision.mean_digits),
        _ => extreme(own.min),
    };
    let [nan, inf] = places;
    [label]
        .into_iter()
        .chain([own.count.to_string(), extreme(own.min), extreme(own.max), mean].map(Span::plain))
        .chain([odd(own.nan, nan), odd(own.inf, inf)])
        .collect()
}

pub fn stats_lines(report: &Statistics, labels: Labels) -> Vec<Span> {
    let (groups, total) = (report.ranks.by_rank(), &report.total);
    let holder = |test: &dyn Fn(&Stats) -> bool| groups.iter().position(|group| test(group.1));
    let ends = [holder(&|own| own.min == total.min), holder(&|own| own.max == total.max)];
    let mut odd = (0..groups.len())
        .filter(|&index| groups[index].1.finite() < groups[index].1.count)
        .take(ROW_LIMIT)
        .peekable();
    let shown: Vec<_> = (0..groups.len())
        .filter(|&index| {
            odd.next_if_eq(&index).is_some() || groups.len() <= ROW_LIMIT || ends.contains(&Some(index))
        })
        .collect();
    let places =
        |own: &Stats| [&own.first_nan, &own.first_inf].map(|place| place.clone().unwrap_or_default());
    let shown_stats: Vec<_> = shown.iter().map(|&index| groups[index].1).chain([total]).collect();
    let precision = Precision::of(&shown_stats);
    let mut rows = vec![
        ["", "count", "min", "max", "mean", "NaN", "infinite"]
            .map(|word| Span::of(Look::Quiet, word))
            .to_vec(),
    ];
    rows.extend(shown.iter().map(|&index| {
        stats_row(labels.of(groups[index].0), groups[index].1, places(groups[index].1), precision)
    }));
    if report.ranks.ranks().len() > 1 {
        let of_rank = |place: &String, test: &dyn Fn(&Stats) -> bool| {
            format!("{place} of rank {}", holder(test).and_then(|index| groups[index].0.first()).unwrap_or(0))
        };
        let [nan, inf] = places(total);
        rows.push(stats_row(
            Span::of(Look::Prompt, "all"),
            total,
            [of_rank(&nan, &|own| own.nan > 0), of_rank(&inf, &|own| own.inf > 0)],
            precision,
        ));
    }
    let remarks = [
        (
            shown.len() < groups.len(),
            "(only the ranks with a NaN, an infinity or an extreme are listed; a prefix shows others)",
        ),
        (total.of_magnitudes, "(of the magnitudes)"),
    ];
    columns(rows, 40)
        .into_iter()
        .chain(remarks.into_iter().filter(|own| own.0).map(|own| Span::of(Look::Quiet, own.1)))
        .collect()
}
