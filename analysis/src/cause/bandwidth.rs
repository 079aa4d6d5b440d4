//! Splits NCCL's collectives into waiting and transfer, and gives their bandwidth as nccl-tests does.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rankscope_trace::communicating_kernel::CommunicatingKernel;
use rankscope_trace::details::WorkDetails;
use rankscope_trace::matching::Instance;
use rankscope_trace::{RunTime, StringId, Timeline};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::NcclCollective;
use crate::measure::window::Window;

/// Past this many kinds, those of a new size are counted without it.
const MOST_KINDS: usize = 1 << 14;

#[derive(Default, Serialize, Deserialize)]
struct Sum {
    count: u64,
    /// Each instance's mean over its ranks.
    wait_ns: i64,
    transfer_ns: i64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Bandwidth {
    /// By kernel, details, ranks, size and whether it was inferred.
    sums: FxHashMap<(StringId, StringId, usize, Option<u64>, bool), Sum>,
}

impl Sum {
    fn add(&mut self, more: &Sum) {
        self.count += more.count;
        self.wait_ns += more.wait_ns;
        self.transfer_ns += more.transfer_ns;
    }
}

impl Bandwidth {
    pub fn add(&mut self, instance: &Instance, window: &Window) {
        let (parts, count) = (&instance.parts, instance.parts.len() as i64);
        let Some(last_ns) =
            parts.iter().map(|it| it.enter.ns).max().filter(|&ns| window.contains(RunTime(ns)))
        else {
            return;
        };
        let mut key =
            (instance.name, instance.details, instance.size, instance.bytes, instance.communicator.is_none());
        if self.sums.len() >= MOST_KINDS && !self.sums.contains_key(&key) {
            key.3 = None;
        }
        let sum = self.sums.entry(key).or_default();
        sum.count += 1;
        sum.wait_ns += parts.iter().map(|it| last_ns.min(it.leave.ns) - it.enter.ns).sum::<i64>() / count;
        sum.transfer_ns += parts.iter().map(|it| (it.leave.ns - last_ns).max(0)).sum::<i64>() / count;
    }

    /// Takes in another segment's.
    pub fn absorb(&mut self, other: Bandwidth) {
        other.sums.into_iter().for_each(|(key, sum)| self.sums.entry(key).or_default().add(&sum));
    }

    /// Those that take the most time first.
    pub fn report(&self, timeline: &Timeline) -> Vec<NcclCollective> {
        let mut sums: BTreeMap<_, Sum> = BTreeMap::new();
        for (&(kernel, details, ranks, bytes, inferred), part) in &self.sums {
            sums.entry((operation(timeline, kernel, details), ranks, bytes, inferred)).or_default().add(part);
        }
        let mut sums: Vec<_> = sums.into_iter().collect();
        sums.sort_by_key(|(_, sum)| Reverse(sum.wait_ns + sum.transfer_ns));
        let row = |((operation, ranks, bytes, inferred), sum): ((String, usize, Option<u64>, bool), Sum)| {
            let transfer_ns = sum.transfer_ns / sum.count as i64;
            let factor = bus_factor(&operation, ranks as f64).filter(|_| transfer_ns > 0);
            let algorithm_gb_per_s = factor.and(bytes).map(|bytes| bytes as f64 / transfer_ns as f64);
            NcclCollective {
                operation,
                ranks: ranks as u32,
                bytes,
                inferred,
                count: sum.count,
                wait_ns: sum.wait_ns / sum.count as i64,
                transfer_ns,
                algorithm_gb_per_s,
                bus_gb_per_s: algorithm_gb_per_s.zip(factor).map(|(rate, factor)| rate * factor),
            }
        };
        sums.into_iter().take(crate::MOST_ROWS.nccl).map(row).collect()
    }
}

fn operation(timeline: &Timeline, kernel: StringId, details: StringId) -> String {
    let WorkDetails { nccl: names, .. } = timeline.details(details).unwrap_or_default();
    let kernel = timeline.string(kernel);
    match &names[..] {
        [] => CommunicatingKernel::of(kernel).map_or(kernel.into(), |kernel| kernel.series.to_string()),
        [first, _, _, _, ..] => format!("{first}+{} more", names.len() - 1),
        _ => names.join("+"),
    }
}

/// From `doc/PERFORMANCE.md` of nccl-tests. `None` for a group, whose operations share one time.
fn bus_factor(operation: &str, ranks: f64) -> Option<f64> {
    match operation {
        "AllReduce" => Some(2.0 * (ranks - 1.0) / ranks),
        "AllGather" | "ReduceScatter" | "AlltoAll" | "Gather" | "Scatter" => Some((ranks - 1.0) / ranks),
        "Broadcast" | "Reduce" => Some(1.0),
        _ => None,
    }
}
