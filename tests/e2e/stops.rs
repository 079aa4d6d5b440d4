//! A rank's `stops` are the stretches in which it could not run, and no others. `tests/programs/naps.c` is the job.

use crate::support::Need::{Freezer, Program};
use crate::support::{Lab, Run, require};

const MS: i64 = 1_000_000;
/// What `docs/formats.md` lets a stretch have beside its stop, and 50 ms of waiting for a core.
const MARGIN_NS: i64 = (125 + 50) * MS;
/// `$ranks` are the ranks, and `$all` the supervisor and all below it.
const PROCESSES: &str = r#"tree() { echo "$1"; for child in $(pgrep -P "$1"); do tree "$child"; done; }
    ranks=$(cat pid.0 pid.1); all=$(tree $(cat supervisor))"#;

/// Runs a script once the job's two ranks have had their long sleep.
fn disturbed<'a>(lab: &'a Lab, script: &str) -> Run<'a> {
    lab.compile("tests/programs/naps.c");
    let job = lab.start("echo $$ >supervisor; exec rankscope run -o run -- mpirun -n 2 ./naps");
    (0..2).for_each(|rank| drop(lab.await_file(&format!("pid.{rank}"))));
    lab.ok(&format!("{PROCESSES}; {script}; sleep 0.2; touch done"));
    assert!(job.wait().status.success());
    lab.run("run")
}

/// Each rank has one stop, no shorter than was planted, and about as long as the rank itself measured.
#[track_caller]
fn assert_one_stop(lab: &Lab, run: &Run, planted_ms: i64) {
    for rank in 0..2 {
        let stops = format!("FROM ranks, json_each(stops) WHERE rank = {rank}");
        assert_eq!(run.number(&format!("SELECT count(*) {stops}")), 1);
        let length_ns = run.number(&format!("SELECT (value ->> 'end') - (value ->> 'start') {stops}"));
        let measured_ns: i64 = lab.await_file(&format!("pause.{rank}")).parse().unwrap();
        assert!(
            (planted_ms * MS..measured_ns + MARGIN_NS + 50 * MS).contains(&length_ns),
            "{length_ns} for {measured_ns}"
        );
        let calls_within = format!(
            "SELECT count(*) FROM events, (SELECT value {stops}) WHERE rank = {rank}
             AND start_ns BETWEEN (value ->> 'start') + {MARGIN_NS} AND (value ->> 'end') - {MARGIN_NS}"
        );
        assert_eq!(run.number(&calls_within), 0);
    }
}

#[test]
fn ranks_that_are_stopped_have_a_stop_and_an_agent_that_is_stopped_alone_gives_none() {
    require!(Program("mpirun"));
    let lab = Lab::local();
    let script = r#"others=$(grep -vxF "$ranks" <<<"$all")
        kill -STOP $others; sleep 0.6; kill -CONT $others; sleep 0.3
        kill -STOP $ranks; sleep 0.6; kill -CONT $ranks"#;
    assert_one_stop(&lab, &disturbed(&lab, script), 600);
}

#[test]
fn ranks_that_are_stopped_with_their_agent_have_a_stop() {
    require!(Program("mpirun"));
    let lab = Lab::local();
    assert_one_stop(&lab, &disturbed(&lab, "kill -STOP $all; sleep 0.6; kill -CONT $all"), 600);
}

#[test]
fn ranks_that_are_frozen_have_a_stop() {
    require!(Program("mpirun"), Freezer);
    let lab = Lab::local();
    let script = r#"freezer=/sys/fs/cgroup/freezer; own=$freezer/rankscope-$$; mkdir $own
        for pid in $ranks; do echo $pid >$own/cgroup.procs; done
        echo FROZEN >$own/freezer.state; sleep 1.2; echo THAWED >$own/freezer.state
        for pid in $ranks; do echo $pid >$freezer/cgroup.procs; done; rmdir $own"#;
    assert_one_stop(&lab, &disturbed(&lab, script), 1200);
}
