//! Which CUPTI a job gets, with NVIDIA's own driver library and CUPTI. They load without a GPU.

use crate::support::Need::Tool;
use crate::support::{Lab, require};

const WITH_DRIVER: &str = "tools=$REPOSITORY/target/tools; export LD_LIBRARY_PATH=$tools/driver/cuda-compat";
const JOB: &str = r#""$tools/python/bin/python" "$REPOSITORY/tests/stand_ins/cupti/cuda_first.py""#;

#[test]
fn a_job_that_starts_cuda_before_it_loads_its_own_cupti_behaves_as_it_does_alone() {
    require!(Tool("driver"), Tool("cupti"), Tool("python"));
    let lab = Lab::local();
    lab.ok(&format!(
        r#"{WITH_DRIVER}; mkdir -p old new packages/nvidia/cuda_cupti
        ln -s "$tools/cupti/12.4.127" old/lib64; ln -s "$tools/cupti/13.0.85" new/lib64
        ln -s "$tools/cupti/12.8.90" packages/nvidia/cuda_cupti/lib; own=$PWD/packages/nvidia/cuda_cupti/lib
        cc -shared -fPIC "$REPOSITORY/tests/stand_ins/cupti/client.c" -o client.so "$own/libcupti.so.12" -Wl,-z,now,-rpath,"$own""#
    ));
    let alone = lab.ok(&format!("{WITH_DRIVER}; {JOB}"));
    assert!(alone.contains("libcupti.so.12 is version 26, and answers"), "{alone}");
    let has_gpu = alone.starts_with("cuInit: 0");
    for (index, (settings, copies)) in [
        // The toolkit's copy has the same name as the job's, and lacks the function that the job needs.
        ("CUDA_HOME=$PWD/old", "12.4.127 12.8.90"),
        ("RANKSCOPE_CUPTI=$PWD/old/lib64", "12.4.127 12.8.90"),
        ("CUDA_HOME=$PWD/new", "12.8.90 13.0.85"),
        // Python's own copy is found before it is imported, and then there is no second.
        ("CUDA_HOME=$PWD/old PYTHONPATH=$PWD/packages", "12.8.90"),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(lab.ok(&format!("{WITH_DRIVER}; {settings} rankscope run -o run{index} -- {JOB}")), alone);
        assert_eq!(lab.read("copies"), copies, "{settings}");
        let warnings = lab.run(&format!("run{index}")).warnings();
        assert!(has_gpu || !warnings.contains("GPU"), "{settings}: {warnings}");
    }
}

#[test]
fn only_a_job_that_uses_a_gpu_is_told_that_cupti_is_missing() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    let warnings = |script: &str| {
        lab.sh(&format!(
            "rm -rf run; RANKSCOPE_CUPTI=/nowhere rankscope run -o run -- gpu-script -e '{script}'"
        ));
        lab.run("run").warnings()
    };
    assert_eq!(warnings("cuda_init; sleep 200ms; mpi_barrier"), "");
    for script in ["kernel k 1ms; sync", "kernel k 1ms; sleep 1s; kill"] {
        assert!(warnings(script).contains("GPU work was not recorded: RANKSCOPE_CUPTI"), "{script}");
    }
}

#[test]
fn a_tool_with_a_cupti_of_its_own_gets_the_driver() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    lab.write("script", "kernel ours 1ms; sync; rival start; kernel a 1ms; kernel b 1ms; sync; rival stop");
    let alone = lab.ok("gpu-script script");
    let beside =
        "mkdir second; cp bin/libcupti.so.13 second; RANKSCOPE_CUPTI=$PWD/second rankscope run -o run --";
    assert_eq!(lab.ok(&format!("{beside} gpu-script script")), alone);
    let run = lab.run("run");
    assert_eq!(run.rows("SELECT name FROM events WHERE kind = 'kernel'"), ["ours"]);
    assert!(run.warnings().contains("took CUPTI. GPU work is missing from"), "{}", run.warnings());
}
