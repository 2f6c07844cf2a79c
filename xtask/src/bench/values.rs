//! Times commands that read data. They are timed inside a session, whose start would otherwise drown them.

use anyhow::{Context, Result};
use xtask::mpi::Mpi;

use super::{Bench, MEMORY_PROBE, RUNS, Target, Trial, commands, row};

const CLOCK: &str = "shell date +clock%s.%N";
const PARDB: [(&str, &str); 2] = [("batch", "pardb --nx --batch"), ("JSON", "pardb --nx --batch --json")];
const GDB: &str = "gdb -nx -batch";

fn trial(debugger: &str, stop: &str, timed: &[&str], line: &str, proof: &'static str) -> Trial {
    let start = commands(&["set print elements unlimited", &format!("break {stop}"), "run", CLOCK]);
    Trial(format!("{debugger}{start}{}{} --args {line}", commands(timed), commands(&[CLOCK])), proof)
}

impl Bench {
    fn seconds_between_clocks<const N: usize>(&self, runs: usize, trials: [Trial; N]) -> Result<[f64; N]> {
        self.medians(runs, trials, |output, _| {
            let mut clocks = output.split("clock").filter_map(|rest| rest.get(..20)?.parse::<f64>().ok());
            let (start, end) = clocks.next().zip(clocks.next()).context("the clock was not read twice")?;
            Ok(end - start)
        })
    }
}

pub fn statistics(bench: &Bench) -> Result<()> {
    let (line, stats) = ("./field 100000000", "stats field[0]@n");
    let [batch, json] = PARDB.map(|own| trial(own.1, "inspect", &[stats], line, "33333333"));
    let gdb = trial(GDB, "inspect", &["dump binary memory /dev/null field field+n"], line, "inspect");
    let [batch, json, gdb] = bench.seconds_between_clocks(RUNS, [batch, json, gdb])?;
    for (interface, own) in [("batch", batch), ("JSON", json)] {
        row(
            &format!("stats, 10^8, {interface}"),
            "s",
            own,
            "gdb's copy",
            gdb,
            gdb / own,
            Target::AtLeast(8.0),
        );
    }
    const LIMIT: f64 = 100.0;
    let own = bench.megabytes(trial(PARDB[0].1, "inspect", &[stats, MEMORY_PROBE], line, "").0)?;
    row("stats, 10^8, memory", "MB", own, "the limit", LIMIT, own / LIMIT, Target::AtMost(1.0));
    Ok(())
}

pub fn containers(bench: &Bench) -> Result<()> {
    for (kind, print) in [("vector", "print cells"), ("map", "print table")] {
        let trials = [PARDB[0].1, PARDB[1].1, GDB]
            .map(|own| trial(own, "inspect", &[print], "./filled 100000", "49999.5}"));
        let [batch, json, gdb] = bench.seconds_between_clocks(3, trials)?;
        for (interface, own) in [("batch", batch), ("JSON", json)] {
            row(
                &format!("{kind} of 100,000, {interface}"),
                "s",
                own,
                "gdb",
                gdb,
                gdb / own,
                Target::AtLeast(20.0),
            );
        }
    }
    Ok(())
}

pub fn printing(bench: &Bench) -> Result<()> {
    const PRINTS: usize = 2000;
    let on = |ranks: u32| {
        let line = format!("{} -n {ranks} ./ring", Mpi::OpenMpi4.launcher());
        trial(PARDB[0].1, "work", &["print a"; PRINTS], &line, "$2000")
    };
    let [many, one] =
        bench.seconds_between_clocks(RUNS, [on(64), on(1)])?.map(|all| all * 1e6 / PRINTS as f64);
    row("print, 64 ranks", "µs", many, "pardb on 1", one, many / one, Target::AtMost(4.0));
    Ok(())
}
