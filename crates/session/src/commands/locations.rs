//! Reads the text that names a place in the program.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use protocol::{Answer, Coordinates, Location, NameKind, Query, Site};
use ranks::RankSet;

use super::{Call, number};
use crate::Session;

fn unquoted(text: &str) -> &str {
    let text = text.trim();
    ['\'', '"'].iter().find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

/// Splits at the last colon that is not half of a `::`.
fn split_file(text: &str) -> Option<(&str, &str)> {
    let is_single = |&at: &usize| !text[..at].ends_with(':') && !text[at + 1..].starts_with(':');
    let at = text.rmatch_indices(':').map(|found| found.0).find(is_single)?;
    Some((unquoted(&text[..at]), unquoted(&text[at + 1..])))
}

/// Splits `LOCATION if CONDITION`.
pub fn split_condition(text: &str) -> Result<(&str, Option<&str>)> {
    let is_word = |&at: &usize| {
        (at == 0 || text[..at].ends_with(char::is_whitespace))
            && text[at + 2..].chars().next().is_none_or(|next| next == '(' || next.is_whitespace())
    };
    let Some(at) = text.match_indices("if").map(|found| found.0).find(is_word) else {
        return Ok((text, None));
    };
    let condition = Some(text[at + 2..].trim()).filter(|condition| !condition.is_empty());
    Ok((text[..at].trim_end(), Some(condition.context("`if` needs a condition")?)))
}

/// Splits at a word such as `thread`, which a function may have as its name too.
fn split_at_word<'a>(text: &'a str, word: &str) -> (&'a str, Option<&'a str>) {
    let is_word = |&at: &usize| {
        let after = &text[at + word.len()..];
        text[..at].ends_with(char::is_whitespace)
            && (after.is_empty() || after.starts_with(char::is_whitespace))
            || at == 0 && after.starts_with(char::is_whitespace)
    };
    let found = text.match_indices(word).map(|found| found.0).find(is_word);
    found.map_or((text, None), |at| (text[..at].trim_end(), Some(text[at + word.len()..].trim())))
}

/// Which hits of a breakpoint count.
#[derive(Default)]
pub struct Filter {
    pub item: Option<Coordinates>,
    pub condition: Option<String>,
}

impl Filter {
    /// Splits `LOCATION workitem X,Y thread N if CONDITION`.
    pub fn split(text: &str) -> Result<(&str, Self)> {
        let (rest, condition) = split_condition(text)?;
        let (rest, thread) = split_at_word(rest, "thread");
        let (rest, item) = split_at_word(rest, "workitem");
        let thread = thread.map(|own| number::<u32>(own, "the number of a thread")).transpose()?;
        let condition = match (thread, condition) {
            (Some(thread), Some(condition)) => Some(format!("$_thread == {thread} && ({condition})")),
            (Some(thread), None) => Some(format!("$_thread == {thread}")),
            (None, _) => condition.map(str::to_owned),
        };
        Ok((rest, Self { item: item.map(str::parse).transpose()?, condition }))
    }
}

/// The debug information has whole paths, and the user may have typed one from here.
fn file_name(typed: &str) -> String {
    let from_here = typed.contains("..").then(|| std::fs::canonicalize(typed).ok()).flatten();
    from_here.map_or_else(|| typed.to_owned(), |path| path.to_string_lossy().into_owned())
}

impl Session {
    pub(super) fn location(&mut self, call: Call) -> Result<Location> {
        let text = call.arguments;
        if let Some(expression) = text.strip_prefix('*') {
            // An address is that of one rank. Its place in the file holds for all.
            let first = self
                .addressed(call.ranks)
                .ok()
                .zip(self.job.as_ref())
                .and_then(|(ranks, job)| ranks.intersection(&job.alive()).first());
            let asked = self.ask_or_preview(
                &RankSet::one(first.unwrap_or(0)),
                call.thread,
                Query::CodeAddress(expression.to_owned()),
            )?;
            let found = self.require_answers(asked)?.0.into_iter().find_map(|(_, answer)| match answer {
                Answer::Location(location) => Some(location),
                _ => None,
            });
            return found.context("that is no address of code");
        }
        if text.is_empty() || text.starts_with(['+', '-']) || text.bytes().all(|byte| byte.is_ascii_digit()) {
            let (file, current) = self.current_position()?;
            let line = match text.as_bytes().first() {
                None => Some(current),
                Some(b'+' | b'-') => current.checked_add_signed(number(text, "an offset in lines")?),
                _ => Some(number(text, "a line number")?),
            };
            return Ok(Location::Line {
                file: file.to_string(),
                line: line.filter(|&line| line > 0).context("lines count from 1")?,
            });
        }
        let whole = if text.matches(['\'', '"']).count() == 2 { unquoted(text) } else { text };
        let (file, name) = match split_file(whole) {
            Some((file, name)) => (Some(self.resolve_source_path(file, call.ranks)?), name),
            None => (None, whole),
        };
        match file {
            Some(_) if name.is_empty() => bail!("`{text}` needs a line or function after the colon"),
            Some(file) if name.starts_with(|first: char| first.is_ascii_digit() || first == '-') => {
                Ok(Location::Line {
                    file,
                    line: number::<std::num::NonZeroU32>(name, "a line number")?.get(),
                })
            }
            _ if name.contains(char::is_whitespace)
                && !name.contains(['(', '<'])
                && !name.contains("operator") =>
            {
                bail!(
                    "`{text}` is not a location; write FUNCTION, FILE:LINE or *ADDRESS, and then perhaps `if CONDITION`"
                )
            }
            _ if name.starts_with(|first: char| first.is_ascii_digit()) => {
                bail!("`{text}` is not a location; an address is written *{text}")
            }
            file => Ok(Location::Function { name: name.to_owned(), file }),
        }
    }

    /// The path by which the debug information knows the file that the user has typed, after `set substitute-path`.
    fn resolve_source_path(&mut self, typed: &str, ranks: &RankSet) -> Result<String> {
        let local_path = file_name(typed);
        let compiled_paths = self.sources.find_compiled_paths(local_path.as_ref());
        let compiled_paths: Vec<_> =
            compiled_paths.iter().map(|path| path.to_string_lossy().into_owned()).collect();
        let Some(first_compiled_path) = compiled_paths.first() else { return Ok(local_path) };
        for path in [&local_path].into_iter().chain(&compiled_paths) {
            // Any line of a file resolves to its first one that has code.
            if !self.sites(ranks, &Location::Line { file: path.clone(), line: 1 }, false)?.is_empty() {
                return Ok(path.clone());
            }
        }
        // Its library is not loaded yet. A bare name matches in any directory as it is.
        Ok(if local_path.contains('/') { first_compiled_path.clone() } else { local_path })
    }

    /// The file and line that were looked at last, or else those of `main`.
    pub(crate) fn current_position(&mut self) -> Result<(Arc<str>, u32)> {
        if self.habits.position.is_none()
            && let Some(main) = self.sites(&RankSet::all(), &Location::Main, true)?.first()
        {
            self.habits.look_at(&main.frame);
        }
        self.habits
            .position
            .clone()
            .context("there is no current source file; write FILE:LINE, and compile with -g")
    }

    /// With `entry`, a function means where it is declared.
    pub(super) fn sites(&mut self, ranks: &RankSet, location: &Location, entry: bool) -> Result<Vec<Site>> {
        let (answers, _) =
            self.ask_or_preview(ranks, None, Query::Locate { location: location.clone(), entry })?;
        Ok(answers
            .into_iter()
            .filter_map(|(_, answer)| if let Answer::Site { site, .. } = answer { Some(site) } else { None })
            .collect())
    }

    /// One rank stands for all where a question is about the program, not about its state.
    pub(super) fn representative(&self, ranks: &RankSet) -> RankSet {
        let alive = self.live_job().map(|job| job.alive()).unwrap_or_default();
        RankSet::one(alive.intersection(ranks).first().or(alive.first()).unwrap_or(0))
    }

    /// A location that is spelled nearly like one that matches nothing.
    pub(super) fn similar_location(&mut self, ranks: &RankSet, location: &Location) -> Option<String> {
        let (kind, name, rest) = match location {
            Location::Function { name, .. } => (NameKind::Function, name.as_str(), String::new()),
            // The file of an OpenCL kernel is not known before that is built.
            Location::Line { file, line } if !file.ends_with(".cl") => {
                (NameKind::File, protocol::base_name(file), format!(":{line}"))
            }
            _ => return None,
        };
        let (answers, _) = self
            .ask_or_preview(&self.representative(ranks), None, Query::Similar { kind, name: name.to_owned() })
            .ok()?;
        answers
            .into_iter()
            .find_map(|(_, answer)| if let Answer::Name(name) = answer { Some(name + &rest) } else { None })
    }

    /// The sites of a location that must exist now.
    pub(super) fn existing_sites(
        &mut self,
        ranks: &RankSet,
        location: &Location,
        entry: bool,
    ) -> Result<Vec<Site>> {
        let sites = self.sites(ranks, location, entry)?;
        if sites.is_empty() {
            let hint =
                self.similar_location(ranks, location).map(|similar| format!("; did you mean `{similar}`?"));
            let hint = hint.unwrap_or_default();
            match location {
                Location::Line { file, line: 1 } => {
                    bail!("nothing that is loaded has code from {file}{hint}")
                }
                _ => bail!("no code matches {location}{hint}"),
            }
        }
        Ok(sites)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_starts_at_the_word_if() {
        assert_eq!(split_condition("diff.c:3 if(a)").unwrap(), ("diff.c:3", Some("(a)")));
        assert_eq!(split_condition("if a > 1").unwrap(), ("", Some("a > 1")));
        assert_eq!(split_condition("iffy").unwrap(), ("iffy", None));
        assert!(split_condition("f if").is_err());
    }

    #[test]
    fn a_scope_is_no_file() {
        assert_eq!(split_file("mesh::Grid::step"), None);
        assert_eq!(split_file("'my grid.cc':mesh::step"), Some(("my grid.cc", "mesh::step")));
    }
}
