//! What Tab offers.

use protocol::{Answer, NameKind, Query};

use super::table::{self, Command, Completes};
use super::{split_prefix, split_word};
use crate::Session;

pub enum Completion {
    /// Each replaces the line from byte `start` on.
    Words { start: usize, words: Vec<String> },
    /// The word is a path.
    Path,
}

impl Session {
    /// `line` is the text before the cursor.
    pub fn complete(&mut self, line: &str) -> Completion {
        let rest = split_prefix(line.trim_start()).map_or("", |(_, rest)| rest);
        match self.complete_in(table::COMMANDS, rest) {
            Some((partial, words)) => Completion::Words { start: line.len() - partial.len(), words },
            None => Completion::Path,
        }
    }

    /// The end of `text` that is being completed, and the words that it may become.
    fn complete_in<'a>(
        &mut self,
        commands: &'static [Command],
        text: &'a str,
    ) -> Option<(&'a str, Vec<String>)> {
        let (word, _) = split_word(text);
        if word.len() == text.len() {
            let names = commands.iter().map(|command| command.names[0]).filter(|name| name.starts_with(word));
            return Some((text, names.map(|name| format!("{name} ")).collect()));
        }
        let rest = text[word.len()..].trim_start();
        match table::find(commands, word, "").map_or(Completes::Nothing, |command| command.completes) {
            Completes::Nothing => Some(("", Vec::new())),
            Completes::Paths => None,
            Completes::AnyCommand => self.complete_in(table::COMMANDS, rest),
            Completes::Commands(inner) => self.complete_in(inner, rest),
            Completes::Names(_) if rest.contains(" if ") => {
                Some(self.complete_name(&[NameKind::Variable], rest))
            }
            Completes::Names(kinds) => Some(self.complete_name(kinds, rest)),
        }
    }

    fn complete_name<'a>(&mut self, kinds: &[NameKind], text: &'a str) -> (&'a str, Vec<String>) {
        let masked = text.replace("->", "..");
        let is_variable = kinds.contains(&NameKind::Variable);
        let (mut start, mut depth) = (text.len(), 0);
        for (at, character) in masked.char_indices().rev() {
            match character {
                ']' => depth += 1,
                '[' if depth > 0 => depth -= 1,
                _ if depth > 0
                    || character.is_alphanumeric()
                    || "_.:".contains(character)
                    || character == '-' && !is_variable => {}
                _ => break,
            }
            start = at;
        }
        let (prefix, ranks) = (&text[start..], self.representative(&self.focus));
        let mut words = Vec::new();
        for &kind in kinds {
            let answers = self
                .ask_or_preview(&ranks, None, Query::Complete { kind, prefix: prefix.to_owned() })
                .unwrap_or_default()
                .0;
            let names = answers
                .into_iter()
                .filter_map(|(_, answer)| if let Answer::Name(name) = answer { Some(name) } else { None });
            words.extend(names.map(|name| if kind == NameKind::File { name + ":" } else { name }));
        }
        (prefix, words)
    }
}
