//! The agent of this node, and the link to it.

use std::cell::Cell;
use std::io::{BufReader, Read};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender, bounded};
use logging::LogError;
use protocol::{Message, Request, link};
use rustix::event::{PollFd, PollFlags, Timespec};

pub const AGENT_LOST: &str =
    "pardb's agent has died; a launched job ends with it, and an attached one runs on";

/// Waking a sleeping processor takes longer than a simple answer does.
const SPIN: Duration = Duration::from_micros(200);
/// A spin that takes this long has lost its processor to others. Then sleeping is faster, and is done for a while.
const CROWDED_TURN: Duration = Duration::from_millis(2);
const CROWDED_REST: Duration = Duration::from_millis(200);

pub struct AgentLink {
    socket: UnixStream,
    /// Absent for the agent of another front end.
    process: Option<Child>,
    reader: BufReader<Counting>,
    has_greeted: bool,
    /// Has the watching thread ring the bell once the socket can be read.
    watch: Sender<()>,
    bell: Receiver<()>,
    crowded_until: Cell<Instant>,
}

struct Counting(UnixStream, usize);

impl Read for Counting {
    fn read(&mut self, into: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(into).inspect(|&count| self.1 += count)
    }
}

fn is_readable(socket: &UnixStream, patience: Option<Duration>) -> bool {
    let timeout = patience.and_then(|own| Timespec::try_from(own).ok());
    rustix::event::poll(&mut [PollFd::new(socket, PollFlags::IN)], timeout.as_ref()) == Ok(1)
}

impl AgentLink {
    /// The link is the agent's standard output, so no other process can reach it.
    pub fn start(command: &mut Command) -> Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let process = command.stdout(OwnedFd::from(theirs)).spawn().context("cannot start pardb's agent")?;
        // Or the command would keep the agent's end open.
        command.stdout(Stdio::null());
        Self::over(socket, Some(process))
    }

    /// Connects to the agent of a job under `pardb run`, if that is what `tracer` is.
    pub fn join(tracer: u32) -> Option<Self> {
        let socket = UnixStream::connect_addr(&link::guest_door(tracer).ok()?).ok()?;
        // Anybody can listen at an abstract socket.
        let peer = rustix::net::sockopt::socket_peercred(&socket).ok()?;
        (peer.pid.as_raw_pid() as u32 == tracer && peer.uid == rustix::process::geteuid())
            .then(|| Self::over(socket, None).ok())?
    }

    fn over(socket: UnixStream, process: Option<Child>) -> Result<Self> {
        link::send(&socket, &link::GREETING)?;
        let ((watch, wishes), (ringer, bell), watched) = (bounded(1), bounded(1), socket.try_clone()?);
        std::thread::spawn(move || {
            for () in wishes {
                is_readable(&watched, None);
                // A full channel has been signalled already.
                _ = ringer.try_send(());
            }
        });
        let reader = BufReader::with_capacity(64 << 10, Counting(socket.try_clone()?, 0));
        Ok(Self {
            socket,
            process,
            reader,
            has_greeted: false,
            watch,
            bell,
            crowded_until: Instant::now().into(),
        })
    }

    /// Whether [`Self::read`] has something to tell, now or within that time.
    pub fn is_ready(&self, patience: Duration) -> bool {
        !self.reader.buffer().is_empty()
            || !patience.is_zero() && self.spins_until_ready()
            || is_readable(&self.socket, Some(patience))
    }

    fn spins_until_ready(&self) -> bool {
        let (begun, mut is_ready) = (Instant::now(), false);
        while !is_ready && begun >= self.crowded_until.get() && begun.elapsed() < SPIN {
            std::thread::yield_now();
            is_ready = is_readable(&self.socket, Some(Duration::ZERO));
        }
        if begun.elapsed() > CROWDED_TURN {
            self.crowded_until.set(begun + CROWDED_REST);
        }
        is_ready
    }

    /// For a link that is not ready. It rings when that has changed, and may ring for nothing.
    pub fn bell(&self) -> Receiver<()> {
        // A full channel has the request already.
        _ = self.watch.try_send(());
        self.bell.clone()
    }

    /// Waits for a whole message, which a link that is ready has begun, since it carries no heartbeats. Nothing for the
    /// greeting. It fails when the agent has ended.
    pub fn read(&mut self) -> std::io::Result<Option<Message>> {
        match std::mem::replace(&mut self.has_greeted, true) {
            true => link::receive(&mut self.reader).map(Some),
            false => link::expect_greeting(&mut self.reader).map(|()| None),
        }
    }

    pub fn bytes_received(&self) -> usize {
        self.reader.get_ref().1
    }

    pub fn send(&self, request: &Request) -> Result<()> {
        link::send(&self.socket, request).ok().context(AGENT_LOST)
    }

    /// Lets the agent go, and waits for its end unless it has a job to see out.
    pub fn close(&mut self, wait: bool) {
        self.socket.shutdown(Shutdown::Both).log_error("close the link to the agent");
        self.process.as_mut().filter(|_| wait).map(Child::wait);
    }
}

impl Drop for AgentLink {
    /// The watching thread has the socket open too.
    fn drop(&mut self) {
        self.close(false);
    }
}
