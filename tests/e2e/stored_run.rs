//! Every version must open the runs that earlier ones stored, as `tests/fixtures/run-*`.
//!
//! The expected figures follow from `run_ring.c` and `run_train.gpu` there, which are the run's two steps.
//! If a change makes these tests fail, it would fail on users' runs too: mend the reader, not the fixture.

use serde_json::{Value, json};

use crate::support::{Lab, Run, repository};

/// Calls `check` with a copy of each stored run in turn, as `run`.
fn with_each_stored_run(check: impl Fn(&Lab)) {
    let fixtures = std::fs::read_dir(repository().join("tests/fixtures")).unwrap();
    let names: Vec<String> = (fixtures.map(|entry| entry.unwrap().file_name().into_string().unwrap()))
        .filter(|name| name.starts_with("run-"))
        .collect();
    assert!(names.contains(&"run-1".into()));
    for name in names {
        let lab = Lab::local();
        lab.ok(&format!(r#"cp -r "$REPOSITORY/tests/fixtures/{name}" run"#));
        check(&lab);
    }
}

#[test]
fn a_stored_timeline_is_read_whole() {
    with_each_stored_run(|lab| {
        // With nothing beside it, it cannot be merged again unnoticed.
        lab.ok("mv run/timeline.db alone.db");
        assert_is_the_stored_run(lab, &lab.run("alone.db"));
    });
}

#[test]
fn a_stored_directory_is_read_without_being_changed() {
    with_each_stored_run(|lab| {
        let sums = || lab.ok("find run -type f | sort | xargs cksum");
        let before = sums();
        assert_keeps_keys(
            &serde_json::from_str(&lab.read("run/report.json")).unwrap(),
            &lab.run("run").report,
            "",
        );
        assert!(lab.ok("rankscope report run").contains("Evening out rank 2"));
        assert_eq!(sums(), before);
    });
}

#[test]
fn stored_rank_databases_merge_again() {
    with_each_stored_run(|lab| {
        lab.ok("rm run/timeline.db run/report.json && rankscope merge run && test -s run/report.html");
        assert_is_the_stored_run(lab, &lab.run("run"));
    });
}

fn assert_is_the_stored_run(lab: &Lab, run: &Run) {
    assert_report(run);
    assert_mpi(run);
    assert_gpus(run);
    assert_hotspots(lab, run);
    assert_exports(lab, run);
}

fn assert_report(run: &Run) {
    run.assert_whole(4);
    let job = &run.report["job"];
    assert_eq!(json!([job["name"], job["outcome"], job["exit_code"]]), json!(["stored", "completed", 0]));
    assert_eq!(run.rows("SELECT command, ranks, unmatched FROM steps"), ["ring 4 0", "gpu-script 2 0"]);
    let first_finding =
        |report: &Value| json!([report["findings"][0]["ranks"], report["findings"][0]["where"]]);
    assert_eq!(first_finding(&run.report), json!([[2], "relax"]));
    assert_eq!(first_finding(&run.step(1)), json!([[1], "load"]));

    // The test cluster's second node is 3,000 s ahead of its first.
    let clock = "SELECT name, method, abs(offset_ns - 3000000000000) <= bound_ns FROM nodes";
    assert_eq!(run.rows(clock), ["n1 reference 0", "n2 ping 1"]);
}

fn assert_mpi(run: &Run) {
    assert_eq!(
        run.rows("SELECT rank, node FROM ranks WHERE step = 0 ORDER BY rank"),
        ["0 n1", "1 n1", "2 n2", "3 n2"]
    );
    assert_eq!(
        run.rows("SELECT name, sum(count), sum(bytes) FROM events WHERE kind = 'mpi' GROUP BY name"),
        [
            "MPI_Allreduce 40 320",
            "MPI_Bcast 4 64",
            "MPI_Comm_split 4 -",
            "MPI_Finalize 4 -",
            "MPI_Init 4 -",
            "MPI_Irecv 40 320000",
            "MPI_Send 40 320000",
            "MPI_Wait 40 -"
        ]
    );
    assert_eq!(
        run.rows(
            "SELECT sender, receiver, tag, bytes, count(*) FROM messages
             WHERE step = 0 AND send_ns < recv_ns GROUP BY 1, 2, 3, 4"
        ),
        ["0 1 7 8000 10", "1 2 7 8000 10", "2 3 7 8000 10", "3 0 7 8000 10"]
    );
    assert_eq!(
        run.rows("SELECT name, ranks, root, count(*) FROM collectives WHERE step = 0 GROUP BY 1, 2, 3"),
        ["MPI_Allreduce 4 - 10", "MPI_Bcast 2 0 1", "MPI_Bcast 2 1 1", "MPI_Comm_split 4 - 1"]
    );
    assert_eq!(
        run.rows(
            "SELECT name, function, line, count(*) FROM events JOIN sites USING (site)
             WHERE name IN ('MPI_Send', 'acc compute') GROUP BY 1, 2, 3"
        ),
        ["MPI_Send main 32 40", "acc compute main 37 4"]
    );
}

fn assert_gpus(run: &Run) {
    assert_eq!(
        run.rows(
            "SELECT kind, name, count(*), count(DISTINCT gpu), max(bytes), (min(end_ns - start_ns) + 500) / 1000
             FROM events WHERE stream IS NOT NULL GROUP BY 1, 2"
        ),
        [
            "kernel forward 16 2 - 4000",
            "kernel ncclDevKernel_AllReduce_Sum_f32_RING_LL 16 2 67108864 1000",
            "memcpy Memcpy HtoD 16 2 1048576 1000",
            "memset Memset 16 2 4096 10"
        ]
    );
    let launches = "SELECT call.name, work.details ->> 'registers', count(*)
        FROM events work JOIN events call USING (step, rank, correlation)
        WHERE work.name = 'forward' AND call.kind = 'cuda_api' GROUP BY 1, 2";
    assert_eq!(run.rows(launches), ["cudaLaunchKernel 32 16"]);
    assert_eq!(run.number("SELECT count(*) FROM events WHERE kind = 'nccl' AND name = 'ncclAllReduce'"), 16);
    assert_eq!(run.rows("SELECT ranks, count(*) FROM collectives WHERE step = 1 GROUP BY 1"), ["2 8"]);
    let loads = "SELECT rank, count(*), min(end_ns - start_ns) / 10000000 * 10 FROM events
        WHERE kind = 'range' AND name = 'load' GROUP BY rank";
    assert_eq!(run.rows(loads), ["0 8 10", "1 8 60"]);
    // What tests/stand_ins/gpu_script/nvml.c says of a healthy GPU.
    assert_eq!(
        run.rows("SELECT DISTINCT node, clock_mhz, power_mw FROM gpu_readings ORDER BY node"),
        ["n1 1980 500000", "n2 1980 500000"]
    );
}

/// Rank 2 computes for 1 s, and the others for 0.2 s each.
fn assert_hotspots(lab: &Lab, run: &Run) {
    for (ranks, expected_ns) in [("2", 1e9), ("0,1,3", 0.6e9)] {
        let text = lab.ok(&format!("rankscope hotspots {} --json --step 0 --ranks {ranks}", run.name));
        let hottest = &serde_json::from_str::<Value>(&text).unwrap()[0];
        assert_eq!((&hottest["function"], &hottest["line"]), (&json!("relax"), &json!(17)));
        assert!((hottest["total_ns"].as_f64().unwrap() / expected_ns - 1.0).abs() < 0.1, "{hottest}");
    }
    // The source file is long gone, so its text must come from the run.
    assert!(lab.ok(&format!("rankscope hotspots {}", run.name)).contains("sink += i;"));
}

fn assert_exports(lab: &Lab, run: &Run) {
    for format in ["chrome", "folded", "parquet", "perfetto", "sqlite"] {
        lab.ok(&format!("rankscope export {} --format {format} -o out.{format}", run.name));
    }
    let chrome = lab.read("out.chrome");
    let slices = |name| {
        let name = format!(r#""name":"{name}""#);
        chrome.lines().filter(|line| line.contains(r#""ph":"X""#) && line.contains(&name)).count()
    };
    assert_eq!([slices("MPI_Send"), slices("forward")], [40, 16]);
    assert!(lab.read("out.folded").contains("main;relax "));
    let count = "import sqlite3; print(*sqlite3.connect('out.sqlite').execute('SELECT count(*) FROM messages').fetchone())";
    assert_eq!(lab.ok(&format!(r#"python3 -c "{count}""#)), "40\n");
    lab.ok("grep -q MPI_Allreduce out.perfetto && test $(tail -c 4 out.parquet) = PAR1");
    lab.ok(&format!("rankscope view {} -o page.html && test -s page.html", run.name));
}

/// Figures may get better, but a script that read the old report must find its keys in the new one.
fn assert_keeps_keys(old: &Value, new: &Value, path: &str) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            for (key, value) in old {
                let path = format!("{path}/{key}");
                assert_keeps_keys(value, new.get(key).unwrap_or_else(|| panic!("{path} is gone")), &path);
            }
        }
        (Value::Array(old), Value::Array(new)) => {
            old.iter().zip(new).for_each(|(old, new)| assert_keeps_keys(old, new, path));
        }
        (Value::Null, _) | (_, Value::Null) => {}
        _ => assert_eq!(std::mem::discriminant(old), std::mem::discriminant(new), "{path} changed its type"),
    }
}
