//! Turns OpenACC records into events.

use anyhow::Result;
use rankscope_spool::openacc::{Action, Place, Record};
use rankscope_trace::cpu::Frame;
use rankscope_trace::details::OpenaccDetails;
use rankscope_trace::{Event, Kind, NodeTime, RankWriter, StringId, Track, gpu_call};
use rustc_hash::FxHashMap;

#[derive(Clone, Default)]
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
            let frame = writer
                .frame(Frame { named: !function.is_empty(), ..Frame::named(function, "").at(file, line) });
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
            details: *self
                .details
                .entry(key)
                .or_insert_with(|| writer.intern_details(&details(&record, subject))),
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
        Action::Launch => gpu_call::OPENACC_LAUNCH,
        Action::Upload => gpu_call::OPENACC_UPLOAD,
        Action::Download => gpu_call::OPENACC_DOWNLOAD,
    }
}

fn details(record: &Record, subject: Option<&str>) -> OpenaccDetails {
    let subject = subject.map(String::from);
    let (kernel, variable) = if record.action == Action::Launch { (subject, None) } else { (None, subject) };
    OpenaccDetails { kernel, variable, queue: record.queue, implicit: record.is_implicit }
}
