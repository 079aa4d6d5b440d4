//! What is wrong with a job: a file for each kind with its evidence, and `thresholds` for what counts as wrong.
//! The kinds that are about late ranks are found by `cause::patterns`, which needs the graph.

pub mod delay;
pub mod finding;
pub mod gpu;
pub mod growing_imbalance;
pub mod hang;
pub mod shared_cores;
pub mod slow_link;
pub mod straggler;
pub mod thresholds;

use self::finding::{Evidence, Finding};

/// The largest saving first, each with its share of the window.
pub fn in_order(mut findings: Vec<Finding>, window_ns: i64) -> Vec<Finding> {
    // A slow GPU makes its rank a straggler. That finding has the replay, and this one the reason.
    let late: Vec<Finding> = findings.iter().filter(|finding| finding.worst.is_some()).cloned().collect();
    for finding in &mut findings {
        if let Evidence::SlowGpu(gpu) = &mut finding.evidence
            && let Some(same) = late.iter().find(|other| other.ranks == finding.ranks)
        {
            finding.saving_ns = finding.saving_ns.min(same.saving_ns);
            gpu.explains_lateness = true;
        }
        finding.saving_share = (window_ns > 0).then(|| finding.saving_ns as f64 / window_ns as f64);
    }
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.saving_ns));
    findings
}
