//! The roots of a deadlock, apart from the ranks that are only held up by them.

use std::collections::BTreeMap;

use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;
use protocol::mpi::Kind;
use ranks::{Rank, RankSet};

use crate::proof::Waits;

/// Ranks that would be stuck even if all others were not.
pub struct Knot {
    pub ranks: RankSet,
    /// Those that they wait for and that have called `MPI_Finalize`.
    pub finalized: RankSet,
}

/// A wait for many ranks goes through a node for that set, so that N ranks in a collective do not make N² edges.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Node {
    Rank(Rank),
    Set(usize),
}

pub fn knots(waits: &Waits, stuck: &RankSet) -> Vec<Knot> {
    let (waiting, finalized) = (stuck.without(&waits.finalized), stuck.intersection(&waits.finalized));
    let (mut graph, mut sets) = (DiGraphMap::<Node, ()>::new(), BTreeMap::new());
    let holding = |rank| waits.by_rank[&rank].blocks().filter(|(_, block)| block.holds(stuck, stuck));
    for rank in waiting.iter() {
        for (_, block) in holding(rank) {
            // With the rank itself, all receives from any source of one communicator share their set.
            let set = if block.wants_any { block.on.union(&RankSet::one(rank)) } else { block.on.clone() };
            let count = sets.len();
            graph.add_edge(Node::Rank(rank), Node::Set(*sets.entry(set).or_insert(count)), ());
        }
    }
    for (set, index) in sets {
        graph.extend(set.intersection(&waiting).iter().map(|rank| (Node::Set(index), Node::Rank(rank))));
    }

    // Ranks in one collective are one case, and so are those that only miss the same finalized ones.
    let mut found = BTreeMap::<_, Knot>::new();
    for component in kosaraju_scc(&graph) {
        let ranks: RankSet = component
            .iter()
            .filter_map(|node| if let Node::Rank(rank) = node { Some(*rank) } else { None })
            .collect();
        let ranks = waits.largest_knot(ranks.union(&finalized), Some(stuck), true).without(&finalized);
        let Some(first) = ranks.first() else { continue };
        let blocks = || ranks.iter().flat_map(holding);
        let awaited = RankSet::union_of(blocks().map(|(_, block)| &block.on));
        let collective = blocks()
            .find(|(own, _)| matches!(own.kind, Kind::Collective(_)))
            .map(|(own, _)| (own.comm, own.ordinal));
        let knot = found
            .entry(collective.ok_or_else(|| {
                if awaited.overlaps(&ranks) { RankSet::one(first) } else { awaited.intersection(&finalized) }
            }))
            .or_insert(Knot { ranks: RankSet::default(), finalized: RankSet::default() });
        knot.ranks.add(&ranks);
        knot.finalized.add(&awaited.intersection(&finalized));
    }
    let mut found: Vec<_> = found.into_values().collect();
    found.sort_by_key(|knot| knot.ranks.first());
    found
}
