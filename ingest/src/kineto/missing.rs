//! Finds the first collective that a cut trace has lost.
//!
//! Kineto writes the host's operators first, and then CUPTI's buffers in no order of time. A cut thus
//! leaves holes among the kernels, after which the ranks' collectives cannot be paired by counting.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use rankscope_trace::communicating_kernel::CommunicatingKernel;
use rustc_hash::{FxHashMap, FxHashSet};

use super::entry::{Class, Entry, Field};
use super::json;
use super::stream;

/// Of each thing that is kept. A collective that there is no room for counts as lost.
const MAX_KEPT: usize = 1 << 20;

/// A thread, and the start of a range on it.
type Place = (Option<u32>, i64);

#[derive(Default)]
struct Collectives {
    /// The end of each range such as `nccl:all_reduce`.
    ranges: BTreeMap<Place, i64>,
    first_not_kept: Option<i64>,
    /// The range that a CUDA call lies in, by the call's correlation.
    calls: FxHashMap<u64, Place>,
    /// The correlations of NCCL's kernels.
    kernels: FxHashSet<u64>,
}

/// When the host first began a collective that has no kernel, in the file's own nanoseconds.
pub fn first_collective(path: &Path) -> Result<Option<i64>> {
    let mut all = Collectives::default();
    stream::skim(path, |entry| _ = all.add(entry))?;
    for place in all.kernels.iter().filter_map(|correlation| all.calls.get(correlation)) {
        all.ranges.remove(place);
    }
    Ok(all.ranges.keys().map(|&(_, start)| start).chain(all.first_not_kept).min())
}

impl Collectives {
    fn add(&mut self, entry: &Entry) -> Option<()> {
        let (class, (start, end), name) = (entry.class()?, entry.times()?, entry[Field::Name]);
        let place = (entry.identifier(Field::Tid), start);
        match class {
            Class::Call if self.calls.len() < MAX_KEPT => {
                let (&range, &range_end) = self.ranges.range((place.0, i64::MIN)..=place).next_back()?;
                if start <= range_end {
                    self.calls.insert(entry.number(Field::Correlation)?, range);
                }
            }
            Class::Kernel
                if self.kernels.len() < MAX_KEPT && CommunicatingKernel::of(&json::text(name)).is_some() =>
            {
                self.kernels.insert(entry.number(Field::Correlation)?);
            }
            _ if !name.starts_with(b"nccl:") => {}
            _ if self.ranges.len() < MAX_KEPT => drop(self.ranges.insert(place, end)),
            _ => self.first_not_kept = Some(self.first_not_kept.map_or(start, |first| first.min(start))),
        }
        Some(())
    }
}
