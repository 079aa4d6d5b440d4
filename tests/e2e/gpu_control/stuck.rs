//! GPU work that does not end, and work that only seems so.

use serde_json::json;

use super::{gaps, kernels};
use crate::support::Need::{Cluster, Tool};
use crate::support::{Lab, Run, require};

/// Whether work that has ended shows its times in a buffer that CUPTI holds back is not known, so the
/// stand-in can do either.
const BOTH_CUPTIS: [&str; 2] = ["env", "env CUPTI_TIMES_EARLY=1"];
const STEP: &str = "kernel forward 2ms; allreduce 1MiB 1ms; kernel adam 1ms; sync";

/// The ranks, place and text of a run's one finding.
#[track_caller]
fn hang(run: &Run) -> String {
    let finding = &run.report["findings"][0];
    assert_eq!(finding["kind"], "hang", "{}", run.report["positions"]);
    format!("{} {} {}", finding["ranks"], finding["where"], finding["text"])
}

/// Runs a job until the watchdog ends it.
fn cancelled<'a>(lab: &'a Lab, launch: &str, script: &str) -> Run<'a> {
    lab.write("script", script);
    let output = lab.sh(&format!(
        "rankscope run -o run --hang-timeout 2.5s --cancel-on-hang -- {launch} gpu-script script"
    ));
    assert!(!output.status.success());
    lab.run("run")
}

/// Runs jobs that mostly sleep at the same time. Each is the options and command of `rankscope run`.
fn side_by_side<'a, const N: usize>(lab: &'a Lab, jobs: [String; N]) -> [(Run<'a>, String); N] {
    let started: [_; N] = std::array::from_fn(|index| {
        (index, lab.start(&format!("rankscope run -o run{index} {}", jobs[index])))
    });
    started.map(|(index, job)| {
        let said = String::from_utf8(job.wait().stderr).unwrap();
        (lab.run(&format!("run{index}")), said)
    })
}

fn timed_kernels(run: &Run) -> i64 {
    run.number("SELECT count(*) FROM events WHERE kind = 'kernel' AND details ->> 'times' IS NULL AND NOT unfinished")
}

#[test]
fn a_long_wait_a_deep_queue_and_a_kernel_that_runs_throughout_lose_nothing() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    lab.write(
        "wait",
        "repeat 20 { range step {
            at 10 { on 0 { range checkpoint { sleep 14s } } }
            kernel fwd 20ms; kernel bwd 40ms
            wait stream=1 for=0; allreduce 64MiB 2ms stream=1; wait stream=0 for=1; kernel adam 2ms; sync
        } }",
    );
    lab.write("queue", "repeat 1000 { kernel step 15ms }; repeat 300 { kernel step 15ms; sleep 15ms }; sync");
    lab.write(
        "resident",
        "kernel resident forever stream=5; repeat 150 { thread joined { kernel step 80ms; sync stream=0 } }",
    );
    let [late, early] = BOTH_CUPTIS;
    let [wait, queue, shown_queue, resident] = side_by_side(
        &lab,
        [
            "-- mpirun -n 3 gpu-script wait".into(),
            format!("--hang-timeout 4s -- {late} gpu-script queue"),
            format!("--hang-timeout 4s --cancel-on-hang -- {early} gpu-script queue"),
            "-- gpu-script resident".into(),
        ],
    );

    let (run, _) = wait;
    run.assert_whole(3);
    assert_eq!(timed_kernels(&run), 3 * 20 * 4);
    let finding = &run.report["findings"][0];
    assert_eq!([&finding["ranks"], &finding["where"]], [&json!([0]), &json!("checkpoint")]);
    let caused_ns = run.report["ranks"][0]["caused_ns"].as_i64().unwrap();
    assert!((27_500_000_000..30_000_000_000).contains(&caused_ns), "{caused_ns}");

    for (run, said) in [queue, shown_queue] {
        run.assert_whole(1);
        assert_eq!(timed_kernels(&run), 1300);
        assert!(!said.contains("seems to hang"));
    }

    let (run, _) = resident;
    assert_eq!((timed_kernels(&run), &run.report["trust"]["events_lost"]), (150, &json!(1)));
    assert!(run.report["window_ns"].as_i64().unwrap() > 12_000_000_000);
}

#[test]
fn a_stuck_kernel_is_named_and_those_before_it_are_kept() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    let run = cancelled(
        &lab,
        "",
        "repeat 1000 { kernel fine 10us }; kernel stuck forever; kernel queued 1ms; sync",
    );
    let said = hang(&run);
    assert!(said.starts_with(r#"[0] "stuck" "Rank 0 had been in the kernel stuck for "#), "{said}");
    assert_eq!(run.report["ranks"][0]["last_call"], "stuck");
    assert_eq!(
        run.rows("SELECT name, unfinished, details ->> 'queued', count(*) FROM events WHERE kind = 'kernel' GROUP BY 1"),
        ["fine 0 - 1000", "stuck 1 1 1"]
    );
    assert_eq!(run.report["trust"]["events_lost"], 0);
}

#[test]
fn a_job_that_is_killed_with_no_notice_is_told_as_exactly_as_cupti_allows() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    // A graph's kernels are launched at once, so that they share a buffer.
    let stuck = "thread { sleep 6s; kill }; sync";
    lab.write("queue", &format!("capture all {{ repeat 10 {{ kernel fine 10us }}; kernel stuck forever; kernel queued 1ms }}; launch all; {stuck}"));
    lab.write("alone", &format!("kernel fine 10us; sync; kernel stuck forever; {stuck}"));
    lab.write(
        "pair",
        &format!("capture all {{ kernel fine 10us; kernel stuck forever }}; launch all; {stuck}"),
    );
    lab.write("busy", &format!("capture all {{ repeat 9 {{ kernel step 1200ms }} }}; launch all; {stuck}"));
    lab.write(
        "two_gpus",
        &format!(
            "capture all {{ device 1; kernel fine 1ms; device 0; kernel stuck forever }}; launch all; {stuck}"
        ),
    );
    lab.write(
        "beside_busy",
        &format!(
            "kernel stuck forever; thread {{ device 1; repeat 99 {{ kernel fine 90ms; sync }} }}; {stuck}"
        ),
    );
    let [late, early] = BOTH_CUPTIS;
    let jobs = [
        (early, "queue"),
        (late, "alone"),
        (early, "two_gpus"),
        (late, "beside_busy"),
        (late, "pair"),
        (late, "two_gpus"),
        (late, "queue"),
        (early, "busy"),
        (late, "busy"),
    ];
    let runs = side_by_side(&lab, jobs.map(|(cupti, script)| format!("-- {cupti} gpu-script {script}")));
    let [named @ .., (pair, _), (two_gpus, _), long_queue, (shown_busy, _), hidden_busy] = &runs;

    for (run, _) in named {
        let said = hang(run);
        assert!(said.starts_with(r#"[0] "stuck" "Rank 0 had been in the kernel stuck for "#), "{said}");
    }
    assert_eq!((kernels(&named[0].0), gaps(&named[0].0)), ("fine ".repeat(10) + "stuck", vec![]));
    // One of two kernels has taken over 2 s, but not which.
    let hedged = r#"[0] null "Rank 0 had been in the kernel fine or in the 1 piece of work behind it for "#;
    assert!(hang(pair).starts_with(hedged), "{}", hang(pair));
    assert_eq!((gaps(pair), timed_kernels(pair)), (vec!["untimed".into()], 0));
    assert!(hang(two_gpus).contains(" or in another GPU's work for "), "{}", hang(two_gpus));
    for (run, said) in [long_queue, hidden_busy] {
        // Nine jobs at once may well lack cores.
        let findings = run.report["findings"].as_array().unwrap();
        assert!(findings.iter().all(|it| it["kind"] == "no_core"), "{findings:?}");
        assert!(said.contains("Cannot tell whether a GPU is stuck, or only busy."), "{said}");
    }
    assert_ne!(shown_busy.report["findings"][0]["kind"], "hang");
    assert!(timed_kernels(shown_busy) >= 3);
}

#[test]
fn a_kernel_that_runs_beside_the_loop_neither_shifts_its_collectives_nor_is_a_hang() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    let (listen, step) = (
        "split control 0; allreduce 1MiB; sync; on 0 { recv 8 from=1 comm=control stream=3 }",
        "range step { range load { on 1 { sleep 100ms } else { sleep 5ms } }; kernel k 5ms; allreduce 1MiB; sync stream=0 }",
    );
    lab.write("killed", &format!("{listen}; repeat 40 {{ {step} }}; sleep 700ms; kill"));
    lab.write("aborted", &format!("{listen}; repeat 40 {{ {step} }}; nccl_abort comm=control; sync"));
    lab.write(
        "recovered",
        &format!("{listen}; sleep 2500ms; nccl_abort comm=control; repeat 40 {{ {step} }}"),
    );
    let jobs = ["killed", "aborted", "recovered"].map(|script| format!("-- mpirun -n 2 gpu-script {script}"));
    for (run, said) in side_by_side(&lab, jobs) {
        assert_eq!(run.rows("SELECT collectives, causality_violations FROM steps"), ["41 0"], "{said}");
        let finding = &run.report["findings"][0];
        assert_eq!([&finding["ranks"], &finding["where"]], [&json!([1]), &json!("load")], "{said}");
    }
}

#[test]
fn a_stuck_collective_names_the_ranks_that_never_started_theirs() {
    require!(Cluster, Tool("nvidia"));
    let lab = Lab::on_cluster().with_gpus();
    let script = "repeat 3 { allreduce 1MiB 1ms; sync }
        on 1 { kernel stuck forever }; on 2 { sleep 1000s }; allreduce 1MiB 1ms; sync";
    let run = cancelled(&lab, "srun -N4 -n4", script);
    let said = hang(&run);
    assert!(
        said.starts_with(r#"[1,2] "stuck" "Ranks 0,3 had been in the kernel ncclDevKernel_AllReduce"#),
        "{said}"
    );
    assert!(said.contains("waiting for ranks 1-2, which never started theirs"), "{said}");
    assert_eq!(run.report["ranks"][2]["last_call"], json!(null));
    assert_eq!(run.number("SELECT count(*) FROM collectives"), 3);
}

/// PyTorch's watchdog aborts the communicator and then the process, or only the process. The late rank is
/// ended by the launcher, unless it wakes first.
#[test]
fn a_hang_that_a_timeout_ends_is_a_hang() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    let endings = [
        ("1000s", "nccl_abort; kill"),
        ("1000s", "nccl_abort; sleep 1s; kill"),
        ("1000s", "kill"),
        ("4500ms", "nccl_abort; sleep 3s; exit 1"),
    ];
    for (index, (late, ending)) in endings.iter().enumerate() {
        lab.write(
            &format!("script{index}"),
            &format!(
                "repeat 5 {{ {STEP} }}; on 1 {{ sleep {late} }} else {{ thread {{ sleep 3500ms; {ending} }} }}
                 kernel forward 2ms; repeat 2 {{ allreduce 1MiB 1ms }}; kernel adam 1ms; sync; sleep 1000s"
            ),
        );
    }
    for cupti in BOTH_CUPTIS {
        lab.ok("rm -rf run?");
        let jobs = [0, 1, 2, 3].map(|index| format!("-- {cupti} mpirun -n 3 gpu-script script{index}"));
        for ((run, _), (late, ending)) in side_by_side(&lab, jobs).into_iter().zip(endings) {
            let said = hang(&run);
            let how = if late == "1000s" { "never started its own" } else { "started its own too late" };
            assert!(said.starts_with(r#"[1] "ncclDevKernel_AllReduce"#), "{cupti}, {ending}: {said}");
            assert!(said.contains(&format!("waiting for rank 1, which {how}")), "{cupti}, {ending}: {said}");
            assert_eq!(run.rows("SELECT collectives, causality_violations FROM steps"), ["5 0"]);
        }
    }
}

#[test]
fn an_abort_with_nothing_stuck_is_no_hang() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    let run = lab.profile(&format!("mpirun -n 2 gpu-script -e 'repeat 5 {{ {STEP} }}; nccl_abort'"));
    run.assert_whole(2);
    assert_eq!(run.number("SELECT count(*) FROM events WHERE unfinished"), 0);
}

#[test]
fn a_queue_that_outlasts_the_timeout_is_not_cancelled_and_collectives_still_match() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    lab.write(
        "script",
        "nccl_init; capture all { repeat 12 { kernel k 400ms }; allreduce 1MiB 1ms }; launch all; sync
         repeat 3 { on 1 { sleep 20ms }; allreduce 2MiB 1ms; sync }",
    );
    lab.ok("rankscope run -o run --hang-timeout 1.5s --cancel-on-hang -- mpirun -np 2 gpu-script script");
    let run = lab.run("run");
    assert_eq!(gaps(&run), ["untimed"]);
    assert_eq!(run.rows("SELECT collectives, unmatched, causality_violations FROM steps"), ["4 0 0"]);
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
