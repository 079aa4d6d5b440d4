//! Nsight Systems and nvprof.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;

use super::{assert_refused, import, items, read_json};
use crate::support::{Lab, Need, data, require};

/// Runs SQL from stdin on the database that follows.
pub const SQLITE: &str =
    "python3 -c 'import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.stdin.read())'";

/// Each row's values for some keys, as `Run::rows` gives them.
fn rows(query: &Value, keys: &[&str]) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
    items(&query["rows"])
        .iter()
        .map(|row| keys.iter().map(|&key| text(&row[key])).collect::<Vec<_>>().join(" "))
        .collect()
}

#[test]
fn counts_and_times_equal_those_of_plain_sql() {
    require!(Need::Data("nsys"), Need::Data("nvprof"));
    let (lab, mut compared) = (Lab::without_jobs(), 0);
    let entries = ["nsys", "nvprof"].into_iter().flat_map(|tool| fs::read_dir(data().join(tool)).unwrap());
    for file in entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension().unwrap() == "zst") {
        let reference = read_json(&file.with_extension("").with_extension("ref.json"));
        let (queries, (run, _)) = (&reference["queries"], import(&lab, &format!("'{}'", file.display())));
        let totals = |rest: &str| run.rows(&format!("SELECT count(*), sum(end_ns - start_ns) {rest}"));
        let mut kernels = [
            totals("FROM events WHERE kind = 'kernel' GROUP BY rank, device"),
            rows(&queries["kernels"], &["n", "ns"]),
        ];
        kernels.iter_mut().for_each(|rows| rows.sort());
        assert_eq!(kernels[0], kernels[1], "{file:?}");

        let direction = "CASE substr(name, 8) WHEN 'HtoD' THEN 1 WHEN 'DtoH' THEN 2 WHEN 'DtoD' THEN 8 WHEN 'PtoP' THEN 10 END";
        let copies =
            totals(&format!(", sum(bytes), {direction} FROM events WHERE kind = 'memcpy' GROUP BY 4"));
        assert_eq!(copies, rows(&queries["memcpy"], &["n", "ns", "bytes", "copyKind"]), "{file:?}");
        let fills = reference["row_counts"]["CUPTI_ACTIVITY_KIND_MEMSET"].as_i64().unwrap_or(0);
        assert_eq!(run.number("SELECT count(*) FROM events WHERE kind = 'memset'"), fills, "{file:?}");

        // nvprof has a table for the driver's calls, and Nsight Systems has them among the runtime's.
        let apis = if queries["driver"].is_null() { "''" } else { "name NOT GLOB 'cuda*'" };
        let calls =
            [rows(&queries["runtime"], &["n", "ns"]), rows(&queries["driver"], &["n", "ns"])].concat();
        assert_eq!(
            totals(&format!("FROM events WHERE kind = 'cuda_api' GROUP BY {apis}")),
            calls,
            "{file:?}"
        );
        let mpi = totals(", name FROM events WHERE kind = 'mpi' GROUP BY name");
        assert_eq!(mpi, rows(&queries["mpi_calls_as_nvtx"], &["n", "ns", "name"]), "{file:?}");

        let pids: BTreeMap<_, _> =
            items(&queries["kernels"]["rows"]).iter().map(|row| (row["pid"].as_i64(), ())).collect();
        assert_eq!(
            (run.report["trust"]["ranks_captured"].as_u64(), &run.report["trust"]["events_lost"]),
            (Some(pids.len() as u64), &0.into())
        );
        compared += 1;
    }
    assert_eq!(compared, 5);
}

#[test]
fn a_database_is_only_read_and_one_that_is_cut_off_yields_what_it_holds() {
    require!(Need::Data("nvprof"), Need::Data("nsys"), Need::Program("zstd"), Need::Program("python3"));
    let lab = Lab::without_jobs();
    lab.write(
        "markers.sql",
        "PRAGMA journal_mode = WAL;
         INSERT INTO StringTable VALUES (90, 'solve'), (91, 'MPI Rank 3');
         INSERT INTO CUPTI_ACTIVITY_KIND_NAME VALUES (2, 3, x'00', 91);
         INSERT INTO CUPTI_ACTIVITY_KIND_MARKER VALUES
            (1, 2, 1650739317000000000, 1, 2, x'f1ce00000500000000000000', 90, 0),
            (2, 4, 1650739317000000700, 1, 2, x'f1ce00000500000000000000', 0, 0);",
    );
    lab.ok(&format!(
        "mkdir in; zstd -dq <'{0}/nvprof/blinkplus-nccl.nvvp.zst' >'in/a?b#%20' && {SQLITE} in/* <markers.sql
         zstd -dq <'{0}/nsys/nsysai-h100-2gpu-1s.sqlite.zst' >whole",
        data().display()
    ));
    let state = || lab.ok("stat -c '%n %y' in in/*; cksum in/*");
    let before = state();
    let (run, _) = import(&lab, "in");
    assert_eq!(state(), before);
    assert_eq!(
        run.rows("SELECT rank, thread, name, end_ns - start_ns FROM events WHERE kind = 'range'"),
        ["3 5 solve 700"]
    );
    assert_eq!(
        run.rows("SELECT DISTINCT name FROM events WHERE correlation IN (1, 860, 4322) ORDER BY name"),
        [
            "cuDeviceGetPCIBusId",
            "cudaLaunchCooperativeKernelMultiDevice",
            "cudaSetDevice",
            "ncclBroadcastRingLLKernel_copy_i8"
        ]
    );
    assert_eq!(run.report["ranks"][0]["gpus"][0]["uuid"], "GPU-0457dcbe-d8c5-e5a2-5b99-1a7d86802bdb");
    assert_eq!(run.report["ranks"][0]["gpus"][0]["compute_ns"], 0, "all its kernels are NCCL's");

    lab.ok("head -c 1500000 whole >cut");
    let (run, _) = import(&lab, "cut");
    assert!(run.warnings().contains("cut is cut off"), "{}", run.warnings());
    assert!((1..3442 + 904 + 22 + 5796 + 16782).contains(&run.number("SELECT count(*) FROM events")));
    // The part of a page that is left has a row of a third process in it, if the rest is read as zeros.
    lab.ok("head -c 400777 whole >cut");
    assert_eq!(import(&lab, "cut").0.rows("SELECT pid FROM ranks"), ["111", "112"]);
    // Here the table of copies would begin after the cut.
    lab.ok(&format!(
        "zstd -dq <'{}/nsys/pipit-cloverleaf.sqlite.zst' >late; truncate -s 100000 late",
        data().display()
    ));
    assert_refused(&lab, "late", &["no whole event", "cut off"]);
    assert_refused(&lab, "whole in", &["one tool's files", "Nsight Systems export", "nvprof database"]);
}

#[test]
fn a_report_is_exported_by_nsys_and_its_mpi_calls_are_matched() {
    require!(Need::Program("python3"));
    let lab = Lab::without_jobs();
    lab.write("my job.nsys-rep", "NVIDIA Tegra Profiler Report 2025@3@1@90-0v0.\n");
    if !lab.sh("command -v nsys").status.success() {
        let command = "nsys export --type sqlite --output 'my job.sqlite' 'my job.nsys-rep'";
        assert_refused(&lab, "'my job.nsys-rep'", &[command]);
    }
    lab.write("bin/nsys", "#!/bin/bash\necho 'Exportation error: Version mismatch' >&2; exit 1\n");
    assert_refused(&lab, "'my job.nsys-rep'", &["nsys export", "Version mismatch"]);
    let export = format!("{SQLITE} \"$5\" <\"$REPOSITORY/tests/fixtures/nsys/two_ranks.sql\"");
    lab.write(
        "bin/nsys",
        &format!(
            "#!/bin/bash\n[[ \"$1 $2 $3 $4\" == 'export --type sqlite --output' && -f $6 ]] && {export}\n"
        ),
    );

    let (run, _) = import(&lab, "'my job.nsys-rep'");
    assert_eq!(lab.ok("find . -name '*.sqlite' -o -name '.draft*'"), "");
    assert_eq!(run.rows("SELECT rank, pid FROM ranks"), ["0 20", "1 10"]);
    assert!(run.warnings().contains("1 of its 3 processes"), "{}", run.warnings());
    assert_eq!(run.report["trust"]["clock_bound_ns"], 0, "the processes of one file share a clock");
    assert_eq!(
        run.rows("SELECT sender, receiver, tag, bytes, send_ns, recv_ns FROM messages ORDER BY send_ns"),
        ["0 1 7 32 400 520", "0 1 7 64 500 520"]
    );
    assert_eq!(
        run.rows("SELECT name, ranks, last_rank FROM collectives WHERE bytes = 8"),
        ["MPI_Allreduce 2 0"]
    );
    assert_eq!(run.report["ranks"][1]["mpi_ns"], 10 + 10 + 320 + 310);
    assert_eq!(
        run.rows("SELECT name, thread, start_ns, end_ns, unfinished, details FROM events WHERE kind IN ('range', 'kernel') ORDER BY start_ns"),
        [
            r#"halo 21 20 390 0 {"domain":"solver","async":true}"#,
            r#"here 20 30 30 0 {"mark":true}"#,
            r#"aten::mm 20 40 45 0 {"domain":"operator"}"#,
            r#"CUDA graph 4 - 130 190 0 {"graph":4}"#,
            "never closed 20 950 1010 1 -",
        ]
    );
}
