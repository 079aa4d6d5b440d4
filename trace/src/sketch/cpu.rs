//! Samples and placement in a sketch.

use anyhow::Result;

use super::{MS, Sketch, Stroke, mpi, time};
use crate::cpu::{Method, Placement, Sampling};
use crate::{Frame, NodeTime, ProcessInfo, RankWriter, Sample, StackId, State};

#[derive(Clone)]
pub struct Fill {
    state: State,
    stack: Vec<String>,
}

/// Fills a span of the main thread with samples on the CPU. See [`sampled`].
pub fn running(stack: &[&str], start: i64, end: i64) -> Stroke {
    sampled(State::Running, stack, start, end)
}

/// Fills a span of the main thread with a sample in the middle of each millisecond. The stack begins
/// with its innermost frame. Each is `function`, then perhaps ` file:line`, then perhaps `@module`.
pub fn sampled(state: State, stack: &[&str], start: i64, end: i64) -> Stroke {
    let stack = stack.iter().map(|&frame| frame.into()).collect();
    Stroke { fill: Some(Fill { state, stack }), ..mpi("", start, end) }
}

impl Sketch {
    /// Says where the last rank ran.
    pub fn placed(mut self, placement: Placement) -> Sketch {
        self.placements.extend(self.ranks.last().map(|(process, ..)| (process.rank, placement)));
        self
    }
}

/// Writes the strokes that are samples, and takes them out.
pub fn draw(
    writer: &mut RankWriter,
    process: &ProcessInfo,
    strokes: &mut Vec<Stroke>,
    placements: &[(u32, Placement)],
) -> Result<()> {
    for (_, placement) in placements.iter().filter(|(rank, _)| *rank == process.rank) {
        writer.set_placement(placement.clone());
    }
    for stroke in strokes.extract_if(.., |stroke| stroke.fill.is_some()) {
        let Some(Fill { state, stack }) = stroke.fill else { continue };
        writer.set_sampling(Sampling { method: Some(Method::Perf), ..Sampling::default() });
        let stack = stack.iter().rev().fold(StackId(0), |caller, text| {
            let frame = writer.frame(parse(text));
            writer.stack(caller, frame)
        });
        let thread = stroke.track.thread.unwrap_or_default();
        for ms in stroke.span.0..stroke.span.1 {
            let time = NodeTime(time(process, ms).0 + MS / 2);
            writer.add_sample(Sample { thread, time, weight_ns: MS, state, stack })?;
        }
    }
    Ok(())
}

pub fn parse(text: &str) -> Frame<'_> {
    let (rest, module) = text.rsplit_once('@').unwrap_or((text, "/home/app"));
    let located = rest.rsplit_once(' ').and_then(|(function, place)| {
        let (file, line) = place.rsplit_once(':')?;
        Some(Frame::named(function, module).at(file, line.parse().ok()?))
    });
    located.unwrap_or(Frame::named(rest, module))
}
