//! One kind of work on each rank, and in each part of the run.

use serde::{Deserialize, Serialize};

use super::super::Observations;
use crate::graph::ActivityId;
use crate::math::statistics::{mean, scaled};
use crate::rank_index::RankIndex;

/// The most parts that a run is cut into to see whether something lasts.
pub const SLICES: usize = 16;

/// What a column's bins are.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Layout {
    /// It is too small to have more than one.
    Whole,
    /// Runs of so many instances.
    InStep(u32),
    /// On the host, the time between meetings. Other work has one bin.
    Pooled,
}

#[derive(Serialize, Deserialize)]
pub struct Column {
    pub activities: Vec<ActivityId>,
    /// These three are by rank.
    pub counts: Vec<u32>,
    pub totals: Vec<i64>,
    pub caused: Vec<i64>,
    pub layout: Layout,
    pub bins: usize,
    /// Whether it pools the host's code.
    pub is_pool: bool,
    is_in_step: bool,
    /// On any rank, and at least one.
    most_instances: u32,
    /// How many the graph has.
    segments: usize,
    cells: Cells,
    /// The times of `cells`, once it has all: by bin first, as a replay and a comparison of ranks read them.
    times: Vec<i64>,
}

/// Each is by rank first.
#[derive(Default, Serialize, Deserialize)]
pub struct Cells {
    /// By bin.
    pub times: Vec<i64>,
    /// Likewise, for a pooled column: each stretch's time by its weight.
    pub cut_weights: Vec<f64>,
    /// For a pooled column, by slice of the window.
    pub slices: Vec<i64>,
    /// By segment, the instances before it.
    pub before: Vec<u32>,
}

impl Column {
    pub fn new(
        observed: &Observations,
        members: &[RankIndex],
        activities: Vec<ActivityId>,
        is_in_step: bool,
        is_pool: bool,
    ) -> Column {
        let rank_count = observed.work.efforts.len();
        let (mut counts, mut totals, mut caused) =
            (vec![0; rank_count], vec![0; rank_count], vec![0; rank_count]);
        for (&rank, &id) in members.iter().flat_map(|rank| activities.iter().map(move |id| (rank, id))) {
            let effort = observed.work.effort(rank, id);
            counts[rank] += effort.count;
            totals[rank] += effort.time_ns;
            caused[rank] += observed.costs.of(rank, id);
        }
        let (layout, cells) = (Layout::Whole, Cells::default());
        Column {
            most_instances: counts.iter().copied().fold(1, u32::max),
            activities,
            counts,
            totals,
            caused,
            layout,
            bins: 1,
            is_pool,
            is_in_step,
            segments: 0,
            cells,
            times: Vec::new(),
        }
    }

    pub fn lay_out(&mut self, most_bins: usize, pooled_bins: usize, segments: usize) {
        self.segments = segments;
        let most = self.most_instances;
        let length = most.div_ceil(most_bins as u32);
        (self.layout, self.bins) = match self.is_in_step {
            true => (Layout::InStep(length), most.div_ceil(length) as usize),
            false => (Layout::Pooled, if self.is_pool { pooled_bins } else { 1 }),
        };
    }

    /// How many values each rank has in each list of [`Cells`].
    fn widths(&self) -> [usize; 4] {
        match self.layout {
            Layout::Whole => [0; 4],
            Layout::InStep(_) => [self.bins, 0, 0, self.segments],
            Layout::Pooled => [self.bins, self.bins, SLICES, self.segments],
        }
    }

    pub fn empty_cells(&self, rank_count: usize) -> Cells {
        let [times, cut_weights, slices, before] = self.widths().map(|width| width * rank_count);
        Cells {
            times: vec![0; times],
            cut_weights: vec![0.0; cut_weights],
            slices: vec![0; slices],
            before: vec![0; before],
        }
    }

    /// Adds those of the ranks from `first` on, which come after all that it has.
    pub fn add_cells(&mut self, first: usize, more: Cells) {
        let [times, cut_weights, slices, before] = self.widths().map(|width| width * first);
        self.cells.times.resize(times, 0);
        self.cells.times.extend(more.times);
        self.cells.cut_weights.resize(cut_weights, 0.0);
        self.cells.cut_weights.extend(more.cut_weights);
        self.cells.slices.resize(slices, 0);
        self.cells.slices.extend(more.slices);
        self.cells.before.resize(before, 0);
        self.cells.before.extend(more.before);
    }

    /// Comes after all cells.
    pub fn finish(&mut self) {
        let (by_rank, ranks) = (std::mem::take(&mut self.cells.times), self.totals.len());
        self.times = vec![0; self.widths()[0] * ranks];
        for (rank, row) in by_rank.chunks(self.bins).enumerate() {
            row.iter().enumerate().for_each(|(bin, &ns)| self.times[bin * ranks + rank] = ns);
        }
        // That a rank has one instance fewer within the window is no imbalance.
        let most = self.most_instances;
        for (total, &count) in self.totals.iter_mut().zip(&self.counts).filter(|(_, count)| **count > 0) {
            if self.is_in_step {
                *total = scaled(*total, most.into(), count.into());
            }
        }
    }

    #[inline]
    pub fn time_ns(&self, rank: RankIndex, bin: usize) -> i64 {
        if self.layout == Layout::Whole {
            self.totals[rank]
        } else {
            self.times[bin * self.totals.len() + rank.get()]
        }
    }

    #[inline]
    pub fn cut_weight(&self, rank: RankIndex, bin: usize) -> f64 {
        self.cells.cut_weights[rank.get() * self.bins + bin]
    }

    /// Those of a rank in a bin. A pooled column does not count them by bin.
    #[inline]
    pub fn instances(&self, rank: RankIndex, bin: usize) -> u32 {
        let Layout::InStep(length) = self.layout else { return self.counts[rank] };
        let before = |bin: usize| self.counts[rank].min(length.saturating_mul(bin as u32));
        before(bin + 1) - before(bin)
    }

    /// A rank's instances before a segment. They are not counted where there is only one bin for all.
    pub fn instances_before(&self, rank: RankIndex, segment: usize) -> u32 {
        if self.layout == Layout::Whole { 0 } else { self.cells.before[rank.get() * self.segments + segment] }
    }

    /// The times of these ranks in a bin, without those whose instances have run out before it.
    pub fn times<'a>(&'a self, ranks: &'a [RankIndex], bin: usize) -> impl Iterator<Item = i64> + Clone + 'a {
        let is_there = move |&&rank: &&RankIndex| !self.is_in_step || self.instances(rank, bin) > 0;
        ranks.iter().filter(is_there).map(move |&rank| self.time_ns(rank, bin))
    }

    pub fn mean_ns(&self, ranks: &[RankIndex]) -> f64 {
        mean(ranks.iter().map(|&rank| self.totals[rank] as f64))
    }

    pub fn most_ns(&self, ranks: &[RankIndex]) -> i64 {
        ranks.iter().map(|&rank| self.totals[rank]).max().unwrap_or(0)
    }

    pub fn caused_ns(&self, ranks: &[RankIndex]) -> i64 {
        ranks.iter().map(|&rank| self.caused[rank]).sum()
    }

    /// Summed over the bins, the most that any of these ranks has, and their mean.
    pub fn slowest_and_mean_ns(&self, ranks: &[RankIndex]) -> (f64, f64) {
        let most = (0..self.bins).map(|bin| self.times(ranks, bin).max().unwrap_or(0) as f64).sum();
        (most, (0..self.bins).map(|bin| mean(self.times(ranks, bin).map(|ns| ns as f64))).sum())
    }

    /// How many parts of the run it can tell apart.
    pub fn slice_count(&self) -> usize {
        if self.layout == Layout::Pooled { SLICES } else { self.bins.min(SLICES) }
    }

    /// A rank's time in each of so many parts of the run, which are no more than [`Column::slice_count`].
    pub fn slices(&self, rank: RankIndex, count: usize) -> Vec<f64> {
        if self.layout == Layout::Pooled {
            return self.cells.slices[rank.get() * SLICES..][..SLICES].iter().map(|&ns| ns as f64).collect();
        }
        let slice = |slice: usize| {
            let bins = || slice * self.bins / count..(slice + 1) * self.bins / count;
            let time_ns: i64 = bins().map(|bin| self.time_ns(rank, bin)).sum();
            let whole_ns = match bins().map(|bin| self.instances(rank, bin)).sum::<u32>() {
                0 => self.totals[rank] as f64,
                instances => time_ns as f64 / f64::from(instances) * f64::from(self.most_instances),
            };
            whole_ns / count as f64
        };
        (0..count).map(slice).collect()
    }
}
