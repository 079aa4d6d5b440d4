//! The GPU figures and findings, on runs that are small enough to work out from the definitions.

mod figures;
mod findings;
mod tables;

use rankscope_analysis::{Report, analyse};
use rankscope_trace::sketch::{Sketch, Stroke, cuda, kernel, on};
use rankscope_trace::{Gpu, Kind, Track};

fn report(sketch: Sketch) -> Report {
    analyse(&sketch.build().unwrap(), None).unwrap()
}

/// A launch at `at` that takes no time, and its work. Their number is made from that time.
fn launched(at: i64, work: Stroke) -> [Stroke; 2] {
    called(cuda("cudaLaunchKernel", at, at), at, work)
}

fn called(call: Stroke, number: i64, work: Stroke) -> [Stroke; 2] {
    [call, work].map(|stroke| stroke.correlated(1 + number as u64))
}

/// A kernel on the first stream that starts as it is launched.
fn work(name: &str, start: i64, end: i64) -> [Stroke; 2] {
    launched(start, kernel(name, 1, start, end).shaped(1320, 256, 32, 0))
}

fn range(name: &str, start: i64, end: i64) -> Stroke {
    on(Track::on_thread(Kind::Range, 1), name, start, end)
}

/// With the limits that CUPTI gives for an H100.
fn h100(uuid: &str) -> Gpu {
    let properties = [
        ("compute_capability_major", 9),
        ("compute_capability_minor", 0),
        ("multiprocessors", 132),
        ("warps_per_multiprocessor", 64),
        ("blocks_per_multiprocessor", 32),
        ("registers_per_multiprocessor", 65_536),
        ("shared_bytes_per_multiprocessor", 233_472),
    ];
    let properties = properties.map(|(name, value)| (name.into(), value)).into();
    Gpu { uuid: uuid.into(), name: "H100".into(), properties, ..Gpu::default() }
}
