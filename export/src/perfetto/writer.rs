//! Writes packets, and spells each string out only once.

use std::io::{BufWriter, Write};
use std::mem::take;

use anyhow::Result;
use rankscope_trace::RunTime;
use rustc_hash::FxHashMap;

use super::json::Json;
use super::proto::{self, InternedData, InternedString, TracePacket, TrackDescriptor, TrackEvent};

/// A trace that is being written. It is one sequence of packets, so all ranks share its strings.
pub struct Writer<'a> {
    out: BufWriter<&'a mut dyn Write>,
    /// If it is to be in Chrome's format.
    json: Option<Json>,
    encoded: Vec<u8>,
    last_uuid: u64,
    pub strings: Strings,
}

/// How a slice ends.
pub struct End {
    pub time: RunTime,
    /// The arrows of messages. A receive may begin before its send does, so they cannot arrive at its start.
    pub arriving: Vec<u64>,
}

/// Perfetto numbers each sort of string apart.
#[derive(Default)]
pub struct Strings {
    pub categories: Dictionary,
    pub names: Dictionary,
    pub argument_names: Dictionary,
    pub argument_values: Dictionary,
}

/// Strings by number. A new one travels with the next event.
#[derive(Default)]
pub struct Dictionary {
    numbers: FxHashMap<String, u64>,
    unwritten: Vec<InternedString>,
}

impl Dictionary {
    pub fn intern(&mut self, text: &str) -> u64 {
        self.numbers.get(text).copied().unwrap_or_else(|| {
            let iid = self.numbers.len() as u64 + 1;
            self.numbers.insert(text.into(), iid);
            self.unwritten.push(InternedString { iid, str: text.into() });
            iid
        })
    }
}

impl<'a> Writer<'a> {
    pub fn protobuf(out: &'a mut dyn Write) -> Result<Writer<'a>> {
        let mut writer = Writer::new(out, None);
        // Track zero is the root, and the only place where the order of processes can be asked for.
        let root = TrackDescriptor {
            process_ordering: Some(proto::PROCESS_ORDERING_EXPLICIT),
            ..Default::default()
        };
        writer.write(TracePacket {
            sequence_flags: Some(proto::SEQ_INCREMENTAL_STATE_CLEARED),
            track_descriptor: Some(root),
            ..Default::default()
        })?;
        Ok(writer)
    }

    pub fn json(out: &'a mut dyn Write) -> Result<Writer<'a>> {
        let mut writer = Writer::new(out, Some(Json::default()));
        writer.out.write_all(Json::HEAD.as_bytes())?;
        Ok(writer)
    }

    fn new(out: &'a mut dyn Write, json: Option<Json>) -> Writer<'a> {
        let out = BufWriter::with_capacity(1 << 16, out);
        Writer { out, json, encoded: Vec::new(), last_uuid: 0, strings: Strings::default() }
    }

    /// Declares a track, and returns the number that it is given.
    pub fn add_track(&mut self, track: TrackDescriptor) -> Result<u64> {
        self.last_uuid += 1;
        let track = TrackDescriptor { uuid: self.last_uuid, ..track };
        match &mut self.json {
            Some(json) => json.track(&mut self.out, &track)?,
            None => self.write(TracePacket { track_descriptor: Some(track), ..Default::default() })?,
        }
        Ok(self.last_uuid)
    }

    /// Opens a slice within whatever is open on its track. [`Writer::end`] must follow.
    pub fn begin(&mut self, track_uuid: u64, time: RunTime, slice: TrackEvent, end: &End) -> Result<()> {
        let new = InternedData {
            event_categories: take(&mut self.strings.categories.unwritten),
            event_names: take(&mut self.strings.names.unwritten),
            debug_annotation_names: take(&mut self.strings.argument_names.unwritten),
            debug_annotation_string_values: take(&mut self.strings.argument_values.unwritten),
        };
        let event = TrackEvent { r#type: proto::TYPE_SLICE_BEGIN, track_uuid, ..slice };
        if let Some(json) = &mut self.json {
            json.learn(new);
            return json.event(&mut self.out, (time, end.time), &event, &end.arriving);
        }
        self.write(TracePacket {
            interned_data: Some(new).filter(|new| *new != InternedData::default()),
            sequence_flags: Some(proto::SEQ_NEEDS_INCREMENTAL_STATE),
            ..at(time, event)
        })
    }

    /// Closes the innermost slice of a track.
    pub fn end(&mut self, track_uuid: u64, End { time, arriving }: End) -> Result<()> {
        if self.json.is_some() {
            return Ok(());
        }
        let (r#type, terminating_flow_ids) = (proto::TYPE_SLICE_END, arriving);
        self.write(at(time, TrackEvent { r#type, track_uuid, terminating_flow_ids, ..Default::default() }))
    }

    /// Sets a counter.
    pub fn count(&mut self, track_uuid: u64, time: RunTime, value: f64) -> Result<()> {
        let (r#type, double_counter_value) = (proto::TYPE_COUNTER, Some(value));
        let event = TrackEvent { r#type, track_uuid, double_counter_value, ..Default::default() };
        match &mut self.json {
            Some(json) => json.event(&mut self.out, (time, time), &event, &[]),
            None => self.write(at(time, event)),
        }
    }

    pub fn finish(mut self) -> Result<()> {
        if self.json.is_some() {
            self.out.write_all(Json::TAIL.as_bytes())?;
        }
        Ok(self.out.flush()?)
    }

    fn write(&mut self, packet: TracePacket) -> Result<()> {
        self.encoded.clear();
        let packet = TracePacket { trusted_packet_sequence_id: 1, ..packet };
        prost::encoding::message::encode(proto::PACKET_FIELD, &packet, &mut self.encoded);
        Ok(self.out.write_all(&self.encoded)?)
    }
}

/// Perfetto drops whatever lies before zero, so the part of a slice that does is cut off.
fn at(time: RunTime, event: TrackEvent) -> TracePacket {
    TracePacket { timestamp: Some(time.0.max(0) as u64), track_event: Some(event), ..Default::default() }
}
