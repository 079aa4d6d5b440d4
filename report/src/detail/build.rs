//! Makes a step's index: one run of the analysis, then one pass over each rank.

use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use rankscope_analysis::{Finding, Report, Span, SpanKind, WorstInstance, analyse_with};
use rankscope_trace::shelf::{Shelf, Sorter};
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Kind, Timeline};
use rayon::prelude::*;

use super::heat::{Grid, HeatMap};
use super::slice::Lane;
use super::source::{Source, SpanRow};
use super::totals::{NameTotal, Totals};
use super::{Key, Overview, RankOutline, pyramid};

/// The search offers this many names, those that take most time.
const MAX_NAMES: usize = 5000;

/// Start, end, sender, and bytes or −1. A message is filed under its receiver.
pub type MessageRow = [i64; 4];

pub fn build(timeline: &Timeline, step: Option<u32>, shelf: &Shelf) -> Result<(Report, Overview)> {
    let chosen = rankscope_analysis::choose_step(timeline, step)?;
    let ranks = chosen.map(|step| timeline.ranks_of(step.step)).unwrap_or_default();
    let (from, to) = chosen.map_or((0, 0), |step| (step.start_ns.0, step.end_ns.0));
    let place = |rank: u32| ranks.binary_search_by_key(&rank, |it| it.rank).ok();
    let [waiting, caused, communication] = [(); 3].map(|()| Grid::new(ranks.len(), from, to));

    let (mut spans, mut stored) = (Sorter::new(shelf), Ok(()));
    let mut wait_kinds: Vec<(SpanKind, String)> = Vec::new();
    let report = analyse_with(timeline, step, &mut |span: Span| {
        let Some(own) = place(span.rank).filter(|_| stored.is_ok() && span.end > span.start) else { return };
        let kind = wait_kinds.iter().position(|(kind, _)| *kind == span.kind).unwrap_or_else(|| {
            wait_kinds.push((span.kind, span_name(span.kind)));
            wait_kinds.len() - 1
        });
        let lane = Lane::of_span(span.kind == SpanKind::CriticalPath, span.on_gpu);
        if let Some(cause) = span.cause.filter(|_| lane.is_wait()).and_then(place) {
            caused.add(cause, span.start.0, span.end.0);
        }
        let row: SpanRow =
            [span.start.0, span.end.0, lane.0.into(), kind as i64, span.cause.map_or(-1, i64::from)];
        stored = spans.add(Key::Spans.of(&ranks[own]), row);
    })?;
    stored.and_then(|()| spans.flush())?;

    let file_messages = || -> Result<()> {
        let Some(step) = chosen else { return Ok(()) };
        let mut messages = Sorter::new(shelf);
        for message in timeline.messages(step.step)? {
            let message = message?;
            let Some(receiver) = place(message.receiver) else { continue };
            let bytes = message.bytes.map_or(-1, |it| it as i64);
            let row: MessageRow = [message.sent.0, message.received.0, message.sender.into(), bytes];
            messages.add(Key::Messages.of(&ranks[receiver]), row)?;
        }
        messages.flush()
    };
    let totals = Mutex::new(Totals::default());
    let outline = |(place, rank): (usize, &Rank)| -> Result<RankOutline> {
        let source = Source { timeline, shelf, rank, is_summary: false };
        let (outline, own) = pass(source, place, &waiting, &communication)?;
        let mut totals = totals.lock().unwrap_or_else(PoisonError::into_inner);
        *totals = std::mem::take(&mut *totals).merged(own);
        Ok(outline)
    };
    let (filed, outlines) =
        rayon::join(file_messages, || ranks.par_iter().enumerate().map(outline).collect::<Result<Vec<_>>>());
    filed?;

    let names = totals.into_inner().unwrap_or_else(PoisonError::into_inner).longest(MAX_NAMES);
    let mut shown = report.clone();
    for finding in shown.findings.iter_mut().filter(|it| it.worst.is_none()) {
        finding.worst = longest_event(timeline, finding, &names);
    }
    let numbers: Vec<u32> = ranks.iter().map(|it| it.rank).collect();
    let overview = Overview {
        step: chosen.map(|step| step.step),
        from,
        to,
        verdict: crate::terminal::verdict(&report).split_whitespace().collect::<Vec<_>>().join(" "),
        report: serde_json::to_value(&shown)?,
        ranks: outlines?,
        heat: HeatMap::new(&numbers, &waiting, &caused, &communication),
        names,
        span_names: wait_kinds.into_iter().map(|(_, name)| name).collect(),
        flames: super::flame::of(timeline, ranks, &report)?,
    };
    Ok((report, overview))
}

/// Something to look at for a finding that is not about one rank's lateness: the longest of the kernels,
/// copies or calls that it names.
fn longest_event(timeline: &Timeline, finding: &Finding, names: &[NameTotal]) -> Option<WorstInstance> {
    let name = timeline.find_string(finding.place.as_deref()?)?;
    let (length, start_ns, rank) = names.iter().find(|it| it.name == name.0)?.longest;
    let is_blamed = finding.ranks.is_empty() || finding.ranks.contains(&rank);
    is_blamed.then(|| WorstInstance { start_ns, end_ns: start_ns + length, rank, waiting: Vec::new() })
}

fn span_name(kind: SpanKind) -> String {
    match kind {
        SpanKind::Wait(kind) => {
            serde_json::to_value(kind).ok().and_then(|it| Some(it.as_str()?.replace('_', " ")))
        }
        SpanKind::CriticalPath => None,
    }
    .unwrap_or_else(|| "critical path".into())
}

fn pass(source: Source, place: usize, waiting: &Grid, communication: &Grid) -> Result<(RankOutline, Totals)> {
    let Source { timeline, shelf, rank, .. } = source;
    let tracks = timeline.tracks(rank);
    let (mut pages, mut totals) = (pyramid::Builder::new(source), Totals::default());
    let (mut is_used, mut slices) = (Vec::new(), 0);
    // A rank can wait on a thread and on its GPU at once, and that time counts once.
    let (mut waited_until, mut communicated_until) = (i64::MIN, i64::MIN);
    source.read(i64::MIN, i64::MAX, |slice| {
        let lane = slice.lane;
        let kind = lane.track().map(|place| tracks[place].kind);
        let heat = |grid: &Grid, until: &mut i64| {
            if slice.end > *until {
                grid.add(place, slice.start.max(*until), slice.end);
                *until = slice.end;
            }
        };
        if lane.is_wait() {
            heat(waiting, &mut waited_until);
        } else if kind == Some(Kind::Mpi) || lane.is_communication() {
            heat(communication, &mut communicated_until);
        }
        if kind.is_some() {
            totals.add(kind, rank.rank, slice, slice.busy);
        }
        is_used.resize(is_used.len().max(lane.0 as usize + 1), false);
        is_used[lane.0 as usize] = true;
        slices += 1;
        pages.add(slice).map(|()| true)
    })?;
    shelf.put(Key::Pages.of(rank), &serde_json::to_vec(&pages.finish()?)?)?;
    let lanes = (0..).zip(is_used).filter_map(|(lane, is_used)| is_used.then_some(lane)).collect();
    Ok((RankOutline { lanes, slices }, totals))
}
