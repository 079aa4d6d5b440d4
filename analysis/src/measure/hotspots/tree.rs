//! The call tree of some ranks. `docs/hotspots.md` defines its figures.

use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Frame, RunTime, Timeline};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::RANKS_AT_ONCE;
use super::paths::{self, PathTime, Scope};
use crate::OverRanks;
use crate::math::spread_over_ranks::ByRank;
use crate::measure::files;

/// A function, as it is reached by one path. Times are sums over all ranks and threads.
#[derive(Clone, Debug, Serialize)]
pub struct TreeNode {
    /// From the outermost function to this.
    pub path: Vec<String>,
    /// The last of those.
    pub function: String,
    /// The file of its line with the most time.
    pub file: Option<String>,
    /// That line.
    pub line: Option<u32>,
    /// With all that it calls.
    pub total_ns: i64,
    /// That as a share of the whole tree.
    pub total_share: f64,
    /// Without its children.
    pub self_ns: i64,
    /// Likewise.
    pub self_share: f64,
    /// Its share of the time on a CPU, with all that it calls.
    pub cpu_share: f64,
    /// The part of its total that is in MPI or NCCL.
    pub mpi_ns: i64,
    /// The part that is waiting for a GPU.
    pub gpu_wait_ns: i64,
    /// The part that is spent on files, outside MPI.
    pub file_io_ns: i64,
    /// How its total differs between ranks.
    pub total_by_rank: OverRanks,
}

#[derive(Default)]
struct Node<'a> {
    children: BTreeMap<&'a str, usize>,
    total: PathTime,
    self_ns: i64,
    by_rank: ByRank,
    lines: FxHashMap<(&'a str, Option<u32>), i64>,
}

/// Each node is followed by its children, the largest first.
pub fn tree(timeline: &Timeline, ranks: &[Rank]) -> Result<Vec<TreeNode>> {
    let sampled: Vec<&Rank> = ranks.iter().filter(|rank| timeline.sampling(rank).method.is_some()).collect();
    let (mut nodes, mut numbers) = (vec![Node::default()], Vec::new());
    for some in sampled.chunks(RANKS_AT_ONCE) {
        let all: Vec<_> =
            some.par_iter().map(|rank| paths::of(timeline, rank, Scope::Active)).collect::<Result<_>>()?;
        for (rank, paths) in some.iter().zip(all) {
            paths.iter().for_each(|(path, time)| add(&mut nodes, numbers.len(), path, *time));
            numbers.push(rank.rank);
        }
    }
    let span = timeline.within_stretch(RunTime(i64::MIN), RunTime(i64::MAX));
    let of_step = ranks.first().map(|rank| timeline.ranks_of(rank.step)).unwrap_or_default();
    let is_encoding_for_files =
        files::have_moved(timeline, of_step.iter(), span, nodes[0].total.encoding.least_bytes)?;
    let (whole, mut rows, mut waiting) = (nodes[0].total, Vec::new(), vec![(0, Vec::<String>::new())]);
    while let Some((index, path)) = waiting.pop() {
        let Node { children, total, self_ns, by_rank, lines } = &nodes[index];
        let mut children = Vec::from_iter(children.iter().rev());
        children.sort_by_key(|&(_, &child)| nodes[child].total.all_ns);
        waiting.extend(
            children.into_iter().map(|(&name, &child)| (child, [&path[..], &[name.into()]].concat())),
        );
        let Some(function) = path.last().cloned() else { continue };
        let place = lines.iter().max_by_key(|&(place, ns)| (ns, place)).map(|(place, _)| place);
        rows.push(TreeNode {
            path,
            function,
            file: place.map(|it| it.0.into()),
            line: place.and_then(|it| it.1),
            total_ns: total.all_ns,
            total_share: total.all_ns as f64 / whole.all_ns.max(1) as f64,
            self_ns: *self_ns,
            self_share: *self_ns as f64 / whole.all_ns.max(1) as f64,
            cpu_share: total.cpu_ns as f64 / whole.cpu_ns.max(1) as f64,
            mpi_ns: total.mpi_ns,
            gpu_wait_ns: total.gpu_wait_ns,
            file_io_ns: total.file_ns + if is_encoding_for_files { total.encoding.time_ns } else { 0 },
            total_by_rank: by_rank.over(&numbers),
        });
    }
    Ok(rows)
}

fn add<'a>(nodes: &mut Vec<Node<'a>>, rank: usize, path: &[Frame<'a>], time: PathTime) {
    let mut index = 0;
    nodes[0].total += time;
    for frame in path {
        let new = nodes.len();
        index = *nodes[index].children.entry(frame.function).or_insert(new);
        nodes.extend((index == new).then(Node::default));
        let node = &mut nodes[index];
        node.total += time;
        node.by_rank.add(rank, time.all_ns);
        frame.file.inspect(|file| *node.lines.entry((file, frame.line)).or_default() += time.all_ns);
    }
    nodes[index].self_ns += time.all_ns;
}
