//! Reaches a door whose machine has several addresses, of which any may lead nowhere or to somebody else.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::sync::mpsc::channel;
use std::time::Duration;

use rustls::ClientConnection;

use crate::{Credentials, Stream};

/// Long enough for the kernel to repeat its first packet twice.
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);

/// How many of a machine's addresses are offered.
const ADDRESS_LIMIT: usize = 16;

#[derive(Debug)]
pub struct Failure {
    attempts: Vec<String>,
    /// Every address has answered that the door is not there. One alone may be that of the node's own bridge.
    pub is_final: bool,
    /// Something has answered and then broken off, as a door does that is too busy.
    pub is_busy: bool,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.attempts.join(", "))
    }
}

/// Those that another machine might reach. No name is looked up, since a cluster's nodes may not know any.
pub fn own_addresses() -> Vec<IpAddr> {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    let mut addresses: Vec<_> =
        interfaces.filter(|own| !own.is_loopback() && !own.is_link_local()).map(|own| own.ip()).collect();
    addresses.sort_by_key(IpAddr::is_ipv6);
    addresses.truncate(ADDRESS_LIMIT);
    if addresses.is_empty() { vec![Ipv4Addr::LOCALHOST.into()] } else { addresses }
}

/// Tries all addresses at once, and takes the first at which the job's key is proved.
pub fn dial(addresses: &[SocketAddr], credentials: &Credentials) -> Result<Stream, Failure> {
    let (sender, connections) = channel();
    for &address in addresses {
        let sender = sender.clone();
        std::thread::spawn(move || {
            sender.send((address, TcpStream::connect_timeout(&address, CONNECT_PATIENCE)))
        });
    }
    drop(sender);
    let mut failure = Failure { attempts: Vec::new(), is_final: true, is_busy: false };
    for (address, connected) in connections {
        let has_answered = connected.is_ok();
        let begin = || ClientConnection::new(credentials.for_dialling()?, address.ip().into());
        let error = match connected
            .and_then(|socket| Stream::handshake(socket, begin().map_err(io::Error::other)?.into()))
        {
            Ok(stream) => return Ok(stream),
            Err(error) => error,
        };
        let is_stranger = error.kind() == ErrorKind::InvalidData;
        failure.is_final &= is_stranger || error.kind() == ErrorKind::ConnectionRefused;
        failure.is_busy |= has_answered && !is_stranger;
        failure.attempts.push(match error.kind() {
            _ if is_stranger => format!("{address} (not this job's pardb)"),
            ErrorKind::WouldBlock | ErrorKind::TimedOut => format!("{address} (no answer)"),
            kind => format!("{address} ({kind})"),
        });
    }
    Err(failure)
}
