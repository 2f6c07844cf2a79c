//! One TLS connection as two halves, so that a thread that waits to read never keeps another from writing.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use logging::LogError;
use rustls::Connection;

/// A read fails after this long without a byte, so each end must say something more often.
pub const SILENCE: Duration = Duration::from_secs(5);

/// For each step of a handshake, in which a thousand nodes may have come at once.
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);

const CHUNK: usize = 32 << 10;

pub struct Stream {
    pub reader: Reader,
    pub writer: Writer,
    pub peer: IpAddr,
}

struct Shared {
    socket: TcpStream,
    /// It is never locked while the socket is waited for.
    connection: Mutex<Connection>,
}

/// Dropping it cuts the link.
pub struct Reader {
    shared: Arc<Shared>,
    /// Bytes from the socket, of which those from `taken` on are still to be decrypted.
    sealed: Vec<u8>,
    taken: usize,
}

/// Dropping it tells the peer that no more will come.
pub struct Writer(Arc<Shared>);

impl Shared {
    fn connection(&self) -> MutexGuard<'_, Connection> {
        self.connection.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Stream {
    pub(crate) fn handshake(mut socket: TcpStream, mut connection: Connection) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(HANDSHAKE_PATIENCE))?;
        while connection.is_handshaking() || connection.wants_write() {
            connection.complete_io(&mut socket)?;
        }
        socket.set_read_timeout(Some(SILENCE))?;
        let peer = socket.peer_addr()?.ip().to_canonical();
        let shared = Arc::new(Shared { socket, connection: connection.into() });
        Ok(Self {
            reader: Reader { shared: shared.clone(), sealed: Vec::new(), taken: 0 },
            writer: Writer(shared),
            peer,
        })
    }
}

impl Reader {
    pub fn set_patience(&self, patience: Duration) -> io::Result<()> {
        self.shared.socket.set_read_timeout(Some(patience))
    }
}

impl Read for Reader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            let mut connection = self.shared.connection();
            match connection.reader().read(into) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            if self.taken < self.sealed.len() {
                self.taken += connection.read_tls(&mut &self.sealed[self.taken..])?;
                connection.process_new_packets().map_err(io::Error::other)?;
                continue;
            }
            drop(connection);
            let mut fresh = [0; CHUNK];
            // Messages carry their lengths, so one that was cut short shows without TLS's own farewell.
            let length @ 1.. = (&self.shared.socket).read(&mut fresh)? else { return Ok(0) };
            (self.sealed, self.taken) = (fresh[..length].to_vec(), 0);
        }
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (mut connection, mut sealed) = (self.0.connection(), Vec::new());
        let length = connection.writer().write(&bytes[..bytes.len().min(CHUNK)])?;
        while connection.wants_write() {
            connection.write_tls(&mut sealed)?;
        }
        drop(connection);
        (&self.0.socket).write_all(&sealed).map(|()| length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.shared.socket.shutdown(Shutdown::Both).log_error("close a TLS connection");
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.0.socket.shutdown(Shutdown::Write).log_error("close the sending side of a TLS connection");
    }
}
