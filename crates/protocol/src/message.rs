//! What travels on the link between the front end and an agent, and on those between agents.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

use ranks::{Groups, Rank, RankSet};
use serde::{Deserialize, Serialize};

use crate::{Answer, Breakpoint, Clue, Ending, Query, Reason, Resume, Settings, Signal, Summons};

/// From the front end. Each gets one [`Message::Reply`], in order, except where noted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Opens the job's programs, so that names can be looked up while nothing runs.
    Preview(#[serde(with = "crate::os_path")] Vec<PathBuf>),
    Launch(Box<Launch>),
    /// Stops running processes and keeps them.
    Attach(Selection),
    /// Takes the stacks of running processes and lets them go.
    Snapshot(Selection),
    /// Opens core files as the ranks of one job.
    OpenCores {
        #[serde(with = "crate::os_path")]
        program: PathBuf,
        #[serde(with = "crate::os_path")]
        cores: Vec<PathBuf>,
    },
    /// Adds the processes behind stubs to the job. The answers are errors about those that cannot be reached.
    Connect(crate::Connection),
    /// Adds processes of this machine.
    Add(Vec<RankProcess>),
    UseFiles(crate::FileChoice),
    /// A command for a stub itself.
    Monitor {
        stub: String,
        command: String,
    },
    /// Ends the added ranks that pardb has started, and lets the others go.
    Disconnect,
    /// The first request of a guest: a front end that has come to a job under `pardb run`. One that `controls` the job is
    /// told all that happens, and there is one such at a time.
    Join {
        controls: bool,
    },
    /// Starts agents on other nodes. The answers are errors about those that cannot be reached.
    Summon(Summons),
    /// Lists the user's jobs on all nodes that have an agent.
    Discover(Clue),
    /// Has the agent on whose node the `pardb run` of this job is become that one's guest. `tracers` are those of the
    /// job's sightings.
    FindHost {
        tag: String,
        tracers: Vec<String>,
    },
    /// Lets the agents of other nodes go.
    Dismiss,
    /// Sends a signal to the launcher.
    Signal(Signal),
    Configure(Settings),
    /// Replaces the whole table of breakpoints.
    SetBreakpoints(Vec<Breakpoint>),
    Resume(RankSet, Resume),
    Interrupt(RankSet),
    /// Puts a query to each of the ranks, about its selected thread or the given one.
    Ask {
        ranks: RankSet,
        thread: Option<u32>,
        query: Query,
    },
    /// Puts a query to the programs on disk. They answer as rank 0.
    AskPrograms(Query),
    /// Reads the source `file` of the debug information from one of these `places`, on the node of `rank` or on any.
    ReadSource {
        rank: Option<Rank>,
        file: String,
        #[serde(with = "crate::os_path")]
        places: Vec<PathBuf>,
    },
    /// Between agents: whether a node has a source file, and whether that is the one that was compiled.
    FindSource {
        file: String,
        #[serde(with = "crate::os_path")]
        places: Vec<PathBuf>,
    },
    /// Text for the job's standard input, or its end.
    Input(Option<Vec<u8>>),
    Detach(RankSet),
    Kill,
    /// Between agents: the launcher is about to end the ranks.
    ExpectCollapse,
    /// Between agents: the ranks take these numbers, which MPI has given them.
    Renumber(BTreeMap<Rank, Rank>),
    /// Between agents: the launcher has ended. The reply comes after the last output.
    Flush,
    /// Cuts the request under way short. It has no reply of its own.
    Cancel,
    /// Between agents: so many bytes of output have been passed on. It has no reply.
    Credit(usize),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Selection {
    /// On the front end's node.
    Processes(Vec<RankProcess>),
    /// Ranks of the job that [`Request::Discover`] has found under this tag.
    Job(String, RankSet),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub words: Vec<OsString>,
    /// Indexes into `words` before which the starter goes, one for each program of the line.
    pub starters: Vec<usize>,
    /// The ranks to trace.
    pub ranks: RankSet,
    /// The programs that the line shows to be its ranks, as opposed to wrappers. It may show none.
    #[serde(with = "crate::os_path")]
    pub programs: Vec<PathBuf>,
    /// Whether pardb takes each rank's output, or leaves it to the launcher.
    pub capture: bool,
    /// The launcher writes straight to the front end's own output.
    pub inherits_output: bool,
    /// Whether the ranks get the recorder.
    pub records: bool,
    /// Whether offload runtimes are told to compile kernels for debugging.
    pub debugs_kernels: bool,
    pub input: InputSource,
    pub stdout: Option<Redirect>,
    pub stderr: Option<Redirect>,
    /// Variables to set, or to remove.
    pub environment: Vec<(String, Option<String>)>,
    /// Ranks may run on other machines, so a port is opened.
    pub spans_nodes: bool,
    /// Where those are to find this one, if the user has said.
    pub address: Option<SocketAddr>,
    /// The ranks run in containers.
    pub is_contained: bool,
    /// As in [`crate::Plan`].
    pub has_limitation: bool,
    pub cards: Option<crate::Cards>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum InputSource {
    /// The front end's own standard input.
    Inherited,
    /// What [`Request::Input`] brings.
    Relayed,
    File(#[serde(with = "crate::os_path")] PathBuf),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Redirect {
    #[serde(with = "crate::os_path")]
    pub path: PathBuf,
    pub append: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankProcess {
    pub rank: Rank,
    pub pid: u32,
    /// The number of ranks in the whole job.
    pub size: u32,
}

/// From an agent.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Reply(Result<Groups<Answer>, crate::Error>),
    Event(Event),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// The launcher has started ranks, or lost ones are back. Unless they are `traced`, only their output is ever reported.
    Started {
        ranks: RankSet,
        size: Option<u32>,
        traced: bool,
    },
    /// Ranks have stopped or ended. What they wrote before has been sent, unless it is held up on a busy link.
    Stopped(Groups<Reason>),
    /// A job script starts its next job. The ranks of the previous one are gone.
    StepStarted {
        spans_nodes: bool,
    },
    /// Between agents: MPI has given a rank another number than the launcher has.
    WorldRank {
        rank: Rank,
        world_rank: Rank,
    },
    /// Between agents: lines of an agent's log.
    Log(Vec<u8>),
    /// Another front end has resumed these.
    Resumed(RankSet),
    /// A guest has taken control of the job, or has left.
    Guest(bool),
    /// `rank` is absent for what came through the launcher.
    Output {
        rank: Option<Rank>,
        stream: Stream,
        bytes: Vec<u8>,
    },
    /// Whether the job is blocked reading its standard input.
    InputWanted(bool),
    /// The launcher has ended, and all output has been sent.
    JobEnded(Ending),
    Note(RankSet, String),
    Findings(Groups<crate::Finding>),
    /// Of ranks that have ended: a breakpoint, and how often it was hit.
    LastHits(Groups<(u32, u64)>),
    /// What is taking its time, or that it has ended.
    Progress(Option<String>),
    /// Something went wrong outside any request.
    Failure(RankSet, crate::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
    /// What `dprintf` writes.
    Log,
}
