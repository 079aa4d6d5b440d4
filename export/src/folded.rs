//! Folded stacks, which flamegraph.pl, inferno and speedscope read.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Result, ensure};
use rankscope_trace::{StackId, State, Timeline};

use crate::Selection;

/// Writes a line for each stack: its functions from the outermost inward, and its microseconds on the
/// CPU over all chosen ranks. Time in MPI is there too.
pub fn export_folded(timeline: &Timeline, selection: &Selection, out: &mut impl Write) -> Result<()> {
    let ((from, to), ranks) = (selection.window()?, selection.ranks_in(timeline)?);
    let failure = ranks.iter().find_map(|rank| timeline.sampling(rank).failure.as_deref());
    ensure!(
        ranks.iter().any(|rank| timeline.sampling(rank).method.is_some()),
        "there are no CPU samples: {}",
        failure.unwrap_or("the run was made with profile.cpu off, or by a tool that takes none")
    );
    let mut weights: BTreeMap<(StackId, bool), i64> = BTreeMap::new();
    for sample in ranks.iter().flat_map(|rank| timeline.samples_between(rank, from, to)) {
        let sample = sample?;
        if sample.state.is_on_cpu() {
            *weights.entry((sample.stack, sample.state == State::Kernel)).or_default() += sample.weight_ns;
        }
    }
    // Stacks that differ only in their lines become one.
    let mut lines: BTreeMap<String, i64> = BTreeMap::new();
    for ((stack, in_kernel), ns) in weights {
        let functions =
            in_kernel.then_some("[kernel]").into_iter().chain(timeline.frames(stack).map(|it| it.function));
        let mut names: Vec<String> =
            functions.map(|it| it.replace(|c: char| c == ';' || c.is_control(), "_")).collect();
        names.reverse();
        *lines.entry(if names.is_empty() { "[unknown]".into() } else { names.join(";") }).or_default() += ns;
    }
    for (line, ns) in lines.into_iter().filter(|&(_, ns)| ns >= 500) {
        writeln!(out, "{line} {}", (ns + 500) / 1000)?;
    }
    Ok(())
}
