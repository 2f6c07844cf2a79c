use anyhow::Result;

use crate::{Answer, Breakpoint, Query, Reason, Resume, Settings};

/// One rank, as an agent sees it. No method waits for the rank: each starts something, and
/// [`Debuggee::poll`] later tells what came of it.
pub trait Debuggee: std::any::Any {
    /// Deals with what the rank has done since the last call, and returns the next thing to tell.
    fn poll(&mut self) -> Option<Happening>;

    /// Called a few times a second, so that what takes too long can be given up on.
    fn tick(&mut self);

    /// The process that is the rank, and any others whose events it needs to be polled for.
    fn pids(&self) -> Vec<u32>;

    /// Whether the rank was resumed and has not reported a stop since.
    fn is_running(&self) -> bool;

    /// Whether no thread is executing, so that the rank can be looked at.
    fn is_still(&self) -> bool;

    /// Holds a running rank for a moment, or lets it go again. The user sees no stop.
    fn pause(&mut self, paused: bool);

    /// Stops a running rank with [`Reason::Interrupt`].
    fn interrupt(&mut self);

    fn resume(&mut self, how: &Resume) -> Result<()>;

    fn configure(&mut self, settings: &Settings);

    /// The rank must be still.
    fn set_breakpoints(&mut self, breakpoints: &[Breakpoint]);

    /// Whether aborts, fatal errors and bad exits stop the rank. To turn that on, it must be still.
    fn guard(&mut self, wanted: bool);

    /// The rank must be still, if the query needs that.
    fn ask(
        &mut self,
        thread: Option<u32>,
        query: &Query,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Vec<Answer>>;

    /// For a rank behind a stub, which must be still. After an error it has the files that it had.
    fn use_files(&mut self, _files: &crate::FileChoice) -> Result<()> {
        Ok(())
    }

    /// Undoes all that pardb changed and lets the rank go. The rank should be still.
    fn detach(&mut self);

    fn kill(&mut self);
}

#[derive(Debug, PartialEq)]
pub enum Happening {
    Stopped(Reason),
    Note(String),
    /// A line of `dprintf`.
    Logged(String),
    Finding(crate::Finding),
    /// It is ending, with so many hits of a breakpoint.
    LastHits {
        breakpoint: u32,
        count: u64,
    },
    Failure(String),
}
