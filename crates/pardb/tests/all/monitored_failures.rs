//! Under `pardb run` nothing traces a rank until it fails, and no way to fail may slip past that.

use crate::harness::*;

#[test]
fn failures_that_a_signal_handler_could_miss_are_explained() {
    let cases = [
        ("thread-overflow", "overflow", "stack overflow"),
        ("abort-handler", "abort", "called abort"),
        ("raise-again", "null", "null pointer"),
        ("no-descriptors", "null", "null pointer"),
    ];
    let cases = Mpi::FAMILIES.into_iter().flat_map(|mpi| cases.map(|case| (mpi, case)));
    each_in_parallel(cases, |(mpi, (mode, marker, cause))| {
        let build = Build::of("transparency/rare_crashes.c").under(mpi);
        let outcome = unattended(&build.launched(2, mode));
        let failed = outcome.one("stop").of_rank(1);
        failed.assert_says("cause", &[cause]);
        assert_eq!(failed.get("frame/line"), build.line(marker).to_string());
        assert_eq!(outcome.one("stop").of_rank(0).get("reason"), "interrupt");
    });
}

#[test]
fn a_fault_with_its_signal_blocked_is_reported_without_a_stack() {
    each_in_parallel(Mpi::FAMILIES, |mpi| {
        let outcome = unattended(&Build::of("transparency/rare_crashes.c").under(mpi).launched(2, "blocked"));
        outcome.one("stop").of_rank(1).assert_says("error", &["the process is gone"]);
        assert_eq!(outcome.one("stop").of_rank(1).get("ranks"), "1");
        assert_ne!(outcome.status, 0);
    });
}

#[test]
fn every_mpi_is_stopped_at_an_abort_or_a_fatal_error() {
    each_in_parallel(Mpi::ALL, |mpi| {
        let build = Build::of("crash.c").under(mpi);
        for (mode, reason) in
            [("null", "signal"), ("mpi-abort", "abort"), ("rank", "mpi-error"), ("exit", "exit")]
        {
            let outcome = unattended(&build.launched(3, mode));
            let failed = outcome.one("stop").of_rank(1);
            assert_eq!(
                [failed.get("reason"), failed.get("frame/line")],
                [reason, &build.line(mode).to_string()]
            );
            assert_eq!(outcome.one("stacks").ranks_in("main"), "0-2");
        }
    });
}

#[test]
fn the_library_follows_a_wrapper_through_every_exec_function() {
    let mpi = Mpi::OpenMpi4;
    let (wrapper, build) =
        (Build::of("transparency/exec_functions.c").path(), Build::of("crash.c").under(mpi));
    let functions =
        ["system", "popen", "posix_spawn", "posix_spawnp", "execl", "execlp", "execle", "execv", "execvp"];
    each_in_parallel(functions, |function| {
        let outcome =
            unattended(&format!("{} -n 2 {wrapper} {function} {} null", mpi.launcher(), build.path()));
        assert_eq!(
            outcome.one("stop").of_rank(1).get("frame/line"),
            build.line("null").to_string(),
            "{function}"
        );
    });
}

#[test]
fn a_static_program_is_traced_instead() {
    let directory = tempfile::tempdir().unwrap();
    let setup = "echo 'int main(void) { return *(volatile int *)8; }' | gcc -g -static -xc - -o static";
    run(command("sh").args(["-c", setup]).current_dir(&directory));
    for prefix in ["", "env "] {
        let outcome = unattended(&format!("{prefix}{}/static", directory.path().display()));
        assert_eq!((outcome.one("stop").only("frame/function"), outcome.status), ("main".into(), 139));
    }
}
