//! Where a stack stands in an OpenMP program. No runtime says so itself without a tool interface, which libgomp lacks.
//!
//! The runtime calls a region's body on every thread. Under the thread that began the region lies the program's own
//! code, and under a worker there is none.

use rankscope_trace::{Frame, StackId, Timeline};

use crate::measure::hotspots::{self, Wait};

/// A stack that passes through the runtime.
pub struct InRuntime<'a> {
    /// The program's frames outside it, the outermost first. Empty on a worker.
    pub callers: Vec<Frame<'a>>,
    /// The outermost region. `None` between regions, and in the barrier that ends one.
    pub region: Option<Frame<'a>>,
    /// The first function within the region that has a name, if the region has none.
    pub callee: Option<Frame<'a>>,
    /// `None` while the thread works.
    pub wait: Option<Wait>,
}

pub fn in_runtime(timeline: &Timeline, stack: StackId) -> Option<InRuntime<'_>> {
    let mut frames: Vec<Frame> = timeline.frames(stack).collect();
    frames.reverse();
    let (outer, inner) = frames.split_at(frames.iter().position(hotspots::is_openmp)?);
    let own = || inner.iter().copied().filter(hotspots::is_own);
    // Only where the body has been given a frame for its first line is that line the same in every sample.
    let region = own().next().map(|body| {
        let has_own_frame = own().nth(1).is_some_and(|next| next.inlined && next.function == body.function);
        Frame { line: body.line.filter(|_| has_own_frame), file: body.file.filter(|_| has_own_frame), ..body }
    });
    Some(InRuntime {
        callers: outer.iter().copied().filter(hotspots::is_own).collect(),
        region,
        callee: own().find(|frame| frame.named),
        wait: hotspots::waiting(timeline, stack),
    })
}
