//! The record that a rank keeps. It has a fixed size, and only the pages that are used take memory.
//!
//! Entries refer to each other by index. Index 0 of each table is never used, and means "none".

/// The name of the record among the library's symbols.
pub const SYMBOL: &str = "pardb_record";
/// A function that does nothing. It is called with the size of the world once MPI has started.
pub const STARTED: &str = "pardb_started";
/// The name of the [`ReceiveBuffers`]. They are apart from the record, since core files of format 1 may lack them.
pub const BUFFERS_SYMBOL: &str = "pardb_receive_buffers";
/// It changes with the layout, and with the table of calls.
pub const VERSION: u32 = 1;

pub const THREAD_LIMIT: usize = 512;
pub const COMM_LIMIT: usize = 1 << 13;
pub const CHANNEL_LIMIT: usize = 1 << 17;
pub const REQUEST_LIMIT: usize = 1 << 17;
pub const TYPE_LIMIT: usize = 509;
/// Tags that are equal modulo this share a channel, so that ever new tags take no more room.
pub const TAG_CLASSES: u32 = 251;
/// How many of a communicator's last collectives are remembered.
pub const RECENT_COLLECTIVES: usize = 8;

pub const UNUSED: u32 = 0;
pub const LIVE: u32 = 1;
pub const FREED: u32 = 2;

/// A wildcard, or the lack of a root.
pub const ANY: i32 = -1;

/// The classes of a window's channels, which count epochs and not messages.
pub mod epoch {
    /// `sent` counts `MPI_Win_post`.
    pub const EXPOSURE: u32 = 0;
    /// `sent` counts `MPI_Win_start`, and `received` counts `MPI_Win_complete`.
    pub const ACCESS: u32 = 1;
    /// `sent` counts the locks that were granted, and `received` those given back. `last_tag` is 1 if exclusive.
    pub const LOCK: u32 = 2;
}

pub mod phase {
    pub const UNSTARTED: u32 = 0;
    pub const ACTIVE: u32 = 1;
    pub const FINALIZED: u32 = 2;
    /// MPI has been started, but its interface is not a known one.
    pub const FOREIGN: u32 = 3;
}

/// Why counts cannot be trusted. 0 means that they can.
pub mod gap {
    pub const FULL: u32 = 1;
    pub const ERROR: u32 = 2;
    pub const REENTERED: u32 = 3;
    pub const THREADS: u32 = 4;
    pub const TOOL: u32 = 5;
    pub const ABANDONED: u32 = 6;
    pub const UNMODELLED: u32 = 7;
    /// `dlsym` has returned a function of the MPI library itself.
    pub const DIRECT_LOOKUP: u32 = 8;
    /// A library that was opened with `RTLD_DEEPBIND` binds to the MPI library itself.
    pub const DEEP_BINDING: u32 = 9;
    /// A callback has jumped to an MPI function, whose caller then seems to be the library.
    pub const TAIL_CALL: u32 = 10;
}

macro_rules! plain_data {
    ($($item:item)*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy)]
        #[cfg_attr(not(preloaded), derive(Default, bytemuck::Pod, bytemuck::Zeroable))]
        $item
    )*};
}
pub(crate) use plain_data;

plain_data! {
    pub struct Header {
        pub version: u32,
        pub phase: u32,
        /// It grows with each call, and each return from one, but not with a poll that finds nothing.
        pub progress: u64,
        /// How many polls have found nothing, and which call made the last.
        pub polls: u64,
        pub last_poll: u32,
        /// How many threads are in a call that waits.
        pub waiting: u32,
        /// An index of `Abi::ALL`.
        pub abi: u32,
        pub has_multiple_threads: u32,
        pub gap: u32,
        /// How many entries of each table have ever been used.
        pub slots: u32,
        pub comms: u32,
        pub channels: u32,
        pub requests: u32,
        pub world_rank: u32,
        pub null_request: u64,
        /// The handle that Open MPI gives for all that was complete at once.
        pub empty_request: u64,
        pub finalized_from: u64,
        /// The addresses of the MPI library. Its calls to itself are not the program's.
        pub library: [u64; 2],
    }

    /// A call that has not returned.
    pub struct Slot {
        /// The thread pointer, or 0 if the slot is free.
        pub thread: u64,
        /// The return address in the user's code.
        pub caller: u64,
        /// The value of `progress` when it began.
        pub instance: u64,
        pub call: u32,
        /// The fields below are complete, and the call waits. For a raw or counted operation, the header tells that.
        pub is_waiting: u32,
        /// Where the copy of its request handles is, and how many there are.
        pub handles: u64,
        pub handle_count: u64,
        pub operations: [Operation; 2],
    }

    /// A send, a receive, a collective, or a step in a window's epoch.
    pub struct Operation {
        pub caller: u64,
        pub count: u64,
        pub datatype: u64,
        /// A send's number in its channel, a collective's in its communicator, or else the order of posting.
        pub ordinal: u64,
        pub call: u32,
        /// 0 where the communicator is not known.
        pub comm: u32,
        /// A rank of the communicator: the peer, the root or the target.
        pub peer: i32,
        pub tag: i32,
        /// One of `state`.
        pub state: u32,
        pub channel: u32,
    }

    pub struct Request {
        pub handle: u64,
        /// The next entry with this hash, or the next free one.
        pub next: u32,
        pub is_used: u32,
        pub operation: Operation,
    }

    /// A communicator or a window.
    pub struct Comm {
        /// It is the same in all members, and differs from that of any other.
        pub id: u64,
        pub handle: u64,
        pub made_from: u64,
        /// How many collectives have been begun on it.
        pub collectives: u64,
        /// The address of the members' world ranks, or 0 if they are `first`, `first + stride` and so on.
        pub members: u64,
        pub first: i32,
        pub stride: i32,
        pub size: u32,
        pub own_rank: i32,
        pub made_by: u32,
        pub is_window: u32,
        /// `UNUSED`, `LIVE` or `FREED`.
        pub status: u32,
        pub gap: u32,
        pub next: u32,
        pub first_channel: u32,
        /// Collective number N is at N modulo the length.
        pub recent: [Collective; RECENT_COLLECTIVES],
    }

    pub struct Collective {
        pub caller: u64,
        pub call: u32,
        pub root: i32,
    }

    /// The messages to and from one peer, on one communicator, with the tags of one class.
    pub struct Channel {
        pub comm: u32,
        pub peer: i32,
        pub class: u32,
        pub next: u32,
        pub next_of_comm: u32,
        pub last_tag: i32,
        pub last_sent_from: u64,
        /// Sends that were begun, and receives that were completed.
        pub sent: Tally,
        pub received: Tally,
    }

    /// The difference of two tallies tells whether the messages between them all have one tag, and which.
    pub struct Tally {
        pub count: u64,
        pub tags: u64,
        pub squares: u64,
    }

    pub struct Datatype {
        pub handle: u64,
        pub size: u64,
    }
}

pub mod state {
    /// There is no operation, or a persistent one has not been started.
    pub const IDLE: u32 = 0;
    pub const PENDING: u32 = 1;
    pub const CANCELLED: u32 = 2;
    /// A blocking send whose arguments are as they were passed, with the communicator's handle in `ordinal`. It has not
    /// been counted.
    pub const RAW: u32 = 3;
    /// A blocking receive that has been counted ahead.
    pub const COUNTED: u32 = 4;
}

#[repr(C)]
pub struct Record {
    pub header: Header,
    pub slots: [Slot; THREAD_LIMIT],
    /// Derived datatypes, at their handle modulo the length.
    pub datatypes: [Datatype; TYPE_LIMIT],
    pub comms: [Comm; COMM_LIMIT],
    pub channels: [Channel; CHANNEL_LIMIT],
    pub requests: [Request; REQUEST_LIMIT],
}

/// The address of the receive buffer of each entry of [`Record::slots`] and [`Record::requests`], or 0.
#[repr(C)]
pub struct ReceiveBuffers {
    pub slots: [u64; THREAD_LIMIT],
    pub requests: [u64; REQUEST_LIMIT],
}

impl Tally {
    pub fn remove(&mut self, tag: i32) {
        self.count = self.count.wrapping_sub(1);
        self.tags = self.tags.wrapping_sub(tag as u64);
        self.squares = self.squares.wrapping_sub((tag as u64).wrapping_mul(tag as u64));
    }

    pub fn add(&mut self, tag: i32) {
        self.count = self.count.wrapping_add(1);
        self.tags = self.tags.wrapping_add(tag as u64);
        self.squares = self.squares.wrapping_add((tag as u64).wrapping_mul(tag as u64));
    }
}

impl Header {
    /// Whether a request was complete when it was made. Many such share one handle.
    pub fn is_born_complete(&self, handle: u64) -> bool {
        // MPICH marks its built-in objects in the top two bits.
        if self.empty_request == 0 { handle >> 30 == 1 } else { handle == self.empty_request }
    }
}
