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
        lab.write(&format!("dump_worker0_{rank}"), &dump.to_string());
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

/// Writes the dumps of one group. An entry is a name, its numbers as a collective and as a message, and its state.
fn sketch(ranks: &[Vec<(&str, u32, u32, &str)>], last_ended: u32) -> Lab {
    let lab = Lab::without_jobs();
    for (rank, entries) in ranks.iter().enumerate() {
        let entries = entries.iter().map(|(name, collective, message, state)| {
            json!({"process_group": ["0", "default_pg"], "collective_seq_id": collective, "p2p_seq_id": message,
                   "profiling_name": name, "state": state.trim_end_matches(" retired"), "retired": state.ends_with("retired"),
                   "time_created_ns": 1_700_000_000_000_000_000u64})
        });
        let status = json!({"0": {"last_enqueued_collective": 9, "last_completed_collective": last_ended}});
        let dump = json!({"entries": Vec::from_iter(entries), "pg_config": {"0": {"ranks": "[0, 1, 2]"}}, "pg_status": status, "version": "2.4"});
        lab.write(&format!("dump_{rank}"), &dump.to_string());
    }
    lab
}

/// The states are those that PyTorch's `test_batched_send_recv` expects.
#[test]
fn a_batch_of_messages_has_the_state_of_the_entry_that_closes_it() {
    for is_whole in [true, false] {
        let batch = |names: &[&'static str], number: u32| {
            let state = if number == 1 { "completed retired" } else { "scheduled" };
            let closer = (number == 2 || is_whole).then_some(("nccl:coalesced", 0, number, state));
            Vec::from_iter(names.iter().map(|&name| (name, 0, number, "scheduled")).chain(closer))
        };
        let ranks = [
            [batch(&["nccl:send 0->1"], 1), batch(&["nccl:recv 0<-1"], 2)].concat(),
            [
                batch(&["nccl:recv 1<-0", "nccl:send 1->2"], 1),
                batch(&["nccl:recv 1<-0", "nccl:recv 1<-2"], 2),
            ]
            .concat(),
            batch(&["nccl:recv 2<-1"], 1),
        ];
        assert_eq!(hang(&sketch(&ranks, 1), "dump_*")["ranks"], json!([2]), "{is_whole}");
    }
}

#[test]
fn an_operation_that_one_rank_gave_up_has_not_ended_there() {
    for name in ["nccl:all_reduce", "gloo:all_reduce"] {
        let ranks = ["scheduled retired", "scheduled", "scheduled"].map(|state| vec![(name, 1, 0, state)]);
        assert_eq!(hang(&sketch(&ranks, 0), "dump_*")["ranks"], json!([]), "{name}");
    }
    let survivors = [0, 1].map(|_| vec![("nccl:all_reduce", 1, 0, "scheduled retired")]);
    assert_eq!(hang(&sketch(&survivors, 0), "dump_*")["ranks"], json!([2]));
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
