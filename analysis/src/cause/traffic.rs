//! The communication matrix, message sizes, and who talks to whom.

use rankscope_trace::RunTime;
use rankscope_trace::matching::{Instance, Matched};
use rankscope_trace::timeline::Rank;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::graph::Node;
use crate::measure::window::Window;
use crate::{Communication, Flow, SizeClass, WaitKind};

/// The most rows and columns in the matrix.
const BLOCKS: u32 = 64;

/// Up to three of the ranks that one rank sends to and receives from.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Partners {
    pub receivers: SmallVec<[u32; 3]>,
    pub senders: SmallVec<[u32; 3]>,
    /// Whether it is the root of any collective.
    pub is_root: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Traffic {
    ranks_per_block: u32,
    matrix: Vec<Flow>,
    /// By the bits of the size that they go up to.
    sizes: Vec<SizeClass>,
    /// By world rank.
    pub partners: Vec<Partners>,
}

#[inline]
fn note(known: &mut SmallVec<[u32; 3]>, rank: u32) {
    if known.len() < 3 && !known.contains(&rank) {
        known.push(rank);
    }
}

impl Traffic {
    pub fn new(size: u32) -> Traffic {
        let ranks_per_block = size.div_ceil(BLOCKS).max(1);
        let first = |block: u32| block * ranks_per_block;
        let flow =
            |cell| Flow { sender: first(cell / BLOCKS), receiver: first(cell % BLOCKS), ..Flow::default() };
        Traffic {
            ranks_per_block,
            matrix: (0..BLOCKS * BLOCKS).map(flow).collect(),
            sizes: vec![SizeClass::default(); 66],
            partners: vec![Partners::default(); size as usize],
        }
    }

    pub fn add_message(&mut self, message: &Matched, window: &Window) {
        let (sender, receiver) = (message.channel.sender, message.channel.receiver);
        if !window.contains(RunTime(message.sent.ns)) || sender.max(receiver) as usize >= self.partners.len()
        {
            return;
        }
        let flow = self.flow(sender, receiver);
        (flow.count, flow.bytes) = (flow.count + 1, flow.bytes.saturating_add(message.bytes.unwrap_or(0)));
        if let Some(bytes) = message.bytes {
            let up_to_bytes =
                if bytes == 0 { 0 } else { bytes.checked_next_power_of_two().unwrap_or(u64::MAX) };
            let class = &mut self.sizes[up_to_bytes
                .checked_ilog2()
                .map_or(0, |bits| bits + up_to_bytes.count_ones().min(2))
                as usize];
            *class =
                SizeClass { up_to_bytes, count: class.count + 1, bytes: class.bytes.saturating_add(bytes) };
        }
        if sender != receiver {
            note(&mut self.partners[sender as usize].receivers, receiver);
            note(&mut self.partners[receiver as usize].senders, sender);
        }
    }

    pub fn add_collective(&mut self, instance: &Instance) {
        if let Some(root) = instance.root.and_then(|root| self.partners.get_mut(root as usize)) {
            root.is_root = true;
        }
    }

    /// Takes in all that another has.
    pub fn absorb(&mut self, other: Traffic) {
        for (flow, more) in self.matrix.iter_mut().zip(other.matrix) {
            (flow.count, flow.bytes) = (flow.count + more.count, flow.bytes.saturating_add(more.bytes));
            flow.wait_ns += more.wait_ns;
        }
        for (class, more) in self.sizes.iter_mut().zip(other.sizes).filter(|(_, more)| more.count > 0) {
            *class = SizeClass {
                count: class.count + more.count,
                bytes: class.bytes.saturating_add(more.bytes),
                ..more
            };
        }
        for (own, more) in self.partners.iter_mut().zip(other.partners) {
            more.receivers.into_iter().for_each(|rank| note(&mut own.receivers, rank));
            more.senders.into_iter().for_each(|rank| note(&mut own.senders, rank));
            own.is_root |= more.is_root;
        }
    }

    pub fn add_wait(&mut self, ranks: &[Rank], node: &Node) {
        let Some((wait, cause)) = node.wait.zip(node.cause()) else { return };
        let (own, other) = (ranks[node.id.rank()].rank, ranks[cause.rank()].rank);
        match wait.kind {
            WaitKind::LateSender => self.flow(other, own).wait_ns += wait.counted_ns[0],
            WaitKind::LateReceiver => self.flow(own, other).wait_ns += wait.counted_ns[0],
            WaitKind::Collective => {}
        }
    }

    /// `None` if there were no messages.
    pub fn report(&self) -> Option<Communication> {
        let matrix: Vec<Flow> =
            self.matrix.iter().filter(|it| it.count > 0 || it.wait_ns > 0).copied().collect();
        let sizes = self.sizes.iter().copied().filter(|class| class.count > 0).collect();
        (!matrix.is_empty()).then_some(Communication { ranks_per_block: self.ranks_per_block, matrix, sizes })
    }

    fn flow(&mut self, sender: u32, receiver: u32) -> &mut Flow {
        let block = |rank: u32| (rank / self.ranks_per_block).min(BLOCKS - 1);
        let cell = block(sender) * BLOCKS + block(receiver);
        &mut self.matrix[cell as usize]
    }
}
