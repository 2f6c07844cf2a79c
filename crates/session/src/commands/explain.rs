//! `why` and `info mpi`.

use anyhow::Result;
use hang::Verdict;
use protocol::{Answer, Query};
use ranks::{Groups, RankSet};

use super::{Call, Wanted};
use crate::{Pending, Report, Session};

impl Session {
    /// Explains a running job, and lets it run on.
    pub fn why(&mut self, wanted: &Wanted) -> Result<()> {
        self.take_job(wanted, false)?;
        let outcome = self.report_why();
        // What is going on in the job is not this command's to report.
        self.job.iter_mut().for_each(|job| job.untold = RankSet::default());
        outcome
    }

    pub(super) fn why_command(&mut self, call: Call) -> Result<()> {
        call.expect_no_arguments().and_then(|()| self.report_why())
    }

    fn report_why(&mut self) -> Result<()> {
        let hang = hang::explain(&self.observe()?);
        self.has_hung |= hang.verdict == Verdict::Deadlock;
        self.say(Report::Hang(hang.clone()));
        self.add_to_page(&hang.culprits, true)
    }

    pub(super) fn info_mpi(&mut self, call: Call) -> Result<()> {
        call.expect_no_arguments()?;

        let (answers, mut caveats) = self.look_live(call, Query::Record { pauses: true })?;
        let mut operations = Groups::default();
        for (ranks, answer) in answers {
            match answer {
                Answer::Record(Ok(record)) => {
                    hang::pending_operations(&record).into_iter().for_each(|(standing, count, waiter)| {
                        operations.add(&ranks, (standing, (count, waiter)))
                    })
                }
                Answer::Record(Err(why)) => {
                    caveats.errors.add(&ranks, format!("unknown, since {why}").into())
                }
                _ => {}
            }
        }
        let size = self.job.as_ref().map_or(0, |job| job.all().len() as u32);
        self.say(Report::Pending(Pending { operations, size, caveats }));
        Ok(())
    }
}
