//! Takes hold of processes that are running already.

use std::path::PathBuf;

use anyhow::Context;
use engine::Process;
use protocol::{Answer, Debuggee, ErrorKind, Query, RankProcess};
use ranks::{Groups, RankSet};

use crate::agent::Agent;
use crate::requests::ask;

/// Gives the error of a failed attach its kind.
pub fn classify_attach_error(error: anyhow::Error) -> protocol::Error {
    match error.downcast_ref() {
        Some(target::AttachError::Denied(_)) => {
            protocol::Error::new(ErrorKind::PtraceDenied, format!("{error:#}"))
        }
        _ => error.into(),
    }
}

impl Agent {
    /// Seizes processes and interrupts them all, before any is waited for.
    pub fn seize(&mut self, processes: &[RankProcess], answers: &mut Groups<Answer>) -> Vec<(u32, Process)> {
        let mut seized = Vec::new();
        for &RankProcess { rank, pid, size } in processes {
            let identity = self.identity(rank, Some(size).filter(|&size| size > 0));
            job::foreign_root(pid).into_iter().for_each(symbols::add_root);
            let process = self.tracer.seize(pid, false).and_then(|target| {
                let mut process = Process::new(target, true, identity, &runtimes::Known);
                process.configure(&self.settings);
                process.read_program().map(|()| process).map_err(|error| {
                    let program = PathBuf::from(format!("/proc/{pid}/exe"));
                    job::check_program(&program).context("cannot debug its program").err().unwrap_or(error)
                })
            });
            match process {
                Ok(process) => seized.push((rank, process)),
                Err(error) => answers.insert(rank, Answer::Error(classify_attach_error(error))),
            }
        }
        seized
    }

    /// Makes ranks of running processes, under the engine or a GPU debugger, and gives those that it could.
    pub fn take_hold(&mut self, processes: &[RankProcess], answers: &mut Groups<Answer>) -> RankSet {
        let mut taken = Vec::<(_, Box<dyn Debuggee>)>::new();
        for own in processes {
            match self
                .handover(own.rank, Some(own.size).filter(|&size| size > 0))
                .map(|handover| handover.attach(own.pid))
            {
                Some(Ok(mut bridge)) => {
                    bridge.configure(&self.settings);
                    taken.push((own.rank, Box::new(bridge)));
                }
                Some(Err(error)) => answers.insert(own.rank, Answer::Error(error.into())),
                None => taken.extend(
                    self.seize(&[*own], answers)
                        .into_iter()
                        .map(|(rank, process)| (rank, Box::new(process) as _)),
                ),
            }
        }
        let ranks = taken.iter().map(|own| own.0).collect();
        self.ranks.extend(taken);
        ranks
    }

    pub fn attach(&mut self, processes: &[RankProcess], answers: &mut Groups<Answer>) {
        (self.watch, self.held, self.is_collapsing, self.has_cores) = Default::default();
        let ranks = self.take_hold(processes, answers);
        if !ranks.is_empty() {
            self.take_start(&ranks, processes.first().map(|own| own.size), true);
        }
        self.interrupt(&RankSet::all());
        self.arm(&RankSet::all());
    }

    /// Gives ranks that were seized as they ran the breakpoints and guards.
    pub fn arm(&mut self, ranks: &RankSet) {
        let (table, guards) = (self.breakpoints.clone(), !self.is_collapsing);
        self.while_still(ranks, |agent| {
            agent.command(ranks, |rank| {
                rank.set_breakpoints(&table);
                rank.guard(guards);
            })
        });
    }

    /// The job stands still only while its stacks are walked. Names and lines are looked up afterwards.
    pub fn snapshot(&mut self, processes: &[RankProcess], answers: &mut Groups<Answer>) {
        let is_bridged =
            |own: &RankProcess| self.settings.gpu.as_ref().is_some_and(|gpu| gpu.ranks.contains(own.rank));
        let (bridged, plain): (Vec<_>, Vec<_>) = processes.iter().copied().partition(is_bridged);
        let ranks = self.take_hold(&bridged, answers);
        self.while_still(&ranks, |agent| {
            let query =
                Query::Backtrace(protocol::BacktraceOptions { all_threads: true, ..Default::default() });
            for (number, mut rank) in ranks.iter().filter_map(|number| agent.ranks.remove_entry(&number)) {
                ask(rank.as_mut(), None, &query, &|| false)
                    .into_iter()
                    .for_each(|answer| answers.insert(number, answer));
                rank.detach();
            }
        });
        let mut seized = self.seize(&plain, answers);
        let transparent = crate::family::transparent();
        for (_, process) in &mut seized {
            process.configure(&transparent);
            process.pause(true);
        }
        loop {
            for (_, process) in &mut seized {
                process.tick();
                while process.poll().is_some() {}
            }
            if seized.iter().all(|(_, process)| process.is_still()) {
                break;
            }
            self.wait();
        }
        let snapshots: Vec<_> = seized.iter_mut().map(|(_, process)| process.snapshot()).collect();
        seized.iter_mut().for_each(|(_, process)| process.detach());
        for ((rank, process), snapshot) in seized.iter().zip(snapshots) {
            let stacks = process.describe_snapshot(snapshot);
            let ended = stacks.is_empty().then(|| Answer::Error("it has just ended".into()));
            stacks.into_iter().chain(ended).for_each(|answer| answers.insert(*rank, answer));
        }
    }
}
