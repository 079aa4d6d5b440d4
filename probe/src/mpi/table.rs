//! Every MPI function that is recorded: `name: shape`, then the arguments that its `_c` form
//! widens, if it has one. Positions are those of the MPI standard's C bindings.

use rankscope_spool::mpi::Action::{self, AllToAll, AllToOne, OneToAll};

use super::shape::Amount::{self, *};
use super::shape::Length::*;
use super::shape::Makers::*;
use super::shape::Mode::*;
use super::shape::Shape::{self, *};
use super::shape::Wide::{Array as A, Count as N};
use super::shape::{self, Function, Which};

const fn collective(
    action: Action,
    amount: Amount,
    root: Option<usize>,
    communicator: usize,
) -> shape::Collective {
    shape::Collective { action, amount, root, communicator }
}

/// With a count for each rank, some may be zero, and then nobody need wait for that rank.
const UNORDERED: Action = Action::Collective;

const BARRIER: shape::Collective = collective(AllToAll, Unknown, None, 0);
const BCAST: shape::Collective = collective(OneToAll, Count(1, 2), Some(3), 4);
const GATHER: shape::Collective = collective(AllToOne, InPlace(0, &Count(1, 2), &Count(4, 5)), Some(6), 7);
const GATHERV: shape::Collective =
    collective(UNORDERED, InPlace(0, &Count(1, 2), &OwnEntry(4, 6)), Some(7), 8);
const SCATTER: shape::Collective = collective(OneToAll, InPlace(3, &Count(4, 5), &Count(1, 2)), Some(6), 7);
const SCATTERV: shape::Collective =
    collective(UNORDERED, InPlace(4, &Count(5, 6), &OwnEntry(1, 3)), Some(7), 8);
const ALLGATHER: shape::Collective = collective(AllToAll, InPlace(0, &Count(1, 2), &Count(4, 5)), None, 6);
const ALLGATHERV: shape::Collective =
    collective(UNORDERED, InPlace(0, &Count(1, 2), &OwnEntry(4, 6)), None, 7);
const ALLTOALL: shape::Collective = collective(AllToAll, CountEach(4, 5), None, 6);
const ALLTOALLV: shape::Collective = collective(UNORDERED, InPlace(0, &Sum(1, 3), &Sum(5, 7)), None, 8);
const ALLTOALLW: shape::Collective =
    collective(UNORDERED, InPlace(0, &SumTyped(1, 3), &SumTyped(5, 7)), None, 8);
const REDUCE: shape::Collective = collective(AllToOne, Count(2, 3), Some(5), 6);
const ALLREDUCE: shape::Collective = collective(AllToAll, Count(2, 3), None, 5);
const REDUCE_SCATTER: shape::Collective = collective(UNORDERED, Sum(2, 3), None, 5);
const REDUCE_SCATTER_BLOCK: shape::Collective = collective(AllToAll, CountEach(2, 3), None, 5);
const SCAN: shape::Collective = collective(UNORDERED, Count(2, 3), None, 5);
const NEIGHBOR: shape::Collective = collective(UNORDERED, Count(1, 2), None, 6);
const NEIGHBOR_ALLGATHERV: shape::Collective = collective(UNORDERED, Count(1, 2), None, 7);
const NEIGHBOR_ALLTOALLV: shape::Collective = collective(UNORDERED, Unknown, None, 8);

const FILE: Shape = Transfer(Count(2, 3));
const FILE_AT: Shape = Transfer(Count(3, 4));
const FILE_ALL: Shape = FileCollective { amount: Count(2, 3), request: None };
const FILE_AT_ALL: Shape = FileCollective { amount: Count(3, 4), request: None };
const FILE_ALL_LATER: Shape = FileCollective { amount: Count(2, 3), request: Some(4) };
const FILE_AT_ALL_LATER: Shape = FileCollective { amount: Count(3, 4), request: Some(5) };
/// Libraries differ in which half of a split collective waits, so each half is a collective.
const FILE_TOGETHER: Shape = FileCollective { amount: Unknown, request: None };

const fn remote(amount: Amount, rank: usize, window: usize) -> Shape {
    Remote { amount, rank: Some(rank), window }
}

const fn any_remote(window: usize) -> Shape {
    Remote { amount: Unknown, rank: None, window }
}

macro_rules! functions {
    ($($name:ident: $shape:expr $(, [$($wide:expr),*])?;)*) => {
        #[allow(non_camel_case_types, reason = "spelled as in MPI")]
        pub enum Row { $($name),* }

        pub const FUNCTIONS: &[Function] = &[$(Function {
            name: concat!("MPI_", stringify!($name)),
            shape: $shape,
            wide: &[$($($wide),*)?],
        }),*];

        /// Calls a macro with each function's name, followed by a list if it has a `_c` form.
        macro_rules! for_each_function {
            ($visit:ident) => { $($visit!($name $([$($wide),*])?);)* };
        }
        pub(super) use for_each_function;
    };
}

functions! {
    // The first `POLL_KINDS` rows are the polls.
    Test: Complete { which: Which::One, flag: Some(1), status: 2 };
    Testall: Complete { which: Which::All, flag: Some(2), status: 3 };
    Testany: Complete { which: Which::Any, flag: Some(3), status: 4 };
    Testsome: Complete { which: Which::Some, flag: None, status: 4 };
    Iprobe: Probe { matched: false, poll: true };
    Improbe: Probe { matched: true, poll: true };
    Request_get_status: Plain;
    Win_test: Plain;

    Init: Init;
    Init_thread: Init;
    Finalize: Finalize;
    Abort: Abort;

    Send: Send(Blocking), [N(1)];
    Bsend: Send(Blocking), [N(1)];
    Ssend: Send(Blocking), [N(1)];
    Rsend: Send(Blocking), [N(1)];
    Isend: Send(Immediate), [N(1)];
    Ibsend: Send(Immediate), [N(1)];
    Issend: Send(Immediate), [N(1)];
    Irsend: Send(Immediate), [N(1)];
    Send_init: Send(Persistent), [N(1)];
    Bsend_init: Send(Persistent), [N(1)];
    Ssend_init: Send(Persistent), [N(1)];
    Rsend_init: Send(Persistent), [N(1)];
    Recv: Receive(Blocking), [N(1)];
    Irecv: Receive(Immediate), [N(1)];
    Recv_init: Receive(Persistent), [N(1)];
    Sendrecv: Exchange { mode: Blocking, replace: false }, [N(1), N(6)];
    Sendrecv_replace: Exchange { mode: Blocking, replace: true }, [N(1)];
    Isendrecv: Exchange { mode: Immediate, replace: false }, [N(1), N(6)];
    Isendrecv_replace: Exchange { mode: Immediate, replace: true }, [N(1)];
    Probe: Probe { matched: false, poll: false };
    Mprobe: Probe { matched: true, poll: false };
    Mrecv: ReceiveMatched(Blocking), [N(1)];
    Imrecv: ReceiveMatched(Immediate), [N(1)];
    Start: Start;
    Startall: StartAll;
    Request_free: FreeRequest;
    Cancel: Plain;
    Wait: Complete { which: Which::One, flag: None, status: 1 };
    Waitall: Complete { which: Which::All, flag: None, status: 2 };
    Waitany: Complete { which: Which::Any, flag: None, status: 3 };
    Waitsome: Complete { which: Which::Some, flag: None, status: 4 };

    Barrier: Collective(BARRIER, Blocking);
    Ibarrier: Collective(BARRIER, Immediate);
    Barrier_init: Collective(BARRIER, Persistent);
    Bcast: Collective(BCAST, Blocking), [N(1)];
    Ibcast: Collective(BCAST, Immediate), [N(1)];
    Bcast_init: Collective(BCAST, Persistent), [N(1)];
    Gather: Collective(GATHER, Blocking), [N(1), N(4)];
    Igather: Collective(GATHER, Immediate), [N(1), N(4)];
    Gather_init: Collective(GATHER, Persistent), [N(1), N(4)];
    Gatherv: Collective(GATHERV, Blocking), [N(1), A(4, PeersAtRoot), A(5, PeersAtRoot)];
    Igatherv: Collective(GATHERV, Immediate), [N(1), A(4, PeersAtRoot), A(5, PeersAtRoot)];
    Gatherv_init: Collective(GATHERV, Persistent), [N(1), A(4, PeersAtRoot), A(5, PeersAtRoot)];
    Scatter: Collective(SCATTER, Blocking), [N(1), N(4)];
    Iscatter: Collective(SCATTER, Immediate), [N(1), N(4)];
    Scatter_init: Collective(SCATTER, Persistent), [N(1), N(4)];
    Scatterv: Collective(SCATTERV, Blocking), [A(1, PeersAtRoot), A(2, PeersAtRoot), N(5)];
    Iscatterv: Collective(SCATTERV, Immediate), [A(1, PeersAtRoot), A(2, PeersAtRoot), N(5)];
    Scatterv_init: Collective(SCATTERV, Persistent), [A(1, PeersAtRoot), A(2, PeersAtRoot), N(5)];
    Allgather: Collective(ALLGATHER, Blocking), [N(1), N(4)];
    Iallgather: Collective(ALLGATHER, Immediate), [N(1), N(4)];
    Allgather_init: Collective(ALLGATHER, Persistent), [N(1), N(4)];
    Allgatherv: Collective(ALLGATHERV, Blocking), [N(1), A(4, Peers), A(5, Peers)];
    Iallgatherv: Collective(ALLGATHERV, Immediate), [N(1), A(4, Peers), A(5, Peers)];
    Allgatherv_init: Collective(ALLGATHERV, Persistent), [N(1), A(4, Peers), A(5, Peers)];
    Alltoall: Collective(ALLTOALL, Blocking), [N(1), N(4)];
    Ialltoall: Collective(ALLTOALL, Immediate), [N(1), N(4)];
    Alltoall_init: Collective(ALLTOALL, Persistent), [N(1), N(4)];
    Alltoallv: Collective(ALLTOALLV, Blocking),
        [A(1, PeersUnlessInPlace), A(2, PeersUnlessInPlace), A(5, Peers), A(6, Peers)];
    Ialltoallv: Collective(ALLTOALLV, Immediate),
        [A(1, PeersUnlessInPlace), A(2, PeersUnlessInPlace), A(5, Peers), A(6, Peers)];
    Alltoallv_init: Collective(ALLTOALLV, Persistent),
        [A(1, PeersUnlessInPlace), A(2, PeersUnlessInPlace), A(5, Peers), A(6, Peers)];
    Alltoallw: Collective(ALLTOALLW, Blocking),
        [A(1, PeersUnlessInPlace), A(2, PeersUnlessInPlace), A(5, Peers), A(6, Peers)];
    Ialltoallw: Collective(ALLTOALLW, Immediate),
        [A(1, PeersUnlessInPlace), A(2, PeersUnlessInPlace), A(5, Peers), A(6, Peers)];
    Alltoallw_init: Collective(ALLTOALLW, Persistent),
        [A(1, PeersUnlessInPlace), A(2, PeersUnlessInPlace), A(5, Peers), A(6, Peers)];
    Reduce: Collective(REDUCE, Blocking), [N(2)];
    Ireduce: Collective(REDUCE, Immediate), [N(2)];
    Reduce_init: Collective(REDUCE, Persistent), [N(2)];
    Allreduce: Collective(ALLREDUCE, Blocking), [N(2)];
    Iallreduce: Collective(ALLREDUCE, Immediate), [N(2)];
    Allreduce_init: Collective(ALLREDUCE, Persistent), [N(2)];
    Reduce_scatter: Collective(REDUCE_SCATTER, Blocking), [A(2, OwnGroup)];
    Ireduce_scatter: Collective(REDUCE_SCATTER, Immediate), [A(2, OwnGroup)];
    Reduce_scatter_init: Collective(REDUCE_SCATTER, Persistent), [A(2, OwnGroup)];
    Reduce_scatter_block: Collective(REDUCE_SCATTER_BLOCK, Blocking), [N(2)];
    Ireduce_scatter_block: Collective(REDUCE_SCATTER_BLOCK, Immediate), [N(2)];
    Reduce_scatter_block_init: Collective(REDUCE_SCATTER_BLOCK, Persistent), [N(2)];
    Scan: Collective(SCAN, Blocking), [N(2)];
    Iscan: Collective(SCAN, Immediate), [N(2)];
    Scan_init: Collective(SCAN, Persistent), [N(2)];
    Exscan: Collective(SCAN, Blocking), [N(2)];
    Iexscan: Collective(SCAN, Immediate), [N(2)];
    Exscan_init: Collective(SCAN, Persistent), [N(2)];
    Neighbor_allgather: Collective(NEIGHBOR, Blocking), [N(1), N(4)];
    Ineighbor_allgather: Collective(NEIGHBOR, Immediate), [N(1), N(4)];
    Neighbor_allgather_init: Collective(NEIGHBOR, Persistent), [N(1), N(4)];
    Neighbor_allgatherv: Collective(NEIGHBOR_ALLGATHERV, Blocking), [N(1), A(4, Sources), A(5, Sources)];
    Ineighbor_allgatherv: Collective(NEIGHBOR_ALLGATHERV, Immediate), [N(1), A(4, Sources), A(5, Sources)];
    Neighbor_allgatherv_init: Collective(NEIGHBOR_ALLGATHERV, Persistent), [N(1), A(4, Sources), A(5, Sources)];
    Neighbor_alltoall: Collective(NEIGHBOR, Blocking), [N(1), N(4)];
    Ineighbor_alltoall: Collective(NEIGHBOR, Immediate), [N(1), N(4)];
    Neighbor_alltoall_init: Collective(NEIGHBOR, Persistent), [N(1), N(4)];
    Neighbor_alltoallv: Collective(NEIGHBOR_ALLTOALLV, Blocking),
        [A(1, Destinations), A(2, Destinations), A(5, Sources), A(6, Sources)];
    Ineighbor_alltoallv: Collective(NEIGHBOR_ALLTOALLV, Immediate),
        [A(1, Destinations), A(2, Destinations), A(5, Sources), A(6, Sources)];
    Neighbor_alltoallv_init: Collective(NEIGHBOR_ALLTOALLV, Persistent),
        [A(1, Destinations), A(2, Destinations), A(5, Sources), A(6, Sources)];
    Neighbor_alltoallw: Collective(NEIGHBOR_ALLTOALLV, Blocking), [A(1, Destinations), A(5, Sources)];
    Ineighbor_alltoallw: Collective(NEIGHBOR_ALLTOALLV, Immediate), [A(1, Destinations), A(5, Sources)];
    Neighbor_alltoallw_init: Collective(NEIGHBOR_ALLTOALLV, Persistent), [A(1, Destinations), A(5, Sources)];

    Comm_dup: NewCommunicator(1, Parent);
    Comm_dup_with_info: NewCommunicator(2, Parent);
    Comm_idup: NewCommunicator(1, ParentLater);
    Comm_idup_with_info: NewCommunicator(2, ParentLater);
    Comm_create: NewCommunicator(2, Parent);
    Comm_create_group: NewCommunicator(3, Group(2));
    Comm_split: NewCommunicator(3, Parent);
    Comm_split_type: NewCommunicator(4, Parent);
    Cart_create: NewCommunicator(5, Parent);
    Cart_sub: NewCommunicator(2, Parent);
    Graph_create: NewCommunicator(5, Parent);
    Dist_graph_create: NewCommunicator(8, Parent);
    Dist_graph_create_adjacent: NewCommunicator(9, Parent);
    Intercomm_create: NewCommunicator(5, TwoGroups(4));
    Comm_create_from_group: NewCommunicator(4, Named(1));
    Intercomm_create_from_groups: NewCommunicator(7, Named(4));
    Intercomm_merge: NewCommunicator(2, Parent);
    Comm_spawn: NewCommunicator(6, Strangers);
    Comm_spawn_multiple: NewCommunicator(7, Strangers);
    Comm_accept: NewCommunicator(4, Strangers);
    Comm_connect: NewCommunicator(4, Strangers);
    Comm_join: NewCommunicator(1, Strangers);
    Comm_disconnect: Free { is_collective: true };
    Comm_free: Free { is_collective: false };

    Win_create: NewWindow { communicator: 4, window: 5 }, [N(2)];
    Win_allocate: NewWindow { communicator: 3, window: 5 }, [N(1)];
    Win_allocate_shared: NewWindow { communicator: 3, window: 5 }, [N(1)];
    Win_create_dynamic: NewWindow { communicator: 1, window: 2 };
    Win_free: Free { is_collective: true };
    Put: remote(Count(1, 2), 3, 7), [N(1), N(5)];
    Rput: remote(Count(1, 2), 3, 7), [N(1), N(5)];
    Get: remote(Count(1, 2), 3, 7), [N(1), N(5)];
    Rget: remote(Count(1, 2), 3, 7), [N(1), N(5)];
    Accumulate: remote(Count(1, 2), 3, 8), [N(1), N(5)];
    Raccumulate: remote(Count(1, 2), 3, 8), [N(1), N(5)];
    Get_accumulate: remote(Count(4, 5), 6, 11), [N(1), N(4), N(8)];
    Rget_accumulate: remote(Count(4, 5), 6, 11), [N(1), N(4), N(8)];
    Fetch_and_op: remote(Single(2), 3, 6);
    Compare_and_swap: remote(Single(3), 4, 6);
    Win_fence: Fence(1);
    Win_post: any_remote(2);
    Win_start: any_remote(2);
    Win_complete: any_remote(0);
    Win_wait: any_remote(0);
    Win_lock: remote(Unknown, 1, 3);
    Win_unlock: remote(Unknown, 0, 1);
    Win_lock_all: any_remote(1);
    Win_unlock_all: any_remote(0);
    Win_flush: remote(Unknown, 0, 1);
    Win_flush_local: remote(Unknown, 0, 1);
    Win_flush_all: any_remote(0);
    Win_flush_local_all: any_remote(0);
    Win_sync: any_remote(0);

    File_open: OpenFile;
    File_close: CloseFile;
    File_delete: Plain;
    File_set_size: FILE_TOGETHER;
    File_preallocate: FILE_TOGETHER;
    File_set_view: FILE_TOGETHER;
    File_set_info: FILE_TOGETHER;
    File_set_atomicity: FILE_TOGETHER;
    File_seek_shared: FILE_TOGETHER;
    File_sync: FILE_TOGETHER;
    File_read: FILE, [N(2)];
    File_write: FILE, [N(2)];
    File_read_all: FILE_ALL, [N(2)];
    File_write_all: FILE_ALL, [N(2)];
    File_read_shared: FILE, [N(2)];
    File_write_shared: FILE, [N(2)];
    File_read_ordered: FILE_ALL, [N(2)];
    File_write_ordered: FILE_ALL, [N(2)];
    File_iread: FILE, [N(2)];
    File_iwrite: FILE, [N(2)];
    File_iread_all: FILE_ALL_LATER, [N(2)];
    File_iwrite_all: FILE_ALL_LATER, [N(2)];
    File_iread_shared: FILE, [N(2)];
    File_iwrite_shared: FILE, [N(2)];
    File_read_all_begin: FILE_ALL, [N(2)];
    File_write_all_begin: FILE_ALL, [N(2)];
    File_read_ordered_begin: FILE_ALL, [N(2)];
    File_write_ordered_begin: FILE_ALL, [N(2)];
    File_read_at: FILE_AT, [N(3)];
    File_write_at: FILE_AT, [N(3)];
    File_read_at_all: FILE_AT_ALL, [N(3)];
    File_write_at_all: FILE_AT_ALL, [N(3)];
    File_iread_at: FILE_AT, [N(3)];
    File_iwrite_at: FILE_AT, [N(3)];
    File_iread_at_all: FILE_AT_ALL_LATER, [N(3)];
    File_iwrite_at_all: FILE_AT_ALL_LATER, [N(3)];
    File_read_at_all_begin: FILE_AT_ALL, [N(3)];
    File_write_at_all_begin: FILE_AT_ALL, [N(3)];
    File_read_all_end: FILE_TOGETHER;
    File_write_all_end: FILE_TOGETHER;
    File_read_at_all_end: FILE_TOGETHER;
    File_write_at_all_end: FILE_TOGETHER;
    File_read_ordered_end: FILE_TOGETHER;
    File_write_ordered_end: FILE_TOGETHER;
}
