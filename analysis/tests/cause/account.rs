//! The account, and the verdict that follows from it.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use rankscope_analysis::AccountKind::{self, *};
use rankscope_analysis::{Reason, Verdict, analyse};
use rankscope_trace::sketch::{MS, Sketch, barrier, running, sampled};
use rankscope_trace::{Role, State, Timeline};

use crate::program::Program;
use crate::{entry, report};

#[test]
fn each_moment_is_in_its_entry() {
    let early = [
        running(&["main"], 0, 100),
        sampled(State::Io, &[], 100, 300),
        sampled(State::Runnable, &[], 300, 400),
        barrier(400, 1000),
    ];
    let report = report(Timeline::sketch().rank(0, early).rank(1, [barrier(900, 1000)]));
    assert_eq!(
        [Useful, FileIo, NoCore, Waiting, Transfer].map(|kind| entry(&report, kind)),
        [1000, 200, 100, 500, 200]
    );
    assert_eq!(report.account.total_ns(), 2000.0 * MS as f64);
}

#[test]
fn lost_events_and_missing_ranks_are_not_recorded_and_clear_nobody() {
    let even = || Timeline::sketch().rank(0, [barrier(1000, 1000)]).rank(1, [barrier(1000, 1000)]);
    assert_eq!(report(even()).verdict, Verdict::Healthy);
    for (sketch, ms) in [(even().losing(9, 200, 500), 600), (even().rank(3, [barrier(1000, 1000)]), 1000)] {
        let report = report(sketch);
        assert_eq!(entry(&report, NotRecorded), ms);
        assert!(matches!(report.verdict, Verdict::CannotTell(_)), "{:?}", report.verdict);
    }
}

#[test]
fn ranks_that_are_never_seen_to_communicate_are_not_cleared() {
    let rank = |run: Sketch, rank| {
        run.rank(rank, [running(&["main"], 0, 100)]).change(|it| (it.mpi_library, it.active) = (None, false))
    };
    let [one, two] = [1, 2].map(|ranks| report((0..ranks).fold(Timeline::sketch(), rank)).verdict);
    assert_eq!([one, two], [Verdict::Healthy, Verdict::CannotTell(Reason::NoCommunication)]);
}

const RANKS: usize = 4;

/// All ranks work for about as long, and then communicate in one of several ways.
#[derive(Clone, Debug)]
struct Round {
    kind: u32,
    work: i64,
    scatter: Vec<i64>,
    root: usize,
}

#[derive(Clone, Debug)]
struct Job {
    rounds: Vec<Round>,
    steps: usize,
    /// A rank loses its events for a twentieth of the run, from some moment on.
    loss: Option<(usize, Index)>,
}

fn jobs() -> impl Strategy<Value = Job> {
    let round = (0..6u32, 20..100i64, vec(0..2i64, RANKS), 0..RANKS);
    let rounds = vec(round.prop_map(|(kind, work, scatter, root)| Round { kind, work, scatter, root }), 1..5);
    let loss = proptest::option::weighted(0.3, (0..RANKS, any::<Index>()));
    (rounds, 1..25usize, loss).prop_map(|(rounds, steps, loss)| Job { rounds, steps, loss })
}

impl Job {
    /// `delay` gives what is planted in a step, a round and a rank.
    fn run(&self, delay: impl Fn(usize, usize, usize) -> i64) -> Program {
        let mut program = Program::new(RANKS, 1);
        for (step, (index, round)) in
            (0..self.steps).flat_map(|step| self.rounds.iter().enumerate().map(move |it| (step, it)))
        {
            program.all_work(|rank| round.work + round.scatter[rank] + delay(step, index, rank));
            let (line, all) = (10 * index as u32 + 10, program.everybody());
            match round.kind {
                0 => program.allreduce(line),
                1 => program.halo(line),
                2 => program.collective(Role::OneToAll, &all, round.root, line),
                3 => program.collective(Role::AllToOne, &all, round.root, line),
                4 => program.rendezvous(round.root, (round.root + 1) % RANKS, line),
                _ => program.unknown_collective(line),
            }
        }
        program
    }

    fn timeline(&self, program: &Program) -> Timeline {
        let lose = |run: Sketch, rank| match self.loss.filter(|&(lossy, _)| lossy == rank) {
            Some((_, at)) => {
                let start = at.index(program.length() as usize * 19 / 20) as i64;
                run.losing(7, start, start + program.length() / 20)
            }
            None => run,
        };
        program.sketch_as(&program.everybody(), lose).build().unwrap()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, max_shrink_iters: 32, rng_seed: RngSeed::Fixed(18), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_account_adds_up_and_no_delay_of_a_tenth_is_healthy(job in jobs(), rank in 0..RANKS, round in any::<Index>(), (first, count) in (any::<Index>(), any::<Index>())) {
        let (round, first) = (round.index(job.rounds.len()), first.index(job.steps));
        let steps = first..=first + count.index(job.steps - first);
        let usual_ms = job.run(|_, _, _| 0).length();
        // The least delay that makes a tenth of the run.
        let delayed = |ms| job.run(|step, index, own| if steps.contains(&step) && (index, own) == (round, rank) { ms } else { 0 });
        let delays = Vec::from_iter(1..usual_ms);
        let program = delayed(delays[delays.partition_point(|&ms| 9 * delayed(ms).length() < 10 * usual_ms)]);
        let timeline = job.timeline(&program);
        let report = analyse(&timeline, None).unwrap();

        let lives_ns: i64 = timeline.ranks.iter().map(|rank| rank.end_ns - rank.start_ns).sum();
        prop_assert_eq!(report.account.total_ns(), lives_ns as f64);
        prop_assert!(AccountKind::ALL.iter().all(|&kind| report.account[kind] >= 0.0));
        prop_assert!(report.account[Useful] <= (program.work_ms() * MS) as f64);
        if job.loss.is_none() && report.warmup_ns.unwrap_or(0) == 0 {
            prop_assert_eq!(entry(&report, Useful), program.work_ms());
        }
        prop_assert!(report.verdict != Verdict::Healthy, "{:?}", report.account);
        let lost_ns = report.account.total_ns() - report.account[Useful];
        prop_assert!(report.findings.iter().all(|it| it.saving_ns as f64 <= lost_ns));
    }

    #[test]
    fn without_a_delay_no_rank_is_blamed_for_more_than_its_scatter(job in jobs()) {
        let report = analyse(&job.timeline(&job.run(|_, _, _| 0)), None).unwrap();
        prop_assert!(report.findings.iter().all(|it| it.saving_share < Some(0.05)), "{:?}", report.findings);
    }
}
