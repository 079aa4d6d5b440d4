//! What the names of events mean, worked out once for each.

use rustc_hash::FxHashMap;

use crate::communicating_kernel::CommunicatingKernel;
use crate::details::RangeDetails;
use crate::gpu_call::GpuCall;
use crate::mpi_call::MpiCall;
use crate::stream_wait::StreamWait;
use crate::{Event, StringId, Timeline};

/// What the classifiers make of a name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    /// An MPI call.
    Mpi(MpiCall),
    /// A kernel that communicates.
    CommunicatingKernel,
    /// Anything else, taken as a call to CUDA or HIP.
    Gpu(GpuCall),
}

impl Meaning {
    fn of(name: &str) -> Meaning {
        match MpiCall::of(name) {
            Some(call) => Meaning::Mpi(call),
            None if CommunicatingKernel::of(name).is_some() => Meaning::CommunicatingKernel,
            None => Meaning::Gpu(GpuCall::of(name)),
        }
    }

    /// That of an event which is known to be such a call.
    #[inline]
    pub fn gpu_call(self) -> GpuCall {
        if let Meaning::Gpu(call) = self { call } else { GpuCall::Other }
    }
}

/// Remembers what each name means.
#[derive(Default)]
pub(crate) struct Meanings(Vec<Option<Meaning>>);

impl Meanings {
    #[inline(always)]
    pub fn of<'t>(&mut self, name: StringId, text: impl FnOnce(StringId) -> &'t str) -> Meaning {
        self.0.get(name.0 as usize).copied().flatten().unwrap_or_else(|| self.learn(name, text(name)))
    }

    #[cold]
    fn learn(&mut self, name: StringId, text: &str) -> Meaning {
        let index = name.0 as usize;
        if self.0.len() <= index {
            self.0.resize(index + 1, None);
        }
        *self.0[index].insert(Meaning::of(text))
    }
}

/// Remembers what each name and each of the details means.
pub struct Vocabulary<'a> {
    /// Whose they are.
    pub timeline: &'a Timeline,
    meanings: Meanings,
    /// The first range that was seen with each stem, by stem and by name.
    stems: FxHashMap<&'a str, StringId>,
    namesakes: FxHashMap<StringId, StringId>,
    is_own_range: FxHashMap<StringId, bool>,
    /// By details.
    stream_waits: FxHashMap<StringId, Option<StreamWait>>,
}

impl<'a> Vocabulary<'a> {
    /// Knows nothing yet.
    pub fn new(timeline: &'a Timeline) -> Vocabulary<'a> {
        let (meanings, stems, namesakes, is_own_range, stream_waits) = Default::default();
        Vocabulary { timeline, meanings, stems, namesakes, is_own_range, stream_waits }
    }

    /// That of an event's name.
    #[inline(always)]
    pub fn meaning(&mut self, name: StringId) -> Meaning {
        self.meanings.of(name, |name| self.timeline.string(name))
    }

    /// Whether a kernel does, by its operations or its name.
    #[inline]
    pub fn communicates(&mut self, kernel: &Event) -> bool {
        !kernel.operations.is_empty() || self.meaning(kernel.name) == Meaning::CommunicatingKernel
    }

    /// Which event a call makes a stream wait for, if that was recorded.
    pub fn stream_wait(&mut self, call: &Event) -> Option<StreamWait> {
        let parse = || self.timeline.details(call.details);
        *self.stream_waits.entry(call.details).or_insert_with(parse)
    }

    /// One name for all the ranges with this one's [`stem`]. `None` unless it is a nested stretch that
    /// the program itself named.
    #[inline]
    pub fn range(&mut self, range: &Event) -> Option<StringId> {
        let timeline = self.timeline;
        let is_own = range.details == StringId(0)
            || *self.is_own_range.entry(range.details).or_insert_with(|| {
                let details: RangeDetails = timeline.details(range.details).unwrap_or_default();
                details.describes_thread() && !details.is_operator()
            });
        (is_own && range.start < range.end).then(|| {
            let first = || *self.stems.entry(stem(timeline.string(range.name))).or_insert(range.name);
            *self.namesakes.entry(range.name).or_insert_with(first)
        })
    }
}

/// Whether any call says which event it makes a stream wait for.
pub fn has_stream_waits(timeline: &Timeline) -> bool {
    timeline.texts().any(|text| text.starts_with('{') && serde_json::from_str::<StreamWait>(text).is_ok())
}

/// A range's name without the number that tells its instances apart: `step` for `step 17`.
pub fn stem(name: &str) -> &str {
    let rest = name.trim_end_matches(|it: char| it.is_ascii_digit());
    let stem = rest.trim_end_matches([' ', '#', '_', '-', '=', ':']);
    if rest.len() < name.len() && stem.len() < rest.len() && !stem.is_empty() { stem } else { name }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_number_that_is_set_apart_is_cut_off() {
        let names = ["ProfilerStep#10", "iter = 3", "conv2", "layer.3", "17", "load_"];
        assert_eq!(names.map(stem), ["ProfilerStep", "iter", "conv2", "layer.3", "17", "load_"]);
    }
}
