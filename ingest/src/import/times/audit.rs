//! One pass over a file's events in order of start, which notes each contradiction among their times.

use std::collections::BTreeSet;

use anyhow::Result;
use rankscope_trace::{BlockSpan, Event, Kind, NodeTime, RankWriter, StringId, Track};
use rustc_hash::FxHashMap;

use super::extent::Body;
use super::launches::ByCorrelation;
use super::streams::Stream;
use super::verdict::{Charge, Charges, Proof, Verdict};
use super::waits::{Scope, Waits};
use super::{Fault, Seen, communicates, lane};

/// A nested call may be stamped a little after the one around it.
const NESTING_NS: i64 = 100_000;

struct Audit<'a> {
    writer: &'a RankWriter,
    has_queues: bool,
    charges: Charges,
    launches: ByCorrelation,
    /// Work whose launch has not been seen.
    unlaunched: ByCorrelation,
    streams: FxHashMap<Track, Stream>,
    waits: Waits,
    scopes: FxHashMap<StringId, Option<Scope>>,
    threads: FxHashMap<Track, Thread>,
}

struct Thread {
    /// The event that ends last, and whether it communicates.
    outer: (Seen, bool),
    latest_correlation: u64,
}

pub fn audit(writer: &RankWriter, blocks: &[BlockSpan], body: &Body, has_queues: bool) -> Result<Verdict> {
    let on_gpu = blocks.iter().filter(|block| block.track.kind.is_on_gpu());
    let waits = Waits::new(&Vec::from_iter(on_gpu.map(|block| lane(block.track)).collect::<BTreeSet<_>>()));
    let (launches, unlaunched, streams, scopes, threads) = Default::default();
    let charges = Charges::new(body, has_queues);
    let mut audit =
        Audit { writer, has_queues, charges, launches, unlaunched, streams, waits, scopes, threads };

    // Most events are ranges, and only a gross fault shows in those.
    let is_range = |block: &BlockSpan| block.track.kind == Kind::Range;
    let reads_ranges = blocks.iter().any(|block| is_range(block) && audit.charges.overhangs(block.last));
    writer.reread(blocks.iter().filter(|block| reads_ranges || !is_range(block)), |id, track, event| {
        let seen = Seen::new(id, track, event);
        audit.waits.advance(seen.start, &mut audit.charges);
        match track.kind {
            _ if event.unfinished => {}
            kind if kind.is_on_gpu() => audit.add_work(seen, event),
            _ => audit.add_on_thread(seen, !event.operations.is_empty()),
        }
    })?;
    audit.waits.advance(NodeTime(i64::MAX), &mut audit.charges);
    audit.streams.values_mut().for_each(|stream| stream.finish(&audit.launches, &mut audit.charges));
    Ok(audit.charges.verdict())
}

impl Audit<'_> {
    fn add_work(&mut self, work: Seen, event: &Event<NodeTime>) {
        let launch = self.launches.get(work.correlation).copied();
        self.charges.note_work(work, launch);
        if launch.is_none() {
            self.unlaunched.add(work);
        }
        if work.start == work.end && work.track.kind == Kind::Kernel {
            let proof = if communicates(work.track, event, self.writer) {
                Proof::Enough
            } else {
                Proof::IfUnlikeNamesakes
            };
            self.charges.add(Charge::new(work, Fault::NoLength, 0, proof));
        }
        if work.track.kind == Kind::Kernel || !self.has_queues {
            self.streams.entry(lane(work.track)).or_default().add(work, &self.launches, &mut self.charges);
        }
        self.waits.add_work(work, launch);
    }

    fn add_on_thread(&mut self, seen: Seen, communicates: bool) {
        let new = || Thread { outer: (seen, communicates), latest_correlation: 0 };
        let thread = self.threads.entry(seen.track).or_insert_with(new);
        let excess_ns = thread.outer.0.end - seen.end;
        let proof = (excess_ns > NESTING_NS).then(|| cannot_hold(thread.outer, seen, self.writer)).flatten();
        if let Some(proof) = proof {
            self.charges.add(Charge::new(thread.outer.0, Fault::RunsOver, excess_ns, proof));
        }
        if excess_ns <= 0 || proof.is_some() {
            thread.outer = (seen, communicates);
        }
        if seen.track.kind != Kind::CudaApi {
            return;
        }
        if let Some(work) = self.unlaunched.take(seen.correlation) {
            // A thread's calls are numbered as it makes them.
            let is_late = seen.correlation < thread.latest_correlation;
            let (wrong, fault) =
                if is_late { (seen, Fault::OutOfOrder) } else { (work, Fault::BeforeLaunch) };
            self.charges.add(Charge::new(wrong, fault, seen.start - work.start, Proof::Enough));
        }
        if seen.correlation != 0 {
            thread.latest_correlation = seen.correlation;
        }
        self.launches.add(seen);
        let scope = self.scopes.entry(seen.name).or_insert_with(|| Scope::of(self.writer.string(seen.name)));
        scope.iter().for_each(|&scope| self.waits.add_call(seen, scope));
    }
}

/// How sure it is that one event on a thread cannot have another within it. `None` if it can.
fn cannot_hold((outer, communicates): (Seen, bool), inner: Seen, writer: &RankWriter) -> Option<Proof> {
    let [outer_name, inner_name] = [outer.name, inner.name].map(|name| writer.string(name));
    match outer.track.kind {
        // Freeing a communicator runs callbacks, which may call MPI.
        Kind::Mpi | Kind::Gloo => Some(if communicates { Proof::Enough } else { Proof::IfGross }),
        // The runtime calls the driver, and a call may be recorded twice.
        Kind::CudaApi
            if inner.correlation == outer.correlation
                || inner.correlation == 0 && inner.start == outer.start =>
        {
            None
        }
        Kind::CudaApi if inner.name == outer.name && outer.correlation != 0 && inner.correlation != 0 => {
            Some(Proof::Enough)
        }
        Kind::CudaApi => {
            (inner_name.starts_with("cuda") || inner_name.starts_with("hip")).then_some(Proof::IfGross)
        }
        _ => {
            let [outer, inner] =
                [outer_name, inner_name].map(|name| name.trim_end_matches(|it: char| it.is_ascii_digit()));
            (outer == inner).then_some(Proof::IfGross)
        }
    }
}
