//! Reads a rank's blocks as one stream in order of start, with only the overlapping ones in memory.

use anyhow::Result;

use super::cuts::Bounds;
use super::events::{Block, EventStore};
use crate::clock::{ClockModel, Line};
use crate::storage::event_block::EventCursor;
use crate::{Event, Kind, NodeTime, RunTime, Track};

/// What a [`Cursor`] gives its times on.
pub trait Clock {
    /// A time on it.
    type Time;

    /// What it read when the node's did.
    fn at(&mut self, time: NodeTime) -> Self::Time;
}

/// The node's own clock.
pub(crate) struct Unaligned;

impl Clock for Unaligned {
    type Time = NodeTime;

    #[inline(always)]
    fn at(&mut self, time: NodeTime) -> NodeTime {
        time
    }
}

/// The clock that all nodes share.
pub struct Aligned(ClockModel, Line);

impl Aligned {
    pub(crate) fn by(model: &ClockModel) -> Aligned {
        Aligned(model.clone(), Line::default())
    }
}

impl Clock for Aligned {
    type Time = RunTime;

    #[inline(always)]
    fn at(&mut self, time: NodeTime) -> RunTime {
        self.0.align_near(&mut self.1, time)
    }
}

/// A rank's events in order of start. Of those that start together, ranges come first and GPU work last.
pub struct Cursor<C = Aligned> {
    store: EventStore,
    rank: usize,
    clock: C,
    bounds: Bounds,
    /// The next to open is last.
    unopened: Vec<Block>,
    open: Vec<(Track, EventCursor)>,
    /// For each of those, its next event's place in the order: the start, and two bits for its kind.
    keys: Vec<u64>,
    /// Which has the least, once that has been worked out.
    first: Option<usize>,
}

impl EventStore {
    /// The events of the blocks that `wanted` picks by track, first start and last end.
    pub fn events<C: Clock>(
        &self,
        rank: usize,
        clock: C,
        wanted: impl Fn(&Track, NodeTime, NodeTime) -> bool,
    ) -> Cursor<C> {
        let (store, unopened, (open, keys, first)) =
            (self.clone(), self.blocks(rank, wanted), Default::default());
        Cursor { store, rank, clock, bounds: Bounds::ALL, unopened, open, keys, first }
    }

    /// The events of the chosen tracks that touch some time.
    pub fn events_within<C: Clock>(
        &self,
        rank: usize,
        clock: C,
        bounds: Bounds,
        chosen: impl Fn(&Track) -> bool,
    ) -> Cursor<C> {
        let wanted =
            |track: &Track, first, last| chosen(track) && first <= bounds.until && last >= bounds.from;
        Cursor { bounds, ..self.events(rank, clock, wanted) }
    }
}

impl<C: Clock> Cursor<C> {
    /// Says that about so many events will now be read, after a pause in which the cache has lost them.
    #[inline]
    pub fn foresee(&self, events: usize) {
        self.open.iter().for_each(|(_, block)| block.foresee(events / self.open.len() + 1));
    }

    /// When the next event starts, if there is one.
    #[inline]
    pub fn start(&mut self) -> Result<Option<C::Time>> {
        Ok(self.first()?.map(|first| self.clock.at(NodeTime((self.keys[first] >> 2) as i64))))
    }

    /// Replaces `event` with the next, and returns its track.
    #[inline]
    pub fn read(&mut self, event: &mut Event<C::Time>) -> Result<Option<Track>> {
        let Some(first) = self.first()? else { return Ok(None) };
        let (key, &mut (track, ref mut block)) = (self.keys[first], &mut self.open[first]);
        let start = NodeTime((key >> 2) as i64);
        let end = block.read(event);
        match block.start() {
            Some(next) => self.keys[first] = (next.0 as u64) << 2 | key & 3,
            None => self.close(first),
        }
        self.first = None;
        (event.start, event.end) = (self.clock.at(start), self.clock.at(end));
        self.store.translate(self.rank, event);
        Ok(Some(track))
    }

    #[inline(always)]
    fn first(&mut self) -> Result<Option<usize>> {
        while self.first.is_none() {
            let (mut first, mut least) = (0, u64::MAX);
            for (index, &key) in self.keys.iter().enumerate() {
                if key < least {
                    (first, least) = (index, key);
                }
            }
            if self.unopened.last().is_some_and(|block| block.first.0 as u64 <= least >> 2) {
                self.open_next()?;
            } else if self.keys.is_empty() || (least >> 2) as i64 > self.bounds.until.0 {
                break;
            } else if self.open[first].1.end() < self.bounds.from {
                self.pass_over(first);
            } else {
                self.first = Some(first);
            }
        }
        Ok(self.first)
    }

    #[cold]
    fn open_next(&mut self) -> Result<()> {
        let Some(block) = self.unopened.pop() else { return Ok(()) };
        let track = self.store.tracks(self.rank)[block.track as usize];
        let mut events = EventCursor::new(&self.store.data("blocks", block.row)?)?;
        if let Some(start) = events.start() {
            let is_around = matches!(track.kind, Kind::Range | Kind::Openacc);
            self.keys
                .push((start.0 as u64) << 2 | (u64::from(!is_around) + u64::from(track.kind.is_on_gpu())));
            self.open.reserve_exact(1);
            self.open.push((track, events));
            // The block of a sparse track outlasts many segments, and every rank has it open.
            let (Bounds { from, until }, count) = (self.bounds, self.open.len());
            let wanted_ns = until.min(block.last).0.abs_diff(from.max(block.first).0);
            if wanted_ns < block.last.0.abs_diff(block.first.0) / 4 * 3 {
                self.pass_over(count - 1);
                self.open.get_mut(count - 1).into_iter().for_each(|(_, events)| events.keep_until(until));
            }
        }
        Ok(())
    }

    /// Leaves out those of a block's next events that end too early.
    #[cold]
    fn pass_over(&mut self, index: usize) {
        let (block, mut event) = (&mut self.open[index].1, Event::<NodeTime>::default());
        while block.end() < self.bounds.from {
            block.read(&mut event);
            let Some(next) = block.start() else { return self.close(index) };
            self.keys[index] = (next.0 as u64) << 2 | self.keys[index] & 3;
        }
    }

    #[cold]
    fn close(&mut self, index: usize) {
        self.keys.remove(index);
        self.open.remove(index);
    }
}

impl Cursor {
    pub(crate) fn between(self, from: RunTime, to: RunTime) -> Events {
        Events { cursor: self, from, to }
    }
}

/// Events on the aligned clock, each with its track.
pub struct Events {
    cursor: Cursor,
    from: RunTime,
    to: RunTime,
}

impl Events {
    /// Replaces `event` with the next, and returns its track. That is quicker than to iterate.
    #[inline]
    pub fn read(&mut self, event: &mut Event) -> Result<Option<Track>> {
        while let Some(track) = self.cursor.read(event)? {
            if event.end >= self.from {
                return Ok((event.start <= self.to).then_some(track));
            }
        }
        Ok(None)
    }
}

impl Iterator for Events {
    type Item = Result<(Track, Event)>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut event = Event::default();
        self.read(&mut event).map(|track| Some((track?, event))).transpose()
    }
}
