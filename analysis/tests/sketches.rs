//! Each figure and finding on a run that is small enough to work out from the definitions.

use rankscope_analysis::{
    Evidence, FindingKind, Hang, InCall, Name, PositionGroup, RankNote, Report, Warning, Whereabouts, analyse,
};
use rankscope_trace::sketch::{MS, Sketch, barrier, kernel, mpi, on, recv, send};
use rankscope_trace::{Ending, Kind, Peer, Phase, Role, Timeline, Track};

fn report(sketch: Sketch) -> Report {
    analyse(&sketch.build().unwrap(), None).unwrap()
}

/// Each rank works for its time and then waits at a barrier, which ends at `end`.
fn lockstep(work: impl IntoIterator<Item = i64>, end: i64) -> Report {
    report((0..).zip(work).fold(Timeline::sketch(), |run, (rank, work)| run.rank(rank, [barrier(work, end)])))
}

fn useful(report: &Report) -> Vec<i64> {
    report.ranks.iter().map(|rank| rank.useful_ns.unwrap() / MS).collect()
}

fn hang(report: &Report) -> &Hang {
    let Evidence::Hang(hang) = &report.findings[0].evidence else { panic!("{:?}", report.findings) };
    hang
}

fn blamed(report: &Report) -> Vec<(FindingKind, Vec<u32>)> {
    report.findings.iter().map(|finding| (finding.kind, finding.ranks.clone())).collect()
}

#[test]
fn a_straggler_and_the_efficiencies() {
    let report = lockstep([400, 400, 800, 400], 1000);
    let efficiency = &report.efficiency;
    assert_eq!(
        [efficiency.load_balance, efficiency.communication, efficiency.parallel],
        [0.625, 0.8, 0.5].map(Some)
    );
    assert_eq!(blamed(&report), [(FindingKind::Straggler, vec![2])]);
    assert_eq!(
        (report.findings[0].saving_ns, report.findings[0].saving_if_removed_ns),
        (300 * MS, Some(400 * MS))
    );
    let barrier = &report.mpi_calls[0];
    assert_eq!(
        (barrier.min_rank, [barrier.min_ns, barrier.mean_ns, barrier.max_ns]),
        (2, [200 * MS, 500 * MS, 600 * MS])
    );
}

#[test]
fn a_ramp_or_a_busy_half_is_an_imbalance() {
    assert_eq!(blamed(&lockstep([100, 200, 300, 400], 400)), [(FindingKind::Imbalance, vec![2, 3])]);
    assert_eq!(
        blamed(&lockstep([900, 950, 950, 900, 50, 0, 0, 0], 950)),
        [(FindingKind::Imbalance, vec![0, 1, 2, 3])]
    );
}

#[test]
fn what_costs_under_two_percent_is_no_finding() {
    assert_eq!(blamed(&lockstep([962, 1000], 1000)), []);
    assert_eq!(blamed(&lockstep([958, 1000], 1000)), [(FindingKind::Straggler, vec![1])]);
}

#[test]
fn the_window_ends_at_the_last_finalize_and_a_rank_that_is_done_is_not_useful() {
    let report = report(
        Timeline::sketch()
            .rank(0, [send(1, 100, 110)])
            .rank(1, [recv(0, 10, 110), mpi("MPI_Cancel", 500, 500)]),
    );
    assert_eq!((report.window_ns, useful(&report)), (Some(500 * MS), vec![100, 400]));
}

#[test]
fn threads_that_wait_at_once_count_once() {
    let report = report(
        Timeline::sketch().rank(0, [mpi("MPI_Wait", 100, 300), mpi("MPI_Wait", 200, 400).on_thread(2)]),
    );
    assert_eq!((report.ranks[0].mpi_ns, useful(&report)), (Some(300 * MS), vec![100]));
}

#[test]
fn lost_stretches_are_left_out_for_everybody() {
    let run = Timeline::sketch()
        .rank(0, [barrier(900, 1000)])
        .losing(7, 100, 400)
        .rank(1, [barrier(300, 1000)])
        .losing(2, 350, 500);
    let report = report(run);
    assert_eq!(
        (report.window_ns, useful(&report), report.trust.events_lost),
        (Some(600 * MS), vec![500, 100], Some(9))
    );
}

#[test]
fn a_killed_run_ends_where_the_first_rank_is_cut_short_and_a_missing_rank_is_named() {
    let report = report(
        Timeline::sketch()
            .rank(0, [barrier(100, 900).unfinished()])
            .rank(2, [barrier(200, 600).unfinished()]),
    );
    assert_eq!((report.window_ns, useful(&report)), (Some(600 * MS), vec![100, 200]));
    assert_eq!((report.trust.ranks_expected, report.trust.ranks_captured), (Some(3), 2));
    assert_eq!(report.trust.warnings[0], Warning::Ranks(vec![1], RankNote::NoData(Vec::new())));
}

#[test]
fn gpu_figures_are_unions_and_only_unhidden_nccl_blocks() {
    let copy = on(Track::on_stream(Kind::Memcpy, 0, 3), "Memcpy HtoD", 700, 800);
    let work = [
        kernel("a", 1, 100, 300),
        kernel("b", 2, 200, 400),
        kernel("ncclDevKernel_AllReduce", 4, 350, 550),
        copy,
    ];
    let report =
        report(Timeline::sketch().rank(0, work.into_iter().chain([barrier(500, 600), barrier(1000, 1000)])));
    let gpu = &report.ranks[0].gpus[0];
    assert_eq!(
        [gpu.span_ns, gpu.idle_ns, gpu.compute_ns, gpu.communication_ns, gpu.memory_ns].map(|ns| ns / MS),
        [700, 150, 300, 200, 100]
    );
    // Blocked on NCCL from 400 to 550, and in MPI from 500 to 600.
    assert_eq!((gpu.overlap, useful(&report)), (Some(0.25), vec![800]));
}

#[test]
fn without_mpi_the_rank_with_the_shortest_nccl_kernels_is_the_cause() {
    let rank = |run: Sketch, (rank, end): (u32, i64)| {
        let strokes = [
            kernel("ncclKernel_Broadcast", 2, 50, 100),
            kernel("gemm", 1, 100, end),
            kernel("ncclKernel_AllReduce", 2, end, 1100),
        ];
        run.rank(rank, strokes).change(|process| process.mpi_library = None)
    };
    let report = report([(0, 500), (1, 1000), (2, 500)].into_iter().fold(Timeline::sketch(), rank));
    assert_eq!((report.window_ns, useful(&report)), (Some(1000 * MS), vec![400, 900, 400]));
    assert_eq!(
        (blamed(&report), report.findings[0].place.as_ref().and_then(Name::given)),
        (
            vec![(FindingKind::Straggler, vec![1]), (FindingKind::ExposedCommunication, vec![0, 1, 2])],
            Some("gemm")
        )
    );
    assert_eq!((report.ranks[0].mpi_ns, &report.kernels[0].name[..]), (None, "gemm"));
}

#[test]
fn a_thousand_ranks_make_few_groups() {
    let report = lockstep((0..1000).map(|rank| if rank == 617 { 900 } else { 300 + rank % 10 }), 1000);
    let groups: Vec<_> = report.rank_groups.iter().map(|group| (group.ranks.len(), group.ranks[0])).collect();
    assert_eq!(
        (groups, blamed(&report)),
        (vec![(1, 617), (999, 0)], vec![(FindingKind::Straggler, vec![617])])
    );
}

#[test]
fn a_wait_no_longer_than_earlier_ones_is_no_hang() {
    let after_a_barrier_of = |length: i64| {
        let run =
            Timeline::sketch().rank(0, [barrier(9000 - length, 9000), barrier(9000, 14_000).unfinished()]);
        let run =
            run.rank(1, [barrier(9000, 9000), on(Track::on_thread(Kind::Range, 1), "work", 9000, 14_000)]);
        report(run.change(|process| process.ending = Ending::Killed)).findings[0].clone()
    };
    assert_ne!(after_a_barrier_of(6000).kind, FindingKind::Hang);
    let hang = after_a_barrier_of(4000);
    assert_eq!((hang.kind, hang.ranks, hang.saving_ns), (FindingKind::Hang, vec![1], 5000 * MS));
}

#[test]
fn a_wildcard_is_deadlocked_only_if_nobody_could_send() {
    let from_any = mpi("MPI_Recv", 0, 5000).with(Role::Receive, Phase::Whole, Peer::Any, 0).unfinished();
    let two = || Timeline::sketch().rank(0, [from_any.clone()]).rank(1, [recv(0, 0, 5000).unfinished()]);
    assert_eq!(hang(&report(two())).cycle, [0, 1]);
    let busy = on(Track::on_thread(Kind::Range, 1), "work", 0, 5000);
    let three = report(two().rank(2, [busy]).change(|process| process.ending = Ending::Killed));
    assert!(!three.findings[0].is_deadlock());
    assert_eq!(three.findings[0].ranks, [2]);
}

#[test]
fn a_message_that_was_sent_is_not_said_to_be_missing() {
    let run =
        Timeline::sketch().rank(0, [send(1, 0, 5000).unfinished()]).rank(1, [recv(0, 0, 5000).unfinished()]);
    let alone_in = |rank, call: &str| PositionGroup {
        ranks: vec![rank],
        whereabouts: Whereabouts::Call(InCall { call: call.into(), started_by: None, awaited: None }),
        is_live: false,
        for_ns: Some(5000 * MS),
    };
    let report = report(run);
    assert_eq!(hang(&report).positions, [alone_in(0, "MPI_Send"), alone_in(1, "MPI_Recv")]);
    assert!(!report.findings[0].is_deadlock());
}

#[test]
fn one_rank_of_two_gives_no_load_balance() {
    let efficiency = report(Timeline::sketch().rank(1, [barrier(250, 1000)])).efficiency;
    assert_eq!((efficiency.load_balance, efficiency.parallel, efficiency.waiting), (None, None, Some(0.75)));
}

#[test]
fn much_time_between_polls_gets_a_warning() {
    let polling_until = |end: i64| {
        let polls = (0..=end).step_by(10).map(|at| mpi("MPI_Test", at, at));
        report(Timeline::sketch().rank(0, polls.chain([barrier(1000, 1000)]))).trust.warnings
    };
    assert!(
        polling_until(250).is_empty()
            && polling_until(260)[0] == Warning::Ranks(vec![0], RankNote::MuchPolling)
    );
}
