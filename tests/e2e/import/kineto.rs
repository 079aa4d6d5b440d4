//! Real traces of the PyTorch profiler.

use std::fs;

use serde_json::{Value, json};

use super::made_up::{BEGIN_US, Trace, write};
use super::{import, items, read_json};
use crate::support::{Lab, Need, data, require};

/// Rounds each start up and each end down to a microsecond, with HTA's own arithmetic.
fn round_inward(trace: &str) -> String {
    let mut trace: Value = serde_json::from_str(trace).unwrap();
    for event in trace["traceEvents"].as_array_mut().unwrap() {
        if let (Some(start), Some(duration)) = (event["ts"].as_f64(), event["dur"].as_f64()) {
            let (start, end) = (start.ceil() as i64, (start + duration).floor() as i64);
            (event["ts"], event["dur"]) = (start.into(), (end - start).into());
        }
    }
    trace.to_string()
}

#[test]
fn gpu_figures_equal_those_of_holistic_trace_analysis() {
    require!(Need::Data("kineto"));
    let (lab, mut compared) = (Lab::without_jobs(), 0);
    for entry in fs::read_dir(data().join("kineto")).unwrap() {
        let reference = entry.unwrap().path();
        let Some(set) = reference.to_str().unwrap().strip_suffix(".hta.json") else { continue };
        let is_fractional = set.ends_with("aorta-mi350x-single") || set.ends_with("hta-ddp-ns-1of2");
        if is_fractional {
            lab.write(
                "rounded.json",
                &round_inward(
                    &lab.command(&format!("zcat '{set}'/*"))
                        .output()
                        .map(|it| String::from_utf8(it.stdout).unwrap())
                        .unwrap(),
                ),
            );
        }
        let (run, _) = import(&lab, &if is_fractional { "rounded.json".into() } else { format!("'{set}'") });
        let reference = &read_json(&reference)["unfiltered"];
        assert_eq!(reference["recomputed_equal"], true);
        let rows = items(&reference["hta"]["temporal_breakdown"]);
        assert_eq!(rows.len(), items(&run.report["ranks"]).len(), "{set}");
        for (theirs, ours) in rows.iter().zip(items(&run.report["ranks"])) {
            let (gpu, unions) = (&ours["gpus"][0], &reference["recomputed"][theirs["rank"].to_string()]);
            let ns = |key: &str| json!(theirs[key].as_f64().unwrap() as i64 * 1000);
            assert_eq!(
                [&ours["rank"], &gpu["span_ns"], &gpu["idle_ns"], &gpu["compute_ns"]],
                [&theirs["rank"], &ns("kernel_time(us)"), &ns("idle_time(us)"), &ns("compute_time(us)")],
                "{set}"
            );
            // HTA prints the overlap to two decimals, and these are the whole numbers behind it.
            let [hidden, all] = ["overlap(us)", "comm_union(us)"].map(|key| unions[key].as_f64().unwrap());
            assert_eq!(gpu["communication_ns"], all as i64 * 1000, "{set}");
            assert_eq!(
                gpu["overlap"].as_f64().map(|it| (it * all * 1000.0).round()),
                (all > 0.0).then_some(hidden * 1000.0),
                "{set}"
            );
            compared += 1;
        }
    }
    assert_eq!(compared, 12);
}

/// Its file has `"grid": [512, 1, 1], "block": [512, 128, 1]`, though no block has over 1,024 threads.
#[test]
fn rocm_counts_a_grid_in_threads_and_calls_it_the_block() {
    require!(Need::Data("kineto"));
    let lab = Lab::without_jobs();
    let (run, _) = import(&lab, &format!("'{}/kineto/aorta-mi350x-single'", data().display()));
    assert_eq!(
        run.rows("SELECT details ->> 'grid', details ->> 'block' FROM events WHERE kind = 'kernel' AND correlation IN (40, 44, 45, 46)"),
        ["[2048,1,1] [256,1,1]", "[256,1,1] [256,1,1]", "[1,1,1] [256,1,1]", "[1,128,1] [512,1,1]"]
    );
}

/// HIP's `hip_ext.h` gives the grid of the first two in work-items, and that of the others in blocks.
#[test]
fn a_hip_grid_is_in_blocks_whichever_call_launched_it() {
    let lab = Lab::without_jobs();
    let grids = |launches: &[(&str, Value, Value)], is_reversed: bool| {
        let mut trace = Trace::default().with("roctracer_version", 4.1.into());
        for (at, (call, grid, block)) in (BEGIN_US..).step_by(1000).zip(launches) {
            let args = json!({"correlation": trace.call(call, at, 5), "grid": grid, "block": block});
            trace.add("kernel", "gemm", at + 10, 900, args);
        }
        if is_reversed {
            trace.events.reverse();
        }
        let query = "SELECT details ->> 'grid', details ->> 'block' FROM events WHERE kind = 'kernel' ORDER BY start_ns";
        import(&lab, write(&lab, &[trace])).0.rows(query)
    };
    let launches = [
        ("hipExtModuleLaunchKernel", json!([71680, 1, 1]), json!([256, 1, 1])),
        ("hipHccModuleLaunchKernel", json!([100, 64, 3]), json!([16, 16, 1])),
        ("hipModuleLaunchKernel", json!([512, 1, 1]), json!([256, 1, 1])),
        ("hipExtLaunchKernel", json!([512, 1, 1]), json!([256, 1, 1])),
        ("hipLaunchKernel", json!([512, 1, 1]), json!([256, 1, 1])),
        ("hipModuleLaunchKernel", json!([0, 0, 0]), json!([0, 0, 0])),
    ];
    let plain = "[512,1,1] [256,1,1]";
    for is_reversed in [false, true] {
        assert_eq!(
            grids(&launches, is_reversed),
            ["[280,1,1] [256,1,1]", "[7,4,3] [16,16,1]", plain, plain, plain, "- -"]
        );
    }
    // Only the second shows that this trace has the two the other way round.
    let swapped = [
        ("hipLaunchKernel", json!([256, 1, 1]), json!([512, 1, 1])),
        ("hipExtModuleLaunchKernel", json!([256, 1, 1]), json!([71680, 1, 1])),
    ];
    assert_eq!(grids(&swapped, false), ["[2,1,1] [256,1,1]", "[280,1,1] [256,1,1]"]);
}

/// The backward thread's kernels come first in the file, so the cut takes the two broadcasts that
/// follow the first all-reduce, and leaves the later all-reduces.
#[test]
fn collectives_are_not_paired_past_one_that_a_cut_took() {
    require!(Need::Program("zstd"));
    let lab = Lab::without_jobs();
    lab.ok("mkdir in; cp \"$REPOSITORY\"/tests/fixtures/kineto/ddp-h100/*.zst in; zstd -dq --rm in/*rank1*
            truncate -s $(($(wc -c <in/kineto-rank1.json) * 85 / 100)) in/kineto-rank1.json");
    let (run, _) = import(&lab, "in");
    assert!(run.number("SELECT count(*) FROM events WHERE rank = 1 AND name GLOB 'nccl*AllReduce*'") > 2);
    assert_eq!(run.rows("SELECT name FROM collectives"), ["ncclDevKernel_AllReduce_Sum_bf16_RING_LL"]);
    assert_eq!(run.report["trust"]["causality_violations"], 0);
    assert!(run.warnings().contains("Import the others alone"), "{}", run.warnings());
}

/// The expected values are those in the text of the trace.
#[test]
fn a_job_keeps_its_launches_collectives_and_nanoseconds_through_every_command() {
    let lab = Lab::without_jobs();
    let (run, said) = import(&lab, "\"$REPOSITORY/tests/fixtures/kineto/ddp-h100\"");
    run.assert_whole(4);
    assert!(said.contains("ranks 0-3: from the files' metadata"), "{said}");
    assert_eq!(run.report["job"]["outcome"], "imported");
    assert_eq!(
        run.rows("SELECT kind, count(*) FROM events WHERE rank = 0 GROUP BY kind"),
        ["cuda_api 3441", "kernel 1670", "memcpy 376", "memset 160", "range 14309"]
    );
    assert_eq!(
        run.rows("SELECT name, thread, stream, end_ns - start_ns, bytes, details FROM events WHERE rank = 0 AND correlation IN (3515, 5401) AND kind != 'cuda_api' ORDER BY correlation"),
        [
            r#"Memcpy DtoD - 7 1440 524288 {"source":"device","destination":"device"}"#,
            r#"ncclDevKernel_AllReduce_Sum_bf16_RING_LL - 16 64448820 793088 {"grid":[2,1,1],"block":[288,1,1],"registers":96,"static_shared_bytes":103808,"dynamic_shared_bytes":0,"nccl":["AllReduce"]}"#
        ]
    );
    assert_eq!(
        run.rows(
            "SELECT name, thread FROM events WHERE rank = 0 AND kind = 'cuda_api' AND correlation = 3687"
        ),
        ["cuLaunchKernelEx 1224"]
    );
    assert_eq!(
        run.rows("SELECT DISTINCT name, details ->> 'domain' FROM events WHERE name IN ('aten::t', 'DistributedDataParallel.forward') ORDER BY name"),
        ["DistributedDataParallel.forward -", "aten::t operator"]
    );
    assert_eq!(run.rows("SELECT label, members FROM communicators"), ["nccl process group 0 [[0,1,4]]"]);
    assert_eq!(run.rows("SELECT ranks, count(*) FROM collectives GROUP BY ranks"), ["4 14"]);
    assert_eq!(
        run.rows("SELECT DISTINCT name, properties ->> 'multiprocessors', properties ->> 'warps_per_multiprocessor' FROM gpus"),
        ["NVIDIA H100 80GB HBM3 132 64"]
    );
    assert!(run.report["trust"]["clock_bound_ns"].is_i64());

    lab.ok("rm run0/timeline.db; rankscope merge run0 && rankscope export run0 --format perfetto -o t.pftrace && test -s t.pftrace");
    assert_eq!(lab.run("run0").report, run.report);
}
