//! Times pardb beside its peers. Every figure is the median of several runs, which take turns.

use std::fs::DirEntry;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use xtask::mpi::{ENVIRONMENT, Mpi};
use xtask::{root, run_quietly};

mod editor;
mod everyday;
pub mod large;
mod nodes;
mod offload;
mod scale;
mod stubs;
mod values;

const RUNS: usize = 5;

/// Adds up the peak memory of a debugger and of its children that are named like it, from its `shell` command.
const MEMORY_PROBE: &str =
    "shell for p in $PPID $(pgrep -P $PPID -x pardb); do grep VmHWM /proc/$p/status; done";

struct Bench {
    pardb: PathBuf,
    folder: tempfile::TempDir,
}

/// A shell line, and a text that its output must have, so that a failure cannot pass for speed.
struct Trial(String, &'static str);

enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

fn median(mut figures: Vec<f64>) -> f64 {
    let middle = figures.len() / 2;
    *figures.select_nth_unstable_by(middle, f64::total_cmp).1
}

fn row(work: &str, unit: &str, own: f64, peer: &str, theirs: f64, ratio: f64, target: Target) {
    let verdict = |met: bool, sign: &str, limit: f64| {
        format!("{sign} {limit:<4} {}", if met { "met" } else { "MISSED" })
    };
    let verdict = match target {
        Target::AtLeast(limit) => verdict(ratio >= limit, ">=", limit),
        Target::AtMost(limit) => verdict(ratio <= limit, "<=", limit),
        Target::None => String::new(),
    };
    let digits = if unit == "s" { 3 } else { 0 };
    println!(
        "{work:<30} {own:>9.digits$} {unit:<6}  {peer:<20} {theirs:>9.digits$}  {ratio:>7.2}  {verdict}"
    );
}

pub fn run(wanted: &[String]) -> Result<()> {
    type Work = fn(&Bench) -> Result<()>;
    let works: [(&str, Work); 19] = [
        ("stacks", stacks),
        ("session", session),
        ("cold", cold_start),
        ("condition", condition),
        ("memory", memory),
        ("hpcc", hpc_challenge),
        ("latency", latency),
        ("overhead", measure_overhead),
        ("cores", cores),
        ("stats", values::statistics),
        ("containers", values::containers),
        ("print", values::printing),
        ("kernels", offload::kernels),
        ("stubs", stubs::sessions),
        ("dap", editor::steps),
        ("small", everyday::small),
        ("large", everyday::large),
        ("nodes", nodes::on_cluster),
        ("scale", scale::simulated),
    ];
    let names = works.map(|work| work.0);
    ensure!(wanted.iter().all(|name| names.contains(&name.as_str())), "the works are {}", names.join(", "));
    crate::setup::for_benchmark()?;
    let bench = Bench { pardb: crate::release_build()?, folder: tempfile::tempdir()? };
    for source in std::fs::read_dir(root().join("bench"))?
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.is_file())
    {
        let uses_mpi = std::fs::read_to_string(&source)?.contains("<mpi.h>");
        let plain = if source.extension().is_some_and(|own| own == "cpp") { "g++" } else { "gcc" };
        let mut compiler = if uses_mpi { Mpi::OpenMpi4.compiler(plain) } else { Command::new(plain) };
        run_quietly(
            compiler
                .args(["-g", "-O0", "-o"])
                .args(source.file_stem())
                .arg(&source)
                .current_dir(&bench.folder),
        )?;
    }
    println!("{:<30} {:>9} {:<6}  {:<20} {:>9}  {:>7}  target", "work", "pardb", "", "peer", "", "ratio");
    works
        .iter()
        .filter(|work| wanted.is_empty() || wanted.iter().any(|name| name == work.0))
        .try_for_each(|work| work.1(&bench).and_then(|()| bench.await_quiet()))
}

impl Bench {
    fn shell(&self, line: &str) -> Command {
        let mut shell = Command::new("sh");
        let folders = [
            self.pardb.parent().unwrap_or(Path::new(".")).as_os_str(),
            &std::env::var_os("PATH").unwrap_or_default(),
        ]
        .join(":".as_ref());
        shell
            .args(["-c", line])
            .current_dir(&self.folder)
            .envs(ENVIRONMENT)
            .env("PATH", folders)
            .env("DEBUGINFOD_URLS", "");
        shell.stdin(Stdio::null());
        shell
    }

    /// A peer may leave spinning ranks behind for a while, which would slow the next work.
    fn await_quiet(&self) -> Result<()> {
        let (folder, start) = (self.folder.path().canonicalize()?, Instant::now());
        let is_left =
            |process: &DirEntry| process.path().join("cwd").read_link().is_ok_and(|own| own == folder);
        while let Some(process) = std::fs::read_dir("/proc")?.flatten().find(is_left) {
            ensure!(start.elapsed().as_secs() < 120, "{} is left running", process.path().display());
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    fn output(&self, Trial(line, proof): &Trial) -> Result<String> {
        let output = run_quietly(&mut self.shell(line))?;
        ensure!(output.contains(proof), "`{line}` did not show `{proof}`:\n{output}");
        Ok(output)
    }

    /// `measure` gets a run's output and its seconds.
    fn medians<const N: usize>(
        &self,
        runs: usize,
        trials: [Trial; N],
        measure: impl Fn(&str, f64) -> Result<f64>,
    ) -> Result<[f64; N]> {
        let mut figures = [const { Vec::new() }; N];
        for _ in 0..runs {
            for (trial, figures) in trials.iter().zip(&mut figures) {
                let start = Instant::now();
                let output = self.output(trial)?;
                figures.push(measure(&output, start.elapsed().as_secs_f64())?);
            }
        }
        Ok(figures.map(median))
    }

    fn seconds<const N: usize>(&self, runs: usize, trials: [Trial; N]) -> Result<[f64; N]> {
        self.medians(runs, trials, |_, seconds| Ok(seconds))
    }

    /// Of a trial that runs [`MEMORY_PROBE`].
    fn megabytes(&self, line: String) -> Result<f64> {
        let output = self.output(&Trial(line, "VmHWM"))?;
        let peaks = output
            .lines()
            .filter_map(|line| line.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<f64>().ok());
        Ok(peaks.sum::<f64>() / 1024.0)
    }

    /// Starts `parked` and lists its ranks in the file `pids`.
    fn park(&self, ranks: u32) -> Result<Parked> {
        let line = format!("exec {} -n {ranks} ./parked", Mpi::OpenMpi4.launcher());
        let mut job = Parked(self.shell(&line).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?);
        BufReader::new(job.0.stdout.as_mut().context("no pipe")?).read_line(&mut String::new())?;
        // Rank 0 is ready a moment before the last rank has left the barrier.
        let asleep = format!("pgrep -P {} -r S > pids; test $(wc -l < pids) = {ranks}", job.0.id());
        while run_quietly(&mut self.shell(&asleep)).is_err() {
            ensure!(job.0.try_wait()?.is_none(), "the job of {ranks} ranks failed");
        }
        Ok(job)
    }
}

struct Parked(Child);

impl Drop for Parked {
    fn drop(&mut self) {
        Command::new("kill").arg(self.0.id().to_string()).status().ok();
        self.0.wait().ok();
    }
}

fn commands(list: &[&str]) -> String {
    list.iter().map(|command| format!(" -ex '{command}'")).collect()
}

/// The same commands through each of pardb's interfaces.
fn interfaces(list: &[&str], line: &str, proof: &'static str) -> [Trial; 3] {
    [
        Trial(format!("pardb --nx --batch{} {line}", commands(list)), proof),
        Trial(format!("pardb --nx --batch --json{} {line}", commands(list)), proof),
        Trial(format!("printf '{}\\n' | pardb --nx {line}", list.join("\\n")), proof),
    ]
}

fn stacks(bench: &Bench) -> Result<()> {
    let own = |job: &Parked| Trial(format!("pardb stacks --all {}", job.0.id()), "parked.c:8");
    let floor = || Trial("./floor stacks $(cat pids)".into(), "threads");
    let job = bench.park(64)?;
    let eu_stack = Trial("xargs -n1 -P2 eu-stack -s -i -p < pids".into(), "parked.c:8");
    let [small, eu_stack, floor_time] = bench.seconds(RUNS, [own(&job), eu_stack, floor()])?;
    let [gdb] = bench.seconds(
        1,
        [Trial("xargs -n1 -P2 gdb -nx -batch -ex 'thread apply all bt' -p < pids".into(), "parked.c:8")],
    )?;
    row("stacks, 64 ranks", "s", small, "eu-stack", eu_stack, eu_stack / small, Target::AtLeast(20.0));
    row("stacks, 64 ranks", "s", small, "gdb", gdb, gdb / small, Target::AtLeast(40.0));
    row("stacks, 64 ranks", "s", small, "the kernel's floor", floor_time, small / floor_time, Target::None);
    drop(job);
    let job = bench.park(256)?;
    let [large] = bench.seconds(RUNS, [own(&job)])?;
    row("stacks, 256 ranks", "s", large, "pardb on 64", small, large / small, Target::AtMost(4.0));
    Ok(())
}

fn session(bench: &Bench) -> Result<()> {
    let (list, launcher) =
        (["break work", "run", "bt", "next 10", "print a", "continue"], Mpi::OpenMpi4.launcher() + " -n 32");
    let [batch, json, prompt] = interfaces(&list, &format!("{launcher} ./ring"), "result");
    let [batch, json, prompt, plain] =
        bench.seconds(RUNS, [batch, json, prompt, Trial(format!("{launcher} ./ring"), "result")])?;
    let [gdb] = bench
        .seconds(1, [Trial(format!("{launcher} gdb -nx -batch{} ./ring", commands(&list)), "result")])?;
    for (interface, own) in [("batch", batch), ("JSON", json), ("stdin", prompt)] {
        row(
            &format!("session, 32 ranks, {interface}"),
            "s",
            own,
            "the plain run",
            plain,
            own / plain,
            Target::AtMost(1.3),
        );
    }
    row("session, 32 ranks, batch", "s", batch, "gdb", gdb, gdb / batch, Target::None);
    let mdb = session_of_mdb(bench, &list)?;
    row("session, 32 ranks, batch", "s", batch, "mdb", mdb, mdb / batch, Target::AtLeast(2.0));
    Ok(())
}

fn session_of_mdb(bench: &Bench, list: &[&str]) -> Result<f64> {
    // It has started the ranks by the time that it takes commands.
    let script = list.iter().map(|line| format!("command {}\n", line.replace("run", "continue")));
    std::fs::write(bench.folder.path().join("session.mdb"), String::from_iter(script) + "quit\n")?;
    let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let (tools, place) = (crate::setup::mdb()?, format!("-h 127.0.0.1 -p {port}"));
    let line = format!(
        "export HOME=$PWD PATH={}:$PATH
        mdb launch {place} --mpi-command {} -n 32 -t ./ring > mdb.log 2>&1 &
        until ss -Hltn sport = {port} | grep -q .; do kill -0 $! || exit; sleep 0.05; done
        mdb attach {place} --connection-attempts 600 -x session.mdb; wait",
        tools.display(),
        Mpi::OpenMpi4.launcher()
    );
    bench.seconds(1, [Trial(line, "result")]).map(|[time]| time)
}

fn cold_start(bench: &Bench) -> Result<()> {
    let (list, line) = (["break builtin_print", "run", "bt"], "python3.11d -S -c 'print(1)'");
    let gdb = |extra: &[&str]| {
        format!("gdb -nx -batch -iex 'set auto-load off'{}{} --args {line}", commands(&list), commands(extra))
    };
    let [batch, json, prompt] = interfaces(&list, line, "pymain_run_python");
    let [batch, json, prompt, peer] =
        bench.seconds(3 * RUNS, [batch, json, prompt, Trial(gdb(&[]), "pymain_run_python")])?;
    for (interface, own) in [("batch", batch), ("JSON", json), ("stdin", prompt)] {
        row(&format!("cold start, {interface}"), "s", own, "gdb", peer, peer / own, Target::AtLeast(4.0));
    }
    let own = bench.megabytes(format!(
        "pardb --nx --batch{}{} {line}",
        commands(&list),
        commands(&[MEMORY_PROBE])
    ))?;
    let peer = bench.megabytes(gdb(&[MEMORY_PROBE]))?;
    row("cold start, memory", "MB", own, "gdb", peer, own / peer, Target::AtMost(0.5));
    Ok(())
}

fn condition(bench: &Bench) -> Result<()> {
    const HITS: [u32; 2] = [200_000_000, 10_000];
    let trial = |debugger: &str, hits: u32| {
        let list = [&format!("break hot.c:7 if i == {}", hits - 1), "run"];
        Trial(format!("{debugger}{} --args ./hot {hits}", commands(&list)), "total += i")
    };
    let ([many, few], pardb, gdb) =
        (HITS, "pardb --nx --batch", &format!("{} -nx -batch", xtask::offload::gdb().display()));
    let (trapped, floor) = (
        format!("{pardb} -ex 'set breakpoint condition-evaluation host'"),
        format!("./floor traps {few}; echo done"),
    );
    let times = bench.seconds(
        3,
        [
            trial(pardb, many),
            trial(pardb, 1),
            trial(gdb, few),
            trial(gdb, 1),
            Trial(floor, "done"),
            trial(&trapped, few),
        ],
    )?;
    // The time to start is taken off, which is in gdb's favour.
    let (own, peer, floor) = (
        f64::from(many) / (times[0] - times[1]),
        f64::from(few) / (times[2] - times[3]),
        f64::from(few) / times[4],
    );
    row("condition", "hits/s", own, "gdb 18", peer, own / peer, Target::AtLeast(1000.0));
    let trapped = f64::from(few) / (times[5] - times[1]);
    row("condition, by traps", "hits/s", trapped, "bare traps", floor, trapped / floor, Target::None);
    Ok(())
}

fn memory(bench: &Bench) -> Result<()> {
    const LIMIT: f64 = 150.0;
    let list = commands(&["break work", "run", "thread apply all bt", MEMORY_PROBE, "continue"]);
    let own =
        bench.megabytes(format!("pardb --nx --batch{list} {} -n 64 ./ring", Mpi::OpenMpi4.launcher()))?;
    row("memory, 64 ranks", "MB", own, "the limit", LIMIT, own / LIMIT, Target::AtMost(1.0));
    Ok(())
}

fn hpc_challenge(bench: &Bench) -> Result<()> {
    std::fs::copy(xtask::hpcc().join("_hpccinf.txt"), bench.folder.path().join("hpccinf.txt"))?;
    let trial = |before: &str| {
        let job = format!("{} -n 4 {}", Mpi::OpenMpi4.launcher(), xtask::hpcc().join("hpcc").display());
        Trial(format!("rm -f hpccoutf.txt; {before} {job} && cat hpccoutf.txt"), "Success=1")
    };
    let [own, plain] = bench.seconds(3 * RUNS, [trial("pardb run"), trial("")])?;
    row("run, HPC Challenge", "s", own, "the plain run", plain, own / plain, Target::AtMost(1.02));
    Ok(())
}

fn latency(bench: &Bench) -> Result<()> {
    let trials = ["pardb run", ""]
        .map(|before| Trial(format!("{before} {} -n 2 ./pingpong", Mpi::OpenMpi4.launcher()), "latency"));
    let [own, plain] = bench
        .medians(5 * RUNS, trials, |output, _| Ok(output.trim().trim_start_matches("latency ").parse()?))?;
    row("run, ping-pong", "ns", own, "the plain run", plain, own / plain, Target::AtMost(1.05));
    Ok(())
}

fn measure_overhead(bench: &Bench) -> Result<()> {
    for mode in ["timer", "faults", "threads", "dlopen"] {
        let trials = ["pardb run", ""].map(|prefix| Trial(format!("{prefix} ./overhead {mode}"), "finished"));
        let [monitored, plain] = bench.seconds(3 * RUNS, trials)?;
        let ratio = monitored / plain;
        row(&format!("run, {mode}"), "s", monitored, "the plain run", plain, ratio, Target::AtMost(1.05));
    }
    Ok(())
}

fn cores(bench: &Bench) -> Result<()> {
    let job = bench.park(64)?;
    bench.output(&Trial(format!("pardb attach --nx --batch -ex gcore {}", job.0.id()), "saved"))?;
    drop(job);
    let own = |options: &str| {
        Trial(
            format!("pardb core --nx --batch {options} -ex 'thread apply all bt' ./parked core.*"),
            "parked.c",
        )
    };
    let [batch, json] = bench.seconds(RUNS, [own(""), own("--json")])?;
    let [gdb] = bench.seconds(
        1,
        [Trial(
            "ls core.* | xargs -n1 -P2 gdb -nx -batch -ex 'thread apply all bt' ./parked".into(),
            "parked.c:8",
        )],
    )?;
    for (interface, own) in [("batch", batch), ("JSON", json)] {
        row(
            &format!("stacks, 64 cores, {interface}"),
            "s",
            own,
            "gdb",
            gdb,
            gdb / own,
            Target::AtLeast(20.0),
        );
    }
    Ok(())
}
