//! What is kept of records that found no room. Messages and collectives match by their order, so those
//! after a gap can match only if it is known how many there were in it.
//!
//! An operation that begins and ends in the gap is counted with its like. One that crosses an edge is
//! kept as it is, since only the reader of the journal knows the requests on the other side.

use std::collections::{BTreeMap, VecDeque};

use crate::mpi::{ANY, Action, NOBODY, Part};
use crate::record::{Header, Kind};

/// In the detail of a [`Kind::Lost`]: the [`Kind::DroppedParts`] before it stand for all its MPI calls.
pub const IS_COUNTED: u16 = 1;
/// Likewise: no record of NCCL or CUPTI was dropped.
pub const SPARES_GPUS: u16 = 2;

/// With this many counts, further ones are kept for each peer and not for each tag.
const MAX_TAGGED_COUNTS: usize = 4096;
/// With this many of anything, counting is given up.
const MAX_ENTRIES: usize = 1 << 16;
const ENTRY_WORDS: usize = 3 + Part::WORDS;
/// So that a record fits in the smallest ring.
const ENTRIES_IN_A_RECORD: usize = 64;

/// A part of a dropped call, which may stand for many.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// When the first began. Its handles mean what they meant then.
    pub time_ns: u64,
    /// If it posts nothing or has no request, it is the whole of an operation. A start is too where
    /// `count` is not zero, and then has the peer and the tag of its status.
    pub part: Part,
    /// How many; zero for one that is kept as it was.
    pub count: u64,
    /// Their tags lie between the part's and this one.
    pub last_tag: i32,
}

impl Entry {
    /// Those of a [`Kind::DroppedParts`], which follow a start and an end.
    pub fn read(record: &[u64]) -> impl Iterator<Item = Entry> {
        record.get(3..).unwrap_or_default().as_chunks::<ENTRY_WORDS>().0.iter().filter_map(|words| {
            let &[time_ns, count, last_tag, ref part @ ..] = words;
            Some(Entry { time_ns, part: Part::from_words(part)?, count, last_tag: last_tag as i32 })
        })
    }

    fn to_words(self) -> impl Iterator<Item = u64> {
        [self.time_ns, self.count, self.last_tag as u32 as u64].into_iter().chain(self.part.to_words())
    }
}

/// A part as it was met.
#[derive(Clone, Copy)]
struct Met {
    /// Its place among the parts of the gap.
    serial: u64,
    time_ns: u64,
    /// While this stays the same, so does the meaning of every handle.
    meanings: u64,
    part: Part,
}

/// What parts must share to be counted together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    action: Action,
    handle: u64,
    meanings: u64,
    peer: i32,
    tag: Option<i32>,
}

/// The MPI calls of a gap.
#[derive(Default)]
struct Calls {
    serial: u64,
    /// Each with the serial of its first.
    counts: BTreeMap<Likeness, (u64, Entry)>,
    /// By request. Libraries give one handle to every request that completes at once.
    open: BTreeMap<u64, VecDeque<Met>>,
    open_count: usize,
    prepared: BTreeMap<u64, Met>,
    /// Parts that refer to requests from before the gap.
    loose: Vec<Met>,
}

/// One ring's current gap.
pub(crate) struct Dropped {
    /// `None` once they cannot be counted.
    calls: Option<Calls>,
    spares_gpus: bool,
    /// Entries that are on their way into the ring.
    unwritten: VecDeque<Entry>,
}

impl Dropped {
    pub(crate) fn new() -> Dropped {
        Dropped { calls: Some(Calls::default()), spares_gpus: true, unwritten: VecDeque::new() }
    }

    pub(crate) fn add(&mut self, record: &[u64], meanings: u64) {
        match (Header(record[0]).kind(), record) {
            (Some(Kind::MpiCall | Kind::MpiParts), &[_, time_ns, _, _, ref parts @ ..]) => {
                let mut parts = parts.chunks(Part::WORDS).filter_map(Part::from_words);
                self.calls.take_if(|calls| !parts.all(|part| calls.add(part, time_ns, meanings)));
            }
            (Some(Kind::Nccl | Kind::GpuWork | Kind::GpuCall), _) => self.spares_gpus = false,
            _ => {}
        }
    }

    /// Hands over the records that end the gap, for as long as `push` takes them. Returns whether it took all.
    pub(crate) fn write_notice(&mut self, lost: [u64; 3], mut push: impl FnMut(&[u64]) -> bool) -> bool {
        let [from_ns, to_ns, events] = lost;
        loop {
            if let Some(calls) = self.calls.as_mut().filter(|_| self.unwritten.is_empty()) {
                self.unwritten.extend(std::mem::take(calls).into_entries());
            }
            let count = self.unwritten.len().min(ENTRIES_IN_A_RECORD);
            if count == 0 {
                break;
            }
            let mut record =
                vec![Header::new(Kind::DroppedParts, 0, 3 + count * ENTRY_WORDS).0, from_ns, to_ns];
            record.extend(self.unwritten.range(..count).flat_map(|entry| entry.to_words()));
            if !push(&record) {
                return false;
            }
            self.unwritten.drain(..count);
        }
        let flags = if self.calls.is_some() { IS_COUNTED } else { 0 }
            | if self.spares_gpus { SPARES_GPUS } else { 0 };
        push(&[Header::new(Kind::Lost, flags, 4).0, from_ns, to_ns, events])
    }
}

impl Calls {
    /// Returns false if the counts cannot be right any more.
    fn add(&mut self, part: Part, time_ns: u64, meanings: u64) -> bool {
        self.serial += 1;
        let met = Met { serial: self.serial, time_ns, meanings, part };
        match part.action {
            Action::Probe | Action::Remote | Action::Transfer => {}
            action if action.prepares() => drop(self.prepared.insert(part.request, met)),
            Action::Start => return self.post(self.started(met)),
            Action::Complete => {
                if self.complete(part).is_none() {
                    self.count(met);
                }
            }
            Action::Free => {
                let completed = self.complete(Part { peer: NOBODY, ..part });
                if self.prepared.remove(&part.request).is_none()
                    && completed.is_none_or(|it| it == Action::Start)
                {
                    self.loose.push(met);
                }
            }
            Action::Adopt => match self.take(part.object, |_| true) {
                Some(message) => {
                    return self
                        .post(Met { part: Part { request: part.request, ..message.part }, ..message });
                }
                None => self.loose.push(met),
            },
            _ if part.request != 0 => return self.post(met),
            _ => self.count(met),
        }
        [self.counts.len(), self.prepared.len(), self.loose.len()].iter().all(|&size| size < MAX_ENTRIES)
    }

    /// What a persistent request does, if it was made in the gap.
    fn started(&self, start: Met) -> Met {
        let Some(prepared) = self.prepared.get(&start.part.request) else { return start };
        let action = prepared.part.action.started();
        Met { serial: start.serial, part: Part { action, ..prepared.part }, ..*prepared }
    }

    fn post(&mut self, met: Met) -> bool {
        let open = self.open.entry(met.part.request).or_default();
        // A receive's handle comes round again only if another thread has completed it, with who knows what.
        let may_receive = |it: &Met| it.part.action == Action::Start || is_receive(it);
        let is_reused = open.back().is_some_and(may_receive);
        open.push_back(met);
        self.open_count += 1;
        !is_reused && self.open_count < MAX_ENTRIES
    }

    /// Counts what a request did, and returns that if it was posted in the gap.
    fn complete(&mut self, status: Part) -> Option<Action> {
        let first = self.take(status.request, |_| true)?;
        // An MPI_Isendrecv has two parts and one request. MPICH leaves its status empty.
        let second = self.take(status.request, |it| is_receive(it) && it.time_ns == first.time_ns);
        let is_exact = |it: &Met| it.part.peer != ANY && it.part.tag != ANY;
        for (met, has_status) in [(first, true)].into_iter().chain(second.map(|it| (it, !is_exact(&it)))) {
            let part = match met.part.action {
                Action::Start => Part { peer: status.peer, tag: status.tag, ..met.part },
                _ if is_receive(&met) && has_status => {
                    Part { peer: status.peer, tag: status.tag, request: 0, ..met.part }
                }
                _ => Part { request: 0, ..met.part },
            };
            self.count(Met { part, ..met });
        }
        Some(first.part.action)
    }

    fn take(&mut self, request: u64, is_wanted: impl Fn(&Met) -> bool) -> Option<Met> {
        let open = self.open.get_mut(&request)?;
        let met = *open.front().filter(|it| is_wanted(it))?;
        open.pop_front();
        self.open_count -= 1;
        if open.is_empty() {
            self.open.remove(&request);
        }
        Some(met)
    }

    fn count(&mut self, Met { serial, time_ns, meanings, part }: Met) {
        let is_of_request = matches!(part.action, Action::Start | Action::Complete);
        let (handle, meanings) = if is_of_request { (part.request, 0) } else { (part.object, meanings) };
        let mut likeness =
            Likeness { action: part.action, handle, meanings, peer: part.peer, tag: Some(part.tag) };
        // A program may use each tag only once.
        if self.counts.len() >= MAX_TAGGED_COUNTS
            && part.action != Action::Complete
            && !self.counts.contains_key(&likeness)
        {
            likeness.tag = None;
        }
        let first = Entry { time_ns, part, count: 0, last_tag: part.tag };
        let (_, entry) = self.counts.entry(likeness).or_insert((serial, first));
        entry.count += 1;
        (entry.part.tag, entry.last_tag) = (entry.part.tag.min(part.tag), entry.last_tag.max(part.tag));
    }

    /// Whole operations come first, while their requests still mean what they meant before the gap.
    fn into_entries(self) -> impl Iterator<Item = Entry> {
        let counted = self.counts.into_values();
        let counted =
            counted.map(|(serial, it)| (if it.part.action == Action::Complete { serial } else { 0 }, it));
        let kept = self.open.into_values().flatten().chain(self.prepared.into_values()).chain(self.loose);
        let kept = kept.map(|Met { serial, time_ns, part, .. }| {
            (serial, Entry { time_ns, part, count: 0, last_tag: part.tag })
        });
        let mut entries: Vec<_> = counted.chain(kept).collect();
        entries.sort_by_key(|&(serial, _)| serial);
        entries.into_iter().map(|(_, entry)| entry)
    }
}

fn is_receive(met: &Met) -> bool {
    met.part.action == Action::Receive && met.part.peer != NOBODY
}
