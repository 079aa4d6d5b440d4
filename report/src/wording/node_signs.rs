//! What a node's counters add to a finding.

use rankscope_analysis::{NodeCounter, NodeSign};

/// With a space before it.
pub(super) fn sentence(NodeSign { node, counter, value, usual }: &NodeSign) -> String {
    let (what, digits) = match counter {
        NodeCounter::OtherCpus => {
            (format!("Other processes kept {value:.1} of the job's CPUs busy on {node}"), 1)
        }
        NodeCounter::NetworkErrors => {
            (format!("The network interfaces of {node} counted {value:.0} errors"), 0)
        }
        NodeCounter::InfinibandErrors => {
            (format!("The InfiniBand ports of {node} counted {value:.0} errors"), 0)
        }
        NodeCounter::Retransmissions => (format!("Node {node} had to send {value:.0} TCP segments again"), 0),
    };
    let usual = usual.map(|usual| format!(", against {usual:.digits$} on the other nodes"));
    format!(" {what}{}.", usual.unwrap_or_default())
}
