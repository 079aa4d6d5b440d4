//! GPU work that waits to learn whether an NCCL call caused it. CUPTI may report work before the call
//! that launched it.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::output::Work;

/// How far apart the two may be. They are neighbours unless they lie in different buffers of CUPTI's.
const WINDOW: usize = 1 << 16;

#[derive(Clone, Default)]
pub struct Backlog {
    /// Each with the number of the previous one that has its correlation.
    queue: VecDeque<(Option<Work>, Option<usize>)>,
    /// The number of the first in the queue.
    first: usize,
    /// By correlation, the number of the latest.
    latest: FxHashMap<u64, usize>,
}

impl Backlog {
    /// Takes work, and may give back some that has waited long enough.
    pub fn add(&mut self, work: Work) -> Option<Work> {
        // A graph's kernel is claimed by no call. It waits for the rest of its graph to be seen.
        let number = self.first + self.queue.len();
        let previous =
            work.node.is_none().then(|| self.latest.insert(work.event.correlation, number)).flatten();
        self.queue.push_back((Some(work), previous));
        (self.queue.len() > WINDOW).then(|| self.release()).flatten()
    }

    /// Takes out the work that one call caused.
    pub fn claim(&mut self, correlation: u64) -> Vec<Work> {
        let (mut claimed, mut next) = (Vec::new(), self.latest.remove(&correlation));
        while let Some((work, previous)) = next.and_then(|it| self.queue.get_mut(it.checked_sub(self.first)?))
        {
            claimed.extend(work.take());
            next = *previous;
        }
        claimed
    }

    /// The work that has waited longest.
    pub fn oldest(&mut self) -> Option<&Work> {
        while self.queue.front()?.0.is_none() {
            self.release();
        }
        self.queue.front()?.0.as_ref()
    }

    /// The work that still waits.
    pub fn finish(self) -> impl Iterator<Item = Work> {
        self.queue.into_iter().filter_map(|(work, _)| work)
    }

    /// Takes out the first in the queue.
    pub fn release(&mut self) -> Option<Work> {
        let (work, _) = self.queue.pop_front()?;
        self.first += 1;
        work.inspect(|work| {
            if self.latest.get(&work.event.correlation) == Some(&(self.first - 1)) {
                self.latest.remove(&work.event.correlation);
            }
        })
    }
}
