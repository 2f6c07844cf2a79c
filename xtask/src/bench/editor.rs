//! A step with its stack and locals, as an editor asks for them: pardb on 32 ranks, and GDB's own server on one process.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::mpi::Mpi;

use super::{Bench, Target, median, row};

const STEPS: usize = 11;
/// One differs from the next by more than the two debuggers do.
const SESSIONS: usize = 9;

struct Client {
    server: Child,
    replies: BufReader<ChildStdout>,
    count: u64,
}

impl Client {
    fn send(&mut self, command: &str, arguments: Value) -> Result<()> {
        self.count += 1;
        let body = json!({"seq": self.count, "type": "request", "command": command, "arguments": arguments})
            .to_string();
        Ok(self
            .server
            .stdin
            .as_ref()
            .context("no pipe")?
            .write_all(format!("Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?)
    }

    /// The body of the next response or event of this name.
    fn receive(&mut self, name: &str) -> Result<Value> {
        loop {
            let mut header = String::new();
            (0..2).try_for_each(|_| self.replies.read_line(&mut header).map(drop))?;
            let mut body = vec![0; header.trim_start_matches("Content-Length:").trim().parse()?];
            self.replies.read_exact(&mut body)?;
            let mut message: Value = serde_json::from_slice(&body)?;
            ensure!(message["success"] != false, "{message}");
            if message["command"] == name || message["event"] == name {
                return Ok(message["body"].take());
            }
        }
    }

    fn ask(&mut self, command: &str, arguments: Value) -> Result<Value> {
        self.send(command, arguments).and_then(|()| self.receive(command))
    }
}

/// In microseconds. `first` is how the name of the thread to step begins.
fn median_step(bench: &Bench, server: &str, launch: Value, first: &str) -> Result<f64> {
    let mut server =
        bench.shell(&format!("exec {server}")).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut client =
        Client { replies: BufReader::new(server.stdout.take().context("no pipe")?), server, count: 0 };
    client.ask("initialize", json!({"adapterID": "bench"}))?;
    client.send("launch", launch)?;
    client.receive("initialized")?;
    client.ask("setFunctionBreakpoints", json!({"breakpoints": [{"name": "work"}]}))?;
    client.send("configurationDone", json!({}))?;
    let thread = loop {
        client.receive("stopped")?;
        let mut thread = client.ask("threads", json!({}))?["threads"][0].take();
        if thread["name"].as_str().is_some_and(|name| name.starts_with(first)) {
            break json!({"threadId": thread["id"].take()});
        }
    };
    let mut times = Vec::new();
    for _ in 0..STEPS {
        let begun = Instant::now();
        client.send("next", thread.clone())?;
        client.receive("stopped")?;
        let frame = client.ask("stackTrace", thread.clone())?["stackFrames"][0]["id"].take();
        let scopes = client.ask("scopes", json!({"frameId": frame}))?;
        for scope in scopes["scopes"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|own| own["name"] == "Locals" || own["name"] == "Arguments")
        {
            let variables =
                client.ask("variables", json!({"variablesReference": scope["variablesReference"]}))?;
            ensure!(variables["variables"][0]["value"].is_string(), "there are no variables");
        }
        times.push(begun.elapsed().as_secs_f64() * 1e6);
    }
    client.send("disconnect", json!({"terminateDebuggee": true}))?;
    client.server.wait()?;
    Ok(median(times))
}

pub fn step_of_pardb(bench: &Bench, program: &str, ranks: u32) -> Result<f64> {
    let line = format!("{} -n {ranks} ./{program}", Mpi::OpenMpi4.launcher());
    let all = if ranks == 1 { "rank 0:".into() } else { format!("ranks 0-{}:", ranks - 1) };
    median_step(bench, "pardb dap", json!({"command": line, "options": ["--nx"]}), &all)
}

pub fn step_of_gdb(bench: &Bench, program: &str) -> Result<f64> {
    let server = format!("{} -nx -i dap", xtask::offload::gdb().display());
    median_step(bench, &server, json!({"program": format!("./{program}")}), "")
}

pub fn steps(bench: &Bench) -> Result<()> {
    let turn = |_| Ok([step_of_pardb(bench, "ring", 32)?, step_of_gdb(bench, "ring")?]);
    let turns = (0..SESSIONS).map(turn).collect::<Result<Vec<_>>>()?;
    let [own, theirs] = [0, 1].map(|side| median(turns.iter().map(|turn| turn[side]).collect()));
    row("DAP step, 32 ranks", "µs", own, "gdb 18 on one", theirs, own / theirs, Target::AtMost(1.0));
    Ok(())
}
