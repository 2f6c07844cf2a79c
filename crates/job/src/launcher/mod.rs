//! Identifies launchers by their command lines.

mod environment;
mod options;
mod tables;
pub(crate) mod torchrun;

use std::ffi::OsString;
use std::path::Path;

pub use environment::{forward_variable, widen_list};
pub(crate) use options::{LauncherOption, contains_name, split_value};
pub(crate) use tables::MPIEXEC;

use crate::program::{file_name, find_program, links_mpi};

/// Every file name for which [`is_launcher`] is true starts with one of these.
pub const LAUNCHER_PREFIXES: &[&str] = &[
    "mpirun", "mpiexec", "orterun", "prterun", "prun", "oshrun", "srun", "aprun", "jsrun", "lrun", "ibrun",
    "flux", "torchrun",
];

/// The launchers that need more than their option table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LauncherKind {
    Generic,
    Srun,
    Flux,
    MpirunRsh,
    Torchrun,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum OptionSyntax {
    /// Each word is one option, with one or two dashes.
    WholeWord,
    /// As `getopt_long(3)`: short options combine, as in `-ln4`, and long options may be abbreviated.
    GetoptLong,
    /// As `getopt_long_only(3)`: a long option may also have one dash.
    GetoptLongOnly,
}

/// The grammar of a launcher's command line. Each list holds option names without dashes, separated by spaces.
pub(crate) struct Launcher {
    pub kind: LauncherKind,
    syntax: OptionSyntax,
    flags: &'static str,
    /// Options that take a value only in the same word, as in `-K1` or `--nice=5`.
    optional_value: &'static str,
    one_value: &'static str,
    two_values: &'static str,
    /// Options that make the launcher label or redirect the ranks' output.
    pub output_options: &'static str,
    /// Options that set the ranks' working directory.
    pub directory_options: &'static str,
    /// Options that set variables for the ranks.
    pub environment_options: &'static str,
    /// Options that name a file with the programs.
    pub program_file_options: &'static str,
    /// Options that make the launcher copy the program to the nodes.
    pub transfer_options: &'static str,
    /// Set if the launcher copies the program by default: the options that disable the copy.
    pub no_transfer_options: Option<&'static str>,
    /// It takes its nodes from a scheduler, and not from its command line.
    pub has_scheduler: bool,
    /// A `:` separates the programs of an MPMD job.
    pub supports_mpmd: bool,
}

/// Whether `path` is a launcher's executable. `flux` starts ranks only as `flux run`; see [`is_launcher_command`].
pub fn is_launcher(path: &Path) -> bool {
    // `flux` is also a likely name for a simulation.
    Launcher::from_path(path).is_some_and(|launcher| launcher.kind != LauncherKind::Flux || !links_mpi(path))
}

/// Whether the command line `words` starts ranks through a known launcher.
pub fn is_launcher_command(words: &[OsString]) -> bool {
    Launcher::from_command(words).is_some()
}

impl Launcher {
    pub fn from_path(path: &Path) -> Option<&'static Self> {
        let name = file_name(path);
        match name.split(['.', '-', '_']).next()? {
            "mpirun" if name.starts_with("mpirun_rsh") => Some(&tables::MPIRUN_RSH),
            "mpirun" | "mpiexec" | "orterun" | "prterun" | "prun" | "oshrun" => Some(&MPIEXEC),
            "srun" => Some(&tables::SRUN),
            "aprun" => Some(&tables::APRUN),
            "jsrun" => Some(&tables::JSRUN),
            "lrun" => Some(&tables::LRUN),
            "ibrun" => Some(&tables::IBRUN),
            "flux" if name == "flux" => Some(&tables::FLUX_RUN),
            "torchrun" => Some(&tables::TORCHRUN),
            _ => None,
        }
    }

    /// Returns the launcher that `words` start with, and the index of its first option.
    pub fn from_command(words: &[OsString]) -> Option<(&'static Self, usize)> {
        if torchrun::is_module_invocation(words) {
            return Some((&tables::TORCHRUN, 3));
        }
        let launcher = Self::from_path(words.first()?.as_ref())?;
        let executable = find_program(&words[0], ".".as_ref());
        if launcher.kind == LauncherKind::Flux {
            let is_simulation = executable.is_some_and(|path| links_mpi(&path));
            return find_flux_run_options(words).filter(|_| !is_simulation).map(|index| (launcher, index));
        }
        if std::ptr::eq(launcher, &MPIEXEC) && executable.is_some_and(|path| is_in_pals_installation(&path)) {
            return Some((&tables::PALS_MPIEXEC, 1));
        }
        Some((launcher, 1))
    }
}

/// Returns the index after `run` in `flux [GLOBAL OPTIONS] [mini] run`.
fn find_flux_run_options(words: &[OsString]) -> Option<usize> {
    let is_before_subcommand = |word: &OsString| word.as_encoded_bytes().starts_with(b"-") || word == "mini";
    let subcommand = (1..words.len()).find(|&index| !is_before_subcommand(&words[index]))?;
    (words[subcommand] == "run").then_some(subcommand + 1)
}

/// Cray's `mpiexec` has the same name as the others, and is installed below a directory `pals`.
fn is_in_pals_installation(executable: &Path) -> bool {
    executable.canonicalize().is_ok_and(|path| path.iter().any(|component| component == "pals"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split_words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn every_prefix_is_a_launcher() {
        for prefix in LAUNCHER_PREFIXES {
            assert!(is_launcher(prefix.as_ref()), "{prefix}");
        }
        for name in ["flux-shell", "flux_solver", "prune", "run"] {
            assert!(!is_launcher(name.as_ref()), "{name}");
        }
    }

    #[test]
    fn only_the_run_subcommand_of_flux_starts_ranks() {
        for (line, expected) in [
            ("flux run -n 2 app", true),
            ("flux --parent mini run app", true),
            ("flux jobs run", false),
            ("flux", false),
            ("python3 -m torch.distributed.run train.py", true),
            ("python3 -m pip list", false),
        ] {
            assert_eq!(is_launcher_command(&split_words(line)), expected, "{line}");
        }
    }
}
