//! Builds the test programs, and runs them and pardb.

mod backend;
mod build;
mod cluster;
mod debugger;
mod job;
mod offload;
mod public;
mod report;
mod terminal;

use std::process::Command;
use std::time::{Duration, Instant};

pub use backend::{Backend, Listener, SYSROOT, connect};
pub use build::{Build, line_of, source};
pub use cluster::Cluster;
pub use debugger::{Debugger, Outcome, SpawnDebugger, batch, scripted, unattended};
pub use job::{Lines, RunningJob};
pub use offload::{Device, Offload};
pub use public::{Public, is_root};
pub use report::Report;
pub use terminal::Terminal;
pub use xtask::mpi::Mpi;

pub const PARDB: &str = env!("CARGO_BIN_EXE_pardb");

/// A test fails if what it waits for takes this long. No test passes by waiting. On a crowded machine, some proofs
/// of a deadlock take minutes, since only time in which a rank has run counts.
pub const PATIENCE: Duration = Duration::from_secs(300);

/// A command with the environment that all tests share.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    let nowhere = concat!(env!("CARGO_TARGET_TMPDIR"), "/nowhere");
    command
        .envs(xtask::mpi::ENVIRONMENT)
        .env("XDG_CONFIG_HOME", nowhere)
        .env("XDG_CACHE_HOME", concat!(env!("CARGO_TARGET_TMPDIR"), "/cache"))
        .env("DEBUGINFOD_URLS", "")
        .env("SHELL", "/bin/sh");
    command.stdin(std::process::Stdio::null());
    command
}

pub fn run(command: &mut Command) -> String {
    xtask::run_quietly(command).unwrap()
}

pub fn words(line: &str) -> Vec<String> {
    line.split(' ').map(str::to_owned).collect()
}

/// Waits for a state that gives no event of its own.
pub fn until<T>(what: &str, mut reached: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(result) = reached() {
            return result;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// For a job that makes progress. On a crowded machine it may make none during one look, but it is never deadlocked.
pub fn assert_seen_to_run(mut why: impl FnMut() -> Report) {
    until("the job is seen to run", || {
        let hang = why();
        assert_ne!(hang.get("verdict"), "deadlock", "{hang:?}");
        (hang.verdict() == "running").then_some(())
    })
}

/// A line of `/proc/PID/status`.
pub fn status_of(pid: u32, name: &str) -> Option<String> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim().to_owned()))
}

pub fn is_alive(pid: u32) -> bool {
    status_of(pid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

pub fn signal(pid: u32, name: &str) {
    run(command("kill").args(["-s", name, &pid.to_string()]));
}

/// A small seeded generator.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }
}

/// Runs `check` on the items, a few at a time, for checks that mostly wait.
pub fn each_in_parallel<T: Send>(
    items: impl IntoIterator<Item = T, IntoIter: Send>,
    check: impl Fn(T) + Sync,
) {
    let queue = std::sync::Mutex::new(items.into_iter());
    let next = || queue.lock().unwrap().next();
    std::thread::scope(|scope| {
        // With the test's name, a panic message says which test failed.
        let test_name = std::thread::current().name().unwrap_or_default().to_owned();
        for _ in 0..3 {
            let builder = std::thread::Builder::new().name(test_name.clone());
            builder.spawn_scoped(scope, || std::iter::from_fn(next).for_each(&check)).unwrap();
        }
    });
}

/// A file whose appearance tells a test program to go on.
pub struct StopFile(tempfile::TempDir);

impl StopFile {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self) -> String {
        format!("{}/stop", self.0.path().display())
    }

    pub fn create(&self) {
        std::fs::write(self.path(), "").unwrap();
    }
}
