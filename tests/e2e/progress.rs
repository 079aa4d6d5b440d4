//! A job that is cut short while it works is judged by the time that it was recorded for.

use std::time::Instant;

use serde_json::json;

use crate::support::{Lab, eventually};

fn flowed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_job_with_a_collector_is_not_cancelled_and_keeps_its_straggler() {
    let lab = Lab::local();
    lab.compile("tests/programs/collector.c");
    let job =
        lab.start("exec rankscope run -o run --hang-timeout 2s --cancel-on-hang -- mpirun -n 4 ./collector");
    eventually("110 turns", || {
        assert!(!job.stderr().contains("seems to hang"));
        lab.path("turns").exists().then_some(())
    });
    job.signal(libc::SIGTERM);
    job.wait();
    let report = lab.run("run").report;
    assert_eq!(json!([report["ending"], report["stopped"]["step"]]), json!([null, 0]));
    assert_eq!(
        json!([report["findings"][0]["kind"], report["findings"][0]["ranks"]]),
        json!(["straggler", [2]])
    );
}

/// Rank 1 sleeps for so many hundredths of a second before each of so many barriers.
const PAUSES: &str = r#"
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int count, char **words) {
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int turn = 0; turn < atoi(words[2]); turn++) {
        for (int nap = 0; rank == 1 && nap < atoi(words[1]); nap++) usleep(10000);
        MPI_Barrier(MPI_COMM_WORLD);
        fclose(fopen("turned", "w"));
    }
    MPI_Finalize();
}
"#;

const TREE: &str = r#"tree() { echo "$1"; for child in $(pgrep -P "$1"); do tree "$child"; done; }"#;

fn with_pauses() -> Lab {
    let lab = Lab::local();
    lab.write("pauses.c", PAUSES);
    lab.ok("mpicc -o pauses pauses.c");
    lab
}

#[test]
fn a_job_that_was_suspended_is_not_cancelled() {
    let lab = with_pauses();
    let job = lab.start(
        "echo $$ >supervisor; exec rankscope run -o run --hang-timeout 3s --cancel-on-hang -- mpirun -n 2 ./pauses 150 2",
    );
    eventually("a turn", || lab.path("turned").exists().then_some(()));
    lab.ok(&format!("{TREE}; all=$(tree $(cat supervisor)); kill -STOP $all; sleep 4.5; kill -CONT $all"));
    assert!(job.wait().status.success());
}

#[test]
fn a_stuck_step_is_cancelled_with_its_script_but_only_once_the_other_step_has_ended() {
    let lab = with_pauses();
    let script = "mpirun -n 2 $PWD/pauses 99999 1 & mpirun -n 2 ./pauses 2 200 && echo finished; wait";
    let output =
        lab.sh(&format!("rankscope run -o run --hang-timeout 1s --cancel-on-hang -- sh -c '{script}'"));
    assert_eq!((output.status.success(), &output.stdout[..]), (false, &b"finished\n"[..]));
    eventually("the ranks' end", || (!lab.sh("pgrep -f $PWD/[p]auses").status.success()).then_some(()));
}

#[test]
fn a_job_that_is_killed_with_its_agent_ends_then_and_not_at_the_report() {
    let lab = Lab::local();
    lab.compile("tests/programs/failing.c");
    let began = Instant::now();
    let job = lab.start("echo $$ >supervisor; exec rankscope run -o run -- mpirun -n 2 ./failing never");
    lab.await_file("ready.1");
    lab.ok(&format!("{TREE}; all=$(tree $(cat supervisor)); kill -STOP $all; kill -KILL $all; true"));
    job.wait();
    let lived_ns = began.elapsed().as_nanos() as i64;
    // Until its journals are a few seconds old, a job with no supervisor is taken to be running.
    let report = eventually("the end", || {
        Some(lab.run("run").report).filter(|report| report["job"]["outcome"] != "running")
    });
    assert!(report["steps"][0]["duration_ns"].as_i64().unwrap() < lived_ns, "{}", report["steps"]);
    assert_eq!(json!([report["job"]["outcome"], report["ending"]]), json!(["killed", null]));
    assert_ne!(report["findings"][0]["kind"], "hang");
}

#[test]
fn the_time_past_the_size_budget_is_not_recorded_and_not_judged() {
    let lab = Lab::local();
    lab.compile("tests/programs/steady.c");
    lab.ok("rankscope run -o run --size-budget 60K --no-live -- mpirun -n 2 ./steady 200 200 10000");
    let run = lab.run("run");
    let [unrecorded_ns, shutdown_ns] =
        ["not_recorded_ns", "shutdown_ns"].map(|key| run.report[key].as_i64().unwrap());
    let after = "SELECT max(end_ns) - min(detail_end_ns) FROM ranks";
    assert_eq!(unrecorded_ns + shutdown_ns, run.number(after));
    let finalize =
        run.report["after_size_budget"].as_array().unwrap().iter().find(|it| it["name"] == "MPI_Finalize");
    assert!(shutdown_ns <= 2 * finalize.unwrap()["time_ns"].as_i64().unwrap(), "{shutdown_ns}");
    let text = flowed(&lab.ok("rankscope report run"));
    assert!(text.contains("was not recorded, since the size budget was spent, and is not judged."), "{text}");
    assert!(!text.contains("of this job is") && !text.contains("No rank holds"), "{text}");
}
