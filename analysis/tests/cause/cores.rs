//! The machine as a cause.

use rankscope_analysis::FindingKind::{NoCore, SlowCore, Straggler};
use rankscope_analysis::{AccountKind, Report, Verdict};
use rankscope_trace::State::{Runnable, Running};
use rankscope_trace::sketch::running;

use crate::program::Program;
use crate::{blamed, entry, given, report, savings};

/// In each of 16 steps, a rank runs and waits for a core in turns of so many milliseconds.
fn sharing(turns: impl Fn(usize, usize) -> (i64, i64)) -> Report {
    let mut program = Program::new(4, 0);
    for step in 0..16 {
        for rank in (0..4).flat_map(|rank| [rank; 5]) {
            let (running, runnable) = turns(step, rank);
            program.spend(rank, Running, &["solve", "main"], running);
            program.spend(rank, Runnable, &[], runnable);
        }
        program.allreduce(1);
    }
    report(program.sketch())
}

#[test]
fn a_rank_that_lacks_a_core_has_that_finding_and_no_other() {
    let report = sharing(|_, rank| (4, if rank == 2 { 4 } else { 0 }));
    assert_eq!((blamed(&report), savings(&report).0), (vec![(NoCore, vec![2])], 320));
    assert_eq!(entry(&report, AccountKind::NoCore), 320);
    let for_a_while = sharing(|step, rank| (4, if rank == 2 && step >= 12 { 12 } else { 0 }));
    assert_eq!(blamed(&for_a_while), [(NoCore, vec![2])]);
    assert!((savings(&for_a_while).0 - 240).abs() <= 24, "{:?}", savings(&for_a_while));
}

#[test]
fn where_all_lack_cores_alike_no_rank_is_blamed_for_it() {
    let even = sharing(|_, _| (4, 4));
    assert_eq!((blamed(&even), savings(&even).0), (vec![(NoCore, vec![])], 320));
    let uneven = sharing(|_, rank| if rank == 1 { (8, 8) } else { (4, 4) });
    assert_eq!(
        (blamed(&uneven), uneven.findings[0].place.clone()),
        (vec![(Straggler, vec![1])], Some(given("solve")))
    );
}

#[test]
fn a_slower_core_is_told_from_more_work() {
    // The others need 20 ms for each of two functions, on cores of speed 1,000.
    let with_rank_2 = |[solve, mix]: [i64; 2], speed: i64| {
        let mut program = Program::new(4, 0);
        for _ in 0..16 {
            for rank in 0..4 {
                program.spend(rank, Running, &["solve", "main"], if rank == 2 { solve } else { 20 });
                program.spend(rank, Running, &["mix", "main"], if rank == 2 { mix } else { 20 });
            }
            program.allreduce(1);
        }
        let speed = |rank| Some(if rank == 2 { speed } else { 1000 });
        report(
            program.sketch_as(&program.everybody(), |run, rank| run.change(|it| it.core_speed = speed(rank))),
        )
    };
    let slow = with_rank_2([28, 28], 750);
    assert_eq!((blamed(&slow), slow.findings[0].saving_ns), (vec![(SlowCore, vec![])], 256_000_000));
    for (work, speed) in [([28, 28], 1000), ([60, 60], 750), ([54, 20], 750)] {
        assert_eq!(blamed(&with_rank_2(work, speed)), [(Straggler, vec![2])], "{work:?} at {speed}");
    }
}

#[test]
fn a_stop_of_all_ranks_is_a_pause_and_that_of_one_makes_it_late() {
    // The stop finds rank 1 at work, and the others waiting for it.
    let mut program = Program::new(3, 0);
    for step in 0..20 {
        program.all_work(|rank| if (step, rank) == (10, 1) { 3021 } else { 20 });
        program.allreduce(1);
    }
    let stopped = |ranks: &[usize]| {
        report(program.sketch_as(&[0, 1, 2], |run, rank| {
            if ranks.contains(&rank) { run.stopped(220, 3220) } else { run }
        }))
    };
    let all = stopped(&[0, 1, 2]);
    assert_eq!((&all.verdict, entry(&all, AccountKind::Paused)), (&Verdict::Healthy, 9000));
    let with_a_helper = program
        .sketch_as(&[0, 1, 2], |run, _| run.stopped(220, 3220))
        .rank(3, [running(&["main"], 0, 3400)])
        .change(|it| it.mpi_library = None);
    assert_eq!(report(with_a_helper).steps[0].paused_ns, Some(3_000_000_000));
    assert_eq!(blamed(&stopped(&[1])), [(Straggler, vec![1])]);
}
