//! What the page's CPU tab shows besides the report's tables.

use anyhow::Result;
use rankscope_analysis::hotspots::{self, Contrast, Surplus, TreeNode};
use rankscope_analysis::{Finding, OverRanks, Report};
use rankscope_report::words::numbered;
use rankscope_trace::Timeline;
use rankscope_trace::timeline::Rank;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::flame::{Flame, Weights};

/// So many findings have their ranks set beside the others.
const MAX_CONTRASTS: usize = 3;
/// A smaller share of the call tree is left out, and so is all but the widest of its rows.
const LEAST_SHARE: f64 = 0.001;
const MAX_TREE_ROWS: usize = 2000;

/// All of it is empty if no rank was sampled.
#[derive(Serialize, Deserialize)]
pub struct Cpu {
    contrasts: Vec<Beside>,
    /// Of all ranks, and if the step's first finding blames some, of them and of the rest. Each has its ranks' names.
    flames: Vec<(String, Flame)>,
    tree: Vec<TreeRow>,
}

/// A finding's ranks beside their peers, who come second.
#[derive(Serialize, Deserialize)]
struct Beside {
    /// Counted from 1.
    finding: usize,
    /// As in `ranks 0-1,3`.
    sides: [String; 2],
    ranks: [usize; 2],
    /// How many of those the means are of.
    read: [usize; 2],
    paths: Vec<Surplus>,
    lines: Vec<Surplus>,
    flame: Flame,
}

/// Each comes after its caller and that caller's earlier callees.
#[derive(Serialize, Deserialize)]
struct TreeRow {
    depth: usize,
    function: String,
    file: Option<String>,
    line: Option<u32>,
    total_share: f64,
    self_share: f64,
    /// The part of its total that is in MPI or NCCL, or waiting for a GPU.
    waiting_share: f64,
    #[serde(flatten)]
    by_rank: OverRanks,
}

impl Cpu {
    pub fn of(timeline: &Timeline, ranks: &[Rank], report: &Report) -> Result<Cpu> {
        let mut contrasts: Vec<Beside> = Vec::new();
        let mut compared: Vec<&Finding> = Vec::new();
        for (finding, number) in report.findings.iter().zip(1..) {
            if compared.len() < MAX_CONTRASTS
                && compared.iter().all(|earlier| earlier.ranks != finding.ranks)
                && let Some(contrast) = Contrast::of(timeline, report, finding)?
            {
                compared.push(finding);
                contrasts.push(Beside::new(number, contrast));
            }
        }
        Ok(Cpu {
            contrasts,
            flames: flames(timeline, ranks, report)?,
            tree: tree(hotspots::tree(timeline, ranks)?),
        })
    }
}

impl Beside {
    fn new(finding: usize, contrast: Contrast) -> Beside {
        Beside {
            finding,
            sides: contrast.sides.clone().map(|ranks| numbered("rank", ranks)),
            ranks: contrast.sides.each_ref().map(Vec::len),
            read: contrast.read,
            paths: contrast.by_path(),
            lines: contrast.by_line(),
            flame: Flame::of(contrast.paths),
        }
    }
}

fn flames(timeline: &Timeline, ranks: &[Rank], report: &Report) -> Result<Vec<(String, Flame)>> {
    let first = report.findings.iter().find(|finding| Some(finding.step) == report.step);
    let is_blamed = |rank: &&Rank| first.is_some_and(|finding| finding.ranks.contains(&rank.rank));
    let blamed = Weights::of(timeline, ranks.par_iter().filter(is_blamed))?;
    let others = Weights::of(timeline, ranks.par_iter().filter(|rank| !is_blamed(rank)))?;
    let mut all = vec![("all ranks".into(), blamed.clone().joined(&others))];
    if !blamed.ranks.is_empty() && !others.ranks.is_empty() {
        all.extend([(numbered("rank", blamed.ranks.clone()), blamed), ("the others".into(), others)]);
    }
    all.retain(|(_, weights)| !weights.ranks.is_empty());
    Ok(all.into_iter().map(|(title, weights)| (title, weights.flame(timeline))).collect())
}

/// No callee is wider than its caller, so what is kept is still a tree.
fn tree(nodes: Vec<TreeNode>) -> Vec<TreeRow> {
    let mut shares = Vec::from_iter(nodes.iter().map(|node| node.total_share));
    shares.sort_unstable_by(|a, b| b.total_cmp(a));
    let too_narrow = shares.get(MAX_TREE_ROWS).map_or(LEAST_SHARE, |share| share.max(LEAST_SHARE));
    let row = |node: TreeNode| TreeRow {
        depth: node.path.len() - 1,
        waiting_share: (node.mpi_ns + node.gpu_wait_ns) as f64 / node.total_ns as f64,
        function: node.function,
        file: node.file,
        line: node.line,
        total_share: node.total_share,
        self_share: node.self_share,
        by_rank: node.total_by_rank,
    };
    nodes.into_iter().filter(|node| node.total_share > too_narrow).map(row).collect()
}
