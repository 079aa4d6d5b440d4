//! A trace with a process for each rank, in Perfetto's native format or in Chrome's JSON.

mod arguments;
mod arrows;
mod counters;
mod json;
mod messages;
mod proto;
mod row;
mod writer;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::Result;
use rankscope_trace::timeline::Rank;
use rankscope_trace::{Event, Loss, RunTime, Timeline, Track};

use self::arguments::{Arguments, argument};
use self::arrows::Arrows;
use self::messages::Messages;
use self::proto::{AnnotationValue, ProcessDescriptor, TrackDescriptor, TrackEvent};
use self::row::Row;
use self::writer::{End, Writer};
use crate::Selection;

/// Writes the chosen events as a trace for ui.perfetto.dev and Perfetto's trace processor. `out`
/// needs no buffer of its own.
pub fn export_perfetto(timeline: &Timeline, selection: &Selection, out: &mut dyn Write) -> Result<()> {
    export(timeline, selection, Writer::protobuf(out)?)
}

/// Writes the same in Chrome's trace event format.
pub fn export_chrome(timeline: &Timeline, selection: &Selection, out: &mut dyn Write) -> Result<()> {
    export(timeline, selection, Writer::json(out)?)
}

fn export<'a>(timeline: &'a Timeline, selection: &Selection, writer: Writer<'a>) -> Result<()> {
    let (ranks, (from, to)) = (selection.ranks_in(timeline)?, selection.window()?);
    let messages = Messages::file(timeline, &ranks, from, to)?;
    let mut export = Export { timeline, from, to, writer, arguments: Arguments::default(), next_arrow: 1 };
    for &rank in &ranks {
        let process = export.add_process(rank)?;
        export.add_missing_data(rank, process)?;
        export.add_events(rank, process, &messages)?;
    }
    export.add_counters(&ranks)?;
    export.writer.finish()
}

struct Export<'a> {
    timeline: &'a Timeline,
    from: RunTime,
    to: RunTime,
    writer: Writer<'a>,
    arguments: Arguments,
    next_arrow: u64,
}

/// What a row stands for. All kinds of event share one, so that an MPI call shows within its range.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Thread(u32),
    Stream { device: u32, stream: u32 },
}

impl Owner {
    fn of(track: &Track) -> Owner {
        match track.device {
            Some(device) => Owner::Stream { device, stream: track.stream.unwrap_or(0) },
            None => Owner::Thread(track.thread.unwrap_or(0)),
        }
    }
}

impl Export<'_> {
    fn add_process(&mut self, rank: &Rank) -> Result<u64> {
        let step = if self.timeline.steps.len() > 1 { format!("step {} ", rank.step) } else { String::new() };
        // Real pids repeat from node to node, and Perfetto keeps zero for the idle task.
        let pid = i32::try_from(rank.id + 1)?;
        let process_name = format!("{step}rank {} ({})", rank.rank, rank.node);
        self.writer.add_track(TrackDescriptor {
            process: Some(ProcessDescriptor { pid, process_name }),
            sibling_order_rank: Some(pid),
            child_ordering: Some(proto::CHILD_ORDERING_EXPLICIT),
            ..Default::default()
        })
    }

    /// Without this, a stretch that was not recorded would look like one in which nothing happened.
    fn add_missing_data(&mut self, rank: &Rank, process: u64) -> Result<()> {
        let lost = rank.gaps.iter().map(|gap| {
            let name = match gap.cause {
                Loss::Uncaptured => "GPU work not captured",
                Loss::OtherTool => "CUPTI taken by another tool",
                Loss::Thinned => "judged, and not kept",
                _ => "events lost",
            };
            (gap.start, gap.end, name, gap.events)
        });
        let unsaved = rank.detail_end_ns.map(|start| (start, rank.end_ns, "size budget spent", None));
        let mut stretches: Vec<_> = lost.chain(unsaved).collect();
        stretches.retain(|&(start, end, ..)| end >= self.from && start <= self.to);
        stretches.sort();
        let mut row = Row::flat(process, "missing data".into(), 0);
        for (start, end, name, events) in stretches {
            let count = |events| argument("count", AnnotationValue::Uint(events), &mut self.writer.strings);
            let debug_annotations = events.map(count).into_iter().collect();
            let slice = TrackEvent { debug_annotations, ..self.slice("missing", name) };
            row.add(&mut self.writer, start, End { time: end.max(start), arriving: Vec::new() }, slice)?;
        }
        row.finish(&mut self.writer)
    }

    fn add_events(&mut self, rank: &Rank, process: u64, messages: &Messages) -> Result<()> {
        let (timeline, mut messages) = (self.timeline, messages.of(rank)?);
        let owners: BTreeSet<Owner> = timeline.tracks(rank).iter().map(Owner::of).collect();
        let mut rows: BTreeMap<Owner, Row> = owners
            .into_iter()
            .zip(1..)
            .map(|(owner, n)| (owner, self.row(rank, process, owner, n)))
            .collect();
        let work = timeline.events_between(rank, self.from, self.to, |track| track.kind.is_on_gpu());
        let correlations = work.map(|it| it.map(|(_, event)| event.correlation));
        let mut arrows = Arrows::new(correlations.filter(|it| !matches!(it, Ok(0))), self.next_arrow)?;

        for_each_outer_first(timeline.events_between(rank, self.from, self.to, |_| true), |track, event| {
            let mut slice = self.slice(track.kind.name(), timeline.string(event.name));
            slice.debug_annotations = self.arguments.of(&event, timeline, &mut self.writer.strings);
            match event.correlation {
                0 => {}
                id if track.kind.is_on_gpu() => slice.terminating_flow_ids.extend(arrows.arriving(id)?),
                id => slice.flow_ids.extend(arrows.leaving(id)),
            }
            slice.flow_ids.extend(messages.leaving(&event)?);
            let end = End { time: event.end, arriving: messages.arriving(&event)? };
            let row = rows.get_mut(&Owner::of(&track)).expect("every track has a row");
            row.add(&mut self.writer, event.start, end, slice)
        })?;
        self.next_arrow = arrows.next_id();
        rows.into_values().try_for_each(|row| row.finish(&mut self.writer))
    }

    fn row(&self, rank: &Rank, process: u64, owner: Owner, order: i32) -> Row {
        match owner {
            Owner::Thread(thread) if rank.thread_names.contains_key(&thread) => {
                Row::nested(process, rank.thread_names[&thread].clone(), order)
            }
            Owner::Thread(thread) if thread == rank.pid => Row::nested(process, "main thread".into(), order),
            Owner::Thread(thread) => Row::nested(process, format!("thread {thread}"), order),
            Owner::Stream { device, stream } => {
                let gpu = self.timeline.gpu(device).filter(|gpu| !gpu.name.is_empty());
                let model = gpu.map(|gpu| format!(" ({})", gpu.name)).unwrap_or_default();
                Row::flat(process, format!("GPU {device}{model} stream {stream}"), order)
            }
        }
    }

    fn slice(&mut self, category: &str, name: &str) -> TrackEvent {
        TrackEvent {
            category_iids: Some(self.writer.strings.categories.intern(category)),
            name_iid: Some(self.writer.strings.names.intern(name)),
            ..Default::default()
        }
    }
}

/// Events come in order of start alone. Of those that start together, this puts a range before the
/// call within it, and a launch before its kernel.
fn for_each_outer_first(
    events: impl Iterator<Item = Result<(Track, Event)>>,
    mut visit: impl FnMut(Track, Event) -> Result<()>,
) -> Result<()> {
    let mut visit_all = |together: &mut Vec<(Track, Event)>| {
        together.sort_by_key(|(track, event)| (track.kind.is_on_gpu(), Reverse(event.end)));
        together.drain(..).try_for_each(|(track, event)| visit(track, event))
    };
    let mut together: Vec<(Track, Event)> = Vec::new();
    for next in events {
        let (track, event) = next?;
        if together.last().is_some_and(|(_, last)| last.start != event.start) {
            visit_all(&mut together)?;
        }
        together.push((track, event));
    }
    visit_all(&mut together)
}
