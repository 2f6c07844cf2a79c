//! Hangs and pending operations as people read them.

use protocol::Frame;
use ranks::{Groups, RankSet};
use session::{Hang, Peer, Pending, Posted, Role, Standing, Verdict, byte_size, condense};

use super::span::{Labels, Look, Span, columns, frame_line, position};

/// With more groups than this, those that differ only in their peers are merged.
const DETAIL_LIMIT: usize = 16;
const ROW_LIMIT: usize = 40;

pub fn headline(hang: &Hang) -> String {
    let word = hang.verdict.word();
    match hang.culprits.is_empty() {
        true => word.into(),
        false => format!("{word}: look first at {}", hang.culprits.named_briefly()),
    }
}

/// The groups that are shown, culprits first, and the ranks that they leave out.
pub fn rows(hang: &Hang) -> (Vec<(RankSet, Standing)>, RankSet) {
    let groups =
        condense(&hang.standings.select(|standing| Some((standing.clone(), ()))), hang.size, DETAIL_LIMIT);
    let mut rows: Vec<_> = groups.into_iter().map(|(ranks, (standing, ()))| (ranks, standing)).collect();
    rows.sort_by_key(|(ranks, standing)| (standing.role, ranks.first()));
    let omitted = RankSet::union_of(rows.iter().skip(ROW_LIMIT).map(|row| &row.0));
    rows.truncate(ROW_LIMIT);
    (rows, omitted)
}

/// As `from rank 1, tag 7, 8 bytes`.
pub fn envelope(own: &Standing) -> String {
    let peer = own.peer.map(|peer| {
        let whom = match peer {
            Peer::Any => "any rank".into(),
            Peer::Rank(rank) => format!("rank {rank}"),
            Peer::Offset(0) => "itself".into(),
            Peer::Offset(offset) => {
                format!("own rank {} {}", if offset < 0 { '-' } else { '+' }, offset.abs())
            }
            Peer::Various => "various ranks".into(),
        };
        format!("{} {whom}", if own.is_send { "to" } else { "from" })
    });
    let any_tag =
        (!own.is_send && own.peer.is_some_and(|peer| peer != Peer::Various)).then(|| "any tag".to_owned());
    let parts = [
        peer,
        own.root.map(|root| format!("root {root}")),
        own.tag.map(|tag| format!("tag {tag}")).or(any_tag),
        own.bytes.map(byte_size),
        own.comm.as_ref().filter(|name| *name != "MPI_COMM_WORLD").map(|name| format!("on {name}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn place(frame: Option<&Frame>) -> Span {
    frame.map(|frame| frame_line(frame, &[])).unwrap_or_default()
}

fn details(own: &Standing) -> Span {
    let request = own.request.as_ref().map(|(call, frame)| {
        Span::plain("for ").and(Look::Function, &**call).and(Look::Plain, " at ").then(position(frame))
    });
    let is_plain = own.waits_for.is_empty() || matches!(own.peer, Some(Peer::Rank(_)));
    let awaited = (!is_plain).then(|| format!("waiting for {}", own.waits_for.named_briefly()));
    let texts = [Some(envelope(own)), awaited, own.doing.clone()]
        .into_iter()
        .flatten()
        .filter(|text| !text.is_empty());
    let parts = request.into_iter().chain(texts.map(Span::plain));
    parts.reduce(|all, part| all.and(Look::Plain, ", ").then(part)).unwrap_or_default()
}

/// Where each group of ranks stands.
pub fn table(hang: &Hang, labels: Labels) -> Vec<Span> {
    let (rows, omitted) = rows(hang);
    let row = |(ranks, own): &(RankSet, Standing)| {
        let role = match own.role {
            Role::Culprit => Span::of(Look::Alarm, "culprit"),
            Role::HeldUp => Span::of(Look::Quiet, "held up"),
            Role::Other => Span::default(),
        };
        let call = own.call.as_deref().map(|call| Span::of(Look::Function, call)).unwrap_or_default();
        vec![
            Labels { is_brief: true, ..labels }.of(ranks),
            role,
            place(own.frame.as_ref()),
            call,
            details(own),
        ]
    };
    let more = (!omitted.is_empty())
        .then(|| Span::of(Look::Quiet, format!("({} left out)", omitted.named_briefly())));
    columns(rows.iter().map(row).collect(), 50).into_iter().chain(more).collect()
}

pub fn lines(hang: &Hang, labels: Labels) -> Vec<Span> {
    let look =
        if matches!(hang.verdict, Verdict::Deadlock | Verdict::Stalled) { Look::Alarm } else { Look::Prompt };
    let sentences = hang.sentences.iter().map(|sentence| Span::plain(format!("  {sentence}")));
    [Span::of(look, headline(hang))]
        .into_iter()
        .chain(sentences)
        .chain([Span::default()])
        .chain(table(hang, labels))
        .collect()
}

pub fn pending_lines(pending: &Pending, labels: Labels) -> Vec<Span> {
    if pending.operations.is_empty() && pending.caveats.errors.is_empty() {
        return vec![Span::plain("no MPI operation is pending")];
    }
    let groups: Groups<_> = condense(&pending.operations, pending.size, 2 * DETAIL_LIMIT);
    let row = |(ranks, (own, (count, waiter))): (&RankSet, &Posted)| {
        let state = match waiter {
            None => "posted".into(),
            Some(_) if *waiter == own.call => "waiting".into(),
            Some(call) => format!("waiting in {call}"),
        };
        let times = if *count > 1 { format!(" (x{count})") } else { String::new() };
        let call = Span::of(Look::Function, own.call.as_deref().unwrap_or_default()).and(Look::Plain, times);
        vec![labels.of(ranks), call, details(own), place(own.frame.as_ref()), Span::of(Look::Quiet, state)]
    };
    columns(groups.by_rank().into_iter().map(row).collect(), 50)
}
