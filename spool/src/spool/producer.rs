//! The writing end of a ring. It never waits for a consumer: a full ring spills into the backlog, and when that
//! is full too, records are dropped and counted.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{MutexGuard, PoisonError};

use super::Spool;
use super::backlog::Need;
use crate::drain::DUE_FILL;
use crate::dropped::Dropped;
use crate::mpi::Part;
use crate::pack::Chunk;
use crate::record::{self, Header, Kind};
use crate::ring::{CALL, LOST, POLL_KINDS, POLLING_SINCE, POLLS, Ring};

/// How much of a full ring a thread packs at a time, at most: about a thousand calls.
const SPILL_WORDS: usize = 8192;

/// Only one may exist for a ring, except while it is dropping records.
pub struct Producer<'a> {
    ring: Ring<'a>,
    head: u64,
    /// The head may reach this without another look at the tail. Zero while records are being dropped.
    limit: u64,
    spool: &'a Spool,
    index: usize,
}

impl<'a> Producer<'a> {
    pub(crate) fn new(spool: &'a Spool, index: usize, ring: Ring<'a>) -> Producer<'a> {
        Producer { ring, head: ring.head(), limit: 0, spool, index }
    }

    /// Appends a record, or returns false if there is no room.
    #[inline(always)]
    pub fn try_push(&mut self, record: &[u64]) -> bool {
        if self.head + record.len() as u64 > self.limit && !self.make_room(record.len()) {
            return false;
        }
        self.head = self.ring.append(self.head, record);
        true
    }

    /// Appends a record that stands for `events` events, or counts them as lost.
    #[inline(always)]
    pub fn push_or_count(&mut self, record: &[u64], events: u64) -> bool {
        let pushed = self.try_push(record);
        if !pushed {
            self.count_lost(record, events);
        }
        pushed
    }

    /// Counts the events of a record that found no room, and keeps what later ones need in order to match.
    #[cold]
    pub fn count_lost(&mut self, record: &[u64], events: u64) {
        let mut dropped = self.dropped();
        let [from, to, count] = self.ring.load(LOST);
        let from = if dropped.is_none() { record[1] } else { from.min(record[1]) };
        self.ring.store(LOST, [from, to.max(record[2]), count + events]);
        let dropped = dropped.get_or_insert_with(|| Box::new(Dropped::new()));
        dropped.add(record, self.spool.meanings.load(Relaxed));
        self.limit = 0;
    }

    /// Publishes the call that this thread is entering, so that it shows even if it never returns.
    #[inline]
    pub fn enter(&mut self, function: u16, start_ns: u64, site: u64, parts: &[Part]) {
        let parts = &parts[..parts.len().min(2)];
        self.ring.store(CALL + 1, [start_ns, site]);
        for (i, part) in parts.iter().enumerate() {
            self.ring.store(CALL + 3 + i * Part::WORDS, part.to_words());
        }
        self.ring.publish(CALL, Header::new(Kind::MpiCall, function, 4 + parts.len() * Part::WORDS).0);
    }

    /// Publishes only that this thread is in a call, for one whose entry has a record of its own.
    #[inline]
    pub fn enter_other(&mut self, start_ns: u64) {
        self.ring.store(CALL + 1, [start_ns]);
        self.ring.publish(CALL, Header::new(Kind::Nccl, 0, 0).0);
    }

    /// Withdraws what [`Producer::enter`] or [`Producer::enter_other`] published.
    #[inline]
    pub fn leave(&mut self) {
        self.ring.publish(CALL, 0);
    }

    /// Adds an unsuccessful poll to the current run, or starts a new run after a longer gap. Returns whether it did the first.
    #[inline]
    pub fn fold_poll(
        &mut self,
        function: usize,
        start_ns: u64,
        end_ns: u64,
        site: u64,
        max_gap_ns: u64,
    ) -> bool {
        let [first_ns, last_ns] = self.ring.load(POLLS);
        let goes_on = first_ns != 0 && start_ns.saturating_sub(last_ns) <= max_gap_ns;
        if !goes_on {
            if first_ns == 0 {
                self.ring.store(POLLING_SINCE, [start_ns])
            } else {
                self.push_polls()
            }
            self.ring.store(POLLS, [start_ns, end_ns, site]);
        }
        self.count_poll(function);
        self.extend_polls(end_ns);
        goes_on
    }

    /// Adds one to the current run, whose end stays as it is.
    #[inline(always)]
    pub fn count_poll(&mut self, function: usize) {
        let counter = POLLS + 3 + function % POLL_KINDS;
        let [count] = self.ring.load(counter);
        self.ring.store(counter, [count + 1]);
    }

    /// Moves the end of the current run.
    #[inline(always)]
    pub fn extend_polls(&mut self, end_ns: u64) {
        self.ring.store(POLLS + 1, [end_ns]);
    }

    /// Turns the current run of polls, if there is one, into a record.
    #[inline]
    pub fn end_polls(&mut self) {
        if self.ring.load(POLLS) != [0] {
            self.push_polls();
        }
    }

    fn push_polls(&mut self) {
        let mut record = [0; 4 + POLL_KINDS];
        record[0] = Header::new(Kind::MpiPolls, 0, record.len()).0;
        record[1..].copy_from_slice(&self.ring.load::<{ 3 + POLL_KINDS }>(POLLS));
        self.push_or_count(&record, record[4..].iter().sum());
        self.ring.store(POLLS, [0; 3 + POLL_KINDS]);
    }

    #[cold]
    fn make_room(&mut self, words: usize) -> bool {
        let mut dropped = self.dropped();
        let may_record = dropped.is_none() || self.has_been_drained();
        let need = if self.index == 0 { Need::Vital } else { Need::Ordinary };
        let has_room = may_record && self.end_loss(&mut dropped) && self.free(words, need);
        let (tail, capacity) = (self.ring.tail(), self.ring.capacity());
        let due_words = (capacity as f32 * DUE_FILL) as u64;
        let is_due = self.head >= tail + due_words;
        if is_due {
            self.spool.call_agent();
        }
        // A record that passes this mark makes the ring due, and the next one comes here.
        let mark = if is_due { self.head } else { tail } + due_words;
        self.limit = if has_room { mark.min(tail + capacity) } else { 0 };
        has_room
    }

    /// Dropping goes on until a consumer has come, so that there are few gaps.
    fn has_been_drained(&self) -> bool {
        self.ring.fill() <= 0.5
    }

    /// A thread that has dropped records may never record again. Until it does, another can write for it.
    pub(crate) fn end_loss_for_another(mut self, is_last_chance: bool) {
        if let Ok(mut dropped) = self.spool.dropped[self.index].try_lock()
            && (is_last_chance || self.has_been_drained())
        {
            self.end_loss(&mut dropped);
        }
    }

    /// Writes the notice of what was dropped, if anything was. Returns false if that must wait.
    fn end_loss(&mut self, dropped: &mut Option<Box<Dropped>>) -> bool {
        self.head = self.ring.head();
        let Some(current) = dropped else { return true };
        let is_written = current.write_notice(self.ring.load(LOST), |record| {
            let has_room = self.free(record.len(), Need::Vital);
            if has_room {
                self.head = self.ring.append(self.head, record);
            }
            has_room
        });
        if is_written {
            self.ring.store(LOST, [0; 3]);
            *dropped = None;
        }
        is_written
    }

    fn free(&self, words: usize, need: Need) -> bool {
        let has_room = || self.head + words as u64 <= self.ring.tail() + self.ring.capacity();
        while !has_room() && self.spill(need) {}
        has_room()
    }

    /// Moves the oldest records out of the ring. Nobody else writes to it, so they cannot change meanwhile.
    fn spill(&self, need: Need) -> bool {
        let position = self.ring.tail();
        let unread = (self.head - position) as usize;
        let first = self.ring.words(position, unread).next().map_or(0, |header| Header(header).words());
        let wanted = SPILL_WORDS.min(self.ring.capacity() as usize / 4);
        let mut words: Vec<u64> = self.ring.words(position, wanted.max(first).min(unread)).collect();
        words.truncate(record::split(&words).map(<[u64]>::len).sum());
        if words.is_empty() {
            return false;
        }
        if self.spool.detail_end_ns() > 0 {
            self.spool.fold_into_totals(self.ring, position, &words);
            return true;
        }
        let end = position + words.len() as u64;
        let chunk = Chunk { ring: self.index, position, words, ..Chunk::default() };
        let is_added = self.spool.backlog().is_some_and(|backlog| backlog.add(&chunk, need));
        if is_added {
            self.ring.release(end);
        }
        is_added
    }

    fn dropped(&self) -> MutexGuard<'a, Option<Box<Dropped>>> {
        self.spool.dropped[self.index].lock().unwrap_or_else(PoisonError::into_inner)
    }
}
