//! Clocks that are right stay as they are, those that are off are aligned, and files of different runs are
//! not taken for one job.

use serde_json::{Value, json};

use super::made_up::{
    ALL_REDUCE, BEGIN_US, SEND_RECEIVE, STEP_US, STEPS, Trace, operation, pipeline, training, write,
};
use super::{assert_refused, import, items};
use crate::support::{Lab, Need, Run, data, require, tools};

const HOUR_US: i64 = 3_600_000_000;
const BACKWARD: &str = "SELECT count(*) FROM messages WHERE recv_ns < send_ns";

/// Of each node, as the report has it.
fn clocks(run: &Run, key: &str) -> Vec<i64> {
    items(&run.report["nodes"]).iter().map(|node| node["clock"][key].as_i64().unwrap()).collect()
}

/// The most that any clock was moved against another, at any time.
fn furthest_move_ns(run: &Run) -> i64 {
    run.number("SELECT max(aligned_ns - raw_ns) - min(aligned_ns - raw_ns) FROM clock_knots")
}

/// Nothing is amiss, except that files an hour apart could as well be of two runs.
#[track_caller]
fn assert_aligned(run: &Run, ranks: u64, offset_us: i64) {
    if offset_us.abs() < HOUR_US {
        return run.assert_whole(ranks);
    }
    let warnings = run.warnings();
    assert!(warnings.lines().count() == 1 && warnings.contains("more than the traces last"), "{warnings}");
    assert_eq!(run.report["trust"]["causality_violations"], 0);
}

fn without_metadata(mut traces: Vec<Trace>) -> Vec<Trace> {
    for event in traces.iter_mut().flat_map(|trace| &mut trace.events) {
        event["args"].as_object_mut().unwrap().remove("Collective name");
    }
    traces
}

/// `messages` is how many sends the Parquet file has, `late` the ranks that its authors blame, and
/// `saving` what their simulator gains by evening it out.
fn assert_pipeline_is_left_alone(
    name: &str,
    ranks: u64,
    messages: i64,
    (late, stage): (&[u32], u32),
    saving: f64,
) {
    let lab = Lab::without_jobs();
    let (python, trace) =
        (tools().join("python/bin/python"), data().join(format!("whatif/trace-{name}.parquet")));
    lab.ok(&format!(
        "'{}' \"$REPOSITORY/tests/fixtures/kineto/whatif.py\" '{}' in",
        python.display(),
        trace.display()
    ));
    let (run, _) = import(&lab, "in");
    run.assert_whole(ranks);
    assert_eq!((furthest_move_ns(&run), run.number(BACKWARD)), (0, 0));
    assert_eq!(run.number("SELECT count(*) FROM messages"), messages);
    assert!(run.report["trust"]["clock_bound_ns"].is_i64());
    let (first, waits) = (&run.report["findings"][0], &run.report["waits"]);
    assert_eq!(items(&first["ranks"]), late);
    assert_eq!(
        (first["stage"].as_u64(), run.report["parallelism"]["data"].as_u64()),
        (Some(stage.into()), Some(ranks / 4))
    );
    assert!((first["saving_share"].as_f64().unwrap() / saving - 1.0).abs() <= 0.2, "{first}");
    let of_ranks =
        |key: &'static str| items(&run.report["ranks"]).iter().map(move |rank| rank[key].as_i64().unwrap());
    assert!(10 * waits["unexplained_ns"].as_i64().unwrap() < of_ranks("waited_ns").sum(), "{waits}");
    let of_culprits: i64 = late.iter().filter_map(|&rank| of_ranks("caused_ns").nth(rank as usize)).sum();
    assert!(2 * of_culprits > of_ranks("caused_ns").sum());
}

#[test]
fn a_real_pipeline_with_a_long_stage_keeps_its_clocks() {
    require!(Need::Data("whatif"), Need::Tool("python"));
    assert_pipeline_is_left_alone("ST", 8, 1536, (&[6, 7], 3), 0.15);
}

#[test]
fn a_real_pipeline_with_a_slow_worker_keeps_its_clocks() {
    require!(Need::Data("whatif"), Need::Tool("python"));
    assert_pipeline_is_left_alone("AR", 16, 33_792, (&[0], 0), 0.49);
}

/// Its ranks shared one GPU, so their collectives end up to 6 ms apart.
#[test]
fn a_real_job_that_ran_on_one_host_keeps_its_clocks() {
    let lab = Lab::without_jobs();
    assert_eq!(furthest_move_ns(&import(&lab, "\"$REPOSITORY/tests/fixtures/kineto/ddp-h100\"").0), 0);
}

#[test]
fn only_the_clock_that_is_off_is_moved() {
    let lab = Lab::without_jobs();
    for (wrong, offset_us) in [(2, 900), (1, -5000), (0, HOUR_US), (3, -7 * HOUR_US)] {
        let mut traces = training();
        traces[wrong].skew(offset_us, 0);
        let (run, _) = import(&lab, write(&lab, &traces));
        assert_aligned(&run, 4, offset_us);
        // The all-reduces end together, which gives the offset exactly.
        let planted = |rank| if rank == wrong { offset_us * 1000 } else { 0 };
        let errors =
            (0..).zip(clocks(&run, "offset_ns")).map(|(rank, found)| found - (planted(rank) - planted(0)));
        assert!(errors.clone().all(|error| error.abs() < 1000), "rank {wrong}: {:?}", Vec::from_iter(errors));
        assert_eq!(items(&run.report["findings"][0]["ranks"]), [2]);
    }
}

#[test]
fn nccl_messages_alone_align_a_clock_and_bound_it() {
    let lab = Lab::without_jobs();
    for (offset_us, drift_ppm) in [(0, 0), (210, 0), (-40_000, 0), (HOUR_US, 0), (0, 480), (-HOUR_US, -480)] {
        let mut traces = pipeline();
        traces[1].skew(offset_us, drift_ppm);
        let (run, _) = import(&lab, write(&lab, &traces));
        assert_aligned(&run, 2, offset_us);
        assert_eq!((run.number("SELECT count(*) FROM messages"), run.number(BACKWARD)), (2 * STEPS, 0));
        let bound_ns = clocks(&run, "bound_ns")[1];
        assert!((200_000..500_000).contains(&bound_ns), "{bound_ns} ns, with messages of 200 µs");
        let worst = "SELECT max(abs(recv_ns - send_ns - 200000)) FROM messages";
        assert!(run.number(worst) <= if offset_us == 0 && drift_ppm == 0 { 0 } else { bound_ns });
    }
}

#[test]
fn a_receive_that_ends_before_its_send_is_counted_and_spoils_no_other_evidence() {
    let lab = Lab::without_jobs();
    let mut traces = pipeline();
    for trace in &mut traces {
        for at in (0..STEPS).map(|step| BEGIN_US + step * STEP_US) {
            trace.kernel(ALL_REDUCE, at + 21_000, at + 21_100, 50, operation("allreduce", 2));
        }
    }
    traces[1].nth(SEND_RECEIVE, 10)["dur"] = 3000.into();
    traces[1].skew(HOUR_US, 0);
    let (run, _) = import(&lab, write(&lab, &traces));
    assert_eq!((run.report["trust"]["causality_violations"].as_i64(), run.number(BACKWARD)), (Some(1), 1));
    assert!((clocks(&run, "offset_ns")[1] - HOUR_US * 1000).abs() <= 50_000);
    assert!(run.warnings().contains("NCCL's sends and receives"), "{}", run.warnings());
}

#[test]
fn kernels_that_were_paired_by_name_do_not_pull_two_groups_together() {
    let lab = Lab::without_jobs();
    let rank = |rank: usize| {
        let (mut trace, turn) = (Trace::of_rank(rank, 4), rank as i64 / 2 * 10_000);
        for step in 0..STEPS {
            let at = BEGIN_US + step * STEP_US;
            trace.add("user_annotation", &format!("ProfilerStep#{step}"), at, 31_900, json!({}));
            trace.kernel(ALL_REDUCE, at + 10, at + 5000 + turn, 1000, json!({}));
        }
        trace
    };
    let (run, _) = import(&lab, write(&lab, &[0, 1, 2, 3].map(rank)));
    let trust = &run.report["trust"];
    assert_eq!(
        (furthest_move_ns(&run), &trust["causality_violations"], &trust["clock_bound_ns"]),
        (0, &json!(0), &Value::Null)
    );
    assert!(run.warnings().contains("(in 20 of the collectives)"), "{}", run.warnings());

    // Where the whole trace lies elsewhere, they are the last resort, and the report says so.
    let mut traces = without_metadata(training());
    traces[3].skew(HOUR_US, 0);
    let (run, _) = import(&lab, write(&lab, &traces));
    assert!((clocks(&run, "offset_ns")[3] - HOUR_US * 1000).abs() < 1000);
    assert!(run.warnings().contains("paired only by their names"), "{}", run.warnings());
}

#[test]
fn the_files_of_one_host_share_its_clock_unless_their_times_forbid_it() {
    let lab = Lab::without_jobs();
    let on = |hosts: [&str; 4]| {
        Vec::from_iter(
            training().into_iter().zip(hosts).map(|(trace, host)| trace.with("host_name", host.into())),
        )
    };
    let nodes = |run: &Run| run.rows("SELECT node FROM ranks");
    let (run, _) = import(&lab, write(&lab, &on(["a"; 4])));
    run.assert_whole(4);
    assert_eq!((nodes(&run), &run.report["trust"]["clock_bound_ns"]), (vec!["a".to_owned(); 4], &json!(0)));
    assert_eq!(run.number("SELECT count(*) FROM gpus"), 4, "each calls its own GPU device 0");

    let mut traces = on(["a", "a", "b", "b"]);
    traces[2..].iter_mut().for_each(|trace| trace.skew(HOUR_US, 0));
    let (run, _) = import(&lab, write(&lab, &traces));
    assert_aligned(&run, 4, HOUR_US);
    assert_eq!(nodes(&run), ["a", "a", "b", "b"]);
    assert!((clocks(&run, "offset_ns")[1] - HOUR_US * 1000).abs() < 1000);

    traces[2].skew(3000, 0);
    let (run, _) = import(&lab, write(&lab, &traces));
    assert_eq!(
        (nodes(&run), &run.report["trust"]["causality_violations"]),
        (["a", "a", "b/2", "b/3"].map(String::from).into(), &json!(0))
    );
    assert!(run.warnings().contains("host b should share a clock"), "{}", run.warnings());

    assert_eq!(import(&lab, write(&lab, &on(["localhost"; 4]))).0.number("SELECT count(*) FROM nodes"), 4);

    for (folder, pid, expected) in [("own", 100, 1), ("chosen", 5, 4)] {
        for (rank, trace) in training().iter().enumerate() {
            trace.write(&lab, &format!("{folder}/gpu_7_{pid}.169412820{rank}.pt.trace.json"));
        }
        assert_eq!(import(&lab, folder).0.number("SELECT count(*) FROM nodes"), expected, "{folder}");
    }
}

#[test]
fn files_that_have_the_same_gpus_are_of_one_host() {
    require!(Need::Data("nvprof"));
    let lab = Lab::without_jobs();
    lab.ok(&format!(
        "mkdir in; for r in 0 1; do cp '{}/nvprof/tensorflow-tutorial.nvvp.zst' in/rank$r; done",
        data().display()
    ));
    let (run, _) = import(&lab, "in");
    assert_eq!(run.rows("SELECT count(*), count(DISTINCT node) FROM ranks"), ["2 1"]);
}

#[test]
fn traces_that_do_not_overlap_in_time_are_not_one_job() {
    let lab = Lab::without_jobs();
    let busy = |mut trace: Trace, begin: i64, pid: i64| {
        (0..50)
            .map(|step| begin + step * 1000)
            .for_each(|at| trace.kernel("gemm", at, at + 10, 900, json!({})));
        trace.events.iter_mut().for_each(|event| event["pid"] = pid.into());
        trace
    };
    for apart_us in [HOUR_US, 60_000] {
        busy(Trace::default(), BEGIN_US, 1).write(&lab, "apart/before.json");
        busy(Trace::default(), BEGIN_US + apart_us, 2).write(&lab, "apart/after.json");
        assert_refused(&lab, "apart", &["before.json ends", "after.json begins", "do not overlap in time"]);
    }

    let numbered = [0, 1].map(|rank| busy(Trace::of_rank(rank, 2), BEGIN_US + rank as i64 * HOUR_US, 1));
    // On one host, collectives cannot explain an hour away.
    let mut two_runs =
        Vec::from_iter(training().into_iter().map(|trace| trace.with("host_name", "a".into())));
    two_runs[1].skew(HOUR_US, 0);
    for traces in [&numbered[..], &two_runs] {
        let (run, _) = import(&lab, write(&lab, traces));
        assert!(run.warnings().contains("before rank 1 begins. They do not overlap"), "{}", run.warnings());
        assert_eq!(
            (&run.report["efficiency"]["parallel"], items(&run.report["findings"])),
            (&Value::Null, &[][..])
        );
    }

    // Files with no rank in them are still one job if they share collectives.
    let mut unnumbered = without_metadata(training());
    for (hours, trace) in (0..).zip(&mut unnumbered) {
        trace.header.clear();
        trace.skew(hours * HOUR_US, 0);
        trace.events.iter_mut().for_each(|event| event["pid"] = hours.into());
        trace.write(&lab, &format!("bare/{}.json", ["a", "b", "c", "d"][hours as usize]));
    }
    let (run, _) = import(&lab, "bare");
    assert!(!run.warnings().contains("overlap"), "{}", run.warnings());
    assert_eq!(items(&run.report["findings"][0]["ranks"]), [2]);
}
