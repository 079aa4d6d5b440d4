//! One process whose frames are read as they come.

use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_spool::journal::Content;
use rankscope_spool::{Process, ProcessKey};
use rankscope_trace::agent_frames::Batch;
use rankscope_trace::slices::{Block, LAG_NS, Part};
use rankscope_trace::{NodeTime, RankReading, RankWriter};

use super::thinning::thin;
use crate::journal::rank::{self, Builder};
use crate::journal::readings;
use crate::journal::records::{Frames, Item, Replay};
use crate::journal::sample_reader::{Names, SampleReader};
use crate::journal::samples::{Origin, RankSamples};
use crate::journal::uses::Uses;

pub struct Followed {
    pub process: Process,
    pub uses: Uses,
    /// `None` once its last head has been written.
    pub reading: Option<Box<Reading>>,
}

/// What its next slices and heads are made from.
pub struct Reading {
    pub replay: Replay,
    pub builder: Builder,
    pub samples: SampleReader,
    pub readings: Vec<RankReading<NodeTime>>,
    /// How many of its skips are in slices.
    skips_cut: usize,
}

/// A process that the agent samples. It may turn out to belong to another rank than it first seemed to.
pub struct Sampled {
    pub origin: Origin,
    pub names: Vec<Names>,
}

pub type Streams = BTreeMap<ProcessKey, Sampled>;

impl Followed {
    pub fn new(key: ProcessKey, process: Process) -> Result<Followed> {
        let builder = Builder::new(RankWriter::in_memory()?, key, &process);
        let (replay, samples, readings, uses) = Default::default();
        let reading = Some(Box::new(Reading { replay, builder, samples, readings, skips_cut: 0 }));
        Ok(Followed { process, uses, reading })
    }

    /// `frames` gives its next ones of each kind.
    pub fn read<'a>(&mut self, frames: impl Fn(Content) -> Option<&'a Frames>) -> Result<()> {
        let Some(Reading { replay, builder, readings, .. }) = self.reading.as_deref_mut() else {
            return Ok(());
        };
        builder.info.death = frames(Content::Death).and_then(rank::death).or(builder.info.death.take());
        readings.extend(frames(Content::Readings).into_iter().flat_map(readings::read));
        thin(readings, |reading| (0, reading.time));
        for frame in frames(Content::Records).into_iter().flat_map(Frames::payloads) {
            replay.add(frame, |ring, item, frame| {
                if let Item::Record(record) = item {
                    self.uses.add(record);
                }
                builder.add(ring, item, frame)
            })?;
        }
        replay.shrink();
        Ok(())
    }
}

impl Reading {
    /// Takes those of the new batches that are the rank's.
    pub fn add_samples(
        &mut self,
        rank: &RankSamples,
        batches: &BTreeMap<ProcessKey, Vec<(NodeTime, Batch)>>,
        streams: &Streams,
    ) -> Result<()> {
        for stream in rank.streams.iter().map(|stream| stream.key) {
            for batch in batches.get(&stream).into_iter().flatten() {
                let (writer, since) = (&mut self.builder.writer, NodeTime::from_ns(batch.1.since_ns));
                self.samples.adopt(writer, stream, since, &streams[&stream].names);
                self.samples.add(writer, (rank, stream), batch)?;
            }
        }
        Ok(())
    }

    /// Takes out its part of a slice.
    pub fn cut(&mut self, process: String) -> Result<(Part, Vec<Block>)> {
        let Reading { replay, builder, skips_cut, .. } = self;
        let until = replay.last.map_or(builder.info.start, |frame| NodeTime::from_ns(frame.time_ns));
        let settled = builder.settle(replay, NodeTime(until.0 - LAG_NS))?;
        let skips = &builder.info.skips;
        let (blocks, tally) = builder.writer.cut(&skips[std::mem::replace(skips_cut, skips.len())..])?;
        Ok((Part { process, until, settled, tally }, blocks))
    }
}
