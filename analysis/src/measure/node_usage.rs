//! What went on at a node during the window, besides the job's ranks.

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{NodeReading, Timeline};
use serde::{Deserialize, Serialize};

use super::counted::Counted;
use super::window::Window;

/// `None` stands for a counter that the node lacks, or that may not be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct NodeUsage {
    /// How many of the job's CPUs anything but its ranks and its agent kept busy, on average.
    pub other_cpus: Option<f64>,
    /// Over all network interfaces but the loopback.
    pub received_bytes: Option<u64>,
    /// Likewise.
    pub sent_bytes: Option<u64>,
    /// Packets that were damaged or could not be sent.
    pub network_errors: Option<u64>,
    /// TCP segments that were sent again.
    pub retransmissions: Option<u64>,
    /// Over all InfiniBand ports.
    pub infiniband_received_bytes: Option<u64>,
    /// Likewise.
    pub infiniband_sent_bytes: Option<u64>,
    /// Their errors, discards and recoveries.
    pub infiniband_errors: Option<u64>,
    /// That of its processors and their memory.
    pub energy_mj: Option<u64>,
}

impl NodeUsage {
    /// `ranks` are all that ran there, in any step.
    pub(crate) fn of(timeline: &Timeline, node: &str, ranks: &[&Rank], window: &Window) -> Result<NodeUsage> {
        let readings = timeline.node_readings(node)?;
        let counted = |value: fn(&NodeReading) -> Option<u64>| {
            Counted::of(readings.iter().map(|it| (it.time, value(it))))
        };
        let count =
            |value| counted(value).between(window.start, window.end).map(|count| count.round() as u64);
        // Between its own readings nothing is known of when the node was busy, so both sides are taken from one to another.
        let busy = counted(|it| it.cpu_ns);
        let mut other_cpus = None;
        if let Some((from, to)) = busy.around(window.start, window.end).filter(|(from, to)| from < to) {
            let mut others_ns = busy.between(from, to);
            for rank in ranks.iter().filter(|rank| rank.start_ns < to && rank.end_ns > from) {
                let own = timeline.rank_readings(rank)?.into_iter().map(|it| (it.time, it.cpu_ns));
                let own_ns = Counted::since(rank.start_ns, own).between(from, to);
                others_ns = others_ns
                    .map(|ns| ns - own_ns.unwrap_or((rank.end_ns.min(to) - rank.start_ns.max(from)) as f64));
            }
            other_cpus = others_ns.map(|ns| ns.max(0.0) / (to - from) as f64);
        }
        Ok(NodeUsage {
            other_cpus,
            received_bytes: count(|it| it.received_bytes),
            sent_bytes: count(|it| it.sent_bytes),
            network_errors: count(|it| it.network_errors),
            retransmissions: count(|it| it.retransmissions),
            infiniband_received_bytes: count(|it| it.infiniband_received_bytes),
            infiniband_sent_bytes: count(|it| it.infiniband_sent_bytes),
            infiniband_errors: count(|it| it.infiniband_errors),
            energy_mj: count(|it| it.energy_mj),
        })
    }
}
