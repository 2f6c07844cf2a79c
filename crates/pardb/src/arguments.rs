//! The command line. Options end where the launcher line begins, so that it needs no quoting.

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};
use job::Selector;
use protocol::{GpuChoice, ProcessChoice};
use ranks::RankSet;
use session::Wanted;

pub const MODES: [&str; 8] = ["attach", "stacks", "why", "run", "core", "doctor", "connect", "dap"];

/// GDB spells these with one dash.
const GDB_SPELLINGS: [&str; 6] = ["-ex", "-batch", "-nx", "-args", "-quiet", "-help"];

#[derive(Parser)]
#[command(
    name = "pardb",
    version,
    about = "Debug a whole MPI job from one prompt.",
    override_usage = "pardb [OPTIONS] mpirun -n 4 ./app ARGS   launch a job; any launcher line works\n       \
                      pardb [OPTIONS] ./app ARGS               launch one process\n       \
                      pardb attach [OPTIONS] JOB               stop a running job; leaving lets it go\n       \
                      pardb stacks [OPTIONS] JOB               print a running job's stacks\n       \
                      pardb why [OPTIONS] JOB                  say what a running job is waiting for\n       \
                      pardb run [OPTIONS] mpirun -n 4 ./app    run unattended; explain a crash or a hang\n       \
                      pardb core [OPTIONS] ./app CORE...       open core files as one job\n       \
                      pardb connect [OPTIONS] STUB...          debug through remote stubs, one rank each\n       \
        pardb dap                                serve an editor, by the Debug Adapter Protocol\n       \
        pardb doctor mpirun -n 4 ./app           check the launcher, MPI, lines and sources",
    after_help = "JOB is the pid of the launcher or of any rank, several pids, --name NAME, or --job ID.\nSTUB is HOST:PORT, unix:PATH, '| COMMAND', or ssh:HOST, where pardb starts gdbserver.\nAt the prompt, `help` lists the commands."
)]
struct Flags {
    /// Run this command first; repeatable, and also spelled -ex
    #[arg(long = "ex", alias = "eval-command", value_name = "COMMAND", allow_hyphen_values = true)]
    commands: Vec<String>,
    /// Run the commands of this file first; repeatable
    #[arg(short = 'x', long = "command", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Leave after those commands: a launched job is ended, an attached one runs on
    #[arg(long)]
    batch: bool,
    /// Write one JSON object a line, and nothing else
    #[arg(long)]
    json: bool,
    /// Show the source, ranks, stacks and locals on the whole screen
    #[arg(long, conflicts_with_all = ["batch", "json", "report"])]
    tui: bool,
    /// Debug only these ranks, as in 0-3,7; the others run untraced
    #[arg(long, value_name = "SET")]
    ranks: Option<RankSet>,
    /// The ranks' program, where the line leaves that unclear; with `connect`, your copy of it
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
    /// Interrupt the job after so long, or with `run` end it, and exit with status 124
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Write a page about a crash or a hang, with a drawing of who waits for whom
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// With `run`, keep a failed job stopped for so long, to be attached to
    #[arg(long, value_name = "MINUTES", value_parser = minutes)]
    hold: Option<Duration>,
    /// With `run`, save cores of a failed job's culprits, and of one rank at each other place
    #[arg(long)]
    cores: bool,
    /// With `run`, have kernels compiled with lines and without optimisation, as at the prompt
    #[arg(long)]
    debug_kernels: bool,
    /// Do not preload the recorder of MPI calls; deadlocks are then not proved
    #[arg(long)]
    no_recorder: bool,
    /// With stubs, a copy of their machine's root folder; by default files come through the stub
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
    /// Catch the processes that --name matches as they appear there, as in ssh:card0; repeatable
    #[arg(long = "card", value_name = "STUB", requires = "name")]
    cards: Vec<String>,
    /// Hand the ranks to cuda-gdb, rocgdb or gdb-oneapi, which can stop a GPU
    #[arg(long)]
    gpu: bool,
    /// As --gpu, for these ranks only
    #[arg(long, value_name = "SET")]
    gpu_ranks: Option<RankSet>,
    /// As --gpu, with this debugger
    #[arg(long, value_name = "PROGRAM")]
    gpu_debugger: Option<String>,
    /// Find the job by the name of its program; with stubs, it may have * and ?
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// Find the job by its number in Slurm, perhaps with a step's, as in 1234.0
    #[arg(long, value_name = "ID")]
    job: Option<String>,
    /// The nodes of a running job, where pardb cannot find them out; they are reached through ssh
    #[arg(long, value_name = "A,B[1-4]")]
    hosts: Vec<String>,
    /// Where other nodes reach this machine; by default they try all of its addresses
    #[arg(long, value_name = "HOST[:PORT]", value_parser = address)]
    address: Option<SocketAddr>,
    /// Attach to the job of this process, as in GDB
    #[arg(short, long, value_name = "PID")]
    pid: Vec<u32>,
    /// With `stacks`, show the frames and threads of the MPI library too
    #[arg(long)]
    all: bool,
    /// Append pardb's own log, from all nodes, to this file; PARDB_LOG sets its level
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Do not read ~/.config/pardb/init
    #[arg(long = "nx")]
    no_init: bool,
    /// Write the script that completes pardb's options in this shell
    #[arg(long, value_name = "SHELL", exclusive = true)]
    completions: Option<clap_complete::Shell>,
    /// Write the man page
    #[arg(long, exclusive = true)]
    man: bool,
    /// Accepted for GDB's sake
    #[arg(short, long, alias = "args", hide = true, action = clap::ArgAction::Count)]
    quiet: u8,
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse().ok().context("give a plain number, without a unit")?)?)
}

fn address(text: &str) -> Result<SocketAddr> {
    let plain = text.parse::<IpAddr>().map(|host| vec![SocketAddr::new(host, 0)].into_iter());
    let found = plain
        .or_else(|_| if text.contains(':') { text.to_socket_addrs() } else { (text, 0).to_socket_addrs() })?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| anyhow::anyhow!("it has no address"))
}

fn minutes(text: &str) -> Result<Duration> {
    const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
    Ok(seconds(text)?.saturating_mul(60).min(LONGEST))
}

pub enum Mode {
    Launch(Vec<OsString>),
    Run(Vec<OsString>),
    Why(Wanted),
    Doctor(Vec<OsString>),
    Core(PathBuf, Vec<PathBuf>),
    Attach(Wanted),
    Stacks(Wanted),
    Connect(Vec<String>, ProcessChoice),
    /// Commands will say what to debug.
    Prompt,
    Dap,
    Completions(clap_complete::Shell),
    Manual,
}

/// For a program that cannot be found.
pub fn similar_mode(word: &OsString) -> Option<&'static str> {
    MODES.into_iter().find(|mode| strsim::osa_distance(mode, &word.to_string_lossy()) == 1)
}

pub fn options() -> clap::Command {
    Flags::command()
}

impl Mode {
    pub fn is_unattended(&self) -> bool {
        matches!(self, Self::Run(_) | Self::Stacks(_) | Self::Why(_))
    }
}

pub enum Script {
    Command(String),
    File(PathBuf),
}

pub struct Arguments {
    pub mode: Mode,
    /// In the order of the command line.
    pub scripts: Vec<Script>,
    pub batch: bool,
    pub json: bool,
    pub tui: bool,
    pub ranks: RankSet,
    pub program: Option<PathBuf>,
    pub timeout: Option<Duration>,
    pub all: bool,
    pub report: Option<PathBuf>,
    pub hold: Option<Duration>,
    pub cores: bool,
    pub debug_kernels: bool,
    pub no_recorder: bool,
    pub no_init: bool,
    pub log: Option<PathBuf>,
    pub address: Option<SocketAddr>,
    pub sysroot: Option<PathBuf>,
    /// The stubs, and the name of the processes to catch.
    pub cards: Option<(Vec<String>, String)>,
    pub gpu: Option<GpuChoice>,
}

/// A command line that starts no session: a mistake, or a request for help.
pub struct Refusal {
    error: clap::Error,
    json: bool,
}

impl Refusal {
    pub fn message(&self) -> String {
        self.error
            .render()
            .to_string()
            .lines()
            .next()
            .unwrap_or_default()
            .trim_start_matches("error: ")
            .into()
    }

    /// Gives the exit status.
    pub fn show(self) -> Result<u8> {
        if self.json && self.error.use_stderr() {
            println!(
                "{}\n{}",
                crate::render::JSON_START,
                serde_json::json!({"kind": "error", "message": self.message()})
            );
        } else {
            self.error.print()?;
        }
        Ok(if self.error.use_stderr() { crate::FAILURE } else { 0 })
    }
}

/// Sorts words into pardb's options, its mode, and the launcher line or pids.
fn split(words: &[OsString]) -> (Vec<OsString>, Option<String>, Vec<OsString>) {
    let command = Flags::command();
    let takes_value = |word: &str| {
        command.get_arguments().filter(|option| option.get_action().takes_values()).any(|option| {
            let mut longs = option.get_long().into_iter().chain(option.get_all_aliases().unwrap_or_default());
            longs.any(|long| word.strip_prefix("--") == Some(long))
                || option.get_short().is_some_and(|short| word == format!("-{short}"))
        })
    };
    let (mut options, mut mode, mut rest) = (vec![OsString::from("pardb")], None, Vec::new());
    let mut words = words.iter().cloned();
    while let Some(word) = words.next() {
        let text = word.to_string_lossy();
        let text = if GDB_SPELLINGS.iter().any(|name| text.split('=').next() == Some(name)) {
            format!("-{text}")
        } else {
            text.into()
        };
        match text.as_str() {
            "--" => rest.extend(words.by_ref()),
            option if option.starts_with('-') => {
                options.push(option.into());
                options.extend(takes_value(option).then(|| words.next()).flatten());
            }
            _ if matches!(mode.as_deref(), Some("run" | "doctor")) => {
                rest.extend([word].into_iter().chain(words.by_ref()))
            }
            _ if mode.is_some() => rest.push(word),
            "help" => options.push("--help".into()),
            own if MODES.contains(&own) => mode = Some(text),
            _ => rest.extend([word].into_iter().chain(words.by_ref())),
        }
    }
    (options, mode, rest)
}

impl Arguments {
    pub fn read(words: &[OsString]) -> Result<Self, Refusal> {
        let (options, mode, rest) = split(words);
        let json = options.iter().any(|option| option == "--json");
        let matches = Flags::command().try_get_matches_from(options);
        matches
            .and_then(|matches| Self::from_parts(&matches, mode.as_deref(), rest))
            .map_err(|error| Refusal { error, json })
    }

    fn from_parts(
        matches: &ArgMatches,
        mode: Option<&str>,
        rest: Vec<OsString>,
    ) -> Result<Self, clap::Error> {
        let flags = Flags::from_arg_matches(matches)?;
        let refuse = |message: String| Flags::command().error(ErrorKind::InvalidValue, message);
        let selector = |words: &[OsString]| {
            let pid = |word: &OsString| {
                let pid = word.to_str().and_then(|word| word.parse().ok());
                pid.ok_or_else(|| {
                    refuse(format!("`{0}` is not a pid; to go by name, write --name {0}", word.display()))
                })
            };
            let pids: Vec<_> =
                flags.pid.iter().copied().map(Ok).chain(words.iter().map(pid)).collect::<Result<_, _>>()?;
            let selector = match (flags.name.clone(), flags.job.clone(), pids.is_empty()) {
                (Some(name), None, true) => Selector::Name(name),
                (None, Some(id), true) => Selector::Slurm(id),
                (None, None, false) => Selector::Pids(pids),
                _ => return Err(refuse("give either a pid or --name NAME or --job ID".into())),
            };
            let hosts =
                job::expand_hosts(&flags.hosts.join(",")).map_err(|error| refuse(error.to_string()))?;
            Ok(Wanted { selector, hosts })
        };
        let mode = match mode {
            _ if flags.man => Mode::Manual,
            _ if flags.completions.is_some() => flags.completions.map_or(Mode::Prompt, Mode::Completions),
            Some("stacks") => Mode::Stacks(selector(&rest)?),
            Some("attach") => Mode::Attach(selector(&rest)?),
            Some("why") => Mode::Why(selector(&rest)?),
            Some(word @ ("run" | "doctor")) if rest.is_empty() => {
                return Err(refuse(format!(
                    "`pardb {word}` needs a launcher line, such as `mpirun -n 4 ./app`"
                )));
            }
            Some("doctor") => Mode::Doctor(rest),
            Some("run") => Mode::Run(rest),
            Some("core") => match &rest[..] {
                [program, cores @ ..] if !cores.is_empty() => {
                    Mode::Core(program.into(), cores.iter().map(PathBuf::from).collect())
                }
                _ => return Err(refuse("`pardb core` needs the program, and then its core files".into())),
            },
            Some("connect") if rest.is_empty() => {
                return Err(refuse("`pardb connect` needs a stub, such as ssh:HOST or HOST:PORT".into()));
            }
            Some("connect") => {
                let process = flags.name.clone().map(ProcessChoice::Name).or(flags
                    .pid
                    .first()
                    .copied()
                    .map(ProcessChoice::Pid));
                Mode::Connect(
                    rest.iter().map(|word| word.to_string_lossy().into()).collect(),
                    process.unwrap_or(ProcessChoice::Present),
                )
            }
            Some(_) => Mode::Dap,
            // GDB takes the program beside the pid, and pardb finds it by itself.
            None if !flags.pid.is_empty()
                || (flags.name.is_some() || flags.job.is_some()) && rest.is_empty() =>
            {
                Mode::Attach(selector(&[])?)
            }
            None if rest.is_empty()
                && (!flags.batch || !flags.commands.is_empty() || !flags.files.is_empty()) =>
            {
                Mode::Prompt
            }
            None if rest.is_empty() => {
                return Err(refuse("name a program, or a launcher line such as `mpirun -n 4 ./app`".into()));
            }
            None if flags.name.is_some() && flags.cards.is_empty() => {
                return Err(refuse(
                    "--name finds a running job; --program names the program of a line".into(),
                ));
            }
            None => Mode::Launch(rest),
        };
        if (flags.hold.is_some() || flags.cores) && !matches!(mode, Mode::Run(_)) {
            return Err(refuse("--hold and --cores are for `pardb run`".into()));
        }
        if (flags.job.is_some() || !flags.hosts.is_empty())
            && !matches!(mode, Mode::Attach(_) | Mode::Stacks(_) | Mode::Why(_))
        {
            return Err(refuse(
                "--job and --hosts find a running job; a launcher takes its nodes from its own options"
                    .into(),
            ));
        }
        if !flags.cards.is_empty() && !matches!(mode, Mode::Launch(_) | Mode::Run(_)) {
            return Err(refuse("--card goes with a program to launch; for processes that run already, there is `pardb connect`".into()));
        }
        if flags.tui
            && !matches!(
                mode,
                Mode::Launch(_) | Mode::Attach(_) | Mode::Core(..) | Mode::Connect(..) | Mode::Prompt
            )
        {
            return Err(refuse("--tui is for the modes that have a prompt".into()));
        }
        let cards =
            flags.name.clone().filter(|_| !flags.cards.is_empty()).map(|name| (flags.cards.clone(), name));
        let gpu =
            (flags.gpu || flags.gpu_ranks.is_some() || flags.gpu_debugger.is_some()).then(|| GpuChoice {
                ranks: flags.gpu_ranks.clone().unwrap_or_else(RankSet::all),
                debugger: flags.gpu_debugger.clone(),
            });
        let places = |id| matches.indices_of(id).into_iter().flatten();
        let commands = places("commands").zip(flags.commands.into_iter().map(Script::Command));
        let mut scripts: Vec<_> =
            commands.chain(places("files").zip(flags.files.into_iter().map(Script::File))).collect();
        scripts.sort_by_key(|script| script.0);
        Ok(Self {
            mode,
            scripts: scripts.into_iter().map(|script| script.1).collect(),
            ranks: flags.ranks.unwrap_or_else(RankSet::all),
            batch: flags.batch,
            json: flags.json,
            tui: flags.tui,
            program: flags.program,
            timeout: flags.timeout,
            all: flags.all,
            no_init: flags.no_init,
            log: flags.log,
            report: flags.report,
            hold: flags.hold,
            cores: flags.cores,
            debug_kernels: flags.debug_kernels,
            no_recorder: flags.no_recorder,
            address: flags.address,
            sysroot: flags.sysroot,
            cards,
            gpu,
        })
    }
}
