//! `list`.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use protocol::{Answer, Location, Query};
use ranks::RankSet;

use super::{Call, number};
use crate::{ListedLine, Listing, Report, Session};

const LINES_LISTED: u32 = 10;

fn around(line: u32) -> (u32, u32) {
    let first = line.saturating_sub(LINES_LISTED / 2).max(1);
    (first, first.saturating_add(LINES_LISTED - 1))
}

impl Session {
    pub(super) fn list(&mut self, call: Call) -> Result<()> {
        let (file, (first, last)) = self.lines_to_list(call)?;
        let source = self.source_for(&file, &self.representative(call.ranks))?;
        if first as usize > source.lines.len() {
            bail!("{} has only {} lines", protocol::base_name(&file), source.lines.len());
        }
        let places =
            self.live_job().map(|job| job.held().intersection(call.ranks)).filter(|held| !held.is_empty());
        let places =
            places.map(|held| self.ask(&held, call.thread, Query::Where)).transpose()?.unwrap_or_default().0;
        let line = |(number, text): (u32, &String)| {
            let is_here = |answer: &Answer| matches!(answer, Answer::Place(place) if place.frame.line == Some(number) && place.frame.file.as_ref() == Some(&file));
            ListedLine { number, text: text.clone(), ranks: places.ranks_where(is_here) }
        };
        let lines: Vec<_> = (first..=last).zip(&source.lines[first as usize - 1..]).map(line).collect();
        self.habits.listed = Some((first, first + lines.len() as u32 - 1));
        if self.habits.position.as_ref().is_none_or(|position| position.0 != file) {
            self.habits.position = Some((file, first));
        }
        self.say(Report::Listing(Listing { file: source.path.clone(), lines }));
        Ok(())
    }

    fn lines_to_list(&mut self, call: Call) -> Result<(Arc<str>, (u32, u32))> {
        if matches!(call.arguments, "" | "+" | "-" | ".") {
            // Other ranks may be elsewhere than those that were looked at last.
            if (call.has_prefix || self.habits.listed.is_none() || call.arguments == ".")
                && self.live_job().is_some()
            {
                let (answers, _) = self.ask(&self.representative(call.ranks), call.thread, Query::Where)?;
                let mut places = answers.iter().filter_map(|(_, answer)| {
                    if let Answer::Place(place) = answer { Some(place) } else { None }
                });
                places.next().inspect(|place| self.habits.look_at(&place.frame));
            }
            let (file, line) = self.current_position()?;
            let range = match (call.arguments, self.habits.listed) {
                ("-", Some((1, _))) => bail!("this is the start of {}", protocol::base_name(&file)),
                ("-", Some((first, _))) => (first.saturating_sub(LINES_LISTED).max(1), first - 1),
                ("" | "+", Some((_, last))) => (last + 1, last + LINES_LISTED),
                _ => around(line),
            };
            return Ok((file, range));
        }
        let is_range = |(_, last): &(&str, &str)| last.trim().bytes().all(|byte| byte.is_ascii_digit());
        let Some((first, last)) = call.arguments.rsplit_once(',').filter(is_range) else {
            return self.source_position(call).map(|(file, line)| (file, around(line)));
        };
        let last: Option<u32> = Some(last)
            .filter(|last| !last.trim().is_empty())
            .map(|last| number(last, "a line number"))
            .transpose()?;
        let (file, first) = match last {
            Some(last) if first.trim().is_empty() => {
                (self.current_position()?.0, last.saturating_sub(LINES_LISTED - 1).max(1))
            }
            _ => self.source_position(call.with(first))?,
        };
        let last = last.unwrap_or(first.saturating_add(LINES_LISTED - 1));
        if last < first {
            bail!("line {last} comes before line {first}");
        }
        Ok((file, (first, last)))
    }

    fn source_position(&mut self, call: Call) -> Result<(Arc<str>, u32)> {
        let (location, line) = match self.location(call)? {
            // Any line of the file that has code tells its whole path.
            Location::Line { file, line } => (Location::Line { file, line: 1 }, Some(line)),
            other => (other, None),
        };
        let sites = self.existing_sites(&RankSet::all(), &location, true)?;
        let position =
            sites.iter().find_map(|site| Some((site.frame.file.clone()?, line.or(site.frame.line)?)));
        position.with_context(|| format!("{location} has no line information"))
    }
}
