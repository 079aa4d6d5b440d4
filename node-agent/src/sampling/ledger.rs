//! Accounts for all of one thread's time, from its samples and its switches on and off the CPU.
//!
//! The kernel's timer runs only while the thread does. So the switches say when each tick was due, and
//! a tick that brought no sample fell in the kernel. Time off the CPU is measured, and not sampled.

use rankscope_trace::agent_frames::ThreadSamples;
use rankscope_trace::{StackId, State};

/// Where a thread is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    OnCpu,
    Preempted,
    Blocked,
}

pub struct Ledger {
    pub samples: ThreadSamples,
    pub lost_ns: u64,
    period_ns: u64,
    /// What a tick without a sample means.
    silence: State,
    /// A longer time off the CPU is cut into pieces.
    longest_ns: u64,
    place: Place,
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

impl Ledger {
    pub fn new(thread: u32, place: Place, now_ns: u64, longest_ns: u64) -> Ledger {
        Ledger {
            samples: ThreadSamples::new(thread),
            lost_ns: 0,
            period_ns: u64::MAX / 2,
            silence: State::Kernel,
            longest_ns,
            place,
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
        self.place = Place::OnCpu;
        self.advance(time_ns);
        self.samples.push(time_ns, self.period_ns, state, stack);
        self.since_tick_ns = 0;
    }

    pub fn switch(&mut self, time_ns: u64, to: Place) {
        // The first switch, or the first after a loss, may show that the place was guessed wrongly.
        match (self.place, to) {
            (Place::OnCpu, Place::OnCpu) => self.place = Place::Preempted,
            (_, Place::Preempted | Place::Blocked) => self.place = Place::OnCpu,
            _ => {}
        }
        self.advance(time_ns);
        (self.place, self.seen) = (to, None);
    }

    /// Nothing is known about the time up to `time_ns`.
    pub fn lose(&mut self, time_ns: u64, place: Option<Place>) {
        self.lost_ns += time_ns.saturating_sub(self.now_ns) + std::mem::take(&mut self.since_tick_ns);
        (self.now_ns, self.place, self.seen) = (self.now_ns.max(time_ns), place.unwrap_or(self.place), None);
    }

    pub fn is_blocked(&self) -> bool {
        self.place == Place::Blocked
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
        match self.place {
            Place::OnCpu => self.run(length_ns),
            Place::Preempted => self.rest(from_ns, length_ns, State::Runnable),
            Place::Blocked => self.rest(from_ns, length_ns, self.reason),
        }
    }

    fn run(&mut self, length_ns: u64) {
        let was_due = self.since_tick_ns >= self.period_ns;
        self.since_tick_ns += length_ns;
        let due_ns = |it: &Ledger| it.now_ns.saturating_sub(it.since_tick_ns.saturating_sub(it.period_ns));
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
        let owed_ns = &mut self.owed_ns[usize::from(self.place == Place::Blocked)];
        *owed_ns += length_ns;
        if *owed_ns >= self.period_ns {
            *owed_ns -= self.period_ns;
            self.samples.push(from_ns + length_ns / 2, self.period_ns, state, stack);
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
        let mut ledger = Ledger::new(1, Place::OnCpu, 0, u64::MAX);
        ledger.restart(period_ns, false);
        let (mut now_ns, mut left_ns) = (0, period_ns);
        for &(state, length_us) in cycle.iter().cycle().take(2000 * cycle.len()) {
            let end_ns = now_ns + length_us * US;
            if state.is_on_cpu() {
                while now_ns + left_ns < end_ns {
                    (now_ns, left_ns) = (now_ns + left_ns, period_ns);
                    if state == State::Running {
                        ledger.sample(now_ns, state, StackId(1));
                    }
                }
                left_ns -= end_ns - now_ns;
            } else {
                ledger
                    .switch(now_ns, if state == State::Runnable { Place::Preempted } else { Place::Blocked });
                ledger.switch(end_ns, Place::OnCpu);
            }
            now_ns = end_ns;
        }
        let mut start_ns = 0;
        let share = |&(state, length_us): &(State, u64)| {
            let span = start_ns..=start_ns + length_us * US;
            start_ns = *span.end();
            let within = ledger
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
    fn lost_time_is_counted_and_given_to_no_state() {
        let mut ledger = Ledger::new(1, Place::OnCpu, 0, u64::MAX);
        ledger.restart(1000 * US, false);
        ledger.sample(1000 * US, State::Running, StackId(1));
        ledger.lose(51_000 * US, None);
        ledger.sample(52_000 * US, State::Running, StackId(1));
        assert_eq!((ledger.samples.iter().count(), ledger.lost_ns), (2, 50_000 * US));
    }
}
