//! A ring of records with one producer and any number of consumers, none of which ever waits.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use crate::mpi::Part;
use crate::record::Header;

/// How many MPI functions can be polls.
pub const POLL_KINDS: usize = 8;
/// Words before a ring's data.
pub(crate) const CONTROL_WORDS: usize = 512;

// Positions count words since the ring was made. Head and tail lie on different cache lines.
const HEAD: usize = 0;
const TAIL: usize = 64;
/// The journal has everything before this. The tail may be ahead of it, by what is in the backlog.
const SAVED: usize = TAIL + 1;
const UNFINISHED: usize = 1;
pub(crate) const CALL: usize = UNFINISHED;
pub(crate) const LOST: usize = CALL + 3 + 2 * Part::WORDS;
pub(crate) const POLLING_SINCE: usize = LOST + 3;
pub(crate) const POLLS: usize = POLLING_SINCE + 1;

/// What a thread has begun and not yet turned into a record. It is all that is known about the
/// last moments of a process that hangs or is killed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unfinished(pub(crate) [u64; Unfinished::WORDS]);

impl Unfinished {
    pub(crate) const WORDS: usize = POLLS + 3 + POLL_KINDS - UNFINISHED;

    /// The record of the MPI call that the thread is in, as it stood on entry and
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

    /// The body of the notice of loss that there has been no room for.
    pub fn lost(&self) -> Option<&[u64]> {
        Some(&self.0[LOST - UNFINISHED..POLLING_SINCE - UNFINISHED]).filter(|body| body[2] > 0)
    }

    /// The body of the record for the run of polls that is going on.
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

    /// How many words it can hold.
    #[inline]
    pub(crate) fn capacity(&self) -> u64 {
        self.data.len() as u64
    }

    /// The position after the last record.
    pub(crate) fn head(&self) -> u64 {
        self.control[HEAD].load(Acquire)
    }

    /// The position of the first record that has not been freed.
    pub(crate) fn tail(&self) -> u64 {
        self.control[TAIL].load(Acquire)
    }

    /// The share of the ring that is in use.
    pub(crate) fn fill(&self) -> f32 {
        let tail = self.tail();
        self.head().saturating_sub(tail) as f32 / self.data.len() as f32
    }

    pub(crate) fn unfinished(&self) -> Unfinished {
        Unfinished(std::array::from_fn(|i| self.control[UNFINISHED + i].load(Acquire)))
    }

    /// So many words from a position on. They hold records only until the tail passes them.
    pub(crate) fn words(&self, position: u64, count: usize) -> impl Iterator<Item = u64> + use<'a> {
        let (wrapped, ahead) = self.data.split_at(position as usize & (self.data.len() - 1));
        let ahead = &ahead[..count.min(ahead.len())];
        let wrapped = &wrapped[..(count - ahead.len()).min(wrapped.len())];
        ahead.iter().chain(wrapped).map(|word| word.load(Relaxed))
    }

    /// The tail, as it is after everything that this thread has read.
    pub(crate) fn tail_after_reading(&self) -> u64 {
        fence(SeqCst);
        self.tail()
    }

    /// Replaces `words` with the unread records, and returns the position of the first.
    pub(crate) fn peek(&self, words: &mut Vec<u64>) -> u64 {
        let tail = self.tail();
        words.clear();
        words.extend(self.words(tail, self.head().saturating_sub(tail).min(self.capacity()) as usize));
        // What somebody else has freed meanwhile, the producer may have been overwriting.
        let freed = self.tail_after_reading().saturating_sub(tail);
        words.drain(..words.len().min(freed as usize));
        tail + freed
    }

    /// Frees the words between two positions, unless somebody else has already taken any.
    pub(crate) fn take(&self, from: u64, to: u64) -> bool {
        self.control[TAIL].compare_exchange(from, to, Release, Relaxed).is_ok()
    }

    pub(crate) fn release(&self, position: u64) {
        self.control[TAIL].fetch_max(position, Release);
    }

    /// Notes that the journal has all records before a position, and frees them.
    pub(crate) fn mark_saved(&self, position: u64) {
        self.control[SAVED].fetch_max(position, Release);
        self.release(position);
    }

    pub(crate) fn saved(&self) -> u64 {
        self.control[SAVED].load(Acquire)
    }

    /// Writes a record at the head, where there must be room. Returns the new head.
    #[inline(always)]
    pub(crate) fn append(&self, head: u64, record: &[u64]) -> u64 {
        let (wrapped, ahead) = self.data.split_at(head as usize & (self.data.len() - 1));
        let store = |(slot, &word): (&AtomicU64, _)| slot.store(word, Relaxed);
        match ahead.get(..record.len()) {
            Some(slots) => slots.iter().zip(record).for_each(store),
            None => ahead.iter().chain(wrapped).zip(record).for_each(store),
        }
        let head = head + record.len() as u64;
        self.control[HEAD].store(head, Release);
        head
    }

    #[inline]
    pub(crate) fn load<const N: usize>(&self, at: usize) -> [u64; N] {
        std::array::from_fn(|i| self.control[at + i].load(Relaxed))
    }

    #[inline]
    pub(crate) fn store<const N: usize>(&self, at: usize, words: [u64; N]) {
        for (i, word) in words.into_iter().enumerate() {
            self.control[at + i].store(word, Relaxed);
        }
    }

    /// Stores a control word after all that came before it.
    #[inline]
    pub(crate) fn publish(&self, at: usize, word: u64) {
        self.control[at].store(word, Release);
    }
}
