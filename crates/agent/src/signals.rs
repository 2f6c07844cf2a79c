//! The signals that the agent receives, and those that it passes on to the launcher.
//!
//! Under `pardb run`, the front end, the agent and the launcher stay in the user's process group, so Ctrl-C, Ctrl-Z and a
//! scheduler reach the launcher as they would without pardb. The front end cannot tell such a signal from one that was
//! sent to it alone. The agent can, since only the former reaches it too.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use logging::LogError;
use protocol::Signal;
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::agent::Agent;

/// How long after a signal to the process group the front end may ask for it to be passed on. It reports first.
const FORWARDING_WINDOW: Duration = Duration::from_secs(60);

/// The signals that `pardb run` passes on to the launcher.
pub fn list_forwarded_signals() -> impl Iterator<Item = i32> {
    use libc::*;
    let named = [
        SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGCONT, SIGTSTP, SIGURG, SIGXCPU,
        SIGWINCH, SIGPWR,
    ];
    named.into_iter().chain(SIGRTMIN()..=SIGRTMAX())
}

pub struct Signals {
    pub descriptor: OwnedFd,
    /// When each signal last arrived, unless the front end has asked for it since.
    received: BTreeMap<Signal, Instant>,
}

impl Signals {
    /// It must come before any thread.
    pub fn new() -> Result<Self> {
        let signals: Vec<_> =
            list_forwarded_signals().chain([libc::SIGCHLD, libc::SIGTTIN, libc::SIGTTOU]).collect();
        Ok(Self { descriptor: crate::system::open_signal_descriptor(&signals)?, received: BTreeMap::new() })
    }

    fn read_pending(&mut self) -> Vec<Signal> {
        const RECORD_SIZE: usize = size_of::<libc::signalfd_siginfo>();
        let mut records = [0; 16 * RECORD_SIZE];
        let length = rustix::io::read(&self.descriptor, &mut records).unwrap_or(0);
        let signals: Vec<_> =
            records[..length].chunks(RECORD_SIZE).map(|record| Signal(record[0].into())).collect();
        self.received.extend(signals.iter().map(|&signal| (signal, Instant::now())));
        signals
    }
}

impl Agent {
    /// Handles the pending signals, among them those that announce events of children and tracees.
    pub fn read_signals(&mut self) {
        for signal in self.signals.read_pending().into_iter().filter(|signal| signal.asks_to_end()) {
            tracing::info!(%signal, "the agent has received a signal");
            if !self.is_unattended() {
                self.must_end = true;
            } else if signal != Signal::TERM && self.uplink.is_none() {
                // SIGTERM may mean that a time limit is up, and then the ranks' deaths are worth a report.
                self.begin_collapse();
            }
        }
        self.collect();
    }

    pub fn has_received_signal(&self, signal: Signal) -> bool {
        self.signals.received.get(&signal).is_some_and(|time| time.elapsed() < FORWARDING_WINDOW)
    }

    /// Sends a signal to the launcher, unless that has received it along with pardb.
    pub fn forward_signal(&mut self, signal: Signal) {
        let Some(launcher) = self.find_signal_target() else { return };
        // The kernel holds a lock while it signals a process group, and this call waits for that lock.
        rustix::process::setpgid(None, Some(rustix::process::getpgrp()))
            .log_error("wait for a signal's delivery");
        self.read_signals();
        if signal.asks_to_end() {
            self.announce_collapse();
        }
        if !self.has_received_signal(signal) {
            crate::system::send_numbered_signal(launcher, signal.0).log_error("pass a signal on");
        }
        self.signals.received.remove(&signal);
    }

    /// The ranks' deaths are no failure once the launcher has ended, or nobody reads its output, as after `| head`.
    pub fn detect_collapse(&mut self) {
        let Some(job) = self.launched.as_ref().filter(|job| job.plan.may_monitor && !self.is_collapsing)
        else {
            return;
        };
        let has_launcher_ended = match job.step_launcher {
            Some(launcher) => !launcher.is_alive(),
            None => {
                job.plan.has_launcher
                    && job.launcher.is_some_and(|pid| self.tracer.child_status(pid).is_some())
            }
        };
        let is_output_closed = self.host_output.as_ref().is_some_and(|output| {
            let mut descriptors = [PollFd::new(output, PollFlags::empty())];
            rustix::event::poll(&mut descriptors, Some(&Timespec::default())) == Ok(1)
        });
        if has_launcher_ended || is_output_closed {
            self.begin_collapse();
        }
    }
}
