//! Parses the line of a known launcher: its options, then a command for each MPMD segment.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, bail};

use super::rank_command::RankEnvironment;
use super::{LauncherInvocation, Parser, UnsupportedLine};
use crate::containers::refuse_daemons;
use crate::launcher::{Launcher, LauncherKind, LauncherOption, contains_name, split_value};
use crate::program::{explain_missing, find_program_on_path, is_on_local_file_system};
use crate::{hosts, is_this_host};

/// The options of one MPMD segment.
pub(super) struct Segment {
    /// Each with the index of its word.
    pub options: Vec<(usize, LauncherOption)>,
    /// The words after the options.
    pub command: Range<usize>,
    /// An option that is not in the table, so that its number of values was guessed.
    unknown_option: Option<OsString>,
    /// The word after an unknown option was taken for the program, but may be that option's value.
    is_ambiguous: bool,
}

impl Segment {
    /// Returns the last option whose name is in the space-separated list `names`.
    pub fn find_option(&self, names: &str) -> Option<&LauncherOption> {
        self.options.iter().map(|(_, option)| option).rfind(|option| contains_name(names, &option.name))
    }
}

impl Parser {
    pub(super) fn parse_known_launcher(&mut self, invocation: &LauncherInvocation) -> Result<()> {
        let launcher = invocation.launcher;
        self.line.spans_nodes = may_use_other_hosts(launcher, &invocation.executable);
        let mut environment = RankEnvironment::inherited();
        environment.search_path = self.get_launcher_variable(invocation, "PATH");
        let mut start = invocation.first_option;
        while start <= self.line.words.len() {
            let words = &self.line.words;
            let is_separator = |&index: &usize| launcher.supports_mpmd && words[index] == ":";
            let end = (start..words.len()).find(is_separator).unwrap_or(words.len());
            let named_hosts = hosts::in_options(launcher, &words[start..end], ".".as_ref());
            self.line.spans_nodes |= !named_hosts.iter().all(|host| is_this_host(host));
            let mut segment = self.parse_options(launcher, start..end, &mut environment)?;
            // A segment may hold only options, as a component of a heterogeneous Slurm step does.
            if !segment.command.is_empty() {
                self.add_segment(invocation, &mut segment, &mut environment)?;
            }
            start = segment.command.end + 1;
        }
        if self.line.starters.is_empty() {
            bail!(UnsupportedLine::new("the launcher line names no program", "add one after the options"));
        }
        Ok(())
    }

    /// Returns a variable of the launcher's environment, which `env NAME=VALUE` before the launcher may set.
    pub(super) fn get_launcher_variable(
        &self,
        invocation: &LauncherInvocation,
        name: &str,
    ) -> Option<OsString> {
        let mut wrappers = self.line.words[..invocation.index].iter().rev();
        let assigned = wrappers.find_map(|word| get_assigned_value(word.as_bytes(), name));
        assigned.or_else(|| std::env::var_os(name))
    }

    fn parse_options(
        &mut self,
        launcher: &Launcher,
        range: Range<usize>,
        environment: &mut RankEnvironment,
    ) -> Result<Segment> {
        let mut segment =
            Segment { options: Vec::new(), command: range, unknown_option: None, is_ambiguous: false };
        loop {
            let index = segment.command.start;
            let remaining = &self.line.words[segment.command.clone()];
            if remaining.first().is_some_and(|word| word == "--") {
                segment.command.start += 1;
                return Ok(segment);
            }
            let Some(option_word) = launcher.parse_option(remaining) else { return Ok(segment) };
            let value_word_count = match option_word.value_word_count {
                Some(count) => count,
                None => self.guess_value_word_count(&mut segment, environment),
            };
            segment.command.start = (index + 1 + value_word_count).min(segment.command.end);
            for option in option_word.options {
                let word = self.line.words[index].display();
                if contains_name(launcher.program_file_options, &option.name) {
                    bail!(UnsupportedLine::new(
                        format!("pardb cannot read the programs from the file of {word}"),
                        "put them in the line"
                    ));
                }
                // With a value, `-s` is Intel MPI's option for standard input.
                if contains_name(launcher.transfer_options, &option.name) && value_word_count == 0 {
                    bail!(UnsupportedLine::new(
                        format!("{word} would copy pardb to the nodes instead of the program"),
                        "copy the program first, for example with `sbcast`, and name the copy"
                    ));
                }
                self.line.launcher_handles_output |= contains_name(launcher.output_options, &option.name);
                apply_option(launcher, &option, environment);
                segment.options.push((index, option));
            }
        }
    }

    /// The unknown option at the start of `segment.command` is taken to have a value if the next word is no program.
    fn guess_value_word_count(&self, segment: &mut Segment, environment: &RankEnvironment) -> usize {
        let [option, next, rest @ ..] = &self.line.words[segment.command.clone()] else { return 0 };
        if rest.is_empty() || next.as_bytes().starts_with(b"-") {
            return 0;
        }
        segment.unknown_option = Some(option.clone());
        if let Some(path) = environment.find_program(next) {
            segment.is_ambiguous = !path.canonicalize().is_ok_and(|path| self.is_rank_program(&path));
            return 0;
        }
        let is_missing_program = (next.as_bytes().starts_with(b"./")
            || self.may_exist_on_nodes(next, environment))
            && !Path::new(next).exists();
        usize::from(!is_missing_program)
    }

    /// A program may be on the nodes' local disks. A missing relative path is more likely mistyped.
    fn may_exist_on_nodes(&self, word: &OsStr, environment: &RankEnvironment) -> bool {
        let path = environment.directory.join(word);
        self.line.spans_nodes && word.as_bytes().contains(&b'/') && path.is_absolute() && !path.exists()
    }

    fn add_segment(
        &mut self,
        invocation: &LauncherInvocation,
        segment: &mut Segment,
        environment: &mut RankEnvironment,
    ) -> Result<()> {
        match invocation.launcher.kind {
            LauncherKind::Torchrun => return self.add_torchrun_command(invocation, segment, environment),
            LauncherKind::Srun if self.add_srun_container_command(invocation, segment)? => return Ok(()),
            LauncherKind::MpirunRsh => self.skip_mpirun_rsh_operands(segment, environment)?,
            _ => {}
        }
        refuse_daemons(&self.line.words[segment.command.clone()], true)?;
        let start = segment.command.start;
        // The exec wrapper does not know the launcher's `-path`, which takes precedence over PATH.
        let name = &self.line.words[start];
        let launcher_path = segment.find_option("path gpath").filter(|_| !name.as_bytes().contains(&b'/'));
        let mut directories =
            launcher_path.into_iter().flat_map(|option| std::env::split_paths(option.value()));
        if let Some(path) = directories.find_map(|directory| find_program_on_path(name, None, &directory)) {
            self.line.words[start] = std::path::absolute(path)?.into();
        }
        if self.is_unattended {
            self.check_unattended_command(invocation, segment, environment)?;
        } else {
            let word = &self.line.words[start];
            if environment.find_program(word).is_none() && !self.may_exist_on_nodes(word, environment) {
                return Err(explain_missing(word, &environment.directory));
            }
        }
        self.add_rank_command(segment.command.clone(), environment);
        Ok(())
    }

    /// Fails with [`UnsupportedLine`] unless the exec wrapper will certainly run what the launcher would have run.
    fn check_unattended_command(
        &self,
        invocation: &LauncherInvocation,
        segment: &Segment,
        environment: &RankEnvironment,
    ) -> Result<()> {
        let word = &self.line.words[segment.command.start];
        let program = environment.find_program(word);
        if let Some(option) =
            segment.unknown_option.as_ref().filter(|_| segment.is_ambiguous || program.is_none())
        {
            bail!(UnsupportedLine::new(
                format!("pardb does not know whether the option {} takes a value", option.display()),
                "name the program with --program"
            ));
        }
        let is_path = word.as_bytes().contains(&b'/');
        let no_transfer_options = invocation.launcher.no_transfer_options;
        let is_transferred = no_transfer_options.is_some_and(|names| segment.find_option(names).is_none());
        match program {
            // The launcher would copy the exec wrapper, and the nodes would lack the program.
            Some(path) if is_transferred && is_path && is_on_local_file_system(&path) => {
                bail!(UnsupportedLine::new(
                    format!("the launcher copies {} to the nodes from a local file system", word.display()),
                    "move the program to a shared file system"
                ))
            }
            Some(_) => Ok(()),
            None if self.line.spans_nodes => Ok(()),
            // A wrapper before the launcher, such as `env -C`, may change the directory.
            None if is_path && (invocation.index == 0 || Path::new(word).is_absolute()) => {
                Err(explain_missing(word, &environment.directory))
            }
            // Launchers search more directories, such as their own.
            None => bail!(UnsupportedLine::new(
                format!("pardb cannot find the program {}", word.display()),
                "give its absolute path"
            )),
        }
    }
}

/// Returns the value if `assignment` is `name=VALUE`.
pub(super) fn get_assigned_value(assignment: &[u8], name: &str) -> Option<OsString> {
    let (assigned_name, value) = split_value(assignment);
    value.filter(|_| assigned_name == name.as_bytes()).map(OsStr::to_owned)
}

fn apply_option(launcher: &Launcher, option: &LauncherOption, environment: &mut RankEnvironment) {
    if contains_name(launcher.directory_options, &option.name) {
        environment.directory = option.value().into();
    }
    if !contains_name(launcher.environment_options, &option.name) {
        return;
    }
    let search_path = match &option.values[..] {
        [name, value] if name == "PATH" => Some(value.clone()),
        [list] if launcher.kind == LauncherKind::Srun => {
            list.as_bytes().split(|&byte| byte == b',').find_map(|entry| get_assigned_value(entry, "PATH"))
        }
        [assignment] => get_assigned_value(assignment.as_bytes(), "PATH"),
        _ => None,
    };
    environment.search_path = search_path.or(environment.search_path.take());
}

/// Whether the launcher at `executable` may start ranks on other machines although its line names none.
pub(super) fn may_use_other_hosts(launcher: &Launcher, executable: &Path) -> bool {
    match std::env::var("SLURM_JOB_NODELIST") {
        _ if launcher.kind == LauncherKind::Torchrun => false,
        Ok(nodes) => !is_this_host(&nodes),
        Err(_) if launcher.has_scheduler => true,
        Err(_) => {
            let default_hosts = hosts::by_default(executable, ".".as_ref(), |name| std::env::var_os(name));
            !default_hosts.iter().all(|host| is_this_host(host))
        }
    }
}
