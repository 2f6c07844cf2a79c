//! A stub that has said what it can do, and how it comes to have a process.

use anyhow::{Context, Result, bail, ensure};

use super::link::Link;
use super::packet::{self, number, sample};
use super::reply::{Kind, Stop};
use super::{FileSources, Remote};

/// lldb-server does not read the first.
const FEATURES: &str = "qSupported:xmlRegisters=i386;multiprocess+;swbreak+;hwbreak+;fork-events+;vfork-events+;\
    exec-events+;vContSupported+;QThreadEvents+";
/// The largest description or list that is read.
const OBJECT_LIMIT: usize = 16 << 20;

pub struct Stub {
    pub(super) link: Link,
    features: String,
    /// The most bytes that one answer can bring.
    pub(super) capacity: usize,
    /// The stop of the process that it had from the start.
    first_stop: Option<Stop>,
}

impl Stub {
    /// An `extended` stub is asked to stay when its process goes.
    pub fn greet(mut link: Link, is_extended: bool) -> Result<Self> {
        link.write("+")?;
        let features = String::from_utf8_lossy(&link.ask(FEATURES)?).into_owned();
        link.expect_promptness();
        let size = features.split(';').find_map(|own| number(own.strip_prefix("PacketSize=")?.as_bytes()));
        let capacity = (size.unwrap_or(400) as usize / 2).clamp(64, 16 << 10);
        let mut stub = Self { link, features, capacity, first_stop: None };
        if stub.has("QStartNoAckMode") && stub.link.ask("QStartNoAckMode")? == b"OK" {
            stub.link.has_acks = false;
        }
        // An earlier client may have left it in another mode.
        let modes = [is_extended.then_some("!"), stub.has("QNonStop").then_some("QNonStop:0")];
        let requests = modes.into_iter().flatten().chain(["?"]).map(str::to_owned);
        let answer = stub.link.ask_all(&Vec::from_iter(requests))?.pop().unwrap_or_default();
        stub.first_stop = Stop::parse(&answer).ok().filter(|stop| stop.kind == Kind::Stopped);
        Ok(stub)
    }

    pub(super) fn has(&self, feature: &str) -> bool {
        self.features.split(';').any(|own| own.strip_suffix('+') == Some(feature))
    }

    pub fn has_process(&self) -> bool {
        self.first_stop.is_some()
    }

    /// Reads one of the stub's objects, such as `auxv`.
    pub(super) fn transfer(&mut self, object: &str, annex: &str) -> Result<Vec<u8>> {
        ensure!(self.has(&format!("qXfer:{object}:read")), "the stub lacks the feature qXfer:{object}:read");
        let mut data = Vec::new();
        while data.len() < OBJECT_LIMIT {
            let request = format!("qXfer:{object}:read:{annex}:{:x},{:x}", data.len(), 2 * self.capacity - 8);
            match self.link.ask(&request)?.split_first() {
                Some((b'm', more @ [_, ..])) => data.extend(packet::unescape(more)),
                Some((b'l', last)) => return Ok([data, packet::unescape(last)].concat()),
                _ => bail!("the stub has refused to give its {object}"),
            }
        }
        bail!("the stub's {object} is above the limit of {} MiB", OBJECT_LIMIT >> 20)
    }

    /// Debugs the process that it has.
    pub fn take(mut self, files: FileSources) -> Result<Remote> {
        let stop = self.first_stop.take().context("the stub has no process; name one with --name")?;
        Remote::new(self, &stop, files)
    }

    pub fn attach(mut self, pid: u32, files: FileSources) -> Result<Remote> {
        ensure!(!self.has_process(), "the stub has a process already");
        self.check_access(pid)?;
        match &self.link.ask(&format!("vAttach;{pid:x}"))?[..] {
            [] => bail!("the stub cannot attach; start gdbserver with --multi"),
            [b'E', ..] => bail!(
                "the stub may not trace process {pid}; `sysctl kernel.yama.ptrace_scope=0` on its machine may allow it"
            ),
            answer => Remote::new(self, &Stop::parse(answer)?, files),
        }
    }

    /// Has the stub start a program. The first word is its path on the stub's machine.
    pub fn start(mut self, words: &[String], files: FileSources) -> Result<Remote> {
        let words: String = words.iter().map(|word| format!(";{}", hex::encode(word))).collect();
        match Stop::parse(&self.link.ask(&format!("vRun{words}"))?) {
            Ok(stop) if stop.kind == Kind::Stopped => Remote::new(self, &stop, files),
            _ => bail!("the stub cannot start the program; `set remote exec-file PATH` gives its path there"),
        }
    }

    /// Passes a command to the stub itself, and gives what it says.
    pub fn monitor(&mut self, command: &str) -> Result<String> {
        let (mut said, mut answer) = (Vec::new(), self.link.ask(&format!("qRcmd,{}", hex::encode(command)))?);
        while let Some(text) = answer.strip_prefix(b"O").and_then(|digits| hex::decode(digits).ok()) {
            ensure!(said.len() < OBJECT_LIMIT, "the stub does not stop talking");
            said.extend(text);
            answer = self.link.receive()?;
        }
        ensure!(answer == b"OK" || !said.is_empty(), "the stub has refused that with `{}`", sample(&answer));
        Ok(String::from_utf8_lossy(&said).into_owned())
    }
}
