//! NVTX ranges and marks, as Nsight Systems and nvprof both store them.

use anyhow::Result;
use rankscope_trace::details::{RangeDetails, RangeForm};
use rankscope_trace::mpi_call::MpiCall;
use rankscope_trace::{Event, Kind, NodeTime, StringId, Track};
use rustc_hash::FxHashMap;

use super::recording::{MAX_NAME_BYTES, Recording};

pub struct Range<'a> {
    pub text: &'a str,
    /// Empty for the default one.
    pub domain: &'a str,
    pub form: RangeForm,
    pub thread: u32,
    pub start: NodeTime,
    pub end: NodeTime,
    pub unfinished: bool,
}

#[derive(Clone, Copy)]
struct Spelled {
    kind: Kind,
    name: StringId,
    details: StringId,
}

#[derive(Default)]
pub struct Ranges {
    known: FxHashMap<String, Spelled>,
    key: String,
}

impl Ranges {
    pub fn add(&mut self, range: Range, out: &mut Recording) -> Result<()> {
        // PyTorch's `emit_nvtx` numbers each call, which would make every name a new one.
        let numbering = [", seq = ", ", op_id = "].iter().filter_map(|it| range.text.find(it)).min();
        let text = &range.text[..numbering.unwrap_or(range.text.len())];
        let is_operator = numbering.is_some() && (text.contains("::") || text.contains("Backward"));
        let domain = if is_operator { RangeDetails::OPERATOR } else { range.domain };
        self.key.clear();
        self.key.extend([["n", "a", "m"][range.form as usize], domain, "\0", text]);
        let Spelled { kind, name, details } = self.known.get(&self.key).copied().unwrap_or_else(|| {
            let spelled = spell(text, domain, range.form, out);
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

fn spell(text: &str, domain: &str, form: RangeForm, out: &mut Recording) -> Spelled {
    // nvprof and older Nsight Systems record MPI this way.
    let is_function = text.chars().all(|it| it == '_' || it.is_ascii_alphanumeric());
    if MpiCall::of(text).is_some() && is_function && matches!(domain, "" | "MPI") && form == RangeForm::Nested
    {
        out.warn("the trace has MPI calls without their peers, so nobody is blamed for the time in them");
        return Spelled { kind: Kind::Mpi, name: out.name(text), details: StringId(0) };
    }
    let domain: String = domain.chars().take(MAX_NAME_BYTES).collect();
    let details = out.details(&RangeDetails::new(&domain, form));
    Spelled { kind: Kind::Range, name: out.name(text), details }
}
