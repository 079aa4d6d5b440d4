//! Sweeps whose jobs Slurm accepts and never starts, and sweeps under a user's own settings.

use super::{SITE, parts, stand_in};
use crate::support::Need::Cluster;
use crate::support::{Lab, eventually, require};

/// These need the accounting database or minutes of waiting, so they are put in place of the reason of a job that is held.
const REASONS: [&str; 6] = [
    "QOSNotAllowed",
    "AccountNotAllowed",
    "ReservationDeleted",
    "QOSMaxCpuPerNode",
    "JobHoldMaxRequeue",
    "Job's QOS not permitted to use this partition (main allows high not low)",
];

/// The partition `small`, which is down at first.
struct Partition<'a>(&'a Lab);

impl Partition<'_> {
    fn create(lab: &Lab) -> Partition<'_> {
        lab.ok("scontrol create partition=small Nodes=n4 State=DOWN");
        Partition(lab)
    }
}

impl Drop for Partition<'_> {
    fn drop(&mut self) {
        self.0.sh("scancel -p small; scontrol delete partition=small");
    }
}

#[test]
fn a_run_that_can_never_start_gets_a_verdict() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    let swaps =
        (0..).zip(REASONS).map(|(task, reason)| format!("s/|{task}|PENDING|.*/|{task}|PENDING|{reason}/\n"));
    lab.write("swaps", &swaps.collect::<String>());
    stand_in(&lab, "squeue", r#""$real" "$@" | sed -f "$lab/swaps""#);
    lab.write("held.yaml", "command: 'true'\nslurm: {hold: true}\nsweep: {repeats: 6}");
    let held = lab.start(&format!("{SITE} rankscope sweep held.yaml -o held"));

    // Slurm refuses such a job outright, unless the limit comes after it.
    let _partition = Partition::create(&lab);
    lab.write("big.yaml", "command: 'true'\nslurm: {partition: small, mem: 100}\nsweep: {repeats: 1}");
    let big = lab.start("rankscope sweep big.yaml -o big");
    eventually("the job", || (!lab.ok("squeue -h -p small").is_empty()).then_some(()));
    lab.ok("scontrol update partition=small MaxMemPerNode=10 State=UP");

    let (code, verdict, _) = parts(big.wait());
    assert!(code == Some(1) && verdict.contains("Slurm would never start it (MaxMemPerLimit)"), "{verdict}");
    let (code, _, notes) = parts(held.wait());
    assert_eq!(code, Some(1));
    for reason in REASONS {
        assert!(notes.contains(&format!("Slurm would never start it ({reason})")), "{notes}");
    }
    lab.await_jobs();
}

#[test]
fn a_sweeps_jobs_get_the_settings_that_a_run_would() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    let names = "SLURM_CPU_BIND SLURM_HINT SLURM_PMIX_FENCE SLURM_SACK_SOCKET SLURM_LABELIO";
    let settings = "SLURM_CPU_BIND=none SLURM_HINT=compute_bound SLURM_PMIX_FENCE=ring SLURM_SACK_SOCKET=/s SLURM_LABELIO=1";
    lab.write(
        "s.yaml",
        &format!("command: printenv {names} | xargs >$NAME\nlauncher: none\nslurm: {{nodes: 1}}\nprofile: {{agent: false}}\nsweep: {{repeats: 1}}"),
    );
    let commands = [
        format!("NAME=run {settings} rankscope run s.yaml"),
        format!("NAME=sweep {settings} rankscope sweep s.yaml -o outside"),
        format!("NAME=nested salloc -Q env {settings} rankscope sweep s.yaml -o inside"),
    ];
    commands.map(|line| lab.start(&line)).into_iter().for_each(|job| assert!(job.wait().status.success()));
    assert_eq!([lab.read("run"), lab.read("sweep")], ["none compute_bound ring /s 1\n"; 2]);
    // Within a job, only those are kept that cannot be the job's own.
    assert_eq!(lab.read("nested"), "none compute_bound ring /s\n");
}
