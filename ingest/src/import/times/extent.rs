//! The stretch of time that a file is of, apart from events that lie far from all the others.

use std::collections::BTreeMap;

use rankscope_trace::{Event, NodeTime};

const MINUTE_NS: i64 = 60_000_000_000;
const DAY_NS: i64 = 24 * 60 * MINUTE_NS;
/// Events are counted by their start, in stretches of two to this power of nanoseconds, which is 17 s.
const STRETCH_BITS: u32 = 34;
/// Two months of them.
const MAX_STRETCHES: usize = 300_000;
/// A silence that is not this many times as long as all that was recorded may be the program's own.
const SILENCE_RATIO: i64 = 100;

/// Some events that are close together.
#[derive(Clone, Copy)]
pub struct Body {
    pub first: NodeTime,
    pub last_start: NodeTime,
    /// Among those that are not absurdly long.
    pub last_end: NodeTime,
    events: u64,
}

impl Body {
    pub fn holds(&self, start: NodeTime, end: NodeTime) -> bool {
        (self.first..=self.last_end).contains(&start) && end - self.last_end < DAY_NS
    }

    #[inline]
    fn join(&mut self, other: Body) {
        self.first = self.first.min(other.first);
        self.last_start = self.last_start.max(other.last_start);
        self.last_end = self.last_end.max(other.last_end);
        self.events += other.events;
    }
}

#[derive(Default)]
pub struct Extent {
    stretches: BTreeMap<i64, Body>,
}

impl Extent {
    #[inline]
    pub fn add(&mut self, &Event { start, end, unfinished, .. }: &Event<NodeTime>) {
        let last_end = if unfinished || end - start >= DAY_NS { start } else { end };
        let (own, has_room) = (
            Body { first: start, last_start: start, last_end, events: 1 },
            self.stretches.len() < MAX_STRETCHES,
        );
        match self.stretches.get_mut(&(start.0 >> STRETCH_BITS)) {
            Some(stretch) => stretch.join(own),
            None if has_room => drop(self.stretches.insert(start.0 >> STRETCH_BITS, own)),
            None => {}
        }
    }

    pub fn last_end(&self) -> Option<NodeTime> {
        self.stretches.values().map(|stretch| stretch.last_end).max()
    }

    /// All events but a few that a long silence parts from the rest.
    pub fn body(&self, is_dense: bool) -> Option<Body> {
        let least_silence_ns = if is_dense { MINUTE_NS } else { DAY_NS };
        let mut islands: Vec<Body> = Vec::new();
        for &stretch in self.stretches.values() {
            match islands.last_mut() {
                Some(island) if stretch.first - island.last_end < least_silence_ns => island.join(stretch),
                _ => islands.push(stretch),
            }
        }
        let largest = *islands.iter().max_by_key(|island| island.events)?;
        let belongs = |island: &Body| {
            let silence_ns = (island.first - largest.last_end).max(largest.first - island.last_end);
            let is_few = island.events <= (largest.events / 100).max(2) && island.events < largest.events;
            silence_ns < DAY_NS && !(is_few && silence_ns / SILENCE_RATIO > largest.last_end - largest.first)
        };
        let mut body = largest;
        islands.into_iter().filter(belongs).for_each(|island| body.join(island));
        Some(body)
    }
}
