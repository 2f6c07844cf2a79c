//! Finds the programs in the command line that starts a job, and where pardb's exec wrapper goes.

mod known_launcher;
mod rank_command;
mod special_launchers;
#[cfg(test)]
mod tests;
mod unknown_command;

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::containers::{is_container, refuse_daemons};
use crate::launcher::Launcher;
use crate::program::{
    check_program, explain_missing, file_name, find_program, is_foreign_executable, is_script, is_shell,
    is_wrapper,
};

#[derive(Clone, Debug)]
pub struct JobLine {
    /// The command line to run. It differs from the parsed one where the exec wrapper needs that, as with `torchrun`.
    pub words: Vec<OsString>,
    /// The indexes in `words` before which the exec wrapper goes: the first word of each command that the launcher
    /// executes. It is `[0]` without a launcher, and empty if the line must run unchanged.
    pub starters: Vec<usize>,
    /// The ranks' programs, as far as the line shows them.
    pub programs: Vec<PathBuf>,
    /// The launcher was told to do something with the ranks' output, so it must get that output.
    pub launcher_handles_output: bool,
    /// Some rank may run on another machine.
    pub spans_nodes: bool,
    pub is_contained: bool,
    /// One sentence on what pardb cannot see of this job.
    pub limitation: Option<String>,
    /// The index of the first argument of the last program.
    arguments: usize,
}

/// The error for a line that works by itself, but not with the exec wrapper.
#[derive(Debug)]
pub(crate) struct UnsupportedLine {
    pub reason: String,
    /// What to type instead.
    pub advice: String,
}

impl UnsupportedLine {
    pub fn new(reason: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { reason: reason.into(), advice: advice.into() }
    }
}

impl fmt::Display for UnsupportedLine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}; {}", self.reason, self.advice)
    }
}

impl std::error::Error for UnsupportedLine {}

/// The state of one parse.
struct Parser {
    line: JobLine,
    /// The canonical path of `--program`.
    named: Option<PathBuf>,
    /// The job must run as it would without pardb, so nothing may be guessed.
    is_unattended: bool,
}

impl JobLine {
    /// Parses a line for a debugging session. `named` is the ranks' program, if the user said which that is.
    pub fn parse(words: &[OsString], named: Option<&Path>) -> Result<Self> {
        let line = Parser::parse(words, named, false)?;
        line.check_programs()?;
        Ok(line)
    }

    /// Parses a line for `pardb run`, which accepts every line that would work without pardb. Where the position of the
    /// exec wrapper is uncertain, or the wrapper would change the job, `starters` is empty and `limitation` says why.
    pub fn parse_unattended(words: &[OsString], named: Option<&Path>) -> Result<Self> {
        let mut line = match Parser::parse(words, named, true) {
            Ok(line) => line,
            Err(error) => {
                return Ok(Self::without_exec_wrapper(words, error.downcast::<UnsupportedLine>()?.reason));
            }
        };
        for program in std::mem::take(&mut line.programs) {
            let Err(error) = check_debuggable(&program) else {
                line.programs.push(program);
                continue;
            };
            // The dynamic loader of another architecture would print an error about the preloaded library.
            if is_foreign_executable(&program) {
                return Ok(Self::without_exec_wrapper(words, format!("{error:#}")));
            }
            line.limitation = Some(format!("pardb {error:#}"));
        }
        Ok(line)
    }

    fn new(words: &[OsString]) -> Self {
        Self {
            words: words.to_vec(),
            starters: Vec::new(),
            programs: Vec::new(),
            launcher_handles_output: false,
            spans_nodes: false,
            is_contained: false,
            limitation: None,
            arguments: 1,
        }
    }

    fn without_exec_wrapper(words: &[OsString], reason: String) -> Self {
        Self { limitation: Some(format!("this job runs undebugged: {reason}")), ..Self::new(words) }
    }

    pub fn check_programs(&self) -> Result<()> {
        self.programs.iter().try_for_each(|path| check_debuggable(path))
    }

    pub fn arguments_text(&self) -> String {
        shell_words::join(self.words[self.arguments..].iter().map(|word| word.to_string_lossy()))
    }

    /// The line with other arguments for its program.
    pub fn with_arguments(&self, arguments: &[String]) -> Result<Vec<OsString>> {
        if self.starters.len() > 1 {
            bail!("the line has several programs, so `run` cannot tell whose arguments these are");
        }
        Ok(self.words[..self.arguments].iter().cloned().chain(arguments.iter().map(OsString::from)).collect())
    }
}

impl Parser {
    fn parse(words: &[OsString], named: Option<&Path>, is_unattended: bool) -> Result<JobLine> {
        let current_directory = Path::new(".");
        let first =
            words.first().context("name a program, or a launcher line such as `mpirun -n 4 ./app`")?;
        refuse_daemons(words, false)?;
        if file_name(first.as_ref()) == "sbatch" {
            bail!("sbatch only submits a script; in that, put `pardb run` in front of the launcher line");
        }
        let command = find_program(first, current_directory)
            .ok_or_else(|| explain_missing(first, current_directory))?;
        let named = named.map(Path::as_os_str).map(|word| {
            resolve_program(word, current_directory).ok_or_else(|| explain_missing(word, current_directory))
        });
        let mut parser = Self { line: JobLine::new(words), named: named.transpose()?, is_unattended };
        match parser.find_launcher(&command)? {
            Some(invocation) => parser.parse_known_launcher(&invocation)?,
            None => parser.parse_unknown_command(&command)?,
        }
        let mut line = parser.line;
        line.programs.extend(parser.named.filter(|named| !line.programs.contains(named)));
        Ok(line)
    }

    /// Finds the launcher, which may follow wrappers, as in `time mpirun`. `command` is the path of the first word.
    fn find_launcher(&self, command: &Path) -> Result<Option<LauncherInvocation>> {
        let words = &self.line.words;
        let search_limit = if is_wrapper(command) { words.len() } else { 1 };
        let found =
            (0..search_limit).find_map(|index| Some((index, Launcher::from_command(&words[index..])?)));
        let Some((index, (launcher, option_offset))) = found else { return Ok(None) };
        let wrappers = &words[..index];
        if wrappers.iter().any(|word| is_container(word.as_ref())) {
            bail!(UnsupportedLine::new(
                "pardb cannot start ranks through a launcher inside a container",
                "put the launcher first, as in `mpirun -n 4 apptainer exec IMAGE ./app`, or pardb inside the container"
            ));
        }
        // A script may use its arguments in any way, so they are not known to be a launcher line.
        let runs_script = |word: &OsString| {
            is_shell(word.as_ref()) || find_program(word, ".".as_ref()).is_some_and(|path| is_script(&path))
        };
        if self.is_unattended && wrappers.iter().any(runs_script) {
            return Ok(None);
        }
        let executable = find_program(&words[index], ".".as_ref());
        Ok(executable.map(|executable| LauncherInvocation {
            launcher,
            executable,
            index,
            first_option: index + option_offset,
        }))
    }
}

/// A known launcher in a line.
struct LauncherInvocation {
    launcher: &'static Launcher,
    executable: PathBuf,
    /// The index of the launcher's name.
    index: usize,
    first_option: usize,
}

/// As [`check_program`], but a script without `#!` passes too, since the exec wrapper runs it with `/bin/sh`.
fn check_debuggable(path: &Path) -> Result<()> {
    if is_script(path) {
        return Ok(());
    }
    check_program(path).with_context(|| format!("cannot debug {}", path.display()))
}

fn resolve_program(word: &OsStr, directory: &Path) -> Option<PathBuf> {
    find_program(word, directory)?.canonicalize().ok()
}
