//! What a session has to say, as data.

use std::sync::Arc;

pub use hang::{Hang, Peer, Role, Standing, Verdict, condense};
use protocol::{Ending, Finding, Frame, Picture, Place, Reason, Site, Stack, Stats, Stream, Value, Variable};
use ranks::{Groups, RankSet};

pub enum Report {
    /// The job has this many ranks. Views may leave rank labels out where there is one.
    Size(u32),
    /// How the user wants values written from now on.
    Style(Style),
    Stop(Stop),
    /// The selected frames.
    Frames(Vec<Spot>, Caveats),
    Stacks(Stacks),
    Value {
        expression: String,
        /// Its number as `$N`, or that of its `display`.
        number: Numbered,
        values: Groups<Value>,
        caveats: Caveats,
    },
    Diff(Diff),
    Stats(Statistics),
    Plot(Plot),
    /// `kind` is `locals` or `args`.
    Variables {
        kind: &'static str,
        spots: Vec<Spot>,
        caveats: Caveats,
    },
    /// `kind` names the command.
    Text {
        kind: &'static str,
        texts: Groups<String>,
        caveats: Caveats,
    },
    Table(Table),
    Hang(Hang),
    Diagnosis(Diagnosis),
    Pending(Pending),
    /// What only a page shows.
    Appendix(Vec<Report>),
    Listing(Listing),
    BreakpointSet(BreakpointSet),
    Output(Vec<OutputLine>),
    Help(String),
    /// The ranks are empty where it concerns none in particular.
    Note(RankSet, String),
    /// A command failed as a whole.
    Error(String),
}

#[derive(Clone, Copy, Default)]
pub struct Style {
    pub has_whole_templates: bool,
    pub is_pretty: bool,
}

#[derive(Clone, Copy)]
pub enum Numbered {
    History(u32),
    Display(u32),
}

pub struct Diff {
    /// The most suspicious first.
    pub variables: Vec<Named>,
    /// Arrays of which not every difference is listed, and what was too large to compare.
    pub omitted: Vec<String>,
    pub uncompared: Vec<String>,
    pub caveats: Caveats,
}

pub struct Statistics {
    pub expression: String,
    pub ranks: Groups<Stats>,
    pub total: Stats,
    pub caveats: Caveats,
}

pub struct Plot {
    pub expression: String,
    /// All have one axis, or all have two.
    pub pictures: Vec<(RankSet, Picture)>,
    /// It is one scalar, and its axis is the rank.
    pub is_over_ranks: bool,
    pub caveats: Caveats,
}

impl Plot {
    /// The lowest and the highest of all finite values.
    pub fn range(&self) -> Option<(f64, f64)> {
        let cells =
            self.pictures.iter().flat_map(|(_, picture)| &picture.cells).filter(|cell| cell.low <= cell.high);
        cells
            .map(|cell| (cell.low.0, cell.high.0))
            .reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)))
    }
}

/// What one watchpoint has seen in some ranks. With no new value, it has ended with its frame.
pub struct Watched {
    pub id: u32,
    pub expression: String,
    pub old: Groups<Value>,
    pub new: Groups<Value>,
    pub origin: Option<String>,
}

/// What is to be said beside the answers of ranks.
#[derive(Default)]
pub struct Caveats {
    pub errors: Groups<protocol::Error>,
    /// These were paused for the answer, and have run on.
    pub running: RankSet,
    /// The answer comes from the program's file, since nothing runs.
    pub from_file: bool,
}

pub struct Stop {
    pub groups: Vec<StopGroup>,
    /// How the launcher ended, if it just has.
    pub job: Option<Ending>,
}

pub struct StopGroup {
    pub ranks: RankSet,
    /// Absent for ranks that are still running.
    pub reason: Option<Reason>,
    /// Where they are, unless they have ended. The error says why that is not known.
    pub spot: Option<Result<Spot, String>>,
    /// What has gone wrong, or where a signal came from.
    pub cause: Option<String>,
    pub failure: Option<Failure>,
    pub watched: Vec<Watched>,
}

pub struct Diagnosis {
    /// The gravest first. The ranks are empty where it holds for all.
    pub findings: Vec<(RankSet, Finding)>,
    /// For `doctor`: what it has examined.
    pub examined: Option<Vec<String>>,
}

pub struct Failure {
    pub hosts: Vec<String>,
    pub locals: Vec<Named>,
}

/// An operation, with the number of its like and the call that waits for it.
pub type Posted = (Standing, (u64, Option<Arc<str>>));

pub struct Pending {
    pub operations: Groups<Posted>,
    pub size: u32,
    pub caveats: Caveats,
}

/// As `1.5 MiB`.
pub fn byte_size(bytes: u64) -> String {
    match bytes.checked_ilog2().unwrap_or(0) / 10 {
        0 => format!("{bytes} bytes"),
        power => {
            let number = format!("{:.1}", bytes as f64 / 1024f64.powi(power as i32));
            format!("{} {}iB", number.trim_end_matches(".0"), char::from(b"KMGTPE"[power as usize - 1]))
        }
    }
}

/// Ranks that are at one place.
#[derive(Clone)]
pub struct Spot {
    pub ranks: RankSet,
    /// Its `thread` is the lowest of `threads`.
    pub place: Place,
    pub threads: Groups<u32>,
    /// What they do on a device.
    pub tasks: Groups<protocol::Task>,
    pub variables: Vec<Named>,
    /// What the function that was just left gave back.
    pub returned: Groups<Value>,
    /// Its number as `$N`.
    pub history: Option<u32>,
    pub source_line: Option<String>,
}

/// A variable across ranks.
#[derive(Clone)]
pub struct Named {
    pub name: String,
    pub values: Groups<Value>,
}

pub struct Stacks {
    pub stacks: Groups<Stack>,
    pub variables: Groups<Variable>,
    /// Whether the insides of MPI are to be left out where people read them.
    pub fold: bool,
    pub all_threads: bool,
    pub caveats: Caveats,
}

impl Named {
    /// Gathers the variables of one frame in `ranks`, in their order.
    pub fn gather<'a>(
        variables: impl Iterator<Item = (&'a RankSet, &'a Variable)>,
        ranks: &RankSet,
    ) -> Vec<Self> {
        let mut gathered: Vec<(&protocol::Slot, Self)> = Vec::new();
        for (own, Variable { slot, value }) in variables {
            let shared = own.intersection(ranks);
            if shared.is_empty() {
                continue;
            }
            if gathered.last().is_none_or(|last| last.0 != slot) {
                gathered.push((slot, Self { name: slot.name.clone(), values: Groups::default() }));
            }
            gathered.last_mut().into_iter().for_each(|last| last.1.values.add(&shared, value.clone()));
        }
        gathered
            .into_iter()
            .map(|(_, own)| Self { values: Value::merge_by_meaning(own.values), ..own })
            .collect()
    }
}

pub struct Table {
    pub kind: &'static str,
    pub columns: &'static [&'static str],
    pub rows: Vec<(RankSet, Vec<Cell>)>,
    pub caveats: Caveats,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cell {
    Empty,
    Flag(bool),
    Number(u64),
    Text(String),
    Frame(Frame),
    /// Each with whether it is selected, and its thread.
    WorkItems(Vec<(Option<protocol::Coordinates>, bool, u32)>),
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        if text.is_empty() { Self::Empty } else { Self::Text(text.to_owned()) }
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

pub struct Listing {
    pub file: String,
    pub lines: Vec<ListedLine>,
}

pub struct ListedLine {
    pub number: u32,
    pub text: String,
    /// The ranks whose selected frame is at this line.
    pub ranks: RankSet,
}

pub struct BreakpointSet {
    pub id: u32,
    /// As `breakpoint` or `dprintf`.
    pub noun: &'static str,
    pub temporary: bool,
    pub location: String,
    /// Absent for all ranks of a job whose size is not known yet.
    pub ranks: Option<RankSet>,
    /// Empty while it is pending.
    pub sites: Vec<Site>,
    /// A name that may have been meant.
    pub similar: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OutputLine {
    /// Empty for what came through the launcher.
    pub ranks: RankSet,
    pub stream: Stream,
    /// With its newline, unless the line is not finished.
    pub text: Arc<str>,
}
