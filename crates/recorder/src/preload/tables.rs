//! The record's tables, with the indexes and free lists that only the rank needs.

use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::{AtomicBool, Ordering};

use super::library::{Block, Library, sched_yield};
use super::system::get_thread_pointer;
use crate::calls::{CALLS, Shape};
use crate::record::*;

const HEADS: usize = 1 << 13;
/// A freed communicator is kept for a while, since a peer may still be waiting on it.
const FREED_COMMS_KEPT: usize = 64;

/// All zeros is its empty state.
#[repr(C)]
pub struct State {
    record: Record,
    pub library: Library,
    pub null_comm: u64,
    /// How many requests are receives with a wildcard.
    pub wildcards: u32,
    free_comm: u32,
    free_channel: u32,
    free_request: u32,
    freed_count: usize,
    freed_comms: [u32; FREED_COMMS_KEPT],
    /// The slots of tools and bindings.
    is_relay: [bool; THREAD_LIMIT],
    /// For each slot, room for handles and for statuses.
    pub scratch: [[Block; 2]; THREAD_LIMIT],
    comm_heads: [u32; HEADS],
    channel_heads: [u32; HEADS],
    request_heads: [u32; HEADS],
}

#[cfg_attr(preloaded, unsafe(export_name = "pardb_record"))]
pub static mut STATE: MaybeUninit<State> = MaybeUninit::zeroed();
static IS_LOCKED: AtomicBool = AtomicBool::new(false);

#[cfg_attr(preloaded, unsafe(export_name = "pardb_receive_buffers"))]
static mut BUFFERS: MaybeUninit<ReceiveBuffers> = MaybeUninit::zeroed();

/// The caller must own the slot.
#[inline(always)]
pub fn set_slot_buffer(slot: usize, address: usize) {
    // SAFETY: zeros are valid addresses, and each entry has one writer.
    unsafe {
        (&raw mut (*(&raw mut BUFFERS).cast::<ReceiveBuffers>()).slots[slot]).write_volatile(address as u64)
    }
}

fn get_header() -> *mut Header {
    (&raw mut STATE).cast()
}

/// It takes no lock, so the loader's functions can use it while the recorder is calling them.
pub fn set_global_gap(gap: u32) {
    // SAFETY: the state begins with the header, and any gap that a racing thread stores is as good.
    unsafe { (&raw mut (*get_header()).gap).write_volatile(gap) }
}

/// Whether MPI has been initialised and not finalised.
pub fn is_mpi_active() -> bool {
    // SAFETY: the state begins with the header.
    matches!(unsafe { (&raw const (*get_header()).phase).read_volatile() }, phase::ACTIVE | phase::FOREIGN)
}

/// Access to the state. It is never held while the library may wait or call back.
pub struct Tables {
    holds_lock: bool,
}

impl Tables {
    /// Below `MPI_THREAD_MULTIPLE`, the program itself keeps its threads apart.
    #[inline(always)]
    pub fn lock() -> Self {
        let mut tables = Self { holds_lock: false };
        if tables.header.has_multiple_threads != 0 {
            while IS_LOCKED.swap(true, Ordering::Acquire) {
                sched_yield();
            }
            tables.holds_lock = true;
        }
        tables
    }
}

impl Drop for Tables {
    #[inline(always)]
    fn drop(&mut self) {
        if self.holds_lock {
            IS_LOCKED.store(false, Ordering::Release);
        }
    }
}

impl Deref for Tables {
    type Target = State;

    fn deref(&self) -> &State {
        // SAFETY: zeros are a valid state, and see `lock`.
        unsafe { &*(&raw const STATE).cast() }
    }
}

impl DerefMut for Tables {
    fn deref_mut(&mut self) -> &mut State {
        // SAFETY: zeros are a valid state, and see `lock`.
        unsafe { &mut *(&raw mut STATE).cast() }
    }
}

impl Deref for State {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

impl DerefMut for State {
    fn deref_mut(&mut self) -> &mut Record {
        &mut self.record
    }
}

pub fn mix(value: u64) -> u64 {
    value.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn head(key: u64) -> usize {
    (mix(key) >> (64 - HEADS.ilog2())) as usize
}

fn channel_head(comm: u32, peer: i32, class: u32) -> usize {
    head(u64::from(comm) << 48 ^ u64::from(class) << 32 ^ u64::from(peer as u32))
}

/// An entry of a table whose entries are chained by index.
trait Linked {
    fn next(&mut self) -> &mut u32;
}

macro_rules! linked {
    ($($entry:ty),*) => {$(
        impl Linked for $entry {
            fn next(&mut self) -> &mut u32 {
                &mut self.next
            }
        }
    )*};
}
linked!(Comm, Channel, Request);

/// An entry off the free list, or else one that was never used.
fn allocate<T: Linked>(table: &mut [T], free: &mut u32, used: &mut u32) -> Option<u32> {
    if *free != 0 {
        return Some(core::mem::replace(free, *table[*free as usize].next()));
    }
    let index = Some((*used).max(1)).filter(|&index| (index as usize) < table.len())?;
    *used = index + 1;
    Some(index)
}

fn link<T: Linked>(table: &mut [T], head: &mut u32, index: u32) {
    *table[index as usize].next() = core::mem::replace(head, index);
}

fn unlink<T: Linked>(table: &mut [T], head: &mut u32, index: u32) {
    let following = *table[index as usize].next();
    match find(table, *head, |entry| *entry.next() == index) {
        _ if *head == index => *head = following,
        0 => {}
        previous => *table[previous as usize].next() = following,
    }
}

#[inline(always)]
fn find<T: Linked>(table: &mut [T], mut index: u32, mut is_it: impl FnMut(&mut T) -> bool) -> u32 {
    // The bound only matters where threads race that promised not to.
    for _ in 0..table.len() {
        if index == 0 || is_it(&mut table[index as usize]) {
            return index;
        }
        index = *table[index as usize].next();
    }
    0
}

impl State {
    /// Gives nothing where the call is to be passed on unrecorded.
    #[inline(always)]
    pub fn claim_slot(&mut self, call: u16, caller: u64, is_relay: bool) -> Option<usize> {
        let is_alone = self.header.slots == 1 && self.slots[0].thread == 0;
        let (index, caller) = if is_alone { (0, caller) } else { self.place_among_others(caller)? };
        let Record { header, slots, .. } = &mut self.record;
        if CALLS[usize::from(call)].shape.polls() && !is_relay {
            (header.polls, header.last_poll) = (header.polls + 1, call.into());
        } else {
            header.progress += u64::from(!is_relay);
        }
        let slot = &mut slots[index];
        (slot.thread, slot.caller, slot.instance, slot.call) =
            (get_thread_pointer(), caller, header.progress, call.into());
        slot.operations[0].state = state::IDLE;
        self.is_relay[index] = is_relay;
        Some(index)
    }

    #[inline(always)]
    pub fn release_slot(&mut self, index: usize) {
        self.is_relay[index] = false;
        let slot = &mut self.slots[index];
        (slot.handle_count, slot.operations[1].state, slot.thread) = (0, state::IDLE, 0);
    }

    /// A free slot, and the address in the user's code that the call is made for.
    fn place_among_others(&mut self, mut caller: u64) -> Option<(usize, u64)> {
        let (own, used, mut free) = (get_thread_pointer(), self.header.slots as usize, None);
        let mut latest_relay = None;
        for index in 0..used {
            let slot = &self.record.slots[index];
            // These run the callbacks of attributes, in which a program may communicate.
            let calls_back = || {
                matches!(CALLS[slot.call as usize].shape, Shape::Finalize | Shape::FreeComm | Shape::FreeType)
                    || matches!(CALLS[slot.call as usize].shape, Shape::Derive { .. })
            };
            match slot.thread {
                0 => free = free.or(Some(index)),
                thread if thread != own && self.header.has_multiple_threads != 0 => {}
                thread if thread != own => return self.give_up(gap::THREADS),
                _ if self.is_relay[index] => latest_relay = Some(slot.caller),
                _ if calls_back() => latest_relay = None,
                _ => return self.give_up(gap::REENTERED),
            }
        }
        caller = latest_relay.unwrap_or(caller);
        let index = free.or((used < THREAD_LIMIT).then_some(used)).or_else(|| self.give_up(gap::FULL))?;
        self.header.slots = used.max(index + 1) as u32;
        Some((index, caller))
    }

    #[cold]
    pub fn give_up<T>(&mut self, why: u32) -> Option<T> {
        self.header.gap = why;
        self.header.progress += 1;
        None
    }

    #[cold]
    pub fn note_error(&mut self, slot: usize) {
        let Slot { operations: [first, _], handle_count, .. } = self.slots[slot];
        if handle_count > 0 {
            self.header.gap = gap::ERROR;
        } else if first.state != state::IDLE {
            self.comms[first.comm as usize].gap = gap::ERROR;
        }
    }

    /// The communicator or window with this handle, or 0.
    #[inline(always)]
    pub fn comm(&mut self, handle: u64, is_window: bool) -> u32 {
        find(&mut self.record.comms, self.comm_heads[head(handle)], |comm| {
            comm.handle == handle && comm.is_window == u32::from(is_window)
        })
    }

    pub fn add_comm(&mut self, comm: Comm) -> Option<u32> {
        let Record { header, comms, .. } = &mut self.record;
        let index = allocate(comms, &mut self.free_comm, &mut header.comms)?;
        comms[index as usize] = comm;
        link(comms, &mut self.comm_heads[head(comm.handle)], index);
        Some(index)
    }

    /// Its handle may be used again at once, but its counts stay for a while.
    pub fn free_comm(&mut self, index: u32) {
        let comms = &mut self.record.comms;
        let handle = comms[index as usize].handle;
        comms[index as usize].status = FREED;
        unlink(comms, &mut self.comm_heads[head(handle)], index);
        self.freed_count += 1;
        match core::mem::replace(&mut self.freed_comms[self.freed_count % FREED_COMMS_KEPT], index) {
            0 => {}
            oldest => self.forget_comm(oldest),
        }
    }

    fn forget_comm(&mut self, index: u32) {
        let Record { header, comms, channels, requests, slots, .. } = &mut self.record;
        let comm = &mut comms[index as usize];
        drop(Block { address: core::mem::take(&mut comm.members) as usize, size: 0 });
        let mut channel = core::mem::take(&mut comm.first_channel);
        while channel != 0 {
            let Channel { peer, class, next_of_comm, .. } = channels[channel as usize];
            unlink(channels, &mut self.channel_heads[channel_head(index, peer, class)], channel);
            link(channels, &mut self.free_channel, channel);
            channels[channel as usize].comm = 0;
            channel = next_of_comm;
        }
        let posted = requests[..header.requests as usize].iter_mut().map(|request| &mut request.operation);
        let pending =
            posted.chain(slots[..header.slots as usize].iter_mut().flat_map(|slot| &mut slot.operations));
        pending.filter(|one| one.comm == index).for_each(|one| (one.comm, one.channel) = (0, 0));
        comm.status = UNUSED;
        link(comms, &mut self.free_comm, index);
    }

    /// The index of a channel, which is made if need be. What is counted in channel 0 is never read.
    #[inline(always)]
    pub fn channel(&mut self, comm: u32, peer: i32, class: u32) -> usize {
        let is_it = |own: &mut Channel| (own.comm, own.peer, own.class) == (comm, peer, class);
        match find(&mut self.record.channels, self.channel_heads[channel_head(comm, peer, class)], is_it) {
            0 if comm != 0 => self.add_channel(comm, peer, class) as usize,
            index => index as usize,
        }
    }

    #[cold]
    fn add_channel(&mut self, comm: u32, peer: i32, class: u32) -> u32 {
        let Record { header, comms, channels, .. } = &mut self.record;
        let Some(index) = allocate(channels, &mut self.free_channel, &mut header.channels) else {
            comms[comm as usize].gap = gap::FULL;
            return 0;
        };
        let next_of_comm = core::mem::replace(&mut comms[comm as usize].first_channel, index);
        let none = Tally { count: 0, tags: 0, squares: 0 };
        channels[index as usize] = Channel {
            comm,
            peer,
            class,
            next: 0,
            next_of_comm,
            last_tag: 0,
            last_sent_from: 0,
            sent: none,
            received: none,
        };
        link(channels, &mut self.channel_heads[channel_head(comm, peer, class)], index);
        index
    }

    /// The request with this handle, or 0. Where another thread has been given the handle anew, this is the older.
    pub fn request(&mut self, handle: u64) -> usize {
        let (mut oldest, mut next) = (0, self.request_heads[head(handle)]);
        loop {
            let found = find(&mut self.record.requests, next, |request| request.handle == handle) as usize;
            if found == 0 || self.header.has_multiple_threads == 0 {
                return if found == 0 { oldest } else { found };
            }
            (oldest, next) = (found, self.requests[found].next);
        }
    }

    /// The request takes over the receive buffer of `slot`.
    pub fn add_request(&mut self, handle: u64, operation: Operation, slot: usize) {
        if self.header.is_born_complete(handle) {
            return;
        }
        let Record { header, requests, .. } = &mut self.record;
        let Some(index) = allocate(requests, &mut self.free_request, &mut header.requests) else {
            return self.header.gap = gap::FULL;
        };
        requests[index as usize] = Request { handle, next: 0, is_used: 1, operation };
        link(requests, &mut self.request_heads[head(handle)], index);
        // SAFETY: zeros are valid addresses, and see `Tables::lock`.
        unsafe {
            let buffers = (&raw mut BUFFERS).cast::<ReceiveBuffers>();
            (&raw mut (*buffers).requests[index as usize]).write_volatile((*buffers).slots[slot]);
        }
        self.wildcards += u32::from(super::messages::is_wildcard(&operation));
    }

    pub fn remove_request(&mut self, index: usize) {
        let requests = &mut self.record.requests;
        let Request { handle, operation, .. } = requests[index];
        unlink(requests, &mut self.request_heads[head(handle)], index as u32);
        link(requests, &mut self.free_request, index as u32);
        requests[index].is_used = 0;
        self.wildcards = self.wildcards.saturating_sub(super::messages::is_wildcard(&operation).into());
    }
}
