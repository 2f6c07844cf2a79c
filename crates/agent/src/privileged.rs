//! Ranks behind a setuid program, which would lose its privilege if it were traced. They are taken as soon as they show.

use protocol::RankProcess;
use ranks::{Groups, RankSet};

use crate::agent::Agent;
use crate::launch::Starter;

impl Agent {
    pub fn look_for_privileged(&mut self) {
        let Some(job) = self.launched.as_mut().filter(|job| !job.privileged.is_empty()) else { return };
        let (plan, mut found, mut missed) = (job.plan.clone(), Vec::new(), RankSet::default());
        let size = self.size.unwrap_or(0);
        let tops: Vec<_> = job.privileged.iter().map(|own| own.pid).collect();
        let mut below = job::ranks_below(&tops, &plan.programs).into_iter();
        job.privileged.retain(|&Starter { rank, pid, birth }| {
            match below.next().flatten() {
                _ if job::birth(pid) != birth || !plan.traced.contains(rank) => missed.insert(rank),
                Some(pid) => found.push(RankProcess { rank, pid, size }),
                None => return true,
            }
            false
        });
        let (mut refusals, mut taken) = (Groups::default(), RankSet::default());
        for (rank, process) in self.seize(&found, &mut refusals) {
            self.ranks.insert(rank, Box::new(process));
            taken.insert(rank);
        }
        for (ranks, refusal) in refusals {
            let protocol::Answer::Error(why) = refusal else { continue };
            self.news.note(&ranks, true, why);
            missed.add(&ranks);
        }
        if !missed.is_empty() {
            self.take_start(&missed, self.size, false);
        }
        if !taken.is_empty() {
            self.take_start(&taken, self.size, true);
            self.arm(&taken);
            self.command(&taken.intersection(&plan.held_at_start), |rank| rank.interrupt());
        }
        if !plan.is_unattended && !taken.is_empty() {
            let text =
                "taken after a setuid program, so a breakpoint in its first milliseconds may be missed";
            self.news.note(&taken, false, text);
        }
    }
}
