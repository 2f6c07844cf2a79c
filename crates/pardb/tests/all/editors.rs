//! `pardb dap`, through clients that others have written.

use std::collections::VecDeque;
use std::io::Write;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::harness::*;

/// Microsoft's test client. Every message is checked against the protocol's schema.
struct Client {
    child: Child,
    lines: Lines,
    events: VecDeque<Value>,
}

impl Client {
    fn start(request: &str, arguments: Value) -> Self {
        let schema = xtask::node()
            .join("debugpy/debugpy/_vendored/pydevd/_pydevd_bundle/_debug_adapter/debugProtocol.json");
        let mut node = command(xtask::node().join("bin/node"));
        node.env("NODE_PATH", xtask::node().join("node_modules"))
            .arg(xtask::root().join("crates/pardb/tests/dap/client.js"));
        let mut child =
            node.arg(PARDB).arg(schema).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut client =
            Self { lines: Lines::of(child.stdout.take().unwrap()), child, events: VecDeque::new() };
        client.ask("initialize", json!({"adapterID": "pardb"}));
        client.ask(request, arguments);
        client.event("initialized");
        client
    }

    fn launch(line: &str) -> Self {
        Self::start("launch", json!({"command": words(line.trim_end())}))
    }

    fn next(&mut self) -> Value {
        let message = Report::parse(&self.lines.next().expect("the client has ended")).0;
        assert_ne!(message["type"], "violation", "{message}");
        message
    }

    fn attempt(&mut self, command: &str, arguments: Value) -> Value {
        writeln!(
            self.child.stdin.as_ref().unwrap(),
            "{}",
            json!({"command": command, "arguments": arguments})
        )
        .unwrap();
        loop {
            match self.next() {
                event if event["type"] == "event" => self.events.push_back(event),
                response => return response,
            }
        }
    }

    fn ask(&mut self, command: &str, arguments: Value) -> Value {
        let mut response = self.attempt(command, arguments);
        assert_eq!(response["success"], true, "{response}");
        response["body"].take()
    }

    /// Takes the first event that `wanted` accepts, and leaves the others.
    fn event_where(&mut self, name: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(at) = self.events.iter().position(|own| own["event"] == name && wanted(&own["body"]))
            {
                return self.events.remove(at).unwrap()["body"].take();
            }
            let next = self.next();
            self.events.push_back(next);
        }
    }

    fn event(&mut self, name: &str) -> Value {
        self.event_where(name, |_| true)
    }

    fn output(&mut self, part: &str) {
        // One event may hold several lines, so it is kept for the next search.
        let body = self.event_where("output", |own| own["output"].as_str().unwrap().contains(part));
        self.events.push_back(json!({"event": "output", "body": body}));
    }

    fn break_at(&mut self, file: &str, breakpoints: Value) -> Value {
        self.ask("setBreakpoints", json!({"source": {"path": source(file)}, "breakpoints": breakpoints}))["breakpoints"].take()
    }

    /// Waits until the threads have these names, and gives their ids.
    fn threads(&mut self, wanted: &[String]) -> Vec<Value> {
        until(&format!("the threads are {wanted:?}"), || {
            let threads = self.ask("threads", json!({}))["threads"].as_array().unwrap().clone();
            threads
                .iter()
                .map(|own| own["name"].as_str().unwrap())
                .eq(wanted)
                .then(|| threads.iter().map(|own| own["id"].clone()).collect())
        })
    }

    fn frames(&mut self, thread: &Value) -> Value {
        self.ask("stackTrace", json!({"threadId": thread}))["stackFrames"].take()
    }

    /// Each as `name = value`.
    fn open(&mut self, variable: &Value, page: [u64; 2]) -> (Vec<String>, Value) {
        let all = self.ask(
            "variables",
            json!({"variablesReference": variable["variablesReference"], "start": page[0], "count": page[1]}),
        )["variables"]
            .take();
        let line =
            |own: &Value| format!("{} = {}", own["name"].as_str().unwrap(), own["value"].as_str().unwrap());
        (all.as_array().unwrap().iter().map(line).collect(), all)
    }

    fn console(&mut self, line: &str) -> String {
        self.ask("evaluate", json!({"expression": line, "context": "repl"}))["result"]
            .as_str()
            .unwrap()
            .into()
    }

    fn watch(&mut self, frame: &Value, expression: &str) -> Value {
        self.ask("evaluate", json!({"expression": expression, "frameId": frame["id"], "context": "watch"}))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

fn place(ranks: &str, function: &str, marker: &str) -> String {
    format!("{ranks}: {function} at job.c:{}", line_of("job.c", marker))
}

#[test]
fn groups_of_ranks_are_threads_and_their_variables_open_by_rank() {
    let mut client = Client::launch(&Build::job(Mpi::OpenMpi4, 4, "ring"));
    let log = json!({"line": line_of("job.c", "reduce"), "logMessage": "100% \"{size}\" of {token >= 0}"});
    assert_eq!(
        client.break_at("job.c", json!([{"line": line_of("job.c", "work")}, log]))[0]["verified"],
        true
    );
    client.ask("configurationDone", json!({}));
    let all = client.threads(&[place("ranks 0-3", "work", "work")]).remove(0);
    client.event_where("stopped", |own| own["threadId"] == all && own["hitBreakpointIds"] == json!([1]));
    let frames = client.frames(&all);
    assert_eq!((&frames[2]["name"], &frames[0]["source"]["path"]), (&json!("main"), &json!(source("job.c"))));
    let scope = client.ask("scopes", json!({"frameId": frames[0]["id"]}))["scopes"][0].take();
    let (lines, locals) = client.open(&scope, [0, 1]);
    assert_eq!(
        (lines, client.open(&locals[0], [1, 2]).0),
        (vec!["token = <0 to 2; 3 in rank 0>".into()], vec!["rank 1 = 0".into(), "rank 2 = 1".into()])
    );
    client.ask(
        "setVariable",
        json!({"variablesReference": locals[0]["variablesReference"], "name": "rank 1", "value": "size + 6"}),
    );
    assert_eq!(client.watch(&frames[1], "label[0]")["result"], "114 'r'");
    let code = client.ask("disassemble", json!({"memoryReference": frames[0]["instructionPointerReference"], "instructionOffset": -50, "instructionCount": 60}));
    assert_eq!(code["instructions"][50]["address"], frames[0]["instructionPointerReference"]);
    assert_eq!(
        client.ask("completions", json!({"text": "p tok", "column": 6}))["targets"][0]["label"],
        "token"
    );

    let typed = json!({"expression": "size+1", "frameId": frames[0]["id"], "context": "repl"});
    assert_eq!(client.ask("evaluate", typed)["result"], "5");
    assert_eq!(client.attempt("continue", json!({"threadId": 999}))["success"], false);

    client.console("focus 2");
    let threads = client.threads(&[place("rank 2", "work", "work"), place("ranks 0-1,3", "work", "work")]);
    client.ask("next", json!({"threadId": threads[1]}));
    client.event_where("stopped", |own| own["threadId"] == threads[1] && own["reason"] == "step");
    client.threads(&[place("rank 2", "work", "work"), place("ranks 0-1,3", "work", "work_more")]);
    assert!(client.console("[1] print result").ends_with("= 100"));
    client.ask("continue", json!({"threadId": threads[0]}));
    client.output("100% \"4\" of 1");
    client.output("ring total 166");
    assert_eq!(client.event("exited")["exitCode"], 0);
    client.event("terminated");
    client.ask("restart", json!({}));
    client.threads(&[place("rank 2", "work", "work"), place("ranks 0-1,3", "work", "work")]);
    client.ask("disconnect", json!({}));
}

#[test]
fn containers_are_paged_and_data_breakpoints_stop() {
    let folder = tempfile::tempdir().unwrap();
    let program = "#include <map>\n#include <vector>\nstruct Cell { int heat; Cell *next; };\nint main() {\n\
        std::vector<Cell> cells(1000000); std::map<int, double> sums; for (int i = 0; i < 5000; i++) sums[2 * i] = i;\n\
        cells[999999].heat = 7; cells[0].next = &cells[999999];\ncells[5].heat = 1;\nreturn cells[999999].heat; }\n";
    let file = folder.path().join("mes données.cpp");
    std::fs::write(&file, program).unwrap();
    run(command("g++").args(["-g", "-o", "app"]).arg(&file).current_dir(&folder));
    let mut client =
        Client::start("launch", json!({"command": "./app", "cwd": folder.path(), "env": {"WHO": "me"}}));
    client.ask("setBreakpoints", json!({"source": {"path": file}, "breakpoints": [{"line": 7}]}));
    client.ask("configurationDone", json!({}));
    let thread = client.event("stopped")["threadId"].take();
    let frame = client.frames(&thread)[0].take();
    // What is no expression is still taken for the start of a command.
    let typed = json!({"expression": "disass", "frameId": frame["id"], "context": "repl"});
    assert!(client.ask("evaluate", typed)["result"].as_str().unwrap().contains("main"));
    assert!(client.console("print (char *) getenv(\"WHO\")").ends_with("\"me\""));
    let (cells, sums) = (client.watch(&frame, "cells"), client.watch(&frame, "sums"));
    assert_eq!(
        (&cells["indexedVariables"], client.open(&sums, [4998, 100]).0),
        (&json!(1000000), vec!["[9996] = 4998".into(), "[9998] = 4999".into()])
    );
    let first = client.open(&cells, [0, 6]).1;
    let members = client.open(&first[0], [0, 0]).1;
    let target = client.open(&members[1], [0, 0]).1[0].take();
    assert_eq!(
        (&target["value"], &target["evaluateName"]),
        (&json!("{heat = 7, next = 0x0}"), &json!("*cells[0].next"))
    );
    client.ask(
        "setVariable",
        json!({"variablesReference": target["variablesReference"], "name": "heat", "value": "9"}),
    );
    let id = client.ask(
        "dataBreakpointInfo",
        json!({"variablesReference": first[5]["variablesReference"], "name": "heat"}),
    )["dataId"]
        .take();
    client.ask("setDataBreakpoints", json!({"breakpoints": [{"dataId": id}]}));
    client.ask("continue", json!({"threadId": thread}));
    client.event_where("stopped", |own| own["reason"] == "data breakpoint");
    client.ask("setDataBreakpoints", json!({"breakpoints": []}));
    client.ask("continue", json!({"threadId": thread}));
    assert_eq!(client.event("exited")["exitCode"], 9);
}

#[test]
fn the_console_follows_the_editor_s_frame_and_a_linked_folder_is_the_same() {
    let folder = tempfile::tempdir().unwrap();
    let program = "struct Base { virtual ~Base() {} int b = 1; }; struct Derived : Base { int d = 2; };\n\
        int leaf(Base *p) { int c = 3;\nreturn p->b + c; }\n\
        int main() { int mine = 222; Derived own; leaf(&own); return leaf(&own) + mine; }\n";
    std::fs::write(folder.path().join("app.cpp"), program).unwrap();
    run(command("sh").args(["-c", "g++ -g -o app app.cpp && ln -s . link"]).current_dir(&folder));
    let mut client = Client::start("launch", json!({"command": "./app", "cwd": folder.path()}));
    let wanted =
        json!({"source": {"path": folder.path().join("link/app.cpp")}, "breakpoints": [{"line": 3}]});
    assert_eq!(client.ask("setBreakpoints", wanted.clone())["breakpoints"][0]["verified"], true);
    client.ask("configurationDone", json!({}));
    let thread = client.event("stopped")["threadId"].take();
    let frames = client.frames(&thread);
    for (frame, line, end) in
        [(0, "c", "3"), (1, "print mine", "222"), (1, "mine = 5", "5"), (0, "c + p->b", "4")]
    {
        let typed = json!({"expression": line, "frameId": frames[frame]["id"], "context": "repl"});
        assert!(client.ask("evaluate", typed)["result"].as_str().unwrap().ends_with(end), "{line}");
    }
    let refusal = client.attempt("evaluate", json!({"expression": "source \x1b[2J", "context": "repl"}));
    assert!(refusal["message"].as_str().unwrap().contains(r"\033[2J"), "{refusal}");
    let object = client.watch(&frames[0], "*p");
    assert_eq!(client.open(&object, [0, 0]).0, ["b = 1", "d = 2"]);
    client.console("delete");
    client.event_where("breakpoint", |own| own["reason"] == "removed");
    assert_eq!(client.ask("setBreakpoints", wanted)["breakpoints"][0]["id"], 2);
    client.ask("continue", json!({"threadId": thread}));
    client.event_where("stopped", |own| own["hitBreakpointIds"] == json!([2]));
    client.ask("continue", json!({"threadId": thread}));
    assert_eq!(client.event("exited")["exitCode"], 9);
    client.ask("terminate", json!({}));
}

#[test]
fn the_engine_and_a_gpu_debugger_give_the_same_instructions() {
    let [own, bridged] = [json!([]), json!(["--gpu-debugger", "gdb"])].map(|options| {
        let line = words(&Build::job(Mpi::OpenMpi4, 1, "ring"));
        let mut client = Client::start("launch", json!({"command": line, "options": options}));
        client.ask("setFunctionBreakpoints", json!({"breakpoints": [{"name": "work"}]}));
        client.ask("configurationDone", json!({}));
        let thread = client.event("stopped")["threadId"].take();
        let here = client.frames(&thread)[0]["instructionPointerReference"].take();
        let code = client.ask("disassemble", json!({"memoryReference": here, "instructionCount": 3}));
        let address = |own: &Value| u64::from_str_radix(&own.as_str().unwrap()[2..], 16).unwrap();
        let outline = |own: &Value| {
            (address(&own["address"]) - address(&here), own["instruction"].as_str().unwrap()[..3].to_owned())
        };
        Vec::from_iter(code["instructions"].as_array().unwrap().iter().map(outline))
    });
    assert!(own == bridged && own.len() == 3, "{own:?} and {bridged:?}");
}

#[test]
fn a_restart_takes_the_edited_configuration() {
    let configuration = |script: &str, env: Value| json!({"command": ["sh", "-c", script], "env": env});
    let mut client = Client::start("launch", configuration("exit $A", json!({"A": 3})));
    client.ask("configurationDone", json!({}));
    assert_eq!(client.event("exited")["exitCode"], 3);
    client.ask("restart", json!({"arguments": configuration("exit ${A}${B}", json!({"B": 4}))}));
    assert_eq!(client.event("exited")["exitCode"], 4);
    let moved = client.attempt("restart", json!({"arguments": {"command": "true", "cwd": "/"}}));
    assert_eq!(moved["message"], "a changed `cwd` needs a new session");
    let wrong = client.attempt("evaluate", json!({"expression": "delete x", "context": "repl"}));
    assert!(wrong["message"].as_str().unwrap().starts_with("`x` is not"), "{wrong}");
    assert_eq!(client.console("echo error: none"), "error: none");
}

#[test]
fn an_editor_can_leave_a_launched_job_running() {
    let stop = StopFile::new();
    let mut client = Client::launch(&format!("{} wait {}", Build::of("card.c").path(), stop.path()));
    client.ask("setFunctionBreakpoints", json!({"breakpoints": [{"name": "work"}]}));
    client.ask("configurationDone", json!({}));
    client.event("stopped");
    let pid = client.console("print (int) getpid()").rsplit(' ').next().unwrap().parse().unwrap();
    client.ask("disconnect", json!({"terminateDebuggee": false}));
    assert_eq!(status_of(pid, "TracerPid").as_deref(), Some("0"));
    stop.create();
    until("it has finished", || (!is_alive(pid)).then_some(()));
}

#[test]
fn a_breakpoint_is_verified_when_its_library_loads() {
    let mut client = Client::launch(&format!(
        "{} {}",
        Build::of("children.c").path(),
        Build::of("plugin.c").with("-shared -fPIC").path()
    ));
    let set = client.ask("setFunctionBreakpoints", json!({"breakpoints": [{"name": "twice", "hitCondition": "2"}, {"name": "main", "condition": "nonsense"}]}));
    assert_eq!(
        (&set["breakpoints"][0]["reason"], &set["breakpoints"][1]["reason"]),
        (&json!("pending"), &json!("failed"))
    );
    client.ask("configurationDone", json!({}));
    assert_eq!(
        client.event("breakpoint")["breakpoint"],
        json!({"id": 1, "verified": true, "line": line_of("plugin.c", "twice")})
    );
    client.event("stopped");
    assert!(client.console("info breakpoints").lines().nth(1).unwrap().ends_with('2'));
}

#[test]
fn crashes_and_deadlocks_are_explained() {
    let mut client = Client::launch(&Build::of("crash.c").under(Mpi::OpenMpi4).launched(3, "null"));
    client.ask("configurationDone", json!({}));
    let stop = client.event_where("stopped", |own| own["reason"] == "exception");
    let details = client.ask("exceptionInfo", json!({"threadId": stop["threadId"]}));
    assert!(
        details["description"].as_str().unwrap().contains("null pointer")
            && stop["preserveFocusHint"] == false
    );
    client.output("cause: null pointer");

    let mut client = Client::launch(&format!(
        "{} -n 2 /usr/bin/python3 {} hang",
        Mpi::OpenMpi4.launcher(),
        source("waiting.py").display()
    ));
    client.ask("configurationDone", json!({}));
    until("it is stuck", || {
        client.attempt("evaluate", json!({"expression": "why", "context": "repl"}))["body"]["result"]
            .as_str()
            .filter(|said| said.contains("eadlock"))
            .map(drop)
    });
    client.ask("pause", json!({"threadId": 1}));
    client.output("eadlock");
    client.threads(&[format!(
        "ranks 0-1: MPI_Recv, from exchange at waiting.py:{}",
        line_of("waiting.py", "receive")
    )]);
}

#[test]
fn jobs_stubs_and_cores_are_opened_and_a_vanished_editor_harms_none() {
    let (job, folder) = (RunningJob::mpi(Mpi::OpenMpi4, 2), tempfile::tempdir().unwrap());
    let mut client = Client::start("attach", json!({"pid": job.pid(), "name": "as the editor calls it"}));
    client.break_at("job.c", json!([{"line": line_of("job.c", "work")}]));
    client.ask("configurationDone", json!({}));
    let thread = client.event("stopped")["threadId"].take();
    client.console(&format!("gcore {}/core", folder.path().display()));
    client.ask("continue", json!({"threadId": thread}));
    client.event_where("stopped", |own| own["reason"] == "breakpoint");
    drop(client);
    job.assert_unharmed();

    let cores = [0, 1].map(|rank| folder.path().join(format!("core.{rank}")));
    let stub = format!("| gdbserver - {}", Build::of("card.c").path());
    for arguments in [
        json!({"program": Build::of("job.c").under(Mpi::OpenMpi4).path(), "cores": cores}),
        json!({"stubs": [stub], "name": "as the editor calls it"}),
    ] {
        let mut client = Client::start("attach", arguments);
        client.ask("configurationDone", json!({}));
        let thread = client.event("stopped")["threadId"].take();
        assert!(!client.frames(&thread).as_array().unwrap().is_empty());
    }
}

#[test]
fn a_malformed_request_gets_an_error() {
    let bodies = [
        "{",
        "[]",
        r#"{"seq":1,"command":"threads"}"#,
        r#"{"seq":2,"command":"launch","arguments":{"command":7}}"#,
        r#"{"seq":3,"command":"launch","arguments":{"command":["./none"]}}"#,
    ];
    let mut pardb = command(PARDB).arg("dap").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let framed: String =
        bodies.iter().map(|body| format!("Content-Length: {}\r\n\r\n{body}", body.len())).collect();
    write!(pardb.stdin.take().unwrap(), "nonsense\r\n\r\n{framed}Content-Length: 99999999999\r\n\r\n")
        .unwrap();
    let done = pardb.wait_with_output().unwrap();
    let said = String::from_utf8(done.stdout).unwrap();
    assert!(
        said.matches(r#""success":false"#).count() == 7
            && said.contains("./none does not exist")
            && done.status.success(),
        "{said}"
    );
    let mut client = Client::launch(&Build::of("card.c").path());
    for request in [
        "stackTrace",
        "scopes",
        "variables",
        "setVariable",
        "next",
        "evaluate",
        "source",
        "disassemble",
        "goto",
    ] {
        assert_eq!(
            client.attempt(request, json!({"threadId": 9, "variablesReference": 9, "frameId": -1}))["success"],
            false
        );
    }
}

#[test]
fn helix_debugs_a_job() {
    let terminal = Terminal::new([150, 60]);
    let settings = format!(
        "[[language]]\nname = 'c'\nlanguage-servers = []\n[language.debugger]\nname = 'pardb'\ntransport = 'stdio'\ncommand = '{PARDB}'\nargs = ['dap']\n\
         [[language.debugger.templates]]\nname = 'job'\nrequest = 'launch'\ncompletion = []\nargs = {{ command = '{}' }}\n",
        Build::job(Mpi::OpenMpi4, 4, "ring")
    );
    let home = terminal.folder();
    std::fs::create_dir(home.join("helix")).unwrap();
    std::fs::write(home.join("helix/languages.toml"), settings).unwrap();
    let (helix, line) = (xtask::helix(), line_of("job.c", "work"));
    terminal.enter(&format!(
        "XDG_CONFIG_HOME={} {}/bin/hx {}:{line}",
        home.display(),
        helix.display(),
        source("job.c").display()
    ));
    terminal.wait_until("Helix is there", |screen| screen.contains("NOR"));
    terminal.press(&["Space", "G", "b", "Escape"]);
    terminal.wait_until("it has a breakpoint", |screen| screen.contains(['●', '◯']));
    terminal.enter(":debug-start job");
    terminal.wait_until("it has stopped", |screen| screen.contains("stopped because of breakpoint"));
    terminal.press(&["Space", "G", "v"]);
    terminal.wait_until("it shows the variables", |screen| screen.contains("token: int = "));
}

#[test]
fn the_extension_for_vs_code_is_packaged() {
    let (folder, node) = (tempfile::tempdir().unwrap(), xtask::node());
    let mut vsce = command(node.join("bin/node"));
    vsce.arg(node.join("node_modules/@vscode/vsce/vsce")).args([
        "package",
        "--no-dependencies",
        "--skip-license",
        "--allow-missing-repository",
        "-o",
    ]);
    assert!(
        run(vsce.arg(folder.path().join("pardb.vsix")).current_dir(xtask::root().join("editors/vscode")))
            .contains("extension.js")
    );
}
