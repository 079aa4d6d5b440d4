//! A ring of records with one producer and any number of consumers, none of which ever waits.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use crate::mpi::Part;
use crate::record::{Header, Kind};

/// How many MPI functions can be polls.
pub const POLL_KINDS: usize = 8;
/// Words before a ring's data.
pub(crate) const CONTROL_WORDS: usize = 512;

// Positions count words since the ring was made. Head and tail lie on different cache lines.
const HEAD: usize = 0;
const TAIL: usize = 64;
const UNFINISHED: usize = 1;
const CALL: usize = UNFINISHED;
const LOST: usize = CALL + 3 + 2 * Part::WORDS;
const POLLING_SINCE: usize = LOST + 3;
const POLLS: usize = POLLING_SINCE + 1;

/// What a thread has begun and not yet turned into a record. It is all that is known about the
/// last moments of a process that hangs or is killed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unfinished(pub(crate) [u64; Unfinished::WORDS]);

impl Unfinished {
    pub(crate) const WORDS: usize = POLLS + 3 + POLL_KINDS - UNFINISHED;

    /// The [`Kind::MpiCall`] record of the call that the thread is in, as it stood on entry and
    /// with `now_ns` for an end.
    pub fn call(&self, now_ns: u64) -> Option<Vec<u64>> {
        let [header, start_ns, site, ref parts @ ..] = self.0;
        let parts = parts[..2 * Part::WORDS].get(..Header(header).words().checked_sub(4)?)?;
        Some([&[header, start_ns, now_ns.max(start_ns), site], parts].concat())
    }

    /// Since when the thread has been in one call, or has polled in vain, if it still is.
    pub(crate) fn waiting_since_ns(&self, now_ns: u64) -> Option<u64> {
        let is_polling = self.polls().is_some_and(|polls| now_ns.saturating_sub(polls[1]) < 100_000_000);
        let polling = is_polling.then_some(self.0[POLLING_SINCE - UNFINISHED]);
        polling.or((self.0[0] != 0).then_some(self.0[1]))
    }

    /// The body of the [`Kind::Lost`] record that there has been no room for.
    pub fn lost(&self) -> Option<&[u64]> {
        Some(&self.0[LOST - UNFINISHED..POLLING_SINCE - UNFINISHED]).filter(|body| body[2] > 0)
    }

    /// The body of the [`Kind::MpiPolls`] record for the run that is going on.
    pub fn polls(&self) -> Option<&[u64]> {
        Some(&self.0[POLLS - UNFINISHED..]).filter(|body| body[0] > 0)
    }
}

/// A view of one ring in a spool. The data's length is a power of two.
#[derive(Clone, Copy)]
pub(crate) struct Ring<'a> {
    control: &'a [AtomicU64; CONTROL_WORDS],
    data: &'a [AtomicU64],
}

impl<'a> Ring<'a> {
    pub(crate) fn new(words: &'a [AtomicU64]) -> Option<Ring<'a>> {
        let (control, data) = words.split_first_chunk()?;
        data.len().is_power_of_two().then_some(Ring { control, data })
    }

    /// The share of the ring that is in use.
    pub(crate) fn fill(&self) -> f32 {
        let tail = self.control[TAIL].load(Relaxed);
        self.control[HEAD].load(Relaxed).saturating_sub(tail) as f32 / self.data.len() as f32
    }

    pub(crate) fn unfinished(&self) -> Unfinished {
        Unfinished(std::array::from_fn(|i| self.control[UNFINISHED + i].load(Acquire)))
    }

    /// Replaces `words` with the unread records, and returns the position of the first.
    pub(crate) fn peek(&self, words: &mut Vec<u64>) -> u64 {
        loop {
            let tail = self.control[TAIL].load(Acquire);
            let length = self.control[HEAD].load(Acquire).saturating_sub(tail).min(self.data.len() as u64);
            let (wrapped, first) = self.data.split_at(tail as usize & (self.data.len() - 1));
            words.clear();
            for piece in [first, wrapped] {
                let count = piece.len().min(length as usize - words.len());
                words.extend(piece[..count].iter().map(|word| word.load(Relaxed)));
            }
            // If another consumer has freed these words, the producer may have been overwriting them.
            fence(SeqCst);
            if self.control[TAIL].load(Relaxed) == tail {
                return tail;
            }
        }
    }

    /// Frees the words between two positions, unless another consumer has already taken any.
    pub(crate) fn take(&self, from: u64, to: u64) -> bool {
        self.control[TAIL].compare_exchange(from, to, Release, Relaxed).is_ok()
    }

    pub(crate) fn release(&self, position: u64) {
        self.control[TAIL].fetch_max(position, Release);
    }
}

/// The writing end of a ring. Only one may exist for a ring.
pub struct Producer<'a> {
    ring: Ring<'a>,
    head: u64,
    /// The head may reach this without another look at the tail. Zero while a loss is unrecorded.
    limit: u64,
}

impl<'a> Producer<'a> {
    pub(crate) fn new(ring: Ring<'a>) -> Producer<'a> {
        Producer { ring, head: ring.control[HEAD].load(Relaxed), limit: 0 }
    }

    /// Appends a record, or returns false if there is no room.
    #[inline(always)]
    pub fn try_push(&mut self, record: &[u64]) -> bool {
        if self.head + record.len() as u64 > self.limit && !self.make_room(record.len()) {
            return false;
        }
        self.append(record);
        true
    }

    /// Appends a record that stands for `events` events, or counts them as lost.
    #[inline(always)]
    pub fn push_or_count(&mut self, record: &[u64], events: u64) -> bool {
        let pushed = self.try_push(record);
        if !pushed {
            self.count_lost(record[1], record[2], events);
        }
        pushed
    }

    /// Records that events in the given span were lost.
    #[cold]
    pub fn count_lost(&mut self, start_ns: u64, end_ns: u64, events: u64) {
        let [from, to, count] = self.load(LOST);
        let from = if count == 0 { start_ns } else { from.min(start_ns) };
        self.store(LOST, [from, to.max(end_ns), count + events]);
        self.limit = 0;
    }

    /// Publishes the call that this thread is entering, so that it shows even if it never returns.
    #[inline]
    pub fn enter(&mut self, function: u16, start_ns: u64, site: u64, parts: &[Part]) {
        let parts = &parts[..parts.len().min(2)];
        self.store(CALL + 1, [start_ns, site]);
        for (i, part) in parts.iter().enumerate() {
            self.store(CALL + 3 + i * Part::WORDS, part.to_words());
        }
        self.ring.control[CALL]
            .store(Header::new(Kind::MpiCall, function, 4 + parts.len() * Part::WORDS).0, Release);
    }

    /// Publishes only that this thread is in a call, for one whose entry has a record of its own.
    #[inline]
    pub fn enter_other(&mut self, start_ns: u64) {
        self.store(CALL + 1, [start_ns]);
        self.ring.control[CALL].store(Header::new(Kind::Nccl, 0, 0).0, Release);
    }

    /// Withdraws what [`Producer::enter`] or [`Producer::enter_other`] published.
    #[inline]
    pub fn leave(&mut self) {
        self.ring.control[CALL].store(0, Release);
    }

    /// Adds an unsuccessful poll to the current run, or starts a new run after a longer gap.
    #[inline]
    pub fn fold_poll(&mut self, function: usize, start_ns: u64, end_ns: u64, site: u64, max_gap_ns: u64) {
        let [first_ns, last_ns] = self.load(POLLS);
        if first_ns == 0 || start_ns.saturating_sub(last_ns) > max_gap_ns {
            if first_ns == 0 {
                self.store(POLLING_SINCE, [start_ns])
            } else {
                self.push_polls()
            }
            self.store(POLLS, [start_ns, end_ns, site]);
        }
        let counter = POLLS + 3 + function % POLL_KINDS;
        let [count] = self.load(counter);
        self.store(counter, [count + 1]);
        self.store(POLLS + 1, [end_ns]);
    }

    /// Turns the current run of polls, if there is one, into a record.
    #[inline]
    pub fn end_polls(&mut self) {
        if self.ring.control[POLLS].load(Relaxed) != 0 {
            self.push_polls();
        }
    }

    fn push_polls(&mut self) {
        let mut record = [0; 4 + POLL_KINDS];
        record[0] = Header::new(Kind::MpiPolls, 0, record.len()).0;
        record[1..].copy_from_slice(&self.load::<{ 3 + POLL_KINDS }>(POLLS));
        self.push_or_count(&record, record[4..].iter().sum());
        self.store(POLLS, [0; 3 + POLL_KINDS]);
    }

    #[cold]
    fn make_room(&mut self, words: usize) -> bool {
        let limit = self.ring.control[TAIL].load(Acquire) + self.ring.data.len() as u64;
        let [from, to, count] = self.load(LOST);
        let notice = [Header::new(Kind::Lost, 0, 4).0, from, to, count];
        let notice = if count > 0 { &notice[..] } else { &[] };
        if self.head + (words + notice.len()) as u64 > limit {
            return false;
        }
        self.append(notice);
        self.store(LOST, [0; 3]);
        self.limit = limit;
        true
    }

    #[inline(always)]
    fn append(&mut self, record: &[u64]) {
        let (wrapped, ahead) = self.ring.data.split_at(self.head as usize & (self.ring.data.len() - 1));
        let store = |(slot, &word): (&AtomicU64, _)| slot.store(word, Relaxed);
        match ahead.get(..record.len()) {
            Some(slots) => slots.iter().zip(record).for_each(store),
            None => ahead.iter().chain(wrapped).zip(record).for_each(store),
        }
        self.head += record.len() as u64;
        self.ring.control[HEAD].store(self.head, Release);
    }

    #[inline]
    fn load<const N: usize>(&self, at: usize) -> [u64; N] {
        std::array::from_fn(|i| self.ring.control[at + i].load(Relaxed))
    }

    #[inline]
    fn store<const N: usize>(&self, at: usize, words: [u64; N]) {
        for (i, word) in words.into_iter().enumerate() {
            self.ring.control[at + i].store(word, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory(words: usize) -> Vec<AtomicU64> {
        (0..CONTROL_WORDS + words).map(|_| AtomicU64::new(0)).collect()
    }

    fn call(start: u64) -> [u64; 4] {
        [Header::new(Kind::MpiCall, 0, 4).0, start, start + 1, 0]
    }

    fn take(ring: Ring) -> Vec<u64> {
        let mut words = Vec::new();
        let position = ring.peek(&mut words);
        ring.release(position + words.len() as u64);
        words
    }

    #[test]
    fn a_full_ring_drops_counts_and_then_says_so_in_order() {
        let memory = memory(16);
        let ring = Ring::new(&memory).unwrap();
        let mut producer = Producer::new(ring);
        let pushed: Vec<bool> = (1..=6).map(|i| producer.push_or_count(&call(10 * i), 1)).collect();
        assert_eq!(pushed, [true, true, true, true, false, false]);
        assert_eq!(ring.unfinished().lost(), Some(&[50, 61, 2][..]));
        assert_eq!(take(ring), [call(10), call(20), call(30), call(40)].concat());

        assert!(producer.push_or_count(&call(70), 1));
        assert_eq!(take(ring), [[Header::new(Kind::Lost, 0, 4).0, 50, 61, 2], call(70)].concat());
        assert_eq!(ring.unfinished().lost(), None);
    }

    #[test]
    fn polls_fold_until_a_long_gap() {
        let memory = memory(64);
        let ring = Ring::new(&memory).unwrap();
        let mut producer = Producer::new(ring);
        for (function, start) in [(0, 100), (2, 115), (0, 130), (0, 500)] {
            producer.fold_poll(function, start, start + 10, 7, 20);
        }
        assert_eq!(take(ring)[1..], [100, 140, 7, 2, 0, 1, 0, 0, 0, 0, 0]);
        assert_eq!(ring.unfinished().polls(), Some(&[500, 510, 7, 1, 0, 0, 0, 0, 0, 0, 0][..]));
    }

    #[test]
    fn two_consumers_never_see_a_torn_record_and_together_see_all() {
        const RECORDS: u64 = 20_000;
        let memory = memory(256);
        let ring = Ring::new(&memory).unwrap();
        let consume = || {
            let (mut seen, mut words) = (Vec::new(), Vec::new());
            loop {
                let position = ring.peek(&mut words);
                for (i, record) in words.chunks(4).enumerate() {
                    assert_eq!(record, call(position / 4 + i as u64));
                    seen.push(record[1]);
                }
                ring.release(position + words.len() as u64);
                if position == RECORDS * 4 {
                    return seen;
                }
                std::thread::yield_now();
            }
        };
        let mut seen = std::thread::scope(|scope| {
            let consumers = [scope.spawn(consume), scope.spawn(consume)];
            let mut producer = Producer::new(ring);
            for i in 0..RECORDS {
                while !producer.try_push(&call(i)) {
                    std::thread::yield_now();
                }
            }
            consumers.map(|consumer| consumer.join().unwrap()).concat()
        });
        seen.sort_unstable();
        seen.dedup();
        assert_eq!(seen.len() as u64, RECORDS);
    }
}
