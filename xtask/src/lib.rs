//! What the project's tasks and its tests share: where things are, and how to use each MPI.

pub mod mpi;
pub mod offload;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The top of the checkout.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace")
}

/// Where the tools that Debian lacks are kept, for all checkouts.
pub fn cache() -> PathBuf {
    let home = || std::env::home_dir().expect("there is a home directory").join(".cache");
    std::env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("pardb-dev")
}

/// The folder in which HPC Challenge has been built.
pub fn hpcc() -> PathBuf {
    cache().join("hpcc/hpcc-1.5.0")
}

pub fn apptainer() -> PathBuf {
    cache().join("apptainer")
}

/// The environment that has `torchrun`.
pub fn pytorch() -> PathBuf {
    cache().join("pytorch")
}

/// The versions of CPython that are tested beside Debian's.
pub const PYTHONS: [&str; 3] = ["3.12", "3.13", "3.14"];

pub fn python(version: &str) -> PathBuf {
    cache().join(format!("cpython{version}"))
}

/// Node.js, its packages, and a package of Python's that has the schema of the Debug Adapter Protocol.
pub fn node() -> PathBuf {
    cache().join("node")
}

/// An editor.
pub fn helix() -> PathBuf {
    cache().join("helix")
}

/// cuda-gdb and nvcc.
pub fn cuda() -> PathBuf {
    cache().join("cuda")
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed: {status}");
    Ok(())
}

/// Runs a command that says much, and shows that only if it fails. It gives the standard output.
pub fn run_quietly(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(output.status.success(), "{command:?} failed: {}\n{stdout}{stderr}", output.status);
    Ok(stdout.into_owned())
}
