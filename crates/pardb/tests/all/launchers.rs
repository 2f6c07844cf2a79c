//! Launchers other than `mpirun`, and option values that look like programs.

use std::process::Stdio;

use crate::harness::*;
use crate::launch::script;

fn get_torchrun_line(arguments: &str) -> String {
    format!("{}/bin/torchrun --standalone --nproc-per-node 2 {arguments}", xtask::pytorch().display())
}

#[test]
fn torchrun_s_workers_are_ranks_and_run_the_same_python_command() {
    let directory = source("").display().to_string();
    for target in ["worker.py", "-m worker"] {
        let line = get_torchrun_line(&format!("{target} --flag -m"));
        let create_command = |program: &str| {
            let mut command = command(program);
            command.current_dir(&directory).env("PYTHONDONTWRITEBYTECODE", "1");
            command
        };
        let plain_output = run(create_command("env").args(words(&line)));
        let mut debugger =
            Debugger::spawn(create_command(PARDB).arg("--json").args(words(&line)).stdin(Stdio::piped()));
        assert_eq!(debugger.run("break Py_RunMain\nrun").table("reason"), ["0-1 breakpoint"], "{target}");
        assert_eq!(debugger.run("print $_size").table("value"), ["0-1 2"]);
        assert_eq!(debugger.run("continue").stops(), ["0-1 exit 0"]);
        let outcome = debugger.finish();
        for rank in 0..2 {
            let expected = plain_output.lines().find(|line| line.starts_with(&format!("worker {rank} ")));
            assert_eq!(outcome.output_of(rank, "stdout").trim_end(), expected.unwrap(), "{target}");
        }
    }
}

#[test]
fn a_running_torchrun_job_is_found_from_its_launcher_or_a_worker() {
    let worker = source("worker.py");
    let job =
        RunningJob::of_line(2, |stop| get_torchrun_line(&format!("{} --until {stop}", worker.display())));
    for pid in [job.pid(), job.ranks[&1]] {
        let mut debugger = Debugger::start(&format!("attach {pid}"));
        assert_eq!(debugger.pids(), [job.ranks[&0], job.ranks[&1]]);
        debugger.finish();
    }
    job.assert_unharmed();
}

#[test]
fn srun_s_option_values_may_be_names_of_programs() {
    let cluster = Cluster::with_slurm();
    cluster.shell(
        "head",
        "scontrol create reservation reservationname=test users=root nodes=ALL starttime=now duration=60",
    );
    let mpi = Mpi::OpenMpi4;
    let options = "--reservation test --comment true -OJ false --gres-fl enforce-binding -K";
    let mut debugger =
        cluster.debugger(&format!("{} {options} {} ring", Cluster::srun(mpi), Cluster::job_program(mpi)));
    assert_eq!(debugger.run("break work\nrun").table("reason"), ["0-3 breakpoint"]);
    assert_eq!(debugger.run("continue").stops(), ["0-3 exit 0"]);
}

/// These launchers cannot be installed here. A script stands in for each: it checks that its options are intact, and
/// starts two processes with the launcher's variables.
#[test]
fn simulated_launchers_number_their_ranks() {
    let build = Build::of("flow.c");
    let launchers = [
        ("flux", "run -N1 -n 2 --job-name test", "FLUX_JOB_SIZE=2 FLUX_JOB_ID=f1 FLUX_TASK_RANK"),
        ("mpiexec", "-n 2 -d 1 --cpu-bind depth", "PALS_NRANKS=2 PALS_APID=a1 PALS_RANKID"),
        ("aprun", "-n2 -cc none -b", "ALPS_APP_ID=7 ALPS_APP_PE"),
        ("jsrun", "-n 2 -a1 --smpiargs -gpu", "JSM_NAMESPACE_SIZE=2 JSM_NAMESPACE_RANK"),
        ("lrun", "-N1 -T 2 --pack", "JSM_NAMESPACE_SIZE=2 JSM_NAMESPACE_RANK"),
        ("ibrun", "-n 2 -o 0", "PMI_SIZE=2 PMI_RANK"),
        ("mpirun_rsh", "-np 2 localhost localhost A=1", "MV2_COMM_WORLD_SIZE=2 MV2_COMM_WORLD_RANK"),
    ];
    each_in_parallel(launchers, |(name, options, variables)| {
        let directory = tempfile::tempdir().unwrap();
        let body = format!(
            "for option in {options}; do [ \"$1\" = $option ] || exit 9; shift; done
            for rank in 1 0; do {variables}=$rank \"$@\" & done
            wait"
        );
        let launcher = script(directory.path(), name, &body);
        let mut debugger = Debugger::start(&format!("{launcher} {options} {}", build.path()));
        debugger.send("break leaf\nrun");
        debugger.expect_kind("stop");
        // ALPS does not give the job's size, so the first stop may come before the second rank has started.
        let pids = until("both ranks have started", || Some(debugger.pids()).filter(|pids| pids.len() == 2));
        let rank_variable = variables.rsplit(' ').next().unwrap();
        for (rank, pid) in pids.into_iter().enumerate() {
            let environment = std::fs::read_to_string(format!("/proc/{pid}/environ")).unwrap();
            assert!(
                environment.split('\0').any(|entry| entry == format!("{rank_variable}={rank}")),
                "{name}"
            );
        }
    });
}

#[test]
fn a_program_may_be_on_the_ranks_path_only() {
    for (mpi, option) in [(Mpi::OpenMpi4, "-x PATH="), (Mpi::Mpich4, "-genv PATH ")] {
        let program = Build::of("job.c").under(mpi).path();
        let line =
            format!("{} -n 2 {option}{} job ring", mpi.launcher(), program.strip_suffix("/job").unwrap());
        let outcome = batch(&["break work", "run"], &line);
        assert_eq!(outcome.one("stop").table("reason frame/function"), ["0-1 breakpoint work"], "{mpi:?}");
    }
}

#[test]
fn a_rank_may_start_from_a_script_without_a_shebang() {
    let (directory, mpi) = (tempfile::tempdir().unwrap(), Mpi::Mpich4);
    let outcome = scripted(
        directory.path(),
        &format!(
            "echo 'exec {} ring' > script; chmod +x script; pardb -ex 'break work' -ex run {} -n 2 ./script",
            Build::of("job.c").under(mpi).path(),
            mpi.launcher()
        ),
    );
    assert_eq!(outcome.one("stop").table("reason frame/function"), ["0-1 breakpoint work"]);
}
