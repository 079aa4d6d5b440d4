//! The merged database of a run. It is self-contained, and is only ever read.

mod catalog;
mod cpu;
mod cursor;
pub(crate) mod cuts;
pub(crate) mod derived;
mod events;
mod gpu_readings;
mod readings;

use std::path::Path;

use anyhow::{Context, Result, ensure};
pub use catalog::{ClockMethod, Job, Node, Outcome, Pending, Rank, Step, Unseen};
pub(crate) use catalog::{FORMAT, KnotRow, RankIds, TrackRow};
pub use cpu::Samples;
pub(crate) use cursor::Unaligned;
pub use cursor::{Aligned, Clock, Cursor, Events};
pub use cuts::{Bounds, Cut, Seam, Seams};
pub use derived::{Collective, Message};
pub(crate) use events::{EventStore, each};
use serde::de::DeserializeOwned;

use self::cpu::CpuStore;
use crate::clock::ClockModel;
use crate::storage::strings::Strings;
use crate::storage::table;
use crate::{Communicator, Gpu, NodeTime, RunTime, StringId, Track};

/// All ranks and GPUs of a run on one clock. Events stay on disk until they are asked for.
pub struct Timeline {
    /// What was run, and how it ended.
    pub job: Job,
    /// Each launch, in order of start.
    pub steps: Vec<Step>,
    /// The nodes that ranks ran on.
    pub nodes: Vec<Node>,
    /// The ranks that were captured, by step and rank.
    pub ranks: Vec<Rank>,
    /// Every GPU once, by `device`: those that ranks used, and then the job's others that NVML saw.
    /// A rank whose GPU data is missing may have used one of those, which its readings would show.
    pub gpus: Vec<Gpu>,
    /// Number `n` is at index `n - 1`.
    pub communicators: Vec<Communicator>,
    /// Communication that was begun and never completed.
    pub pending: Vec<Pending>,
    strings: Strings,
    clocks: Vec<ClockModel>,
    /// Each rank's place in `nodes` and `clocks`.
    node_of_rank: Vec<usize>,
    /// The reverse.
    ranks_of_node: Vec<Vec<usize>>,
    pub(crate) store: EventStore,
    cpu: CpuStore,
    stretch: Option<(RunTime, RunTime)>,
}

impl Timeline {
    /// Opens a `timeline.db`.
    pub fn open(path: &Path) -> Result<Timeline> {
        Timeline::read(path).with_context(|| format!("cannot read {}", path.display()))
    }

    fn read(path: &Path) -> Result<Timeline> {
        let connection = FORMAT.open(path)?;
        let nodes: Vec<Node> = table::read(&connection, "nodes")?;
        let ranks: Vec<Rank> = table::read(&connection, "ranks")?;
        let places: rustc_hash::FxHashMap<&str, usize> =
            nodes.iter().map(|node| node.name.as_str()).zip(0..).collect();
        let place = |name: &str| places.get(name).copied().with_context(|| format!("node {name} is missing"));
        let mut knots = vec![Vec::new(); nodes.len()];
        for row in table::read::<KnotRow>(&connection, "clock_knots")? {
            knots[place(&row.node)?].push(row.knot);
        }
        ensure!(ranks.iter().enumerate().all(|(id, rank)| rank.id == id), "its table `ranks` is damaged");
        let node_of_rank: Vec<usize> = ranks.iter().map(|rank| place(&rank.node)).collect::<Result<_>>()?;
        let mut ranks_of_node = vec![Vec::new(); nodes.len()];
        node_of_rank.iter().enumerate().for_each(|(id, &node)| ranks_of_node[node].push(id));
        Ok(Timeline {
            job: table::read_meta(&connection)?,
            steps: table::read(&connection, "steps")?,
            gpus: table::read(&connection, "gpus")?,
            communicators: table::read(&connection, "communicators")?,
            pending: table::read(&connection, "pending")?,
            strings: Strings::read(&connection)?,
            clocks: knots.into_iter().map(ClockModel::new).collect(),
            node_of_rank,
            ranks_of_node,
            cpu: CpuStore::load(&connection, ranks.len())?,
            store: EventStore::load(connection, ranks.len())?,
            nodes,
            ranks,
            stretch: None,
        })
    }

    /// Has the analysis, and [`Timeline::samples`], keep to the time between two moments.
    pub fn look_only_at(&mut self, from: RunTime, to: RunTime) {
        self.stretch = Some((from, to.max(from)));
        // Times are given to three digits, so a capture may be asked for with a little more around it.
        let slack_ns = (to - from) / 20;
        let is_within = |&[start, end]: &[RunTime; 2]| start - from <= slack_ns && to - end <= slack_ns;
        if let Some(&[start, end]) = self.job.captures.iter().find(|capture| is_within(capture)) {
            (self.stretch, self.job.is_gpu_light) =
                (Some((from.max(start), to.min(end).max(from.max(start)))), false);
        }
    }

    /// That time, if one was chosen.
    pub fn stretch(&self) -> Option<(RunTime, RunTime)> {
        self.stretch
    }

    /// The part of the time between two moments that lies in it. It has no length if none does.
    pub fn within_stretch(&self, start: RunTime, end: RunTime) -> (RunTime, RunTime) {
        self.stretch.map_or((start, end), |(from, to)| (start.clamp(from, to), end.clamp(from, to)))
    }

    /// The captured ranks of a step, in order.
    pub fn ranks_of(&self, step: u32) -> &[Rank] {
        &self.ranks[self.ranks.partition_point(|it| it.step < step)
            ..self.ranks.partition_point(|it| it.step <= step)]
    }

    /// The ranks of the same step on the same node, itself among them.
    pub fn ranks_beside(&self, rank: &Rank) -> impl Iterator<Item = &Rank> {
        let (there, step) = (&self.ranks_of_node[self.node_of_rank[rank.id]], rank.step);
        there.iter().map(|&id| &self.ranks[id]).filter(move |other| other.step == step)
    }

    /// The text of a name, a site or details; empty for none.
    pub fn string(&self, id: StringId) -> &str {
        self.strings.get(id)
    }

    /// What an event's `details` say. `None` if it has none, or they are of another kind.
    pub fn details<Details: DeserializeOwned>(&self, id: StringId) -> Option<Details> {
        serde_json::from_str(self.string(id)).ok()
    }

    /// Every name, site and details of the run, each once.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.strings.iter()
    }

    /// When a rank's node's clock read `time`.
    pub fn aligned(&self, rank: &Rank, time: NodeTime) -> RunTime {
        self.clock_of(rank).align(time)
    }

    pub(crate) fn clock_of(&self, rank: &Rank) -> &ClockModel {
        &self.clocks[self.node_of_rank[rank.id]]
    }

    /// The number of a name, if any event has it.
    pub fn find_string(&self, text: &str) -> Option<StringId> {
        self.strings.find(text)
    }

    /// The GPU that a track's `device` stands for.
    pub fn gpu(&self, device: u32) -> Option<&Gpu> {
        self.gpus.get(device as usize)
    }

    /// A rank's tracks.
    pub fn tracks(&self, rank: &Rank) -> &[Track] {
        self.store.tracks(rank.id)
    }

    /// A rank's events on the chosen tracks, in order of start.
    pub fn events(&self, rank: &Rank, chosen: impl Fn(&Track) -> bool) -> Events {
        self.events_between(rank, RunTime(i64::MIN), RunTime(i64::MAX), chosen)
    }

    /// The same events for a reader in a hurry, which lends them one place to be read into.
    pub fn cursor(&self, rank: &Rank, chosen: impl Fn(&Track) -> bool) -> Cursor {
        self.cursor_within(rank, Bounds::ALL, chosen)
    }

    /// Those of them that touch the time from `from` to `to`.
    pub fn events_between(
        &self,
        rank: &Rank,
        from: RunTime,
        to: RunTime,
        chosen: impl Fn(&Track) -> bool,
    ) -> Events {
        let clock = self.clock_of(rank);
        let wanted = |track: &Track, first, last| {
            chosen(track) && clock.align(first) <= to && clock.align(last) >= from
        };
        self.store.events(rank.id, Aligned::by(clock), wanted).between(from, to)
    }

    /// The last few thousand events of each chosen track, without reading the rest.
    pub fn final_events(&self, rank: &Rank, chosen: impl Fn(&Track) -> bool) -> Events {
        let ends = self.store.track_ends(rank.id);
        let wanted = |track: &Track, _, last| chosen(track) && ends.get(track) == Some(&last);
        let cursor = self.store.events(rank.id, Aligned::by(self.clock_of(rank)), wanted);
        cursor.between(RunTime(i64::MIN), RunTime(i64::MAX))
    }

    /// A step's messages, in no particular order.
    pub fn messages(&self, step: u32) -> Result<impl Iterator<Item = Result<Message>> + use<>> {
        let rows = derived::MESSAGES.rows(self.store.clone(), Some(step))?;
        Ok(rows.map(|row| row.map(|(_, row)| Message::from_row(&row))))
    }

    /// A step's collectives, in order for each communicator.
    pub fn collectives(&self, step: u32) -> Result<impl Iterator<Item = Result<Collective>> + use<>> {
        let rows = derived::COLLECTIVES.rows(self.store.clone(), Some(step))?;
        Ok(rows.map(|row| row.map(|(_, row)| Collective::from_row(&row))))
    }
}
