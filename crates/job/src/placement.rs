//! Which rank a process is, by the variables that its launcher set.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// The variables that one kind of launcher sets. Of `size` and `job`, the first that is set counts.
struct RankVariables {
    rank: &'static str,
    size: &'static [&'static str],
    job: &'static [&'static str],
    /// `rank` is also set in processes that are no ranks, so it counts only beside `job`.
    requires_job: bool,
}

impl RankVariables {
    const fn new(rank: &'static str, size: &'static [&'static str], job: &'static [&'static str]) -> Self {
        Self { rank, size, job, requires_job: false }
    }
}

/// A launcher inherits the variables of the scheduler around it, so the more specific come first.
const RANK_VARIABLES: [RankVariables; 12] = [
    // torchrun, which other launchers start once on each node.
    RankVariables {
        requires_job: true,
        ..RankVariables::new("RANK", &["WORLD_SIZE"], &["TORCHELASTIC_RUN_ID"])
    },
    RankVariables::new("OMPI_COMM_WORLD_RANK", &["OMPI_COMM_WORLD_SIZE"], &["PMIX_NAMESPACE"]),
    RankVariables::new("PMI_RANK", &["PMI_SIZE"], &["PMI_JOBID", "PALS_APID"]),
    RankVariables::new(
        "PMIX_RANK",
        &["PMIX_SIZE", "PALS_NRANKS", "JSM_NAMESPACE_SIZE", "FLUX_JOB_SIZE", "SLURM_STEP_NUM_TASKS"],
        &["PMIX_NAMESPACE"],
    ),
    RankVariables::new("MV2_COMM_WORLD_RANK", &["MV2_COMM_WORLD_SIZE"], &["MPIRUN_ID"]),
    RankVariables::new("MVP_COMM_WORLD_RANK", &["MVP_COMM_WORLD_SIZE"], &["MPIRUN_ID"]),
    RankVariables::new("PMI_ID", &["MPIRUN_NPROCS"], &["PMI_PORT"]),
    RankVariables::new("FLUX_TASK_RANK", &["FLUX_JOB_SIZE"], &["FLUX_JOB_ID"]),
    RankVariables::new("PALS_RANKID", &["PALS_NRANKS"], &["PALS_APID"]),
    RankVariables::new("ALPS_APP_PE", &[], &["ALPS_APP_ID"]),
    RankVariables::new("JSM_NAMESPACE_RANK", &["JSM_NAMESPACE_SIZE"], &[]),
    // A batch script has SLURM_PROCID too, but only a step has SLURM_STEP_ID.
    RankVariables {
        requires_job: true,
        ..RankVariables::new("SLURM_PROCID", &["SLURM_STEP_NUM_TASKS"], &["SLURM_STEP_ID"])
    },
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub rank: u32,
    pub size: Option<u32>,
    /// Tells apart jobs that share a daemon. It may be empty.
    pub job: String,
}

impl Placement {
    pub fn from_variables(get: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let first_of = |names: &[&str]| names.iter().find_map(|name| get(name));
        RANK_VARIABLES.iter().find_map(|&RankVariables { rank, size, job, requires_job }| {
            let job = first_of(job).or_else(|| (!requires_job).then(String::new))?;
            Some(Self {
                rank: get(rank)?.parse().ok()?,
                size: first_of(size).and_then(|size| size.parse().ok()),
                job,
            })
        })
    }

    pub fn of_process(pid: u32) -> Option<Self> {
        Self::from_environment(&std::fs::read(crate::processes::live_path(pid, "environ")).ok()?)
    }

    /// From strings that each end in a zero.
    pub fn from_environment(environment: &[u8]) -> Option<Self> {
        Self::from_variables(|name| Some(find_variable(environment, name)?.to_string_lossy().into_owned()))
    }
}

pub(crate) fn find_variable<'a>(environment: &'a [u8], name: &str) -> Option<&'a OsStr> {
    let mut entries = environment.split(|&byte| byte == 0);
    let value = entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    Some(OsStr::from_bytes(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank_in(variables: &[(&str, &str)]) -> Option<u32> {
        let get = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
        Placement::from_variables(get).map(|placement| placement.rank)
    }

    #[test]
    fn the_launcher_outranks_the_scheduler_around_it() {
        assert_eq!(rank_in(&[("SLURM_PROCID", "0"), ("SLURM_STEP_ID", "1"), ("PMI_RANK", "5")]), Some(5));
        assert_eq!(rank_in(&[("SLURM_PROCID", "3"), ("SLURM_STEP_ID", "1")]), Some(3));
        assert_eq!(rank_in(&[("SLURM_PROCID", "0")]), None);
    }

    #[test]
    fn rank_counts_only_beside_torchrun_s_other_variables() {
        assert_eq!(rank_in(&[("RANK", "3"), ("WORLD_SIZE", "4")]), None);
        assert_eq!(rank_in(&[("RANK", "3"), ("PMI_RANK", "1")]), Some(1));
        assert_eq!(rank_in(&[("RANK", "3"), ("TORCHELASTIC_RUN_ID", "none"), ("PMI_RANK", "1")]), Some(3));
    }

    #[test]
    fn each_launcher_s_rank_outranks_slurm_s() {
        for name in
            ["MV2_COMM_WORLD_RANK", "FLUX_TASK_RANK", "PALS_RANKID", "ALPS_APP_PE", "JSM_NAMESPACE_RANK"]
        {
            assert_eq!(
                rank_in(&[("SLURM_PROCID", "0"), ("SLURM_STEP_ID", "1"), (name, "7")]),
                Some(7),
                "{name}"
            );
        }
    }
}
