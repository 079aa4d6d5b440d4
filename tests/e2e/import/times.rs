//! An impossible or missing time costs its own event, and nothing else.

use serde_json::{Value, json};

use super::databases::SQLITE;
use super::made_up::{
    ALL_REDUCE, BEGIN_US, SEND_RECEIVE, STEP_US, STEPS, Trace, operation, pipeline, training, write,
};
use super::{import, items};
use crate::support::{Lab, Need, Run, data, require};

type Spoil = fn(&mut Value);

fn remove(event: &mut Value, key: &str) {
    event.as_object_mut().unwrap().remove(key);
}

fn shift(event: &mut Value, by_us: i64) {
    event["ts"] = (event["ts"].as_i64().unwrap() + by_us).into();
}

/// What is wrong with an event of any kind.
const SPOILS: [(&str, Spoil); 11] = [
    ("3 s long", |event| event["dur"] = 3_000_000.into()),
    ("years long", |event| event["dur"] = 1e14.into()),
    ("longer than any clock", |event| event["dur"] = 1.8e19.into()),
    ("negative length", |event| event["dur"] = (-70).into()),
    ("no length", |event| remove(event, "dur")),
    ("no start", |event| remove(event, "ts")),
    ("zeros", |event| (event["ts"], event["dur"]) = (0.into(), 0.into())),
    ("start of zero", |event| event["ts"] = 0.into()),
    ("negative start", |event| event["ts"] = (-5).into()),
    ("in another epoch", |event| event["ts"] = 1.7e15.into()),
    ("an hour late", |event| shift(event, 3_600_000_000)),
];

/// What is wrong only with a kernel.
const KERNEL_SPOILS: [(&str, Spoil); 5] = [
    ("length of zero", |event| event["dur"] = 0.into()),
    ("100 ms long", |event| event["dur"] = 100_000.into()),
    ("3 s late", |event| shift(event, 3_000_000)),
    ("two steps late", |event| shift(event, 2 * STEP_US + 500)),
    ("two steps early", |event| shift(event, -2 * STEP_US - 500)),
];

#[track_caller]
fn assert_one_is_set_aside(run: &Run, case: &str) {
    let trust = &run.report["trust"];
    assert_eq!([&trust["events_lost"], &trust["causality_violations"]], [1, 0], "{case}: {}", run.warnings());
    let warnings = run.warnings();
    assert!(
        warnings.lines().count() == 1 && warnings.contains("one event is impossible"),
        "{case}: {warnings}"
    );
}

/// Three ranks wait 20 ms for rank 2 in each step, and at most one step is left out.
fn assert_as_if_clean(lab: &Lab, (rank, name, step): (usize, &str, usize), spoils: &[(&str, Spoil)]) {
    for (how, spoil) in spoils {
        let (mut traces, case) = (training(), format!("{name} of rank {rank}, step {step}: {how}"));
        spoil(traces[rank].nth(name, step));
        let (run, _) = import(lab, write(lab, &traces));
        assert_one_is_set_aside(&run, &case);
        let ms = |ns: &Value| ns.as_i64().unwrap() / 1_000_000;
        assert!(
            (19 * 60 - 1..=20 * 60).contains(&ms(&run.report["ranks"][2]["caused_ns"])),
            "{case}: {}",
            run.report["ranks"][2]
        );
        assert_eq!(items(&run.report["findings"][0]["ranks"]), [2], "{case}");
        // A collective of kernels from different steps would span more than one.
        let query = "SELECT collectives, unmatched, (end_ns - start_ns) / 1000000 BETWEEN 639 AND 640, \
                     (SELECT max(last_leave_ns - first_enter_ns) < 32000000 FROM collectives), \
                     (SELECT max(abs(offset_ns)) FROM nodes) FROM steps";
        assert_eq!(run.rows(query), ["20 0 1 1 0"], "{case}");
    }
}

#[test]
fn a_kernel_with_a_wrong_time_changes_no_verdict() {
    assert_as_if_clean(&Lab::without_jobs(), (0, "relu", 7), &[&SPOILS[..], &KERNEL_SPOILS].concat());
}

#[test]
fn a_collective_with_a_wrong_time_keeps_its_place() {
    assert_as_if_clean(&Lab::without_jobs(), (1, ALL_REDUCE, 7), &[&SPOILS[..], &KERNEL_SPOILS].concat());
}

#[test]
fn a_collective_of_another_library_keeps_its_place_too() {
    let (lab, mut traces) = (Lab::without_jobs(), training());
    let name = "vllm::cross_device_reduce_1stage<__half, 4>";
    for event in
        traces.iter_mut().flat_map(|trace| &mut trace.events).filter(|event| event["name"] == ALL_REDUCE)
    {
        event["name"] = name.into();
        remove(&mut event["args"], "Collective name");
    }
    SPOILS[6].1(traces[1].nth(name, 7));
    let (run, _) = import(&lab, write(&lab, &traces));
    let longest = "SELECT count(*), max(last_leave_ns - first_enter_ns) < 32000000 FROM collectives";
    assert_eq!(
        (run.rows(longest), run.report["trust"]["events_lost"].as_i64()),
        (vec!["20 1".into()], Some(1))
    );
}

#[test]
fn the_first_and_last_kernels_are_judged_by_their_launch_and_their_synchronisation() {
    let lab = Lab::without_jobs();
    assert_as_if_clean(
        &lab,
        (2, ALL_REDUCE, 19),
        &[SPOILS[0], SPOILS[6], KERNEL_SPOILS[1], KERNEL_SPOILS[2]],
    );
    assert_as_if_clean(&lab, (2, "gemm", 0), &[SPOILS[0], SPOILS[7], KERNEL_SPOILS[4]]);
    assert_as_if_clean(&lab, (0, "relu", 3), &[("within the next", |event| event["dur"] = 15_000.into())]);
}

#[test]
fn a_kernel_is_judged_by_its_stream_where_there_are_no_calls() {
    let (lab, mut traces) = (Lab::without_jobs(), training());
    for trace in &mut traces {
        trace.events.retain(|event| event["cat"] == "kernel");
        trace.events.iter_mut().for_each(|kernel| remove(&mut kernel["args"], "correlation"));
    }
    SPOILS[0].1(traces[0].nth("relu", 7));
    let (run, _) = import(&lab, write(&lab, &traces));
    assert_one_is_set_aside(&run, "no calls");
    assert_eq!(items(&run.report["findings"][0]["ranks"]), [2]);
}

#[test]
fn the_hosts_events_are_checked_too() {
    let lab = Lab::without_jobs();
    assert_as_if_clean(&lab, (3, "ProfilerStep", 0), &[SPOILS[0], SPOILS[7], SPOILS[9]]);
    assert_as_if_clean(&lab, (0, "aten::mm", 4), &[SPOILS[0], SPOILS[1], SPOILS[10]]);
    assert_as_if_clean(&lab, (2, "cudaLaunchKernel", 9), &[SPOILS[0], SPOILS[5], KERNEL_SPOILS[2]]);
}

#[test]
fn a_send_or_receive_with_a_wrong_time_shifts_no_later_message() {
    let lab = Lab::without_jobs();
    for (place, (how, spoil)) in
        [10, 11].into_iter().flat_map(|place| [0, 6, 7].map(|how| (place, SPOILS[how])))
    {
        let mut traces = pipeline();
        spoil(traces[1].nth(SEND_RECEIVE, place));
        let (run, _) = import(&lab, write(&lab, &traces));
        assert_one_is_set_aside(&run, how);
        assert_eq!(
            run.rows("SELECT count(*), recv_ns - send_ns FROM messages GROUP BY 2"),
            ["39 200000"],
            "{how}"
        );
    }
}

#[test]
fn collectives_in_a_row_and_in_a_graph_keep_their_order() {
    let lab = Lab::without_jobs();
    // Each step is one graph, with three collectives of different sizes.
    let rank = |rank| {
        let mut trace = Trace::of_rank(rank, 2);
        for at in (0..STEPS).map(|step| BEGIN_US + step * STEP_US) {
            let correlation = trace.call("cudaGraphLaunch", at, 5);
            for place in 1..=3 {
                let mut args = operation("allreduce", 2);
                (args["correlation"], args["In msg nelems"]) = (correlation.into(), (4 - place).into());
                trace.add("kernel", ALL_REDUCE, at + 1000 * place, 500, args);
            }
        }
        trace
    };
    let mut traces = [0, 1].map(rank);
    [4, 5, 10, 30, 31, 32].into_iter().for_each(|place| SPOILS[6].1(traces[0].nth(ALL_REDUCE, place)));
    let (run, _) = import(&lab, write(&lab, &traces));
    assert_eq!([&run.report["trust"]["events_lost"], &run.report["trust"]["causality_violations"]], [6, 0]);
    assert_eq!(run.rows("SELECT bytes, count(*) FROM collectives GROUP BY 1"), ["4 20", "8 20", "12 20"]);

    // Nothing says where among its graph's kernels this one was.
    SPOILS[7].1(traces[0].nth(ALL_REDUCE, 46));
    let (run, _) = import(&lab, write(&lab, &traces));
    assert!(run.warnings().contains("what follows is not matched"), "{}", run.warnings());
    assert_eq!(run.rows("SELECT bytes, count(*) FROM collectives GROUP BY 1"), ["4 15", "8 15", "12 15"]);
}

#[test]
fn what_real_gpus_do_is_not_set_aside() {
    let lab = Lab::without_jobs();
    let assert_all_is_kept = |path: &str| {
        let (run, _) = import(&lab, path);
        assert_eq!(run.report["trust"]["events_lost"], 0, "{}", run.warnings());
        assert!(!run.warnings().contains("set aside"), "{}", run.warnings());
    };
    let mut trace = Trace::of_rank(0, 1);
    for at in (0..STEPS).map(|step| BEGIN_US + step * STEP_US) {
        // Dependent launches, of which the second even ends first.
        trace.kernel("primary", at, at + 100, 5000, json!({}));
        trace.kernel("dependent", at + 10, at + 110, 6000, json!({}));
        trace.kernel("tail", at + 20, at + 6080, 10, json!({}));
        trace.kernel("rounded", at + 30, at + 6110, at / STEP_US % 2, json!({}));
        // The host waits for its own stream, while NCCL's goes on.
        trace.kernel(ALL_REDUCE, at + 40, at + 200, 25_000, json!({"stream": 20}));
        trace.call("cudaStreamSynchronize", at + 50, 6080);
        let graph =
            json!({"correlation": trace.call("cudaGraphLaunch", at + 7000, 5), "device": 0, "stream": 7});
        trace.add("kernel", "branch", at + 7100, 9000, graph.clone());
        trace.add("kernel", "twig", at + 7200, 50, graph);
    }
    // A hang that a timeout ends.
    let (at, hang_us) = (BEGIN_US + STEPS * STEP_US, 600_000_000);
    trace.kernel(ALL_REDUCE, at, at + 10, hang_us, json!({"stream": 20}));
    trace.call("cudaDeviceSynchronize", at + 20, hang_us);
    trace.call("cudaGetLastError", at + hang_us + 30, 1);
    assert_all_is_kept(write(&lab, &[trace]));

    // Two traces were joined, so the correlations begin again.
    let mut joined = training().remove(0).with("distributedInfo", Value::Null);
    let mut again = joined.clone();
    again.skew(STEPS * STEP_US, 0);
    joined.events.extend(again.events);
    joined.write(&lab, "joined.json");
    assert_all_is_kept("joined.json");

    // The GPU's clock is off against the host's, which says nothing against any one kernel.
    for skew_us in [-80_000, -3000, 3000, 80_000] {
        let mut traces = training();
        let kernels =
            traces.iter_mut().flat_map(|trace| &mut trace.events).filter(|event| event["cat"] == "kernel");
        kernels.for_each(|kernel| shift(kernel, skew_us));
        assert_eq!(import(&lab, write(&lab, &traces)).0.report["trust"]["events_lost"], 0, "{skew_us} µs");
    }
}

#[test]
fn real_databases_lose_only_the_row_that_is_wrong() {
    require!(Need::Data("nsys"), Need::Data("nvprof"), Need::Program("zstd"), Need::Program("python3"));
    let lab = Lab::without_jobs();
    for (file, table) in
        [("nsys/pipit-cloverleaf.sqlite", "KERNEL"), ("nvprof/blinkplus-nccl.nvvp", "CONCURRENT_KERNEL")]
    {
        lab.ok(&format!("zstd -dq <'{}/{file}.zst' >whole", data().display()));
        let length = "SELECT end_ns - start_ns FROM steps";
        let whole_ns = import(&lab, "whole").0.number(length);
        for change in [
            "end = end + 30000000000",
            "end = start - 5",
            "start = 0, end = 0",
            "start = start + (1 << 50), end = end + (1 << 50)",
        ] {
            lab.write(
                "change.sql",
                &format!("UPDATE CUPTI_ACTIVITY_KIND_{table} SET {change} WHERE rowid = 9"),
            );
            lab.ok(&format!("cp whole spoilt && {SQLITE} spoilt <change.sql"));
            let (run, _) = import(&lab, "spoilt");
            assert_eq!(
                (run.report["trust"]["events_lost"].as_i64(), run.number(length)),
                (Some(1), whole_ns),
                "{file}: {change}"
            );
        }
    }
}

#[test]
fn an_mpi_call_with_a_wrong_time_shifts_no_later_message() {
    require!(Need::Program("python3"));
    let lab = Lab::without_jobs();
    // Rank 0 sends a message of N bytes every millisecond, which arrives 20 µs later.
    let export = "CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value);
        INSERT INTO StringIds VALUES (1, 'MPI_Send'), (2, 'MPI_Recv');
        CREATE TABLE MPI_RANKS (globalTid, rank);
        INSERT INTO MPI_RANKS VALUES (1 << 24, 0), (2 << 24, 1);
        CREATE TABLE MPI_P2P_EVENTS AS
            WITH steps(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM steps WHERE n < 30)
            SELECT n * 1000000 AS start, n * 1000000 + 10000 * (rank + 1) AS end, globalTid, rank + 1 AS textId,
                1 AS commHandle, 0 AS tag, 1 - rank AS remoteRank, n AS size FROM steps, MPI_RANKS;";
    for (text, change, matched) in [
        (2, "end = NULL", 29),
        (2, "start = NULL", 29),
        (1, "end = 5", 29),
        (2, "end = 3000000000", 29),
        (1, "start = NULL, end = NULL", 0),
    ] {
        lab.write(
            "export.sql",
            &format!("{export} UPDATE MPI_P2P_EVENTS SET {change} WHERE size = 9 AND textId = {text}"),
        );
        lab.ok(&format!("rm -f export; {SQLITE} export <export.sql"));
        let (run, _) = import(&lab, "export");
        assert_eq!(run.report["trust"]["events_lost"], 1, "{change}");
        assert_eq!(run.warnings().contains("not matched"), matched == 0, "{change}: {}", run.warnings());
        let right = "SELECT count(*), count(*) FILTER (WHERE recv_ns - send_ns = 20000) FROM messages";
        assert_eq!(run.rows(right), [format!("{matched} {matched}")], "{change}");
    }
}
