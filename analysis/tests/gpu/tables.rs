use rankscope_analysis::{Occupancy, OccupancyLimit};
use rankscope_trace::Timeline;
use rankscope_trace::sketch::{MS, cuda, kernel, upload};

use crate::{called, h100, launched, range, report, work};

#[test]
fn a_kernel_has_a_row_for_each_shape_whatever_its_graph() {
    let in_graph = r#"{"grid":[66,1,1],"block":[256,1,1],"registers":80,"static_shared_bytes":16,
        "dynamic_shared_bytes":0,"graph":7}"#;
    let first = [kernel("a", 1, 0, 100).shaped(66, 256, 80, 16), kernel("a", 1, 100, 300).detailed(in_graph)];
    let second =
        [kernel("a", 1, 0, 100).shaped(66, 256, 80, 16), kernel("a", 1, 100, 200).shaped(1, 32, 16, 0)];
    let run = Timeline::sketch().rank(0, first).seeing([h100("a")]).rank(1, second).seeing([h100("b")]);
    let rows = report(run).gpu.unwrap().kernels;
    let sums = rows
        .iter()
        .map(|it| (it.count, it.time_ns / MS, it.share, it.over_ranks.min_ns / MS, it.over_ranks.max_rank));
    assert_eq!(sums.collect::<Vec<_>>(), [(3, 400, 0.8, 100, 0), (1, 100, 0.2, 0, 1)]);
    let row = &rows[0];
    assert_eq!(
        (row.grid, row.block, row.registers, row.shared_bytes),
        (Some([66, 1, 1]), Some([256, 1, 1]), Some(80), Some(16))
    );
    // A warp takes 2,560 registers, so a quarter of 65,536 holds 6, and 24 warps are 3 blocks of 8.
    let (limited_by, waves) = (vec![OccupancyLimit::Registers], Some(66.0 / (3.0 * 132.0)));
    let expected = Occupancy { theoretical: 24.0 / 64.0, blocks_per_multiprocessor: 3, limited_by, waves };
    assert_eq!(row.occupancy, Some(expected));
}

#[test]
fn an_unknown_gpu_or_a_launch_that_cannot_be_has_no_occupancy() {
    let mut future = h100("a");
    future.properties.insert("compute_capability_major".into(), 99);
    for (gpu, block) in [(future, 256), (h100("a"), 0), (h100("a"), u32::MAX)] {
        let run = Timeline::sketch().rank(0, [kernel("a", 1, 0, 9).shaped(1, block, 32, 0)]).seeing([gpu]);
        assert_eq!(report(run).gpu.unwrap().kernels[0].occupancy, None);
    }
}

#[test]
fn work_belongs_to_the_innermost_range_at_its_launch() {
    let launch_on = |thread, at, work| called(cuda("cudaLaunchKernel", at, at).on_thread(thread), at, work);
    let ranges = [
        range("step", 0, 90),
        range("forward", 10, 20),
        range("backward", 30, 60),
        range("ncclAllReduce", 44, 46).on_thread(2).detailed(r#"{"domain":"NCCL"}"#),
        range("epoch", 12, 900).detailed(r#"{"async":true}"#),
        range("prefetch", 50, 55).on_thread(3),
    ];
    // All of it runs long after the ranges have ended.
    let launches = [
        launched(15, kernel("a", 1, 100, 200)),
        launched(20, kernel("b", 1, 200, 210)),
        launch_on(2, 40, kernel("c", 1, 210, 410)),
        launch_on(2, 45, kernel("ncclKernel_AllReduce", 2, 410, 460)),
        launch_on(3, 50, upload("pinned", 8, 460, 490)),
        launched(95, kernel("d", 1, 490, 495)),
    ];
    let rows =
        report(Timeline::sketch().rank(0, launches.into_iter().flatten().chain(ranges))).gpu.unwrap().ranges;
    let times = rows
        .iter()
        .map(|it| (it.name.as_deref(), [it.compute_ns, it.communication_ns, it.memory_ns].map(|ns| ns / MS)));
    assert_eq!(
        times.collect::<Vec<_>>(),
        [
            (Some("backward"), [200, 50, 0]),
            (Some("forward"), [100, 0, 0]),
            (Some("prefetch"), [0, 0, 30]),
            (Some("step"), [10, 0, 0]),
            (None, [5, 0, 0])
        ]
    );
}

#[test]
fn ranges_without_number_lose_no_time() {
    let strokes = (0..5000)
        .flat_map(|at| work("a", at, at + 1).into_iter().chain([range(&format!("r{at}"), at, at + 1)]));
    let rows = report(Timeline::sketch().rank(0, strokes)).gpu.unwrap().ranges;
    assert_eq!((rows[0].name.as_deref(), rows[0].launches), (Some("(other ranges)"), 5000 - 4096));
}
