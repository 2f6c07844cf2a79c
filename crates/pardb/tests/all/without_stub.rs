//! The engine's tests that cannot run over a stub: they need the job's input, job control, a launcher or pardb's own
//! command line.

use std::process::Stdio;

use crate::harness::*;

#[test]
fn a_call_may_wait_for_another_thread_or_interrupt_a_system_call() {
    let mut debugger = Debugger::at(&Build::of("kinds.c"), "ready");
    debugger.check("set var may_unlock = 1\nwait_for_lock() => 5");
    debugger.send("continue &");
    debugger.expect(|report| report.kind() == "output");
    let pid = debugger.pids()[0];
    until("it reads", || {
        std::fs::read_to_string(format!("/proc/{pid}/syscall")).ok().filter(|call| call.starts_with("0 "))
    });
    debugger.check("interrupt\nbump(4) => 4\ninput x");
    debugger.assert_runs_on_unharmed();
}

#[test]
fn detaching_in_a_call_puts_the_rank_back() {
    let build = Build::of("kinds.c");
    let mut debugger = Debugger::at(&build, "ready");
    debugger.send("call wait_for_lock()");
    debugger
        .expect(|report| report.kind() == "note" && report.get("message").contains("other threads run too"));
    signal(debugger.pid(), "INT");
    debugger.expect(|report| report.kind() == "error" && report.get("message").contains("has not returned"));
    assert!(debugger.run("bt").functions().contains(&"wait_for_lock"));
    debugger.run("input x\ndetach");
    assert!(debugger.finish().output().ends_with("ok\n"));
}

#[test]
fn job_control_stops_a_rank_until_it_is_continued() {
    let mut debugger = Debugger::start(&format!("{} stop", Build::of("signals.c").path()));
    debugger.run("start\ncontinue &");
    let pid = debugger.pids()[0];
    until("it has stopped itself", || debugger.run("bt").functions().contains(&"raise").then_some(()));
    assert_eq!(debugger.run("wait 0.3").only("reason"), "running");
    signal(pid, "CONT");
    assert_eq!(debugger.expect_kind("stop").stops(), ["0 exit 0"]);
}

#[test]
fn dprintf_logs_merged_lines_from_a_batch_job() {
    let build = Build::of("spread.c").under(Mpi::OpenMpi4);
    let log = format!(r#"dprintf {},"step %d dt %g\n", step, grid.dt"#, build.at("step"));
    let outcome = Debugger::spawn(
        command(PARDB).args(["--json", "run", "-ex", &log]).args(words(&build.launched(4, ""))),
    )
    .finish();
    for (rank, dt) in [(0, "0.25"), (2, "nan"), (3, "0.25")] {
        assert_eq!(
            outcome.output_of(rank, "log"),
            (0..3).map(|step| format!("step {step} dt {dt}\n")).collect::<String>()
        );
    }
    assert!(outcome.status == 0 && outcome.of_kind("stop").is_empty());
    batch(&[r#"dprintf advance,"%d", nonsense"#], &build.launched(1, "")).assert_one_error("nonsense");
}

#[test]
fn commands_run_in_the_ranks_that_stop_and_pass_them_on() {
    let build = Build::of("spread.c").under(Mpi::Mpich4);
    let (first, second) =
        (format!("[1] break {}", build.at("step")), format!("break {}", build.at("advance")));
    let outcome = batch(
        &[
            &first,
            "commands",
            "silent",
            "print step + 10 * rank",
            "continue",
            "end",
            &second,
            "commands 2",
            "print count",
            "end",
            "run",
            "continue",
        ],
        &build.launched(2, ""),
    );
    let values: Vec<_> =
        outcome.of_kind("value").iter().map(|report| report.table("value").concat()).collect();
    assert_eq!(values, ["0-1 300000", "1 10", "1 11", "1 12"]);
    assert_eq!((outcome.stops().len(), outcome.status), (2, 0));
    batch(&["break main", "commands", "run"], &build.launched(1, "")).assert_one_error("lacks its `end`");
}

#[test]
fn a_stack_overflow_is_shown_in_a_few_lines() {
    let shown = command(PARDB)
        .args(["--batch", "-ex", "run", "-ex", "bt", &Build::of("signals.c").path(), "overflow"])
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&shown.stdout);
    assert!(
        text.contains("SIGSEGV") && text.contains("more frames like these") && text.contains("main"),
        "{text}"
    );
    assert!(text.lines().count() < 30, "{text}");
    assert_eq!(shown.status.code(), Some(139));
}

#[test]
fn a_separate_debug_file_is_found_by_its_build_id_and_no_other_is_used() {
    let (build, folder) = (Build::of("flow.c"), tempfile::tempdir().unwrap());
    let shell = |script: &str| run(command("sh").args(["-ec", script]).current_dir(&folder));
    let id = shell(&format!("readelf -n {} | sed -n 's/.*Build ID: //p'", build.path()));
    let debug_file = format!(".build-id/{}/{}.debug", &id[..2], id[2..].trim());
    shell(&format!(
        "strip -o flow {}; mkdir -p $(dirname {debug_file}); objcopy --only-keep-debug {0} {debug_file}",
        build.path()
    ));
    let start = || {
        let mut pardb = command(PARDB);
        Debugger::spawn(
            pardb
                .args(["--json", "./flow"])
                .current_dir(&folder)
                .env("PARDB_DEBUG_DIRS", folder.path())
                .stdin(Stdio::piped()),
        )
    };
    let assert_readable = || {
        let mut debugger = start();
        assert_eq!(debugger.run("break leaf\nrun").line(), build.line("leaf"));
        assert_eq!(debugger.print("scale"), "1");
        debugger
    };
    assert_readable();
    // dwz moves what two files share to a third.
    shell(&format!("cp {debug_file} twin; dwz -m $PWD/shared {debug_file} twin"));
    let mut debugger = assert_readable();
    // A file that is overwritten while in use must not be read on.
    shell(&format!("cp /bin/true {debug_file}"));
    assert!(debugger.error("print scale").contains("no symbol"));
    shell(&format!("objcopy --only-keep-debug {} {debug_file}", Build::of("flow.c").with("-O2").path()));
    assert_eq!(start().run("break leaf").get("pending"), "true");
}
