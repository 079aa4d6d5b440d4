//! What counts as wrong, and why. `docs/findings.md` and `docs/gpu-findings.md` give these to users.

// Any finding

/// Less than this share of the window is not worth anybody's time.
pub const LEAST_SHARE: f64 = 0.02;
/// Nor can less than this be told from one delay by the operating system's scheduler.
pub const LEAST_SAVING_NS: i64 = 10_000_000;
/// What does not recur must save this much more, since any run has a few hiccups.
pub const HICCUPS_NS: i64 = 100_000_000;
/// If more than this share of the ranks' time is waiting that was not measured, it could hide a finding.
pub const MOST_UNMEASURED: f64 = 0.01;

// Hangs

/// A job that is killed is always in the middle of something. A rank counts as stuck once neither it nor
/// any that it depends on has got anywhere for this long, and for longer than any call that did return.
pub const LEAST_HANG_NS: i64 = 2_000_000_000;

// Late ranks

/// How many columns may lead a search, whether or not it finds anything.
pub const MOST_LEADS: usize = 24;
/// Fewer slices than this say nothing about whether an excess lasts.
pub const LEAST_SLICES: usize = 4;
/// Scatter alone reaches this t-score less than once in a hundred runs.
pub const STEADY_T: f64 = 3.5;
/// The same for the F-score.
pub const STEADY_F: f64 = 8.0;
/// A range names the place better than a function if it takes this many times as long, since most of it is extra.
pub const TELLING_RANGE: f64 = 2.0;
/// With more than this share of the difference outside the largest activity, that one alone would mislead.
pub const NOTABLE_REST: f64 = 0.25;

// Slow workers

/// How much longer than the median worker's a slow one's tasks take.
pub const SLOW_WORKER: f64 = 1.25;
/// Tasks may differ by themselves, so it must be slow throughout, by this many standard errors.
pub const SLOW_WORKER_T_SCORE: f64 = 5.0;
/// Where tasks are handed out as workers come free, no worker's total is more than this many times the mean.
pub const HANDED_OUT: f64 = 1.15;

// Slow links

/// How many times slower than the median pair of nodes.
pub const SLOW_LINK: i64 = 3;
/// Among fewer messages, even the quickest may have had a late receiver.
pub const LEAST_MESSAGES: u32 = 8;

// GPUs

/// Healthy GPUs of one model differ by less than this.
pub const LEAST_SLOWDOWN: f64 = 1.05;
/// A reason counts as the cause if it is given this much more often than on a healthy GPU.
pub const LEAST_THROTTLED: f64 = 0.1;
/// A rank with less than this share of a GPU's busiest rank's work only touches it, as when every rank
/// sets up a context on the first GPU before choosing its own.
pub const LEAST_USE: f64 = 0.01;
/// A GPU that is in use for more of the time than this, in percent, is somebody else's.
pub const MAX_IDLE_UTILISATION: f64 = 5.0;

// Shared cores

/// A thread is busy if it wants a CPU for this share of its rank's life.
pub const BUSY: f64 = 0.25;
/// Threads that wait for a CPU for less of that time are taking turns.
pub const CONTENDED: f64 = 0.15;
/// In a shorter life, starting up is most of what threads do.
pub const SHORTEST_LIFE_NS: i64 = 200_000_000;
