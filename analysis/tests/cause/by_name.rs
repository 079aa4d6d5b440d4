//! Kernels that communicate without calls to match them by: paired where order allows, and else not measured.

use rankscope_analysis::FindingKind::Straggler;
use rankscope_analysis::{Obstacle, Report, Warning, unmeasured_share};
use rankscope_trace::Timeline;
use rankscope_trace::matching::Unpairable;
use rankscope_trace::sketch::{MS, Sketch, Stroke, kernel};

use crate::{blamed, caused, report, waited};

const ALL_REDUCE: &str = "ncclDevKernel_AllReduce_Sum_f32_RING_LL";

/// Steps of 100 that begin with work, and go on in a kernel that communicates until `end`.
fn steps(name: &str, work: i64, end: i64) -> Vec<Stroke> {
    let step = |at| [kernel("gemm", 1, at, at + work), kernel(name, 1, at + work, at + end)];
    // The window opens with the first collective.
    [kernel("ncclDevKernel_AllGather", 1, 0, 0)]
        .into_iter()
        .chain((0..1000).step_by(100).flat_map(step))
        .collect()
}

fn job(ranks: impl IntoIterator<Item = Vec<Stroke>>) -> Report {
    let add = |run: Sketch, (rank, strokes)| run.rank(rank, strokes).change(|it| it.mpi_library = None);
    report((0..).zip(ranks).fold(Timeline::sketch(), add))
}

fn unmeasured(report: &Report) -> Vec<i64> {
    report.ranks.iter().map(|rank| rank.unmeasured_ns.unwrap() / MS).collect()
}

/// All the time of each rank's kernels is waiting that nobody is blamed for, and a warning has the reason.
#[track_caller]
fn assert_not_measured(report: &Report, kernels_ms: &[i64], reason: Obstacle) {
    assert_eq!([waited(report), unmeasured(report)], [kernels_ms; 2]);
    assert_eq!(caused(report), vec![0; kernels_ms.len()]);
    assert!(unmeasured_share(report).is_some() && report.nccl.iter().all(|row| row.wait_ns == 0));
    assert!(report.findings.iter().all(|finding| finding.worst.is_none()), "{:?}", blamed(report));
    let has_reason =
        |warning: &Warning| matches!(warning, Warning::Unpaired(_, obstacle) if *obstacle == reason);
    assert!(report.trust.warnings.iter().any(has_reason), "{:?}", report.trust.warnings);
}

#[test]
fn the_late_rank_is_named_in_a_collective_of_any_family() {
    for name in [
        "ncclSymkDevKernel_AllGather_LL",
        "rccl_main_kernel",
        "c10d::symmetric_memory::barrier_kernel",
        "vllm::cross_device_reduce_2stage<float, 3>",
        "rdxn_on_stream_kernel<float>",
        "deep_ep::intranode::notify_dispatch<3>",
    ] {
        let report = job([30, 90, 30].map(|work| steps(name, work, 100)));
        assert_eq!((waited(&report), caused(&report)), (vec![600, 0, 600], vec![0, 1200, 0]), "{name}");
        assert_eq!((unmeasured(&report), unmeasured_share(&report)), (vec![0; 3], None), "{name}");
        assert!(blamed(&report).contains(&(Straggler, vec![1])), "{name}: {:?}", blamed(&report));
    }
}

#[test]
fn groups_that_leave_before_the_others_come_are_not_paired() {
    // Rank 0 waits for rank 1, and rank 2 comes just before they leave.
    for name in [ALL_REDUCE, "ncclDevKernel_SendRecv"] {
        let ranks = [(10, 50), (40, 50), (45, 100), (90, 100)].map(|(work, end)| steps(name, work, end));
        assert_not_measured(&job(ranks), &[400, 100, 550, 100], Obstacle::EndsApart);
    }
}

#[test]
fn groups_whose_kernels_overlap_and_end_apart_are_not_paired() {
    let ranks = [(10, 70), (10, 70), (40, 100), (40, 100)].map(|(work, end)| steps(ALL_REDUCE, work, end));
    assert_not_measured(&job(ranks), &[600; 4], Obstacle::EndsApart);
}

#[test]
fn groups_that_sometimes_keep_step_are_not_paired_even_then() {
    let group = |work, delay_in_most| {
        let step = |at: i64| {
            let at = at + if at % 500 == 0 { 0 } else { delay_in_most };
            [kernel("gemm", 1, at, at + work), kernel(ALL_REDUCE, 1, at + work, at + 50)]
        };
        steps("none", 0, 0).into_iter().take(1).chain((0..1000).step_by(100).flat_map(step)).collect()
    };
    let report = job([group(20, 0), group(20, 0), group(40, 50), group(40, 50)]);
    assert_not_measured(&report, &[300, 300, 100, 100], Obstacle::EndsApart);
}

#[test]
fn a_rank_that_sits_some_out_shows_that_there_are_groups() {
    let mut ranks = [30, 90, 30].map(|work| steps(ALL_REDUCE, work, 100));
    ranks[2].truncate(1 + 2 * 6);
    ranks[2].push(kernel("gemm", 1, 600, 1000));
    assert_not_measured(&job(ranks), &[700, 100, 420], Obstacle::UnequalCounts { fewest: 6, most: 10 });
}

#[test]
fn a_rank_whose_data_ends_early_costs_only_what_comes_after() {
    let mut ranks = [30, 90, 30].map(|work| steps(ALL_REDUCE, work, 100));
    ranks[2].truncate(1 + 2 * 8);
    let report = job(ranks);
    assert_eq!((caused(&report), unmeasured(&report)), (vec![0, 960, 0], vec![140, 20, 0]));
}

#[test]
fn a_name_can_show_that_not_all_ranks_take_part() {
    let all_with = |name, works: &[i64]| job(works.iter().map(|&work| steps(name, work, 100)));
    let report = all_with("vllm::cross_device_reduce_1stage<float, 2>", &[30, 30, 90, 30]);
    assert_not_measured(&report, &[700, 700, 100, 700], Obstacle::Name(Unpairable::OtherSize(2)));
    let report = all_with("nvshmemi_signal_wait_until_on_stream_kernel", &[30, 90]);
    assert_not_measured(&report, &[700, 100], Obstacle::Name(Unpairable::OneSided));
    assert_not_measured(&all_with(ALL_REDUCE, &[30]), &[700], Obstacle::Name(Unpairable::Alone));
}

#[test]
fn one_instance_that_does_not_fit_is_left_out_alone() {
    let mut ranks = [30, 90].map(|work| steps(ALL_REDUCE, work, 100));
    ranks[0][2 * 4] = kernel(ALL_REDUCE, 1, 330, 350);
    let report = job(ranks);
    assert_eq!((waited(&report), unmeasured(&report)), (vec![9 * 60 + 20, 10], vec![20, 10]));
}
