//! Reads the kernel's counters of each rank's memory and files, and those of the node.

mod memory_limit;
mod node;
mod ranks;

pub use node::NodeGauge;
pub use ranks::RankGauges;

use crate::kernel_file::text;

/// The time until the next reading of something that has been watched for so long. A short job gets enough of
/// them, and a long one not too many.
fn period_ns(age_ns: u64, least_ns: u64) -> u64 {
    (age_ns / 20).min(5_000_000_000).max(least_ns)
}

/// The one number that a file holds.
fn value(path: impl AsRef<std::path::Path>) -> Option<u64> {
    text(path)?.trim().parse().ok()
}

/// The unit of the times in `/proc`, which is the same on every architecture that we run on.
const TICK_NS: u64 = 10_000_000;

/// The page faults and the CPU time of a process, with the children that it has waited for.
fn faults_and_cpu_ns(folder: &str) -> Option<[u64; 2]> {
    let stat = text(format!("/proc/{folder}/stat"))?;
    // The name may itself hold brackets and spaces. proc(5) gives the field after it the number 3.
    let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let sum = |numbers: std::ops::RangeInclusive<usize>| {
        numbers.map(|it| fields.get(it - 3)?.parse::<u64>().ok()).sum::<Option<u64>>()
    };
    Some([sum(10..=11)?, sum(14..=17)? * TICK_NS])
}
