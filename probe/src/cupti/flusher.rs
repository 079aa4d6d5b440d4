//! The thread that asks CUPTI for its buffers. Left alone, CUPTI keeps them until they are full, so
//! a killed job would lose everything.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use rankscope_spool::clock;

use super::held::Held;
use super::switch::State;
use super::{Tracer, notice};
use crate::{contained, lock, threads};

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

    /// Waits for the thread to see that CUPTI has been given up, and to leave it.
    pub fn await_end(&self) {
        self.outlast(Phase::Running, 10 * PERIOD);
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
    if !threads::spawn("rankscope-gpu", work) {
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
        Phase::Unattended => Rounds::new(tracer).force(),
        Phase::Idle | Phase::Exiting => {}
    }
}

/// What the thread remembers from one flush to the next.
struct Rounds<'a> {
    tracer: &'a Tracer,
    held: Held,
    /// Since when a GPU with work to do has finished none.
    stalled_ns: Option<u64>,
    flushed_ns: u64,
    /// When CUPTI was last found to be ours.
    checked_ns: u64,
    has_warned: bool,
}

impl<'a> Rounds<'a> {
    fn new(tracer: &'a Tracer) -> Rounds<'a> {
        let (held, stalled_ns, checked_ns, has_warned) = Default::default();
        Rounds { tracer, held, stalled_ns, flushed_ns: clock::now_ns(), checked_ns, has_warned }
    }

    fn run(mut self) {
        let tracer = self.tracer;
        while !tracer.switch.is_given_up() {
            let until_switch = tracer.follow_window().map(|ns| ns.saturating_sub(clock::now_ns()));
            let rest = until_switch.map_or(PERIOD, |ns| PERIOD.min(Duration::from_nanos(ns)));
            if tracer.flusher.outlast(Phase::Running, rest) {
                return self.force();
            }
            self.round();
        }
        tracer.recorder.spool.set_gpu_stall(0);
    }

    fn round(&mut self) {
        let Tracer { buffers, canary, recorder, sink, switch, .. } = self.tracer;
        self.flush(|tracer| tracer.cupti.flush(false));
        let now_ns = clock::now_ns();
        let is_silent = now_ns.saturating_sub(buffers.moved_ns().max(self.checked_ns)) > SILENCE_NS;
        if is_silent || canary.is_untried() && self.checked_ns == 0 {
            self.checked_ns = now_ns;
            drop(switch.hold().filter(|state| self.is_still_ours(state)));
        }
        if switch.is_given_up() {
            return;
        }
        let stalled_ns = self.held.look(self.tracer);
        let given_up_ns = self.stalled_ns.filter(|_| lock(sink).is_still_stuck());
        self.stalled_ns = stalled_ns.into_iter().chain(given_up_ns).min();
        recorder.spool.set_gpu_stall(self.stalled_ns.unwrap_or(0));
        // The job is about to be cancelled, and this is the last chance to learn just what is stuck.
        let stalled_for_ns = stalled_ns.map(|since_ns| now_ns.saturating_sub(since_ns));
        // Light mode would not learn that: the work before an NCCL kernel is not recorded.
        let limit_ns = recorder.settings.cancel_after_ns.filter(|_| !recorder.is_gpu_light);
        if limit_ns.is_some_and(|limit_ns| stalled_for_ns >= Some(limit_ns)) {
            self.force();
        }
    }

    /// Another tool would lose the times of its running work by this, so it is for our CUPTI alone.
    fn force(&mut self) {
        if let Some(unchanging) = self.tracer.switch.hold()
            && self.is_still_ours(&unchanging)
        {
            self.flush(Tracer::force_flush);
        }
    }

    fn is_still_ours(&self, state: &State) -> bool {
        let Tracer { buffers, calls, canary, cupti, recorder, .. } = self.tracer;
        let is_traced = calls.are_enabled_singly() || state.is_window_open() && !recorder.is_gpu_light;
        let is_taken = is_traced && canary.is_silenced(buffers);
        if is_taken && self.tracer.give_up(buffers.complete_until_ns()) {
            // Its buffers need not be clear.
            cupti.save_effort(false);
        }
        !is_taken
    }

    fn flush(&mut self, how: fn(&Tracer) -> Result<(), String>) {
        let (tracer, now_ns) = (self.tracer, clock::now_ns());
        if tracer.switch.is_given_up() {
            return;
        }
        if let Err(reason) = how(tracer)
            && !std::mem::replace(&mut self.has_warned, true)
        {
            notice::give(format!("GPU records may be missing: {reason}"));
        }
        let dropped = tracer.cupti.take_dropped();
        lock(&tracer.sink).count_lost(Some(std::mem::replace(&mut self.flushed_ns, now_ns)), dropped);
    }
}
