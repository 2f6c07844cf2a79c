//! A job that pardb has started: its launcher, and its end.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use logging::LogError;
use protocol::{Ending, Event, InputSource, Launch, Plan, Redirect, Request, Stream};
use ranks::{Rank, RankSet};
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

use crate::agent::Agent;
use crate::arrivals::accept_starters;
use crate::input::Input;
use crate::listener::LocalListener;
use crate::reach::PARCEL_VARIABLE;
use crate::starter::Orders;
use crate::system::Isolation;

/// Slurm's PMIx plugin gives up on ranks that are slow to reach `MPI_Init`, as those are that stand at a breakpoint.
const PATIENT_LAUNCHER: (&str, &str) = ("SLURM_PMIX_TIMEOUT", "2000000");

/// How long a launcher gets to remove its files once its ranks are dead.
const CLEANUP_PATIENCE: Duration = Duration::from_secs(5);

/// How long a process that was sent SIGKILL is waited for. One in uninterruptible I/O goes when that ends.
const KILL_PATIENCE: Duration = Duration::from_secs(2);

pub struct Launched {
    /// Absent on other nodes than the front end's.
    pub launcher: Option<u32>,
    /// What the front end has asked for, from which the steps of a job script are derived.
    pub request: Option<Launch>,
    /// The launcher of a job script's latest step.
    pub step_launcher: Option<Starter>,
    pub plan: Plan,
    pub noted_limitations: BTreeSet<String>,
    /// Those that have arrived on this node.
    pub starters: Vec<Starter>,
    /// Those of them behind which the rank has yet to show.
    pub privileged: Vec<Starter>,
    pub input: Option<Input>,
    pub is_being_killed: bool,
    pub has_ended: bool,
}

#[derive(Clone, Copy)]
pub struct Starter {
    pub rank: Rank,
    pub pid: u32,
    pub birth: Option<u64>,
}

impl Starter {
    pub fn is_alive(&self) -> bool {
        const PF_EXITING: u32 = 4;
        job::stat_of(self.pid)
            .is_some_and(|stat| Some(stat.starttime) == self.birth && stat.flags & PF_EXITING == 0)
    }
}

/// A launcher line with the starters in it, and what the launcher's environment needs.
#[derive(Serialize, Deserialize)]
pub struct LauncherCommand {
    words: Vec<OsString>,
    /// The value of [`PARCEL_VARIABLE`], for a job that spans nodes.
    parcel: Option<String>,
    /// Ranks may stand at breakpoints before `MPI_Init`.
    may_start_slowly: bool,
}

impl LauncherCommand {
    /// Adds the arguments and the variables.
    pub fn apply_to(&self, command: &mut Command) {
        command.args(&self.words[1..]);
        if let Some(parcel) = &self.parcel {
            command.env(PARCEL_VARIABLE, parcel);
            // `sbatch --export` leaves its list here for `srun`.
            if let Ok(list) = std::env::var("SLURM_EXPORT_ENV") {
                command.env("SLURM_EXPORT_ENV", job::widen_list(&list, PARCEL_VARIABLE));
            }
        }
        command.envs(self.may_start_slowly.then_some(PATIENT_LAUNCHER));
    }
}

impl Launched {
    /// Whether the process that pardb has started is `pid`, and is no launcher, so that it may start launchers itself.
    pub fn is_script(&self, pid: u32) -> bool {
        self.launcher == Some(pid) && self.request.as_ref().is_some_and(|launch| launch.starters == [0])
    }

    pub fn new(launcher: Option<u32>, plan: Plan, input: Option<ChildStdin>) -> Self {
        let input = plan.relays_input.then(|| Input::new(input));
        Self {
            launcher,
            request: None,
            step_launcher: None,
            plan,
            noted_limitations: BTreeSet::new(),
            starters: Vec::new(),
            privileged: Vec::new(),
            input,
            is_being_killed: false,
            has_ended: false,
        }
    }

    pub fn has_had_ranks(&self) -> bool {
        !self.starters.is_empty()
    }

    pub fn release(&mut self, ranks: &RankSet) {
        self.plan.traced.remove(ranks);
        self.plan.was_detached = true;
    }

    pub fn is_free(&self) -> bool {
        self.plan.was_detached && !self.is_being_killed
    }
}

/// The path to execute for a command. One that has a slash stays as it is, since a script sees it as `$0`.
pub fn resolve_command(word: &std::ffi::OsStr) -> std::path::PathBuf {
    let is_path = word.as_encoded_bytes().contains(&b'/');
    job::find_program(word, ".".as_ref()).filter(|_| !is_path).unwrap_or_else(|| word.into())
}

pub fn send_signal(pid: u32, signal: Signal) {
    if let Some(pid) = Pid::from_raw(pid as i32) {
        rustix::process::kill_process(pid, signal).log_error("send a signal");
    }
}

fn destination(redirect: Option<&Redirect>) -> Result<Option<File>> {
    let open = |to: &Redirect| {
        let opened =
            File::options().create(true).write(true).append(to.append).truncate(!to.append).open(&to.path);
        opened.with_context(|| format!("cannot write to {}", to.path.display()))
    };
    redirect.map(open).transpose()
}

impl Agent {
    pub fn launch(&mut self, launch: Launch) -> Result<()> {
        self.end_job();
        launch.cards.clone().map(|cards| self.watch_cards(cards)).transpose()?;
        let stdin = match &launch.input {
            InputSource::Inherited => Stdio::inherit(),
            InputSource::Relayed => Stdio::piped(),
            InputSource::File(path) => {
                File::open(path).with_context(|| format!("cannot read {}", path.display()))?.into()
            }
        };
        let stdout = destination(launch.stdout.as_ref())?;
        let stderr = match &stdout {
            Some(file) if launch.stderr == launch.stdout => Some(file.try_clone()?),
            _ => destination(launch.stderr.as_ref())?,
        };
        let is_unattended = self.settings.is_unattended;
        if is_unattended {
            // Without it, the job only cannot be joined.
            self.listen_for_guests(&std::process::id().to_string()).log_error("listen for other front ends");
        }
        let launcher = self.prepare_launcher(&launch)?;
        let first = launcher.words.first().context("the line is empty")?;
        let path = resolve_command(first);
        let mut command = Command::new(&path);
        // Open MPI takes an absolute name as `--prefix`, and changes the ranks' PATH.
        command.arg0(first);
        launcher.apply_to(&mut command);
        // A shell stores the path of the command that it has run here.
        if std::env::var_os("_")
            .is_some_and(|name| std::fs::canonicalize(name).ok() == std::env::current_exe().ok())
        {
            command.env("_", job::find_program(&launch.words[0], "".as_ref()).unwrap_or(path));
        }
        let or_pipe = |file: Option<File>| file.map_or_else(Stdio::piped, Stdio::from);
        command.stdin(stdin).stdout(or_pipe(stdout)).stderr(or_pipe(stderr));
        if let Some(output) = self.host_output.as_ref().filter(|_| launch.inherits_output) {
            command.stdout(output.try_clone()?).stderr(Stdio::inherit());
        }
        for (name, value) in &launch.environment {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let isolation = if is_unattended { Isolation::None } else { Isolation::EndsWithAgent };
        crate::system::isolate(&mut command, self.open_files, isolation);

        let mut child = command.spawn().with_context(|| format!("cannot run {}", first.display()))?;
        tracing::info!(pid = child.id(), words = ?launch.words, "started the job");
        self.tracer.watch_child(child.id());
        let has_launcher = launch.starters != [0];
        // At the prompt, a program of its own has no use for the library unless it is an MPI program or a wrapper.
        let needs_library = is_unattended
            || has_launcher
            || launch.programs.is_empty()
            || launch.programs.iter().any(|program| job::links_mpi(program));
        let plan = Plan {
            records: launch.records && needs_library,
            may_monitor: is_unattended
                && launch.records
                && !launch.debugs_kernels
                && self.settings.gpu.is_none(),
            has_limitation: launch.has_limitation,
            programs: launch.programs.clone(),
            has_launcher,
            traced: launch.ranks.clone(),
            held_at_start: RankSet::default(),
            was_detached: false,
            is_unattended,
            relays_input: launch.input == InputSource::Relayed,
        };
        let job = Launched::new(Some(child.id()), plan, child.stdin.take());
        self.launched = Some(Launched { request: Some(launch), ..job });
        let pipes = [
            (child.stdout.take().map(Into::into), Stream::Stdout),
            (child.stderr.take().map(Into::into), Stream::Stderr),
        ];
        pipes
            .into_iter()
            .filter_map(|(pipe, stream)| Some((pipe?, stream)))
            .try_for_each(|(pipe, stream)| self.outputs.add(pipe, None, stream, None))
    }

    /// Opens the sockets for the starters and the other nodes, and puts the starters into the line.
    pub fn prepare_launcher(&mut self, launch: &Launch) -> Result<LauncherCommand> {
        let is_unattended = self.settings.is_unattended;
        let reach = launch.spans_nodes.then(|| self.open_network(launch.address)).transpose()?;
        let socket_name = match &reach {
            Some(reach) => reach.door_name(),
            None => format!("pardb-{}", hex::encode(&network::Credentials::new_secret()?[..8])),
        };
        self.node_lock = Some(accept_starters(LocalListener::bind(&socket_name)?, self.mailbox.clone())?);
        if let Some(reach) = reach.as_ref().filter(|_| is_unattended) {
            self.listen_for_guests(&reach.credentials.fingerprint()).log_error("listen for other front ends");
        }
        let redirects = [(Stream::Stdout, &launch.stdout), (Stream::Stderr, &launch.stderr)];
        let captured = redirects.iter().filter(|(_, redirect)| launch.capture && redirect.is_none());
        let orders = Orders {
            place: reach.as_ref().map_or(socket_name, |reach| reach.word()),
            streams: captured.map(|(stream, _)| *stream).collect(),
            is_unattended,
            debugs_kernels: launch.debugs_kernels,
            is_contained: launch.is_contained,
        };
        let starter = orders.words()?;
        let mut words = launch.words.clone();
        for &index in launch.starters.iter().rev() {
            words.splice(index..index, starter.iter().cloned());
            // The options of a program reach back to the colon before it.
            let first = words[..index].iter().rposition(|word| word == ":").unwrap_or(0);
            if reach.is_some() {
                let options = job::forward_variable(&words[first..index], PARCEL_VARIABLE);
                words.splice(first..index, options);
            }
        }
        Ok(LauncherCommand {
            words,
            parcel: reach.map(|reach| reach.parcel()).transpose()?,
            may_start_slowly: launch.starters != [0] && !is_unattended,
        })
    }

    /// The launcher itself, if it lives. It may stand behind a wrapper such as `time` that passes no signal on.
    fn live_launcher(&self) -> Option<u32> {
        let job = self.launched.as_ref().filter(|job| job.plan.has_launcher)?;
        if let Some(launcher) = job.step_launcher {
            return launcher.is_alive().then_some(launcher.pid);
        }
        let first = job.launcher.filter(|&pid| self.tracer.child_status(pid).is_none())?;
        Some(job::launcher_from(first).unwrap_or(first))
    }

    /// The process that stands in pardb's place: the launcher, or else the job script or the program.
    pub fn find_signal_target(&self) -> Option<u32> {
        let job = self.launched.as_ref()?;
        let first = job.launcher.filter(|&pid| self.tracer.child_status(pid).is_none())?;
        if job.is_script(first) { Some(first) } else { self.live_launcher() }
    }

    /// All nodes must know of it before the first rank goes.
    pub fn announce_collapse(&mut self) {
        self.expect_collapse();
        self.relay(&Request::ExpectCollapse).log_error("tell the other nodes that the job is ending");
    }

    pub fn check_input(&mut self) {
        let Some(job) = self.launched.as_mut().filter(|job| !job.has_ended) else { return };
        let traced = self.ranks.get(&0).and_then(|rank| rank.pids().first().copied());
        let reader = traced.or_else(|| Some(job.starters.iter().find(|starter| starter.rank == 0)?.pid));
        if let Some(wanted) = job.input.as_mut().zip(reader).and_then(|(input, reader)| input.check(reader)) {
            self.link.tell(Event::InputWanted(wanted));
        }
    }

    pub fn notice_end_of_job(&mut self) {
        let launcher = self.launched.as_ref().and_then(|job| job.launcher);
        if self.added.watchers.is_some()
            && launcher.is_some_and(|pid| self.tracer.child_status(pid).is_some())
        {
            self.leave_cards();
        }
        // A script may leave a job running in the background, which must not hold up its caller.
        let has_left_step = self.launched.as_ref().is_some_and(|job| {
            let has_script_ended = launcher.is_some_and(|pid| self.tracer.child_status(pid).is_some());
            has_script_ended
                && job.plan.is_unattended
                && job.step_launcher.is_some_and(|step| step.is_alive())
        });
        if has_left_step && !self.alive().is_empty() {
            self.answer(Request::Detach(RankSet::all())).log_error("detach from a job in the background");
        }
        let Some(job) = self.launched.as_ref().filter(|job| !job.has_ended && self.ranks.is_empty()) else {
            return;
        };
        let status = job.launcher.and_then(|pid| self.tracer.child_status(pid));
        let Some(status) = status.filter(|_| self.branches.ranks().is_empty()) else { return };
        self.flush();
        self.dismiss();
        self.tell_news(true);
        self.tell_all(Event::JobEnded(Ending::of(status)));
    }

    /// Passes on the last output of a job whose launcher has ended.
    pub fn flush(&mut self) {
        self.launched.iter_mut().for_each(|job| (job.has_ended, job.input) = (true, None));
        self.relay(&Request::Flush).log_error("flush the output of the other nodes");
        self.drain_output(|_| true);
        while self.uplink.is_some() && self.news.has_output() && !self.link.is_cancelled() {
            self.wait();
        }
        self.pass_output(true);
    }

    /// Ends the job, if there is one, and leaves nothing of it behind.
    pub fn end_job(&mut self) {
        if self.launched.is_some() {
            self.disconnect();
        }
        self.drain_output(|_| true);
        let is_alive = self.launched.as_ref().is_some_and(|job| !job.has_ended);
        self.shed_output(&RankSet::all());
        self.launched.iter_mut().for_each(|job| job.is_being_killed = true);
        let launched = self.launched.as_ref().filter(|job| is_alive && job.plan.has_launcher);
        let starters =
            launched.iter().flat_map(|job| &job.starters).filter(|own| job::birth(own.pid) == own.birth);
        let starters: Vec<_> = starters.map(|own| own.pid).collect();
        // On another node the ranks are the launcher's daemon's children, and not this agent's.
        let tops = if self.uplink.is_some() { starters.clone() } else { vec![std::process::id()] };
        let ours = launched.map(|_| job::descendants(&tops)).unwrap_or_default();
        let scratch: BTreeSet<_> = (ours.iter().chain(&starters))
            .flat_map(|&pid| job::mapped_files(pid))
            .filter(|path| runtimes::is_scratch_file(path))
            .collect();
        let launcher = self.live_launcher();
        let script = self.terminate_script(launcher);
        // Open MPI crashes at a signal that comes while it is ending a job for the death of a rank on another node.
        let is_spread = !self.branches.is_empty();
        launcher.filter(|_| is_spread).inspect(|&launcher| send_signal(launcher, Signal::TERM));
        self.relay(&Request::Kill).log_error("end the job on the other nodes");
        self.command(&RankSet::all(), |rank| rank.kill());
        // The launcher is spared at first, since only it knows which files the job has made.
        let doomed = starters.iter().chain(ours.iter().filter(|_| self.uplink.is_some()));
        doomed.for_each(|&pid| send_signal(pid, Signal::KILL));
        if let Some(launcher) = launcher {
            (!is_spread).then(|| send_signal(launcher, Signal::TERM));
            self.wait_at_most(CLEANUP_PATIENCE, |agent| {
                let lingering = agent.launched.as_ref().and_then(|job| match job.step_launcher {
                    Some(launcher) => launcher.is_alive().then_some(launcher.pid),
                    None => job.launcher.filter(|&pid| agent.tracer.child_status(pid).is_none()),
                });
                // Open MPI sleeps for seconds to give its ranks time to die. They have, and this wakes it.
                lingering.inspect(|_| send_signal(launcher, Signal::CHILD)).is_none()
            });
        }
        if let Some(script) = script {
            self.wait_at_most(CLEANUP_PATIENCE, |agent| agent.tracer.child_status(script).is_some());
        }
        self.wait_at_most(KILL_PATIENCE, |agent| {
            let left = if agent.launched.is_some() && (!agent.ranks.is_empty() || agent.tracer.has_children())
            {
                job::descendants(&[std::process::id()])
            } else {
                Vec::new()
            };
            left.iter().for_each(|&pid| send_signal(pid, Signal::KILL));
            left.is_empty() && agent.ranks.is_empty()
        });
        scratch
            .into_iter()
            .for_each(|path| _ = std::fs::remove_file(path).log_error("remove the job's shared memory"));
        self.tracer.collect();
        self.drain_output(|_| true);
        self.shed_output(&RankSet::all());
        self.pass_output(true);
        if self.uplink.is_none() {
            self.dismiss();
        }
        self.news.forget();
        if is_alive {
            self.tell_others(Event::JobEnded(Ending::Killed(protocol::Signal::KILL)));
        }
        self.ranks.clear();
        self.launched = None;
        self.disconnect();
        self.clear_job_state();
        self.is_guest = false;
    }

    /// Sends SIGTERM to the processes above a step's launcher, which would otherwise go on to their next command. They
    /// may run their traps. Returns the script's pid.
    fn terminate_script(&mut self, launcher: Option<u32>) -> Option<u32> {
        let script = self.launched.as_ref().filter(|job| job.step_launcher.is_some())?.launcher?;
        // Nobody answers the library while the job is being ended, so its socket must be gone.
        self.preload = None;
        let get_parent = |&pid: &u32| Some(job::stat_of(pid)?.ppid as u32).filter(|&parent| parent > 1);
        let ancestors: Vec<_> = std::iter::successors(launcher, get_parent).skip(1).collect();
        let agent_index = ancestors.iter().position(|&pid| pid == std::process::id())?;
        for &pid in ancestors[..agent_index].iter().rev() {
            send_signal(pid, Signal::TERM);
        }
        Some(script)
    }

    fn wait_at_most(&mut self, patience: Duration, is_done: impl Fn(&Self) -> bool) {
        let start = Instant::now();
        while !is_done(self) && start.elapsed() < patience {
            self.wait();
        }
    }
}
