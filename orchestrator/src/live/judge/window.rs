//! The timeline of the slices of one step that wait to be judged.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use rankscope_spool::settings::file_name_part;
use rankscope_trace::merge::{Inputs, merge};
use rankscope_trace::slices::{Joiner, LAG_NS};
use rankscope_trace::timeline::Job;
use rankscope_trace::{Ending, RankFile, RunTime, Timeline};
use tempfile::TempDir;

use super::name_of;
use crate::live::Folder;
use crate::live::shelf::{Joiners, Reach, Shelf};
use crate::run_dir;

/// The next window's timeline has the events that end from this long before it, since what a call waits for may be earlier.
const LEAD_IN_NS: i64 = 250_000_000;

pub struct Window {
    pub timeline: Timeline,
    /// Whether it has all that the heads have, and no rank's data is cut short.
    pub is_whole: bool,
    /// For each rank, how far its data goes if more may follow.
    reaches: Vec<Option<Reach>>,
    _folder: TempDir,
}

impl Window {
    /// `ends` has the number of the first slice that is left out, for each host.
    pub fn of(
        folder: &Folder,
        shelf: &Shelf,
        heads: &[RankFile],
        ends: &BTreeMap<String, u64>,
        job: Job,
    ) -> Result<Window> {
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let mut by_host: BTreeMap<String, Vec<&RankFile>> = BTreeMap::new();
        heads
            .iter()
            .for_each(|head| by_host.entry(file_name_part(&head.process.host)).or_default().push(head));
        let (mut is_whole, mut reaches) = (true, BTreeMap::new());
        for (name, heads) in by_host {
            let (host, &end) = shelf.hosts.get(&name).zip(ends.get(&name)).context("a host has no slices")?;
            let begin = |head: &&RankFile| {
                Ok((name_of(head), Joiner::new(&head.path, &scratch.path().join(name_of(head)))?))
            };
            let mut joiners: Joiners = heads.iter().map(begin).collect::<Result<_>>()?;
            host.join_waiting((folder, &name), end, &mut joiners)?;
            for (process, mut joiner) in joiners {
                let read =
                    host.waiting.iter().rev().filter(|it| it.stored.number < end.min(joiner.next_slice));
                let unread = Reach { until: joiner.process.start, settled: joiner.process.start, end: None };
                let reach =
                    read.filter_map(|slice| slice.parts.get(&process).copied()).next().unwrap_or(unread);
                if end < joiner.next_slice {
                    is_whole = false;
                    joiner.cut_short(reach.until)?;
                }
                reaches.insert(process, Some(reach).filter(|_| joiner.process.ending == Ending::Open));
                joiner.finish()?;
            }
        }
        let (ranks, path) = (
            heads.iter().map(|it| scratch.path().join(name_of(it))).collect(),
            scratch.path().join("timeline"),
        );
        // They are replaced as the job goes on, and the merge reads each more than once.
        let mut nodes = Vec::new();
        for name in run_dir::names(&folder.nodes()).filter(|name| name.ends_with(".db")) {
            nodes.push(scratch.path().join(format!("node.{name}")));
            std::fs::copy(folder.nodes().join(name), &nodes[nodes.len() - 1])?;
        }
        merge(Inputs { job, ranks, nodes, ..Inputs::default() }, &path, &|_, _| ())?;
        let timeline = Timeline::open(&path)?;
        ensure!(
            timeline.steps.len() == 1 && timeline.ranks.len() == heads.len(),
            "{}",
            timeline.job.warnings.join("; ")
        );
        let reaches = heads.iter().map(|head| reaches[&name_of(head)]).collect();
        Ok(Window { timeline, is_whole, reaches, _folder: scratch })
    }

    /// The time before which every call has returned, and the latest at which a window can end otherwise.
    /// `None` if all ranks have ended.
    pub fn ends(&self) -> Option<[RunTime; 2]> {
        let open =
            self.timeline.ranks.iter().zip(&self.reaches).filter_map(|(rank, reach)| Some((rank, (*reach)?)));
        let ends = open
            .map(|(rank, reach)| [reach.settled, reach.until].map(|time| self.timeline.aligned(rank, time)));
        let [settled, until] = ends.reduce(|a, b| [a[0].min(b[0]), a[1].min(b[1])])?;
        Some([settled, RunTime(until.0 - LAG_NS).max(settled)])
    }

    /// For each rank, the number of its host's first slice that a window from `time` on needs.
    pub fn needs(&self, shelf: &Shelf, heads: &[RankFile], time: RunTime) -> Vec<(String, u64)> {
        let first_needed = |(head, rank)| {
            let (process, host) = (name_of(head), &shelf.hosts[&file_name_part(&head.process.host)]);
            let is_needed = |end| time - self.timeline.aligned(rank, end) < LEAD_IN_NS;
            let slice = host
                .waiting
                .iter()
                .find(|it| it.parts.get(&process).and_then(|it| it.end).is_some_and(is_needed));
            let number = slice.map_or(host.next, |it| it.stored.number);
            (process, number)
        };
        heads.iter().zip(&self.timeline.ranks).map(first_needed).collect()
    }
}
