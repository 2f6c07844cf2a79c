//! Plots in a terminal: lines of Braille dots, and heat maps of shaded blocks.

use protocol::{Axis, Patch, Picture};
use session::Plot;

use super::span::{Labels, Look, Span};
use super::values::{distinguishing_digits, rounded, share};

/// In characters, each of which has two dots across and four down.
const WIDTH: usize = 60;
const HEIGHT: usize = 10;
const DOT_BITS: [[u8; 2]; 4] = [[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]];
const MAP_HEIGHT: usize = 24;
const MARGIN: usize = 11;

/// They tell high from low without colour too.
const SHADES: [(char, u8); 8] =
    [('.', 21), (':', 33), ('-', 44), ('+', 78), ('░', 148), ('▒', 220), ('▓', 208), ('█', 196)];

/// The range of the values, and the labels of its ends.
struct Scale {
    range: (f64, f64),
    low_label: String,
    high_label: String,
}

impl Scale {
    fn new(range: (f64, f64)) -> Self {
        let digits = distinguishing_digits(&[range.0, range.1], 5);
        Self { range, low_label: rounded(range.0, digits), high_label: rounded(range.1, digits) }
    }

    fn margin(&self, text: &str, edge: &str) -> Span {
        let width = MARGIN.max(self.low_label.len()).max(self.high_label.len());
        Span::of(Look::Quiet, format!("{text:>width$} {edge}"))
    }
}

fn footer(axis: &Axis, width: usize, name: &str, scale: &Scale) -> Span {
    let (first, last) =
        (axis.first.to_string(), axis.first.wrapping_add_unsigned(axis.count - 1).to_string());
    scale
        .margin(name, " ")
        .and(Look::Quiet, format!("{first} {last:>0$}", width.saturating_sub(first.len() + 1)))
}

fn line(cells: &[Patch], axis: &Axis, scale: &Scale, name: &str) -> Vec<Span> {
    let (mut dots, mut marks, mut previous) = ([[0u8; WIDTH]; HEIGHT], [' '; WIDTH], None);
    let row = |number: f64| ((1.0 - share(number, scale.range)) * (4 * HEIGHT - 1) as f64).round() as usize;
    for across in 0..2 * WIDTH {
        let cell = &cells[across * cells.len() / (2 * WIDTH)];
        marks[across / 2] = if cell.is_tainted { '!' } else { marks[across / 2] };
        let own = (cell.low <= cell.high).then(|| (row(cell.high.0), row(cell.low.0)));
        // Each column reaches to its neighbour, so that a steep line has no gaps.
        if let Some((top, bottom)) = own {
            let (before_top, before_bottom) = previous.unwrap_or((top, bottom));
            (top.min(before_bottom + 1)..=bottom.max(before_top.saturating_sub(1)))
                .for_each(|down| dots[down / 4][across / 2] |= DOT_BITS[down % 4][across % 2]);
        }
        previous = own;
    }
    let rows = dots.iter().enumerate().map(|(index, own)| {
        let label = [(0, &scale.high_label), (HEIGHT - 1, &scale.low_label)]
            .into_iter()
            .find(|end| end.0 == index)
            .map(|end| end.1.clone());
        let drawn: String = own
            .iter()
            .map(|&bits| char::from_u32(0x2800 + u32::from(bits)).filter(|_| bits != 0).unwrap_or(' '))
            .collect();
        scale.margin(&label.unwrap_or_default(), "│").and(Look::Variable, drawn.trim_end())
    });
    let marks = marks
        .contains(&'!')
        .then(|| scale.margin("", "│").and(Look::Alarm, String::from_iter(marks).trim_end()));
    rows.chain(marks).chain([footer(axis, WIDTH, name, scale)]).collect()
}

fn map(picture: &Picture, down: &Axis, across: &Axis, scale: &Scale) -> Vec<Span> {
    // A character is twice as tall as it is wide.
    let (rows, repeats): (Vec<_>, _) = (
        picture.cells.chunks(across.cells as usize).collect(),
        if across.cells as usize <= WIDTH / 2 { 2 } else { 1 },
    );
    let together = rows.len().div_ceil(MAP_HEIGHT);
    let line = |(index, rows): (usize, &[&[Patch]])| {
        let label =
            down.first.wrapping_add_unsigned(((index * together) as u64 * down.count).div_ceil(down.cells));
        (0..across.cells as usize).fold(scale.margin(&label.to_string(), "│"), |line, column| {
            let mean = rows.iter().map(|row| share(row[column].mean.0, scale.range)).sum::<f64>()
                / rows.len() as f64;
            let (shade, colour) = SHADES[((mean * SHADES.len() as f64) as usize).min(SHADES.len() - 1)];
            let (look, shade) = if rows.iter().any(|row| row[column].is_tainted) {
                (Look::OddRanks, '!')
            } else {
                (Look::Heat(colour), shade)
            };
            line.and(look, shade.to_string().repeat(repeats))
        })
    };
    rows.chunks(together)
        .enumerate()
        .map(line)
        .chain([footer(across, across.cells as usize * repeats, "", scale)])
        .collect()
}

pub fn lines(plot: &Plot, labels: Labels) -> Vec<Span> {
    let (mut lines, mut legend) = (Vec::new(), Span::default());
    let scale = &Scale::new(plot.range().unwrap_or_default());
    for (ranks, picture) in &plot.pictures {
        lines.push(labels.before(ranks, Span::of(Look::Variable, &plot.expression)));
        match &picture.axes[..] {
            [down, across] => {
                lines.extend(map(picture, down, across, scale));
                let shades =
                    SHADES.iter().fold(scale.margin(&scale.low_label, " "), |shades, &(shade, colour)| {
                        shades.and(Look::Heat(colour), shade)
                    });
                legend = shades.and(Look::Quiet, format!(" {}", scale.high_label));
            }
            axes => lines.extend(axes.iter().flat_map(|axis| {
                line(&picture.cells, axis, scale, if plot.is_over_ranks { "rank" } else { "index" })
            })),
        }
    }
    let is_tainted = plot.pictures.iter().flat_map(|own| &own.1.cells).any(|cell| cell.is_tainted);
    lines.extend((legend.width() > 0).then_some(legend));
    lines.extend(is_tainted.then(|| scale.margin("", " ").and(Look::Quiet, "! marks a NaN or an infinity")));
    lines
}
