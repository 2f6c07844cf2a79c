//! Writing core files, and opening them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use protocol::{Answer, Query, Request};
use ranks::RankSet;

use super::{Call, typed_path};
use crate::job_state::JobState;
use crate::session::NOT_RUNNING;
use crate::{Report, Session, byte_size};

impl Session {
    pub fn open_cores(&mut self, program: &Path, cores: &[PathBuf]) -> Result<()> {
        job::check_program(program)
            .with_context(|| format!("cannot use {} as the program", program.display()))?;
        let mut job = JobState::new(false, RankSet::all());
        job.is_core = true;
        self.begin_job(job);
        self.request(Request::OpenCores { program: program.canonicalize()?, cores: cores.into() })
            .inspect_err(|_| self.job = None)?;
        self.report_stop(false)
    }

    pub(super) fn gcore(&mut self, call: Call) -> Result<()> {
        self.save_cores(call.ranks, Some(call.arguments).filter(|text| !text.is_empty()).map(typed_path))
    }

    /// With no `stem`, takes one that overwrites nothing.
    pub(crate) fn save_cores(&mut self, ranks: &RankSet, stem: Option<PathBuf>) -> Result<()> {
        if self.live_job().context(NOT_RUNNING)?.is_core {
            bail!("these are core files already");
        }
        let asked = self.ask(ranks, None, Query::CoreSize)?;
        let sizes = self
            .require_answers(asked)?
            .0
            .select(|answer| if let Answer::Size(size) = *answer { Some(size) } else { None });
        let (ranks, total) =
            (sizes.ranks(), sizes.iter().map(|(ranks, size)| ranks.len() as u64 * size).sum::<u64>());
        let is_free = |stem: &String| ranks.iter().all(|rank| !Path::new(&format!("{stem}.{rank}")).exists());
        let mut stems =
            std::iter::once("core".to_owned()).chain((2..).map(|number| format!("core-{number}")));
        let stem = stem.or_else(|| stems.find(is_free).map(PathBuf::from)).context("no name is free")?;
        // The agent of a joined job has another working directory.
        let whole = std::path::absolute(if stem.is_dir() { stem.join("core") } else { stem })?;
        let folder = whole.parent().unwrap_or(&whole);
        let (count, is_spread) = (ranks.len(), self.job()?.is_spread);
        // Other nodes may have folders of their own.
        if !is_spread {
            let space = rustix::fs::statvfs(folder)
                .with_context(|| format!("cannot write to {}", folder.display()))?;
            let free = space.f_bavail.saturating_mul(space.f_frsize);
            if total > free {
                bail!(
                    "the cores need up to {}, but {} has only {} free",
                    byte_size(total),
                    folder.display(),
                    byte_size(free)
                );
            }
        }
        let plural = if count == 1 { "" } else { "s" };
        self.note(format!("writing {count} core file{plural}, at most {} in all", byte_size(total)));
        let asked = self.ask(
            &ranks,
            None,
            Query::SaveCore(whole.to_str().context("the name is not UTF-8")?.to_owned()),
        )?;
        let (saved, caveats) = self.require_answers(asked)?;
        caveats
            .errors
            .into_iter()
            .for_each(|(ranks, error)| self.fail(&anyhow::anyhow!("{}: {error}", ranks.named())));
        self.say(Report::Note(
            saved.ranks(),
            format!(
                "saved as {}.RANK{}",
                whole.display(),
                if is_spread { ", on each rank's own node" } else { "" }
            ),
        ));
        Ok(())
    }
}
