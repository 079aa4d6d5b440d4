//! Moves a spool's new records to a journal. The agent does this, and the process itself when the
//! agent is absent or behind; both may do it at once.

use std::io;

use crate::clock::now_ns;
use crate::journal::{Content, Frame, Writer};
use crate::pack::{Chunk, pack};
use crate::spool::Spool;

/// The longest that a record stays in a ring.
pub const FLUSH_PERIOD_NS: u64 = 500_000_000;

/// Buffers that are reused from one pass to the next.
#[derive(Default)]
pub struct Drain {
    chunk: Chunk,
    packed: Vec<u8>,
}

impl Drain {
    /// Whether a spool that was last drained at `drained_ns` should be drained now.
    pub fn is_due(spool: &Spool, drained_ns: u64, now_ns: u64) -> bool {
        spool.fill() >= 0.125 || now_ns.saturating_sub(drained_ns) >= FLUSH_PERIOD_NS
    }

    /// Writes one frame. If that fails, the records stay in their rings. Returns false if the owner
    /// had already gone, so that nothing more can follow.
    pub fn pass(&mut self, spool: &Spool, journal: &mut Writer) -> io::Result<bool> {
        let (alive, exited_ns, time_ns) = (spool.owner_is_alive(), spool.exited_ns(), now_ns());
        let mut read = Vec::new();
        self.packed.clear();
        // Definitions are read last, so that they cover all the records of this pass.
        let rings: Vec<_> = spool.rings().enumerate().collect();
        for &(index, ring) in rings.iter().rev() {
            self.chunk.ring = index;
            self.chunk.unfinished = ring.unfinished();
            self.chunk.position = ring.peek(&mut self.chunk.words);
            pack(&self.chunk, &mut self.packed);
            read.push((ring, self.chunk.position.saturating_add(self.chunk.words.len() as u64)));
        }
        let frame = Frame {
            content: if alive { Content::Records } else { Content::LastRecords },
            process: spool.key(),
            // Taken after reading: any frame that holds earlier records has its number by now.
            sequence: spool.next_sequence(),
            time_ns,
            exited_ns,
            unrecorded: spool.unrecorded(),
        };
        journal.append(&frame, &self.packed)?;
        for (ring, position) in read {
            ring.release(position);
        }
        Ok(alive)
    }
}
