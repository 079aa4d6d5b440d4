//! The names and domains of ranges. Programs put step numbers in them, and every string of a run is
//! held in memory when it is read, so there is a limit to how many are kept.

use rankscope_spool::nvtx::{Record, without_numbers};
use rankscope_trace::{RankWriter, StringId};
use rustc_hash::FxHashMap;
use serde_json::{Map, Value};

/// Later names are kept without their numbers.
const MAX_WHOLE: usize = 100_000;
/// Later ones still are all called the same.
const MAX_KEPT: usize = MAX_WHOLE + 10_000;

/// What a range is called.
#[derive(Clone, Copy)]
pub struct Title {
    pub name: StringId,
    /// Zero for the default one.
    pub domain: StringId,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Form {
    Nested,
    /// It need not nest with the other ranges of its thread.
    Async,
    Mark,
}

#[derive(Default)]
pub struct Names {
    known: FxHashMap<Box<[u8]>, StringId>,
    details: FxHashMap<(StringId, Form), StringId>,
}

impl Names {
    pub fn title(&mut self, writer: &mut RankWriter, record: &Record) -> Title {
        let name = self.number(writer, if record.name.is_empty() { b"(unnamed)" } else { record.name });
        Title {
            name,
            domain: if record.domain.is_empty() { StringId(0) } else { self.number(writer, record.domain) },
        }
    }

    pub fn details(&mut self, writer: &mut RankWriter, title: Title, form: Form) -> StringId {
        *self.details.entry((title.domain, form)).or_insert_with(|| {
            let mut object = Map::new();
            if title.domain != StringId(0) {
                object.insert("domain".into(), writer.string(title.domain).into());
            }
            match form {
                Form::Nested => None,
                Form::Async => object.insert("async".into(), true.into()),
                Form::Mark => object.insert("mark".into(), true.into()),
            };
            if object.is_empty() { StringId(0) } else { writer.intern(&Value::Object(object).to_string()) }
        })
    }

    pub fn warning(&self) -> Option<String> {
        (self.known.len() > MAX_WHOLE).then(|| {
            format!("NVTX ranges had more than {MAX_WHOLE} different names, so later ones have `#` for their numbers")
        })
    }

    fn number(&mut self, writer: &mut RankWriter, text: &[u8]) -> StringId {
        let whole = self.find_or_add(writer, text, MAX_WHOLE);
        let kept = whole.or_else(|| self.find_or_add(writer, &without_numbers(text), MAX_KEPT));
        kept.unwrap_or_else(|| writer.intern("(other)"))
    }

    fn find_or_add(&mut self, writer: &mut RankWriter, text: &[u8], limit: usize) -> Option<StringId> {
        self.known.get(text).copied().or_else(|| {
            let id = (self.known.len() < limit).then(|| writer.intern(&String::from_utf8_lossy(text)))?;
            self.known.insert(text.into(), id);
            Some(id)
        })
    }
}
