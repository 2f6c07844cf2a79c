//! A port at which other nodes can link up. Anybody can knock, so a stranger must cost little and block nothing.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use logging::LogError;
use rustls::ServerConnection;

use crate::{Credentials, Stream};

/// With so many handshakes under way, the oldest is given up for the next, once it has had `SHORTEST_TURN`.
const HANDSHAKE_LIMIT: usize = 48;
const SHORTEST_TURN: Duration = Duration::from_millis(100);

/// Dropping it closes the port.
pub struct Door {
    /// The listening socket. Only as a stream can it be shut down, which wakes the thread that accepts.
    socket: TcpStream,
    port: u16,
    is_closed: Arc<AtomicBool>,
}

/// The handshakes under way, oldest first.
#[derive(Default)]
struct Porch {
    waiting: Mutex<BTreeMap<usize, (Instant, TcpStream)>>,
    has_room: Condvar,
}

impl Porch {
    fn enter(&self, number: usize, socket: &TcpStream) -> Option<()> {
        let mut waiting = self.waiting.lock().ok()?;
        while waiting.len() >= HANDSHAKE_LIMIT {
            let oldest = waiting.first_entry()?;
            match SHORTEST_TURN.checked_sub(oldest.get().0.elapsed()) {
                Some(rest) => waiting = self.has_room.wait_timeout(waiting, rest).ok()?.0,
                None => _ = oldest.remove().1.shutdown(Shutdown::Both).log_error("drop a pending handshake"),
            }
        }
        waiting.insert(number, (Instant::now(), socket.try_clone().ok()?));
        Some(())
    }

    fn leave(&self, number: usize) -> Option<()> {
        self.has_room.notify_one();
        self.waiting.lock().ok()?.remove(&number).map(drop)
    }
}

impl Door {
    /// With no `place`, it takes a free port on all interfaces. Each peer that has proved itself is given to `welcome`, in
    /// a thread of its own.
    pub fn open(
        place: Option<SocketAddr>,
        credentials: &Credentials,
        welcome: impl Fn(Stream) + Send + Sync + 'static,
    ) -> Result<Self> {
        let port = place.map_or(0, |place| place.port());
        // An address that a router leads here cannot be bound.
        let everywhere =
            [SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)), (Ipv4Addr::UNSPECIFIED, port).into()];
        let places: Vec<_> = place.into_iter().chain(everywhere).collect();
        let listener = TcpListener::bind(&places[..]).context("cannot open a port for the other nodes")?;
        let door = Self {
            socket: OwnedFd::from(listener.try_clone()?).into(),
            port: listener.local_addr()?.port(),
            is_closed: Arc::default(),
        };
        let (config, is_closed) = (credentials.for_accepting()?, door.is_closed.clone());
        let (porch, welcome) = (Arc::new(Porch::default()), Arc::new(welcome));
        std::thread::spawn(move || {
            let knocks = listener.incoming().take_while(|_| !is_closed.load(Ordering::Relaxed));
            for (number, socket) in knocks.enumerate() {
                let Some(socket) = socket.ok().filter(|socket| porch.enter(number, socket).is_some()) else {
                    std::thread::sleep(SHORTEST_TURN);
                    continue;
                };
                let (porch, config, welcome) = (porch.clone(), config.clone(), welcome.clone());
                let greet = move || {
                    let stream = Stream::handshake(socket, ServerConnection::new(config).ok()?.into());
                    porch.leave(number).and(stream.ok()).map(&*welcome)
                };
                std::thread::Builder::new().spawn(greet).log_error("start a thread for a handshake");
            }
        });
        Ok(door)
    }

    pub fn port(&self) -> u16 {
        self.port
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        self.is_closed.store(true, Ordering::Relaxed);
        self.socket.shutdown(Shutdown::Both).log_error("close the listening socket");
    }
}
