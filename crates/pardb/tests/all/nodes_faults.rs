//! Nodes that die, hang or are cut off, front ends that vanish, and strangers at the port.

use crate::harness::*;

const MPI: Mpi = Mpi::OpenMpi4;

fn attached(cluster: &Cluster) -> (RunningJob, Debugger) {
    let job = cluster.running(&Cluster::launcher(MPI), MPI);
    let mut debugger = cluster.debugger_in_chain("attach --name job --hosts node[1-2]");
    debugger.expect_kind("stop");
    (job, debugger)
}

/// The host and the ranks of the node that reports to the front end's, and those of the one behind it.
fn chain(debugger: &mut Debugger) -> [(String, String); 2] {
    let nodes = debugger.run("info nodes");
    let inner = usize::from(nodes.get("groups/0/through") != "head");
    assert_eq!(
        nodes.get(&format!("groups/{}/through", 1 - inner)),
        nodes.get(&format!("groups/{inner}/host"))
    );
    [inner, 1 - inner]
        .map(|own| (nodes.get(&format!("groups/{own}/host")), nodes.get(&format!("groups/{own}/ranks"))))
}

fn await_answers(debugger: &mut Debugger, wanted: &[(&str, &str)]) {
    until(&format!("the answers are {wanted:?}"), || {
        let reports = debugger.all("print size");
        let table = reports.iter().rfind(|own| own.kind() == "value")?.table("value? error?");
        let has = |(ranks, part): &(&str, &str)| {
            table.iter().any(|row| row.starts_with(&format!("{ranks} ")) && row.contains(part))
        };
        (table.len() == wanted.len() && wanted.iter().all(has)).then_some(())
    });
}

#[test]
fn a_node_that_hangs_is_lost_in_each_report_and_comes_back() {
    let cluster = Cluster::with_ssh();
    let (job, mut debugger) = attached(&cluster);
    let [(inner, lost), (_, behind)] = chain(&mut debugger);
    debugger.run("break work");
    cluster.shell(&inner, "pkill -STOP -x pardb");
    await_answers(
        &mut debugger,
        &[(&lost, &format!("lost: pardb's agent on {inner} has been silent")), (&behind, " 4")],
    );
    let is_lost = |report: &Report, field| {
        report.table(&format!("{field}?")).iter().any(|row| row.starts_with(&format!("{lost} lost")))
    };
    assert!(is_lost(&debugger.run("bt"), "error") && is_lost(&debugger.run("info ranks"), "state"));
    assert!(is_lost(&debugger.run("stepi"), "reason") && is_lost(&debugger.run("why"), "doing"));

    cluster.shell(&inner, "pkill -CONT -x pardb");
    await_answers(&mut debugger, &[("0-3", " 4")]);
    assert!(debugger.run("set settle 0.5\ncontinue").table("reason").concat().contains("breakpoint"));
    debugger.finish();
    job.assert_unharmed();
    cluster.await_nothing_left();
}

#[test]
fn ranks_behind_an_agent_that_dies_are_taken_over_unharmed() {
    let cluster = Cluster::with_ssh();
    let (job, mut debugger) = attached(&cluster);
    let [(inner, lost), (_, behind)] = chain(&mut debugger);
    debugger.run(&format!("[{behind}] break work"));
    cluster.shell(&inner, "pkill -TERM -x pardb");
    await_answers(&mut debugger, &[(&lost, "has gone"), (&behind, " 4")]);
    assert_eq!(debugger.run("info nodes").of_rank(behind[..1].parse().unwrap()).get("through"), "head");
    assert!(debugger.run("set settle 0.5\ncontinue").table("reason").concat().contains("breakpoint"));
    debugger.finish();
    job.assert_unharmed();
    cluster.await_nothing_left();
}

#[test]
fn a_node_that_is_cut_off_puts_its_attached_ranks_right() {
    let cluster = Cluster::with_ssh();
    let (job, mut debugger) = attached(&cluster);
    let [(_, kept), (outer, lost)] = chain(&mut debugger);
    debugger.run("break work");
    cluster.shell("head", &format!("ip link set to-{outer} down"));
    await_answers(&mut debugger, &[(&lost, "has been silent"), (&kept, " 4")]);
    cluster.await_no("pardb", &[&outer]);
    cluster.shell("head", &format!("ip link set to-{outer} up"));
    let outcome = debugger.finish();
    assert_eq!((outcome.of_kind("error").len(), outcome.status), (0, 125));
    job.assert_unharmed();
    cluster.await_nothing_left();
}

#[test]
fn a_launched_job_outlives_no_front_end_and_no_dead_node() {
    let cluster = Cluster::with_slurm();
    let launch = || {
        let mut debugger = cluster.debugger_in_chain(&format!(
            "{} {}",
            Cluster::srun(Mpi::Mpich5),
            Cluster::job_program(Mpi::Mpich5)
        ));
        debugger.run("break work\nrun");
        debugger
    };
    // The older of the two is the front end, and the newer its agent.
    for which in ["--oldest", "--newest"] {
        let debugger = launch();
        cluster.shell("head", &format!("pkill -KILL {which} -x pardb"));
        cluster.await_no("pardb|job", &["node1", "node2"]);
        debugger.finish();
        cluster.await_nothing_left();
    }
    let mut debugger = launch();
    let [(_, kept), (outer, lost)] = chain(&mut debugger);
    cluster.on(&outer, "kill -KILL -- -1").status().unwrap();
    await_answers(&mut debugger, &[(&lost, "lost: "), (&kept, " 4")]);
    assert_eq!(debugger.run("next").table("reason").concat().matches("step").count(), 1);
    debugger.finish();
    cluster.await_nothing_left();
}

#[test]
fn an_attached_or_unattended_job_outlives_all_of_pardb_on_the_first_machine() {
    let cluster = Cluster::with_ssh();
    let (job, mut debugger) = attached(&cluster);
    debugger.run("break work");
    cluster.shell("head", "pkill -KILL -x pardb");
    job.assert_unharmed();
    cluster.await_nothing_left();

    let mut job = cluster.running(&format!("env PARDB_FANOUT=1 {PARDB} run {}", Cluster::launcher(MPI)), MPI);
    cluster.shell("head", "pkill -KILL -x pardb");
    cluster.await_no("pardb", &Cluster::HOSTS);
    assert_eq!(job.finish_output(), "okokokok");
    cluster.await_nothing_left();
}

#[test]
fn a_detached_job_finishes_with_its_output() {
    let (cluster, mpi) = (Cluster::with_ssh(), Mpi::Mpich5);
    let outcome = cluster.pardb(&format!(
        "--batch -ex b\twork -ex run -ex detach {} {}",
        Cluster::launcher(mpi),
        Cluster::job_program(mpi)
    ));
    assert_eq!((outcome.output_of(2, "stdout").as_str(), outcome.status), ("ring total 66\n", 0));
    cluster.await_nothing_left();
}

#[test]
fn the_port_is_for_the_job_s_own_agents_and_the_secret_stays_hidden() {
    let cluster = Cluster::with_ssh();
    let ports = || cluster.shell("head", "ss -Hltnp | grep '\"pardb\"' | awk '{print $4}' | sed 's/.*://'");
    let mut debugger = cluster.debugger(&format!(
        "{} --host head:2,localhost {}",
        MPI.launcher(),
        Cluster::job_program(MPI)
    ));
    debugger.run("break work\nrun");
    assert_eq!(ports(), "");
    debugger.finish();

    // The launcher waits here, while the port is open and no agent has come.
    let wait = "while ! test -e go; do sleep 0.05; done; exec ssh \"$@\"";
    cluster.shell("head", &format!("printf '#!/bin/sh\\n%s\\n' '{wait}' >slow; chmod +x slow"));
    let mut debugger = cluster.debugger(&format!(
        "{} --mca plm_rsh_agent {} {}",
        Cluster::launcher(MPI),
        cluster.path("slow"),
        Cluster::job_program(MPI)
    ));
    debugger.send("break work\nrun");
    let port = until("the port is open", || Some(ports()).filter(|port| !port.is_empty()));
    let strangers = format!(
        "for i in $(seq 200); do exec {{idle}}<>/dev/tcp/head/{port}; done; exec 3<>/dev/tcp/head/{port}; echo 'pardb, let me in' >&3; \
         wc -c <&3; openssl s_client -connect head:{port} </dev/null 2>&1 | grep -c 'no peer certificate'; touch go; read -r _"
    );
    let mut strangers = cluster
        .on("node1", "bash -c")
        .arg(strangers)
        .stdin(std::process::Stdio::piped())
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    assert_eq!(debugger.expect_kind("stop").table("reason"), ["0-3 breakpoint"]);
    drop(strangers.stdin.take());
    // All that the first gets is TLS's alert.
    assert_eq!(String::from_utf8(strangers.wait_with_output().unwrap().stdout).unwrap(), "7\n1\n");

    let variable = cluster
        .shell("head", "tr '\\0' '\\n' </proc/$(pgrep -x mpirun.openmpi)/environ | grep OMPI_PARDB_SECRET=");
    let secret = &variable["OMPI_PARDB_SECRET=".len() + 8..][..64];
    for host in Cluster::HOSTS {
        let seen = cluster.shell(host, "cat /proc/[0-9]*/cmdline *.log /proc/net/unix 2>/dev/null; for pid in $(pgrep -x job); do cat /proc/$pid/environ; done");
        assert!(seen.contains("pardb") && !seen.contains(secret), "{host}");
    }
    assert_eq!(debugger.run("continue").stops(), ["0-3 exit 0"]);
    assert_eq!(ports(), "");
    debugger.finish();
}
