//! What an event's `details` say about GPU work.

use rankscope_spool::gpu::{Task, Work};
use rankscope_trace::details::{Memory, Times, WorkDetails};

/// Where the times of a piece of work come from.
#[derive(Clone, Copy)]
pub enum Timing {
    /// From CUPTI.
    Measured,
    /// From its launch, and the return of the call that waited for it.
    Estimated,
    /// Nowhere. It is there to keep count.
    Unknown,
    /// It has not ended, and so many more pieces wait behind it.
    Stuck(u64),
    /// Either it has not ended, or one of so many later pieces has not.
    FirstInDoubt(u64),
    /// It is one of those.
    InDoubt,
}

impl Timing {
    pub fn is_unfinished(self) -> bool {
        matches!(self, Timing::Stuck(_) | Timing::FirstInDoubt(_) | Timing::InDoubt)
    }
}

pub fn of(work: &Work, timing: Timing) -> WorkDetails {
    let own = match work.task {
        Task::Kernel { launch, .. } => WorkDetails {
            grid: Some(launch.grid),
            block: Some(launch.block),
            registers: Some(launch.registers),
            static_shared_bytes: Some(launch.static_shared_bytes),
            dynamic_shared_bytes: Some(launch.dynamic_shared_bytes),
            ..WorkDetails::default()
        },
        Task::Copy { route, .. } => {
            let [source, destination] =
                [route.source, route.destination].map(|kind| Memory::from_cupti(kind.into()));
            WorkDetails::of_copy(source, destination, route.peers)
        }
        Task::Memset { .. } => WorkDetails::default(),
    };
    let (times, queued) = match timing {
        Timing::Measured => (None, None),
        Timing::Estimated => (Some(Times::Estimated), None),
        Timing::Unknown | Timing::InDoubt => (Some(Times::Unknown), None),
        Timing::Stuck(queued) => (None, Some(queued)),
        Timing::FirstInDoubt(queued) => (Some(Times::Unknown), Some(queued)),
    };
    WorkDetails { graph: (work.graph != 0).then_some(work.graph), times, queued, ..own }
}
