//! The ranks that can never leave their calls.
//!
//! All that wait are presumed stuck. Whoever could be freed by a rank that is not is struck off, until nobody can be.

use std::collections::BTreeMap;
use std::time::Duration;

use protocol::mpi::{Call, Kind, Operation};
use ranks::{Rank, RankSet};

use crate::matching::{Block, Ledger, Outlook};
use crate::{PATIENCE, Sight, State};

/// A rank must have been free to leave its call for this long.
const SHORTEST_WAIT: Duration = Duration::from_millis(200);
/// Where a transfer may be what keeps a call from returning, it is given time for this many bytes a second.
const SLOWEST_TRANSFER: f64 = 10e6;
/// The size that is assumed of an element whose datatype is not known.
const LARGE_ELEMENT: u64 = 1024;

/// A rank in a call that waits.
pub struct Wait<'a> {
    pub call: &'a Call,
    pub parts: Vec<(&'a Operation, Outlook)>,
    /// It has waited long enough for a doubt to be settled by time.
    is_overdue: bool,
}

pub struct Waits<'a> {
    pub by_rank: BTreeMap<Rank, Wait<'a>>,
    /// The ranks that have called `MPI_Finalize`, and so will never send or receive again.
    pub finalized: RankSet,
}

/// Why a rank that waits cannot be part of a proof.
pub fn obstacle(sight: &Sight) -> Option<&'static str> {
    let record = sight.record.as_ref().ok()?;
    let Some(posture) = &sight.posture else { return Some("its stack could not be read") };
    Some(match () {
        () if record.calls.len() > 1 || record.is_multithreaded && posture.own_threads > 1 => {
            "it has MPI_THREAD_MULTIPLE and other threads, which may still communicate"
        }
        () if sight.state == State::Saved => "a core file shows only one moment",
        () if posture.is_frozen => "it is not running",
        () if posture.is_in_callback => "it is in a handler or a callback",
        () if record.pulse.still_for >= SHORTEST_WAIT && sight.is_confirmed => return None,
        () if sight.state == State::Held => "pardb holds it; `continue &` lets it try",
        () => "it has only just begun its call",
    })
}

impl<'a> Waits<'a> {
    pub fn new(ledger: &Ledger<'a>) -> Self {
        let mut waits = Self { by_rank: BTreeMap::new(), finalized: RankSet::default() };
        for (&rank, record) in
            ledger.survey.iter().filter_map(|(rank, sight)| Some((rank, sight.record.as_ref().ok()?)))
        {
            let call = record.calls.first();
            if record.finalized.is_some()
                && call.map_or(record.has_finalized, |call| &*call.name == "MPI_Finalize")
            {
                waits.finalized.insert(rank);
            } else if let Some(call) = call {
                let operations = call.operations.iter().filter_map(|&index| record.operations.get(index));
                let parts: Vec<_> =
                    operations.map(|operation| (operation, ledger.outlook(rank, operation))).collect();
                let load = |(operation, outlook): &(&Operation, Outlook)| {
                    let members = || Some(record.comms.get(&operation.comm?)?.members.len());
                    let copies = match (operation.kind, outlook) {
                        (Kind::Collective(_), _) => members().unwrap_or(1),
                        (_, Outlook::Moving(partners)) => {
                            usize::from(!partners.is_empty() || operation.kind == Kind::Receive)
                        }
                        _ => 0,
                    };
                    operation.bytes.unwrap_or(operation.count.saturating_mul(LARGE_ELEMENT)) as f64
                        * copies as f64
                };
                let allowed = PATIENCE.as_secs_f64() + parts.iter().map(load).sum::<f64>() / SLOWEST_TRANSFER;
                waits.by_rank.insert(
                    rank,
                    Wait { call, parts, is_overdue: record.pulse.still_for.as_secs_f64() >= allowed },
                );
            }
        }
        waits
    }

    /// The largest part of `stuck` whose ranks wait only for each other. Doubts are settled against `still`, the
    /// ranks that are known not to move, which is that part itself unless it is given.
    pub fn largest_knot(&self, mut stuck: RankSet, still: Option<&RankSet>, is_impatient: bool) -> RankSet {
        let mut order: Vec<_> = stuck.without(&self.finalized).iter().collect();
        loop {
            let before = order.len();
            order.retain(|&rank| {
                let holds = |wait: &Wait| wait.is_stuck(&stuck, still.unwrap_or(&stuck), is_impatient);
                self.by_rank.get(&rank).is_some_and(holds) || {
                    stuck.remove(&RankSet::one(rank));
                    false
                }
            });
            if order.len() == before {
                return stuck;
            }
            // A chain of waits mostly runs up or down the ranks, so one of two passes clears it.
            order.reverse();
        }
    }
}

fn is_within(ranks: &RankSet, all: &RankSet) -> bool {
    ranks.without(all).is_empty()
}

impl Block {
    pub fn holds(&self, stuck: &RankSet, still: &RankSet) -> bool {
        let is_unmet = if self.wants_any { is_within(&self.on, stuck) } else { self.on.overlaps(stuck) };
        is_unmet && self.doubt.as_ref().is_none_or(|others| is_within(others, still))
    }
}

impl Wait<'_> {
    pub fn blocks(&self) -> impl Iterator<Item = (&Operation, &Block)> {
        self.parts.iter().filter_map(|(own, outlook)| {
            if let Outlook::Blocked(block) = outlook { Some((*own, block)) } else { None }
        })
    }

    fn is_stuck(&self, stuck: &RankSet, still: &RankSet, is_impatient: bool) -> bool {
        let holding = || self.blocks().map(|found| found.1).filter(|block| block.holds(stuck, still));
        let is_overdue = (self.is_overdue || is_impatient) && !self.call.has_unknown;
        if self.call.wants_any {
            let count = holding().filter(|block| block.doubt.is_none() || is_overdue).count();
            return count > 0
                && count == self.parts.len()
                && !self.call.has_complete
                && !self.call.has_unknown;
        }
        // A send may have been buffered long ago. It is what the call waits for only if nothing else can be.
        let is_ruled_out = |(_, outlook): &(&Operation, Outlook)| match outlook {
            Outlook::Blocked(block) => block.holds(still, still),
            Outlook::Moving(partners) => is_within(partners, still),
            Outlook::Unknown(..) => false,
        };
        holding().any(|block| block.doubt.is_none())
            || is_overdue && holding().next().is_some() && self.parts.iter().all(is_ruled_out)
    }

    /// Whom it may be waiting for. Nothing, if that could be anybody.
    pub fn awaited(&self) -> Option<RankSet> {
        let of_part = |(_, outlook): &(&Operation, Outlook)| match outlook {
            Outlook::Blocked(block) => Some(block.on.union(block.doubt.as_ref().unwrap_or(&block.on))),
            Outlook::Moving(partners) => Some(partners.clone()),
            Outlook::Unknown(_, suspects) => suspects.clone(),
        };
        let all: Vec<_> =
            self.parts.iter().map(of_part).collect::<Option<_>>().filter(|_| !self.call.has_unknown)?;
        Some(RankSet::union_of(&all))
    }

    /// The part that best says what the call waits for.
    pub fn chief_part(&self, stuck: &RankSet) -> Option<&(&Operation, Outlook)> {
        self.parts.iter().min_by_key(|(_, outlook)| match outlook {
            Outlook::Blocked(block) => (u8::from(!block.holds(stuck, stuck)), block.doubt.is_some()),
            Outlook::Unknown(..) => (2, false),
            Outlook::Moving(partners) => (3, partners.is_empty()),
        })
    }
}
