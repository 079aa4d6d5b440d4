//! Like is compared with like.

use rankscope_analysis::FindingKind::{Imbalance, LongTask, Straggler};
use rankscope_analysis::{Peers, Report};
use rankscope_trace::State;

use crate::program::Program;
use crate::{blamed, delay, given, place, report, savings};

/// Ranks 0 to 2 compute forces, and ranks 3 and 4 the mesh.
fn coupled(ms: [i64; 5]) -> Report {
    let mut program = Program::new(5, 0);
    for _ in 0..10 {
        for (rank, ms) in ms.into_iter().enumerate() {
            program.spend(
                rank,
                State::Running,
                &["axpy", if rank < 3 { "forces" } else { "mesh" }, "main"],
                ms,
            );
        }
        program.allreduce(1);
    }
    report(program.sketch())
}

fn roles(report: &Report) -> Vec<u32> {
    report.ranks.iter().map(|rank| rank.role).collect()
}

#[test]
fn roles_that_are_in_balance_are_no_finding() {
    let report = coupled([30; 5]);
    assert_eq!((roles(&report), blamed(&report)), (vec![0, 0, 0, 1, 1], vec![]));
}

#[test]
fn an_imbalance_between_roles_blames_the_busy_role_whole() {
    let report = coupled([10, 10, 10, 60, 60]);
    assert_eq!((blamed(&report), place(&report)), (vec![(Imbalance, vec![3, 4])], given("mesh")));
    assert_eq!((&delay(&report).peers, savings(&report).0), (&Peers::OtherRoles(vec![0, 1, 2]), 300));
}

#[test]
fn a_straggler_is_compared_with_its_own_role() {
    let report = coupled([30, 60, 30, 40, 40]);
    assert_eq!((blamed(&report), savings(&report)), (vec![(Straggler, vec![1])], (200, 200)));
    assert_eq!(delay(&report).peers, Peers::OwnRole(vec![0, 2]));
}

#[test]
fn a_rank_with_one_more_duty_keeps_its_role() {
    let mut program = Program::new(3, 0);
    for _ in 0..10 {
        (0..3).for_each(|rank| program.spend(rank, State::Running, &["forces", "main"], 10));
        program.spend(0, State::Running, &["output", "main"], 90);
        program.allreduce(1);
    }
    let report = report(program.sketch());
    assert_eq!((roles(&report), blamed(&report)), (vec![0; 3], vec![(Straggler, vec![0])]));
}

#[test]
fn the_middle_of_a_chain_of_three_is_no_master() {
    let mut program = Program::new(3, 0);
    for _ in 0..12 {
        for (rank, ms) in [20, 50, 20].into_iter().enumerate() {
            program.spend(rank, State::Running, &["solve", "main"], ms);
        }
        for (line, (from, to)) in (1..).zip([(0, 1), (1, 0), (1, 2), (2, 1)]) {
            program.message(from, to, 10 * line);
        }
    }
    let report = report(program.sketch());
    assert_eq!((roles(&report), blamed(&report)), (vec![0; 3], vec![(Straggler, vec![1])]));
}

#[test]
fn a_master_of_two_is_known_by_either_worker_though_all_spend_long_on_starting() {
    for busy in [1, 2] {
        let mut program = Program::new(3, 0);
        (0..3).for_each(|rank| program.spend(rank, State::Running, &["import"], 150));
        for task in 0..10 {
            (1..3).for_each(|worker| program.message(0, worker, 10));
            for worker in 1..3 {
                let ms = if worker == busy && task == 9 { 200 } else { 10 };
                program.spend(worker, State::Running, &["task"], ms);
            }
            (1..3).for_each(|worker| program.message(worker, 0, 20));
        }
        assert_eq!(blamed(&report(program.sketch()))[0], (LongTask, vec![busy as u32]));
    }
}
