//! `doctor`, and what is said unasked of a launcher.

use crate::harness::*;

fn hello(mpi: Mpi) -> Build {
    Build::of("hello.c").under(mpi)
}

fn doctor(line: &str) -> Outcome {
    let outcome = batch(&[], &format!("doctor {}", line.trim_end()));
    assert!(!outcome.output().contains("main runs"));
    outcome
}

#[test]
fn every_launcher_and_library_get_the_verdict_that_running_them_bears_out() {
    each_in_parallel(
        Mpi::ALL.into_iter().flat_map(|launcher| Mpi::ALL.map(|library| (launcher, library))),
        |(launcher, library)| {
            let line = format!("{} -n 2 {}", launcher.launcher(), hello(library).path());
            let real = command("timeout").args(words(&format!("-k 2 60 {line}"))).output().unwrap();
            let printed = String::from_utf8_lossy(&real.stdout);
            let (works, is_split) =
                (real.status.success() && printed.contains("2 of 2"), printed.contains("1 of 1"));
            let outcome = doctor(&line);
            let findings = outcome.one("diagnosis").findings();
            let has = |finding: &str| findings.iter().any(|own| own == finding);
            let verdict = (outcome.status, has("error launcher-mismatch"), has("error singletons"));
            assert_eq!(verdict, (i32::from(!works), !works, is_split), "{line}: {findings:?}");
            assert!(
                !works
                    || findings
                        .iter()
                        .all(|own| own.starts_with("note")
                            || own.ends_with("other-mpi") && launcher != library),
                "{findings:?}"
            );
            if !works {
                let fix = outcome.one("diagnosis").finding("launcher-mismatch").get("fix");
                assert!(run(command("sh").args(["-c", &fix])).contains("2 of 2"), "{fix}");
            }
        },
    );
}

/// Each asks for 2 GB that it never touches.
#[test]
fn the_doctor_fills_no_memory_in_singletons_of_intel_mpi() {
    let folder = tempfile::tempdir().unwrap();
    let launch = format!("{} -n 2 {}", Mpi::OpenMpi4.launcher(), hello(Mpi::Intel).path());
    let timed = format!("/usr/bin/time -qf %M -o peak '{PARDB}' --json doctor {launch}");
    scripted(folder.path(), &timed).one("diagnosis").finding("singletons");
    let kibibytes = std::fs::read_to_string(folder.path().join("peak")).unwrap();
    assert!(kibibytes.trim().parse::<u64>().unwrap() < 1 << 20, "{kibibytes}");
}

#[test]
fn singletons_are_told_unasked() {
    let line = format!("{} -n 3 {}", Mpi::Mpich4.launcher(), hello(Mpi::OpenMpi4).path());
    for outcome in [batch(&["run"], &line), unattended(&line)] {
        assert_eq!(outcome.one("diagnosis").findings(), ["error launcher-mismatch", "error singletons"]);
        outcome
            .one("diagnosis")
            .finding("singletons")
            .assert_says("message", &["3 processes", "rank 0 of 1"]);
    }
    let fix = doctor(&format!("{line} one two")).one("diagnosis").finding("singletons").get("fix");
    assert!(fix.ends_with("/hello one two"), "{fix}");
    let archive = format!("-Wl,--as-needed {}/libmpich-static.a -lm", Mpi::Debug.prefix().display());
    let linked_in = format!("{} -n 2 {}", Mpi::OpenMpi4.launcher(), hello(Mpi::Debug).with(&archive).path());
    for outcome in [batch(&["run"], &linked_in), doctor(&linked_in)] {
        assert_eq!(outcome.one("diagnosis").findings(), ["warning launcher-mismatch"]);
    }
    let failing =
        batch(&["run"], &format!("{} -n 2 {}", Mpi::OpenMpi4.launcher(), hello(Mpi::Mpich5).path()));
    failing.one("diagnosis").finding("launcher-mismatch").assert_says("message", &["MPICH 5", "Open MPI"]);
}

#[test]
fn a_healthy_set_up_has_no_finding() {
    let line = hello(Mpi::Debug).launched(2, "");
    let outcome = doctor(&line);
    assert_eq!((outcome.one("diagnosis").findings(), outcome.status), (vec![], 0));
    let live = batch(&["doctor", "break meet", "run", "doctor", "continue"], &line);
    assert_eq!(live.of_kind("diagnosis").into_iter().map(Report::findings).collect::<Vec<_>>(), [[""; 0]; 2]);
    assert_eq!((live.stops().last().unwrap().join(""), live.status), ("0-1 exit 0".into(), 0));
}

#[test]
fn the_program_is_checked_for_lines_optimisation_sources_and_libraries() {
    let folder = tempfile::tempdir().unwrap();
    let (compiler, other) =
        (Mpi::Debug.prefix().join("bin/mpicc").display().to_string(), "mpicc.openmpi -shared -fPIC");
    let library = format!(
        "mkdir -p lib; echo 'int MPI_Wtick(); int extra(void) {{ return MPI_Wtick(); }}' >extra.c; {other} extra.c -o lib/libextra.so"
    );
    let linked = format!("{library}; $CC -g app.c -Wl,--no-as-needed -Llib -lextra");
    for (script, expected, part) in [
        ("$CC -g0 app.c", "warning no-line-table", "a.out has no line tables"),
        ("$CC -g -O2 app.c", "note optimised", "a.out"),
        ("$CC -g -O2 -flto -fsanitize=address app.c", "note optimised", "a.out"),
        ("$CC -g -gsplit-dwarf app.c; rm *.dwo", "warning missing-debug-file", "app.dwo"),
        (
            "$CC -g app.c; cp a.out twin; dwz -m common a.out twin; rm common",
            "warning missing-debug-file",
            "common",
        ),
        ("$CC -g app.c; rm app.c", "warning no-source", "app.c"),
        (
            "$CC -g app.c; sed -i '1i\\\\' app.c; touch -d 2001-01-01 app.c",
            "warning stale-source",
            "`main` was compiled at line",
        ),
        (&linked, "error missing-library", "libextra.so"),
        (&format!("{linked} -Wl,-rpath,$PWD/lib"), "error mixed-mpi", "libextra.so needs"),
    ] {
        let script = format!(
            "CC={compiler}; cp {} app.c; {script}; pardb doctor mpiexec.mpich -n 2 ./a.out",
            source("hello.c").display()
        );
        let outcome = scripted(folder.path(), &script);
        let (report, code) = (outcome.one("diagnosis"), expected.split_once(' ').unwrap().1);
        assert_eq!(report.findings()[0], expected);
        report.finding(code).assert_says("message", &[part]);
        assert_eq!(outcome.status, i32::from(expected.starts_with("error")));
        if code == "missing-library" {
            let script = format!("{}; ldd ./a.out", report.finding(code).get("fix"));
            assert!(!run(command("sh").args(["-c", &script]).current_dir(&folder)).contains("not found"));
        }
    }
}

#[test]
fn ranks_that_run_different_builds_are_named() {
    let (one, other) = (hello(Mpi::Debug), hello(Mpi::Debug).with("-DOTHER -fno-plt"));
    let outcome =
        batch(&["break meet", "run", "doctor"], &format!("{}: -n 1 {}", one.launched(2, ""), other.path()));
    outcome
        .one("diagnosis")
        .finding("different-builds")
        .assert_says("message", &["ranks 0-1", "rank 2", &other.path()]);
}

#[test]
fn a_refused_ptrace_and_a_failing_launcher_are_errors() {
    let refusing = Build::of("no_ptrace.c").path();
    let mut pardb = command(refusing);
    let outcome = Debugger::spawn(
        pardb.args([PARDB, "--json", "doctor"]).args(words(hello(Mpi::Debug).launched(2, "").trim_end())),
    )
    .finish();
    assert_eq!(
        (outcome.one("diagnosis").findings(), outcome.status),
        (vec!["error ptrace-denied".into()], 1)
    );

    let outcome = doctor(&format!("mpiexec.mpich -n 2 -launcher nonsense {}", hello(Mpi::Debug).path()));
    assert_eq!(outcome.one("diagnosis").findings(), ["error launch-failed"]);
}

#[test]
fn the_rehearsal_leaves_the_output_of_the_last_run_alone() {
    let folder = tempfile::tempdir().unwrap();
    let line = Build::of("hello.c").under(Mpi::Mpich4).launched(1, "");
    scripted(folder.path(), &format!("pardb -ex 'run > results' -ex doctor {line}")).one("diagnosis");
    assert!(std::fs::read_to_string(folder.path().join("results")).unwrap().contains("1 of 1"));
}
