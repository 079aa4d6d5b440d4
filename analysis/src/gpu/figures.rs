//! How one rank used one GPU. Streams run side by side, so every figure is a union and not a sum.

use rankscope_trace::{Gpu, RunTime};

use crate::GpuReport;
use crate::union::Union;

/// What a piece of GPU work is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Compute,
    Communication,
    Memory,
}

#[derive(Default)]
pub struct GpuTime {
    first: Option<RunTime>,
    all: Union,
    kernels: Union,
    by_class: [Union; 3],
}

impl GpuTime {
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

    pub fn report(&self, gpu: &Gpu) -> GpuReport {
        let span_ns = self.first.map_or(0, |first| self.all.covered_until() - first);
        let [compute_ns, communication_ns, memory_ns] = self.by_class.map(|union| union.length_ns);
        let hidden_ns = compute_ns + communication_ns - self.kernels.length_ns;
        GpuReport {
            uuid: gpu.uuid.clone(),
            name: gpu.name.clone(),
            span_ns,
            idle_ns: span_ns - self.all.length_ns,
            compute_ns,
            communication_ns,
            memory_ns,
            overlap: (communication_ns > 0).then(|| hidden_ns as f64 / communication_ns as f64),
        }
    }
}
