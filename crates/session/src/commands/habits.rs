//! What a session remembers between commands.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use protocol::{Evaluation, Frame};

use super::split_word;
use crate::{Session, Style};

pub struct Habits {
    /// What Enter runs.
    pub repeat: Option<String>,
    /// The source line that was looked at last.
    pub position: Option<(Arc<str>, u32)>,
    /// The lines of that file that `list` has shown since.
    pub listed: Option<(u32, u32)>,
    pub values_printed: u32,
    pub displays: BTreeMap<u32, Evaluation>,
    pub style: Style,
    /// The count, format and size of the last `x`.
    pub examined: (u32, char, Option<u8>),
    pub folds_backtraces: bool,
    pub confirms: bool,
    pub log: Log,
    pub source_depth: u32,
    /// The files that are being read call each other without end.
    pub abandons_files: bool,
    /// How many of GDB's blocks are open. Their lines are not commands to run now.
    open_blocks: u32,
}

pub struct Log {
    pub path: PathBuf,
    pub appends: bool,
    pub is_on: bool,
}

impl Default for Habits {
    fn default() -> Self {
        Self {
            repeat: None,
            position: None,
            listed: None,
            values_printed: 0,
            displays: BTreeMap::new(),
            style: Style::default(),
            examined: (1, 'x', None),
            folds_backtraces: true,
            confirms: true,
            log: Log { path: "pardb.txt".into(), appends: true, is_on: false },
            source_depth: 0,
            abandons_files: false,
            open_blocks: 0,
        }
    }
}

/// Whether the command's further lines run up to an `end`.
pub fn opens_block(word: &str, arguments: &str) -> bool {
    matches!(word, "commands" | "define" | "document" | "if" | "while")
        || word == "python" && arguments.is_empty()
}

impl Habits {
    pub fn look_at(&mut self, frame: &Frame) {
        if let Some(position) = frame.file.clone().zip(frame.line) {
            (self.position, self.listed) = (Some(position), None);
        }
    }

    pub(super) fn skip_if_block(&mut self, word: &str, arguments: &str) {
        self.open_blocks +=
            u32::from(opens_block(word, arguments) && (word != "commands" || self.open_blocks > 0));
    }

    pub(super) fn close_blocks(&mut self) {
        self.open_blocks = 0;
    }

    /// Whether the line lies in a block whose first line was refused.
    pub(super) fn skips(&mut self, line: &str) -> bool {
        let (is_inside, (word, arguments)) = (self.open_blocks > 0, split_word(line));
        if is_inside {
            self.skip_if_block(word, arguments);
            self.open_blocks -= u32::from(line == "end");
        }
        is_inside
    }
}

impl Session {
    /// Whether the next lines are written already, so that nobody can take back the rest of a refused block.
    pub(super) fn is_scripted(&self) -> bool {
        !self.console.has_typist() || self.habits.source_depth > 0
    }

    pub(super) fn confirm(&mut self, question: &str) -> bool {
        !self.habits.confirms || self.habits.source_depth > 0 || self.console.confirm(question)
    }
}
