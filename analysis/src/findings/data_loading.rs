//! Training that waits for its data on every rank. Where only some ranks do, they are late like any others.

use anyhow::Result;
use rankscope_trace::{Sample, StackId, Timeline};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::relief::{Price, Relief};
use super::thresholds::{LEAST_LOADING_SHARE, LEAST_SAVING_NS, MOST_RANKS_READ};
use crate::cause::call_path;
use crate::cause::python::{self, Sides};
use crate::measure::python::{Doing, doing};
use crate::measure::rank_time::RankTime;
use crate::measure::window::Window;
use crate::rank_index::RankIndex;
use crate::{CallPath, Evidence, Finding};

/// The evidence of a loader that holds training up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataLoading {
    /// The time in the loader of the rank that has least.
    pub least_ns: i64,
    /// Whether the training loop waits for workers, and does not load by itself.
    pub has_workers: bool,
    /// Where the making of batches takes its time.
    pub path: Option<CallPath>,
}

/// Tells the samples in which a thread gets a batch.
pub(crate) fn marker(timeline: &Timeline) -> impl FnMut(&Sample) -> bool {
    let mut known: FxHashMap<StackId, bool> = FxHashMap::default();
    move |sample| {
        let is_loading = || matches!(doing(timeline, sample.stack), Some(Doing::Loading | Doing::Fetch));
        *known.entry(sample.stack).or_insert_with(is_loading)
    }
}

pub(crate) fn find(
    timeline: &Timeline,
    times: &[RankTime],
    window: &Window,
    price: Price,
) -> Result<Option<Finding>> {
    let loading_ns = |rank: RankIndex| times[rank].main_thread.as_ref().map_or(0, |main| main.loading_ns);
    let loaders =
        Vec::from_iter(RankIndex::up_to(times.len()).filter(|&rank| times[rank].main_thread.is_some()));
    let least_ns = loaders.iter().map(|&rank| loading_ns(rank)).min().unwrap_or(0);
    let enough_ns = ((LEAST_LOADING_SHARE * window.length_ns() as f64) as i64).max(LEAST_SAVING_NS);
    if least_ns < enough_ns {
        return Ok(None);
    }
    let relief = |&rank: &RankIndex| Relief {
        rank,
        sampled_ns: least_ns as f64,
        is_marked: Box::new(marker(timeline)),
        file_call_share: 0.0,
    };
    let saving_ns = price(loaders.iter().map(relief).collect())?;
    if saving_ns < enough_ns {
        return Ok(None);
    }
    let read = loaders.iter().step_by(loaders.len().div_ceil(MOST_RANKS_READ)).map(|&rank| times[rank].rank);
    let sides = Sides { timeline, window, ranks: [read.collect(), Vec::new()] };
    let in_workers = python::in_workers(&sides)?;
    let has_workers = in_workers.is_some();
    let path = if has_workers { in_workers } else { in_main_thread(&sides)? };
    let (place, functions) = path.as_ref().map(CallPath::names).unwrap_or_default();
    let evidence = Evidence::DataLoading(DataLoading { least_ns, has_workers, path });
    Ok(Some(Finding { path: functions, ..Finding::new(evidence, Vec::new(), place, saving_ns) }))
}

fn in_main_thread(Sides { timeline, window, ranks }: &Sides) -> Result<Option<CallPath>> {
    let (mut weights, mut is_loading) = (FxHashMap::<StackId, [f64; 2]>::default(), marker(timeline));
    for sample in timeline.samples_between(ranks[0][0], window.start, window.end) {
        let sample = sample?;
        if sample.thread == ranks[0][0].pid && is_loading(&sample) {
            weights.entry(sample.stack).or_default()[0] += sample.weight_ns as f64;
        }
    }
    Ok(call_path::of(timeline, weights.into_iter().collect(), rankscope_trace::State::Running))
}
