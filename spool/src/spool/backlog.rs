//! Where threads put the oldest records of a ring that is full. They are packed, to about a sixteenth of their
//! size, and in the spool, so that they outlive the process.
//!
//! It is a ring too. An entry has the number of its ring, the positions there of its first word and
//! after its last, a length in bytes, and then that many bytes of a packed [`Chunk`].

use std::cell::Cell;
use std::ops::Range;
use std::sync::PoisonError;

use super::Spool;
use crate::pack::{Chunk, pack};
use crate::ring::Ring;

const ENTRY_HEADER_WORDS: usize = 4;
/// Memory is taken and given back in pieces of this size.
const SEGMENT_WORDS: u64 = (256 << 10) / 8;
/// This part is kept for [`Need::Vital`].
const RESERVE_DIVISOR: u64 = 8;

/// How much depends on a record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    Ordinary,
    /// Without it, later records would lose their meaning.
    Vital,
}

/// Those that have memory, numbered by position. Only the owner of a spool knows them.
#[derive(Default)]
pub(crate) struct Segments(Range<u64>);

#[derive(Clone, Copy)]
pub(crate) struct Backlog<'a> {
    pub(super) spool: &'a Spool,
    pub(super) ring: Ring<'a>,
    /// Where the ring's data lies in the spool.
    pub(super) first_word: usize,
}

thread_local! {
    /// A signal handler that records must not wait for the lock that its own thread holds.
    static IS_ADDING: Cell<bool> = const { Cell::new(false) };
}

impl Backlog<'_> {
    /// Returns false if there is no room, or no memory.
    pub(crate) fn add(&self, chunk: &Chunk, need: Need) -> bool {
        let mut bytes = Vec::with_capacity(chunk.words.len());
        pack(chunk, &mut bytes);
        let end = chunk.position + chunk.words.len() as u64;
        let mut entry = vec![chunk.ring as u64, chunk.position, end, bytes.len() as u64];
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        entry.extend(bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)));
        if IS_ADDING.replace(true) {
            return false;
        }
        let is_added = self.append(&entry, need);
        IS_ADDING.set(false);
        is_added
    }

    fn append(&self, entry: &[u64], need: Need) -> bool {
        let Segments(backed) = &mut *self.spool.segments.lock().unwrap_or_else(PoisonError::into_inner);
        let (head, capacity) = (self.ring.head(), self.ring.capacity());
        let (end, reserve) = (head + entry.len() as u64, capacity / RESERVE_DIVISOR);
        if end - self.ring.tail() > if need == Need::Vital { capacity } else { capacity - reserve } {
            return false;
        }
        while backed.end * SEGMENT_WORDS < end {
            if self.spool.back(self.segment(backed.end)).is_err() {
                return false;
            }
            backed.end += 1;
            // Once round the ring, a segment is the same memory as an earlier one.
            backed.start = backed.start.max(backed.end.saturating_sub(capacity / SEGMENT_WORDS));
        }
        self.ring.append(head, entry);
        true
    }

    /// Gives back the memory of what has been saved.
    pub(crate) fn shrink(&self) {
        // Segment by segment, so that no thread waits long for the lock.
        while let Ok(mut segments) = self.spool.segments.try_lock()
            && (segments.0.start + 1) * SEGMENT_WORDS <= self.ring.tail()
        {
            self.spool.mapping.discard(self.segment(segments.0.start));
            segments.0.start += 1;
        }
    }

    fn segment(&self, number: u64) -> Range<usize> {
        let start = self.first_word + (number * SEGMENT_WORDS % self.ring.capacity()) as usize;
        start..start + SEGMENT_WORDS as usize
    }

    /// Appends the chunks that are not saved and begin before their ring's entry in `limits`. Returns the
    /// position that may be released once they are.
    pub(crate) fn read(&self, rings: &[Ring], limits: &[u64], out: &mut Vec<u8>) -> u64 {
        let first_byte = out.len();
        loop {
            let tail = self.ring.tail();
            let head = self.ring.head().min(tail.saturating_add(self.ring.capacity()));
            let (mut at, mut first_kept) = (tail, head);
            while let Some(([ring, from, to, bytes], next)) = self.entry(at, head) {
                match rings.get(ring as usize).zip(limits.get(ring as usize)) {
                    Some((ring, _)) if to <= ring.saved() => {}
                    Some((_, &limit)) if from < limit => {
                        let words =
                            self.ring.words(at + ENTRY_HEADER_WORDS as u64, bytes.div_ceil(8) as usize);
                        let end = out.len() + bytes as usize;
                        words.for_each(|word| out.extend(word.to_ne_bytes()));
                        out.truncate(end);
                    }
                    _ => first_kept = first_kept.min(at),
                }
                at = next;
            }
            // If another consumer has freed these words, they may have been overwritten.
            if self.ring.tail_after_reading() == tail {
                return first_kept;
            }
            out.truncate(first_byte);
        }
    }

    /// The header of the entry at a position, and where the next begins.
    fn entry(&self, at: u64, head: u64) -> Option<([u64; ENTRY_HEADER_WORDS], u64)> {
        let room = head.checked_sub(at)?.checked_sub(ENTRY_HEADER_WORDS as u64)?;
        let mut words = self.ring.words(at, ENTRY_HEADER_WORDS);
        let header @ [_, _, _, bytes] = std::array::from_fn(|_| words.next().unwrap_or(0));
        (bytes.div_ceil(8) <= room).then(|| (header, at + ENTRY_HEADER_WORDS as u64 + bytes.div_ceil(8)))
    }

    pub(crate) fn release(&self, position: u64) {
        self.ring.release(position);
    }
}
