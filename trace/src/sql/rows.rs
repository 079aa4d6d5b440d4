//! The rows of `events`, `samples`, the readings, `messages` and `collectives`.

use anyhow::Result;
use rusqlite::types::ValueRef;
use rustc_hash::FxHashMap;

use crate::timeline::derived::{Derived, Row, Shown};
use crate::timeline::{Rank, Timeline, each};
use crate::{Event, Gpu, GpuReading, NodeReading, RankReading, Sample, StringId, Track};
use crate::{NODE_COLUMNS, RANK_COLUMNS, READING_COLUMNS};

const EVENT_COLUMNS: &str =
    "step INT, rank INT, node TEXT, thread INT, kind TEXT, name TEXT, start_ns INT, end_ns INT,
    device INT, stream INT, bytes INT, peer INT, count INT, tag INT, communicator INT, site TEXT, gpu TEXT,
    correlation INT, details TEXT, unfinished INT";

const SAMPLE_COLUMNS: &str =
    "step INT, rank INT, node TEXT, thread INT, state TEXT, time_ns INT, weight_ns INT, function TEXT,
    file TEXT, line INT, module TEXT, stack INT";

#[derive(Clone, Copy)]
pub enum Source {
    Events,
    GpuReadings,
    RankReadings,
    NodeReadings,
    Samples,
    Derived(&'static Derived),
}

/// Equalities that spare whole blocks from being read. SQLite checks every row all the same.
#[derive(Default)]
pub struct Wanted {
    pub step: Option<i64>,
    pub rank: Option<i64>,
    pub kind: Option<String>,
}

pub enum Current<'a> {
    Event(&'a Rank, Track, Event),
    /// With its throttle reasons in words.
    GpuReading(&'a Gpu, GpuReading, String),
    RankReading(&'a Rank, RankReading),
    NodeReading(&'a str, NodeReading),
    Sample(&'a Rank, Sample),
    Derived(&'static Derived, u32, Row),
}

/// Rows with their ids. A row has the same id whatever is wanted, since SQLite may scan once for
/// each branch of an `OR` and tells repeats by it.
pub type Scan<'a> = Box<dyn Iterator<Item = Result<(i64, Current<'a>)>> + 'a>;

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Source::Events => "events",
            Source::GpuReadings => "gpu_readings",
            Source::RankReadings => "rank_readings",
            Source::NodeReadings => "node_readings",
            Source::Samples => "samples",
            Source::Derived(table) => table.name,
        }
    }

    /// Column definitions, separated by commas.
    pub fn columns(self) -> String {
        let column = |&(name, shown, _): &(&str, Shown, _)| {
            format!(", {name} {}", if shown == Shown::String { "TEXT" } else { "INT" })
        };
        match self {
            Source::Events => EVENT_COLUMNS.into(),
            Source::Samples => SAMPLE_COLUMNS.into(),
            Source::GpuReadings => {
                let values = READING_COLUMNS.join(" INT, ");
                format!("device INT, gpu TEXT, node TEXT, time_ns INT, throttle TEXT, {values} INT")
            }
            Source::RankReadings => {
                format!("step INT, rank INT, node TEXT, time_ns INT, {} INT", RANK_COLUMNS.join(" INT, "))
            }
            Source::NodeReadings => format!("node TEXT, time_ns INT, {} INT", NODE_COLUMNS.join(" INT, ")),
            Source::Derived(table) => {
                format!("step INT{}", table.columns.iter().map(column).collect::<String>())
            }
        }
    }

    pub fn scan(self, timeline: &Timeline, Wanted { step, rank, kind }: Wanted) -> Result<Scan<'_>> {
        if let Source::Derived(table) = self {
            let rows = table.rows(timeline.store.clone(), step.and_then(|step| step.try_into().ok()))?;
            let mut counts: FxHashMap<u32, i64> = FxHashMap::default();
            return Ok(Box::new(rows.map(move |row| {
                let (step, row) = row?;
                let count = counts.entry(step).and_modify(|count| *count += 1).or_default();
                Ok((i64::from(step) << 40 | *count, Current::Derived(table, step, row)))
            })));
        }
        if let Source::GpuReadings = self {
            let all = timeline
                .gpus
                .iter()
                .flat_map(|gpu| timeline.gpu_readings(gpu.device).map(move |it| (gpu, it)));
            return Ok(Box::new((0..).zip(all).map(|(id, (gpu, reading))| {
                let reading = reading?;
                let reasons: Vec<&str> = reading.throttle.unwrap_or_default().reasons().collect();
                Ok((id, Current::GpuReading(gpu, reading, reasons.join(", "))))
            })));
        }
        if let Source::NodeReadings = self {
            let all = timeline.nodes.iter().flat_map(|node| {
                each(timeline.node_readings(&node.name)).map(|it| Ok(Current::NodeReading(&node.name, it?)))
            });
            return Ok(Box::new((0..).zip(all).map(|(id, row)| row.map(|row| (id, row)))));
        }
        let is = |wanted: Option<i64>, value: u32| wanted.is_none_or(|wanted| wanted == i64::from(value));
        let ranks = timeline.ranks.iter().filter(move |it| is(step, it.step) && is(rank, it.rank));
        if let Source::RankReadings = self {
            return Ok(Box::new(ranks.flat_map(|rank| {
                let readings = ((rank.id as i64) << 40..).zip(each(timeline.rank_readings(rank)));
                readings.map(move |(id, reading)| Ok((id, Current::RankReading(rank, reading?))))
            })));
        }
        if let Source::Samples = self {
            return Ok(Box::new(ranks.flat_map(|rank| {
                let samples = ((rank.id as i64) << 40..).zip(timeline.samples(rank));
                samples.map(move |(id, sample)| Ok((id, Current::Sample(rank, sample?))))
            })));
        }
        Ok(Box::new(ranks.flat_map(move |rank| {
            let events =
                timeline.events(rank, |track| kind.as_ref().is_none_or(|kind| kind == track.kind.name()));
            let mut counts = [0; 16];
            events.map(move |event| {
                let (track, event) = event?;
                counts[track.kind as usize] += 1;
                let id = (rank.id as i64) << 40 | counts[track.kind as usize] << 4 | track.kind as i64;
                Ok((id, Current::Event(rank, track, event)))
            })
        })))
    }
}

impl<'a> Current<'a> {
    pub fn column(&'a self, timeline: &'a Timeline, index: usize) -> ValueRef<'a> {
        fn number(value: Option<impl TryInto<i64>>) -> ValueRef<'static> {
            value.and_then(|value| value.try_into().ok()).map_or(ValueRef::Null, ValueRef::Integer)
        }
        let string = |id| Some(timeline.string(id)).filter(|text| !text.is_empty()).into();
        let (rank, track, event) = match *self {
            Current::Event(rank, track, ref event) => (rank, track, event),
            Current::GpuReading(gpu, reading, ref reasons) => {
                return match index {
                    0 => number(Some(gpu.device)),
                    1 => gpu.uuid.as_str().into(),
                    2 => gpu.node.as_str().into(),
                    3 => number(Some(reading.time.0)),
                    4 => reading.throttle.map(|_| reasons.as_str()).into(),
                    _ => number(reading.values()[index - 5]),
                };
            }
            Current::RankReading(rank, reading) => {
                return match index {
                    0 => number(Some(rank.step)),
                    1 => number(Some(rank.rank)),
                    2 => rank.node.as_str().into(),
                    3 => number(Some(reading.time.0)),
                    _ => number(reading.values()[index - 4]),
                };
            }
            Current::NodeReading(node, reading) => {
                return match index {
                    0 => node.into(),
                    1 => number(Some(reading.time.0)),
                    _ => number(reading.values()[index - 2]),
                };
            }
            Current::Sample(rank, sample) => {
                let frame = timeline.frames(sample.stack).next();
                return match index {
                    0 => number(Some(rank.step)),
                    1 => number(Some(rank.rank)),
                    2 => rank.node.as_str().into(),
                    3 => number(Some(sample.thread)),
                    4 => sample.state.name().into(),
                    5 => number(Some(sample.time.0)),
                    6 => number(Some(sample.weight_ns)),
                    7 => frame.map(|it| it.function).into(),
                    8 => frame.and_then(|it| it.file).into(),
                    9 => number(frame.and_then(|it| it.line)),
                    10 => frame.map(|it| it.module).into(),
                    _ => number(frame.map(|_| sample.stack.0)),
                };
            }
            Current::Derived(_, step, _) if index == 0 => return number(Some(step)),
            Current::Derived(table, _, row) => {
                let value = row[index - 1];
                return match table.columns[index - 1].1 {
                    Shown::String => string(StringId(value as u32)),
                    shown => number(Some(value).filter(|&value| value >= 0 || shown == Shown::Number)),
                };
            }
        };
        let operation = || event.main_operation();
        match index {
            0 => number(Some(rank.step)),
            1 => number(Some(rank.rank)),
            2 => rank.node.as_str().into(),
            3 => number(track.thread),
            4 => track.kind.name().into(),
            5 => timeline.string(event.name).into(),
            6 => number(Some(event.start.0)),
            7 => number(Some(event.end.0)),
            8 => number(track.device),
            9 => number(track.stream),
            10 => number(event.bytes_begun()),
            11 => number(operation().and_then(|it| it.peer.rank())),
            12 => number(Some(event.count())),
            13 => number(operation().and_then(|it| it.tag)),
            14 => number(operation().map(|it| it.communicator.0).filter(|&id| id > 0)),
            15 => string(event.site),
            16 => track.device.and_then(|device| timeline.gpu(device)).map(|gpu| gpu.uuid.as_str()).into(),
            17 => number(Some(event.correlation).filter(|&id| id > 0)),
            18 => string(event.details),
            _ => number(Some(event.unfinished)),
        }
    }
}
