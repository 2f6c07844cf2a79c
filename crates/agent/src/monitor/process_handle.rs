//! Tells when a process that is neither a child nor a tracee has ended, and how.

use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use protocol::Ending;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags};

pub struct ProcessHandle {
    pub pid: u32,
    start_time: Option<u64>,
    /// Absent before Linux 5.3.
    pub pidfd: Option<OwnedFd>,
}

impl ProcessHandle {
    pub fn open(pid: u32) -> Self {
        let pidfd = Pid::from_raw(pid as i32)
            .and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok());
        Self { pid, start_time: job::birth(pid), pidfd }
    }

    pub fn has_ended(&self) -> bool {
        if let Some(pidfd) = &self.pidfd {
            let mut descriptors = [PollFd::new(pidfd, PollFlags::IN)];
            return rustix::event::poll(&mut descriptors, Some(&Timespec::default())) == Ok(1);
        }
        let stat = job::stat_of(self.pid).filter(|stat| Some(stat.starttime) == self.start_time);
        stat.is_none_or(|stat| stat.state == 'Z' && stat.num_threads == 1)
    }

    /// For a process that has ended. Before Linux 6.15, it is known only until the parent has reaped the process.
    pub fn get_ending(&self) -> Option<Ending> {
        let zombie = job::stat_of(self.pid).filter(|stat| Some(stat.starttime) == self.start_time);
        let of_reaped = || crate::system::get_reaped_status(self.pidfd.as_ref()?);
        let status = zombie.and_then(|stat| stat.exit_code).or_else(of_reaped)?;
        Some(Ending::of(ExitStatus::from_raw(status)))
    }
}
