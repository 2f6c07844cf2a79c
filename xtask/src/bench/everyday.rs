//! Times the everyday commands, each for its first use, on a small and a large program and on jobs of three sizes.
//!
//! A peer is one debugger for each rank, all of which are given each command at once.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use xtask::mpi::Mpi;

use super::{Bench, Target, Trial, commands, editor, median, row};

/// `PARDB_BENCH_RANKS` leaves out the larger ones, whose jobs take minutes to start.
fn sizes() -> impl Iterator<Item = u32> {
    let most = std::env::var("PARDB_BENCH_RANKS").ok().and_then(|own| own.parse().ok());
    [1, 32, 256].into_iter().filter(move |&size| most.is_none_or(|most| size <= most))
}

#[derive(Clone, Copy, PartialEq)]
enum Debugger {
    Pardb,
    Gdb,
    Lldb,
}

/// Its name, its commands for GDB and for LLDB, and a part of the answer.
type Step = (&'static str, [&'static str; 2], &'static str);

fn steps(program: &str) -> Vec<Step> {
    let mut all = vec![
        ("first breakpoint", ["break work\nrun", "b work\nrun"], "ring.c:6"),
        ("bt", ["bt"; 2], "ring.c:27"),
        ("next", ["next"; 2], "a * 3 + 1"),
        ("print", ["print a * 0 + 4711"; 2], "4711"),
        ("info locals", ["info locals", "frame variable"], "a "),
        ("finish", ["finish"; 2], "ring.c:27"),
    ];
    if program == "large" {
        all.push(("break elsewhere", ["break part077::solve", "b part077::solve"], "part077.cpp"));
        all.push(("print a global", ["print part123::iterations * 673"; 2], "4711"));
    }
    all
}

/// The debuggers of one job, each behind two named pipes.
struct Session {
    job: Child,
    ends: Vec<(File, BufReader<File>)>,
    debugger: Debugger,
}

impl Session {
    fn start(bench: &Bench, debugger: Debugger, program: &str, ranks: u32) -> Result<Self> {
        let (launcher, pipes) = (format!("{} -n {ranks}", Mpi::OpenMpi4.launcher()), "<in.$R >out.$R 2>&1");
        let each = |peer: &str| {
            format!("{launcher} sh -c 'R=$OMPI_COMM_WORLD_RANK; exec {peer} ./{program} {pipes}'")
        };
        let (line, count) = match debugger {
            Debugger::Pardb => {
                (format!("R=0; pardb --nx -ex 'set settle 600' {launcher} ./{program} {pipes}"), 1)
            }
            Debugger::Gdb => (each(&format!("{} -nx -q", xtask::offload::gdb().display())), ranks),
            Debugger::Lldb => (each(r#"lldb-19 -x -O "settings set target.disable-stdio true""#), ranks),
        };
        let make = format!(
            "rm -f in.* out.*; for R in $(seq 0 {}); do mkfifo in.$R out.$R; done; echo made",
            count - 1
        );
        bench.output(&Trial(make, "made"))?;
        let job = bench.shell(&line).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let open = |rank| {
            let [input, output] =
                ["in", "out"].map(|name| bench.folder.path().join(format!("{name}.{rank}")));
            Ok((File::options().write(true).open(input)?, BufReader::new(File::open(output)?)))
        };
        Ok(Self { job, ends: (0..count).map(open).collect::<Result<_>>()?, debugger })
    }

    fn run(&mut self, (name, lines, proof): Step) -> Result<()> {
        // LLDB hands what is typed during a run to the program.
        let turns = match (self.debugger, lines[1].ends_with("run") || ["next", "finish"].contains(&name)) {
            (Debugger::Lldb, true) => vec![(lines[1].into(), "-> "), ("version".into(), "lldb version")],
            (Debugger::Lldb, false) => vec![(format!("{}\nversion", lines[1]), "lldb version")],
            _ => vec![(format!("{}\necho @@@\\n", lines[0]), "@@@")],
        };
        let mut answers = vec![String::new(); self.ends.len()];
        for (lines, mark) in turns {
            self.ends.iter_mut().try_for_each(|own| own.0.write_all(format!("{lines}\n").as_bytes()))?;
            for ((_, output), answer) in self.ends.iter_mut().zip(&mut answers) {
                while !answer.contains(mark) && output.read_line(answer)? > 0 {}
            }
        }
        let wrong = answers.iter().find(|answer| !answer.contains(proof));
        ensure!(wrong.is_none(), "{name} did not show `{proof}`: {wrong:?}");
        Ok(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let outputs = Vec::from_iter(self.ends.drain(..).map(|own| own.1));
        outputs.into_iter().for_each(|mut own| drop(std::io::copy(&mut own, &mut std::io::sink())));
        self.job.wait().ok();
    }
}

/// For each step, in microseconds.
fn medians(bench: &Bench, debugger: Debugger, program: &str, ranks: u32) -> Result<Vec<f64>> {
    let runs = match ranks {
        1 => 7,
        ..100 if debugger == Debugger::Pardb => 3,
        _ => 1,
    };
    let steps = steps(program);
    let mut times = vec![Vec::new(); steps.len()];
    for _ in 0..runs {
        let mut begun = Instant::now();
        let mut session = Session::start(bench, debugger, program, ranks)?;
        for (&step, times) in steps.iter().zip(&mut times) {
            session.run(step)?;
            times.push(std::mem::replace(&mut begun, Instant::now()).elapsed().as_secs_f64() * 1e6);
        }
    }
    Ok(times.into_iter().map(median).collect())
}

/// So many copies of a peer fit into memory.
fn most_peers(program: &str) -> u32 {
    if program == "large" { 1 } else { 32 }
}

fn at_the_prompt(bench: &Bench, program: &str) -> Result<()> {
    let mut peers = Vec::new();
    for ranks in sizes() {
        let own = medians(bench, Debugger::Pardb, program, ranks)?;
        if ranks <= most_peers(program) {
            let timed = |(name, peer)| Ok((name, medians(bench, peer, program, ranks)?));
            peers = [("gdb 18", Debugger::Gdb), ("lldb", Debugger::Lldb)]
                .into_iter()
                .map(timed)
                .collect::<Result<_>>()?;
        }
        for (index, step) in steps(program).into_iter().enumerate() {
            let fastest = peers.iter().map(|own| (own.0, own.1[index])).min_by(|a, b| a.1.total_cmp(&b.1));
            let (name, time) = fastest.unwrap_or_default();
            let goal = if (program, index, ranks) == ("large", 0, 1) { 5.0 } else { 2.0 };
            let peer = Peer { name, time, ranks: most_peers(program) };
            peer.compare(&format!("{}, {program}", step.0), ranks, "µs", own[index], goal)?;
        }
    }
    Ok(())
}

/// What a peer took on so many ranks.
struct Peer {
    name: &'static str,
    time: f64,
    ranks: u32,
}

impl Peer {
    /// For more ranks, its time is worked out as if it used all cores perfectly.
    fn compare(&self, work: &str, ranks: u32, unit: &str, own: f64, goal: f64) -> Result<()> {
        let factor = ranks.div_ceil(self.ranks.max(std::thread::available_parallelism()?.get() as u32));
        let name = format!("{}{}", self.name, if factor > 1 { ", scaled" } else { "" });
        let theirs = self.time * f64::from(factor);
        row(&format!("{work}, {ranks}"), unit, own, &name, theirs, theirs / own, Target::AtLeast(goal));
        Ok(())
    }
}

fn in_batch(bench: &Bench, program: &str) -> Result<()> {
    let script = commands(&Vec::from_iter(
        steps(program).iter().flat_map(|step| step.1[0].lines()).chain(["continue"]),
    ));
    let mut theirs = 0.0;
    for ranks in sizes() {
        let (launcher, runs) =
            (format!("{} -n {ranks}", Mpi::OpenMpi4.launcher()), if ranks == 1 { 3 } else { 1 });
        let trial = |line: String| bench.seconds(runs, [Trial(line, "result")]).map(|[time]| time);
        let own = trial(format!("pardb --nx --batch -ex 'set settle 600'{script} {launcher} ./{program}"))?;
        if ranks <= most_peers(program) {
            theirs = trial(format!(
                "{launcher} {} -nx -batch{script} ./{program}",
                xtask::offload::gdb().display()
            ))?;
        }
        let peer = Peer { name: "gdb 18", time: theirs, ranks: most_peers(program) };
        peer.compare(&format!("batch, {program}"), ranks, "s", own, 2.0)?;
    }
    Ok(())
}

fn over_dap(bench: &Bench, program: &str) -> Result<()> {
    let peer = Peer { name: "gdb 18", time: editor::step_of_gdb(bench, program)?, ranks: 1 };
    for ranks in sizes() {
        let own = editor::step_of_pardb(bench, program, ranks)?;
        peer.compare(&format!("DAP step, {program}"), ranks, "µs", own, 2.0)?;
    }
    Ok(())
}

fn all_interfaces(bench: &Bench, program: &str) -> Result<()> {
    [at_the_prompt, in_batch, over_dap].iter().try_for_each(|work| work(bench, program))
}

pub fn small(bench: &Bench) -> Result<()> {
    all_interfaces(bench, "ring")
}

pub fn large(bench: &Bench) -> Result<()> {
    std::os::unix::fs::symlink(crate::setup::large_program()?, bench.folder.path().join("large"))?;
    all_interfaces(bench, "large")
}
