//! Turns OpenACC records into events.

use anyhow::Result;
use rankscope_spool::openacc::{Action, Place, Record};
use rankscope_trace::cpu::Frame;
use rankscope_trace::{Event, Kind, NodeTime, RankWriter, StringId, Track};
use rustc_hash::FxHashMap;
use serde_json::{Map, Value};

#[derive(Default)]
pub struct OpenaccEvents {
    /// Each place, and its site if the runtime gave a line.
    places: FxHashMap<u32, (Place, Option<StringId>)>,
    details: FxHashMap<(Action, u32, bool, Option<i64>), StringId>,
}

impl OpenaccEvents {
    pub fn define(&mut self, writer: &mut RankWriter, place: Place) {
        let site = place.file.as_deref().zip(place.line).map(|(file, line)| {
            let site = writer.intern(&format!("{file}:{line}"));
            let function = place.function.as_deref().unwrap_or_default();
            let frame = Frame {
                function,
                file: Some(file),
                line: Some(line),
                named: !function.is_empty(),
                ..Frame::default()
            };
            let frame = writer.frame(frame);
            writer.set_site(site, frame);
            site
        });
        self.places.insert(place.id, (place, site));
    }

    /// `site_of` names a return address.
    pub fn add(
        &mut self,
        writer: &mut RankWriter,
        thread: u32,
        record: &[u64],
        site_of: impl FnOnce(&mut RankWriter, u64) -> StringId,
    ) -> Result<()> {
        let Some(record) = Record::read(record) else { return Ok(()) };
        let place = self.places.get(&record.place);
        let key = (record.action, record.place, record.is_implicit, record.queue);
        let subject = place.and_then(|(place, _)| place.subject.as_deref());
        let event = Event {
            name: writer.intern(name(record.action)),
            start: NodeTime::from_ns(record.start_ns),
            end: NodeTime::from_ns(record.end_ns),
            site: place.and_then(|&(_, site)| site).unwrap_or_else(|| site_of(writer, record.site)),
            bytes: record.bytes,
            details: *self.details.entry(key).or_insert_with(|| {
                details(&record, subject).map_or(StringId(0), |json| writer.intern(&json))
            }),
            ..Event::default()
        };
        writer.add(Track::on_thread(Kind::Openacc, thread), event)
    }
}

fn name(action: Action) -> &'static str {
    match action {
        Action::Init => "acc init",
        Action::Compute => "acc compute",
        Action::Data => "acc data",
        Action::EndData => "acc end data",
        Action::EnterData => "acc enter data",
        Action::ExitData => "acc exit data",
        Action::Update => "acc update",
        Action::Wait => "acc wait",
        Action::Launch => "acc launch",
        Action::Upload => "acc upload",
        Action::Download => "acc download",
    }
}

/// `None` if there is nothing to say.
fn details(record: &Record, subject: Option<&str>) -> Option<String> {
    let entries = [
        (if record.action == Action::Launch { "kernel" } else { "variable" }, subject.map(Value::from)),
        ("queue", record.queue.map(Value::from)),
        ("implicit", record.is_implicit.then_some(Value::Bool(true))),
    ];
    let object: Map<_, _> =
        entries.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect();
    (!object.is_empty()).then(|| Value::Object(object).to_string())
}
