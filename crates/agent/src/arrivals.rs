//! The door at which the agent meets the starters, and how it takes their ranks in.

use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use logging::LogError;
use protocol::{Debuggee, Stream, link};
use ranks::{Rank, RankSet};
use recorder::monitor::Mode;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use serde::{Deserialize, Serialize};
use target::Target;

use crate::agent::Agent;
use crate::family::{Expectation, Family};
use crate::launch::Starter;
use crate::link::{Inbound, Mailbox};
use crate::listener::LocalListener;
use crate::monitor::{MonitoredRank, Preload};

/// Each captured stream brings its new far end and the launcher's old one. Three channels to the launcher may follow.
pub const DESCRIPTOR_LIMIT: usize = 7;

/// A starter speaks as soon as it has connected, unless the machine is far overloaded.
const HELLO_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub rank: Option<u32>,
    pub size: Option<u32>,
    pub streams: Vec<Stream>,
    /// Its command runs a setuid program.
    pub is_privileged: bool,
    pub linkage: Linkage,
    pub is_contained: bool,
}

/// Of the program that a starter is about to execute.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Linkage {
    Dynamic,
    Static,
    /// It is unreadable, or for another architecture.
    Unsupported,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Admission {
    pub is_traced: bool,
    /// The path of the library to preload, if the rank is to have it.
    pub recorder: Option<String>,
    /// The value of [`recorder::monitor::CONFIG_VARIABLE`]. Without it, the library only records.
    pub preload_config: Option<String>,
}

/// A starter that waits for leave to run its program.
pub struct Arrival {
    pid: u32,
    hello: Hello,
    /// What the rank will write to, and what the launcher believes that it writes to.
    outputs: Vec<(Stream, OwnedFd, OwnedFd)>,
    launcher_channels: Vec<OwnedFd>,
    socket: UnixStream,
}

impl Arrival {
    pub fn answer(self, answer: Result<Admission, String>) {
        link::send(&self.socket, &answer).log_error("reply to a starter");
    }
}

/// Posts an [`Arrival`] for each starter that connects.
pub fn accept_starters(listener: UnixListener, mailbox: Mailbox) -> Result<LocalListener> {
    LocalListener::spawn(listener, move |socket, pid| {
        if let Some(arrival) = greet(socket, pid).log_error("greet a starter") {
            mailbox.post(Inbound::Arrival(arrival));
        }
    })
}

fn greet(socket: UnixStream, pid: u32) -> Result<Arrival> {
    link::send(&socket, &(std::process::id() as i32))?;
    socket.set_read_timeout(Some(HELLO_PATIENCE))?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTOR_LIMIT))];
    let (mut extras, mut bytes) = (RecvAncillaryBuffer::new(&mut space), [0; 256]);
    let length = rustix::net::recvmsg(
        &socket,
        &mut [IoSliceMut::new(&mut bytes)],
        &mut extras,
        RecvFlags::CMSG_CLOEXEC,
    )?
    .bytes;
    let mut bytes = &bytes[..length];
    link::expect_greeting(&mut bytes)?;
    let hello: Hello = link::receive(bytes)?;
    let rights = extras.drain().filter_map(|extra| {
        if let RecvAncillaryMessage::ScmRights(rights) = extra { Some(rights) } else { None }
    });
    let mut descriptors = rights.flatten();
    let outputs: Option<_> = hello
        .streams
        .iter()
        .map(|&stream| Some((stream, descriptors.next()?, descriptors.next()?)))
        .collect();
    let outputs = outputs.context("the agent has too many open files")?;
    Ok(Arrival { pid, hello, outputs, launcher_channels: descriptors.collect(), socket })
}

impl Agent {
    /// Creates the library's file and socket on first use.
    fn get_preload(&mut self) -> Option<&Preload> {
        if self.preload.is_none() {
            self.preload = Preload::new(self.mailbox.clone()).log_error("provide the preloaded library");
        }
        self.preload.as_ref()
    }

    /// Gives a new rank the job's settings and breakpoints.
    fn configure_new_rank(&self, rank: &mut dyn Debuggee) {
        rank.configure(&self.settings);
        rank.set_breakpoints(&self.breakpoints);
        rank.guard(!self.is_collapsing);
    }

    pub fn create_family(
        &mut self,
        target: Box<dyn Target>,
        rank: Rank,
        size: Option<u32>,
        records: bool,
    ) -> Option<Family> {
        let plan = self.launched.as_ref()?.plan.clone();
        let expectation = Expectation { programs: plan.programs, has_launcher: plan.has_launcher, records };
        let mut family = Family::new(target, self.identity(rank, size), expectation);
        self.configure_new_rank(&mut family);
        if plan.held_at_start.contains(rank) {
            family.hold_at_start();
        }
        Some(family)
    }

    pub fn add_monitored_rank(
        &mut self,
        rank: Rank,
        size: Option<u32>,
        pid: u32,
        launcher_channels: Vec<OwnedFd>,
    ) {
        let identity = self.identity(rank, size);
        let mut monitored =
            MonitoredRank::new(self.tracer.clone(), self.doorbells.clone(), identity, pid, launcher_channels);
        self.configure_new_rank(&mut monitored);
        self.ranks.insert(rank, Box::new(monitored));
    }

    /// A starter that is dropped unanswered ends with a message.
    pub fn admit(&mut self, mut arrival: Arrival) {
        let Some(job) = self.launched.as_mut().filter(|job| !job.is_being_killed && !job.has_ended) else {
            return;
        };
        let is_top_process = Some(arrival.pid) == job.launcher;
        let (rank, size) = match arrival.hello.rank {
            _ if is_top_process => (0, Some(1)),
            Some(rank) => (rank.min(ranks::MAX_RANK), arrival.hello.size),
            None if self.uplink.is_none() => (job.starters.len() as u32, None),
            None => {
                return arrival
                    .answer(Err("pardb does not know how this launcher tells a process its rank".into()));
            }
        };
        tracing::debug!(rank, pid = arrival.pid, "a starter has arrived");
        let starter = Starter { rank, pid: arrival.pid, birth: job::birth(arrival.pid) };
        job.starters.push(starter);
        // The top process may be a script, which starts the selected ranks.
        let is_selected = job.plan.traced.contains(rank) || is_top_process && !job.plan.was_detached;
        let comes_later = is_selected && arrival.hello.is_privileged;
        job.privileged.extend(comes_later.then_some(starter));
        let is_unattended = job.plan.is_unattended;

        let admission = if comes_later {
            self.size = size.or(self.size);
            Ok(self.admit_privileged())
        } else if is_selected {
            self.add_rank(&mut arrival, rank, size)
        } else {
            Ok(Admission::default())
        };
        if !comes_later {
            let is_added = is_selected && admission.is_ok() && self.ranks.contains_key(&rank);
            self.take_start(&RankSet::one(rank), size, is_added);
        }
        for (stream, reader, original) in std::mem::take(&mut arrival.outputs) {
            if let Err(error) = self.outputs.add(reader, Some(rank), stream, Some(original)) {
                return self.fail(rank, format!("cannot read its output: {error}"));
            }
        }
        match admission {
            Ok(admission) => arrival.answer(Ok(admission)),
            Err(error) => {
                self.fail(rank, crate::attach::classify_attach_error(error));
                // A job that cannot be debugged should not use up the user's time.
                if is_unattended || self.ranks.contains_key(&rank) {
                    arrival.answer(Ok(Admission::default()));
                }
            }
        }
    }

    /// The rank behind a setuid program is attached to once it shows.
    fn admit_privileged(&mut self) -> Admission {
        let records =
            self.launched.as_ref().is_some_and(|job| job.plan.records) && self.settings.gpu.is_none();
        let preload = if records { self.get_preload() } else { None };
        Admission { recorder: preload.map(Preload::get_library_path), ..Admission::default() }
    }

    /// Begins to monitor or to trace a starter's process.
    fn add_rank(&mut self, arrival: &mut Arrival, rank: Rank, size: Option<u32>) -> Result<Admission> {
        let plan = self.launched.as_ref().context("the job has ended")?.plan.clone();
        let Hello { linkage, is_contained, .. } = arrival.hello;
        ensure!(
            !self.ranks.contains_key(&rank),
            "a second process claims to be this rank, and is not debugged"
        );
        if linkage == Linkage::Unsupported && plan.is_unattended {
            if !plan.has_limitation {
                self.note_limitation(
                    "a rank's program is unreadable or not for x86-64, so it runs undebugged".into(),
                );
            }
            return Ok(Admission::default());
        }
        let handover = self.handover(rank, size);
        // Breakpoints need ptrace from the start, and the library cannot report from a container or a static program.
        let needs_tracing = !self.breakpoints.is_empty() || !self.settings.signals.is_empty();
        let can_report = linkage == Linkage::Dynamic && !is_contained;
        let mode =
            if plan.may_monitor && can_report && !needs_tracing { Mode::Monitored } else { Mode::Traced };
        // Another debugger would show the recorder's frames.
        let preload = if plan.records && handover.is_none() { self.get_preload() } else { None };
        let mut admission = Admission {
            is_traced: false,
            recorder: preload.map(Preload::get_library_path),
            preload_config: preload
                .filter(|_| !is_contained)
                .map(|preload| preload.format_config(mode, arrival.pid, &plan.programs)),
        };
        if mode == Mode::Monitored && admission.recorder.is_some() {
            self.add_monitored_rank(rank, size, arrival.pid, std::mem::take(&mut arrival.launcher_channels));
            return Ok(admission);
        }
        let target = self.tracer.seize(arrival.pid, !plan.is_unattended)?;
        let family = self
            .create_family(target, rank, size, admission.recorder.is_some())
            .context("the job has ended")?;
        let debuggee: Box<dyn Debuggee> = match handover {
            Some(handover) => Box::new(crate::gpu::Bridged::new(family, handover)),
            None => Box::new(family),
        };
        self.ranks.insert(rank, debuggee);
        admission.is_traced = true;
        Ok(admission)
    }
}
