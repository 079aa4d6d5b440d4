//! Which rank failed first.

use rankscope_analysis::{Report, analyse};
use rankscope_trace::sketch::{MS, barrier, mpi};
use rankscope_trace::timeline::{Job, Outcome};
use rankscope_trace::{Death, Ending, NodeTime, Timeline};

/// A run whose ranks, all on one node, end at a time and in a way: a signal, `oom`, an exit code, `unread`
/// for a status that the agent missed, or `unseen` with no agent. `alone` after a way adds that evidence.
fn ended_with(ends: &[(i64, &str)], change: impl FnOnce(&mut Timeline)) -> Report {
    let sketch = (0..).zip(ends).fold(Timeline::sketch(), |run, (rank, &(ms, way))| {
        run.rank(rank, [barrier(10, 20), mpi("MPI_Send", ms, ms)]).change(|process| {
            let (way, is_alone) = way.strip_suffix(" alone").map_or((way, None), |way| (way, Some(true)));
            let time = NodeTime(process.wall.raw.0 + ms * MS);
            let signal = if way == "oom" { "SIGKILL" } else { way };
            process.ending = if way == "unseen" { Ending::Open } else { Ending::Killed };
            process.death = (way != "unseen").then(|| Death {
                after: time,
                by: time,
                signal: signal.starts_with("SIG").then(|| signal.into()),
                exit_code: way.parse().ok(),
                out_of_memory: Some(way == "oom"),
                is_alone,
            });
        })
    });
    let mut timeline = sketch.build().unwrap();
    (timeline.job.outcome, timeline.job.exit_code) = (Outcome::Completed, Some(0));
    change(&mut timeline);
    analyse(&timeline, None).unwrap()
}

fn ended(ends: &[(i64, &str)], change: impl FnOnce(&mut Job)) -> Report {
    ended_with(ends, |timeline| change(&mut timeline.job))
}

/// The ranks that may have been first, or `None` for a stop from outside.
fn first(report: &Report) -> Option<Vec<u32>> {
    assert_ne!(report.ending.is_some(), report.stopped.is_some());
    let ending = report.ending.as_ref()?;
    assert_eq!(ending.rank, Some(ending.candidates[0]).filter(|_| ending.candidates.len() == 1));
    Some(ending.candidates.clone())
}

fn in_script(ends: &[(i64, &str)]) -> Option<Vec<u32>> {
    first(&ended(ends, |_| ()))
}

#[test]
fn the_ranks_that_a_launcher_stops_are_not_the_first() {
    for way in ["SIGSEGV", "SIGKILL", "oom", "3", "0"] {
        assert_eq!(in_script(&[(1001, "SIGTERM"), (1000, way), (1002, "SIGTERM")]), Some(vec![1]), "{way}");
    }
    assert_eq!(in_script(&[(1000, "SIGKILL"), (1000, "SIGSEGV")]), Some(vec![1]));
    assert_eq!(in_script(&[(1100, "1"), (1000, "SIGKILL")]), Some(vec![1]));
    assert_eq!(in_script(&[(2000, "SIGTERM"), (1000, "SIGTERM")]), Some(vec![1]));
}

#[test]
fn among_ranks_that_all_die_of_sigkill_one_is_named_only_on_evidence() {
    assert_eq!(in_script(&[(1003, "SIGKILL"), (1000, "SIGKILL")]), Some(vec![0, 1]));
    assert_eq!(in_script(&[(1003, "SIGKILL"), (1000, "SIGKILL alone")]), Some(vec![1]));
    assert_eq!(in_script(&[(2000, "SIGKILL"), (1000, "SIGKILL")]), Some(vec![1]));
}

#[test]
fn a_signal_that_only_one_rank_got_is_no_stop_from_outside() {
    assert_eq!(in_script(&[(1003, "SIGTERM"), (1000, "SIGALRM")]), Some(vec![1]));
    assert_eq!(in_script(&[(1003, "SIGKILL"), (1000, "SIGTERM alone")]), Some(vec![1]));
    assert_eq!(in_script(&[(1003, "SIGKILL"), (1000, "SIGTERM")]), Some(vec![0, 1]));
    assert_eq!(in_script(&[(1003, "SIGUSR1"), (1000, "SIGUSR1")]), None);
}

#[test]
fn an_abort_that_may_answer_another_ranks_error_does_not_clear_that_rank() {
    let sketch = [(1200, "1"), (1000, "SIGPIPE"), (1300, "SIGTERM")];
    let without_mpi =
        ended_with(&sketch, |timeline| timeline.ranks.iter_mut().for_each(|rank| rank.mpi_library = None));
    assert_eq!(first(&without_mpi), Some(vec![0, 1]));
}

#[test]
fn ranks_that_end_alike_and_together_share_what_is_known() {
    let ending = ended(&[(1001, "2"), (1000, "2"), (2000, "SIGTERM")], |_| ()).ending.unwrap();
    assert_eq!((ending.rank, ending.candidates, ending.exit_code), (None, vec![0, 1], Some(2)));
}

#[test]
fn an_end_that_nobody_saw_has_no_signal_and_an_order_only_if_it_is_plain() {
    let ending = ended(&[(2000, "unseen"), (1000, "unseen")], |_| ()).ending.unwrap();
    assert_eq!((ending.rank, ending.signal, ending.out_of_memory), (Some(1), None, None));
    assert_eq!(in_script(&[(1500, "unseen"), (1000, "unseen")]), Some(vec![0, 1]));
    assert_eq!(in_script(&[(2000, "SIGTERM"), (1000, "unread")]), Some(vec![1]));
}

#[test]
fn a_stop_from_outside_blames_nobody_but_hides_no_earlier_failure() {
    assert_eq!(in_script(&[(1001, "SIGTERM"), (1000, "SIGTERM")]), None);
    assert_eq!(in_script(&[(1001, "SIGINT"), (1000, "SIGINT"), (6000, "SIGKILL")]), None);
    let told_at = |ms: i64, ends| {
        first(&ended(ends, |job| {
            (job.outcome, job.stop_wall_ns) = (Outcome::Killed, Some(job.start_wall_ns + ms * MS))
        }))
    };
    assert_eq!(told_at(990, &[(6000, "SIGKILL"), (1000, "1")]), None);
    assert_eq!(told_at(990, &[(6000, "SIGKILL"), (1000, "SIGABRT")]), None);
    assert_eq!(told_at(5990, &[(6000, "SIGKILL"), (1000, "1")]), Some(vec![1]));
}
