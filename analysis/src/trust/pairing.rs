//! Whether the collectives of other tools' traces are paired rightly.

use rankscope_trace::Timeline;
use rankscope_trace::timeline::Step;

use crate::graph::SMALL_MOVE_NS;
use crate::measure::excerpt::is_excerpt;
use crate::{Doubt, Trust, Warning};

impl Trust {
    /// Says where the alignment of the clocks may have hidden that collectives are paired wrongly, or has left
    /// them apart. `ends_apart_ns` is from [`crate::graph::ends_apart_ns`], summed over the window.
    pub(crate) fn judge_pairing(
        &mut self,
        timeline: &Timeline,
        step: &Step,
        ends_apart_ns: i64,
        window_ns: i64,
    ) {
        if !is_excerpt(timeline) || timeline.nodes.len() < 2 {
            return;
        }
        let offsets = || timeline.nodes.iter().map(|node| node.offset_ns);
        let moved_ns = offsets().max().unwrap_or(0).saturating_sub(offsets().min().unwrap_or(0));
        if 20 * ends_apart_ns > window_ns {
            self.doubts.push(Doubt::Pairing);
            self.warnings.push(Warning::EndsApart(ends_apart_ns));
        } else if moved_ns > SMALL_MOVE_NS && step.unmatched > 0 {
            self.doubts.push(Doubt::Pairing);
            self.warnings.push(Warning::LeftOver(moved_ns, step.unmatched));
        } else if moved_ns > step.end_ns - step.start_ns {
            self.warnings.push(Warning::MovedFar(moved_ns));
        }
    }
}
