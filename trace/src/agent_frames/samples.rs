//! What the sampler writes into the journal about one process, twice a second.
//!
//! Stacks are stored as addresses in files, and get their names when the rank's database is built.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::cpu::{Faults, Placement};
use crate::{NodeTime, Sample, StackId, State};

/// The news since the last batch.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Batch {
    /// The sampled processes that it descends from, its parent first.
    pub ancestors: Vec<u32>,
    /// In the first batch of a process whose container has pids of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inside: Option<Inside>,
    /// When the time that it covers began. It ends at the time of its frame.
    pub since_ns: u64,
    /// Those that are new.
    pub codes: Numbered<Code>,
    /// Each is the number of its caller, the number of its code, and an address in that. Stacks count
    /// from one.
    pub stacks: Numbered<(u32, u32, u64)>,
    /// Of the threads that have new samples.
    pub threads: Vec<ThreadSamples>,
    /// Thread time for which samples were lost.
    pub lost_ns: u64,
    /// The main thread's cycles and instructions, by a stack of one frame.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub counts: BTreeMap<u32, [u64; 2]>,
    /// Its page faults, by stack.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub faults: BTreeMap<u32, Faults<NodeTime>>,
    /// Whether it has no hardware counters.
    pub lacks_counters: bool,
    /// Where the process may run.
    pub placement: Option<Placement>,
    /// Why no thread can be sampled.
    pub failure: Option<String>,
    /// What a reader of the samples should know.
    pub notes: Vec<String>,
}

impl Batch {
    /// Adds a sample of a page fault.
    pub fn note_fault(&mut self, stack: StackId, time_ns: u64) {
        let new = Faults { samples: 1, first: NodeTime::from_ns(time_ns), last: NodeTime::from_ns(time_ns) };
        self.faults.entry(stack.0).and_modify(|faults| *faults += new).or_insert(new);
    }

    /// Adds cycles and instructions.
    pub fn count(&mut self, stack: StackId, counts: [u64; 2]) {
        self.counts.entry(stack.0).or_default().iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
    }
}

/// What ties a process, as it knows itself, to the pids that the rest of the node goes by.
#[derive(Clone, Serialize, Deserialize)]
pub struct Inside {
    /// The inode of its pid namespace.
    pub namespace: u64,
    /// Its pid there.
    pub own_pid: u32,
    /// As the agent numbers them, its parent first.
    pub ancestors: Vec<u32>,
}

/// The latest items of a list, with how many came before them, so that a lost batch shifts nothing.
#[derive(Clone, Serialize, Deserialize)]
pub struct Numbered<T> {
    /// How many came before.
    pub earlier: u32,
    /// The latest.
    pub items: Vec<T>,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Numbered { earlier: 0, items: Vec::new() }
    }
}

impl<T> Numbered<T> {
    /// Adds an item and returns its index.
    pub fn push(&mut self, item: T) -> u32 {
        self.items.push(item);
        self.earlier + self.items.len() as u32 - 1
    }

    /// The latest items, after which this goes on counting.
    pub fn take(&mut self) -> Numbered<T> {
        let next = Numbered { earlier: self.earlier + self.items.len() as u32, items: Vec::new() };
        std::mem::replace(self, next)
    }
}

/// Where instructions come from.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "each variant says what its fields are")]
pub enum Code {
    /// An executable or a library, with what tells this build from a later one at the same path.
    File { path: String, build: String },
    /// One that cannot be read. Its addresses are file offsets.
    Unreadable { path: String },
    /// A function that the program made while it ran, as its perf map names it. Empty if that does not.
    Generated { name: String },
    /// A Python function, whose addresses are lines. One without a file is a state of the interpreter.
    Python { name: String, file: String },
}

/// One thread's samples as columns, which compress better than rows.
#[derive(Default, Serialize, Deserialize)]
pub struct ThreadSamples {
    thread: u32,
    /// Each is counted from the one before.
    steps_us: Vec<i64>,
    weights_us: Vec<u64>,
    states: Vec<u8>,
    stacks: Vec<u32>,
    #[serde(skip)]
    last_us: i64,
}

impl ThreadSamples {
    /// With no samples yet.
    pub fn new(thread: u32) -> ThreadSamples {
        ThreadSamples { thread, ..ThreadSamples::default() }
    }

    /// Adds a sample, rounded to microseconds.
    pub fn push(&mut self, time_ns: u64, weight_ns: u64, state: State, stack: StackId) {
        let time_us = ((time_ns + 500) / 1000) as i64;
        self.steps_us.push(time_us - std::mem::replace(&mut self.last_us, time_us));
        self.weights_us.push((weight_ns + 500) / 1000);
        self.states.push(state as u8);
        self.stacks.push(stack.0);
    }

    /// Those that have been pushed since the last time, if any.
    pub fn take(&mut self) -> Option<ThreadSamples> {
        (!self.states.is_empty()).then(|| std::mem::replace(self, ThreadSamples::new(self.thread)))
    }

    /// With the numbers of [`Batch::stacks`].
    pub fn iter(&self) -> impl Iterator<Item = Sample<NodeTime>> + '_ {
        let mut time_us = 0i64;
        let rows = self.steps_us.iter().zip(&self.weights_us).zip(&self.states).zip(&self.stacks);
        rows.filter_map(move |(((&step_us, &weight_us), &state), &stack)| {
            time_us = time_us.wrapping_add(step_us);
            Some(Sample {
                thread: self.thread,
                time: NodeTime::from_ns((time_us as u64).saturating_mul(1000)),
                weight_ns: weight_us.min(1 << 40) as i64 * 1000,
                state: *State::ALL.get(usize::from(state))?,
                stack: StackId(stack),
            })
        })
    }
}
