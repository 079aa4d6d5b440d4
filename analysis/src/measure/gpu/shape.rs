//! The shape and resources of a kernel's launch, read from its details.

use rankscope_trace::details::WorkDetails;
use rankscope_trace::{StringId, Timeline};
use rustc_hash::FxHashMap;

use super::figures::Class;
use super::usage::{KernelSum, Usage};

/// Another tool's file may lack the resources.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub registers: Option<u32>,
    pub static_shared_bytes: Option<u32>,
    pub dynamic_shared_bytes: Option<u32>,
}

impl Shape {
    fn of(details: WorkDetails) -> Option<Shape> {
        let WorkDetails { grid, block, registers, static_shared_bytes, dynamic_shared_bytes, .. } = details;
        Some(Shape { grid: grid?, block: block?, registers, static_shared_bytes, dynamic_shared_bytes })
    }

    pub fn shared_bytes(&self) -> Option<u64> {
        let parts = [self.static_shared_bytes, self.dynamic_shared_bytes];
        parts.into_iter().flatten().map(u64::from).reduce(|a, b| a + b)
    }
}

/// What makes two launches the same kernel. Details also name a graph, which does not.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kernel {
    pub name: StringId,
    pub shape: Option<Shape>,
    pub class: Class,
}

/// Reads each string of details once.
pub struct Shapes<'a> {
    timeline: &'a Timeline,
    known: FxHashMap<StringId, Option<Shape>>,
}

impl<'a> Shapes<'a> {
    pub fn of(timeline: &'a Timeline) -> Shapes<'a> {
        Shapes { timeline, known: FxHashMap::default() }
    }

    /// The kernels that one rank ran on one GPU.
    pub fn kernels(&mut self, usage: &Usage) -> FxHashMap<Kernel, KernelSum> {
        let mut sums: FxHashMap<Kernel, KernelSum> = FxHashMap::default();
        for ((name, details, class), &sum) in usage.kernels.iter() {
            let read = || self.timeline.details(details).and_then(Shape::of);
            let shape = *self.known.entry(details).or_insert_with(read);
            *sums.entry(Kernel { name, shape, class }).or_default() += sum;
        }
        sums
    }
}
