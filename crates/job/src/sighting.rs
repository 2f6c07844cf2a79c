//! All the user's jobs on this node, each with what ties it to its parts on other nodes.

use std::collections::{BTreeMap, BTreeSet};

use crate::discover::{alone, has_name, is_ours, job_of, ranks_of};
use crate::processes::{ProcessTree, live_path, mapped_files, ports, variable_of, words_of};
use crate::program::file_name;
use crate::{Found, host_name, is_mpi_library};

pub struct Sighted {
    /// The same on all nodes of the job.
    pub tag: String,
    pub found: Found,
    pub program: String,
    pub has_name: bool,
    pub uses_mpi: bool,
    /// As `12.0`.
    pub slurm_step: Option<String>,
    /// Those that its daemon is connected to.
    pub ports: Vec<u16>,
}

/// A process that has `name` and is no rank counts as a job by itself.
pub fn sightings(name: Option<&str>) -> Vec<Sighted> {
    let tree = ProcessTree::read();
    // An agent that `srun` has started looks like a rank.
    let candidates = tree.pids().filter(|&pid| is_ours(pid) && tree.name(pid) != Some("pardb"));
    let (mut jobs, mut named) = (BTreeMap::new(), BTreeSet::new());
    for pid in candidates {
        let (job, is_named) = (job_of(&tree, pid), name.is_some_and(|name| has_name(&tree, pid, name)));
        let is_first = tree.parent(pid).is_none_or(|parent| tree.name(parent) != tree.name(pid));
        let Some(key) = job.clone().or_else(|| (is_named && is_first).then(|| (pid, String::new()))) else {
            continue;
        };
        named.extend(is_named.then(|| key.clone()));
        jobs.entry(key).or_insert_with(|| job.map_or_else(|| Ok(alone(pid)), |job| ranks_of(&tree, &job)));
    }
    let sight = |((daemon, own_name), found): ((u32, String), anyhow::Result<Found>)| {
        let found = found.ok()?;
        let first = *found.ranks.values().next()?;
        let get = |name| variable_of(found.top, name).or_else(|| variable_of(first, name));
        let slurm_step =
            get("SLURM_JOB_ID").map(|job| format!("{job}.{}", get("SLURM_STEP_ID").unwrap_or_default()));
        let tag = slurm_step
            .clone()
            .filter(|_| tree.name(daemon) == Some("slurmstepd"))
            .or_else(|| get("PMIX_NAMESPACE"))
            .or_else(|| get("I_MPI_HYDRA_UUID"))
            .or_else(|| of_proxy(&tree, found.top))
            .unwrap_or_else(|| format!("{}:{daemon}", host_name()));
        Some(Sighted {
            tag,
            program: file_name(&std::fs::read_link(live_path(first, "exe")).ok()?),
            has_name: named.contains(&(daemon, own_name)),
            uses_mpi: mapped_files(first).iter().any(|path| is_mpi_library(path)),
            slurm_step,
            ports: tree.parent(found.top).map(|parent| ports(parent, false)).unwrap_or_default(),
            found,
        })
    };
    jobs.into_iter().filter_map(sight).collect()
}

/// MPICH names its jobs nowhere but in the address that its proxies report to.
fn of_proxy(tree: &ProcessTree, top: u32) -> Option<String> {
    words_of(tree.parent(top)?).into_iter().skip_while(|word| word != "--control-port").nth(1)
}
