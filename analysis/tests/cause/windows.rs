//! A run that is judged a window at a time.

use rankscope_analysis::FindingKind::Straggler;
use rankscope_analysis::windows::{Judged, Ledger, Present, Status};
use rankscope_analysis::{AccountKind, Verdict};
use rankscope_trace::RunTime;
use rankscope_trace::State::Running;
use rankscope_trace::sketch::MS;

use crate::program::Program;
use crate::{blamed, entry, given, place, savings, waited};

const STEPS: i64 = 400;
const STEP_MS: i64 = 60;

/// Four ranks. In a step that has a late one, the others have only a third of its work. Returns the status at the end,
/// and for each alarm its ranks and when it was raised.
fn judge(window_ms: i64, late: impl Fn(i64) -> Option<usize>) -> (Status, Vec<(Vec<u32>, i64)>) {
    let mut program = Program::new(4, 0);
    for step in 0..STEPS {
        for rank in 0..4 {
            program.spend(
                rank,
                Running,
                &["solve"],
                if late(step).is_none_or(|it| it == rank) { STEP_MS } else { 20 },
            );
        }
        program.allreduce(1);
    }
    let (mut timeline, mut ledger, mut alarms) =
        (program.sketch().build().unwrap(), Ledger::default(), Vec::new());
    let mut last = None;
    for to_ms in (window_ms..STEPS * STEP_MS).step_by(window_ms as usize).chain([STEPS * STEP_MS]) {
        let judged = Judged::next(&ledger, &mut timeline, Some(RunTime(to_ms * MS))).unwrap();
        alarms.extend(ledger.add(&timeline.ranks[0], &judged, 0).into_iter().map(|it| (it.ranks, to_ms)));
        last = Some(judged);
    }
    (ledger.status(&last.unwrap(), &Present::default(), 0), alarms)
}

#[test]
fn the_windows_add_up_wherever_they_are_cut() {
    for window_ms in [3000, 4010, 7777] {
        let (Status { so_far, .. }, _) = judge(window_ms, |_| Some(2));
        assert_eq!((blamed(&so_far), place(&so_far)), (vec![(Straggler, vec![2])], given("solve")));
        assert_eq!(waited(&so_far), [16_000, 16_000, 0, 16_000]);
        assert_eq!([AccountKind::Useful, AccountKind::Waiting].map(|it| entry(&so_far, it)), [48_000; 2]);
        // A step would take the mean of 30 ms, or 20 ms without the excess.
        let (shared, removed) = savings(&so_far);
        assert!((shared - 12_000).abs() <= 120 && (removed - 16_000).abs() <= 160, "{shared} {removed}");
    }
}

#[test]
fn a_fault_that_comes_back_has_both_its_times_and_one_alarm() {
    let is_late = |step| (40..100).contains(&step) || (260..320).contains(&step);
    let (Status { so_far, latest, since_ns }, alarms) = judge(3000, |step| is_late(step).then_some(1));
    assert_eq!(alarms, [(vec![1], 6000)]);
    assert_eq!((blamed(&so_far), savings(&so_far)), (vec![(Straggler, vec![1])], (3600, 4800)));
    let times = Vec::from_iter(so_far.findings[0].times.iter().flatten().map(|ns| ns / MS));
    assert_eq!(times.len(), 4);
    for (ms, step) in times.iter().zip([40, 100, 260, 320]) {
        assert!((ms - step * STEP_MS).abs() <= STEP_MS, "{times:?}");
    }
    assert_eq!((latest.verdict, since_ns / MS), (Verdict::Healthy, 21_000));
}

#[test]
fn hiccups_raise_no_alarm() {
    let (status, alarms) = judge(3000, |step| (step % 150 >= 140).then_some(3));
    assert_eq!((alarms, blamed(&status.so_far)), (vec![], vec![]));
}
