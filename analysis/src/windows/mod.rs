//! A step that is judged in windows of time. Each window is analysed like any stretch, and a [`Ledger`] adds the
//! reports up in room that does not grow with the job.

mod present;
mod standings;
mod sums;
mod trend;

use anyhow::{Context, Result};
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Loss, RunTime, Timeline};
use serde::{Deserialize, Serialize};

pub use self::present::Present;
use self::standings::Standings;
use self::sums::Sums;
pub use self::trend::TrendPoint;
use crate::findings::thresholds::LEAST_SLICES;
use crate::{Finding, FindingKind, Report, Verdict, analyse, findings};

/// What a report says of the windows that it is the sum of.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Windows {
    /// How many were judged.
    pub count: u64,
    /// The time that was given up unjudged, because the analysis could not keep up.
    pub skipped_ns: i64,
    /// The stretches whose events are in the timeline.
    pub kept: Vec<[i64; 2]>,
    /// How the job went, from its start.
    pub trend: Vec<TrendPoint>,
}

/// One window's result. Its times are the timeline's.
pub struct Judged {
    report: Report,
    /// The start of the step's first rank, from which a ledger counts. It is on the reference clock, so that it is the
    /// same moment in every window's timeline.
    zero_ns: i64,
    span: [i64; 2],
}

/// All windows of one step so far. Its times count from the start of the first rank.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// The node and the pid of that rank.
    first_rank: (String, u32),
    count: u64,
    /// Where the last window ends.
    until_ns: Option<i64>,
    skipped_ns: i64,
    sums: Sums,
    standings: Standings,
    trend: Vec<TrendPoint>,
    /// Since when the windows have had the last one's kind of verdict.
    verdict_since: Option<(u8, i64)>,
}

/// A running step as `status` shows it.
#[derive(Serialize, Deserialize)]
pub struct Status {
    /// The sum of its windows. The tables that do not add up are the latest's.
    pub so_far: Report,
    /// The latest window, with only the findings that have lasted long enough to be sure of.
    pub latest: Report,
    /// Since when its verdict holds.
    pub since_ns: i64,
}

impl Judged {
    /// Judges the next window of a timeline's only step, which ends at `to` or else with the step.
    pub fn next(ledger: &Ledger, timeline: &mut Timeline, to: Option<RunTime>) -> Result<Judged> {
        let step = timeline.steps.first().context("no rank was captured")?;
        let (from, to) = (ledger.resumes_at(timeline), to.unwrap_or(step.end_ns));
        timeline.look_only_at(from, to);
        let (report, zero_ns) = (analyse(timeline, Some(0))?, timeline.ranks[0].start_ns.0);
        Ok(Judged { report, zero_ns, span: [from.0, to.0.max(from.0)] })
    }

    /// Whether it has findings that may come only of seeing a part of an iteration. Ranks that take turns would
    /// then each seem to be at fault.
    pub fn may_be_partial(&self) -> bool {
        let Report { waits, ranks, iterations, findings, .. } = &self.report;
        let waited_ns = |least: usize| {
            waits
                .sites
                .iter()
                .filter(|site| site.count >= least as u64)
                .map(|site| site.waited_ns)
                .sum::<i64>()
        };
        let repeats =
            iterations.is_some() || 2 * waited_ns(LEAST_SLICES.max(2 * ranks.len())) >= waited_ns(0);
        !repeats && findings.iter().any(standings::adds_up)
    }
}

impl Ledger {
    /// Where the next window begins in a timeline of its step: after the last, and after the events that are gone.
    pub fn resumes_at(&self, timeline: &Timeline) -> RunTime {
        let gaps = timeline.ranks.iter().flat_map(|rank| &rank.gaps).filter(|gap| gap.cause == Loss::Thinned);
        let judged =
            self.until_ns.zip(timeline.ranks.first()).map(|(ns, first)| RunTime(first.start_ns.0 + ns));
        let start = timeline.steps.first().map(|step| step.start_ns);
        gaps.map(|gap| gap.end).chain(judged).chain(start).max().unwrap_or_default()
    }

    /// Adds a window. Returns the findings that have now lasted long enough to be sure of, each only once.
    /// Their times are those of a run in which the first rank began at `began_ns`.
    pub fn add(
        &mut self,
        first_rank: &Rank,
        Judged { report, zero_ns, span }: &Judged,
        began_ns: i64,
    ) -> Vec<Finding> {
        let [from_ns, to_ns] = span.map(|ns| ns - zero_ns);
        let skipped_ns = (from_ns - self.until_ns.replace(to_ns).unwrap_or(0)).max(0);
        (self.first_rank, self.count) = ((first_rank.node.clone(), first_rank.pid), self.count + 1);
        self.skipped_ns += skipped_ns;
        self.sums.add(report, *zero_ns, skipped_ns);
        trend::add(&mut self.trend, report, [from_ns, to_ns]);
        let new = self.standings.add(report, *zero_ns, [from_ns, to_ns]);
        let kind = match self.latest(report, 0).verdict {
            Verdict::EndedBadly => 0,
            Verdict::Loss => 1,
            Verdict::CannotTell(_) => 2,
            Verdict::Healthy => 3,
        };
        self.verdict_since = self.verdict_since.filter(|since| since.0 == kind).or(Some((kind, from_ns)));
        new.into_iter().map(|finding| standings::later_by(finding, began_ns)).collect()
    }

    /// Whether the last window has a finding that one more like it would make sure of.
    pub fn has_a_suspicion(&self) -> bool {
        self.standings.has_a_suspicion()
    }

    /// When the findings that save most were at their worst.
    pub fn worst_moments(&self) -> Vec<i64> {
        self.standings.worst_moments()
    }

    /// `last` is the window that was added last, and `zero_ns` when the step's first rank began in the run.
    pub fn status(&self, last: &Judged, present: &Present, zero_ns: i64) -> Status {
        let (mut so_far, mut latest) = (last.report.clone(), self.latest(&last.report, zero_ns));
        self.complete(&mut so_far, self.standings.sure(zero_ns, self.sums.window_ns), zero_ns);
        (so_far.stretch_ns, so_far.after_size_budget) = (None, Vec::new());
        latest.stretch_ns = Some(last.span.map(|ns| ns - last.zero_ns + zero_ns));
        for report in [&mut so_far, &mut latest] {
            present.complete(report);
            report.verdict = Verdict::of(report, None);
        }
        let since_ns = match latest.findings.first() {
            Some(hang) if hang.kind == FindingKind::Hang => {
                present.end_ns - hang.saving_ns - last.zero_ns + zero_ns
            }
            Some(Finding { times, .. }) if !times.is_empty() => times[times.len() - 1][0],
            _ => self.verdict_since.map_or(0, |(_, ns)| ns) + zero_ns,
        };
        (so_far.iterations, latest.iterations) = (latest.iterations.take(), None);
        Status { so_far, latest, since_ns }
    }

    fn latest(&self, report: &Report, zero_ns: i64) -> Report {
        let mut latest = Report { findings: self.standings.current(report, zero_ns), ..report.clone() };
        latest.verdict = Verdict::of(&latest, None);
        latest
    }

    fn complete(&self, report: &mut Report, findings: Vec<Finding>, zero_ns: i64) {
        self.sums.complete(report, zero_ns);
        let step = report.step.unwrap_or(0);
        report.findings = findings.into_iter().map(|finding| Finding { step, ..finding }).collect();
        let trend = self.trend.iter().map(|point| point.later_by(zero_ns)).collect();
        report.windows =
            Some(Windows { count: self.count, skipped_ns: self.skipped_ns, kept: Vec::new(), trend });
    }
}

/// Puts the sum of a step's windows in place of what its kept events show, if others were given up.
pub(crate) fn complete(timeline: &Timeline, ranks: &[Rank], report: &mut Report) -> Result<()> {
    let Some(ledgers) = timeline.job.ledgers.as_ref().filter(|_| timeline.stretch().is_none()) else {
        return Ok(());
    };
    let mut gaps =
        Vec::from_iter(ranks.iter().flat_map(|rank| &rank.gaps).filter(|gap| gap.cause == Loss::Thinned));
    let ledgers =
        Vec::<Ledger>::deserialize(ledgers).context("what was judged while the job ran cannot be read")?;
    let first = ranks.first().filter(|_| !gaps.is_empty());
    let is_own = |ledger: &&Ledger| {
        first.is_some_and(|it| (&it.node, it.pid) == (&ledger.first_rank.0, ledger.first_rank.1))
    };
    let Some((ledger, first)) = ledgers.iter().find(is_own).zip(first) else { return Ok(()) };

    let mut own = std::mem::take(&mut report.findings);
    own.retain(|finding| !standings::adds_up(finding));
    ledger.complete(
        report,
        ledger.standings.of_note(first.start_ns.0, ledger.sums.window_ns),
        first.start_ns.0,
    );
    report.findings.retain(|_| own.iter().all(|finding| finding.kind != FindingKind::Hang));
    own.append(&mut report.findings);
    report.findings = findings::in_order(own, ledger.sums.window_ns);

    let (mut kept, mut from) = (Vec::new(), ranks.iter().map(|rank| rank.start_ns).min().unwrap_or_default());
    gaps.sort_by_key(|gap| gap.start);
    let end = ranks.iter().map(|rank| rank.end_ns).max().unwrap_or_default();
    for (start, end) in gaps.iter().map(|gap| (gap.start, gap.end)).chain([(end, end)]) {
        kept.extend(
            (start > from && (start > first.start_ns || !first.is_resumed())).then_some([from.0, start.0]),
        );
        from = from.max(end);
    }
    report.windows.iter_mut().for_each(|windows| windows.kept.clone_from(&kept));
    Ok(())
}
