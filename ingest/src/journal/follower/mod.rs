//! Reads a node's journals while they grow, and turns them into [slices](rankscope_trace::slices) and heads.

mod cores;
mod followed;
mod inbox;
mod thinning;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use rankscope_spool::ProcessKey;
use rankscope_spool::journal::Content;
use rankscope_trace::agent_frames::NodeEntry;
use rankscope_trace::slices::{self, Block, Contents};
use rankscope_trace::{NodeTime, WallAnchor};

use self::followed::{Followed, Reading, Sampled, Streams};
use self::inbox::{Inbox, Writer};
use self::thinning::thin;
use super::family::{Family, Member};
use super::rank::{self, Seen};
use super::records::Frames;
use super::samples::{self, Origin, RankSamples, Stream};
use super::{call_counts, containers, node_log};

/// What the agent has to say of a process's end has come this long after it.
const AFTERMATH_NS: u64 = 3_000_000_000;

/// Where a follower writes.
pub struct Places {
    /// The folder of its slices, each of which has its number for a name.
    pub slices: PathBuf,
    /// The folder of its ranks' heads.
    pub heads: PathBuf,
    /// The folder of its node's database.
    pub nodes: PathBuf,
}

/// Follows one host.
pub struct Follower {
    run_dir: PathBuf,
    places: Places,
    inbox: Inbox,
    processes: BTreeMap<ProcessKey, Followed>,
    streams: Streams,
    nodes: BTreeMap<ProcessKey, NodeEntry>,
    next_slice: u64,
    /// The time of the latest frame that has been read.
    reached: Option<NodeTime>,
    /// The next slice, until it has been written. A disk may be full for a while.
    unwritten: Option<(Contents, Vec<Vec<Block>>)>,
    /// The CPU time so far that went on beside that of the busiest core.
    pub spared: Duration,
}

impl Follower {
    /// `host` is as in the journals' names.
    pub fn new(run_dir: &Path, host: &str, places: Places) -> Result<Follower> {
        [&places.slices, &places.heads, &places.nodes].into_iter().try_for_each(fs::create_dir_all)?;
        let ((processes, streams, nodes, next_slice, reached, unwritten, spared), inbox) =
            (Default::default(), Inbox::new(run_dir, host));
        Ok(Follower {
            run_dir: run_dir.into(),
            places,
            inbox,
            processes,
            streams,
            nodes,
            next_slice,
            reached,
            unwritten,
            spared,
        })
    }

    /// Looks for what has been written since the last time. Returns how many bytes are waiting.
    pub fn collect(&mut self) -> u64 {
        self.inbox.collect();
        self.inbox.unread.values().flat_map(Frames::entries).map(|entry| 1 + entry.stored_bytes()).sum()
    }

    /// The size of the largest launch so far.
    pub fn ranks(&self) -> u32 {
        self.processes
            .values()
            .filter_map(|it| Some(it.reading.as_ref()?.builder.info.ranks))
            .max()
            .unwrap_or(1)
    }

    /// Makes a slice of the oldest frames, with at most about so many bytes of any process's and so many nanoseconds.
    /// Returns whether more are waiting. With `is_last`, the journals will not grow. The slice says
    /// `may_replace_journals` only if none are.
    pub fn slice(&mut self, most: (u64, u64), is_last: bool, may_replace_journals: bool) -> Result<bool> {
        self.write()?;
        let (taken, has_more) = self.inbox.take(most, is_last);
        let times = || taken.values().flat_map(Frames::entries).map(|it| NodeTime::from_ns(it.frame.time_ns));
        let from = self.reached.or(times().min());
        self.reached = self.reached.max(times().max());
        taken.iter().try_for_each(|(&writer, frames)| self.meet(writer, frames))?;
        cores::spread(self.processes.iter_mut().collect(), &mut self.spared, |(&key, followed)| {
            followed.read(|content| taken.get(&(content, key)))
        })?;

        let of_samples = taken.iter().filter(|((content, _), _)| *content == Content::Samples).collect();
        let read = |(&(_, key), frames): (&Writer, _)| Ok((key, Vec::from_iter(samples::batches(frames))));
        let batches = BTreeMap::from_iter(cores::spread(of_samples, &mut self.spared, read)?);
        let cuts = self.for_each_process(|Followed { process, reading, .. }, key, rank, sampled| {
            let Some(reading) = reading else { return Ok(None) };
            if let Some((rank, _)) = rank {
                reading.add_samples(rank, &batches, sampled)?;
            }
            reading.cut(rank::process_name(&process.host, key)).map(Some)
        })?;
        for (stream, batches) in batches {
            let names = batches.into_iter().map(|(_, batch)| (batch.codes, batch.stacks));
            let names = names.filter(|(codes, stacks)| codes.items.len() + stacks.items.len() > 0);
            self.streams.entry(stream).and_modify(|sampled| sampled.names.extend(names));
        }

        let (parts, blocks) = cuts.into_iter().flatten().unzip();
        let wall = WallAnchor::from_ns(rankscope_spool::clock::raw_and_wall_ns());
        let wall_ns = [from, self.reached].map(|time| wall.wall_ns_at(time.unwrap_or(wall.raw)));
        let contents = Contents { wall_ns, may_replace_journals: may_replace_journals && !has_more, parts };
        self.unwritten = Some((contents, blocks));
        self.write().map(|()| has_more)
    }

    fn write(&mut self) -> Result<()> {
        let Some((contents, blocks)) = &self.unwritten else { return Ok(()) };
        slices::write(&self.places.slices.join(self.next_slice.to_string()), contents, blocks)?;
        (self.next_slice, self.unwritten) = (self.next_slice + 1, None);
        Ok(())
    }

    /// Makes room for whoever wrote some frames.
    fn meet(&mut self, (content, key): Writer, frames: &Frames) -> Result<()> {
        match content {
            Content::Node => add_to_node(self.nodes.entry(key).or_default(), frames),
            Content::Samples if !self.streams.contains_key(&key) => {
                self.streams.insert(key, Sampled { origin: Origin::of(frames), names: Vec::new() });
            }
            Content::Records if !self.processes.contains_key(&key) => {
                let followed = frames.process().map(|process| Followed::new(key, process)).transpose()?;
                self.processes.extend(followed.map(|followed| (key, followed)));
            }
            _ => {}
        }
        Ok(())
    }

    /// Writes the heads that follow on the slices so far, and returns the number of those. With `is_last`, they are
    /// the last.
    pub fn publish(&mut self, is_last: bool) -> Result<u64> {
        self.write()?;
        let (folder, next_slice, run_dir) =
            (self.places.heads.clone(), self.next_slice, self.run_dir.clone());
        let reached_ns = self.reached.unwrap_or_default().0 as u64;
        self.for_each_process(|Followed { process, reading, .. }, key, rank, _| {
            let name = rank::process_name(&process.host, key);
            let Some(Reading { replay, builder, samples, readings, .. }) = reading.as_deref_mut() else {
                return Ok(());
            };
            let has_ended = replay.last.is_some_and(|last| {
                (last.content == Content::LastRecords || last.exited_ns > 0)
                    && reached_ns.saturating_sub(last.time_ns) > AFTERMATH_NS
            });
            if let Some((streams, warnings)) = rank {
                let fork = builder.fork(samples, |writer| writer.head(&folder, next_slice))?;
                let (mut writer, mut info) =
                    fork.finish(replay.clone(), process, Seen { readings, streams, samples })?;
                info.warnings.extend(warnings);
                if has_ended || is_last {
                    samples.keep_hot_lines(&mut writer);
                    call_counts::add(&run_dir, &mut writer, &mut info);
                }
                writer.finish(&name, &info)?;
            } else {
                // It may have seemed to be a rank, until it started one.
                let _ = fs::remove_file(folder.join(name));
            }
            reading.take_if(|_| has_ended);
            Ok(())
        })?;
        let convert = |(&agent, entry): (_, &NodeEntry)| {
            node_log::convert(agent, [entry.clone()].into_iter(), &self.places.nodes)
        };
        self.nodes.iter().try_for_each(convert).map(|()| next_slice)
    }

    /// Removes the journals that the slices and the heads have taken the place of.
    pub fn remove_spent_journals(&mut self) {
        self.inbox.remove_spent();
    }

    /// Visits each process with its key and, if it is a rank, its streams and what the report should say of it.
    fn for_each_process<R: Send>(
        &mut self,
        visit: impl Fn(&mut Followed, ProcessKey, Option<(&RankSamples, Vec<String>)>, &Streams) -> Result<R>
        + Sync,
    ) -> Result<Vec<R>> {
        let frames = |content, key| &self.inbox.unread[&(content, key)];
        let stream = |(&key, it): (_, &Sampled)| Stream {
            key,
            origin: it.origin.clone(),
            frames: frames(Content::Samples, key),
        };
        let member = |(&key, it): (_, &Followed)| {
            Member::new(key, it.process.clone(), frames(Content::Records, key)).knowing(it.uses)
        };
        let streams = Vec::from_iter(self.streams.iter().map(stream));
        let mut members = Vec::from_iter(self.processes.iter().map(member));
        containers::renumber(&mut members, &streams);
        let family = Family::of(&members);
        let ranks = Vec::from_iter(members.iter().filter(|member| family.is_rank(&member.key)));
        let assigned = samples::assign(&streams, &ranks, true);
        let mut ranks = ranks.iter().zip(&assigned).peekable();
        let with_rank = |(&key, followed)| (key, followed, ranks.next_if(|(rank, _)| rank.own_key == key));
        cores::spread(
            self.processes.iter_mut().map(with_rank).collect(),
            &mut self.spared,
            |(key, followed, rank)| {
                visit(followed, key, rank.map(|(rank, own)| (own, family.warnings(rank))), &self.streams)
            },
        )
    }
}

fn add_to_node(whole: &mut NodeEntry, frames: &Frames) {
    for NodeEntry { mut node, pings, readings, node_readings } in node_log::entries(frames) {
        if node.gpus.is_empty() {
            node.gpus = std::mem::take(&mut whole.node.gpus);
        }
        whole.node = node;
        whole.pings.extend(pings);
        whole.readings.extend(readings);
        whole.node_readings.extend(node_readings);
    }
    thin(&mut whole.pings, |ping| (0, ping.sent));
    thin(&mut whole.readings, |&(gpu, time, _)| (gpu, time));
    thin(&mut whole.node_readings, |reading| (0, reading.time));
}
