//! A tree of real agents with made-up ranks.

use std::path::Path;

use crate::harness::*;

/// 60 nodes of 50 ranks, three levels deep.
fn simulated(placement: &str) -> Debugger {
    let launcher = Path::new(PARDB).with_file_name("examples/mpiexec_simulated");
    let line = format!(
        "--json --address 127.0.0.1 {} --nodes=60 --per-node=50 --{placement} /bin/true",
        launcher.display()
    );
    command(PARDB)
        .args(words(&line))
        .env("PARDB_FANOUT", "4")
        .stdin(std::process::Stdio::piped())
        .spawn_debugger()
}

#[test]
fn thousands_of_ranks_merge_to_the_same_reports_under_any_placement() {
    for placement in ["block", "cyclic"] {
        let mut debugger = simulated(placement);
        let stop = debugger.run("break update\nrun");
        assert_eq!(
            (stop.groups().len(), stop.of_rank(1000).get("args/0/groups/0/value")),
            (3, "1000".into())
        );
        let stacks = debugger.run("bt");
        assert_eq!(stacks.ranks_in("write_checkpoint"), "1000");
        assert_eq!(stacks.ranks_in("update_odd").parse::<::ranks::RankSet>().unwrap().label(), "1-2999:2");
        assert_eq!(
            debugger.run("next").table("frame/line").iter().filter(|row| row.ends_with(" 21")).count(),
            3
        );
        assert_eq!(debugger.run("print dt").table("value"), ["0-999,1001-2999 0.001", "1000 0.002"]);

        let energy = debugger.run("print energy");
        assert_eq!(
            [0, 1501, 2250, 2999].map(|rank| energy.of_rank(rank).get("value")),
            ["0", "nan", "5626", "7497.5"]
        );
        let omitted = energy.get("omitted").parse::<::ranks::RankSet>().unwrap();
        assert!(energy.groups().len() < 300 && energy.groups().len() + omitted.len() == 3000);
        assert_eq!(
            debugger.run("[1-2999:1000] print rank").table("value"),
            ["1 1", "1001 1001", "2001 2001"]
        );

        let nodes = debugger.run("info nodes");
        let links = |pid| std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
        assert!(
            nodes.groups().len() == 60 && nodes.groups().iter().all(|own| links(own["agent"].clone()) < 20)
        );
        let hang = debugger.run("delete\ncontinue &\nwhy");
        assert_eq!(hang.verdict(), "deadlock 1000,2250");
        assert_eq!(debugger.finish().status, 124);
        nodes.groups().iter().for_each(|own| {
            until("the agents have ended", || {
                (!is_alive(own["agent"].as_u64().unwrap() as u32)).then_some(())
            })
        });
    }
}

#[test]
fn only_the_ranks_of_a_killed_agent_stay_lost() {
    let mut debugger = simulated("block");
    debugger.run("break update\nrun");
    // Those that came first are at the top.
    let nodes = debugger.run("info nodes");
    signal(nodes.get("groups/0/agent").parse().unwrap(), "KILL");
    until("the others are back", || {
        let rows = debugger.run("print dt").table("value? error?");
        (rows.len() == 3 && rows[0].starts_with("0-49 lost") && rows[1] == "50-999,1001-2999 0.001")
            .then_some(())
    });
    assert_eq!(debugger.run("next").table("reason").iter().filter(|row| row.ends_with("step")).count(), 3);
}
