//! Time that goes on reading and writing files.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rankscope_trace::{Frame, StackId, State, Timeline};
use serde::{Deserialize, Serialize};

use super::relief::{Price, Relief};
use super::thresholds::*;
use crate::cause::call_path;
use crate::math::statistics::mean;
use crate::measure::files::{FileTime, FileWatch, stack, usual_ns};
use crate::measure::hotspots::is_main;
use crate::measure::rank_time::RankTime;
use crate::measure::window::Window;
use crate::rank_index::RankIndex;
use crate::{CallPath, Evidence, FileCounts, Finding};

/// How many ranks' stacks are looked at.
const MOST_RANKS: usize = 16;

/// The evidence of costly files. Figures are means over the ranks that spend most, within the window.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileIo {
    /// Why they take so long.
    pub cause: FileCause,
    /// How long.
    pub time_ns: i64,
    /// The same on the other ranks; `None` if there are none.
    pub usual_ns: Option<i64>,
    /// The larger of reading and writing; `None` where neither was counted, or there was hardly any.
    pub traffic: Option<FileTraffic>,
    /// Where the program does it.
    pub path: Option<CallPath>,
    /// The library of file formats or compression that has most of the time.
    pub library: Option<String>,
}

/// Reading, or writing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileTraffic {
    /// Which.
    pub is_writing: bool,
    /// How much.
    pub bytes: f64,
    /// In how many system calls.
    pub calls: f64,
}

/// Why files take long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub enum FileCause {
    /// The calls are many and small.
    SmallCalls,
    /// The ranks wait for the file system, which moves little meanwhile.
    SlowFileSystem,
    /// One rank reads or writes for all.
    OneForAll,
    /// The time goes on formatting or compressing the data.
    Encoding,
    /// None of those is known to hold.
    Volume,
}

impl FileCause {
    /// Whether the same data could be moved in the time that the saving leaves.
    pub(crate) fn is_waste(self) -> bool {
        !matches!(self, FileCause::Encoding | FileCause::Volume)
    }
}

/// The time on files of a step's ranks.
pub(crate) struct Files<'a> {
    pub timeline: &'a Timeline,
    pub times: &'a [RankTime<'a>],
    pub window: &'a Window,
    /// By rank, the time in MPI's file calls that is no waiting for other ranks.
    pub in_calls_ns: Vec<i64>,
}

impl Files<'_> {
    fn sampled(&self, rank: RankIndex, ns: fn(&FileTime) -> i64) -> f64 {
        self.times[rank].main_thread.as_ref().map_or(0.0, |main| ns(&main.files) as f64)
    }

    fn time_ns(&self, rank: RankIndex) -> f64 {
        self.sampled(rank, FileTime::time_ns) + self.in_calls_ns[rank] as f64
    }

    /// Adds the finding, if there is one. It takes the place of any whose late ranks are late for their files.
    pub fn judge(&self, price: Price, findings: &mut Vec<Finding>) -> Result<()> {
        let Some(mut finding) = self.find(price)? else { return Ok(()) };
        let mean_ns = |is_counted: &dyn Fn(u32) -> bool| {
            let ranks =
                RankIndex::up_to(self.times.len()).filter(|&rank| is_counted(self.times[rank].rank.rank));
            mean(ranks.map(|rank| self.time_ns(rank)))
        };
        let is_for_files = |late: &mut Finding| {
            let extra_ns =
                mean_ns(&|rank| late.ranks.contains(&rank)) - mean_ns(&|rank| !late.ranks.contains(&rank));
            late.ranks.iter().all(|rank| finding.ranks.contains(rank))
                && late.excess_ns().is_some_and(|ns| 2.0 * extra_ns >= ns)
        };
        if let Some(late) = findings.extract_if(.., is_for_files).max_by_key(|late| late.saving_ns) {
            let Finding { late_ns, state, worst, place, .. } = late;
            finding = Finding { late_ns, state, worst, place: finding.place.or(place), ..finding };
        }
        findings.push(finding);
        Ok(())
    }

    fn find(&self, price: Price) -> Result<Option<Finding>> {
        let all = || RankIndex::up_to(self.times.len());
        let most_ns = all().map(|rank| self.time_ns(rank)).fold(0.0, f64::max);
        let (heavy, others): (Vec<RankIndex>, Vec<RankIndex>) =
            all().partition(|&rank| 4.0 * self.time_ns(rank) >= most_ns);
        // Nearly every job reads and writes something.
        let least_share = if others.is_empty() { DIFFUSE_SHARE } else { LEAST_INSIDE_SHARE };
        let least_ns = (least_share * self.window.length_ns() as f64).max(HICCUPS_NS as f64);
        if most_ns < least_ns {
            return Ok(None);
        }
        let time_ns = mean(heavy.iter().map(|&rank| self.time_ns(rank)));
        let (traffic, all_bytes) =
            (self.traffic(&heavy)?, self.traffic(&Vec::from_iter(all()))?.map(|it| it.bytes));
        let part = |ns| mean(heavy.iter().map(|&rank| self.sampled(rank, ns))) / time_ns;
        let beyond =
            |ns_per_byte: f64| traffic.map_or(1.0, |it| (1.0 - it.bytes * ns_per_byte / time_ns).max(0.0));
        let count = self.times.len() as f64;
        let is_alone = |it: FileTraffic| {
            heavy.len() == 1
                && count > 1.0
                && it.bytes >= LEAST_FILE_BYTES
                && Some(it.bytes / ALONE) >= all_bytes.map(|it| it * count)
        };
        let (cause, share) = match traffic {
            Some(it) if it.are_calls_small() && part(|it| it.encoding.time_ns) < ALONE => {
                (FileCause::SmallCalls, beyond(FILE_NS_PER_BYTE))
            }
            Some(it) if part(|it| it.blocked_ns) >= 0.5 && time_ns >= it.bytes * SLOW_FILE_NS_PER_BYTE => {
                (FileCause::SlowFileSystem, beyond(FILE_NS_PER_BYTE))
            }
            Some(it) if is_alone(it) => (FileCause::OneForAll, 1.0 - 1.0 / count),
            _ if part(|it| it.encoding.time_ns) >= 0.5 => (FileCause::Encoding, 1.0),
            _ => (FileCause::Volume, 1.0),
        };
        let relief = |&rank: &RankIndex| {
            let mut watch = FileWatch::new(self.timeline, self.times[rank].rank)?;
            let has_encoding = self.sampled(rank, |it| it.encoding.time_ns) > 0.0;
            let is_marked = Box::new(move |sample: &_| {
                watch.layer(sample).is_some_and(|layer| has_encoding || !layer.is_encoding())
            });
            Ok(Relief {
                rank,
                sampled_ns: share * self.sampled(rank, FileTime::time_ns),
                is_marked,
                file_call_share: share,
            })
        };
        let saving_ns = price(heavy.iter().map(relief).collect::<Result<_>>()?)?;
        if (saving_ns as f64) < share * least_ns || share < HARDLY_ANY {
            return Ok(None);
        }

        let (path, library) = self.path(&heavy);
        let (place, functions) = path.as_ref().map(CallPath::names).unwrap_or_default();
        let others_ns =
            (!others.is_empty()).then(|| mean(others.iter().map(|&rank| self.time_ns(rank))) as i64);
        let evidence = Evidence::FileIo(FileIo {
            cause,
            time_ns: time_ns as i64,
            usual_ns: others_ns,
            traffic: traffic.filter(|it| it.bytes >= LEAST_FILE_BYTES || it.calls >= MANY_FILE_CALLS),
            path,
            library,
        });
        // Where several ranks all do it, none is at fault.
        let blamed = || {
            heavy.iter().map(|&rank| self.times[rank].rank).filter(|_| !others.is_empty() || heavy.len() == 1)
        };
        Ok(Some(Finding {
            path: functions,
            nodes: Vec::from_iter(BTreeSet::from_iter(blamed().map(|rank| rank.node.clone()))),
            ..Finding::new(evidence, blamed().map(|rank| rank.rank).collect(), place, saving_ns)
        }))
    }

    /// That of the mean of some ranks.
    fn traffic(&self, ranks: &[RankIndex]) -> Result<Option<FileTraffic>> {
        let mut counts = Vec::new();
        for rank in ranks.iter().map(|&rank| self.times[rank].rank) {
            counts.push(FileCounts::between(
                rank,
                &self.timeline.rank_readings(rank)?,
                (self.window.start, self.window.end),
            ));
        }
        let average = |count: fn(&FileCounts) -> Option<u64>| {
            Some(mean(counts.iter().map(|it| Some(count(it)? as f64)).collect::<Option<Vec<f64>>>()?))
        };
        let traffic = |is_writing, bytes, calls| {
            Some(FileTraffic { is_writing, bytes: average(bytes)?, calls: average(calls)? })
        };
        let both = [
            traffic(false, |it| it.read_bytes, |it| it.read_calls),
            traffic(true, |it| it.written_bytes, |it| it.write_calls),
        ];
        let cost_ns = |it: &FileTraffic| usual_ns(it.bytes, it.calls);
        Ok(both.into_iter().flatten().max_by(|a, b| cost_ns(a).total_cmp(&cost_ns(b))))
    }

    /// With the function that the program calls there, and the library that has most of the time.
    fn path(&self, ranks: &[RankIndex]) -> (Option<CallPath>, Option<String>) {
        let chosen = ranks.iter().step_by(ranks.len().div_ceil(MOST_RANKS));
        let stacks = chosen
            .filter_map(|&rank| self.times[rank].main_thread.as_ref())
            .flat_map(|main| &main.files.stacks);
        let (mut callers, mut libraries) =
            (BTreeMap::<StackId, [f64; 2]>::new(), BTreeMap::<Option<&str>, i64>::new());
        let mut entries: Vec<(i64, StackId, &str)> = Vec::new();
        for &(stack, ns) in stacks {
            let known = stack::of(self.timeline, stack);
            callers.entry(known.map_or(stack, |it| it.caller)).or_default()[0] += ns as f64;
            *libraries.entry(known.and_then(|it| it.library)).or_default() += ns;
            entries.extend(known.filter(|it| it.entry.named).map(|it| (ns, it.caller, it.entry.function)));
        }
        let path =
            call_path::of(self.timeline, callers.into_iter().collect(), State::Running).map(|mut path| {
                // Without a line, the innermost function is a wrapper. The outermost that does little else says more.
                let is_for_files = |name: &String| {
                    let is_main = is_main(&Frame::named(name, ""));
                    let main = self.times[ranks[0]].main_thread.as_ref();
                    !is_main
                        && main.is_some_and(|main| {
                            main.time_in(name) <= (1.0 + 2.0 * NOTABLE_REST) * self.time_ns(ranks[0])
                        })
                };
                if let Some(depth) =
                    path.functions.iter().position(is_for_files).filter(|_| path.line.is_none())
                {
                    path.functions.truncate(depth + 1);
                }
                let function = |stack| self.timeline.frames(stack).next().map(|frame| frame.function);
                let entries =
                    entries.iter().filter(|it| function(it.1) == path.functions.last().map(String::as_str));
                CallPath { callee: path.callee.clone().or(entries.max().map(|it| it.2.into())), ..path }
            });
        let library = libraries.into_iter().max_by_key(|&(_, ns)| ns).and_then(|(library, _)| library);
        (path, library.map(|name| name.split(".so").next().unwrap_or(name).into()))
    }
}

impl FileTraffic {
    fn are_calls_small(&self) -> bool {
        self.calls >= MANY_FILE_CALLS && self.bytes < self.calls * SMALL_CALL_BYTES
    }
}
