//! One row of the viewer: a thread or a GPU stream.
//!
//! A Perfetto track is a stack, on which an end closes the latest begin. Two slices that overlap
//! without nesting would swap their ends there, so a row has as many tracks as it needs. They share
//! a name, and the viewer draws such siblings as one.

use anyhow::Result;
use rankscope_trace::RunTime;

use super::proto::{TrackDescriptor, TrackEvent};
use super::writer::{End, Writer};

/// Some versions of Perfetto count depth in a byte.
const MAX_DEPTH: usize = 250;

pub struct Row {
    process: u64,
    name: String,
    place: i32,
    max_depth: usize,
    lanes: Vec<Lane>,
}

struct Lane {
    track: u64,
    /// The ends of the open slices, innermost last.
    open: Vec<End>,
}

impl Row {
    /// A row at `place` within a process, on which a slice that lies within another is its child.
    pub fn nested(process: u64, name: String, place: i32) -> Row {
        Row { process, name, place, max_depth: MAX_DEPTH, lanes: Vec::new() }
    }

    /// A row without children: a kernel that runs during another was not called by it.
    pub fn flat(process: u64, name: String, place: i32) -> Row {
        Row { max_depth: 1, ..Row::nested(process, name, place) }
    }

    /// Slices must come in order of start, the outer first.
    pub fn add(&mut self, writer: &mut Writer, start: RunTime, end: End, slice: TrackEvent) -> Result<()> {
        for lane in &mut self.lanes {
            lane.close_until(writer, start)?;
            if lane.open.len() < self.max_depth && lane.open.last().is_none_or(|outer| end.time <= outer.time)
            {
                writer.begin(lane.track, start, slice, &end)?;
                lane.open.push(end);
                return Ok(());
            }
        }
        let track = writer.add_track(TrackDescriptor {
            name: Some(self.name.clone()),
            parent_uuid: Some(self.process),
            sibling_order_rank: Some(self.place),
            ..Default::default()
        })?;
        writer.begin(track, start, slice, &end)?;
        self.lanes.push(Lane { track, open: vec![end] });
        Ok(())
    }

    pub fn finish(mut self, writer: &mut Writer) -> Result<()> {
        self.lanes.iter_mut().try_for_each(|lane| lane.close_until(writer, RunTime(i64::MAX)))
    }
}

impl Lane {
    /// Ends may be written late: Perfetto sorts by time, and keeps the file's order among equals.
    fn close_until(&mut self, writer: &mut Writer, time: RunTime) -> Result<()> {
        while let Some(end) = self.open.pop_if(|end| end.time <= time) {
            writer.end(self.track, end)?;
        }
        Ok(())
    }
}
