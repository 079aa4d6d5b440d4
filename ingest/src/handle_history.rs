//! What a library's handles stood for over time. MPI and NCCL use a handle again once it is free.

use rankscope_trace::NodeTime;
use rustc_hash::FxHashMap;

/// For each handle, its meanings in order of time.
#[derive(Clone, Default)]
pub struct HandleHistory<Value>(FxHashMap<u64, Vec<Meaning<Value>>>);

#[derive(Clone)]
struct Meaning<Value> {
    since: NodeTime,
    value: Value,
}

impl<Value> HandleHistory<Value> {
    pub fn define(&mut self, handle: u64, since: NodeTime, value: Value) {
        let meanings = self.0.entry(handle).or_default();
        // Another thread may have been given the handle before the call that freed it has returned.
        let place = meanings.partition_point(|meaning| meaning.since <= since);
        meanings.insert(place, Meaning { since, value });
    }

    pub fn at(&self, handle: u64, time: NodeTime) -> Option<&Value> {
        let meanings = self.0.get(&handle)?;
        Some(&meanings[..meanings.partition_point(|meaning| meaning.since <= time)].last()?.value)
    }

    pub fn was_defined(&self, handle: u64) -> bool {
        self.0.contains_key(&handle)
    }
}
