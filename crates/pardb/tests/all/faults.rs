//! Things that go wrong: each gets one clear message, and nothing is left behind.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::Stdio;

use crate::harness::*;
use crate::launch::script;

/// Debian's link to the kernel's headers for 32 bits cannot be installed beside a cross compiler.
const NARROW: &str = "-m32 -idirafter /usr/include/x86_64-linux-gnu";

#[test]
fn a_file_that_cannot_be_debugged_is_named_with_the_reason() {
    let (folder, whole) = (tempfile::tempdir().unwrap(), std::fs::read(Build::of("flow.c").path()).unwrap());
    let file = |name: &str, bytes: &[u8]| {
        let path = folder.path().join(name);
        std::fs::write(&path, bytes).unwrap();
        std::fs::set_permissions(
            &path,
            PermissionsExt::from_mode(if name == "plain" { 0o644 } else { 0o755 }),
        )
        .unwrap();
        path.display().to_string()
    };
    for (program, cause) in [
        ("./missing".to_owned(), "does not exist"),
        (file("plain", &whole), "not executable"),
        (file("cut", &whole[..whole.len() / 2]), "truncated"),
        (file("empty", b""), "neither a program nor a script"),
        (file("mac", &[&[0xcf, 0xfa, 0xed, 0xfe], &whole[4..]].concat()), "Mach-O"),
        (file("arm", &[&whole[..18], &[183], &whole[19..]].concat()), "another processor"),
        (Build::of("flow.c").with(NARROW).path(), "32-bit"),
    ] {
        batch(&["run"], &program).assert_one_error(cause);
        batch(&["run"], &format!("{} -n 2 {program}", Mpi::Mpich4.launcher())).assert_one_error(cause);
    }
}

#[test]
fn a_launcher_that_fails_is_heard_and_named() {
    let outcome =
        batch(&["run"], &Build::job(Mpi::OpenMpi4, 2, "ring").replace("-n 2", "-n 2 --map-by nonsense"));
    outcome.assert_one_error("before it had started any rank");
    assert!(outcome.output().contains("nonsense"));
}

#[test]
fn a_rank_that_exits_early_gives_the_job_s_status() {
    for mpi in [Mpi::OpenMpi4, Mpi::OpenMpi5] {
        let outcome = batch(&["run", "continue"], &Build::job(mpi, 3, "exit"));
        assert!(outcome.stops()[1].contains(&"1 exit 3".to_owned()), "{mpi:?}");
        assert_eq!(outcome.status, 3);
    }
}

#[test]
fn a_rank_may_be_killed_at_any_moment() {
    let mut random = Random(7);
    let script = [
        "next",
        "bt full",
        "step",
        "thread apply all bt",
        "continue",
        "finish",
        "break count",
        "print counter",
    ];
    for _ in 0..25 {
        let mut debugger = Debugger::start(&format!("{} churn", Build::of("threads.c").path()));
        debugger.run("break bump\nrun count 100000000");
        let pid = debugger.pids()[0];
        let commands: Vec<_> = (0..200).map(|_| script[random.below(script.len())]).collect();
        debugger.send(&commands.join("\n"));
        (0..random.below(30)).for_each(|_| drop(debugger.expect(|_| true)));
        signal(pid, "KILL");
        debugger.send("continue");
        let outcome = debugger.finish();
        assert_eq!(outcome.stops().concat().iter().filter(|stop| *stop == "0 exit SIGKILL").count(), 1);
        assert!(outcome.of_kind("error").iter().all(|error| !error.get("message").contains("pardb")));
    }
}

/// The processes that have this variable in their environment.
fn marked(variable: &str) -> Vec<u32> {
    let pids = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|pid| {
        std::fs::read(format!("/proc/{pid}/environ"))
            .is_ok_and(|all| String::from_utf8_lossy(&all).contains(variable))
    })
    .collect()
}

#[test]
fn a_launched_job_leaves_no_process_and_no_file() {
    for (mpi, way) in Mpi::ALL.into_iter().flat_map(|mpi| [(mpi, "quit"), (mpi, "KILL")]) {
        let (folder, scripts) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let wrapper = script(
            scripts.path(),
            "wrapper",
            &format!("setsid sleep 1000 & {} ring", Build::of("job.c").under(mpi).path()),
        );
        let mut pardb = command(PARDB);
        pardb.args(words(&format!("--json {} -n 2 {wrapper}", mpi.launcher()))).stdin(Stdio::piped());
        let mut debugger = Debugger::spawn(pardb.env("TMPDIR", folder.path()).current_dir(&folder));
        debugger.run("break work\nrun");
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", debugger.pids()[0])).unwrap();
        let variable = format!("TMPDIR={}", folder.path().display());
        assert!(marked(&variable).len() >= 7);
        if way == "KILL" {
            signal(debugger.pid(), way);
            until("the job is gone", || marked(&variable).is_empty().then_some(()));
        }
        debugger.finish();
        assert_eq!(marked(&variable), [0; 0], "{mpi:?} {way}");
        assert_eq!(
            std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>(),
            [""; 0].map(std::path::PathBuf::from),
            "{mpi:?} {way}"
        );
        let shared_memory = maps.lines().filter_map(|line| Some(&line[line.find("/dev/shm/")?..]));
        assert_eq!(
            shared_memory.filter(|path| std::fs::exists(path).unwrap()).collect::<Vec<_>>(),
            [""; 0],
            "{mpi:?} {way}"
        );
    }
}

#[test]
fn a_launched_job_finishes_after_detach() {
    let outcome = batch(&["break work", "run", "detach"], &Build::job(Mpi::OpenMpi4, 2, "ring"));
    assert_eq!((outcome.output_of(1, "stdout").as_str(), outcome.status), ("ring total 11\n", 0));

    let folder = tempfile::tempdir().unwrap();
    let (stop, result) = (folder.path().join("stop"), folder.path().join("result"));
    let mut debugger = Debugger::start(&Build::job(Mpi::Mpich4, 2, &format!("endure {}", stop.display())));
    debugger.run(&format!("break work\nrun > {}\ndetach", result.display()));
    signal(debugger.pid(), "KILL");
    debugger.finish();
    std::fs::write(stop, "").unwrap();
    until("the job has finished", || {
        (std::fs::read_to_string(&result).unwrap().matches("ok").count() == 2).then_some(())
    });
}

#[test]
fn a_pid_that_is_gone_or_taken_is_explained() {
    let job = RunningJob::serial(&Build::of("signals.c"), "read");
    let line = format!("attach {}", job.pid());
    let mut first = Debugger::start(&line);
    first.run("bt");
    batch(&["bt"], &line).assert_one_error("already traced by process");
    first.finish();
    job.assert_unharmed();
    batch(&["bt"], &line).assert_one_error("there is no process");
    let narrow = RunningJob::serial(&Build::of("signals.c").with(NARROW), "read");
    batch(&["bt"], &format!("attach {}", narrow.pid())).assert_one_error("32-bit");
    narrow.assert_unharmed();
}

#[test]
fn a_rank_in_uninterruptible_sleep_is_named_and_does_not_hang_pardb() {
    let job = RunningJob::serial(&Build::of("signals.c"), "vfork");
    until("it cannot be stopped", || status_of(job.pid(), "State").filter(|state| state.starts_with('D')));
    batch(&[], &format!("stacks {}", job.pid())).assert_one_error("uninterruptible");
    let outcome = batch(&["print value", "bt", "break puts", "detach"], &format!("attach {}", job.pid()));
    assert!(outcome.of_kind("stop")[0].only("error").contains("uninterruptible"));
    assert_eq!(outcome.of_kind("value")[0].only("value"), "0");
    outcome.assert_one_error("uninterruptible");
    job.assert_unharmed();
}

/// Copies of pardb and of programs where any user can run them.
#[test]
fn an_ordinary_user_can_launch_and_attach_but_not_to_another_user() {
    let (mpi, program) = (Mpi::OpenMpi4, Build::of("job.c").under(Mpi::OpenMpi4).path());
    let public = Public::new(&[&program]);
    let pardb =
        |line: &str| Debugger::spawn(&mut public.command(&format!("./pardb --json --batch {line}"))).finish();
    let launched = pardb(&format!("-ex b\twork -ex run -ex c {} -n 2 ./job", mpi.launcher()));
    assert_eq!(
        launched.stops(),
        [[format!("0-1 breakpoint work {}", line_of("job.c", "work"))], ["0-1 exit 0".into()]]
    );
    let job =
        RunningJob::start(2, |stop| public.command(&format!("{} -n 2 ./job endure {stop}", mpi.launcher())));
    let attached = pardb(&format!("-ex b\twork -ex c attach {}", job.pid()));
    match std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope") {
        Ok(scope) if scope.trim() != "0" && attached.status != 0 => attached.assert_one_error("ptrace_scope"),
        _ => assert!(attached.of_kind("stop")[1].table("reason").concat().contains("breakpoint")),
    }
    job.assert_unharmed();
    let foreign = is_root().then(|| RunningJob::serial(&Build::of("signals.c"), "read"));
    foreign.inspect(|job| pardb(&format!("attach {}", job.pid())).assert_one_error("belongs to user 0"));
}

#[test]
fn only_the_same_user_is_heard_at_the_agent_s_socket() {
    let folder = tempfile::tempdir().unwrap();
    // The launcher shows where its ranks are to report, and then waits.
    let launcher = script(folder.path(), "mpirun", "echo \"$3\"; read line");
    let public = Public::new(&[]);
    let mut debugger = Debugger::start(&format!("{launcher} true"));
    debugger.send("run &");
    let address = debugger.expect_kind("output").get("text").trim().to_owned();
    let stranger = UnixStream::connect_addr(
        &SocketAddr::from_abstract_name(address.split('/').next().unwrap()).unwrap(),
    )
    .unwrap();
    std::io::Write::write_all(&mut &stranger, b"not a starter").unwrap();
    // It hears the agent's pid, and then the link ends.
    assert!(std::io::Read::bytes(std::io::BufReader::new(&stranger)).map_while(Result::ok).count() < 16);
    if is_root() {
        // The agent hangs up on another user at once, where it would wait for the same user to speak.
        let knock = format!(
            "import socket; s = socket.socket(socket.AF_UNIX); s.connect('\\0{}'); print(s.recv(1))",
            address.split('/').next().unwrap()
        );
        assert_eq!(run(public.command("timeout 20 /usr/bin/python3 -c").arg(knock)), "b''\n");
        let refused = public.command(&format!("./pardb __start {address} true")).output().unwrap();
        assert!(String::from_utf8_lossy(&refused.stderr).contains("another user"));
    }
    assert_eq!(debugger.run("info ranks").groups().len(), 0);
}
