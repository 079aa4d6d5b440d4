//! Finds the rank that each sampled process belongs to.

use std::ops::Range;

use rankscope_spool::ProcessKey;
use rankscope_spool::journal::Frame;
use rankscope_trace::NodeTime;
use rankscope_trace::agent_frames::{Batch, Inside};
use rustc_hash::FxHashMap;

use super::family::Member;
use super::records::Frames;

const NO_AGENT: &str = "no agent ran on the node. `rankscope run` and `submit` start one, unless profile.agent is \
                        off or Slurm is older than 22.05; `exec` and `env` do not";
const NOT_FOUND: &str = "the rank did not reach the node's agent. They meet in /dev/shm, or in RANKSCOPE_SPOOL_DIR, \
                         which must have room, and which a container must share with the node";

/// The batches of one sampled process.
pub struct Stream<'a> {
    pub key: ProcessKey,
    pub origin: Origin,
    pub frames: &'a Frames,
}

/// What its first batch says of a process.
#[derive(Clone)]
pub struct Origin {
    ancestors: Vec<u32>,
    pub inside: Option<Inside>,
}

/// The streams of a rank and of what it started, and the time in which its pid is its own.
pub struct RankSamples<'a> {
    pub streams: Vec<&'a Stream<'a>>,
    /// As the agent saw it.
    pub pid: u32,
    pub during: Range<NodeTime>,
    /// What it means if there are no streams, unless none were wanted.
    pub absence: Option<&'static str>,
}

impl Origin {
    pub fn of(frames: &Frames) -> Origin {
        let Batch { ancestors, inside, .. } = batches(frames).next().map(|it| it.1).unwrap_or_default();
        Origin { ancestors, inside }
    }
}

/// Those that can be read, each with the time at which it ends.
pub fn batches(frames: &Frames) -> impl Iterator<Item = (NodeTime, Batch)> {
    let read = |(frame, json): (Frame, Vec<u8>)| {
        Some((NodeTime::from_ns(frame.time_ns), serde_json::from_slice(&json).ok()?))
    };
    frames.payloads().filter_map(read)
}

/// Shares out a host's streams among its ranks, which are in order of registration. Each goes to the
/// nearest in its lineage that is a rank.
pub fn assign<'a>(streams: &'a [Stream<'a>], ranks: &[&Member], had_agent: bool) -> Vec<RankSamples<'a>> {
    let (mut all, mut by_pid) = (Vec::<RankSamples>::new(), FxHashMap::<u32, Vec<usize>>::default());
    for Member { key, process, .. } in ranks {
        let (start, same_pid) = (NodeTime::from_ns(process.start_ns), by_pid.entry(key.pid).or_default());
        same_pid.last().into_iter().for_each(|&earlier| all[earlier].during.end = start);
        same_pid.push(all.len());
        all.push(RankSamples {
            streams: Vec::new(),
            pid: key.pid,
            during: start..NodeTime(i64::MAX),
            absence: process.wants_samples.then_some(if had_agent { NOT_FOUND } else { NO_AGENT }),
        });
    }
    for stream in streams {
        let span = [stream.key.created_ns, stream.frames.last_time_ns()].map(NodeTime::from_ns);
        for indices in
            [stream.key.pid].iter().chain(&stream.origin.ancestors).filter_map(|pid| by_pid.get(pid))
        {
            let overlaps =
                |index: &usize| all[*index].during.start <= span[1] && span[0] < all[*index].during.end;
            let owners: Vec<usize> = indices.iter().copied().filter(overlaps).collect();
            owners.iter().for_each(|&index| all[index].streams.push(stream));
            if !owners.is_empty() {
                break;
            }
        }
    }
    all
}
