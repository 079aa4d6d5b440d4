//! The idle time that a change to the host's code would win back: where the host cannot launch fast
//! enough, and where it would have been ahead had it not waited for the GPU.

use rankscope_trace::{Event, RunTime, StringId};
use serde::{Deserialize, Serialize};

use super::host::{Call, Host};
use super::idle::Idle;
use super::tally::Tally;
use crate::measure::window::Window;

/// A longer gap is other work on the host, and not the cost of a launch, even from Python.
const MAX_LAUNCH_GAP_NS: i64 = 200_000;
/// So many late launches make a stretch.
const LEAST_LAUNCHES: usize = 10;
/// A stretch ends once the GPU has had work for this long.
const MAX_BUSY_NS: i64 = 1_000_000;

/// Where a launch was made.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Place {
    Range(StringId),
    /// Outside any range, before the work of this name.
    Before(StringId),
}

/// Within the window.
#[derive(Default, Serialize, Deserialize)]
pub struct LaunchBound {
    pub stretches: u64,
    pub launches: u64,
    pub idle_ns: i64,
    /// The length of the work that came late.
    pub work_ns: i64,
    pub by_place: Tally<Place, i64>,
}

/// Within the window.
#[derive(Default, Serialize, Deserialize)]
pub struct AfterWaits {
    pub waits: u64,
    pub idle_ns: i64,
    /// By the call that waited and its range.
    pub by_call: Tally<(StringId, Option<StringId>), i64>,
}

#[derive(Serialize, Deserialize)]
struct LateLaunch {
    place: Place,
    work: StringId,
    idle_ns: i64,
    work_ns: i64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Stalls {
    pub launch_bound: LaunchBound,
    pub after_waits: AfterWaits,
    /// How many late launches have followed each other, and those of them that do not count yet.
    run: usize,
    too_few: Vec<LateLaunch>,
    latest: RunTime,
    /// The end of the wait that was last charged, and how much it was charged.
    charged: (RunTime, i64),
}

impl Stalls {
    /// `idle` is ended by `work`, which `launch` asked for.
    pub fn add(&mut self, idle: &Idle, work: &Event, launch: &Call, host: &Host, window: &Window) {
        let idle_ns = window.measure(idle.start, idle.held);
        if launch.end <= idle.start || idle_ns == 0 {
            return;
        }
        let is_short = idle.held - idle.start <= MAX_LAUNCH_GAP_NS;
        let has_mpi = host.in_mpi_until > Some(idle.start);
        if !is_short || has_mpi || idle.start - self.latest > MAX_BUSY_NS {
            self.run = 0;
            self.too_few.clear();
        }
        self.latest = idle.end;
        if !is_short || host.waited_until >= Some(idle.start) {
            self.charge_wait(idle_ns, launch, host);
        } else if !has_mpi && work.end - work.start <= MAX_BUSY_NS {
            let place = launch.range.map_or(Place::Before(work.name), Place::Range);
            self.extend_run(LateLaunch { place, work: work.name, idle_ns, work_ns: work.end - work.start });
        }
    }

    /// The host's work could have been done during the wait, for as long as that lasted.
    fn charge_wait(&mut self, idle_ns: i64, launch: &Call, host: &Host) {
        let Some(wait) = host.wait.filter(|wait| wait.call.end <= launch.start) else { return };
        if wait.needed_from.is_some_and(|mpi| mpi <= launch.start) {
            return;
        }
        if self.charged.0 != wait.call.end {
            self.charged = (wait.call.end, 0);
            self.after_waits.waits += 1;
        }
        let idle_ns = idle_ns.min(wait.compute_ns - self.charged.1).max(0);
        self.charged.1 += idle_ns;
        self.after_waits.idle_ns += idle_ns;
        *self.after_waits.by_call.entry((wait.call.name, wait.call.range), (wait.call.name, None)) += idle_ns;
    }

    fn extend_run(&mut self, late: LateLaunch) {
        self.run += 1;
        self.too_few.push(late);
        if self.run < LEAST_LAUNCHES {
            return;
        }
        let sum = &mut self.launch_bound;
        sum.stretches += u64::from(self.run == LEAST_LAUNCHES);
        for late in self.too_few.drain(..) {
            sum.launches += 1;
            sum.idle_ns += late.idle_ns;
            sum.work_ns += late.work_ns;
            *sum.by_place.entry(late.place, Place::Before(late.work)) += late.idle_ns;
        }
    }
}
