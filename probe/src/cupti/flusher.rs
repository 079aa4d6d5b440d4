//! The thread that asks CUPTI for its buffers. Left alone, CUPTI keeps them until they are full, so
//! a killed job would lose everything.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use rankscope_spool::clock;

use super::Tracer;
use crate::recorder::lock;
use crate::{contained, keeper};

const PERIOD: Duration = Duration::from_millis(200);
/// `exit` may come from a signal handler that interrupted CUPTI with a lock held. The last flush
/// then never returns, and the job has to end all the same.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    /// Nothing is being traced.
    #[default]
    Idle,
    /// There is no thread, so the exit has to flush for itself.
    Unattended,
    Running,
    Exiting,
}

/// Lets the exit hand the last flush to the thread, and wait for it.
#[derive(Default)]
pub struct Flusher {
    phase: Mutex<Phase>,
    changed: Condvar,
}

impl Flusher {
    pub fn is_exiting(&self) -> bool {
        *lock(&self.phase) == Phase::Exiting
    }

    fn set(&self, phase: Phase) {
        *lock(&self.phase) = phase;
        self.changed.notify_all();
    }

    /// Whether `phase` ended within `limit`.
    fn outlast(&self, phase: Phase, limit: Duration) -> bool {
        let waited = self.changed.wait_timeout_while(lock(&self.phase), limit, |it| *it == phase);
        *waited.unwrap_or_else(PoisonError::into_inner).0 != phase
    }
}

pub fn start(tracer: &'static Tracer) {
    tracer.flusher.set(Phase::Running);
    let work = move || {
        contained(|| run(tracer));
        tracer.flusher.set(Phase::Idle);
    };
    if !keeper::spawn("rankscope-gpu", work) {
        tracer.flusher.set(Phase::Unattended);
        tracer.recorder.warn("the probe could not start a thread, so a killed process loses its GPU records");
    }
}

pub fn finish(tracer: &Tracer) {
    let phase = *lock(&tracer.flusher.phase);
    match phase {
        Phase::Running => {
            tracer.flusher.set(Phase::Exiting);
            if !tracer.flusher.outlast(Phase::Exiting, EXIT_PATIENCE) {
                tracer
                    .recorder
                    .warn("the last GPU records are missing: CUPTI did not hand them over at exit");
            }
        }
        Phase::Unattended => {
            tracer.flusher.set(Phase::Exiting);
            flush(tracer, true, tracer.recorder.spool.key().created_ns, &mut false);
        }
        Phase::Idle | Phase::Exiting => {}
    }
}

fn run(tracer: &Tracer) {
    let (mut since_ns, mut has_warned) = (tracer.recorder.spool.key().created_ns, false);
    loop {
        let is_last = tracer.flusher.outlast(Phase::Running, PERIOD);
        let now_ns = clock::now_ns();
        flush(tracer, is_last, since_ns, &mut has_warned);
        if is_last {
            return;
        }
        since_ns = now_ns;
    }
}

fn flush(tracer: &Tracer, forced: bool, since_ns: u64, has_warned: &mut bool) {
    if let Err(reason) = tracer.cupti.flush(forced)
        && !std::mem::replace(has_warned, true)
    {
        tracer.recorder.warn(format!("GPU records may be missing: {reason}"));
    }
    let dropped = tracer.cupti.take_dropped();
    lock(&tracer.sink).count_lost(Some(since_ns), dropped);
}
