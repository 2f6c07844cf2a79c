//! Sends notifications to the agent. Everything here is safe in a signal handler.

use core::ffi::CStr;

use super::config::Config;
use super::is_reporting;
use crate::monitor::{Notification, Reply, kind};
use crate::preload::system::{self, Descriptor, address_of};

const AF_UNIX: usize = 1;
const SOCK_STREAM_CLOEXEC: usize = 0o2000001;
const SOL_SOCKET: usize = 1;
const SO_PEERCRED: usize = 17;
const MSG_NOSIGNAL: usize = 0x4000;
const PR_SET_PTRACER: usize = 0x5961_6d61;

/// Blocks until the agent has replied. Without an agent, the reply is [`Reply::Continue`].
pub fn notify(kind: u32, value: u32, detail: u32, path: &CStr) -> Reply {
    let exchange = || {
        let config = Config::get()?;
        let socket = connect(config, kind)?;
        let path = path.to_bytes();
        let notification = Notification {
            kind,
            wrapper_pid: config.wrapper_pid,
            value,
            detail,
            path_length: path.len() as u32,
        };
        let mut reply = Reply::Continue as u8;
        // SAFETY: each address and length describes a live value.
        unsafe {
            let header = address_of(&notification);
            system::call(system::SENDTO, [socket.0, header, size_of::<Notification>(), MSG_NOSIGNAL]).ok()?;
            if !path.is_empty() {
                system::call(system::SENDTO, [socket.0, address_of(path), path.len(), MSG_NOSIGNAL]).ok()?;
            }
            system::call(system::READ, [socket.0, address_of(&raw mut reply), 1]).ok()?;
        }
        Some(Reply::from_byte(reply))
    };
    exchange().unwrap_or(Reply::Continue)
}

/// Under Yama only ancestors may attach, unless the process names one other. An MPI library names all processes, for
/// its single-copy transfers, and that must not be undone. The exec wrapper has named the agent for its own process.
fn must_name_tracer(config: &Config, notification_kind: u32) -> bool {
    let precedes_mpi = matches!(notification_kind, kind::PROGRAM_START | kind::MPI_INIT | kind::STATIC_EXEC);
    let is_first_contact = !is_reporting() && config.wrapper_pid != system::get_pid();
    precedes_mpi && is_first_contact || notification_kind == kind::FATAL_SIGNAL
}

fn connect(config: &Config, notification_kind: u32) -> Option<Descriptor> {
    let name = config.socket_name;
    // A `sockaddr_un` whose path begins with a zero is abstract.
    let mut address = [0u8; 110];
    address[0] = AF_UNIX as u8;
    address.get_mut(3..3 + name.len())?.copy_from_slice(name);
    let mut credentials = [0u32; 3];
    let mut credentials_size = size_of_val(&credentials) as u32;
    // SAFETY: each address and length describes a live value.
    unsafe {
        let mut opened = system::call(system::SOCKET, [AF_UNIX, SOCK_STREAM_CLOEXEC]);
        if opened == Err(system::EMFILE) && notification_kind == kind::FATAL_SIGNAL {
            // A dying process has no more use for its standard input.
            drop(Descriptor(0));
            opened = system::call(system::SOCKET, [AF_UNIX, SOCK_STREAM_CLOEXEC]);
        }
        let socket = Descriptor(opened.ok()?);
        system::call(system::CONNECT, [socket.0, address_of(&address), 3 + name.len()]).ok()?;
        let (buffer, size) = (address_of(&raw mut credentials), address_of(&raw mut credentials_size));
        system::call(system::GETSOCKOPT, [socket.0, SOL_SOCKET, SO_PEERCRED, buffer, size]).ok()?;
        // Any user can bind an abstract name that has become free.
        if system::call(system::GETEUID, []) != Ok(credentials[1] as usize) {
            return None;
        }
        if must_name_tracer(config, notification_kind) {
            // Without Yama the call fails.
            let _ = system::call(system::PRCTL, [PR_SET_PTRACER, credentials[0] as usize]);
        }
        Some(socket)
    }
}
