//! Finds the ranks of a running job on this machine.
//!
//! A launcher's daemon gives each of its children a rank's variables. Such a child is a rank's *top*: the
//! rank itself or a wrapper around it. The tops under one daemon are one job.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::processes::{ProcessTree, foreign_root, live_path, mapped_files};
use crate::program::file_name;
use crate::{Placement, is_launcher, is_mpi_library, is_wrapper};

#[derive(Clone, Debug)]
pub enum Selector {
    /// One finds its whole job. Several are taken as they are.
    Pids(Vec<u32>),
    Name(String),
    /// A Slurm job's number, perhaps with a step's.
    Slurm(String),
}

#[derive(Debug, PartialEq)]
pub struct Found {
    /// Pids by rank.
    pub ranks: BTreeMap<u32, u32>,
    /// The size of the whole job, of which some ranks may have ended or run elsewhere.
    pub size: u32,
    /// The top of one rank, which has the launcher's variables even if the rank is in a container.
    pub top: u32,
    /// The ranks do not tell their numbers, and have those of the order in which they began.
    pub is_unnumbered: bool,
}

/// The launcher or daemon, and the job's own name under it.
type JobKey = (u32, String);

pub fn discover(selector: &Selector) -> Result<Found> {
    let tree = ProcessTree::read();
    match selector {
        Selector::Pids(pids) => {
            let pids: Vec<_> = pids.iter().map(|&pid| process_of(&tree, pid)).collect::<Result<_>>()?;
            if let [pid] = pids[..] { around(&tree, pid) } else { as_given(&tree, &pids) }
        }
        Selector::Name(name) => named(&tree, name),
        Selector::Slurm(id) => bail!("job {id} is found through Slurm"),
    }
}

/// A thread's id, as `top -H` shows it, stands for its process.
fn process_of(tree: &ProcessTree, id: u32) -> Result<u32> {
    let group = || crate::status_field(id, "Tgid")?.parse().ok();
    let is_live = |pid: &u32| tree.name(*pid).is_some();
    Some(id)
        .filter(is_live)
        .or_else(group)
        .filter(is_live)
        .with_context(|| format!("there is no process {id}; it may have ended"))
}

/// The process names of the launchers' node daemons. `torchrun` renames itself to `pt_elastic`.
const DAEMON_NAMES: [&str; 10] = [
    "orted",
    "prte",
    "prted",
    "slurmstepd",
    "flux-shell",
    "palsd",
    "apinit",
    "jsmd",
    "mpispawn",
    "pt_elastic",
];

pub(crate) fn is_daemon(tree: &ProcessTree, pid: u32) -> bool {
    let is_known = |name| {
        // `flux run` is never the parent of ranks, and a rank's program may have that name.
        is_launcher(Path::new(name)) && name != "flux"
            || DAEMON_NAMES.contains(&name)
            || name.starts_with("hydra_")
    };
    tree.name(pid).is_some_and(is_known)
}

/// The name of a job whose ranks do not tell their numbers.
const UNNUMBERED: &str = "unnumbered";

/// Apptainer's own processes have none of the launcher's variables, and with `--containall` nor has the program.
fn placement_of(tree: &ProcessTree, pid: u32) -> Option<Placement> {
    let is_engine =
        |&own: &u32| matches!(tree.name(own), Some("starter" | "starter-suid" | "appinit" | "sinit"));
    let by_order = || {
        let top = tree.ancestors(pid).take_while(is_engine).last().unwrap_or(pid);
        let all: Vec<_> = tree
            .children(tree.parent(top).filter(|&own| is_daemon(tree, own))?)
            .iter()
            .copied()
            .filter(is_engine)
            .collect();
        Some(Placement {
            rank: all.iter().position(|&own| own == top)? as u32,
            size: Some(all.len() as u32),
            job: UNNUMBERED.into(),
        })
    };
    let inside = || tree.family(pid).into_iter().find_map(Placement::of_process).or_else(by_order);
    Placement::of_process(pid).or_else(|| is_engine(&pid).then(inside)?)
}

/// The job that a process is a rank of, or a part of a rank of.
pub(crate) fn job_of(tree: &ProcessTree, pid: u32) -> Option<JobKey> {
    // A container may have kept the variables out.
    let chain = [pid].into_iter().chain(tree.ancestors(pid).take_while(|_| foreign_root(pid).is_some()));
    let (pid, placement) = chain
        .take_while(|&own| !is_daemon(tree, own))
        .find_map(|own| Some((own, placement_of(tree, own)?)))?;
    let is_same_rank =
        |&above: &u32| !is_daemon(tree, above) && placement_of(tree, above).as_ref() == Some(&placement);
    let top = std::iter::successors(Some(pid), |&pid| tree.parent(pid).filter(is_same_rank)).last()?;
    // Hydra may put several proxies of one job on one machine, and Docker has a shim for each container.
    let is_like = |pid: u32, start| tree.name(pid).is_some_and(|name| name.starts_with(start));
    let above_proxy = |&pid: &u32| {
        tree.parent(pid).filter(|&above| {
            is_like(pid, "hydra_") && is_daemon(tree, above) || is_like(pid, "containerd-shim")
        })
    };
    Some((std::iter::successors(tree.parent(top), above_proxy).last()?, placement.job))
}

/// The tops below `pid`, each with its placement.
fn tops_below(tree: &ProcessTree, pid: u32) -> Vec<(u32, Placement)> {
    let (mut tops, mut pending) = (Vec::new(), tree.children(pid).to_vec());
    while let Some(pid) = pending.pop() {
        match placement_of(tree, pid).filter(|_| !is_daemon(tree, pid)) {
            Some(placement) => tops.push((pid, placement)),
            None => pending.extend(tree.children(pid)),
        }
    }
    tops
}

/// The process that is the rank: the one that loaded MPI, or else the first that is no wrapper.
fn rank_process(tree: &ProcessTree, top: u32) -> u32 {
    let family = tree.family(top);
    let has_mpi = |pid: &&u32| mapped_files(**pid).iter().any(|path| is_mpi_library(path));
    let is_program = |pid: &&u32| fs::read_link(live_path(**pid, "exe")).is_ok_and(|path| !is_wrapper(&path));
    let chosen = || family.iter().find(has_mpi).or_else(|| family.iter().find(is_program)).copied();
    (family.len() > 1).then(chosen).flatten().unwrap_or(top)
}

/// For each of `tops`, the process at or below it that uses MPI or runs one of `programs`.
pub fn ranks_below(tops: &[u32], programs: &[PathBuf]) -> Vec<Option<u32>> {
    let is_rank = |&pid: &u32| {
        let link = live_path(pid, "exe");
        fs::read_link(&link).is_ok_and(|path| {
            programs.contains(&path)
                || crate::links_mpi(&link)
                || mapped_files(pid).iter().any(|path| is_mpi_library(path))
        })
    };
    let tree = ProcessTree::read();
    tops.iter().map(|&top| tree.family(top).into_iter().find(is_rank)).collect()
}

pub(crate) fn ranks_of(tree: &ProcessTree, job: &JobKey) -> Result<Found> {
    let is_member = |(top, own): &(u32, Placement)| {
        own.job == job.1 && (tree.parent(*top) == Some(job.0) || job_of(tree, *top).as_ref() == Some(job))
    };
    let mut found = Found { ranks: BTreeMap::new(), size: 0, top: 0, is_unnumbered: job.1 == UNNUMBERED };
    for (top, placement) in tops_below(tree, job.0).into_iter().filter(is_member) {
        found.top = top;
        found.size = found.size.max(placement.size.unwrap_or(0)).max(placement.rank.saturating_add(1));
        if let Some(other) = found.ranks.insert(placement.rank, rank_process(tree, top)) {
            bail!(
                "processes {other} and {top} both claim to be rank {}; give the pids of the ranks",
                placement.rank
            );
        }
    }
    Ok(found)
}

pub(crate) fn alone(pid: u32) -> Found {
    Found { ranks: BTreeMap::from([(0, pid)]), size: 1, top: pid, is_unnumbered: false }
}

fn list(tree: &ProcessTree, pids: impl Iterator<Item = u32>) -> String {
    pids.map(|pid| format!("{pid} ({})", tree.name(pid).unwrap_or_default())).collect::<Vec<_>>().join(", ")
}

fn around(tree: &ProcessTree, pid: u32) -> Result<Found> {
    if let Some(job) = job_of(tree, pid) {
        // All that is started in a shell of `srun --pty` has the variables of one rank.
        let found = ranks_of(tree, &job)?;
        let is_kin = |&rank: &u32| {
            rank == pid
                || tree.ancestors(rank).any(|own| own == pid)
                || tree.ancestors(pid).any(|own| own == rank)
        };
        return Ok(if found.ranks.values().any(is_kin) { found } else { alone(pid) });
    }
    let mut jobs = BTreeSet::new();
    let mut seen = BTreeSet::new();
    for (top, placement) in tops_below(tree, pid) {
        if seen.insert((tree.parent(top), placement.job)) {
            jobs.extend(job_of(tree, top));
        }
    }
    match (jobs.first(), jobs.len()) {
        (None, _) if is_daemon(tree, pid) => {
            bail!("launcher {pid} has no ranks on this machine that you may look at")
        }
        (None, _) => Ok(alone(pid)),
        (Some(job), 1) => ranks_of(tree, job),
        (_, count) => bail!(
            "{count} jobs run below process {pid}; give the pid of one: {}",
            list(tree, jobs.iter().map(|job| job.0))
        ),
    }
}

fn as_given(tree: &ProcessTree, pids: &[u32]) -> Result<Found> {
    let mut seen = BTreeSet::new();
    let pids: Vec<_> = pids.iter().copied().filter(|&pid| seen.insert(pid)).collect();
    let jobs: BTreeSet<_> = pids.iter().filter_map(|&pid| job_of(tree, pid)).collect();
    if jobs.len() > 1 {
        bail!(
            "these processes belong to {} jobs; give the pid of one: {}",
            jobs.len(),
            list(tree, jobs.iter().map(|job| job.0))
        );
    }
    let Some(job) = jobs.first() else {
        return Ok(Found {
            size: pids.len() as u32,
            top: 0,
            is_unnumbered: false,
            ranks: (0..).zip(pids).collect(),
        });
    };
    let mut found = ranks_of(tree, job)?;
    // `pgrep -f` lists the launcher and the wrappers along with the ranks.
    let is_part =
        |&pid: &u32| job_of(tree, pid).is_some() || tree.family(pid).contains(&job.0) || is_daemon(tree, pid);
    if let Some(stranger) = pids.iter().find(|pid| !is_part(pid)) {
        bail!("process {stranger} is no part of the job that the others belong to");
    }
    let wanted: BTreeSet<_> = pids.iter().flat_map(|&pid| tree.family(pid)).collect();
    found.ranks.retain(|_, pid| wanted.contains(pid));
    Ok(found)
}

pub(crate) fn has_name(tree: &ProcessTree, pid: u32, name: &str) -> bool {
    let name = file_name(Path::new(name));
    // Only a name that may have been cut short is worth a closer look.
    let full_name = || {
        fs::read_link(live_path(pid, "exe"))
            .is_ok_and(|path| file_name(&path).trim_end_matches(" (deleted)") == name)
    };
    tree.name(pid)
        .is_some_and(|short| short == name || short.len() == 15 && name.starts_with(short) && full_name())
}

pub(crate) fn is_ours(pid: u32) -> bool {
    let user = rustix::process::geteuid();
    pid != std::process::id()
        && (user.is_root()
            || fs::metadata(format!("/proc/{pid}")).is_ok_and(|meta| meta.uid() == user.as_raw()))
}

fn named(tree: &ProcessTree, name: &str) -> Result<Found> {
    let matches: Vec<_> = tree.pids().filter(|&pid| has_name(tree, pid, name) && is_ours(pid)).collect();
    let name = file_name(Path::new(name));
    // A forked child has its parent's name, and is no job of its own.
    let first_of_kind =
        matches.iter().filter(|&&pid| tree.parent(pid).is_none_or(|parent| !matches.contains(&parent)));
    let jobs: BTreeMap<_, _> =
        first_of_kind.map(|&pid| (job_of(tree, pid).unwrap_or((pid, String::new())), pid)).collect();
    match (jobs.values().next(), jobs.len()) {
        (None, _) => {
            bail!("you have no process named {name} on this machine; --hosts or --job looks on others")
        }
        (Some(&pid), 1) => around(tree, pid),
        (_, count) => bail!(
            "{count} jobs run {name}; give the pid of one: {}",
            list(tree, jobs.keys().map(|job| job.0))
        ),
    }
}
