//! Moves a spool's new records to a journal. The agent does this, and the process itself when the
//! agent is absent or behind; both may do it at once.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use crate::budget;
use crate::clock::now_ns;
use crate::journal::{Content, Frame, Writer};
use crate::pack::{Chunk, pack};
use crate::record::{Header, Kind};
use crate::spool::Spool;

/// The longest that a record stays in a ring.
pub const FLUSH_PERIOD_NS: u64 = 500_000_000;
/// Whoever is kept from its work for this long was suspended, and the job with it.
pub const SUSPENSION_NS: u64 = 2_000_000_000;
/// Past the size budget, totals are written this rarely, so that the journal all but stops growing.
const TOTALS_PERIOD_NS: u64 = 30_000_000_000;
const UNWATCHED_NS: u64 = 200_000_000;
pub(crate) const DUE_FILL: f32 = 0.125;
/// A buffer that has grown past this for a backlog gives its memory back.
const KEPT_BYTES: usize = 2 << 20;

/// After a write has failed, the next try waits this many times as long as it took.
const RETRY_FACTOR: u64 = 50;
const MAX_RETRY_NS: u64 = 10_000_000_000;

/// Buffers that are reused from one pass to the next.
#[derive(Default)]
pub struct Drain {
    chunk: Chunk,
    /// What is in the rings, and the whole payload.
    recent: Vec<u8>,
    packed: Vec<u8>,
    /// Until then no write is worth packing a whole backlog for, since the last has failed.
    retry_ns: u64,
    passed_ns: u64,
    /// The end of the latest suspension, from which waits count anew.
    resumed_ns: u64,
}

impl Drain {
    /// Whether a spool that was last drained at `drained_ns` should be drained now.
    pub fn is_due(spool: &Spool, drained_ns: u64, now_ns: u64) -> bool {
        spool.fill() >= DUE_FILL
            || spool.has_unsaved_exit()
            || now_ns.saturating_sub(drained_ns) >= FLUSH_PERIOD_NS
    }

    /// Writes one frame. If that fails, the records stay in the spool. Returns false if the owner
    /// had already gone, so that nothing more can follow.
    pub fn pass(&mut self, spool: &Spool, journal: &mut Writer) -> io::Result<bool> {
        let (alive, exited_ns, time_ns) = (spool.owner_is_alive(), spool.exited_ns(), now_ns());
        if time_ns < self.retry_ns && alive && exited_ns == 0 {
            return Ok(alive);
        }
        let began_ns = time_ns;
        if began_ns - std::mem::replace(&mut self.passed_ns, began_ns) > SUSPENSION_NS {
            self.resumed_ns = began_ns;
        }
        // A process that died unwatched has no data from the time until it was found.
        let seen_ns = spool.heartbeat_ns().max(spool.written_ns()).max(exited_ns);
        let time_ns = if alive || time_ns.saturating_sub(seen_ns) < UNWATCHED_NS { time_ns } else { seen_ns };
        let detail_end_ns = spool.detail_end_ns();
        let mut waiting_since_ns = spool.gpu_stall_ns().unwrap_or(time_ns).min(time_ns);
        let rings: Vec<_> = spool.rings().collect();
        let (mut starts, mut read) = (vec![0; rings.len()], Vec::new());
        self.recent.clear();
        // Definitions are read last, so that they cover all the records of this pass.
        for (index, &ring) in rings.iter().enumerate().rev() {
            let chunk = &mut self.chunk;
            (chunk.ring, chunk.unfinished) = (index, ring.unfinished());
            chunk.position = ring.peek(&mut chunk.words);
            starts[index] = chunk.position;
            waiting_since_ns =
                waiting_since_ns.min(chunk.unfinished.waiting_since_ns(time_ns).unwrap_or(time_ns));
            // Past the budget, a few definitions are still worth their room, but not a flood.
            if detail_end_ns == 0 || index == 0 && ring.fill() < DUE_FILL {
                read.push((ring, chunk.position.saturating_add(chunk.words.len() as u64)));
            } else {
                spool.fold_into_totals(ring, chunk.position, &chunk.words);
                chunk.position = 0;
                chunk.words.clear();
            }
            pack(chunk, &mut self.recent);
        }
        let is_idle =
            alive && exited_ns == 0 && time_ns.saturating_sub(spool.written_ns()) < TOTALS_PERIOD_NS;
        if detail_end_ns > 0 && is_idle {
            return Ok(alive);
        }
        // Records enter the backlog before they leave their ring, so it has all that lie before those read.
        self.packed.clear();
        let backlog = spool.backlog().map(|it| (it, it.read(&rings, &starts, &mut self.packed)));
        self.packed.extend(&self.recent);
        if detail_end_ns > 0 {
            pack(&totals(spool, detail_end_ns), &mut self.packed);
        }
        let frame = Frame {
            content: if alive { Content::Records } else { Content::LastRecords },
            process: spool.key(),
            // Taken after reading: any frame that holds earlier records has its number by now.
            sequence: spool.next_sequence(),
            time_ns,
            exited_ns,
            unrecorded: spool.unrecorded(),
            waiting_ns: if alive { time_ns - waiting_since_ns.max(self.resumed_ns) } else { 0 },
        };
        let written = journal.append(&frame, &self.packed);
        self.packed.clear();
        self.packed.shrink_to(KEPT_BYTES);
        let bytes = written.inspect_err(|_| {
            self.retry_ns = began_ns + (RETRY_FACTOR * (now_ns() - began_ns)).min(MAX_RETRY_NS);
        })?;
        backlog.inspect(|(backlog, position)| backlog.release(*position));
        read.into_iter().for_each(|(ring, position)| ring.mark_saved(position));
        spool.spend(bytes, time_ns);
        Ok(alive)
    }
}

fn totals(spool: &Spool, detail_end_ns: u64) -> Chunk {
    let mut words = vec![Header::new(Kind::Totals, 0, 3 + spool.totals().len()).0, detail_end_ns, 0];
    words.extend(spool.totals().iter().map(|word| word.load(Relaxed)));
    Chunk { ring: budget::TOTALS_RING, words, ..Chunk::default() }
}
