//! `pardb dap`: the Debug Adapter Protocol. The editor's threads are groups of ranks at the same place.

mod breakpoints;
mod console;
mod start;
mod threads;
mod variables;
mod wire;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::{Context, Result, bail};
use crossbeam_channel::{Receiver, Sender, unbounded};
use logging::LogError;
use protocol::{Signal, Stream};
use serde_json::{Value, json};
use session::{Console, Report, Session, Stop};

use self::wire::{Fields, Wire};
use crate::render::Text;

enum Input {
    Request(Value),
    /// The session has reported something, or it is time for a look.
    Wake,
    End,
}

/// What the session has said.
#[derive(Default)]
struct Heard {
    stops: Vec<Stop>,
    size: u32,
    /// The answer to a command of the debug console, while one runs.
    answer: Option<String>,
    /// That answer begins with an error.
    is_refusal: bool,
}

struct Editor {
    wire: Wire,
    heard: Rc<RefCell<Heard>>,
    inputs: Sender<Input>,
    /// For the job's output, and for all else.
    texts: [Text; 2],
}

impl Console for Editor {
    fn report(&mut self, report: Report) {
        if let Report::Output(lines) = &report
            && lines.iter().any(|line| line.stream != lines[0].stream)
        {
            let runs = lines.chunk_by(|one, next| one.stream == next.stream);
            return runs.for_each(|run| self.report(Report::Output(run.into())));
        }
        let heard = &mut *self.heard.borrow_mut();
        let category = match &report {
            Report::Size(size) => return heard.size = *size,
            Report::Style(style) => return crate::render::set_style(*style),
            Report::Error(error) if heard.answer.as_deref() == Some("") => {
                (heard.answer, heard.is_refusal) =
                    (Some(format!("{}\n", crate::render::harmless(error))), true);
                return;
            }
            Report::Output(lines) if lines.iter().any(|line| line.stream == Stream::Stderr) => "stderr",
            Report::Output(_) => "stdout",
            _ => "console",
        };
        // The editor shows an ordinary stop by itself.
        let is_plain = |stop: &Stop| {
            stop.groups.iter().all(|own| {
                own.cause.is_none() && own.failure.is_none() && own.watched.is_empty() && own.spot.is_some()
            })
        };
        if !matches!(&report, Report::Stop(stop) if is_plain(stop) && heard.answer.is_none()) {
            let text = self.texts[usize::from(category == "console")].render(&report, heard.size);
            match heard.answer.as_mut().filter(|_| category == "console") {
                Some(answer) => *answer += &text,
                None if text.is_empty() => {}
                None => self.wire.event("output", json!({"category": category, "output": text})),
            }
        }
        if let Report::Stop(stop) = report {
            heard.stops.push(stop);
        }
        // An error may mean that the job is gone.
        (category == "console").then(|| self.inputs.send(Input::Wake));
    }

    fn shows_steps(&self) -> bool {
        self.heard.borrow().answer.is_some()
    }

    fn draw(&mut self, plot: &session::Plot, path: &std::path::Path) -> Result<()> {
        crate::render::draw(plot, path)
    }
}

/// All that exists once the editor has said what to debug.
struct Adapter {
    wire: Wire,
    session: Session,
    heard: Rc<RefCell<Heard>>,
    origin: Origin,
    is_launch: bool,
    /// The fields of `launch` or `attach`, as the editor has last given them.
    configuration: Value,
    is_configured: bool,
    threads: threads::Threads,
    breakpoints: breakpoints::Breakpoints,
    handles: Vec<variables::Handle>,
    /// The files that the editor has to ask pardb for.
    sources: Vec<(Arc<str>, ranks::RankSet)>,
}

/// The numbers of the editor's first line and column.
#[derive(Clone, Copy)]
struct Origin {
    line: u64,
    column: u64,
}

struct Server {
    wire: Wire,
    inputs: Sender<Input>,
    interrupts: Receiver<Signal>,
    origin: Origin,
    adapter: Option<Adapter>,
}

pub fn serve() -> Result<u8> {
    let ((inputs, received), (interrupt, interrupts)) = (unbounded(), unbounded());
    let mut server = Server {
        wire: Wire::new()?,
        inputs: inputs.clone(),
        interrupts,
        origin: Origin { line: 1, column: 1 },
        adapter: None,
    };
    let (is_busy, ticks) = (Arc::new(AtomicBool::new(false)), inputs.clone());
    let busy = is_busy.clone();
    std::thread::spawn(move || {
        for input in wire::requests().map(Input::Request).chain([Input::End]) {
            let is_urgent = |request: &Value| {
                matches!(request["command"].as_str(), Some("pause" | "disconnect" | "terminate"))
            };
            // A command of the console may be waiting for the job.
            if busy.load(SeqCst) && !matches!(&input, Input::Request(request) if !is_urgent(request)) {
                interrupt.send(Signal::INT).log_error("interrupt the session");
            }
            inputs.send(input).log_error("pass on the editor's request");
        }
    });
    std::thread::spawn(move || {
        crossbeam_channel::tick(breakpoints::LOOK_INTERVAL)
            .iter()
            .try_for_each(|_| ticks.send(Input::Wake).ok())
    });
    loop {
        let input = match &mut server.adapter {
            Some(adapter) => adapter.session.idle(&received),
            None => received.recv().ok(),
        };
        match input {
            Some(Input::Request(request)) => {
                is_busy.store(request["command"] == "evaluate", SeqCst);
                let outcome = server.answer(&request);
                is_busy.store(false, SeqCst);
                let has_begun =
                    outcome.is_ok() && matches!(request["command"].as_str(), Some("launch" | "attach"));
                server.wire.respond(&request, outcome);
                has_begun.then(|| server.wire.event("initialized", json!({})));
                if request["command"] == "disconnect" {
                    return Ok(0);
                }
            }
            Some(Input::Wake) => {}
            Some(Input::End) | None => {
                return Ok(server.adapter.map_or(0, |adapter| adapter.session.finish() as u8));
            }
        }
        server.adapter.iter_mut().for_each(Adapter::tell_changes);
    }
}

impl Server {
    fn answer(&mut self, request: &Value) -> Result<Value> {
        let arguments = &request["arguments"];
        match request.text("command").context("the message is not a request in JSON")? {
            "initialize" => {
                let first = |name: &str| u64::from(arguments[name] != false);
                self.origin = Origin { line: first("linesStartAt1"), column: first("columnsStartAt1") };
                Ok(capabilities())
            }
            "launch" | "attach" if self.adapter.is_some() => bail!("this session has a job already"),
            command @ ("launch" | "attach") => {
                self.start(command == "launch", arguments).map(|()| Value::Null)
            }
            "disconnect" => {
                if let Some(mut adapter) = self.adapter.take() {
                    let wish = arguments["terminateDebuggee"]
                        .as_bool()
                        .map(|ends| if ends { "kill" } else { "detach" });
                    wish.map(|line| adapter.session.quietly(line));
                    adapter.session.leave_free_job_running();
                    adapter.session.finish();
                }
                Ok(Value::Null)
            }
            command => self
                .adapter
                .as_mut()
                .with_context(|| format!("`{command}` needs a `launch` or an `attach` first"))?
                .answer(command, arguments),
        }
    }
}

fn capabilities() -> Value {
    let supported = "ConfigurationDoneRequest FunctionBreakpoints ConditionalBreakpoints HitConditionalBreakpoints LogPoints \
        DataBreakpoints EvaluateForHovers SetVariable CompletionsRequest RestartRequest TerminateRequest ExceptionInfoRequest \
        DisassembleRequest SteppingGranularity SingleThreadExecutionRequests DelayedStackTraceLoading";
    let mut all: Value = supported.split_whitespace().map(|name| (format!("supports{name}"), true)).collect();
    all["supportTerminateDebuggee"] = true.into();
    all["exceptionBreakpointFilters"] = json!([
        {"filter": "fpe", "label": "Floating-point exceptions"},
        {"filter": "throw", "label": "C++: throw"},
        {"filter": "catch", "label": "C++: catch"},
    ]);
    all
}

impl Adapter {
    fn answer(&mut self, command: &str, arguments: &Value) -> Result<Value> {
        match command {
            "configurationDone" if self.is_configured => Ok(Value::Null),
            "configurationDone" => {
                self.is_configured = true;
                self.first_command().map_or(Ok(Value::Null), |line| self.start_job(line))
            }
            "restart" => self.restart(&arguments["arguments"]),
            "terminate" if !self.threads.has_job => Ok(Value::Null),
            "terminate" => self.session.quietly("kill").map(|_| Value::Null),
            "setBreakpoints"
            | "setFunctionBreakpoints"
            | "setDataBreakpoints"
            | "setExceptionBreakpoints" => self.set_breakpoints(command, arguments),
            "dataBreakpointInfo" => self.data_breakpoint_info(arguments),
            "threads" => Ok(self.threads.list()),
            "stackTrace" => self.stack_trace(arguments),
            "source" => self.source(arguments),
            "exceptionInfo" => self.exception_info(arguments),
            "continue" | "next" | "stepIn" | "stepOut" => self.resume(command, arguments),
            "pause" => self.pause(),
            "scopes" => self.scopes(arguments),
            "variables" => self.variables(arguments),
            "setVariable" => self.set_variable(arguments),
            "evaluate" if arguments["context"] == "repl" => self.console(arguments),
            "evaluate" => self.evaluate(arguments),
            "disassemble" => self.disassemble(arguments),
            "completions" => self.completions(arguments),
            _ => bail!("pardb does not support the request `{command}`"),
        }
    }
}
