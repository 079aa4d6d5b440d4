//! A step that is cut into segments has the report of the whole, whoever works on them.

use std::sync::Mutex;

use anyhow::Result;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rankscope_analysis::FindingKind::Straggler;
use rankscope_analysis::{Report, analyse_with, serve};
use rankscope_trace::crew::{Crew, Helpers, Order, Split, Task};
use rankscope_trace::sketch::{Sketch, Stroke, barrier, cuda, kernel, mpi, on, recv, send};
use rankscope_trace::{Kind, Peer, Phase, Role, State, Timeline, Track};
use serde_json::Value;

use crate::program::Program;
use crate::properties::{RANKS, play, rounds};
use crate::{blamed, given, place};

/// Serves every share by itself, and keeps the most segments that it was given.
struct InTurn {
    folder: tempfile::TempDir,
    segments: Mutex<usize>,
}

impl Helpers for InTurn {
    fn count(&self) -> usize {
        3
    }

    fn spread(&self, order: Order, split: Split, take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        if let (count, "segment") = split.items {
            *self.segments.lock().unwrap() = count;
        }
        (0..split.shares).try_for_each(|share| {
            let result = Mutex::new(Vec::new());
            let deliver = &|_, bytes: &[u8]| {
                result.lock().unwrap().extend(bytes);
                Ok(())
            };
            serve(&Task { order, shares: &[share], folder: self.folder.path(), deliver })?;
            take(&result.into_inner().unwrap())
        })
    }
}

/// Checks that cuts change nothing. Returns the report, and how many segments there were.
fn judge(sketch: impl Fn() -> Sketch) -> (Report, usize) {
    let helpers = InTurn { folder: tempfile::tempdir().unwrap(), segments: Mutex::new(1) };
    let path = helpers.folder.path().join("timeline.db");
    let (whole, cut) = (sketch().build().unwrap(), sketch().finely_cut().build_at(&path).unwrap());
    assert!(whole.cuts(0).unwrap().is_empty());
    let study = |timeline: &Timeline, crew| {
        let mut spans = std::collections::BTreeMap::new();
        let report = analyse_with(timeline, None, crew, &mut |it| {
            *spans.entry(format!("{:?}", (it.kind, it.rank, it.on_gpu, it.cause))).or_insert(0) +=
                it.end - it.start;
        });
        let mut messages =
            Vec::from_iter(timeline.messages(0).unwrap().map(|it| format!("{:?}", it.unwrap())));
        messages.extend(timeline.collectives(0).unwrap().map(|it| format!("{:?}", it.unwrap())));
        messages.sort();
        let report = report.unwrap();
        (serde_json::json!([report, spans, messages, timeline.steps, timeline.pending]), report)
    };
    let ((expected, report), (local, _)) = (study(&whole, Crew::default()), study(&cut, Crew::default()));
    assert_eq!(differences(&local, &expected, String::new()), [""; 0]);
    assert_eq!(study(&cut, Crew::of(Some(&helpers), &path)).0, local);
    (report, helpers.segments.into_inner().unwrap())
}

/// Sums of doubles may differ in their last digits.
fn differences(found: &Value, expected: &Value, path: String) -> Vec<String> {
    match (found, expected) {
        (Value::Object(a), Value::Object(b)) if a.len() == b.len() => {
            a.iter().flat_map(|(key, it)| differences(it, &expected[key], format!("{path}/{key}"))).collect()
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            (0..).zip(a).flat_map(|(at, it)| differences(it, &b[at], format!("{path}/{at}"))).collect()
        }
        _ => {
            let is_near =
                found.as_f64().zip(expected.as_f64()).is_some_and(|(a, b)| (a - b).abs() <= 1e-7 * b.abs());
            Vec::from_iter(
                (!is_near && found != expected).then(|| format!("{path}: {found} and not {expected}")),
            )
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, max_shrink_iters: 32, rng_seed: RngSeed::Fixed(22), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_program_is_cut_at_each_meeting_that_no_message_spans(
        phases in vec((rounds(), any::<bool>()), 2..5),
        latency in 1..20i64,
    ) {
        let mut program = Program::new(RANKS, latency);
        for (rounds, is_spanned) in phases.iter().chain(&phases) {
            play(&mut program, rounds);
            let send = is_spanned.then(|| program.send(0, 1, 3));
            program.all_work(|_| 1);
            program.allreduce(1);
            program.all_work(|_| 1);
            send.map(|send| program.receive(1, send, 4));
        }
        let (_, segments) = judge(|| program.sketch());
        prop_assert!(segments > phases.iter().filter(|(_, is_spanned)| !is_spanned).count());
    }
}

#[test]
fn instances_and_samples_are_followed_across_cuts() {
    let mut program = Program::new(4, 1);
    for step in 0..40 {
        for rank in 0..4 {
            let start = program.now[rank];
            let extra = if rank == 2 { 2 * step } else { (step * 7 + rank as i64) % 5 };
            program.spend(rank, State::Running, &["main", "solve"], 30 + extra);
            program.range(rank, "solve", start);
        }
        program.halo(10);
        program.all_work(|rank| 2 + rank as i64);
        program.allreduce(1);
    }
    (0..4).for_each(|rank| program.range(rank, "main", 0));
    let (report, segments) = judge(|| program.sketch());
    assert_eq!((&report.findings[0].ranks[..], segments), (&[2][..], 40));
}

#[test]
fn a_pipeline_is_priced_by_its_longest_stage_over_all_segments() {
    let mut program = Program::new(4, 1);
    for step in 0..12 {
        for rank in 0..4 {
            (rank > 0).then(|| program.message(rank - 1, rank, 10));
            program.work(rank, 50 + 3 * i64::from(rank == step % 4));
        }
        program.all_work(|_| 1);
        program.allreduce(1);
    }
    let (report, segments) = judge(|| program.sketch());
    assert!(segments > 8 && report.findings.len() == 1, "{segments} {:?}", blamed(&report));
    assert!(
        report.findings[0].saving_ns > report.window_ns.unwrap() / 2 && report.findings[0].kind != Straggler
    );
}

/// Twenty steps of 100, in each of which the host launches all its work and then does `meanwhile`.
fn training(meanwhile: impl Fn(i64) -> Vec<Stroke>) -> Sketch {
    let reduce = |start, end| {
        kernel("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 2, start, end).with(
            Role::AllToAll,
            Phase::Whole,
            Peer::Nobody,
            0,
        )
    };
    (0..3).fold(Timeline::sketch(), |run, rank| {
        let mut strokes =
            Vec::from([cuda("cudaLaunchKernel", 0, 0), reduce(0, 0)].map(|it| it.correlated(1)));
        for at in (0..2000).step_by(100) {
            let done = at + if rank == 1 { 70 } else { 30 };
            let work = [
                kernel("forward", 1, at + 2, at + 10),
                reduce(at + 10, at + 15),
                kernel("backward", 1, at + 10, done),
                reduce(done, at + 80),
                kernel("optimise", 1, at + 80, at + 95),
            ];
            for (nth, work) in (1..).zip(work) {
                let launch = cuda("cudaLaunchKernel", at + nth, at + nth);
                strokes.extend([launch, work].map(|it| it.correlated((at + nth + 1) as u64)));
            }
            strokes.push(on(Track::on_thread(Kind::Range, 1), "step", at, at + 100));
            strokes.extend(meanwhile(at));
        }
        run.rank(rank, strokes).change(|process| process.mpi_library = None)
    })
}

#[test]
fn a_training_job_is_cut_where_its_hosts_wait_for_the_last_reduction() {
    let (report, segments) = judge(|| training(|at| vec![cuda("cudaDeviceSynchronize", at + 7, at + 95)]));
    assert_eq!((blamed(&report)[0].clone(), place(&report)), ((Straggler, vec![1]), given("backward")));
    assert!(segments > 15, "{segments}");
    // A host that works on is not held up by its GPU's collective.
    assert_eq!(judge(|| training(|at| vec![cuda("cudaDeviceSynchronize", at + 90, at + 95)])).1, 1);
}

/// Two ranks meet from 100 to 110, 200 to 210 and so on up to 510, and `more` is added to each.
fn meetings(more: impl Fn(u32) -> Vec<Stroke>) -> Sketch {
    (0..2).fold(Timeline::sketch(), |run, rank| {
        let barriers = (1..=5).map(|nth| barrier(100 * nth - 20 * i64::from(rank), 100 * nth + 10));
        run.rank(rank, barriers.chain([mpi("MPI_Cancel", 520, 530)]).chain(more(rank)))
    })
}

#[test]
fn a_collective_that_waits_for_a_ranks_next_call_is_no_cut() {
    let rank = |leave: i64| {
        [
            barrier(leave / 4, 100),
            barrier(150 + leave / 10, leave),
            mpi("MPI_Cancel", 279.max(leave), 281),
            barrier(283 + leave / 40, 300),
        ]
    };
    assert_eq!(judge(|| Timeline::sketch().rank(0, rank(280)).rank(1, rank(200))).1, 2);
}

#[test]
fn nothing_that_is_under_way_is_cut_through() {
    let request = |name, phase, at| mpi(name, at, at + 1).with(Role::Receive, phase, Peer::Rank(0), 7);
    let queued = [cuda("cudaLaunchKernel", 198, 199), kernel("late", 1, 212, 250)].map(|it| it.correlated(1));
    let launched =
        [cuda("cudaLaunchKernel", 140, 141), kernel("long", 1, 150, 350)].map(|it| it.correlated(1));
    let cases: [(&str, [Vec<Stroke>; 2], usize); 9] = [
        ("nothing", [vec![], vec![]], 5),
        ("a message", [vec![send(1, 150, 151)], vec![recv(0, 350, 351)]], 3),
        (
            "messages both ways",
            [vec![send(1, 150, 151), recv(1, 350, 351)], vec![send(0, 150, 151), recv(0, 350, 351)]],
            3,
        ),
        (
            "a request",
            [
                vec![send(1, 340, 341)],
                vec![request("MPI_Irecv", Phase::Post, 150), request("MPI_Wait", Phase::Complete, 350)],
            ],
            3,
        ),
        ("a kernel that has not started", [queued.into(), vec![]], 4),
        ("a kernel", [launched.into(), vec![]], 3),
        ("a kernel that may have waited for anything", [vec![kernel("long", 1, 150, 160)], vec![]], 0),
        ("another thread's call", [vec![mpi("MPI_Cancel", 202, 203).on_thread(2)], vec![]], 4),
        ("the end of a range", [vec![on(Track::on_thread(Kind::Range, 1), "io", 120, 205)], vec![]], 4),
    ];
    for (what, more, cuts) in cases {
        let sketch = || meetings(|rank| more[rank as usize].clone());
        assert_eq!(judge(sketch).1, cuts + 1, "{what}");
    }
    assert_eq!(judge(|| meetings(|_| vec![]).losing(9, 350, 360)).1, 4, "no cut comes after a gap");
}
