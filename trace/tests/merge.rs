//! Matching and alignment on runs that are small enough to work out by hand.

use rankscope_trace::Peer::{Any, Nobody, Rank};
use rankscope_trace::Phase::{Complete, Post};
use rankscope_trace::sketch::{MS, Sketch, Stroke, barrier, mpi, recv, send};
use rankscope_trace::timeline::ClockMethod;
use rankscope_trace::{Peer, Role, Timeline};

/// Sender, start of the send and end of the receive.
fn messages(sketch: Sketch) -> Vec<(u32, i64, i64)> {
    let timeline = sketch.build().unwrap();
    let mut all: Vec<_> = timeline
        .messages(0)
        .unwrap()
        .map(Result::unwrap)
        .map(|it| (it.sender, it.sent.0 / MS, it.received.0 / MS))
        .collect();
    all.sort_unstable();
    all
}

fn irecv(from: Peer, request: u64, at: i64) -> Stroke {
    mpi("MPI_Irecv", at, at + 1).with(Role::Receive, Post, from, request)
}

fn wait(from: Peer, request: u64, start: i64, end: i64) -> Stroke {
    mpi("MPI_Wait", start, end).with(Role::Receive, Complete, from, request)
}

#[test]
fn receives_match_in_the_order_posted_and_not_the_order_waited_for() {
    let run = Timeline::sketch().rank(0, [send(1, 10, 11), send(1, 20, 21)]).rank(
        1,
        [irecv(Rank(0), 1, 1), irecv(Rank(0), 2, 3), wait(Rank(0), 2, 5, 22), wait(Rank(0), 1, 30, 31)],
    );
    assert_eq!(messages(run), [(0, 10, 31), (0, 20, 22)]);
}

#[test]
fn an_open_wildcard_goes_first_only_if_it_took_from_the_same_sender() {
    let with_wildcard_from = |sender| {
        let second = if sender == 0 { vec![send(2, 20, 21)] } else { vec![] };
        Timeline::sketch()
            .rank(0, [send(2, 10, 11)].into_iter().chain(second))
            .rank(1, (sender == 1).then(|| send(2, 5, 6)))
            .rank(2, [irecv(Any, 1, 1), recv(0, 3, 22), wait(Rank(sender), 1, 30, 31)])
    };
    assert_eq!(messages(with_wildcard_from(0)), [(0, 10, 31), (0, 20, 22)]);
    assert_eq!(messages(with_wildcard_from(1)), [(0, 10, 22), (1, 5, 31)]);
}

#[test]
fn a_cancelled_receive_takes_nothing() {
    let run = Timeline::sketch()
        .rank(0, [send(1, 10, 11)])
        .rank(1, [irecv(Rank(0), 1, 1), recv(0, 3, 12), wait(Nobody, 1, 20, 21)]);
    assert_eq!(messages(run), [(0, 10, 12)]);
}

#[test]
fn receives_that_two_threads_make_at_once_go_by_who_finished() {
    let run = Timeline::sketch()
        .rank(0, [send(1, 10, 11), send(1, 20, 21)])
        .rank(1, [recv(0, 1, 22), recv(0, 2, 12).on_thread(2)]);
    assert_eq!(messages(run), [(0, 10, 12), (0, 20, 22)]);
}

#[test]
fn so_do_those_that_two_threads_post_in_the_same_nanosecond() {
    for ends in [[22, 12], [12, 22]] {
        let of_thread = |(thread, end): (u32, i64)| {
            let post = mpi("MPI_Irecv", 1, 2).with(Role::Receive, Post, Rank(0), thread.into());
            [post, wait(Rank(0), thread.into(), 3, end)].map(|it| it.on_thread(thread))
        };
        let receives = (2..).zip(ends).flat_map(of_thread);
        let run = Timeline::sketch().rank(0, [send(1, 10, 11), send(1, 20, 21)]).rank(1, receives);
        assert_eq!(messages(run), [(0, 10, 12), (0, 20, 22)]);
    }
}

#[test]
fn receives_that_one_call_posts_keep_their_order() {
    let posts = (1..=2)
        .fold(mpi("MPI_Startall", 1, 2), |call, request| call.with(Role::Receive, Post, Rank(0), request));
    let run = Timeline::sketch()
        .rank(0, [send(1, 10, 11), send(1, 20, 21)])
        .rank(1, [posts, wait(Rank(0), 2, 3, 22), wait(Rank(0), 1, 23, 24)]);
    assert_eq!(messages(run), [(0, 10, 24), (0, 20, 22)]);
}

#[test]
fn after_lost_events_nothing_is_paired_by_guesswork() {
    // The receive of the second message is lost, so the third would be taken for it.
    let run = Timeline::sketch()
        .rank(0, [send(1, 10, 11), send(1, 20, 21), send(1, 30, 31)])
        .rank(1, [recv(0, 1, 12), recv(0, 25, 32)])
        .losing(1, 15, 22);
    assert_eq!(messages(run), [(0, 10, 12)]);
}

#[test]
fn barriers_alone_correct_a_wall_clock_that_is_50_ms_off() {
    // Each rank is last once, and all leave within a millisecond of the last entry.
    let timeline = Timeline::sketch()
        .rank(0, [barrier(10, 101), barrier(200, 201)])
        .rank(1, [barrier(100, 101), barrier(110, 201)])
        .on_node("n1", 7_000_000, 50)
        .build()
        .unwrap();
    let node = &timeline.nodes[1];
    assert_eq!((node.method, timeline.steps[0].causality_violations), (ClockMethod::Causality, 0));
    let bound = node.bound_ns.unwrap();
    assert!((node.offset_ns - 7_000_000 * MS).abs() <= bound && (MS..2 * MS).contains(&bound), "{node:?}");
}

#[test]
fn messages_that_no_clock_can_explain_are_counted_and_owned_up_to() {
    // Rank 1 answers 10 ms after the question arrives, and rank 0 has the answer 1 ms after asking.
    let timeline = Timeline::sketch()
        .rank(0, [send(1, 10, 10), recv(1, 10, 11)])
        .rank(1, [recv(0, 1, 12), send(0, 22, 23)])
        .on_node("n1", 0, 0)
        .build()
        .unwrap();
    assert_eq!((timeline.steps[0].causality_violations, timeline.nodes[1].bound_ns), (1, None));
    assert!(timeline.job.warnings[0].contains("contradict any steady clock"));
}

#[test]
fn a_receive_that_another_thread_posts_meanwhile_does_not_overtake_one_that_finished_first() {
    let slow_post = mpi("MPI_Irecv", 1, 9).with(Role::Receive, Post, Rank(0), 2).on_thread(2);
    let receives = [
        mpi("MPI_Irecv", 0, 2).with(Role::Receive, Post, Rank(0), 1).on_thread(3),
        slow_post,
        recv(0, 3, 25),
        wait(Rank(0), 2, 10, 35).on_thread(2),
        wait(Rank(0), 1, 40, 41).on_thread(3),
    ];
    let run = Timeline::sketch().rank(0, [10, 20, 30].map(|at| send(1, at, at))).rank(1, receives);
    assert_eq!(messages(run), [(0, 10, 41), (0, 20, 25), (0, 30, 35)]);
}
