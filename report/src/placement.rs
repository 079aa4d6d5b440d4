//! Where ranks ran, as text.

use rankscope_analysis::Report;

use crate::Align::Left;
use crate::Table;
use crate::text::shortened;
use crate::words::{counted, ranges};

const MOST_ROWS: usize = 8;

/// Nothing unless a rank is pinned. Ranks that are placed alike on their nodes share a row.
pub(crate) fn section(report: &Report) -> String {
    if report.placement.iter().all(|rank| rank.pinned != Some(true)) {
        return String::new();
    }
    let mut rows: Vec<([String; 3], Vec<_>)> = Vec::new();
    for rank in &report.placement {
        let cells = [
            rank.cpus.as_ref().map(|cpus| shortened(&cpus.to_string(), 24)),
            rank.numa_nodes.clone().map(ranges),
            rank.busy_threads.as_ref().map(|threads| threads.len().to_string()),
        ];
        let cells = cells.map(|cell| cell.unwrap_or("-".into()));
        match rows.iter_mut().find(|(known, _)| *known == cells) {
            Some((_, ranks)) => ranks.push(rank),
            None => rows.push((cells, vec![rank])),
        }
    }
    let mut table =
        Table::new(["rank", "CPUs", "NUMA node", "busy threads", "GPU"].map(|title| (title, Left)));
    for (cells, ranks) in rows.iter().take(MOST_ROWS) {
        let gpus: std::collections::BTreeSet<_> = ranks.iter().flat_map(|rank| &rank.gpus).collect();
        let gpus = match (gpus.first(), gpus.len()) {
            (None, _) => "-".into(),
            (Some(one), 1) => shortened(one, 13),
            (_, several) => counted(several, "GPU"),
        };
        table
            .add([ranges(ranks.iter().map(|rank| rank.rank))].into_iter().chain(cells.clone()).chain([gpus]));
    }
    let more = (rows.len() > MOST_ROWS).then_some("  report.json has the other ranks' placement\n");
    table.render("  ") + more.unwrap_or_default()
}
