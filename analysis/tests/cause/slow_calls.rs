//! Calls that wait for more than their matched partners.

use rankscope_analysis::{AccountKind, Reason, Report, Verdict};
use rankscope_trace::Peer::{Any, Nobody, Rank};
use rankscope_trace::Phase::Whole;
use rankscope_trace::sketch::{Stroke, barrier, mpi, recv, send};
use rankscope_trace::{Role, Timeline};

use crate::{caused, entry, report, waited};

/// All meet at 100.
fn ranks<const N: usize>(strokes: [Vec<Stroke>; N]) -> Report {
    let add = |run: rankscope_trace::sketch::Sketch, (rank, own): (u32, Vec<Stroke>)| {
        run.rank(rank, own.into_iter().chain([barrier(100, 100)]))
    };
    report((0..).zip(strokes).fold(Timeline::sketch(), add))
}

#[test]
fn a_rooted_collective_waits_for_any_rank_that_holds_up_its_tree() {
    let bcast = |start, end| vec![mpi("MPI_Bcast", start, end).with(Role::OneToAll, Whole, Rank(0), 0)];
    let report = ranks([bcast(10, 41), bcast(10, 11), bcast(40, 41), bcast(10, 41)]);
    assert_eq!((waited(&report), caused(&report)), (vec![30, 0, 0, 30], vec![0, 0, 60, 0]));
}

#[test]
fn a_small_send_that_blocks_waits_for_its_receiver_to_come_back() {
    // The third message finds the queue full, and its own receive comes long after there is room again.
    let sender = vec![send(1, 1, 1), send(1, 2, 2), send(1, 3, 61)];
    let report = ranks([sender, vec![recv(0, 60, 60), recv(0, 80, 80), recv(0, 90, 90)]]);
    assert_eq!((waited(&report), caused(&report)), (vec![57, 0], vec![0, 57]));
}

#[test]
fn a_lock_waits_for_its_holder_and_not_for_a_rank_that_happens_to_call() {
    let on_window = |name, start, end| mpi(name, start, end).with(Role::Remote, Whole, Rank(3), 0);
    let report = ranks([
        vec![on_window("MPI_Win_lock", 10, 51), on_window("MPI_Win_unlock", 51, 51)],
        vec![on_window("MPI_Win_lock", 0, 0), on_window("MPI_Win_unlock", 50, 50)],
        vec![mpi("MPI_Win_sync", 50, 50).with(Role::Remote, Whole, Any, 0)],
        vec![],
    ]);
    assert_eq!((waited(&report), caused(&report)), (vec![40, 0, 0, 0], vec![0, 40, 0, 0]));
}

#[test]
fn a_loop_that_watches_a_window_waits_for_the_rank_that_writes_to_it() {
    let get =
        |at: i64| mpi("MPI_Get", at, at + 5).with(Role::Remote, Whole, Rank(0), 0).at_line(4).in_micros();
    let put = mpi("MPI_Put", 49_900, 49_950).with(Role::Remote, Whole, Rank(0), 0).in_micros();
    let report = ranks([(10_000..50_000).step_by(10).map(get).collect(), vec![put]]);
    assert_eq!((waited(&report), caused(&report)), (vec![39, 0], vec![0, 39]));
    let bystander = mpi("MPI_Comm_dup", 49_900, 49_950).in_micros();
    assert_eq!(caused(&ranks([(10_000..50_000).step_by(10).map(get).collect(), vec![bystander]])), [0, 0]);
}

#[test]
fn a_collective_file_call_waits_and_the_rest_of_it_is_file_time() {
    let write = |start| vec![mpi("MPI_File_write_all", start, 60).with(Role::Collective, Whole, Nobody, 0)];
    let report = ranks([write(10), write(40)]);
    assert_eq!((caused(&report), entry(&report, AccountKind::FileIo)), (vec![0, 30], 40));
}

#[test]
fn a_long_call_that_nothing_explains_is_no_transfer() {
    let calls = |long| vec![mpi("MPI_Unheard_of", 1, 1), mpi("MPI_Unheard_of", 10, long)];
    let report = ranks([calls(70), calls(10)]);
    assert_eq!(report.verdict, Verdict::CannotTell(Reason::Account(AccountKind::Unexplained)));
    assert_eq!([AccountKind::Unexplained, AccountKind::Transfer].map(|kind| entry(&report, kind)), [60, 0]);
}

#[test]
fn a_thread_that_is_parked_in_mpi_costs_nothing() {
    let rank = |rank: u32| {
        let steps = (1..10).map(|step| barrier(10 * step, 10 * step));
        steps.chain([recv(rank, 0, 99).on_thread(2), send(rank, 99, 99)]).collect()
    };
    let report = ranks([rank(0), rank(1)]);
    assert_eq!(
        (&report.verdict, entry(&report, AccountKind::Useful), waited(&report)),
        (&Verdict::Healthy, 200, vec![0, 0])
    );
}
