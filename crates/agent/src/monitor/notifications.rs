//! Decides what follows from each notification of the preloaded library.

use std::path::Path;

use anyhow::Result;
use logging::LogError;
use protocol::{Answer, Debuggee, Query, Signal};
use ranks::{Rank, RankSet};
use recorder::monitor::{Reply, kind, start_flag};

use super::{MonitoredRank, Notice};
use crate::agent::Agent;
use crate::family::Family;

/// Wrappers that trace the program themselves.
const TRACERS: [&str; 8] = ["strace", "ltrace", "gdb", "cuda-gdb", "rocgdb", "gdbserver", "lldb", "rr"];

fn has_name(path: &Path, names: &[&str]) -> bool {
    path.file_name().is_some_and(|name| names.iter().any(|&candidate| name == candidate))
}

/// Whether `pid` is `ancestor` or one of its descendants.
fn descends_from(pid: u32, ancestor: u32) -> bool {
    let get_parent = |&pid: &u32| Some(job::stat_of(pid)?.ppid as u32).filter(|&parent| parent > 1);
    std::iter::successors(Some(pid), get_parent).any(|pid| pid == ancestor)
}

/// The engine notes the texts and the launch sites of such a program's kernels, for which it needs breakpoints.
fn links_offload_runtime(pid: u32) -> bool {
    let is_runtime = |name: &String| name.starts_with("libOpenCL.") || name.starts_with("libsycl.");
    job::Needs::of(&job::live_path(pid, "exe")).is_some_and(|needs| needs.libraries.iter().any(is_runtime))
}

fn has_mpi_symbols(path: &Path) -> Result<bool> {
    Ok(symbols::Module::open(std::fs::File::open(path)?, path)?.c_symbol("PMPI_Init").is_some())
}

impl Agent {
    pub fn handle_notice(&mut self, notice: Notice) {
        let notification = notice.notification;
        tracing::debug!(pid = notice.pid, notification.kind, notification.value, path = ?notice.path, "notification");
        let Some(job) = self.launched.as_ref().filter(|job| !job.is_being_killed && !job.has_ended) else {
            return;
        };
        let starter = job.starters.iter().rfind(|starter| starter.pid == notification.wrapper_pid);
        let rank = starter.map(|starter| starter.rank);
        match (notification.kind, rank) {
            (kind::LAUNCH, _) => self.begin_launcher_step(notice),
            (kind::PROGRAM_START, _) => self.handle_program_start(notice, rank),
            (kind::MPI_INIT, _) => self.handle_mpi_init(notice, rank),
            (kind::STATIC_EXEC, _) => self.handle_static_exec(notice, rank),
            (kind::MPI_READY, Some(rank)) => self.handle_mpi_ready(notice, rank),
            (_, Some(rank)) => self.handle_possible_end(notice, rank),
            (_, None) => {}
        }
        if let Some(rank) = rank {
            self.command(&RankSet::one(rank), |_| {});
        }
    }

    /// Returns the rank that an MPI program is to be, which is started again if it has ended. A job script or a wrapper
    /// may run several such programs, one after another.
    fn claim_rank(&mut self, notice: &Notice, rank: Option<Rank>) -> Option<Rank> {
        if rank.is_some_and(|rank| self.ranks.contains_key(&rank)) {
            return rank;
        }
        let job = self.launched.as_ref()?;
        if job.plan.was_detached {
            return None;
        }
        let rank = if job.is_script(notice.notification.wrapper_pid) {
            self.begin_singleton_step(notice)?
        } else {
            rank?
        };
        let plan = &self.launched.as_ref()?.plan;
        if plan.may_monitor && self.breakpoints.is_empty() {
            self.add_monitored_rank(rank, self.size, notice.pid, Vec::new());
        } else {
            self.trace_as_family(rank, notice.pid, true)?;
        }
        self.take_start(&RankSet::one(rank), self.size, true);
        Some(rank)
    }

    /// Returns the rank if the process `pid` may stand for it.
    fn get_adoptable_rank(&mut self, rank: Rank, pid: u32) -> Option<&mut MonitoredRank> {
        let rank = self.get_rank_as::<MonitoredRank>(rank)?;
        let is_taken = rank.has_initialized_mpi() || rank.is_attached();
        (rank.get_pid() == pid || !is_taken).then_some(rank)
    }

    /// Traces the process from now on, and its descendants until it is known which one is the rank.
    fn trace_as_family(&mut self, rank: Rank, pid: u32, has_loaded_program: bool) -> Option<()> {
        let is_ours = !self.is_unattended();
        let target = self.tracer.seize(pid, is_ours).log_error("attach to a rank")?;
        let mut family = self.create_family(target, rank, self.size, true)?;
        family.pause(true);
        self.ranks.insert(rank, Box::new(family));
        self.while_still(&RankSet::one(rank), |agent| {
            if let Some(family) = agent.get_rank_as::<Family>(rank).filter(|_| has_loaded_program) {
                family.classify_current_program();
            }
        });
        Some(())
    }

    /// Replaces a monitored rank that is not attached with a traced one.
    fn stop_monitoring(&mut self, rank: Rank, pid: u32, has_loaded_program: bool) {
        if self.get_adoptable_rank(rank, pid).is_some_and(|rank| !rank.is_attached()) {
            self.trace_as_family(rank, pid, has_loaded_program);
        }
    }

    fn handle_program_start(&mut self, notice: Notice, rank: Option<Rank>) {
        let (pid, flags) = (notice.pid, notice.notification.value);
        let Some(executable) =
            std::fs::read_link(job::live_path(pid, "exe")).log_error("find a rank's program")
        else {
            return;
        };
        let words: Vec<_> = job::words_of(pid).into_iter().map(Into::into).collect();
        // A script with a launcher's name may have any syntax, and starts a real launcher itself.
        let is_script = job::is_wrapper(&job::live_path(pid, "cwd").join(&notice.path));
        let is_launcher =
            job::is_launcher(&notice.path) && (!is_script || has_name(&notice.path, &["torchrun"]));
        if is_launcher || job::is_launcher_command(&words) {
            return notice.reply(Reply::InterceptLauncher);
        }
        let is_listed = self.launched.as_ref().is_some_and(|job| job.plan.programs.contains(&executable));
        if has_name(&executable, &["pardb"]) && !is_listed {
            return notice.reply(Reply::StopPropagating);
        }
        if job::is_container(&executable) {
            if let Some(rank) = rank {
                self.stop_monitoring(rank, pid, true);
            }
            return notice.reply(Reply::KeepEnvironment);
        }
        let has_mpi = flags & start_flag::HAS_MPI != 0;
        if !has_mpi && !is_listed && pid != notice.notification.wrapper_pid {
            return;
        }
        let Some(rank) = (if has_mpi { self.claim_rank(&notice, rank) } else { rank }) else { return };
        // A sanitizer installs signal handlers past the C library, and its reports need breakpoints.
        if flags & start_flag::HAS_SANITIZER != 0 || links_offload_runtime(pid) {
            return self.stop_monitoring(rank, pid, true);
        }
        let is_tracer = has_name(&executable, &TRACERS);
        let is_wrapper = is_tracer || job::is_wrapper(&executable);
        let Some(monitored) = self.get_adoptable_rank(rank, pid) else { return };
        monitored.adopt_program(pid, is_wrapper);
        notice.reply(if is_wrapper { Reply::ReportExit } else { Reply::ReportFailures });
        if is_tracer {
            let name = executable.file_name().unwrap_or_default().display();
            self.note_limitation(format!(
                "{name} traces the program, so pardb cannot show its stacks, or explain a crash or a hang"
            ));
        }
    }

    fn handle_mpi_init(&mut self, notice: Notice, rank: Option<Rank>) {
        let Some(rank) = self.claim_rank(&notice, rank) else { return };
        if let Some(monitored) = self.get_adoptable_rank(rank, notice.pid) {
            monitored.note_mpi_init(notice.pid);
            notice.reply(Reply::ReportFailures);
        } else if self.ranks.get(&rank).is_some_and(|rank| !rank.pids().contains(&notice.pid)) {
            self.note_limitation("a second process of one rank initialises MPI, and is not debugged".into());
        }
    }

    fn handle_mpi_ready(&mut self, notice: Notice, rank: Rank) {
        let (world_rank, world_size) = (notice.notification.value, notice.notification.detail);
        if self.ranks.get(&rank).is_none_or(|rank| rank.pids().first() != Some(&notice.pid)) {
            return;
        }
        // Under ptrace, the engine has a breakpoint for this check.
        if let Some(monitored) = self.get_rank_as::<MonitoredRank>(rank).filter(|rank| !rank.is_armed()) {
            let answers = monitored.ask(None, &Query::CheckWorld(world_size), &|| false);
            for answer in answers.log_error("check the size of MPI_COMM_WORLD").unwrap_or_default() {
                if let Answer::Finding(finding) = answer {
                    self.news.add_findings([(RankSet::one(rank), finding)].into_iter().collect());
                }
            }
        }
        if let Some(debuggee) = self.ranks.get_mut(&rank).filter(|_| self.settings.is_unattended) {
            self.watch.sample_memory(rank, debuggee.as_mut());
        }
        let has_all_ranks = self.launched.as_ref().is_some_and(|job| job.plan.traced == RankSet::all());
        let is_whole_job = self.size.map_or(world_size > 1, |size| size == world_size);
        if world_rank != rank && is_whole_job && has_all_ranks && world_rank <= ranks::MAX_RANK {
            self.request_renumbering(rank, world_rank, notice);
        }
    }

    fn handle_static_exec(&mut self, notice: Notice, rank: Option<Rank>) {
        let path = job::live_path(notice.pid, "cwd").join(&notice.path);
        let Some(path) = path.canonicalize().log_error("find a static program") else { return };
        let is_listed = self.launched.as_ref().is_some_and(|job| job.plan.programs.contains(&path));
        let is_rank = is_listed || has_mpi_symbols(&path).log_error("read a static program") == Some(true);
        let is_spawned = notice.notification.value != 0;
        if job::is_launcher(&path) || is_rank && is_spawned {
            self.note_limitation(format!("{} is linked statically, so it runs undebugged", path.display()));
        } else if is_rank || !is_spawned && notice.pid == notice.notification.wrapper_pid {
            let rank = if is_rank { self.claim_rank(&notice, rank) } else { rank };
            if let Some(rank) = rank {
                self.stop_monitoring(rank, notice.pid, false);
            }
        }
        if is_rank {
            notice.reply(Reply::StopPropagating);
        }
    }

    /// Whether a fatal signal is the job's own doing, as when `timeout` or the launcher ends a program.
    fn is_sent_by_job(&self, notice: &Notice) -> bool {
        let (signal, sender) = (Signal(notice.notification.value as i32), notice.notification.detail);
        if signal.is_crash() || sender == 0 || sender == notice.pid {
            return false;
        }
        // A launcher that has got SIGTERM along with pardb is only passing that on.
        let is_forwarded = self.has_received_signal(Signal::TERM);
        !is_forwarded
            && [std::process::id(), notice.notification.wrapper_pid]
                .iter()
                .any(|&top| descends_from(sender, top))
    }

    fn handle_possible_end(&mut self, notice: Notice, rank: Rank) {
        self.read_signals();
        self.detect_collapse();
        let notification = notice.notification;
        let is_sent_by_job = notification.kind == kind::FATAL_SIGNAL && self.is_sent_by_job(&notice);
        let is_collapsing = self.is_collapsing;
        let Some(monitored) =
            self.get_rank_as::<MonitoredRank>(rank).filter(|rank| rank.get_pid() == notice.pid)
        else {
            return;
        };
        match notification.kind {
            kind::FATAL_SIGNAL if is_sent_by_job => monitored.expect_termination(),
            kind::EXIT if notification.detail == 0 || is_collapsing || monitored.is_wrapper() => {
                monitored.note_exit(notification.value as i32);
                // A scheduler may end this agent as soon as the process has exited.
                self.command(&RankSet::one(rank), |_| {});
                self.tell_news(false);
            }
            _ => monitored.trace_possible_failure(notice, notification.kind != kind::POSSIBLE_FAILURE),
        }
    }

    /// Says once for each job what pardb cannot see of it.
    pub fn note_limitation(&mut self, text: String) {
        if self.launched.as_mut().is_some_and(|job| job.noted_limitations.insert(text.clone())) {
            self.news.note(&RankSet::default(), false, text);
        }
    }
}
