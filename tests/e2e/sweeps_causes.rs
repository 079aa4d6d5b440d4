//! What the code did, what the machine did, and who only waited. `tests/programs/troubled.c` is the job.

use serde_json::{Value, json};

use crate::support::Need::{Cluster, Program};
use crate::support::{Lab, require};
use crate::sweeps::{rows, verdict};

/// Each attempt takes its trouble from the first line of `troubles`, and removes that.
fn prepare(lab: &Lab, launch: &str) {
    lab.compile("tests/programs/troubled.c");
    lab.write(
        "worker",
        "#!/bin/bash\nread -r trouble < troubles\nsed -i 1d troubles\nexec ./troubled \"$trouble\"\n",
    );
    // At this threshold the load of other tests disturbs nothing.
    let sweep = "sweep: {repeats: 1, retries: 1, time: window, threshold: 100%}";
    lab.write("s.yaml", &format!("command: ./worker\nranks: 1\n{launch}\n{sweep}"));
}

/// The exit code and the point of a night, which has used up all of its troubles.
fn night(lab: &Lab, troubles: &str) -> (i32, Value) {
    lab.write("troubles", &(troubles.replace(' ', "\n") + "\n"));
    let (code, found) = verdict(lab, "rankscope sweep s.yaml -o history --json");
    assert_eq!(lab.read("troubles"), "", "{found}");
    (code, found["points"][0].clone())
}

#[track_caller]
fn assert_not_judged((code, point): (i32, Value), kind: &str) {
    assert_eq!(
        (code, &point["verdict"], &point["disturbances"][0]["kind"], &point["measures"]),
        (0, &json!("inconclusive"), &json!(kind), &json!([])),
        "{point}"
    );
}

fn survives_pauses(lab: &Lab) {
    assert_not_judged(night(lab, "pause pause"), "paused");
    assert_eq!(night(lab, "pause none").1["verdict"], "baseline");
    let recorded = "SELECT attempts, failure, disturbance IS NULL FROM runs JOIN accounts ON run = id";
    assert_eq!(rows(lab, recorded), ["2 None 0", "2 None 1"]);
}

#[test]
fn a_disturbed_run_is_repeated_and_a_disturbed_night_hides_no_regression() {
    require!(Program("mpirun"), Program("python3"));
    let lab = Lab::local();
    prepare(&lab, "launcher: mpirun\nlauncher_args: [--bind-to, none]");
    survives_pauses(&lab);
    let hog = lab.start("exec ./troubled hog");
    assert_not_judged(night(&lab, "stray stray"), "no_core");
    lab.write("calm", "");
    hog.wait();
    let (code, point) = night(&lab, "slow");
    assert_eq!(
        (code, &point["since"]["night"], &point["since"]["previous_night"]),
        (3, &json!(4), &json!(2)),
        "{point}"
    );
}

#[test]
fn a_paused_task_of_an_array_is_repeated() {
    require!(Cluster, Program("python3"));
    let lab = Lab::on_cluster();
    prepare(&lab, "launcher: srun\nlauncher_args: [--mpi=pmix]");
    survives_pauses(&lab);
    lab.await_jobs();
}

#[test]
fn compare_names_the_late_ranks_file_call_and_not_the_barrier() {
    require!(Program("mpirun"));
    let lab = Lab::local();
    lab.compile("tests/programs/troubled.c");
    lab.ok("for it in none files; do rankscope run -o $it -- mpirun -n 2 ./troubled $it; done");
    for order in ["none files", "files none"] {
        let found = verdict(&lab, &format!("rankscope compare {order} --json")).1;
        assert_eq!(
            (&found["cause"]["name"], &found["cause"]["ranks"], &found["late_ranks"]),
            (&json!("MPI_File_write_at"), &json!([1]), &json!([1])),
            "{found}"
        );
        assert!(found["moved"].as_array().unwrap().contains(&json!("file_io")), "{found}");
    }
}
