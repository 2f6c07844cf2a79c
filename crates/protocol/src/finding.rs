//! What `doctor` finds, and what pardb says unasked where it explains a surprise.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Finding {
    pub severity: Severity,
    /// As `no-line-table`.
    pub code: String,
    /// The file that it is about. Unasked, each code is told once for each file.
    pub subject: String,
    pub message: String,
    /// A line for the shell, or for pardb's prompt where it says so.
    pub fix: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Severity {
    Error,
    Warning,
    Note,
}

impl Severity {
    pub fn word(self) -> &'static str {
        ["error", "warning", "note"][self as usize]
    }

    pub fn finding(self, code: &str, subject: &str, message: String, fix: String) -> Finding {
        Finding { severity: self, code: code.into(), subject: subject.into(), message, fix }
    }
}

/// A rank's program or its MPI library.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Build {
    pub path: String,
    /// For an MPI library, as `Open MPI 4.1.4`.
    pub mpi: Option<String>,
    pub build_id: Option<String>,
    /// Source files that its line tables name.
    pub sources: Vec<String>,
    /// What to say if it does not start under the rank's launcher, which is not its own.
    pub mismatch: Option<Finding>,
}
