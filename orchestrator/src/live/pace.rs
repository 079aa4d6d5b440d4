//! Keeps the live analysis from taking CPU time that the job wants. A low priority cannot do that alone, since
//! it counts only within a cgroup, and Slurm gives each step its own.

use std::time::{Duration, Instant};

use rustix::thread::sched_getaffinity;
use rustix::time::{ClockId, clock_gettime};

/// The share of one CPU that is taken from a node with none to spare. Past the size budget, what is not judged
/// soon is lost.
const SHARE: f64 = 0.005;
const SHARE_OVER_BUDGET: f64 = 0.1;
/// So many seconds are used for each that the CPUs still spend idle.
const FOR_EACH_IDLE: f64 = 2.0;
/// No more seconds than this are saved up.
const MOST_CREDIT_S: f64 = 2.0;
/// A debt is let off no more often than this.
const PARDON_PERIOD: Duration = Duration::from_secs(120);

/// The CPU time that this process may still use.
pub struct Pace {
    credit_s: f64,
    then: Instant,
    used_s: f64,
    idle_s: f64,
    pardoned: Option<Instant>,
}

impl Pace {
    pub fn new() -> Pace {
        Pace { credit_s: 0.0, pardoned: None, then: Instant::now(), used_s: used_s(), idle_s: idle_s() }
    }

    /// Whether there is any.
    pub fn allows_work(&mut self, is_over_budget: bool) -> bool {
        let (now, used_s, idle_s) = (Instant::now(), used_s(), idle_s());
        let earned_s = earned_s(now - self.then, idle_s - self.idle_s, is_over_budget);
        let credit_s = (self.credit_s + earned_s - (used_s - self.used_s)).min(MOST_CREDIT_S);
        *self = Pace { credit_s, then: now, used_s, idle_s, ..*self };
        credit_s > 0.0
    }

    /// Gives back time that did not hold the job up.
    pub fn refund(&mut self, time: Duration) {
        self.credit_s += time.as_secs_f64();
    }

    /// Allows the work that costs so much, whatever has been used.
    pub fn pardon(&mut self, time: Duration) {
        if self.pardoned.is_none_or(|then| then.elapsed() > PARDON_PERIOD) {
            self.allows_work(false);
            (self.credit_s, self.pardoned) = (self.credit_s.max(time.as_secs_f64()), Some(Instant::now()));
        }
    }
}

fn earned_s(passed: Duration, idle_s: f64, is_over_budget: bool) -> f64 {
    passed.as_secs_f64() * if is_over_budget { SHARE_OVER_BUDGET } else { SHARE }
        + FOR_EACH_IDLE * idle_s.max(0.0)
}

fn used_s() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// Of the CPUs that this process may run on.
fn idle_s() -> f64 {
    let (Ok(text), Ok(own)) = (std::fs::read_to_string("/proc/stat"), sched_getaffinity(None)) else {
        return 0.0;
    };
    let ticks = |line: &str| {
        let mut fields = line.split(' ');
        fields
            .next()?
            .strip_prefix("cpu")?
            .parse()
            .ok()
            .filter(|&cpu| cpu < rustix::thread::CpuSet::MAX_CPU && own.is_set(cpu))?;
        fields.nth(3)?.parse::<u64>().ok()
    };
    text.lines().filter_map(ticks).sum::<u64>() as f64 / rustix::param::clock_ticks_per_second() as f64
}
