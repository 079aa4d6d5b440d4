//! How one rank used one GPU from its first work to its last, as Holistic Trace Analysis has it.
//! Streams run side by side, so every figure is a union and not a sum.

use rankscope_trace::vocabulary::Vocabulary;
use rankscope_trace::{Event, Gpu, Kind, RunTime};
use serde::{Deserialize, Serialize};

use crate::math::union::Union;
use crate::{DeviceTime, GpuReport, IdleCauses};

/// What a piece of GPU work is for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Class {
    Compute,
    Communication,
    Memory,
}

impl Class {
    #[inline]
    pub fn of(words: &mut Vocabulary, kind: Kind, work: &Event) -> Class {
        match kind {
            Kind::Kernel if words.communicates(work) => Class::Communication,
            Kind::Kernel => Class::Compute,
            _ => Class::Memory,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Figures {
    /// The causes that are known. `None` until the launch of some work has been seen.
    pub idle: Option<IdleCauses>,
    first: Option<RunTime>,
    /// The time within the span in which work was not being recorded, which is no part of it.
    pub unrecorded_ns: i64,
    all: Union,
    kernels: Union,
    by_class: [Union; 3],
}

impl Figures {
    /// Work must be added in order of start.
    pub fn add(&mut self, class: Class, start: RunTime, end: RunTime) {
        self.first.get_or_insert(start);
        let length = |from, to: RunTime| to - from;
        self.all.add(start, end, length);
        self.by_class[class as usize].add(start, end, length);
        if class != Class::Memory {
            self.kernels.add(start, end, length);
        }
    }

    /// From the start of the first work to the end of the last so far.
    pub fn span(&self) -> Option<(RunTime, RunTime)> {
        Some((self.first?, self.all.covered_until()))
    }

    pub fn report(&self, gpu: &Gpu, in_window: Option<DeviceTime>) -> GpuReport {
        let span_ns = self.span().map_or(0, |(first, last)| last - first) - self.unrecorded_ns;
        let [compute_ns, communication_ns, memory_ns] = self.by_class.map(|union| union.length_ns);
        let hidden_ns = compute_ns + communication_ns - self.kernels.length_ns;
        let idle_ns = span_ns - self.all.length_ns;
        GpuReport {
            uuid: gpu.uuid.clone(),
            device: gpu.device,
            in_window,
            name: gpu.name.clone(),
            span_ns,
            idle_ns,
            idle_causes: self.idle.map(|causes| causes.out_of(idle_ns)),
            compute_ns,
            communication_ns,
            memory_ns,
            overlap: (communication_ns > 0).then(|| hidden_ns as f64 / communication_ns as f64),
        }
    }
}

impl IdleCauses {
    /// With the rest of `idle_ns` as unknown.
    pub(crate) fn out_of(self, idle_ns: i64) -> IdleCauses {
        IdleCauses { unknown_ns: idle_ns - self.host_ns - self.stream_ns - self.launch_ns, ..self }
    }
}
