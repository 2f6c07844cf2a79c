//! Where each rank stands, for people to read.

use std::sync::Arc;

use protocol::Frame;
use protocol::mpi::{Kind, Operation, Record};
use ranks::{Groups, Rank, RankSet};

use crate::matching::Outlook;
use crate::proof::Waits;
use crate::{Sight, State, Survey};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Culprit,
    HeldUp,
    #[default]
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    Any,
    Rank(Rank),
    /// The rank's own number and this, round the ring of all ranks.
    Offset(i64),
    Various,
}

/// A rank's call, or one pending operation.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Standing {
    pub role: Role,
    /// Absent outside MPI.
    pub call: Option<Arc<str>>,
    pub frame: Option<Frame>,
    /// For a call that waits for a request: the call that made the request, and its place.
    pub request: Option<(Arc<str>, Frame)>,
    pub comm: Option<String>,
    pub peer: Option<Peer>,
    pub is_send: bool,
    pub root: Option<Rank>,
    pub tag: Option<i32>,
    pub bytes: Option<u64>,
    /// The ranks that have yet to make a call for it.
    pub waits_for: RankSet,
    /// What it does, where that is not waiting in its call.
    pub doing: Option<String>,
}

impl Standing {
    fn of_operation(record: &Record, operation: &Operation) -> Self {
        let is_collective = matches!(operation.kind, Kind::Collective(_));
        let takes_any = operation.comm.is_some() && matches!(operation.kind, Kind::Receive | Kind::Probe);
        Self {
            call: Some(operation.call.clone()),
            frame: Some(operation.frame.clone()),
            comm: operation.comm.and_then(|id| Some(record.comms.get(&id)?.name.clone())),
            peer: operation
                .peer
                .map(Peer::Rank)
                .or(takes_any.then_some(Peer::Any))
                .filter(|_| !is_collective),
            is_send: !matches!(operation.kind, Kind::Receive | Kind::Probe | Kind::Cancelled),
            root: operation.peer.filter(|_| is_collective),
            tag: operation.tag,
            bytes: operation.bytes,
            ..Self::default()
        }
    }
}

impl Sight {
    pub(crate) fn doing(&self) -> Option<String> {
        let last_poll = || {
            let recorded = self.record.as_ref().ok().and_then(|record| record.last_poll.as_deref());
            recorded.or_else(|| self.posture.as_ref()?.call.as_deref())
        };
        match (self.state, &self.posture) {
            (State::Ended, _) => Some("gone".into()),
            (State::Untraced, _) => Some("not looked at".into()),
            (State::Lost, _) => Some("lost".into()),
            (State::Saved, _) => None,
            (State::Held, _) => Some("stopped by the debugger".into()),
            (_, Some(posture)) if posture.is_frozen => Some(posture.doing.clone()),
            _ if self.is_in_call() => None,
            _ if self.has_polled => Some(format!(
                "polling{}",
                last_poll().map(|call| format!(" with {call}")).unwrap_or_default()
            )),
            (_, posture) => Some(posture.as_ref()?.doing.clone()),
        }
    }
}

pub(crate) fn standings(
    survey: &Survey,
    waits: &Waits,
    culprits: &RankSet,
    stuck: &RankSet,
) -> Groups<Standing> {
    let standing = |(&rank, sight): (&Rank, &Sight)| {
        let (record, posture) = (sight.record.as_deref().ok(), sight.posture.as_ref());
        let part = waits.by_rank.get(&rank).and_then(|wait| wait.chief_part(stuck));
        let mut standing =
            record.zip(part).map(|(record, part)| Standing::of_operation(record, part.0)).unwrap_or_default();
        let call = record.and_then(|record| record.calls.first());
        let request = standing.call.take().zip(standing.frame.take());
        standing.request = request.filter(|own| call.is_some_and(|call| call.name != own.0));
        standing.call = call.map(|call| call.name.clone()).or_else(|| posture?.call.clone());
        standing.frame = posture.map(|posture| posture.frame.clone()).or_else(|| Some(call?.frame.clone()));
        if let Some((_, Outlook::Blocked(block))) = part.filter(|_| standing.peer != Some(Peer::Any)) {
            standing.waits_for = block.on.clone();
        }
        standing.doing = sight.doing().filter(|_| !stuck.contains(rank) || call.is_none());
        standing.role = match () {
            () if culprits.contains(rank) => Role::Culprit,
            () if stuck.contains(rank) || !culprits.is_empty() && sight.is_in_call() && !sight.has_moved => {
                Role::HeldUp
            }
            () => Role::Other,
        };
        (RankSet::one(rank), standing)
    };
    survey.iter().map(standing).collect()
}

/// What a rank has begun and not completed, each with the number of its like and whether the rank waits for it.
pub fn pending_operations(record: &Record) -> Vec<(Standing, u64, Option<Arc<str>>)> {
    let mut waiters = vec![None; record.operations.len()];
    let mut counts = std::collections::BTreeMap::new();
    for call in &record.calls {
        call.operations.iter().for_each(|&index| waiters[index] = Some(call.name.clone()));
        let bare = Standing {
            call: Some(call.name.clone()),
            frame: Some(call.frame.clone()),
            ..Standing::default()
        };
        counts.extend(call.operations.is_empty().then(|| ((bare, Some(call.name.clone())), 1)));
    }
    for (operation, waiter) in record.operations.iter().zip(waiters) {
        *counts.entry((Standing::of_operation(record, operation), waiter)).or_default() += 1;
    }
    counts.into_iter().map(|((standing, waiter), count)| (standing, count, waiter)).collect()
}

/// Merges groups that differ only in their peers, and then in their tags and sizes, for as long as there are more than `limit`.
pub fn condense<T: Ord + Clone>(
    groups: &Groups<(Standing, T)>,
    size: u32,
    limit: usize,
) -> Groups<(Standing, T)> {
    let relative = |rank: Rank, mut own: Standing| {
        if let Some(Peer::Rank(peer)) = own.peer {
            let (size, distance) = (i64::from(size.max(1)), i64::from(peer) - i64::from(rank));
            own.peer = Some(Peer::Offset((distance + size / 2).rem_euclid(size) - size / 2));
            own.waits_for = RankSet::default();
        }
        own
    };
    let vague = |_, own: Standing| {
        let peer = own.peer.map(|peer| if peer == Peer::Any { peer } else { Peer::Various });
        Standing { peer, tag: None, bytes: None, root: None, waits_for: RankSet::default(), ..own }
    };
    let rewritten = |rewrite: &dyn Fn(Rank, Standing) -> Standing| -> Groups<_> {
        // Ranks that share a peer are told best by that peer.
        let (shared, single): (Vec<_>, Vec<_>) = groups.iter().partition(|(ranks, _)| ranks.len() > limit);
        let each = single.into_iter().flat_map(|(ranks, (own, extra))| {
            ranks.iter().map(move |rank| (RankSet::one(rank), (rewrite(rank, own.clone()), extra.clone())))
        });
        each.chain(shared.into_iter().map(|(ranks, own)| (ranks.clone(), own.clone()))).collect()
    };
    let fits = |groups: &Groups<_>| groups.len() <= limit;
    Some(groups.clone())
        .filter(fits)
        .or_else(|| Some(rewritten(&relative)).filter(fits))
        .unwrap_or_else(|| rewritten(&vague))
}
