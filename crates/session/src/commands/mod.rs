//! Reads a command line and hands it to the command's one implementation.

mod actions;
mod arrays;
mod attach;
mod breakpoints;
mod complete;
mod cores;
mod diff;
mod doctor;
mod explain;
mod focus;
mod guest;
mod habits;
mod help;
mod info;
mod job;
mod lanes;
mod listing;
mod lldb;
mod locations;
mod look;
mod offload;
mod printing;
mod remote;
mod resume;
mod search;
mod settings;
mod shell;
mod skips;
mod table;
mod watches;

use std::path::Path;

pub use self::table::described_commands;
use anyhow::{Context, Result, bail};
pub use attach::Wanted;
pub use breakpoints::BreakpointTable;
pub use complete::Completion;
pub use doctor::refusal;
pub use habits::Habits;
pub use job::LaunchSettings;
use ranks::RankSet;
pub use remote::RemoteSettings;
use table::{Command, Repeat};

use crate::Session;

/// How deeply command files may call each other.
const SOURCE_DEPTH_LIMIT: u32 = 32;

/// One use of a command.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub arguments: &'a str,
    /// The ranks of the prefix, or else the focus.
    pub ranks: &'a RankSet,
    pub has_prefix: bool,
    /// Set by `thread apply`.
    pub thread: Option<u32>,
}

impl<'a> Call<'a> {
    /// For a command that is about all ranks, whatever the focus.
    fn prefix_or_all(&self) -> RankSet {
        if self.has_prefix { self.ranks.clone() } else { RankSet::all() }
    }

    fn with(self, arguments: &'a str) -> Self {
        Self { arguments: arguments.trim(), ..self }
    }

    /// The arguments, which must not be missing.
    fn required(&self, what: &str) -> Result<&'a str> {
        Some(self.arguments)
            .filter(|text| !text.is_empty())
            .with_context(|| format!("this command needs {what}"))
    }

    fn expect_no_arguments(&self) -> Result<()> {
        if self.arguments.is_empty() {
            Ok(())
        } else {
            bail!("this command takes no argument, but got `{}`", self.arguments)
        }
    }
}

/// The first word, and the rest without the space around it.
fn split_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    let end = match text.chars().next() {
        Some('!') => 1,
        _ => text
            .find(|next: char| !next.is_alphanumeric() && next != '-' && next != '_')
            .unwrap_or(text.len()),
    };
    (&text[..end], text[end..].trim_start())
}

fn number<T: std::str::FromStr>(text: &str, what: &str) -> Result<T> {
    text.trim().parse().ok().with_context(|| format!("`{}` is not {what}", text.trim()))
}

/// A path as it is typed at the prompt: perhaps in quotes, perhaps from `~`.
fn typed_path(text: &str) -> std::path::PathBuf {
    let words = shell_words::split(text).unwrap_or_default();
    let text = if let [only] = &words[..] { only } else { text };
    text.strip_prefix("~/")
        .and_then(|rest| Some(std::env::home_dir()?.join(rest)))
        .unwrap_or_else(|| text.into())
}

/// Takes `[0-3]` off the front of a line.
fn split_prefix(line: &str) -> Result<(Option<&str>, &str)> {
    let Some(rest) = line.strip_prefix('[') else { return Ok((None, line)) };
    let (ranks, rest) = rest.split_once(']').context("the rank prefix lacks its `]`, as in [0-3] print x")?;
    Ok((Some(ranks), rest.trim_start()))
}

impl Session {
    /// Runs a line that the user typed. An empty one repeats the last command, as in GDB.
    pub fn execute_typed(&mut self, line: &str) {
        match (line.trim(), self.habits.repeat.clone()) {
            ("", Some(again)) => self.execute(&again),
            ("", None) => {}
            (line, _) => self.execute(line),
        }
    }

    /// Runs one command. If it fails, that is reported.
    pub fn execute(&mut self, line: &str) {
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() || line.starts_with('#') || self.habits.skips(line) || self.record_action(line) {
            return;
        }
        self.habits.repeat = None;
        // A Ctrl-C that came too late for the last command is not meant for this one.
        self.is_interrupted &= self.job.as_ref().is_some_and(|job| !job.running.is_empty());
        if let Err(error) = self.execute_with_prefix(line) {
            self.fail(&error);
        }
    }

    pub(crate) fn execute_with_prefix(&mut self, line: &str) -> Result<()> {
        let (prefix, rest) = split_prefix(line)?;
        let ranks =
            prefix.map(|prefix| self.rank_set(prefix)).transpose()?.unwrap_or_else(|| self.focus.clone());
        let (word, arguments) = split_word(rest);
        // GDB has `br` for `break`, and LLDB for `breakpoint`.
        let word = if word == "br" && lldb::is_breakpoint_command(arguments) { "breakpoint" } else { word };
        if self.is_scripted() {
            self.habits.skip_if_block(word, arguments);
        }
        let command = table::find(table::COMMANDS, if word.is_empty() { rest } else { word }, "")?;
        (command.run)(self, Call { arguments, ranks: &ranks, has_prefix: prefix.is_some(), thread: None })?;
        self.habits.repeat = match command.repeat {
            Repeat::Never => None,
            Repeat::Same => Some(line.to_owned()),
            Repeat::Onward => Some(line[..line.len() - arguments.len()].to_owned()),
        };
        Ok(())
    }

    /// Runs the one of `commands` that the call's first word names. `parent` is what came before it.
    fn dispatch(&mut self, commands: &'static [Command], parent: &str, call: Call) -> Result<()> {
        let (word, rest) = split_word(call.arguments);
        (table::find(commands, word, parent)?.run)(self, call.with(rest))
    }

    fn source_command(&mut self, call: Call) -> Result<()> {
        let path = typed_path(call.required("a file")?);
        match split_word(call.arguments) {
            // LLDB's spelling.
            ("list", rest) if !path.exists() => {
                self.list(call.with(rest.trim_start_matches("-n").trim_start_matches("-l")))
            }
            _ => self.execute_file(&path),
        }
    }

    /// Runs the commands of a file. One that fails does not stop the rest.
    pub fn execute_file(&mut self, path: &Path) -> Result<()> {
        if self.habits.source_depth == SOURCE_DEPTH_LIMIT {
            self.habits.abandons_files = true;
            bail!("command files call each other more than {SOURCE_DEPTH_LIMIT} deep");
        }
        let text =
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        self.habits.source_depth += 1;
        for line in text.replace("\\\r\n", "").replace("\\\n", "").split(['\n', '\r']) {
            if !self.wants_to_quit && !self.habits.abandons_files {
                self.execute(line);
            }
        }
        self.habits.source_depth -= 1;
        if !self.is_scripted() {
            self.habits.close_blocks();
        }
        self.habits.abandons_files &= self.habits.source_depth > 0;
        Ok(())
    }
}

/// What a line in a view's console may be.
#[derive(PartialEq)]
pub enum LineKind {
    /// A command that shows or changes the values of one frame.
    Look,
    Command,
    /// A command, unless a variable has that name.
    Abbreviation,
    Expression,
}

pub fn kind_of_line(line: &str) -> LineKind {
    const LOOKS: &str = "print x output printf ptype whatis call stats plot diff save";
    let (word, rest) = split_word(line);
    let is_look = |name: &str| {
        LOOKS.split(' ').any(|own| own == name)
            || matches!((name, split_word(rest).0), ("info", "locals" | "args") | ("set", "var" | "variable"))
    };
    let adjoining = &line.trim_start()[word.len()..];
    match table::find(table::COMMANDS, word, "") {
        _ if word == "!" || word.is_empty() && rest.starts_with('[') => LineKind::Command,
        _ if rest.starts_with('=') || adjoining.starts_with(['[', '.', '%']) => LineKind::Expression,
        Ok(command) if is_look(command.names[0]) && !rest.is_empty() => LineKind::Look,
        Ok(command) if word == command.names[0] && word.len() > 1 => LineKind::Command,
        Ok(_) => LineKind::Abbreviation,
        Err(_) => LineKind::Expression,
    }
}
