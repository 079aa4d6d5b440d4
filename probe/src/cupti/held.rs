//! Looks into the buffers that CUPTI holds back because some work in them has not ended.
//!
//! Forcing them out would give up the times of that work, which is mostly just long or queued. So their
//! records are read from a copy. They go to the journal as stand-ins, which count only if the buffer
//! itself never follows.

use std::collections::HashMap;

use rankscope_spool::clock;
use rankscope_spool::gpu::{Activity, Record};

use super::Tracer;
use super::buffers::Loan;
use super::decode::{Decoded, Fields};
use super::sink::Sink;
use crate::lock;

/// A buffer is looked into once it is this old, which is half of the time after which the analysis calls a
/// rank stuck. Its records are written unless its GPU is getting on and other buffers keep coming: the
/// journal of a job whose host runs far ahead would otherwise have every record twice.
const PATIENCE_NS: u64 = 1_000_000_000;
/// They are also written once a buffer that was lent this much later has come back, as beside a kernel that runs
/// for the whole job. Collectives match by their order, so none may be missing from the middle. Within one
/// flush's time, threads' buffers overtake each other all the while.
const OVERTAKEN_NS: u64 = 250_000_000;
/// A flush closes five buffers a second for each thread. The oldest say what is stuck.
const MOST_LOOKED_INTO: usize = 64;

#[derive(Default)]
pub struct Held {
    /// What the last look into each buffer found, by the loan's number.
    looks: HashMap<u32, Look>,
    has_warned: bool,
}

#[derive(Default)]
struct Look {
    bytes: Vec<u8>,
    /// A sandbox may forbid the system call.
    is_unreadable: bool,
    /// The GPUs on which it has work without times.
    devices: Vec<u32>,
    records: Vec<Option<Record>>,
    written: Vec<Option<Record>>,
}

impl Held {
    /// To be called after an ordinary flush. Returns since when a GPU with work to do has finished none,
    /// as far as can be seen.
    pub fn look(&mut self, tracer: &Tracer) -> Option<u64> {
        let now_ns = clock::now_ns();
        let is_as_old = |since_ns: u64, age_ns| now_ns.saturating_sub(since_ns) >= age_ns;
        let mut before = std::mem::take(&mut self.looks);
        let mut loans = tracer.buffers.loans();
        let delivered_loan_ns = lock(&tracer.sink).delivered_loan_ns;
        let is_overtaken = |loan: &Loan| delivered_loan_ns.saturating_sub(loan.since_ns) >= OVERTAKEN_NS;
        loans.retain(|loan| is_as_old(loan.since_ns, PATIENCE_NS) || is_overtaken(loan));
        loans.truncate(MOST_LOOKED_INTO);
        for &loan in &loans {
            let mut look = before.remove(&loan.number).unwrap_or_default();
            let copy = loan.copy();
            look.is_unreadable = copy.is_none();
            if let Some(bytes) = copy.filter(|bytes| *bytes != look.bytes) {
                look.bytes = bytes;
                look.read(tracer, loan);
            }
            self.looks.insert(loan.number, look);
        }

        let mut sink = lock(&tracer.sink);
        let mut stalled_ns = None;
        // One that is still out now cannot be read before we let go of the sink.
        for loan in loans.into_iter().filter(|&loan| tracer.buffers.is_out(loan)) {
            let look = self.looks.entry(loan.number).or_default();
            let since_ns = look.devices.iter().map(|&it| sink.finished_ns(it).max(loan.since_ns)).min();
            let unseen_ns = look.is_unreadable.then(|| sink.delivered_ns.max(loan.since_ns));
            stalled_ns = stalled_ns.into_iter().chain(since_ns).chain(unseen_ns).min();
            if look.is_unreadable && !std::mem::replace(&mut self.has_warned, true) {
                tracer.recorder.warn(
                    "a stuck kernel may go unnamed, since process_vm_readv could not read a buffer that CUPTI held",
                );
            }
            if is_as_old(sink.delivered_ns.min(stalled_ns.unwrap_or(now_ns)), PATIENCE_NS)
                || is_overtaken(&loan)
                || !look.written.is_empty()
            {
                look.write_changes(&mut sink, loan);
            }
        }
        stalled_ns
    }
}

impl Look {
    fn read(&mut self, tracer: &Tracer, loan: Loan) {
        let (mut sink, now_ns) = (lock(&tracer.sink), clock::now_ns());
        // What has come back may have been lent again while it was copied.
        if !tracer.buffers.is_out(loan) {
            return;
        }
        self.records.clear();
        self.devices.clear();
        tracer.cupti.walk(&mut self.bytes, |bytes| {
            let decoded = Fields::copied(bytes).decode(&tracer.calls, |name| sink.number(name));
            let record = match decoded.filter(|decoded| sink.keeps(decoded)) {
                // CUPTI may not have put a time on our clock yet.
                Some(Decoded::Timed(record)) => match record.activity {
                    _ if record.has_times() && record.end_ns <= now_ns && is_after_loan(&record, loan) => {
                        sink.note_end(&record);
                        Some(record)
                    }
                    Activity::Work(work) => {
                        self.devices.extend((!self.devices.contains(&work.device)).then_some(work.device));
                        Some(Record::at(loan.since_ns, Activity::Running(work)))
                    }
                    _ => None,
                },
                Some(Decoded::Link(link)) => Some(Record::at(loan.since_ns, Activity::Link(link))),
                Some(device @ Decoded::Device(_)) => sink.add(device, loan).and(None),
                None => None,
            };
            self.records.push(record);
        });
    }

    fn write_changes(&mut self, sink: &mut Sink, loan: Loan) {
        for (index, record) in (0..).zip(&self.records) {
            if let Some(record) = record.filter(|_| self.written.get(index as usize) != Some(record)) {
                sink.add_copy(loan, index, record);
            }
        }
        self.written.clone_from(&self.records);
    }
}

/// A call's record is written as it returns, and may be what CUPTI needed the buffer for.
fn is_after_loan(record: &Record, loan: Loan) -> bool {
    matches!(record.activity, Activity::Call(_)) || record.end_ns >= loan.since_ns
}
