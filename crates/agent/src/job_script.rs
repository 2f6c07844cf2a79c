//! Debugs the jobs that a script starts, one *step* after another.
//!
//! The preloaded library replaces each launcher with `pardb __launch`. That parses the launcher's line, has the agent
//! begin a step, and executes the launcher with the exec wrapper in its line.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use job::JobLine;
use logging::LogError;
use protocol::{Event, Request, link};
use ranks::{Rank, RankSet};
use recorder::monitor::{Notification, kind};
use serde::{Deserialize, Serialize};

use crate::agent::Agent;
use crate::launch::{LauncherCommand, Starter};
use crate::listener::check_peer;
use crate::monitor::Notice;

/// The parts of a [`JobLine`] that the agent needs.
#[derive(Serialize, Deserialize)]
struct StepRequest {
    words: Vec<OsString>,
    starters: Vec<usize>,
    #[serde(with = "protocol::os_path")]
    programs: Vec<PathBuf>,
    launcher_handles_output: bool,
    spans_nodes: bool,
    is_contained: bool,
    limitation: Option<String>,
}

/// `pardb __launch CONFIG PATH ARGV...`. It returns only if the launcher cannot be executed.
pub fn run_launcher(arguments: &[OsString]) -> Result<Infallible> {
    let [config, path, argv @ ..] = arguments else { bail!("__launch is for pardb's own use") };
    // The kernel has put a script's interpreter before its path.
    let name_index = argv.iter().position(|word| word == path).filter(|_| job::is_wrapper(path.as_ref()));
    let [name, rest @ ..] = &argv[name_index.unwrap_or(0)..] else { bail!("the launcher has no arguments") };
    let words = [std::slice::from_ref(path), rest].concat();
    let mut command = Command::new(path);
    command.arg0(name);
    // A line without a program, or one that cannot be parsed, makes the launcher print its version or its own error.
    let has_operand = rest.iter().any(|word| !word.as_encoded_bytes().starts_with(b"-"));
    let starts_job = has_operand && job::is_launcher_command(&words);
    let line = JobLine::parse_unattended(&words, None).ok().filter(|_| starts_job);
    let step = line.map(|line| request_step(config, line)).transpose().unwrap_or_else(|error| {
        eprintln!("pardb: the job of {} runs undebugged: {error:#}", path.display());
        None
    });
    match step.flatten() {
        Some(launcher) => launcher.apply_to(&mut command),
        None => _ = command.args(rest),
    }
    crate::system::restore_inherited_signals(&mut command);
    Err(command.exec()).with_context(|| format!("cannot run {}", Path::new(path).display()))
}

/// Returns nothing if the line is to run unchanged.
fn request_step(config: &OsStr, line: JobLine) -> Result<Option<LauncherCommand>> {
    let fields: Vec<_> = config.to_str().unwrap_or_default().split(',').collect();
    let [_, wrapper_pid, socket_name, ..] = fields[..] else { bail!("invalid configuration {config:?}") };
    let mut socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(socket_name)?)?;
    check_peer(&socket)?;
    let notification =
        Notification { kind: kind::LAUNCH, wrapper_pid: wrapper_pid.parse()?, ..Default::default() };
    let JobLine {
        words,
        starters,
        programs,
        launcher_handles_output,
        spans_nodes,
        is_contained,
        limitation,
        ..
    } = line;
    let request = StepRequest {
        words,
        starters,
        programs,
        launcher_handles_output,
        spans_nodes,
        is_contained,
        limitation,
    };
    socket.write_all(&[bytemuck::bytes_of(&notification), &link::encode(&request)?].concat())?;
    Ok(link::receive(&socket)?)
}

impl Agent {
    pub fn begin_launcher_step(&mut self, notice: Notice) {
        let Some(request) = link::receive::<StepRequest>(&notice.socket).log_error("read a launcher's line")
        else {
            return;
        };
        let line = shell_words::join(request.words.iter().map(|word| word.to_string_lossy()));
        let launcher = self.prepare_launcher_step(&notice, request).unwrap_or_else(|error| {
            self.note_limitation(format!("`{line}` runs undebugged: {error:#}"));
            None
        });
        link::send(&notice.socket, &launcher).log_error("reply to a launcher");
    }

    fn prepare_launcher_step(
        &mut self,
        notice: &Notice,
        request: StepRequest,
    ) -> Result<Option<LauncherCommand>> {
        let job = self.launched.as_ref().context("the job has ended")?;
        let mut launch = match &job.request {
            _ if job.plan.was_detached => return Ok(None),
            Some(launch) if job.is_script(notice.notification.wrapper_pid) => launch.clone(),
            _ => bail!("a rank of another job has started it"),
        };
        if self.is_step_running() {
            bail!("pardb debugs one job at a time, and the previous one is still running");
        }
        if let Some(limitation) = request.limitation.clone() {
            self.note_limitation(limitation);
        }
        if request.starters.is_empty() {
            return Ok(None);
        }
        tracing::info!(words = ?request.words, "the script starts a launcher");
        self.end_step();
        launch.words = request.words;
        launch.starters = request.starters;
        launch.capture &= !request.launcher_handles_output;
        launch.spans_nodes = request.spans_nodes || launch.address.is_some();
        launch.is_contained = request.is_contained;
        let launcher = self.prepare_launcher(&launch)?;
        let job = self.launched.as_mut().context("the job has ended")?;
        job.step_launcher = Some(Starter { rank: 0, pid: notice.pid, birth: job::birth(notice.pid) });
        job.plan.programs = request.programs;
        job.plan.has_launcher = true;
        job.plan.has_limitation = request.limitation.is_some();
        self.tell_all(Event::StepStarted { spans_nodes: launch.spans_nodes });
        Ok(Some(launcher))
    }

    /// For an MPI program that the script runs without a launcher, after an earlier step.
    pub fn begin_singleton_step(&mut self, notice: &Notice) -> Option<Rank> {
        if self.is_step_running() {
            // Until then, it may be a tool that only links the library.
            if notice.notification.kind == kind::MPI_INIT {
                self.note_limitation(
                    "an MPI program runs undebugged, since the script's previous job is still running".into(),
                );
            }
            return None;
        }
        self.end_step();
        let job = self.launched.as_mut()?;
        let script_pid = notice.notification.wrapper_pid;
        job.starters.push(Starter { rank: 0, pid: script_pid, birth: job::birth(script_pid) });
        job.step_launcher = None;
        job.plan.programs.clear();
        job.plan.has_launcher = false;
        self.size = Some(1);
        self.tell_all(Event::StepStarted { spans_nodes: false });
        Some(0)
    }

    fn is_step_running(&mut self) -> bool {
        let has_singleton = self
            .get_rank_as::<crate::monitor::MonitoredRank>(0)
            .is_some_and(|rank| rank.has_initialized_mpi());
        match self.launched.as_ref().and_then(|job| job.step_launcher) {
            Some(launcher) => launcher.is_alive(),
            None => has_singleton,
        }
    }

    /// Releases what is left of the previous step, or the script itself before the first one.
    fn end_step(&mut self) {
        self.command(&RankSet::all(), |_| {});
        self.relay(&Request::Flush).log_error("flush the output of a step");
        self.let_go(&RankSet::all());
        self.dismiss();
        self.tell_news(true);
        self.clear_job_state();
        if let Some(job) = &mut self.launched {
            job.starters.clear();
        }
    }
}
