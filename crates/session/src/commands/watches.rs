//! `watch`, `rwatch` and `awatch`.

use anyhow::{Result, anyhow, bail};
use protocol::{Access, Answer, Location, Query, Watch};
use ranks::RankSet;

use super::locations::split_condition;
use super::{Call, split_word};
use crate::{Report, Session};

impl Session {
    pub(super) fn watch(&mut self, call: Call, access: Access) -> Result<()> {
        let (text, condition) = split_condition(call.required("an expression")?)?;
        let (expression, by_address) = match split_word(text) {
            ("-l" | "-location", rest) => (rest, true),
            _ => (text, false),
        };
        let watch = Watch { expression: expression.into(), access, by_address };
        let wanted = call.prefix_or_all();
        let (mut answers, mut caveats) = self.ask_or_preview(
            &wanted,
            None,
            Query::CheckWatch { watch: watch.clone(), condition: condition.map(str::to_owned) },
        )?;
        // A running rank has left the frame by the time that the watchpoint is set.
        let in_frames = answers.ranks_where(|answer| *answer == Answer::Truth(false));
        let moving = in_frames.intersection(&caveats.running);
        answers.forget(&moving);
        caveats.errors.add(&moving, "it is running; `interrupt` stops it".into());
        if answers.is_empty() {
            return Err(caveats
                .errors
                .into_iter()
                .next()
                .map_or(anyhow!("there is no program"), |(_, error)| anyhow!(error)));
        }
        if caveats.from_file && !in_frames.is_empty() {
            bail!("an address has a meaning only while the job runs");
        }
        let ranks = wanted.without(&caveats.errors.ranks());
        let id = self.add_breakpoint(
            Location::Watch(watch),
            if in_frames.is_empty() { ranks } else { answers.ranks() },
            false,
            condition,
        )?;
        self.breakpoints.transient.extend((!in_frames.is_empty()).then_some(id));
        let shown = if caveats.from_file { RankSet::default() } else { answers.ranks() };
        self.say(Report::Note(shown, format!("watchpoint {id}: {expression}")));
        caveats
            .errors
            .into_iter()
            .for_each(|(ranks, error)| self.say(Report::Note(ranks, format!("not watched: {error}"))));
        Ok(())
    }
}
