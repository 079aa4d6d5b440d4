//! The same trace in Chrome's older JSON format, which chrome://tracing, speedscope and scripts read.

use std::fmt;
use std::io::Write;

use anyhow::Result;
use rankscope_trace::RunTime;
use serde_json::{Value, json};

use super::proto::{self, AnnotationValue, InternedData, InternedString, TrackDescriptor, TrackEvent};

/// Groups of counters are processes too. Ranks count theirs up from one.
const FIRST_GROUP_PID: i32 = 1 << 30;

/// Spells packets out. Tracks and strings come numbered from one, in order.
#[derive(Default)]
pub struct Json {
    /// Each track's process, and its name. Strings here are in quotes and escaped.
    tracks: Vec<(i32, String)>,
    categories: Vec<String>,
    names: Vec<String>,
    argument_names: Vec<String>,
    argument_values: Vec<String>,
    has_events: bool,
}

/// Nanoseconds, written exactly as the format's microseconds.
struct Microseconds(i64);

impl fmt::Display for Microseconds {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

impl Json {
    pub const HEAD: &str = r#"{"displayTimeUnit":"ns","traceEvents":["#;
    pub const TAIL: &str = "\n]}\n";

    pub fn track(&mut self, out: &mut impl Write, track: &TrackDescriptor) -> Result<()> {
        let (tid, order) = (track.uuid, track.sibling_order_rank);
        let (sort, pid, name) = match (&track.process, track.parent_uuid) {
            (Some(process), _) => ("process", process.pid, Some(&process.process_name)),
            (None, None) => ("process", FIRST_GROUP_PID + tid as i32, track.name.as_ref()),
            (None, Some(parent)) => ("thread", self.tracks[parent as usize - 1].0, track.name.as_ref()),
        };
        self.tracks.push((pid, json!(name).to_string()));
        if track.counter.is_some() {
            return Ok(());
        }
        let tid = if sort == "thread" { tid } else { 0 };
        for (key, value) in [("name", json!(name)), ("sort_index", json!(order.unwrap_or(pid)))] {
            let event = json!({"ph": "M", "pid": pid, "tid": tid, "name": format!("{sort}_{key}"), "args": {key: value}});
            write!(out, "{}{event}", self.separator())?;
        }
        Ok(())
    }

    pub fn learn(&mut self, new: InternedData) {
        let quoted =
            |strings: Vec<InternedString>| strings.into_iter().map(|it| Value::from(it.str).to_string());
        self.categories.extend(quoted(new.event_categories));
        self.names.extend(quoted(new.event_names));
        self.argument_names.extend(quoted(new.debug_annotation_names));
        self.argument_values.extend(quoted(new.debug_annotation_string_values));
    }

    /// A counter's value, or a whole slice with its arrows. `arriving` end with it.
    pub fn event(
        &mut self,
        out: &mut impl Write,
        (start, end): (RunTime, RunTime),
        event: &TrackEvent,
        arriving: &[u64],
    ) -> Result<()> {
        let (separator, tid) = (self.separator(), event.track_uuid);
        let (pid, track_name) = &self.tracks[tid as usize - 1];
        let (start, end) = (start.0.max(0), end.0.max(0));
        let (ts, dur) = (Microseconds(start), Microseconds(end - start));
        if event.r#type == proto::TYPE_COUNTER {
            let value = json!(event.double_counter_value);
            return Ok(write!(
                out,
                r#"{separator}{{"ph":"C","pid":{pid},"ts":{ts},"name":{track_name},"args":{{"value":{value}}}}}"#
            )?);
        }
        let (category, name) =
            (string(&self.categories, event.category_iids), string(&self.names, event.name_iid));
        write!(
            out,
            r#"{separator}{{"ph":"X","pid":{pid},"tid":{tid},"ts":{ts},"dur":{dur},"cat":{category},"name":{name},"args":{{"#
        )?;
        for (nth, argument) in event.debug_annotations.iter().enumerate() {
            write!(
                out,
                "{}{}:",
                if nth > 0 { "," } else { "" },
                string(&self.argument_names, Some(argument.name_iid))
            )?;
            match argument.value {
                Some(AnnotationValue::Bool(flag)) => write!(out, "{flag}"),
                Some(AnnotationValue::Uint(number)) => write!(out, "{number}"),
                Some(AnnotationValue::Int(number)) => write!(out, "{number}"),
                Some(AnnotationValue::Double(number)) => write!(out, "{}", json!(number)),
                Some(AnnotationValue::StringIid(id)) => {
                    write!(out, "{}", string(&self.argument_values, Some(id)))
                }
                None => write!(out, "null"),
            }?;
        }
        out.write_all(b"}}")?;

        // An arrow's end belongs to whichever slice is open at its time, and at `end` this one no longer is.
        let last = (end - 1).max(start);
        let leaving = event.flow_ids.iter().map(|id| (r#""s""#, id, start));
        let launched = event.terminating_flow_ids.iter().map(|id| (r#""f","bp":"e""#, id, start));
        for (phase, id, time) in
            leaving.chain(launched).chain(arriving.iter().map(|id| (r#""f","bp":"e""#, id, last)))
        {
            let ts = Microseconds(time);
            out.write_all(b",\n")?;
            write!(
                out,
                r#"{{"ph":{phase},"pid":{pid},"tid":{tid},"ts":{ts},"id":{id},"cat":"arrow","name":"arrow"}}"#
            )?;
        }
        Ok(())
    }

    fn separator(&mut self) -> &'static str {
        if std::mem::replace(&mut self.has_events, true) { ",\n" } else { "\n" }
    }
}

fn string(strings: &[String], id: Option<u64>) -> &str {
    id.and_then(|id| strings.get(id as usize - 1)).map_or("\"\"", String::as_str)
}
