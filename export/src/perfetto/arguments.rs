//! What the viewer lists when a slice is selected. The names are those of the columns of `events`.

use rankscope_trace::{Event, StringId, Timeline};
use rustc_hash::FxHashMap;
use serde_json::{Map, Value};

use super::proto::{AnnotationValue, DebugAnnotation};
use super::writer::Strings;

/// Remembers each `details` object, since a run repeats a few of them very often.
#[derive(Default)]
pub struct Arguments {
    details: FxHashMap<StringId, Vec<DebugAnnotation>>,
}

impl Arguments {
    pub fn of(&mut self, event: &Event, timeline: &Timeline, strings: &mut Strings) -> Vec<DebugAnnotation> {
        use AnnotationValue::{Bool, StringIid, Uint};
        let operation = event.main_operation();
        let site = Some(timeline.string(event.site)).filter(|site| !site.is_empty());
        let columns = [
            ("bytes", event.bytes_begun().map(Uint)),
            ("peer", operation.and_then(|it| it.peer.rank()).map(|rank| Uint(rank.into()))),
            ("tag", operation.and_then(|it| it.tag).map(|tag| Uint(tag.into()))),
            ("count", (event.count() > 1).then(|| Uint(event.count()))),
            ("site", site.map(|site| StringIid(strings.argument_values.intern(site)))),
            ("correlation", (event.correlation > 0).then_some(Uint(event.correlation))),
            ("unfinished", event.unfinished.then_some(Bool(true))),
        ];
        let mut all: Vec<_> =
            columns.into_iter().filter_map(|(name, value)| Some(argument(name, value?, strings))).collect();
        let own = all.len();
        let parse = || details(timeline.string(event.details), strings);
        for detail in self.details.entry(event.details).or_insert_with(parse) {
            if all[..own].iter().all(|it| it.name_iid != detail.name_iid) {
                all.push(detail.clone());
            }
        }
        all
    }
}

pub fn argument(name: &str, value: AnnotationValue, strings: &mut Strings) -> DebugAnnotation {
    DebugAnnotation { name_iid: strings.argument_names.intern(name), value: Some(value) }
}

/// An argument for each key. A list stays JSON text: a grid reads better on one line than on three.
fn details(json: &str, strings: &mut Strings) -> Vec<DebugAnnotation> {
    let fields: Map<String, Value> = serde_json::from_str(json).unwrap_or_default();
    let convert = |(name, value): (String, Value)| {
        let mut text = |text: &str| AnnotationValue::StringIid(strings.argument_values.intern(text));
        let value = match value {
            Value::Null => return None,
            Value::Bool(flag) => AnnotationValue::Bool(flag),
            Value::Number(number) => (number.as_u64().map(AnnotationValue::Uint))
                .or(number.as_i64().map(AnnotationValue::Int))
                .or(number.as_f64().map(AnnotationValue::Double))?,
            Value::String(string) => text(&string),
            nested => text(&nested.to_string()),
        };
        Some(argument(&name, value, strings))
    };
    fields.into_iter().filter_map(convert).collect()
}
