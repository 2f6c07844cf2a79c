//! `pardb run`: what it passes through, and joining it.

use std::io::Write;
use std::process::Stdio;

use crate::harness::*;

fn start(options: &str, mpi: Mpi, arguments: &str) -> (Debugger, Vec<u32>) {
    let mut debugger =
        Debugger::start(&format!("run {options}{}", Build::of("hang.c").under(mpi).launched(4, arguments)));
    let pids = debugger.await_ready(4);
    (debugger, pids)
}

#[test]
fn input_output_and_status_pass_through_with_nothing_added() {
    for mpi in Mpi::FAMILIES {
        let mut pardb = command(PARDB);
        pardb.args(["run", &mpi.launcher(), "-n", "1", "sh", "-c", "cat; echo complaint >&2"]);
        let mut child =
            pardb.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(b"raw \xff\x1b[1m").unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((&output.stdout[..], &output.stderr[..]), (&b"raw \xff\x1b[1m"[..], &b"complaint\n"[..]));

        let outcome = unattended(&Build::of("crash.c").under(mpi).launched(2, "status"));
        assert!(outcome.status == 5 && outcome.reports.iter().all(|report| report.kind() == "output"));
    }
}

#[test]
fn the_report_goes_to_standard_error() {
    let line = Build::of("hang.c").under(Mpi::OpenMpi4).launched(4, "pair");
    let output = command(PARDB).arg("run").args(words(&line)).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).lines().all(|line| line.starts_with("ready")));
    assert!(String::from_utf8_lossy(&output.stderr).contains("deadlock: look first at ranks 0-1"));
}

#[test]
fn a_timeout_reports_and_ends_the_job() {
    each_in_parallel(Mpi::FAMILIES, |mpi| {
        let outcome =
            unattended(&format!("--timeout 3 {}", Build::of("hang.c").under(mpi).launched(4, "sleep")));
        assert!(outcome.status == 124 && outcome.one("hang").get("verdict") != "deadlock");
        assert!(!outcome.one("stacks").groups().is_empty());
    });
}

#[test]
fn a_long_silence_is_reported_once_and_the_job_goes_on() {
    each_in_parallel(
        Mpi::FAMILIES.into_iter().flat_map(|mpi| ["sleep", "threads", "jump"].map(|mode| (mpi, mode))),
        |(mpi, mode)| {
            let stop = StopFile::new();
            let (mut debugger, _) =
                start("-ex set\tstall-report\t3 ", mpi, &format!("{mode} {}", stop.path()));
            assert_ne!(debugger.expect_kind("hang").get("verdict"), "deadlock");
            stop.create();
            let outcome = debugger.finish();
            assert_eq!(
                (outcome.of_kind("hang").len(), outcome.output().matches("ok").count(), outcome.status),
                (1, 4, 0)
            );
        },
    );
}

#[test]
fn a_deadlock_beside_working_ranks_ends_the_job_only_when_those_are_stuck_too() {
    each_in_parallel(Mpi::FAMILIES, |mpi| {
        let stop = StopFile::new();
        let (mut debugger, pids) = start("", mpi, &format!("partial {}", stop.path()));
        debugger
            .expect(|report| report.kind() == "note" && report.get("message").contains("the job goes on"));
        assert!(pids.iter().all(|&pid| is_alive(pid)));
        stop.create();
        assert_eq!(debugger.finish().status, 124);
        assert!(!pids.iter().any(|&pid| is_alive(pid)));
    });
}

#[test]
fn signals_reach_the_job_and_sigterm_is_reported_first() {
    each_in_parallel(Mpi::FAMILIES, |mpi| {
        let (debugger, _) = start("", mpi, "sleep");
        signal(debugger.pid(), "USR1");
        assert!(debugger.finish().output().contains("checkpoint"));

        let (debugger, pids) = start("", mpi, "sleep");
        signal(debugger.pid(), "TERM");
        let outcome = debugger.finish();
        assert!(
            !outcome.one("hang").groups().is_empty()
                && outcome.of_kind("stop").is_empty()
                && outcome.status != 0
        );
        until("the ranks have ended", || pids.iter().all(|&pid| !is_alive(pid)).then_some(()));
    });
}

#[test]
fn a_job_whose_ranks_get_sigterm_before_pardb_is_reported() {
    let (debugger, pids) = start("", Mpi::OpenMpi4, "sleep");
    signal(debugger.pid(), "STOP");
    signal(pids[0], "TERM");
    // The agent stops the others once it has seen the failure.
    until("all ranks are held", || {
        pids.iter().all(|&pid| status_of(pid, "State").is_some_and(|own| own.starts_with('t'))).then_some(())
    });
    signal(debugger.pid(), "TERM");
    signal(debugger.pid(), "CONT");
    let outcome = debugger.finish();
    assert!(outcome.status != 0 && !outcome.of_kind("stacks").is_empty());
}

#[test]
fn stacks_why_and_attach_join_the_job_and_leave_it_whole() {
    each_in_parallel(Mpi::FAMILIES, |mpi| {
        let (stop, build) = (StopFile::new(), Build::of("hang.c").under(mpi));
        let (host, pids) = start("", mpi, &format!("sleep {}", stop.path()));
        assert_eq!(
            Debugger::start(&format!("stacks {}", pids[1])).finish().one("stacks").ranks_in("main"),
            "0-3"
        );
        let ask = || Debugger::start(&format!("why {}", host.pid())).finish().one("hang").clone();
        let report = until("it has stalled", || {
            let report = ask();
            assert_ne!(report.get("verdict"), "deadlock");
            (report.verdict() == "stalled 2").then_some(report)
        });
        // Only the recorder knows this.
        assert_eq!(report.of_rank(0).get("waits_for"), "2");

        let mut guest = Debugger::start(&format!("attach {}", host.pid()));
        guest.run(&format!("break {}", build.at("finalize")));
        batch(&[], &format!("attach {}", pids[0])).assert_one_error("another pardb is attached");
        stop.create();
        assert_eq!(
            guest.run("continue").stops(),
            [format!("0-3 breakpoint main {}", build.line("finalize"))]
        );
        // Even one that dies with its breakpoints in place.
        guest.run("break puts");
        drop(guest);
        let outcome = host.finish();
        assert!(outcome.reports.iter().all(|report| report.kind() == "output"), "{:?}", outcome.reports);
        assert_eq!((outcome.output().matches("ok").count(), outcome.status), (4, 0));
    });
}

#[test]
fn a_failed_job_is_held_for_the_command_that_it_prints() {
    each_in_parallel(Mpi::FAMILIES, |mpi| {
        let mut host = Debugger::start(&format!(
            "run --hold 10 {}",
            Build::of("crash.c").under(mpi).launched(3, "null")
        ));
        let note = host
            .expect(|report| report.kind() == "note" && report.get("message").contains("held"))
            .get("message");
        let line = note.split_once("run: pardb ").unwrap().1;
        assert_eq!(batch(&["print answer"], line).one("value").table("value"), ["1 42"]);
        assert_eq!(batch(&["[0] print $_size", "kill"], line).one("value").table("value"), ["0 3"]);
        assert_eq!(host.finish().status, 139);
    });
}

#[test]
fn the_job_outlives_pardb() {
    each_in_parallel(
        Mpi::FAMILIES.into_iter().flat_map(|mpi| [(mpi, false), (mpi, true)]),
        |(mpi, kills_agent)| {
            let line = |stop: &str| {
                format!("{PARDB} run {}", Build::of("hang.c").under(mpi).launched(4, &format!("busy {stop}")))
            };
            let mut job = RunningJob::of_line(4, line);
            let children =
                std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", job.pid())).unwrap();
            let victim = if kills_agent { children.trim().parse().unwrap() } else { job.pid() };
            signal(victim, "KILL");
            until("it has ended", || (!is_alive(victim)).then_some(()));
            assert_eq!(job.finish_output(), "ok".repeat(4));
        },
    );
}

#[test]
fn hpc_challenge_and_lammps_run_undisturbed() {
    let (folder, launcher) = (tempfile::tempdir().unwrap(), Mpi::OpenMpi4.launcher());
    std::fs::copy(xtask::hpcc().join("_hpccinf.txt"), folder.path().join("hpccinf.txt")).unwrap();
    let lammps = "lmp -in /usr/share/lammps/examples/melt/in.melt -log none".to_owned();
    for program in [xtask::hpcc().join("hpcc").display().to_string(), lammps] {
        let mut pardb = command(PARDB);
        let output = pardb
            .args(["run", &launcher, "-n", "4"])
            .args(words(&program))
            .current_dir(&folder)
            .output()
            .unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
    assert!(std::fs::read_to_string(folder.path().join("hpccoutf.txt")).unwrap().contains("Success=1"));
}

#[test]
fn a_failure_that_a_wrapper_or_the_launcher_survives_does_not_end_the_job() {
    let (folder, mpi, stop) = (tempfile::tempdir().unwrap(), Mpi::OpenMpi4, StopFile::new());
    let (script, hang) = (folder.path().join("wrapper"), Build::of("hang.c").under(mpi).path());
    std::fs::write(&script, format!("python3 -c 'import os; os.abort()'\nexec {hang} none\n")).unwrap();
    let outcome = unattended(&format!("{} -n 2 sh {}", mpi.launcher(), script.display()));
    assert!(outcome.status == 0 && outcome.of_kind("stop").is_empty());

    // Rank 2 is at work, and the others wait for it and for the dead one.
    let mut debugger = Debugger::start(&format!(
        "run {} --enable-recovery -n 4 {hang} sleep {}",
        mpi.launcher(),
        stop.path()
    ));
    let pids = debugger.await_ready(4);
    signal(pids[3], "ABRT");
    debugger.expect_kind("stacks");
    let ask = || Debugger::start(&format!("why {}", pids[2])).finish().one("hang").clone();
    (0..3).for_each(|_| ask().assert_says("message", &["Rank 2 is", "await_stop_file"]));
    stop.create();
    // The others finish if the dead rank had reached the barrier, and are ended if not.
    assert_eq!(debugger.finish().status, 134);
}

#[test]
fn a_deadlock_is_ended_though_nobody_reads_the_report() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("halo");
    run(Mpi::OpenMpi4.compiler("gcc").arg(xtask::root().join("examples/halo.c")).arg("-o").arg(&program));
    let mut pardb = command(PARDB);
    pardb.args(["run", &Mpi::OpenMpi4.launcher(), "-n", "4"]).arg(program).stderr(writer);
    assert_eq!(pardb.status().unwrap().code(), Some(124));
}
