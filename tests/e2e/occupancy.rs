//! Theoretical occupancy against NVIDIA's own calculator.

use std::collections::BTreeSet;

use rankscope_trace::sketch::kernel;
use rankscope_trace::{Gpu, Timeline};

use crate::support::Need::Tool;
use crate::support::{Lab, require};

/// Compute capability, and a multiprocessor's warps and KiB of shared memory.
const GPUS: [[u64; 4]; 13] = [
    [5, 2, 64, 96],
    [6, 0, 64, 64],
    [6, 1, 64, 96],
    [7, 0, 64, 96],
    [7, 5, 32, 64],
    [8, 0, 64, 164],
    [8, 6, 48, 100],
    [8, 9, 48, 100],
    [9, 0, 64, 228],
    [10, 0, 64, 228],
    [10, 3, 64, 228],
    [11, 0, 48, 228],
    [12, 0, 48, 100],
];

/// As many as the kernel table holds: threads, registers and shared bytes, on and beside the edges.
fn launches(most_shared: u32) -> Vec<[u32; 3]> {
    let threads = [1, 32, 33, 64, 96, 128, 160, 256, 384, 640, 1024];
    let registers = [0, 16, 24, 32, 33, 40, 41, 56, 64, 72, 128, 168, 255];
    let shared = [0, 1, 0, 2200, 6272, 6273, 20_000, 32_768, most_shared];
    (0..100).map(|it| [threads[it % 11], registers[it % 13], shared[it % 9]]).collect()
}

#[test]
fn occupancy_and_its_limits_are_those_of_nvidias_calculator() {
    require!(Tool("nvidia"));
    let lab = Lab::local();
    lab.ok(r#"c++ -isystem "$REPOSITORY/target/tools/nvidia/include" -o occupancy "$REPOSITORY/tests/programs/occupancy.cpp""#);
    let mut limits = BTreeSet::new();
    for [major, minor, warps, shared_kib] in GPUS {
        let launches = launches(if major < 7 { 48 << 10 } else { (shared_kib as u32 - 1) << 10 });
        let line = |[threads, registers, shared]: &[u32; 3]| {
            format!("{major} {minor} {warps} {} {threads} {registers} {shared}\n", shared_kib << 10)
        };
        lab.write("launches", &launches.iter().map(line).collect::<String>());
        let theirs = lab.ok("./occupancy < launches");

        let properties = [
            ("compute_capability_major", major),
            ("compute_capability_minor", minor),
            ("warps_per_multiprocessor", warps),
            ("registers_per_multiprocessor", 65_536),
            ("shared_bytes_per_multiprocessor", shared_kib << 10),
        ];
        let gpu = Gpu { properties: properties.map(|(name, it)| (name.into(), it)).into(), ..Gpu::default() };
        // Each is shorter than the one before, so that the table keeps their order.
        let kernels = (0..).zip(&launches).map(|(index, &[threads, registers, shared])| {
            kernel(&index.to_string(), 1, 0, 200 - index).shaped(1, threads, registers, shared)
        });
        let timeline = Timeline::sketch().rank(0, kernels).seeing([gpu]).build().unwrap();
        let rows = rankscope_analysis::analyse(&timeline, None).unwrap().gpu.unwrap().kernels;

        assert_eq!((rows.len(), theirs.lines().count()), (launches.len(), launches.len()));
        for ((row, theirs), launch) in rows.iter().zip(theirs.lines()).zip(&launches) {
            let ours = row.occupancy.as_ref().map(|it| {
                let names = it.limited_by.iter().map(|limit| format!(" {limit:?}"));
                limits.extend(names.clone());
                it.blocks_per_multiprocessor.to_string() + &names.collect::<String>()
            });
            let could_run = !theirs.starts_with("0 ");
            assert_eq!(ours.as_deref(), could_run.then_some(theirs), "{}", line(launch));
        }
    }
    assert_eq!(limits.len(), 4, "{limits:?}");
}
