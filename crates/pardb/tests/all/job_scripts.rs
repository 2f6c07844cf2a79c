//! Launchers that are started inside a script.

use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

struct Script(tempfile::TempDir);

impl Script {
    fn new(text: &str) -> Self {
        let script = Self(tempfile::tempdir().unwrap());
        std::fs::write(script.get_path(), text).unwrap();
        std::fs::set_permissions(script.get_path(), PermissionsExt::from_mode(0o755)).unwrap();
        script
    }

    fn get_path(&self) -> String {
        format!("{}/job", self.0.path().display())
    }
}

#[test]
fn each_job_of_a_script_is_debugged_and_the_status_is_the_scripts() {
    each_in_parallel(Mpi::ALL, |mpi| {
        let build = Build::of("crash.c").under(mpi);
        let [healthy, crash, abort] =
            [(2, "none"), (3, "null"), (2, "mpi-abort")].map(|(size, mode)| build.launched(size, mode));
        let script = Script::new(&format!("#!/bin/bash\n{healthy}\n{crash}\n{abort}\nexit 42\n"));
        let outcome = unattended(&script.get_path());
        let failures: Vec<_> =
            outcome.of_kind("stop").iter().map(|stop| stop.of_rank(1).get("frame/line")).collect();
        assert_eq!(failures, ["null", "mpi-abort"].map(|marker| build.line(marker).to_string()));
        let sizes: Vec<_> = outcome.of_kind("stacks").iter().map(|stacks| stacks.ranks_in("main")).collect();
        assert_eq!(sizes, ["0-2", "0-1"]);
        assert_eq!(outcome.status, 42);
    });
}

#[test]
fn a_deadlock_ends_the_script_too() {
    let line = Build::of("hang.c").under(Mpi::Mpich4).launched(4, "pair");
    for text in [
        format!("#!/bin/sh\n{line}\necho next\n"),
        format!("#!/bin/sh\nexec {line}\n"),
        format!("#!/usr/bin/env python3\nimport os\nos.system('{line}')\nprint('next')\n"),
        format!("#!/usr/bin/python3\nimport subprocess\nsubprocess.run('{line}'.split())\nprint('next')\n"),
    ] {
        let outcome = unattended(&Script::new(&text).get_path());
        assert_eq!((outcome.one("hang").verdict().as_str(), outcome.status), ("deadlock 0-1", 124));
        assert!(!outcome.output().contains("next"));
    }
}

#[test]
fn a_script_runs_its_exit_trap_when_pardb_ends_it() {
    let (marker, line) = (StopFile::new(), Build::of("hang.c").under(Mpi::Mpich4).launched(4, "pair"));
    let script = Script::new(&format!("#!/bin/bash\ntrap 'touch {}' EXIT\n{line}\n", marker.path()));
    assert_eq!(unattended(&script.get_path()).status, 124);
    assert!(std::fs::exists(marker.path()).unwrap());
}

#[test]
fn a_script_that_kills_its_launcher_gets_no_report() {
    let line = Build::of("hang.c").under(Mpi::Mpich4).launched(4, "sleep");
    let script = Script::new(&format!(
        "#!/bin/bash\nmkfifo $0.ready\n{line} >$0.ready &\nexec <$0.ready\nread\nkill -KILL $!\ncat\nexit 0\n"
    ));
    let outcome = unattended(&script.get_path());
    assert!(outcome.status == 0 && outcome.reports.iter().all(|report| report.kind() == "output"));
}

#[test]
fn a_wrapper_with_a_launchers_name_gets_its_own_arguments() {
    let build = Build::of("crash.c").under(Mpi::Mpich4);
    let wrapper = Script::new("#!/bin/sh\necho $# arguments\nexec mpiexec.mpich -n \"$@\"\n");
    let path = format!("{}/mpirun", wrapper.0.path().display());
    std::fs::rename(wrapper.get_path(), &path).unwrap();
    let script =
        Script::new(&format!("#!/bin/sh\nmpiexec.mpich --version\n{path} 2 {} null\n", build.path()));
    let outcome = unattended(&script.get_path());
    assert!(outcome.output().contains("3 arguments") && outcome.of_kind("note").is_empty());
    assert_eq!(outcome.one("stop").of_rank(1).get("frame/line"), build.line("null").to_string());
}

#[test]
fn a_timeout_leaves_no_process_of_a_script() {
    each_in_parallel(Mpi::FAMILIES, |mpi| {
        let line = Build::of("hang.c").under(mpi).launched(4, "sleep");
        let script = Script::new(&format!("#!/bin/sh\n{line}\necho next\n"));
        let mut host = Debugger::start(&format!("run --timeout 8 {}", script.get_path()));
        let mut pids = host.await_ready(4);
        pids.push(status_of(pids[0], "PPid").unwrap().parse().unwrap());
        let outcome = host.finish();
        assert_eq!((outcome.one("stacks").ranks_in("main").as_str(), outcome.status), ("0-3", 124));
        assert!(!pids.into_iter().any(is_alive));
    });
}

#[test]
fn breakpoints_stop_in_one_job_after_another() {
    each_in_parallel(Mpi::FAMILIES, |mpi| {
        let [first, second] = [2, 3].map(|size| Build::job(mpi, size, "ring"));
        let singleton = Build::of("job.c").under(mpi).path();
        let script = Script::new(&format!("#!/bin/sh\n{first}\n{second}\n{singleton} ring\nexit 3\n"));
        let mut debugger = Debugger::start(&script.get_path());
        assert_eq!(debugger.run("break main\nrun").table("reason frame/function"), ["0-1 breakpoint main"]);
        assert_eq!(debugger.run("continue").table("reason frame/function"), ["0-2 breakpoint main"]);
        assert_eq!(debugger.run("print $_size").table("value"), ["0-2 3"]);
        assert_eq!(debugger.run("continue").table("reason frame/function"), ["0 breakpoint main"]);
        assert_eq!(debugger.run("continue").get("job/code"), "3");
    });
}

#[test]
fn a_job_that_overlaps_another_runs_undebugged_with_a_note() {
    let (stop, build) = (StopFile::new(), Build::of("hang.c").under(Mpi::Mpich4));
    let (first, second) = (build.launched(4, &format!("sleep {}", stop.path())), build.launched(4, "none"));
    let script = Script::new(&format!(
        "#!/bin/sh\n{first} | {{ read line; {second}; touch {}; cat; }}\n",
        stop.path()
    ));
    let outcome = unattended(&script.get_path());
    outcome.one("note").assert_says("message", &["none` runs undebugged", "one job at a time"]);
    assert_eq!((outcome.output().matches("ok").count(), outcome.status), (8, 0));
}
