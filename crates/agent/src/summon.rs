//! Starts agents on the nodes of a running job, through ssh or Slurm. A node that lacks this pardb is sent it.
//!
//! The secret goes through standard input, and each node answers with one line.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use crossbeam_channel::{Sender, unbounded};
use logging::LogError;
use protocol::{Answer, Event, Summons, link};
use ranks::Groups;
use rustix::process::Rlimit;

use crate::agent::Agent;
use crate::arrivals::accept_starters;
use crate::listener::LocalListener;
use crate::node::NODE_WORD;
use crate::reach::PARCEL_VARIABLE;

/// With this argument, pardb writes its greeting.
pub const VERSION_WORD: &str = "__version";
pub const FROM_SRUN: &str = "srun";

/// How many ssh commands run at once.
const PARALLEL: usize = 24;
/// How long the remaining nodes are waited for after the last answer.
const PATIENCE: Duration = Duration::from_secs(20);

const MARK: &str = "pardb-node";
const LINKED: &str = "linked";
const MISSING: &str = "missing";

/// Tells whoever has summoned this agent how it went, and lets ssh end.
pub fn report(outcome: Result<()>) -> Result<()> {
    let said = outcome.map_or_else(|error| format!("{error:#}"), |()| LINKED.into());
    println!("{MARK} {} {said}", std::env::var("SLURMD_NODENAME").unwrap_or_default());
    let nowhere = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&nowhere)?;
    rustix::stdio::dup2_stdout(&nowhere)?;
    Ok(rustix::stdio::dup2_stderr(&nowhere)?)
}

#[derive(Clone)]
struct Errand {
    slurm_job: Option<String>,
    word: String,
    parcel: String,
    open_files: Rlimit,
    /// Each host, with why it has no agent.
    results: Sender<(String, Option<String>)>,
}

impl Errand {
    /// One line for `sh`, with no `!` or backslash, which a login shell may read in its own way.
    fn script(&self, sends: bool) -> Result<Vec<String>> {
        let origin = if self.slurm_job.is_some() { FROM_SRUN } else { "ssh" };
        let run = format!(r#"{NODE_WORD} "$3" {origin}"#);
        let body = match sends {
            // The copy has no name by the time that it runs, so none is left.
            true => format!(
                r#"f=$(mktemp) && cat >"$f" && chmod 700 "$f" && exec 9<"$f"; rm -f "$f"; exec /proc/self/fd/9 {run}"#
            ),
            false => format!(
                r#"[ "$("$1" {VERSION_WORD} 2>/dev/null)" = "$2" ] && exec "$1" {run}; echo "{MARK} $SLURMD_NODENAME {MISSING}""#
            ),
        };
        let script = format!("read -r {PARCEL_VARIABLE}; export {PARCEL_VARIABLE}; {body}");
        let own = std::env::current_exe()?.to_string_lossy().into_owned();
        Ok(["/bin/sh", "-c", &script, "sh", &own, link::GREETING, &self.word].map(str::to_owned).into())
    }

    fn command(&self, hosts: &[String], sends: bool) -> Result<Command> {
        let Some(job) = &self.slurm_job else {
            let mut ssh = Command::new("ssh");
            ssh.args("-x -T -o BatchMode=yes -o ConnectTimeout=8 --".split(' '));
            ssh.arg(&hosts[0]).arg(shell_words::join(self.script(sends)?));
            return Ok(ssh);
        };
        let mut srun = job::slurm::command("srun");
        let options = "--overlap --ntasks-per-node=1 --mem=0 --gres=none --mpi=none --cpu-bind=none --chdir=/ \
                       --job-name=pardb --quiet --no-kill --kill-on-bad-exit=0 --wait=0";
        srun.args(options.split_whitespace()).arg(format!("--jobid={job}"));
        srun.args(["nodes", "ntasks"].map(|name| format!("--{name}={}", hosts.len())));
        srun.arg(format!("--nodelist={}", hosts.join(","))).args(self.script(sends)?);
        Ok(srun)
    }

    /// Takes each host out of `hosts` as it answers, but for those that lack pardb. It gives what else was said.
    fn attempt(&self, hosts: &mut Vec<String>, missing: &mut Vec<String>, sends: bool) -> Result<String> {
        let (mut command, (reader, writer)) = (self.command(hosts, sends)?, std::io::pipe()?);
        let name = command.get_program().to_owned();
        ensure!(job::find_program(&name, "/".as_ref()).is_some(), "{} is not on PATH", name.display());
        // If srun died with this agent, Slurm would kill the others before they had put the job right.
        crate::system::isolate(&mut command, self.open_files, crate::system::Isolation::OutlivesAgent);
        let mut child = command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
        drop(command);
        let (mut input, parcel) = (child.stdin.take().context("no pipe")?, self.parcel.clone());
        let program = sends.then(|| File::open("/proc/self/exe")).transpose()?;
        std::thread::spawn(move || {
            writeln!(input, "{parcel}")
                .and_then(|()| program.map_or(Ok(0), |mut own| std::io::copy(&mut own, &mut input)))
        });
        let (mut lines, mut other) = (BufReader::new(reader).split(b'\n'), String::new());
        while let Some(Ok(line)) = (!hosts.is_empty()).then(|| lines.next()).flatten() {
            let line = String::from_utf8_lossy(line.trim_ascii_end()).into_owned();
            let Some((name, said)) = line.split_once(MARK).and_then(|own| own.1.get(1..)?.split_once(' '))
            else {
                other = line;
                continue;
            };
            let Some(at) = hosts.iter().position(|host| host == name || self.slurm_job.is_none()) else {
                continue;
            };
            match (hosts.swap_remove(at), said) {
                (host, MISSING) => missing.push(host),
                (host, _) => {
                    self.results.send((host, Some(said.to_owned()).filter(|said| said != LINKED)))?
                }
            }
        }
        // srun stays as long as the agents do, and must not find its output closed.
        std::thread::spawn(move || lines.map_while(Result::ok).count());
        Ok(other)
    }

    fn run(&self, mut hosts: Vec<String>) {
        for sends in [false, true] {
            let mut missing = Vec::new();
            if !hosts.is_empty() {
                let said = self
                    .attempt(&mut hosts, &mut missing, sends)
                    .unwrap_or_else(|error| format!("{error:#}"));
                let why = if sends {
                    format!("it lacks this pardb, and the copy that was sent does not run: {said}")
                } else {
                    said
                };
                hosts.into_iter().for_each(|host| {
                    _ = self
                        .results
                        .send((host, Some(why.trim().into())))
                        .log_error("report a node's failure")
                });
            }
            hosts = missing;
        }
    }
}

impl Agent {
    pub fn summon(&mut self, Summons { hosts, slurm_job, address }: Summons) -> Result<Groups<Answer>> {
        self.dismiss();
        let (reach, (results, arrived)) = (self.open_network(address)?, unbounded());
        self.node_lock =
            Some(accept_starters(LocalListener::bind(&reach.door_name())?, self.mailbox.clone())?);
        let errand = Errand {
            slurm_job,
            word: reach.word(),
            parcel: reach.parcel()?,
            open_files: self.open_files,
            results,
        };
        let (sender, batches) = unbounded();
        // A step waits for all its nodes, so one that hangs should share its step with few.
        let size = if errand.slurm_job.is_some() { hosts.len().div_ceil(PARALLEL).max(1) } else { 1 };
        hosts
            .chunks(size)
            .for_each(|batch| _ = sender.send(batch.to_vec()).log_error("queue nodes to reach"));
        for _ in 0..batches.len().min(PARALLEL) {
            let (errand, batches, mailbox) = (errand.clone(), batches.clone(), self.mailbox.clone());
            std::thread::spawn(move || {
                batches.try_iter().for_each(|batch| (errand.run(batch), mailbox.ring()).0)
            });
        }
        let silent = Some(format!("no answer in {} seconds", PATIENCE.as_secs()));
        let mut outcomes: BTreeMap<_, _> = hosts.into_iter().map(|host| (host, silent.clone())).collect();
        let (mut count, mut last_answer) = (0, Instant::now());
        while count < outcomes.len() && last_answer.elapsed() < PATIENCE && !self.link.is_cancelled() {
            self.link.tell(Event::Progress(Some(format!("starting agents: {count} of {}", outcomes.len()))));
            self.wait();
            for (host, outcome) in arrived.try_iter() {
                outcomes.insert(host, outcome);
                (count, last_answer) = (count + 1, Instant::now());
            }
        }
        batches.try_iter().for_each(drop);
        self.link.tell(Event::Progress(None));
        ensure!(!self.link.is_cancelled(), "interrupted");
        let failure = |(host, why): (String, Option<String>)| {
            Some(Answer::Error(format!("cannot reach {host}: {}", why?).into()))
        };
        Ok(outcomes.into_iter().filter_map(failure).map(|answer| (ranks::RankSet::one(0), answer)).collect())
    }
}
