//! Why a GPU had nothing to do.

use rankscope_trace::timeline::Rank;
use rankscope_trace::{Loss, RunTime};

use super::host::Call;
use crate::IdleCauses;

/// Work that could start does so within this time. Holistic Trace Analysis draws the same line.
const LAUNCH_LATENCY_NS: i64 = 30_000;

/// A stretch with none of a rank's work on a GPU, in three parts that follow each other.
#[derive(Clone, Copy)]
pub struct Idle {
    pub start: RunTime,
    /// Until here the host had not asked for the next work.
    pub asked: RunTime,
    /// From here on the work was ready and something held it back.
    pub held: RunTime,
    pub end: RunTime,
}

impl Idle {
    /// The stretch from `start` to `end`, where the work that `launch` asked for began.
    pub fn before(start: RunTime, end: RunTime, launch: &Call) -> Idle {
        let (asked, queued) = (launch.start.clamp(start, end), launch.end.clamp(start, end));
        Idle { start, asked, held: if end - queued > LAUNCH_LATENCY_NS { queued } else { end }, end }
    }
}

impl IdleCauses {
    pub(crate) fn add(&mut self, idle: &Idle, measure: impl Fn(RunTime, RunTime) -> i64) {
        self.host_ns += measure(idle.start, idle.asked);
        self.launch_ns += measure(idle.asked, idle.held);
        self.stream_ns += measure(idle.held, idle.end);
    }
}

/// The stretches in which a rank's events are missing, so that its GPU may only seem idle.
pub struct Missing {
    /// In order of start, each with the latest end so far.
    stretches: Vec<(RunTime, RunTime)>,
}

impl Missing {
    pub fn of(rank: &Rank) -> Missing {
        Missing::by_cause(rank, |_| true)
    }

    /// Only those in which GPU work was not being recorded at all.
    pub fn pauses_of(rank: &Rank) -> Missing {
        Missing::by_cause(rank, |cause| cause.is_pause() || cause.keeps_order())
    }

    fn by_cause(rank: &Rank, counts: impl Fn(Loss) -> bool) -> Missing {
        let mut stretches: Vec<_> = rank
            .gaps
            .iter()
            .filter(|gap| gap.end > gap.start && counts(gap.cause))
            .map(|gap| (gap.start, gap.end))
            .collect();
        stretches.sort_unstable();
        for index in 1..stretches.len() {
            stretches[index].1 = stretches[index].1.max(stretches[index - 1].1);
        }
        Missing { stretches }
    }

    pub fn touches(&self, start: RunTime, end: RunTime) -> bool {
        let begun = &self.stretches[..self.stretches.partition_point(|&(from, _)| from < end)];
        begun.last().is_some_and(|&(_, to)| to > start)
    }
}
