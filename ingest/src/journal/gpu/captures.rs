//! The stretches in which a rank in light mode had all of its GPU work recorded.

use rankscope_trace::NodeTime;

#[derive(Clone, Default)]
pub struct Captures(Vec<Capture>);

#[derive(Clone)]
struct Capture {
    asked: NodeTime,
    /// Until then the GPU may be busy with what was launched before, which has no records.
    first_work: Option<NodeTime>,
    end: Option<NodeTime>,
}

impl Captures {
    pub fn switch(&mut self, time: NodeTime, is_on: bool) {
        match (is_on, self.0.last_mut()) {
            (true, _) => self.0.push(Capture { asked: time, first_work: None, end: None }),
            (false, last) => last.into_iter().for_each(|last| last.end = Some(time)),
        }
    }

    /// Notes work that light mode would have left out.
    pub fn note_work(&mut self, start: NodeTime) {
        if let Some(capture) = self.0.iter_mut().rfind(|it| it.asked <= start) {
            capture.first_work = Some(capture.first_work.map_or(start, |first| first.min(start)));
        }
    }

    pub fn is_any(&self) -> bool {
        !self.0.is_empty()
    }

    /// Those that hold any work. One that is still on lasts until `end`.
    pub fn finish(self, end: NodeTime) -> Vec<[NodeTime; 2]> {
        self.0.iter().filter_map(|it| Some([it.first_work?, it.end.unwrap_or(end)])).collect()
    }
}
