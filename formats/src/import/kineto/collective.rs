//! What PyTorch 2.3 and later say about an NCCL kernel, as an operation.

use anyhow::Result;
use rankscope_trace::{Members, Operation, Peer, Phase, Role};
use rustc_hash::FxHashMap;

use super::header::Header;
use super::json;
use crate::import::recording::Recording;

/// The arguments of a kernel that are about communication.
#[derive(Default)]
pub struct Call<'a> {
    name: &'a [u8],
    elements: [Option<i64>; 2],
    datatype: &'a [u8],
    group: &'a [u8],
    group_ranks: &'a [u8],
    group_size: Option<i64>,
    peer: Option<i64>,
}

impl<'a> Call<'a> {
    pub fn learn(&mut self, key: &[u8], value: &'a [u8]) {
        match key {
            b"Collective name" => self.name = value,
            b"In msg nelems" => self.elements[0] = json::integer(value),
            b"Out msg nelems" => self.elements[1] = json::integer(value),
            b"dtype" => self.datatype = value,
            b"Process Group Name" => self.group = value,
            b"Process Group Ranks" => self.group_ranks = value,
            b"Group size" => self.group_size = json::integer(value),
            b"Src Rank" | b"Dst Rank" => self.peer = json::integer(value),
            _ => {}
        }
    }

    /// NCCL's name for it, and the order that it guarantees. Traces do not name a root.
    fn meaning(&self, kernel: &str) -> Option<(&'static str, Role)> {
        let name = json::text(self.name).replace('_', "");
        let has = |word| name.contains(word);
        Some(match () {
            _ if name == "send" => ("Send", Role::Send),
            _ if name == "recv" => ("Recv", Role::Receive),
            // Parts of unequal size are gathered by broadcasts, and scattered by reductions.
            _ if has("broadcast") || has("allgather") && kernel.contains("_Broadcast") => {
                ("Broadcast", Role::Collective)
            }
            _ if name == "reduce" || has("reducescatter") && kernel.contains("_Reduce_") => {
                ("Reduce", Role::Collective)
            }
            _ if has("allreduce") || has("barrier") => ("AllReduce", Role::AllToAll),
            _ if has("allgather") => ("AllGather", Role::AllToAll),
            _ if has("reducescatter") => ("ReduceScatter", Role::AllToAll),
            _ if has("alltoall") => ("AllToAll", Role::Collective),
            _ if name == "gather" => ("Gather", Role::Collective),
            _ if name == "scatter" => ("Scatter", Role::Collective),
            _ => return None,
        })
    }

    /// The larger of its two buffers, as nccl-tests count.
    fn bytes(&self) -> Option<u64> {
        let width = match self.datatype {
            b"Byte" | b"Char" | b"Bool" => 1,
            b"Half" | b"BFloat16" | b"Short" | b"UInt16" => 2,
            b"Float" | b"Int" | b"UInt32" | b"ComplexHalf" => 4,
            b"Double" | b"Long" | b"UInt64" | b"ComplexFloat" => 8,
            b"ComplexDouble" => 16,
            other => other.starts_with(b"Float8").then_some(1)?,
        };
        u64::try_from(self.elements[0].max(self.elements[1])?).ok()?.checked_mul(width)
    }

    /// A long list of ranks is written with an ellipsis, and an empty one stands for all.
    fn members(&self, header: &Header, world_size: u32) -> Option<Members> {
        let is_whole = |ranks: &&Vec<u32>| {
            !ranks.is_empty() && self.group_size.is_none_or(|it| it == ranks.len() as i64)
        };
        let listed: Option<Vec<u32>> = serde_json::from_slice(self.group_ranks).ok();
        let configured = header.groups.get(&*json::text(self.group));
        match listed.as_ref().filter(is_whole).or(configured.filter(is_whole)) {
            Some(ranks) if ranks.iter().any(|&rank| rank >= world_size) => None,
            Some(ranks) => Some(ranks.iter().map(|&rank| Some(rank)).collect()),
            None => (self.group_size == Some(world_size.into())).then(|| Members::range(0, world_size)),
        }
    }
}

/// The communicator of each process group that has been met, if its members are known.
#[derive(Default)]
pub struct Groups(FxHashMap<Vec<u8>, Option<rankscope_trace::CommunicatorId>>);

impl Groups {
    /// `None` unless the trace says enough to match it.
    pub fn operation(
        &mut self,
        call: &Call,
        kernel: &str,
        (header, world_size): (&Header, u32),
        out: &mut Recording,
    ) -> Result<Option<(&'static str, Operation)>> {
        let Some((name, role)) = call.meaning(kernel) else { return Ok(None) };
        let (peer, tag) = match call.peer.and_then(|it| u32::try_from(it).ok()) {
            _ if role.is_collective() => (Peer::Nobody, None),
            Some(peer) if peer < world_size => (Peer::Rank(peer), Some(0)),
            _ => return Ok(None),
        };
        if !self.0.contains_key(call.group) && out.may_keep(call.group.len() + 64) {
            let own = out.rank();
            let members = call.members(header, world_size).filter(|it| it.iter().any(|rank| rank == own));
            let label = format!("nccl process group {}", json::text(call.group));
            self.0.insert(call.group.into(), members.map(|it| out.communicator(label, it)).transpose()?);
        }
        let (phase, bytes) = (Phase::Whole, call.bytes());
        let communicator = self.0.get(call.group).copied().flatten();
        Ok(communicator.map(|communicator| {
            (name, Operation { role, phase, communicator, peer, tag, bytes, request: 0 })
        }))
    }
}
