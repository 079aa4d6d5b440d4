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

const fn remote(amount: Amount, rank: usize, window: usize) -> Shape {
    Remote { amount, rank, window }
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
    Bcast: Collective(BCAST, Blocking), [N(1)];
    Ibcast: Collective(BCAST, Immediate), [N(1)];
    Gather: Collective(GATHER, Blocking), [N(1), N(4)];
    Igather: Collective(GATHER, Immediate), [N(1), N(4)];
    Gatherv: Collective(GATHERV, Blocking), [N(1), A(4, PeersAtRoot), A(5, PeersAtRoot)];
    Igatherv: Collective(GATHERV, Immediate), [N(1), A(4, PeersAtRoot), A(5, PeersAtRoot)];
    Scatter: Collective(SCATTER, Blocking), [N(1), N(4)];
    Iscatter: Collective(SCATTER, Immediate), [N(1), N(4)];
    Scatterv: Collective(SCATTERV, Blocking), [A(1, PeersAtRoot), A(2, PeersAtRoot), N(5)];
    Iscatterv: Collective(SCATTERV, Immediate), [A(1, PeersAtRoot), A(2, PeersAtRoot), N(5)];
    Allgather: Collective(ALLGATHER, Blocking), [N(1), N(4)];
    Iallgather: Collective(ALLGATHER, Immediate), [N(1), N(4)];
    Allgatherv: Collective(ALLGATHERV, Blocking), [N(1), A(4, Peers), A(5, Peers)];
    Iallgatherv: Collective(ALLGATHERV, Immediate), [N(1), A(4, Peers), A(5, Peers)];
    Alltoall: Collective(ALLTOALL, Blocking), [N(1), N(4)];
    Ialltoall: Collective(ALLTOALL, Immediate), [N(1), N(4)];
    Alltoallv: Collective(ALLTOALLV, Blocking),
        [A(1, PeersUnlessInPlace), A(2, PeersUnlessInPlace), A(5, Peers), A(6, Peers)];
    Ialltoallv: Collective(ALLTOALLV, Immediate),
        [A(1, PeersUnlessInPlace), A(2, PeersUnlessInPlace), A(5, Peers), A(6, Peers)];
    Alltoallw: Collective(ALLTOALLW, Blocking),
        [A(1, PeersUnlessInPlace), A(2, PeersUnlessInPlace), A(5, Peers), A(6, Peers)];
    Ialltoallw: Collective(ALLTOALLW, Immediate),
        [A(1, PeersUnlessInPlace), A(2, PeersUnlessInPlace), A(5, Peers), A(6, Peers)];
    Reduce: Collective(REDUCE, Blocking), [N(2)];
    Ireduce: Collective(REDUCE, Immediate), [N(2)];
    Allreduce: Collective(ALLREDUCE, Blocking), [N(2)];
    Iallreduce: Collective(ALLREDUCE, Immediate), [N(2)];
    Reduce_scatter: Collective(REDUCE_SCATTER, Blocking), [A(2, OwnGroup)];
    Ireduce_scatter: Collective(REDUCE_SCATTER, Immediate), [A(2, OwnGroup)];
    Reduce_scatter_block: Collective(REDUCE_SCATTER_BLOCK, Blocking), [N(2)];
    Ireduce_scatter_block: Collective(REDUCE_SCATTER_BLOCK, Immediate), [N(2)];
    Scan: Collective(SCAN, Blocking), [N(2)];
    Iscan: Collective(SCAN, Immediate), [N(2)];
    Exscan: Collective(SCAN, Blocking), [N(2)];
    Iexscan: Collective(SCAN, Immediate), [N(2)];
    Neighbor_allgather: Collective(NEIGHBOR, Blocking), [N(1), N(4)];
    Ineighbor_allgather: Collective(NEIGHBOR, Immediate), [N(1), N(4)];
    Neighbor_allgatherv: Collective(NEIGHBOR_ALLGATHERV, Blocking), [N(1), A(4, Sources), A(5, Sources)];
    Ineighbor_allgatherv: Collective(NEIGHBOR_ALLGATHERV, Immediate), [N(1), A(4, Sources), A(5, Sources)];
    Neighbor_alltoall: Collective(NEIGHBOR, Blocking), [N(1), N(4)];
    Ineighbor_alltoall: Collective(NEIGHBOR, Immediate), [N(1), N(4)];
    Neighbor_alltoallv: Collective(NEIGHBOR_ALLTOALLV, Blocking),
        [A(1, Destinations), A(2, Destinations), A(5, Sources), A(6, Sources)];
    Ineighbor_alltoallv: Collective(NEIGHBOR_ALLTOALLV, Immediate),
        [A(1, Destinations), A(2, Destinations), A(5, Sources), A(6, Sources)];
    Neighbor_alltoallw: Collective(NEIGHBOR_ALLTOALLV, Blocking), [A(1, Destinations), A(5, Sources)];
    Ineighbor_alltoallw: Collective(NEIGHBOR_ALLTOALLV, Immediate), [A(1, Destinations), A(5, Sources)];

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
    Intercomm_merge: NewCommunicator(2, Parent);
    Comm_spawn: NewCommunicator(6, Strangers);
    Comm_spawn_multiple: NewCommunicator(7, Strangers);
    Comm_accept: NewCommunicator(4, Strangers);
    Comm_connect: NewCommunicator(4, Strangers);
    Comm_disconnect: Plain;
    Comm_free: Plain;

    Win_create: NewWindow { communicator: 4, window: 5 }, [N(2)];
    Win_allocate: NewWindow { communicator: 3, window: 5 }, [N(1)];
    Win_allocate_shared: NewWindow { communicator: 3, window: 5 }, [N(1)];
    Win_create_dynamic: NewWindow { communicator: 1, window: 2 };
    Win_free: Plain;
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
    Win_fence: Plain;
    Win_post: Plain;
    Win_start: Plain;
    Win_complete: Plain;
    Win_wait: Plain;
    Win_lock: remote(Unknown, 1, 3);
    Win_unlock: remote(Unknown, 0, 1);
    Win_lock_all: Plain;
    Win_unlock_all: Plain;
    Win_flush: remote(Unknown, 0, 1);
    Win_flush_local: remote(Unknown, 0, 1);
    Win_flush_all: Plain;
    Win_flush_local_all: Plain;
    Win_sync: Plain;

    File_open: Plain;
    File_close: Plain;
    File_delete: Plain;
    File_set_size: Plain;
    File_preallocate: Plain;
    File_set_view: Plain;
    File_set_info: Plain;
    File_set_atomicity: Plain;
    File_seek_shared: Plain;
    File_sync: Plain;
    File_read: FILE, [N(2)];
    File_write: FILE, [N(2)];
    File_read_all: FILE, [N(2)];
    File_write_all: FILE, [N(2)];
    File_read_shared: FILE, [N(2)];
    File_write_shared: FILE, [N(2)];
    File_read_ordered: FILE, [N(2)];
    File_write_ordered: FILE, [N(2)];
    File_iread: FILE, [N(2)];
    File_iwrite: FILE, [N(2)];
    File_iread_all: FILE, [N(2)];
    File_iwrite_all: FILE, [N(2)];
    File_iread_shared: FILE, [N(2)];
    File_iwrite_shared: FILE, [N(2)];
    File_read_all_begin: FILE, [N(2)];
    File_write_all_begin: FILE, [N(2)];
    File_read_ordered_begin: FILE, [N(2)];
    File_write_ordered_begin: FILE, [N(2)];
    File_read_at: FILE_AT, [N(3)];
    File_write_at: FILE_AT, [N(3)];
    File_read_at_all: FILE_AT, [N(3)];
    File_write_at_all: FILE_AT, [N(3)];
    File_iread_at: FILE_AT, [N(3)];
    File_iwrite_at: FILE_AT, [N(3)];
    File_iread_at_all: FILE_AT, [N(3)];
    File_iwrite_at_all: FILE_AT, [N(3)];
    File_read_at_all_begin: FILE_AT, [N(3)];
    File_write_at_all_begin: FILE_AT, [N(3)];
    File_read_all_end: Plain;
    File_write_all_end: Plain;
    File_read_at_all_end: Plain;
    File_write_at_all_end: Plain;
    File_read_ordered_end: Plain;
    File_write_ordered_end: Plain;
}
