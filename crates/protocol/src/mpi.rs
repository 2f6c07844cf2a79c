//! What a rank is doing in MPI. All ranks here are those of `MPI_COMM_WORLD`.
//!
//! The front end holds the records of all ranks at once. A map has room for eleven entries, so its large ones are boxed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ranks::{Rank, RankSet};
use serde::{Deserialize, Serialize};

use crate::Frame;

macro_rules! answers {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        $item
    )*};
}

answers! {
    /// The little that is needed to see whether a rank moves.
    #[derive(Copy, Default)]
    pub struct Pulse {
        /// While it stays the same, the rank is in the same call or has made none.
        pub progress: u64,
        /// How many tests and probes have been made, which are no progress unless they find something.
        pub polls: u64,
        pub is_waiting: bool,
        /// How long `progress` has stayed the same while the rank was free to run.
        pub still_for: Duration,
    }

    #[derive(Default)]
    pub struct Record {
        pub pulse: Pulse,
        pub last_poll: Option<Arc<str>>,
        /// Where it called `MPI_Finalize`, whether that has returned or not.
        pub finalized: Option<Frame>, pub has_finalized: bool,
        /// It has `MPI_THREAD_MULTIPLE`.
        pub is_multithreaded: bool,
        /// Why none of its counts can be trusted.
        pub gap: Option<String>,
        /// By an id that is the same in all members. Windows are here too.
        pub comms: BTreeMap<u64, Box<Comm>>,
        /// All that has been begun and is not known to be complete.
        pub operations: Vec<Operation>,
        /// One for each thread that waits.
        pub calls: Vec<Call>,
    }

    #[derive(Default)]
    pub struct Comm {
        pub name: String,
        pub members: RankSet,
        pub gap: Option<String>,
        /// How many collectives the rank has begun on it, and the last few by number.
        pub collectives: u64,
        pub recent: BTreeMap<u64, Box<Collective>>,
        /// By peer and class of tags.
        pub channels: BTreeMap<(Rank, u32), Box<Channel>>,
        /// For a window, by peer.
        pub epochs: BTreeMap<Rank, Epochs>,
        /// For a window: whether each lock that the rank holds is exclusive, by target. No target means all.
        pub locks: BTreeMap<Option<Rank>, bool>,
    }

    pub struct Collective {
        pub call: Arc<str>,
        pub root: Option<Rank>,
        pub frame: Frame,
    }

    /// Sends count when they begin, and receives when they have completed.
    #[derive(Default)]
    pub struct Channel {
        pub sent: Tally,
        pub received: Tally,
        /// The tag and the place of the last send.
        pub last_send: Option<(i32, Frame)>,
    }

    /// How many messages, with the sum of their tags and of those squared.
    #[derive(Copy, Default)]
    pub struct Tally {
        pub count: u64,
        pub tags: u64,
        pub squares: u64,
    }

    /// How often `MPI_Win_post`, `MPI_Win_start` and `MPI_Win_complete` have been called towards one peer.
    #[derive(Copy, Default)]
    pub struct Epochs {
        pub posts: u64,
        pub starts: u64,
        pub completes: u64,
    }

    #[derive(Default)]
    pub struct Operation {
        pub call: Arc<str>,
        pub kind: Kind,
        /// Absent where the communicator is not known.
        pub comm: Option<u64>,
        /// The peer, root or target. A receive without one takes any.
        pub peer: Option<Rank>,
        pub tag: Option<i32>,
        /// The class of the tag.
        pub class: u32,
        pub count: u64,
        pub bytes: Option<u64>,
        /// A send's number in its channel, a collective's in its communicator, or else the order of posting.
        pub ordinal: u64,
        pub frame: Frame,
    }

    #[derive(Copy, Default)]
    pub enum Kind {
        /// It may be buffered, or wait for its receive.
        #[default]
        Send,
        SynchronousSend,
        BufferedSend,
        Receive,
        Probe,
        Collective(Needs),
        /// It needs its targets' `MPI_Win_post`.
        Access,
        /// It needs its origins' `MPI_Win_complete`.
        Exposure,
        Lock { is_exclusive: bool },
        /// It needs its target to make progress, and nothing more is known.
        Flush,
        Cancelled,
    }

    /// Whom a rank surely cannot leave a collective without.
    #[derive(Copy)]
    pub enum Needs {
        All,
        Root,
        /// The library may or may not wait for the others.
        Unsure,
    }

    #[derive(Default)]
    pub struct Call {
        pub name: Arc<str>,
        pub frame: Frame,
        /// It returns when one of its operations is complete, not all.
        pub wants_any: bool,
        /// Indexes into the record's operations.
        pub operations: Vec<usize>,
        /// It has a request that was complete from the start.
        pub has_complete: bool,
        /// It has a request from a call that is not recorded.
        pub has_unknown: bool,
    }

    /// What the stacks and the system tell of a rank.
    #[derive(Default)]
    pub struct Posture {
        /// The user's own frame, and the MPI function that it has called, if that is one that waits or polls.
        pub frame: Frame,
        pub call: Option<Arc<str>>,
        pub is_polling: bool, pub is_collective: bool,
        /// The MPI library or a signal has called code of the program's.
        pub is_in_callback: bool,
        /// Some thread is inside a call that has come through the recorder.
        pub is_in_recorded_call: bool,
        /// How many threads are not the MPI library's.
        pub own_threads: u32,
        /// As `sleeping`.
        pub doing: String,
        /// It cannot move, as under SIGSTOP.
        pub is_frozen: bool,
    }
}
