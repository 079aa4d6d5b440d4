//! Which files are taken for which ranks, and what becomes of bad ones.

use super::{assert_refused, import};
use crate::support::{Lab, Need, require};

/// A trace with a kernel of 10 µs at each of `starts`, and its launch.
fn trace(info: &str, pid: u32, starts: &[i64]) -> String {
    let pair = |(id, start): (usize, &i64)| {
        format!(
            r#"{{"ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": {pid}, "tid": {pid}, "ts": {}, "dur": 1, "args": {{"correlation": {id}}}}},
               {{"ph": "X", "cat": "kernel", "name": "void k<1>(int)", "pid": 0, "tid": 7, "ts": {start}, "dur": 10, "args": {{"device": 0, "stream": 7, "correlation": {id}}}}}"#,
            start - 2
        )
    };
    let events: Vec<String> = (1..).zip(starts).map(pair).collect();
    format!(r#"{{"schemaVersion": 1, {info} "traceEvents": [{}]}}"#, events.join(",\n"))
}

fn rank_of(rank: u32, ranks: u32) -> String {
    format!(r#""distributedInfo": {{"backend": "nccl", "rank": {rank}, "world_size": {ranks}}},"#)
}

#[test]
fn a_rank_comes_from_the_metadata_then_the_name_then_the_order() {
    require!(Need::Program("zstd"));
    let lab = Lab::without_jobs();
    lab.write("some/rank5.json", &trace(&rank_of(17, 128), 1, &[100]));
    let late = trace("", 2, &[100]).replace("]}", &format!("], {} \"traceName\": \"\"}}", rank_of(90, 128)));
    lab.write("some/late", &late);
    lab.write("some/notes.txt", "what we tried");
    lab.ok("gzip some/late && mv some/late.gz some/late.sqlite && zstd -q --rm some/rank5.json");
    let (run, said) = import(&lab, "some some/rank5.json.zst");
    assert_eq!(run.rows("SELECT rank, pid FROM ranks"), ["17 1", "90 2"]);
    assert_eq!([&run.report["trust"]["ranks_captured"], &run.report["trust"]["ranks_expected"]], [2, 128]);
    assert!(run.warnings().contains("ranks 0-16,18-89,91-127: no trace"), "{}", run.warnings());
    assert!(run.warnings().contains("share no collective"), "with no collectives, nothing aligns them");
    assert!(said.contains("metadata") && said.contains("notes.txt: it seems to be text"), "{said}");

    for (folder, names, rows, reason) in [
        ("marked", ["a_rank3.json", "b_rank1.json"], ["1 8", "3 7"], "from the files' names"),
        ("counted", ["job9.2.json", "job9.0.json"], ["0 8", "2 7"], "from the files' names"),
        ("bare", ["n10_77.json", "n9_78.json"], ["0 8", "1 7"], "numbered in order"),
    ] {
        (7..)
            .zip(names)
            .for_each(|(pid, name)| lab.write(&format!("{folder}/{name}"), &trace("", pid, &[100])));
        let (run, said) = import(&lab, folder);
        assert_eq!(run.rows("SELECT rank, pid FROM ranks"), rows);
        assert!(said.contains(reason), "{said}");
    }
}

#[test]
fn two_files_of_one_rank_must_be_windows_of_one_process() {
    let lab = Lab::without_jobs();
    for (name, ranks, pid, starts) in [
        ("first", 1, 5, [100, 200]),
        ("second", 1, 5, [9000, 9100]),
        ("overlapping", 1, 5, [150, 250]),
        ("rerun", 1, 6, [9000, 9100]),
        ("larger", 2, 5, [9000, 9100]),
    ] {
        lab.write(name, &trace(&rank_of(0, ranks), pid, &starts));
    }
    let (run, said) = import(&lab, "second first");
    run.assert_whole(1);
    assert!(said.contains("2 windows"), "{said}");
    assert_eq!(
        run.rows("SELECT start_ns / 1000 FROM events WHERE name = 'k<1>'"),
        ["2", "102", "8902", "9002"]
    );
    // Each runs from its first launch to the end of its second kernel, and nothing was seen in between.
    assert_eq!(run.report["window_ns"], 2 * 112_000);

    assert_refused(&lab, "first overlapping", &["first and overlapping", "rank 0", "overlap in time"]);
    assert_refused(&lab, "first rerun", &["first and rerun", "different processes"]);
    assert_refused(&lab, "first larger", &["first", "larger", "Import them apart"]);

    lab.write("unnamed/step0.json", &trace("", 5, &[100]));
    lab.write("unnamed/step1.json", &trace("", 5, &[900]));
    assert_eq!(import(&lab, "unnamed").0.rows("SELECT rank, count(*) FROM events GROUP BY rank"), ["0 4"]);

    for (name, start) in [("a.1", 100), ("a.2", 900), ("b.1", 101), ("b.2", 901)] {
        lab.write(&format!("containers/{name}"), &trace("", 5, &[start]));
    }
    let (run, said) = import(&lab, "containers");
    assert_eq!(run.rows("SELECT rank, count(*) FROM events GROUP BY rank"), ["0 4", "1 4"]);
    assert!(said.contains("rank 1: 2 windows, from pid 5 in containers/b.1"), "{said}");

    lab.write("worker3_a", &trace("", 5, &[100]));
    lab.write("worker3_b", &trace("", 6, &[100]));
    assert_refused(&lab, "worker3_a worker3_b", &["rank 3", "from their names"]);
}

#[test]
fn files_that_may_not_belong_together_get_a_warning() {
    let lab = Lab::without_jobs();
    lab.write("twice/trace.json", &trace("", 5, &[100]));
    lab.ok("gzip -k twice/trace.json");
    let warnings = import(&lab, "twice").0.warnings();
    assert!(warnings.contains("trace.json and trace.json.gz have the same pid and times"), "{warnings}");

    for (name, rank, step) in [("early", 0, 9), ("same", 1, 9), ("late", 1, 19)] {
        let range = format!(
            r#", {{"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#{step}", "pid": 5, "tid": 5, "ts": 90, "dur": 30}}]}}"#
        );
        lab.write(name, &trace(&rank_of(rank, 2), 5, &[100]).replace("]}", &range));
    }
    let warnings = import(&lab, "early late").0.warnings();
    assert!(
        warnings.contains("rank 0 begins with ProfilerStep#9 and rank 1 with ProfilerStep#19"),
        "{warnings}"
    );
    assert!(!import(&lab, "early same").0.warnings().contains("ProfilerStep"));
}

#[test]
fn a_file_that_is_cut_off_before_its_base_time_takes_that_of_the_others() {
    let lab = Lab::without_jobs();
    let whole = |rank, starts: &[i64]| {
        trace(&rank_of(rank, 2), 5, starts).replace("]}", r#"], "baseTimeNanoseconds": 1711964646000000000}"#)
    };
    let cut = |rank| whole(rank, &[900, 1000]).split("\"ts\": 998").next().unwrap().to_owned();
    lab.write("whole", &whole(0, &[100]));
    lab.write("next_window", &cut(0));
    lab.write("other_rank", &cut(1));
    for cut in ["next_window", "other_rank"] {
        let (run, _) = import(&lab, &format!("whole {cut}"));
        assert_eq!(
            run.rows("SELECT start_ns / 1000 FROM events WHERE kind = 'kernel'"),
            ["2", "802"],
            "{cut}"
        );
    }
}

#[test]
fn a_trace_that_is_cut_off_yields_what_it_holds() {
    require!(Need::Program("zstd"));
    let lab = Lab::without_jobs();
    let whole = trace(&rank_of(0, 1), 1, &(1..=6000).map(|it| it * 20).collect::<Vec<_>>());
    lab.write("whole", &whole);
    lab.write("plain", &whole[..whole.find("\"ts\": 60000,").unwrap()]);
    lab.ok("gzip <whole >g && head -c $(($(wc -c <g) / 2)) g >gzip
            zstd -q <whole >z && head -c $(($(wc -c <z) / 2)) z >zstd
            { cat plain; head -c 4096 /dev/zero; } >padded");
    for name in ["plain", "padded", "gzip", "zstd"] {
        let (run, _) = import(&lab, name);
        let kernels = run.number("SELECT count(*) FROM events WHERE kind = 'kernel'");
        assert!(
            if name.starts_with('p') { kernels == 2999 } else { (1500..4500).contains(&kernels) },
            "{name}: {kernels}"
        );
        let how = if name == "padded" { "stops being JSON" } else { "is cut off" };
        assert!(run.warnings().contains(&format!("{name} {how}")), "{}", run.warnings());
        assert!(run.report["trust"]["events_lost"].is_null());
    }
    lab.write("header", &whole[..130]);
    assert_refused(&lab, "header", &["header", "no whole event", "cut off"]);

    lab.write("tail", &whole[..whole.len() - 1]);
    let (run, _) = import(&lab, "tail");
    assert!(run.warnings().contains("all its events come before that"), "{}", run.warnings());
    assert_eq!(run.report["trust"]["events_lost"], 0);
}

#[test]
fn what_kineto_writes_is_read_even_where_it_is_not_json() {
    let lab = Lab::without_jobs();
    let copy = r#"{"args": {"memory bandwidth (GB/s)": inf, "note": , "bytes": 8, "device": 1, "stream": 3}, "cat": "gpu_memcpy",
                   "dur": 0.001, "name": "Memcpy HtoD (Pageable -> Device)", "ph": "X", "ts": -5.25}"#;
    let range = |name| {
        format!(
            r#"{{"ph": "X", "cat": "user_annotation", "name": "{name}", "pid": 1, "tid": -2, "ts": 0, "dur": 4}}"#
        )
    };
    let events = [copy.into(), range(r#"C:\data"#), range(r#"\"\u00e9\""#)].join(",");
    lab.write("odd", &format!(r#"{{"traceEvents": [{events},]}}"#));
    let (run, _) = import(&lab, "odd");
    assert_eq!(
        run.rows("SELECT name, start_ns, end_ns, bytes, details ->> 'source' FROM events ORDER BY name"),
        [r#""é" 5250 9250 - -"#, r"C:\data 5250 9250 - -", "Memcpy HtoD 0 1 8 pageable"]
    );
}

#[test]
fn an_event_with_stray_quotes_costs_only_itself() {
    let lab = Lab::without_jobs();
    let whole = trace(&rank_of(0, 1), 1, &[100, 200, 300]);
    let broken = whole.replacen("cudaLaunchKernel", r#"print("a"#, 1).replacen(
        "\"correlation\": 2",
        r#""x": "a "b" c""#,
        1,
    );
    lab.write("quotes", &broken);
    let (run, _) = import(&lab, "quotes");
    assert_eq!(run.rows("SELECT kind, count(*) FROM events GROUP BY kind"), ["cuda_api 1", "kernel 3"]);
    assert_eq!(run.report["trust"]["events_lost"], 2);
    assert!(run.warnings().contains("not valid JSON"), "{}", run.warnings());
}

#[test]
fn the_events_may_be_a_bare_array() {
    let lab = Lab::without_jobs();
    let whole = trace("", 1, &[100, 200]);
    lab.write("bare", &whole[whole.find('[').unwrap()..whole.len() - 1]);
    let (run, _) = import(&lab, "bare");
    run.assert_whole(1);
    assert_eq!(run.number("SELECT count(*) FROM events"), 4);
    lab.write("records", r#"[{"loss": 0.5}, {"loss": 0.4}]"#);
    assert_refused(&lab, "records", &["none of the PyTorch profiler's events"]);
}

#[test]
fn other_files_are_named_for_what_they_are_and_limits_are_stated() {
    let lab = Lab::without_jobs();
    let with_arguments = |value: String| {
        trace(&rank_of(0, 1), 1, &[100]).replace("\"correlation\": 1", &format!("\"x\": {value}"))
    };
    lab.write("deep", &with_arguments("[".repeat(100_000)));
    lab.write("long", &with_arguments(format!("\"{}\"", "a".repeat(17 << 20))));
    lab.write("chrome", r#"{"traceEvents": [{"ph": "X", "cat": "v8", "name": "gc", "ts": 1, "dur": 1}]}"#);
    lab.write("config", r#"{"schemaVersion": 2, "steps": 3}"#);
    lab.write("nothing/empty", "");
    lab.write("huge", &trace(&rank_of(0, u32::MAX), 1, &[100]));
    lab.ok("tar czf archive config; head -c 12 archive >stump; mkfifo pipe");
    for (name, what) in [
        ("deep", "limit of 64 levels"),
        ("long", "limit of 16 MiB"),
        ("huge", "handles up to 16777216"),
        ("chrome", "seems to be a Chrome trace"),
        ("config", "seems to be JSON with no `traceEvents`"),
        ("archive", "seems to be a tar archive"),
        ("stump", "seems to be cut off or damaged at its very start"),
        ("/bin/sh", "seems to be a program"),
        ("nothing", "seems to be empty"),
        ("pipe", "is a pipe"),
    ] {
        assert_refused(&lab, name, &[name, what]);
    }
    assert_eq!(lab.sh("rankscope import absent").status.code(), Some(2));

    lab.write("good", &trace("", 1, &[100]));
    let (run, _) = import(&lab, "good");
    assert_eq!(lab.sh(&format!("rankscope import good -o {}", run.name)).status.code(), Some(2));
    assert_eq!(lab.run(&run.name).report, run.report);
    assert_refused(&lab, "run0/timeline.db", &["rankscope's own"]);
}
