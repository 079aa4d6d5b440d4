//! One process that is being sampled: a rank, or something that a rank started.

use std::collections::BTreeMap;

use rankscope_spool::clock::now_ns;
use rankscope_spool::journal::{Content, Frame};
use rankscope_spool::{FLUSH_PERIOD_NS, ProcessKey};
use rankscope_trace::agent_frames::Batch;
use rankscope_trace::cpu::{CpuSet, Placement, ThreadPlacement};

use super::address_space::AddressSpace;
use super::budget::Budget;
use super::extras::Extras;
use super::node::Node;
use super::perf::Refusal;
use super::rate::SamplingRate;
use super::thread::{News, Thread};
use super::{container, procfs};

/// Threads and masks are surveyed at first this often, and in the end that often.
const SURVEY_NS: (u64, u64) = (20_000_000, 2_000_000_000);
/// A child is sampled once it has lived this long, which most commands of a script do not.
const CHILD_AGE_NS: u64 = 15_000_000;
/// Of threads that have ended, the placement of only so many is kept.
const MOST_ENDED: usize = 512;
/// The probe's own threads have names that begin with this.
const OWN_THREADS: &str = "rankscope";
const NO_MEMORY: &str = "some threads were not sampled, or not all the time, for want of locked memory. Raise \
                         `ulimit -l` or kernel.perf_event_mlock_kb";

pub struct Process {
    key: ProcessKey,
    ancestors: Vec<u32>,
    /// Its parent's, until it turns out to be a rank of its own.
    pub budget: Budget,
    space: AddressSpace,
    threads: BTreeMap<u32, Thread>,
    extras: Extras,
    ended: Vec<ThreadPlacement>,
    /// Each with the time at which it was first seen.
    children: BTreeMap<u32, u64>,
    batch: Batch,
    pub rate: SamplingRate,
    sequence: u64,
    next_survey_ns: u64,
    next_placement_ns: u64,
    /// What was found between two ticks.
    news: News,
    is_forbidden: bool,
    has_stopped: bool,
}

impl Process {
    pub fn new(key: ProcessKey, ancestors: Vec<u32>, budget: Budget) -> Process {
        Process {
            key,
            ancestors,
            budget,
            space: AddressSpace::new(key.pid),
            threads: BTreeMap::new(),
            extras: Extras::default(),
            ended: Vec::new(),
            children: BTreeMap::new(),
            batch: Batch { since_ns: key.created_ns, inside: container::inside(key.pid), ..Batch::default() },
            rate: SamplingRate::new(now_ns()),
            sequence: 0,
            next_survey_ns: 0,
            next_placement_ns: 0,
            news: News::default(),
            is_forbidden: false,
            has_stopped: false,
        }
    }

    /// Tells the journal why a rank that cannot be found has no samples.
    pub fn give_up(mut self, node: &mut Node) {
        let failure = Some("the process ended or replaced itself at once, or the agent cannot see it".into());
        self.batch = Batch { since_ns: self.key.created_ns, failure, ..Batch::default() };
        self.flush(node, true);
    }

    pub fn child(&self, key: ProcessKey) -> Process {
        let ancestors = std::iter::once(self.key.pid).chain(self.ancestors.iter().copied()).take(16);
        Process::new(key, ancestors.collect(), self.budget.clone())
    }

    /// Whether the kernel would not let it be sampled, as while a container's setuid starter ran in it.
    pub fn was_refused(&self) -> bool {
        let is_refused = |main: &Thread| !main.is_sampled() && !main.lacks_memory;
        !self.has_stopped && self.threads.get(&self.key.pid).is_some_and(is_refused)
    }

    /// Writes its last batch, and gives back its threads' rings.
    pub fn stop(&mut self, node: &mut Node) {
        self.flush(node, true);
        self.extras.close(node);
        self.threads.values_mut().for_each(|thread| thread.detach(node));
    }

    /// Reads one thread's new samples, between two ticks.
    pub fn drain(&mut self, thread: u32, node: &mut Node) {
        self.threads.get_mut(&thread).map(|thread| thread.drain(&mut self.space, node, &mut self.news));
    }

    /// Does what is due, and adds the process's new children to `found`. Returns whether there is more to come.
    pub fn tick(&mut self, node: &mut Node, found: &mut Vec<(u32, u32)>, is_last: bool) -> bool {
        let (now_ns, slowdown) = (now_ns(), self.budget.slowdown());
        // Many programs link an interpreter that they never run, as LAMMPS does.
        self.rate.is_python = self.space.find_python(&mut node.unwinding)
            && (self.rate.is_python || self.threads.values().any(Thread::runs_python));
        let period_ns = self.rate.period_ns() * slowdown.unwrap_or(1);
        let is_due =
            is_last || now_ns - self.batch.since_ns >= FLUSH_PERIOD_NS * slowdown.unwrap_or(1).min(8);
        // Looking costs the agent more than a sample does, so on a full node each process has to wait longer.
        let spacing_ns = 5_000_000 * node.process_count.div_ceil(4) as u64;

        let mut news = std::mem::take(&mut self.news);
        for thread in self.threads.values_mut() {
            let complete_ns = thread.drain(&mut self.space, node, &mut news);
            thread.look(spacing_ns, &mut self.space, node, &mut news);
            if is_due && thread.is_sampled() && !thread.has_ended {
                thread.time.advance(complete_ns);
            }
            thread.reshape(period_ns, &mut self.space, node, &mut news);
        }
        self.extras.drain(&mut self.batch, &mut self.space, node);
        if node.owed_rings > 0 {
            self.give_up_a_ring(node, &mut news);
        }
        self.rate.observe(now_ns, &news);
        if now_ns >= self.next_survey_ns {
            self.next_survey_ns =
                now_ns + ((now_ns - self.key.created_ns) / 4).clamp(SURVEY_NS.0, SURVEY_NS.1);
            self.survey(&mut news);
        }
        if news.has_new_threads && !is_last {
            self.attach_new_threads(period_ns, node);
        }
        self.retire_threads(node);
        // The kernel ends the events at an exec from another thread than the main one, or of a setuid program.
        if self.threads.is_empty() && !self.ended.is_empty() && !is_last {
            self.attach_new_threads(period_ns, node);
        }
        news.children.into_iter().for_each(|pid| _ = self.children.entry(pid).or_insert(now_ns));
        self.children.retain(|&pid, &mut seen_ns| {
            let is_young = now_ns - seen_ns < CHILD_AGE_NS;
            found.extend((!is_young).then_some((self.key.pid, pid)));
            is_young
        });

        if slowdown.is_none() && !std::mem::replace(&mut self.has_stopped, true) {
            self.batch.notes.push("sampling stopped early, because profile.size_budget was spent".into());
            self.stop(node);
        }
        let has_ended = self.threads.is_empty();
        if self.has_stopped || !self.threads.contains_key(&self.key.pid) {
            node.stop_starving(self.key.pid);
        }
        let was_missed = has_ended && self.ended.is_empty() && !self.ancestors.is_empty();
        if !self.has_stopped && !was_missed && (is_due || has_ended) {
            if let Some(main) = self.threads.get_mut(&self.key.pid).filter(|_| self.is_forbidden) {
                main.glance(&mut self.space, node);
            }
            self.flush(node, is_last || has_ended);
        }
        if has_ended {
            self.extras.close(node);
        }
        !has_ended
    }

    /// Finds what no record has told of.
    fn survey(&mut self, news: &mut News) {
        let pid = self.key.pid;
        news.has_new_threads = true;
        self.extras.survey(&self.space);
        for (&id, thread) in &mut self.threads {
            match procfs::name_and_state(pid, id) {
                Some((name, _)) if !is_probes(pid, &name) => thread.survey(name),
                // Its last records may have come since it was drained.
                None if thread.has_unread_records() => {}
                _ => thread.has_ended = true,
            }
            news.children.extend(procfs::numbers(pid, id, "children").into_iter().map(|child| child as u32));
        }
    }

    fn attach_new_threads(&mut self, period_ns: u64, node: &mut Node) {
        let (pid, was_empty) = (self.key.pid, self.threads.is_empty());
        let is_first = was_empty && self.ended.is_empty();
        self.retry_threads(period_ns, node);
        for id in procfs::threads(pid) {
            let found = (!self.threads.contains_key(&id)).then(|| procfs::name_and_state(pid, id)).flatten();
            let Some((name, state)) = found.filter(|(name, _)| !is_probes(pid, name)) else {
                continue;
            };
            let mut thread = Thread::new(pid, id, state);
            let wanted = !self.is_forbidden && !self.has_stopped;
            match wanted.then(|| thread.attach(period_ns, node)) {
                None | Some(Ok(())) => {}
                Some(Err(Refusal::Gone)) => continue,
                Some(Err(Refusal::NoMemory)) => self.note(NO_MEMORY),
                Some(Err(Refusal::Forbidden(why))) if is_first && id == pid => {
                    (self.is_forbidden, self.batch.failure) = (true, Some(why));
                }
                // A thread that is on its way out is refused too.
                Some(Err(Refusal::Forbidden(_))) => {}
            }
            thread.survey(name);
            self.threads.insert(id, thread);
        }
        if was_empty {
            self.space.read_maps();
        }
        if is_first && !self.is_forbidden {
            self.extras = Extras::open(pid, &self.space, node);
        }
    }

    /// Tries again for those that have no ring: the main thread, and any other that is at work.
    fn retry_threads(&mut self, period_ns: u64, node: &mut Node) {
        let (pid, has_stopped) = (self.key.pid, self.has_stopped);
        for (&id, thread) in self.threads.iter_mut().filter(|(_, it)| it.lacks_memory && !has_stopped) {
            let is_due = !thread.has_ended && (id == pid || thread.is_running());
            if is_due && thread.attach(period_ns, node).is_ok() {
                self.space.read_maps();
            }
        }
    }

    /// Takes the ring of the sleeping thread that has run least, if there is one.
    fn give_up_a_ring(&mut self, node: &mut Node, news: &mut News) {
        let others = self.threads.iter_mut().filter(|(id, _)| **id != self.key.pid).map(|(_, it)| it);
        let idle = others.filter(|it| it.is_sampled() && !it.has_ended && it.time.is_blocked());
        let Some(thread) = idle.min_by_key(|it| it.running_ns()) else { return };
        thread.drain_and_detach(&mut self.space, node, news);
        thread.lacks_memory = true;
        node.owed_rings -= 1;
        self.note(NO_MEMORY);
    }

    fn note(&mut self, text: &str) {
        if !self.batch.notes.iter().any(|note| note == text) {
            self.batch.notes.push(text.into());
        }
    }

    fn retire_threads(&mut self, node: &mut Node) {
        for thread in self.threads.values_mut().filter(|thread| thread.has_ended) {
            thread.detach(node);
            self.batch.threads.extend(thread.time.samples.take());
            self.batch.lost_ns += thread.time.lost_ns;
            self.ended.extend(thread.placement());
        }
        self.threads.retain(|_, thread| !thread.has_ended);
        if self.ended.len() > MOST_ENDED {
            self.ended.sort_by_key(|thread| std::cmp::Reverse(thread.running_ns));
            self.ended.truncate(MOST_ENDED / 2);
        }
    }

    fn flush(&mut self, node: &mut Node, is_last: bool) {
        let time_ns = now_ns();
        let mut batch = std::mem::replace(&mut self.batch, Batch { since_ns: time_ns, ..Batch::default() });
        (batch.codes, batch.stacks) = (self.space.codes.take(), self.space.stacks.take());
        batch.notes.extend(self.space.python_failure.take());
        batch.ancestors.clone_from(&self.ancestors);
        for thread in self.threads.values_mut() {
            batch.threads.extend(thread.time.samples.take());
            batch.lost_ns += std::mem::take(&mut thread.time.lost_ns);
        }
        if is_last || time_ns >= self.next_placement_ns {
            self.next_placement_ns = time_ns + (time_ns - self.key.created_ns) / 2;
            batch.placement = self.placement(node);
        }
        self.sequence += 1;
        let exited_ns = if is_last { time_ns } else { 0 };
        let frame =
            Frame { sequence: self.sequence, exited_ns, ..Frame::new(Content::Samples, self.key, time_ns) };
        let payload = serde_json::to_vec(&batch).unwrap_or_default();
        // About what compression leaves, and a frame's header.
        self.budget.spend(payload.len() as u64 / 2 + 100);
        let _ = node.batches.send((frame, payload));
    }

    fn placement(&self, node: &Node) -> Option<Placement> {
        let mut threads: Vec<_> =
            self.threads.values().filter_map(Thread::placement).chain(self.ended.iter().cloned()).collect();
        threads.sort_by_key(|thread| thread.thread);
        let cpus: CpuSet = threads.iter().flat_map(|thread| thread.cpus.0.iter().copied()).collect();
        let is_used = |(_, own): &&(u32, CpuSet)| own.0.iter().any(|cpu| cpus.0.binary_search(cpu).is_ok());
        let numa_nodes = node.numa_nodes.iter().filter(is_used).map(|(number, _)| *number).collect();
        (!threads.is_empty()).then_some(Placement { cpus, numa_nodes, node_cpus: node.cpus as u32, threads })
    }
}

/// A thread has its program's name unless it is given another, and a program may have any.
fn is_probes(pid: u32, name: &str) -> bool {
    name.starts_with(OWN_THREADS)
        && procfs::name_and_state(pid, pid).is_none_or(|(program, _)| program != name)
}
