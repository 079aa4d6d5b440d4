//! What a node's own counters add to a finding that points at it.

use serde::{Deserialize, Serialize};

use super::thresholds::{LEAST_OTHER_CPUS, LEAST_RETRANSMISSIONS, UNUSUAL};
use crate::{Evidence, Finding, NodeReport, NodeUsage};

/// A counter that stands out on one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeSign {
    /// The node.
    pub node: String,
    /// The counter.
    pub counter: NodeCounter,
    /// Its value there.
    pub value: f64,
    /// The median of the nodes that the finding is not about; `None` if there are none.
    pub usual: Option<f64>,
}

/// See the fields of [`NodeUsage`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each is a field")]
pub enum NodeCounter {
    OtherCpus,
    NetworkErrors,
    InfinibandErrors,
    Retransmissions,
}

impl NodeCounter {
    /// Its value, and the least that means anything.
    fn read(self, usage: &NodeUsage) -> Option<(f64, f64)> {
        Some(match self {
            NodeCounter::OtherCpus => (usage.other_cpus?, LEAST_OTHER_CPUS),
            NodeCounter::NetworkErrors => (usage.network_errors? as f64, 1.0),
            NodeCounter::InfinibandErrors => (usage.infiniband_errors? as f64, 1.0),
            NodeCounter::Retransmissions => (usage.retransmissions? as f64, LEAST_RETRANSMISSIONS),
        })
    }
}

/// For each counter that bears on the finding, the worst of its nodes.
pub(crate) fn of(finding: &Finding, nodes: &[NodeReport]) -> Vec<NodeSign> {
    use NodeCounter::*;
    let (names, counters) = match &finding.evidence {
        Evidence::SlowLink(link) => (&link.nodes, &[NetworkErrors, InfinibandErrors, Retransmissions][..]),
        Evidence::SlowNode(_) | Evidence::SlowCore(_) | Evidence::NoCore(_) => {
            (&finding.nodes, &[OtherCpus][..])
        }
        _ => return Vec::new(),
    };
    let (own, others): (Vec<&NodeReport>, Vec<&NodeReport>) =
        nodes.iter().partition(|node| names.contains(&node.name));
    let sign = |&counter: &NodeCounter| {
        let values = own.iter().filter_map(|node| Some((&node.name, counter.read(&node.usage)?)));
        let (node, (value, least)) = values.max_by(|a, b| a.1.0.total_cmp(&b.1.0))?;
        let mut usual: Vec<f64> =
            others.iter().filter_map(|node| Some(counter.read(&node.usage)?.0)).collect();
        usual.sort_by(f64::total_cmp);
        let usual = usual.get(usual.len() / 2).copied();
        (value >= least.max(UNUSUAL * usual.unwrap_or(0.0))).then(|| NodeSign {
            node: node.clone(),
            counter,
            value,
            usual,
        })
    };
    counters.iter().filter_map(sign).collect()
}
