//! Finds the program in the command that a rank runs, behind its wrappers.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::Parser;
use crate::containers::is_container;
use crate::program::{find_program_on_path, is_script, is_wrapper, links_mpi};

/// What decides which file a rank executes.
#[derive(Clone)]
pub(super) struct RankEnvironment {
    pub directory: PathBuf,
    /// The ranks' `PATH`.
    pub search_path: Option<OsString>,
}

impl RankEnvironment {
    pub fn inherited() -> Self {
        Self { directory: ".".into(), search_path: std::env::var_os("PATH") }
    }

    pub fn find_program(&self, word: &OsStr) -> Option<PathBuf> {
        find_program_on_path(word, self.search_path.as_deref(), &self.directory)
    }
}

impl Parser {
    /// Whether the canonical `path` is certainly a rank's program.
    pub(super) fn is_rank_program(&self, path: &Path) -> bool {
        self.named.as_ref().map_or_else(|| links_mpi(path), |named| path == named)
    }

    /// Records the words in `range` as a command that runs as a rank.
    pub(super) fn add_rank_command(&mut self, range: Range<usize>, environment: &RankEnvironment) {
        let resolve = |index: usize| {
            Some((index, environment.find_program(&self.line.words[index])?.canonicalize().ok()?))
        };
        let executables: Vec<_> = range.clone().filter_map(resolve).collect();
        let certain = executables.iter().find(|(_, path)| self.is_rank_program(path));
        // The same path may be another program inside a container.
        let is_contained = executables.iter().any(|(index, path)| {
            is_container(path) && certain.is_none_or(|(rank_index, _)| index < rank_index)
        });
        // The arguments of a script, or of a program that only the nodes have, may be anything.
        let is_first_word_found = executables.first().is_some_and(|(index, _)| *index == range.start);
        let likely = executables
            .iter()
            .take_while(|(_, path)| !is_script(path))
            .find(|(_, path)| !is_wrapper(path))
            .filter(|_| is_first_word_found && self.named.is_none() && !is_contained);
        let program = certain.or(likely);

        let line = &mut self.line;
        line.starters.push(range.start);
        line.is_contained |= is_contained;
        line.arguments = program.map_or(range.start, |(index, _)| *index) + 1;
        line.programs
            .extend(program.map(|(_, path)| path.clone()).filter(|path| !line.programs.contains(path)));
    }
}
