//! Source files: where to look for them, and their lines.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Result, anyhow};
use protocol::{Answer, Request, Severity};
use ranks::{Rank, RankSet};

use crate::Session;

const CACHE_LIMIT: usize = 500;

#[derive(Default)]
pub struct Sources {
    pub directories: Vec<PathBuf>,
    pub substitutions: Vec<(PathBuf, PathBuf)>,
    pub version: u32,
    /// By the file, and the rank whose node was asked for it.
    cache: HashMap<(String, Option<Rank>), Result<Rc<SourceFile>, String>>,
}

pub struct SourceFile {
    /// Where it was found.
    pub path: String,
    pub lines: Vec<String>,
    /// Why it is not the file that was compiled.
    stale: Option<String>,
}

impl Sources {
    pub fn forget(&mut self) {
        self.cache.clear();
        self.version += 1;
    }

    /// The paths that the debug information may have for `local_path`: the substitutions in reverse.
    pub fn find_compiled_paths(&self, local_path: &Path) -> Vec<PathBuf> {
        let spellings =
            |path: &Path| [Some(path.to_owned()), std::path::absolute(path).ok(), path.canonicalize().ok()];
        let mut compiled_paths = Vec::new();
        for (compiled_directory, local_directory) in &self.substitutions {
            let mut pairs = spellings(local_path).into_iter().zip(spellings(local_directory));
            let relative_path =
                pairs.find_map(|(path, directory)| Some(path?.strip_prefix(directory?).ok()?.to_owned()));
            compiled_paths.extend(relative_path.map(|relative_path| compiled_directory.join(relative_path)));
        }
        compiled_paths
    }

    fn candidates(&self, file: &Path) -> Vec<PathBuf> {
        let moved =
            self.substitutions.iter().filter_map(|(from, to)| Some(to.join(file.strip_prefix(from).ok()?)));
        let parts: Vec<_> = file.iter().filter(|part| *part != "/").collect();
        // The longest tail of the path comes first, since it is the least likely to be another file.
        let tails: Vec<PathBuf> = (0..parts.len()).map(|start| parts[start..].iter().collect()).collect();
        let in_directories =
            tails.iter().flat_map(|tail| self.directories.iter().map(move |directory| directory.join(tail)));
        moved.chain([file.to_owned()]).chain(in_directories).collect()
    }
}

impl Session {
    /// `file` is the path that the debug information gives.
    pub(crate) fn source(&mut self, file: &str) -> Result<Rc<SourceFile>> {
        let source = self.find_source(file)?;
        let finding = source.stale.as_ref().map(|why| {
            let message = format!(
                "{} may not be the file that was compiled, and its lines may be the wrong ones: {why}",
                source.path
            );
            let fix = "make  # build again; or at pardb's prompt: directory FOLDER-OF-THE-OLD-SOURCE".into();
            (RankSet::all(), Severity::Warning.finding("stale-source", &source.path, message, fix))
        });
        self.tell_findings(finding.into_iter().collect());
        Ok(source)
    }

    /// Nodes may have been built from different files of one name, so that of the first rank's own node is preferred.
    pub(crate) fn source_for(&mut self, file: &str, ranks: &RankSet) -> Result<Rc<SourceFile>> {
        let rank = ranks.first().filter(|_| self.job.as_ref().is_some_and(|job| job.is_spread));
        let own =
            rank.and_then(|rank| self.read_source(file, Some(rank)).ok()).filter(|own| own.stale.is_none());
        own.map_or_else(|| self.source(file), Ok)
    }

    pub(crate) fn find_source(&mut self, file: &str) -> Result<Rc<SourceFile>> {
        self.read_source(file, None)
    }

    fn read_source(&mut self, file: &str, rank: Option<Rank>) -> Result<Rc<SourceFile>> {
        let key = (file.to_owned(), rank);
        if !self.sources.cache.contains_key(&key) {
            if self.sources.cache.len() > CACHE_LIMIT {
                self.sources.forget();
            }
            let read = self
                .request(Request::ReadSource {
                    rank,
                    file: file.to_owned(),
                    places: self.sources.candidates(file.as_ref()),
                })
                .and_then(|answers| {
                    let Some((_, Answer::Source { path, text, stale })) = answers.iter().next() else {
                        return Err(anyhow!("no answer"));
                    };
                    let lines = String::from_utf8_lossy(text)
                        .trim_start_matches('\u{feff}')
                        .lines()
                        .map(str::to_owned)
                        .collect();
                    Ok(Rc::new(SourceFile { path: path.clone(), lines, stale: stale.clone() }))
                });
            let explain =
                |error| format!("cannot read {file}: {error}; `directory DIR` says where the sources are");
            self.sources.cache.insert(key.clone(), read.map_err(explain));
        }
        self.sources.cache[&key].clone().map_err(|error| anyhow!(error))
    }

    pub(crate) fn source_line(&mut self, frame: &protocol::Frame, ranks: &RankSet) -> Option<String> {
        let (file, module) = (frame.file.as_ref()?, frame.module.as_deref().unwrap_or_default());
        let source = self.source_for(file, ranks);
        // Nobody expects the C library's sources to be there.
        if source.is_err() && frame.owner != protocol::Owner::System && self.signals.is_none() {
            self.tell_findings(
                [(RankSet::all(), no_source(file, module, frame.owner == protocol::Owner::Mpi))]
                    .into_iter()
                    .collect(),
            );
        }
        source.ok()?.lines.get(frame.line?.checked_sub(1)? as usize).cloned()
    }
}

pub fn no_source(file: &str, module: &str, is_mpi: bool) -> protocol::Finding {
    let message = format!("{module} has line tables, but its source {file} is not there");
    let fix = "mkdir -p ~/.config/pardb && echo 'directory /top/of/the/source/tree' >>~/.config/pardb/init  # or type that at the prompt"
        .into();
    let severity = if is_mpi { Severity::Note } else { Severity::Warning };
    severity.finding("no-source", module, message, fix)
}
