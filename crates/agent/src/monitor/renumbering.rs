//! Gives ranks their numbers in `MPI_COMM_WORLD`, where the launcher has numbered its tasks otherwise.
//!
//! A rank whose numbers differ stays blocked in `MPI_Init`. The top agent collects such pairs until they form a
//! permutation, and then has all agents apply it, so no two ranks ever share a number.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use protocol::{Event, Request};
use ranks::{Rank, RankSet};

use super::{MonitoredRank, Notice};
use crate::agent::Agent;
use crate::family::Family;

/// How long a rank waits for the others' numbers. Without them it keeps the launcher's, and its record is a gap.
const BLOCKING_LIMIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Renumbering {
    /// In the top agent: world ranks by the launcher's numbers.
    world_ranks: BTreeMap<Rank, Rank>,
    blocked: Vec<(Instant, Notice)>,
}

impl Renumbering {
    fn is_permutation(&self) -> bool {
        let new_numbers: BTreeSet<_> = self.world_ranks.values().collect();
        !new_numbers.is_empty() && new_numbers.into_iter().eq(self.world_ranks.keys())
    }
}

impl Agent {
    pub fn request_renumbering(&mut self, rank: Rank, world_rank: Rank, notice: Notice) {
        self.renumbering.blocked.push((Instant::now(), notice));
        self.collect_world_rank(rank, world_rank);
    }

    /// For a rank of this node or of a branch.
    pub fn collect_world_rank(&mut self, rank: Rank, world_rank: Rank) {
        if self.uplink.is_some() {
            self.link.tell(Event::WorldRank { rank, world_rank });
        } else {
            self.renumbering.world_ranks.insert(rank, world_rank);
        }
    }

    /// Called between requests.
    pub fn advance_renumbering(&mut self) {
        self.renumbering.blocked.retain(|(since, _)| since.elapsed() < BLOCKING_LIMIT);
        let is_held = |rank: &Rank| self.held.of(*rank).is_some();
        // While all of them run, the front end knows the same of each, so it need not be told.
        if self.renumbering.is_permutation() && !self.renumbering.world_ranks.keys().any(is_held) {
            let world_ranks = std::mem::take(&mut self.renumbering.world_ranks);
            self.renumber(world_ranks);
        }
    }

    pub fn renumber(&mut self, world_ranks: BTreeMap<Rank, Rank>) {
        tracing::info!(count = world_ranks.len(), "renumbering ranks");
        self.branches.forward(&Request::Renumber(world_ranks.clone()), false);
        let mut moved = Vec::new();
        for (number, &world_rank) in &world_ranks {
            moved.extend(self.ranks.remove(number).map(|rank| (world_rank, rank)));
        }
        let renumbered: RankSet = moved.iter().map(|(number, _)| *number).collect();
        self.ranks.extend(moved);
        for number in renumbered.iter() {
            if let Some(rank) = self.get_rank_as::<MonitoredRank>(number) {
                rank.set_rank(number);
            } else if let Some(rank) = self.get_rank_as::<Family>(number) {
                rank.set_rank(number);
            }
        }
        for starter in self.launched.iter_mut().flat_map(|job| &mut job.starters) {
            starter.rank = world_ranks.get(&starter.rank).copied().unwrap_or(starter.rank);
        }
        self.outputs.renumber(&world_ranks);
        if !renumbered.is_empty() {
            // This tells the parent which numbers are on this node now.
            self.take_start(&renumbered, self.size, true);
        }
        // A breakpoint may be for some ranks only.
        if !self.breakpoints.is_empty() {
            self.set_breakpoints(self.breakpoints.clone());
        }
        self.renumbering.blocked.clear();
    }
}
