//! Plots as PNG and SVG files.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use plotters::coord::Shift;
use plotters::prelude::*;
use protocol::{Axis, Picture};
use session::Plot;

use super::span::harmless;
use super::values::{distinguishing_digits, rounded, share};

const SIZE: (u32, u32) = (1100, 760);
const FONT: &str = "sans-serif";
const SCALE_WIDTH: u32 = 130;
/// From low to high, rising in brightness.
const SHADES: [[f64; 3]; 5] = [
    [40.0, 20.0, 90.0],
    [50.0, 90.0, 150.0],
    [30.0, 150.0, 140.0],
    [120.0, 200.0, 80.0],
    [250.0, 230.0, 40.0],
];

type Drawn<B> = DrawResult<(), B>;

fn shade(share: f64) -> RGBColor {
    let place = share * (SHADES.len() - 1) as f64;
    let below = (place as usize).min(SHADES.len() - 2);
    let [red, green, blue] = [0, 1, 2].map(|part| {
        (SHADES[below][part] + (SHADES[below + 1][part] - SHADES[below][part]) * (place - below as f64)) as u8
    });
    RGBColor(red, green, blue)
}

/// Where a cell begins, with each index in the middle of its own room.
fn edge(axis: &Axis, cell: usize) -> f64 {
    axis.first as f64 + (cell as u64 * axis.count).div_ceil(axis.cells) as f64 - 0.5
}

fn whole_label(number: &f64) -> String {
    if number.fract() == 0.0 { (*number as i64).to_string() } else { String::new() }
}

/// Maps the values of a plot to coordinates. The library can span neither the largest numbers nor a range that is
/// narrow for its magnitude.
struct ValueAxis {
    offset: f64,
    factor: f64,
    coordinates: std::ops::Range<f64>,
    label_digits: usize,
}

/// Enough significant digits for ticks that are a twentieth of `range` apart.
fn tick_digits((low, high): (f64, f64), least_digits: usize) -> usize {
    let ticks: Vec<_> =
        (0..=20).map(|tick| f64::from(tick) / 20.0).map(|share| interpolate((low, high), share)).collect();
    distinguishing_digits(&ticks, least_digits)
}

fn interpolate((low, high): (f64, f64), share: f64) -> f64 {
    (low / 2.0 + (high / 2.0 - low / 2.0) * share) * 2.0
}

/// The width in pixels of a label of `digits` significant digits, with room for a sign and a point.
fn label_width(digits: usize) -> u32 {
    10 * (digits as u32 + 3)
}

impl ValueAxis {
    fn new((low, high): (f64, f64)) -> Self {
        let label_digits = tick_digits((low, high), 7);
        let is_narrow = high > low && high - low < 1e-9 * low.abs();
        let offset = if is_narrow { low } else { 0.0 };
        let (low, high) = (low - offset, high - offset);
        let factor = 10f64.powi(low.abs().max(high.abs()).max(1e-300).log10().floor() as i32);
        let (low, high) = (low / factor, high / factor);
        let padding = if high - low > 1e-10 { (high - low) / 20.0 } else { 0.5 };
        Self { offset, factor, coordinates: low - padding..high + padding, label_digits }
    }

    fn coordinate(&self, value: f64) -> f64 {
        (value - self.offset) / self.factor
    }

    fn label(&self, coordinate: f64) -> String {
        rounded(coordinate * self.factor + self.offset, self.label_digits)
    }
}

fn lines<B: DrawingBackend>(area: &DrawingArea<B, Shift>, plot: &Plot) -> Drawn<B> {
    let axes = || plot.pictures.iter().map(|own| &own.1.axes[0]);
    let across = axes().map(|axis| edge(axis, 0)).fold(f64::MAX, f64::min)
        ..axes().map(|axis| edge(axis, axis.cells as usize)).fold(f64::MIN, f64::max);
    let value_axis = ValueAxis::new(plot.range().unwrap_or_default());
    let up = value_axis.coordinates.clone();
    let mut chart = ChartBuilder::on(area)
        .margin(20)
        .x_label_area_size(50)
        .y_label_area_size(label_width(value_axis.label_digits))
        .build_cartesian_2d(across, up.clone())?;
    let value = |coordinate: &f64| value_axis.label(*coordinate);
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0).label_style((FONT, 18)).x_label_formatter(&whole_label).y_label_formatter(&value);
    mesh.x_desc(if plot.is_over_ranks { "rank" } else { "index" }).draw()?;
    for (index, (ranks, Picture { axes, cells })) in plot.pictures.iter().enumerate() {
        let (colour, middle) = (Palette99::pick(3 + index).stroke_width(2), |cell| {
            (edge(&axes[0], cell) + edge(&axes[0], cell + 1)) / 2.0
        });
        let placed: Vec<_> = cells.iter().enumerate().map(|(cell, own)| (middle(cell), own)).collect();
        let runs = placed.split(|(_, own)| own.low > own.high).map(|run| {
            run.iter().flat_map(|&(at, own)| {
                [own.low.0, own.high.0].map(|value| (at, value_axis.coordinate(value)))
            })
        });
        let series =
            chart.draw_series(runs.map(|points| PathElement::new(points.collect::<Vec<_>>(), colour)))?;
        series
            .label(ranks.named_briefly())
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour));
        let few = placed.iter().filter(|(_, own)| cells.len() <= 128 && own.low <= own.high);
        chart.draw_series(
            few.map(|&(at, own)| Circle::new((at, value_axis.coordinate(own.low.0)), 3, colour.filled())),
        )?;
        let tainted = placed.iter().filter(|(_, own)| own.is_tainted);
        chart.draw_series(
            tainted.map(|&(at, _)| PathElement::new([(at, up.start), (at, up.end)], RED.stroke_width(2))),
        )?;
    }
    chart
        .configure_series_labels()
        .label_font((FONT, 18))
        .background_style(WHITE.mix(0.8))
        .position(SeriesLabelPosition::UpperRight)
        .draw()
}

fn maps<B: DrawingBackend>(area: &DrawingArea<B, Shift>, plot: &Plot) -> Drawn<B> {
    let range = plot.range().unwrap_or_default();
    let label_digits = tick_digits(range, 4);
    let extra_width = label_width(label_digits) - label_width(4);
    let (panels, scale) = area.split_horizontally(SIZE.0 - SCALE_WIDTH - extra_width);
    let columns = (plot.pictures.len() - 1).isqrt() + 1;
    for (panel, (ranks, Picture { axes, cells })) in
        panels.split_evenly((plot.pictures.len().div_ceil(columns), columns)).iter().zip(&plot.pictures)
    {
        let (down, across) = (&axes[0], &axes[1]);
        let mut builder = ChartBuilder::on(panel);
        builder
            .caption(ranks.named_briefly(), (FONT, 18))
            .margin(10)
            .x_label_area_size(25)
            .y_label_area_size(50);
        // The first row is at the top, as in the text.
        let mut chart = builder.build_cartesian_2d(
            edge(across, 0)..edge(across, across.cells as usize),
            -edge(down, down.cells as usize)..-edge(down, 0),
        )?;
        let row_label = |number: &f64| whole_label(&-number);
        chart
            .configure_mesh()
            .disable_mesh()
            .label_style((FONT, 16))
            .x_labels(6)
            .y_labels(6)
            .x_label_formatter(&whole_label)
            .y_label_formatter(&row_label)
            .draw()?;
        chart.draw_series(cells.iter().enumerate().map(|(index, own)| {
            let (row, column) = (index / across.cells as usize, index % across.cells as usize);
            let corners =
                [(edge(across, column), -edge(down, row)), (edge(across, column + 1), -edge(down, row + 1))];
            Rectangle::new(
                corners,
                if own.is_tainted { RED } else { shade(share(own.mean.0, range)) }.filled(),
            )
        }))?;
    }
    let mut chart = ChartBuilder::on(&scale)
        .margin(15)
        .margin_top(40)
        .right_y_label_area_size(80 + extra_width)
        .build_cartesian_2d(0.0..1.0, 0.0..1.0)?;
    let value = |share: &f64| rounded(interpolate(range, *share), label_digits);
    chart
        .configure_mesh()
        .disable_mesh()
        .label_style((FONT, 16))
        .y_labels(6)
        .y_label_formatter(&value)
        .draw()?;
    let bands = (0..100).map(|band| f64::from(band) / 100.0);
    chart
        .draw_series(bands.map(|low| Rectangle::new([(0.0, low), (1.0, low + 0.01)], shade(low).filled())))
        .map(drop)
}

fn paint<B: DrawingBackend>(backend: B, plot: &Plot) -> Result<()> {
    let (root, is_tainted) = (
        backend.into_drawing_area(),
        plot.pictures.iter().flat_map(|own| &own.1.cells).any(|cell| cell.is_tainted),
    );
    let title =
        format!("{}{}", harmless(&plot.expression), if is_tainted { "  (red: NaN or infinity)" } else { "" });
    let draw = if plot.pictures.iter().all(|own| own.1.axes.len() == 2) { maps } else { lines };
    let drawn = root
        .fill(&WHITE)
        .and_then(|()| draw(&root.titled(&title, (FONT, 26))?, plot))
        .and_then(|()| root.present());
    drawn.map_err(|error| anyhow!("cannot draw the plot: {error}"))
}

pub fn draw(plot: &Plot, path: &Path) -> Result<()> {
    plotters::style::register_font(FONT, FontStyle::Normal, epaint_default_fonts::HACK_REGULAR)
        .ok()
        .context("the font is damaged")?;
    let mut bytes = Vec::new();
    if path.extension().is_some_and(|own| own.eq_ignore_ascii_case("svg")) {
        let mut text = String::new();
        paint(SVGBackend::with_string(&mut text, SIZE), plot)?;
        bytes = text.into();
    } else {
        let mut pixels = vec![0; (SIZE.0 * SIZE.1 * 3) as usize];
        paint(BitMapBackend::with_buffer(&mut pixels, SIZE), plot)?;
        let mut encoder = png::Encoder::new(&mut bytes, SIZE.0, SIZE.1);
        encoder.set_color(png::ColorType::Rgb);
        encoder.write_header()?.write_image_data(&pixels)?;
    }
    std::fs::write(path, bytes).with_context(|| format!("cannot write to {}", path.display()))
}
