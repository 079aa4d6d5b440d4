//! Trees of stacks, for the flame graphs.

use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_report::shortened;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Frame, StackId, Timeline};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// A tree keeps this many frames, the widest. What is cut counts as its caller's own time.
const MAX_FRAMES: usize = 4000;
const MAX_CHARACTERS: usize = 200;
const PROBE: &str = "librankscope.so";

/// Depth, function, its file or module, and the time on the mean rank of each of two sides. Each frame comes after its
/// caller and that caller's earlier callees. The first is the root.
#[derive(Serialize, Deserialize)]
pub struct Flame(Vec<(usize, String, String, [i64; 2])>);

/// CPU time by stack, over some ranks.
#[derive(Clone, Default)]
pub struct Weights {
    by_stack: FxHashMap<StackId, i64>,
    /// Those that have any.
    pub ranks: Vec<u32>,
}

impl Weights {
    pub fn of<'a>(timeline: &Timeline, ranks: impl ParallelIterator<Item = &'a Rank>) -> Result<Weights> {
        let add = |mut weights: Weights, rank: &Rank| {
            for sample in timeline.samples(rank) {
                let sample = sample?;
                if sample.state.is_on_cpu() && sample.weight_ns > 0 {
                    *weights.by_stack.entry(sample.stack).or_default() += sample.weight_ns;
                    weights.ranks.extend(Some(rank.rank).filter(|it| weights.ranks.last() != Some(it)));
                }
            }
            Ok(weights)
        };
        ranks.try_fold(Weights::default, add).try_reduce(Weights::default, |a, b| Ok(a.joined(&b)))
    }

    pub fn joined(mut self, more: &Weights) -> Weights {
        more.by_stack.iter().for_each(|(&stack, ns)| *self.by_stack.entry(stack).or_default() += ns);
        self.ranks.extend(&more.ranks);
        self
    }

    /// With whole stacks, and only one side.
    pub fn flame(&self, timeline: &Timeline) -> Flame {
        Flame::of(self.by_stack.iter().map(|(&stack, ns)| {
            let mut path = without_wrappers(timeline.frames(stack));
            path.reverse();
            path.extend(path.is_empty().then(|| Frame::named("[kernel, or no stack]", "")));
            (path, [ns / self.ranks.len() as i64, 0])
        }))
    }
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
    times_ns: [i64; 2],
    callees: BTreeMap<&'a str, usize>,
}

impl Node<'_> {
    fn add(&mut self, times_ns: [i64; 2]) {
        self.times_ns = [0, 1].map(|side| self.times_ns[side] + times_ns[side]);
    }

    fn width_ns(&self) -> i64 {
        self.times_ns[0].max(self.times_ns[1])
    }
}

impl Flame {
    /// Paths run from the outermost frame inward.
    pub fn of<'a>(paths: impl IntoIterator<Item = (Vec<Frame<'a>>, [i64; 2])>) -> Flame {
        let mut nodes = vec![Node::default()];
        for (path, times_ns) in paths {
            let mut at = 0;
            nodes[at].add(times_ns);
            for frame in path {
                let new = nodes.len();
                at = *nodes[at].callees.entry(frame.function).or_insert(new);
                if at == new {
                    let place = frame.file.unwrap_or(frame.module).rsplit('/').next().unwrap_or_default();
                    nodes.push(Node { place, ..Node::default() });
                }
                nodes[at].add(times_ns);
            }
        }
        let mut widths: Vec<i64> = nodes.iter().map(Node::width_ns).collect();
        widths.sort_unstable_by(|a, b| b.cmp(a));
        let too_narrow = widths.get(MAX_FRAMES).copied().unwrap_or(0);
        let (mut frames, mut to_do) = (Vec::new(), vec![(0, "all", 0)]);
        while let Some((depth, function, at)) = to_do.pop() {
            let Node { place, times_ns, callees } = &nodes[at];
            frames.push((
                depth,
                shortened(function, MAX_CHARACTERS),
                shortened(place, MAX_CHARACTERS),
                *times_ns,
            ));
            let wide = callees.iter().rev().filter(|&(_, &at)| nodes[at].width_ns() > too_narrow);
            to_do.extend(wide.map(|(&function, &at)| (depth + 1, function, at)));
        }
        Flame(frames)
    }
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
