//! Choosing ranks.

use anyhow::{Result, bail};
use protocol::{Answer, Query};
use ranks::RankSet;

use super::{Call, split_word};
use crate::{Report, Session};

impl Session {
    /// Reads a rank set, and checks it against the job where the job's size is known.
    pub(super) fn rank_set(&self, text: &str) -> Result<RankSet> {
        let text = text.trim().trim_start_matches('[').trim_end_matches(']');
        if text == "all" {
            return Ok(RankSet::all());
        }
        let ranks: RankSet = text.parse()?;
        if let Some(all) = self.job.as_ref().filter(|job| job.size.is_some()).map(|job| job.all())
            && !ranks.without(&all).is_empty()
        {
            bail!("the job has no {}; it has {}", ranks.without(&all).named(), all.named());
        }
        Ok(ranks)
    }

    pub(super) fn focus(&mut self, call: Call) -> Result<()> {
        self.focus = match split_word(call.arguments) {
            ("", "") => call.ranks.clone(),
            ("where", condition) => self.ranks_where(call.with(condition))?,
            _ => self.rank_set(call.arguments)?,
        };
        self.former_focus = self.former_focus.take().filter(|_| call.arguments.is_empty());
        let shown = self.addressed(&self.focus).unwrap_or_else(|_| self.focus.clone());
        self.note(if shown == RankSet::all() {
            "focus: all ranks".into()
        } else {
            format!("focus: {}", shown.named())
        });
        Ok(())
    }

    /// Gives the user's own focus back, if a failure has moved it.
    pub(crate) fn restore_focus(&mut self) {
        if let Some(former) = self.former_focus.take() {
            self.focus = former;
        }
    }

    fn ranks_where(&mut self, call: Call) -> Result<RankSet> {
        let asked =
            self.ask(call.ranks, call.thread, Query::Test(call.required("a condition")?.to_owned()))?;
        let (answers, caveats) = self.require_answers(asked)?;
        caveats
            .errors
            .into_iter()
            .for_each(|(ranks, error)| self.say(Report::Note(ranks, format!("left out: {error}"))));
        let chosen = answers.ranks_where(|answer| *answer == Answer::Truth(true));
        if chosen.is_empty() {
            bail!("that holds in no rank in focus, so the focus stays");
        }
        Ok(chosen)
    }
}
