//! Sweeps at a site that limits, requeues and suspends jobs, and starts the sweep itself as one.

use crate::support::Need::{Cluster, Program};
use crate::support::{Lab, eventually, require};
use crate::sweeps::rows;

/// Notes its input and its task, and waits for the file `go`. Told to stop, it exits as if it had finished.
const WORKER: &str = r#"#!/bin/bash
trap 'exit 0' TERM
echo "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" > "$1.task"
until [[ -e go ]]; do sleep 0.1; done
"#;

#[test]
fn a_run_that_was_requeued_or_suspended_is_measured_afresh() {
    require!(Cluster, Program("python3"));
    let lab = Lab::on_cluster();
    lab.write("worker", WORKER);
    lab.write(
        "s.yaml",
        "command: ./worker {{ fate }}\nlauncher: srun\nprofile: {agent: false}\n\
         sweep: {matrix: {fate: [requeued, suspended, spared]}, repeats: 1}",
    );
    let sweep = lab.start("exec rankscope sweep s.yaml -o history");
    let [requeued, suspended, _] =
        ["requeued", "suspended", "spared"].map(|fate| lab.await_file(&format!("{fate}.task")));
    lab.ok(&format!(
        "scontrol requeue {requeued} && scontrol suspend {suspended} && scontrol resume {suspended}"
    ));
    eventually("the requeue", || {
        (lab.ok(&format!("squeue -h -j {requeued} -o %T")) == "PENDING\n").then_some(())
    });
    // Slurm would hold it back for two minutes. A node refuses it within the second in which it was stopped.
    lab.ok(&format!("touch go; scontrol update jobid={requeued} starttime=now+2"));
    let output = sweep.wait();
    let notes = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && notes.contains("tried again: it was suspended"), "{notes}");
    let recorded =
        "SELECT label, attempts, failure, substr(path, 20) FROM runs JOIN points ON points.id = point";
    let expected =
        ["fate=requeued 2 None p1-r1.1.1", "fate=suspended 2 None p2-r1.2", "fate=spared 1 None p3-r1.1"];
    assert_eq!(rows(&lab, recorded), expected);
    lab.await_jobs();
}

/// Slurm's limits need its accounting database. This refuses in the same words when a third task would be queued.
const LIMITED_SBATCH: &str = r#"#!/bin/bash
last=$(grep -oP -- '--array=0-\K\d+' <<< "$*")
if (($(squeue -h -r -o %j | grep -c '^limited\.') + last + 1 > 2)); then
    echo "$*" >> refused
    echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2
    echo "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)" >&2
    exit 1
fi
PATH=${PATH#*:} exec sbatch "$@"
"#;

#[test]
fn the_scrontab_entry_runs_a_night_under_a_limit_on_queued_jobs() {
    require!(Cluster, Program("python3"));
    let lab = Lab::on_cluster();
    lab.write("site/sbatch", LIMITED_SBATCH);
    lab.write(".bash_profile", "PATH=$HOME/site:$HOME/bin:$PATH");
    lab.write(
        "app/sweep.yaml",
        "name: limited\ncommand: echo $SLURM_PROCID ${SLURM_MEM_PER_NODE:-any} ${SLURM_RESTART_COUNT:-first} >> ledger\n\
         ranks: 2\nprofile: {agent: false}\nsweep: {repeats: 4}",
    );
    // As scrontab makes a job of an entry: it has hardly any environment, and each night is a restart of it.
    lab.ok("(echo '#!/bin/sh'; sed -E 's/^#SCRON/#SBATCH/; s/^0 1 \\* \\* \\* //' \"$REPOSITORY/slurm/nightly.scrontab\") > entry");
    lab.ok("env -i HOME=\"$HOME\" SLURM_CONF=\"$SLURM_CONF\" \"$(command -v sbatch)\" --mem=77 --export=ALL,SLURM_RESTART_COUNT=9 entry");
    lab.await_jobs();
    let log = lab.read("nightly-sweep.log");
    assert!(
        log.contains("1 of 1 point set as the baseline.") && lab.read("refused").contains("--array=0-3"),
        "{log}"
    );
    assert_eq!(lab.ok("sort app/ledger | uniq -c | xargs"), "4 0 any first 4 1 any first\n");

    // Under plain cron, Slurm may be out of reach. The login node is then no place for the jobs.
    let lost = lab.sh("SLURM_CONF=/dev/null rankscope sweep app/sweep.yaml -o app-history");
    let error = String::from_utf8(lost.stderr).unwrap();
    assert!(lost.status.code() == Some(1) && error.contains("night 1 ran through Slurm"), "{error}");
}
