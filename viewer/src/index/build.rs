//! Makes a step's index from its report and its spans, and one pass over as many ranks as a file can show.

use anyhow::Result;
use rankscope_analysis::{Finding, FindingKind, Report, SpanKind};
use rankscope_trace::index_file::IndexFile;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{RunTime, Timeline};
use rayon::prelude::*;

use super::heat::{Grid, HeatMap};
use super::labels::Labels;
use super::outline::{self, RankOutline};
use super::slice::Lane;
use super::source::{Source, SpanRow};
use super::stacks::{Focus, Stacks};
use super::totals::{MAX_NAMES, Totals};
use super::{Key, Overview, instances};

/// Ranks are read until they have given this many events and waits. The others wait for `rankscope view`.
pub const ENOUGH_SLICES: u64 = 4_000_000;
/// The ranks that the timeline opens on.
const FIRST_SCREEN: usize = 24;
/// Read whatever their size.
const LEAST_RANKS: usize = 64;
/// How many are read side by side.
const BATCH: usize = 32;

pub fn build(
    timeline: &Timeline,
    report: &Report,
    span_kinds: Vec<SpanKind>,
    file: &IndexFile,
    enough_slices: u64,
) -> Result<Overview> {
    let chosen = timeline.steps.iter().find(|step| Some(step.step) == report.step);
    let ranks = chosen.map(|step| timeline.ranks_of(step.step)).unwrap_or_default();
    let (from, to) = chosen.map_or((0, 0), |step| (step.start_ns.0, step.end_ns.0));
    let [waiting, caused, communication] = [(); 3].map(|()| Grid::new(ranks.len(), from, to));

    let mut shown = for_the_page(report.clone());
    read_waits(file, ranks, (&waiting, &caused), &mut shown.findings)?;

    let functions = report.named_functions().into_iter().map(String::from).collect();
    let (labels, focus) =
        (Labels::default(), Focus { functions, window: report.window().unwrap_or((from, to)) });
    let stacks = Stacks { timeline, labels: &labels, focus: &focus };
    let source =
        |place: usize| Source { timeline, spans: file, stacks: file, rank: &ranks[place], is_summary: false };
    let mut outlines: Vec<Option<RankOutline>> = ranks.iter().map(|_| None).collect();
    let (order, needed) = reading_order(ranks, &shown.findings);
    let (mut totals, mut count, mut slices) = (Totals::default(), 0, 0);
    for batch in order.chunks(BATCH) {
        if count >= needed && slices >= enough_slices {
            break;
        }
        let read = |&place: &usize| {
            outline::read(
                source(place),
                stacks.file(&ranks[place], file)?,
                file,
                Some(communication.line(place)),
            )
        };
        for (&place, (outline, own)) in
            batch.iter().zip(batch.par_iter().map(read).collect::<Result<Vec<_>>>()?)
        {
            (totals, count, slices) = (totals.merged(own), count + 1, slices + outline.slices);
            outlines[place] = Some(outline);
        }
    }
    // Ranks that were not read would seem never to communicate.
    let communication = if count == ranks.len() { communication } else { Grid::new(ranks.len(), from, to) };

    for finding in shown.findings.iter_mut().filter(|it| it.worst.is_none() && Some(it.step) == report.step) {
        let read = (0..ranks.len()).filter(|&place| outlines[place].is_some()).map(source);
        finding.worst = match finding.kind {
            FindingKind::Hang => instances::standstill(finding, ranks, to),
            _ => instances::longest_event(finding, read, focus.window)?,
        };
    }
    let numbers: Vec<u32> = ranks.iter().map(|it| it.rank).collect();
    Ok(Overview {
        step: chosen.map(|step| step.step),
        from,
        to,
        verdict: rankscope_report::verdict_on_time(report),
        absences: rankscope_report::absences(report),
        entries: report.findings.iter().map(|finding| finding.kind.entries().into()).collect(),
        focus,
        labels,
        report: rankscope_report::json(&shown)?,
        ranks: outlines,
        heat: HeatMap::new(&numbers, &waiting, &caused, &communication),
        names: totals.longest(MAX_NAMES),
        span_names: span_kinds.into_iter().map(span_name).collect(),
        cpu: super::cpu::Cpu::of(timeline, ranks, report)?,
    })
}

/// A world rank's place among those that were captured. Mostly all were.
#[inline]
pub fn place(ranks: &[Rank], rank: u32) -> Option<usize> {
    match ranks.get(rank as usize) {
        Some(it) if it.rank == rank => Some(rank as usize),
        _ => ranks.binary_search_by_key(&rank, |it| it.rank).ok(),
    }
}

/// Without the long lists that the page does not show, and the instances that its timeline lacks.
fn for_the_page(mut report: Report) -> Report {
    report.ranks.iter_mut().for_each(|rank| rank.waits = None);
    report.findings.iter_mut().filter(|it| Some(it.step) != report.step).for_each(|it| it.worst = None);
    let (rank_groups, gpu_groups, placement, kernels) = Default::default();
    Report { rank_groups, gpu_groups, placement, kernels, ..report }
}

/// Fills the heat maps of waiting, and finds who else waits in each finding's instance.
fn read_waits(
    file: &IndexFile,
    ranks: &[Rank],
    (waiting, caused): (&Grid, &Grid),
    findings: &mut [Finding],
) -> Result<()> {
    // A call that never returned has no match to say whom it waits for.
    let hang = findings.iter().find(|it| it.kind == FindingKind::Hang).and_then(|it| it.worst.clone());
    let in_hang = |start: i64| hang.as_ref().filter(|hang| start >= hang.start_ns).map(|hang| hang.rank);
    let mut all: Vec<_> = findings.iter_mut().filter_map(|it| it.worst.as_mut()).collect();
    let read = |(own, rank): (usize, &Rank)| {
        let (mut line, mut joined) = (waiting.line(own), Vec::new());
        for row in file.rows(Key::Spans.of(rank), RunTime(i64::MIN), RunTime(i64::MAX))? {
            let row @ [start, end, lane, _, cause]: SpanRow = row?;
            if !Lane(lane as u32).is_wait() {
                continue;
            }
            line.add(start, end);
            if let Some(cause) =
                cause.try_into().ok().or_else(|| in_hang(start)).and_then(|cause| place(ranks, cause))
            {
                caused.add(cause, start, end);
            }
            joined.extend((0..all.len()).filter(|&nth| instances::is_part_of(all[nth], &row)));
        }
        Ok(joined)
    };
    let joined: Vec<Vec<usize>> = ranks.par_iter().enumerate().map(read).collect::<Result<_>>()?;
    for (rank, joined) in ranks.iter().zip(joined) {
        joined.into_iter().for_each(|nth| instances::add_waiting(all[nth], rank.rank));
    }
    Ok(())
}

/// Every place once, and how many of them must be read: those of the findings, the first screenful, and
/// then the others in an order that is evenly spread wherever it is cut.
fn reading_order(ranks: &[Rank], findings: &[Finding]) -> (Vec<usize>, usize) {
    let mut is_listed = vec![false; ranks.len()];
    let mut is_new = |&place: &usize| place < ranks.len() && !std::mem::replace(&mut is_listed[place], true);
    let of_findings = findings.iter().take(instances::MAX_FINDINGS).flat_map(instances::ranks);
    let first = of_findings.filter_map(|rank| place(ranks, rank)).chain(0..FIRST_SCREEN);
    let mut order: Vec<usize> = first.filter(&mut is_new).collect();
    let needed = order.len().max(LEAST_RANKS);
    // A stride of a power of two would pick the same rank of every node, and the golden ratio picks all.
    let mut others: Vec<usize> = (0..ranks.len()).filter(&mut is_new).collect();
    others.sort_unstable_by_key(|&place| (place as u32).wrapping_mul(0x9e37_79b9));
    order.extend(others);
    (order, needed)
}

fn span_name(kind: SpanKind) -> String {
    match kind {
        SpanKind::Wait(kind) => serde_json::json!(kind).as_str().unwrap_or_default().replace('_', " "),
        SpanKind::CriticalPath => "critical path".into(),
    }
}
