//! The wait-for graph as a drawing. A box is a group of ranks, so its size does not grow with the job's.

use std::fmt::Write;

use ranks::RankSet;
use session::{Hang, Peer, Role, Standing};

use super::html::escape;
use super::span::position;

const BOX: (f64, f64) = (210.0, 66.0);
const NODE_LIMIT: usize = 12;
/// How many characters fit into a line of a box.
const LINE_LENGTH: usize = 27;

fn awaited(ranks: &RankSet, own: &Standing, size: u32) -> RankSet {
    match own.peer {
        Some(Peer::Offset(offset)) => {
            ranks.iter().map(|rank| (i64::from(rank) + offset).rem_euclid(size.into()) as u32).collect()
        }
        Some(Peer::Any) => RankSet::below(size),
        _ => own.waits_for.clone(),
    }
}

fn fitted(text: &str) -> String {
    let is_long = text.chars().count() > LINE_LENGTH;
    escape(&if is_long {
        text.chars().take(LINE_LENGTH - 1).chain(['…']).collect()
    } else {
        text.to_owned()
    })
}

/// Nothing, if nobody is known to wait for anybody.
pub fn drawing(hang: &Hang) -> Option<String> {
    let mut nodes = super::hang::rows(hang).0;
    nodes.truncate(NODE_LIMIT);
    // The boxes stand on an ellipse, clockwise from the left.
    let count = nodes.len() as f64;
    let radii = (70.0 + 42.0 * count.max(2.5), if count > 2.0 { 50.0 + 24.0 * count } else { 0.0 });
    let centre = |index: usize| {
        let angle = std::f64::consts::TAU * index as f64 / count;
        if count > 1.0 { (-radii.0 * angle.cos(), -radii.1 * angle.sin()) } else { (0.0, 0.0) }
    };
    let mut edges = String::new();
    for (from, (ranks, own)) in nodes.iter().enumerate() {
        let awaited = awaited(ranks, own, hang.size);
        for (to, target) in nodes.iter().enumerate().filter(|(_, target)| target.0.overlaps(&awaited)) {
            let is_own_wait = from == to && ranks.len() == 1 && own.peer == Some(Peer::Any);
            let class =
                if own.role == Role::Culprit && target.1.role == Role::Culprit { "cycle" } else { "wait" };
            if !is_own_wait {
                write!(
                    edges,
                    "<path class='{class}' marker-end='url(#{class})' d='{}'/>",
                    arrow(centre(from), centre(to))
                )
                .ok()?;
            }
        }
    }
    if edges.is_empty() {
        return None;
    }
    let (width, height) = (2.0 * radii.0 + BOX.0 + 20.0, 2.0 * radii.1 + BOX.1 + 110.0);
    let mut svg = format!(
        "<svg role='img' aria-label='who waits for whom' width='{width}' viewBox='{} {} {width} {height}'>",
        -width / 2.0,
        -height / 2.0
    );
    for class in ["cycle", "wait"] {
        let marker = "viewBox='0 0 10 10' refX='9' refY='5' markerWidth='6' markerHeight='6' orient='auto'";
        write!(svg, "<marker id='{class}' {marker}><path class='{class} tip' d='M0 0L10 5L0 10z'/></marker>")
            .ok()?;
    }
    svg += &edges;
    for (index, (ranks, own)) in nodes.iter().enumerate() {
        let ((x, y), (width, height)) = (centre(index), BOX);
        let class = if own.role == Role::Culprit { "culprit" } else { "other" };
        let title = escape(&format!("{} {}", ranks.named_briefly(), super::hang::envelope(own)));
        let corner = format!("x='{}' y='{}'", -width / 2.0, -height / 2.0);
        write!(svg, "<g transform='translate({x:.0} {y:.0})'><title>{title}</title>").ok()?;
        write!(svg, "<rect class='{class}' {corner} width='{width}' height='{height}' rx='8'/>").ok()?;
        let place: String =
            own.frame.iter().flat_map(|frame| position(frame).parts().to_vec()).map(|part| part.1).collect();
        let what = own.call.as_deref().or(own.doing.as_deref()).unwrap_or_default();
        let name = Some(ranks.named())
            .filter(|name| name.len() <= LINE_LENGTH)
            .unwrap_or(format!("{} ranks", ranks.len()));
        for (line, y) in [name.as_str(), what, &place].into_iter().zip([-13, 5, 23]) {
            write!(svg, "<text y='{y}'>{}</text>", fitted(line)).ok()?;
        }
        svg += "</g>";
    }
    Some(svg + "</svg>")
}

/// A curve from the edge of one box to that of another. It bends, so that the way back is a line of its own.
fn arrow(from: (f64, f64), to: (f64, f64)) -> String {
    if from == to {
        let (x, y) = (from.0, from.1 - BOX.1 / 2.0);
        return format!("M{:.0} {y:.0} c-30 -55 90 -55 60 -2", x - 30.0);
    }
    let (dx, dy) = (to.0 - from.0, to.1 - from.1);
    let bend = 36.0 / dx.hypot(dy);
    let middle = (from.0 + dx / 2.0 + dy * bend, from.1 + dy / 2.0 - dx * bend);
    let edge = |centre: (f64, f64)| {
        let (dx, dy) = (middle.0 - centre.0, middle.1 - centre.1);
        let part = ((BOX.0 / 2.0 + 3.0) / dx.abs()).min((BOX.1 / 2.0 + 3.0) / dy.abs());
        format!("{:.0} {:.0}", centre.0 + dx * part, centre.1 + dy * part)
    };
    format!("M{} Q{:.0} {:.0} {}", edge(from), middle.0, middle.1, edge(to))
}
