//! Events for the work that never got its times.

use anyhow::Result;
use rankscope_spool::gpu::{Task, Work};
use rankscope_trace::communicating_kernel::CommunicatingKernel;
use rankscope_trace::{Ending, Gap, Loss, NodeTime, ProcessInfo, RankWriter};

use super::GpuEvents;
use super::details::Timing;
use super::stalls::{End, Stall};

impl GpuEvents {
    /// What nothing has shown to be over by the end of the data.
    pub(super) fn add_stuck_work(&mut self, writer: &mut RankWriter, info: &ProcessInfo) -> Result<()> {
        let open = self.stalls.take_open();
        let is_only_stall = open.len() == 1;
        for stall in open {
            let (start, queued) = (self.start_of(&stall), stall.count - 1);
            // With CUPTI off, no sign of its end could have come.
            if self.pauses.begin_earlier(start) {
                continue;
            }
            if info.ending == Ending::Exited && info.exit_code.is_none_or(|code| code == 0) {
                // It gets no span, or one kernel that never ends would void the whole run.
                self.add_loss(info.end, info.end, stall.count);
            } else if !self.is_light && stall.is_first_stuck(start, is_only_stall) {
                self.add_work(writer, start, info.end, stall.work[0], Timing::Stuck(queued))?;
            } else {
                self.add_doubtful(writer, &stall, start, info.end)?;
            }
        }
        Ok(())
    }

    /// None of it has a length. The kernels that communicate are kept, so that the merge can tell which one lacks a rank.
    fn add_doubtful(
        &mut self,
        writer: &mut RankWriter,
        stall: &Stall,
        start: NodeTime,
        end: NodeTime,
    ) -> Result<()> {
        self.gaps.push(Gap { start, end, events: Some(stall.count - 1), cause: Loss::Untimed });
        self.add_work(writer, start, start, stall.work[0], Timing::FirstInDoubt(stall.count - 1))?;
        let mut previous = start;
        for &work in &stall.work[1..] {
            if self.is_collective(&work) {
                let launched = self.calls.start_of(work.correlation).unwrap_or_default();
                previous = launched.max(NodeTime(previous.0 + 1));
                self.add_work(writer, previous, previous, work, Timing::InDoubt)?;
            }
        }
        Ok(())
    }

    pub(super) fn add_ended(&mut self, writer: &mut RankWriter, stall: Stall, end: End) -> Result<()> {
        self.add_between(writer, self.start_of(&stall), stall, end)
    }

    /// The same where later work has gone by on its stream, so that only its launch says when it began.
    pub(super) fn add_passed(&mut self, writer: &mut RankWriter, stall: Stall, end: End) -> Result<()> {
        let launched = self.calls.start_of(stall.work[0].correlation).unwrap_or(stall.since);
        self.add_between(writer, launched, stall, end)
    }

    fn add_between(
        &mut self,
        writer: &mut RankWriter,
        start: NodeTime,
        stall: Stall,
        End { time, is_exact }: End,
    ) -> Result<()> {
        let end = time.max(start);
        if is_exact && stall.is_one_kernel() {
            self.gaps.extend((stall.count > 1).then(|| Gap::at(end, stall.count - 1, Loss::Untimed)));
            return self.add_work(writer, start, end, stall.work[0], Timing::Estimated);
        }
        self.gaps.push(Gap { start, end, events: Some(stall.count), cause: Loss::Untimed });
        // Collectives match by their order, so one that is left out would spoil all that follow.
        for (place, work) in (0..).zip(stall.work) {
            if self.is_collective(&work) {
                let time = NodeTime(start.0 + place);
                self.add_work(writer, time, time, work, Timing::Unknown)?;
            }
        }
        Ok(())
    }

    pub(super) fn is_collective(&self, work: &Work) -> bool {
        let Task::Kernel { name, .. } = work.task else { return false };
        self.texts.get(&name).is_some_and(|name| CommunicatingKernel::of(&name.text).is_some())
    }

    fn start_of(&self, stall: &Stall) -> NodeTime {
        self.stalls.start_of(stall, self.calls.start_of(stall.work[0].correlation))
    }
}
