//! The slices of all hosts: which wait to be judged, which are kept, and what those that are gone came to.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rankscope_trace::slices::{Joiner, Slice, Tally};
use rankscope_trace::{NodeTime, Timeline};
use serde::{Deserialize, Serialize};

use super::limits::{FEW_EVENTS, Limits, WINDOW_EVENTS};
use super::{Folder, PUBLISHED};
use crate::run_dir;

/// So many of a host's latest slices always wait, since a process may be in them before it has a head.
const LATEST: usize = 2;

/// By process.
type Tallies = BTreeMap<String, Tally>;

#[derive(Default, Serialize, Deserialize)]
pub struct Shelf {
    pub hosts: BTreeMap<String, Host>,
}

/// One host's slices. Those that no window needs any more are *passed*, and come before those that wait.
#[derive(Default, Serialize, Deserialize)]
pub struct Host {
    passed: Vec<Passed>,
    /// What all of those come to.
    before: Tallies,
    pub waiting: Vec<Waiting>,
    /// The number of the next to be listed.
    pub next: u64,
    /// Those before this have been in a window's timeline.
    pub read: u64,
    pub may_replace_journals: bool,
    /// How far the last slice goes, by process.
    latest: BTreeMap<String, Reach>,
}

#[derive(Serialize, Deserialize)]
enum Passed {
    Kept(Stored),
    /// Any number in a row.
    Gone(Tallies),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Stored {
    pub number: u64,
    bytes: u64,
    wall_ns: [i64; 2],
}

#[derive(Serialize, Deserialize)]
pub struct Waiting {
    pub stored: Stored,
    events: u64,
    /// By process.
    pub parts: BTreeMap<String, Reach>,
}

/// How far a process's part of a slice goes. The first two are as in [`Part`](rankscope_trace::slices::Part).
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Reach {
    pub until: NodeTime,
    pub settled: NodeTime,
    /// The end of its last event or sample.
    pub end: Option<NodeTime>,
}

/// Databases that are being made, by process.
pub type Joiners = BTreeMap<String, Joiner>;

fn path(folder: &Folder, host: &str, number: u64) -> PathBuf {
    folder.places(host).slices.join(number.to_string())
}

fn append(sums: &mut Tallies, tallies: impl IntoIterator<Item = (String, Tally)>) {
    let tallies = tallies.into_iter().filter(|(_, tally)| tally.end().is_some());
    tallies.for_each(|(process, tally)| sums.entry(process).or_default().append(&tally));
}

fn tallies(path: &Path) -> Result<impl Iterator<Item = (String, Tally)> + use<>> {
    Ok(Slice::open(path)?.contents.parts.into_iter().map(|part| (part.process, part.tally)))
}

fn add_blocks(joiners: &mut Joiners, path: &Path, number: u64) -> Result<()> {
    Slice::open(path)?.for_each_block(|part, block| {
        joiners.get_mut(&part.process).filter(|it| number < it.next_slice).map_or(Ok(()), |it| it.keep(block))
    })
}

fn leave_out(joiners: &mut Joiners, tallies: &Tallies) {
    joiners
        .iter_mut()
        .for_each(|(name, joiner)| tallies.get(name).into_iter().for_each(|it| joiner.leave_out(it)));
}

/// The time that stands for the end of some slices. The last is cut off wherever the job ends, and if that leaves it
/// hardly anything, the time reaches back into the one before.
fn latest_stretch(spans: impl DoubleEndedIterator<Item = [i64; 2]>) -> Option<[i64; 2]> {
    let mut spans = spans.rev();
    let [from, to] = spans.next()?;
    let before = spans.next().filter(|&[start, end]| end >= from && 4 * (to - from) < end - start);
    Some([before.map_or(to, |[_, end]| end), to])
}

impl Shelf {
    /// Takes in the slices that are new.
    pub fn list(&mut self, folder: &Folder) -> Result<()> {
        for name in run_dir::names(&folder.hosts()) {
            let slices = folder.places(&name).slices;
            run_dir::look_afresh(&slices);
            let host = self.hosts.entry(name.clone()).or_default();
            for number in host.next..run_dir::read_json(&slices.join(PUBLISHED)).unwrap_or(0) {
                let path = path(folder, &name, number);
                let contents = Slice::open(&path)?.contents;
                let stored = Stored { number, bytes: path.metadata()?.len(), wall_ns: contents.wall_ns };
                let events = contents.parts.iter().map(|part| part.tally.events).sum();
                let parts = contents.parts.into_iter();
                let parts = parts.map(|it| {
                    (it.process, Reach { until: it.until, settled: it.settled, end: it.tally.end() })
                });
                host.latest = parts.collect();
                host.waiting.push(Waiting { stored, events, parts: host.latest.clone() });
                host.next = number + 1;
                host.may_replace_journals |= contents.may_replace_journals;
            }
        }
        Ok(())
    }

    /// The room that the slices take which wait.
    pub fn waiting_bytes(&self) -> u64 {
        self.hosts.values().flat_map(|host| &host.waiting).map(|it| it.stored.bytes).sum()
    }

    /// Whether more slices wait than there is room for, or those that are unread cover more than `most_ns`.
    pub fn is_overrun(&self, limits: Limits, most_ns: i64) -> bool {
        let is_behind = |host: &Host| {
            let unread = &host.waiting[host.waiting.partition_point(|it| it.stored.number < host.read)..];
            let span =
                unread.first().zip(unread.last()).map(|(a, b)| b.stored.wall_ns[1] - a.stored.wall_ns[0]);
            let events = unread.iter().map(|it| it.events).sum::<u64>() * self.hosts.len() as u64;
            span > Some(most_ns) && events > FEW_EVENTS
                || host.waiting.len() > Limits::most_slices(self.hosts.len())
        };
        self.waiting_bytes() > limits.waiting_bytes() || self.hosts.values().any(is_behind)
    }

    /// For each host, the number of the first slice that is too much for the next window.
    pub fn window_ends(&self) -> BTreeMap<String, u64> {
        let end = |host: &Host| {
            let (again, new) =
                host.waiting.split_at(host.waiting.partition_point(|it| it.stored.number < host.read));
            let most = (WINDOW_EVENTS / self.hosts.len() as u64).max(again.iter().map(|it| it.events).sum());
            let mut events = 0;
            let is_too_much = |slice: &&Waiting| {
                let before = events;
                events += slice.events;
                before >= most
            };
            new.iter().find(is_too_much).map_or(host.next, |it| it.stored.number)
        };
        self.hosts.iter().map(|(name, host)| (name.clone(), end(host))).collect()
    }

    /// Passes the slices before the first that `needed` gives for each host, apart from the [`LATEST`] unless `is_last`.
    pub fn pass(&mut self, folder: &Folder, is_last: bool, needed: impl Fn(&str) -> u64) -> Result<()> {
        for (name, host) in &mut self.hosts {
            let (needed, spared) = (needed(name), if is_last { 0 } else { LATEST });
            while host.waiting.len() > spared && host.waiting[0].stored.number < needed {
                let stored = host.waiting[0].stored;
                append(&mut host.before, tallies(&path(folder, name, stored.number))?);
                host.waiting.remove(0);
                host.passed.push(Passed::Kept(stored));
            }
        }
        Ok(())
    }

    /// Gives up the passed slices that are furthest from all of some moments on the wall clock, and from the first and
    /// the last, until the rest have room. Returns their files, which are for the caller to remove.
    pub fn thin(&mut self, folder: &Folder, limits: Limits, moments: &[i64]) -> Result<Vec<PathBuf>> {
        let mut all = Vec::new();
        for (name, host) in &self.hosts {
            let kept = || {
                host.passed.iter().filter_map(|it| if let Passed::Kept(it) = it { Some(*it) } else { None })
            };
            let first = kept().next().filter(|it| it.number == 0).map(|it| it.wall_ns[0]);
            let last =
                latest_stretch(kept().chain(host.waiting.iter().map(|it| it.stored)).map(|it| it.wall_ns));
            for stored @ Stored { wall_ns: [from, to], .. } in kept() {
                // Where there is room for only a few, they go by this order.
                let (worst, others) = moments.split_at(moments.len().min(1));
                let moments = worst.iter().chain(&first).chain(others).map(|&ns| [ns; 2]);
                let anchors = last.into_iter().chain(moments);
                let distances = anchors.map(|[start, end]| (from - end).max(start - to).max(0)).zip(0..);
                all.push((distances.min(), std::cmp::Reverse(from), name.clone(), stored));
            }
        }
        all.sort_by_key(|&(distance, later, ..)| (distance, later));
        let (mut bytes, most) = (0, self.hosts.len() * Limits::most_slices(self.hosts.len()));
        let has_room = |(.., stored): &&(_, _, _, Stored)| {
            bytes += stored.bytes;
            bytes <= limits.kept_bytes()
        };
        let count = all.iter().take(most).take_while(has_room).count();
        let give_up = |(_, _, name, stored): &(_, _, String, Stored)| {
            let path = path(folder, name, stored.number);
            self.hosts.get_mut(name).context("a host is missing")?.give_up(stored.number, tallies(&path)?);
            Ok(path)
        };
        all[count..].iter().map(give_up).collect()
    }

    /// Keeps the tallies of a step's ranks small. `processes` has the name of each of its timeline's.
    pub fn cancel_out(&mut self, timeline: &Timeline, processes: &[&String]) {
        let ids: BTreeMap<&String, usize> = processes.iter().copied().zip(0..).collect();
        let mut stretches: Vec<Vec<(usize, &mut Tally)>> = Vec::new();
        for host in self.hosts.values_mut() {
            // Gaps that do not belong together have no counts that cancel.
            let gone = host
                .passed
                .iter_mut()
                .filter_map(|it| if let Passed::Gone(it) = it { Some(it) } else { None });
            for (place, tallies) in std::iter::once(&mut host.before).chain(gone.rev()).enumerate() {
                stretches.resize_with(stretches.len().max(place + 1), Vec::new);
                stretches[place]
                    .extend(tallies.iter_mut().filter_map(|(name, it)| Some((*ids.get(name)?, it))));
            }
        }
        (0..).zip(stretches).for_each(|(place, tallies)| Tally::cancel_out(timeline, tallies, place == 0));
    }
}

impl Host {
    /// The time up to which the slices have a running process's records.
    pub fn until(&self, process: &str) -> Option<NodeTime> {
        self.latest.get(process).map(|reach| reach.until)
    }

    fn give_up(&mut self, number: u64, own: impl Iterator<Item = (String, Tally)>) {
        let Some(at) =
            self.passed.iter().position(|it| matches!(it, Passed::Kept(it) if it.number == number))
        else {
            return;
        };
        let mut sums = Tallies::new();
        append(&mut sums, own);
        self.passed[at] = Passed::Gone(sums);
        self.passed.dedup_by(|later, earlier| {
            let (Passed::Gone(later), Passed::Gone(earlier)) = (later, earlier) else { return false };
            append(earlier, std::mem::take(later));
            true
        });
    }

    /// Gives its processes the slices that wait before `end`, and the sum of those before them.
    pub fn join_waiting(
        &self,
        (folder, name): (&Folder, &str),
        end: u64,
        joiners: &mut Joiners,
    ) -> Result<()> {
        leave_out(joiners, &self.before);
        let numbers = self.waiting.iter().map(|it| it.stored.number);
        numbers
            .filter(|&number| number < end)
            .try_for_each(|it| add_blocks(joiners, &path(folder, name, it), it))
    }

    /// Gives them all that is kept of the passed slices.
    pub fn join_passed(&self, (folder, name): (&Folder, &str), joiners: &mut Joiners) -> Result<()> {
        for passed in &self.passed {
            match passed {
                Passed::Kept(Stored { number, .. }) => {
                    add_blocks(joiners, &path(folder, name, *number), *number)?
                }
                Passed::Gone(tallies) => leave_out(joiners, tallies),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_last_slice_with_hardly_anything_does_not_stand_for_the_end_alone() {
        let stretch = |last| latest_stretch([[0, 40], [40, 80], last].into_iter());
        assert_eq!(
            [[80, 110], [80, 82], [200, 202]].map(stretch),
            [[110, 110], [80, 82], [202, 202]].map(Some)
        );
    }
}
