//! What stays of the events that were set aside: a gap where each must have been, which the figures leave
//! out, and the place of each that communicates.

use anyhow::Result;
use rankscope_trace::{BlockSpan, Event, Gap, Kind, Loss, NodeTime, RankWriter, Track};
use rustc_hash::FxHashMap;

use super::waits::Scope;
use super::{Checked, Fault, SetAside, communicates, lane};

/// Work may start this long before that before it ends.
const OVERLAP_NS: i64 = 1_000_000;
const UNPLACED: &str =
    "the place of one of them in the order of communication is unknown, so what follows is not matched";

/// Where an event must have been.
struct Hole {
    set_aside: SetAside,
    communicates: bool,
    /// The last end of what was launched before it on its stream, and the first start of what came after.
    after: Option<NodeTime>,
    before: Option<NodeTime>,
    launched: Option<NodeTime>,
    /// Whether other work of its launch communicates.
    has_rival: bool,
    /// It did not begin before this, and keeps its place by this time. `None` if that is not known.
    from: Option<NodeTime>,
    until: Option<NodeTime>,
}

/// `blocks` and `span` are of the events that are left.
pub fn leave(
    set_aside: Vec<SetAside>,
    writer: &mut RankWriter,
    blocks: &[BlockSpan],
    (first, last): (NodeTime, NodeTime),
    checked: &mut Checked,
) -> Result<()> {
    let new = |set_aside: SetAside| {
        let communicates = communicates(set_aside.track, &set_aside.event, writer);
        let (after, before, launched, has_rival, from, until) = Default::default();
        Hole { set_aside, communicates, after, before, launched, has_rival, from, until }
    };
    let mut holes: Vec<Hole> = set_aside.into_iter().map(new).collect();
    let blocks: Vec<&BlockSpan> = blocks.iter().filter(|block| block.track.kind != Kind::Range).collect();
    holes.sort_by_key(Hole::key);
    find_neighbours(&mut holes, writer, &blocks)?;
    for holes in holes.chunk_by_mut(|a, b| a.key().0 == b.key().0) {
        // No two may start together, or their order would be lost.
        let mut next = None;
        for hole in holes.iter_mut().rev() {
            let limit = hole.before.into_iter().chain(next).min().map(|time| NodeTime(time.0 - 1));
            hole.from = hole.beginning(first, last).map(|from| limit.map_or(from, |limit| from.min(limit)));
            next = if hole.key().1 != 0 { hole.from.or(next) } else { None };
        }
    }
    holes.sort_by_key(|hole| hole.from);
    find_ends(&mut holes, writer, &blocks)?;

    let mut gaps = Vec::new();
    for Hole { set_aside: SetAside { track, event, .. }, communicates, from, until, after, .. } in holes {
        let (start, end) = match from {
            Some(from) if track.kind.is_message_passing() => {
                (after.unwrap_or(from).min(from), until.unwrap_or(last).max(from))
            }
            Some(from) => {
                (from, until.unwrap_or(if track.kind == Kind::Kernel { last } else { from }).max(from))
            }
            None => (last, last),
        };
        gaps.push(Gap { start, end, events: Some(1), cause: Loss::Impossible });
        match from {
            Some(from) if communicates => writer.add(track, Event { start: from, end: from, ..event })?,
            // An MPI call's communicator goes by its time, so it may only seem not to communicate.
            None if communicates || track.kind.is_message_passing() => {
                let cause = if track.kind.is_message_passing() { Loss::Truncated } else { Loss::Cupti };
                checked.gaps.push(Gap::at(after.unwrap_or(first), 0, cause));
                checked.warnings.push(UNPLACED.into());
            }
            _ => {}
        }
    }
    gaps.sort_by_key(|gap| gap.start);
    gaps.dedup_by(|later, earlier| {
        let touches = later.start <= earlier.end;
        if touches {
            (earlier.end, earlier.events) =
                (earlier.end.max(later.end), earlier.events.map(|count| count + 1));
        }
        touches
    });
    checked.gaps.extend(gaps);
    Ok(())
}

impl Hole {
    fn key(&self) -> (Track, u64) {
        (lane(self.set_aside.track), self.set_aside.event.correlation)
    }

    fn beginning(&self, first: NodeTime, last: NodeTime) -> Option<NodeTime> {
        let SetAside { track, event: Event { start, end, .. }, fault, after_sibling } = self.set_aside;
        let earliest = self.after.max(self.launched).unwrap_or(first);
        let fits = (earliest.0 - OVERLAP_NS..=self.before.unwrap_or(last).0).contains(&start.0);
        let own = (fits && !fault.is_of_start()).then_some(start);
        match track.kind {
            // Of a call that runs over others within the trace, either end may be the wrong one.
            Kind::Mpi | Kind::Gloo => own.filter(|_| fault != Fault::RunsOver || end > last),
            kind if !kind.is_on_gpu() => None,
            _ => {
                let is_ordered = self.key().1 != 0 && !(self.has_rival && self.communicates);
                own.or(after_sibling.filter(|end| (first..=last).contains(end)))
                    .or(is_ordered.then_some(earliest))
            }
        }
    }
}

/// The holes are in order of their keys.
fn find_neighbours(holes: &mut [Hole], writer: &RankWriter, blocks: &[&BlockSpan]) -> Result<()> {
    let mut launches: FxHashMap<u64, Option<NodeTime>> =
        holes.iter().map(|hole| (hole.key().1, None)).collect();
    writer.reread(blocks.iter().copied(), |_, track, event| {
        if event.correlation == 0 {
            return;
        }
        if track.kind.is_on_gpu() {
            let key = (lane(track), event.correlation);
            let (lower, rest) = holes.split_at_mut(holes.partition_point(|hole| hole.key() < key));
            let (same, higher) = rest.split_at_mut(rest.partition_point(|hole| hole.key() == key));
            let is_on_stream = |hole: &&mut Hole| hole.key().0 == key.0 && hole.key().1 != 0;
            if let Some(hole) = lower.last_mut().filter(is_on_stream) {
                hole.before.get_or_insert(event.start);
            }
            if let Some(hole) = higher.first_mut().filter(is_on_stream) {
                hole.after = hole.after.max(Some(event.end));
            }
            if !same.is_empty() && communicates(track, event, writer) {
                same.iter_mut().for_each(|hole| hole.has_rival = true);
            }
        } else if let Some(launch) = launches.get_mut(&event.correlation) {
            launch.get_or_insert(event.start);
        }
    })?;
    for holes in holes.chunk_by_mut(|a, b| a.key().0 == b.key().0) {
        let (mut after, mut before) = (None, None);
        for hole in holes.iter_mut().filter(|hole| hole.key().1 != 0) {
            after = hole.after.max(after);
            (hole.after, hole.launched) = (after, launches[&hole.key().1]);
        }
        for hole in holes.iter_mut().rev().filter(|hole| hole.key().1 != 0) {
            before = hole.before.into_iter().chain(before).min();
            hole.before = before;
        }
    }
    Ok(())
}

/// Each was over when the next on its stream or thread began, or the host had waited for the whole GPU. An MPI
/// call also learns when that before it ended. The holes are in order of `from`.
fn find_ends(holes: &mut [Hole], writer: &RankWriter, blocks: &[&BlockSpan]) -> Result<()> {
    let mut open: FxHashMap<Track, Vec<usize>> = FxHashMap::default();
    let (mut mpi_ends, mut waited_until) = (FxHashMap::default(), NodeTime(0));
    let mut unopened = holes.partition_point(|hole| hole.from.is_none());
    let end_by = |hole: &mut Hole, time: NodeTime| hole.until = hole.until.into_iter().chain([time]).min();
    writer.reread(blocks.iter().copied(), |_, track, event| {
        while let Some(hole) = holes.get_mut(unopened).filter(|hole| hole.from <= Some(event.start)) {
            let own = hole.key().0;
            if own.kind.is_message_passing() {
                hole.after = mpi_ends.get(&own).copied();
            } else if hole.from < Some(waited_until) {
                end_by(hole, waited_until);
            }
            open.entry(own).or_default().push(unopened);
            unopened += 1;
        }
        open.remove(&lane(track))
            .into_iter()
            .flatten()
            .for_each(|index| end_by(&mut holes[index], event.start));
        if track.kind.is_message_passing() {
            mpi_ends.insert(track, event.end);
        } else if track.kind == Kind::CudaApi && Scope::of(writer.string(event.name)) == Some(Scope::Gpu) {
            waited_until = event.end;
            for (_, indices) in open.extract_if(|stream, _| stream.kind.is_on_gpu()) {
                indices.into_iter().for_each(|index| end_by(&mut holes[index], event.end));
            }
        }
    })
}
