//! What keys and the mouse do.

use ranks::RankSet;
use ratatui::crossterm::event::{
    Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEvent, MouseEventKind,
};
use ratatui::layout::{Position, Rect};
use tui_input::backend::crossterm::EventHandler;

use super::Wish;
use super::model::Model;
use crate::render::{Look, Span};

/// Each key, its word in the help line, and its command.
pub const KEYS: [(char, &str, &str); 8] = [
    ('r', "run", "run &"),
    ('c', "continue", "continue &"),
    ('n', "next", "next &"),
    ('s', "step", "step &"),
    ('f', "finish", "finish &"),
    ('w', "why", "why"),
    ('u', "up", "up"),
    ('d', "down", "down"),
];

#[derive(Clone, Copy, Default)]
pub struct Pane {
    pub area: Rect,
    /// How far it is scrolled from where it rests.
    pub scroll: usize,
}

/// What only the screen's thread knows.
#[derive(Default)]
pub struct View {
    pub is_typing: bool,
    /// Until the next key: so many lines at the end of the log need most of the screen.
    pub explanation: Option<usize>,
    /// The last key would have ended a live job, and asks to be pressed again.
    pub doubted: Option<char>,
    history: Vec<String>,
    history_position: usize,
    /// Each cell of the map with its ranks.
    pub cells: Vec<(Rect, RankSet)>,
    pub source: Pane,
    pub margin: u16,
    pub stack: Pane,
    pub locals: Pane,
    pub log: Pane,
    pub output: Pane,
}

fn focus_on(ranks: &RankSet) -> Option<Wish> {
    Some(Wish::Key(format!("focus {ranks}")))
}

impl Model {
    fn move_cursor(&mut self, by: i32) {
        let last = self.source.as_ref().map_or(1, |own| own.lines.len().max(1)) as u32;
        self.cursor = self.cursor.saturating_add_signed(by).clamp(1, last);
    }

    fn toggle_breakpoint(&self) -> Option<Wish> {
        Some(Wish::Key(match self.breakpoints.get(&self.cursor) {
            Some(id) => format!("delete {id}"),
            None => format!("break '{}':{}", self.source.as_ref()?.file, self.cursor),
        }))
    }

    fn neighbour(&self, by: i32) -> Option<Wish> {
        let (all, focus) = (&self.overview.all, &self.overview.focus);
        let rank = if focus.len() == 1 {
            focus.first()?.checked_add_signed(by)?
        } else {
            focus.intersection(all).first()?
        };
        focus_on(&Some(RankSet::one(rank)).filter(|own| own.overlaps(all))?)
    }
}

impl View {
    pub(super) fn handle(&mut self, event: &Event, model: &mut Model) -> Option<Wish> {
        match *event {
            Event::Key(KeyEvent { code: KeyCode::Char('c'), modifiers: KeyModifiers::CONTROL, .. }) => {
                model.input.reset();
                Some(Wish::Interrupt)
            }
            Event::Key(KeyEvent { code, .. }) if self.is_typing => self.typed(code, event, model),
            Event::Key(KeyEvent { code, modifiers, .. }) if !modifiers.contains(KeyModifiers::CONTROL) => {
                self.pressed(code, model)
            }
            Event::Mouse(mouse) => self.pointed(mouse, model),
            _ => None,
        }
    }

    fn typed(&mut self, key: KeyCode, event: &Event, model: &mut Model) -> Option<Wish> {
        match key {
            KeyCode::Esc => self.is_typing = false,
            KeyCode::Tab => return Some(Wish::Complete(model.input.value().into())),
            KeyCode::Enter => {
                let line = model.input.value_and_reset();
                model.say(Span::of(Look::Prompt, &model.prompt).and(Look::Plain, &line));
                self.history.extend((!line.is_empty()).then(|| line.clone()));
                (self.history_position, self.log.scroll, self.explanation) = (self.history.len(), 0, None);
                return Some(Wish::Typed(line));
            }
            KeyCode::Up | KeyCode::Down => {
                self.history_position = self
                    .history_position
                    .saturating_add_signed(if key == KeyCode::Up { -1 } else { 1 })
                    .min(self.history.len());
                model.input = self.history.get(self.history_position).cloned().unwrap_or_default().into();
            }
            KeyCode::PageUp => self.log.scroll += usize::from(self.log.area.height),
            KeyCode::PageDown => {
                self.log.scroll = self.log.scroll.saturating_sub(self.log.area.height.into())
            }
            _ => drop(model.input.handle_event(event)),
        }
        None
    }

    fn pressed(&mut self, key: KeyCode, model: &mut Model) -> Option<Wish> {
        let (doubted, page) = (self.doubted.take(), i32::from(self.source.area.height));
        self.explanation.take().inspect(|_| self.log.scroll = 0);
        let is_alive = !model.overview.running.union(&model.overview.held()).is_empty();
        match key {
            KeyCode::Char(key @ ('q' | 'r')) if is_alive && doubted != Some(key) => self.doubted = Some(key),
            KeyCode::Char('q') => return Some(Wish::Key("quit".into())),
            KeyCode::Char(':') | KeyCode::Enter => self.is_typing = true,
            KeyCode::Char('b') => return model.toggle_breakpoint(),
            KeyCode::Char('i') => return Some(Wish::Interrupt),
            KeyCode::Char('a') => return Some(Wish::Key("focus all".into())),
            KeyCode::Tab => {
                let next =
                    model.groups.iter().position(|own| *own == model.overview.focus).map_or(0, |at| at + 1);
                return model.groups.get(next).map_or(Some(Wish::Key("focus all".into())), focus_on);
            }
            KeyCode::Left => return model.neighbour(-1),
            KeyCode::Right => return model.neighbour(1),
            KeyCode::Up | KeyCode::Char('k') => model.move_cursor(-1),
            KeyCode::Down | KeyCode::Char('j') => model.move_cursor(1),
            KeyCode::PageUp => model.move_cursor(-page),
            KeyCode::PageDown => model.move_cursor(page),
            KeyCode::Char(key) => {
                return KEYS.iter().find(|own| own.0 == key).map(|own| Wish::Key(own.2.into()));
            }
            _ => {}
        }
        None
    }

    fn pointed(
        &mut self,
        MouseEvent { kind, column, row, .. }: MouseEvent,
        model: &mut Model,
    ) -> Option<Wish> {
        let point = Position::new(column, row);
        let by = match kind {
            MouseEventKind::ScrollUp => -3,
            MouseEventKind::ScrollDown => 3,
            MouseEventKind::Down(MouseButton::Left) if self.source.area.contains(point) => {
                (self.is_typing, model.cursor) =
                    (false, self.source.scroll as u32 + u32::from(row - self.source.area.y) + 1);
                model.move_cursor(0);
                return (column < self.source.area.x + self.margin).then(|| model.toggle_breakpoint())?;
            }
            MouseEventKind::Down(MouseButton::Left) => {
                self.is_typing = row >= self.log.area.y;
                return focus_on(&self.cells.iter().find(|own| own.0.contains(point))?.1);
            }
            _ => return None,
        };
        if self.source.area.contains(point) {
            model.move_cursor(by);
        }
        for (pane, direction) in
            [(&mut self.stack, -1), (&mut self.locals, 1), (&mut self.log, -1), (&mut self.output, -1)]
        {
            if pane.area.contains(point) {
                pane.scroll = pane.scroll.saturating_add_signed((by * direction) as isize);
            }
        }
        None
    }
}
