//! The debugger's process, and the conversation with it. It leaves by itself when its input ends.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use logging::LogError;
use rustix::event::{PollFd, PollFlags, Timespec};
use serde_json::Value;

use crate::record::{self, Fields, Record};

/// Reading the symbols of a large program takes long.
pub const PATIENCE: Duration = Duration::from_secs(120);
const LINE_LIMIT: usize = 256 << 20;
/// Names a folder in which each rank's conversation is written down.
const TRANSCRIPT_VARIABLE: &str = "PARDB_MI_TRANSCRIPTS";

pub struct Debugger {
    pub name: String,
    socket: UnixStream,
    buffer: Vec<u8>,
    /// How much of the buffer has no newline.
    searched: usize,
    last_token: u64,
    /// What has come while the end of a command was awaited.
    aside: VecDeque<Record>,
    /// Its last line that was no record, which may say why it has ended.
    last_words: String,
    failure: Option<String>,
    transcript: Option<File>,
}

/// The MI command that runs a line of the debugger's own prompt.
pub fn console(line: &str) -> String {
    format!("-interpreter-exec console {}", record::quoted(line))
}

impl Debugger {
    pub fn start(mut command: Command, name: String, rank: u32) -> Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let end = || theirs.try_clone().map(OwnedFd::from);
        command.args(["-nx", "-q", "--interpreter=mi3"]).stdin(end()?).stdout(end()?).stderr(end()?);
        // The agent collects every child.
        command.spawn().map(drop).with_context(|| format!("cannot run {name}"))?;
        let folder = std::env::var_os(TRANSCRIPT_VARIABLE).map(std::path::PathBuf::from);
        let transcript =
            folder.map(|folder| File::create(folder.join(format!("{name}.{rank}.mi")))).transpose()?;
        let (buffer, aside, last_words) = Default::default();
        Ok(Self {
            name,
            socket,
            buffer,
            searched: 0,
            last_token: 0,
            aside,
            last_words,
            failure: None,
            transcript,
        })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    fn fail(&mut self, what: &str) -> anyhow::Error {
        anyhow!("{}", self.failure.get_or_insert(format!("{} {what}{}", self.name, self.last_words)))
    }

    /// Gives the token that the command's end will have.
    pub fn send(&mut self, command: &str) -> Result<u64> {
        self.last_token += 1;
        let line = format!("{}{command}\n", self.last_token);
        self.transcript.as_mut().map(|file| write!(file, "> {line}"));
        // If it has ended, reading tells why.
        self.socket.write_all(line.as_bytes()).log_error("send a command to the GPU debugger");
        Ok(self.last_token)
    }

    fn read(&mut self, patience: Duration) -> Result<Option<Record>> {
        self.failure.iter().try_for_each(|why| Err(anyhow!("{why}")))?;
        loop {
            if let Some(end) = self.buffer[self.searched..].iter().position(|&byte| byte == b'\n') {
                let line: Vec<_> = self.buffer.drain(..=std::mem::take(&mut self.searched) + end).collect();
                self.transcript.as_mut().map(|file| file.write_all(&line));
                match record::parse(&line) {
                    Some(record) => return Ok(Some(record)),
                    None if line.starts_with(b"(") || line.starts_with(b"&") => {}
                    None => self.last_words = format!(": {}", String::from_utf8_lossy(&line).trim()),
                }
                continue;
            }
            self.searched = self.buffer.len();
            let (mut source, timeout) =
                ([PollFd::new(&self.socket, PollFlags::IN)], Timespec::try_from(patience)?);
            if rustix::io::retry_on_intr(|| rustix::event::poll(&mut source, Some(&timeout)))? == 0 {
                return Ok(None);
            }
            self.buffer.reserve(16 << 10);
            match rustix::io::read(&self.socket, rustix::buffer::spare_capacity(&mut self.buffer)) {
                Ok(1..) if self.buffer.len() < LINE_LIMIT => {}
                Ok(1..) => return Err(self.fail("has written a line above the limit of 256 MiB")),
                _ => return Err(self.fail("has ended")),
            }
        }
    }

    /// What has come unasked, without waiting.
    pub fn next_record(&mut self) -> Result<Option<Record>> {
        self.aside.pop_front().map_or_else(|| self.read(Duration::ZERO), |record| Ok(Some(record)))
    }

    fn exchange(&mut self, command: &str) -> Result<(Value, String)> {
        let (own, mut said) = (self.send(command)?, String::new());
        loop {
            match self.read(PATIENCE)?.ok_or_else(|| self.fail("has not answered for two minutes"))? {
                Record::Console(text) => said += &text,
                Record::Fields { token, kind: '^', class, fields } if token == Some(own) => {
                    if class == "error" {
                        bail!("{}", fields.text("msg").unwrap_or("the command has failed"));
                    }
                    return Ok((fields, said));
                }
                other => self.aside.push_back(other),
            }
        }
    }

    pub fn command(&mut self, command: &str) -> Result<Value> {
        Ok(self.exchange(command)?.0)
    }

    /// Runs a line of its own prompt, and gives what that shows.
    pub fn console(&mut self, line: &str) -> Result<String> {
        Ok(self.exchange(&console(line))?.1)
    }

    /// Either kind of command, and all that it gives.
    pub fn pass(&mut self, line: &str) -> Result<String> {
        if line.starts_with('-') { Ok(self.command(line)?.to_string()) } else { self.console(line) }
    }
}
