use std::process::{Command, Stdio};

use super::{Build, Debugger, Mpi, Outcome, PARDB, RunningJob, command, run, until, words};

/// Three hosts of its own for one test: head, node1 and node2. They share all files but those in `/run`.
pub struct Cluster(tempfile::TempDir);

impl Cluster {
    pub const HOSTS: [&str; 3] = ["head", "node1", "node2"];

    fn start(arguments: &str) -> Self {
        let cluster = Self(tempfile::tempdir().unwrap());
        run(cluster.script().args(words(arguments)));
        cluster
    }

    pub fn with_ssh() -> Self {
        Self::start("up")
    }

    pub fn with_slurm() -> Self {
        Self::start("up --slurm")
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn script(&self) -> Command {
        let mut script = command(xtask::root().join("xtask/cluster"));
        script.env("CLUSTER_DIR", self.0.path()).current_dir(&self.0);
        // Open MPI 5 would take this for leave to put all ranks on the first host.
        script.env_remove("PRTE_MCA_rmaps_default_mapping_policy");
        script
    }

    pub fn on(&self, host: &str, line: &str) -> Command {
        let mut script = self.script();
        script.args(["on", host]).args(words(line));
        script
    }

    pub fn shell(&self, host: &str, script: &str) -> String {
        run(self.on(host, "sh -ec").arg(script)).trim().to_owned()
    }

    /// `line` is the rest of pardb's command line, on head.
    pub fn debugger(&self, line: &str) -> Debugger {
        Debugger::spawn(self.on("head", &format!("{PARDB} --json {line}")).stdin(Stdio::piped()))
    }

    /// As [`Self::debugger`], with node2 reached through node1 or the other way round.
    pub fn debugger_in_chain(&self, line: &str) -> Debugger {
        Debugger::spawn(
            self.on("head", &format!("env PARDB_FANOUT=1 {PARDB} --json {line}")).stdin(Stdio::piped()),
        )
    }

    pub fn pardb(&self, line: &str) -> Outcome {
        self.debugger(line).finish()
    }

    /// The launcher and its options for ranks 0-1 on node1 and 2-3 on node2.
    pub fn launcher(mpi: Mpi) -> String {
        match mpi {
            Mpi::OpenMpi4 | Mpi::OpenMpi5 => format!("{} --host node1:2,node2:2", mpi.launcher()),
            _ => format!("{} -hosts node1,node2 -ppn 2 -n 4", mpi.launcher()),
        }
    }

    /// The same through Slurm.
    pub fn srun(mpi: Mpi) -> String {
        let plugin = if matches!(mpi, Mpi::OpenMpi4 | Mpi::OpenMpi5) { "pmix" } else { "pmi2" };
        format!("srun -N2 --ntasks-per-node=2 --mpi={plugin}")
    }

    pub fn job_program(mpi: Mpi) -> String {
        Build::of("job.c").under(mpi).path()
    }

    /// `job.c` on four ranks, until it is asked to finish. `launcher` comes before the program.
    pub fn running(&self, launcher: &str, mpi: Mpi) -> RunningJob {
        let mut job = RunningJob::start(4, |stop| {
            self.on("head", &format!("{launcher} {} endure {stop}", Self::job_program(mpi)))
        });
        // Its pids are those of other hosts.
        job.is_foreign = true;
        job
    }

    /// The pid on head of the newest process that began with this word of a line.
    pub fn pid_of(&self, line: &str) -> String {
        let name = words(line)[0].rsplit('/').next().unwrap().to_owned();
        self.shell("head", &format!("pgrep -o -x '{name}|prterun' 2>/dev/null"))
    }

    pub fn await_no(&self, pattern: &str, hosts: &[&str]) {
        for host in hosts {
            until(&format!("{host} has no {pattern}"), || {
                self.shell(host, &format!("pgrep -r R,S,D,T,t -x '{pattern}' || true"))
                    .is_empty()
                    .then_some(())
            });
        }
    }

    pub fn await_nothing_left(&self) {
        self.await_no("pardb|job-monitor|job|hang", &Self::HOSTS);
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.script().arg("down").status().ok();
    }
}
