//! What the timeline draws: an event, a wait, a sampled function, or several that are too short to tell apart.

use rankscope_trace::{Event, StringId};

/// One line of slices within a rank. Slices on a lane rarely overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane(pub u32);

impl Lane {
    /// Lanes below this are the analysis's: waits on the host and the GPU, then the critical path on each.
    const FIRST_OF_STACKS: u32 = 4;
    /// How many of a rank's threads have their stacks drawn. The main one comes first.
    pub const THREADS: usize = 8;
    /// Each has a lane for its top function, and then one for each of so many frames.
    pub const FRAMES: usize = 24;
    const FIRST_OF_EVENTS: u32 = Lane::FIRST_OF_STACKS + (Lane::THREADS * (1 + Lane::FRAMES)) as u32;
    /// Events that are nested deeper share the last lane.
    pub const DEPTHS: u32 = 16;

    /// `thread` is its place among those that are drawn. With no depth it is the lane of the top function.
    pub fn of_stack(thread: usize, depth: Option<usize>) -> Lane {
        Lane(Lane::FIRST_OF_STACKS + (thread * (1 + Lane::FRAMES) + depth.map_or(0, |it| it + 1)) as u32)
    }

    /// The reverse of that.
    pub fn stack(self) -> Option<(usize, Option<usize>)> {
        let nth =
            self.0.checked_sub(Lane::FIRST_OF_STACKS).filter(|_| self.0 < Lane::FIRST_OF_EVENTS)? as usize;
        Some((nth / (1 + Lane::FRAMES), (nth % (1 + Lane::FRAMES)).checked_sub(1)))
    }

    pub fn of_span(is_critical_path: bool, on_gpu: bool) -> Lane {
        Lane(2 * u32::from(is_critical_path) + u32::from(on_gpu))
    }

    /// `track` is its place among the rank's tracks. NCCL's kernels have lanes of their own, so that
    /// they are never folded together with compute.
    pub fn of_event(track: usize, is_communication: bool, depth: u32) -> Lane {
        Lane(Lane::FIRST_OF_EVENTS + (2 * track as u32 + u32::from(is_communication)) * Lane::DEPTHS + depth)
    }

    /// The track's place, if it is a lane of events.
    pub fn track(self) -> Option<usize> {
        Some((self.0.checked_sub(Lane::FIRST_OF_EVENTS)? / (2 * Lane::DEPTHS)) as usize)
    }

    /// Whether it holds NCCL's kernels.
    pub fn is_communication(self) -> bool {
        self.track().is_some() && (self.0 - Lane::FIRST_OF_EVENTS) / Lane::DEPTHS % 2 == 1
    }

    pub fn is_wait(self) -> bool {
        self.0 < 2
    }

    pub fn is_critical_path(self) -> bool {
        !self.is_wait() && self.0 < Lane::FIRST_OF_STACKS
    }

    /// Whether its slices are named by strings.
    pub fn has_names(self) -> bool {
        self.0 >= Lane::FIRST_OF_STACKS
    }
}

/// The number of integers in a stored slice.
pub const COLUMNS: usize = 14;

/// A stretch of a lane. What follows `busy` is only known for a single event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slice {
    pub start: i64,
    pub end: i64,
    pub lane: Lane,
    /// A string, or for a wait its kind. Of several, one that takes most of the time if there is one.
    pub name: u32,
    /// How many more than one it stands for.
    pub folded: u64,
    /// The sum of their lengths.
    pub busy: i64,
    /// How many more than one call, or sample, it is made of.
    pub repeats: u64,
    pub bytes: Option<u64>,
    /// For a wait, the rank that is waited for.
    pub peer: Option<u32>,
    pub tag: Option<u32>,
    pub site: StringId,
    pub details: StringId,
    pub correlation: u64,
    pub unfinished: bool,
}

impl Slice {
    #[inline]
    pub fn plain(lane: Lane, name: u32, start: i64, end: i64) -> Slice {
        Slice { start, end, lane, name, busy: end - start, ..Slice::default() }
    }

    #[inline]
    pub fn of_event(lane: Lane, event: &Event) -> Slice {
        let operation = event.main_operation();
        Slice {
            repeats: event.repeats,
            bytes: event.bytes_begun(),
            peer: operation.and_then(|it| it.peer.rank()),
            tag: operation.and_then(|it| it.tag),
            site: event.site,
            details: event.details,
            correlation: event.correlation,
            unfinished: event.unfinished,
            ..Slice::plain(lane, event.name.0, event.start.0, event.end.0)
        }
    }

    pub fn to_row(self) -> [i64; COLUMNS] {
        let optional = |value: Option<u64>| value.map_or(0, |it| it.saturating_add(1) as i64);
        [
            self.start,
            self.end,
            self.lane.0.into(),
            self.name.into(),
            self.folded as i64,
            self.end - self.start - self.busy,
            self.repeats as i64,
            optional(self.bytes),
            optional(self.peer.map(u64::from)),
            optional(self.tag.map(u64::from)),
            self.site.0.into(),
            self.details.0.into(),
            self.correlation as i64,
            self.unfinished.into(),
        ]
    }

    pub fn from_row(row: [i64; COLUMNS]) -> Slice {
        let optional = |column: usize| (row[column] as u64).checked_sub(1);
        Slice {
            start: row[0],
            end: row[1],
            lane: Lane(row[2] as u32),
            name: row[3] as u32,
            folded: row[4] as u64,
            busy: row[1] - row[0] - row[5],
            repeats: row[6] as u64,
            bytes: optional(7),
            peer: optional(8).map(|it| it as u32),
            tag: optional(9).map(|it| it as u32),
            site: StringId(row[10] as u32),
            details: StringId(row[11] as u32),
            correlation: row[12] as u64,
            unfinished: row[13] != 0,
        }
    }
}
