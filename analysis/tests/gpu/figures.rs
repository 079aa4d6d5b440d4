use rankscope_analysis::IdleCauses;
use rankscope_trace::Timeline;
use rankscope_trace::sketch::{MS, Stroke, barrier, cuda, kernel, upload};

use crate::{called, launched, report, work};

fn micros(causes: Option<IdleCauses>) -> [i64; 4] {
    let it = causes.unwrap();
    [it.host_ns, it.launch_ns, it.stream_ns, it.unknown_ns].map(|ns| ns / 1000)
}

#[test]
fn the_device_efficiencies_multiply_to_the_share_of_compute() {
    // K is 600 and 200. With what it does not hide, 700 and 800.
    let first = [kernel("a", 1, 0, 600), upload("pinned", 8, 500, 700), barrier(1000, 1000)];
    let second = [kernel("a", 1, 0, 200), kernel("ncclKernel_AllReduce", 2, 100, 800), barrier(1000, 1000)];
    let gpu = report(Timeline::sketch().rank(0, first).rank(1, second)).gpu.unwrap();
    let it = gpu.efficiency;
    assert_eq!(
        (it.parallel, it.load_balance, it.communication, it.orchestration),
        (0.4, Some(400.0 / 600.0), 0.75, 0.8)
    );
    let it = gpu.time;
    assert_eq!(
        [it.compute_ns, it.exposed_communication_ns, it.exposed_memory_ns, it.idle_ns].map(|ns| ns / MS),
        [400, 300, 50, 250]
    );
    assert_eq!((it.idle_causes, gpu.waiting_for_gpu_ns), (None, None));
}

#[test]
fn idle_time_is_split_by_where_the_next_launch_lies() {
    let launch = |start, end, work| called(cuda("cudaLaunchKernel", start, end), start, work);
    let strokes = [
        launch(0, 5, kernel("first", 1, 1000, 2000)),
        // Queued in time: 2 in a launch gap.
        launch(10, 15, kernel("queued", 1, 2002, 3000)),
        // Asked for 500 late, and then 12 in the launch.
        launch(3500, 3505, kernel("late", 1, 3512, 4000)),
        // Queued in time and held for 700.
        launch(3600, 3605, kernel("held", 2, 4700, 5000)),
    ];
    let rest = [kernel("no launch", 1, 5040, 6000), barrier(10_000, 10_000)];
    let report =
        report(Timeline::sketch().rank(0, strokes.into_iter().flatten().chain(rest).map(Stroke::in_micros)));
    let gpu = &report.ranks[0].gpus[0];
    assert_eq!((gpu.idle_ns, micros(gpu.idle_causes)), (1_254_000, [500, 14, 700, 40]));
    // The window also has 1,000 before the first kernel and 4,000 after the last.
    assert_eq!(micros(report.gpu.unwrap().time.idle_causes), [5500, 14, 700, 40]);
}

#[test]
fn time_without_data_is_not_blamed_on_the_host() {
    let strokes = [work("a", 0, 100), work("a", 600, 700), work("a", 900, 1000)];
    let report = report(Timeline::sketch().rank(0, strokes.into_iter().flatten()).losing(3, 200, 500));
    assert_eq!(micros(report.ranks[0].gpus[0].idle_causes), [200_000, 0, 0, 500_000]);
}

#[test]
fn the_host_waits_in_synchronisation_and_in_copies_that_block() {
    let strokes = [
        launched(0, kernel("a", 1, 0, 1000)).to_vec(),
        vec![cuda("cudaStreamWaitEvent", 10, 50), cuda("cudaDeviceSynchronize", 100, 300)],
        // Another thread's waits within that one, and past its end, count once.
        vec![
            cuda("cuEventSynchronize", 150, 160).on_thread(2),
            cuda("cuEventSynchronize", 250, 350).on_thread(2),
        ],
        called(cuda("cudaMemcpy", 400, 420), 400, upload("pinned", 8, 410, 420)).to_vec(),
        called(cuda("cudaMemcpyAsync", 500, 540), 500, upload("pinned", 8, 510, 520)).to_vec(),
        called(cuda("cudaMemcpyAsync", 600, 608), 600, upload("pageable", 8, 604, 608)).to_vec(),
    ];
    let report = report(Timeline::sketch().rank(0, strokes.concat()).rank(1, [barrier(0, 1000)]));
    let waiting: Vec<_> = report.ranks.iter().map(|rank| rank.waiting_for_gpu_ns).collect();
    assert_eq!(waiting, [Some((250 + 20 + 8) * MS), None]);
}

#[test]
fn a_job_without_gpus_has_no_gpu_figures() {
    assert!(report(Timeline::sketch().rank(0, [barrier(5, 10)])).gpu.is_none());
}
