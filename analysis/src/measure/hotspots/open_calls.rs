//! The recorded call that a sample falls in. That settles what a stack cannot: a sample in the kernel may have
//! none, and a statically linked CUDA runtime may have no names.

use anyhow::Result;
use rankscope_trace::timeline::{Cursor, Rank};
use rankscope_trace::{Event, Frame, Kind, RunTime, Sample, StackId, StringId, Timeline};
use rustc_hash::FxHashMap;

use super::role::{self, Wait};

/// An MPI call, or one that waits for a GPU.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WaitingCall {
    pub wait: Wait,
    pub name: StringId,
    pub site: StringId,
}

impl WaitingCall {
    /// What is known of its stack without a sample.
    pub fn path(self, timeline: &Timeline) -> Vec<Frame<'_>> {
        timeline.site(self.site).into_iter().chain([Frame::named(timeline.string(self.name), "")]).collect()
    }
}

pub struct OpenCalls<'a> {
    timeline: &'a Timeline,
    calls: Cursor,
    call: Event,
    /// By thread, each with its end.
    open: FxHashMap<Option<u32>, (RunTime, WaitingCall)>,
    gpu_waits: FxHashMap<StringId, bool>,
    stacks: FxHashMap<WaitingCall, StackId>,
}

impl<'a> OpenCalls<'a> {
    pub fn of(timeline: &'a Timeline, rank: &Rank) -> OpenCalls<'a> {
        let calls =
            timeline.cursor(rank, |track| matches!(track.kind, Kind::Mpi | Kind::Gloo | Kind::CudaApi));
        let (call, open, gpu_waits, stacks) = Default::default();
        OpenCalls { timeline, calls, call, open, gpu_waits, stacks }
    }

    /// Samples come in order.
    pub fn around(&mut self, sample: &Sample) -> Result<Option<WaitingCall>> {
        while self.calls.start()?.is_some_and(|start| start <= sample.time)
            && let Some(track) = self.calls.read(&mut self.call)?
        {
            let Event { name, site, end, .. } = self.call;
            let is_gpu_wait = || role::is_gpu_wait(self.timeline.string(name));
            if end >= sample.time
                && (track.kind.is_message_passing()
                    || *self.gpu_waits.entry(name).or_insert_with(is_gpu_wait))
            {
                let wait = if track.kind.is_message_passing() { Wait::Mpi } else { Wait::Gpu };
                let call = (end, WaitingCall { wait, name, site });
                self.open.entry(track.thread).and_modify(|it| *it = call.max(*it)).or_insert(call);
            }
        }
        let open = self.open.get(&Some(sample.thread)).filter(|(end, _)| *end >= sample.time);
        let call = open.map(|&(_, call)| call);
        self.stacks.extend(call.filter(|_| sample.stack != StackId(0)).map(|call| (call, sample.stack)));
        Ok(call)
    }

    /// The stack of the latest sample in such a call that had one. It stands for those that have none.
    pub fn stack_in(&self, call: WaitingCall) -> Option<StackId> {
        self.stacks.get(&call).copied()
    }
}
