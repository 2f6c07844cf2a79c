//! Finding a running job on the nodes of a cluster.

use crate::harness::*;
use crate::nodes::MPIS;

fn check_attach(mut debugger: Debugger, tag: &str) {
    debugger.expect_kind("stop");
    assert_eq!(debugger.run("info nodes").table("host"), ["0-1 node1", "2-3 node2"]);
    assert!(
        debugger.run("break work\nset settle 0.5\ncontinue").table("reason").concat().contains("breakpoint")
    );
    assert!(
        debugger
            .run("frame function main\nprint argv[2]")
            .groups()
            .iter()
            .all(|own| own["value"].as_str().is_none_or(|text| text.contains(tag)))
    );
    assert_eq!(debugger.finish().status, 0);
}

#[test]
fn the_launcher_s_pid_finds_its_own_job_among_two_on_the_same_nodes() {
    let cluster = Cluster::with_ssh();
    for mpi in MPIS {
        let launcher = Cluster::launcher(mpi);
        let job = cluster.running(&launcher, mpi);
        let pid = cluster.pid_of(&launcher);
        let other = cluster.running(&launcher, mpi);
        check_attach(cluster.debugger(&format!("attach {pid}")), &job.stop_file());
        cluster.pardb("stacks --name job --hosts node1,node2").assert_one_error("2 jobs fit");
        other.assert_unharmed();
        assert_eq!(
            cluster
                .pardb("stacks --name job --hosts node[1,2],10.77.0.2,head")
                .one("stacks")
                .ranks_in("endure"),
            "0-3"
        );
        job.assert_unharmed();
    }
    cluster.pardb("why --name job --hosts node1").assert_one_error("no process named job on node1");
    cluster.await_nothing_left();
}

#[test]
fn a_slurm_job_is_found_with_no_ssh() {
    let (cluster, mpi) = (Cluster::with_slurm(), Mpi::OpenMpi4);
    ["node1", "node2"].iter().for_each(|host| drop(cluster.shell(host, "pkill -x sshd")));
    let job = cluster.running(&Cluster::srun(mpi), mpi);
    check_attach(cluster.debugger("attach --job 1"), &job.stop_file());
    assert_eq!(
        cluster.pardb(&format!("stacks {}", cluster.pid_of("srun"))).one("stacks").ranks_in("endure"),
        "0-3"
    );
    assert_seen_to_run(|| cluster.pardb("why --job 1.0").one("hang").clone());
    let from_rank =
        cluster.on("node2", "sh -c").arg(format!("{PARDB} --json stacks {}", job.ranks[&3])).spawn_debugger();
    assert_eq!(from_rank.finish().one("stacks").ranks_in("endure"), "0-3");
    cluster.pardb("stacks --job 77").assert_one_error("does not know job 77");
    job.assert_unharmed();

    let job = cluster.running(&format!("salloc -Q -N2 --ntasks-per-node=2 {}", mpi.launcher()), mpi);
    check_attach(cluster.debugger("attach --job 2"), &job.stop_file());
    assert_eq!(
        cluster
            .pardb(&format!("stacks {}", cluster.pid_of(&mpi.launcher())))
            .one("stacks")
            .ranks_in("endure"),
        "0-3"
    );
    job.assert_unharmed();
    cluster.await_nothing_left();
}

#[test]
fn a_job_under_pardb_run_is_joined_from_another_machine() {
    let (cluster, mpi) = (Cluster::with_slurm(), Mpi::OpenMpi4);
    let job = cluster.running(&format!("ssh node2 {PARDB} run {}", Cluster::srun(mpi)), mpi);
    check_attach(cluster.debugger("attach --job 1"), &job.stop_file());
    assert_seen_to_run(|| cluster.pardb("why --job 1").one("hang").clone());
    job.assert_unharmed();
    cluster.await_nothing_left();

    let job = cluster.running(&format!("{PARDB} run {}", Cluster::launcher(mpi)), mpi);
    check_attach(cluster.debugger(&format!("attach {}", cluster.pid_of("pardb"))), &job.stop_file());
    assert_eq!(
        cluster.pardb("stacks --name job --hosts node1,node2").one("stacks").ranks_in("endure"),
        "0-3"
    );
    job.assert_unharmed();
    cluster.await_nothing_left();
}

#[test]
fn pardb_sends_itself_to_nodes_that_lack_it() {
    let (cluster, mpi) = (Cluster::with_slurm(), Mpi::Mpich5);
    let job = cluster.running(&Cluster::srun(mpi), mpi);
    ["head", "node1"]
        .iter()
        .for_each(|host| drop(cluster.shell(host, &format!("strip -o /run/pardb {PARDB}"))));
    for wanted in ["--job 1", "--name job --hosts node1,node2"] {
        let outcome =
            cluster.on("head", &format!("/run/pardb --json stacks {wanted}")).spawn_debugger().finish();
        assert_eq!(outcome.one("stacks").ranks_in("endure"), "0-3");
    }
    assert_eq!(cluster.shell("node2", "find /run/tmp -size +1M"), "");
    job.assert_unharmed();
    cluster.await_nothing_left();
}

#[test]
fn a_node_that_cannot_be_reached_costs_only_its_own_ranks() {
    let (cluster, mpi) = (Cluster::with_ssh(), Mpi::OpenMpi4);
    let job = cluster.running(&Cluster::launcher(mpi), mpi);
    cluster.shell("node2", "pkill -o -x sshd");
    let outcome = cluster.pardb(&format!("stacks {}", cluster.pid_of(&mpi.launcher())));
    assert_eq!(outcome.one("stacks").ranks_in("endure"), "0-1");
    outcome.of_kind("note")[0].assert_says("message", &["cannot reach node2", "refused"]);
    assert_eq!(outcome.of_kind("note")[1].get("ranks"), "2-3");
    job.assert_unharmed();
}
