//! Stubs beside a job, on other machines, and when they go wrong.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::process::Stdio;

use crate::harness::*;

fn spawned(build: &Build, arguments: &str) -> String {
    format!("| exec gdbserver - {} {arguments}", build.path())
}

/// Puts the program on both nodes, where head cannot see it.
fn install(cluster: &Cluster, name: &str) {
    for host in ["node1", "node2"] {
        cluster.shell(host, &format!("cp {} /run/tmp/{name}", Build::of("card.c").path()));
    }
}

/// Gives its pid there.
fn start_on(cluster: &Cluster, host: &str, line: &str, log: &str) -> String {
    let pid = cluster.shell(host, &format!("{line} >{log} 2>&1 </dev/null & echo $!"));
    until("it is ready", || (cluster.shell(host, &format!("cat {log}")) == "ready").then_some(()));
    pid
}

#[test]
fn a_job_further_processes_and_two_architectures_merge() {
    let (build, mut other) = (
        Build::of("card.c"),
        RunningJob::of_line(1, |stop| format!("{} wait {stop}", Build::of("card.c").path())),
    );
    let qemu = Listener::qemu(&Backend::Qemu.build("card.c"), "");
    let mut debugger = Debugger::start(&format!("{} -n 2 {}", Mpi::OpenMpi4.launcher(), build.path()));
    debugger.run(&format!("start\nattach {}\ntarget remote {}", other.pid(), spawned(&build, "")));
    debugger.run(&format!("set sysroot {SYSROOT}\ntarget remote {}", qemu.name));
    assert_eq!(debugger.run("break work\ncontinue").table("frame/function").len(), 2);
    assert_eq!(debugger.run("print round").table("value"), ["0-1,3-4 0", "2 1"]);
    assert_eq!(debugger.run("bt").ranks_in("work"), "0-4");
    assert_eq!(debugger.run("print own").table("value"), ["0-4 41"]);
    assert_eq!(debugger.finish().status, 0);
    assert_eq!(other.finish_output(), "ok");
}

#[test]
fn one_command_reaches_all_cards_and_fetches_each_build_once() {
    let (cluster, stop) = (Cluster::with_ssh(), StopFile::new());
    install(&cluster, "app_4711");
    for (host, log) in [("node1", "/run/a"), ("node2", "/run/a"), ("node2", "/run/b")] {
        start_on(&cluster, host, &format!("/run/tmp/app_4711 wait {}", stop.path()), log);
    }
    let cache = cluster.path("cache");
    for fetches in [1, 0] {
        let mut pardb = cluster.on(
            "head",
            &format!("env XDG_CACHE_HOME={cache} {PARDB} --json connect --name app_* ssh:node1 ssh:node2"),
        );
        let mut debugger = Debugger::spawn(pardb.stdin(Stdio::piped()));
        assert_eq!(
            debugger.run("break work\ncontinue").stops(),
            [format!("0-2 breakpoint work {}", line_of("card.c", "work"))]
        );
        assert_eq!(
            debugger.run("info processes").table("host"),
            ["0 ssh:node1", "1 ssh:node2", "2 ssh:node2"]
        );
        assert!(!cluster.shell("node1", "ss -Hltnp").contains("gdbserver"));
        let outcome = debugger.finish();
        let notes = outcome
            .of_kind("note")
            .into_iter()
            .filter(|note| note.get("message").starts_with("fetched /run/tmp/app_4711"));
        assert_eq!((notes.count(), outcome.status), (fetches, 0));
    }
    stop.create();
    cluster.await_no("app_4711|gdbserver|ssh", &Cluster::HOSTS);
    assert_eq!(cluster.shell("node2", "cat /run/a /run/b"), "ready\nok\nready\nok");
    let names =
        std::fs::read_dir(format!("{cache}/pardb/files")).unwrap().map(|entry| entry.unwrap().file_name());
    assert!(
        names
            .map(|name| name.into_string().unwrap())
            .all(|name| name.len() == 40 && name.bytes().all(|own| own.is_ascii_hexdigit()))
    );
}

#[test]
fn processes_on_cards_are_caught_as_they_appear() {
    let (cluster, stop) = (Cluster::with_ssh(), StopFile::new());
    install(&cluster, "app_9");
    // Processes that end while they are being listed must not hold up a stub.
    let churn = format!(
        "while [ ! -e {} ]; do for i in 1 2 3 4 5 6; do sleep 0.00$i & done; wait; done",
        stop.path()
    );
    cluster.shell("node1", &format!("({churn}) >/dev/null 2>&1 </dev/null &"));
    let host = cluster.path("host");
    let offload = |host, mode| format!("ssh -n {host} /run/tmp/app_9 {mode} {} >/dev/null &\n", stop.path());
    std::fs::write(
        &host,
        [offload("node1", "wait"), offload("node2", "wait"), offload("node2", "late"), "wait\n".into()]
            .concat(),
    )
    .unwrap();
    let mut debugger = cluster.debugger(&format!("--card ssh:node1 --card ssh:node2 --name app_* sh {host}"));
    debugger.send("run &");
    (0..3).for_each(|_| {
        drop(
            debugger
                .expect(|report| report.kind() == "note" && report.get("message").contains("caught process")),
        )
    });
    assert_eq!(debugger.run("[1-3] print own").table("value"), ["1-3 41"]);
    stop.create();
    let crash =
        debugger.expect(|report| report.kind() == "stop" && report.stops().concat().contains("SIGSEGV"));
    assert!(
        crash.stops().concat().contains(&format!("SIGSEGV fill {}", line_of("card.c", "crash"))),
        "{crash:?}"
    );
    assert_eq!(debugger.run("bt").functions(), ["fill", "main"]);
    assert_eq!(debugger.finish().status, 139);
    cluster.await_no("app_9|gdbserver", &Cluster::HOSTS);
}

#[test]
fn a_card_s_stop_is_told_in_batch_mode_and_its_crash_with_nobody_watching() {
    let cluster = Cluster::with_ssh();
    install(&cluster, "app_9");
    // The program goes on when this file appears, which takes a tracer.
    let script = "/run/tmp/app_9 late /run/go & until grep -q 'TracerPid:.[1-9]' /proc/$!/status; do :; done; sh /run/then; wait $!";
    std::fs::write(cluster.path("card"), script).unwrap();
    let line = format!("--card ssh:node1 --name app_* ssh -n node1 sh {}", cluster.path("card"));
    cluster.shell("node1", "echo 'touch /run/go' >/run/then");
    let outcome = cluster.pardb(&format!("run {line}"));
    assert_eq!(outcome.one("stop").of_rank(1).get("frame/function"), "fill");
    cluster.shell("node1", "rm /run/go; : >/run/then");
    let mut debugger = cluster.debugger(&line);
    assert_eq!(debugger.run("break work\nrun").of_rank(1).get("frame/function"), "work");
}

#[test]
fn a_process_survives_a_stub_that_stalls_with_traps_on_their_way() {
    let mut job = RunningJob::of_line(1, |stop| format!("{} wait {stop}", Build::of("card.c").path()));
    let mut debugger = connect("", &[&format!("| exec gdbserver --attach - {}", job.pid())]);
    debugger.run("break work\ncontinue\nbt\nbreak fill");
    let stub = status_of(job.pid(), "TracerPid").unwrap().parse().unwrap();
    signal(stub, "STOP");
    assert!(format!("{:?}", debugger.all("continue")).contains("has not answered"));
    signal(stub, "CONT");
    until("it is let go", || (status_of(job.pid(), "TracerPid")? == "0").then_some(()));
    assert_eq!(job.finish_output(), "ok");
}

#[test]
fn the_manual_sequence_of_gdb_works_as_typed() {
    let (cluster, stop) = (Cluster::with_ssh(), StopFile::new());
    install(&cluster, "app");
    let pid = start_on(&cluster, "node1", &format!("/run/tmp/app wait {}", stop.path()), "/run/log");
    cluster.shell("node1", "gdbserver --multi :2345 >/run/stub 2>&1 </dev/null &");
    until("it listens", || cluster.shell("node1", "cat /run/stub").contains("Listening").then_some(()));
    let (mut debugger, copy) = (cluster.debugger("--nx"), Build::of("card.c").path());
    debugger.run(&format!(
        "target extended-remote node1:2345\nset sysroot /\nfile {}",
        Build::of("flow.c").path()
    ));
    assert!(debugger.error(&format!("attach {pid}")).contains("build-id"));
    assert!(debugger.error("attach 99999").contains("no process 99999"));
    assert_eq!(
        debugger.run(&format!("file {copy}\nattach {pid}\nbreak work\ncontinue")).only("frame/module"),
        copy
    );
    debugger.run("detach\nmonitor exit");
    stop.create();
    cluster.await_no("app|gdbserver", &["node1"]);
    assert_eq!(cluster.shell("node1", "cat /run/log"), "ready\nok");
}

#[test]
fn a_process_survives_a_broken_link() {
    let mut job = RunningJob::of_line(1, |stop| format!("{} wait {stop}", Build::of("card.c").path()));
    let mut debugger = connect("", &[&format!("| exec gdbserver --attach - {}", job.pid())]);
    debugger.run("break work\ncontinue");
    let pc =
        u64::from_str_radix(debugger.run("print/x $pc").only("value").trim_start_matches("0x"), 16).unwrap();
    let (memory, mut byte) = (std::fs::File::open(format!("/proc/{}/mem", job.pid())).unwrap(), [0xcc]);
    until("the trap is out", || {
        std::os::unix::fs::FileExt::read_at(&memory, &mut byte, pc).ok().filter(|_| byte != [0xcc])
    });
    signal(status_of(job.pid(), "TracerPid").unwrap().parse().unwrap(), "KILL");
    debugger.expect_kind("stop").assert_says("groups/0/error", &["closed the link"]);
    assert_eq!(job.finish_output(), "ok");
}

#[test]
fn a_process_of_another_user_gets_the_remedy() {
    let mut job = RunningJob::of_line(1, |stop| format!("{} wait {stop}", Build::of("card.c").path()));
    let pid = if is_root() { job.pid() } else { 1 };
    let other = if is_root() { "setpriv --reuid=65534 --regid=65534 --clear-groups" } else { "" };
    connect(&format!("-p {pid}"), &[&format!("| {other} gdbserver --multi -")])
        .finish()
        .assert_one_error("ssh:root@HOST");
    assert_eq!(job.finish_output(), "ok");
}

#[test]
fn a_wrong_program_or_sysroot_is_caught() {
    let build = Backend::Qemu.build("card.c");
    for (wrong, why) in [(build.clone().with("-O2"), "build-id"), (Build::of("card.c"), "AArch64")] {
        let qemu = Listener::qemu(&build, "");
        connect(&format!("--program {}", wrong.path()), &[&qemu.name]).finish().assert_one_error(why);
    }
    let (folder, qemu) = (tempfile::tempdir().unwrap(), Listener::qemu(&build, ""));
    let script = format!(
        "mkdir lib; cp {SYSROOT}/lib/ld-linux-aarch64.so.1 lib; cp {SYSROOT}/lib/libm.so.6 lib/libc.so.6"
    );
    run(command("sh").args(["-ec", &script]).current_dir(&folder));
    let mut debugger = connect(&format!("--sysroot {}", folder.path().display()), &[&qemu.name]);
    let said = format!("{:?}", debugger.all("break work\ncontinue"));
    assert!(said.contains("libc.so.6 is not the file that was loaded, by its build-id"), "{said}");
    assert_eq!(
        debugger.run(&format!("set sysroot {SYSROOT}\ndelete\nbreak puts\ncontinue")).only("reason"),
        "breakpoint"
    );
}

#[test]
fn a_bad_stub_costs_only_its_own_rank() {
    let (folder, build) = (tempfile::tempdir().unwrap(), Build::of("card.c"));
    let mock = |name: &str, answer: &'static [u8]| {
        let listener = UnixListener::bind(folder.path().join(name)).unwrap();
        std::thread::spawn(move || {
            let mut link = listener.accept().unwrap().0;
            let requests = std::io::BufReader::new(link.try_clone().unwrap()).bytes().map_while(Result::ok);
            requests.filter(|&byte| byte == b'#').try_for_each(|_| link.write_all(answer))
        });
        format!("unix:{}/{name}", folder.path().display())
    };
    let bad = [
        (format!("unix:{}/nobody", folder.path().display()), "nothing listens"),
        (mock("stalls", b""), "has not answered for 10 s"),
        (mock("garbage", b"HTTP/1.1 400\x1b[2J"), "is no packet"),
        (mock("checksum", b"$OK#01"), "checksum"),
        (mock("bare", b"$S05#b8"), "lacks the feature qXfer:features:read"),
        ("| no-such-stub".into(), "not found"),
    ];
    let good = spawned(&build, "");
    let stubs: Vec<_> = bad.iter().map(|own| &*own.0).chain([&*good, &good]).collect();
    let mut debugger = connect("", &stubs);
    for (rank, (_, why)) in bad.iter().enumerate() {
        let errors = debugger.expect(|report| report.kind() == "error");
        errors.assert_says("message", &[&format!("rank {rank}: "), why]);
    }
    debugger.run("break work\ncontinue");
    let second = debugger.pids()[1];
    signal(status_of(second, "TracerPid").unwrap().parse().unwrap(), "KILL");
    assert_eq!(debugger.expect_kind("stop").table("reason"), ["7 lost"]);
    assert_eq!(debugger.run("[6] continue\n[6] print round").table("value"), ["6 1"]);
    assert_eq!(debugger.finish().status, 125);
}
