//! What a collective, send or receive moves, and between whom.

use rankscope_spool::nccl::{Entry, Function, UNKNOWN_PEER};
use rankscope_trace::{CommunicatorId, Operation, Peer, Phase, Role};

use super::communicators::CommunicatorRank;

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
    pub membership: Option<CommunicatorRank>,
    pub carrier: Carrier,
}

/// What moves a transfer's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    Kernel,
    /// The stream waits for the other ranks in a way that CUPTI does not report.
    CopyEngines,
    /// NCCL drops it, or makes do with a local copy.
    Nothing,
}

pub fn datatype(entry: &Entry) -> Option<(&'static str, u64)> {
    DATATYPES.get(usize::try_from(entry.datatype).ok()?).copied()
}

impl Transfer {
    /// `None` for a function that moves nothing.
    pub fn of(entry: &Entry, membership: Option<CommunicatorRank>) -> Option<Transfer> {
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
        let shares =
            if counts_one_share { membership.map(|membership| membership.size.into()) } else { Some(1) };
        let bytes = || entry.count.checked_mul(datatype(entry)?.1)?.checked_mul(shares?);
        let peer = u32::try_from(entry.peer).ok().filter(|_| has_peer && membership.is_some());
        let is_from_unknown = role == Role::Receive && entry.peer == UNKNOWN_PEER && membership.is_some();
        let operation = Operation {
            role,
            phase: Phase::Whole,
            communicator: membership.map_or(CommunicatorId(0), |membership| membership.id),
            peer: peer.map_or(if is_from_unknown { Peer::Any } else { Peer::Nobody }, Peer::Rank),
            tag: (!role.is_collective()).then_some(0),
            bytes: bytes().filter(|&bytes| bytes <= i64::MAX as u64),
            request: 0,
        };
        // An empty send still meets its receive.
        let is_idle = role.is_collective()
            && (entry.count == 0 || membership.is_some_and(|membership| membership.size == 1));
        let carrier = if is_idle { Carrier::Nothing } else { Carrier::Kernel };
        Some(Transfer { name, operation, membership, carrier })
    }

    /// Makes other work that a call caused count as communication, though it matches with nothing.
    pub fn auxiliary() -> Transfer {
        Transfer::marker("Auxiliary", Role::Remote, Peer::Nobody)
    }

    /// Says that a kernel may wait for ranks that its other operations do not name. It is a receive that
    /// no send can match, so the analysis leaves the kernel's time unexplained.
    pub fn unknown() -> Transfer {
        Transfer::marker("Unknown", Role::Receive, Peer::Any)
    }

    fn marker(name: &'static str, role: Role, peer: Peer) -> Transfer {
        let operation = Operation::new(role, CommunicatorId(0), peer);
        Transfer { name, operation, membership: None, carrier: Carrier::Nothing }
    }

    pub fn is_marker(&self) -> bool {
        [Transfer::auxiliary(), Transfer::unknown()].contains(self)
    }

    pub fn needs_kernel(&self) -> bool {
        self.carrier == Carrier::Kernel
    }

    pub fn is_on(&self, communicator: CommunicatorId) -> bool {
        self.membership.is_some_and(|membership| membership.id == communicator)
    }

    /// Whether it is a send or a receive whose other end NCCL has not told.
    pub fn lacks_peer(&self) -> bool {
        self.membership.is_some()
            && !self.operation.role.is_collective()
            && self.operation.peer.rank().is_none()
    }

    /// Whether NCCL can do it without a kernel, as it can those that reduce nothing.
    pub fn suits_copy_engines(&self) -> bool {
        self.needs_kernel() && ["AllGather", "AlltoAll", "Gather", "Scatter"].contains(&self.name)
    }

    /// What the name of a kernel that is for it alone begins with.
    pub fn kernel(&self) -> &'static str {
        match self.operation.role {
            Role::Send | Role::Receive | Role::Collective => "SendRecv",
            _ => self.name,
        }
    }
}
