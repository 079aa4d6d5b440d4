//! Finds the events of a file whose times cannot be right, and sets them aside.
//!
//! Files are in no order of time, so this happens once a file is stored, on its events as they are read
//! back. One that communicates stays, with no length, since the later ones are matched by counting.

mod audit;
mod extent;
mod holes;
mod launches;
mod streams;
mod verdict;
mod waits;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use rankscope_trace::communicating_kernel::CommunicatingKernel;
use rankscope_trace::{Bookmark, Event, EventId, Gap, Kind, NodeTime, RankWriter, StringId, Track};

use self::extent::Extent;

/// With more in one file than this, it is of no use.
const MAX_SET_ASIDE: usize = 1 << 20;

/// What is wrong with an event. Where several apply, the first is the most telling.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Unreadable,
    Stray,
    BeforeLaunch,
    AfterWait,
    OutOfOrder,
    NoLength,
    OutlastsWait,
    RunsOver,
}

impl Fault {
    fn words(self) -> &'static str {
        match self {
            Fault::Unreadable => "lacks a time, or ends before it starts",
            Fault::Stray => "lies far outside the rest of the trace",
            Fault::BeforeLaunch => "starts before it was launched",
            Fault::AfterWait => "starts after the synchronisation that waited for it",
            Fault::OutOfOrder => "is out of the order in which it was called for",
            Fault::NoLength => "has no length",
            Fault::OutlastsWait => "outlasts the synchronisation that waited for it",
            Fault::RunsOver => "runs over later work of its stream or thread",
        }
    }

    fn is_of_start(self) -> bool {
        matches!(self, Fault::BeforeLaunch | Fault::AfterWait | Fault::OutOfOrder)
    }
}

/// A stored event, as far as its times can be judged by it.
#[derive(Clone, Copy)]
struct Seen {
    id: EventId,
    track: Track,
    name: StringId,
    start: NodeTime,
    end: NodeTime,
    correlation: u64,
}

impl Seen {
    fn new(
        id: EventId,
        track: Track,
        &Event { name, start, end, correlation, .. }: &Event<NodeTime>,
    ) -> Seen {
        Seen { id, track, name, start, end, correlation }
    }
}

struct SetAside {
    track: Track,
    event: Event<NodeTime>,
    fault: Fault,
    /// The end of the work before it in the file, if that was of the same launch.
    after_sibling: Option<NodeTime>,
}

/// What one file's times have shown so far.
#[derive(Default)]
pub struct Times {
    bookmark: Bookmark,
    extent: Extent,
    set_aside: Vec<SetAside>,
    /// The track, correlation and end of the latest GPU work with times.
    latest_work: Option<(Track, u64, NodeTime)>,
    /// Whether the tool records so much that a minute without any event cannot be.
    pub is_dense: bool,
    /// Whether a stream is really a hardware queue, which several streams and all copies may share.
    pub has_queues: bool,
}

/// What is left of a file.
#[derive(Default)]
pub struct Checked {
    pub span: Option<(NodeTime, NodeTime)>,
    pub last_on_gpu: Option<NodeTime>,
    /// How many events were set aside.
    pub lost: u64,
    pub gaps: Vec<Gap>,
    pub warnings: Vec<String>,
}

impl Times {
    /// For what is added to `writer` from now on.
    pub fn begin(writer: &mut RankWriter) -> Result<Times> {
        Ok(Times { bookmark: writer.bookmark()?, ..Times::default() })
    }

    /// Stores an event, unless its times are no times at all.
    #[inline]
    pub fn add(&mut self, track: Track, mut event: Event<NodeTime>, writer: &mut RankWriter) -> Result<()> {
        let is_time = |time: NodeTime| time.0 > 0 && time == NodeTime::from_ns(time.0 as u64);
        if event.unfinished && !is_time(event.end) {
            event.end = event.start;
        }
        if is_time(event.start) && is_time(event.end) && event.start <= event.end {
            self.extent.add(&event);
            if track.kind.is_on_gpu() {
                self.latest_work = Some((track, event.correlation, event.end));
            }
            return writer.add(track, event);
        }
        ensure!(self.set_aside.len() < MAX_SET_ASIDE, "over {MAX_SET_ASIDE} of its events have no times");
        let sibling = self
            .latest_work
            .filter(|&(own, correlation, _)| (own, correlation) == (track, event.correlation));
        let after_sibling = sibling.map(|(_, _, end)| end);
        self.set_aside.push(SetAside { track, event, fault: Fault::Unreadable, after_sibling });
        Ok(())
    }

    /// The latest end so far.
    pub fn end(&self) -> Option<NodeTime> {
        self.extent.last_end()
    }

    /// Sets aside what the other events contradict.
    pub fn check(mut self, writer: &mut RankWriter) -> Result<Checked> {
        let lost = self.set_aside.len() as u64;
        let Some(body) = self.extent.body(self.is_dense) else {
            return Ok(Checked { lost, ..Checked::default() });
        };
        let (blocks, mut strays) = (writer.blocks_since(self.bookmark)?, BTreeMap::new());
        let outside = blocks.iter().filter(|block| block.first < body.first || block.last > body.last_end);
        writer.reread(outside, |id, _, event| {
            if !body.holds(event.start, if event.unfinished { event.start } else { event.end }) {
                strays.insert(id, Fault::Stray);
            }
        })?;
        self.take(strays, writer)?;

        let blocks = writer.blocks_since(self.bookmark)?;
        let verdict = audit::audit(writer, &blocks, &body, self.has_queues)?;
        self.take(verdict.faults, writer)?;

        let mut checked =
            Checked { lost: self.set_aside.len() as u64, warnings: verdict.doubts, ..Checked::default() };
        if !self.set_aside.is_empty() {
            checked.warnings.push(self.warning(writer));
            if let Some(span) = self.end_unfinished(writer)? {
                let blocks = writer.blocks_since(self.bookmark)?;
                holes::leave(self.set_aside, writer, &blocks, span, &mut checked)?;
            }
        }
        let blocks = writer.blocks_since(self.bookmark)?;
        checked.span =
            blocks.first().map(|block| block.first).zip(blocks.iter().map(|block| block.last).max());
        checked.last_on_gpu =
            blocks.iter().filter(|block| block.track.kind.is_on_gpu()).map(|block| block.last).max();
        Ok(checked)
    }

    fn take(&mut self, faults: BTreeMap<EventId, Fault>, writer: &mut RankWriter) -> Result<()> {
        ensure!(faults.len() < MAX_SET_ASIDE, "over {MAX_SET_ASIDE} of its events have impossible times");
        let taken = writer.take(&faults.keys().copied().collect())?;
        let set_aside = |((track, event), fault)| SetAside { track, event, fault, after_sibling: None };
        self.set_aside.extend(taken.into_iter().zip(faults.into_values()).map(set_aside));
        Ok(())
    }

    /// What never ended was given the file's last time, which may have been set aside. Returns the file's span.
    fn end_unfinished(&self, writer: &mut RankWriter) -> Result<Option<(NodeTime, NodeTime)>> {
        let (blocks, mut unfinished, mut last) =
            (writer.blocks_since(self.bookmark)?, BTreeSet::new(), NodeTime(0));
        writer.reread(&blocks, |id, _, event| {
            unfinished.extend(event.unfinished.then_some(id));
            last = last.max(if event.unfinished { event.start } else { event.end });
        })?;
        for (track, event) in writer.take(&unfinished)? {
            writer.add(track, Event { end: last, ..event })?;
        }
        Ok(blocks.first().map(|block| (block.first, last)))
    }

    fn warning(&self, writer: &RankWriter) -> String {
        let SetAside { event, fault, .. } = &self.set_aside[0];
        let name: String = writer.string(event.name).chars().take(60).collect();
        match self.set_aside.len() {
            1 => format!("one event is impossible, and is set aside as lost: `{name}` {}", fault.words()),
            count => {
                format!(
                    "{count} events are impossible, and are set aside as lost. One is `{name}`, which {}",
                    fault.words()
                )
            }
        }
    }
}

/// Whether it is matched with other ranks' by counting.
fn communicates(track: Track, event: &Event<NodeTime>, writer: &RankWriter) -> bool {
    !event.operations.is_empty()
        || track.kind == Kind::Kernel && CommunicatingKernel::of(writer.string(event.name)).is_some()
}

/// The stream or thread on which a track's events follow each other.
fn lane(track: Track) -> Track {
    if track.kind.is_on_gpu() { Track { kind: Kind::Kernel, ..track } } else { track }
}
