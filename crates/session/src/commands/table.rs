//! Every command: its names, its help, and what runs it.

use anyhow::{Result, bail};
use protocol::{Access, FrameChoice, NameKind, Resume, StepKind, VariableKind};

use super::Call;
use crate::Session;

pub struct Command {
    /// The full name, then other spellings.
    pub names: &'static [&'static str],
    pub arguments: &'static str,
    /// The first sentence is the summary.
    pub help: &'static str,
    pub run: fn(&mut Session, Call) -> Result<()>,
    pub repeat: Repeat,
    pub completes: Completes,
}

/// What Enter does after the command.
#[derive(Clone, Copy)]
pub enum Repeat {
    Never,
    Same,
    /// The command without its arguments, which goes on from where it left off.
    Onward,
}

#[derive(Clone, Copy)]
pub enum Completes {
    Nothing,
    Names(&'static [NameKind]),
    Commands(&'static [Command]),
    AnyCommand,
    Paths,
}

const LOCATION: Completes = Completes::Names(&[NameKind::Function, NameKind::File]);
const EXPRESSION: Completes = Completes::Names(&[NameKind::Variable]);

const fn command(
    names: &'static [&'static str],
    arguments: &'static str,
    help: &'static str,
    run: fn(&mut Session, Call) -> Result<()>,
) -> Command {
    Command { names, arguments, help, run, repeat: Repeat::Never, completes: Completes::Nothing }
}

impl Command {
    const fn repeats(self, repeat: Repeat) -> Self {
        Self { repeat, ..self }
    }

    const fn completes(self, completes: Completes) -> Self {
        Self { completes, ..self }
    }
}

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    command(&["run", "r"], "[ARGS] [< IN] [> OUT] [&]",
        "Start the job, or start it again. Breakpoints are kept. ARGS replace the program's arguments from now on.",
        Session::run),
    command(&["start"], "[ARGS] [&]", "Run to the start of the program's main function.", Session::start),
    command(&["continue", "c", "cont", "fg"], "[N] [&]",
        "Resume the ranks in focus, and pass the breakpoint that they stand at N - 1 times. With &, the prompt comes back at once.",
        Session::continue_ranks).repeats(Repeat::Same),
    command(&["next", "n"], "[N]",
        "Run to the next source line, over calls. Where the selected frame is not the innermost, it first runs back out to it.",
        |session, call| session.step(call, StepKind::Over)).repeats(Repeat::Same),
    command(&["step", "s"], "[N]", "Run to the next source line, into calls of functions that have lines.",
        |session, call| session.step(call, StepKind::Into)).repeats(Repeat::Same),
    command(&["nexti", "ni"], "[N]", "Run one instruction, over calls.",
        |session, call| session.step(call, StepKind::OverInstruction)).repeats(Repeat::Same),
    command(&["stepi", "si"], "[N]", "Run one instruction.",
        |session, call| session.step(call, StepKind::Instruction)).repeats(Repeat::Same),
    command(&["finish", "fin"], "", "Run until the selected frame returns.",
        |session, call| session.resume_plainly(call, Resume::Finish)).repeats(Repeat::Same),
    command(&["until", "u"], "[LOCATION]",
        "Run to a later line, past the rest of a loop. With a location, run to it in this frame, or until the frame returns.",
        Session::until).repeats(Repeat::Same).completes(LOCATION),
    command(&["advance"], "LOCATION", "Run to a location in any frame, or until the selected frame returns.",
        |session, call| session.run_to(call, true)).completes(LOCATION),
    command(&["interrupt"], "", "Stop the running ranks in focus. Ctrl-C stops all.", Session::interrupt),
    command(&["wait"], "[SECONDS]", "Wait for the running ranks in focus to stop.", Session::wait_command).repeats(Repeat::Same),
    command(&["input"], "[TEXT]", "Send a line to the job's standard input. With no text, end that input.", Session::input),
    command(&["attach"], "PID... | --name NAME | --job ID [--hosts A,B]", "Stop a running job and debug it. Beside another job, its processes become further ranks.", Session::attach_command),
    command(&["target", "tar"], "remote STUB | extended-remote STUB | native",
        "Debug the process behind a stub, as a further rank if there is a job. STUB is HOST:PORT, unix:PATH, ssh:HOST or \
         | COMMAND. After `extended-remote`, `attach` and `run` go through the stub, until `target native`.", Session::target),
    command(&["file"], "[PROGRAM]", "Name the program to run, or your copy of the one behind a stub.", Session::file).completes(Completes::Paths),
    command(&["monitor"], "COMMAND", "Pass a command to a stub that has no process.", Session::monitor),
    command(&["vendor"], "COMMAND", "Pass a command to the GPU debugger of each rank. One that begins with - is of GDB/MI.", Session::vendor),
    command(&["detach", "disconnect"], "", "Let the ranks run on without pardb. A prefix picks some; the focus does not.", Session::detach),
    command(&["kill", "k"], "", "End the job.", Session::kill),
    command(&["quit", "q", "exit"], "", "Leave pardb. A launched job is ended, and an attached one runs on.", Session::quit),

    command(&["break", "b", "br", "bre", "brea"], "[LOCATION] [workitem X[,Y[,Z]]] [thread N] [if EXPR]",
        "Set a breakpoint on all ranks, or on those of a prefix. A location is FUNCTION, FILE:LINE, FILE:FUNCTION, LINE, +OFFSET \
         or *ADDRESS. One that matches nothing yet stays pending until a library or kernel that has it is loaded. In a kernel, \
         `workitem` lets all others pass.",
        |session, call| session.break_command(call, false)).completes(LOCATION),
    command(&["tbreak", "tb"], "[LOCATION] [if EXPR]", "Set a breakpoint at which each rank stops once.",
        |session, call| session.break_command(call, true)).completes(LOCATION),
    command(&["rbreak"], "PATTERN", "Set a breakpoint on each function that `info functions` lists.", Session::break_at_matches),
    command(&["watch"], "[-l] EXPR [if EXPR]",
        "Stop when a value changes, in any thread or by an MPI receive. One that uses locals ends with their frame. -l watches \
         the memory that EXPR means now.", |session, call| session.watch(call, Access::Write)).completes(EXPRESSION),
    command(&["rwatch"], "[-l] EXPR [if EXPR]", "Stop when a value is read.", |session, call| session.watch(call, Access::Read)).completes(EXPRESSION),
    command(&["awatch"], "[-l] EXPR [if EXPR]", "Stop when a value is read or changes.", |session, call| session.watch(call, Access::Any)).completes(EXPRESSION),
    command(&["dprintf"], "LOCATION [if EXPR],\"FORMAT\", EXPR...", "Write a line at each pass, without stopping. Equal lines of several ranks merge.",
        Session::dprintf).completes(LOCATION),
    command(&["commands"], "[N...]",
        "Give a breakpoint the commands that follow, up to `end`. They run in the ranks that have stopped at it. `continue` as the \
         last passes those ranks on, and `silent` as the first then hides the stop.", Session::begin_actions),
    command(&["skip"], "[mpi | function NAME | file NAME | delete [N...]]",
        "Keep `step` out of MPI, a function or a file. A name may have * and ?. Alone, it skips the selected frame's function.",
        Session::skip).completes(LOCATION),
    command(&["catch"], "fpe [KIND...] [ignore NAME...] | throw | catch",
        "Stop at the operation that makes a NaN or an infinity, or where a C++ exception is thrown or caught. KIND is invalid, divide, \
         overflow or underflow; all but the last are the default. Each NAME is a function or library inside which nothing is \
         caught. `continue` goes on with the usual result, and `delete N` ends it.", Session::catch),
    command(&["condition", "cond"], "N [EXPR]", "Stop at breakpoint N only where EXPR holds. With no EXPR, always stop.",
        Session::condition).completes(EXPRESSION),
    command(&["ignore"], "N COUNT", "Let each rank pass breakpoint N so many times.", Session::ignore),
    command(&["delete", "d"], "[N...]", "Delete breakpoints, or all of them. With a prefix, take them off those ranks only.", Session::delete),
    command(&["clear"], "[LOCATION]", "Delete the breakpoints that were set at a location.", Session::clear).completes(LOCATION),
    command(&["enable", "en"], "[N...]", "Enable breakpoints, or all of them.", |session, call| session.enable(call, true)),
    command(&["disable", "dis", "disa"], "[N...]", "Disable breakpoints, or all of them.", |session, call| session.enable(call, false)),
    command(&["handle"], "SIGNAL... [no]stop [no]print [no]pass", "Say what a signal does: stop the rank, be told, reach the program.",
        Session::handle_signals),

    command(&["focus"], "[RANKS | all | where EXPR]",
        "Choose the ranks that commands apply to. A prefix such as [5] or [0-3,7] chooses them for one command. \
         `where` keeps those of the present focus in which EXPR holds.",
        Session::focus).completes(EXPRESSION),
    command(&["backtrace", "bt", "where"], "[full] [-all] [N | -N]",
        "Show the stacks as one tree. `full` adds the locals, and -all the frames inside MPI and offload runtimes. N keeps the innermost frames, \
         and -N the outermost.",
        |session, call| session.backtrace(call, false)),
    command(&["frame", "f"], "[N | FUNCTION]", "Select a frame by number or function, or show the selected one.",
        Session::frame).completes(Completes::Names(&[NameKind::Function])),
    command(&["up"], "[N]", "Select the caller's frame.", |session, call| session.move_frame(call, FrameChoice::Relative)).repeats(Repeat::Same),
    command(&["down", "do"], "[N]", "Select the callee's frame.",
        |session, call| session.move_frame(call, |count| FrameChoice::Relative(-count))).repeats(Repeat::Same),
    command(&["thread", "t"], "[N[:LANE] | apply all|N...|:*|:LANES COMMAND]", "Select a thread or a SIMD lane in each rank, or apply a command to several.",
        Session::thread),
    command(&["workitem"], "[X[,Y[,Z]]]", "Select the thread that runs a work-item, or show the selected one.", Session::work_item),
    command(&["list", "l"], "[LOCATION | FIRST,LAST | -]", "Show source lines, with the ranks that stand at them.",
        Session::list).repeats(Repeat::Onward).completes(LOCATION),
    command(&["print", "p", "pr", "inspect"], "[/FORMAT] EXPR",
        "Show the value of an expression in each rank, in the frame's language. FORMAT is x, z, o, t, d, u, c, a or f, and r shows \
         containers and handles raw. `p[0]@n` is an array of n elements, $_rank and $_size are those of the job, and $1 is the \
         first value printed.",
        |session, call| session.print(call, true)).repeats(Repeat::Same).completes(EXPRESSION),
    command(&["call"], "EXPR", "Call a function in the ranks, all at once. It is `print` without a line for `void`.",
        |session, call| session.print(call, false)).completes(EXPRESSION),
    command(&["display"], "[/FORMAT] [EXPR]", "Show a value at every stop.", Session::display).completes(EXPRESSION),
    command(&["undisplay"], "[N...]", "Take displays back, or all of them.", Session::undisplay),
    command(&["diff"], "[EXPR]",
        "Show the fields and elements that differ between the ranks. Alone, it does so for all arguments and locals. A NaN, or \
         one rank against the rest, comes first.", Session::diff).completes(EXPRESSION),
    command(&["stats"], "ARRAY", "Show the count, range and mean of an array, and its first NaN and infinity.", Session::stats).completes(EXPRESSION),
    command(&["plot"], "EXPR [FILE.png | FILE.svg]", "Draw a number over the ranks, an array as a line, or a 2-D array as a heat map.",
        Session::plot).completes(EXPRESSION),
    command(&["save"], "ARRAY FILE.npy", "Write an array for NumPy. Several ranks each write FILE.RANK.npy.", Session::save).completes(EXPRESSION),
    command(&["printf"], "\"FORMAT\", EXPR...", "Show values as C's printf would. %V shows any value as `print` does.", Session::printf).completes(EXPRESSION),
    command(&["x"], "[/COUNT FORMAT SIZE] ADDRESS", "Show memory. FORMAT is one of print's, s or i. SIZE is b, h, w or g.",
        Session::examine).repeats(Repeat::Onward).completes(EXPRESSION),
    command(&["ptype"], "EXPR | TYPE", "Show the definition of a type.", |session, call| session.type_of(call, true)).completes(EXPRESSION),
    command(&["whatis"], "EXPR | TYPE", "Show the name of a type.", |session, call| session.type_of(call, false)).completes(EXPRESSION),
    command(&["disassemble", "disas"], "[/r] [FUNCTION | START,END | START,+LENGTH]", "Show machine code. /r adds its bytes.",
        Session::disassemble).completes(Completes::Names(&[NameKind::Function])),
    command(&["why"], "", "Say what the job is waiting for, and whether that is a deadlock. It covers all ranks, whatever the focus.", Session::why_command),
    command(&["doctor"], "", "Check the launcher, the MPI library, lines and sources. With no live job, it starts one that runs nothing of the program.",
        Session::doctor_command),
    command(&["gcore", "generate-core-file"], "[NAME]", "Write a core file for each rank in focus, as NAME.RANK.", Session::gcore).completes(Completes::Paths),
    command(&["info", "i"], "WHAT", "Show facts about the job.", |session, call| session.dispatch(INFO, "info ", call))
        .completes(Completes::Commands(INFO)),

    command(&["set"], "SETTING VALUE | $NAME = EXPR", "Change a setting or a variable.", Session::set).completes(Completes::Commands(SETTINGS)),
    command(&["unset"], "substitute-path [FROM] | environment NAME", "Take a mapping of sources back, or remove a variable from the job's environment.", Session::unset),
    command(&["show"], "[SETTING]", "Show the settings.", Session::show).completes(Completes::Commands(SETTINGS)),
    command(&["directory", "dir"], "[DIR...]", "Look for source files in these directories too. With none, forget them all.",
        Session::directory).completes(Completes::Paths),
    command(&["source"], "FILE", "Run the commands of a file.",
        Session::source_command).completes(Completes::Paths),
    command(&["shell", "!"], "COMMAND", "Run a shell command.", Session::shell).completes(Completes::Paths),
    command(&["breakpoint"], "set | list | delete | enable | disable | modify ...", "As in LLDB.", |session, call| session.lldb("breakpoint", call)),
    command(&["process"], "launch | attach | continue | interrupt | detach | kill | status ...", "As in LLDB.", |session, call| session.lldb("process", call)),
    command(&["expression", "expr", "e"], "[-f FORMAT --] EXPR", "As in LLDB.", |session, call| session.lldb("expression", call)).completes(EXPRESSION),
    command(&["image"], "list | lookup ...", "As in LLDB.", |session, call| session.lldb("image", call)),
    command(&["register"], "read [NAME...]", "As in LLDB.", |session, call| session.lldb("register", call)),
    command(&["settings"], "set target.source-map FROM TO", "As in LLDB.", |session, call| session.lldb("settings", call)),
    command(&["v"], "[NAME...]", "LLDB's `frame variable`.", |session, call| session.lldb("frame", call.with(&format!("variable {}", call.arguments)))),
    command(&["echo"], "TEXT", "Show a text.", Session::echo),
    command(&["help", "h"], "[COMMAND]", "List the commands, or explain one.", Session::help).completes(Completes::AnyCommand),
];

#[rustfmt::skip]
pub const INFO: &[Command] = &[
    command(&["ranks"], "", "Where each rank is, and why.", Session::info_ranks),
    command(&["threads"], "[-all]", "Where each thread is. -all adds the libraries' own.", Session::info_threads),
    command(&["processes", "inferiors"], "", "The pid and program of each rank.", Session::info_processes),
    command(&["nodes"], "", "Each node's ranks, the pid of its agent, and the node that it is reached through.", Session::info_nodes),
    command(&["breakpoints", "b", "watchpoints"], "", "The breakpoints and watchpoints, with their hits.", Session::info_breakpoints),
    command(&["display"], "", "What is shown at every stop.", Session::info_displays),
    command(&["locals", "lo"], "", "The local variables of the selected frame.", |session, call| session.info_variables(call, VariableKind::Local)),
    command(&["args"], "", "The arguments of the selected frame.", |session, call| session.info_variables(call, VariableKind::Argument)),
    command(&["frame", "f"], "", "The selected frame.", Session::frame),
    command(&["registers", "r"], "[NAME...]", "The registers of the selected frame.", Session::info_registers),
    command(&["sharedlibrary", "dll"], "[TEXT]", "The loaded files, and how much each tells of itself.", Session::info_libraries),
    command(&["functions"], "[PATTERN]", "The program's functions that a regular expression matches. One with MPI in it finds MPI's too.",
        |session, call| session.info_names(call, NameKind::Function)),
    command(&["variables"], "[PATTERN]", "The program's global variables that a regular expression matches.",
        |session, call| session.info_names(call, NameKind::Variable)),
    command(&["skip"], "", "What `step` does not enter.", Session::info_skips),
    command(&["source"], "", "The current source file.", Session::info_source),
    command(&["line"], "[LOCATION]", "Where the code of a line is.", Session::info_line).completes(LOCATION),
    command(&["mpi"], "", "The MPI operations that are pending.", Session::info_mpi),
    command(&["devices"], "", "The devices for offloaded code.", Session::info_devices),
    command(&["kernels"], "", "The kernels that are loaded.", Session::info_kernels),
    command(&["workitems"], "", "The work-items that threads are running, by place.", Session::info_work_items),
    command(&["memory", "mem"], "", "How much memory each rank uses.", Session::info_memory),
    command(&["output"], "[RANKS]", "What the ranks have written.", Session::info_output),
    command(&["signals", "handle"], "[SIGNAL]", "What each signal does.", Session::info_signals),
];

#[rustfmt::skip]
pub const SETTINGS: &[Command] = &[
    command(&["variable", "var"], "LVALUE = EXPR", "Change a variable in the ranks.", Session::set_variable).completes(EXPRESSION),
    command(&["args"], "[ARGS]", "The program's arguments for the next `run`.", Session::set_arguments),
    command(&["environment"], "NAME[=VALUE]", "A variable of the launcher's environment. With no value, it is removed.", Session::set_environment),
    command(&["settle"], "SECONDS", "How long other ranks may wait in MPI for a held one before the prompt comes back.", Session::set_settle),
    command(&["recorder"], "on | off", "Whether the next `run` records each rank's MPI calls, which `why` needs for a proof.", Session::set_recorder),
    command(&["kernel-debug"], "on | off", "Whether the next `run` has kernels compiled with lines and without optimisation.", Session::set_kernel_debug),
    command(&["stall-report"], "SECONDS", "How long `pardb run` lets a job make no progress in MPI before it reports that.", Session::set_stall_report),
    command(&["scheduler-locking"], "off | step | on", "Whether only the selected thread of a rank runs.", Session::set_scheduler_locking),
    command(&["breakpoint"], "condition-evaluation auto | host", "With `host`, no code is patched into the ranks, and each hit takes a trap. GDB's other settings of this name have no effect.", Session::set_condition_evaluation),
    command(&["print", "p"], "elements N | repeats N | frame-arguments all|scalars|none | pretty | raw-values | whole-templates on|off",
        "How values are shown. The numbers limit the elements, and the equal ones in a row; 0 is unlimited. `pretty` gives each \
         member a line, `raw-values` is print/r for everything, and `whole-templates` keeps long names whole.",
        Session::set_print),
    command(&["backtrace"], "fold on|off | past-main on|off", "Whether backtraces hide the insides of MPI and of offload runtimes, and go on past main.",
        Session::set_backtrace),
    command(&["substitute-path"], "FROM TO", "Look under TO for the sources that were compiled under FROM.", Session::set_substitute_path),
    command(&["sysroot"], "[DIR]", "A copy of the root folder of a stub's machine. With none, files come through the stub.", Session::set_sysroot).completes(Completes::Paths),
    command(&["remote"], "exec-file PATH", "The program that `run` starts after `target extended-remote`.", Session::set_remote),
    command(&["logging"], "on | off | file FILE | overwrite on|off", "Copy what pardb shows to a file, pardb.txt at first.", Session::set_logging),
    command(&["confirm"], "on | off", "Whether to ask before a live job is ended.", Session::set_confirm),
    command(&["pagination", "height", "width"], "ANY",
        "Accepted for GDB's sake. pardb never pages, and always allows pending breakpoints.", |_, _| Ok(())),
];

/// GDB's other commands, by what comes before them.
const UNSUPPORTED: [(&str, &str); 3] = [
    (
        "",
        "actions add-symbol-file alias apropos cd checkpoint compile complete core-file define \
         document dump edit end eval explore find forward-search guile hbreak \
         if inferior jump layout load macro maintenance make output pipe pwd python queue-signal record refresh \
         restore return reverse-continue reverse-finish reverse-next reverse-step search sharedlibrary signal \
         starti symbol-file taas tfaas thbreak trace tty tui while with",
    ),
    (
        "info ",
        "address all-registers auto-load auxv checkpoints common files float macro \
         modules proc program scope sources stack symbol target types vector",
    ),
    (
        "set ",
        "architecture auto-load debug debug-file-directory debuginfod detach-on-fork disable-randomization disassembly-flavor \
         follow-exec-mode follow-fork-mode history language listsize max-value-size non-stop prompt solib-search-path style \
         verbose",
    ),
];

/// The command that a word names: in full, by another spelling, or by a start that no other has.
pub fn find(commands: &'static [Command], word: &str, parent: &str) -> Result<&'static Command> {
    if let Some(exact) = commands.iter().find(|command| command.names.contains(&word)) {
        return Ok(exact);
    }
    if UNSUPPORTED.iter().any(|(own, words)| *own == parent && words.split(' ').any(|known| known == word)) {
        let hint = if matches!(word, "layout" | "tui") { "; `pardb --tui` is the full screen" } else { "" };
        bail!("`{parent}{word}` is not supported{hint}");
    }
    let names = |commands: &[&Command]| {
        commands.iter().map(|command| command.names[0]).collect::<Vec<_>>().join(", ")
    };
    let starting: Vec<_> = commands.iter().filter(|command| command.names[0].starts_with(word)).collect();
    let distance = |command: &&Command| strsim::osa_distance(command.names[0], &word.to_lowercase());
    let near = commands
        .iter()
        .filter(|command| distance(command) <= word.len().div_ceil(4).min(2))
        .min_by_key(distance);
    match (&starting[..], near) {
        _ if word.is_empty() => bail!("`{parent}...` needs one of: {}", names(&starting)),
        ([only], _) => Ok(only),
        ([_, _, ..], _) => bail!("`{parent}{word}` could mean {}", names(&starting)),
        (_, Some(near)) => {
            bail!("there is no command `{parent}{word}`; did you mean `{parent}{}`?", near.names[0])
        }
        _ => bail!(
            "there is no command `{parent}{word}`; `{}` lists them",
            format!("help {parent}").trim_end()
        ),
    }
}

/// Each command and each of its sub-commands: its name, its arguments and its help.
pub fn described_commands() -> Vec<(String, &'static str, &'static str)> {
    let with_children = |parent: &'static Command| {
        let children = if let Completes::Commands(children) = parent.completes { children } else { &[] };
        let child =
            |own: &Command| (format!("{} {}", parent.names[0], own.names[0]), own.arguments, own.help);
        let children = children.iter().filter(|_| parent.names[0] != "show").map(child);
        [(parent.names.join(", "), parent.arguments, parent.help)].into_iter().chain(children)
    };
    COMMANDS.iter().flat_map(with_children).collect()
}
