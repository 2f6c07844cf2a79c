//! Who waits for whom in a job, and whether that is a deadlock. It works on what was collected, and knows no process.

mod causes;
mod cycles;
mod matching;
mod proof;
mod sight;
mod standing;
mod verdict;

use std::collections::BTreeMap;
use std::time::Duration;

use protocol::mpi::{Posture, Record};
use ranks::{Groups, Rank, RankSet};
pub use standing::{Peer, Role, Standing, condense, pending_operations};
pub use verdict::{explain, might_be_deadlocked};

/// A standard send with no matching receive counts as blocked after this long, and so does all else that a
/// library may or may not let through.
pub const PATIENCE: Duration = Duration::from_secs(2);

/// What was seen of one rank.
pub struct Sight {
    /// The error says why there is none.
    pub record: Result<Box<Record>, String>,
    pub posture: Option<Posture>,
    pub state: State,
    /// A second collection, begun after all records had been read, found it where its record has it.
    pub is_confirmed: bool,
    /// It has made progress in MPI while it was watched.
    pub has_moved: bool,
    pub has_polled: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Running,
    /// pardb holds it.
    Held,
    /// It is a core file.
    Saved,
    Ended,
    Untraced,
    /// Its node cannot be reached.
    Lost,
}

pub type Survey = BTreeMap<Rank, Sight>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Deadlock,
    Stalled,
    Running,
    Unknown,
}

impl Verdict {
    pub fn word(self) -> &'static str {
        ["deadlock", "stalled", "running", "unknown"][self as usize]
    }
}

#[derive(Clone)]
pub struct Hang {
    pub verdict: Verdict,
    /// The ranks to look at first.
    pub culprits: RankSet,
    /// The ranks that are proved never to leave their calls.
    pub deadlocked: RankSet,
    /// No rank outside the deadlock can still be working.
    pub is_total: bool,
    /// A sentence each: the verdict, then its causes and what limits it.
    pub sentences: Vec<String>,
    pub standings: Groups<Standing>,
    pub size: u32,
}

/// As `rank 3 waits` or `ranks 0-2 wait`.
fn with_verb(ranks: &RankSet, one: &str, several: &str) -> String {
    format!("{} {}", ranks.named_briefly(), if ranks.len() == 1 { one } else { several })
}
