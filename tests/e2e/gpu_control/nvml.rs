//! NVML's readings, from a stand-in whose structs and constants are those of NVIDIA's `nvml.h`.

use super::WITH_DRIVER;
use crate::support::Need::{Cluster, Tool};
use crate::support::{Lab, require};

const VALUES: &str = "utilisation_percent, memory_utilisation_percent, memory_used_bytes >> 30, clock_mhz,
    memory_clock_mhz, power_mw, temperature_c, throttle";

#[test]
fn the_agents_read_all_of_the_jobs_gpus_and_no_others_on_one_clock() {
    require!(Cluster, Tool("nvidia"));
    let lab = Lab::on_cluster().with_gpus();
    // The job has two GPUs on each node, of four that NVML shows there. Its
    // ranks all use the first, and are killed.
    lab.write("script", "kernel k 1ms; sync; sleep 1s; on 0 { sleep 200ms; kill } else { sleep 1000s }");
    lab.sh(&format!(
        "{WITH_DRIVER} GPU_SCRIPT_NVML=0=throttled,1=idle salloc -Q -N2 --ntasks-per-node=2 --gpus-per-task=1 \
         rankscope run -o run -- srun -K env CUDA_VISIBLE_DEVICES=0 gpu-script script"
    ));
    let run = lab.run("run");
    let by_gpu = format!(
        "SELECT substr(gpu, -1), count(DISTINCT node), {VALUES} FROM gpu_readings GROUP BY 1, 3, 4, 5, 6, 7, 8, 9, 10"
    );
    assert_eq!(
        run.rows(&by_gpu),
        ["0 2 97 41 30 990 2619 700000 88 the power cap, temperature", "1 2 0 0 0 345 2619 70000 30 "]
    );
    let listed = "SELECT DISTINCT substr(uuid, -1), device IN (SELECT device FROM events WHERE kind = 'kernel'), properties ->> 'max_clock_mhz',
        properties ->> 'power_limit_mw', properties ->> 'memory_bytes' FROM gpus WHERE substr(uuid, -1) = '1'";
    assert_eq!(run.rows(listed), [format!("1 0 1980 700000 {}", 80u64 << 30)]);
    assert_eq!(run.rows("SELECT driver, count(*) FROM gpus GROUP BY 1"), ["580.65.06 4"]);
    // The stand-in's energy counts the wall clock, at 700 mJ a millisecond. The nodes' own clocks are seconds apart.
    let spread_ms =
        "SELECT max(lead) - min(lead) FROM (SELECT min(energy_mj / 700 - time_ns / 1000000) AS lead
        FROM gpu_readings WHERE power_mw = 700000 GROUP BY node)";
    assert!(run.number(spread_ms) <= 5);
    lab.ok("rankscope export run --format sqlite -o all.db");
    let exported = lab.ok("python3 -c \"import sqlite3; print(*sqlite3.connect('all.db').execute('SELECT count(*) FROM gpu_readings').fetchone())\"");
    assert_eq!(exported.trim().parse(), Ok(run.number("SELECT count(*) FROM gpu_readings")));
}

#[test]
fn gpus_that_give_less_or_are_somebody_elses_cost_only_themselves() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    let states = "GPU_SCRIPT_GPUS=5 GPU_SCRIPT_NVML=0=every,1=bare,2=foreign,3=forbidden,4=lost";
    lab.ok(&format!("{WITH_DRIVER} {states} rankscope run -o run -- gpu-script -e 'kernel k 1ms; sync'"));
    let run = lab.run("run");
    let every = "a clock setting, the power cap, a hardware slowdown, a slower GPU in its sync group, temperature, \
        overheating, the power brake, the display's clock, the board's limit, the reliability policy";
    assert_eq!(
        run.rows(&format!("SELECT DISTINCT substr(gpu, -1), {VALUES} FROM gpu_readings")),
        [format!("0 97 41 30 1980 2619 500000 60 {every}"), "1 - - - - - - - -".into()]
    );
    // NVIDIA's own mask of all reasons: idle, and the ten that have words above.
    assert_eq!(run.number("SELECT max(throttle_bits) FROM gpu_readings"), 0x7ff);
    assert!(run.warnings().ends_with("GPU 4 fell off the bus while the job ran"), "{}", run.warnings());
}

#[test]
fn an_nvml_that_hangs_or_fails_costs_only_the_readings() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    for (index, (settings, warning)) in [
        ("GPU_SCRIPT_NVML=0=hung", "NVML stopped answering"),
        // Errors 18 and 9: a library that does not fit the driver, and no driver, as on a node with no GPU.
        ("GPU_SCRIPT_NVML_ERROR=18", "there are no GPU readings"),
        ("GPU_SCRIPT_NVML_ERROR=9", ""),
    ]
    .into_iter()
    .enumerate()
    {
        lab.ok(&format!(
            "{WITH_DRIVER} {settings} rankscope run -o run{index} -- gpu-script -e 'kernel k 1ms; sync'"
        ));
        let run = lab.run(&format!("run{index}"));
        assert_eq!(
            run.rows(
                "SELECT (SELECT count(*) FROM gpu_readings), count(*) FROM events WHERE kind = 'kernel'"
            ),
            ["0 1"]
        );
        assert!(
            run.warnings().contains(warning) && run.warnings().is_empty() == warning.is_empty(),
            "{}",
            run.warnings()
        );
    }
}
