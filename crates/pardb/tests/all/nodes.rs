//! Launching across the nodes of a cluster, through ssh and Slurm.

use std::process::Stdio;

use crate::harness::*;

/// Debian's MPICH hangs by itself across nodes.
pub const MPIS: [Mpi; 4] = [Mpi::OpenMpi4, Mpi::OpenMpi5, Mpi::Mpich5, Mpi::Intel];

fn check_session(mut debugger: Debugger) {
    let line = line_of("job.c", "work");
    assert_eq!(debugger.run("break work\nrun").stops(), [format!("0-3 breakpoint work {line}")]);
    assert_eq!(debugger.run("info nodes").table("host"), ["0-1 node1", "2-3 node2"]);
    assert_eq!(debugger.run("bt").ranks_in("ring"), "0-3");
    assert_eq!(debugger.run("next").stops(), [format!("0-3 step work {}", line + 1)]);
    assert_eq!(debugger.run("print result").table("value"), ["0 30", "1 0", "2 10", "3 20"]);
    assert_eq!(debugger.run("continue").stops(), ["0-3 exit 0"]);
    let outcome = debugger.finish();
    assert_eq!((outcome.output_of(3, "stdout").as_str(), outcome.status), ("ring total 66\n", 0));
}

#[test]
fn each_mpi_is_debugged_across_nodes_through_ssh() {
    let cluster = Cluster::with_ssh();
    for mpi in MPIS {
        check_session(cluster.debugger(&format!("{} {}", Cluster::launcher(mpi), Cluster::job_program(mpi))));
    }
    std::fs::write(cluster.path("hôtes"), "# ours\nnode1 slots=2\nnode2 slots=2\n").unwrap();
    check_session(cluster.debugger_in_chain(&format!(
        "mpirun.openmpi --hostfile hôtes {}",
        Cluster::job_program(Mpi::OpenMpi4)
    )));
    let mpi = Mpi::Mpich5;
    check_session(cluster.debugger(&format!(
        "{} -genvnone {}",
        Cluster::launcher(mpi),
        Cluster::job_program(mpi)
    )));
    cluster.await_nothing_left();
}

#[test]
fn srun_is_debugged_from_a_login_shell_and_in_an_allocation() {
    let cluster = Cluster::with_slurm();
    for (mpi, options) in [(Mpi::OpenMpi4, "--export=NONE"), (Mpi::Mpich5, "--export=ALL")] {
        check_session(cluster.debugger(&format!(
            "{} {options} {}",
            Cluster::srun(mpi),
            Cluster::job_program(mpi)
        )));
    }
    let mpi = Mpi::OpenMpi4;
    for launcher in [Cluster::srun(mpi), mpi.launcher()] {
        let line = format!(
            "salloc -Q -N2 --ntasks-per-node=2 {PARDB} --json {launcher} {}",
            Cluster::job_program(mpi)
        );
        check_session(Debugger::spawn(cluster.on("head", &line).stdin(Stdio::piped())));
    }
    // PMIx is given three seconds, and the other ranks are waiting for this one meanwhile.
    let line = format!(
        "env SLURM_PMIX_TIMEOUT=3 {PARDB} --json {} {}",
        Cluster::srun(mpi),
        Cluster::job_program(mpi)
    );
    let mut debugger = Debugger::spawn(cluster.on("head", &line).stdin(Stdio::piped()));
    debugger.run("[3] break main\nset settle 6\nrun");
    assert_eq!(debugger.run("continue").stops(), ["0-3 exit 0"]);
    debugger.finish();
    cluster.await_nothing_left();
}

#[test]
fn the_commands_of_one_node_work_across_nodes() {
    let (cluster, mpi) = (Cluster::with_ssh(), Mpi::Mpich5);
    let mut debugger =
        cluster.debugger_in_chain(&format!("{} {} talk", Cluster::launcher(mpi), Cluster::job_program(mpi)));
    debugger.run(&format!("set $base = 100\nbreak job.c:{}", line_of("job.c", "got")));
    debugger.send("run\n42");
    assert_eq!(debugger.expect_kind("stop").table("reason"), ["0-3 breakpoint"]);
    assert_eq!(debugger.print("number + $base"), "142");
    assert_eq!(debugger.run("print work(1)").table("value"), ["0 10", "1 11", "2 12", "3 13"]);
    debugger.run("[2] set var number = 7");
    assert_eq!(debugger.run("diff").get("variables/0/groups/1/ranks"), "2");
    assert_eq!(debugger.run("stats number").get("total/min"), "7");
    assert_eq!(debugger.run("list").get("lines/5/ranks"), "0-3");
    assert!(!debugger.run("doctor").findings().concat().contains("error"));
    debugger.run("[1,3] gcore");
    assert!(["core.1", "core.3"].iter().all(|name| std::fs::exists(cluster.path(name)).unwrap()));
    debugger.run("focus where number == 7");
    assert_eq!(debugger.run("finish").table("reason"), ["2 step"]);

    debugger.run("focus all\ndelete\nbreak ring");
    assert_eq!(debugger.run("run ring").table("reason"), ["0-3 breakpoint"]);
    debugger.run("delete\nbreak work\ncontinue");
    assert_eq!(debugger.run("next\nwatch result\n[1-3] continue").table("reason"), ["1-3 watchpoint"]);
    let crash = debugger.run("delete\nrun crash");
    // The others may have left the barrier or not, so they are one group or several.
    assert_eq!(
        [0, 1, 2, 3].map(|rank| crash.of_rank(rank).get("reason")),
        ["interrupt", "signal", "interrupt", "interrupt"]
    );
    assert_eq!(["ranks", "host", "signal"].map(|name| crash.of_rank(1).get(name)), ["1", "node1", "SIGSEGV"]);
    assert_eq!(debugger.finish().status, 139);
    cluster.await_nothing_left();
}

#[test]
fn a_deadlock_is_followed_from_node_to_node() {
    let (cluster, mpi) = (Cluster::with_slurm(), Mpi::OpenMpi4);
    let outcome =
        cluster.pardb(&format!("run {} {} split", Cluster::srun(mpi), Build::of("hang.c").under(mpi).path()));
    assert_eq!((outcome.one("hang").verdict().as_str(), outcome.status), ("deadlock 1,3", 124));
    outcome.one("hang").assert_says("message", &["1 -> 3 -> 1"]);
    cluster.await_nothing_left();
}

#[test]
fn a_program_and_its_source_may_lie_on_the_nodes_alone() {
    let cluster = Cluster::with_ssh();
    for host in ["node1", "node2"] {
        cluster.shell(
            host,
            &format!("cd /run/tmp; cp {} .; mpicc.openmpi -g job.c -o job", source("job.c").display()),
        );
    }
    cluster.shell("node1", "rm /run/tmp/job.c");
    let mut debugger = cluster.debugger(&format!("{} /run/tmp/job", Cluster::launcher(Mpi::OpenMpi4)));
    assert_eq!(debugger.run("break work\nrun").table("frame/file"), ["0-3 /run/tmp/job.c"]);
    assert!(debugger.run("list").get("lines/5/text").contains("@work"));
    debugger.finish();
    cluster.await_nothing_left();
}

#[test]
fn all_output_of_other_nodes_arrives_in_order_and_before_the_stop() {
    let (cluster, build) = (Cluster::with_ssh(), Build::of("flood.c").under(Mpi::OpenMpi4));
    let mut debugger = cluster
        .debugger_in_chain(&format!("{} {} 8000", Cluster::launcher(Mpi::OpenMpi4), build.path()))
        .silent();
    debugger.run(&format!("break {}", build.at("written")));
    let outcome = Outcome { reports: debugger.all("run"), status: 0 };
    let written: String = (0..8000).map(|line| format!("{line:0200}\n")).collect();
    assert!((0..4).all(|rank| outcome.output_of(rank, "stdout") == written));
    assert_eq!(outcome.reports.last().unwrap().kind(), "stop");

    debugger.run("delete\nrun -1 &");
    debugger.expect_kind("output");
    assert_eq!(
        debugger.run("interrupt").groups().iter().filter(|own| own["reason"] != "interrupt").count(),
        0
    );
    debugger.finish();
    cluster.await_no("pardb|flood", &Cluster::HOSTS);
}

#[test]
fn the_nodes_find_a_front_end_with_many_addresses_and_no_name() {
    let (cluster, mpi) = (Cluster::with_slurm(), Mpi::Mpich5);
    // One address leads nowhere, and one to the node itself.
    for (name, address) in [("far", "10.76.0.1/24"), ("docker0", "172.17.0.1/16")] {
        cluster.shell(
            "head",
            &format!(
                "ip link add {name} type bridge; ip addr add {address} dev {name}; ip link set {name} up"
            ),
        );
    }
    for host in ["node1", "node2"] {
        cluster.shell(host, "ip route add 10.76.0.0/24 via 10.77.0.254; ip addr add 172.17.0.1/32 dev lo");
    }
    cluster.shell("head", "hostname nameless");
    let line = format!("{} {}", Cluster::srun(mpi), Cluster::job_program(mpi));
    check_session(cluster.debugger(&line));
    check_session(cluster.debugger(&format!("--address 10.77.0.1:7007 {line}")));
    let refused = cluster.pardb(&format!("--batch -ex run --address 172.17.0.1:7007 {line}"));
    assert!(refused.output().contains("it tried 172.17.0.1:7007 (connection refused). Give pardb --address"));
    assert_eq!(refused.status, 125);
    let unwatched = cluster.pardb(&format!("run --address 172.17.0.1:7007 {line}"));
    assert_eq!((unwatched.output().matches("ring total 66").count(), unwatched.status), (4, 0));
    cluster.await_nothing_left();
}

#[test]
fn a_node_without_this_pardb_is_named() {
    let cluster = Cluster::with_slurm();
    ["head", "node1"].iter().for_each(|host| {
        drop(cluster.shell(host, &format!("ln -f {PARDB} /run/tmp/pardb 2>/dev/null || cp {PARDB} /run/tmp")))
    });
    let launch = |launcher: &str, mpi| {
        Debugger::spawn(&mut cluster.on(
            "head",
            &format!("/run/tmp/pardb --json --batch -ex run {launcher} {}", Cluster::job_program(mpi)),
        ))
        .finish()
    };
    let lines =
        [Mpi::OpenMpi4, Mpi::OpenMpi5, Mpi::Mpich5, Mpi::Intel].map(|mpi| (Cluster::launcher(mpi), mpi));
    for (launcher, mpi) in lines.into_iter().chain([(Cluster::srun(Mpi::Mpich5), Mpi::Mpich5)]) {
        launch(&launcher, mpi).assert_one_error("pardb must be at /run/tmp/pardb on every node");
        cluster.await_nothing_left();
    }

    let (mut other, own) = (std::fs::read(PARDB).unwrap(), protocol::link::GREETING.as_bytes());
    let places: Vec<_> = other
        .windows(own.len())
        .enumerate()
        .filter(|own_bytes| own_bytes.1 == own)
        .map(|own| own.0)
        .collect();
    places.into_iter().for_each(|at| other[at + "pardb ".len()] = b'9');
    std::fs::write(cluster.path("other"), other).unwrap();
    cluster.shell("node2", "install other /run/tmp/pardb");
    let outcome = launch(&Cluster::launcher(Mpi::OpenMpi4), Mpi::OpenMpi4);
    outcome.of_kind("error")[0].assert_says("message", &["cannot work with pardb 9.", "10.77.0.3"]);
    cluster.await_nothing_left();
}

fn batch_job(cluster: &Cluster, options: &str) -> impl Fn(&str) -> String {
    let line =
        format!("{} {} endure never", Cluster::srun(Mpi::OpenMpi4), Cluster::job_program(Mpi::OpenMpi4));
    std::fs::write(cluster.path("script"), format!("#!/bin/bash\n{PARDB} run {line}\n")).unwrap();
    cluster.shell("head", &format!("sbatch -N2 --ntasks-per-node=2 -o log {options} script"));
    let log = cluster.path("log");
    move |part| {
        let mut shown = 0;
        until(part, || {
            let text = std::fs::read_to_string(&log).ok()?;
            // For the report of a failure.
            print!("{}", &text[std::mem::replace(&mut shown, text.len())..]);
            text.contains(part).then_some(text)
        })
    }
}

#[test]
fn a_batch_job_gets_its_report_out_before_its_time_limit() {
    let cluster = Cluster::with_slurm();
    let log = batch_job(&cluster, "--time=1")("DUE TO TIME LIMIT");
    let before = log.split("DUE TO TIME LIMIT").next().unwrap();
    assert!(
        ["time limit is", "stacks:", "[0-3]", "endure"].iter().all(|part| before.contains(part)),
        "{log}"
    );
    cluster.await_nothing_left();
}

#[test]
fn a_batch_job_that_is_cancelled_says_where_it_was() {
    let cluster = Cluster::with_slurm();
    let log = batch_job(&cluster, "--export=NONE");
    (0..4).for_each(|rank| drop(log(&format!("ready {rank}"))));
    cluster.shell("head", "scancel 1");
    cluster.await_nothing_left();
    let log = log("CANCELLED");
    let stacks: Vec<_> = log.split("stacks:\n").skip(1).collect();
    assert!(stacks.len() == 1 && stacks[0].contains("[0-3]") && stacks[0].contains("endure"), "{log}");
}

#[test]
fn each_rank_shows_the_source_of_its_own_node() {
    let cluster = Cluster::with_slurm();
    for (host, blank) in [("node1", ""), ("node2", "echo;")] {
        let program = source("card.c");
        cluster.shell(
            host,
            &format!("cd /run/tmp; ({blank} cat {}) >own.c; gcc -g own.c -o own", program.display()),
        );
    }
    let mut pardb =
        cluster.on("head", &format!("{PARDB} --batch -ex b\twork -ex run salloc -N2 srun /run/tmp/own"));
    assert_eq!(run(&mut pardb).matches("@work").count(), 2);
}

#[test]
fn open_mpi_does_not_crash_when_a_deadlock_across_nodes_is_ended() {
    let cluster = Cluster::with_ssh();
    let program = cluster.path("halo");
    run(Mpi::OpenMpi4.compiler("gcc").arg(xtask::root().join("examples/halo.c")).args(["-o", &program]));
    let said = cluster
        .on("head", &format!("{PARDB} run {} {program}", Cluster::launcher(Mpi::OpenMpi4)))
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&said.stderr);
    assert!(said.status.code() == Some(124) && !text.contains("Segmentation"), "{text}");
    cluster.await_no("pardb|halo|orted", &Cluster::HOSTS);
}
