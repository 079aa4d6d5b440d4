//! The thread that asks CUPTI for its buffers. Left alone, CUPTI keeps them until they are full, so
//! a killed job would lose everything.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use rankscope_spool::clock;

use super::Tracer;
use super::buffers::Flush;
use super::stall::Stalls;
use crate::recorder::lock;
use crate::{contained, keeper};

const PERIOD: Duration = Duration::from_millis(200);
/// After this much silence, we check that CUPTI is still ours.
const SILENCE_NS: u64 = 1_000_000_000;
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
    fn set(&self, phase: Phase) {
        *lock(&self.phase) = phase;
        self.changed.notify_all();
    }

    /// Returns the phase before. The thread may end by itself at any moment, so this is one step.
    fn begin_exit(&self) -> Phase {
        let mut phase = lock(&self.phase);
        self.changed.notify_all();
        if *phase == Phase::Idle { Phase::Idle } else { std::mem::replace(&mut phase, Phase::Exiting) }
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
        contained(|| Rounds::new(tracer).run());
        tracer.flusher.set(Phase::Idle);
    };
    if !keeper::spawn("rankscope-gpu", work) {
        tracer.flusher.set(Phase::Unattended);
        tracer.recorder.warn("the probe could not start a thread, so a killed process loses its GPU records");
    }
}

pub fn finish(tracer: &Tracer) {
    let phase = tracer.flusher.begin_exit();
    match phase {
        _ if tracer.switch.is_given_up() => {}
        Phase::Running => {
            if !tracer.flusher.outlast(Phase::Exiting, EXIT_PATIENCE) {
                tracer
                    .recorder
                    .warn("the last GPU records are missing: CUPTI did not hand them over at exit");
            }
        }
        Phase::Unattended => Rounds::new(tracer).last(),
        Phase::Idle | Phase::Exiting => {}
    }
}

/// What the thread remembers from one flush to the next.
struct Rounds<'a> {
    tracer: &'a Tracer,
    stalls: Stalls,
    /// Whether the watchdog has been told of a stall.
    is_stalled: bool,
    flushed_ns: u64,
    has_warned: bool,
}

impl<'a> Rounds<'a> {
    fn new(tracer: &'a Tracer) -> Rounds<'a> {
        Rounds {
            tracer,
            stalls: Stalls::new(tracer.recorder.settings.hang_timeout_ns),
            is_stalled: false,
            flushed_ns: tracer.recorder.spool.key().created_ns,
            has_warned: false,
        }
    }

    fn run(mut self) {
        let tracer = self.tracer;
        while !tracer.switch.is_given_up() {
            let until_switch = tracer.follow_window().map(|ns| ns.saturating_sub(clock::now_ns()));
            let rest = until_switch.map_or(PERIOD, |ns| PERIOD.min(Duration::from_nanos(ns)));
            if tracer.flusher.outlast(Phase::Running, rest) {
                return self.last();
            }
            self.round();
        }
        tracer.recorder.spool.set_gpu_stall(0);
    }

    fn round(&mut self) {
        let Tracer { buffers, canary, recorder, sink, .. } = self.tracer;
        self.flush(Flush::Ordinary);
        if self.is_stalled && lock(sink).stalled_ns.is_none() {
            self.is_stalled = false;
            self.stalls.note_false_alarm();
            recorder.spool.set_gpu_stall(0);
        }
        let now_ns = clock::now_ns();
        if let Some((loan, since_ns)) = self.stalls.look(buffers, now_ns) {
            self.force(Flush::Stall);
            if buffers.loans().contains(&loan) && buffers.moved_ns() < now_ns && !self.has_warned {
                // Nothing but another tool's callback can have had it.
                self.tracer.give_up(buffers.complete_until_ns());
            } else if !self.is_stalled && lock(sink).stalled_ns.is_some() {
                self.is_stalled = true;
                recorder.spool.set_gpu_stall(since_ns);
            }
        } else if canary.is_untried() && self.flushed_ns - recorder.spool.key().created_ns < SILENCE_NS
            || self.stalls.is_quiet() && now_ns.saturating_sub(buffers.moved_ns()) > SILENCE_NS
        {
            drop(self.tracer.switch.hold().filter(|_| self.is_still_ours()));
        }
    }

    fn last(mut self) {
        self.force(Flush::Exit);
    }

    /// Another tool would lose the times of its running work by this, so it is for our CUPTI alone.
    fn force(&mut self, why: Flush) {
        if let Some(_unchanging) = self.tracer.switch.hold()
            && self.is_still_ours()
        {
            self.flush(why);
        }
    }

    fn is_still_ours(&self) -> bool {
        let Tracer { buffers, calls, canary, .. } = self.tracer;
        let is_taken = calls.are_enabled_singly() && canary.is_silenced(buffers);
        !(is_taken && self.tracer.give_up(buffers.complete_until_ns()))
    }

    fn flush(&mut self, why: Flush) {
        let (tracer, now_ns) = (self.tracer, clock::now_ns());
        if tracer.switch.is_given_up() {
            return;
        }
        if let Err(reason) = tracer.flush(why)
            && !std::mem::replace(&mut self.has_warned, true)
        {
            tracer.recorder.warn(format!("GPU records may be missing: {reason}"));
        }
        let dropped = tracer.cupti.take_dropped();
        lock(&tracer.sink).count_lost(Some(std::mem::replace(&mut self.flushed_ns, now_ns)), dropped);
    }
}
