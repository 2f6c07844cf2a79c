//! Collectives, and the calls that make and free communicators.
//!
//! All members begin a communicator's collectives in the same order. So its Nth collective is the same one in each,
//! and that number also names a communicator that it makes.

use super::frame::Visit;
use super::library::{self, Block};
use super::tables::{Tables, mix};
use crate::calls::{Manner, Shape};
use crate::record::{ANY, Collective, Comm, LIVE, Operation, RECENT_COLLECTIVES, gap, phase};

fn combine(seed: u64, value: u64) -> u64 {
    mix(seed ^ value).rotate_left(29)
}

/// Counts a collective, and makes it the slot's operation.
pub fn begin(visit: Visit, tables: &mut Tables, comm: u32, root: i32) -> Operation {
    let mut operation = Operation { peer: root, ..visit.operation(tables, comm) };
    let entry = &mut tables.comms[comm as usize];
    entry.collectives += 1;
    operation.ordinal = entry.collectives;
    entry.recent[entry.collectives as usize % RECENT_COLLECTIVES] =
        Collective { caller: operation.caller, call: visit.call, root };
    tables.slots[visit.slot].operations[0] = operation;
    operation
}

pub fn record(visit: Visit, mut tables: Tables, shape: Shape) -> i32 {
    let frame = visit.frame;
    let handle = match shape {
        Shape::Collective { comm, .. } | Shape::CreateWindow { comm, .. } | Shape::Unmodelled { comm } => {
            tables.library.handle(frame.word(comm.into()))
        }
        Shape::FreeComm => tables.library.handle_at(frame.word(0), 0),
        _ => tables.library.handle(frame.word(0)),
    };
    let comm = tables.comm(handle, false);
    match shape {
        Shape::Collective { comm: place, flow, counts, manner } => {
            let root = if flow.has_root() { frame.int(usize::from(place) - 1) } else { ANY };
            let mut operation = begin(visit, &mut tables, comm, root);
            if let Some(counts) = counts {
                let place = counts[usize::from(root != tables.comms[comm as usize].own_rank)];
                (operation.count, operation.datatype) = visit.size(&tables, place.into());
                tables.slots[visit.slot].operations[0] = operation;
            }
            let (result, mut tables) = visit.run(tables, manner == Manner::Blocking);
            if result == 0 && manner == Manner::Immediate {
                let request = tables.library.handle_at(frame.word(usize::from(place) + 1), 0);
                tables.add_request(request, operation, visit.slot);
            }
            visit.end(tables, result)
        }
        Shape::Derive { new, .. } | Shape::DuplicateLater { new } | Shape::CreateWindow { new, .. } => {
            derive(visit, tables, shape, comm, new.into())
        }
        Shape::DeriveForGroup => derive_for_group(visit, tables, comm),
        _ => {
            match shape {
                Shape::Finalize => tables.header.finalized_from = tables.slots[visit.slot].caller,
                Shape::Unmodelled { .. } => tables.comms[comm as usize].gap = gap::UNMODELLED,
                _ => {}
            }
            let (result, mut tables) = visit.run(tables, shape == Shape::Finalize);
            match shape {
                Shape::Finalize => {
                    tables.header.phase = phase::FINALIZED;
                    super::quick::forbid();
                }
                Shape::FreeComm if comm != 0 && result == 0 => tables.free_comm(comm),
                _ => {}
            }
            visit.end(tables, result)
        }
    }
}

fn derive(visit: Visit, mut tables: Tables, shape: Shape, parent: u32, new: usize) -> i32 {
    let operation = begin(visit, &mut tables, parent, ANY);
    let (result, mut tables) = visit.run(tables, !matches!(shape, Shape::DuplicateLater { .. }));
    if result == 0 {
        let handle = tables.library.handle_at(visit.frame.word(new), 0);
        let seed = combine(tables.comms[parent as usize].id, operation.ordinal);
        let origin = (visit.call, operation.caller);
        if matches!(shape, Shape::DuplicateLater { .. }) {
            let request = tables.library.handle_at(visit.frame.word(new + 1), 0);
            tables.add_request(request, operation, visit.slot);
        }
        match shape {
            _ if parent == 0 || handle == tables.null_comm => None,
            Shape::Derive { .. } => add_comm(&mut tables, handle, seed, origin),
            _ => copy_comm(
                &mut tables,
                parent,
                handle,
                seed,
                origin,
                matches!(shape, Shape::CreateWindow { .. }),
            ),
        };
    }
    visit.end(tables, result)
}

/// Only the group takes part in `MPI_Comm_create_group`, so the parent's count of collectives cannot name the result.
fn derive_for_group(visit: Visit, mut tables: Tables, parent: u32) -> i32 {
    const TAG: usize = 2;
    const NEW: usize = 3;
    let operation = visit.operation(&tables, 0);
    tables.slots[visit.slot].operations[0] = operation;
    let (result, mut tables) = visit.run(tables, true);
    let handle =
        if result == 0 { tables.library.handle_at(visit.frame.word(NEW), 0) } else { tables.null_comm };
    let seed = combine(!tables.comms[parent as usize].id, visit.frame.int(TAG) as u64);
    if parent != 0
        && handle != tables.null_comm
        && let Some(index) = add_comm(&mut tables, handle, seed, (visit.call, operation.caller))
    {
        // A channel to no real peer counts how often this group has been made with this tag.
        let id = tables.comms[index as usize].id;
        let counter = tables.channel(parent, (id >> 32) as i32 | i32::MIN, id as u32);
        tables.channels[counter].sent.count += 1;
        let made = if counter == 0 { tables.header.progress } else { tables.channels[counter].sent.count };
        tables.comms[index as usize].id = combine(id, made);
    }
    visit.end(tables, result)
}

/// `origin` is the call that made it, and where that was called from.
pub fn add_comm(tables: &mut Tables, handle: u64, seed: u64, origin: (u32, u64)) -> Option<u32> {
    let members =
        library::with_group(c"PMPI_Comm_group", handle, |group| tables.library.translate(group, None))?;
    add_with_members(tables, members, handle, seed, origin, false)
}

/// For a window, and for a communicator that cannot be asked for its members yet.
fn copy_comm(
    tables: &mut Tables,
    parent: u32,
    handle: u64,
    seed: u64,
    origin: (u32, u64),
    is_window: bool,
) -> Option<u32> {
    let (Comm { members: listed, first, stride, size, .. }, mut members) =
        (tables.comms[parent as usize], Block::EMPTY);
    for (at, member) in members.resize::<i32>(size as usize)?.iter_mut().enumerate() {
        *member = match listed {
            0 => first + stride * at as i32,
            // SAFETY: a list has `size` members.
            _ => unsafe { *(listed as *const i32).add(at) },
        };
    }
    add_with_members(tables, members, handle, seed, origin, is_window)
}

fn add_with_members(
    tables: &mut Tables,
    mut members: Block,
    handle: u64,
    seed: u64,
    (made_by, made_from): (u32, u64),
    is_window: bool,
) -> Option<u32> {
    let (address, ranks) = (members.address as u64, members.ints());
    let (first, stride) = (*ranks.first()?, ranks.get(1).map_or(1, |second| second - ranks[0]));
    let is_regular = ranks.windows(2).all(|pair| pair[1] - pair[0] == stride);
    let own_rank = ranks.iter().position(|&rank| rank as u32 == tables.header.world_rank)? as i32;
    let index = tables.add_comm(Comm {
        id: ranks.iter().fold(seed, |id, &rank| combine(id, rank as u64 + 1)),
        handle,
        made_from,
        collectives: 0,
        members: if is_regular { 0 } else { address },
        first,
        stride,
        size: ranks.len() as u32,
        own_rank,
        made_by,
        is_window: is_window.into(),
        status: LIVE,
        gap: 0,
        next: 0,
        first_channel: 0,
        recent: [Collective { caller: 0, call: 0, root: ANY }; RECENT_COLLECTIVES],
    })?;
    if !is_regular {
        core::mem::forget(members);
    }
    Some(index)
}
