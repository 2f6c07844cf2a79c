//! What Slurm's own commands tell of a job.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

/// A command of Slurm's that takes no part of its options from an allocation or from the user's habits.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    let is_option = |name: &String| {
        ["SLURM_", "SRUN_", "SQUEUE_"].iter().any(|start| name.starts_with(start))
            && !["SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT"].iter().any(|start| name.starts_with(start))
    };
    for name in std::env::vars_os().filter_map(|own| own.0.into_string().ok()).filter(is_option) {
        command.env_remove(name);
    }
    command
}

fn ask(program: &str, arguments: &[&str]) -> Result<String> {
    let output = command(program).args(arguments).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run Slurm's {program}"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// The job's own number, which differs for a member of an array, and its nodes.
pub fn running_job(id: &str) -> Result<(String, Vec<String>)> {
    let listed =
        ask("squeue", &["--noheader", "--states=all", "--format=%A %T %U %N", &format!("--jobs={id}")]);
    let listed = listed.with_context(|| format!("Slurm does not know job {id}"))?;
    ensure!(listed.lines().count() <= 1, "job {id} is an array; name one member, as in {id}_0");
    let own = rustix::process::geteuid();
    match listed.split_whitespace().collect::<Vec<_>>()[..] {
        [_, _, user, ..] if !own.is_root() && user != own.as_raw().to_string() => {
            bail!("job {id} belongs to user {user}")
        }
        [number, "RUNNING", _, nodes] => Ok((number.into(), crate::expand_hosts(nodes)?)),
        [_, state, ..] => bail!("job {id} is not running; its state is {state}"),
        _ => bail!("Slurm does not know job {id}"),
    }
}

/// The step that an `srun` of this machine runs, as `12.0`.
pub fn step_of(srun: u32) -> Result<String> {
    let is_own = |line: &&str| {
        let place = line.split(' ').find_map(|field| field.strip_prefix("SrunHost:Pid=")?.rsplit_once(':'));
        place.is_some_and(|(host, pid)| pid == srun.to_string() && crate::is_this_host(host))
    };
    let steps = ask("scontrol", &["--oneliner", "show", "step"])?;
    let step = steps.lines().find(is_own).and_then(|line| line.split(' ').next()?.strip_prefix("StepId="));
    Ok(step.with_context(|| format!("srun {srun} has no step that is running"))?.to_owned())
}

/// Nothing, if the job has no limit or Slurm does not answer.
pub fn time_left(id: &str) -> Option<Duration> {
    read_time(&ask("squeue", &["--noheader", "--format=%L", &format!("--jobs={id}")]).ok()?)
}

/// From `[[DAYS-]HOURS:]MINUTES:SECONDS`.
fn read_time(text: &str) -> Option<Duration> {
    let parts = text.rsplit([':', '-']).zip([1, 60, 3600, 86_400]);
    parts.map(|(part, unit)| Some(Duration::from_secs(part.parse::<u32>().ok()?.into()) * unit)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_squeue_writes_them() {
        let seconds = |text| read_time(text).map(|time| time.as_secs());
        assert_eq!(["0:59", "1:02:03", "2-00:00:01"].map(seconds), [59, 3723, 172_801].map(Some));
        assert_eq!(
            ["UNLIMITED", "INVALID", "NOT_SET", "", "-1:00", "1::", "99999999999:00"].map(seconds),
            [None; 7]
        );
    }
}
