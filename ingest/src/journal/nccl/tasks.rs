//! What NCCL told the plugin about each call that is still of interest.

use rankscope_spool::nccl::Task;
use rustc_hash::FxHashMap;

/// By the start of the call.
#[derive(Clone, Default)]
pub struct Tasks(FxHashMap<u64, Expected>);

#[derive(Clone)]
struct Expected {
    /// The number of the batch that the call came in.
    batch: usize,
    task: Option<Task>,
}

impl Tasks {
    pub fn expect(&mut self, call: u64, batch: usize) {
        self.0.insert(call, Expected { batch, task: None });
    }

    /// Returns the number of the call's batch, if this is its first task. A graph repeats them.
    pub fn add(&mut self, task: Task) -> Option<usize> {
        let expected = self.0.get_mut(&task.call).filter(|expected| expected.task.is_none())?;
        expected.task = Some(task);
        Some(expected.batch)
    }

    pub fn of(&self, call: u64) -> Option<Task> {
        self.0.get(&call)?.task
    }

    #[cfg(test)]
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn forget(&mut self, call: u64) {
        self.0.remove(&call);
    }
}
