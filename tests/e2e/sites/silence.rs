//! A Slurm that is slow or fails for a while is still a Slurm, and never holds the job up for long.

use super::{SITE, TIMED_OUT, parts, stand_in};
use crate::support::Need::Cluster;
use crate::support::{Lab, require};

const JOB: &str = "command: echo on $SLURMD_NODENAME | tee -a ran\nranks: 1\nslurm: {nodelist: n2}\nprofile: {agent: false}";

#[test]
fn a_job_is_queued_once_scontrol_answers_again() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    lab.write("job.yaml", JOB);
    let flaky = format!(
        r#"echo >>"$lab/asked"
case $(wc -l <"$lab/asked") in 1) echo 'scontrol: {TIMED_OUT}' >&2; exit 1 ;; 2) kill -SEGV $$ ;; 3) exit 0 ;; esac
exec "$real" "$@""#
    );
    stand_in(&lab, "scontrol", &flaky);
    assert_eq!(lab.ok(&format!("{SITE} rankscope run job.yaml")), "on n2\n");
}

#[test]
fn a_job_is_not_run_on_the_login_node_while_scontrol_fails_or_hangs() {
    let lab = Lab::local();
    lab.write("job.yaml", JOB);
    let faults = [
        format!("echo 'scontrol: {TIMED_OUT}' >&2; exit 1"),
        "echo 'scontrol: error: something unheard of' >&2; exit 1".into(),
        "exec sleep 200".into(),
    ];
    let start = |(number, fault): (usize, &String)| {
        lab.write(&format!("site{number}/scontrol"), &format!("#!/bin/sh\n{fault}\n"));
        lab.start(&format!("PATH=$PWD/site{number}:$PATH RANKSCOPE_SLURM_TIMEOUT=1 rankscope run job.yaml"))
    };
    for job in faults.iter().enumerate().map(start).collect::<Vec<_>>() {
        let (code, _, error) = parts(job.wait());
        assert!(code == Some(1) && error.contains("Slurm does not answer"), "{error}");
    }
    assert!(!lab.path("ran").exists() && !lab.path("rankscope-runs").exists());
}

#[test]
fn commands_that_hang_within_a_job_cost_neither_the_job_nor_its_agents() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    ["scontrol", "squeue"].into_iter().for_each(|program| stand_in(&lab, program, "exec sleep 200"));
    let script =
        "until ls run/journals/agent* >/dev/null 2>&1; do sleep 0.05; done; srun sleep 0.2; echo ran; exit 7";
    lab.write("job.sbatch", &format!("#!/bin/sh\n#SBATCH -o out\n{script}\n"));
    let export = "--export=ALL,PATH=$PWD/site:$PATH,RANKSCOPE_SLURM_TIMEOUT=1";
    let job = lab.sh(&format!("rankscope submit job.sbatch -o run --wait --sbatch={export}"));
    assert_eq!((job.status.code(), lab.read("out").as_str()), (Some(7), "ran\n"));
    assert_eq!(lab.ok("ls run/nodes | wc -l"), "1\n");
}
