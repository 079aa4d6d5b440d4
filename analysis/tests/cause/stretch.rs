//! A report on a part of the run.

use rankscope_analysis::FindingKind::Straggler;
use rankscope_analysis::{AccountKind, Verdict, analyse};
use rankscope_trace::State::Running;
use rankscope_trace::sketch::{MS, barrier};
use rankscope_trace::{RunTime, Timeline};

use crate::program::Program;
use crate::{blamed, entry, savings};

fn between(timeline: &mut Timeline, from: i64, to: i64) -> rankscope_analysis::Report {
    timeline.look_only_at(RunTime(from * MS), RunTime(to * MS));
    analyse(timeline, None).unwrap()
}

#[test]
fn each_phase_has_its_own_findings_account_and_hotspots() {
    // Each phase takes 1,200 ms.
    let mut program = Program::new(4, 0);
    for (function, late) in [("assemble", Some(1)), ("mix", None), ("solve", Some(3))] {
        for _ in 0..20 {
            (0..4).for_each(|rank| {
                program.spend(
                    rank,
                    Running,
                    &[function],
                    if late.is_none_or(|it| it == rank) { 60 } else { 20 },
                )
            });
            program.allreduce(1);
        }
    }
    let mut timeline = program.sketch().build().unwrap();
    for (from, function, rank) in [(0, "assemble", 1), (2400, "solve", 3)] {
        let report = between(&mut timeline, from, from + 1200);
        assert_eq!((blamed(&report), savings(&report)), (vec![(Straggler, vec![rank])], (600, 800)));
        assert_eq!(
            [AccountKind::Useful, AccountKind::Waiting].map(|kind| entry(&report, kind)),
            [2400, 2400]
        );
        assert_eq!(report.account.total_ns(), (4800 * MS) as f64);
        assert_eq!(Vec::from_iter(report.profile.hotspots.iter().map(|it| &it.function[..])), [function]);
    }
    assert_eq!(between(&mut timeline, 1230, 2370).verdict, Verdict::Healthy);
}

#[test]
fn a_hang_belongs_only_to_a_stretch_that_reaches_it() {
    let steps = || (1..=20).map(|step| barrier(50 * step, 50 * step));
    let hung = Timeline::sketch().rank(0, steps().chain([barrier(1100, 9000).unfinished()]));
    let mut timeline = hung
        .rank(1, steps().chain([rankscope_trace::sketch::recv(0, 1100, 9000).unfinished()]))
        .build()
        .unwrap();
    assert_eq!(between(&mut timeline, 0, 1000).findings.len(), 0);
    assert_eq!(between(&mut timeline, 500, 9000).verdict, Verdict::EndedBadly);
}
