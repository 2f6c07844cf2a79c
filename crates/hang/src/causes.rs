//! Who is to blame for one knot, and the likely mistake.

use protocol::mpi::{Kind, Operation};
use ranks::{Groups, Rank, RankSet};

use crate::cycles::Knot;
use crate::matching::{Block, InFlight, Ledger};
use crate::proof::Waits;
use crate::with_verb;

/// How many steps of a cycle, or sides of a mismatch, are spelled out.
const STEPS_SHOWN: usize = 6;

pub struct Blame {
    pub culprits: RankSet,
    pub sentences: Vec<String>,
}

type Part<'a> = (Rank, &'a Operation, &'a Block);

/// All but the largest group, or all if none is the largest.
fn minority<T: Ord>(groups: &Groups<T>) -> RankSet {
    let mut sizes: Vec<_> = groups.iter().map(|(ranks, _)| ranks).collect();
    sizes.sort_by_key(|ranks| std::cmp::Reverse(ranks.len()));
    match sizes[..] {
        [largest, second, ..] if largest.len() > second.len() => groups.ranks().without(largest),
        _ => groups.ranks(),
    }
}

pub fn blame(ledger: &Ledger, waits: &Waits, knot: &Knot, stuck: &RankSet) -> Blame {
    let involved = knot.ranks.union(&knot.finalized);
    let of_rank =
        |rank| waits.by_rank[&rank].blocks().map(move |(operation, block)| (rank, operation, block));
    let parts: Vec<Part> =
        knot.ranks.iter().flat_map(of_rank).filter(|part| part.2.holds(&involved, stuck)).collect();
    if let Some(blame) = parts.iter().find_map(|part| mismatch(ledger, waits, part)) {
        return blame;
    }
    let mut sentences: Vec<_> = cycle(&parts, knot).into_iter().collect();
    let stray = parts
        .iter()
        .find_map(|part| stray_message(ledger, part))
        .or_else(|| parts.iter().find_map(|part| misdirected(ledger, part)));
    let is_explained = stray.is_some();
    sentences.extend(stray);
    let place = knot.finalized.first().and_then(|rank| ledger.record(rank).ok()?.finalized.as_ref());
    if let Some(place) = place {
        let (waiting, gone) =
            (with_verb(&knot.ranks, "waits", "wait"), with_verb(&knot.finalized, "has", "have"));
        let calls = parts.first().map_or("MPI", |part| &part.1.call);
        sentences.push(format!("{waiting} in {calls}, but {gone} already called MPI_Finalize, in {place}"));
    } else if !is_explained {
        sentences.extend(habit(&parts));
    }

    // Where nobody waits for one rank in particular, the odd ones out are the ones to look at.
    let is_general =
        |part: &Part| matches!(part.1.kind, Kind::Collective(_)) || part.1.peer.is_none() && part.2.wants_any;
    let side = |(rank, own, _): &Part| (RankSet::one(*rank), Some((own.call.clone(), own.comm)));
    let sides: Groups<_> = parts.iter().map(side).chain([(knot.finalized.clone(), None)]).collect();
    Blame { culprits: if parts.iter().all(is_general) { minority(&sides) } else { involved }, sentences }
}

fn mismatch(ledger: &Ledger, waits: &Waits, &(rank, operation, _): &Part) -> Option<Blame> {
    let id = operation.comm.filter(|_| matches!(operation.kind, Kind::Collective(_)))?;
    let comm = ledger.comm(rank, id).ok()?;
    let company = ledger.company(id, &comm.members);
    let (number, calls) = company.mismatches.first_key_value()?;
    let mut sides = calls.select(|own| Some((own.call.clone(), own.root)));
    let is_same_call = calls.select(|own| Some(own.call.clone())).len() == 1;
    let has_begun =
        |&member: &Rank| ledger.comm(member, id).is_ok_and(|theirs| theirs.collectives >= *number);
    let gone =
        comm.members.intersection(&waits.finalized).iter().filter(|member| !has_begun(member)).collect();
    sides.add(&gone, ("MPI_Finalize".into(), None));
    let side = |(ranks, (call, root)): (&RankSet, &(_, Option<Rank>))| {
        let root = root.map(|root| format!(" with root {root}")).unwrap_or_default();
        let frames = calls.within(ranks).select(|own| Some((own.frame.line.is_none(), own.frame.clone())));
        let place = frames.iter().next().map(|(_, own)| format!(" in {}", own.1)).unwrap_or_default();
        format!("{} {call}{root}{place}", with_verb(ranks, "calls", "call"))
    };
    let listed: Vec<_> = sides.by_rank().into_iter().take(STEPS_SHOWN).map(side).collect();
    let what = if is_same_call { "different roots" } else { "different collectives" };
    let sentence =
        format!("the ranks have {what} as call number {number} on {}: {}", comm.name, listed.join("; "));
    Some(Blame { culprits: minority(&sides), sentences: vec![sentence] })
}

/// As `the cycle of waits is 0 -> 1 -> 0`.
fn cycle(parts: &[Part], knot: &Knot) -> Option<String> {
    let next = |rank: Rank| {
        let own =
            parts[parts.partition_point(|part| part.0 < rank)..].iter().take_while(|part| part.0 == rank);
        own.filter_map(|part| part.2.on.intersection(&knot.ranks).first()).next()
    };
    // After as many steps as there are ranks, the walk is on a cycle.
    let walk = |start| std::iter::successors(Some(start), |&rank| next(rank));
    let on_cycle = walk(knot.ranks.first()?).nth(knot.ranks.len())?;
    let start = walk(on_cycle).take(knot.ranks.len()).min()?;
    let length = walk(start).skip(1).position(|rank| rank == start)? + 1;
    let shown = walk(start).take(length.min(STEPS_SHOWN)).map(|rank| rank.to_string());
    let more = (length > STEPS_SHOWN).then(|| format!("({} more)", length - STEPS_SHOWN));
    Some(format!("the cycle of waits is {} -> {start}", shown.chain(more).collect::<Vec<_>>().join(" -> ")))
}

/// A message that a blocked receive may have been meant for.
fn stray_message(ledger: &Ledger, &(rank, receive, block): &Part) -> Option<String> {
    matches!(receive.kind, Kind::Receive | Kind::Probe).then_some(())?;
    let strays = ledger
        .in_flight_to(rank)
        .iter()
        .filter(|own| block.on.contains(own.sender) && !ledger.is_claimed(rank, own));
    // One with both another tag and another communicator is just some other message.
    let mut strays =
        strays.filter_map(|own| Some((own, own.last_send.as_ref().filter(|last| own.tag == Some(last.0))?)));
    let (stray, (tag, place)) = strays
        .find(|(own, last)| Some(own.comm) == receive.comm || receive.tag.is_none_or(|tag| tag == last.0))?;
    let name = |id: Option<u64>| Some(&ledger.comm(rank, id?).ok()?.name);
    let (sent, wanted) = match Some(stray.comm) == receive.comm {
        true => (format!("with tag {tag}"), format!("with tag {}", receive.tag?)),
        false => (
            format!("on {}", name(Some(stray.comm))?),
            format!("on another communicator, {}", name(receive.comm)?),
        ),
    };
    Some(format!(
        "rank {} has sent a message {sent}, from {place}, but rank {rank} waits for one {wanted}",
        stray.sender
    ))
}

/// What the awaited rank has done in the place of the send: sent to another, called a collective, or fed a wildcard.
fn misdirected(ledger: &Ledger, &(rank, receive, _): &Part) -> Option<String> {
    let (sender, id) = receive.peer.zip(receive.comm).filter(|_| receive.kind == Kind::Receive)?;
    let (own, theirs) = (ledger.comm(rank, id).ok()?, ledger.comm(sender, id).ok()?);
    let is_like = |messages: &&InFlight| {
        (messages.comm, messages.sender) == (id, sender)
            && messages.tag.is_some()
            && messages.tag == receive.tag
    };
    let to_other = theirs.channels.keys().filter(|key| key.0 != rank && key.1 == receive.class).find_map(|&(other, _)| {
let place = &ledger.in_flight_to(other).iter().filter(is_like).find(|messages| !ledger.is_claimed(other, messages))?.last_send.as_ref()?.1;
Some(format!("rank {sender} has sent such a message to rank {other}, from {place}, and not to rank {rank}, which waits for it"))
});
    let taken = || {
        let messages = ledger.in_flight_to(rank).iter().find(is_like)?;
        let is_wildcard = |other: &&Operation| {
            other.kind == Kind::Receive && other.peer.and(other.tag).is_none() && messages.suits(other)
        };
        let taker = ledger.record(rank).ok()?.operations.iter().find(is_wildcard)?;
        Some(format!(
            "the wildcard of rank {rank}'s earlier {} in {} has taken the message from rank {sender}",
            taker.call, taker.frame
        ))
    };
    let collective = || {
        let extra = theirs.recent.get(&(own.collectives + 1)).filter(|extra| extra.root == Some(sender))?;
        Some(format!(
            "rank {sender} has called {} in {}, which no receive can match",
            extra.call, extra.frame
        ))
    };
    to_other.or_else(taken).or_else(collective)
}

fn habit(parts: &[Part]) -> Option<String> {
    let all_are = |is_it: fn(Kind) -> bool| parts.iter().all(|part| is_it(part.1.kind));
    let size = parts.first()?.1.bytes.map(|bytes| format!(" of {bytes} bytes")).unwrap_or_default();
    Some(match () {
        () if parts.iter().all(|part| part.1.peer == Some(part.0))
            && !all_are(|kind| matches!(kind, Kind::Collective(_))) =>
        {
            format!("a rank waits in {} for itself", parts[0].1.call)
        }
        () if all_are(|kind| kind == Kind::Send) => format!(
            "each sends before it receives, which relies on buffering, and MPI does not buffer these messages{size}; \
             use MPI_Sendrecv, or post the receives first"
        ),
        () if all_are(|kind| matches!(kind, Kind::Send | Kind::SynchronousSend)) => {
            "each sends before it receives, and a synchronous send waits for its receive".into()
        }
        () if all_are(|kind| matches!(kind, Kind::Receive | Kind::Probe)) => {
            "each waits for a message that has not been sent".into()
        }
        () if all_are(|kind| matches!(kind, Kind::Collective(_))) => {
            "the ranks are in collectives on different communicators, which all must call in one order".into()
        }
        () => {
            let (_, collective, block) =
                parts.iter().find(|part| matches!(part.1.kind, Kind::Collective(_)))?;
            format!(
                "{} missing from {} in {}",
                with_verb(&block.on, "is", "are"),
                collective.call,
                collective.frame
            )
        }
    })
}
