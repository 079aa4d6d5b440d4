//! Ties the completion of each MPI request to its post, by the library's handle for it.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use rankscope_trace::{NodeTime, Operation, Phase, Role};
use rustc_hash::FxHashMap;

/// Those of one rank.
#[derive(Clone, Default)]
pub struct Requests {
    /// Whether more than one thread has called MPI.
    pub is_threaded: bool,
    /// Libraries give one handle to every request that completes at once, so there can be many.
    open: FxHashMap<u64, VecDeque<Open>>,
    persistent: FxHashMap<u64, Prepared>,
    posts: u64,
}

/// A request that has been posted.
#[derive(Clone, Copy)]
pub struct Open {
    pub operation: Operation,
    posted: NodeTime,
    /// The second half of an `MPI_Isendrecv`, which completes with the entry before it.
    pub is_second: bool,
}

/// A persistent request.
#[derive(Clone, Copy)]
pub struct Prepared {
    pub operation: Operation,
    pub since: NodeTime,
}

impl Requests {
    pub fn prepare(&mut self, handle: u64, operation: Operation, since: NodeTime) {
        self.persistent.insert(handle, Prepared { operation, since });
    }

    pub fn prepared(&self, handle: u64) -> Option<Prepared> {
        self.persistent.get(&handle).copied()
    }

    pub fn unprepare(&mut self, handle: u64) {
        self.persistent.remove(&handle);
    }

    /// Numbers an operation, and returns it as a post. `earlier` is the last that the same call has.
    pub fn post(
        &mut self,
        handle: u64,
        operation: Operation,
        posted: NodeTime,
        earlier: Option<&Operation>,
    ) -> Operation {
        self.posts += 1;
        let operation = Operation { phase: Phase::Post, request: self.posts, ..operation };
        let open = self.open.entry(handle).or_insert_with(|| VecDeque::with_capacity(1));
        let is_second = open.back().is_some_and(|last| Some(&last.operation) == earlier);
        open.push_back(Open { operation, posted, is_second });
        operation
    }

    /// Removes what a handle stood for at `time`, and returns it as completions.
    pub fn complete(&mut self, handle: u64, time: NodeTime) -> impl Iterator<Item = Open> + use<> {
        let completion =
            |open: Open| Open { operation: Operation { phase: Phase::Complete, ..open.operation }, ..open };
        self.take(handle, time).map(completion)
    }

    /// Hands a matched message over to a request, during a call from `start` to `end`.
    pub fn adopt(&mut self, message: u64, handle: u64, start: NodeTime, end: NodeTime) {
        let message = self.take(message, start).next();
        self.open.entry(handle).or_default().extend(message.map(|open| Open { posted: end, ..open }));
    }

    pub fn is_open(&self, handle: u64) -> bool {
        self.open.contains_key(&handle)
    }

    /// For a request that may have completed unseen.
    pub fn forget(&mut self, handle: u64) {
        self.open.remove(&handle);
    }

    /// The same for all.
    pub fn forget_all(&mut self) {
        self.open.clear();
    }

    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    pub fn prepared_count(&self) -> usize {
        self.persistent.len()
    }

    fn take(&mut self, handle: u64, time: NodeTime) -> impl Iterator<Item = Open> + use<> {
        let Entry::Occupied(mut entry) = self.open.entry(handle) else {
            return [None, None].into_iter().flatten();
        };
        let open = entry.get_mut();
        let Some(latest) = open.iter().rposition(|open| open.posted <= time) else {
            return [None, None].into_iter().flatten();
        };
        // Sends that share a handle are mostly waited for in order. Otherwise an older entry belongs to
        // a wait in another thread that has not returned yet.
        let is_shared = !self.is_threaded
            && open[latest].operation.role == Role::Send
            && open[0].operation.role == Role::Send;
        let index = if is_shared { 0 } else { latest.saturating_sub(open[latest].is_second.into()) };
        let first = open.remove(index);
        let second =
            if open.get(index).is_some_and(|open| open.is_second) { open.remove(index) } else { None };
        if open.is_empty() {
            entry.remove();
        }
        [first, second].into_iter().flatten()
    }
}
