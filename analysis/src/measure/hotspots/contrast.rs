//! The ranks that a finding blames beside their peers, by call path and by line.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use rankscope_trace::cpu::Method;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Frame, RunTime, Timeline};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::folding::top_of;
use super::paths::{self, Scope};
use crate::findings::thresholds::MOST_RANKS_READ;
use crate::measure::python;
use crate::{Finding, Peers, Report};

/// A smaller difference, as a share of a blamed rank's time, is within what samples can be wrong by.
const LEAST_SHARE: f64 = 0.01;
/// A way to a function has a row of its own if it has this share of the differences on all ways there.
const LEAST_SHARE_OF_WAYS: f64 = 0.2;
const MOST_ROWS: usize = 50;

/// The time within the window of each side's main thread, and the work of its other threads. The blamed come first.
pub struct Contrast<'a> {
    timeline: &'a Timeline,
    /// The ranks that have samples.
    pub sides: [Vec<u32>; 2],
    /// How many of them were read.
    pub read: [usize; 2],
    /// Each path with the mean rank's time. A path may come many times.
    pub paths: Vec<(Vec<Frame<'a>>, [i64; 2])>,
}

/// A place where the blamed ranks spend more time than their peers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Surplus {
    /// The function, after its callers if it is about one way there, or after `[other callers]` for the lesser ways.
    pub path: Vec<String>,
    /// For a line, as in `relax.f90:12`.
    pub line: Option<String>,
    /// Its text, if the file could be read on the cluster.
    pub source: Option<String>,
    /// On the mean of the blamed ranks.
    pub blamed_ns: i64,
    /// On the mean of their peers.
    pub peers_ns: i64,
}

impl<'a> Contrast<'a> {
    /// `None` unless the finding is of the report's step, and both sides have samples.
    pub fn of(timeline: &'a Timeline, report: &Report, finding: &Finding) -> Result<Option<Contrast<'a>>> {
        let Some((from, to)) = report.window().filter(|_| report.step == Some(finding.step)) else {
            return Ok(None);
        };
        let is_blamed = |rank: &Rank| finding.ranks.contains(&rank.rank);
        let is_peer = |rank: &Rank| match finding.delay().map(|delay| &delay.peers) {
            Some(Peers::OwnRole(peers) | Peers::OtherRoles(peers)) => peers.contains(&rank.rank),
            _ => true,
        };
        let sampled = timeline
            .ranks_of(finding.step)
            .iter()
            .filter(|rank| timeline.sampling(rank).method == Some(Method::Perf));
        let (blamed, mut peers): (Vec<&Rank>, Vec<&Rank>) = sampled.partition(|rank| is_blamed(rank));
        peers.retain(|rank| is_peer(rank));
        if blamed.is_empty() || peers.is_empty() {
            return Ok(None);
        }

        let kept = report.named_functions();
        let scope = Scope::Elapsed { from: RunTime(from), to: RunTime(to), kept: &kept };
        let mut contrast = Contrast { timeline, sides: Default::default(), read: [0; 2], paths: Vec::new() };
        for (side, ranks) in [blamed, peers].into_iter().enumerate() {
            let read = Vec::from_iter(ranks.iter().step_by(ranks.len().div_ceil(MOST_RANKS_READ)));
            let each: Vec<_> =
                read.par_iter().map(|rank| paths::of(timeline, rank, scope)).collect::<Result<_>>()?;
            for (path, time) in each.into_iter().flatten() {
                let mut means_ns = [0; 2];
                means_ns[side] = time.all_ns / read.len() as i64;
                contrast.paths.push((path, means_ns));
            }
            contrast.sides[side] = ranks.iter().map(|rank| rank.rank).collect();
            contrast.read[side] = read.len();
        }
        Ok(Some(contrast))
    }

    /// For each of the user's functions on each main way to it, with the libraries that it calls.
    pub fn by_path(&self) -> Vec<Surplus> {
        let way =
            |path: &[Frame<'a>]| Vec::from_iter(path[..=top_of(path)].iter().map(|frame| frame.function));
        let (ways, mut differences) = (self.sums(|path| Some(way(path))), BTreeMap::<&str, i64>::new());
        for (way, &sum) in &ways {
            *differences.entry(way[way.len() - 1]).or_default() += surplus_ns(sum).abs();
        }
        let key = |path: &[Frame<'a>]| {
            let (way, function) = (way(path), path[top_of(path)].function);
            let is_main =
                surplus_ns(ways[&way]).abs() as f64 >= LEAST_SHARE_OF_WAYS * differences[function] as f64;
            Some(if is_main { way } else { vec!["[other callers]", function] })
        };
        let row = |(path, [blamed_ns, peers_ns]): (Vec<&str>, [i64; 2])| {
            let path = path.into_iter().map(String::from).collect();
            Surplus { path, line: None, source: None, blamed_ns, peers_ns }
        };
        self.largest(key).into_iter().map(row).collect()
    }

    /// For each line of the user's, likewise.
    pub fn by_line(&self) -> Vec<Surplus> {
        let key = |path: &[Frame<'a>]| {
            let frame = path.iter().rfind(|frame| frame.line.is_some() && !python::is_installed(frame))?;
            Some((frame.file?, frame.line?, frame.function))
        };
        let row = |((file, line, function), [blamed_ns, peers_ns]): ((&str, u32, &str), [i64; 2])| Surplus {
            path: vec![function.into()],
            line: Frame::named(function, "").at(file, line).location(),
            source: self.timeline.source_line(file, line).map(String::from),
            blamed_ns,
            peers_ns,
        };
        self.largest(key).into_iter().map(row).collect()
    }

    fn sums<Key: Ord>(&self, key: impl Fn(&[Frame<'a>]) -> Option<Key>) -> BTreeMap<Key, [i64; 2]> {
        let mut sums = BTreeMap::<Key, [i64; 2]>::new();
        for (path, [blamed_ns, peers_ns]) in &self.paths {
            if let Some(sum) = key(path).map(|key| sums.entry(key).or_default()) {
                *sum = [sum[0] + blamed_ns, sum[1] + peers_ns];
            }
        }
        sums
    }

    /// Sums by a key, with the largest difference first.
    fn largest<Key: Ord>(&self, key: impl Fn(&[Frame<'a>]) -> Option<Key>) -> Vec<(Key, [i64; 2])> {
        let whole_ns: i64 = self.paths.iter().map(|(_, [blamed_ns, _])| blamed_ns).sum();
        let mut rows = Vec::from_iter(self.sums(key));
        rows.retain(|&(_, sum)| surplus_ns(sum) as f64 > LEAST_SHARE * whole_ns as f64);
        rows.sort_by_key(|&(_, sum)| Reverse(surplus_ns(sum)));
        rows.truncate(MOST_ROWS);
        rows
    }
}

fn surplus_ns([blamed_ns, peers_ns]: [i64; 2]) -> i64 {
    blamed_ns - peers_ns
}
