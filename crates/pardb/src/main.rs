//! The `pardb` executable: the front end, and by a hidden first argument the agent or a starter.

mod arguments;
mod console;
mod dap;
mod editor;
mod input;
mod manual;
mod render;
mod signals;
mod tui;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::rc::Rc;

use anyhow::Result;
use logging::LogError;
use protocol::LogSettings;
use session::{Options, Session, Supervision};

use crate::arguments::{Arguments, Mode, Script};
use crate::console::Screen;
use crate::input::{Input, Typed};
use crate::render::Page;

/// The exit status when pardb itself fails.
const FAILURE: u8 = 125;

fn main() -> ExitCode {
    let words: Vec<OsString> = std::env::args_os().skip(1).collect();
    let (outcome, failure) = match words.first().and_then(|word| word.to_str()) {
        Some(agent::AGENT_WORD) => {
            (agent::serve(words.get(1).and_then(|word| word.to_str()?.parse().ok())).map(|()| 0), FAILURE)
        }
        Some(agent::NODE_WORD) => (agent::serve_node(&words[1..]).map(|()| 0), FAILURE),
        Some(agent::VERSION_WORD) => {
            println!("{}", protocol::link::GREETING);
            return ExitCode::SUCCESS;
        }
        // A shell gives this status for a command that it cannot run.
        Some(agent::STARTER_WORD) => (agent::start(&words[1..]).map(|never| match never {}), 127),
        Some(word) if word.as_bytes() == agent::LAUNCH_ARGUMENT.to_bytes() => {
            (agent::run_launcher(&words[1..]).map(|never| match never {}), 127)
        }
        _ => (front_end(&words), FAILURE),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        eprintln!("pardb: {}", render::harmless(&format!("{error:#}")));
        failure
    }))
}

/// A file in the folder that `variable` names, which is `~/fallback` if that is not set.
fn user_file(variable: &str, fallback: &str, name: &str) -> Option<PathBuf> {
    let chosen = std::env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from);
    Some(chosen.or_else(|| Some(std::env::home_dir()?.join(fallback)))?.join("pardb").join(name))
}

fn front_end(words: &[OsString]) -> Result<u8> {
    let arguments = match Arguments::read(words) {
        Ok(arguments) => arguments,
        Err(refusal) => return refusal.show(),
    };
    start_log(&arguments)?;
    match arguments.mode {
        Mode::Dap => return dap::serve(),
        Mode::Completions(shell) => {
            return manual::write_completions(shell, arguments::options()).map(|()| 0);
        }
        Mode::Manual => return manual::write_page(arguments::options()).map(|()| 0),
        _ if arguments.tui => return tui::run(&arguments),
        _ => {}
    }
    let is_supervising = matches!(arguments.mode, Mode::Run(_));
    let reads_commands =
        !arguments.batch && !arguments.mode.is_unattended() && !matches!(arguments.mode, Mode::Doctor(_));
    let input = Rc::new(match () {
        () if !reads_commands => Input::none(),
        () if std::io::stdin().is_terminal() && !arguments.json => {
            Input::terminal(user_file("XDG_STATE_HOME", ".local/state", "history"))?
        }
        () => Input::lines(),
    });
    let mut options = options(&arguments, signals::listen(is_supervising)?, reads_commands)?;
    // The agent's own standard output is its link, so it gets this one under another number.
    let output = is_supervising.then(|| rustix::io::dup(rustix::stdio::stdout())).transpose()?;
    options.agent.args(output.as_ref().map(|output| output.as_raw_fd().to_string()));
    let page = arguments.report.as_deref().map(Page::new).transpose()?;
    let mut session =
        Session::new(Box::new(Screen::new(arguments.json, input.clone(), is_supervising, page)), options)?;
    drop(output);
    match begin(&mut session, &arguments) {
        Err(error) => session.fail(&error),
        Ok(()) if reads_commands => converse(&mut session, &input),
        Ok(()) => {}
    }
    let job_signal = session.get_job_signal();
    let status = session.finish();
    if let Some(signal) = job_signal.filter(|&signal| protocol::Ending::Killed(signal).status() == status) {
        signals::die_of(signal)?;
    }
    Ok(status as u8)
}

/// Returns nothing if neither `--log` nor `PARDB_LOG` asks for a log.
fn get_log_settings(arguments: &Arguments) -> Option<LogSettings> {
    let filter = std::env::var("PARDB_LOG").ok().filter(|filter| !filter.is_empty());
    let filter = filter.or_else(|| arguments.log.as_ref().map(|_| logging::DEFAULT_FILTER.into()))?;
    Some(LogSettings { filter, file: arguments.log.clone() })
}

fn start_log(arguments: &Arguments) -> Result<()> {
    logging::report_panics(match arguments.mode {
        Mode::Run(_) => || "if that ends pardb, the job runs on undebugged",
        _ => || "if that ends pardb, an attached job runs on, and a launched one is ended",
    });
    let Some(settings) = get_log_settings(arguments) else { return Ok(()) };
    let source = format!("front-end[{}]", std::process::id());
    logging::start_log(&settings.filter, source, logging::open_log(settings.file.as_deref())?)?;
    tracing::info!(version = protocol::link::GREETING, "pardb has started");
    Ok(())
}

fn options(
    arguments: &Arguments,
    interrupts: crossbeam_channel::Receiver<protocol::Signal>,
    reads_commands: bool,
) -> Result<Options> {
    let mut agent = Command::new(std::env::current_exe()?);
    agent.arg(agent::AGENT_WORD);
    agent::restore_inherited_signals(&mut agent);
    Ok(Options {
        agent,
        ranks: arguments.ranks.clone(),
        timeout: arguments.timeout,
        job_inherits_input: !reads_commands,
        interrupts,
        passes_signals: matches!(arguments.mode, Mode::Run(_)),
        is_unattended: arguments.mode.is_unattended(),
        records: !arguments.no_recorder,
        debugs_kernels: arguments.debug_kernels || !matches!(arguments.mode, Mode::Run(_)),
        writes_page: arguments.report.is_some(),
        address: arguments.address,
        gpu: arguments.gpu.clone(),
        log: get_log_settings(arguments),
    })
}

/// Does what the command line asks for. An error here leaves nothing to give commands to.
fn begin(session: &mut Session, arguments: &Arguments) -> Result<()> {
    session.choose_files(None, arguments.sysroot.as_deref())?;
    arguments.cards.clone().into_iter().for_each(|(stubs, name)| session.watch_cards(stubs, name));
    match &arguments.mode {
        Mode::Connect(..) => session.choose_files(arguments.program.as_deref(), None)?,
        Mode::Prompt => session.introduce(),
        Mode::Stacks(wanted) => return session.snapshot(wanted, !arguments.all),
        Mode::Why(wanted) => return session.why(wanted),
        Mode::Launch(line) | Mode::Run(line) | Mode::Doctor(line) => {
            let hinted = |error| match line.first().and_then(arguments::similar_mode) {
                Some(mode) => anyhow::anyhow!("{error:#}; did you mean `pardb {mode}`?"),
                None => error,
            };
            session.load(line, arguments.program.clone()).map_err(hinted)?
        }
        Mode::Attach(_) | Mode::Core(..) | Mode::Dap | Mode::Completions(_) | Mode::Manual => {}
    }
    let init =
        user_file("XDG_CONFIG_HOME", ".config", "init").filter(|path| !arguments.no_init && path.exists());
    // The breakpoints that somebody keeps for the prompt have no place in an unattended job.
    let init = init.filter(|_| !matches!(arguments.mode, Mode::Run(_)));
    let run = |session: &mut Session, script: &Script| match script {
        _ if session.wants_to_quit() => {}
        Script::Command(line) => session.execute(line),
        Script::File(path) => session.execute_file(path).unwrap_or_else(|error| session.fail(&error)),
    };
    init.map(Script::File).inspect(|init| run(session, init));
    match &arguments.mode {
        Mode::Attach(wanted) => session.attach(wanted)?,
        Mode::Core(program, cores) => session.open_cores(program, cores)?,
        Mode::Connect(stubs, process) => session.connect(stubs.clone(), process.clone())?,
        _ => {}
    }
    arguments.scripts.iter().for_each(|script| run(session, script));
    if matches!(arguments.mode, Mode::Doctor(_)) {
        return session.doctor();
    }
    // A job whose set-up has failed should not use up its time.
    if matches!(arguments.mode, Mode::Run(_)) && !session.has_failed() {
        session.supervise(Supervision {
            hold: arguments.hold,
            saves_cores: arguments.cores,
            inherits_output: !arguments.json,
            suspend: agent::suspend_process,
        })?;
    }
    Ok(())
}

fn converse(session: &mut Session, input: &Input) {
    while !session.wants_to_quit() {
        let typed = match session.idle(&input.typed) {
            Some(Typed::Tab { line, answer }) => {
                answer.send(session.complete(&line)).log_error("return completions");
                continue;
            }
            typed => typed,
        };
        input.note_answered();
        match typed {
            // What was pasted comes as one text.
            Some(Typed::Line(text)) if text.trim().contains('\n') => text.lines().for_each(|line| {
                if !session.wants_to_quit() {
                    session.execute(line);
                }
            }),
            Some(Typed::Line(line)) => session.execute_typed(&line),
            Some(Typed::CtrlC) => session.interrupt_all(),
            Some(Typed::CtrlD) => session.execute("quit"),
            Some(Typed::Tab { .. }) | None => return,
        }
    }
}
