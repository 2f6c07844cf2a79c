//! The scene of a failure or a hang: stacks, the culprits' variables and their source.

use anyhow::Result;
use protocol::{BacktraceOptions, Query, VariableKind};
use ranks::RankSet;

use crate::{Caveats, ListedLine, Listing, Report, Session, Spot};

/// How many places get a source excerpt, and how many lines each has on either side.
const EXCERPT_LIMIT: usize = 12;
const EXCERPT_MARGIN: u32 = 5;
/// How many culprits have their variables shown.
const CULPRITS_SHOWN: usize = 8;

impl Session {
    fn ask_living(
        &mut self,
        ranks: &RankSet,
        query: Query,
    ) -> Result<(ranks::Groups<protocol::Answer>, Caveats)> {
        let living =
            self.job.as_ref().map(|job| job.alive().intersection(ranks)).filter(|living| !living.is_empty());
        let (answers, caveats) =
            living.map(|living| self.ask(&living, None, query)).transpose()?.unwrap_or_default();
        Ok((answers, Caveats { running: RankSet::default(), ..caveats }))
    }

    pub(crate) fn stacks_of_job(&mut self) -> Result<Report> {
        let options = BacktraceOptions { all_threads: true, arguments: true, ..BacktraceOptions::default() };
        let (answers, caveats) = self.ask_living(&RankSet::all(), Query::Backtrace(options))?;
        Ok(Self::stacks_report(&answers, caveats, self.habits.folds_backtraces, true))
    }

    /// Of the first few ranks.
    pub(crate) fn locals_of(&mut self, ranks: &RankSet) -> Result<Vec<Spot>> {
        let first = ranks.iter().take(CULPRITS_SHOWN).collect();
        let (answers, _) = self.ask_living(&first, Query::Variables(VariableKind::Local))?;
        Ok(self.spots(&answers, &first))
    }

    /// Gives a page what the text leaves to further commands.
    pub(crate) fn add_to_page(&mut self, culprits: &RankSet, with_locals: bool) -> Result<()> {
        if !self.writes_page {
            return Ok(());
        }
        let (answers, _) = self.ask_living(&RankSet::all(), Query::Where)?;
        let mut places = self.spots(&answers, &RankSet::all());
        places.sort_by_key(|spot| !spot.ranks.overlaps(culprits));
        let excerpts =
            places.iter().filter_map(|spot| self.excerpt(spot)).take(EXCERPT_LIMIT).map(Report::Listing);
        let mut parts: Vec<_> = excerpts.collect();
        let spots = if with_locals { self.locals_of(culprits)? } else { Vec::new() };
        parts.extend((!spots.is_empty()).then(|| Report::Variables {
            kind: "locals",
            spots,
            caveats: Caveats::default(),
        }));
        parts.push(self.stacks_of_job()?);
        self.console.report(Report::Appendix(parts));
        Ok(())
    }

    fn excerpt(&mut self, spot: &Spot) -> Option<Listing> {
        let (source, line) = (self.source(spot.place.frame.file.as_ref()?).ok()?, spot.place.frame.line?);
        let numbered =
            (1..).zip(&source.lines).filter(|(number, _)| line.abs_diff(*number) <= EXCERPT_MARGIN);
        let lines = numbered.map(|(number, text)| ListedLine {
            number,
            text: text.clone(),
            ranks: if number == line { spot.ranks.clone() } else { RankSet::default() },
        });
        Some(Listing { file: source.path.clone(), lines: lines.collect() })
    }
}
