//! A segment's waits and its part of the critical path, kept for whoever asked for the analysis.

use anyhow::Result;
use rankscope_trace::RunTime;
use rankscope_trace::spill_file::{ColumnWriter, Place, SpillFile};
use serde::{Deserialize, Serialize};

use crate::{Span, SpanKind, WaitKind};

const SHAPE: usize = 0;
const TIME: usize = 1;
const COLUMNS: usize = 2;
const BLOCK: usize = 1 << 15;

const KINDS: [SpanKind; 4] = [
    SpanKind::Wait(WaitKind::LateSender),
    SpanKind::Wait(WaitKind::LateReceiver),
    SpanKind::Wait(WaitKind::Collective),
    SpanKind::CriticalPath,
];

#[derive(Serialize, Deserialize)]
pub struct Spans {
    spill_file: SpillFile<COLUMNS>,
    #[serde(skip)]
    unsaved: Vec<Span>,
}

impl Spans {
    pub fn new(place: Place) -> Result<Spans> {
        Ok(Spans { spill_file: SpillFile::new(place)?, unsaved: Vec::new() })
    }

    #[inline]
    pub fn add(&mut self, span: Span) {
        self.unsaved.push(span);
    }

    /// Puts those so far in the spill file, if they are enough.
    pub fn save(&mut self) -> Result<()> {
        if self.unsaved.len() >= BLOCK { self.flush() } else { Ok(()) }
    }

    /// Comes after the last.
    pub fn flush(&mut self) -> Result<()> {
        let (mut out, rows, mut previous) = (ColumnWriter::new(), self.unsaved.len(), (0, RunTime(0)));
        for Span { kind, rank, on_gpu, start, end, cause } in self.unsaved.drain(..) {
            let kind = if let SpanKind::Wait(kind) = kind { kind as u64 } else { 3 };
            out.put(SHAPE, kind << 1 | u64::from(on_gpu));
            out.put_signed(SHAPE, i64::from(rank) - i64::from(previous.0));
            out.put(SHAPE, cause.map_or(0, |rank| u64::from(rank) + 1));
            out.put_signed(TIME, start - previous.1);
            out.put_signed(TIME, end - start);
            previous = (rank, start);
        }
        self.spill_file.push(&mut out, rows)
    }

    pub fn for_each(&self, visit: &mut dyn FnMut(Span)) -> Result<()> {
        for block in self.spill_file.blocks() {
            let (mut columns, mut rank, mut start) = (self.spill_file.read(block)?, 0, RunTime(0));
            for _ in 0..columns.rows {
                let bits = columns.take(SHAPE) as usize;
                rank += columns.take_signed(SHAPE);
                let cause = columns.take(SHAPE).checked_sub(1).map(|rank| rank as u32);
                start.0 += columns.take_signed(TIME);
                let end = RunTime(start.0 + columns.take_signed(TIME));
                visit(Span {
                    kind: KINDS[bits >> 1],
                    rank: rank as u32,
                    on_gpu: bits & 1 != 0,
                    start,
                    end,
                    cause,
                });
            }
        }
        Ok(())
    }
}
