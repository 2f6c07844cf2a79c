//! Point-to-point calls, and the requests that they make.
//!
//! A send is counted when it begins and a receive when it has completed, so the difference between two ranks' counts
//! is all that may be in flight.

use super::frame::Visit;
use super::library;
use super::tables::Tables;
use crate::calls::{CALLS, Manner, Role, Shape, Which};
use crate::record::{ANY, Datatype, Operation, TAG_CLASSES, TYPE_LIMIT, gap, state};

/// Room for a status of any library.
type Status = [u64; 4];

fn shape_of(operation: &Operation) -> Shape {
    CALLS[operation.call as usize].shape
}

pub fn is_wildcard(operation: &Operation) -> bool {
    (operation.peer == ANY || operation.tag == ANY)
        && matches!(shape_of(operation), Shape::Message(Role::Receive, _))
}

/// The message whose peer is argument `peer`, followed by its tag.
#[inline(always)]
pub fn envelope(
    visit: Visit,
    tables: &mut Tables,
    peer: usize,
    comm: usize,
    count: Option<usize>,
) -> Operation {
    let handle = tables.library.handle(visit.frame.word(comm));
    let comm = tables.comm(handle, false);
    let (count, datatype) = count.map_or((0, 0), |count| visit.size(tables, count));
    let (constants, peer, tag) =
        (&tables.library.constants, visit.frame.int(peer), visit.frame.int(peer + 1));
    let mut operation = Operation { count, datatype, peer, tag, ..visit.operation(tables, comm) };
    if tag == constants.any_tag {
        operation.tag = ANY;
    }
    if peer == constants.no_process {
        (operation.state, operation.comm, operation.peer) = (state::IDLE, 0, 0);
    } else if peer == constants.any_source {
        operation.peer = ANY;
    } else if operation.tag != ANY {
        operation.channel = tables.channel(comm, peer, tag as u32 % TAG_CLASSES) as u32;
    }
    operation
}

#[inline(always)]
pub fn count_send(tables: &mut Tables, operation: &mut Operation) {
    let channel = &mut tables.channels[operation.channel as usize];
    channel.sent.add(operation.tag);
    (channel.last_tag, channel.last_sent_from) = (operation.tag, operation.caller);
    operation.ordinal = channel.sent.count;
}

/// `status` is looked at only if the receive had a wildcard.
#[inline(always)]
fn count_receive(tables: &mut Tables, operation: &Operation, status: usize) {
    let (mut channel, mut tag) = (operation.channel as usize, operation.tag);
    if channel == 0 && operation.comm != 0 && (operation.peer == ANY || tag == ANY) {
        // SAFETY: `want_status` saw to it that there is a status, and the library has filled it.
        let [source, own_tag] = unsafe {
            (status as *const i32).add(tables.library.constants.status_source).cast::<[i32; 2]>().read()
        };
        (channel, tag) = (tables.channel(operation.comm, source, own_tag as u32 % TAG_CLASSES), own_tag);
    }
    tables.channels[channel].received.add(tag);
}

/// Puts `spare` in the place of an ignored status, where the receive has a wildcard.
#[inline(always)]
fn want_status(visit: Visit, tables: &Tables, operation: &Operation, index: usize, spare: &mut Status) {
    if operation.channel == 0 && visit.frame.word(index) == tables.library.constants.status_ignore {
        visit.frame.replace(index, spare.as_mut_ptr() as usize);
    }
}

/// Waits for a receive, which is the slot's first operation.
#[inline(always)]
fn receive(visit: Visit, mut tables: Tables, operation: Operation, status: usize) -> i32 {
    let mut spare = Status::default();
    want_status(visit, &tables, &operation, status, &mut spare);
    tables.slots[visit.slot].operations[0] = operation;
    let (result, mut tables) = visit.run(tables, true);
    if result == 0 {
        let operation = tables.slots[visit.slot].operations[0];
        count_receive(&mut tables, &operation, visit.frame.word(status));
    }
    visit.end(tables, result)
}

#[inline(always)]
pub fn message(visit: Visit, mut tables: Tables, role: Role, manner: Manner) -> i32 {
    const LAST: usize = 6;
    let mut operation = envelope(visit, &mut tables, 3, 5, Some(1));
    match (role, manner) {
        (Role::Receive, Manner::Blocking) => return receive(visit, tables, operation, LAST),
        (_, Manner::Persistent) => operation.state = state::IDLE,
        (Role::Receive, _) => {}
        _ => count_send(&mut tables, &mut operation),
    }
    tables.slots[visit.slot].operations[0] = operation;
    let (result, mut tables) = visit.run(tables, manner == Manner::Blocking);
    if result == 0 && manner != Manner::Blocking {
        let handle = tables.library.handle_at(visit.frame.word(LAST), 0);
        if role == Role::Receive && operation.comm != 0 && tables.header.is_born_complete(handle) {
            tables.comms[operation.comm as usize].gap = gap::UNMODELLED;
        }
        tables.add_request(handle, operation, visit.slot);
    }
    visit.end(tables, result)
}

pub fn exchange(visit: Visit, mut tables: Tables, replaces: bool) -> i32 {
    let (source, count) = if replaces { (5, 1) } else { (8, 6) };
    let mut send = envelope(visit, &mut tables, 3, source + 2, Some(1));
    count_send(&mut tables, &mut send);
    tables.slots[visit.slot].operations[1] = send;
    let operation = envelope(visit, &mut tables, source, source + 2, Some(count));
    receive(visit, tables, operation, source + 3)
}

pub fn probe(visit: Visit, mut tables: Tables, takes: bool, blocks: bool) -> i32 {
    const FLAG: usize = 3;
    let (operation, status) =
        (envelope(visit, &mut tables, 0, 2, None), 3 + usize::from(takes) + usize::from(!blocks));
    let mut spare = Status::default();
    want_status(visit, &tables, &operation, status, &mut spare);
    tables.slots[visit.slot].operations[0] = operation;
    let (result, mut tables) = visit.run(tables, blocks);
    if result == 0 && takes && (blocks || visit.frame.result(FLAG, 0) != 0) {
        tables.header.progress += 1;
        count_receive(&mut tables, &operation, visit.frame.word(status));
    }
    visit.end(tables, result)
}

pub fn start(visit: Visit, mut tables: Tables, several: bool) -> i32 {
    let count = if several { visit.frame.int(0).max(0) as usize } else { 1 };
    for at in 0..count {
        let handle = tables.library.handle_at(visit.frame.word(several.into()), at);
        let index = tables.request(handle);
        let mut operation = tables.requests[index].operation;
        tables.header.progress += 1;
        (operation.state, operation.ordinal) = (state::PENDING, tables.header.progress);
        if !matches!(shape_of(&operation), Shape::Message(Role::Receive, _)) {
            count_send(&mut tables, &mut operation);
        }
        tables.requests[index].operation = operation;
    }
    let array = visit.frame.word(several.into());
    let Some(()) = keep_handles(visit, &mut tables, array, count) else { return unrecorded(visit, tables) };
    let (result, mut tables) = visit.run(tables, false);
    // Open MPI gives a send a new handle if the last one is still in use within the library.
    for at in (0..count).filter(|_| result == 0) {
        let (old, new) = (kept_handle(visit, &tables, at), tables.library.handle_at(array, at));
        if let Some(index) = (old != new).then(|| tables.request(old)).filter(|&index| index != 0) {
            let operation = tables.requests[index].operation;
            tables.remove_request(index);
            tables.add_request(new, operation, visit.slot);
        }
    }
    visit.end(tables, result)
}

fn unrecorded(visit: Visit, mut tables: Tables) -> i32 {
    tables.header.gap = gap::FULL;
    let (result, tables) = visit.run(tables, false);
    visit.end(tables, result)
}

/// Copies the handles, since the library overwrites those that complete.
#[inline(always)]
fn keep_handles(visit: Visit, tables: &mut Tables, array: usize, count: usize) -> Option<()> {
    let state = &mut **tables;
    let copy = state.scratch[visit.slot][0].resize::<u64>(count)?;
    copy.iter_mut().enumerate().for_each(|(at, handle)| *handle = state.library.handle_at(array, at));
    let address = copy.as_ptr() as u64;
    let slot = &mut state.slots[visit.slot];
    (slot.handles, slot.handle_count) = (address, count as u64);
    Some(())
}

fn kept_handle(visit: Visit, tables: &Tables, at: usize) -> u64 {
    let slot = &tables.slots[visit.slot];
    // SAFETY: `keep_handles` has put so many there.
    if (at as u64) < slot.handle_count { unsafe { *(slot.handles as *const u64).add(at) } } else { 0 }
}

pub fn complete(visit: Visit, mut tables: Tables, which: Which, blocks: bool) -> i32 {
    let (frame, is_test) = (visit.frame, usize::from(!blocks));
    let (count, array) = if which == Which::One { (1, 0) } else { (frame.int(0).max(0) as usize, 1) };
    let statuses = match which {
        Which::One => 1 + is_test,
        Which::All => 2 + is_test,
        Which::Any => 3 + is_test,
        Which::Some => 4,
    };
    let length = tables.library.constants.status_length;
    let mut prepare = || {
        if tables.wildcards > 0 && frame.word(statuses) == tables.library.constants.status_ignore {
            let room = tables.scratch[visit.slot][1].resize::<i32>(count.max(1) * length)?;
            frame.replace(statuses, room.as_mut_ptr() as usize);
        }
        keep_handles(visit, &mut tables, frame.word(array), count)
    };
    let Some(()) = prepare() else { return unrecorded(visit, tables) };
    let (result, mut tables) = visit.run(tables, blocks);
    let completed = match which {
        _ if result != 0 => 0,
        Which::Some => frame.result(2, 0).max(0) as usize,
        _ if !blocks && frame.result(statuses - 1, 0) == 0 => 0,
        Which::Any => 1,
        Which::One | Which::All => count,
    };
    for nth in 0..completed {
        let at = match which {
            Which::One | Which::All => nth,
            Which::Any => frame.result(2, 0) as usize,
            Which::Some => frame.result(3, nth) as usize,
        };
        let handle = kept_handle(visit, &tables, at);
        retire(&mut tables, handle, frame.word(statuses) + nth * length * size_of::<i32>());
    }
    visit.end(tables, result)
}

pub fn retire(tables: &mut Tables, handle: u64, status: usize) {
    let index = tables.request(handle);
    let operation = tables.requests[index].operation;
    let shape = shape_of(&operation);
    if index == 0 {
        return;
    }
    if matches!(shape, Shape::Message(_, Manner::Persistent)) {
        tables.requests[index].operation.state = state::IDLE;
    } else {
        tables.remove_request(index);
    }
    tables.header.progress += u64::from(operation.state != state::IDLE);
    let is_receive = matches!(shape, Shape::Message(Role::Receive, _));
    if operation.state == state::CANCELLED {
        tables.wildcards = tables.wildcards.saturating_sub(1);
    }
    let was_cancelled = || library::ask::<i32>(c"PMPI_Test_cancelled", status) == Some(1);
    match operation.state {
        state::CANCELLED if is_receive && was_cancelled() => {}
        state::CANCELLED if was_cancelled() => tables.comms[operation.comm as usize].gap = gap::ABANDONED,
        state::PENDING | state::CANCELLED if is_receive => count_receive(tables, &operation, status),
        _ => {}
    }
}

/// `MPI_Cancel` and `MPI_Request_free`.
pub fn give_up(visit: Visit, mut tables: Tables, shape: Shape) -> i32 {
    let handle = tables.library.handle_at(visit.frame.word(0), 0);
    let index = tables.request(handle);
    let operation = tables.requests[index].operation;
    if index != 0 && shape == Shape::FreeRequest {
        // Nobody will learn what became of it. A send has been counted, so that is no loss.
        let is_send = matches!(shape_of(&operation), Shape::Message(role, _) if role != Role::Receive);
        if operation.state == state::CANCELLED || operation.state == state::PENDING && !is_send {
            tables.comms[operation.comm as usize].gap = gap::ABANDONED;
        }
        tables.remove_request(index);
    } else if index != 0 && operation.state == state::PENDING {
        // Its status is needed, as that of a wildcard is.
        tables.requests[index].operation.state = state::CANCELLED;
        tables.wildcards += 1;
    }
    let (result, tables) = visit.run(tables, false);
    visit.end(tables, result)
}

/// Notes the size of a derived datatype. Asking at each send would cost time, and raise the error of a bad one.
pub fn datatype(visit: Visit, tables: Tables, shape: Shape) -> i32 {
    let handle = tables.library.handle_at(visit.frame.word(0), 0);
    let (result, mut tables) = visit.run(tables, false);
    let size = (result == 0 && shape == Shape::CommitType)
        .then(|| library::ask(c"PMPI_Type_size_x", handle as usize));
    let entry = &mut tables.datatypes[handle as usize % TYPE_LIMIT];
    match size.flatten() {
        Some(size) => *entry = Datatype { handle, size },
        None if entry.handle == handle => entry.handle = 0,
        None => {}
    }
    visit.end(tables, result)
}
