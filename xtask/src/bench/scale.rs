//! 100,000 made-up ranks behind 1,000 real agents, beside 1,000 behind 10.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::{Bench, Target, row};

const REPEATS: u32 = 10;

/// Each command, and a text that its report must have.
const COMMANDS: [(&str, &str); 5] = [
    ("bt", "write_checkpoint"),
    ("next", "update_odd"),
    ("print dt", "0.002"),
    ("print energy", "nan"),
    ("print noise", " to 0.9999"),
];

struct Simulation {
    pardb: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

/// Of one command, in µs and bytes.
struct Cost {
    front_end: f64,
    top_agent: f64,
    bytes: f64,
}

impl Simulation {
    fn start(bench: &Bench, nodes: u32, placement: &str) -> Result<Self> {
        let launcher = bench.pardb.with_file_name("examples/mpiexec_simulated");
        let line = format!(
            "exec pardb --nx --address 127.0.0.1 {} --nodes={nodes} --per-node=100 --{placement} /bin/true",
            launcher.display()
        );
        let mut pardb = bench.shell(&line).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut simulation =
            Self { lines: BufReader::new(pardb.stdout.take().context("no pipe")?).lines(), pardb };
        simulation.run("break update\nrun\nwait", "breakpoint 1 in").map(|_| simulation)
    }

    fn run(&mut self, command: &str, proof: &str) -> Result<String> {
        writeln!(self.pardb.stdin.as_ref().context("no pipe")?, "{command}\necho done")?;
        let said: String =
            self.lines.by_ref().map_while(Result::ok).take_while(|line| line != "done").collect();
        ensure!(said.contains(proof) && !said.contains("lost"), "`{command}` said: {said:.2000}");
        Ok(said)
    }

    /// All that has been used so far.
    fn total(&mut self, agent: u32) -> Result<Cost> {
        let time = |pid: u32| -> Result<f64> {
            let threads = std::fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
            let own = |thread: std::fs::DirEntry| {
                std::fs::read_to_string(thread.path().join("schedstat"))
                    .ok()?
                    .split(' ')
                    .next()?
                    .parse::<f64>()
                    .ok()
            };
            Ok(threads.filter_map(own).sum::<f64>() / 1000.0)
        };
        let bytes = self.run("show bytes-received", "")?.rsplit(' ').next().unwrap_or_default().parse()?;
        Ok(Cost { front_end: time(self.pardb.id())?, top_agent: time(agent)?, bytes })
    }

    fn costs(&mut self) -> Result<Vec<Cost>> {
        let agent = self.run("shell pgrep -P $PPID -x pardb", "")?.parse()?;
        let cost = |(command, proof)| {
            let before = self.run(command, proof).and_then(|_| self.total(agent))?;
            (0..REPEATS).try_for_each(|_| self.run(command, proof).map(drop))?;
            let (after, each) = (self.total(agent)?, |used: f64| used / f64::from(REPEATS));
            Ok(Cost {
                front_end: each(after.front_end - before.front_end),
                top_agent: each(after.top_agent - before.top_agent),
                bytes: each(after.bytes - before.bytes),
            })
        };
        COMMANDS.into_iter().map(cost).collect()
    }

    fn megabytes(&mut self) -> Result<f64> {
        let line = self.run("shell grep VmHWM /proc/$PPID/status", "kB")?;
        Ok(line.split_whitespace().nth(1).unwrap_or_default().parse::<f64>()? / 1024.0)
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        self.pardb.stdin = None;
        self.pardb.wait().ok();
    }
}

pub fn simulated(bench: &Bench) -> Result<()> {
    xtask::run(&mut crate::cargo("build --release --locked --example mpiexec_simulated"))?;
    for placement in ["block", "cyclic"] {
        let few = Simulation::start(bench, 10, placement)?.costs()?;
        let mut large = Simulation::start(bench, 1000, placement)?;
        for (((command, _), many), few) in COMMANDS.into_iter().zip(large.costs()?).zip(few) {
            for (unit, many, few, target) in [
                ("µs", many.front_end, few.front_end, Target::AtMost(3.0)),
                ("bytes", many.bytes, few.bytes, Target::AtMost(3.0)),
                ("µs top", many.top_agent, few.top_agent, Target::None),
            ] {
                row(
                    &format!("simulated {placement}, {command}"),
                    unit,
                    many,
                    "1,000 ranks",
                    few,
                    many / few,
                    target,
                );
            }
        }
        let memory = large.megabytes()?;
        row(
            &format!("simulated {placement}, memory"),
            "MB",
            memory,
            "the limit",
            200.0,
            memory / 200.0,
            Target::AtMost(1.0),
        );
        let begun = large.run("delete\ncontinue &", "").map(|_| Instant::now())?;
        large.run("why", "33333 -> 75000 -> 33333")?;
        println!(
            "simulated {placement}, why: {:.1} s, {:.0} MB",
            begun.elapsed().as_secs_f64(),
            large.megabytes()?
        );
    }
    Ok(())
}
