//! Causes that cross between hosts, GPUs, NCCL and MPI.

use rankscope_analysis::FindingKind::Straggler;
use rankscope_analysis::{ActivityKind, Name, Report, Warning};
use rankscope_trace::sketch::{MS, Sketch, Stroke, barrier, cuda, kernel, on, recv, send};
use rankscope_trace::timeline::ClockMethod;
use rankscope_trace::{Gap, Kind, Loss, NodeTime, Peer, Phase, Role, Timeline, Track};

use crate::{blamed, caused, given, place, report, savings, waited};

const ALL_REDUCE: &str = "ncclDevKernel_AllReduce_Sum_f32_RING_LL";

fn launched(work: Stroke, at: i64, correlation: i64) -> [Stroke; 2] {
    [cuda("cudaLaunchKernel", at, at), work].map(|it| it.correlated(correlation as u64))
}

#[test]
fn a_slow_kernel_delays_a_send_which_delays_a_third_ranks_allreduce() {
    let mut ranks = [Vec::new(), Vec::new(), Vec::new()];
    for at in (0..1000).step_by(100) {
        for (rank, strokes) in ranks.iter_mut().enumerate() {
            let end = at + if rank == 0 { 90 } else { 30 };
            strokes.extend(launched(kernel("stencil", 1, at + 10, end), at + 10, at + 1));
            strokes.push(cuda("cudaDeviceSynchronize", at + 11, end));
        }
        ranks[0].push(send(1, at + 90, at + 90));
        ranks[1].extend([recv(0, at + 30, at + 95), barrier(at + 95, at + 100).among(&[1, 2])]);
        ranks[2].push(barrier(at + 30, at + 100).among(&[1, 2]));
        // It keeps rank 0 in step without making it wait for anybody.
        ranks[0].push(rankscope_trace::sketch::mpi("MPI_Cancel", at + 90, at + 100));
    }
    let report = report((0..).zip(ranks).fold(Timeline::sketch(), |run, (rank, it)| run.rank(rank, it)));
    assert_eq!((waited(&report), caused(&report)), (vec![0, 600, 650], vec![1200, 50, 0]));
    assert_eq!((report.causes[0].kind, &report.causes[0].name), (ActivityKind::Kernel, &given("stencil")));
    assert_eq!((&report.findings[0].ranks[..], place(&report)), (&[0][..], given("stencil")));
    assert_eq!(report.critical_path.unwrap().activities[0].name, given("stencil"));
}

#[test]
fn a_pause_within_a_graph_is_the_gpus_however_much_other_work_came_between() {
    for others in [3, 300] {
        let graph = [cuda("cudaGraphLaunch", 0, 0), kernel("a", 1, 0, 400), kernel("b", 1, 900, 910)];
        let mut late = Vec::from(graph.map(|it| it.correlated(1)));
        late.extend((1..=others).flat_map(|at| launched(kernel("other", 2, at, at + 1), at, at + 1)));
        late.extend([cuda("cudaDeviceSynchronize", 302, 910), barrier(910, 911)]);
        let report = report(Timeline::sketch().rank(0, late).rank(1, vec![barrier(0, 911)]));
        assert_eq!((report.causes[0].kind, caused(&report)), (ActivityKind::LaunchLatency, vec![910, 0]));
    }
}

/// Ten steps of 100: a rank loads, computes for 20 and reduces, which takes 10 once all have begun.
fn training(load: [i64; 3], has_ranges: bool, finish: impl Fn(Stroke) -> Stroke) -> Vec<Vec<Stroke>> {
    let rank = |load: i64| {
        let mut strokes = vec![finish(kernel(ALL_REDUCE, 2, 0, 0))];
        for at in (0..1000).step_by(100) {
            strokes.extend(has_ranges.then(|| on(Track::on_thread(Kind::Range, 1), "load", at, at + load)));
            strokes.extend(launched(kernel("forward", 1, at + load, at + load + 20), at + load, at + 1));
            let reduce =
                launched(finish(kernel(ALL_REDUCE, 2, at + load + 20, at + 100)), at + load + 1, at + 2);
            // PyTorch's backward pass has a thread of its own.
            strokes.extend([reduce[0].clone().on_thread(2), reduce[1].clone()]);
            strokes.push(cuda("cudaDeviceSynchronize", at + load + 2, at + 100));
        }
        strokes
    };
    load.map(rank).into()
}

fn without_mpi(ranks: Vec<Vec<Stroke>>, finish: impl Fn(Sketch, u32) -> Sketch) -> Report {
    let add = |run: Sketch, (rank, strokes)| {
        finish(run.rank(rank, strokes).change(|it| it.mpi_library = None), rank)
    };
    report((0..).zip(ranks).fold(Timeline::sketch(), add))
}

#[test]
fn a_slow_loader_is_the_gap_before_a_kernel_or_else_its_range() {
    let with = |has_ranges| without_mpi(training([10, 70, 10], has_ranges, |it| it), |run, _| run);
    let report = with(false);
    assert_eq!((blamed(&report)[0].clone(), savings(&report)), ((Straggler, vec![1]), (400, 600)));
    assert_eq!((place(&report), place(&with(true))), (Name::BeforeKernel("forward".into()), given("load")));
    assert_eq!((caused(&report), report.findings[0].late_ns), (vec![0, 1200, 0], Some(60 * MS)));
    let row = &report.nccl[0];
    assert_eq!(
        (&row.operation[..], row.inferred, row.bytes, row.bus_gb_per_s),
        ("AllReduce", true, None, None)
    );
    assert!(report.trust.warnings.contains(&Warning::Inferred));
}

#[test]
fn bus_bandwidth_leaves_the_waiting_out() {
    let seen = |it: Stroke| {
        it.with(Role::AllToAll, Phase::Whole, Peer::Nobody, 0)
            .moving(300_000_000)
            .detailed(r#"{"nccl":["AllReduce"]}"#)
    };
    let mut ranks = training([10, 70, 10], false, seen);
    ranks.iter_mut().for_each(|strokes| strokes[0] = strokes[0].clone().moving(4));
    let report = without_mpi(ranks, |run, _| run);
    let row = &report.nccl[0];
    assert_eq!((row.count, row.wait_ns, row.transfer_ns, row.inferred), (10, 40 * MS, 10 * MS, false));
    // 30 GB/s, times 2 (n - 1) / n.
    assert_eq!((row.algorithm_gb_per_s, row.bus_gb_per_s.map(f64::round)), (Some(30.0), Some(40.0)));
}

#[test]
fn a_wait_that_compute_hides_saves_nothing() {
    let rank = |start: i64| {
        let steps = (0..1000)
            .step_by(100)
            .flat_map(|at| [kernel("long", 1, at, at + 100), kernel(ALL_REDUCE, 2, at + start, at + 80)]);
        steps.chain([kernel(ALL_REDUCE, 2, 0, 0)]).collect()
    };
    let report = without_mpi(vec![rank(10), rank(70)], |run, _| run);
    assert_eq!(
        (waited(&report), blamed(&report), report.efficiency.parallel),
        (vec![600, 0], vec![], Some(1.0))
    );
}

#[test]
fn the_ends_of_allreduces_align_clocks_that_are_hours_apart() {
    let mut ranks = training([10, 70, 10], false, |it| it);
    ranks.iter_mut().for_each(|strokes| drop(strokes.remove(0)));
    let hours = |rank: u32| i64::from(rank) * 7_200_000;
    let report =
        without_mpi(ranks, |run, rank| run.on_node(&format!("n{rank}"), hours(rank), hours(rank) / 2));
    for (rank, node) in (0..).zip(&report.nodes).skip(1) {
        let (error, bound) = ((node.clock.offset_ns - hours(rank) * MS).abs(), node.clock.bound_ns.unwrap());
        // A kernel of 70 on one rank and of 10 on another leaves the clocks free by 70 one way.
        assert!(
            node.clock.method == ClockMethod::Causality && error < MS / 10 && bound >= 69 * MS,
            "{node:?}"
        );
    }
    assert!((report.findings[0].late_ns.unwrap() - 60 * MS).abs() < MS / 2);
}

#[test]
fn ranks_whose_capture_begins_in_different_steps_are_still_matched() {
    let rank = |first: i64, load: i64| {
        (first..10).map(|step| kernel(ALL_REDUCE, 2, 100 * step + load, 100 * step + 100)).collect()
    };
    let report = without_mpi(vec![rank(2, 10), rank(3, 70)], |run, rank| {
        run.change(|process| {
            let (start, cause) = (process.wall.raw, Loss::Uncaptured);
            process.gaps.push(Gap {
                start,
                end: NodeTime(start.0 + (200 + 80 * i64::from(rank)) * MS),
                events: None,
                cause,
            });
        })
    });
    assert_eq!((waited(&report), report.trust.causality_violations), (vec![6 * 60, 0], 0));
}
