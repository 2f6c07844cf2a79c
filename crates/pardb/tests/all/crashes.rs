//! Each way in which a rank can fail stops the whole job, and is explained.

use crate::harness::*;

/// The mode, the stop's reason with its signal or code, a part of its cause, and the exit status.
type Case = (&'static str, &'static str, &'static str, i32);

const IN_C: [Case; 11] = [
    ("null", "signal SIGSEGV", "null pointer, with an offset of 8 bytes", 139),
    ("divide", "signal SIGFPE", "integer division by zero", 136),
    ("lowest", "signal SIGFPE", "integer overflow", 136),
    ("constant", "signal SIGSEGV", "read-only", 139),
    ("abort", "abort SIGABRT", "called abort", 134),
    ("assert", "abort SIGABRT", "assertion `!is(\"assert\")' failed", 134),
    ("free", "abort SIGABRT", "double free", 134),
    ("mpi-abort", "abort 7", "", 7),
    ("rank", "mpi-error", "invalid rank", 6),
    ("exit", "exit 3", "without MPI_Finalize", 3),
    ("kill", "exit SIGKILL", "killed", 137),
];

/// Rank 1 has failed at the line that is marked with `marker`, and the others have been stopped.
fn assert_failure(stop: &Report, build: &Build, (marker, reason, cause, _): Case) {
    let failed = stop.of_rank(1);
    assert!(stop.table("reason signal? code?").contains(&format!("1 {reason}")), "{stop:?}");
    assert_eq!(failed.get("frame/line"), build.line(marker).to_string());
    assert_eq!(failed.get("host"), run(command("uname").arg("-n")).trim());
    assert!(cause.is_empty() || failed.get("cause").contains(cause), "{failed:?}");
    assert_eq!(stop.of_rank(0).get("reason"), "interrupt");
}

fn check_both_ways(build: &Build, mode: &str, case: Case) {
    let line = build.launched(3, mode);
    for outcome in [batch(&["run"], &line), unattended(&line)] {
        assert_failure(outcome.one("stop"), build, case);
        assert_eq!(outcome.status, case.3, "{line}");
    }
}

#[test]
fn every_failure_in_c_is_explained_at_the_prompt_and_unattended() {
    let cases = Mpi::FAMILIES.into_iter().flat_map(|mpi| IN_C.map(|case| (mpi, case)));
    each_in_parallel(cases, |(mpi, case)| check_both_ways(&Build::of("crash.c").under(mpi), case.0, case));
}

#[test]
fn every_mpi_is_stopped_before_its_launcher_notices() {
    each_in_parallel(Mpi::ALL, |mpi| {
        let build = Build::of("crash.c").under(mpi);
        for case in [IN_C[0], IN_C[7], IN_C[8], IN_C[9], ("truncate", "mpi-error", "truncation", 0)] {
            let mut debugger = Debugger::start(&build.launched(3, case.0));
            assert_failure(&debugger.run("run"), &build, case);
            // The focus is on the failing rank and the user's frame, and the others are still there.
            assert_eq!(debugger.run("print *text").table("value"), ["1 102 'f'"]);
            assert_eq!(debugger.run("[0,2] frame function main\n[0,2] print size").table("value"), ["0,2 3"]);
        }
    });
}

#[test]
fn a_job_that_goes_on_from_an_abort_ends_with_its_own_status() {
    each_in_parallel(Mpi::FAMILIES, |mpi| {
        let outcome = batch(&["run", "continue"], &Build::of("crash.c").under(mpi).launched(3, "mpi-abort"));
        assert_eq!(
            (outcome.of_kind("stop").last().unwrap().get("job/code"), outcome.status),
            ("7".into(), 7)
        );
    });
}

#[test]
fn a_stack_overflow_and_a_wrong_end_of_mpi_are_named() {
    each_in_parallel(Mpi::FAMILIES, |mpi| {
        let build = Build::of("crash.c").under(mpi);
        for (mode, cause) in [
            ("overflow", "stack overflow"),
            ("late", "after MPI_Finalize"),
            ("return", "returned from main without MPI_Finalize"),
        ] {
            let line = build.launched(2, mode);
            for outcome in [batch(&["run"], &line), unattended(&line)] {
                outcome.one("stop").of_rank(1).assert_says("cause", &[cause]);
            }
        }
    });
}

#[test]
fn an_unattended_report_has_the_locals_and_every_stack() {
    let build = Build::of("crash.c").under(Mpi::Mpich4);
    let outcome = unattended(&build.launched(3, "null"));
    let failed = outcome.one("stop").of_rank(1);
    assert_eq!([failed.get("locals/0/name"), failed.get("locals/0/groups/0/value")], ["answer", "42"]);
    assert_eq!(outcome.one("stacks").ranks_in("main"), "0-2");
}

#[test]
fn faults_and_errors_that_the_program_handles_are_no_failure() {
    each_in_parallel(Mpi::ALL, |mpi| {
        let build = Build::of("crash.c").under(mpi);
        let outcome = unattended(&build.launched(2, "survive"));
        assert!(outcome.reports.iter().all(|report| report.kind() == "output"), "{:?}", outcome.reports);
        assert_eq!((outcome.output().matches("survived").count(), outcome.status), (2, 0));
        assert!(outcome.output().contains("the handler has seen an error: 1"));

        // Its handler gives up on this one, and exits.
        let outcome = unattended(&build.launched(3, "handled"));
        assert_failure(outcome.one("stop"), &build, IN_C[0]);
        assert_eq!(outcome.status, 139);
    });
}

#[test]
fn an_uncaught_exception_is_named_with_its_message() {
    for (mpi, compiler) in Mpi::FAMILIES.into_iter().zip(["gcc", "clang"]) {
        let build = Build { compiler, ..Build::of("throw.cpp").under(mpi) };
        check_both_ways(&build, "", ("throw", "abort SIGABRT", "exception mesh::Torn: cell <b>7</b>", 134));
    }
    let build = Build::of("throw.cpp").under(Mpi::Mpich4);
    let outcome = batch(&["set environment IN_LIBRARY=1", "run"], &build.launched(2, ""));
    assert_failure(outcome.one("stop"), &build, ("at", "abort SIGABRT", "std::out_of_range", 134));
    let outcome = batch(&["catch throw", "run", "frame"], &build.launched(1, ""));
    assert_eq!(outcome.one("frame").only("frame/function"), "mesh::check");
}

#[test]
fn the_errors_of_fortran_are_explained() {
    each_in_parallel(Mpi::FAMILIES, |mpi| {
        let build = Build::of("bindings.f90").under(mpi).with("-cpp -DMODULE -fcheck=bounds");
        for case in [
            ("bounds", "exit 2", "Index '5' of dimension 1 of array 'cells' above upper bound of 4", 2),
            ("stop", "exit 1", "error stop no convergence", 1),
            ("read", "exit 2", "Fortran runtime error", 2),
            ("abort", "abort 7", "", 7),
        ] {
            check_both_ways(&build, case.0, case);
        }
    });
}

#[test]
fn a_sanitizer_stops_the_job_and_a_clean_run_is_left_alone() {
    each_in_parallel(Mpi::FAMILIES.into_iter().zip(["gcc", "clang"]), |(mpi, compiler)| {
        let build =
            Build { compiler, ..Build::of("crash.c").under(mpi).with("-fsanitize=address,undefined") };
        check_both_ways(&build, "heap", ("heap", "exit 1", "AddressSanitizer: heap-buffer-overflow", 1));

        let line = build.launched(3, "signed");
        assert_failure(
            batch(&["run"], &line).one("stop"),
            &build,
            ("signed", "sanitizer", "undefined behaviour", 0),
        );
        // The program goes on from that report, and its leak check needs it to be untraced.
        let output = unattended(&line).output();
        assert!(output.contains("finished") && !output.contains("ptrace"), "{output}");
    });
}

#[test]
fn a_rank_that_is_killed_from_outside_is_named_and_memory_is_shown() {
    each_in_parallel(Mpi::FAMILIES, |mpi| {
        let mut debugger =
            Debugger::start(&format!("run {}", Build::of("hang.c").under(mpi).launched(4, "sleep")));
        signal(debugger.await_ready(4)[3], "KILL");
        let outcome = debugger.finish();
        outcome.one("stop").of_rank(3).assert_says("cause", &["killed"]);
        assert_eq!(outcome.one("stop").of_rank(3).get("ranks"), "3");
        let memory = outcome.one("memory-use").of_rank(0);
        let [resident, reserved] =
            ["resident_mib", "reserved_mib"].map(|name| memory.get(name).parse::<u64>().unwrap());
        assert!((1..reserved).contains(&resident) && outcome.status == 137);
    });
}

#[test]
fn info_memory_shows_the_rank_that_grows() {
    let build = Build::of("crash.c").under(Mpi::Mpich4);
    let outcome = batch(
        &[&format!("break {}", build.at("hog")), "ignore 1 200", "set settle 0", "run", "info memory"],
        &build.launched(2, "hog"),
    );
    let resident = |rank| outcome.one("memory-use").of_rank(rank).get("resident_mib").parse::<u64>().unwrap();
    assert!((180..260).contains(&(resident(1) - resident(0))));
}

#[test]
fn an_attached_job_is_guarded_too() {
    for mpi in Mpi::FAMILIES {
        let job = RunningJob::of_line(4, |stop| {
            Build::of("hang.c").under(mpi).launched(4, &format!("sleep {stop}"))
        });
        let mut debugger = Debugger::start(&format!("attach {}", job.pid()));
        debugger.run("continue &");
        signal(job.ranks[&1], "BUS");
        let stop = debugger.expect(|report| report.kind() == "stop");
        stop.of_rank(1).assert_says("cause", &["sent from outside"]);
        assert_eq!(stop.of_rank(2).get("reason"), "interrupt");
    }
}
