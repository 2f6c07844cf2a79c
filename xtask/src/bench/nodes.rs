//! Real ranks on the two nodes of the test cluster.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::{Context, Result};
use xtask::{root, run_quietly};

use super::{Bench, Target, Trial, commands, interfaces, row};

/// A line for the shell that does something to the cluster.
fn cluster(arguments: &str) -> String {
    format!("CLUSTER_DIR=cluster {}/xtask/cluster {arguments}", root().display())
}

fn on_head(Trial(line, proof): Trial) -> Trial {
    Trial(cluster(&format!("run sh -c \"{line}\"")), proof)
}

fn launcher(ranks: u32) -> String {
    format!("mpirun.openmpi --mca mpi_yield_when_idle 1 --host node1:{0},node2:{0}", ranks / 2)
}

pub fn on_cluster(bench: &Bench) -> Result<()> {
    run_quietly(&mut bench.shell(&cluster("up")))?;
    let outcome = sessions(bench).and_then(|()| stacks(bench));
    run_quietly(&mut bench.shell(&cluster("down"))).and(outcome)
}

fn sessions(bench: &Bench) -> Result<()> {
    let list = ["break work", "run", "bt", "next 10", "print a", "continue"];
    let line = |ranks| format!("{} ./ring", launcher(ranks));
    let [batch, json, prompt] = interfaces(&list, &line(32), "result").map(on_head);
    let [batch, json, prompt, plain] =
        bench.seconds(3, [batch, json, prompt, on_head(Trial(line(32), "result"))])?;
    for (interface, own) in [("batch", batch), ("JSON", json), ("stdin", prompt)] {
        row(
            &format!("2 nodes, 32 ranks, {interface}"),
            "s",
            own,
            "the plain run",
            plain,
            own / plain,
            Target::None,
        );
    }
    let large = [format!("pardb --nx --batch{} {}", commands(&list), line(512)), line(512)];
    let [own, plain] = bench.seconds(1, large.map(|line| on_head(Trial(line, "result"))))?;
    row("2 nodes, 512 ranks, batch", "s", own, "the plain run", plain, own / plain, Target::None);
    Ok(())
}

fn stacks(bench: &Bench) -> Result<()> {
    let mut parked = bench.shell(&cluster(&format!("run {} ./parked", launcher(64))));
    let mut job = parked.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    BufReader::new(job.stdout.as_mut().context("no pipe")?).read_line(&mut String::new())?;
    let on_each = |tool| {
        format!("for n in node1 node2; do ssh \\$n 'pgrep -x parked | xargs -n1 {tool} -p' & done; wait")
    };
    let lines = ["pardb stacks --all --name parked --hosts node1,node2".into(), on_each("eu-stack -s -i")];
    let [own, peer] = bench.seconds(3, lines.map(|line| on_head(Trial(line, "parked.c:8"))))?;
    row("2 nodes, stacks of 64", "s", own, "ssh and eu-stack", peer, peer / own, Target::AtLeast(2.0));
    run_quietly(&mut bench.shell(&cluster("run pkill -x mpirun.openmpi")))?;
    Ok(job.wait().map(drop)?)
}
