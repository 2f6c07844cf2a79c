//! `catch fpe`.

use crate::harness::*;

fn caught(outcome: &Outcome) -> Vec<(u64, String)> {
    let stops = outcome.of_kind("stop").into_iter().filter(|stop| stop.0["groups"][0]["reason"] == "signal");
    stops.map(|stop| (stop.line(), stop.only("cause"))).collect()
}

#[test]
fn each_operation_is_caught_with_its_operands_and_gives_the_usual_result() {
    let builds = Build::all_of("floats.c").into_iter().chain([Build::of("floats.c").with("-O2 -mavx")]);
    for build in builds.map(|build| build.with("-lm")) {
        let outcome = batch(&["catch fpe", "run", "c", "c", "c", "c", "c"], &build.path());
        let expected = [
            ("divide", "division by zero makes an infinity: 1 / 0"),
            ("invalid", "makes a NaN: inf - inf"),
            ("overflow", "1e308"),
            ("log", "division by zero"),
            ("vector", "{1, 2} / {4, 0}"),
        ];
        assert_eq!(caught(&outcome).len(), expected.len());
        for ((line, cause), (marker, part)) in caught(&outcome).into_iter().zip(expected) {
            assert!(line == build.line(marker) && cause.contains(part), "{marker}: {line} {cause}");
        }
        assert_eq!((outcome.output().as_str(), outcome.status), ("ok\n", 0));
    }
}

#[test]
fn kinds_functions_and_libraries_can_be_left_out() {
    let build = Build::of("floats.c").with("-lm");
    for (command, markers) in [
        ("catch fpe invalid, overflow", &["invalid", "overflow"][..]),
        ("catch fpe divide ignore libm", &["divide", "vector"]),
        ("catch fpe ignore main", &["overflow"]),
    ] {
        let commands: Vec<_> =
            [command, "run"].into_iter().chain(markers.iter().map(|_| "continue")).collect();
        let outcome = batch(&commands, &build.path());
        let lines: Vec<_> = caught(&outcome).into_iter().map(|found| found.0).collect();
        assert_eq!(lines, markers.iter().map(|marker| build.line(marker)).collect::<Vec<_>>());
        assert_eq!(outcome.output(), "ok\n");
    }
    batch(&["catch fpe nought"], &build.path()).assert_one_error("`nought` is not one of");
}

#[test]
fn delete_detach_and_a_step_leave_the_program_as_it_was() {
    let build = Build::of("floats.c").with("-lm");
    let at_breakpoint = format!("break {}", build.at("divide"));
    for commands in [
        &["catch fpe", "run", "delete 1", "continue"][..],
        &["catch fpe", "run", "detach"],
        &[&at_breakpoint, "run", "catch fpe", "next", "next", "print results[0]", "detach"],
    ] {
        let outcome = batch(commands, &build.path());
        assert_eq!((caught(&outcome).len(), outcome.output().as_str(), outcome.status), (1, "ok\n", 0));
    }
}

#[test]
fn the_start_of_mpi_is_ignored_and_an_unattended_job_is_ended() {
    each_in_parallel(Mpi::ALL, |mpi| {
        let build = Build::of("floats.c").under(mpi).with("-DUSE_MPI -lm");
        let outcome = unattended(&format!("-ex catch\tfpe {}", build.launched(2, "")));
        let stops = outcome.one("stop").table("reason signal? frame/line?");
        assert!(
            stops.iter().any(|stop| stop.ends_with(&format!("signal SIGFPE {}", build.line("divide")))),
            "{stops:?}"
        );
        assert_eq!(outcome.status, 136);
    });
}
