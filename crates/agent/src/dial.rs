//! The ways to a stub.

use std::io::{ErrorKind, Read};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::sockopt;
use rustix::process::Rlimit;
use target::remote::{Link, Stub};

/// A stub that was started a moment ago may not be listening yet.
const LISTEN_PATIENCE: Duration = Duration::from_secs(2);
const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
const LOGIN_PATIENCE: Duration = Duration::from_secs(30);
/// A machine that is silent for three of these is gone.
const PROBE_INTERVAL: Duration = Duration::from_secs(3);

/// It has the limit of open files that a command gets.
#[derive(Clone, Copy)]
pub struct Dialler(pub Rlimit);

pub struct Dialled {
    pub stub: Stub,
    pub name: String,
    /// The standard error of a stub that is a command.
    pub errors: Option<OwnedFd>,
}

impl Dialler {
    pub fn dial(self, name: &str, is_extended: bool) -> Result<Dialled> {
        let (link, errors) = match (name.strip_prefix('|'), name.split_once(':')) {
            (Some(line), _) => self.through(Command::new("sh").args(["-c", line]))?,
            (_, Some(("ssh", host))) => {
                let alive = format!("-oServerAliveInterval={}", PROBE_INTERVAL.as_secs());
                self.through(Command::new("ssh").args([
                    "-T",
                    "-oBatchMode=yes",
                    &alive,
                    "--",
                    host,
                    "gdbserver --once --multi -",
                ]))?
            }
            (_, Some(("unix", path))) => {
                let socket = retry(|| UnixStream::connect(path))?;
                let peer = sockopt::socket_peercred(&socket).ok().map(|peer| peer.pid.as_raw_pid() as u32);
                (Link::new(socket.into()).with_peer(peer), None)
            }
            (_, Some(_)) => (Link::new(over_tcp(name.trim_start_matches("tcp:"))?.into()), None),
            _ => anyhow::bail!("a stub is HOST:PORT, unix:PATH, ssh:HOST or '| COMMAND'"),
        };
        let stub = Stub::greet(link, is_extended)
            .map_err(|error| anyhow!("{error:#}{}", last_words(errors.as_ref(), true)))?;
        Ok(Dialled { stub, name: name.into(), errors })
    }

    /// The agent collects the command when it ends, which it does when the link closes.
    fn through(self, command: &mut Command) -> Result<(Link, Option<OwnedFd>)> {
        let (socket, theirs) = UnixStream::pair()?;
        command
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::piped());
        crate::system::isolate(command, self.0, crate::system::Isolation::OutlivesAgent);
        let child =
            command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()));
        // Or the command would keep the stub's end open.
        command.stdin(Stdio::null()).stdout(Stdio::null());
        Ok((Link::new(socket.into()).of_command(LOGIN_PATIENCE), child?.stderr.map(OwnedFd::from)))
    }
}

fn retry<T>(connect: impl Fn() -> std::io::Result<T>) -> Result<T> {
    let begun = Instant::now();
    loop {
        match connect() {
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound) => {
                anyhow::ensure!(begun.elapsed() < LISTEN_PATIENCE, "nothing listens there");
                std::thread::sleep(Duration::from_millis(5));
            }
            outcome => return outcome.context("cannot connect"),
        }
    }
}

fn over_tcp(place: &str) -> Result<TcpStream> {
    let place = if place.starts_with(':') { format!("localhost{place}") } else { place.into() };
    let addresses: Vec<_> = place.to_socket_addrs().context("that is no known host with a port")?.collect();
    let socket = retry(|| {
        let attempt = |earlier: std::io::Result<_>, address| {
            earlier.or_else(|_| TcpStream::connect_timeout(address, CONNECT_PATIENCE))
        };
        addresses.iter().fold(Err(ErrorKind::NotFound.into()), attempt)
    })?;
    socket.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, PROBE_INTERVAL)?;
    sockopt::set_tcp_keepintvl(&socket, PROBE_INTERVAL)?;
    sockopt::set_tcp_keepcnt(&socket, 3)?;
    Ok(socket)
}

/// Takes what a command has written so far, and gives its last line as the end of a message.
pub fn last_words(errors: Option<&OwnedFd>, has_failed: bool) -> String {
    let patience = Timespec::try_from(Duration::from_millis(if has_failed { 200 } else { 0 })).ok();
    let is_ready = |pipe: &&OwnedFd| {
        rustix::event::poll(&mut [PollFd::new(pipe, PollFlags::IN)], patience.as_ref()) == Ok(1)
    };
    let mut bytes = vec![0; 64 << 10];
    let length =
        errors.filter(is_ready).and_then(|pipe| rustix::io::read(pipe, &mut bytes[..]).ok()).unwrap_or(0);
    let text = String::from_utf8_lossy(&bytes[..length]);
    let is_news = |line: &&str| !["Remote debugging", "Exiting"].iter().any(|usual| line.starts_with(usual));
    text.lines().rfind(is_news).map(|line| format!("; it said: {}", line.trim())).unwrap_or_default()
}

pub fn discard(pipe: OwnedFd) {
    std::thread::spawn(|| std::io::copy(&mut std::fs::File::from(pipe).by_ref(), &mut std::io::sink()));
}
