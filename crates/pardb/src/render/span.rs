//! Lines of styled text. Everything that is written passes through here, so no text from a program can
//! act on the terminal.

use std::borrow::Cow;
use std::io::IsTerminal;

use anstyle::{AnsiColor, Style};
use protocol::{Frame, FrameKind, base_name};
use ranks::{Groups, RankSet};
use session::Named;

use super::values::summary;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Look {
    Plain,
    Ranks,
    /// The few ranks that differ from the many.
    OddRanks,
    Function,
    Variable,
    File,
    Alarm,
    Quiet,
    Prompt,
    /// From cold to hot, by its number in the 256 colours.
    Heat(u8),
}

pub fn wants_colour() -> bool {
    let is_refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    std::io::stdout().is_terminal()
        && !is_refused
        && std::env::var_os("TERM").is_some_and(|name| name != "dumb")
}

/// The text with its control characters spelled out, except tabs and newlines.
pub fn harmless(text: &str) -> Cow<'_, str> {
    let is_active = |character: char| character.is_control() && character != '\t' && character != '\n';
    if !text.contains(is_active) {
        return text.into();
    }
    let spell = |character: char| {
        if is_active(character) { format!("\\{:03o}", character as u32) } else { character.into() }
    };
    text.chars().map(spell).collect::<String>().into()
}

pub fn paint(colour: bool, look: Look, text: &str) -> String {
    let style = match look {
        _ if !colour || text.is_empty() => Style::new(),
        Look::Plain => Style::new(),
        Look::Ranks => AnsiColor::Blue.on_default().bold(),
        Look::OddRanks => AnsiColor::Magenta.on_default().bold(),
        Look::Function => AnsiColor::Yellow.on_default(),
        Look::Variable => AnsiColor::Cyan.on_default(),
        Look::File => AnsiColor::Green.on_default(),
        Look::Alarm => AnsiColor::Red.on_default().bold(),
        Look::Quiet => Style::new().dimmed(),
        Look::Prompt => Style::new().bold(),
        Look::Heat(number) => anstyle::Ansi256Color(number).on_default(),
    };
    format!("{style}{}{style:#}", harmless(text))
}

/// A stretch of styled text.
#[derive(Clone, Default, PartialEq)]
pub struct Span(Vec<(Look, String)>);

impl Span {
    pub fn of(look: Look, text: impl Into<String>) -> Self {
        Self::default().and(look, text)
    }

    pub fn plain(text: impl Into<String>) -> Self {
        Self::of(Look::Plain, text)
    }

    pub fn and(mut self, look: Look, text: impl Into<String>) -> Self {
        self.0.push((look, text.into()));
        self
    }

    pub fn then(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub fn width(&self) -> usize {
        self.0.iter().map(|(_, text)| text.chars().count()).sum()
    }

    pub fn padded(self, width: usize) -> Self {
        let padding = " ".repeat(width.saturating_sub(self.width()));
        self.and(Look::Plain, padding)
    }

    /// In rows of at most so many characters.
    pub fn wrapped(&self, width: usize) -> Vec<Self> {
        let all =
            Vec::from_iter(self.parts().iter().flat_map(|(look, text)| text.chars().map(|own| (*look, own))));
        let row = |row: &[(Look, char)]| {
            let runs = row.chunk_by(|one, next| one.0 == next.0);
            runs.fold(Self::plain(""), |row, run| {
                row.and(run[0].0, String::from_iter(run.iter().map(|own| own.1)))
            })
        };
        if all.len() <= width { vec![self.clone()] } else { all.chunks(width.max(1)).map(row).collect() }
    }

    pub fn parts(&self) -> &[(Look, String)] {
        &self.0
    }

    pub fn painted(&self, colour: bool) -> String {
        self.0.iter().map(|(look, text)| paint(colour, *look, text)).collect()
    }
}

/// Lines whose cells stand under each other. A cell wider than `widest` does not push the other lines out.
pub fn columns(rows: Vec<Vec<Span>>, widest: usize) -> Vec<Span> {
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(&row[..row.len().saturating_sub(1)]) {
            *width = Some(cell.width()).filter(|&own| own <= widest).unwrap_or(0).max(*width);
        }
    }
    let line = |row: Vec<Span>| {
        let last = row.iter().rposition(|cell| cell.width() > 0).unwrap_or(0);
        let cells = row.into_iter().zip(&widths).take(last + 1).enumerate();
        cells.fold(Span::default(), |line, (index, (cell, &width))| match index {
            _ if index == last || width + cell.width() == 0 => line.then(cell),
            _ => line.then(cell.padded(width)).and(Look::Plain, "  "),
        })
    };
    rows.into_iter().map(line).collect()
}

/// Makes the `[0-3]` before an answer. A job of one rank needs none.
#[derive(Clone, Copy)]
pub struct Labels {
    pub shown: bool,
    /// A scattered set is cut short.
    pub is_brief: bool,
}

impl Labels {
    pub fn of(self, ranks: &RankSet) -> Span {
        self.among(ranks, 0)
    }

    /// `largest` is the size of the largest group that it stands beside.
    pub fn among(self, ranks: &RankSet, largest: usize) -> Span {
        let look = if ranks.len() * 3 <= largest { Look::OddRanks } else { Look::Ranks };
        if self.shown && !ranks.is_empty() {
            Span::of(look, format!("[{}]", if self.is_brief { ranks.brief() } else { ranks.label() }))
        } else {
            Span::default()
        }
    }

    /// The label and a space, then the text.
    pub fn before(self, ranks: &RankSet, text: Span) -> Span {
        let label = self.of(ranks);
        if label.width() == 0 { text } else { label.and(Look::Plain, " ").then(text) }
    }

    /// The groups with the most common first, so that the odd ones out end up next to the prompt.
    pub fn ordered<T: Ord>(self, groups: &Groups<T>) -> impl Iterator<Item = (Span, &T)> {
        let mut sorted = groups.by_rank();
        sorted.sort_by_key(|group| std::cmp::Reverse(group.0.len()));
        let largest = sorted.first().map_or(0, |group| group.0.len());
        sorted.into_iter().map(move |(ranks, answer)| (self.among(ranks, largest), answer))
    }
}

/// As `work (rank=<0 to 3>, n=8)`.
pub fn call(frame: &Frame, arguments: &[Named]) -> Span {
    let mut span = Span::of(Look::Function, super::names::name(frame.name().unwrap_or("??")));
    for (index, argument) in arguments.iter().enumerate() {
        let name =
            span.and(Look::Plain, if index == 0 { " (" } else { ", " }).and(Look::Variable, &argument.name);
        span = name.and(Look::Plain, "=").then(summary(&argument.values));
    }
    let mark = match frame.kind {
        _ if frame.kernel.is_some() => " [kernel]",
        _ if frame.is_region => " [OpenMP region]",
        FrameKind::Inlined => " [inlined]",
        FrameKind::TailCall if frame.line.is_some() => " [tail call]",
        _ => "",
    };
    span.and(Look::Plain, if arguments.is_empty() { "" } else { ")" }).and(Look::Quiet, mark)
}

/// The file and line, or else the module.
pub fn position(frame: &Frame) -> Span {
    match (&frame.file, frame.line, &frame.module) {
        (Some(file), Some(line), _) => Span::of(Look::File, format!("{}:{line}", base_name(file))),
        (_, _, Some(module)) => Span::of(Look::Quiet, base_name(module)),
        _ => Span::default(),
    }
}

/// As `work (n=8) at ring.c:6`.
pub fn frame_line(frame: &Frame, arguments: &[Named]) -> Span {
    let word = match frame {
        Frame { line: Some(_), .. } => " at ",
        Frame { module: Some(_), .. } => " of ",
        _ => "",
    };
    call(frame, arguments).and(Look::Plain, word).then(position(frame))
}
