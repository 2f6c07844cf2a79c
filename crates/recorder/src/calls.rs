//! The MPI calls that are recorded, and where each has its arguments. Places count from 0.

use Manner::*;
use Shape::*;

pub struct Call {
    /// Without `MPI_`.
    pub name: &'static str,
    pub shape: Shape,
    /// MPI 4 has it with 64-bit counts too, under a name that ends in `_c`.
    pub has_large_form: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spelling {
    /// `MPI_Send`, which may lead to a profiling tool.
    Public,
    /// `PMPI_Send`.
    Profiling,
    /// `mpi_send_`, which leads to one of the other two.
    Fortran,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Init,
    Finalize,
    Message(Role, Manner),
    Exchange {
        replaces: bool,
    },
    /// One that `takes` its message counts as the receive.
    Probe {
        takes: bool,
        blocks: bool,
    },
    Complete {
        which: Which,
        blocks: bool,
    },
    Start {
        several: bool,
    },
    Cancel,
    FreeRequest,
    CommitType,
    FreeType,
    /// The root comes just before `comm`, and the request just after. `counts` are the places of the count that
    /// matters at the root and elsewhere; the datatype follows it.
    Collective {
        comm: u8,
        flow: Flow,
        counts: Option<[u8; 2]>,
        manner: Manner,
    },
    Derive {
        new: u8,
        flow: Flow,
    },
    DuplicateLater {
        new: u8,
    },
    DeriveForGroup,
    FreeComm,
    CreateWindow {
        comm: u8,
        new: u8,
    },
    Window {
        step: Sync,
        window: u8,
    },
    /// It sends or receives on a communicator in a way that is not counted.
    Unmodelled {
        comm: u8,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Send,
    SynchronousSend,
    BufferedSend,
    Receive,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    Blocking,
    Immediate,
    Persistent,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Which {
    One,
    All,
    Any,
    Some,
}

/// Who cannot finish a collective without whom.
#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    Barrier,
    /// Each needs all others, unless the count is zero.
    ToAll,
    ToRoot,
    FromRoot,
    /// It has a root, and that is all that is known.
    Rooted,
    Loose,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sync {
    Fence,
    Free,
    Post,
    Start,
    Complete,
    Wait,
    Lock,
    LockAll,
    Unlock,
    UnlockAll,
    Flush,
}

impl Flow {
    pub fn has_root(self) -> bool {
        matches!(self, Self::ToRoot | Self::FromRoot | Self::Rooted)
    }
}

impl Shape {
    /// Whether its source line may be wanted after it has returned, when the stack no longer tells.
    pub fn outlives_its_frame(self) -> bool {
        matches!(
            self,
            Message(..)
                | Exchange { .. }
                | Collective { .. }
                | Derive { .. }
                | CreateWindow { .. }
                | Finalize
        ) || matches!(
            self,
            DuplicateLater { .. } | DeriveForGroup | Window { step: Sync::Fence | Sync::Lock, .. }
        )
    }

    /// The index of the communicator among the arguments, for a call that sends or receives on one.
    pub fn get_communicator_index(self) -> Option<usize> {
        match self {
            Message(..) => Some(5),
            Exchange { replaces } => Some(if replaces { 7 } else { 10 }),
            Probe { .. } => Some(2),
            Collective { comm, .. } | CreateWindow { comm, .. } | Unmodelled { comm } => Some(comm.into()),
            Derive { .. } | DuplicateLater { .. } | DeriveForGroup => Some(0),
            _ => None,
        }
    }

    /// The index of the receive buffer among the arguments, for a call whose count is recorded.
    pub fn get_receive_buffer_index(self) -> Option<usize> {
        match self {
            Message(Role::Receive, _) | Exchange { replaces: true } => Some(0),
            Exchange { replaces: false } => Some(5),
            Collective { flow: Flow::FromRoot, counts: Some([1, 1]), .. } => Some(0),
            Collective { counts: Some([2, 2]), .. } => Some(1),
            Collective { counts: Some(_), .. } => Some(3),
            _ => None,
        }
    }

    /// Whether it returns at once, so that a rank waits by making it again and again.
    pub fn polls(self) -> bool {
        matches!(self, Probe { blocks: false, .. } | Complete { blocks: false, .. })
    }
}

const fn plain(name: &'static str, shape: Shape) -> Call {
    Call { name, shape, has_large_form: false }
}

const fn large(name: &'static str, shape: Shape) -> Call {
    Call { name, shape, has_large_form: true }
}

const fn collective(comm: u8, flow: Flow, counts: Option<[u8; 2]>, manner: Manner) -> Shape {
    Collective { comm, flow, counts, manner }
}

#[rustfmt::skip]
pub static CALLS: &[Call] = &[
    plain("Init", Init),
    plain("Init_thread", Init),
    plain("Finalize", Finalize),
    large("Send", Message(Role::Send, Blocking)),
    large("Isend", Message(Role::Send, Immediate)),
    large("Send_init", Message(Role::Send, Persistent)),
    large("Rsend", Message(Role::Send, Blocking)),
    large("Irsend", Message(Role::Send, Immediate)),
    large("Rsend_init", Message(Role::Send, Persistent)),
    large("Ssend", Message(Role::SynchronousSend, Blocking)),
    large("Issend", Message(Role::SynchronousSend, Immediate)),
    large("Ssend_init", Message(Role::SynchronousSend, Persistent)),
    large("Bsend", Message(Role::BufferedSend, Blocking)),
    large("Ibsend", Message(Role::BufferedSend, Immediate)),
    large("Bsend_init", Message(Role::BufferedSend, Persistent)),
    large("Recv", Message(Role::Receive, Blocking)),
    large("Irecv", Message(Role::Receive, Immediate)),
    large("Recv_init", Message(Role::Receive, Persistent)),
    large("Sendrecv", Exchange { replaces: false }),
    large("Sendrecv_replace", Exchange { replaces: true }),
    large("Isendrecv", Unmodelled { comm: 10 }),
    large("Isendrecv_replace", Unmodelled { comm: 7 }),
    plain("Probe", Probe { takes: false, blocks: true }),
    plain("Iprobe", Probe { takes: false, blocks: false }),
    plain("Mprobe", Probe { takes: true, blocks: true }),
    plain("Improbe", Probe { takes: true, blocks: false }),
    plain("Wait", Complete { which: Which::One, blocks: true }),
    plain("Test", Complete { which: Which::One, blocks: false }),
    plain("Waitall", Complete { which: Which::All, blocks: true }),
    plain("Testall", Complete { which: Which::All, blocks: false }),
    plain("Waitany", Complete { which: Which::Any, blocks: true }),
    plain("Testany", Complete { which: Which::Any, blocks: false }),
    plain("Waitsome", Complete { which: Which::Some, blocks: true }),
    plain("Testsome", Complete { which: Which::Some, blocks: false }),
    plain("Start", Start { several: false }),
    plain("Startall", Start { several: true }),
    plain("Cancel", Cancel),
    plain("Request_free", FreeRequest),
    plain("Type_commit", CommitType),
    plain("Type_free", FreeType),
    plain("Barrier", collective(0, Flow::Barrier, None, Blocking)),
    plain("Ibarrier", collective(0, Flow::Barrier, None, Immediate)),
    large("Bcast", collective(4, Flow::FromRoot, Some([1, 1]), Blocking)),
    large("Ibcast", collective(4, Flow::FromRoot, Some([1, 1]), Immediate)),
    large("Gather", collective(7, Flow::ToRoot, Some([4, 1]), Blocking)),
    large("Igather", collective(7, Flow::ToRoot, Some([4, 1]), Immediate)),
    large("Gatherv", collective(8, Flow::Rooted, None, Blocking)),
    large("Igatherv", collective(8, Flow::Rooted, None, Immediate)),
    large("Scatter", collective(7, Flow::FromRoot, Some([1, 4]), Blocking)),
    large("Iscatter", collective(7, Flow::FromRoot, Some([1, 4]), Immediate)),
    large("Scatterv", collective(8, Flow::Rooted, None, Blocking)),
    large("Iscatterv", collective(8, Flow::Rooted, None, Immediate)),
    large("Reduce", collective(6, Flow::ToRoot, Some([2, 2]), Blocking)),
    large("Ireduce", collective(6, Flow::ToRoot, Some([2, 2]), Immediate)),
    large("Allgather", collective(6, Flow::ToAll, Some([4, 4]), Blocking)),
    large("Iallgather", collective(6, Flow::ToAll, Some([4, 4]), Immediate)),
    large("Allgatherv", collective(7, Flow::Loose, None, Blocking)),
    large("Iallgatherv", collective(7, Flow::Loose, None, Immediate)),
    large("Alltoall", collective(6, Flow::ToAll, Some([4, 4]), Blocking)),
    large("Ialltoall", collective(6, Flow::ToAll, Some([4, 4]), Immediate)),
    large("Alltoallv", collective(8, Flow::Loose, None, Blocking)),
    large("Ialltoallv", collective(8, Flow::Loose, None, Immediate)),
    large("Alltoallw", collective(8, Flow::Loose, None, Blocking)),
    large("Ialltoallw", collective(8, Flow::Loose, None, Immediate)),
    large("Allreduce", collective(5, Flow::ToAll, Some([2, 2]), Blocking)),
    large("Iallreduce", collective(5, Flow::ToAll, Some([2, 2]), Immediate)),
    large("Reduce_scatter", collective(5, Flow::Loose, None, Blocking)),
    large("Ireduce_scatter", collective(5, Flow::Loose, None, Immediate)),
    large("Reduce_scatter_block", collective(5, Flow::ToAll, Some([2, 2]), Blocking)),
    large("Ireduce_scatter_block", collective(5, Flow::ToAll, Some([2, 2]), Immediate)),
    large("Scan", collective(5, Flow::Loose, Some([2, 2]), Blocking)),
    large("Iscan", collective(5, Flow::Loose, Some([2, 2]), Immediate)),
    large("Exscan", collective(5, Flow::Loose, Some([2, 2]), Blocking)),
    large("Iexscan", collective(5, Flow::Loose, Some([2, 2]), Immediate)),
    large("Neighbor_allgather", collective(6, Flow::Loose, Some([1, 1]), Blocking)),
    large("Ineighbor_allgather", collective(6, Flow::Loose, Some([1, 1]), Immediate)),
    large("Neighbor_allgatherv", collective(7, Flow::Loose, Some([1, 1]), Blocking)),
    large("Ineighbor_allgatherv", collective(7, Flow::Loose, Some([1, 1]), Immediate)),
    large("Neighbor_alltoall", collective(6, Flow::Loose, Some([1, 1]), Blocking)),
    large("Ineighbor_alltoall", collective(6, Flow::Loose, Some([1, 1]), Immediate)),
    large("Neighbor_alltoallv", collective(8, Flow::Loose, None, Blocking)),
    large("Ineighbor_alltoallv", collective(8, Flow::Loose, None, Immediate)),
    large("Neighbor_alltoallw", collective(8, Flow::Loose, None, Blocking)),
    large("Ineighbor_alltoallw", collective(8, Flow::Loose, None, Immediate)),
    plain("Comm_dup", Derive { new: 1, flow: Flow::Loose }),
    plain("Comm_dup_with_info", Derive { new: 2, flow: Flow::Loose }),
    plain("Comm_split", Derive { new: 3, flow: Flow::Barrier }),
    plain("Comm_split_type", Derive { new: 4, flow: Flow::Loose }),
    plain("Comm_create", Derive { new: 2, flow: Flow::Loose }),
    plain("Cart_create", Derive { new: 5, flow: Flow::Loose }),
    plain("Cart_sub", Derive { new: 2, flow: Flow::Loose }),
    plain("Graph_create", Derive { new: 5, flow: Flow::Loose }),
    plain("Dist_graph_create", Derive { new: 8, flow: Flow::Loose }),
    plain("Dist_graph_create_adjacent", Derive { new: 9, flow: Flow::Loose }),
    plain("Comm_idup", DuplicateLater { new: 1 }),
    plain("Comm_idup_with_info", DuplicateLater { new: 2 }),
    plain("Comm_create_group", DeriveForGroup),
    plain("Comm_free", FreeComm),
    plain("Comm_disconnect", FreeComm),
    large("Win_create", CreateWindow { comm: 4, new: 5 }),
    large("Win_allocate", CreateWindow { comm: 3, new: 5 }),
    large("Win_allocate_shared", CreateWindow { comm: 3, new: 5 }),
    plain("Win_create_dynamic", CreateWindow { comm: 1, new: 2 }),
    plain("Win_fence", Window { step: Sync::Fence, window: 1 }),
    plain("Win_free", Window { step: Sync::Free, window: 0 }),
    plain("Win_post", Window { step: Sync::Post, window: 2 }),
    plain("Win_start", Window { step: Sync::Start, window: 2 }),
    plain("Win_complete", Window { step: Sync::Complete, window: 0 }),
    plain("Win_wait", Window { step: Sync::Wait, window: 0 }),
    plain("Win_lock", Window { step: Sync::Lock, window: 3 }),
    plain("Win_lock_all", Window { step: Sync::LockAll, window: 1 }),
    plain("Win_unlock", Window { step: Sync::Unlock, window: 1 }),
    plain("Win_unlock_all", Window { step: Sync::UnlockAll, window: 0 }),
    plain("Win_flush", Window { step: Sync::Flush, window: 1 }),
];
