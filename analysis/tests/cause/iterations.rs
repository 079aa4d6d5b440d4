//! Iterations and warm-up.

use rankscope_analysis::FindingKind::Straggler;
use rankscope_analysis::{IterationSource, Reason, Report, Verdict};
use rankscope_trace::Timeline;
use rankscope_trace::sketch::{MS, Sketch, barrier, kernel};

use crate::program::Program;
use crate::{blamed, report};

fn each(report: &Report) -> Vec<(i64, Option<u32>)> {
    report.iterations.as_ref().unwrap().each.iter().map(|it| (it.duration_ns / MS, it.late_rank)).collect()
}

#[test]
fn a_numbered_range_marks_them_and_a_short_slow_start_is_warm_up_with_no_finding() {
    let mut program = Program::new(3, 0);
    for step in 0..80 {
        let start = program.now[0];
        program.all_work(|rank| match (step, rank) {
            (0, 1) => 300,
            (5, 2) => 120,
            _ => 100,
        });
        program.allreduce(1);
        (0..3).for_each(|rank| program.range(rank, &format!("step {step}"), start));
    }
    let report = report(program.sketch());
    let iterations = report.iterations.as_ref().unwrap();
    assert_eq!(
        (iterations.source, &iterations.name[..], iterations.warmup),
        (IterationSource::Range, "step", 1)
    );
    assert_eq!(
        [each(&report)[0], each(&report)[4], each(&report)[5]],
        [(300, None), (100, None), (120, Some(2))]
    );
    assert_eq!(
        (report.warmup_ns, report.window_ns, blamed(&report)),
        (Some(300 * MS), Some(7920 * MS), vec![])
    );
}

#[test]
fn several_like_collectives_in_a_step_are_one_iteration() {
    let mut program = Program::new(2, 0);
    for _ in 0..12 {
        for ms in [50, 5, 8] {
            program.all_work(|rank| ms + if (rank, ms) == (1, 50) { 20 } else { 0 });
            program.allreduce(1);
        }
    }
    let report = report(program.sketch());
    assert_eq!((each(&report), report.findings[0].late_ns), (vec![(83, Some(1)); 12], Some(20 * MS)));
}

#[test]
fn a_long_first_phase_on_cpus_is_judged_and_not_set_apart() {
    let mut program = Program::new(3, 0);
    for step in 0..10 {
        program.all_work(|rank| if (step, rank) == (0, 1) { 700 } else { 100 });
        program.allreduce(1);
    }
    let report = report(program.sketch());
    assert_eq!((report.warmup_ns, blamed(&report)), (Some(0), vec![(Straggler, vec![1])]));
}

#[test]
fn many_slow_steps_at_the_start_are_no_warm_up_even_with_ranges() {
    let mut program = Program::new(4, 0);
    for step in 0..60 {
        let start = program.now[0];
        program.all_work(|rank| if rank == 2 && step < 25 { 80 } else { 10 });
        program.allreduce(1);
        (0..4).for_each(|rank| program.range(rank, "step", start));
    }
    let report = report(program.sketch());
    assert_eq!((report.warmup_ns, blamed(&report)), (Some(0), vec![(Straggler, vec![2])]));
    assert_eq!(crate::savings(&report).1, 1750);
}

#[test]
fn collectives_before_and_after_a_loop_that_has_none_are_no_iterations() {
    let mut program = Program::new(2, 0);
    for step in 0..13 {
        program.all_work(|_| if step == 6 { 5000 } else { 2 });
        program.allreduce(1);
    }
    assert!(report(program.sketch()).iterations.is_none());
}

#[test]
fn a_long_warm_up_of_gpus_is_set_apart_and_clears_nobody() {
    let with = |first_ms: i64| {
        let step = |nth: i64| {
            let (start, end) = (if nth == 0 { 0 } else { first_ms + 100 * (nth - 1) }, first_ms + 100 * nth);
            [kernel("gemm", 7, start, end), barrier(end, end)]
        };
        let rank =
            |run: Sketch, rank| run.rank(rank, [barrier(0, 0)].into_iter().chain((0..40).flat_map(step)));
        report((0..2).fold(Timeline::sketch(), rank)).verdict
    };
    assert_eq!(
        [with(300), with(3000)],
        [Verdict::Healthy, Verdict::CannotTell(Reason::LongWarmup(3000 * MS))]
    );
}
