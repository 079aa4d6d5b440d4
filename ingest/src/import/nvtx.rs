//! NVTX ranges and marks, as Nsight Systems and nvprof both store them.

use anyhow::Result;
use rankscope_trace::{Event, Kind, NodeTime, StringId, Track};
use rustc_hash::FxHashMap;
use serde_json::{Map, Value};

use super::recording::{MAX_NAME_BYTES, Recording};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Shape {
    Nested,
    /// It was started and ended by its id, so it need not nest.
    Async,
    Mark,
}

pub struct Range<'a> {
    pub text: &'a str,
    /// Empty for the default one.
    pub domain: &'a str,
    pub shape: Shape,
    pub thread: u32,
    pub start: NodeTime,
    pub end: NodeTime,
    pub unfinished: bool,
}

#[derive(Default)]
pub struct Ranges {
    known: FxHashMap<String, (Kind, StringId, StringId)>,
    key: String,
}

impl Ranges {
    pub fn add(&mut self, range: Range, out: &mut Recording) -> Result<()> {
        // PyTorch's `emit_nvtx` numbers each call, which would make every name a new one.
        let numbering = [", seq = ", ", op_id = "].iter().filter_map(|it| range.text.find(it)).min();
        let text = &range.text[..numbering.unwrap_or(range.text.len())];
        let is_operator = numbering.is_some() && (text.contains("::") || text.contains("Backward"));
        let domain = if is_operator { "operator" } else { range.domain };
        self.key.clear();
        self.key.extend([["n", "a", "m"][range.shape as usize], domain, "\0", text]);
        let (kind, name, details) = self.known.get(&self.key).copied().unwrap_or_else(|| {
            let spelled = spell(text, domain, range.shape, out);
            if out.may_keep(self.key.len()) {
                self.known.insert(self.key.clone(), spelled);
            }
            spelled
        });
        let Range { start, end, unfinished, .. } = range;
        out.add(
            Track::on_thread(kind, range.thread),
            Event { name, start, end, details, unfinished, ..Event::default() },
        )
    }
}

fn spell(text: &str, domain: &str, shape: Shape, out: &mut Recording) -> (Kind, StringId, StringId) {
    // nvprof and older Nsight Systems record MPI this way.
    let is_function = text.chars().all(|it| it == '_' || it.is_ascii_alphanumeric());
    if text.starts_with("MPI_") && is_function && matches!(domain, "" | "MPI") && shape == Shape::Nested {
        out.warn("the trace has MPI calls without their peers, so nobody is blamed for the time in them");
        return (Kind::Mpi, out.name(text), StringId(0));
    }
    let mut details = Map::new();
    if !domain.is_empty() {
        details.insert("domain".into(), domain.chars().take(MAX_NAME_BYTES).collect::<String>().into());
    }
    match shape {
        Shape::Nested => None,
        Shape::Async => details.insert("async".into(), true.into()),
        Shape::Mark => details.insert("mark".into(), true.into()),
    };
    let details =
        if details.is_empty() { StringId(0) } else { out.json(&Value::Object(details).to_string()) };
    (Kind::Range, out.name(text), details)
}
