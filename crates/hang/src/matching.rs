//! What each pending operation needs, by the counts of both sides.
//!
//! Every doubt is settled for the job: an operation is blocked only if nothing that has been posted can complete it.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use protocol::Frame;
use protocol::mpi::{Collective, Comm, Kind, Needs, Operation, Record};
use ranks::{Groups, Rank, RankSet};

use crate::{State, Survey};

pub enum Outlook {
    Blocked(Block),
    /// It has been matched, and needs only that these ranks keep moving the data.
    Moving(RankSet),
    /// The record has a gap. The set has those whom it may be waiting for, where that much is known.
    Unknown(String, Option<RankSet>),
}

pub struct Block {
    /// It needs a new call from each of these, or with `wants_any` from one of them.
    pub on: RankSet,
    pub wants_any: bool,
    /// Absent if no library can let it through. Otherwise, the ranks that must be stuck too before time tells.
    pub doubt: Option<RankSet>,
}

/// The messages of one channel that have been sent and not received.
pub struct InFlight<'a> {
    pub comm: u64,
    pub sender: Rank,
    class: u32,
    count: u64,
    /// Absent where they differ.
    pub tag: Option<i32>,
    pub last_send: &'a Option<(i32, Frame)>,
}

impl InFlight<'_> {
    /// Whether a receive could take one of them.
    pub fn suits(&self, receive: &Operation) -> bool {
        Some(self.comm) == receive.comm
            && receive.peer.is_none_or(|peer| peer == self.sender)
            && receive
                .tag
                .is_none_or(|tag| receive.class == self.class && self.tag.is_none_or(|own| own == tag))
    }
}

/// A communicator as all its members have it.
pub struct Company {
    /// The members whose counts cannot be had, by the reason.
    gaps: Groups<String>,
    /// The members by the number of collectives that they have begun.
    begun: Groups<u64>,
    /// The members by the collective that they are waiting in.
    waiting: Groups<(u64, Arc<str>, Option<Rank>)>,
    /// For each number at which the members have begun different collectives, who has begun which.
    pub mismatches: BTreeMap<u64, Groups<Collective>>,
}

pub struct Ledger<'a> {
    pub survey: &'a Survey,
    /// By receiver.
    in_flight: HashMap<Rank, Vec<InFlight<'a>>>,
    companies: RefCell<HashMap<u64, Rc<Company>>>,
}

impl<'a> Ledger<'a> {
    pub fn new(survey: &'a Survey) -> Self {
        let mut ledger = Self { survey, in_flight: HashMap::new(), companies: RefCell::default() };
        for (&sender, record) in
            survey.iter().filter_map(|(rank, sight)| Some((rank, sight.record.as_ref().ok()?)))
        {
            for (&comm, own) in &record.comms {
                for (&(receiver, class), channel) in &own.channels {
                    let theirs = ledger
                        .comm(receiver, comm)
                        .ok()
                        .and_then(|theirs| theirs.channels.get(&(sender, class)));
                    let (sent, received) =
                        (channel.sent, theirs.map(|theirs| theirs.received).unwrap_or_default());
                    // More received than sent wraps round, and then counts as plenty of any tag.
                    let (count, sum) =
                        (sent.count.wrapping_sub(received.count), sent.tags.wrapping_sub(received.tags));
                    let Some(mean) = sum.checked_div(count) else { continue };
                    let is_uniform = sent.count > received.count
                        && sum % count == 0
                        && sent.squares.wrapping_sub(received.squares) == mean.wrapping_mul(sum);
                    let (tag, last_send) =
                        (i32::try_from(mean).ok().filter(|_| is_uniform), &channel.last_send);
                    ledger.in_flight.entry(receiver).or_default().push(InFlight {
                        comm,
                        sender,
                        class,
                        count,
                        tag,
                        last_send,
                    });
                }
            }
        }
        ledger
    }

    pub fn in_flight_to(&self, receiver: Rank) -> &[InFlight<'a>] {
        self.in_flight.get(&receiver).map_or(&[], Vec::as_slice)
    }

    /// A rank's record if it can be trusted. The error goes after the rank's name.
    pub fn record(&self, rank: Rank) -> Result<&'a Record, String> {
        let sight = self
            .survey
            .get(&rank)
            .filter(|sight| sight.state != State::Untraced)
            .ok_or("it is not traced")?;
        let record = sight.record.as_deref().map_err(String::clone)?;
        record.gap.clone().map_or(Ok(record), Err)
    }

    pub fn comm(&self, rank: Rank, id: u64) -> Result<&'a Comm, String> {
        let comm = self
            .record(rank)?
            .comms
            .get(&id)
            .ok_or("it has not made the communicator yet, or has long freed it")?;
        comm.gap.clone().map_or(Ok(&**comm), Err)
    }

    pub fn company(&self, id: u64, members: &RankSet) -> Rc<Company> {
        let gather = || {
            let (mut gaps, mut begun, mut waiting) = <(Groups<_>, Groups<_>, Groups<_>)>::default();
            let mut mismatches = BTreeMap::<u64, Groups<Collective>>::new();
            for member in members.iter() {
                let (comm, record) =
                    match self.comm(member, id).and_then(|comm| Ok((comm, self.record(member)?))) {
                        Ok(both) => both,
                        Err(why) => {
                            gaps.insert(member, why);
                            continue;
                        }
                    };
                begun.insert(member, comm.collectives);
                comm.recent.iter().for_each(|(&number, own)| {
                    mismatches.entry(number).or_default().insert(member, Collective::clone(own))
                });
                let pending = record
                    .operations
                    .iter()
                    .filter(|own| own.comm == Some(id) && matches!(own.kind, Kind::Collective(_)));
                pending.for_each(|own| waiting.insert(member, (own.ordinal, own.call.clone(), own.peer)));
            }
            mismatches.retain(|_, calls| calls.select(|own| Some((own.call.clone(), own.root))).len() > 1);
            Rc::new(Company { gaps, begun, waiting, mismatches })
        };
        self.companies.borrow_mut().entry(id).or_insert_with(gather).clone()
    }

    pub fn outlook(&self, rank: Rank, operation: &Operation) -> Outlook {
        let judge = || {
            let unknown =
                || format!("{} is in {} on a communicator that is not modelled", name(rank), operation.call);
            let id = operation.comm.ok_or_else(unknown)?;
            let of = |rank| self.comm(rank, id).map_err(|why| format!("{}: {why}", name(rank)));
            let (own, peer) = (of(rank)?, operation.peer.map(|peer| Ok::<_, String>((peer, of(peer)?))));
            let company = || {
                let company = self.company(id, &own.members);
                let gap = company
                    .gaps
                    .iter()
                    .next()
                    .map(|(ranks, why)| format!("{}: {why}", ranks.named_briefly()));
                gap.map_or(Ok(company), Err)
            };
            Ok(match (operation.kind, peer) {
                (Kind::Send | Kind::SynchronousSend, Some(peer)) => self.of_send(rank, operation, peer?),
                (Kind::Receive | Kind::Probe, Some(peer)) => {
                    self.of_receive(rank, operation, RankSet::one(peer?.0))
                }
                (Kind::Receive | Kind::Probe, None) => {
                    company().map(|_| self.of_receive(rank, operation, own.members.clone()))?
                }
                (Kind::Collective(needs), _) => {
                    of_collective(operation, needs, &own.members, &self.company(id, &own.members))?
                }
                (Kind::Access | Kind::Exposure, _) => of_epoch(rank, operation.kind, own, of)?,
                (Kind::Lock { is_exclusive }, _) => {
                    let clashes = |(target, theirs): (&Option<Rank>, &bool)| {
                        (is_exclusive || *theirs)
                            && target.zip(operation.peer).is_none_or(|(one, other)| one == other)
                    };
                    let holds =
                        |&member: &Rank| of(member).is_ok_and(|theirs| theirs.locks.iter().any(clashes));
                    let holders: RankSet = company().map(|_| own.members.iter().filter(holds).collect())?;
                    block_or_move(holders, Some(own.members.clone()), operation.peer.into_iter().collect())
                }
                (Kind::Flush, None) => Outlook::Moving(own.members.clone()),
                _ => Outlook::Moving(operation.peer.into_iter().collect()),
            })
        };
        judge().unwrap_or_else(|why| {
            let members = || {
                Some(self.survey[&rank].record.as_ref().ok()?.comms.get(&operation.comm?)?.members.clone())
            };
            let peer = operation.peer.filter(|_| !matches!(operation.kind, Kind::Collective(_)));
            Outlook::Unknown(why, peer.map(RankSet::one).or_else(members))
        })
    }

    fn pending_receives(&self, rank: Rank) -> impl Iterator<Item = &'a Operation> + use<'a> {
        let all = self.record(rank).into_iter().flat_map(|record| &record.operations);
        all.filter(|own| matches!(own.kind, Kind::Receive | Kind::Cancelled))
    }

    /// The ranks that have left a collective which others are still in.
    pub fn leavers(&self, rank: Rank, operation: &Operation) -> Option<RankSet> {
        let id = operation.comm.filter(|_| matches!(operation.kind, Kind::Collective(_)))?;
        let company = self.company(id, &self.comm(rank, id).ok()?.members);
        let inside = company.waiting.ranks_where(|waiting| waiting.0 == operation.ordinal);
        Some(company.begun.ranks_where(|&begun| begun >= operation.ordinal).without(&inside))
            .filter(|left| !left.is_empty())
    }

    pub fn is_claimed(&self, receiver: Rank, messages: &InFlight) -> bool {
        self.pending_receives(receiver).any(|receive| messages.suits(receive))
    }

    fn of_send(&self, rank: Rank, send: &Operation, (peer, theirs): (Rank, &Comm)) -> Outlook {
        let is_own =
            |own: &&InFlight| (Some(own.comm), own.sender, own.class) == (send.comm, rank, send.class);
        let Some(messages) = self.in_flight_to(peer).iter().find(is_own) else {
            return Outlook::Moving(RankSet::default());
        };
        // Messages with one tag are received in order.
        let received = theirs.channels.get(&(rank, send.class)).map_or(0, |channel| channel.received.count);
        let takers = self.pending_receives(peer).filter(|receive| messages.suits(receive)).count() as u64;
        let is_last_alone = messages.tag.is_none() && takers == 0 && self.is_unreceived(send, messages);
        match messages.tag == send.tag && send.ordinal > received + takers || is_last_alone {
            true => Outlook::Blocked(Block {
                on: RankSet::one(peer),
                wants_any: false,
                doubt: (send.kind == Kind::Send).then(RankSet::default),
            }),
            false => Outlook::Moving(RankSet::one(peer)),
        }
    }

    /// Where tags are mixed, a send is known to be unreceived only if none of its channel has been received.
    fn is_unreceived(&self, send: &Operation, messages: &InFlight) -> bool {
        let own = self.comm(messages.sender, messages.comm).ok().zip(send.peer);
        own.and_then(|(own, peer)| own.channels.get(&(peer, send.class)))
            .is_some_and(|own| own.sent.count == messages.count)
    }

    fn of_receive(&self, rank: Rank, receive: &Operation, mut senders: RankSet) -> Outlook {
        let suitable = || self.in_flight_to(rank).iter().filter(|messages| messages.suits(receive));
        // A receive that was posted earlier is matched first. It counts where it would take just the same messages.
        let takes_the_same = |other: &Operation| {
            let is_clear = other.tag == receive.tag || suitable().all(|messages| messages.tag.is_some());
            is_clear
                && self
                    .in_flight_to(rank)
                    .iter()
                    .all(|messages| messages.suits(receive) == messages.suits(other))
        };
        let is_ahead = |other: &&Operation| {
            other.kind == Kind::Receive && other.ordinal < receive.ordinal && takes_the_same(other)
        };
        let count = suitable().fold(0u64, |sum, messages| sum.saturating_add(messages.count));
        if count > 0 && count > self.pending_receives(rank).filter(is_ahead).count() as u64 {
            return Outlook::Moving(suitable().map(|messages| messages.sender).collect());
        }
        if senders.len() > 1 {
            senders.remove(&RankSet::one(rank));
        }
        Outlook::Blocked(Block { on: senders, wants_any: true, doubt: None })
    }
}

fn name(rank: Rank) -> String {
    RankSet::one(rank).named()
}

fn block_or_move(on: RankSet, doubt: Option<RankSet>, partners: RankSet) -> Outlook {
    if on.is_empty() {
        Outlook::Moving(partners)
    } else {
        Outlook::Blocked(Block { on, wants_any: false, doubt })
    }
}

fn of_collective(
    operation: &Operation,
    needs: Needs,
    members: &RankSet,
    company: &Company,
) -> Result<Outlook, String> {
    let number = operation.ordinal;
    let absent = company.begun.ranks_where(|&begun| begun < number);
    let inside = company.waiting.ranks_where(|waiting| waiting.0 == number);
    let unfinished = members.without(&company.begun.ranks().without(&absent).without(&inside));
    let needed = match needs {
        _ if !company.mismatches.is_empty() => RankSet::default(),
        Needs::All => absent.clone(),
        Needs::Root => absent.intersection(&operation.peer.into_iter().collect()),
        Needs::Unsure => RankSet::default(),
    };
    if !needed.is_empty() {
        return Ok(block_or_move(needed, None, unfinished));
    }
    if let Some((ranks, why)) = company.gaps.iter().next() {
        return Err(format!("{}: {why}", ranks.named_briefly()));
    }
    // After a mismatch that it let through, a library pairs up calls whose numbers differ.
    let is_alike = |call: &Arc<str>, root| (call, root) == (&operation.call, operation.peer);
    if !company.mismatches.is_empty()
        && company.waiting.ranks_where(|own| is_alike(&own.1, own.2)) == *members
    {
        return Ok(Outlook::Moving(members.clone()));
    }
    let differing =
        company.mismatches.get(&number).map(|calls| calls.ranks_where(|own| !is_alike(&own.call, own.root)));
    Ok(block_or_move(absent.union(&differing.unwrap_or_default()), Some(unfinished.clone()), unfinished))
}

fn of_epoch<'a>(
    rank: Rank,
    kind: Kind,
    own: &Comm,
    of: impl Fn(Rank) -> Result<&'a Comm, String>,
) -> Result<Outlook, String> {
    let mut behind = RankSet::default();
    for (&peer, own) in &own.epochs {
        let theirs = of(peer)?.epochs.get(&rank).copied().unwrap_or_default();
        let (begun, answered) =
            if kind == Kind::Access { (own.starts, theirs.posts) } else { (own.posts, theirs.completes) };
        if begun > answered {
            behind.insert(peer);
        }
    }
    let peers: RankSet = own.epochs.keys().copied().collect();
    Ok(block_or_move(behind, (kind == Kind::Access).then(|| peers.clone()), peers))
}
