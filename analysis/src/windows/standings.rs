//! Follows each finding from window to window.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::findings::thresholds::*;
use crate::{Evidence, Finding, FindingKind, Iteration, Name, Report};

/// Past this many, the one that saves least is given up.
const MOST_STANDINGS: usize = 32;
/// Of each, so many of the ways in which windows have put it are kept.
const MOST_WORDINGS: usize = 4;
/// Past this many episodes, the two that are closest become one.
const MOST_EPISODES: usize = 16;
/// Events are kept for so many findings.
const MOST_WORST: usize = 3;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Standings {
    all: Vec<Standing>,
    /// The late ranks of those that were given up, and what they would save.
    forgotten: (BTreeSet<u32>, i64),
    /// The last window, and where the one before it began.
    last: [i64; 2],
    before_ns: i64,
}

/// One thing that is wrong, in all windows.
#[derive(Clone, Serialize, Deserialize)]
struct Standing {
    /// The one that saves most in all comes first.
    wordings: Vec<Wording>,
    episodes: Vec<Episode>,
    saving_if_removed_ns: Option<i64>,
    is_sure: bool,
}

/// The findings that agree in kind, ranks and place.
#[derive(Clone, Serialize, Deserialize)]
struct Wording {
    /// The one that saves most, whose `evidence_from` is its window.
    worst: Finding,
    saving_ns: i64,
}

/// Windows in a row, of which one now and then may lack the finding.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Episode {
    span: [i64; 2],
    /// Where the last of them ends.
    until_ns: i64,
    windows: u64,
    saving_ns: i64,
}

/// Whether a window's finding is a part of the job's. The others need the end of the data, or all of it.
pub fn adds_up(finding: &Finding) -> bool {
    !matches!(finding.kind, FindingKind::Hang | FindingKind::MemoryGrowth)
}

/// Whether it blames some ranks' work. Which kind that is called depends on how much of the run is seen.
fn is_of_late_ranks(finding: &Finding) -> bool {
    finding.excess_ns().is_some() || finding.kind == FindingKind::SlowNode
}

/// The iterations of a window that hold most of the lateness of a finding's ranks. Each one that is added must be
/// worth a quarter of the mean, so that a hiccup long after a fault does not prolong it.
fn extent(report: &Report, finding: &Finding) -> Option<[i64; 2]> {
    let each = &report.iterations.as_ref().filter(|_| is_of_late_ranks(finding))?.each;
    let late_ns =
        |it: &Iteration| it.late_rank.filter(|it| finding.ranks.contains(it)).and(it.late_ns).unwrap_or(0);
    let all_ns = Some(each.iter().map(late_ns).sum::<i64>()).filter(|&ns| 2 * ns >= finding.saving_ns)?;
    let (mut best, mut first, mut worth_ns) = ((0, 0..0), 0, 0);
    for (at, iteration) in each.iter().enumerate() {
        worth_ns += late_ns(iteration) - all_ns / (4 * each.len() as i64);
        if worth_ns <= 0 {
            (first, worth_ns) = (at + 1, 0);
        } else if worth_ns > best.0 {
            best = (worth_ns, first..at + 1);
        }
    }
    let held = Some(&each[best.1]).filter(|it| 4 * it.iter().map(late_ns).sum::<i64>() >= 3 * all_ns)?;
    Some([held.first()?.start_ns, held.last().map(|it| it.start_ns + it.duration_ns)?])
}

/// The share of a whole run from which an analysis of it at once has such a finding.
fn least_share(finding: &Finding) -> f64 {
    match finding.kind {
        FindingKind::Jitter | FindingKind::Turns | FindingKind::Pipeline => DIFFUSE_SHARE,
        FindingKind::DataLoading => LEAST_LOADING_SHARE,
        FindingKind::FileIo | FindingKind::ThreadImbalance => LEAST_INSIDE_SHARE,
        FindingKind::NoCore => LEAST_LACK_SHARE,
        _ => LEAST_SHARE,
    }
}

impl Standings {
    /// A report's times are `zero_ns` later than those here. Returns the findings that have become sure.
    pub fn add(&mut self, report: &Report, zero_ns: i64, span: [i64; 2]) -> Vec<Finding> {
        self.before_ns = std::mem::replace(&mut self.last, span)[0];
        let mut new = Vec::new();
        for finding in report.findings.iter().filter(|finding| adds_up(finding)) {
            let lasts = extent(report, finding)
                .map_or(span, |extent| extent.map(|ns| (ns - zero_ns).clamp(span[0], span[1])));
            let episode =
                Episode { span: lasts, until_ns: span[1], windows: 1, saving_ns: finding.saving_ns };
            let finding = Finding { evidence_from: Some(span), ..later_by(finding.clone(), -zero_ns) };
            let at = self.all.iter().position(|standing| standing.is_about(&finding)).unwrap_or_else(|| {
                let (wordings, episodes, is_sure) = Default::default();
                self.all.push(Standing { wordings, episodes, saving_if_removed_ns: Some(0), is_sure });
                self.all.len() - 1
            });
            let standing = &mut self.all[at];
            standing.add(finding, self.before_ns, episode);
            if standing.episodes.last().is_some_and(Episode::is_sure)
                && !std::mem::replace(&mut standing.is_sure, true)
            {
                new.push(standing.in_last_episode());
            }
        }
        self.all.sort_by_key(|standing| Reverse(standing.saving_ns()));
        // One that has just begun has had no time to grow.
        while self.all.len() > MOST_STANDINGS
            && let Some(least) = self.all.iter().rposition(|it| it.last_episode().until_ns < span[1])
        {
            let standing = self.all.remove(least);
            if is_of_late_ranks(standing.finding()) {
                self.forgotten.0.extend(&standing.finding().ranks);
                self.forgotten.1 += standing.saving_ns();
            }
        }
        new
    }

    /// Those of the last window's findings that are sure, each with the times of its episode.
    pub fn current(&self, last: &Report, zero_ns: i64) -> Vec<Finding> {
        let with_times = |finding: &Finding| {
            let episode = self.all.iter().find(|standing| standing.is_about(finding))?.last_episode();
            let times = vec![episode.span.map(|ns| ns + zero_ns)];
            episode.is_sure().then(|| Finding { times, worst: None, ..finding.clone() })
        };
        last.findings.iter().filter(|finding| adds_up(finding)).filter_map(with_times).collect()
    }

    pub fn has_a_suspicion(&self) -> bool {
        let is_suspect = |it: Episode| it.until_ns == self.last[1] && 2 * it.saving_ns >= SURE_IF_REPEATED_NS;
        self.all.iter().any(|standing| !standing.is_sure && is_suspect(standing.last_episode()))
    }

    /// Those that have ever been sure, with their savings in all.
    pub fn sure(&self, zero_ns: i64, window_ns: i64) -> Vec<Finding> {
        self.all.iter().filter(|it| it.is_sure).map(|it| it.in_all(zero_ns, window_ns)).collect()
    }

    /// Those that matter to a run of this length.
    pub fn of_note(&self, zero_ns: i64, window_ns: i64) -> Vec<Finding> {
        let matters =
            |it: &Finding| it.saving_ns >= LEAST_SAVING_NS && it.saving_share >= Some(least_share(it));
        let (mut findings, mut small): (Vec<_>, Vec<_>) =
            self.all.iter().map(|standing| standing.in_all(zero_ns, window_ns)).partition(matters);
        // Lateness that stays with a rank for longer than a window still moves, seen from the whole run.
        small.retain(is_of_late_ranks);
        let saving_ns = self.forgotten.1 + small.iter().map(|it| it.saving_ns).sum::<i64>();
        if let Some(largest) = small.first().filter(|_| saving_ns as f64 >= DIFFUSE_SHARE * window_ns as f64)
            && let Some(mut delay) = largest.delay().cloned()
        {
            delay.excess.iter_mut().for_each(|it| (it.late_ns, it.elsewhere_ns) = (it.usual_ns, None));
            let ranks: BTreeSet<u32> =
                small.iter().flat_map(|it| &it.ranks).chain(&self.forgotten.0).copied().collect();
            let jitter = Finding::new(
                Evidence::Jitter(delay),
                ranks.into_iter().collect(),
                largest.place.clone(),
                saving_ns,
            );
            findings.push(Finding { path: largest.path.clone(), worst: largest.worst.clone(), ..jitter });
        }
        findings
    }

    pub fn worst_moments(&self) -> Vec<i64> {
        let moment = |finding: &Finding| {
            let middle = finding.evidence_from.map(|[from, to]| from.midpoint(to));
            finding.worst.as_ref().map(|worst| worst.end_ns).or(middle)
        };
        self.all.iter().take(MOST_WORST).filter_map(|standing| moment(standing.finding())).collect()
    }
}

impl Standing {
    fn finding(&self) -> &Finding {
        &self.wordings[0].worst
    }

    fn last_episode(&self) -> Episode {
        self.episodes[self.episodes.len() - 1]
    }

    fn saving_ns(&self) -> i64 {
        self.episodes.iter().map(|episode| episode.saving_ns).sum()
    }

    /// Ranks near a threshold come and go, and a few samples may name a caller in place of its callee.
    fn is_about(&self, finding: &Finding) -> bool {
        let is_alike = |Wording { worst: own, .. }: &Wording| {
            let shared = finding.ranks.iter().filter(|rank| own.ranks.binary_search(rank).is_ok()).count();
            let is_same_ranks = 3 * shared >= finding.ranks.len() + own.ranks.len();
            let activity = |it: &Finding| Some(it.delay()?.excess.as_ref()?.name.clone());
            // A capture gives a name to the work that light mode does not record.
            let is_same_work = own.place == finding.place
                || [own, finding].map(activity).contains(&Some(Name::UnrecordedGpuWork))
                || activity(own) == activity(finding)
                    && (own.path.starts_with(&finding.path) || finding.path.starts_with(&own.path));
            match is_of_late_ranks(own) && is_of_late_ranks(finding) {
                true => is_same_ranks && is_same_work,
                false => own.kind == finding.kind && (is_same_ranks || own.delay().is_some()),
            }
        };
        self.wordings.iter().any(is_alike)
    }

    fn add(&mut self, finding: Finding, before_ns: i64, episode: Episode) {
        let saving_ns = finding.saving_ns;
        self.saving_if_removed_ns =
            self.saving_if_removed_ns.zip(finding.saving_if_removed_ns).map(|(a, b)| a + b);
        match self.episodes.last_mut().filter(|last| last.until_ns >= before_ns) {
            Some(last) => last.extend(episode),
            None => self.episodes.push(episode),
        }
        let later = 1..if self.episodes.len() > MOST_EPISODES { self.episodes.len() - 1 } else { 0 };
        if let Some(at) = later.min_by_key(|&at| self.episodes[at].span[0] - self.episodes[at - 1].span[1]) {
            let next = self.episodes.remove(at);
            self.episodes[at - 1].extend(next);
        }

        let is_same = |it: &&mut Wording| {
            (it.worst.kind, &it.worst.ranks, &it.worst.place)
                == (finding.kind, &finding.ranks, &finding.place)
        };
        match self.wordings.iter_mut().find(is_same) {
            Some(known) if known.worst.saving_ns >= saving_ns => known.saving_ns += saving_ns,
            Some(known) => *known = Wording { worst: finding, saving_ns: known.saving_ns + saving_ns },
            None => {
                self.wordings.truncate(MOST_WORDINGS - 1);
                self.wordings.push(Wording { worst: finding, saving_ns });
            }
        }
        self.wordings.sort_by_key(|wording| Reverse(wording.saving_ns));
    }

    fn in_all(&self, zero_ns: i64, window_ns: i64) -> Finding {
        let finding = Finding {
            saving_ns: self.saving_ns(),
            saving_share: (window_ns > 0).then(|| self.saving_ns() as f64 / window_ns as f64),
            saving_if_removed_ns: self.saving_if_removed_ns,
            times: self.episodes.iter().map(|episode| episode.span).collect(),
            ..self.finding().clone()
        };
        later_by(finding, zero_ns)
    }

    fn in_last_episode(&self) -> Finding {
        let Episode { span, saving_ns, .. } = self.last_episode();
        let saving_share = Some(saving_ns as f64 / (span[1] - span[0]).max(1) as f64);
        Finding {
            saving_ns,
            saving_share,
            saving_if_removed_ns: None,
            times: vec![span],
            ..self.finding().clone()
        }
    }
}

impl Episode {
    fn extend(&mut self, next: Episode) {
        *self = Episode {
            span: [self.span[0].min(next.span[0]), self.span[1].max(next.span[1])],
            until_ns: next.until_ns,
            windows: self.windows + if next.until_ns > self.until_ns { next.windows } else { 0 },
            saving_ns: self.saving_ns + next.saving_ns,
        };
    }

    fn is_sure(&self) -> bool {
        self.saving_ns >= if self.windows > 1 { SURE_IF_REPEATED_NS } else { SURE_AT_ONCE_NS }
    }
}

/// A finding with all its times moved.
pub fn later_by(mut finding: Finding, ns: i64) -> Finding {
    let spans = finding.times.iter_mut().chain(&mut finding.evidence_from).flatten();
    spans
        .chain(finding.worst.iter_mut().flat_map(|it| [&mut it.start_ns, &mut it.end_ns]))
        .for_each(|time| *time += ns);
    finding
}
