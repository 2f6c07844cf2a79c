//! One value across ranks: a line for each answer, or a summary where most ranks have their own.

use protocol::{Spread, Value};
use ranks::Groups;
use session::Named;

use super::names;
use super::span::{Labels, Look, Span, columns};

/// An argument's value is cut to this length in a frame's line.
const ARGUMENT_WIDTH_LIMIT: usize = 60;
/// How many different answers get a line.
const LINE_LIMIT: usize = 32;
const SPARK_WIDTH: usize = 32;
const SPARKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// So many significant digits tell any two doubles apart.
pub const EXACT_DIGITS: usize = 17;

/// With so many significant digits at most.
pub fn rounded(number: f64, digits: usize) -> String {
    let near: f64 = format!("{number:.*e}", digits - 1).parse().unwrap_or(number);
    if near == 0.0 || (1e-4..1e15).contains(&near.abs()) { near.to_string() } else { format!("{near:e}") }
}

/// The least number of significant digits, from `least_digits` up, with which no two different `numbers` print alike.
pub fn distinguishing_digits(numbers: &[f64], least_digits: usize) -> usize {
    let mut sorted = numbers.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.dedup();
    let distinguishes =
        |&digits: &usize| sorted.windows(2).all(|pair| rounded(pair[0], digits) != rounded(pair[1], digits));
    (least_digits..EXACT_DIGITS).find(distinguishes).unwrap_or(EXACT_DIGITS)
}

/// Where a number lies between two, from 0 to 1. Halves keep the largest numbers from overflowing.
pub fn share(number: f64, (low, high): (f64, f64)) -> f64 {
    if high > low { ((number / 2.0 - low / 2.0) / (high / 2.0 - low / 2.0)).clamp(0.0, 1.0) } else { 0.5 }
}

fn pattern((slope, start): (f64, f64)) -> String {
    let start = if start.abs() < 1e-5 * slope.abs() { 0.0 } else { start };
    let number = |own: f64| rounded(own, if own.fract() == 0.0 { 17 } else { 6 });
    let scaled = if slope.abs() == 1.0 { "rank".into() } else { format!("{} * rank", number(slope.abs())) };
    match (slope, start) {
        (1.0, 0.0) => "equals the rank".into(),
        (..0.0, 0.0) => format!("equals -{scaled}"),
        (..0.0, _) => format!("equals {} - {scaled}", number(start)),
        (_, 0.0) => format!("equals {scaled}"),
        _ => format!("equals {scaled} {} {}", if start < 0.0 { '-' } else { '+' }, number(start.abs())),
    }
}

fn sparkline(spread: &Spread) -> String {
    let range = spread
        .points
        .iter()
        .fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), point| (low.min(point.1), high.max(point.1)));
    let bars = spread.points.chunks(spread.points.len().div_ceil(SPARK_WIDTH));
    bars.map(|own| {
        SPARKS[(own.iter().map(|point| share(point.1, range)).sum::<f64>() / own.len() as f64 * 7.0).round()
            as usize]
    })
    .collect()
}

/// As `<0 to 63>`, with the outliers.
fn brief(values: &Groups<Value>) -> String {
    let Some(spread) = Spread::of(values) else { return "<differs>".into() };
    let odd: String = spread
        .outliers
        .by_rank()
        .iter()
        .take(2)
        .map(|(ranks, value)| format!("; {value} in {}", ranks.named_briefly()))
        .collect();
    let range =
        if spread.low == spread.high { spread.low } else { format!("{} to {}", spread.low, spread.high) };
    format!("<{range}{odd}{}>", if spread.outliers.len() > 2 { "; ..." } else { "" })
}

/// One value for ranks that may differ, in little room.
pub fn summary(values: &Groups<Value>) -> Span {
    match values.iter().map(|(_, value)| value).collect::<Vec<_>>()[..] {
        [only] => match names::value(only, false) {
            text if text.chars().count() > ARGUMENT_WIDTH_LIMIT => {
                Span::plain(text.chars().take(ARGUMENT_WIDTH_LIMIT).chain("...".chars()).collect::<String>())
            }
            text => Span::plain(text),
        },
        _ => Span::of(Look::OddRanks, brief(values)),
    }
}

/// For an editor, which has one line and cuts that by itself.
pub fn one_line(values: &Groups<Value>) -> String {
    names::value(&Value::outline(values, &|part| Value::Scalar(brief(part))), false)
}

impl Labels {
    /// Labels and what they stand before, with the odd ones out last.
    pub fn value_rows(self, values: &Groups<Value>) -> Vec<(Span, Span)> {
        let each = |values: &Groups<Value>, largest: usize| {
            let mut groups = values.by_rank();
            groups.sort_by_key(|group| (group.1.is_tainted(), std::cmp::Reverse(group.0.len())));
            let largest = groups.iter().map(|group| group.0.len()).max().unwrap_or(0).max(largest);
            // A NaN is the last to be left out.
            let tainted = groups.iter().filter(|group| group.1.is_tainted()).count().min(LINE_LIMIT / 2);
            let hidden: Vec<_> = groups
                .drain((LINE_LIMIT - tainted).min(groups.len() - tainted)..groups.len() - tainted)
                .collect();
            let more = (!hidden.is_empty()).then(|| {
                let ranks = ranks::RankSet::union_of(hidden.iter().map(|group| group.0));
                (
                    Self { is_brief: true, ..self }.of(&ranks),
                    Span::of(Look::Quiet, format!("({} more values; a prefix shows them)", hidden.len())),
                )
            });
            groups
                .into_iter()
                .map(|(ranks, value)| (self.among(ranks, largest), Span::plain(names::value(value, true))))
                .chain(more)
                .collect::<Vec<_>>()
        };
        if !Spread::is_wanted(values) {
            return each(values, 0);
        }
        if let Some(spread) = Spread::of(values) {
            let text = format!(
                "{} to {}  {}",
                spread.low,
                spread.high,
                spread.line.map_or_else(|| sparkline(&spread), |line| format!("({})", pattern(line)))
            );
            return [(self.of(&spread.usual), Span::plain(text))]
                .into_iter()
                .chain(each(&spread.outliers, spread.usual.len()))
                .collect();
        }
        if Value::by_item(values).is_none() {
            return each(values, 0);
        }
        let whole = Value::outline(values, &|part| Value::Scalar(brief(part)));
        vec![(self.of(&values.ranks()), Span::plain(names::value(&whole, true)))]
    }

    /// One variable: on one line where one will do.
    pub fn variable(self, variable: &Named) -> Vec<Span> {
        let (name, mut rows) = (Span::of(Look::Variable, &variable.name), self.value_rows(&variable.values));
        if rows.len() == 1 {
            return vec![name.and(Look::Plain, " = ").then(rows.remove(0).1)];
        }
        let rows = rows.into_iter().map(|(label, value)| vec![Span::plain("  ").then(label), value]);
        [name.and(Look::Plain, " =")].into_iter().chain(columns(rows.collect(), 30)).collect()
    }
}
