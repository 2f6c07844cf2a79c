//! Parses one option word of a launcher line with the launcher's table.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::{Launcher, LauncherKind, OptionSyntax};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LauncherOption {
    /// The name in the table, without dashes and with abbreviations expanded.
    pub name: String,
    pub values: Vec<OsString>,
}

/// The options of one word. `-ln4` has two.
pub(crate) struct OptionWord {
    pub options: Vec<LauncherOption>,
    /// The number of following words that are values, or `None` if the table does not say.
    pub value_word_count: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Arity {
    Flag,
    OptionalValue,
    OneValue,
    TwoValues,
}

/// Whether `name` is in a space-separated option list.
pub(crate) fn contains_name(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|entry| entry == name)
}

impl LauncherOption {
    pub fn value(&self) -> &OsStr {
        self.values.first().map_or(OsStr::new(""), |value| value)
    }
}

impl Launcher {
    /// Parses the first of `words`. Returns `None` if that is not an option.
    pub fn parse_option(&self, words: &[OsString]) -> Option<OptionWord> {
        let (word, following) = words.split_first()?;
        let text = word.as_bytes().strip_prefix(b"-").filter(|text| !text.is_empty())?;
        if let Some(long_option) = text.strip_prefix(b"-") {
            return Some(self.parse_long_option(long_option, following));
        }
        let name = String::from_utf8_lossy(split_value(text).0);
        let is_long_option = match self.syntax {
            OptionSyntax::WholeWord => true,
            OptionSyntax::GetoptLong => false,
            OptionSyntax::GetoptLongOnly => name.len() > 1 && self.find_long_option(&name).is_some(),
        };
        if is_long_option {
            Some(self.parse_long_option(text, following))
        } else {
            Some(self.parse_short_options(text, following))
        }
    }

    fn list_options(&self) -> impl Iterator<Item = (&'static str, Arity)> {
        let lists = [
            (self.flags, Arity::Flag),
            (self.optional_value, Arity::OptionalValue),
            (self.one_value, Arity::OneValue),
            (self.two_values, Arity::TwoValues),
        ];
        lists.into_iter().flat_map(|(list, arity)| list.split_whitespace().map(move |name| (name, arity)))
    }

    fn find_long_option(&self, name: &str) -> Option<(&'static str, Arity)> {
        let name = if self.kind == LauncherKind::Torchrun { name.replace('_', "-") } else { name.to_owned() };
        if let Some(exact) = self.list_options().find(|(known, _)| *known == name) {
            return Some(exact);
        }
        if self.syntax == OptionSyntax::WholeWord {
            return None;
        }
        // The launcher itself rejects an ambiguous abbreviation.
        self.list_options().find(|(known, _)| known.starts_with(&name))
    }

    fn parse_long_option(&self, text: &[u8], following: &[OsString]) -> OptionWord {
        let (name, attached_value) = split_value(text);
        let name = String::from_utf8_lossy(name);
        let known = self.find_long_option(&name);
        let name = known.map_or(&*name, |(known_name, _)| known_name).to_owned();
        let is_assignment = following.first().is_some_and(|next| next.as_bytes().contains(&b'='));
        let value_word_count = match known.map(|(_, arity)| arity) {
            _ if attached_value.is_some() => Some(0),
            Some(Arity::Flag | Arity::OptionalValue) => Some(0),
            Some(Arity::OneValue) => Some(1),
            // Hydra and PALS take `-env NAME=VALUE` as well as `-env NAME VALUE`.
            Some(Arity::TwoValues) if name.ends_with("env") && is_assignment => Some(1),
            Some(Arity::TwoValues) => Some(2),
            None => None,
        };
        let separate_values = following.iter().take(value_word_count.unwrap_or(0)).cloned();
        let values = attached_value.map(OsStr::to_owned).into_iter().chain(separate_values).collect();
        OptionWord { options: vec![LauncherOption { name, values }], value_word_count }
    }

    fn parse_short_options(&self, letters: &[u8], following: &[OsString]) -> OptionWord {
        let mut options = Vec::new();
        for (index, &letter) in letters.iter().enumerate() {
            let name = char::from(letter).to_string();
            let arity = self.list_options().find(|(known, _)| *known == name).map(|(_, arity)| arity);
            let remainder = &letters[index + 1..];
            let (values, value_word_count) = match arity {
                Some(Arity::Flag) => {
                    options.push(LauncherOption { name, values: Vec::new() });
                    continue;
                }
                None => (Vec::new(), None),
                Some(_) if !remainder.is_empty() => (vec![OsStr::from_bytes(remainder).to_owned()], Some(0)),
                Some(Arity::OptionalValue) => (Vec::new(), Some(0)),
                Some(_) => (following.iter().take(1).cloned().collect(), Some(1)),
            };
            options.push(LauncherOption { name, values });
            return OptionWord { options, value_word_count };
        }
        OptionWord { options, value_word_count: Some(0) }
    }
}

/// Splits `NAME=VALUE` at the first `=`.
pub(crate) fn split_value(text: &[u8]) -> (&[u8], Option<&OsStr>) {
    match text.iter().position(|&byte| byte == b'=') {
        Some(index) => (&text[..index], Some(OsStr::from_bytes(&text[index + 1..]))),
        None => (text, None),
    }
}
