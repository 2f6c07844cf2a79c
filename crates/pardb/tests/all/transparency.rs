//! A healthy job behaves under `pardb run` as it does without pardb.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;

use crate::harness::*;

#[derive(Debug, PartialEq)]
struct Behaviour {
    stdout: String,
    stderr: String,
    status: Option<i32>,
}

/// Runs a bash script in which `$RUN` precedes the job. `$RUN` is a shell variable, so it is not in the environment.
fn run_script(directory: &Path, prefix: &str, script: &str) -> Behaviour {
    let mut bash = command("bash");
    let output =
        bash.args(["-c", &format!("RUN='{prefix}'\n{script}")]).current_dir(directory).output().unwrap();
    Behaviour {
        stdout: String::from_utf8_lossy(&output.stdout).into(),
        stderr: String::from_utf8_lossy(&output.stderr).into(),
        status: output.status.code(),
    }
}

/// Returns the plain run's behaviour, and that under `pardb run`. `setup` runs once before them.
fn run_both_ways(setup: &str, script: &str) -> [Behaviour; 2] {
    let directory = tempfile::tempdir().unwrap();
    run(command("bash").args(["-ec", setup]).current_dir(&directory));
    ["", &format!("{PARDB} run")].map(|prefix| run_script(directory.path(), prefix, script))
}

/// Returns the common behaviour.
fn assert_transparent(setup: &str, script: &str) -> Behaviour {
    let [plain, monitored] = run_both_ways(setup, script);
    assert_eq!(monitored, plain, "{script}");
    plain
}

fn build_signal_program() -> String {
    Build::of("transparency/signal_behaviour.c").path()
}

#[test]
fn a_process_sees_its_own_environment_signal_actions_and_symbols() {
    let program = Build::of("transparency/process_state.c").path();
    for script in [
        format!("$RUN {program} | sort"),
        format!("LD_PRELOAD=libm.so.6 ASAN_OPTIONS= $RUN {program} | sort"),
        format!("trap '' PIPE HUP CHLD; $RUN {program} | sort"),
        format!("env --block-signal=USR1 $RUN {program} | sort"),
        format!("$RUN sh -c '{program}; exec env LD_PRELOAD=libm.so.6 {program}' | sort"),
    ] {
        let behaviour = assert_transparent("", &script);
        assert!(behaviour.stdout.contains("TracerPid:\t0\n") && behaviour.stderr.is_empty(), "{behaviour:?}");
    }
}

#[test]
fn ranks_get_the_users_programs_and_variables() {
    let setup = "/usr/bin/python3 -m venv --without-pip venv";
    let report = "import os, sys; print(sys.prefix, [os.getenv(name) for name in sys.argv[1:]])";
    let variables = "PATH LD_LIBRARY_PATH LD_PRELOAD ASAN_OPTIONS PARDB_PRELOAD OMPI_COMMAND OMPI_ARGV";
    each_in_parallel(Mpi::ALL, |mpi| {
        let line = format!("{} -n 1 python3 -c '{report}' {variables}", mpi.launcher());
        let behaviour = assert_transparent(setup, &format!(". venv/bin/activate; $RUN {line}"));
        assert!(behaviour.stdout.contains("/venv ["), "{behaviour:?}");
    });
    let script =
        format!(". venv/bin/activate; {PARDB} --batch -ex run mpirun.openmpi -n 1 python3 -c '{report}'");
    assert!(run_both_ways(setup, &script)[0].stdout.contains("/venv []"));
}

#[test]
fn signals_and_handlers_behave_the_same() {
    let program = build_signal_program();
    for (mode, expected) in [
        ("faults", "100 faults, sum 50, same stack 1\n200 faults, sum 50, same stack 1\n"),
        ("ignored", "epoll_wait 1\n"),
        ("children", "child signal 11\nchild signal 6\nchild signal 15\nchild signal 13\n"),
    ] {
        assert_eq!(assert_transparent("", &format!("ulimit -c 0; $RUN {program} {mode}")).stdout, expected);
    }
    // The same holds for a traced process.
    assert_eq!(batch(&["run"], &format!("{program} ignored")).output(), "epoll_wait 1\n");
}

#[test]
fn inspecting_a_job_interrupts_no_system_call_and_leaves_it_untraced() {
    let stop = StopFile::new();
    let mut host = Debugger::start(&format!("run {} waits {}", build_signal_program(), stop.path()));
    let pid = host.await_ready(1)[0];
    for mode in ["stacks", "stacks", "why", "attach --batch"] {
        assert_eq!(Debugger::start(&format!("{mode} {pid}")).finish().status, 0);
    }
    let stacks = Debugger::start(&format!("stacks {pid}")).finish();
    assert_eq!(stacks.one("stacks").ranks_in("wait_in_recv"), "0");
    until("the rank is detached", || (status_of(pid, "TracerPid")? == "0").then_some(()));
    stop.create();
    let outcome = host.finish();
    assert_eq!((outcome.output(), outcome.status), (format!("ready 0 {pid}\nok\n"), 0));
}

#[test]
fn weak_references_and_dlsym_find_only_what_the_mpi_library_has() {
    for (mpi, expected) in [(Mpi::OpenMpi4, "1 0 0 0\n"), (Mpi::Mpich4, "1 1 1 1\n")] {
        let build = Build::of("transparency/weak_symbols.c").under(mpi).with("-fPIC");
        let library = build.clone().with("-shared").path();
        let behaviour = assert_transparent("", &format!("$RUN {}", build.launched(1, &library)));
        assert_eq!(behaviour.stdout, expected.repeat(2));
    }
}

#[test]
fn the_exit_status_is_the_launchers() {
    let hang = Build::of("hang.c").under(Mpi::OpenMpi4).path();
    // The script ends an MPI program with a signal, and goes on.
    let setup = format!(
        "printf '%s\\n' '#!/bin/bash' 'mkfifo ready$$; {hang} sleep >ready$$ & read <ready$$; kill $!; wait; echo next' >job.sh
         chmod +x job.sh"
    );
    assert_eq!(assert_transparent(&setup, "$RUN ./job.sh").stdout, "next\n");

    let script = "$RUN mpiexec.mpich -n 2 seq 100000000 | head -1 >/dev/null; exit ${PIPESTATUS[0]}";
    assert_eq!(assert_transparent("", script).status, Some(141));

    // Open MPI kills ranks that ignore its SIGTERM.
    let script = format!(
        "rm -f ready; mkfifo ready; $RUN mpirun.openmpi -n 1 env --ignore-signal=TERM {hang} sleep >ready 2>/dev/null &
         exec <ready; read; kill $!; wait $!"
    );
    assert_eq!(assert_transparent("", &script).status, Some(1));
}

#[test]
fn a_script_has_its_own_name_and_its_own_death() {
    let setup = "printf '%s\\n' '#!/bin/sh' 'echo $0; ldd /bin/true | wc -l' >name.sh; chmod +x name.sh";
    for line in ["./name.sh", "mpiexec.mpich -n 1 ./name.sh"] {
        assert!(assert_transparent(setup, &format!("$RUN {line}")).stdout.starts_with("./name.sh\n"));
    }
    assert_eq!(assert_transparent("", "exec $RUN sh -c 'kill -HUP $$'").status, None);
}

#[test]
fn a_real_time_signal_reaches_the_job() {
    let script = "rm -f ready; mkfifo ready
        $RUN bash -c 'trap \"echo trapped; exit 3\" RTMIN; echo; while :; do sleep 0.1; done' >ready &
        exec <ready; read; kill -RTMIN $!; cat; wait $!";
    let behaviour = assert_transparent("", script);
    assert_eq!((behaviour.stdout.as_str(), behaviour.status), ("trapped\n", Some(3)));
}

#[test]
fn lines_that_pardb_cannot_debug_still_run() {
    let setup = "mkdir bin; cp /bin/echo bin/only_here; echo 'echo hello' > plain_script; chmod +x plain_script
                 echo 'int puts(const char *); int main() { puts(\"hello\"); }' | gcc -m32 -xc - -o program32";
    for (line, note) in [
        ("mpirun.openmpi -n 1 -x PATH=$PWD/bin:$PATH only_here hello", None),
        ("mpiexec.mpich -n 1 ./plain_script", None),
        ("mpirun.openmpi -n 1 sh -c './program32; true'", None),
        ("mpirun.openmpi -n 2 ./program32", Some("32-bit")),
        ("mpirun.openmpi -n 2 strace -f -o /dev/null /bin/echo hello", Some("strace traces the program")),
        (
            "mpirun.openmpi -n 1 gdb -nx -batch-silent -ex run --args /bin/echo hello",
            Some("gdb traces the program"),
        ),
    ] {
        let [plain, monitored] = run_both_ways(setup, &format!("$RUN {line}"));
        assert!(plain.stdout.starts_with("hello\n") && plain.stderr.is_empty(), "{plain:?}");
        assert_eq!((&monitored.stdout, monitored.status), (&plain.stdout, Some(0)), "{line}");
        let notes: Vec<_> = monitored.stderr.lines().collect();
        assert_eq!(notes.len(), usize::from(note.is_some()), "{line}: {notes:?}");
        assert!(note.is_none_or(|note| notes[0].contains(note)), "{line}: {notes:?}");
    }
}

#[test]
fn a_path_need_not_be_utf8() {
    let crash = Build::of("crash.c").under(Mpi::Mpich4);
    let setup = format!("mkdir $'caf\\xe9'; cp /bin/echo {} $'caf\\xe9'", crash.path());
    assert_eq!(assert_transparent(&setup, "cd caf*; $RUN ./echo hello").stdout, "hello\n");
    let [_, monitored] = run_both_ways(&setup, "cd caf*; $RUN mpiexec.mpich -n 2 ./crash null");
    assert!(monitored.stderr.contains(&crash.at("null")), "{monitored:?}");
}

#[test]
fn a_child_that_outlives_pardb_gets_no_preload() {
    let script = "rm -f go done; mkfifo go done
        $RUN mpirun.openmpi -n 1 sh -c 'setsid sh -c \"cat go; /bin/true; echo >done\" </dev/null >/dev/null 2>errors &'
        : >go; read <done; cat errors";
    let behaviour = assert_transparent("", script);
    assert_eq!((behaviour.stdout.as_str(), behaviour.status), ("", Some(0)));
}

/// Starts `pardb run` as a shell starts a job, in a process group of its own.
fn start_in_process_group(line: &str) -> Debugger {
    command(PARDB)
        .args(["--json", "run"])
        .args(words(line))
        .stdin(Stdio::null())
        .process_group(0)
        .spawn_debugger()
}

fn signal_process_group(leader: u32, name: &str) {
    run(command("kill").args(["-s", name, "--", &format!("-{leader}")]));
}

#[test]
fn a_signal_arrives_once_whether_it_is_sent_to_pardb_or_to_its_process_group() {
    for send in [signal, signal_process_group] {
        let mut host = start_in_process_group(&format!("{} count", build_signal_program()));
        host.await_ready(1);
        send(host.pid(), "USR1");
        signal(host.pid(), "USR2");
        assert!(host.finish().output().ends_with("\n1 signals\n"));
    }
}

#[test]
fn ctrl_z_suspends_the_ranks_and_fg_resumes_them() {
    for send in [signal, signal_process_group] {
        let stop = StopFile::new();
        let build = Build::of("hang.c").under(Mpi::OpenMpi4);
        let mut host = start_in_process_group(&build.launched(4, &format!("sleep {}", stop.path())));
        let mut pids = host.await_ready(4);
        pids.push(host.pid());
        send(host.pid(), "TSTP");
        let is_stopped = |&pid: &u32| status_of(pid, "State").unwrap().starts_with('T');
        until("pardb and the ranks are stopped", || pids.iter().all(is_stopped).then_some(()));
        send(host.pid(), "CONT");
        stop.create();
        let outcome = host.finish();
        assert_eq!((outcome.output().matches("ok").count(), outcome.status), (4, 0));
    }
}
