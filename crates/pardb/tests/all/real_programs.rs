//! Programs that were not written for these tests.

use std::process::Stdio;

use crate::harness::*;
use crate::oracle::{gdb, gdb_frames, own_frames};

/// Every argument that GDB shows as a number must be the same in pardb.
fn assert_same_arguments(backtrace: &str, own: &Report) -> usize {
    let mut compared = 0;
    for (line, frame) in backtrace.lines().filter(|line| line.starts_with('#')).zip(own.frames(0)) {
        let listed = line.split_once(" (").unwrap().1.rsplit_once(") at").unwrap().0.split(", ");
        let arguments =
            listed.filter_map(|argument| Some((argument.split_once('=')?.0, argument.rsplit_once('=')?.1)));
        for (name, value) in arguments.filter(|(_, value)| value.parse::<f64>().is_ok()) {
            let own = frame["args"].as_array().unwrap().iter().find(|argument| argument["name"] == name);
            assert_eq!(
                own.map(|argument| &argument["groups"][0]["value"]),
                Some(&value.into()),
                "{name} in {line}"
            );
            compared += 1;
        }
    }
    compared
}

#[test]
fn hpc_challenge_steps_as_in_gdb_and_still_succeeds() {
    let (folder, program) = (tempfile::tempdir().unwrap(), xtask::hpcc().join("hpcc").display().to_string());
    let input = std::fs::read_to_string(xtask::hpcc().join("_hpccinf.txt")).unwrap();
    std::fs::write(folder.path().join("hpccinf.txt"), input.replace("1000         Ns", "400          Ns"))
        .unwrap();
    let steps = [
        "run", "next", "step", "step", "step", "step", "step", "step", "next", "step", "finish", "step",
        "next",
    ];

    // GDB is rank 0 of a job of its own.
    let mut oracle = command(Mpi::OpenMpi4.launcher());
    oracle.args(words("-n 1 gdb -nx -batch -iex set\tdebug-file-directory\t/nowhere -ex break\tHPL_pdgesv"));
    oracle
        .args(steps.iter().flat_map(|step| ["-ex", step, "-ex", "echo @@@", "-ex", "bt"]))
        .args(["-ex", "delete", "-ex", "continue"]);
    let theirs = run(oracle.args([&program, ":", "-n", "3", &program]).current_dir(&folder));
    std::fs::remove_file(folder.path().join("hpccoutf.txt")).unwrap();

    let mut pardb = command(PARDB);
    pardb
        .args(["--json", &Mpi::OpenMpi4.launcher(), "-n", "4", &program])
        .env("PARDB_DEBUG_DIRS", "/nowhere");
    let mut debugger = Debugger::spawn(pardb.current_dir(&folder).stdin(Stdio::piped()));
    debugger.run("set settle 600\nbreak HPL_pdgesv");
    let mut compared = 0;
    for (step, backtrace) in steps.iter().zip(theirs.split("@@@").skip(1)) {
        assert!(debugger.run(step).stops().iter().all(|stop| stop.contains("HPL_")));
        let own = debugger.run("[0] bt");
        assert_eq!(own_frames(&own), gdb_frames(backtrace), "after {step}");
        compared += assert_same_arguments(backtrace, &own);
    }
    assert!(compared > 20);
    assert_eq!(debugger.run("delete\ncontinue").stops(), ["0-3 exit 0"]);
    assert!(std::fs::read_to_string(folder.path().join("hpccoutf.txt")).unwrap().contains("Success=1"));
}

#[test]
fn cpython_has_the_frames_and_arguments_that_gdb_shows() {
    let line = words("/usr/bin/python3.11d -S -c print(sorted([3,1,2]))");
    let steps = ["run", "next", "step", "step", "finish", "next", "next", "step"];
    let commands: Vec<_> = ["break builtin_sorted"]
        .into_iter()
        .chain(steps.iter().flat_map(|step| [step, "bt"]))
        .map(str::to_owned)
        .collect();
    let own = batch(&commands.iter().map(String::as_str).collect::<Vec<_>>(), &line.join(" "));
    let theirs = gdb(&commands, &line);
    assert_eq!(own.of_kind("stacks").len(), steps.len());
    for (backtrace, own) in theirs[2..].iter().step_by(2).zip(own.of_kind("stacks")) {
        assert_eq!(own_frames(own), gdb_frames(backtrace));
        assert!(assert_same_arguments(backtrace, own) > 3);
    }
}

#[test]
fn stacks_names_the_frames_of_lammps_and_leaves_its_result_alone() {
    let folder = tempfile::tempdir().unwrap();
    let input = std::fs::read_to_string("/usr/share/lammps/examples/melt/in.melt").unwrap();
    std::fs::write(folder.path().join("in"), input + "\nrun 1000\n").unwrap();
    let simulate = |watch: bool| {
        let mut job = command(Mpi::OpenMpi4.launcher());
        let mut job = job
            .args(words("-n 4 lmp -in in -log none"))
            .current_dir(&folder)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut results, mut named) = (Vec::new(), false);
        for line in Lines::of(job.stdout.take().unwrap())
            .filter(|line| line.split_whitespace().all(|word| word.parse::<f64>().is_ok()))
        {
            results.push(line.trim().to_owned());
            if watch && !results.concat().is_empty() && results.len() < 20 {
                let text = run(command(PARDB).args(["stacks", &job.id().to_string()]));
                named |= text.contains("LAMMPS_NS::Verlet::run") && text.contains("LAMMPS_NS::Input::file");
            }
        }
        assert!(job.wait().unwrap().success() && named == watch);
        results
    };
    let undisturbed = simulate(false);
    assert!(undisturbed.len() > 25);
    assert_eq!(simulate(true), undisturbed);
}
