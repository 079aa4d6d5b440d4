//! Flight Recorder dumps, and gloo's ranges in a profiler's trace.

use serde_json::{Value, json};

use super::{assert_refused, import};
use crate::pytorch::WITH_PYTORCH;
use crate::support::{Lab, Need, data, require};

fn record(kind: &str) -> Lab {
    let lab = Lab::local();
    lab.ok(&format!(
        "{WITH_PYTORCH} TORCH_FR_BUFFER_SIZE=100 torchrun --standalone --nproc-per-node 2 \
         \"$REPOSITORY/tests/programs/gloo_records.py\" {kind}"
    ));
    lab
}

fn hang(lab: &Lab, paths: &str) -> Value {
    let finding = import(lab, paths).0.report["findings"][0].clone();
    assert_eq!(finding["kind"], "hang");
    finding
}

#[test]
fn published_dumps_give_exactly_the_ranks_that_their_authors_broke() {
    require!(Need::Data("flight-recorder"));
    let lab = Lab::without_jobs();
    for (set, ranks, reason) in [
        ("gpu_error_1st", [12, 14], "which rank 13 had finished"),
        ("lock_gil_1st", [9, 14], "with no operation open"),
    ] {
        let finding = hang(&lab, &format!("'{}'", data().join("flight-recorder").join(set).display()));
        assert_eq!(finding["ranks"], json!(ranks));
        assert!(finding["text"].as_str().unwrap().split(';').next().unwrap().contains(reason), "{finding}");
    }
}

#[test]
fn a_real_dump_as_a_pickle_or_as_json_names_the_rank_that_skipped_a_call() {
    require!(Need::Tool("pytorch"));
    let finding = hang(&record("dump"), "records");
    assert_eq!((&finding["ranks"], &finding["where"]), (&json!([1]), &json!("gloo:all_reduce")));
    assert!(finding["text"].as_str().unwrap().contains("(gloo_records.py:"), "{finding}");
}

/// Each rank of four is in an operation with so many elements, has none open, or wrote no dump.
fn dumps(ranks: [Option<Option<(&str, u32)>>; 4]) -> Lab {
    let lab = Lab::without_jobs();
    for (rank, open) in (0..).zip(ranks).filter_map(|(rank, dump)| Some((rank, dump?))) {
        let entry = |sequence: u32, (name, elements): (&str, u32), state: &str| {
            json!({"process_group": ["0", "default_pg"], "collective_seq_id": sequence, "profiling_name": name, "state": state,
                   "time_created_ns": 1_700_000_000_000_000_000u64 + u64::from(sequence), "input_sizes": [[elements]]})
        };
        let entries = [entry(1, ("nccl:all_reduce", 1), "completed")]
            .into_iter()
            .chain(open.map(|it| entry(2, it, "started")));
        let dump = json!({"entries": Vec::from_iter(entries), "pg_config": {"0": {"ranks": "[0, 1, 2, 3]"}}, "version": "2.4"});
        lab.write(&format!("dump_{rank}"), &dump.to_string());
    }
    lab
}

#[test]
fn the_rank_that_differs_is_blamed_and_one_without_a_dump_only_if_nobody_else_can_be() {
    let usual = Some(Some(("nccl:all_reduce", 8)));
    for (ranks, blamed) in [
        ([usual, usual, Some(Some(("nccl:all_reduce", 9))), usual], json!([2])),
        ([usual, Some(Some(("nccl:broadcast", 8))), usual, usual], json!([1])),
        ([usual, usual, usual, None], json!([3])),
        ([usual, Some(None), usual, None], json!([1])),
        ([usual; 4], json!([])),
    ] {
        assert_eq!(hang(&dumps(ranks), "dump_*")["ranks"], blamed, "{ranks:?}");
    }
    let report = import(&dumps([Some(None); 4]), "dump_*").0.report;
    assert_eq!((&report["findings"], &report["verdict"]["kind"]), (&json!([]), &json!("cannot_tell")));
}

#[test]
fn a_pickle_is_never_run_and_a_dump_needs_its_rank() {
    let lab = Lab::without_jobs();
    std::fs::write(lab.path("dump_0"), b"\x80\x02cos\nsystem\nX\x09\x00\x00\x00touch ran\x85R.").unwrap();
    assert_refused(&lab, "dump_0", &["dump_0", "pickle"]);
    assert!(!lab.path("ran").exists());
    lab.write("dump", r#"{"entries": [], "version": "2.4"}"#);
    assert_refused(&lab, "dump", &["its rank only in its name"]);
}

#[test]
fn gloos_ranges_are_waits_only_while_the_program_does_nothing_else() {
    require!(Need::Tool("pytorch"));
    let lab = record("trace");
    let (run, _) = import(&lab, "records");
    run.assert_whole(2);
    assert_eq!(run.rows("SELECT collectives, unmatched FROM steps"), ["21 0"]);
    assert_eq!(run.report["findings"][0]["ranks"], json!([1]));
    let blocking_ns = run.number(
        "SELECT sum(ns) FROM (SELECT end_ns - start_ns AS ns FROM events \
         WHERE rank = 0 AND kind = 'range' AND name = 'gloo:all_reduce' ORDER BY start_ns LIMIT 20)",
    );
    let in_calls_ns = run.report["ranks"][0]["mpi_ns"].as_i64().unwrap();
    assert!((in_calls_ns - blocking_ns).abs() < 150_000_000, "{in_calls_ns} against {blocking_ns}");
}
