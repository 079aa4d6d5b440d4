//! One thread that is being sampled.

use rankscope_spool::clock::now_ns;
use rankscope_trace::cpu::{CpuSet, ThreadPlacement};
use rankscope_trace::{StackId, State};

use super::address_space::{AddressSpace, Moment};
use super::locked_memory::SMALLEST_RING;
use super::node::Node;
use super::perf::{Event, Record, Refusal, Shape};
use super::python::PythonThread;
use super::thread_time::{RunState, ThreadTime};
use super::{blocked, container, procfs, registers};

const FIRST_STACK_BYTES: usize = 16 << 10;
/// A record holds less than 64 KiB.
const MOST_STACK_BYTES: usize = 62 << 10;
const MAIN_RING_BYTES: usize = 512 << 10;
/// A ring that holds so many samples is less than half full after the longest rest.
const ROOMY_SAMPLES: usize = 28;
/// So that the main thread's sleeps can be set against other clocks than its own events.
const MAIN_PIECE_NS: u64 = 10_000_000;
/// Python frames that are read after the thread has run on for longer than this are not taken for the sample's.
const FRESH_NS: u64 = 1_000_000;

pub struct Thread {
    pid: u32,
    id: u32,
    event: Option<Event>,
    python: PythonThread,
    pub time: ThreadTime,
    pub has_ended: bool,
    /// It was refused a ring, or had to give its own up.
    pub lacks_memory: bool,
    is_crowded: bool,
    /// Rises with each stack that was deeper than its copy, and falls with each that was not.
    cut_short: u32,
    looked_ns: u64,
    placement: ThreadPlacement,
    /// How long it has had each mask. Libraries bind a thread to every CPU in turn while they start.
    masks: Vec<(CpuSet, u64)>,
    placed_ns: u64,
}

/// What a thread's records say about its process.
#[derive(Default)]
pub struct News {
    pub has_new_threads: bool,
    pub children: Vec<u32>,
    pub samples: u64,
    /// A main thread was caught in a new sleep, or a ring that is in use would not last a long rest.
    pub needs_watching: bool,
}

impl Thread {
    pub fn new(pid: u32, id: u32, state: char) -> Thread {
        // Its samples must go by the same number as the calls that it records itself.
        let (now_ns, own_id) = (now_ns(), container::own_id(pid, id).unwrap_or(id));
        let longest_ns = if id == pid { MAIN_PIECE_NS } else { u64::MAX };
        Thread {
            pid,
            id,
            event: None,
            python: PythonThread::default(),
            time: ThreadTime::new(own_id, run_state_of(state), now_ns, longest_ns),
            has_ended: false,
            lacks_memory: false,
            is_crowded: false,
            cut_short: 0,
            looked_ns: 0,
            placement: ThreadPlacement { thread: own_id, ..ThreadPlacement::default() },
            masks: Vec::new(),
            placed_ns: now_ns,
        }
    }

    pub fn is_sampled(&self) -> bool {
        self.event.is_some()
    }

    pub fn is_running(&self) -> bool {
        self.run_state() == Some(RunState::OnCpu)
    }

    pub fn runs_python(&self) -> bool {
        self.python.runs_python
    }

    /// Its CPU time at the last survey.
    pub fn running_ns(&self) -> i64 {
        self.placement.running_ns.unwrap_or(0)
    }

    pub fn has_unread_records(&self) -> bool {
        self.event.as_ref().is_some_and(|event| event.unread_bytes() > 0)
    }

    pub fn attach(&mut self, period_ns: u64, node: &mut Node) -> Result<(), Refusal> {
        let is_main = self.id == self.pid;
        let ring_bytes = node.memory.affordable(if is_main { MAIN_RING_BYTES } else { SMALLEST_RING });
        let shape = Shape { period_ns, stack_bytes: FIRST_STACK_BYTES, ring_bytes, is_urgent: false };
        let has_turn = is_main || !node.is_starving();
        let opened = if has_turn { node.memory.open(self.id, shape) } else { Err(Refusal::NoMemory) };
        self.lacks_memory = matches!(opened, Err(Refusal::NoMemory));
        if is_main && self.lacks_memory {
            node.starve(self.id)
        } else {
            node.stop_starving(self.id)
        }
        let event = opened?;
        // Opening a node's first event can take a long time, of which nothing is known.
        self.time.lose(now_ns(), self.run_state());
        self.time.lost_ns = 0;
        self.time.restart(period_ns, event.sees_kernel);
        self.event = Some(event);
        Ok(())
    }

    pub fn detach(&mut self, node: &mut Node) {
        self.event.take().into_iter().for_each(|event| node.memory.close(event));
    }

    /// Accounts for its time until now, and gives back its ring.
    pub fn drain_and_detach(&mut self, space: &mut AddressSpace, node: &mut Node, news: &mut News) {
        let complete_ns = self.drain(space, node, news);
        if !self.has_ended {
            self.time.advance(complete_ns);
        }
        self.detach(node);
    }

    /// Reads the new records, and returns the time up to which they are complete.
    pub fn drain(&mut self, space: &mut AddressSpace, node: &mut Node, news: &mut News) -> u64 {
        let began_ns = now_ns();
        let Some(event) = &self.event else { return began_ns };
        let (unread_bytes, shape) = (event.unread_bytes(), event.shape);
        // Before anything else, since the thread runs on.
        let raw_ns = began_ns.wrapping_add_signed(-node.clock_offset_ns);
        let latest =
            self.python.runs_python.then(|| event.latest_sample(&mut node.scratch, raw_ns)).flatten();
        if latest.is_some() {
            space.read_python((self.placement.thread, &mut self.python), &mut node.unwinding);
        }
        event.read(&mut node.scratch, |time_ns, record| {
            let moment = latest.filter(|&(latest_ns, _)| time_ns <= latest_ns).map(|(latest_ns, ran_ns)| {
                if time_ns == latest_ns && ran_ns <= FRESH_NS { Moment::Running } else { Moment::Earlier }
            });
            let time_ns = time_ns.wrapping_add_signed(node.clock_offset_ns);
            match record {
                Record::Map(mapping) => space.map(mapping),
                Record::Exec => {
                    space.exec();
                    self.python = PythonThread::default();
                }
                Record::Fork { pid } if pid == self.pid => news.has_new_threads = true,
                Record::Fork { pid } => news.children.push(pid),
                Record::Exit => {
                    self.time.advance(time_ns);
                    self.has_ended = true;
                }
                Record::Lost => self.time.lose(time_ns, None),
                Record::SwitchIn => self.time.switch(time_ns, RunState::OnCpu),
                Record::SwitchOut { preempted: true } => self.time.switch(time_ns, RunState::Preempted),
                Record::SwitchOut { preempted: false } => self.time.switch(time_ns, RunState::Blocked),
                Record::Sample { in_kernel, registers, stack } => {
                    news.samples += 1;
                    let mut is_cut_short = false;
                    let unwound = registers::from_sample(registers).map(|(pc, registers)| {
                        let sp = registers.sp();
                        let mut read = |address: u64| {
                            let word = stack.get(address.checked_sub(sp).ok_or(())? as usize / 8);
                            is_cut_short |= word.is_none() && address - sp < MOST_STACK_BYTES as u64;
                            word.copied().ok_or(())
                        };
                        let python = Some((&mut self.python, moment.unwrap_or(Moment::Unread)));
                        space.unwind(pc, registers, &mut read, python, &mut node.unwinding)
                    });
                    let is_cut_short = is_cut_short && stack.len() * 8 == shape.stack_bytes;
                    self.cut_short =
                        if is_cut_short { self.cut_short + 8 } else { self.cut_short.saturating_sub(1) };
                    let state = if in_kernel { State::Kernel } else { State::Running };
                    self.time.sample(time_ns, state, unwound.unwrap_or_default());
                }
            }
        });
        self.is_crowded |= unread_bytes > shape.ring_bytes / 2;
        let is_small = shape.ring_bytes < ROOMY_SAMPLES * shape.stack_bytes;
        news.needs_watching |= self.is_crowded || is_small && unread_bytes > shape.stack_bytes;
        // The kernel owns up to a loss only with its next record, and a sleeping thread has none.
        if unread_bytes + shape.stack_bytes + 256 > shape.ring_bytes && !self.has_ended {
            self.time.lose(began_ns, self.run_state());
        }
        began_ns
    }

    /// Replaces the event if it needs another period, a larger ring or a deeper copy of the stack.
    pub fn reshape(&mut self, period_ns: u64, space: &mut AddressSpace, node: &mut Node, news: &mut News) {
        let Some(old) = self.event.as_ref().map(|event| event.shape).filter(|_| !self.has_ended) else {
            return;
        };
        let mut shape = Shape { period_ns, is_urgent: self.python.runs_python, ..old };
        let is_shallow = self.cut_short >= 24 && old.stack_bytes < MOST_STACK_BYTES;
        if std::mem::take(&mut self.is_crowded) || is_shallow {
            shape.ring_bytes = node.memory.affordable(4 * old.ring_bytes).max(old.ring_bytes);
        }
        if is_shallow {
            shape.stack_bytes =
                (2 * old.stack_bytes).min(MOST_STACK_BYTES).min(shape.ring_bytes / 8).max(old.stack_bytes);
            self.cut_short = 0;
        }
        if shape == old {
            return;
        }
        let Ok(new) = node.memory.open(self.id, shape) else { return };
        self.drain_and_detach(space, node, news);
        new.file.iter().for_each(|file| node.alarm.watch(file, self.pid, self.id));
        self.time.restart(period_ns, new.sees_kernel);
        self.event = Some(new);
    }

    /// Finds out where the thread is blocked, if it is and that has not been done too lately.
    pub fn look(&mut self, spacing_ns: u64, space: &mut AddressSpace, node: &mut Node, news: &mut News) {
        let now_ns = now_ns();
        let Some(event) = &self.event else { return };
        let spacing_ns = match self.id == self.pid {
            true => spacing_ns,
            false => (10 * spacing_ns).max(5 * event.shape.period_ns),
        };
        if self.time.wants_look() && !self.has_ended && now_ns - self.looked_ns >= spacing_ns {
            self.looked_ns = now_ns;
            let found = blocked::look(
                self.pid,
                self.id,
                (self.placement.thread, &mut self.python),
                space,
                &mut node.unwinding,
            );
            self.time.prefers_seen = self.python.runs_python;
            news.needs_watching |= self.id == self.pid && found.is_some();
            // A new record means that it has moved meanwhile.
            if let Some((reason, stack)) = found.filter(|_| event.unread_bytes() == 0) {
                self.time.looked(reason, stack);
            }
        }
    }

    /// Without an event nothing can be timed, but a blocked thread's stack still shows where a job hangs.
    pub fn glance(&mut self, space: &mut AddressSpace, node: &mut Node) {
        let (state, stack) = blocked::look(
            self.pid,
            self.id,
            (self.placement.thread, &mut self.python),
            space,
            &mut node.unwinding,
        )
        .unwrap_or((State::Running, StackId(0)));
        self.time.samples.push(now_ns(), 0, state, stack);
    }

    /// Reads the thread's mask and the scheduler's counts.
    pub fn survey(&mut self, name: String) {
        let (now_ns, Some(cpus)) = (now_ns(), procfs::allowed_cpus(self.pid, self.id)) else { return };
        let held_ns = now_ns - std::mem::replace(&mut self.placed_ns, now_ns);
        match self.masks.iter_mut().find(|(mask, _)| *mask == cpus) {
            Some((_, total_ns)) => *total_ns += held_ns,
            None => self.masks.push((cpus, held_ns)),
        }
        self.placement.name = name;
        if let [running_ns, runnable_ns, ..] = procfs::numbers(self.pid, self.id, "schedstat")[..] {
            (self.placement.running_ns, self.placement.runnable_ns) = (Some(running_ns), Some(runnable_ns));
        }
    }

    pub fn placement(&self) -> Option<ThreadPlacement> {
        let (cpus, _) = self.masks.iter().max_by_key(|(_, held_ns)| held_ns)?;
        Some(ThreadPlacement { cpus: cpus.clone(), ..self.placement.clone() })
    }

    fn run_state(&self) -> Option<RunState> {
        procfs::name_and_state(self.pid, self.id).map(|(_, state)| run_state_of(state))
    }
}

fn run_state_of(state: char) -> RunState {
    if state == 'R' { RunState::OnCpu } else { RunState::Blocked }
}
