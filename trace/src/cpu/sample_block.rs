//! Samples as a block of columns.

use anyhow::{Context, Result};

use super::{Sample, StackId, State};
use crate::NodeTime;
use crate::storage::columns::{ColumnReader, ColumnWriter};

const TIME: usize = 0;
const THREAD: usize = 1;
const WEIGHT: usize = 2;
const STATE: usize = 3;
const STACK: usize = 4;
const COLUMNS: usize = 5;
/// No sum of damaged weights can overflow.
const MAX_WEIGHT_NS: u64 = 1 << 48;

/// `samples` is in order of time.
pub fn encode(samples: &[Sample<NodeTime>]) -> Result<Vec<u8>> {
    let (mut out, mut time, mut thread) = (ColumnWriter::<COLUMNS>::new(), 0, 0);
    for sample in samples {
        out.put_signed(TIME, sample.time.0.wrapping_sub(time));
        out.put_signed(THREAD, i64::from(sample.thread) - thread);
        out.put(WEIGHT, sample.weight_ns.max(0) as u64);
        out.put(STATE, sample.state as u64);
        out.put(STACK, sample.stack.0.into());
        (time, thread) = (sample.time.0, sample.thread.into());
    }
    out.finish_tightly(samples.len())
}

pub fn decode(block: &[u8]) -> Result<Vec<Sample<NodeTime>>> {
    let (mut columns, mut time, mut thread) = (ColumnReader::<COLUMNS>::new(block)?, 0i64, 0i64);
    let rows = columns.rows;
    let sample = |_| {
        time = time.wrapping_add(columns.take_signed(TIME));
        thread = thread.wrapping_add(columns.take_signed(THREAD));
        Ok(Sample {
            thread: thread as u32,
            time: NodeTime::from_ns(time as u64),
            weight_ns: columns.take(WEIGHT).min(MAX_WEIGHT_NS) as i64,
            state: *State::ALL.get(columns.take(STATE) as usize).context("a sample has no known state")?,
            stack: StackId(columns.take(STACK) as u32),
        })
    };
    (0..rows).map(sample).collect()
}
