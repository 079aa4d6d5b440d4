//! Puts the sampler's batches into the database of a rank.

use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_spool::ProcessKey;
use rankscope_trace::agent_frames::{Batch, Code, Numbered};
use rankscope_trace::cpu::{Counts, Faults, Method, Placement, Sampling};
use rankscope_trace::{Ending, FrameId, NodeTime, ProcessInfo, RankWriter, Sample, StackId};
use rustc_hash::FxHashMap;

use super::frames::{Builds, Namer};
use super::samples::RankSamples;

/// A rank may outlive its last batch by this much without anything being amiss.
const SLACK_NS: i64 = 5_000_000_000;
/// Of the stacks that have page faults, so many are kept: those that go on having them for longest.
const MOST_FAULTING: usize = 64;

/// The codes and the stacks that a batch introduces.
pub type Names = (Numbered<Code>, Numbered<(u32, u32, u64)>);

/// Reads the streams of one rank.
#[derive(Default)]
pub struct SampleReader {
    namer: Namer,
    sampling: Sampling,
    streams: BTreeMap<ProcessKey, Progress>,
    /// Each stack's caller and frame, and its time on the CPU.
    tree: FxHashMap<StackId, (StackId, FrameId)>,
    weights: FxHashMap<StackId, i64>,
    counts: BTreeMap<StackId, Counts>,
    faults: BTreeMap<StackId, Faults<NodeTime>>,
    /// The latest sample of each thread.
    seen: FxHashMap<u32, NodeTime>,
}

/// What is known of one stream.
#[derive(Default)]
struct Progress {
    codes: FxHashMap<u64, usize>,
    stacks: StackIds,
    reached: Option<NodeTime>,
    has_failed: bool,
    placement: Option<Placement>,
    cpu_ns: i64,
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

impl SampleReader {
    /// Takes a stream over at `time`, with the names of its earlier batches, unless it has it already.
    pub fn adopt(&mut self, writer: &mut RankWriter, stream: ProcessKey, time: NodeTime, earlier: &[Names]) {
        if !self.streams.contains_key(&stream) {
            self.streams.entry(stream).or_default().reached = Some(time);
            earlier.iter().for_each(|(codes, stacks)| self.learn(writer, stream, codes, stacks));
        }
    }

    fn learn(
        &mut self,
        writer: &mut RankWriter,
        stream: ProcessKey,
        codes: &Numbered<Code>,
        stacks: &Numbered<(u32, u32, u64)>,
    ) {
        let known = self.streams.entry(stream).or_default();
        for (number, code) in (u64::from(codes.earlier)..).zip(&codes.items) {
            known.codes.insert(number, self.namer.add(code.clone()));
        }
        for (number, &(caller, code, address)) in (u64::from(stacks.earlier) + 1..).zip(&stacks.items) {
            let Some(&code) = known.codes.get(&u64::from(code)) else { continue };
            let mut stack = known.stacks.get(caller.into());
            for &frame in self.namer.frames(writer, code, address) {
                let caller = std::mem::take(&mut stack);
                stack = writer.stack(caller, frame);
                self.tree.insert(stack, (caller, frame));
            }
            known.stacks.insert(number, stack);
        }
    }

    /// Adds a stream's next batch, which ends at `end`.
    pub fn add(
        &mut self,
        writer: &mut RankWriter,
        (rank, stream): (&RankSamples, ProcessKey),
        (end, batch): &(NodeTime, Batch),
    ) -> Result<()> {
        self.learn(writer, stream, &batch.codes, &batch.stacks);
        let known = self.streams.entry(stream).or_default();
        for sample in
            batch.threads.iter().flat_map(|it| it.iter()).filter(|it| rank.during.contains(&it.time))
        {
            let stack = known.stacks.get(sample.stack.0.into());
            if sample.state.is_on_cpu() {
                *self.weights.entry(stack).or_default() += sample.weight_ns;
                known.cpu_ns += sample.weight_ns;
            }
            self.seen.entry(sample.thread).and_modify(|it| *it = sample.time.max(*it)).or_insert(sample.time);
            writer.add_sample(Sample { stack, ..sample })?;
        }
        for (&stack, &[cycles, instructions]) in &batch.counts {
            *self.counts.entry(known.stacks.get(stack.into())).or_default() +=
                Counts { cycles, instructions };
        }
        for (&stack, &new) in &batch.faults {
            self.faults.entry(known.stacks.get(stack.into())).and_modify(|it| *it += new).or_insert(new);
        }
        let reached = known.reached.replace(*end).unwrap_or(NodeTime::from_ns(stream.created_ns));
        let missing_ns = (NodeTime::from_ns(batch.since_ns) - reached).max(0);
        self.sampling.lost_ns += batch.lost_ns.min(1 << 48) as i64 + missing_ns;
        self.sampling.lacks_counters |= batch.lacks_counters;
        self.sampling.failure = self.sampling.failure.take().or(batch.failure.clone());
        self.namer.notes.extend(batch.notes.iter().cloned());
        known.has_failed |= batch.failure.is_some();
        known.placement = batch.placement.clone().or(known.placement.take());
        Ok(())
    }

    /// Those that the samples fell in.
    pub fn builds(&self) -> Builds {
        self.namer.builds()
    }

    /// Writes all that is not a sample or a stack.
    pub fn describe(&self, writer: &mut RankWriter, rank: &RankSamples, info: &mut ProcessInfo) {
        // After an `exec` that leaves the probe behind, only samples show that the rank lives on.
        if !info.active && info.ending == Ending::Killed {
            info.end = info.end.max(self.seen.get(&info.pid).copied().unwrap_or_default());
        }
        let (mut sampling, mut busiest_ns, unread) = (self.sampling.clone(), -1, Progress::default());
        for stream in &rank.streams {
            let known = self.streams.get(&stream.key).unwrap_or(&unread);
            let (is_own, began) = (stream.key.pid == rank.pid, NodeTime::from_ns(stream.key.created_ns));
            let unseen_ns = info.end - known.reached.unwrap_or(began);
            if is_own && !stream.frames.has_ended() && unseen_ns > SLACK_NS {
                sampling.lost_ns += unseen_ns;
            }
            sampling.method = sampling.method.or((!known.has_failed).then_some(Method::Perf));
            // A script's placement is that of the program in which it spends its time.
            let claim_ns = if info.active && is_own { i64::MAX } else { known.cpu_ns };
            if let Some(placement) = known.placement.as_ref().filter(|_| claim_ns > busiest_ns) {
                busiest_ns = claim_ns;
                writer.set_placement(placement.clone());
            }
        }
        sampling.lacks_counters &= self.counts.is_empty();
        self.counts.iter().for_each(|(&stack, &counts)| writer.add_counts(stack, counts));
        let mut faults = Vec::from_iter(&self.faults);
        faults.sort_by_key(|(_, it)| std::cmp::Reverse(it.last - it.first));
        faults.into_iter().take(MOST_FAULTING).for_each(|(&stack, &faults)| writer.add_faults(stack, faults));

        let failure = sampling.failure.take().or_else(|| rank.absence.map(String::from));
        sampling.failure = failure.filter(|_| sampling.method.is_none());
        writer.set_sampling(Sampling { notes: self.namer.notes.iter().cloned().collect(), ..sampling });
    }

    /// Keeps the text of the lines that have most of the time.
    pub fn keep_hot_lines(&self, writer: &mut RankWriter) {
        let lines = self.weights.iter().flat_map(|(stack, &weight_ns)| {
            let nodes = std::iter::successors(self.tree.get(stack), |(caller, _)| self.tree.get(caller));
            // Time in a library is shown at the line that called it, and an inlined template at its use.
            let lines = nodes.filter_map(|(_, frame)| self.namer.lines.get(frame));
            let own = lines.filter(|(file, _)| !file.starts_with("/usr/")).take(2);
            own.map(move |(file, line)| (file.as_str(), *line, weight_ns))
        });
        crate::source_lines::keep_hot_lines(writer, lines);
    }
}
