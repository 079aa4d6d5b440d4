//! What a collective, send or receive moves, and between whom.

use rankscope_spool::nccl::{Entry, Function};
use rankscope_trace::{CommunicatorId, Operation, Peer, Phase, Role};

use super::communicators::Place;

/// By `ncclDataType_t`: the name, and the bytes in an element.
const DATATYPES: [(&str, u64); 12] = [
    ("int8", 1),
    ("uint8", 1),
    ("int32", 4),
    ("uint32", 4),
    ("int64", 8),
    ("uint64", 8),
    ("float16", 2),
    ("float32", 4),
    ("float64", 8),
    ("bfloat16", 2),
    ("float8e4m3", 1),
    ("float8e5m2", 1),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    /// Such as `AllReduce`.
    pub name: &'static str,
    /// With its peer as NCCL counts.
    pub operation: Operation,
    /// `None` if its communicator is not known.
    pub place: Option<Place>,
}

pub fn datatype(entry: &Entry) -> Option<(&'static str, u64)> {
    DATATYPES.get(usize::try_from(entry.datatype).ok()?).copied()
}

impl Transfer {
    /// `None` for a function that moves nothing.
    pub fn of(entry: &Entry, place: Option<Place>) -> Option<Transfer> {
        use Function::*;
        let (name, role, has_peer, counts_one_share) = match entry.function {
            AllReduce | AllReduceConfig => ("AllReduce", Role::AllToAll, false, false),
            AllGather | AllGatherConfig => ("AllGather", Role::AllToAll, false, true),
            ReduceScatter | ReduceScatterConfig => ("ReduceScatter", Role::AllToAll, false, true),
            Broadcast | BroadcastConfig | Bcast => ("Broadcast", Role::OneToAll, true, false),
            Reduce | ReduceConfig => ("Reduce", Role::AllToOne, true, false),
            AlltoAll | AlltoAllConfig => ("AlltoAll", Role::Collective, false, true),
            Gather | GatherConfig => ("Gather", Role::Collective, true, true),
            Scatter | ScatterConfig => ("Scatter", Role::Collective, true, true),
            Send => ("Send", Role::Send, true, false),
            Recv => ("Recv", Role::Receive, true, false),
            _ => return None,
        };
        // nccl-tests gives the size of the whole buffer, where a function counts each rank's share.
        let shares = if counts_one_share { place.map(|place| place.size.into()) } else { Some(1) };
        let bytes = || entry.count.checked_mul(datatype(entry)?.1)?.checked_mul(shares?);
        let peer = u32::try_from(entry.peer).ok().filter(|_| has_peer && place.is_some());
        let operation = Operation {
            role,
            phase: Phase::Whole,
            communicator: place.map_or(CommunicatorId(0), |place| place.id),
            peer: peer.map_or(Peer::Nobody, Peer::Rank),
            tag: (!role.is_collective()).then_some(0),
            bytes: bytes().filter(|&bytes| bytes <= i64::MAX as u64),
            request: 0,
        };
        Some(Transfer { name, operation, place })
    }

    /// Makes other work that a call caused count as communication, though it matches with nothing.
    pub fn auxiliary() -> Transfer {
        let (role, phase, communicator, peer) = (Role::Remote, Phase::Whole, CommunicatorId(0), Peer::Nobody);
        let operation = Operation { role, phase, communicator, peer, tag: None, bytes: None, request: 0 };
        Transfer { name: "Auxiliary", operation, place: None }
    }

    /// Whether NCCL launches a kernel for it.
    pub fn needs_kernel(&self) -> bool {
        self.place.is_none_or(|place| place.size > 1 || !self.operation.role.is_collective())
    }

    /// What the name of a kernel that is for it alone begins with.
    pub fn kernel(&self) -> &'static str {
        match self.operation.role {
            Role::Send | Role::Receive | Role::Collective => "SendRecv",
            _ => self.name,
        }
    }
}
