//! Moments that are known to fall almost together on two nodes, as the ends of an all-reduce do.
//!
//! They bound nothing, and move no clock: on ranks that share a GPU they are milliseconds apart. But where
//! one rank is always late, the hard limits on its clock are lopsided, so if it has to move they say where to.

use rustc_hash::FxHashMap;

use super::{Evidence, MAX_DRIFT};
use crate::NodeTime;

/// How many differences one median is taken of, unless they would span more than [`LONGEST_BATCH_NS`].
const BATCH: usize = 33;
const LONGEST_BATCH_NS: i64 = 2_000_000_000;
const LEAST_TOLERANCE_NS: i64 = 20_000;

#[derive(Clone, Copy)]
struct Difference {
    time: i64,
    ns: i64,
}

/// Differences between pairs of nodes' clocks, each at a time on the first of the two.
#[derive(Default)]
pub struct Coincidences {
    batches: FxHashMap<(usize, usize), Vec<Difference>>,
    estimates: Evidence,
}

impl Coincidences {
    /// Notes that two nodes read these times at about the same moment.
    pub fn observe(&mut self, near: usize, here: NodeTime, far: usize, there: NodeTime) {
        if near != far {
            let batch = self.batches.entry((near, far)).or_default();
            if batch.len() == BATCH || batch.len() >= 3 && here.0 - batch[0].time > LONGEST_BATCH_NS {
                estimate((near, far), batch, &mut self.estimates);
            }
            batch.push(Difference { time: here.0, ns: there - here });
        }
    }

    /// Limits close to the median difference on both sides, so that a fit passes through it.
    pub fn into_evidence(mut self) -> Evidence {
        for (&pair, batch) in &mut self.batches {
            estimate(pair, batch, &mut self.estimates);
        }
        self.estimates
    }
}

fn estimate((near, far): (usize, usize), batch: &mut Vec<Difference>, evidence: &mut Evidence) {
    batch.sort_unstable_by_key(|difference| difference.ns);
    if let Some(&Difference { time, ns: median }) = batch.get(batch.len() / 2) {
        let spread = batch[batch.len() * 3 / 4].ns - batch[batch.len() / 4].ns;
        let span = batch.iter().map(|other| (other.time - time).abs()).max().unwrap_or(0);
        let tolerance = LEAST_TOLERANCE_NS + 2 * spread + (span as f64 * MAX_DRIFT / 10.0) as i64;
        evidence.observe(near, NodeTime(time), far, NodeTime(time + median + tolerance));
        evidence.observe(far, NodeTime(time + median - tolerance), near, NodeTime(time));
    }
    batch.clear();
}
