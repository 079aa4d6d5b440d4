//! Puts decoded records in the ring.

use std::collections::HashMap;

use rankscope_spool::gpu::{Activity, Record};
use rankscope_spool::{Definition, Producer, clock};

use super::decode::Decoded;
use crate::recorder::Recorder;

/// A longer name is cut, so that its definition always fits in the ring for definitions.
const MAX_NAME_BYTES: usize = 64 << 10;
/// After a save that freed nothing, as on a full disk, records are dropped for this long.
const RETRY_NS: u64 = 200_000_000;

/// The one producer of the GPU's ring.
pub struct Sink {
    recorder: &'static Recorder,
    ring: Producer<'static>,
    /// By content, since the address of an unloaded kernel's name may be used again.
    names: HashMap<Box<[u8]>, u32>,
    words: Vec<u64>,
    next_save_ns: u64,
    /// When work was last found running, unless anything has ended since.
    pub stalled_ns: Option<u64>,
}

impl Sink {
    pub fn new(recorder: &'static Recorder, ring: Producer<'static>) -> Sink {
        Sink { recorder, ring, names: HashMap::new(), words: Vec::new(), next_save_ns: 0, stalled_ns: None }
    }

    /// The number of a name, which is defined on its first use.
    pub fn number(&mut self, name: &[u8]) -> u32 {
        let name = &name[..name.len().min(MAX_NAME_BYTES)];
        self.names.get(name).copied().unwrap_or_else(|| {
            let id = self.names.len() as u32 + 1;
            self.recorder.define(&Definition::Text { id, text: String::from_utf8_lossy(name).into_owned() });
            self.names.insert(name.into(), id);
            id
        })
    }

    /// Gives back what has no usable times. CUPTI gives zeros for work that a forced flush found
    /// running, and when the GPU had no memory for timing it.
    pub fn add(&mut self, decoded: Decoded) -> Option<Activity> {
        match decoded {
            Decoded::Device(device) => self.recorder.define(&Definition::Gpu(device)),
            Decoded::Timed(record) if (1..=record.end_ns).contains(&record.start_ns) => {
                self.stalled_ns.take_if(|stalled_ns| record.end_ns > *stalled_ns);
                self.push(record, 1);
            }
            Decoded::Timed(record) => return Some(record.activity),
        }
        None
    }

    /// Records something that began after `since_ns`, and has not ended.
    pub fn add_running(&mut self, activity: Activity, since_ns: u64) {
        let end_ns = clock::now_ns();
        match activity {
            Activity::Work(work) => {
                self.stalled_ns = Some(end_ns);
                self.push(Record { start_ns: since_ns, end_ns, activity: Activity::Running(work) }, 1);
            }
            _ => self.count_lost(None, 1),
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

    /// Records come in bursts that can exceed the ring. No call of the application waits for this
    /// thread, so it can afford to make room.
    fn push(&mut self, record: Record, events: u64) {
        record.write(&mut self.words);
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
