//! The call tree as text.

use rankscope_analysis::hotspots::TreeNode;

use crate::Align::{Left, Right};
use crate::Table;
use crate::hotspots::{name, place, spread_cells, spread_columns, tenths};
use crate::text::{INDENT, paragraph};
use crate::words::counted;

const NAME_WIDTH: usize = 44;
/// A function that is deeper than this is indented no further.
const MOST_INDENT: usize = 16;
/// Less is a stray sample or two.
const LEAST_SHARE: f64 = 0.002;

/// The `rows` largest nodes of the tree of so many ranks.
pub fn render_tree(tree: &[TreeNode], ranks: u32, rows: usize) -> String {
    // A function that only passes all its time on is not worth a row, unless it begins a branch.
    let is_passage = |at: usize| {
        let is_alike = |outer: &TreeNode, inner: &TreeNode| {
            inner.path.len() == outer.path.len() + 1 && inner.total_share + LEAST_SHARE >= outer.total_share
        };
        at > 0
            && is_alike(&tree[at - 1], &tree[at])
            && tree.get(at + 1).is_some_and(|next| is_alike(&tree[at], next))
    };
    let mut chosen =
        Vec::from_iter((0..tree.len()).filter(|&at| tree[at].total_share >= LEAST_SHARE && !is_passage(at)));
    chosen.sort_by_key(|&at| (-tree[at].total_ns, at));
    chosen.truncate(rows);
    chosen.sort_unstable();

    let whole_ns =
        tree.iter().filter(|it| it.path.len() == 1).map(|it| it.total_ns).sum::<i64>().max(1) as f64;
    let parts = |it: &TreeNode| [it.mpi_ns, it.gpu_wait_ns, it.file_io_ns].map(|ns| ns as f64 / whole_ns);
    let has_part = |part: usize| chosen.iter().any(|&at| parts(&tree[at])[part] >= LEAST_SHARE);
    let shown = Vec::from_iter((0..3).filter(|&part| has_part(part)));
    let titles = ["total", "self"].into_iter().chain(shown.iter().map(|&part| ["MPI", "GPU", "files"][part]));
    let columns = [("call path", Left)].into_iter().chain(titles.map(|title| (title, Right)));
    let mut table = Table::new(columns.chain(spread_columns(ranks)).chain([("where", Left)]));
    let mut above: Vec<&TreeNode> = Vec::new();
    for node in chosen.iter().map(|&at| &tree[at]) {
        above.retain(|outer| node.path.starts_with(&outer.path));
        let skips = node.path.len() > above.last().map_or(0, |outer| outer.path.len()) + 1;
        let start = " ".repeat(above.len().min(MOST_INDENT)) + if skips { "… " } else { "" };
        let function = name(&node.function, NAME_WIDTH - start.chars().count());
        let shares = [node.total_share, node.self_share]
            .into_iter()
            .chain(shown.iter().map(|&part| parts(node)[part]));
        let shares = shares.map(|share| if share == 0.0 { String::new() } else { tenths(share) });
        let place = node.file.as_deref().map(|file| place(file, node.line));
        table.add(
            [start + &function]
                .into_iter()
                .chain(shares)
                .chain(spread_cells(node.total_by_rank, ranks))
                .chain(place),
        );
        above.push(node);
    }
    let about = format!(
        "Shares of the time of {}, on a CPU or waiting for MPI, a GPU or a file. --json has all {}.",
        counted(ranks, "rank"),
        counted(tree.len(), "path")
    );
    format!("{}\n{}", paragraph(INDENT, &about), table.render(INDENT))
}
