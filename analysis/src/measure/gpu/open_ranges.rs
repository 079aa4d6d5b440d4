//! The range that a CUDA call was made in.

use rankscope_trace::details::RangeDetails;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Event, Kind, RunTime, StringId, Timeline};
use rustc_hash::FxHashMap;

/// Follows a rank's ranges forward in time.
pub struct OpenRanges<'a> {
    timeline: &'a Timeline,
    /// For each thread, the end and name of each open range, the innermost last.
    stacks: FxHashMap<Option<u32>, Vec<(RunTime, StringId)>>,
    main_thread: Option<u32>,
    /// By a range's details.
    is_own: FxHashMap<StringId, bool>,
}

impl<'a> OpenRanges<'a> {
    pub fn of(timeline: &'a Timeline, rank: &Rank) -> OpenRanges<'a> {
        let threads = || {
            timeline.tracks(rank).iter().filter(|track| track.kind == Kind::Range).filter_map(|it| it.thread)
        };
        let has_own = timeline.tracks(rank).iter().any(|track| track.thread == Some(rank.pid));
        OpenRanges {
            timeline,
            stacks: FxHashMap::default(),
            // Other tools number threads in their own way, but in order of creation too.
            main_thread: if has_own { Some(rank.pid) } else { threads().min() },
            is_own: FxHashMap::default(),
        }
    }

    #[inline]
    pub fn add(&mut self, thread: Option<u32>, range: &Event) {
        let is_own =
            || self.timeline.details(range.details).as_ref().is_none_or(RangeDetails::describes_thread);
        if range.details == StringId(0) || *self.is_own.entry(range.details).or_insert_with(is_own) {
            let stack = self.stacks.entry(thread).or_default();
            while stack.pop_if(|&mut (end, _)| end <= range.start).is_some() {}
            stack.push((range.end, range.name));
        }
    }

    /// The innermost range on the thread, or else on the main thread: PyTorch's backward pass
    /// launches from a thread of its own while the main one waits. Times must not go backward.
    #[inline]
    pub fn at(&mut self, thread: Option<u32>, time: RunTime) -> Option<StringId> {
        self.innermost(thread, time).or_else(|| self.innermost(self.main_thread, time))
    }

    #[inline]
    fn innermost(&mut self, thread: Option<u32>, time: RunTime) -> Option<StringId> {
        let stack = self.stacks.get_mut(&thread)?;
        while stack.pop_if(|&mut (end, _)| end <= time).is_some() {}
        stack.last().map(|&(_, name)| name)
    }
}
