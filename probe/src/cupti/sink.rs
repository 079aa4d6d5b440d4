//! Puts decoded records in the ring.

use std::collections::{HashMap, HashSet};

use rankscope_spool::gpu::{Activity, Held, Record, Task};
use rankscope_spool::{Definition, Producer, clock};

use super::buffers::Loan;
use super::communicating_kernel::CommunicatingKernel;
use super::decode::{Decoded, MAX_NAME_BYTES};
use crate::recorder::Recorder;

/// After a save that freed nothing, as on a full disk, records are dropped for this long.
const RETRY_NS: u64 = 200_000_000;

/// The one producer of the GPU's ring.
pub struct Sink {
    recorder: &'static Recorder,
    ring: Producer<'static>,
    /// By content, since the address of an unloaded kernel's name may be used again.
    names: HashMap<Box<[u8]>, u32>,
    /// In light mode, the numbers of those that are kernels which communicate.
    communicating: HashSet<u32>,
    words: Vec<u64>,
    next_save_ns: u64,
    /// When work last ended on each GPU.
    finished_ns: HashMap<u32, u64>,
    /// The latest end of any that came in a buffer which CUPTI handed back.
    pub delivered_ns: u64,
    /// When the youngest buffer that brought any was lent.
    pub delivered_loan_ns: u64,
    /// The loans whose records have been written from a copy.
    copied: HashSet<u32>,
    /// When work was given up as running, unless anything has ended since.
    given_up_ns: Option<u64>,
}

impl Sink {
    pub fn new(recorder: &'static Recorder, ring: Producer<'static>) -> Sink {
        Sink {
            recorder,
            ring,
            names: Default::default(),
            communicating: Default::default(),
            words: Vec::new(),
            next_save_ns: 0,
            finished_ns: HashMap::new(),
            delivered_ns: 0,
            delivered_loan_ns: 0,
            copied: HashSet::new(),
            given_up_ns: None,
        }
    }

    /// The number of a name, which is defined on its first use.
    pub fn number(&mut self, name: &[u8]) -> u32 {
        let name = &name[..name.len().min(MAX_NAME_BYTES)];
        self.names.get(name).copied().unwrap_or_else(|| {
            let id = self.names.len() as u32 + 1;
            let text = String::from_utf8_lossy(name).into_owned();
            if self.recorder.is_gpu_light && CommunicatingKernel::of(&text).is_some() {
                self.communicating.insert(id);
            }
            self.recorder.define(&Definition::Text { id, text });
            self.names.insert(name.into(), id);
            id
        })
    }

    /// Light mode also gets the kernels that other threads launch beside NCCL's, and at times all of them.
    pub fn keeps(&self, decoded: &Decoded) -> bool {
        match decoded {
            Decoded::Timed(Record { activity: Activity::Work(work), start_ns, .. })
                if self.recorder.is_gpu_light =>
            {
                matches!(work.task, Task::Kernel { name, .. } if self.communicating.contains(&name))
                    || super::on_demand::covers(*start_ns)
            }
            _ => true,
        }
    }

    /// Gives back what has no usable times. CUPTI gives zeros for work that a forced flush found
    /// running, and when the GPU had no memory for timing it.
    pub fn add(&mut self, decoded: Decoded, loan: Loan) -> Option<Activity> {
        match decoded {
            _ if !self.keeps(&decoded) => {}
            Decoded::Device(device) => self.recorder.define(&Definition::Gpu(device)),
            Decoded::Link(link) => self.push(Record::at(loan.since_ns, Activity::Link(link)), 1),
            Decoded::Timed(record) if record.has_times() => {
                self.note_end(&record);
                if matches!(record.activity, Activity::Work(_)) {
                    self.delivered_ns = record.end_ns.max(self.delivered_ns);
                    self.delivered_loan_ns = loan.since_ns.max(self.delivered_loan_ns);
                }
                self.push(record, 1);
            }
            Decoded::Timed(record) => return Some(record.activity),
        }
        None
    }

    pub fn note_end(&mut self, record: &Record) {
        self.given_up_ns.take_if(|given_up_ns| record.end_ns > *given_up_ns);
        if let Activity::Work(work) = record.activity {
            let finished_ns = self.finished_ns.entry(work.device).or_default();
            *finished_ns = record.end_ns.max(*finished_ns);
        }
    }

    /// When work last ended on a GPU, or zero.
    pub fn finished_ns(&self, device: u32) -> u64 {
        self.finished_ns.get(&device).copied().unwrap_or(0)
    }

    /// Whether a forced flush found work running, and nothing has ended since.
    pub fn is_still_stuck(&self) -> bool {
        self.given_up_ns.is_some()
    }

    /// Records something that a forced flush found not to have ended.
    pub fn add_running(&mut self, activity: Activity, loan: Loan) {
        let end_ns = clock::now_ns();
        match activity {
            Activity::Work(work) => {
                self.given_up_ns = Some(end_ns);
                self.push(Record { start_ns: loan.since_ns, end_ns, activity: Activity::Running(work) }, 1);
            }
            _ => self.count_lost(None, 1),
        }
    }

    /// Records what a copy of a buffer holds at a place.
    pub fn add_copy(&mut self, loan: Loan, index: u32, record: Record) {
        self.copied.insert(loan.number);
        Held::Copy { buffer: loan.number, index, record }.write(clock::now_ns(), &mut self.words);
        self.push_words(1);
    }

    /// The buffer has come back, so that copies of its records count no more.
    pub fn withdraw_copy(&mut self, loan: Loan) {
        if self.copied.remove(&loan.number) {
            Held::Returned { buffer: loan.number }.write(clock::now_ns(), &mut self.words);
            self.push_words(1);
        }
    }

    /// Records that `count` events were lost between `since_ns` and now, or else just now.
    pub fn count_lost(&mut self, since_ns: Option<u64>, count: u64) {
        if count > 0 {
            let end_ns = clock::now_ns();
            let start_ns = since_ns.unwrap_or(end_ns);
            self.push(Record { start_ns, end_ns, activity: Activity::Lost(count) }, count);
        }
    }

    fn push(&mut self, record: Record, events: u64) {
        record.write(&mut self.words);
        self.push_words(events);
    }

    /// Records come in bursts that can exceed the ring. No call of the application waits for this
    /// thread, so it can afford to make room.
    fn push_words(&mut self, events: u64) {
        if self.ring.try_push(&self.words) {
            return;
        }
        let may_save = clock::now_ns() >= self.next_save_ns;
        if may_save {
            self.recorder.save();
        }
        if !self.ring.push_or_count(&self.words, events) && may_save {
            self.next_save_ns = clock::now_ns() + RETRY_NS;
        }
    }
}
