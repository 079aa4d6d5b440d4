//! GPU work that does not end, and work that only seems so.

use serde_json::json;

use super::{gaps, kernels};
use crate::support::Need::{Cluster, Tool};
use crate::support::{Lab, Run, require};

/// Runs a job until the watchdog ends it, and returns its one finding's ranks, place and text.
fn hang_of<'a>(lab: &'a Lab, launch: &str, script: &str) -> (Run<'a>, String) {
    lab.write("script", script);
    let output = lab.sh(&format!(
        "rankscope run -o run --hang-timeout 2.5s --cancel-on-hang -- {launch} gpu-script script"
    ));
    assert!(!output.status.success());
    let run = lab.run("run");
    let finding = &run.report["findings"][0];
    assert_eq!(finding["kind"], "hang", "{}", run.report["positions"]);
    let said = format!("{} {} {}", finding["ranks"], finding["where"], finding["text"]);
    (run, said)
}

#[test]
fn a_stuck_kernel_is_named_and_those_before_it_are_kept() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    let (run, said) =
        hang_of(&lab, "", "repeat 1000 { kernel fine 10us }; kernel stuck forever; kernel queued 1ms; sync");
    assert!(said.starts_with(r#"[0] "stuck" "Rank 0 had been in the kernel stuck for "#), "{said}");
    assert_eq!(run.report["ranks"][0]["last_call"], "stuck");
    assert_eq!(
        run.rows("SELECT name, unfinished, details ->> 'queued', count(*) FROM events WHERE kind = 'kernel' GROUP BY 1"),
        ["fine 0 - 1000", "stuck 1 1 1"]
    );
    assert_eq!(run.report["trust"]["events_lost"], 0);
}

#[test]
fn a_stuck_collective_names_the_ranks_that_never_started_theirs() {
    require!(Cluster, Tool("nvidia"));
    let lab = Lab::on_cluster().with_gpus();
    let script = "repeat 3 { allreduce 1MiB 1ms; sync }
        on 1 { kernel stuck forever }; on 2 { sleep 1000s }; allreduce 1MiB 1ms; sync";
    let (run, said) = hang_of(&lab, "srun -N4 -n4", script);
    assert!(
        said.starts_with(r#"[1,2] "stuck" "Ranks 0,3 had been in the kernel ncclDevKernel_AllReduce"#),
        "{said}"
    );
    assert!(said.contains("waiting for ranks 1-2, which never started theirs"), "{said}");
    assert_eq!(run.report["ranks"][2]["last_call"], json!(null));
    assert_eq!(run.number("SELECT count(*) FROM collectives"), 3);
}

#[test]
fn a_long_kernel_that_ends_is_no_hang() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    // Each of the long ones is fetched without its times. A GPU that is only never idle is left alone.
    lab.write(
        "script",
        "kernel alone 1500ms; sync; kernel first 1500ms; kernel second 1ms; sync
         kernel busy 100ms; repeat 15 { kernel busy 100ms; sleep 100ms }; sync; sleep 500ms; kill",
    );
    lab.sh("rankscope run -o run --hang-timeout 1s -- gpu-script script");
    let run = lab.run("run");
    assert_eq!(kernels(&run), format!("alone{}", " busy".repeat(16)));
    assert_eq!(run.report["ranks"][0]["last_call"], json!(null));
    assert_ne!(run.report["findings"][0]["kind"], "hang");
    let estimated =
        run.number("SELECT end_ns - start_ns FROM events WHERE details ->> 'times' = 'estimated'");
    assert!((1_500_000_000..2_000_000_000).contains(&estimated), "{estimated}");
    assert_eq!((gaps(&run), &run.report["trust"]["events_lost"]), (vec!["untimed".into()], &json!(2)));
    assert!(run.warnings().contains("taken for stuck"));
}

#[test]
fn collectives_still_match_after_one_that_was_taken_for_stuck() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    lab.write(
        "script",
        "allreduce 1MiB 1ms; sync; on 1 { sleep 1500ms }; repeat 2 { allreduce 1MiB 1ms; kernel k 1ms }; sync
         repeat 3 { on 1 { sleep 20ms }; allreduce 2MiB 1ms; sync }",
    );
    lab.ok("rankscope run -o run --hang-timeout 1s -- mpirun -np 2 gpu-script script");
    let run = lab.run("run");
    assert_eq!(gaps(&run), ["untimed"]);
    assert_eq!(run.rows("SELECT collectives, unmatched, causality_violations FROM steps"), ["6 0 0"]);
}

#[test]
fn a_rank_inside_an_nccl_call_has_a_position() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    lab.write("script", "allreduce 1MiB; sync; on 0 { split half 0 } else { sleep 2500ms; kill }");
    lab.sh("rankscope run -o run -- mpirun -np 2 gpu-script script");
    let run = lab.run("run");
    assert_eq!(run.report["ranks"][0]["last_call"], "ncclCommSplit");
    assert!(
        run.report["positions"].to_string().contains("rank 0 had been in ncclCommSplit for"),
        "{}",
        run.report["positions"]
    );
}
