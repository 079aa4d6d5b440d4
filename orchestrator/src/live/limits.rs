//! How the live analysis shares out time and the size budget.

use std::time::Duration;

use rankscope_spool::budget::DEFAULT_BYTES_A_RANK;

/// The judge holds some 100 KiB for each rank, which count as the job's memory.
pub const MOST_RANKS: u32 = 4096;
/// Two windows in a row, and the one in which a fault begins, have passed within 15 s.
const LEAST_PERIOD_S: u64 = 4;
/// Each rank's head is a new file, and a shared file system is asked for no more than so many in a second.
const HEADS_A_SECOND: u64 = 50;
/// A window takes the judge about two seconds for so many events.
pub const WINDOW_EVENTS: u64 = 1 << 20;
/// A window ends at this length, even within a call or an iteration.
pub const LONGEST_WINDOW_NS: i64 = 64_000_000_000;
/// A judge that is further behind gives up what lies between, unless that is only a few events.
pub const MOST_BEHIND_NS: i64 = 120_000_000_000;
pub const FEW_EVENTS: u64 = 20_000;
/// One that is short of CPU time does so after this many periods, to have a verdict on the present.
pub const MOST_PERIODS_BEHIND: i64 = 3;
/// However few its events, a rank's database takes about this much, and as much again in the timeline. And the page this.
const RANK_BYTES: u64 = 40 << 10;
const PAGE_BYTES: u64 = 256 << 10;

/// Those of a job.
#[derive(Clone, Copy)]
pub struct Limits {
    budget_bytes: u64,
    ranks: u64,
}

impl Limits {
    pub fn new(size_budget_bytes: Option<u64>, ranks: u32) -> Limits {
        let ranks = u64::from(ranks.max(1));
        Limits { budget_bytes: size_budget_bytes.unwrap_or(ranks * DEFAULT_BYTES_A_RANK), ranks }
    }

    /// The time from one slice to the next.
    pub fn period(self) -> Duration {
        Duration::from_secs(self.ranks.div_ceil(HEADS_A_SECOND).next_multiple_of(LEAST_PERIOD_S))
    }

    /// The same in nanoseconds.
    pub fn period_ns(self) -> i64 {
        self.period().as_nanos() as i64
    }

    /// The most of one rank's journal that goes into a slice.
    pub fn slice_bytes(self) -> u64 {
        (self.budget_bytes / 32).min(8 << 20).div_ceil(self.ranks).max(32 << 10)
    }

    /// The slices that wait for a window's end.
    pub fn window_bytes(self) -> u64 {
        (self.budget_bytes / 8).max(256 << 10)
    }

    /// The slices that wait for a judge who is behind.
    pub fn waiting_bytes(self) -> u64 {
        (self.budget_bytes / 4).max(32 << 20)
    }

    /// The slices that are kept. They end up in the rank databases, in the timeline and in its matches.
    pub fn kept_bytes(self) -> u64 {
        (self.budget_bytes.saturating_sub(PAGE_BYTES + 2 * RANK_BYTES * self.ranks) / 6)
            .max(self.budget_bytes / 32)
    }

    /// How many that are kept, and how many that wait, each of so many hosts may have.
    pub fn most_slices(hosts: usize) -> usize {
        (20_000 / hosts.max(1)).clamp(24, 600)
    }
}
