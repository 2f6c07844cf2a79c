//! Receives the notifications of the preloaded library.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use logging::LogError;
use recorder::monitor::{Notification, Reply};

use crate::link::{Inbound, Mailbox};
use crate::listener::LocalListener;

const PATH_LIMIT: u32 = 1 << 16;

/// A notification whose sender is blocked. Dropping it replies [`Reply::Continue`].
pub struct Notice {
    pub pid: u32,
    pub notification: Notification,
    pub path: PathBuf,
    pub socket: UnixStream,
}

impl Notice {
    pub fn reply(mut self, reply: Reply) {
        self.socket.write_all(&[reply as u8]).log_error("reply to a rank's notification");
    }
}

pub fn listen(socket_name: &str, mailbox: Mailbox) -> Result<LocalListener> {
    LocalListener::spawn(LocalListener::bind(socket_name)?, move |socket, pid| {
        // The sender may be stopped before it has written, and must not hold up the others.
        let mailbox = mailbox.clone();
        let receive = move || {
            if let Some(notice) = read_notice(socket, pid).log_error("read a rank's notification") {
                mailbox.post(Inbound::Notice(notice));
            }
        };
        std::thread::Builder::new().spawn(receive).log_error("start a thread for a rank's notification");
    })
}

fn read_notice(mut socket: UnixStream, pid: u32) -> Result<Notice> {
    let mut notification = Notification::default();
    socket.read_exact(bytemuck::bytes_of_mut(&mut notification))?;
    ensure!(notification.path_length <= PATH_LIMIT, "the path has {} bytes", notification.path_length);
    let mut path = vec![0; notification.path_length as usize];
    socket.read_exact(&mut path)?;
    Ok(Notice { pid, notification, path: OsString::from_vec(path).into(), socket })
}
