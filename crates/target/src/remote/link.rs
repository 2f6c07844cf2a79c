//! The conversation with a stub. After its first failure, every request fails at once for the same reason.

use std::collections::VecDeque;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use logging::LogError;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::packet::{self, Incoming};

/// How long a stub may be silent when it owes an answer.
const PATIENCE: Duration = Duration::from_secs(10);
/// How many requests are under way at most.
pub const WINDOW: usize = 64;
/// How many packets that are no answer may come in a row.
const STRAY_LIMIT: usize = 10_000;

pub struct Link {
    stream: std::fs::File,
    buffer: Vec<u8>,
    /// Each packet is acknowledged, so only one can be under way.
    pub(super) has_acks: bool,
    last_sent: String,
    pub(super) notifications: VecDeque<Vec<u8>>,
    pub(super) failure: Option<String>,
    patience: Duration,
    /// A process on this machine that is the stub.
    pub(super) peer: Option<u32>,
    /// Nobody else can reach the stub, so it is to end with the link.
    is_private: bool,
    /// The request that lets its process go.
    pub(super) farewell: Option<String>,
}

fn exit_request() -> String {
    format!("qRcmd,{}", hex::encode("exit"))
}

impl Link {
    pub fn new(socket: OwnedFd) -> Self {
        rustix::net::sockopt::set_socket_timeout(
            &socket,
            rustix::net::sockopt::Timeout::Send,
            Some(PATIENCE),
        )
        .log_error("configure the connection to the stub");
        Self {
            stream: socket.into(),
            buffer: Vec::new(),
            has_acks: true,
            last_sent: String::new(),
            notifications: VecDeque::new(),
            failure: None,
            patience: PATIENCE,
            peer: None,
            is_private: false,
            farewell: None,
        }
    }

    pub fn with_peer(mut self, peer: Option<u32>) -> Self {
        self.peer = peer;
        self
    }

    /// The first answer may have to wait for a login.
    pub fn of_command(mut self, patience: Duration) -> Self {
        (self.patience, self.is_private) = (patience, true);
        self
    }

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }

    pub(super) fn expect_promptness(&mut self) {
        self.patience = PATIENCE;
    }

    /// Gives the link up.
    pub(super) fn fail(&mut self, why: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("{}", self.failure.get_or_insert_with(|| format!("the stub cannot be used, since {why}")))
    }

    fn guarded<T>(&mut self, act: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.failure.iter().try_for_each(|why| Err(anyhow!("{why}")))?;
        act(self).map_err(|error| self.fail(error))
    }

    pub(super) fn write(&mut self, text: &str) -> Result<()> {
        self.guarded(|link| link.stream.write_all(text.as_bytes()).ok().context("it has closed the link"))
    }

    pub(super) fn send(&mut self, requests: &[impl AsRef<str>]) -> Result<()> {
        self.last_sent = requests.iter().map(|body| packet::frame(body.as_ref())).collect();
        self.write(&self.last_sent.clone())
    }

    /// The next packet that is not a notification, if one comes in time. Each byte that comes gives it more time.
    pub(super) fn receive_within(&mut self, patience: Duration) -> Result<Option<Vec<u8>>> {
        self.guarded(|link| {
            let (mut strays, begun) = (0, Instant::now());
            while strays < STRAY_LIMIT && begun.elapsed() < 10 * link.patience.max(patience) {
                match packet::take(&mut link.buffer)? {
                    Some(Incoming::Reply(body)) => {
                        // A stub may leave right after its last word.
                        link.has_acks.then(|| link.stream.write_all(b"+"));
                        return Ok(Some(body));
                    }
                    Some(Incoming::Notification(body)) => link.notifications.push_back(body),
                    Some(Incoming::Nack) => link.write(&link.last_sent.clone())?,
                    None if link.fill(patience)? => continue,
                    None => return Ok(None),
                }
                strays += 1;
            }
            bail!("it keeps sending something other than an answer")
        })
    }

    fn fill(&mut self, patience: Duration) -> Result<bool> {
        let (mut source, timeout) =
            ([PollFd::new(&self.stream, PollFlags::IN)], Timespec::try_from(patience)?);
        if rustix::io::retry_on_intr(|| rustix::event::poll(&mut source, Some(&timeout)))? == 0 {
            return Ok(false);
        }
        self.buffer.reserve(64 << 10);
        match rustix::io::read(&self.stream, rustix::buffer::spare_capacity(&mut self.buffer)) {
            Ok(1..) => Ok(true),
            _ => bail!("it has closed the link"),
        }
    }

    pub(super) fn receive(&mut self) -> Result<Vec<u8>> {
        let seconds = self.patience.as_secs();
        let answer = self.receive_within(self.patience)?;
        answer.ok_or_else(|| {
            self.leave_when_it_wakes();
            self.fail(format!("it has not answered for {seconds} s"))
        })
    }

    /// A stub that wakes up carries out what it was sent, traps included. So it is told to let go after that, and its
    /// answers are taken, since it would die of a closed link with the traps in place.
    fn leave_when_it_wakes(&mut self) -> Option<()> {
        let farewell = [self.farewell.take()?].into_iter().chain(self.is_private.then(exit_request));
        self.send(&Vec::from_iter(farewell)).ok()?;
        let mut stream = self.stream.try_clone().ok()?;
        std::thread::spawn(move || std::io::copy(&mut stream, &mut std::io::sink()));
        Some(())
    }

    pub(super) fn ask(&mut self, request: &str) -> Result<Vec<u8>> {
        self.send(&[request]).and_then(|()| self.receive())
    }

    /// One answer for each request, in as few round trips as the stub allows.
    pub(super) fn ask_all(&mut self, requests: &[String]) -> Result<Vec<Vec<u8>>> {
        let mut answers = Vec::new();
        for batch in requests.chunks(if self.has_acks { 1 } else { WINDOW }) {
            self.send(batch)?;
            batch.iter().try_for_each(|_| self.receive().map(|answer| answers.push(answer)))?;
        }
        Ok(answers)
    }
}

impl Drop for Link {
    /// A gdbserver with `--multi` would wait for its input to come back.
    fn drop(&mut self) {
        self.is_private.then(|| self.send(&[exit_request()]));
    }
}
