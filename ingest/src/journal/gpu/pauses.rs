//! Turns the times at which CUPTI was switched into gaps.

use rankscope_spool::gpu::Tracing;
use rankscope_trace::{Gap, Loss, NodeTime, ProcessInfo};

#[derive(Clone, Default)]
pub struct Pauses {
    /// In order.
    pauses: Vec<Pause>,
    has_opened: bool,
    has_work: bool,
}

#[derive(Clone)]
struct Pause {
    start: NodeTime,
    cause: Loss,
    resumed: Option<NodeTime>,
    /// The start of the first work after that. Until then the GPU may be busy with what was launched
    /// during the pause, which has no records.
    first_work: Option<NodeTime>,
}

impl Pauses {
    pub fn switch(&mut self, time: NodeTime, state: Tracing) {
        let last = self.pauses.last_mut();
        let time = last.as_ref().map_or(time, |last| time.max(last.resumed.unwrap_or(last.start)));
        if let Some(last) = last {
            last.resumed.get_or_insert(time);
        }
        let cause = match state {
            Tracing::On => return self.has_opened = true,
            Tracing::OutsideWindow => Loss::Uncaptured,
            Tracing::OtherTool => Loss::OtherTool,
        };
        self.pauses.push(Pause { start: time, cause, resumed: None, first_work: None });
    }

    pub fn is_paused(&self) -> bool {
        self.pauses.last().is_some_and(|pause| pause.resumed.is_none())
    }

    pub fn note_work(&mut self, start: NodeTime) {
        self.has_work = true;
        let earlier = self.pauses.partition_point(|pause| pause.resumed.is_some_and(|it| it <= start));
        if let Some(pause) = self.pauses[..earlier].last_mut() {
            pause.first_work = Some(pause.first_work.map_or(start, |first| first.min(start)));
        }
    }

    /// Makes the first pause after `time` begin there. Returns false if there is none.
    pub fn begin_earlier(&mut self, time: NodeTime) -> bool {
        let next = self.pauses.iter_mut().find(|pause| pause.first_work.is_none_or(|it| it > time));
        next.map(|pause| pause.start = pause.start.min(time)).is_some()
    }

    pub fn finish(self, info: &mut ProcessInfo) {
        // With no GPU work at all there is none to take for idle, and a gap would only void the rest.
        if let (Some(last), false) = (self.pauses.last(), self.has_work) {
            let why = match (last.cause, self.has_opened) {
                (Loss::OtherTool, _) => "another tool, such as torch.profiler, took CUPTI first",
                (_, false) => "the capture window never opened. Check profile.capture",
                (_, true) => "none was launched in the capture window. Check profile.capture",
            };
            return info.warnings.push(format!("GPU work was not recorded: {why}"));
        }
        let ends = self.pauses.iter().skip(1).map(|next| next.start).chain([info.end]);
        for (pause, limit) in self.pauses.iter().zip(ends) {
            let start = pause.start.max(info.start);
            let end = pause.first_work.unwrap_or(limit).min(limit).max(start);
            info.gaps.push(Gap { start, end, events: None, cause: pause.cause });
        }
    }
}
