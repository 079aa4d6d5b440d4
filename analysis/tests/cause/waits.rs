//! Each wait state, and how its cost finds its way to the cause.

use rankscope_analysis::{ActivityKind, Location, Report, WaitKind};
use rankscope_trace::Peer::{Any, Nobody, Rank};
use rankscope_trace::Phase::{Complete, Post, Whole};
use rankscope_trace::sketch::{MS, Sketch, Stroke, barrier, mpi, on, recv, sampled, send};
use rankscope_trace::{Kind, Role, State, Timeline, Track};

use crate::program::Program;
use crate::{caused, report, waited};

/// Late senders, late receivers, collectives, and what is unexplained.
fn kinds(report: &Report) -> [i64; 4] {
    let it = &report.waits;
    [it.late_sender_ns, it.late_receiver_ns, it.collective_ns, it.unexplained_ns].map(|ns| ns.unwrap() / MS)
}

/// Every rank goes on to enter `MPI_Finalize` at 100.
fn ranks<const N: usize>(strokes: [Vec<Stroke>; N]) -> Report {
    let end = || on(Track::on_thread(Kind::Range, 1), "end", 100, 100);
    report(
        (0..)
            .zip(strokes)
            .fold(Timeline::sketch(), |run, (rank, it)| run.rank(rank, it.into_iter().chain([end()]))),
    )
}

#[test]
fn a_late_sender_and_a_late_receiver() {
    let sender = ranks([vec![send(1, 30, 31)], vec![recv(0, 10, 35).at_line(7)]]);
    assert_eq!((kinds(&sender), waited(&sender), caused(&sender)), ([20, 0, 0, 0], vec![0, 20], vec![20, 0]));
    let site = &sender.waits.sites[0];
    assert_eq!(
        (site.kind, &site.call[..], site.site.clone()),
        (WaitKind::LateSender, "MPI_Recv", Some(Location::Line("app.c:7".into())))
    );

    let receiver = ranks([vec![send(1, 10, 45)], vec![recv(0, 40, 45)]]);
    assert_eq!((kinds(&receiver), caused(&receiver)), ([0, 30, 0, 0], vec![0, 30]));
    let eager = ranks([vec![send(1, 10, 12)], vec![recv(0, 40, 45)]]);
    assert_eq!(kinds(&eager), [0; 4]);
}

#[test]
fn a_non_blocking_call_waits_in_its_wait_and_for_its_partners_post() {
    let post = |name, role, peer, at| mpi(name, at, at + 1).with(role, Post, peer, 1);
    let wait = |role, peer, start, end| mpi("MPI_Wait", start, end).with(role, Complete, Rank(peer), 1);
    let sender = ranks([
        vec![post("MPI_Isend", Role::Send, Rank(1), 30), wait(Role::Send, 1, 60, 61)],
        vec![post("MPI_Irecv", Role::Receive, Any, 5), wait(Role::Receive, 0, 22, 31)],
    ]);
    assert_eq!(kinds(&sender), [8, 0, 0, 0]);
    let receiver = ranks([
        vec![post("MPI_Isend", Role::Send, Rank(1), 5), wait(Role::Send, 1, 10, 50)],
        vec![post("MPI_Irecv", Role::Receive, Rank(0), 40), wait(Role::Receive, 0, 70, 71)],
    ]);
    assert_eq!(kinds(&receiver), [0, 30, 0, 0]);
    let ibarrier = |at, from, to| {
        vec![
            post("MPI_Ibarrier", Role::AllToAll, Nobody, at),
            mpi("MPI_Wait", from, to).with(Role::AllToAll, Complete, Nobody, 1),
        ]
    };
    assert_eq!(waited(&ranks([ibarrier(5, 20, 51), ibarrier(50, 80, 81)])), [30, 0]);
}

#[test]
fn a_waitall_is_charged_once_to_its_latest_partner() {
    let post = |peer| mpi("MPI_Irecv", 1, 1).with(Role::Receive, Post, Rank(peer), peer.into());
    let all = mpi("MPI_Waitall", 10, 52).with(Role::Receive, Complete, Rank(1), 1).with(
        Role::Receive,
        Complete,
        Rank(2),
        2,
    );
    let report = ranks([vec![post(1), post(2), all], vec![send(0, 50, 51)], vec![send(0, 30, 31)]]);
    assert_eq!((waited(&report), caused(&report)), (vec![40, 0, 0], vec![0, 40, 0]));
    let matrix = report.communication.unwrap();
    let flows: Vec<_> = matrix
        .matrix
        .iter()
        .map(|it| (it.sender, it.receiver, it.count, it.bytes, it.wait_ns / MS))
        .collect();
    assert_eq!(flows, [(1, 0, 1, 8, 40), (2, 0, 1, 8, 0)]);
    assert_eq!((matrix.sizes[0].up_to_bytes, matrix.sizes[0].count, matrix.sizes.len()), (8, 2, 1));
}

#[test]
fn a_probe_counts_as_a_receive() {
    let probe = mpi("MPI_Probe", 10, 31).with(Role::Probe, Whole, Rank(0), 0);
    let report = ranks([vec![send(1, 30, 31)], vec![probe, recv(0, 40, 41)]]);
    assert_eq!((kinds(&report), &report.waits.sites[0].call[..]), ([20, 0, 0, 0], "MPI_Probe"));
    let matched = vec![
        mpi("MPI_Mprobe", 10, 31).with(Role::Receive, Post, Rank(0), 1),
        mpi("MPI_Mrecv", 40, 41).with(Role::Receive, Complete, Rank(0), 1),
    ];
    assert_eq!(kinds(&ranks([vec![send(1, 30, 31)], matched])), [20, 0, 0, 0]);
}

#[test]
fn polls_are_waiting_unless_there_is_work_between_them() {
    let with = |polls: Vec<Stroke>| {
        let post = mpi("MPI_Irecv", 1, 1).with(Role::Receive, Post, Rank(0), 1);
        let hit = mpi("MPI_Test", 50, 51).at_line(9).with(Role::Receive, Complete, Rank(0), 1);
        let report = ranks([vec![send(1, 49, 50)], [post].into_iter().chain(polls).chain([hit]).collect()]);
        (waited(&report)[1], report.ranks[1].useful_ns.unwrap() / MS)
    };
    let miss = |start, end| mpi("MPI_Test", start, end).at_line(9);
    assert_eq!(with(vec![miss(10, 50).folding(9000)]), (39, 59));
    let slowly = (0..4000).map(|poll| miss(10_000 + 10 * poll, 10_004 + 10 * poll).in_micros());
    assert_eq!(with(slowly.collect()), (39, 59));
    // Taking a sample makes a gap of its own.
    let sample = sampled(State::Running, &["main"], 20, 21);
    let around =
        [miss(10_000, 20_480).folding(2000).in_micros(), miss(20_520, 50_000).folding(3000).in_micros()];
    assert_eq!(with(around.into_iter().chain([sample]).collect()), (39, 59));
    // The loop loses its core for a while.
    assert_eq!(with(vec![miss(10, 20).folding(2000), miss(30, 45).folding(3000)]), (39, 59));
    let between = |state| {
        vec![miss(10, 10), sampled(state, &["main"], 10, 30), miss(30, 30), sampled(state, &["main"], 30, 50)]
    };
    assert_eq!((with(between(State::Asleep)), with(between(State::Running))), ((39, 59), (0, 99)));
}

#[test]
fn each_collective_waits_for_whom_it_must() {
    let with = |name: &str, role, root, spans: [(i64, i64); 3]| {
        waited(&ranks(spans.map(|(start, end)| vec![mpi(name, start, end).with(role, Whole, root, 0)])))
    };
    assert_eq!(with("MPI_Allreduce", Role::AllToAll, Nobody, [(10, 52), (20, 52), (50, 52)]), [40, 30, 0]);
    assert_eq!(with("MPI_Bcast", Role::OneToAll, Rank(1), [(10, 22), (20, 21), (50, 51)]), [10, 0, 0]);
    assert_eq!(with("MPI_Reduce", Role::AllToOne, Rank(1), [(10, 11), (20, 52), (50, 51)]), [0, 30, 0]);
    assert_eq!(with("MPI_Gatherv", Role::Collective, Rank(1), [(10, 25), (20, 52), (50, 51)]), [10, 30, 0]);
    assert_eq!(with("MPI_Comm_split", Role::Collective, Nobody, [(10, 52), (20, 52), (50, 52)]), [40, 30, 0]);
    // The first has nothing to exchange with the last.
    assert_eq!(with("MPI_Alltoallv", Role::Collective, Nobody, [(10, 22), (20, 52), (50, 52)]), [10, 30, 0]);
}

#[test]
fn a_sub_communicator_waits_only_for_its_own_members_and_finalize_is_a_barrier() {
    let half = |members: &[u32], start, end| [barrier(start, end).among(members)];
    let run = Timeline::sketch().rank(0, half(&[0, 2], 10, 30)).rank(1, half(&[1, 3], 10, 70));
    let report = report(run.rank(2, half(&[0, 2], 30, 30)).rank(3, half(&[1, 3], 70, 70)));
    assert_eq!(waited(&report), [20 + 40, 60, 40, 0]);
}

#[test]
fn a_wait_is_charged_to_the_first_late_rank_in_a_chain() {
    let mut program = Program::new(3, 0);
    program.all_work(|rank| if rank == 0 { 30 } else { 10 });
    program.message(0, 1, 1);
    program.message(1, 2, 1);
    let report = report(program.sketch());
    assert_eq!((waited(&report), caused(&report)), (vec![0, 20, 20], vec![40, 0, 0]));
}

#[test]
fn a_wait_is_split_between_its_partners_own_excess_and_its_partners_waiting() {
    // Rank 1 waits 30 and then does 10 more than rank 2, which so waits 40: a quarter is rank 1's.
    let report =
        ranks([vec![send(1, 40, 40)], vec![recv(0, 10, 40), send(2, 50, 50)], vec![recv(1, 10, 50)]]);
    assert_eq!(caused(&report), [60, 10, 0]);
    let path: Vec<i64> = report.ranks.iter().map(|rank| rank.critical_path_ns.unwrap() / MS).collect();
    assert_eq!(path.iter().sum::<i64>(), 100);
}

#[test]
fn a_file_call_can_be_the_cause_and_is_on_the_critical_path() {
    let write = |end| mpi("MPI_File_write", 10, end);
    let report = report(
        Timeline::sketch().rank(0, [write(90), barrier(90, 100)]).rank(1, [write(20), barrier(20, 100)]),
    );
    let (cause, longest) = (&report.causes[0], &report.critical_path.as_ref().unwrap().activities[0]);
    assert_eq!(
        (cause.kind, cause.name.given().unwrap(), cause.caused_ns, &cause.ranks[..]),
        (ActivityKind::File, "MPI_File_write", 70 * MS, &[0][..])
    );
    assert_eq!(
        (longest.name.given().unwrap(), longest.share, longest.imbalance_ns),
        ("MPI_File_write", 0.8, 35 * MS)
    );
    assert_eq!(crate::place(&report), crate::given("MPI_File_write"));
}

#[test]
fn threads_that_wait_at_once_count_once() {
    let report = ranks([
        vec![recv(1, 10, 50), recv(2, 20, 70).on_thread(2)],
        vec![send(0, 50, 50)],
        vec![send(0, 70, 70)],
    ]);
    assert_eq!((waited(&report), caused(&report)), (vec![60, 0, 0], vec![0, 40, 20]));
}

#[test]
fn waiting_for_a_rank_with_no_data_is_unexplained_and_so_is_what_follows_from_it() {
    let run = Timeline::sketch().rank(0, [recv(1, 10, 40), send(2, 40, 40)]).rank(2, [recv(0, 10, 40)]);
    let report = report(run);
    assert_eq!((kinds(&report), caused(&report)), ([60, 0, 0, 60], vec![0, 0]));
    assert_eq!((report.efficiency.transfer, report.findings.len()), (None, 0));

    // Rank 2 comes 20 after rank 0, and then both are there for another 30.
    let report = crate::report(Timeline::sketch().rank(0, [barrier(10, 60)]).rank(2, [barrier(30, 60)]));
    assert_eq!((kinds(&report), caused(&report)), ([0, 0, 80, 60], vec![0, 20]));
}

#[test]
fn after_a_loss_the_earlier_waits_keep_their_causes() {
    let run = Timeline::sketch()
        .rank(0, [barrier(10, 30), barrier(70, 100)])
        .rank(1, [barrier(30, 30), barrier(90, 100)]);
    let report = report(run.losing(5, 40, 50));
    assert_eq!((kinds(&report), caused(&report)), ([0, 0, 60, 40], vec![0, 20]));
}

#[test]
fn the_instant_network_separates_serialisation_from_transfer() {
    // The ranks take turns, so each is useful for 40 of the 80 that are left without transfers.
    let mut program = Program::new(2, 10);
    for (from, to) in [(0, 1), (1, 0)] {
        program.work(from, 40);
        program.message(from, to, 1);
    }
    let efficiency = report(program.sketch()).efficiency;
    assert_eq!(
        [efficiency.load_balance, efficiency.serialisation, efficiency.transfer],
        [1.0, 0.5, 0.8].map(Some)
    );
}

#[test]
fn a_run_longer_than_the_memory_for_it_gives_the_same_answer() {
    let mut program = Program::new(3, 1);
    for _ in 0..50_000 {
        program.all_work(|rank| if rank == 1 { 5 } else { 2 });
        program.message(1, 2, 1);
        program.allreduce(3);
    }
    let report = report(program.sketch());
    // Rank 2 waits 3 for the message, and its transfer makes it 1 later for rank 1 and 4 for rank 0.
    assert_eq!(waited(&report), [4, 1, 3].map(|ms| ms * 50_000));
    assert_eq!(caused(&report).iter().sum::<i64>(), 8 * 50_000);
    let (shared, removed) = crate::savings(&report);
    assert_eq!((shared / 100, removed / 100, &report.findings[0].ranks[..]), (2 * 500, 3 * 500, &[1][..]));
}

#[test]
fn a_message_of_any_size_may_wait_for_its_partner_to_come_back_to_mpi() {
    let with = |bytes| {
        let rank = |peer, back| {
            let post =
                |name, role, request| mpi(name, 1, 1).with(role, Post, Rank(peer), request).moving(bytes);
            let all = mpi("MPI_Waitall", back, 52).with(Role::Receive, Complete, Rank(peer), 1).with(
                Role::Send,
                Complete,
                Rank(peer),
                2,
            );
            vec![post("MPI_Irecv", Role::Receive, 1), post("MPI_Isend", Role::Send, 2), all.moving(bytes)]
        };
        let report = ranks([rank(1, 20), rank(0, 50)]);
        (kinds(&report), caused(&report))
    };
    for bytes in [8, 65536] {
        assert_eq!(with(bytes), ([30, 0, 0, 0], vec![0, 30]));
    }
}

#[test]
fn a_loop_may_poll_at_two_sites_but_one_look_before_a_sleep_is_no_loop() {
    let with = |lines: [u32; 4]| {
        let post = mpi("MPI_Irecv", 1, 1).with(Role::Receive, Post, Rank(0), 1);
        let polls =
            [10, 20, 30, 40].into_iter().zip(lines).map(|(at, line)| mpi("MPI_Test", at, at).at_line(line));
        let hit = mpi("MPI_Test", 50, 51).at_line(lines[2]).with(Role::Receive, Complete, Rank(0), 1);
        let strokes = [post].into_iter().chain(polls).chain([hit, sampled(State::Asleep, &["main"], 10, 50)]);
        waited(&ranks([vec![send(1, 49, 50)], strokes.collect()]))[1]
    };
    assert_eq!([with([8, 9, 8, 9]), with([8, 9, 9, 9])], [39, 29]);
}

/// The root of a broadcast goes on at once, and its call is only matched when the others have come.
#[test]
fn a_wide_job_is_read_about_a_thousand_events_ahead() {
    let unmeasured_ms = |calls_ahead: i64| {
        let rank = |sketch: Sketch, rank| {
            let calls = (0..calls_ahead + 300).map(|nth| mpi("MPI_Comm_rank", 10 * nth + 5, 10 * nth + 6));
            let start = if rank == 0 { 11 } else { 10 * calls_ahead + 1 };
            let part = mpi("MPI_Bcast", start, start + 1).with(Role::OneToAll, Whole, Rank(0), 0);
            let mut strokes = Vec::from_iter(calls);
            strokes.insert(start as usize / 10, part);
            sketch.rank(rank, strokes)
        };
        report((0..200).fold(Timeline::sketch(), rank)).ranks[0].unmeasured_ns.unwrap() / MS
    };
    assert_eq!([1000, 1400].map(unmeasured_ms), [0, 1]);
}
