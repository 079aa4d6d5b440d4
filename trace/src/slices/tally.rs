//! What some events of one rank come to. It stands in for them once they are gone, so that later ones still match.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::communicating_kernel::CommunicatingKernel;
use crate::matching::Library;
use crate::storage::strings::Strings;
use crate::{
    CommunicatorId, Event, Gap, Kind, Loss, NodeTime, Operation, Peer, Phase, ProcessInfo, Role, Skip,
    Skipped, SkippedKernel, StringId, Timeline, Total, Track,
};

/// With more counts than this, those that cancel out are looked for. A program may use each tag only once.
const MANY_COUNTS: usize = 256;
/// A channel that is first used this long into a tally has no message in flight at its beginning.
const WELL_WITHIN_NS: i64 = 10_000_000_000;

/// The sum of a stretch of events. Those of neighbouring stretches add up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// How many events there are.
    pub events: u64,
    /// The first start, of any but a range, and the last end.
    span: Option<(NodeTime, NodeTime)>,
    /// The longest of those that communicate.
    longest_ns: i64,
    /// The completions of what was posted earlier.
    completed: Vec<Operation>,
    #[serde(with = "as_pairs")]
    counts: BTreeMap<Likeness, Count>,
    /// What is posted and not complete, by request.
    #[serde(with = "as_pairs")]
    open: BTreeMap<u64, Operation>,
    /// When MPI's first operation began, and NCCL's.
    first: [Option<NodeTime>; 2],
    /// The starts of the [`Skip`]s that it includes.
    skips: Vec<NodeTime>,
    /// A count and a time.
    #[serde(with = "as_pairs")]
    totals: BTreeMap<(Kind, StringId), [u64; 2]>,
}

/// What operations must share to be counted together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Likeness {
    kernel: Option<SkippedKernel>,
    communicator: CommunicatorId,
    /// `None` for a collective.
    end: Option<End>,
}

/// One end of a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct End {
    is_send: bool,
    peer: u32,
    tag: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Count {
    count: u64,
    first: NodeTime,
}

/// Makes a [`Tally`] of events, which come in order of start.
pub(crate) struct Teller<'a> {
    tally: Tally,
    strings: &'a Strings,
    communicates: FxHashMap<StringId, bool>,
    totals: FxHashMap<(Kind, StringId), [u64; 2]>,
}

impl<'a> Teller<'a> {
    pub fn new(strings: &'a Strings) -> Teller<'a> {
        Teller {
            tally: Tally::default(),
            strings,
            communicates: Default::default(),
            totals: Default::default(),
        }
    }

    /// The track comes with its place among the rank's.
    pub fn add(&mut self, (place, track): (u32, Track), event: &Event<NodeTime>) {
        let (tally, strings) = (&mut self.tally, self.strings);
        tally.events += 1;
        // A range may have begun hours before the events around its end.
        tally.cover(if track.kind == Kind::Range { event.end } else { event.start }, event.end);
        let [count, time_ns] = self.totals.entry((track.kind, event.name)).or_default();
        (*count, *time_ns) = (*count + event.count(), *time_ns + (event.end - event.start) as u64);

        let Some(library) = Library::of(&track) else { return };
        let is_by_name = library == Library::Nccl && event.operations.is_empty() && {
            let classify = || CommunicatingKernel::of(strings.get(event.name)).is_some();
            *self.communicates.entry(event.name).or_insert_with(classify)
        };
        if !is_by_name && event.operations.is_empty() {
            return;
        }
        tally.longest_ns = tally.longest_ns.max(event.end - event.start);
        tally.first[library as usize].get_or_insert(event.start);
        let name = is_by_name.then(|| strings.get(event.name).into());
        let kernel = (library == Library::Nccl).then_some(SkippedKernel { track: place, name });
        if is_by_name {
            let likeness = Likeness { kernel, communicator: CommunicatorId(0), end: None };
            return tally.count(likeness, Count { count: 1, first: event.start });
        }
        event
            .operations
            .iter()
            .for_each(|&it| tally.apply(it, &kernel, Count { count: 1, first: event.start }));
    }

    /// Adds what was counted of calls that were lost.
    pub fn add_skip(&mut self, skip: &Skip) {
        self.tally.skips.push(skip.start);
        self.tally.first[Library::Mpi as usize].get_or_insert(skip.start);
        self.tally.cover(skip.start, skip.end);
        for skipped in skip.operations.iter().filter(|it| it.last_tag.is_none()) {
            self.tally.apply(skipped.operation, &None, Count { count: skipped.count, first: skip.start });
        }
    }

    pub fn finish(self) -> Tally {
        Tally { totals: self.totals.into_iter().collect(), ..self.tally }
    }
}

impl Tally {
    /// When the last event ends.
    pub fn end(&self) -> Option<NodeTime> {
        self.span.map(|(_, end)| end)
    }

    pub(crate) fn cover(&mut self, start: NodeTime, end: NodeTime) {
        self.span = Some(self.span.map_or((start, end), |(first, last)| (first.min(start), last.max(end))));
    }

    fn apply(&mut self, operation: Operation, kernel: &Option<SkippedKernel>, count: Count) {
        match operation.phase {
            Phase::Post => return self.open.extend([(operation.request, operation)]),
            Phase::Complete if self.open.remove(&operation.request).is_none() => {
                return self.completed.push(operation);
            }
            Phase::Complete | Phase::Whole => {}
        }
        let end = match (operation.role, operation.peer, operation.tag) {
            (role, ..) if role.is_collective() => None,
            (role @ (Role::Send | Role::Receive), Peer::Rank(peer), Some(tag)) => {
                Some(End { is_send: role == Role::Send, peer, tag })
            }
            _ => return,
        };
        self.count(Likeness { kernel: kernel.clone(), communicator: operation.communicator, end }, count);
    }

    fn count(&mut self, likeness: Likeness, more: Count) {
        self.counts.entry(likeness).and_modify(|known| known.count += more.count).or_insert(more);
    }

    /// Adds the stretch that follows.
    pub fn append(&mut self, later: &Tally) {
        self.events += later.events;
        self.longest_ns = self.longest_ns.max(later.longest_ns);
        self.first = [0, 1].map(|library| self.first[library].or(later.first[library]));
        later.span.inspect(|&(start, end)| self.cover(start, end));
        let once = Count { count: 1, first: later.span.unwrap_or_default().0 };
        later.completed.iter().for_each(|&operation| self.apply(operation, &None, once));
        later.counts.iter().for_each(|(likeness, &count)| self.count(likeness.clone(), count));
        self.open.extend(&later.open);
        self.skips.extend(&later.skips);
        for (&key, more) in &later.totals {
            self.totals.entry(key).or_default().iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
        }
    }

    /// Makes a process's description say that these events are left out. `is_first` if none before them is kept.
    pub(crate) fn stand_in(&self, process: &mut ProcessInfo, is_first: bool, strings: &Strings) {
        let Some((start, end)) = self.span else { return };
        let start = if is_first { process.start } else { start };
        process.gaps.push(Gap { start, end, events: Some(self.events), cause: Loss::Thinned });
        for skip in process.skips.iter_mut().filter(|skip| self.skips.contains(&skip.start)) {
            skip.operations.retain(|it| it.last_tag.is_some());
        }
        for (library, time) in [Library::Mpi, Library::Nccl].into_iter().zip(self.first) {
            process.skips.extend(time.map(|time| Skip {
                start: time,
                end: time,
                spares_gpus: true,
                operations: self.operations(library),
                longest_ns: self.longest_ns,
            }));
        }
        for (&(kind, name), &[count, time_ns]) in &self.totals {
            let (name, totals) = (strings.get(name), &mut process.late_totals);
            match totals.iter_mut().find(|it| it.kind == kind && it.name == name) {
                Some(total) => (total.count, total.time_ns) = (total.count + count, total.time_ns + time_ns),
                None => totals.push(Total { kind, name: name.into(), count, time_ns }),
            }
        }
    }

    fn operations(&self, library: Library) -> Vec<Skipped> {
        let single = |&operation: &Operation| Skipped { operation, count: 1, last_tag: None, kernel: None };
        let counted = |(likeness, count): (&Likeness, &Count)| Skipped {
            operation: likeness.operation(),
            count: count.count,
            last_tag: None,
            kernel: likeness.kernel.clone(),
        };
        let is_mpi = library == Library::Mpi;
        let counts =
            self.counts.iter().filter(|(likeness, _)| likeness.kernel.is_none() == is_mpi).map(counted);
        match library {
            Library::Mpi => self
                .completed
                .iter()
                .map(single)
                .chain(counts)
                .chain(self.open.values().map(single))
                .collect(),
            Library::Nccl => counts.collect(),
        }
    }

    /// Forgets the messages that are both sent and received within the tallies of one stretch, if there are many.
    /// Each tally comes with the id of its rank in a timeline that knows all their communicators. `are_first` if no
    /// event before them is kept.
    pub fn cancel_out(timeline: &Timeline, mut tallies: Vec<(usize, &mut Tally)>, are_first: bool) {
        if tallies.iter().all(|(_, tally)| tally.counts.len() < MANY_COUNTS) {
            return;
        }
        let channel =
            |rank: usize, began: Option<(NodeTime, NodeTime)>, likeness: &Likeness, count: &Count| {
                let end = likeness
                    .end
                    .filter(|_| are_first || began.is_some_and(|it| count.first - it.0 > WELL_WITHIN_NS))?;
                let mut operation = likeness.operation();
                timeline.store.translate_operation(rank, &mut operation);
                let (own, peer) = (timeline.ranks[rank].rank, operation.peer.rank()?);
                let ends = if end.is_send { [own, peer] } else { [peer, own] };
                Some(((operation.communicator, ends, end.tag), usize::from(end.is_send)))
            };
        let mut both: FxHashMap<_, [u64; 2]> = FxHashMap::default();
        for (rank, tally) in &tallies {
            for (likeness, count) in &tally.counts {
                if let Some((key, side)) = channel(*rank, tally.span, likeness, count) {
                    both.entry(key).or_default()[side] += count.count;
                }
            }
        }
        for (rank, tally) in &mut tallies {
            let span = tally.span;
            tally.counts.retain(|likeness, count| {
                channel(*rank, span, likeness, count).is_none_or(|(key, _)| both[&key][0] != both[&key][1])
            });
        }
    }
}

impl Likeness {
    fn operation(&self) -> Operation {
        let Some(End { is_send, peer, tag }) = self.end else {
            return Operation::new(Role::Collective, self.communicator, Peer::Nobody);
        };
        let role = if is_send { Role::Send } else { Role::Receive };
        Operation { tag: Some(tag), ..Operation::new(role, self.communicator, Peer::Rank(peer)) }
    }
}

/// JSON has only strings for keys.
mod as_pairs {
    use super::*;

    pub fn serialize<K: Serialize, V: Serialize, S: serde::Serializer>(
        map: &BTreeMap<K, V>,
        out: S,
    ) -> Result<S::Ok, S::Error> {
        out.collect_seq(map)
    }

    pub fn deserialize<'a, K: Deserialize<'a> + Ord, V: Deserialize<'a>, D: serde::Deserializer<'a>>(
        input: D,
    ) -> Result<BTreeMap<K, V>, D::Error> {
        Vec::<(K, V)>::deserialize(input).map(BTreeMap::from_iter)
    }
}
