//! Accounts for all of one thread's time, from its samples and its switches on and off the CPU.
//!
//! The kernel's timer runs only while the thread does. So the switches say when each tick was due, and
//! a tick that brought no sample fell in the kernel. Time off the CPU is measured, and not sampled.

use rankscope_trace::agent_frames::ThreadSamples;
use rankscope_trace::{StackId, State};

/// For how many periods of sleep it waits.
const MOST_OWED: u64 = 3;

/// Whether a thread is running, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunState {
    OnCpu,
    Preempted,
    Blocked,
}

pub struct ThreadTime {
    pub samples: ThreadSamples,
    pub lost_ns: u64,
    /// Whether a sample of short sleeps waits for one whose stack was seen.
    pub prefers_seen: bool,
    period_ns: u64,
    /// What a tick without a sample means.
    silence: State,
    /// A longer time off the CPU is cut into pieces.
    longest_ns: u64,
    run_state: RunState,
    /// All time before this is accounted for.
    now_ns: u64,
    /// CPU time since the last tick, and when that came to a period.
    since_tick_ns: u64,
    due_ns: u64,
    /// The time in short spells, preempted and blocked, that no sample stands for yet.
    owed_ns: [u64; 2],
    /// Why the thread last blocked, as far as anybody saw.
    reason: State,
    /// Its stack, if it has been seen in this spell.
    seen: Option<StackId>,
}

impl ThreadTime {
    pub fn new(thread: u32, run_state: RunState, now_ns: u64, longest_ns: u64) -> ThreadTime {
        ThreadTime {
            samples: ThreadSamples::new(thread),
            lost_ns: 0,
            prefers_seen: false,
            period_ns: u64::MAX / 2,
            silence: State::Kernel,
            longest_ns,
            run_state,
            now_ns,
            since_tick_ns: 0,
            due_ns: now_ns,
            owed_ns: [0; 2],
            reason: State::Asleep,
            seen: None,
        }
    }

    /// The timer starts again. Where it samples the kernel too, only a hypervisor can keep it silent.
    pub fn restart(&mut self, period_ns: u64, sees_kernel: bool) {
        (self.period_ns, self.since_tick_ns) = (period_ns, 0);
        self.owed_ns = [period_ns / 2; 2];
        self.silence = if sees_kernel { State::Runnable } else { State::Kernel };
    }

    pub fn sample(&mut self, time_ns: u64, state: State, stack: StackId) {
        self.run_state = RunState::OnCpu;
        self.advance(time_ns);
        self.samples.push(time_ns, self.period_ns, state, stack);
        self.since_tick_ns = 0;
    }

    pub fn switch(&mut self, time_ns: u64, to: RunState) {
        // The first switch, or the first after a loss, may show that the state was guessed wrongly.
        match (self.run_state, to) {
            (RunState::OnCpu, RunState::OnCpu) => self.run_state = RunState::Preempted,
            (_, RunState::Preempted | RunState::Blocked) => self.run_state = RunState::OnCpu,
            _ => {}
        }
        self.advance(time_ns);
        (self.run_state, self.seen) = (to, None);
    }

    /// Nothing is known about the time up to `time_ns`.
    pub fn lose(&mut self, time_ns: u64, run_state: Option<RunState>) {
        self.lost_ns += time_ns.saturating_sub(self.now_ns) + std::mem::take(&mut self.since_tick_ns);
        (self.now_ns, self.run_state, self.seen) =
            (self.now_ns.max(time_ns), run_state.unwrap_or(self.run_state), None);
    }

    pub fn is_blocked(&self) -> bool {
        self.run_state == RunState::Blocked
    }

    /// Whether the thread is blocked, and nobody has looked where.
    pub fn wants_look(&self) -> bool {
        self.is_blocked() && self.seen.is_none()
    }

    pub fn looked(&mut self, reason: State, stack: StackId) {
        (self.reason, self.seen) = (reason, Some(stack));
    }

    /// The thread has stayed where it was until `time_ns`.
    pub fn advance(&mut self, time_ns: u64) {
        let (from_ns, length_ns) = (self.now_ns, time_ns.saturating_sub(self.now_ns));
        self.now_ns += length_ns;
        match self.run_state {
            RunState::OnCpu => self.run(length_ns),
            RunState::Preempted => self.rest(from_ns, length_ns, State::Runnable),
            RunState::Blocked => self.rest(from_ns, length_ns, self.reason),
        }
    }

    fn run(&mut self, length_ns: u64) {
        let was_due = self.since_tick_ns >= self.period_ns;
        self.since_tick_ns += length_ns;
        let due_ns =
            |it: &ThreadTime| it.now_ns.saturating_sub(it.since_tick_ns.saturating_sub(it.period_ns));
        if !was_due {
            self.due_ns = due_ns(self);
        }
        // A tick may come a little late.
        while self.since_tick_ns > self.period_ns + self.period_ns / 2 {
            self.samples.push(self.due_ns, self.period_ns, self.silence, StackId(0));
            self.since_tick_ns -= self.period_ns;
            self.due_ns = due_ns(self);
        }
    }

    fn rest(&mut self, from_ns: u64, length_ns: u64, state: State) {
        let stack = self.seen.unwrap_or_default();
        if length_ns >= self.period_ns {
            let pieces = length_ns.div_ceil(self.longest_ns.max(self.period_ns));
            let piece_ns = length_ns / pieces;
            (0..pieces).for_each(|at| {
                self.samples.push(from_ns + at * piece_ns + piece_ns / 2, piece_ns, state, stack)
            });
            return;
        }
        let owed_ns = &mut self.owed_ns[usize::from(self.run_state == RunState::Blocked)];
        *owed_ns += length_ns;
        // Looks fall evenly in time too, so a spell that was seen can stand for those that were not.
        let is_choosy = self.prefers_seen && state == State::Asleep;
        let least_ns =
            if is_choosy && self.seen.is_none() { MOST_OWED * self.period_ns } else { self.period_ns };
        if *owed_ns >= least_ns {
            let weight_ns = if is_choosy && self.seen.is_some() { *owed_ns } else { self.period_ns };
            *owed_ns -= weight_ns;
            self.samples.push(from_ns + length_ns / 2, weight_ns, state, stack);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const US: u64 = 1000;

    /// Plays a cycle of what a thread does, each part with its microseconds, as the kernel would report
    /// it to an ordinary user. Returns the share of the time that each part is given.
    fn measured(cycle: &[(State, u64)]) -> Vec<f64> {
        // With a round period, ticks would fall on the very edges of the parts.
        let (period_ns, cycle_ns) = (3_819_661, cycle.iter().map(|it| it.1 * US).sum::<u64>());
        let mut time = ThreadTime::new(1, RunState::OnCpu, 0, u64::MAX);
        time.restart(period_ns, false);
        let (mut now_ns, mut left_ns) = (0, period_ns);
        for &(state, length_us) in cycle.iter().cycle().take(2000 * cycle.len()) {
            let end_ns = now_ns + length_us * US;
            if state.is_on_cpu() {
                while now_ns + left_ns < end_ns {
                    (now_ns, left_ns) = (now_ns + left_ns, period_ns);
                    if state == State::Running {
                        time.sample(now_ns, state, StackId(1));
                    }
                }
                left_ns -= end_ns - now_ns;
            } else {
                time.switch(
                    now_ns,
                    if state == State::Runnable { RunState::Preempted } else { RunState::Blocked },
                );
                time.switch(end_ns, RunState::OnCpu);
            }
            now_ns = end_ns;
        }
        let mut start_ns = 0;
        let share = |&(state, length_us): &(State, u64)| {
            let span = start_ns..=start_ns + length_us * US;
            start_ns = *span.end();
            let within = time
                .samples
                .iter()
                .filter(|it| it.state == state && span.contains(&(it.time.0 as u64 % cycle_ns)));
            within.map(|it| it.weight_ns).sum::<i64>() as f64 / now_ns as f64
        };
        cycle.iter().map(share).collect()
    }

    #[test]
    fn each_part_of_a_cycle_gets_its_share_in_its_own_state_and_at_its_own_time() {
        use State::*;
        for scale in [1, 10, 100] {
            let parts =
                [(Running, 300), (Asleep, 50), (Kernel, 200), (Runnable, 150), (Running, 100), (Asleep, 200)];
            let shares = measured(&parts.map(|(state, length)| (state, length * scale)));
            for (share, (_, length)) in shares.iter().zip(parts) {
                assert!((share - length as f64 / 1000.0).abs() < 0.01, "{shares:?} at {scale}");
            }
        }
    }

    #[test]
    fn short_sleeps_that_were_seen_stand_for_the_others() {
        let mut time = ThreadTime::new(1, RunState::OnCpu, 0, u64::MAX);
        time.restart(10_000 * US, false);
        time.prefers_seen = true;
        for nth in 0..1000 {
            time.switch(nth * 4000 * US, RunState::Blocked);
            if nth % 5 == 0 {
                time.looked(State::Asleep, StackId(1));
            }
            time.switch((nth + 1) * 4000 * US, RunState::OnCpu);
        }
        let seen_ns: i64 =
            time.samples.iter().filter(|it| it.stack == StackId(1)).map(|it| it.weight_ns).sum();
        assert!((seen_ns as f64 / 4e9 - 1.0).abs() < 0.01, "{seen_ns}");
    }

    #[test]
    fn lost_time_is_counted_and_given_to_no_state() {
        let mut time = ThreadTime::new(1, RunState::OnCpu, 0, u64::MAX);
        time.restart(1000 * US, false);
        time.sample(1000 * US, State::Running, StackId(1));
        time.lose(51_000 * US, None);
        time.sample(52_000 * US, State::Running, StackId(1));
        assert_eq!((time.samples.iter().count(), time.lost_ns), (2, 50_000 * US));
    }
}
