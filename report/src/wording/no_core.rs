//! Ranks that have work and no core.

use rankscope_analysis::{Finding, NoCore};

use super::Explanation;
use crate::words::{capitalised, counted, duration, numbered, percent};

pub(super) fn explain(finding: &Finding, lack: &NoCore) -> Explanation {
    let who = match finding.ranks.len() {
        0 => "Each rank was".into(),
        1 => format!("Rank {} was", finding.ranks[0]),
        _ => format!("{} were each", capitalised(&numbered("rank", finding.ranks.clone()))),
    };
    let others = lack
        .usual_lack
        .map(|usual| format!(", against {} for the others", percent(usual)))
        .unwrap_or_default();
    let mut text = format!(
        "{who} ready to work for {} while something else had the core. That is {} of the time that one was wanted{others}.",
        duration(lack.lost_ns),
        percent(lack.lack)
    );
    if lack.is_made_up {
        text += " The others took more of the tasks, so it shows as a longer run and not as waiting.";
    }
    let node = finding.nodes.first().map_or("the node", String::as_str);
    let next_step = match (lack.node_cpus.filter(|&cpus| lack.node_threads > cpus), &lack.pinned_to) {
        (Some(cpus), _) => format!(
            "The job has {} busy threads for {} on {node}. Run fewer ranks or threads on each node.",
            lack.node_threads,
            counted(cpus, "CPU")
        ),
        (None, Some(cpus)) => format!(
            "Look for another process on {} of {node}, as with top, and have it ended. --exclusive keeps other jobs away.",
            numbered("CPU", cpus.0.clone())
        ),
        (None, None) => {
            format!("Look for other processes on {node}, as with top. --exclusive keeps other jobs away.")
        }
    };
    Explanation::new(text, next_step)
}
