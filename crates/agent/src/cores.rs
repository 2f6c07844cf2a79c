//! Core files as the ranks of one job.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use engine::Process;
use job::Placement;
use protocol::{Debuggee, Event};
use ranks::RankSet;
use target::CoreFile;

use crate::agent::Agent;

impl Agent {
    pub fn open_cores(&mut self, program: &Path, paths: &[PathBuf]) -> Result<()> {
        let (mut ranked, mut unranked, mut size) =
            (BTreeMap::<u32, (&PathBuf, CoreFile)>::new(), Vec::new(), 0);
        let (mut refusals, mut jobs) = (Vec::new(), BTreeMap::new());
        for path in paths {
            let core = match open(path, program).with_context(|| format!("cannot use {}", path.display())) {
                Ok(core) => core,
                Err(error) => {
                    refusals.push(error);
                    continue;
                }
            };
            let placement = core.environment().and_then(|strings| Placement::from_environment(&strings));
            let Some(placement) = placement.filter(|own| own.rank <= ranks::MAX_RANK) else {
                unranked.push((path, core));
                continue;
            };
            size = size.max(placement.size.unwrap_or(0).min(ranks::MAX_RANK));
            jobs.entry((placement.job, placement.size)).or_insert(path);
            if let Some((other, _)) = ranked.insert(placement.rank, (path, core)) {
                bail!(
                    "{} and {} are both rank {}; give the cores of one run",
                    other.display(),
                    path.display(),
                    placement.rank
                );
            }
        }
        if let [one, other, ..] = jobs.values().collect::<Vec<_>>()[..] {
            bail!(
                "{} and {} come from different jobs; give the cores of one run",
                one.display(),
                other.display()
            );
        }
        if ranked.is_empty() && unranked.is_empty() {
            return Err(refusals.into_iter().next().context("name a core file")?);
        }
        refusals.iter().for_each(|error| {
            self.link.tell(Event::Failure(RankSet::default(), format!("{error:#}").into()))
        });

        // A number that may be another rank's would be a wrong value, so these come after all.
        let first_spare = size.max(ranked.last_key_value().map_or(0, |last| last.0 + 1));
        let is_alone = ranked.is_empty() && unranked.len() == 1;
        for (rank, (path, core)) in (first_spare..).zip(unranked) {
            if !is_alone {
                let note = format!("{} does not tell its rank, and is given this number", path.display());
                self.link.tell(Event::Note(RankSet::one(rank), note));
            }
            ranked.insert(rank, (path, core));
        }
        let size = Some(size).filter(|&size| size > 0).or(is_alone.then_some(1));
        for (rank, (path, core)) in ranked {
            if core.missing > 0 {
                let note = format!(
                    "{} is cut off, and lacks {} KiB; what it holds is shown",
                    path.display(),
                    core.missing.div_ceil(1024)
                );
                self.link.tell(Event::Note(RankSet::one(rank), note));
            }
            let signal = core.signal;
            let mut process =
                Process::new(Box::new(core), false, self.identity(rank, size), &runtimes::Known);
            process.configure(&self.settings);
            process.read_program()?;
            process.rest(signal);
            self.take_start(&RankSet::one(rank), size, true);
            self.ranks.insert(rank, Box::new(process));
        }
        self.has_cores = true;
        self.command(&RankSet::all(), |_| {});
        Ok(())
    }
}

fn open(path: &Path, program: &Path) -> Result<CoreFile> {
    let core = CoreFile::open(path, program)?;
    let original = core.original_program().map_or("its program".into(), |path| path.display().to_string());
    match core.matches_program() {
        Some(true) => Ok(core),
        Some(false) => {
            bail!("{} does not match it: it was written by another build, {original}", program.display())
        }
        None => bail!("it lacks the page that would show whether {} is its program", program.display()),
    }
}
