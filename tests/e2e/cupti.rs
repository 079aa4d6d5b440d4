//! The real probe, loading a stand-in for CUPTI that replays recordings. See `tests/stand_ins/cupti/README.md`.

mod loading;
mod recording;

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use self::recording::{Recording, Row, rows_of};
use crate::support::Need::{Cluster, Tool};
use crate::support::{Lab, Run, require};

/// Each recording of the tour, and what `cuptiGetVersion` answered in it.
const TOURS: [(&str, u32); 5] = [
    ("tour-cupti-11.8", 18),
    ("tour-cupti-12.4", 22),
    ("tour-cupti-12.9", 28),
    ("tour-cupti-13.0", 130_001),
    ("tour-cupti-13.4", 130_401),
];
const TOUR: &str = "tour-cupti-13.0";
const RECORDED_UUID: &str = "GPU-5a5a5a5a-5a5a-5a5a-5a5a-5a5a5a5a5a5a";
const WITH_STAND_IN: &str = "RANKSCOPE_CUPTI=$PWD/stand-in/libcupti.so.13";

/// Builds `./host` and the stand-in.
fn equipped(lab: Lab) -> Lab {
    lab.ok("mkdir stand-in && sources=$REPOSITORY/tests/stand_ins/cupti && cc -O1 -o host \"$sources/host.c\" -ldl &&
            cc -O1 -shared -fPIC -pthread -o stand-in/libcupti.so.13 \"$sources\"/{stand_in,buffers}.c");
    lab
}

/// Replays a recording in one process that exits as soon as it is over.
fn replay<'a>(lab: &'a Lab, recording: &Recording, settings: &str) -> Run<'a> {
    let (file, ms) = (&recording.file, recording.length_ms());
    lab.profile(&format!("env {WITH_STAND_IN} REPLAY_FILE={file} {settings} ./host {ms}"))
}

#[track_caller]
fn assert_same(mut found: Vec<Row>, mut recorded: Vec<Row>) {
    found.sort();
    recorded.sort();
    for (found, recorded) in found.iter().zip(&recorded) {
        assert_eq!(found, recorded);
    }
    assert_eq!(found.len(), recorded.len());
}

#[test]
fn every_version_decodes_to_the_recorded_fields() {
    let lab = equipped(Lab::local());
    for (name, version) in TOURS {
        let recording = Recording::unpack(&lab, name);
        let run = replay(&lab, &recording, &format!("REPLAY_VERSION={version}"));
        run.assert_whole(1);
        // Asking 12.8 or 12.9 for events would make the GPU time each one.
        assert_same(
            rows_of(&run),
            if version == 28 { recording.rows_without_waits() } else { recording.rows() },
        );
        assert_eq!(
            run.rows("SELECT name, count(*) FROM events WHERE gpu IS NOT NULL GROUP BY 1"),
            [
                "Memcpy DtoD 1",
                "Memcpy DtoH 10",
                "Memcpy HtoD 1",
                "Memset 1",
                "empty 1",
                "solver::axpy<double> 12",
                "solver::axpy<float> 10",
                "spin 10"
            ]
        );
        assert_eq!(
            run.sql("SELECT uuid, name FROM gpus"),
            [json!({"uuid": RECORDED_UUID, "name": "NVIDIA H100 80GB HBM3"})]
        );
        for (property, field) in [
            ("multiprocessors", "numMultiprocessors"),
            ("memory_bytes", "globalMemorySize"),
            ("compute_capability_major", "computeCapabilityMajor"),
            ("compute_capability_minor", "computeCapabilityMinor"),
            ("warps_per_multiprocessor", "maxWarpsPerMultiprocessor"),
            ("registers_per_multiprocessor", "maxRegistersPerMultiprocessor"),
        ] {
            assert_eq!(
                run.number(&format!("SELECT properties ->> '{property}' FROM gpus")),
                recording.device()[field]
            );
        }
    }
}

#[test]
fn work_is_tied_to_its_call_on_the_clock_and_threads_of_the_process() {
    let lab = equipped(Lab::local());
    let run = replay(&lab, &Recording::unpack(&lab, TOUR), "");
    let pairs = "SELECT call.name, work.kind, count(*), sum(work.start_ns > call.start_ns)
        FROM events work LEFT JOIN events call ON call.kind = 'cuda_api' AND call.correlation = work.correlation
        WHERE work.gpu IS NOT NULL GROUP BY 1, 2";
    assert_eq!(
        run.rows(pairs),
        [
            "cudaGraphLaunch kernel 12 12",
            "cudaLaunchKernel kernel 21 21",
            "cudaMemcpy memcpy 1 1",
            "cudaMemcpyAsync memcpy 11 11",
            "cudaMemset memset 1 1"
        ]
    );
    // On the wall clock, which is CUPTI's default, the events would lie decades after the start.
    let since_start = "SELECT min(events.start_ns - ranks.start_ns) FROM events, ranks";
    assert!((0..10_000_000_000).contains(&run.number(since_start)));
    // The main thread launches 20 kernels, captures 4 and makes 10 copies. A worker adds one of each.
    let by_thread = "SELECT thread - pid, count(*) FROM events, ranks
        WHERE name IN ('cudaLaunchKernel', 'cudaMemcpyAsync') GROUP BY 1";
    assert_eq!(run.rows(by_thread), ["0 34", "1 2"]);
}

#[test]
fn calls_are_enabled_singly_where_that_works_and_filtered_where_not() {
    let lab = equipped(Lab::local());
    let recording = Recording::unpack(&lab, TOUR);
    for failing in ["'cuptiActivityEnable(5)'", "cuptiActivityEnableRuntimeApi"] {
        let run = replay(&lab, &recording, &format!("REPLAY_FAIL={failing}"));
        run.assert_whole(1);
        assert_same(rows_of(&run), recording.rows());
    }
}

#[test]
fn peer_copies_instances_nested_calls_and_a_kernel_that_outlives_the_process() {
    let lab = equipped(Lab::local());
    let file = Recording::unpack(&lab, "composed").file;
    let run = lab.profile(&format!("env {WITH_STAND_IN} REPLAY_FILE={file} ./host 1"));
    // The values are those that tests/stand_ins/cupti/compose.c puts in NVIDIA's structs.
    let card = "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f";
    let instance = "MIG-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf";
    let numbered_instance = "MIG-GPU-10111213-1415-1617-1819-1a1b1c1d1e1f/5/6";
    assert_eq!(
        run.rows(
            "SELECT name, correlation, gpu, stream, bytes, end_ns - start_ns FROM events ORDER BY start_ns"
        ),
        [
            "cudaMemcpyPeerAsync 1 - - - 1000".into(),
            format!("Memcpy PtoP 1 {card} 13 5000000000 1000"),
            "cuGraphLaunch 3 - - - 100".into(),
            format!("Memcpy DtoH 3 {instance} 14 64 1000"),
            format!("Memset 3 {instance} 14 32 1000"),
            "cudaLaunchKernel 4 - - - 300".into(),
            format!("spin 4 {numbered_instance} 7 - 1000"),
            "cuLaunchKernel 5 - - - 100".into(),
        ]
    );
    assert_eq!(
        run.rows("SELECT details FROM events WHERE bytes > 0 ORDER BY start_ns"),
        [
            r#"{"source":"device","destination":"managed","source_device":1,"destination_device":2,"graph":4}"#,
            r#"{"source":"device","destination":"pinned","graph":8}"#,
            r#"{"graph":8}"#
        ]
    );
    assert_eq!(run.report["trust"]["events_lost"], 1);
    assert!(run.warnings().contains("still running at exit"));
    let left_out = "SELECT sum((value ->> 'end') - (value ->> 'start')) FROM ranks, json_each(ranks.gaps)";
    assert_eq!(run.number(left_out), 0);
}

#[test]
fn records_that_cupti_dropped_are_counted() {
    let lab = equipped(Lab::local());
    let run = replay(&lab, &Recording::unpack(&lab, TOUR), "REPLAY_DROPPED=17");
    assert_eq!(run.report["trust"]["events_lost"], 17);
}

#[test]
fn a_burst_larger_than_the_ring_loses_nothing() {
    let lab = equipped(Lab::local());
    let recording = Recording::unpack(&lab, "ddp-rank0");
    // The whole recording lies in the past, so one flush brings several times what the ring holds.
    let shift = wall_ns() - recording.span().end;
    let settings = format!("RANKSCOPE_BUFFER=65536 REPLAY_WALL_SHIFT={shift} REPLAY_FILE={}", recording.file);
    let run = lab.profile(&format!("env {WITH_STAND_IN} {settings} ./host 1"));
    assert_eq!(run.report["trust"]["events_lost"], 0);
    // It is one rank of four.
    assert!(
        run.warnings().lines().all(|it| it.ends_with("the ranks that they wait for are not in this step"))
    );
    assert_same(rows_of(&run), recording.rows());
}

/// `tests/gpu/run.sh` records a real GPU in this way.
#[test]
fn what_the_bare_client_records_can_be_replayed() {
    require!(Tool("nvidia"));
    let lab = equipped(Lab::local().with_gpus());
    lab.ok(r#"g++ -shared -fPIC -w -I"$REPOSITORY/target/tools/nvidia/include" "$REPOSITORY"/tests/gpu/record{er,ing}.cpp \
            -o recorder.so bin/libcupti.so.13 -Wl,-rpath,"$PWD/bin" &&
        RANK=0 RECORDING=rank CUDA_INJECTION64_PATH=$PWD/recorder.so gpu-script -e \
            'kernel _Z4spinx 2ms grid=3; wait stream=1 for=0; thread joined { copy HtoD 64 1ms stream=1 }; sync'"#);
    let run = lab.profile(&format!("env {WITH_STAND_IN} REPLAY_FILE=rank0.jsonl ./host 500"));
    run.assert_whole(1);
    assert_eq!(
        run.rows("SELECT name, end_ns - start_ns, bytes, details ->> 'grid' FROM events WHERE gpu IS NOT NULL ORDER BY start_ns"),
        ["spin 2000000 - [3,1,1]", "Memcpy HtoD 1000000 64 -"]
    );
    assert_eq!(
        run.number("SELECT details ->> 'awaited_stream' FROM events WHERE name = 'cudaStreamWaitEvent'"),
        7
    );
}

#[test]
fn a_killed_process_keeps_what_was_flushed() {
    let lab = equipped(Lab::local());
    let recording = Recording::unpack(&lab, TOUR);
    let (file, ms) = (&recording.file, recording.length_ms() + 1000);
    let output = lab.sh(&format!(
        "rankscope run -o run -- env {WITH_STAND_IN} REPLAY_FILE={file} ./host {ms} kill; exit $?"
    ));
    assert_eq!(output.status.code(), Some(128 + libc::SIGKILL));
    assert_same(rows_of(&lab.run("run")), recording.rows());
}

#[test]
fn a_forked_child_leaves_cupti_alone() {
    let lab = equipped(Lab::local());
    let recording = Recording::unpack(&lab, TOUR);
    let (file, ms) = (&recording.file, recording.length_ms());
    let run = lab.profile(&format!("env {WITH_STAND_IN} REPLAY_FILE={file} ./host {ms} fork"));
    run.assert_whole(1);
    assert_same(rows_of(&run), recording.rows());
}

#[test]
fn cupti_is_found_in_the_process_beside_the_runtime_and_in_the_toolkit() {
    let lab = equipped(Lab::local());
    let recording = Recording::unpack(&lab, TOUR);
    lab.ok("mkdir -p nvidia/cuda_{runtime,cupti}/lib cuda/{bin,extras/CUPTI/lib64} &&
            cc -shared -x c /dev/null -o nvidia/cuda_runtime/lib/libcudart.so.13 && touch cuda/bin/nvcc &&
            cp stand-in/* nvidia/cuda_cupti/lib && cp stand-in/* cuda/extras/CUPTI/lib64");
    for (settings, loaded) in [
        ("RANKSCOPE_CUPTI=stand-in", ""),
        ("", "$PWD/stand-in/libcupti.so.13"),
        ("", "$PWD/nvidia/cuda_runtime/lib/libcudart.so.13"),
        ("CUDA_HOME=$PWD/cuda", ""),
        ("PATH=$PWD/cuda/bin", ""),
    ] {
        let (file, ms) = (&recording.file, recording.length_ms());
        let run = lab.profile(&format!("env {settings} REPLAY_FILE={file} ./host {ms} exit {loaded}"));
        assert_eq!(run.number("SELECT count(*) FROM events WHERE kind = 'kernel'"), 33, "{settings}{loaded}");
    }
}

#[test]
fn without_a_usable_cupti_the_job_runs_and_the_report_says_why() {
    let lab = equipped(Lab::local());
    let recording = Recording::unpack(&lab, TOUR);
    let mut cases = vec![
        ("RANKSCOPE_CUPTI=/nowhere/libcupti.so", "RANKSCOPE_CUPTI names no library that loads"),
        ("RANKSCOPE_CUPTI=libm.so.6", "it lacks cuptiGetVersion"),
        ("REPLAY_VERSION=140000", "version 140000, which is newer"),
        ("REPLAY_VERSION=17", "version 17, which is older"),
        ("REPLAY_FAIL=cuptiGetVersion", "cuptiGetVersion in"),
        ("REPLAY_FAIL=cuptiActivityRegisterTimestampCallback", "cuptiActivityRegisterTimestampCallback in"),
        ("REPLAY_FAIL=cuptiActivityRegisterCallbacks", "cuptiActivityRegisterCallbacks in"),
        ("REPLAY_FAIL='cuptiActivityEnable(10)'", "failed with CUPTI_ERROR_NOT_INITIALIZED"),
        ("REPLAY_FAIL=cuptiActivityFlushAll", "GPU records may be missing"),
        ("REPLAY_HANG=cuptiActivityFlushAll", "did not hand them over at exit"),
    ];
    let has_toolkit = "test -e /usr/local/cuda || command -v nvcc || /sbin/ldconfig -p | grep libcupti";
    if !lab.sh(has_toolkit).status.success() {
        cases.push(("RANKSCOPE_CUPTI=", "CUPTI was not found"));
    }
    for (settings, warning) in cases {
        let run = replay(&lab, &recording, &format!("{settings} sh -c '\"$0\" \"$@\" 2>errors'"));
        assert!(run.warnings().contains(warning), "{settings}: {}", run.warnings());
        assert_eq!((run.number("SELECT count(*) FROM events"), lab.read("errors")), (0, String::new()));
    }
}

#[test]
fn kernels_are_recorded_when_a_lesser_kind_is_refused() {
    let lab = equipped(Lab::local());
    let run = replay(&lab, &Recording::unpack(&lab, TOUR), "REPLAY_FAIL='cuptiActivityEnable(2)'");
    assert!(run.warnings().contains("GPU memsets were not recorded"));
    assert_eq!(
        run.rows("SELECT kind, count(*) FROM events WHERE gpu IS NOT NULL GROUP BY 1"),
        ["kernel 33", "memcpy 12"]
    );
}

#[test]
fn a_job_file_for_four_nodes_with_a_uuid_each_names_the_rank_that_was_late_on_the_h100() {
    require!(Cluster);
    let lab = equipped(Lab::on_cluster());
    let recordings = [0, 1, 2, 3].map(|rank| Recording::unpack(&lab, &format!("ddp-rank{rank}")));
    let start = recordings.iter().map(|it| it.span().start).min().unwrap();
    let end = recordings.iter().map(|it| it.span().end).max().unwrap();
    let (shift, ms) = (wall_ns() - start, (end - start) / 1_000_000 + 1);
    let uuid = "00000000-0000-0000-0000-00000000000";
    lab.write(
        "rank",
        &format!(
            "#!/bin/sh\nREPLAY_FILE=ddp-rank$SLURM_PROCID.jsonl REPLAY_UUID={uuid}$SLURM_PROCID \
             REPLAY_WALL_SHIFT={shift} {WITH_STAND_IN} exec ./host {ms}\n"
        ),
    );
    lab.write("job.yaml", "name: ddp\ncommand: ./rank\nranks: 4\nslurm:\n  nodes: 4\n  gpus-per-node: 1\n");
    let said = lab.sh("rankscope run job.yaml -o run");
    assert!(
        said.status.success()
            && String::from_utf8_lossy(&said.stderr).contains("Evening out rank 2 would save")
    );
    let run = lab.run("run");
    let trust = &run.report["trust"];
    assert_eq!([&trust["ranks_captured"], &trust["events_lost"], &trust["causality_violations"]], [4, 0, 0]);
    assert!(run.warnings().lines().count() == 1 && run.warnings().contains("matched by name and order"));
    assert_eq!(run.number("SELECT count(*) FROM gpus"), 4);
    assert_eq!(run.number("SELECT count(DISTINCT node) FROM events"), 4);
    assert_eq!(
        run.rows("SELECT DISTINCT rank, gpu FROM events WHERE gpu IS NOT NULL ORDER BY 1"),
        [0, 1, 2, 3].map(|rank| format!("{rank} GPU-{uuid}{rank}"))
    );
    assert_eq!(run.number("SELECT count(*) FROM events WHERE name LIKE '\\_Z%' ESCAPE '\\'"), 0);

    // The ranks shared a clock when they were recorded, and here their clocks are far apart. Once
    // aligned, every kernel of every rank must have moved by the same amount.
    let mut moves = Vec::new();
    for (rank, recording) in recordings.iter().enumerate() {
        let kernels = run
            .rows(&format!("SELECT start_ns FROM events WHERE kind = 'kernel' AND rank = {rank} ORDER BY 1"));
        let recorded = recording.kernel_starts();
        assert_eq!(kernels.len(), recorded.len());
        moves
            .extend(kernels.iter().zip(recorded).map(|(ours, theirs)| ours.parse::<i64>().unwrap() - theirs));
    }
    let spread_ns = moves.iter().max().unwrap() - moves.iter().min().unwrap();
    assert!(spread_ns < 200_000, "{spread_ns}");
    crate::viewer::follow_first_finding(
        &lab,
        &run,
        "kernel",
        &["Kernels", "NCCL collectives", "Critical path"],
    );

    // Rank 2 loads data for 30 ms longer in each of 12 steps, of which 2 are warm-up.
    let (first, iterations) = (&run.report["findings"][0], &run.report["iterations"]);
    assert_eq!((&first["kind"], &first["ranks"]), (&json!("straggler"), &json!([2])), "{first}");
    assert!((27_000_000..=35_000_000).contains(&first["late_ns"].as_i64().unwrap()), "{first}");
    assert!(first["where"].as_str().unwrap().starts_with("on the host before the kernel "), "{first}");
    let late: Vec<_> =
        iterations["each"].as_array().unwrap().iter().map(|it| it["late_rank"].as_u64()).collect();
    assert_eq!((late, &iterations["warmup"]), ([&[None; 2][..], &[Some(2); 10]].concat(), &json!(2)));
    // In the recording, the second all-reduce ends 2.23 s after the first collective.
    assert_eq!(run.report["warmup_ns"].as_i64().unwrap() / 100_000_000, 22);
    let blames_others =
        |it: &&serde_json::Value| it["saving_if_removed_ns"].is_i64() && it["ranks"] != json!([2]);
    assert_eq!(run.report["findings"].as_array().unwrap().iter().find(blames_others), None);
}

#[test]
fn four_nodes_with_the_recorded_uuid_share_one_gpu() {
    require!(Cluster);
    let lab = equipped(Lab::on_cluster());
    let recording = Recording::unpack(&lab, TOUR);
    let (file, ms) = (&recording.file, recording.length_ms());
    let run = lab.profile(&format!("srun -N4 -n4 env {WITH_STAND_IN} REPLAY_FILE={file} ./host {ms}"));
    run.assert_whole(4);
    assert_eq!(run.rows("SELECT uuid FROM gpus"), [RECORDED_UUID]);
    let users = "SELECT device, count(DISTINCT rank), count(DISTINCT node), count(*) FROM events
        WHERE kind = 'kernel' GROUP BY 1";
    assert_eq!(run.rows(users), ["0 4 4 132"]);
}

fn wall_ns() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as i64
}
