//! Events of one track, in order of start, as a block of columns. `docs/formats.md` lists them.

use anyhow::Result;

use super::columns::{ColumnReader, ColumnWriter};
use crate::{CommunicatorId, Event, NodeTime, Operation, Peer, Phase, Role, StringId};

const GAP: usize = 0;
const DURATION: usize = 1;
const NAME: usize = 2;
const SITE: usize = 3;
const REPEATS: usize = 4;
const BYTES: usize = 5;
const CORRELATION: usize = 6;
const DETAILS: usize = 7;
const UNFINISHED: usize = 8;
const OPERATIONS: usize = 9;
const ROLE: usize = 10;
const COMMUNICATOR: usize = 11;
const PEER: usize = 12;
const TAG: usize = 13;
const OPERATION_BYTES: usize = 14;
const REQUEST: usize = 15;
const COLUMNS: usize = 16;

/// The values that the next row is stored relative to.
#[derive(Clone, Copy, Default)]
struct Previous {
    end: i64,
    correlation: u64,
    request: u64,
}

pub fn encode(events: &[Event<NodeTime>]) -> Result<Vec<u8>> {
    let optional = |value: Option<u64>| value.map_or(0, |value| value.saturating_add(1));
    let (mut out, mut previous) = (ColumnWriter::<COLUMNS>::new(), Previous::default());
    for event in events {
        out.put_signed(GAP, event.start.0 - previous.end);
        out.put(DURATION, (event.end - event.start) as u64);
        out.put(NAME, event.name.0.into());
        out.put(SITE, event.site.0.into());
        out.put(REPEATS, event.repeats);
        out.put(BYTES, optional(event.bytes));
        out.put_signed(CORRELATION, event.correlation.wrapping_sub(previous.correlation) as i64);
        out.put(DETAILS, event.details.0.into());
        out.put(UNFINISHED, event.unfinished.into());
        out.put(OPERATIONS, event.operations.len() as u64);
        (previous.end, previous.correlation) = (event.end.0, event.correlation);
        for operation in &event.operations {
            out.put(ROLE, (operation.role as u64) << 2 | (operation.phase as u64 + 1));
            out.put(COMMUNICATOR, operation.communicator.0.into());
            let peer = match operation.peer {
                Peer::Nobody => 0,
                Peer::Any => 1,
                Peer::Rank(rank) => u64::from(rank) + 2,
            };
            out.put(PEER, peer);
            out.put(TAG, optional(operation.tag.map(u64::from)));
            out.put(OPERATION_BYTES, optional(operation.bytes));
            if operation.phase != Phase::Whole {
                out.put_signed(REQUEST, operation.request.wrapping_sub(previous.request) as i64);
                previous.request = operation.request;
            }
        }
    }
    out.finish_tightly(events.len())
}

/// Decodes a block one event at a time, so that thousands can be open at once.
pub struct EventCursor {
    columns: ColumnReader<COLUMNS>,
    previous: Previous,
    /// The end of the current event, and the start of the next. Times are decoded one event ahead, so that
    /// the choice among several blocks need not wait for them.
    ahead: (NodeTime, NodeTime),
}

impl EventCursor {
    pub fn new(block: &[u8]) -> Result<EventCursor> {
        let mut columns = ColumnReader::new(block)?;
        let ahead = (NodeTime(0), NodeTime::from_ns(columns.take_signed(GAP) as u64));
        Ok(EventCursor { columns, previous: Previous::default(), ahead })
    }

    /// Moves on to the next event, and returns its start.
    #[inline(always)]
    pub fn start(&mut self) -> Option<NodeTime> {
        self.columns.rows = self.columns.rows.checked_sub(1)?;
        let start = self.ahead.1;
        let end = NodeTime::from_ns((start.0 as u64).saturating_add(self.columns.take(DURATION)));
        self.ahead = (end, NodeTime::from_ns(end.0.wrapping_add(self.columns.take_signed(GAP)) as u64));
        Some(start)
    }

    /// Begins to fetch about so many events.
    #[inline]
    pub fn foresee(&self, events: usize) {
        self.columns.foresee(events);
    }

    /// When that event ends.
    #[inline(always)]
    pub fn end(&self) -> NodeTime {
        self.ahead.0
    }

    /// Fills in all but the times of that event, and returns its end.
    #[inline(always)]
    pub fn read<Time>(&mut self, event: &mut Event<Time>) -> NodeTime {
        let (columns, previous) = (&mut self.columns, &mut self.previous);
        previous.correlation = previous.correlation.wrapping_add_signed(columns.take_signed(CORRELATION));
        event.name = StringId(columns.take(NAME) as u32);
        event.repeats = columns.take(REPEATS);
        event.site = StringId(columns.take(SITE) as u32);
        event.bytes = columns.take(BYTES).checked_sub(1);
        event.correlation = previous.correlation;
        event.details = StringId(columns.take(DETAILS) as u32);
        event.unfinished = columns.take(UNFINISHED) != 0;
        event.operations.clear();
        for _ in 0..columns.take(OPERATIONS).min(columns.left(ROLE) as u64) {
            event.operations.push(self.operation());
        }
        self.ahead.0
    }

    /// Frees the memory of the events before that one, and of the later ones that start after a time. Of the first of
    /// those it keeps the times.
    pub fn keep_until(&mut self, until: NodeTime) {
        let (place, previous, ahead) = (self.columns.place(), self.previous, self.ahead);
        let mut event = Event::<NodeTime>::default();
        self.read(&mut event);
        while self.start().is_some_and(|start| start <= until) {
            self.read(&mut event);
        }
        self.columns.keep_since(place);
        (self.previous, self.ahead) = (previous, ahead);
    }

    #[inline(always)]
    fn operation(&mut self) -> Operation {
        let columns = &mut self.columns;
        let what = columns.take(ROLE) as usize;
        let phase = [Phase::Whole, Phase::Whole, Phase::Post, Phase::Complete][what & 3];
        if phase != Phase::Whole {
            self.previous.request = self.previous.request.wrapping_add_signed(columns.take_signed(REQUEST));
        }
        Operation {
            role: Role::ALL[(what >> 2) % Role::ALL.len()],
            phase,
            communicator: CommunicatorId(columns.take(COMMUNICATOR) as u32),
            peer: match columns.take(PEER) {
                0 => Peer::Nobody,
                1 => Peer::Any,
                rank => Peer::Rank((rank - 2) as u32),
            },
            tag: columns.take(TAG).checked_sub(1).map(|tag| tag as u32),
            bytes: columns.take(OPERATION_BYTES).checked_sub(1),
            request: if phase == Phase::Whole { 0 } else { self.previous.request },
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::option::of;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn all(mut cursor: EventCursor) -> Vec<Event<NodeTime>> {
        let next = || {
            let mut event = Event { start: cursor.start()?, ..Event::default() };
            event.end = cursor.read(&mut event);
            Some(event)
        };
        std::iter::from_fn(next).collect()
    }

    prop_compose! {
        fn operation()(
            role in 0..8usize, phase in 0..3usize, communicator: u32, tag: Option<u32>, bytes in of(0..u64::MAX),
            peer in prop_oneof![Just(Peer::Nobody), Just(Peer::Any), any::<u32>().prop_map(Peer::Rank)], request: u64,
        ) -> Operation {
            let (phase, request) = [(Phase::Whole, 0), (Phase::Post, request), (Phase::Complete, request)][phase];
            Operation { role: Role::ALL[role], phase, communicator: CommunicatorId(communicator), peer, tag, bytes, request }
        }
    }

    prop_compose! {
        fn event()(
            ids: [u32; 3], start in 0..1i64 << 60, length in 0..1i64 << 60, repeats in 0..3u64, bytes in of(0..99u64),
            correlation: u64, unfinished: bool, operations in vec(operation(), 0..3),
        ) -> Event<NodeTime> {
            let [name, site, details] = ids.map(StringId);
            let (start, end, operations) = (NodeTime(start), NodeTime(start + length), operations.into());
            Event { name, start, end, repeats, site, bytes, correlation, details, unfinished, operations }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

        #[test]
        fn events_come_back_as_they_went_in(events in vec(event(), 0..20)) {
            prop_assert_eq!(all(EventCursor::new(&encode(&events).unwrap()).unwrap()), events);
        }

        #[test]
        fn the_part_that_is_kept_reads_as_before(mut events in vec(event(), 1..20), from: usize, count: usize) {
            events.sort_by_key(|event| event.start);
            let wanted = &events[from % events.len()..];
            let wanted = &wanted[..=count % wanted.len()];
            let mut cursor = EventCursor::new(&encode(&events).unwrap()).unwrap();
            while cursor.start() != Some(wanted[0].start) {
                cursor.read(&mut Event::<NodeTime>::default());
            }
            cursor.keep_until(wanted[wanted.len() - 1].start);
            let mut first = Event { start: wanted[0].start, ..Event::default() };
            first.end = cursor.read(&mut first);
            let rest = all(cursor);
            prop_assert!(rest.len() <= wanted.len());
            prop_assert_eq!((&first, &rest[..wanted.len() - 1]), (&wanted[0], &wanted[1..]));
        }

        #[test]
        fn a_damaged_block_is_refused_or_unharmed(events in vec(event(), 1..20), at: usize, flip in 1..=255u8) {
            let mut block = encode(&events).unwrap();
            let at = at % block.len();
            block[at] ^= flip;
            if let Ok(cursor) = EventCursor::new(&block) {
                prop_assert_eq!(all(cursor), events);
            }
        }
    }
}
