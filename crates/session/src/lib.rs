//! The whole job: a command goes in, and reports come out. Every view of pardb only renders those.

mod agent_link;
mod commands;
mod incident;
mod job_state;
mod output;
mod report;
mod session;
mod sources;
mod stops;
mod supervise;
mod survey;
mod time_limit;
mod view;
mod waiting;

use std::path::Path;

pub use commands::{Completion, LineKind, Wanted, described_commands, kind_of_line};
pub use report::*;
pub use session::{Options, Session};
pub use supervise::Supervision;
pub use view::{Branch, Overview, Whereabouts};

/// The user's end of a session. What a view has no use for has a default.
pub trait Console {
    fn report(&mut self, report: Report);

    /// Shows the prompt, or brings the one that is showing up to date.
    fn prompt(&mut self, _text: &str) {}
    /// The session is about to wait for the job.
    fn follow(&mut self, _overview: &dyn Fn() -> Overview) {}

    /// Ends a line that the job left unfinished.
    fn end_line(&mut self) {}

    /// Whether it is the prompt, on a terminal.
    fn is_terminal(&self) -> bool {
        false
    }

    /// Whether a person is typing the commands.
    fn has_typist(&self) -> bool {
        self.is_terminal()
    }

    /// Whether it shows the stop at the end of a step. An editor looks for itself.
    fn shows_steps(&self) -> bool {
        true
    }

    fn confirm(&mut self, _question: &str) -> bool {
        true
    }

    /// What has been typed for a job that is waiting for input, without waiting for it.
    fn input_for_job(&mut self) -> Option<JobInput> {
        None
    }

    /// Shows what is taking its time, or clears that.
    fn progress(&mut self, _text: Option<&str>) {}

    /// Writes a plot as PNG or SVG, by the file's name.
    fn draw(&mut self, plot: &Plot, path: &Path) -> anyhow::Result<()>;

    /// Copies all further reports to a file, or stops that.
    fn log_to(&mut self, _path: Option<&Path>, _append: bool) -> anyhow::Result<()> {
        anyhow::bail!("only the prompt keeps a log")
    }
}

pub enum JobInput {
    Text(Vec<u8>),
    End,
}
