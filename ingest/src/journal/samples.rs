//! Puts the sampler's batches into the database of the rank that they belong to.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use rankscope_spool::ProcessKey;
use rankscope_trace::agent_frames::{Batch, Inside};
use rankscope_trace::cpu::{Counts, Faults, Method, Sampling};
use rankscope_trace::{Ending, FrameId, NodeTime, ProcessInfo, RankWriter, Sample, StackId};
use rustc_hash::FxHashMap;

use super::family::Member;
use super::frames::{Builds, Namer};
use super::records::Frames;

const NO_AGENT: &str = "no agent ran on the node. `rankscope run` and `submit` start one, unless profile.agent is \
                        off or Slurm is older than 22.05; `exec` and `env` do not";
const NOT_FOUND: &str = "the rank did not reach the node's agent. They meet in /dev/shm, or in RANKSCOPE_SPOOL_DIR, \
                         which must have room, and which a container must share with the node";
/// A rank may outlive its last batch by this much without anything being amiss.
const SLACK_NS: i64 = 5_000_000_000;
/// Of the stacks that have page faults, so many are kept: those that go on having them for longest.
const MOST_FAULTING: usize = 64;

/// The batches of one sampled process.
pub struct Stream<'a> {
    pub key: ProcessKey,
    /// Its pid, and then its ancestors'.
    lineage: Vec<u32>,
    pub inside: Option<Inside>,
    pub frames: &'a Frames,
}

/// The streams of a rank and of what it started, and the time in which its pid is its own.
pub struct RankSamples<'a> {
    streams: Vec<&'a Stream<'a>>,
    /// As the agent saw it.
    pid: u32,
    during: Range<NodeTime>,
    /// What it means if there are no streams, unless none were wanted.
    absence: Option<&'static str>,
}

/// What the sampler's numbers for stacks stand for. It numbers a stack again once it has forgotten it, so
/// there may be millions. They are kept as runs, which only a lost batch breaks.
#[derive(Default)]
struct StackIds(BTreeMap<u64, Vec<StackId>>);

impl StackIds {
    fn insert(&mut self, number: u64, stack: StackId) {
        match self.0.range_mut(..=number).next_back() {
            Some((first, run)) if first + run.len() as u64 == number => run.push(stack),
            _ => _ = self.0.insert(number, vec![stack]),
        }
    }

    /// The empty stack for a number that is not known.
    fn get(&self, number: u64) -> StackId {
        let run = self.0.range(..=number).next_back();
        run.and_then(|(first, run)| run.get((number - first) as usize)).copied().unwrap_or_default()
    }
}

impl<'a> Stream<'a> {
    pub fn new(key: ProcessKey, frames: &'a Frames) -> Stream<'a> {
        let first = frames.payloads().find_map(|(_, json)| serde_json::from_slice::<Batch>(&json).ok());
        let Batch { ancestors, inside, .. } = first.unwrap_or_default();
        Stream { key, lineage: std::iter::once(key.pid).chain(ancestors).collect(), inside, frames }
    }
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
        for indices in stream.lineage.iter().filter_map(|pid| by_pid.get(pid)) {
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

impl RankSamples<'_> {
    /// Returns the builds that the samples fell in.
    pub fn write(&self, writer: &mut RankWriter, info: &mut ProcessInfo) -> Result<Builds> {
        let (mut sampling, mut namer) = (Sampling::default(), Namer::default());
        // Each stack's caller and frame, and its time on the CPU.
        let mut tree: FxHashMap<StackId, (StackId, FrameId)> = FxHashMap::default();
        let mut weights: FxHashMap<StackId, i64> = FxHashMap::default();
        let (mut busiest_ns, mut counts) = (-1, BTreeMap::<StackId, Counts>::new());
        let mut faults = BTreeMap::<StackId, Faults<NodeTime>>::new();
        for stream in &self.streams {
            let (mut codes, mut stacks) = (FxHashMap::default(), StackIds::default());
            let (mut reached, mut has_failed) = (NodeTime::from_ns(stream.key.created_ns), false);
            let (mut placement, mut cpu_ns) = (None, 0);
            for (frame, json) in stream.frames.payloads() {
                let Ok(batch) = serde_json::from_slice::<Batch>(&json) else { continue };
                for (number, code) in (u64::from(batch.codes.earlier)..).zip(batch.codes.items) {
                    codes.insert(number, namer.add(code));
                }
                for (number, (caller, code, address)) in
                    (u64::from(batch.stacks.earlier) + 1..).zip(batch.stacks.items)
                {
                    let Some(&code) = codes.get(&u64::from(code)) else { continue };
                    let mut stack = stacks.get(caller.into());
                    for &frame in namer.frames(writer, code, address) {
                        let caller = std::mem::take(&mut stack);
                        stack = writer.stack(caller, frame);
                        tree.insert(stack, (caller, frame));
                    }
                    stacks.insert(number, stack);
                }
                for sample in
                    batch.threads.iter().flat_map(|it| it.iter()).filter(|it| self.during.contains(&it.time))
                {
                    let stack = stacks.get(sample.stack.0.into());
                    if sample.state.is_on_cpu() {
                        *weights.entry(stack).or_default() += sample.weight_ns;
                        cpu_ns += sample.weight_ns;
                    }
                    // After an `exec` that leaves the probe behind, only samples show that the rank lives on.
                    if !info.active && info.ending == Ending::Killed && sample.thread == info.pid {
                        info.end = info.end.max(sample.time);
                    }
                    writer.add_sample(Sample { stack, ..sample })?;
                }
                for (stack, [cycles, instructions]) in batch.counts {
                    *counts.entry(stacks.get(stack.into())).or_default() += Counts { cycles, instructions };
                }
                for (stack, new) in batch.faults {
                    faults.entry(stacks.get(stack.into())).and_modify(|known| *known += new).or_insert(new);
                }
                sampling.lacks_counters |= batch.lacks_counters;
                let missing_ns = (NodeTime::from_ns(batch.since_ns) - reached).max(0);
                sampling.lost_ns += batch.lost_ns.min(1 << 48) as i64 + missing_ns;
                reached = NodeTime::from_ns(frame.time_ns);
                has_failed |= batch.failure.is_some();
                sampling.failure = sampling.failure.or(batch.failure);
                namer.notes.extend(batch.notes);
                placement = batch.placement.or(placement);
            }
            if stream.key.pid == self.pid && !stream.frames.has_ended() && info.end - reached > SLACK_NS {
                sampling.lost_ns += info.end - reached;
            }
            sampling.method = sampling.method.or((!has_failed).then_some(Method::Perf));
            // A script's placement is that of the program in which it spends its time.
            let claim_ns = if info.active && stream.key.pid == self.pid { i64::MAX } else { cpu_ns };
            if let Some(placement) = placement.filter(|_| claim_ns > busiest_ns) {
                busiest_ns = claim_ns;
                writer.set_placement(placement);
            }
        }
        sampling.lacks_counters &= counts.is_empty();
        counts.into_iter().for_each(|(stack, counts)| writer.add_counts(stack, counts));
        let mut faults = Vec::from_iter(faults);
        faults.sort_by_key(|(_, it)| std::cmp::Reverse(it.last - it.first));
        faults.into_iter().take(MOST_FAULTING).for_each(|(stack, faults)| writer.add_faults(stack, faults));

        let lines = weights.iter().flat_map(|(stack, &weight_ns)| {
            let nodes = std::iter::successors(tree.get(stack), |(caller, _)| tree.get(caller));
            // Time in a library is shown at the line that called it, and an inlined template at its use.
            let lines = nodes.filter_map(|(_, frame)| namer.lines.get(frame));
            let own = lines.filter(|(file, _)| !file.starts_with("/usr/")).take(2);
            own.map(move |(file, line)| (file.as_str(), *line, weight_ns))
        });
        crate::source_lines::keep_hot_lines(writer, lines);
        let failure = sampling.failure.take().or_else(|| self.absence.map(String::from));
        sampling.failure = failure.filter(|_| sampling.method.is_none());
        let builds = namer.builds();
        writer.set_sampling(Sampling { notes: namer.notes.into_iter().collect(), ..sampling });
        Ok(builds)
    }
}
