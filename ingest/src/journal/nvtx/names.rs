//! The names and domains of ranges. Programs put step numbers in them, and every string of a run is
//! held in memory when it is read, so there is a limit to how many are kept.

use rankscope_spool::nvtx::{Record, without_numbers};
use rankscope_trace::details::{RangeDetails, RangeForm};
use rankscope_trace::{RankWriter, StringId};
use rustc_hash::FxHashMap;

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

#[derive(Clone, Default)]
pub struct Names {
    known: FxHashMap<Box<[u8]>, StringId>,
    details: FxHashMap<(StringId, RangeForm), StringId>,
}

impl Names {
    pub fn title(&mut self, writer: &mut RankWriter, record: &Record) -> Title {
        let name = self.number(writer, if record.name.is_empty() { b"(unnamed)" } else { record.name });
        Title {
            name,
            domain: if record.domain.is_empty() { StringId(0) } else { self.number(writer, record.domain) },
        }
    }

    pub fn details(&mut self, writer: &mut RankWriter, title: Title, form: RangeForm) -> StringId {
        *self
            .details
            .entry((title.domain, form))
            .or_insert_with(|| writer.intern_details(&RangeDetails::new(writer.string(title.domain), form)))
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
