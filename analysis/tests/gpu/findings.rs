use rankscope_analysis::FindingKind::{self, *};
use rankscope_analysis::{Evidence, Finding, Name, Report, SlowGpuReason, Throttling};
use rankscope_trace::sketch::{MS, Sketch, Stroke, barrier, cuda, kernel, upload};
use rankscope_trace::{GpuReading, Throttle, Timeline};

use crate::{called, h100, launched, range, report, work};

const OF_GPUS: [FindingKind; 6] =
    [SlowGpu, ExposedCommunication, LaunchBound, Synchronisation, BlockingCopies, SharedGpu];

/// Each finding about GPUs, with its ranks and its saving in milliseconds.
fn found(report: &Report) -> Vec<(FindingKind, Vec<u32>, i64)> {
    let findings = report.findings.iter().filter(|finding| OF_GPUS.contains(&finding.kind));
    findings.map(|it| (it.kind, it.ranks.clone(), it.saving_ns / MS)).collect()
}

/// The finding of a kind, and its evidence.
macro_rules! evidence {
    ($report:expr, $kind:ident) => {{
        let finding: Finding = $report.findings.iter().find(|finding| finding.kind == $kind).unwrap().clone();
        let Evidence::$kind(evidence) = finding.evidence.clone() else { panic!("{finding:?}") };
        (finding, evidence)
    }};
}

fn given(name: &str) -> Option<Name> {
    Some(Name::Given(name.into()))
}

fn ranks<S: IntoIterator<Item = Stroke>>(count: u32, strokes: impl Fn(u32) -> S) -> Sketch {
    (0..count).fold(Timeline::sketch(), |run, rank| run.rank(rank, strokes(rank)))
}

fn readings(change: impl Fn(i64, &mut GpuReading<i64>)) -> Vec<GpuReading<i64>> {
    let reading = |time| {
        let mut reading = GpuReading { time, ..GpuReading::default() };
        change(time, &mut reading);
        reading
    };
    (50..1000).step_by(100).map(reading).collect()
}

#[test]
fn a_host_that_waits_for_a_busy_gpu_is_healthy() {
    let step = |at: i64| {
        let all_reduce = launched(at + 1, kernel("ncclKernel_AllReduce", 2, at + 60, at + 100));
        let copy =
            called(cuda("cudaMemcpyAsync", at + 2, at + 2), at + 2, upload("pinned", 8, at + 2, at + 30));
        [work("gemm", at, at + 99), all_reduce, copy].into_iter().flatten().chain([cuda(
            "cudaDeviceSynchronize",
            at + 3,
            at + 100,
        )])
    };
    let report = report(ranks(4, |_| (0..1000).step_by(100).flat_map(step)));
    assert!(report.findings.is_empty(), "{:?}", report.findings);
    assert!(report.ranks[0].waiting_for_gpu_ns.unwrap() as f64 > 0.95 * report.window_ns.unwrap() as f64);
}

/// Rank 2's two kernels take 600 and 400, and the others' 360 and `other_norm`.
fn one_slow_gpu(other_norm: i64) -> Sketch {
    ranks(4, |rank| {
        let (gemm, norm) = if rank == 2 { (600, 400) } else { (360, other_norm) };
        let kernels = [work("gemm", 0, gemm), work("norm", gemm, gemm + norm)];
        kernels.into_iter().flatten().chain([barrier(gemm + norm, 1000)])
    })
}

#[test]
fn a_slow_gpu_is_named_with_the_throttling_that_the_others_lack() {
    let state = |clock, hot_from| {
        readings(move |time, it| {
            let heat = if time > hot_from { Throttle::THERMAL.0 } else { 0 };
            (it.clock_mhz, it.temperature_c) = (Some(clock), Some(88));
            it.throttle = Some(Throttle(Throttle::POWER_CAP.0 | heat));
        })
    };
    let report = report(
        one_slow_gpu(240).monitoring("GPU-2", state(1188, 200)).monitoring("GPU-0", state(1980, 1000)),
    );
    // Shared evenly, the excess of 400 leaves 100 on each rank.
    assert_eq!(found(&report), [(SlowGpu, vec![2], 300)]);
    let (finding, slow) = evidence!(report, SlowGpu);
    assert_eq!((&*slow.gpu, &*slow.node, slow.rank, slow.slowdown), ("GPU-2", "n0", 2, 1000.0 / 600.0));
    assert_eq!((&*slow.kernel, slow.launch_ns, slow.usual_launch_ns), ("gemm", 600 * MS, 360 * MS));
    let heat = Throttling { reason: Throttle::THERMAL.0, share: 0.8, hottest_celsius: Some(88) };
    assert_eq!(slow.reason, SlowGpuReason::Throttled(heat));
    assert_eq!((slow.clock_mhz, slow.usual_clock_mhz), (Some(1188.0), Some(1980.0)));
    assert_eq!((finding.saving_if_removed_ns, finding.place), (Some(400 * MS), given("gemm")));
}

#[test]
fn without_readings_one_slow_kernel_points_at_the_data_and_all_of_them_at_the_gpu() {
    for (other_norm, slower_kernels, points_at_gpu) in [(400, 1, false), (240, 2, true)] {
        let (_, slow) = evidence!(report(one_slow_gpu(other_norm)), SlowGpu);
        assert_eq!((slow.slower_kernels, slow.kernels, &*slow.node), (slower_kernels, 2, "n0"));
        assert_eq!(slow.reason, SlowGpuReason::Unknown { has_readings: false, points_at_gpu });
    }
}

#[test]
fn more_launches_a_larger_grid_and_a_spinning_nccl_kernel_are_no_slow_gpu() {
    let run = ranks(4, |rank| {
        let own = match rank {
            0 => vec![work("gemm", 0, 495), work("gemm", 495, 990)],
            1 => vec![launched(0, kernel("gemm", 1, 0, 990).shaped(2640, 256, 32, 0))],
            _ => vec![work("gemm", 0, 495)],
        };
        own.into_iter()
            .chain([work("ncclKernel_AllReduce", if rank < 2 { 990 } else { 495 }, 1000)])
            .flatten()
    });
    assert_eq!(found(&report(run)), []);
}

#[test]
fn a_slow_gpu_whose_rank_waits_anyway_costs_nothing() {
    let first = work("gemm", 0, 600).into_iter().chain([barrier(600, 1000)]);
    let second = work("gemm", 0, 300).into_iter().chain([barrier(1000, 1000)]);
    assert_eq!(found(&report(Timeline::sketch().rank(0, first).rank(1, second))), []);
}

#[test]
fn the_slower_of_one_ranks_two_gpus_is_found() {
    let kernels =
        [(0, 1000), (1, 800)].map(|(gpu, end)| kernel("gemm", 1, 0, end).shaped(1, 32, 32, 0).on_gpu(gpu));
    let other = rankscope_trace::Gpu { name: "H200".into(), ..h100("GPU-b") };
    let report = report(Timeline::sketch().rank(0, kernels).seeing([h100("GPU-a"), other]));
    assert_eq!(found(&report), [(SlowGpu, vec![0], 100)]);
    let (_, slow) = evidence!(report, SlowGpu);
    assert_eq!(
        (&*slow.gpu, &*slow.node, slow.reason),
        ("GPU-a", "n0", SlowGpuReason::Model("H100".into(), "H200".into()))
    );
}

#[test]
fn only_the_transfer_that_nothing_hides_is_exposed_communication() {
    // Rank 1 arrives at 700, and its compute hides the first 100 of the 300 that the transfer takes.
    let run = ranks(2, |rank| {
        let (computed, arrival) = if rank == 1 { (800, 700) } else { (200, 200) };
        [kernel("gemm", 1, 0, computed), kernel("ncclKernel_AllReduce", 2, arrival, 1000)]
    });
    let report = report(run);
    assert_eq!(found(&report), [(ExposedCommunication, vec![0, 1], 200)]);
    let (_, exposed) = evidence!(report, ExposedCommunication);
    assert_eq!((exposed.kernel.as_deref(), exposed.compute_ns), (Some("ncclKernel_AllReduce"), 500 * MS));
}

#[test]
fn waiting_for_a_rank_with_no_data_is_not_taken_for_transfer() {
    let strokes = [kernel("gemm", 1, 0, 200), kernel("ncclKernel_AllReduce", 2, 200, 1000)];
    let report = report(Timeline::sketch().rank(1, strokes));
    assert_eq!((found(&report), report.ranks[0].waited_ns), (vec![], Some(800 * MS)));
}

/// Bursts of kernels of 5 µs, launched 50 µs apart, and after each a long kernel that starts at once.
fn bursts(launches: i64, count: i64) -> Report {
    let period = 50 * launches + 1500;
    let burst = move |index: i64| {
        let start = index * period;
        let small = (0..launches).flat_map(move |it| work("add", start + 50 * it + 45, start + 50 * it + 50));
        let long = work("gemm", start + 50 * launches, start + period);
        small.chain(long).chain([range("update", start, start + 50 * launches)])
    };
    report(ranks(2, |_| (0..count).flat_map(burst).map(Stroke::in_micros)))
}

#[test]
fn late_launches_count_where_they_form_a_stretch() {
    // The very first kernel ends no gap.
    let report = bursts(100, 4);
    let (finding, late) = evidence!(report, LaunchBound);
    assert_eq!(
        (late.stretches, late.launches, late.work_ns / 399, late.idle_ns),
        (4, 399, 5000, 399 * 45_000)
    );
    assert_eq!((finding.saving_ns, finding.place), (399 * 45_000, given("update")));
    assert_eq!(found(&report), [(LaunchBound, vec![0, 1], 17)]);
    assert_eq!(found(&bursts(9, 40)), []);
}

#[test]
fn the_gaps_within_a_graph_are_not_launch_bound() {
    let kernels = (0..1000).map(|it| kernel("add", 1, 25 * it + 20, 25 * it + 25));
    let strokes = kernels.chain([cuda("cudaGraphLaunch", 0, 10)]).map(|it| it.correlated(1).in_micros());
    assert_eq!(found(&report(Timeline::sketch().rank(0, strokes))), []);
}

/// Ten steps of 100: the GPU computes while the host waits, and then the host works alone.
fn taking_turns(compute: i64, between: impl Fn(i64) -> Option<Stroke>) -> Vec<Stroke> {
    let step = |at: i64| {
        let wait = [cuda("cudaStreamSynchronize", at, at + compute), range("loss", at, at + compute)];
        work("gemm", at, at + compute).into_iter().chain(wait).chain(between(at + compute))
    };
    (0..1000).step_by(100).flat_map(step).chain(work("last", 1000, 1001)).collect()
}

#[test]
fn a_wait_costs_the_shorter_of_itself_and_the_idle_time_after_it() {
    let with = |compute| report(Timeline::sketch().rank(0, taking_turns(compute, |_| None)));
    assert_eq!(found(&with(80)), [(Synchronisation, vec![0], 200)]);
    assert_eq!(found(&with(30)), [(Synchronisation, vec![0], 300)]);
    let (_, waits) = evidence!(with(80), Synchronisation);
    assert_eq!((waits.waiting_ns, waits.waits), (800 * MS, 10));
    assert_eq!((&*waits.call, waits.range.as_deref()), ("cudaStreamSynchronize", Some("loss")));
    assert_eq!(found(&with(99)), []);
}

#[test]
fn a_wait_before_mpi_is_needed() {
    let run = Timeline::sketch().rank(0, taking_turns(80, |at| Some(barrier(at, at + 5))));
    assert_eq!(found(&report(run)), []);
}

#[test]
fn a_late_hosts_extra_work_is_not_charged_to_its_wait() {
    // After each wait rank 2's host works for 50 and the others' for 5. All compute for 50.
    let step = |at: i64, host: i64| {
        let all_reduce = launched(at + host + 1, kernel("ncclKernel_AllReduce", 1, at + host + 50, at + 100));
        let wait = cuda("cudaDeviceSynchronize", at + host + 1, at + 100);
        work("gemm", at + host, at + host + 50).into_iter().chain(all_reduce).chain([wait])
    };
    let report = report(ranks(4, |rank| {
        (0..1000).step_by(100).flat_map(move |at| step(at, if rank == 2 { 50 } else { 5 }))
    }));
    let [(Synchronisation, _, saving)] = found(&report)[..] else { panic!("{:?}", report.findings) };
    assert!(saving <= 9 * 5 && report.findings[0].kind == Straggler, "{:?}", report.findings);
}

#[test]
fn copies_that_block_cost_what_pinning_and_overlap_would_win() {
    let with = |call: &str, memory: &str, end: i64| {
        let copy = called(cuda(call, 0, end), 0, upload(memory, 2_400_000_000, 0, end));
        report(Timeline::sketch().rank(0, copy.into_iter().chain(work("gemm", end, 1000))))
    };
    let pageable = with("cudaMemcpyAsync", "pageable", 300);
    assert_eq!(found(&pageable), [(BlockingCopies, vec![0], 300)]);
    let (_, copies) = evidence!(pageable, BlockingCopies);
    assert_eq!(
        (&*copies.copy, copies.is_pageable, copies.call.as_deref(), copies.gb_per_s),
        ("Memcpy HtoD", true, Some("cudaMemcpyAsync"), 8.0)
    );
    let (_, copies) = evidence!(with("cudaMemcpy", "pinned", 300), BlockingCopies);
    assert_eq!((copies.is_pageable, copies.call.as_deref()), (false, Some("cudaMemcpy")));
    assert_eq!(found(&with("cudaMemcpyAsync", "pinned", 300)), []);
    // Only 100 of compute can hide anything, and pinning halves the copy.
    assert_eq!(found(&with("cudaMemcpy", "pinned", 900)), [(BlockingCopies, vec![0], 100)]);
    assert_eq!(found(&with("cudaMemcpy", "pageable", 900)), [(BlockingCopies, vec![0], 550)]);
}

fn sharing<S: IntoIterator<Item = Stroke>>(count: u32, strokes: impl Fn(u32) -> S) -> Sketch {
    (0..count).fold(Timeline::sketch(), |run, rank| run.rank(rank, strokes(rank)).seeing([h100("GPU-a")]))
}

#[test]
fn ranks_that_share_a_gpu_gain_from_one_that_is_idle_on_their_node() {
    let at_once = |count| sharing(count, |_| work("gemm", 0, 1000));
    let used = |percent| readings(move |_, it| it.utilisation_percent = Some(percent));
    let two = report(at_once(2).monitoring("GPU-b", used(0)));
    assert_eq!(found(&two), [(SharedGpu, vec![0, 1], 500)]);
    let (_, shared) = evidence!(two, SharedGpu);
    assert_eq!(
        (shared.ranks, &*shared.gpu, &*shared.node, shared.idle),
        (vec![0, 1], "GPU-a", "n0", vec!["GPU-b".into()])
    );
    // Four ranks on two GPUs run twice as fast as on one, and not four times.
    assert_eq!(found(&report(at_once(4).monitoring("GPU-b", used(0)))), [(SharedGpu, vec![0, 1, 2, 3], 500)]);

    assert_eq!(found(&report(at_once(2))), []);
    assert_eq!(found(&report(at_once(2).monitoring("GPU-b", used(90)))), []);
    let elsewhere = at_once(2).rank(2, [barrier(0, 1000)]).on_node("n1", 0, 0).monitoring("GPU-b", used(0));
    assert_eq!(found(&report(elsewhere)), []);
}

#[test]
fn sharing_costs_the_time_that_work_is_held_back_and_nothing_if_it_never_is() {
    let in_turn = |launch_early: i64| {
        let turn = move |at: i64| launched((at - launch_early).max(0), kernel("gemm", 1, at, at + 100));
        let run = sharing(2, |rank| {
            (100 * i64::from(rank)..1000).step_by(200).flat_map(turn).chain([barrier(1000, 1000)])
        });
        found(&report(run.monitoring("GPU-b", [])))
    };
    assert_eq!((in_turn(100), in_turn(0)), (vec![(SharedGpu, vec![0, 1], 400)], vec![]));
}
