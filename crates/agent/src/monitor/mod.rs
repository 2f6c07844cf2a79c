//! The agent's side of the preloaded library: ranks that run untraced until they fail, and what the library reports.

mod entry_hooks;
mod listener;
mod notifications;
mod process_handle;
mod rank;
mod renumbering;

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;

use anyhow::Result;
pub use listener::Notice;
pub use rank::MonitoredRank;
use recorder::monitor::Mode;
pub use renumbering::Renumbering;

use crate::link::Mailbox;
use crate::listener::LocalListener;

/// The names of programs that the library reports when they start, apart from launchers and the job's own programs.
const REPORTED_PROGRAMS: [&str; 7] =
    ["pardb", "apptainer", "singularity", "bwrap", "ch-run", "enroot", "shifter"];

/// The library's file and the socket that it reports to. Both last as long as the agent.
pub struct Preload {
    /// Ranks open it through `/proc`.
    library: File,
    socket_name: String,
    _listener: LocalListener,
}

impl Preload {
    pub fn new(mailbox: Mailbox) -> Result<Self> {
        let mut library =
            File::from(rustix::fs::memfd_create("pardb-recorder", rustix::fs::MemfdFlags::CLOEXEC)?);
        library.write_all(recorder::LIBRARY)?;
        let socket_name = format!("pardb-{}", hex::encode(&network::Credentials::new_secret()?[..8]));
        let listener = listener::listen(&socket_name, mailbox)?;
        Ok(Self { library, socket_name, _listener: listener })
    }

    pub fn get_library_path(&self) -> String {
        runtimes::recorder_path(std::process::id(), self.library.as_raw_fd())
    }

    /// The value of [`recorder::monitor::CONFIG_VARIABLE`] for the rank whose exec wrapper has `wrapper_pid`.
    pub fn format_config(&self, mode: Mode, wrapper_pid: u32, programs: &[std::path::PathBuf]) -> String {
        let program_names = programs.iter().filter_map(|path| path.file_name()?.to_str());
        let names: Vec<_> =
            job::LAUNCHER_PREFIXES.iter().copied().chain(REPORTED_PROGRAMS).chain(program_names).collect();
        format!("{},{wrapper_pid},{},{}", mode as u8 as char, self.socket_name, names.join("/"))
    }
}
