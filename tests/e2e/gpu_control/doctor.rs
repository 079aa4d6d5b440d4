//! The programs that run a kernel through cudarc, against a stand-in for the driver.

use serde_json::json;

use super::WITH_DRIVER;
use crate::support::Need::{Program, Tool};
use crate::support::{Lab, require};

#[test]
fn doctor_runs_a_kernel_and_checks_that_cupti_saw_it() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    for (settings, code, lines) in [
        (
            "",
            0,
            &[
                "ok    CUPTI       recorded a kernel of 5.00 ms on NVIDIA H100",
                "ok    NVML        it gives utilisation",
            ][..],
        ),
        ("CUDA_VISIBLE_DEVICES=", 0, &["-     CUPTI       the NVIDIA driver shows no GPU"]),
        ("GPU_SCRIPT_REFUSES_PTX=1", 1, &["FAIL  CUPTI       no kernel could be run", "PTX JIT"]),
        (
            "RANKSCOPE_CUPTI=/missing",
            1,
            &["FAIL  CUPTI       a kernel ran, and CUPTI did not report it", "/missing"],
        ),
    ] {
        let output = lab.sh(&format!("{WITH_DRIVER} {settings} rankscope doctor"));
        let said = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.code() == Some(code) && lines.iter().all(|line| said.contains(line)), "{said}");
    }
}

#[test]
fn the_gpu_demo_names_its_slow_rank() {
    require!(Tool("nvidia"), Program("mpirun"));
    let lab = Lab::local().with_gpus();
    let said = lab.ok(&format!("{WITH_DRIVER} rankscope run \"$REPOSITORY/configs/gpu-demo.yaml\" -o run"));
    assert_eq!(said, "4 ranks took 50 steps\n");
    let run = lab.run("run");
    run.assert_whole(4);
    let counts = "SELECT count(*) FROM events WHERE name = 'spin' GROUP BY rank";
    assert_eq!(run.rows(counts), ["100", "400", "100", "100"]);
    assert_eq!(run.report["findings"][0]["ranks"], json!([1]));
    let elsewhere = lab.sh("CUDA_VISIBLE_DEVICES= rankscope gpu-demo");
    assert!(
        elsewhere.status.code() == Some(1)
            && String::from_utf8_lossy(&elsewhere.stderr).contains("NVIDIA driver")
    );
}
