//! Samples the ranks' threads from outside, so that nothing interrupts them but the kernel's timer.
//!
//! It has a thread of its own, because reading a library for the first time can take longer than a
//! rank's rings last.

mod address_space;
mod alarm;
mod blocked;
mod budget;
pub(crate) mod container;
mod counters;
mod extras;
mod faults;
mod locked_memory;
mod node;
mod perf;
mod perf_map;
mod process;
mod procfs;
mod python;
mod rate;
mod registers;
mod ring;
mod thread;
mod thread_time;

use std::collections::BTreeMap;
use std::io::{PipeWriter, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread::JoinHandle;
use std::time::Instant;

use rankscope_spool::ProcessKey;
use rankscope_spool::clock::now_ns;
use rankscope_spool::journal::{Frame, Writer};

use self::alarm::Alarm;
use self::budget::Budget;
use self::node::Node;
use self::process::Process;
use crate::controls::Controls;

/// The handle that the agent's main loop holds.
pub struct Sampler {
    /// Processes that have registered, each with how many bytes its samples may take.
    requests: Sender<(ProcessKey, u64)>,
    /// Gets a byte after each request.
    alarm: PipeWriter,
    batches: Receiver<(Frame, Vec<u8>)>,
    thread: JoinHandle<()>,
}

impl Sampler {
    pub fn start(controls: Arc<Controls>) -> std::io::Result<Sampler> {
        let ((requests, requested), (finished, batches)) = (mpsc::channel(), mpsc::channel());
        let (own_alarm, alarm) = Alarm::new()?;
        let work = move || run(&requested, Node::new(finished, own_alarm), &controls);
        Ok(Sampler {
            requests,
            alarm,
            batches,
            thread: std::thread::Builder::new().name("sampler".into()).spawn(work)?,
        })
    }

    /// Samples a process and those that it starts, until they end.
    pub fn watch(&self, process: ProcessKey, allowance_bytes: u64) {
        let _ = self.requests.send((process, allowance_bytes));
        let _ = (&self.alarm).write(&[0]);
    }

    /// Writes what has been sampled. A batch that cannot be written is dropped, and shows as lost.
    pub fn save(&self, journal: &mut Writer) {
        self.batches.try_iter().for_each(|(frame, payload)| drop(journal.append(&frame, &payload)));
    }

    /// Stops, and writes the rest. Returns false if the sampler had failed.
    pub fn finish(self, journal: &mut Writer) -> bool {
        drop((self.requests, self.alarm));
        self.batches.iter().for_each(|(frame, payload)| drop(journal.append(&frame, &payload)));
        self.thread.join().is_ok()
    }
}

fn run(requests: &Receiver<(ProcessKey, u64)>, mut node: Node, controls: &Arc<Controls>) {
    alarm::ask_for_short_slices();
    let (mut processes, mut ticked) = (BTreeMap::<u32, Process>::new(), Instant::now());
    let mut rest = None::<std::time::Duration>;
    loop {
        let sampled = node.alarm.sleep(rest.map(|rest| rest.saturating_sub(ticked.elapsed())));
        for &(pid, thread) in &sampled {
            processes.get_mut(&pid).into_iter().for_each(|process| process.drain(thread, &mut node));
        }
        let first = requests.try_recv();
        // A tick that is nearly due costs less now than with a waking of its own.
        let is_due =
            rest.is_some_and(|rest| ticked.elapsed() >= if sampled.is_empty() { rest } else { rest * 3 / 4 });
        if first == Err(TryRecvError::Empty) && !is_due {
            continue;
        }
        for (key, allowance_bytes) in first.into_iter().chain(requests.try_iter()) {
            add_rank(&mut processes, key, Budget::new(allowance_bytes, controls.clone()), &mut node);
        }
        let is_last = first == Err(TryRecvError::Disconnected);
        node.process_count = processes.len();
        let mut children = Vec::new();
        processes.retain(|_, process| process.tick(&mut node, &mut children, is_last));
        if is_last {
            return;
        }
        for (parent, pid) in children {
            if let Some(parent) = processes.get(&parent).filter(|_| !processes.contains_key(&pid)) {
                let child = parent.child(ProcessKey { created_ns: now_ns(), pid });
                processes.insert(pid, child);
            }
        }
        (rest, ticked) = (processes.values().map(|process| process.rate.rest()).min(), Instant::now());
    }
}

/// `key` is as the rank gave it.
fn add_rank(processes: &mut BTreeMap<u32, Process>, key: ProcessKey, budget: Budget, node: &mut Node) {
    let found = container::pid_of_owner(key);
    let pid = found.unwrap_or(key.pid);
    match processes.get_mut(&pid) {
        Some(known) if found.is_none() || !known.was_refused() => {
            known.budget = budget;
            return;
        }
        // It has become another program since, which gets another try.
        Some(known) => known.stop(node),
        None if found.is_none() => return Process::new(key, Vec::new(), budget).give_up(node),
        None => {}
    }
    processes.insert(pid, Process::new(ProcessKey { pid, ..key }, Vec::new(), budget));
}
