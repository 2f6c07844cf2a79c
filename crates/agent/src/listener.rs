//! Abstract Unix sockets that accept connections from the agent's own user.
//!
//! An abstract socket leaves no file, but any user can connect to it, so each side checks its peer before it reads.

use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use anyhow::{Result, ensure};
use logging::LogError;

/// Returns the pid of the peer, or an error if that belongs to another user.
pub fn check_peer(socket: &UnixStream) -> Result<u32> {
    let peer = rustix::net::sockopt::socket_peercred(socket)?;
    ensure!(
        peer.uid == rustix::process::geteuid(),
        "the peer is another user, with uid {}",
        peer.uid.as_raw()
    );
    Ok(peer.pid.as_raw_pid() as u32)
}

/// Dropping it closes the socket.
pub struct LocalListener(UnixListener);

impl LocalListener {
    pub fn bind(name: &str) -> Result<UnixListener> {
        Ok(UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?)
    }

    /// Starts a thread that calls `handle` with each connection and the pid of its peer.
    pub fn spawn(
        listener: UnixListener,
        mut handle: impl FnMut(UnixStream, u32) + Send + 'static,
    ) -> Result<Self> {
        let owner = Self(listener.try_clone()?);
        std::thread::spawn(move || {
            for connection in listener.incoming() {
                if connection.as_ref().is_err_and(|error| error.kind() == ErrorKind::InvalidInput) {
                    return;
                }
                if let Some(socket) = connection.log_error("accept a local connection")
                    && let Some(pid) = check_peer(&socket).log_error("accept a local connection")
                {
                    handle(socket, pid);
                }
            }
        });
        Ok(owner)
    }
}

impl Drop for LocalListener {
    /// The accepting thread then gets EINVAL.
    fn drop(&mut self) {
        rustix::net::shutdown(&self.0, rustix::net::Shutdown::Both).log_error("close a listening socket");
    }
}
