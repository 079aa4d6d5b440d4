//! What must hold for any valid program.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, subsequence};
use proptest::test_runner::RngSeed;
use rankscope_analysis::{Report, SpanKind, analyse_with};
use rankscope_trace::Role;
use rankscope_trace::sketch::MS;

use crate::program::Program;
use crate::reference::Reference;
use crate::report;

pub const RANKS: usize = 5;

/// Some ranks work, and then communicate.
#[derive(Clone, Debug)]
pub struct Round {
    kind: u32,
    ranks: Vec<usize>,
    root: Index,
    work: Vec<i64>,
    line: u32,
}

pub fn rounds() -> impl Strategy<Value = Vec<Round>> {
    let ranks = subsequence((0..RANKS).collect::<Vec<_>>(), 2..=RANKS).prop_shuffle();
    let round = (0..7u32, ranks, any::<Index>(), vec(1..500i64, RANKS), 0..2u32);
    vec(round.prop_map(|(kind, ranks, root, work, line)| Round { kind, ranks, root, work, line }), 1..30)
}

fn run(rounds: &[Round], latency: i64) -> Program {
    let mut program = Program::new(RANKS, latency);
    play(&mut program, rounds);
    program
}

pub fn play(program: &mut Program, rounds: &[Round]) {
    for Round { kind, ranks, root, work, line } in rounds {
        ranks.iter().for_each(|&rank| program.work(rank, work[rank]));
        let (line, root) = (10 + 20 * kind + 10 * line, *root.get(ranks));
        // A rank remembers its meetings in a limited number of communicators.
        let group: Vec<usize> = if ranks.len() < 4 {
            (0..RANKS).filter(|rank| rank % 2 == root % 2).collect()
        } else {
            program.everybody()
        };
        let pairs: Vec<_> = ranks.windows(2).flat_map(|it| [(it[0], it[1]), (it[1], it[0])]).collect();
        match kind {
            0 | 1 => program.message(ranks[0], ranks[1], line),
            2 => program.rendezvous(ranks[0], ranks[1], line),
            3 => program.exchange(&pairs, line, work[0] / 8),
            4 => program.collective(Role::AllToAll, &group, root, line),
            5 => program.collective(Role::OneToAll, &group, root, line),
            _ => program.collective(Role::AllToOne, &group, root, line),
        }
    }
    program.all_work(|rank| rounds[0].work[rank] + rank as i64);
}

/// Everything that is said about a rank, in microseconds.
fn figures(report: &Report, rank: usize) -> [i64; 4] {
    let rank = &report.ranks[rank];
    [rank.useful_ns, rank.waited_ns, rank.caused_ns, rank.critical_path_ns].map(|ns| ns.unwrap() / 1000)
}

fn is_near(a: [i64; 4], b: [i64; 4], tolerance: i64) -> bool {
    a.iter().zip(b).all(|(a, b)| (a - b).abs() <= tolerance)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, max_shrink_iters: 32, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_sums_come_out(rounds in rounds(), latency in 0..20i64) {
        let (mut path_ns, mut waits_ns) = (0, 0);
        let report = analyse_with(&run(&rounds, latency).sketch().build().unwrap(), None, Default::default(), &mut |span| {
            *(if span.kind == SpanKind::CriticalPath { &mut path_ns } else { &mut waits_ns }) += span.end - span.start;
        }).unwrap();
        let waited: i64 = report.ranks.iter().map(|rank| rank.waited_ns.unwrap()).sum();
        let caused: i64 = report.ranks.iter().map(|rank| rank.caused_ns.unwrap()).sum();
        prop_assert_eq!((caused + report.waits.unexplained_ns.unwrap(), waits_ns), (waited, waited));
        prop_assert_eq!(report.waits.unexplained_ns, Some(0));
        prop_assert_eq!([Some(report.critical_path.unwrap().length_ns), Some(path_ns)], [report.window_ns; 2]);
        let it = report.efficiency;
        let product = it.load_balance.unwrap() * it.serialisation.unwrap() * it.transfer.unwrap();
        prop_assert!((product - it.parallel.unwrap()).abs() < 1e-9 && it.transfer <= Some(1.0) && it.serialisation <= Some(1.0));
    }

    #[test]
    fn the_plain_reference_agrees(rounds in rounds(), latency in 1..20i64) {
        let program = run(&rounds, latency);
        let report = report(program.sketch());
        let reference = Reference::new(&program, report.window_start_ns.unwrap() / MS);
        prop_assume!(!reference.has_ties());
        let ((caused, _), path) = (reference.caused(), reference.path());
        for (rank, found) in report.ranks.iter().enumerate() {
            let waits = found.waits.unwrap();
            let waits = [waits.late_sender_ns, waits.late_receiver_ns, waits.collective_ns];
            prop_assert_eq!(waits, reference.waited(rank).map(|ms| ms * MS));
            prop_assert!((found.caused_ns.unwrap() as f64 - caused[rank] * MS as f64).abs() < 1000.0, "{:?} {:?}", caused, crate::caused(&report));
            prop_assert_eq!(found.critical_path_ns, Some(path[rank] * MS));
        }
    }

    #[test]
    fn a_replay_takes_as_long_as_the_program_over_an_instant_network(mut rounds in rounds(), latency in 1..200i64) {
        // Whether a small send would have waited is not in the trace.
        rounds.retain(|round| round.kind != 2);
        prop_assume!(!rounds.is_empty());
        let report = report(run(&rounds, latency).sketch());
        prop_assume!(report.warmup_ns.unwrap_or(0) == 0);
        let replayed_ms = report.efficiency.transfer.unwrap() * (report.window_ns.unwrap() / MS) as f64;
        prop_assert_eq!(replayed_ms.round() as i64, run(&rounds, 0).length());
    }

    #[test]
    fn renumbering_the_ranks_changes_nothing(rounds in rounds(), numbers in Just((0..RANKS).collect::<Vec<_>>()).prop_shuffle()) {
        let program = run(&rounds, 3);
        prop_assume!(!Reference::new(&program, 0).has_ties());
        let (plain, renumbered) = (report(program.sketch()), report(program.sketch_as(&numbers, |sketch, _| sketch)));
        for (rank, &number) in numbers.iter().enumerate() {
            prop_assert!(is_near(figures(&plain, rank), figures(&renumbered, number), 1));
        }
        let findings = |report: &Report, number: &dyn Fn(u32) -> usize| {
            let ranks = |ranks: &[u32]| ranks.iter().map(|&rank| number(rank)).collect::<std::collections::BTreeSet<_>>();
            report.findings.iter().map(|it| (it.kind, ranks(&it.ranks), it.saving_ns / MS)).collect::<Vec<_>>()
        };
        prop_assert_eq!(findings(&plain, &|rank| numbers[rank as usize]), findings(&renumbered, &|rank| rank as usize));
    }

    #[test]
    fn shifting_a_nodes_clock_changes_nothing(rounds in rounds(), offset in 0..100_000_000i64) {
        let mut program = run(&rounds, 1);
        // Together these bound every clock from both sides.
        program.allreduce(1);
        program.allreduce(2);
        let with = |offset| report(program.sketch_as(&program.everybody(), |sketch, rank| match rank {
            3.. => sketch.on_node("n1", offset, 0),
            _ => sketch,
        }));
        let (plain, shifted) = (with(0), with(offset));
        for rank in 0..RANKS {
            prop_assert!(is_near(figures(&plain, rank), figures(&shifted, rank), 5), "{:?} {:?}", figures(&plain, rank), figures(&shifted, rank));
        }
    }
}
