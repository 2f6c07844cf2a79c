//! Parses a line without a known launcher: a program, a wrapper, a job script, or a site's launcher.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, bail};

use super::known_launcher::may_use_other_hosts;
use super::rank_command::RankEnvironment;
use super::{Parser, UnsupportedLine, check_debuggable, resolve_program};
use crate::containers::is_container;
use crate::launcher::{MPIEXEC, is_launcher_command};
use crate::program::{find_program, is_foreign_executable, is_script, is_wrapper, read_script};

/// How a script uses a known launcher.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LauncherUse {
    /// It passes `"$@"` to the launcher, as a site's launcher does.
    ForwardsArguments,
    BuildsCommand,
}

impl Parser {
    /// `command` is the path of the first word.
    pub(super) fn parse_unknown_command(&mut self, command: &Path) -> Result<()> {
        let start = self.find_rank_command(command)?;
        if start == 0 && (!self.is_unattended || is_foreign_executable(command)) {
            match check_debuggable(command) {
                Err(error) if self.is_unattended => {
                    bail!(UnsupportedLine::new(format!("{error:#}"), "run it without pardb"))
                }
                result => result?,
            }
        }
        self.line.spans_nodes = start > 0 && may_use_other_hosts(&MPIEXEC, command);
        self.add_rank_command(start..self.line.words.len(), &RankEnvironment::inherited());
        Ok(())
    }

    /// Returns the index of the command that runs as a rank, which is 0 unless `command` is a site's launcher.
    fn find_rank_command(&mut self, command: &Path) -> Result<usize> {
        let words = &self.line.words;
        let is_rank = |&index: &usize| {
            resolve_program(&words[index], ".".as_ref()).is_some_and(|path| self.is_rank_program(&path))
        };
        let rank_indexes: Vec<_> = (0..words.len()).filter(is_rank).collect();
        let container = words.iter().position(|word| is_container(word.as_ref()));
        let Some(&first_rank) = rank_indexes.first().filter(|&&index| index > 0) else { return Ok(0) };
        if container == Some(0) || container.is_some() && is_wrapper(command) && !is_script(command) {
            return Ok(0);
        }
        // The exec wrapper among a job script's arguments would shift them.
        let script_candidates = if is_wrapper(command) { &words[..first_rank] } else { &[] };
        match script_candidates.iter().find_map(find_launcher_use) {
            Some(LauncherUse::BuildsCommand) => return Ok(0),
            Some(LauncherUse::ForwardsArguments) if self.is_unattended => return Ok(0),
            _ => {}
        }
        if self.is_unattended && self.named.is_none() {
            if !is_wrapper(command) {
                self.line.limitation = Some(format!(
                    "pardb does not know {}, and debugs ranks that it starts only if --program names their program",
                    words[0].display()
                ));
            }
            return Ok(0);
        }
        match (container, rank_indexes.get(1)) {
            (Some(container), _) if container < first_rank => Ok(container),
            (_, Some(&second_rank)) if self.named.is_none() => bail!(
                "pardb does not know {}, and cannot tell whether it starts {} or {}; name the program with --program",
                command.display(),
                words[first_rank].display(),
                words[second_rank].display()
            ),
            _ => Ok(first_rank),
        }
    }
}

/// Returns `None` unless `word` names a script whose text has a launcher command.
fn find_launcher_use(word: &OsString) -> Option<LauncherUse> {
    // The script of `bash job.sh` need not be executable.
    let path = find_program(word, ".".as_ref()).unwrap_or_else(|| word.into());
    let text = String::from_utf8_lossy(&read_script(&path)?).replace("\\\n", " ");
    let has_launcher = |line: &&str| {
        let tokens =
            line.split(|character: char| character.is_whitespace() || "\"'`;|&(){}=".contains(character));
        let tokens: Vec<_> = tokens
            .filter(|token| !token.is_empty())
            .take_while(|token| !token.starts_with('#'))
            .map(OsString::from)
            .collect();
        (0..tokens.len()).any(|index| is_launcher_command(&tokens[index..]))
    };
    let launcher_lines: Vec<_> = text.lines().filter(has_launcher).collect();
    let forwards_arguments =
        |line: &&str| ["$@", "${@}", "$*"].iter().any(|expansion| line.contains(expansion));
    match launcher_lines[..] {
        [] => None,
        _ if launcher_lines.iter().any(forwards_arguments) => Some(LauncherUse::ForwardsArguments),
        _ => Some(LauncherUse::BuildsCommand),
    }
}
