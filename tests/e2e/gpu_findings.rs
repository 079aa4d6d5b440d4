//! Each GPU finding, planted with the scripted GPU and recorded by the real probe.
//!
//! A GPU's times are the script's, but the host's are real and grow on a busy machine.

use serde_json::{Value, json};

use crate::support::Need::{Cluster, Tool};
use crate::support::{Lab, Run, require};

const OF_GPUS: [&str; 6] =
    ["blocking_copies", "exposed_communication", "launch_bound", "shared_gpu", "slow_gpu", "synchronisation"];

fn profile<'a>(lab: &'a Lab, settings: &str, launcher: &str, script: &str) -> Run<'a> {
    lab.write("script", script);
    lab.ok(&format!(
        "LD_LIBRARY_PATH=$PWD/bin {settings} rankscope run -o run -- {launcher} gpu-script script"
    ));
    lab.run("run")
}

/// In the order of [`OF_GPUS`].
fn kinds(run: &Run) -> Vec<&'static str> {
    let findings = run.report["findings"].as_array().unwrap();
    OF_GPUS.into_iter().filter(|kind| findings.iter().any(|finding| finding["kind"] == *kind)).collect()
}

#[track_caller]
fn finding<'a>(run: &'a Run, kind: &str, phrase: &str) -> &'a Value {
    let finding = run.report["findings"].as_array().unwrap().iter().find(|it| it["kind"] == kind).unwrap();
    assert!(
        finding["text"].as_str().unwrap().contains(phrase) && finding["next_step"].is_string(),
        "{finding}"
    );
    finding
}

/// A time as a share of the window, which leaves out warm-up.
fn share(run: &Run, ns: &Value) -> f64 {
    ns.as_f64().unwrap() / run.report["window_ns"].as_f64().unwrap()
}

#[test]
fn a_healthy_job_has_no_finding_and_its_work_is_charged_to_its_ranges() {
    require!(Cluster, Tool("nvidia"));
    let lab = Lab::on_cluster().with_gpus();
    let script = "allreduce 8; sync; repeat 20 {
        range load { copy HtoD 64MiB 10ms pinned async stream=2 }
        range forward { kernel gemm 30ms registers=128 }
        range backward { kernel gemm_grad 30ms; wait stream=1 for=0; allreduce 64MiB 20ms stream=1; kernel tail 30ms }
        wait stream=2 for=1
    }; sync";
    let run = profile(&lab, "", "srun -N4 -n4", script);
    assert_eq!(run.report["findings"], json!([]));
    let gpu = &run.report["gpu"];
    let column = |table: &str, key: &str| -> Value {
        gpu[table].as_array().unwrap().iter().map(|it| it[key].clone()).collect()
    };
    assert_eq!(column("ranges", "name").as_array().unwrap()[..3], ["backward", "forward", "load"]);
    assert!(share(&run, &gpu["waiting_for_gpu_ns"]) > 0.5, "{gpu}");
    // 128 registers a thread leave room for 16 of a multiprocessor's 64 warps.
    let text = lab.ok(&format!("rankscope report {}", run.name));
    let row = text.lines().find(|line| line.trim_start().starts_with("gemm ")).unwrap();
    assert!(row.contains("1056 x 256") && row.ends_with("25% regs"), "{text}");
}

#[test]
fn a_job_that_overlaps_nothing_is_told_what_each_part_costs() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    let script = "allreduce 8; sync; repeat 6 { range step {
        range load { sleep 40ms; copy HtoD 256MiB 30ms }
        range update { call_time 60us; repeat 600 { kernel add 3us }; call_time 2us }
        kernel gemm 60ms; allreduce 1GiB 50ms
        range log { sync }
    } }";
    let run = profile(&lab, "", "mpirun -np 2", script);
    assert_eq!(kinds(&run), ["blocking_copies", "exposed_communication", "launch_bound", "synchronisation"]);
    // Each saving beside the time of the one kernel that takes 60 ms a step.
    let compute_ns = run.report["gpu"]["kernels"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"] == "gemm")
        .unwrap()["mean_ns"]
        .as_f64()
        .unwrap();
    for (kind, place, phrase, ms_a_step) in [
        (
            "blocking_copies",
            "Memcpy HtoD",
            "pageable memory, by cudaMemcpy in the range load, at 8.9 GB/s",
            20.0..40.0,
        ),
        ("exposed_communication", "ncclDevKernel_AllReduce", "each of ranks 0-1", 40.0..65.0),
        ("launch_bound", "update", "run for 3.00 µs each", 15.0..75.0),
        ("synchronisation", "cudaDeviceSynchronize", "in the range log", 25.0..65.0),
    ] {
        let finding = finding(&run, kind, phrase);
        assert!(finding["where"].as_str().unwrap().starts_with(place), "{finding}");
        assert!(
            ms_a_step.contains(&(60.0 * finding["saving_ns"].as_f64().unwrap() / compute_ns)),
            "{finding}"
        );
    }
}

#[test]
fn a_slow_gpu_is_explained_by_its_throttling() {
    require!(Cluster, Tool("nvidia"));
    let lab = Lab::on_cluster().with_gpus();
    let script = "allreduce 8; sync; repeat 12 {
        on 2 { kernel gemm 80ms; kernel norm 20ms } else { kernel gemm 40ms; kernel norm 10ms }
        allreduce 1MiB 100us
    }; sync";
    let run = profile(&lab, "GPU_SCRIPT_NVML=n3:0=throttled", "srun -N4 -n4", script);
    assert_eq!(kinds(&run), ["slow_gpu"]);
    finding(&run, "slow_gpu", "on n3 (rank 2) takes 2.00x as long");
    let slow = finding(&run, "slow_gpu", "It is throttled by");
    assert_eq!((&slow["ranks"], &slow["where"]), (&json!([2]), &json!("gemm")));
    assert!((0.35..0.55).contains(&share(&run, &slow["saving_if_removed_ns"])), "{slow}");
}

#[test]
fn ranks_that_all_choose_the_first_gpu_are_shown_the_idle_one() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    let script = "device 0; allreduce 8; sync; repeat 12 { kernel gemm 100ms; allreduce 1MiB 100us }; sync";
    let run = profile(&lab, "GPU_SCRIPT_GPUS=2 GPU_SCRIPT_NVML=1=idle", "mpirun -np 2", script);
    assert_eq!(kinds(&run), ["shared_gpu"]);
    let shared = finding(&run, "shared_gpu", "01 sits idle");
    assert_eq!(shared["ranks"], json!([0, 1]));
    assert!((0.3..0.55).contains(&share(&run, &shared["saving_ns"])), "{shared}");
}
