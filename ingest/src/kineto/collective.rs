//! What PyTorch 2.3 and later say about an NCCL kernel, as an operation.

use anyhow::Result;
use rankscope_trace::communicating_kernel::Exchange;
use rankscope_trace::{Members, Operation, Peer, Role};
use rustc_hash::FxHashMap;

use super::entry::{Entry, Field};
use super::header::Header;
use super::json;
use crate::import::recording::Recording;

/// For a kernel that communicates. Others inherit the arguments of a collective, such as the copies around it.
impl Entry<'_> {
    /// NCCL's name for it, and the order that it guarantees. Traces do not name a root.
    fn meaning(&self, kernel: Exchange) -> Option<(&'static str, Role)> {
        let name = json::text(self[Field::Collective]).replace('_', "");
        let has = |word| name.contains(word);
        Some(match () {
            _ if name == "send" => ("Send", Role::Send),
            _ if name == "recv" => ("Recv", Role::Receive),
            // Parts of unequal size are gathered by broadcasts, and scattered by reductions.
            _ if has("broadcast") || has("allgather") && kernel == Exchange::Broadcast => {
                ("Broadcast", Role::Collective)
            }
            _ if name == "reduce" || has("reducescatter") && kernel == Exchange::Reduce => {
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
        let width = match self[Field::Datatype] {
            b"Byte" | b"Char" | b"Bool" => 1,
            b"Half" | b"BFloat16" | b"Short" | b"UInt16" => 2,
            b"Float" | b"Int" | b"UInt32" | b"ComplexHalf" => 4,
            b"Double" | b"Long" | b"UInt64" | b"ComplexFloat" => 8,
            b"ComplexDouble" => 16,
            other => other.starts_with(b"Float8").then_some(1)?,
        };
        self.number::<u64>(Field::ElementsIn).max(self.number(Field::ElementsOut))?.checked_mul(width)
    }

    /// A long list of ranks is written with an ellipsis, and an empty one stands for all.
    fn members(&self, header: &Header, world_size: u32) -> Option<Members> {
        let size: Option<usize> = self.number(Field::GroupSize);
        let is_whole = |ranks: &&Vec<u32>| !ranks.is_empty() && size.is_none_or(|it| it == ranks.len());
        let listed: Option<Vec<u32>> = serde_json::from_slice(self[Field::GroupRanks]).ok();
        let configured = header.groups.get(&*json::text(self[Field::Group]));
        match listed.as_ref().filter(is_whole).or(configured.filter(is_whole)) {
            Some(ranks) if ranks.iter().any(|&rank| rank >= world_size) => None,
            Some(ranks) => Some(ranks.iter().map(|&rank| Some(rank)).collect()),
            None => (size == Some(world_size as usize)).then(|| Members::range(0, world_size)),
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
        kernel: &Entry,
        exchange: Exchange,
        (header, world_size): (&Header, u32),
        out: &mut Recording,
    ) -> Result<Option<(&'static str, Operation)>> {
        let group = kernel[Field::Group];
        let Some((name, role)) = kernel.meaning(exchange) else { return Ok(None) };
        let (peer, tag) = match kernel.number::<u32>(Field::Peer) {
            _ if role.is_collective() => (Peer::Nobody, None),
            Some(peer) if peer < world_size => (Peer::Rank(peer), Some(0)),
            _ => return Ok(None),
        };
        if !self.0.contains_key(group) && out.may_keep(group.len() + 64) {
            let own = out.rank();
            let members = kernel.members(header, world_size).filter(|it| it.iter().any(|rank| rank == own));
            let label = format!("nccl process group {}", json::text(group));
            self.0.insert(group.into(), members.map(|it| out.communicator(label, it)).transpose()?);
        }
        let Some(&Some(communicator)) = self.0.get(group) else { return Ok(None) };
        Ok(Some((name, Operation { tag, bytes: kernel.bytes(), ..Operation::new(role, communicator, peer) })))
    }
}
