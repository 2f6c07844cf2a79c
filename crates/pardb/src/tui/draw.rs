//! Puts the model on the screen.

use protocol::{Reason, base_name};
use ranks::RankSet;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph};
use session::Overview;

use super::keys::{KEYS, Pane, View};
use super::model::Model;
use crate::render::{self, Look, harmless};

/// The source scrolls when the cursor comes this near to an edge.
const CONTEXT: usize = 3;
const LABEL_LIMIT: usize = 14;

fn styled(line: &render::Span) -> Line<'static> {
    let part = |(look, text): &(Look, String)| {
        let span = Span::raw(harmless(text).replace('\t', "    ").replace('\n', " "));
        match look {
            Look::Plain => span,
            Look::Ranks => span.light_blue().bold(),
            Look::OddRanks => span.magenta().bold(),
            Look::Function => span.yellow(),
            Look::Variable => span.cyan(),
            Look::File => span.green(),
            Look::Alarm => span.red().bold(),
            Look::Quiet => span.dark_gray(),
            Look::Prompt => span.bold(),
            Look::Heat(number) => span.fg(Color::Indexed(*number)),
        }
    };
    line.parts().iter().map(part).collect()
}

/// Draws a rule with a title, and gives the room below it.
fn titled<'a>(frame: &mut Frame, area: Rect, title: impl Into<Line<'a>>, has_neighbour: bool) -> Rect {
    let borders = if has_neighbour { Borders::TOP | Borders::LEFT } else { Borders::TOP };
    let block =
        Block::new().borders(borders).border_style(Color::DarkGray).title(title.into().fg(Color::Reset));
    frame.render_widget(&block, area);
    block.inner(area)
}

/// The states that ranks are in, the gravest first. Each has a sign too, for those who do not see the colours.
fn states(overview: &Overview) -> Vec<(RankSet, &'static str, &'static str, Color)> {
    let those = |test: fn(&Reason) -> bool| overview.stopped.ranks_where(test);
    let failed = those(|own| own.failure().is_some() || matches!(own, Reason::Signal(_)));
    let all = [
        (failed.clone(), "✖", "failed", Color::Red),
        (those(|own| matches!(own, Reason::Lost(_))), "?", "lost", Color::Magenta),
        (
            those(|own| matches!(own, Reason::Breakpoint(_) | Reason::Watchpoint(_))),
            "●",
            "at a breakpoint",
            Color::Yellow,
        ),
        (
            those(|own| matches!(own, Reason::Step | Reason::Interrupt | Reason::Called)),
            "■",
            "stopped",
            Color::LightBlue,
        ),
        (overview.running.clone(), "▶", "running", Color::Green),
        (those(|own| matches!(own, Reason::Ended(_))), "·", "ended", Color::DarkGray),
    ];
    all.into_iter().filter(|own| !own.0.is_empty()).collect()
}

impl Pane {
    /// One that `rests_at_end` shows its last lines until it is scrolled.
    fn list<'a>(
        &mut self,
        frame: &mut Frame,
        area: Rect,
        lines: impl ExactSizeIterator<Item = &'a render::Span>,
        rests_at_end: bool,
    ) {
        let hidden = lines.len().saturating_sub(area.height.into());
        *self = Self { area, scroll: self.scroll.min(hidden) };
        let shown = lines
            .skip(if rests_at_end { hidden - self.scroll } else { self.scroll })
            .take(area.height.into());
        frame.render_widget(Paragraph::new(Vec::from_iter(shown.map(styled))), area);
    }
}

impl View {
    pub(super) fn draw(&mut self, frame: &mut Frame, model: &mut Model) {
        use Constraint::{Fill, Length, Percentage};
        let area = frame.area();
        let rows = (2 * model.overview.all.len())
            .div_ceil(area.width.max(1).into())
            .clamp(1, (area.height / 12).max(1).into());
        let fresh = model.explanation.take();
        self.explanation = fresh.map(|count| count + self.explanation.unwrap_or(0)).or(self.explanation);
        let lower = Percentage(if self.explanation.is_some() {
            70
        } else if self.is_typing {
            45
        } else {
            25
        });
        let [map, upper, lower, prompt, help] =
            Layout::vertical([Length(1 + rows as u16), Fill(1), lower, Length(1), Length(1)]).areas(area);
        let [[source, side], [log, output]] =
            [upper, lower].map(|own| Layout::horizontal([Fill(11), Fill(9)]).areas(own));
        let stack_height = (model.stack.len() as u16).saturating_add(1).clamp(3, (side.height / 2).max(3));
        let [stack, locals] = Layout::vertical([Length(stack_height), Fill(1)]).areas(side);
        self.draw_map(frame, map, &model.overview);
        self.draw_source(frame, source, model);
        // They are asked for again only when the command has ended.
        let is_stale = model.is_busy && model.overview.running.overlaps(&model.overview.focus);
        let inner =
            titled(frame, stack, if is_stale { " stacks, at the last stop " } else { " stacks " }, true);
        self.stack.list(frame, inner, model.stack.iter(), true);
        let inner =
            titled(frame, locals, if is_stale { " locals, at the last stop " } else { " locals " }, true);
        self.locals.list(frame, inner, model.locals.iter(), false);
        // The job's output takes room only once there is some.
        let shows_output = !model.output.is_empty() && self.explanation.is_none();
        let inner = titled(frame, if shows_output { log } else { lower }, " pardb ", false);
        let rows_from = |first: usize| {
            Vec::from_iter(model.log.range(first..).flat_map(|line| line.wrapped(inner.width.into())))
        };
        // An explanation is read from its beginning.
        if let Some(count) = fresh.and(self.explanation) {
            self.log.scroll =
                rows_from(model.log.len().saturating_sub(count)).len().saturating_sub(inner.height.into());
        }
        self.log.list(frame, inner, rows_from(0).iter(), true);
        if shows_output {
            let inner = titled(frame, output, " output ", true);
            self.output.list(frame, inner, model.output.iter(), true);
        }
        self.draw_prompt(frame, prompt, model);
        frame.render_widget(self.help_line(help.width.into()), help);
        if !render::wants_colour() {
            frame.buffer_mut().set_style(area, Style::new().fg(Color::Reset).bg(Color::Reset));
        }
    }

    fn draw_map(&mut self, frame: &mut Frame, area: Rect, overview: &Overview) {
        let (states, size) = (states(overview), overview.all.last().map_or(0, |last| last as usize + 1));
        let room = (usize::from(area.width) * usize::from(area.height.saturating_sub(1))).max(1);
        let (width, each) = (if 2 * size <= room { 2 } else { 1 }, size.div_ceil(room).max(1));
        let mut title = vec![
            Span::raw(if size == 0 {
                " no job runs; r starts it ".into()
            } else {
                format!(" {size} rank{} ", if size == 1 { "" } else { "s" })
            })
            .bold(),
        ];
        title.extend(
            states
                .iter()
                .map(|(ranks, sign, word, colour)| format!(" {sign} {} {word} ", ranks.len()).fg(*colour)),
        );
        title.extend((each > 1).then(|| format!(" a cell is {each} ranks ").dark_gray()));
        let inner = titled(frame, area, title, false);
        let cells =
            inner.positions().filter(|own| (own.x - inner.x) % width == 0).zip((0..size).step_by(each));
        self.cells = cells
            .map(|(at, first)| {
                (
                    Rect::new(at.x, at.y, width, 1),
                    RankSet::range(first as u32, (first + each).min(size) as u32 - 1),
                )
            })
            .collect();
        let is_narrowed = !overview.all.without(&overview.focus).is_empty();
        for (area, ranks) in &self.cells {
            let sign = states
                .iter()
                .find(|own| own.0.overlaps(ranks))
                .map_or("-".dark_gray(), |own| own.1.fg(own.3));
            frame.render_widget(
                if is_narrowed && ranks.overlaps(&overview.focus) { sign.reversed() } else { sign },
                area.intersection(inner),
            );
        }
    }

    fn draw_source(&mut self, frame: &mut Frame, area: Rect, model: &Model) {
        let name = model.source.as_ref().map_or("source".into(), |own| harmless(base_name(&own.file)));
        let area = titled(frame, area, format!(" {name} ").bold(), false);
        let (lines, height, cursor) = (
            model.source.as_ref().map_or(&[][..], |own| &own.lines),
            usize::from(area.height),
            model.cursor as usize,
        );
        let (top, context) = (self.source.scroll, CONTEXT.min(height / 3));
        let top =
            if (top + 1..=top + height).contains(&cursor) { top } else { cursor.saturating_sub(height / 2) };
        let top = top
            .min(cursor.saturating_sub(context + 1))
            .max((cursor + context).saturating_sub(height))
            .min(lines.len().saturating_sub(height));
        let label = |ranks: &RankSet| {
            Some(ranks.label())
                .filter(|own| own.len() <= LABEL_LIMIT)
                .unwrap_or_else(|| format!("{} ranks", ranks.len()))
        };
        let (labels, digits) = (
            model.marks.values().map(|own| label(own).len() + 1).max().unwrap_or(0),
            lines.len().to_string().len(),
        );
        (self.source, self.margin) = (Pane { area, scroll: top }, (labels + digits + 2) as u16);
        for ((number, text), row) in (1u32..).zip(lines).skip(top).zip(area.rows()) {
            let here = model.marks.get(&number).map(|own| own.without(&model.overview.running));
            let here = here.as_ref().filter(|own| !own.is_empty());
            let mark = format!("{:>labels$}", here.map(|ranks| label(ranks) + "▸").unwrap_or_default());
            let is_in_focus = here.is_some_and(|ranks| ranks.overlaps(&model.overview.focus));
            let (dot, shown) = (
                if model.breakpoints.contains_key(&number) { "●" } else { " " },
                Span::raw(format!("{number:>digits$}")),
            );
            let margin = [
                if is_in_focus { mark.light_blue().bold() } else { mark.dark_gray() },
                dot.red(),
                if number == model.cursor { shown.reversed() } else { shown.dark_gray() },
                " ".into(),
            ];
            let line = Line::from_iter(margin.into_iter().chain(text.iter().cloned()));
            frame.render_widget(if is_in_focus { line.bold() } else { line }, row);
        }
    }

    fn draw_prompt(&self, frame: &mut Frame, area: Rect, model: &Model) {
        let state =
            model.progress.as_deref().or(model.is_busy.then_some("working; Ctrl-C interrupts")).map(harmless);
        frame.render_widget(Line::from(state.unwrap_or_default().dark_gray()).right_aligned(), area);
        let before = model.prompt.chars().count();
        let hidden = (before + model.input.visual_cursor() + 1).saturating_sub(area.width.into());
        let line = Line::from_iter([
            if self.is_typing { model.prompt.clone().bold() } else { model.prompt.clone().dark_gray() },
            harmless(model.input.value()).into_owned().into(),
        ]);
        frame.render_widget(Paragraph::new(line).scroll((0, hidden as u16)), area);
        if self.is_typing {
            frame.set_cursor_position((
                area.x + (before + model.input.visual_cursor() - hidden) as u16,
                area.y,
            ));
        }
    }

    /// As many keys as fit, the most needed first.
    fn help_line(&self, mut room: usize) -> Line<'static> {
        let letters =
            |range: std::ops::Range<usize>| KEYS[range].iter().map(|own| (own.0.to_string(), own.1));
        let named =
            |all: &[(&str, &'static str)]| Vec::from_iter(all.iter().map(|own| (own.0.to_owned(), own.1)));
        let keys: Vec<_> = match self.doubted {
            Some(key) => vec![(key.to_string(), "again, and a job that pardb has launched is ended")],
            None if self.is_typing => named(&[
                ("Enter", "run it"),
                ("Tab", "complete"),
                ("↑↓", "history"),
                ("PgUp", "scroll"),
                ("Esc", "back to the keys"),
            ]),
            None => letters(0..4)
                .chain(named(&[
                    ("b", "break"),
                    ("Tab", "group"),
                    (":", "command"),
                    ("q", "quit"),
                    ("i", "interrupt"),
                    ("←→", "rank"),
                    ("a", "all"),
                ]))
                .chain(letters(4..KEYS.len()))
                .collect(),
        };
        room += 2;
        let fitting = keys.into_iter().take_while(|(key, word)| {
            room.checked_sub(key.chars().count() + word.len() + 3).inspect(|&left| room = left).is_some()
        });
        fitting.flat_map(|(key, word)| [key.yellow().bold(), format!(" {word}  ").into()]).collect()
    }
}
