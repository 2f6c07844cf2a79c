//! Reads source files on whichever node or in whichever container has them, and tells the one that was compiled from others of its name.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use protocol::{Answer, Offer, Request};
use ranks::{Groups, RankSet};
use symbols::Compiled;

use crate::agent::Agent;

/// The largest source file that is read.
const SOURCE_LIMIT: u64 = 64 << 20;

/// `way` leads to the file that a rank knows as `path`.
fn read(way: &Path, path: &Path, file: &str, compiled: Option<&Compiled>) -> Result<Answer> {
    let (opened, mut text) = (std::fs::File::open(way)?, Vec::new());
    // A copy has the date of its copying.
    let saved = opened.metadata()?.modified().ok().filter(|_| path == file);
    opened.take(SOURCE_LIMIT + 1).read_to_end(&mut text)?;
    ensure!(text.len() as u64 <= SOURCE_LIMIT, "it is above the limit of {} MiB", SOURCE_LIMIT >> 20);
    let stale = compiled.and_then(|compiled| compiled.why_stale(&text, saved));
    Ok(Answer::Source { path: path.to_string_lossy().into_owned(), text, stale })
}

impl Agent {
    /// The first that is not stale, or else the first of all. Those in the ranks' containers come first.
    pub fn read_source(&self, file: &str, places: &[PathBuf], may_fetch: bool) -> Result<Answer> {
        let compiled = Compiled::of(file);
        if let Some(text) = compiled.as_ref().and_then(|compiled| compiled.kept_text(file)) {
            return Ok(Answer::Source { path: file.into(), text: text.into(), stale: None });
        }
        let roots = self.ranks.values().filter_map(|rank| job::foreign_root(*rank.pids().first()?));
        let inside = roots.flat_map(|root| {
            places
                .iter()
                .filter_map(move |path| Some((root.join(path.strip_prefix("/").ok()?), path.clone())))
        });
        let fetched = std::iter::once_with(|| {
            self.debuginfod
                .as_ref()
                .filter(|_| may_fetch)?
                .source(&compiled.as_ref()?.module.build_id_text()?, file)
        });
        let outside = places.iter().cloned().chain(fetched.flatten()).map(|path| (path.clone(), path));
        let mut first = None;
        for (way, path) in inside.chain(outside).filter(|own| own.0.is_file()) {
            let found = read(&way, &path, file, compiled.as_ref());
            if matches!(found, Ok(Answer::Source { stale: None, .. })) {
                return found;
            }
            first.get_or_insert(found);
        }
        first.context("no such file")?
    }

    fn offer(&self, file: &str, places: &[PathBuf]) -> Option<Offer> {
        match (self.read_source(file, places, false), Compiled::of(file)) {
            (Ok(Answer::Source { stale: None, .. }), Some(_)) => Some(Offer::Right),
            (Ok(_), Some(_)) => Some(Offer::Stale),
            (Ok(_), None) => Some(Offer::Unchecked),
            (Err(_), known) => known.map(|_| Offer::Knows),
        }
    }

    pub fn offer_source(&self, file: &str, places: &[PathBuf]) -> Groups<Answer> {
        let own: RankSet = self.ranks.keys().copied().collect();
        let offer = (!own.is_empty()).then(|| self.offer(file, places)).flatten();
        offer.map(|offer| (own, Answer::Offer(offer))).into_iter().collect()
    }

    /// Only the node with the best offer sends the file.
    pub fn find_source(&mut self, file: String, places: Vec<PathBuf>) -> Result<Groups<Answer>> {
        let own = (!self.branches.is_empty()).then(|| self.offer(&file, &places)).flatten();
        if !matches!(own, Some(Offer::Right)) {
            let offers = self.relay(&Request::FindSource { file: file.clone(), places: places.clone() })?;
            let is_better = |best: &(&RankSet, &Answer)| own.is_none_or(|own| *best.1 > Answer::Offer(own));
            if let Some((ranks, _)) = offers.iter().next_back().filter(is_better) {
                return self.relay(&Request::ReadSource { rank: ranks.first(), file, places });
            }
        }
        Ok([(RankSet::one(0), self.read_source(&file, &places, true)?)].into_iter().collect())
    }
}
