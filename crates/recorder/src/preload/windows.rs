//! The synchronisation of one-sided communication. See [`epoch`] for what is counted.

use super::frame::Visit;
use super::tables::Tables;
use super::{collectives, library};
use crate::calls::Sync;
use crate::record::{ANY, epoch, gap};

pub fn synchronize(visit: Visit, mut tables: Tables, step: Sync, place: usize) -> i32 {
    let (frame, word) = (visit.frame, visit.frame.word(place));
    let handle =
        if step == Sync::Free { tables.library.handle_at(word, 0) } else { tables.library.handle(word) };
    let window = tables.comm(handle, true);
    let mut operation = visit.operation(&tables, window);
    match step {
        Sync::Fence | Sync::Free => operation = collectives::begin(visit, &mut tables, window, ANY),
        Sync::Start => count_group(visit, &mut tables, window, epoch::ACCESS),
        Sync::Complete => close_access_epochs(&mut tables, window),
        Sync::Lock => {
            operation.peer = frame.int(1);
            operation.tag = (frame.int(0) == tables.library.constants.lock_exclusive).into();
        }
        Sync::LockAll => operation.tag = 0,
        Sync::Unlock | Sync::Flush => operation.peer = frame.int(0),
        Sync::Post | Sync::Wait | Sync::UnlockAll => {}
    }
    tables.slots[visit.slot].operations[0] = operation;
    let (result, mut tables) = visit.run(tables, step != Sync::Post);
    match step {
        _ if result != 0 || window == 0 => {}
        Sync::Free => tables.free_comm(window),
        Sync::Post => count_group(visit, &mut tables, window, epoch::EXPOSURE),
        Sync::Lock | Sync::LockAll => {
            let index = tables.channel(window, operation.peer, epoch::LOCK);
            let channel = &mut tables.channels[index];
            channel.sent.count += 1;
            (channel.last_tag, channel.last_sent_from) = (operation.tag, operation.caller);
        }
        Sync::Unlock | Sync::UnlockAll => {
            let index = tables.channel(window, operation.peer, epoch::LOCK);
            tables.channels[index].received = tables.channels[index].sent;
        }
        _ => {}
    }
    visit.end(tables, result)
}

/// Counts an epoch towards each member of the group that is the first argument.
fn count_group(visit: Visit, tables: &mut Tables, window: u32, class: u32) {
    let (handle, group) = (tables.comms[window as usize].handle, visit.frame.word(0));
    let translate = |own| tables.library.translate(group, Some(own));
    let Some(mut peers) =
        (window != 0).then(|| library::with_group(c"PMPI_Win_get_group", handle, translate)).flatten()
    else {
        return tables.comms[window as usize].gap = gap::ERROR;
    };
    for &peer in peers.ints() {
        let index = tables.channel(window, peer, class);
        tables.channels[index].sent.count += 1;
    }
}

fn close_access_epochs(tables: &mut Tables, window: u32) {
    let mut index = tables.comms[window as usize].first_channel;
    while index != 0 {
        let channel = &mut tables.channels[index as usize];
        if channel.class == epoch::ACCESS {
            channel.received = channel.sent;
        }
        index = channel.next_of_comm;
    }
}
