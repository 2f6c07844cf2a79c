//! Launcher lines, wrappers, and the job's input and output.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::harness::*;

fn at_work(ranks: &str) -> [String; 1] {
    [format!("{ranks} breakpoint work {}", line_of("job.c", "work"))]
}

pub fn script(folder: &Path, name: &str, body: &str) -> String {
    let path = folder.join(name);
    // Another test's fork must not inherit the file while it is open for writing.
    run(command("sh").args(["-c", "printf '#!/bin/sh\\n%s\\n' \"$1\" > \"$0\""]).arg(&path).arg(body));
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    path.display().to_string()
}

#[test]
fn a_job_is_debugged_under_every_mpi() {
    for mpi in Mpi::ALL {
        let mut debugger = Debugger::start(&Build::job(mpi, 4, "ring"));
        assert_eq!(debugger.run("break work\nrun").stops(), at_work("0-3"), "{mpi:?}");
        assert_eq!(debugger.run("print rank == $_rank && size == $_size").table("value"), ["0-3 1"]);
        assert_eq!(debugger.run("next\nprint result").table("value"), ["0 30", "1 0", "2 10", "3 20"]);
        let stack = debugger.run("bt");
        assert_eq!((stack.only("ranks").as_str(), stack.functions()), ("0-3", vec!["work", "ring", "main"]));
        debugger.run("delete\nbreak MPI_Allreduce\ncontinue");
        assert_eq!(debugger.run("bt").functions(), ["MPI_Allreduce", "ring", "main"], "{mpi:?}");
        assert_eq!(debugger.run("continue").stops(), ["0-3 exit 0"]);
        let outcome = debugger.finish();
        assert_eq!((outcome.output_of(3, "stdout").as_str(), outcome.status), ("ring total 66\n", 0));
    }
}

#[test]
fn wrappers_are_seen_through() {
    let folder = tempfile::tempdir().unwrap();
    for mpi in [Mpi::OpenMpi4, Mpi::Mpich4] {
        let program = Build::of("job.c").under(mpi).path();
        for line in [
            format!("env A=1 numactl --localalloc {program}"),
            format!("{} {program}", script(folder.path(), "execs", "hostname > /dev/null; exec \"$@\"")),
            script(folder.path(), "forks", &format!("echo $(date) > /dev/null; {program}; echo after")),
            script(folder.path(), "waits", &format!("timeout 100 {program} <&0 & wait")),
        ] {
            let outcome = batch(
                &["break main", "run", "break work", "continue", "continue"],
                &format!("{} -n 2 {line}", mpi.launcher()),
            );
            let at_main = [format!("0-1 breakpoint main {}", line_of("job.c", "init"))];
            assert_eq!(outcome.stops(), [at_main, at_work("0-1"), ["0-1 exit 0".into()]], "{line}");
            assert_eq!(outcome.output().contains("after"), line.ends_with("forks"));
        }
    }
}

#[test]
fn a_script_without_a_launcher_gives_its_program_and_its_status() {
    let (folder, build) = (tempfile::tempdir().unwrap(), Build::of("flow.c"));
    let wrapper = script(folder.path(), "wrapper", &format!("true; {}; exit 4", build.path()));
    let outcome = batch(&["tbreak leaf", "run", "continue"], &wrapper);
    assert_eq!(outcome.stops(), [[format!("0 breakpoint leaf {}", build.line("leaf"))], ["0 exit 4".into()]]);
    assert_eq!(outcome.status, 4);
}

#[test]
fn a_rank_that_loads_mpi_late_is_found_behind_a_script() {
    let folder = tempfile::tempdir().unwrap();
    let wrapper = script(
        folder.path(),
        "python",
        "/usr/bin/python3 -c 'from mpi4py import MPI; MPI.COMM_WORLD.Barrier()'; true",
    );
    let outcome = batch(
        &["break MPI_Barrier", "run", "delete", "continue"],
        &format!("{} -n 2 {wrapper}", Mpi::OpenMpi4.launcher()),
    );
    assert_eq!(outcome.stops(), [["0-1 breakpoint MPI_Barrier"], ["0-1 exit 0"]]);
}

#[test]
fn options_several_programs_and_path_all_work() {
    for (mpi, options) in [
        (Mpi::OpenMpi5, "--bind-to none --mca btl self,sm -x HOME"),
        (Mpi::Mpich5, "-genv A true -hosts localhost"),
    ] {
        let (first, second) = (
            Build::of("job.c").under(mpi).path(),
            Build::of("job.c").under(mpi).with("-O1 -fno-inline").path(),
        );
        let path = format!("{}:{}", first.strip_suffix("/job").unwrap(), std::env::var("PATH").unwrap());
        let line = format!(
            "--json --batch -ex b\twork -ex run -ex info\tprocesses -ex c {} {options} -n 1 job a : -n 2 {second} b",
            mpi.launcher()
        );
        let outcome = Debugger::spawn(command(PARDB).args(words(&line)).env("PATH", path)).finish();
        assert_eq!(
            outcome.of_kind("stop")[0].table("reason frame/function"),
            ["0 breakpoint work", "1-2 breakpoint work"]
        );
        assert_eq!(
            outcome.of_kind("processes")[0].table("program"),
            [format!("0 {first}"), format!("1 {second}"), format!("2 {second}")]
        );
        assert_eq!(
            [outcome.output_of(0, "stdout"), outcome.output_of(2, "stdout")],
            ["a total 33\n", "b total 33\n"]
        );
    }
}

#[test]
fn an_unknown_launcher_works_and_can_be_told_its_program() {
    let (folder, mpi) = (tempfile::tempdir().unwrap(), Mpi::Mpich4);
    let launcher =
        script(folder.path(), "site-launch", &format!("shift; exec {} -n 2 \"$@\"", mpi.launcher()));
    let (program, other) =
        (Build::of("job.c").under(mpi).path(), Build::of("job.c").under(mpi).with("-O1").path());
    assert_eq!(
        batch(&["break work", "run"], &format!("{launcher} --fast {program}")).stops(),
        [at_work("0-1")]
    );
    batch(&["run"], &format!("{launcher} {other} {program}")).assert_one_error("--program");
    assert_eq!(
        batch(&["break work", "run"], &format!("--program {program} {launcher} {other} {program}")).stops(),
        [at_work("0-1")]
    );
    let hidden = script(folder.path(), "job.sh", &format!("{} -n 2 {program}", mpi.launcher()));
    assert_eq!(batch(&["break work", "run"], &hidden).stops(), [at_work("0-1")]);
    batch(&["run"], &format!("--no-recorder {hidden}")).assert_one_error("in front of the launcher");
}

#[test]
fn run_starts_again_with_the_same_breakpoints() {
    let mut debugger = Debugger::start(&Build::job(Mpi::OpenMpi4, 2, "first"));
    debugger.run("break work\nrun");
    let old = debugger.pids();
    assert_eq!(debugger.run("run 'second one'").stops(), at_work("0-1"));
    assert!(!old.into_iter().any(is_alive));
    debugger.run("continue");
    assert_eq!(debugger.run("run").stops(), at_work("0-1"));
    debugger.run("continue");
    assert_eq!(debugger.finish().output_of(1, "stdout"), "second one total 11\n".repeat(2));
}

#[test]
fn ranks_that_were_not_chosen_are_not_traced() {
    let folder = tempfile::tempdir().unwrap();
    let wrapper = script(folder.path(), "tell", "grep TracerPid /proc/$$/status; exec \"$@\"");
    let line = Build::job(Mpi::Mpich4, 3, "ring").replace("-n 3", &format!("-n 3 env {wrapper} env"));
    let outcome = batch(&["break work", "run", "[0-1] print rank", "continue"], &format!("--ranks 1 {line}"));
    assert_eq!(outcome.stops(), [at_work("1"), ["1 exit 0".into()]]);
    assert_eq!(outcome.of_kind("value")[0].table("value? error?"), ["0 not traced", "1 1"]);
    assert_eq!(
        [0, 1, 2].map(|rank| outcome.output_of(rank, "stdout").contains("TracerPid:\t0\n")),
        [true, false, true]
    );
    batch(&["run"], &format!("--ranks 1,7 {line}")).assert_one_error("--ranks names rank 7");
    batch(&["run"], &format!("--gpu-ranks 8 {line}")).assert_one_error("--gpu-ranks names rank 8");
    let endless = Build::job(Mpi::OpenMpi4, 2, "endure /nowhere");
    let mut debugger = Debugger::start(&format!("--ranks 9 {endless}"));
    debugger.send("run");
    debugger.expect_kind("error").assert_says("message", &["rank 9"]);
}

#[test]
fn output_is_labelled_and_typed_input_reaches_rank_zero() {
    for mpi in Mpi::ALL {
        let mut debugger = Debugger::start(&Build::job(mpi, 3, "talk"));
        debugger.send(&format!("break job.c:{}\nrun", line_of("job.c", "got")));
        let question =
            debugger.expect(|report| report.kind() == "output" && report.get("text") == "number? ");
        assert_eq!(question.get("ranks"), "0");
        // Only the line that the job waits for is its input. The next is a command again.
        debugger.send("17\nprint number");
        assert_eq!(debugger.expect_kind("value").table("value"), ["0-2 17"], "{mpi:?}");
        let again = debugger.all("info output 1-2").into_iter().filter(|line| line.get("stream") == "stdout");
        let mut again: Vec<_> =
            again.map(|line| format!("{} {}", line.get("ranks"), line.get("text"))).collect();
        again[1..].sort();
        assert_eq!(again, ["1-2 hello\n", "1 rank 1\n", "2 rank 2\n"]);
        assert!(debugger.finish().output_of(2, "stderr").contains("warning \u{1b}[2J\n"));
    }
}

#[test]
fn input_and_output_can_be_redirected() {
    let (folder, line) = (tempfile::tempdir().unwrap(), Build::job(Mpi::OpenMpi4, 2, "talk"));
    let (input, output) = (folder.path().join("in put"), folder.path().join("out"));
    std::fs::write(&input, "23\r\n").unwrap();
    let mut pardb = command(PARDB);
    let inherited = Debugger::spawn(
        pardb
            .args(words(&format!("--json --batch -ex run {line}")))
            .stdin(std::fs::File::open(&input).unwrap()),
    );
    assert!(inherited.finish().output_of(1, "stdout").ends_with("got 23\n"));
    let redirected = batch(&[&format!("run < '{}' >{}", input.display(), output.display())], &line);
    assert_eq!((redirected.output_of(1, "stdout").as_str(), redirected.status), ("", 0));
    assert_eq!(std::fs::read_to_string(output).unwrap().matches("got 23").count(), 2);
    assert!(batch(&["run"], &line).output_of(0, "stdout").ends_with("got -1\n"));
}

#[test]
fn a_launcher_that_was_told_to_treat_the_output_still_gets_it() {
    let line = Build::job(Mpi::Mpich4, 2, "ring").replace("-n 2", "-prepend-pattern <%r> -n 2");
    assert!(batch(&["run"], &line).output().contains("<1>ring total 11"));
}

#[test]
fn a_flood_of_output_arrives_whole() {
    let outcome = batch(&["run"], &format!("{} -n 2 seq 30000", Mpi::Mpich4.launcher()));
    let expected: String = (1..=30000).map(|number| format!("{number}\n")).collect();
    assert!(outcome.output_of(0, "stdout") == expected && outcome.output_of(1, "stdout") == expected);
}
