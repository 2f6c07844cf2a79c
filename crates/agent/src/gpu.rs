//! Hands ranks to a GPU vendor's debugger.

use std::process::Command;

use anyhow::{Context, Result};
use bridge::{Bridge, Subject};
use engine::{Identity, Runtimes};
use protocol::{Answer, Breakpoint, Debuggee, GpuChoice, Happening, Query, Resume, Settings};
use ranks::{Rank, RankSet};
use rustix::process::{Pid, Rlimit, Signal};

use crate::agent::Agent;
use crate::doorbells::Doorbells;
use crate::family::Family;

/// What it takes to start a debugger for one rank.
pub struct Handover {
    choice: GpuChoice,
    identity: Identity,
    doorbells: Doorbells,
    open_files: Rlimit,
}

impl Handover {
    fn command_for(&self, pid: u32) -> Result<Command> {
        let of_program = || job::gpu::debugger_for_process(pid).map(str::to_owned);
        let name = self.choice.debugger.clone().or_else(of_program);
        let name = name
            .context("its program uses no GPU library that pardb knows; --gpu-debugger names a debugger")?;
        let path = job::find_program(name.as_ref(), ".".as_ref());
        let mut command = Command::new(path.with_context(|| {
            format!("{name} is not on PATH on {}; --gpu-debugger gives its path", job::host_name())
        })?);
        crate::system::isolate(&mut command, self.open_files, crate::system::Isolation::OutlivesAgent);
        Ok(command)
    }

    fn start(&self, command: Command, pid: u32, is_running: bool, is_suspended: bool) -> Result<Bridge> {
        let Identity { rank, size, .. } = self.identity;
        let owner_of_library = |path: &str| runtimes::Known.owner_of_library(path);
        let bridge = Bridge::attach(
            command,
            Subject {
                pid,
                rank,
                size,
                is_running,
                is_suspended,
                stop_thread: crate::system::stop_thread,
                owner_of_library,
                posture_of: runtimes::posture::of_frames,
            },
        )?;
        self.doorbells.add(bridge.doorbell(), rank).map(|()| bridge)
    }

    pub fn attach(&self, pid: u32) -> Result<Bridge> {
        self.start(self.command_for(pid)?, pid, true, false)
    }
}

/// A launched rank. The engine follows it through its wrappers, and the debugger gets it at its program's first instruction.
pub struct Bridged {
    family: Family,
    handover: Option<Handover>,
    bridge: Option<Bridge>,
}

impl Bridged {
    pub fn new(mut family: Family, handover: Handover) -> Self {
        family.keep_for_handover(true);
        Self { family, handover: Some(handover), bridge: None }
    }

    fn rank(&self) -> &dyn Debuggee {
        self.bridge.as_ref().map_or(&self.family, |bridge| bridge as &dyn Debuggee)
    }

    fn rank_mut(&mut self) -> &mut dyn Debuggee {
        self.bridge.as_mut().map_or(&mut self.family, |bridge| bridge as &mut dyn Debuggee)
    }

    fn hand_over(&mut self, handover: &Handover) -> Result<()> {
        let (pid, is_running) = (self.family.pids()[0], self.family.is_running());
        let command = handover.command_for(pid).inspect_err(|_| self.family.keep_for_handover(false))?;
        let signal = |signal| Pid::from_raw(pid as i32).map(|pid| rustix::process::kill_process(pid, signal));
        signal(Signal::STOP);
        self.family.detach();
        let mut bridge =
            handover.start(command, pid, is_running, true).inspect_err(|_| _ = signal(Signal::KILL))?;
        self.family.pass_orders_to(&mut bridge);
        self.bridge = Some(bridge);
        Ok(())
    }
}

impl Debuggee for Bridged {
    fn poll(&mut self) -> Option<Happening> {
        self.rank_mut().poll().or_else(|| {
            let handover = self.handover.take_if(|_| self.family.is_ready_for_handover())?;
            let outcome = self.hand_over(&handover);
            outcome
                .err()
                .map(|error| Happening::Failure(format!("no GPU debugger has it: {error:#}")))
                .or_else(|| self.poll())
        })
    }

    fn tick(&mut self) {
        self.rank_mut().tick()
    }

    fn pids(&self) -> Vec<u32> {
        self.rank().pids()
    }

    fn is_running(&self) -> bool {
        self.rank().is_running()
    }

    fn is_still(&self) -> bool {
        self.rank().is_still()
    }

    fn pause(&mut self, paused: bool) {
        self.rank_mut().pause(paused)
    }

    fn interrupt(&mut self) {
        self.rank_mut().interrupt()
    }

    fn resume(&mut self, how: &Resume) -> Result<()> {
        self.rank_mut().resume(how)
    }

    fn configure(&mut self, settings: &Settings) {
        self.rank_mut().configure(settings)
    }

    fn set_breakpoints(&mut self, breakpoints: &[Breakpoint]) {
        self.rank_mut().set_breakpoints(breakpoints)
    }

    fn guard(&mut self, wanted: bool) {
        self.rank_mut().guard(wanted)
    }

    fn ask(
        &mut self,
        thread: Option<u32>,
        query: &Query,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Vec<Answer>> {
        self.rank_mut().ask(thread, query, is_cancelled)
    }

    fn detach(&mut self) {
        self.rank_mut().detach()
    }

    fn kill(&mut self) {
        self.rank_mut().kill()
    }
}

impl Agent {
    /// Nothing for a rank that stays with the engine.
    pub fn handover(&mut self, rank: Rank, size: Option<u32>) -> Option<Handover> {
        let choice = self.settings.gpu.clone().filter(|choice| choice.ranks.contains(rank))?;
        Some(Handover {
            choice,
            identity: self.identity(rank, size),
            doorbells: self.doorbells.clone(),
            open_files: self.open_files,
        })
    }

    /// For a rank that has stopped in a kernel. A GPU may stop as a whole.
    pub fn warn_of_shared_device(&mut self, rank: Rank) {
        let is_bridged = self.settings.gpu.as_ref().is_some_and(|choice| choice.ranks.contains(rank));
        if !is_bridged || self.watch.warned_of_sharing.contains(rank) {
            return;
        }
        self.watch.warned_of_sharing.insert(rank);
        let devices = |rank: &dyn Debuggee| {
            rank.pids().first().map(|&pid| job::gpu::devices_of(pid)).unwrap_or_default()
        };
        let own = devices(self.ranks[&rank].as_ref());
        let others: RankSet = self
            .ranks
            .iter()
            .filter(|(number, other)| **number != rank && !devices(other.as_ref()).is_disjoint(&own))
            .map(|other| *other.0)
            .collect();
        if !others.is_empty() {
            let note = format!(
                "its GPU is stopped, and is open in {} too, whose kernels may wait until it goes on",
                others.named()
            );
            self.news.note(&RankSet::one(rank), false, note);
        }
    }
}
