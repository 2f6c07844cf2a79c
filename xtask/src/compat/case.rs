//! One job of a suite, and how it is run.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use xtask::mpi::Mpi;

const PLAIN_TIMEOUT: Duration = Duration::from_secs(180);

/// The run under pardb may take `PLAIN_TIMEOUT` plus this multiple of the plain run. Speed is the benchmark's subject.
const SLOWDOWN_LIMIT: u32 = 10;

/// One thread for each rank, and no busy waiting where that can be avoided, so that the cases suit a small machine.
const ENVIRONMENT: [(&str, &str); 3] = [
    ("OMP_NUM_THREADS", "1"),
    ("OMPI_MCA_mpi_yield_when_idle", "1"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
];

#[derive(Default)]
pub struct Case {
    pub name: String,
    /// The launcher line.
    pub command: Vec<OsString>,
    pub environment: Vec<(String, OsString)>,
    /// The files that are linked into the job's working directory.
    pub inputs: Vec<PathBuf>,
    /// What the standard output of a successful run contains.
    pub success_text: &'static str,
    /// The file in the working directory that holds the standard output, if the launcher redirects it.
    pub success_file: Option<&'static str>,
    /// Regular expressions for the text that differs between two plain runs, such as timings.
    pub volatile_patterns: &'static [&'static str],
    /// The written files that hold timings or dates. Only their existence is compared.
    pub volatile_files: &'static [&'static str],
    /// Several ranks write to one stream, so the order of its lines is not compared.
    pub has_unordered_output: bool,
}

pub struct Run {
    pub status: ExitStatus,
    pub duration: Duration,
    /// Holds `stdout`, `stderr`, and the job's working directory `work`.
    pub directory: PathBuf,
}

/// Returns the launcher options that give each rank its own output files, and the file with rank 0's standard output.
/// They are for programs that write partial lines, which would mix in a shared stream.
pub fn get_rank_output_options(mpi: Mpi) -> (&'static str, &'static str) {
    match mpi {
        Mpi::OpenMpi4 => ("--output-filename output:nocopy", "output/1/rank.0/stdout"),
        _ => ("-outfile-pattern stdout.%r -errfile-pattern stderr.%r", "stdout.0"),
    }
}

impl Case {
    /// `arguments` are the launcher's, separated by spaces.
    pub fn new(name: impl Into<String>, launcher: impl Into<OsString>, arguments: &str) -> Self {
        let command = [launcher.into()].into_iter().chain(arguments.split_whitespace().map(OsString::from));
        Self { name: name.into(), command: command.collect(), ..Self::default() }
    }

    pub fn run_plain(&self, case_directory: &Path) -> Result<Run> {
        self.run(&[], PLAIN_TIMEOUT, case_directory, "plain")
    }

    pub fn run_under_pardb(&self, pardb: &Path, case_directory: &Path, plain: &Run) -> Result<Run> {
        let timeout = PLAIN_TIMEOUT + SLOWDOWN_LIMIT * plain.duration;
        self.run(&[pardb.into(), "run".into()], timeout, case_directory, "pardb")
    }

    pub fn has_passed(&self, run: &Run) -> bool {
        let path = self.success_file.map_or("stdout".into(), |name| Path::new("work").join(name));
        let stdout = fs::read(run.directory.join(path)).unwrap_or_default();
        run.status.success() && String::from_utf8_lossy(&stdout).contains(self.success_text)
    }

    fn run(
        &self,
        prefix: &[OsString],
        timeout: Duration,
        case_directory: &Path,
        run_name: &str,
    ) -> Result<Run> {
        // Both runs use the same path, because programs print it.
        let directory = case_directory.join("current");
        let working_directory = directory.join("work");
        fs::create_dir_all(&working_directory)?;
        for input in &self.inputs {
            let name = input.file_name().with_context(|| format!("{} is no file", input.display()))?;
            std::os::unix::fs::symlink(input, working_directory.join(name))?;
        }
        let mut command = Command::new("timeout");
        command
            .args(["--kill-after=10", &timeout.as_secs().to_string()])
            .args(prefix)
            .args(&self.command)
            .current_dir(&working_directory)
            .envs(xtask::mpi::ENVIRONMENT)
            .envs(ENVIRONMENT)
            .envs(self.environment.iter().map(|(name, value)| (name, value)))
            // The user's init file must not change pardb's defaults.
            .env("XDG_CONFIG_HOME", directory.join("no-configuration"))
            .stdin(Stdio::null())
            .stdout(File::create(directory.join("stdout"))?)
            .stderr(File::create(directory.join("stderr"))?);
        fs::write(directory.join("command"), format!("{command:?}\n"))?;
        let start = Instant::now();
        let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
        let run = Run { status, duration: start.elapsed(), directory: case_directory.join(run_name) };
        fs::rename(directory, &run.directory)?;
        Ok(run)
    }
}
