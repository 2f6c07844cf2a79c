//! What agents need in order to form a tree, and to find a job on their nodes.

use std::net::SocketAddr;
use std::path::PathBuf;

use ranks::RankSet;
use serde::{Deserialize, Serialize};

use crate::{Breakpoint, Query, Settings};

/// What an agent says after its greeting, to the one that it wants to report to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    /// It stays the same when the agent comes back after a lost link.
    pub id: String,
    pub host: String,
    /// Where it takes further agents.
    pub port: u16,
    /// It has been sent elsewhere in vain, and is to be taken even if there is no room.
    pub insists: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Placing {
    Taken(Box<Welcome>),
    AskAt(SocketAddr),
    /// This agent has lost its own link.
    TryAgain,
}

/// All that has been said to the agents so far, as far as it still holds.
#[derive(Debug, Serialize, Deserialize)]
pub struct Welcome {
    pub parent: String,
    pub fanout: usize,
    pub settings: Settings,
    pub breakpoints: Vec<Breakpoint>,
    /// Absent for a job that pardb has not launched.
    pub plan: Option<Plan>,
    pub is_collapsing: bool,
    /// What was evaluated while no job ran, which gives `$` names their values.
    pub evaluations: Vec<Query>,
}

/// What to do with the ranks of a launched job as they arrive.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// The programs that the line shows to be its ranks.
    #[serde(with = "crate::os_path")]
    pub programs: Vec<PathBuf>,
    pub has_launcher: bool,
    pub traced: RankSet,
    /// Ranks that were interrupted, perhaps before they existed.
    pub held_at_start: RankSet,
    pub was_detached: bool,
    /// The job must outlive pardb.
    pub is_unattended: bool,
    pub records: bool,
    /// Ranks may run without ptrace until they fail.
    pub may_monitor: bool,
    /// The user has been told that pardb cannot debug a program of the line.
    pub has_limitation: bool,
    /// The job's standard input comes through pardb.
    pub relays_input: bool,
}

/// How agents get to the nodes of a running job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summons {
    pub hosts: Vec<String>,
    /// With a Slurm job they go through `srun`, and otherwise through ssh.
    pub slurm_job: Option<String>,
    pub address: Option<SocketAddr>,
}

/// What tells the wanted job from the user's others on a node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Clue {
    Name(String),
    /// A job's number, perhaps with a step's.
    Slurm(String),
    /// The ports of its launcher, to which its daemons are connected.
    Ports(Vec<u16>),
    Tag(String),
}

/// A job as some nodes see it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sighting {
    /// It is the same on all nodes of the job.
    pub tag: String,
    pub size: u32,
    pub program: String,
    pub fits_clue: bool,
    pub uses_mpi: bool,
    /// If an agent traces it: the fingerprint of that one's job, or an empty text for the agent of a front end.
    pub tracer: Option<String>,
}

/// An agent, for `info nodes`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Node {
    pub host: String,
    pub pid: u32,
    /// The host of the agent that it reports to.
    pub parent: Option<String>,
}
