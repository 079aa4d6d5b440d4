//! What a rank waits for whose GPU work or NCCL call does not end.

use rankscope_trace::communicating_kernel::CommunicatingKernel;
use rankscope_trace::timeline::Pending;
use rankscope_trace::{Kind, Timeline};
use rustc_hash::FxHashMap;

use crate::ending::gpu_position::{GpuPosition, StuckWork};
use crate::ending::wait::{Site, Wait};
use crate::ending::whereabouts::{Holdup, InCall, OnGpu, Whereabouts};

/// The driver queues about this many launches, and in light mode any of them may lie before a kernel.
const UNRECORDED_PIECES: i64 = 1024;

/// One rank's view of the step.
pub struct Scene<'a> {
    pub timeline: &'a Timeline,
    pub gpu: &'a GpuPosition,
    /// Its operations that never completed.
    pub pending: &'a [&'a Pending],
    /// All ranks' positions.
    pub everyone: &'a FxHashMap<u32, &'a GpuPosition>,
}

/// Who has not started their part in a kernel's operations.
struct Absent {
    ranks: Vec<u32>,
    /// Whether nothing is missing that could hide one.
    is_certain: bool,
    is_collective: bool,
}

impl Scene<'_> {
    pub fn wait(&self) -> (Wait, Whereabouts) {
        match self.gpu.stuck_work.first() {
            Some(first) if first.is_in_doubt() => self.in_doubt(first),
            Some(work) if self.communicates(work) => self.in_communication(work),
            Some(work) => (self.wait_in(work, Site::GpuWork), self.whereabouts(work, None, false)),
            None => {
                let name = self.gpu.open_call.as_ref().map_or("", |call| self.timeline.string(call.name));
                (
                    Wait { call: name.into(), site: Site::NcclCall, ..Wait::default() },
                    Whereabouts::Call(InCall { call: name.into(), started_by: None, awaited: None }),
                )
            }
        }
    }

    /// A kernel cannot be passed if it needs a rank whose GPU has run out of work without starting its own.
    /// Otherwise any of the queue may be what is stuck.
    fn in_doubt(&self, first: &StuckWork) -> (Wait, Whereabouts) {
        let is_idle = |rank: &u32| self.everyone.get(rank).is_none_or(|it| it.stuck_work.is_empty());
        let mut communication = self.gpu.stuck_work.iter().filter(|work| self.communicates(work)).peekable();
        let site = if communication.peek().is_some() { Site::GpuQueue } else { Site::GpuWork };
        let is_deserted = !self.too_late().is_empty();
        if let Some(work) =
            communication.find(|work| is_deserted || self.absent(work).ranks.iter().any(is_idle))
        {
            return self.in_communication(work);
        }
        let (queued, is_light) = (first.queued(), self.timeline.job.is_gpu_light);
        let holdup = if is_light {
            Holdup::OrUnrecorded
        } else if queued > 0 {
            Holdup::OrQueued(queued)
        } else {
            Holdup::OrOtherGpu
        };
        let other_pieces =
            queued.saturating_add(if is_light { UNRECORDED_PIECES } else { i64::from(queued == 0) });
        (Wait { site, other_pieces, ..Wait::default() }, self.whereabouts(first, Some(holdup), false))
    }

    fn in_communication(&self, work: &StuckWork) -> (Wait, Whereabouts) {
        let Absent { mut ranks, is_certain, is_collective } = self.absent(work);
        let is_anyone_in_doubt =
            self.everyone.values().any(|it| it.stuck_work.iter().any(StuckWork::is_in_doubt));
        let too_late = if ranks.is_empty() { self.too_late() } else { Vec::new() };
        let is_aborted = work.details.aborted;
        let holdup = if !too_late.is_empty() {
            ranks = too_late;
            Some(Holdup::StartedTooLate(ranks.clone()))
        } else if !ranks.is_empty() {
            Some(Holdup::NeverStarted(ranks.clone()))
        } else {
            (is_certain && !is_anyone_in_doubt).then_some(Holdup::AllStarted)
        };
        let whereabouts = self.whereabouts(work, holdup, is_aborted);
        (
            Wait { awaited: ranks, is_collective, is_aborted, ..self.wait_in(work, Site::NcclKernel) },
            whereabouts,
        )
    }

    fn absent(&self, work: &StuckWork) -> Absent {
        let name = self.timeline.string(work.event.name);
        let own = || self.pending.iter().filter(|it| it.name == name && it.since_ns == work.event.start);
        let mut ranks: Vec<u32> = own().flat_map(|it| it.waiting_for.iter().flatten().copied()).collect();
        ranks.sort_unstable();
        ranks.dedup();
        let is_certain = ranks.is_empty() && own().count() > 0 && own().all(|it| it.waiting_for.is_some());
        // CUPTI may still be holding the kernel of a rank that has made its call.
        ranks.retain(|rank| self.everyone.get(rank).is_none_or(|it| !it.is_behind));
        Absent { ranks, is_certain, is_collective: own().any(|it| it.role.is_collective()) }
    }

    /// The ranks that got stuck in communication only after this one had given up.
    fn too_late(&self) -> Vec<u32> {
        let is_late = |work: &StuckWork| {
            self.communicates(work)
                && self.gpu.stuck_work.first().is_some_and(|own| work.event.start > own.stalled.end)
        };
        let late = self
            .everyone
            .iter()
            .filter(|(_, it)| it.stuck_work.iter().find(|it| self.communicates(it)).is_some_and(is_late));
        let mut ranks: Vec<u32> = late.map(|(&rank, _)| rank).collect();
        ranks.sort_unstable();
        ranks
    }

    fn communicates(&self, work: &StuckWork) -> bool {
        !work.event.operations.is_empty()
            || CommunicatingKernel::of(self.timeline.string(work.event.name)).is_some()
    }

    fn wait_in(&self, work: &StuckWork, site: Site) -> Wait {
        Wait { call: self.timeline.string(work.event.name).into(), site, ..Wait::default() }
    }

    fn whereabouts(&self, work: &StuckWork, holdup: Option<Holdup>, is_aborted: bool) -> Whereabouts {
        let name = self.timeline.string(work.event.name);
        // A template's arguments can fill a screen, and would keep like ranks apart.
        let short = name.split(['<', '(']).next().filter(|it| !it.is_empty()).unwrap_or(name);
        Whereabouts::Gpu(OnGpu {
            name: short.into(),
            is_kernel: work.track.kind == Kind::Kernel,
            holdup,
            is_aborted,
        })
    }
}
