//! CPU samples as trees of stacks, for the flame graph.

use anyhow::Result;
use rankscope_analysis::Report;
use rankscope_report::shortened;
use rankscope_report::words::{capitalised, numbered};
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Frame, StackId, Timeline};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// A tree keeps this many frames, the widest. What is cut counts as its caller's own time.
const MAX_FRAMES: usize = 4000;
const MAX_CHARACTERS: usize = 200;
const PROBE: &str = "librankscope.so";

/// The CPU time of some ranks.
#[derive(Serialize, Deserialize)]
pub struct Flame {
    title: String,
    /// Depth, function, its file or module, and time. Each comes after its caller and that caller's
    /// earlier callees. The first is the root.
    frames: Vec<(usize, String, String, i64)>,
}

type Weights = FxHashMap<StackId, i64>;

/// One for all ranks, and if the step's first finding blames some, one for them and one for the rest.
pub fn of(timeline: &Timeline, ranks: &[Rank], report: &Report) -> Result<Vec<Flame>> {
    let mut blamed = report
        .findings
        .iter()
        .find(|it| Some(it.step) == report.step)
        .map(|it| it.ranks.clone())
        .unwrap_or_default();
    blamed.sort_unstable();
    let weigh = |is_blamed: bool| {
        let add = |mut weights: Weights, rank: &Rank| {
            for sample in timeline.samples(rank) {
                let sample = sample?;
                if sample.state.is_on_cpu() {
                    *weights.entry(sample.stack).or_default() += sample.weight_ns;
                }
            }
            anyhow::Ok(weights)
        };
        let chosen = ranks.par_iter().filter(|it| blamed.binary_search(&it.rank).is_ok() == is_blamed);
        chosen.try_fold(Weights::default, add).try_reduce(Weights::default, |a, b| Ok(joined(a, &b)))
    };
    let (theirs, others) = (weigh(true)?, weigh(false)?);
    let mut all = vec![("All ranks".into(), joined(theirs.clone(), &others))];
    if !theirs.is_empty() && !others.is_empty() {
        all.extend([(capitalised(&numbered("rank", blamed.clone())), theirs), ("The others".into(), others)]);
    }
    all.retain(|(_, weights)| !weights.is_empty());
    Ok(all.into_iter().map(|(title, weights)| flame(timeline, title, weights)).collect())
}

fn joined(mut weights: Weights, more: &Weights) -> Weights {
    more.iter().for_each(|(&stack, ns)| *weights.entry(stack).or_default() += ns);
    weights
}

/// Frames, the innermost first. Of a stretch within the probe only the function that was called stays, and
/// not even that if it goes on to the library's function of the same name.
fn without_wrappers<'a>(frames: impl Iterator<Item = Frame<'a>>) -> Vec<Frame<'a>> {
    let (mut kept, mut frames) = (Vec::<Frame>::new(), frames.peekable());
    let is_ours = |frame: &Frame| frame.module_name() == PROBE;
    while let Some(frame) = frames.next() {
        let is_repeated = || {
            kept.last()
                .is_some_and(|it| it.function.strip_prefix('P').unwrap_or(it.function) == frame.function)
        };
        if !(is_ours(&frame) && (frames.peek().is_some_and(is_ours) || is_repeated())) {
            kept.push(frame);
        }
    }
    kept
}

#[derive(Default)]
struct Node<'a> {
    place: &'a str,
    ns: i64,
    callees: std::collections::BTreeMap<&'a str, usize>,
}

fn flame(timeline: &Timeline, title: String, weights: Weights) -> Flame {
    let mut nodes = vec![Node::default()];
    for (stack, ns) in weights {
        let mut frames: Vec<(&str, &str)> = (without_wrappers(timeline.frames(stack)).into_iter())
            .map(|it| (it.function, it.file.unwrap_or(it.module)))
            .collect();
        if frames.is_empty() {
            frames.push(("[kernel, or no stack]", ""));
        }
        let mut at = 0;
        nodes[at].ns += ns;
        for (function, path) in frames.into_iter().rev() {
            let new = nodes.len();
            at = *nodes[at].callees.entry(function).or_insert(new);
            if at == new {
                nodes.push(Node { place: path.rsplit('/').next().unwrap_or_default(), ..Node::default() });
            }
            nodes[at].ns += ns;
        }
    }
    let mut widths: Vec<i64> = nodes.iter().map(|it| it.ns).collect();
    widths.sort_unstable_by(|a, b| b.cmp(a));
    let too_narrow = widths.get(MAX_FRAMES).copied().unwrap_or(0);
    let (mut frames, mut to_do) = (Vec::new(), vec![(0, "all", 0)]);
    while let Some((depth, function, at)) = to_do.pop() {
        let Node { place, ns, callees } = &nodes[at];
        frames.push((depth, shortened(function, MAX_CHARACTERS), shortened(place, MAX_CHARACTERS), *ns));
        let wide = callees.iter().rev().filter(|&(_, &at)| nodes[at].ns > too_narrow);
        to_do.extend(wide.map(|(&function, &at)| (depth + 1, function, at)));
    }
    Flame { title, frames }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrapped_call_shows_once() {
        let shown = |stack: &str| {
            let frames = stack.split(' ').map(|name| match name.strip_prefix('*') {
                Some(name) => Frame::named(name, "/cache/librankscope.so"),
                None => Frame::named(name, "app"),
            });
            without_wrappers(frames).iter().map(|it| it.function).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(shown("poll MPI_Wait *0x1 *0x2 *MPI_Wait main"), "poll MPI_Wait main");
        assert_eq!(shown("PMPI_Wait *MPI_Wait main"), "PMPI_Wait main");
        assert_eq!(shown("clock_gettime *0x1 *MPI_Wait main"), "clock_gettime MPI_Wait main");
        assert_eq!(shown("solve solve main"), "solve solve main");
    }
}
