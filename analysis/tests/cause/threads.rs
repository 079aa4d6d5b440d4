//! OpenMP regions. Savings are compared with the program run again with its threads evened out.

use rankscope_analysis::FindingKind::ThreadImbalance;
use rankscope_analysis::{AccountKind, Evidence, Report, Verdict};
use rankscope_trace::State::{self, Asleep, Runnable, Running};
use rankscope_trace::cpu::{CpuSet, Placement};
use rankscope_trace::sketch::sampled;

use crate::program::Program;
use crate::{blamed, entry, given, report};

const GOMP: &str = "gomp@/lib/libgomp.so.1";

/// How an idle thread looks: its state, and whether it has a stack.
type Idling = (State, bool);
const SPINNING: Idling = (Running, true);

/// A region in which each thread works for so long. The first is the master.
pub fn region(program: &mut Program, rank: usize, function: &str, work: &[i64], (state, has_stack): Idling) {
    let (start, length) = (program.now[rank], *work.iter().max().unwrap());
    for (thread, &ms) in (1..).zip(work) {
        let outer = if thread == 1 { vec![GOMP, function, "main"] } else { vec![GOMP] };
        let idle = if has_stack { &outer[..] } else { &[] };
        program.add(
            rank,
            sampled(Running, &[&[function], &outer[..]].concat(), start, start + ms).on_thread(thread),
        );
        program.add(rank, sampled(state, idle, start + ms, start + length).on_thread(thread));
    }
    program.work(rank, length);
}

/// Each step has 10 ms of serial code, an even region of 20 and another.
fn hybrid(ranks: usize, idling: Idling, work: impl Fn(usize, usize) -> [i64; 4]) -> Program {
    let mut program = Program::new(ranks, 0);
    for step in 0..20 {
        for rank in 0..ranks {
            let start = program.now[rank];
            (2..=4).for_each(|thread| {
                program.add(rank, sampled(Asleep, &[GOMP], start, start + 10).on_thread(thread))
            });
            program.spend(rank, Running, &["bookkeeping", "main"], 10);
            region(&mut program, rank, "integrate", &[20; 4], idling);
            region(&mut program, rank, "forces", &work(step, rank), idling);
        }
        program.allreduce(1);
    }
    program
}

fn saving_ms(report: &Report) -> i64 {
    (report.findings[0].saving_ns as f64 / 1e6).round() as i64
}

#[test]
fn an_uneven_region_is_named_and_priced_however_its_threads_idle() {
    for work in [[10, 20, 30, 60], [60, 30, 20, 10]] {
        for idling in [SPINNING, (Asleep, true), (Asleep, false)] {
            let report = report(hybrid(2, idling, |_, _| work).sketch());
            assert_eq!(blamed(&report), [(ThreadImbalance, vec![0, 1])], "{idling:?}");
            assert_eq!(
                (report.findings[0].place.clone(), &report.findings[0].path[..]),
                (Some(given("forces")), &["main".to_owned(), "forces".into()][..])
            );
            let gain = hybrid(2, idling, |_, _| work).length() - hybrid(2, idling, |_, _| [30; 4]).length();
            let tolerance = if idling.1 { 0 } else { gain / 10 };
            assert!(
                (saving_ms(&report) - gain).abs() <= tolerance,
                "{} for {gain} with {idling:?}",
                saving_ms(&report)
            );
        }
    }
}

#[test]
fn the_efficiencies_and_the_account_follow_their_definitions() {
    let report = report(hybrid(1, SPINNING, |_, _| [10, 20, 30, 60]).sketch());
    // In a step of 90 ms, the average thread works for 2.5 in the serial code, 20 and 30.
    let it = &report.efficiency;
    let figures = [it.hybrid, it.threads, it.thread_serial, it.thread_balance, report.ranks[0].serial_share];
    let expected = [52.5 / 90.0, 52.5 / 90.0, 82.5 / 90.0, 52.5 / 82.5, 10.0 / 90.0];
    assert!(
        figures.iter().zip(expected).all(|(it, expected)| (it.unwrap() - expected).abs() < 1e-6),
        "{figures:?}"
    );
    assert_eq!((entry(&report, AccountKind::IdleThreads), report.ranks[0].threads), (600, Some(4)));
    let times = |at: usize| {
        let it = &report.openmp[at];
        (
            &it.function[..],
            [it.time_ns, it.min_ns, it.mean_ns, it.max_ns].map(|ns| (ns + 500_000) / 1_000_000),
        )
    };
    assert_eq!([times(0), times(1)], [("forces", [1200, 200, 600, 1200]), ("integrate", [400; 4])]);
}

#[test]
fn an_imbalance_that_moves_between_threads_is_seen_in_the_masters_waiting() {
    let report = report(
        hybrid(1, SPINNING, |step, _| std::array::from_fn(|at| if at == step % 4 { 100 } else { 20 }))
            .sketch(),
    );
    assert_eq!(entry(&report, AccountKind::IdleThreads), 1200);
    assert!(
        matches!(&report.findings[0].evidence, Evidence::ThreadImbalance(it) if !it.is_lasting && it.region.function == "forces")
    );
}

#[test]
fn even_threads_are_healthy_and_uneven_ones_cost_nothing_on_a_rank_that_waits_anyway() {
    assert_eq!(report(hybrid(2, SPINNING, |_, _| [30; 4]).sketch()).verdict, Verdict::Healthy);
    let hidden = report(hybrid(2, SPINNING, |_, rank| [[10, 20, 30, 60], [60; 4]][rank]).sketch());
    assert_eq!((blamed(&hidden), entry(&hidden, AccountKind::IdleThreads)), (vec![], 600));
    assert!(matches!(hidden.verdict, Verdict::CannotTell(_)));
}

#[test]
fn waiting_at_the_end_of_a_region_goes_to_that_region_and_not_to_a_longer_one() {
    let mut program = Program::new(1, 0);
    for step in 0..20 {
        region(&mut program, 0, "integrate", &[90, 90], SPINNING);
        region(&mut program, 0, "forces", &[[40, 2], [2, 40]][step % 2], SPINNING);
    }
    let report = report(program.sketch());
    assert_eq!((report.findings.len(), report.findings[0].place.clone()), (1, Some(given("forces"))));
    assert_eq!((saving_ms(&report), report.openmp[0].balance), (380, 1.0));
}

#[test]
fn waiting_for_workers_that_have_no_core_is_neither_imbalance_nor_serial_code() {
    let mut program = Program::new(1, 0);
    for step in 0..20 {
        // One worker or the other gets its core only when the master has finished.
        let (start, late) = (program.now[0], 2 + step % 2);
        program.spend(0, Running, &["forces", GOMP, "main"], 30);
        program.spend(0, Running, &[GOMP, "main"], 30);
        for (thread, first, then) in [
            (late, (Runnable, &[][..]), &["forces", GOMP][..]),
            (5 - late, (Running, &["forces", GOMP]), &[GOMP]),
        ] {
            program.add(0, sampled(first.0, first.1, start, start + 30).on_thread(thread));
            program.add(0, sampled(Running, then, start + 30, start + 60).on_thread(thread));
        }
        program.allreduce(1);
    }
    let report = report(program.sketch());
    assert_eq!([AccountKind::IdleThreads, AccountKind::NoCore].map(|kind| entry(&report, kind)), [0, 600]);
    assert_eq!((blamed(&report), report.ranks[0].serial_share), (vec![], Some(0.0)));
}

#[test]
fn more_threads_than_cpus_are_not_out_of_balance() {
    let on = |cpus: &str| {
        let placement = Placement { cpus: CpuSet::parse(cpus), node_cpus: 8, ..Placement::default() };
        blamed(&report(
            hybrid(2, SPINNING, |_, _| [10, 20, 30, 60])
                .sketch_as(&[0, 1], |run, _| run.placed(placement.clone())),
        ))
    };
    assert_eq!([on("0-7"), on("0-3")], [vec![(ThreadImbalance, vec![0, 1])], vec![]]);
}

#[test]
fn tasks_of_two_kinds_that_run_side_by_side_leave_nobody_idle() {
    let mut program = Program::new(1, 0);
    program.add(0, sampled(Running, &["second_task", GOMP], 0, 1000).on_thread(2));
    program.spend(0, Running, &["first_task", GOMP, "main"], 1000);
    let report = report(program.sketch());
    assert_eq!((&report.verdict, entry(&report, AccountKind::IdleThreads)), (&Verdict::Healthy, 0));
}
