//! No doubt about whether a job lives costs any of its data. `tests/programs/gated.c` is the job.

use super::{SITE, TIMED_OUT, stand_in};
use crate::support::Need::Cluster;
use crate::support::{AGENT_PID, Lab, Run, eventually, require};

const READERS: [&str; 7] = [
    "status run",
    "report run",
    "hotspots run",
    "sql run 'SELECT 1'",
    "view run -o page.html",
    "export run --format chrome -o exported.json",
    "compare run run",
];
const JOURNALS: &str = "ls run/journals";

fn barriers(run: &Run) -> i64 {
    run.number("SELECT count(*) FROM events WHERE name = 'MPI_Barrier'")
}

fn await_barriers(lab: &Lab, count: i64) {
    eventually("the barriers", || (lab.read("barriers").trim() == count.to_string()).then_some(()));
    eventually("a report with them", || (barriers(&lab.run("run")) == count).then_some(()));
}

#[test]
fn a_job_that_is_taken_for_dead_loses_nothing() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    lab.compile("tests/programs/gated.c");
    lab.write("job.sbatch", "#!/bin/sh\nsrun --mpi=pmix sh -c 'echo $$ >pid; exec ./gated first second'\n");
    let job = lab.ok("rankscope submit job.sbatch -o run --sbatch=--parsable");
    await_barriers(&lab, 20);
    let status = || lab.ok(&format!("{SITE} rankscope status run --json"));

    stand_in(&lab, "squeue", &format!("echo 'squeue: {TIMED_OUT}' >&2; exit 1"));
    assert!(status().contains("cannot tell whether the job is still running"));
    stand_in(&lab, "squeue", "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1");
    eventually("journals that outweigh Slurm", || status().contains(r#""outcome": "running""#).then_some(()));

    // With its processes stopped, nothing at all shows that it lives.
    let agent = AGENT_PID;
    let node = lab.ok(&format!("squeue -h -o %N -j {job}"));
    let victims = lab.ok(&format!("echo {agent} $(cat pid)"));
    lab.on_node(node.trim(), &format!("kill -STOP {victims}"));
    lab.ok("touch -d '1 hour ago' run/journals/*");
    let journals = lab.ok(JOURNALS);
    for command in READERS.into_iter().chain(["merge run"]) {
        lab.ok(&format!("rm -f run/timeline.db; {SITE} rankscope {command}"));
        assert_eq!(lab.ok(JOURNALS), journals, "{command}");
    }
    assert!(status().contains(r#""outcome": "killed""#));

    lab.on_node(node.trim(), &format!("touch first; kill -CONT {victims}"));
    await_barriers(&lab, 40);
    lab.write("second", "");
    lab.await_jobs();
    let run = lab.run("run");
    run.assert_whole(1);
    assert_eq!((barriers(&run), run.report["job"]["outcome"].as_str()), (60, Some("completed")));
    assert_eq!(lab.ok(JOURNALS), "");
}

#[test]
fn a_report_picks_up_what_came_after_the_last_one_whatever_the_times_of_the_files() {
    let lab = Lab::local();
    lab.compile("tests/programs/gated.c");
    lab.ok("mpirun -n 1 rankscope exec -o run ./gated");
    let journals = lab.ok(JOURNALS);
    assert_eq!((barriers(&lab.run("run")), lab.ok(JOURNALS)), (20, journals));
    // As from a node whose clock is behind, or a rank that wrote while the timeline was being made.
    lab.ok("mpirun -n 1 rankscope exec -o run ./gated && touch -d '1 hour ago' run/journals/*");
    assert_eq!(barriers(&lab.run("run")), 40);
    // As from an agent that turned its journal into databases only after a report had been made.
    lab.ok("mpirun -n 1 rankscope exec -o late ./gated && rankscope merge late && mv late/ranks/* run/ranks");
    assert_eq!(barriers(&lab.run("run")), 60);

    let timeline = lab.ok("stat -c %i run/timeline.db");
    lab.ok("rankscope report run");
    assert_eq!(lab.ok("stat -c %i run/timeline.db"), timeline, "with no news there is no merge");
}
