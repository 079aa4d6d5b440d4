//! Jobs on another cluster than the login node's. `--clusters` needs an accounting database, so stand-ins make the
//! test cluster that other one.

use super::{SITE, parts, stand_in};
use crate::support::Need::Cluster;
use crate::support::{Lab, eventually, require};

/// The login node's own cluster is `near`, which knows no job and notes each attempt to ask it about one.
fn lab() -> Lab {
    let lab = Lab::on_cluster();
    let route = r#"[[ $SLURM_JOB_ID ]] && exec "$real" "$@"
for word; do [[ $word == --clusters=test ]] && far=1 || words+=("$word"); done
[[ $far ]] || { [[ $* == 'show config' ]] && exec echo 'ClusterName = near'; }
[[ $far ]] || { echo "$0 $*" >>"$lab/misdirected"; echo 'Invalid job id specified' >&2; exit 1; }
[[ $0 == */squeue ]] && echo 'CLUSTER: test'
exec "$real" "${words[@]}""#;
    ["squeue", "scancel", "scontrol"].into_iter().for_each(|program| stand_in(&lab, program, route));
    let sbatch = r#"for word; do [[ $word == --clusters=test ]] && far=1 || words+=("$word"); done
[[ $far || $SLURM_CLUSTERS == test ]] || { echo "$0 $*" >>"$lab/misdirected"; exit 1; }
echo "$(SLURM_CLUSTERS= env -u SLURM_CLUSTERS "$real" "${words[@]}");test""#;
    stand_in(&lab, "sbatch", sbatch);
    lab
}

#[test]
fn a_job_is_followed_and_cancelled_on_its_own_cluster() {
    require!(Cluster);
    let lab = lab();
    lab.write("job.sbatch", "#!/bin/sh\ntrue\n");
    let said =
        lab.ok(&format!("{SITE} rankscope submit job.sbatch -o held --sbatch=-H --sbatch=--clusters=test"));
    assert_eq!(said, format!("Submitted batch job {} on cluster test\n", lab.read("held/logs/slurm-job-id")));
    assert!(lab.ok(&format!("{SITE} rankscope status held --json")).contains(r#""outcome": "running""#));

    lab.write(
        "job.yaml",
        "command: echo up; sleep 100\nlauncher: none\nslurm: {nodes: 1}\nprofile: {agent: false}",
    );
    // A default of the user's must not keep the job from being cancelled.
    let job = lab
        .start(&format!("{SITE} SLURM_CLUSTERS=test SCANCEL_NAME=other exec rankscope run job.yaml -o run"));
    eventually("the output", || (job.stdout() == "up\n").then_some(()));
    let status = lab.ok(&format!("{SITE} rankscope status run --json"));
    assert!(
        status.contains(r#""outcome": "running""#) && !status.contains("cannot tell whether"),
        "{status}"
    );
    job.signal(libc::SIGINT);
    assert_eq!(
        (job.wait().status.code(), lab.read("misdirected")),
        (Some(128 + libc::SIGTERM), String::new())
    );
}

#[test]
fn a_sweep_keeps_to_the_cluster_that_the_environment_names() {
    require!(Cluster);
    let lab = lab();
    lab.write(
        "s.yaml",
        "command: 'true'\nlauncher: none\nslurm: {nodes: {{ nodes }}}\nprofile: {agent: false}\n\
         sweep: {matrix: {nodes: [1, 9]}, repeats: 1}",
    );
    let (code, verdict, _) =
        parts(lab.sh(&format!("{SITE} SLURM_CLUSTERS=test,near rankscope sweep s.yaml")));
    assert!(
        code == Some(1) && verdict.contains("baseline") && verdict.contains("never start it"),
        "{verdict}"
    );
    assert_eq!(
        (lab.read("misdirected"), lab.ok("squeue -h -t pending -o %Z | grep -F $PWD || :")),
        Default::default()
    );
}
