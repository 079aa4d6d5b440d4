//! A job hangs only where those that a rank waits for get nowhere.

use rankscope_analysis::{
    AccountKind, ActivityKind, FindingKind, SpanKind, analyse, analyse_with, standstill,
};
use rankscope_trace::sketch::{MS, Sketch, Stroke, barrier, kernel, mpi, on, recv, running, sampled, send};
use rankscope_trace::{Ending, Kind, NodeTime, Peer, Phase, Role, State, Timeline, Total, Track};

/// When every rank is killed.
const END: i64 = 8000;

fn killed<const N: usize>(ranks: [Vec<Stroke>; N]) -> Sketch {
    let alive = on(Track::on_thread(Kind::Range, 1), "main", 0, END);
    (0..).zip(ranks).fold(Timeline::sketch(), |run, (rank, strokes)| {
        let strokes = strokes.into_iter().chain([alive.clone()]);
        run.rank(rank, strokes).change(|process| process.ending = Ending::Killed)
    })
}

/// The ranks and the length of the report's hang, and whether a timeout of 2 s cancels the job.
fn hang(run: Sketch) -> (Option<(Vec<u32>, i64)>, bool) {
    let timeline = run.build().unwrap();
    let hang = analyse(&timeline, None).unwrap().findings.into_iter().find(|it| it.kind == FindingKind::Hang);
    (hang.map(|it| (it.ranks, it.saving_ns / MS)), standstill(&timeline, 2000 * MS).unwrap().is_some())
}

fn stuck(call: Stroke) -> Vec<Stroke> {
    vec![call.unfinished()]
}

fn from_any(start: i64) -> Stroke {
    mpi("MPI_Recv", start, END).with(Role::Receive, Phase::Whole, Peer::Any, 0)
}

/// Ranks `a` and `b` meet every `period` until some time. `b` works for all of it, and `a` for a quarter.
fn pair([a, b]: [u32; 2], period: i64, until: i64) -> [Vec<Stroke>; 2] {
    [period / 4, period].map(|work| {
        let meeting = |start: i64| barrier(start + work, start + period).among(&[a, b]);
        (0..until / period).map(|turn| meeting(turn * period)).collect()
    })
}

#[test]
fn all_waiting_in_a_hang_is_laid_on_the_rank_at_the_end_of_its_chain() {
    let run = killed([stuck(recv(1, 1000, END)), stuck(recv(2, 2000, END)), vec![mpi("MPI_Wtime", 10, 11)]]);
    let report = analyse(&run.build().unwrap(), None).unwrap();
    let (cause, waited_ns) = (&report.causes[0], (7000 + 6000) * MS);
    assert_eq!((cause.kind, &cause.ranks[..], cause.caused_ns), (ActivityKind::Hang, &[2][..], waited_ns));
    assert_eq!(Vec::from_iter(report.ranks.iter().map(|it| it.caused_ns)), [0, 0, waited_ns].map(Some));
    assert_eq!(
        [AccountKind::Waiting, AccountKind::Unexplained].map(|it| report.account[it]),
        [waited_ns as f64, 0.0]
    );
    assert!(report.critical_path.is_none() && report.waits.unexplained_ns == Some(0));
}

#[test]
fn a_collector_waits_for_ranks_that_work_and_their_straggler_is_named() {
    for (nth, wait) in
        (1..).zip([recv(1, 0, END), from_any(0), barrier(0, END), mpi("MPI_Win_fence", 0, END)])
    {
        let [quick, slow] = pair([1, 2], 40, END);
        let timeline = killed([stuck(wait), quick, slow]).build().unwrap();
        let findings = analyse(&timeline, None).unwrap().findings;
        assert!(findings.len() == 1 && findings[0].kind != FindingKind::Hang, "wait {nth}: {findings:?}");
        assert_eq!(findings[0].ranks, [2]);
        assert!(standstill(&timeline, 2000 * MS).unwrap().is_none());
    }
}

#[test]
fn progress_counts_through_other_waiters_and_a_hang_from_when_it_stopped() {
    let until = |ms| {
        let [quick, slow] = pair([2, 3], 40, ms);
        hang(killed([stuck(recv(1, 0, END)), stuck(recv(2, 0, END)), quick, slow]))
    };
    assert_eq!((until(END), until(7000)), ((None, false), (None, false)));
    assert_eq!(until(5000), (Some((vec![2], 3000)), true));
}

#[test]
fn a_pause_like_earlier_ones_is_no_hang() {
    let steps = |period: i64| (1..=2).map(|turn| send(2, turn * period - 200, turn * period - 200)).collect();
    let run = |period| hang(killed([stuck(recv(1, 0, END)), steps(period), vec![]]));
    assert_eq!(run(2900), (None, false));
    assert_eq!(run(1000), (Some((vec![1], 6200)), true));
}

#[test]
fn work_on_a_gpu_is_progress() {
    let kernels =
        |until: i64| (0..until / 100).map(|nth| kernel("step", 1, nth * 100, nth * 100 + 99)).collect();
    assert_eq!(hang(killed([stuck(barrier(0, END)), kernels(END)])), (None, false));
    assert_eq!(hang(killed([stuck(barrier(0, END)), kernels(1000)])), (Some((vec![1], 7001)), true));
}

#[test]
fn beside_ranks_that_work_only_a_deadlock_is_cancelled() {
    let beside = |second: Vec<Stroke>| {
        let [quick, slow] = pair([2, 3], 40, END);
        hang(killed([stuck(recv(1, 0, END)), second, quick, slow]))
    };
    assert_eq!(beside(stuck(recv(0, 0, END))), (Some((vec![0, 1], END)), true));
    assert_eq!(beside(vec![]), (Some((vec![1], END)), false));
}

#[test]
fn threads_that_listen_wait_only_once_the_others_have_stopped() {
    let run = |function: &str| {
        let rank = || vec![from_any(0).on_thread(2).unfinished(), running(&[function, "main"], 0, END)];
        let with_pid = |process: &mut rankscope_trace::ProcessInfo| {
            (process.pid, process.ending) = (1, Ending::Killed);
        };
        hang(Timeline::sketch().rank(0, rank()).change(with_pid).rank(1, rank()).change(with_pid))
    };
    assert_eq!(run("solve"), (None, false));
    assert_eq!(run("pthread_join"), (Some((vec![0, 1], END)), true));
}

#[test]
fn polls_are_cancelled_only_where_samples_show_no_work_between_them() {
    let run = |period: usize, between: Option<Stroke>| {
        let polls = (0..=END).step_by(period).map(|at| mpi("MPI_Iprobe", at, at)).chain(between).collect();
        hang(killed([stuck(from_any(0)), polls]).change(|process| process.pid = 1))
    };
    for period in [10, 700] {
        assert_eq!(run(period, Some(running(&["solve", "main"], 0, END))), (None, false));
        assert!(!run(period, None).1);
    }
    assert_eq!(
        run(10, Some(sampled(State::Asleep, &["usleep", "main"], 0, END))),
        (Some((vec![1], END)), true)
    );
}

#[test]
fn a_deadlock_is_a_hang_though_an_earlier_call_took_longer() {
    let [first, second] = [0, 1].map(|rank| recv(1 - rank, 5000, END).unfinished());
    let run =
        killed([vec![mpi("MPI_Init", 0, 0), barrier(0, 5000), first], vec![barrier(4999, 5000), second]]);
    assert_eq!(hang(run), (Some((vec![0, 1], 3000)), true));
}

#[test]
fn the_time_past_the_size_budget_is_neither_a_hang_nor_shut_down() {
    let spent = |process: &mut rankscope_trace::ProcessInfo| {
        process.detail_end = Some(NodeTime(process.wall.raw.0 + 1000 * MS))
    };
    assert_eq!(hang(killed([stuck(recv(1, 0, END)), vec![]]).change(spent)), (None, false));

    let finalize = Total { kind: Kind::Mpi, name: "MPI_Finalize".into(), count: 1, time_ns: 50 * MS as u64 };
    let run = killed([vec![]]).change(spent).change(|process| process.late_totals.push(finalize));
    let report = analyse(&run.build().unwrap(), None).unwrap();
    assert_eq!(
        [report.window_ns, report.not_recorded_ns, report.shutdown_ns],
        [1000, END - 1050, 50].map(|ms| Some(ms * MS))
    );
}

#[test]
fn ranks_wait_for_one_that_died_until_their_own_end() {
    let run = killed([stuck(barrier(1000, END)), stuck(barrier(3000, END))]);
    let run = run.rank(2, [mpi("MPI_Wtime", 0, 2000)]).change(|process| process.ending = Ending::Killed);
    let mut waited = [0; 3];
    analyse_with(&run.build().unwrap(), None, Default::default(), &mut |span| {
        if span.kind != SpanKind::CriticalPath {
            waited[span.rank as usize] += (span.end - span.start) / MS;
        }
    })
    .unwrap();
    assert_eq!(waited, [END - 1000, END - 3000, 0]);
}
