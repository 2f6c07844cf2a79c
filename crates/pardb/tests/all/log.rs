//! pardb's own log.

use crate::harness::*;

#[test]
fn the_log_covers_all_nodes_and_lacks_the_secret() {
    let (cluster, mpi) = (Cluster::with_ssh(), Mpi::Mpich5);
    let line = format!("--log pardb.log {} {}", Cluster::launcher(mpi), Cluster::job_program(mpi));
    let mut debugger = cluster.debugger(&line);
    debugger.run("break work\nrun");
    let environment = cluster.shell("head", "tr '\\0' '\\n' </proc/$(pgrep -o -x 'mpiexec.*')/environ");
    let secret =
        environment.lines().find_map(|line| line.strip_prefix("OMPI_PARDB_SECRET=")).unwrap().to_owned();
    debugger.run("delete\ncontinue");
    debugger.finish();

    let log = std::fs::read_to_string(cluster.path("pardb.log")).unwrap();
    for source in ["front-end[", "agent@head[", "agent@node1[", "agent@node2["] {
        assert!(log.lines().any(|line| line.starts_with(source)), "no {source} in {log}");
    }
    assert!(secret.len() > 32 && !log.contains(&secret[16..48]));
}

#[test]
fn the_variable_sets_the_level_and_without_a_file_logs_to_standard_error() {
    let get_log = |filter| {
        let output = command(PARDB).env("PARDB_LOG", filter).args(["run", "true"]).output().unwrap();
        (String::from_utf8(output.stderr).unwrap(), output.status.code())
    };
    let (log, status) = get_log("info");
    assert!(log.contains("started the job") && !log.contains("DEBUG") && status == Some(0), "{log}");
    assert!(get_log("debug").0.contains("DEBUG"));
    assert_eq!(get_log("error"), (String::new(), Some(0)));
    let (message, status) = get_log("pardb=loud");
    assert!(message.contains("invalid log filter `pardb=loud`") && status == Some(125), "{message}");
}
