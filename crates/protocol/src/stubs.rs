//! Ranks that are reached through remote stubs.

use std::path::PathBuf;

use ranks::Rank;
use serde::{Deserialize, Serialize};

/// The user's own copies of a remote process's files.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FileChoice {
    #[serde(with = "crate::os_path")]
    pub program: Option<PathBuf>,
    #[serde(with = "crate::os_path")]
    pub sysroot: Option<PathBuf>,
}

/// Which process of a stub is meant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ProcessChoice {
    /// The one that it has.
    Present,
    /// The same, but it may have none yet.
    PresentIfAny,
    Pid(u32),
    /// All whose names match the pattern.
    Name(String),
    /// A new one, of this program and these arguments.
    Start(Vec<String>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Connection {
    /// Each is `HOST:PORT`, `unix:PATH`, `| COMMAND` or `ssh:HOST`.
    pub stubs: Vec<String>,
    pub process: ProcessChoice,
    pub files: FileChoice,
    /// The number of the first new rank.
    pub first: Rank,
}

/// Machines on which processes are to be caught as they appear.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cards {
    pub stubs: Vec<String>,
    pub name: String,
    pub files: FileChoice,
}
