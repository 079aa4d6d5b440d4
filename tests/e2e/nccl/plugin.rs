//! NCCL as its profiler plugin sees it, and what NCCL makes of groups, with and without the plugin.

use serde_json::json;

use super::{SPLIT_MEMBERS, members_by_size};
use crate::support::Need::{Cluster, Tool};
use crate::support::{Lab, Run, require};

const CC: &str = r#"mpicc -O1 -pthread -isystem "$REPOSITORY/target/tools/nvidia/include" -I"$REPOSITORY/tests/stand_ins/gpu_script""#;
/// Leaves the interposer on its own.
const NO_PLUGIN: &str = "NCCL_PROFILER_PLUGIN=none ./linked";
/// NCCL then reports a kernel's calls from a host callback, which comes before the launch.
const BY_CALLBACK: &str = "GPU_SCRIPT_NCCL_NETWORK=1 CUDA_LAUNCH_BLOCKING=1 ./dlsym";

/// Builds a program of `tests/programs` in each of the ways, which are `linked`, `dlsym` and `static`.
fn build(lab: &Lab, program: &str, ways: &[&str]) {
    for &way in ways {
        let nccl = match way {
            "linked" => "bin/libnccl.so.2",
            "dlsym" => "-include nccl_by_dlsym.h",
            _ => "bin/libnccl_static.o",
        };
        lab.ok(&format!(
            r#"{CC} -o {way} "$REPOSITORY/tests/programs/{program}.c" {nccl} bin/libcupti.so.13 \
                -Wl,-rpath,"$PWD/bin" -ldl"#
        ));
    }
}

fn lab_with_cases(ways: &[&str]) -> Lab {
    let lab = Lab::local().with_gpus();
    build(&lab, "nccl_cases", ways);
    lab
}

/// Runs a case of `nccl_cases.c`, with a command for each rank.
fn profile<'a>(lab: &'a Lab, case: &str, ranks: &[&str]) -> Run<'a> {
    let start = |(rank, command)| format!("RANK={rank} WORLD_SIZE={} {command} {case} &\n", ranks.len());
    let starts: String = ranks.iter().enumerate().map(start).collect();
    lab.write("job", &format!("#!/bin/bash\n{starts}for job in $(jobs -p); do wait $job || exit; done"));
    lab.profile("./job")
}

/// Rank 0's NCCL kernels in order of start.
fn kernels(run: &Run, columns: &str) -> Vec<String> {
    run.rows(&format!(
        "SELECT {columns} FROM events WHERE rank = 0 AND name LIKE 'ncclDev%' ORDER BY start_ns"
    ))
}

#[track_caller]
fn assert_all_matched(run: &Run, ranks: u64) {
    run.assert_whole(ranks);
    assert_eq!(run.number("SELECT unmatched FROM steps"), 0);
}

fn check_tour(way: &str, variable: &str) {
    let lab = Lab::on_cluster().with_gpus();
    build(&lab, "nccl_tour", &[way]);
    let run = lab.profile(&format!("env {variable} srun --mpi=pmix -N4 -n4 ./{way}"));
    assert_all_matched(&run, 4);
    // These are on the reversed communicator, so NCCL's root 1 is the world's rank 2.
    assert_eq!(
        run.rows(
            "SELECT call.name, call.details ->> 'datatype' AS type, work.bytes, work.peer FROM events call
                JOIN events work ON work.rank = 0 AND work.kind = 'kernel' AND work.correlation = call.correlation
            WHERE call.kind = 'nccl' AND call.rank = 0 AND call.details ->> 'count' IN (101, 102, 103, 104, 105, 110)
            ORDER BY call.start_ns"
        ),
        [
            "ncclAllReduce float32 404 -",
            "ncclAllGather bfloat16 816 -",
            "ncclReduceScatter float64 3296 -",
            "ncclBroadcast int32 416 2",
            "ncclBroadcast uint8 105 1",
            "ncclReduce uint32 440 2"
        ]
    );
    let messages =
        |bytes| run.rows(&format!("SELECT sender, receiver FROM messages WHERE bytes = {bytes} ORDER BY 1"));
    assert_eq!(messages(202), ["0 3", "1 0", "2 1", "3 2"]);
    assert_eq!(messages(108), ["0 2", "1 2", "3 2"], "a gather is made of sends to its root");
    assert_eq!(members_by_size(&lab, &run, 300..403), SPLIT_MEMBERS);
    assert_eq!(members_by_size(&lab, &run, 501..503), ["501 [0, 1, 2, 3]", "502 [3, 2, 1, 0]"]);
    assert_eq!(run.number("SELECT count(*) FROM events WHERE name LIKE 'ncclDev%' AND bytes IS NULL"), 0);
}

#[test]
fn calls_through_dlsym_have_true_communicators_sizes_and_peers() {
    require!(Cluster, Tool("nvidia"));
    check_tour("dlsym", "GPU_SCRIPT_NCCL_NETWORK=1");
}

#[test]
fn so_have_those_of_a_static_nccl_with_the_older_interface() {
    require!(Cluster, Tool("nvidia"));
    check_tour("static", "GPU_SCRIPT_NCCL_VERSION=22809");
}

#[test]
fn the_late_rank_is_named_even_if_each_rank_is_seen_in_another_way() {
    require!(Tool("nvidia"));
    let lab = lab_with_cases(&["linked", "dlsym", "static"]);
    for ranks in [["./dlsym"; 4], ["./linked", "./dlsym", "./static", NO_PLUGIN]] {
        let run = profile(&lab, "pairs", &ranks);
        assert_all_matched(&run, 4);
        assert_eq!(members_by_size(&lab, &run, 20..41), ["20 [0, 1]", "21 [2, 3]", "40 [0, 1, 2, 3]"]);
        let first = &run.report["findings"][0];
        assert_eq!([&first["kind"], &first["ranks"]], [&json!("straggler"), &json!([2])], "{first}");
        let calls =
            "SELECT count(*) FROM events WHERE kind = 'nccl' AND name = 'ncclAllReduce' GROUP BY rank";
        assert_eq!(run.rows(calls), ["36", "36", "24", "24"], "each is recorded once");
    }
}

#[test]
fn a_users_own_plugin_gets_its_events_however_it_is_named() {
    require!(Tool("nvidia"));
    let lab = lab_with_cases(&["linked"]);
    lab.ok(&format!(
        r#"own="$REPOSITORY/tests/programs/nccl_own_plugin.c" && {CC} -shared -fPIC -o own.so "$own" &&
        {CC} -rdynamic -o with-own "$own" "$REPOSITORY/tests/programs/nccl_cases.c" bin/libnccl.so.2 \
            bin/libcupti.so.13 -Wl,-rpath,"$PWD/bin" &&
        mkdir default network && cp own.so default/libnccl-profiler.so && cp own.so network/libnccl-net.so &&
        echo "NCCL_PROFILER_PLUGIN=$PWD/own.so" >nccl.conf"#
    ));
    lab.write(
        "script",
        "#!/bin/sh\nexport NCCL_PROFILER_PLUGIN=${NCCL_PROFILER_PLUGIN:-./own.so}\n./linked again",
    );
    lab.write("two", "#!/bin/sh\nexport WORLD_SIZE=2\nRANK=1 \"$@\" >/dev/null &\nRANK=0 \"$@\" && wait $!");
    let jobs = [
        ("NCCL_PROFILER_PLUGIN=./own.so", "./linked again"),
        ("", "./script"),
        ("", "./linked again ./own.so"),
        ("NCCL_CONF_FILE=nccl.conf", "./linked again"),
        ("", "./with-own again STATIC_PLUGIN"),
        ("LD_LIBRARY_PATH=$PWD/default", "./linked again"),
        ("LD_LIBRARY_PATH=$PWD/network", "./linked again"),
        ("NCCL_NET_PLUGIN=./own.so", "./linked again"),
        // Only NCCL's own search path has this folder.
        ("cp own.so bin/libnccl-profiler.so;", "./linked again"),
    ];
    for (number, (before, command)) in jobs.into_iter().enumerate() {
        let line = format!("{before} rankscope run -o run{number} -- ./two {command}");
        assert_eq!(lab.ok(&line), "saw 1\nsaw 2\n", "{line}");
        assert_eq!(kernels(&lab.run(&format!("run{number}")), "bytes"), ["1", "2"], "{line}");
    }
}

#[test]
fn the_plugin_outlasts_its_closing_and_is_not_offered_where_it_is_of_no_use() {
    require!(Tool("nvidia"));
    let lab = lab_with_cases(&["dlsym"]);
    assert_eq!(kernels(&profile(&lab, "again", &["./dlsym"; 2]), "bytes"), ["1", "2"]);

    let old = profile(&lab, "again", &["GPU_SCRIPT_NCCL_VERSION=22707 ./dlsym"; 2]);
    assert_eq!(kernels(&old, "bytes"), ["-", "-"]);
    assert_eq!(old.report["nccl"][0]["inferred"], true);

    for is_on in [true, false] {
        lab.write("job.yaml", &format!("command: [env, LD_DEBUG=files, ./job]\nprofile: {{nccl: {is_on}}}"));
        let log = lab.ok(&format!("rankscope run job.yaml -o {is_on} 2>&1"));
        assert_eq!(log.contains("librankscope-nccl.so"), is_on);
    }
}

#[test]
fn a_communicator_whose_making_was_not_seen_is_known_through_the_plugin() {
    require!(Tool("nvidia"));
    let lab = lab_with_cases(&["linked"]);
    let run = profile(&lab, "handed_over", &["./linked"; 2]);
    assert_all_matched(&run, 2);
    assert_eq!(members_by_size(&lab, &run, 1..5), ["1 [0, 1]", "2 [0, 1]", "3 [0, 1]", "4 [0, 1]"]);
    assert_eq!(run.rows("SELECT collectives FROM steps"), ["4"]);
    assert_eq!(run.number("SELECT count(*) FROM communicators"), 2);
}

#[test]
fn threads_with_non_blocking_communicators_keep_their_own_kernels() {
    require!(Tool("nvidia"));
    let lab = lab_with_cases(&["dlsym"]);
    let run = profile(&lab, "threads", &["./dlsym"]);
    assert_all_matched(&run, 1);
    let sizes =
        "SELECT substr(gpu, -1) AS gpu, bytes, count(*) FROM events WHERE kind = 'kernel' GROUP BY 1, 2";
    assert_eq!(run.rows(sizes), ["0 1 30", "1 2 30", "2 3 30", "3 4 30"]);
}

#[test]
fn empty_collectives_have_no_kernel_in_a_graph_either() {
    require!(Tool("nvidia"));
    let lab = lab_with_cases(&["linked", "dlsym"]);
    let run = profile(&lab, "empty", &[NO_PLUGIN, "./linked", "./dlsym"]);
    assert_all_matched(&run, 3);
    assert_eq!(
        run.rows(
            "SELECT bytes, details ->> 'nccl' AS calls, count(*) FROM events WHERE kind = 'kernel' GROUP BY 1, 2"
        ),
        [r#"1 ["AllReduce"] 6"#, r#"2 ["AllReduce"] 6"#]
    );
}

#[test]
fn like_kernels_of_two_communicators_are_told_apart() {
    require!(Tool("nvidia"));
    let lab = lab_with_cases(&["linked", "dlsym"]);
    let old = "GPU_SCRIPT_NCCL_VERSION=22501 ./linked";
    for ranks in [[NO_PLUGIN, "./dlsym"], [old, old]] {
        let run = profile(&lab, "order", &ranks);
        assert_all_matched(&run, 2);
        // Each lasts as many milliseconds as it has bytes on the rank that comes last to it.
        let shortest = "SELECT bytes, cast(round(min(end_ns - start_ns) / 1e6) AS int) FROM events
            WHERE kind = 'kernel' GROUP BY 1";
        assert_eq!(run.rows(shortest), ["1 1", "2 2"], "{ranks:?}");
    }
}

#[test]
fn each_kernel_of_a_large_group_has_its_own_calls() {
    require!(Tool("nvidia"));
    let lab = lab_with_cases(&["linked", "dlsym"]);
    // A kernel of the stand-in holds 128 calls.
    let sum = |counts: std::ops::RangeInclusive<u64>| counts.sum::<u64>().to_string();
    let sums = [sum(1..=128), sum(129..=256), sum(257..=300)];
    let messages = [(1..=64u64).sum::<u64>(), (65..=100).sum()].map(|bytes| (2 * bytes).to_string());
    let expected = [&sums[..], &messages, &sums, &sums, &messages, &sums, &messages].concat();
    for first in ["./linked", "./dlsym", BY_CALLBACK] {
        let run = profile(&lab, "large", &[first, "./linked"]);
        assert_all_matched(&run, 2);
        assert_eq!(kernels(&run, "bytes"), expected, "{first}");
        assert_eq!(run.number("SELECT count(*) FROM messages"), 600);
    }
}

#[test]
fn without_the_plugin_their_waiting_is_the_first_kernels_or_unexplained() {
    require!(Tool("nvidia"));
    let lab = lab_with_cases(&["linked"]);
    let run = profile(&lab, "large", &[NO_PLUGIN; 2]);
    assert_all_matched(&run, 2);
    let sums = ["300 AllReduce", "1 Auxiliary", "1 Auxiliary"];
    let messages = ["101 Unknown"; 2];
    assert_eq!(
        kernels(&run, "json_array_length(details, '$.nccl') AS calls, details ->> '$.nccl[#-1]' AS last"),
        [&sums[..], &messages, &sums, &sums, &messages, &sums, &messages].concat()
    );
    assert_eq!(run.number("SELECT count(*) FROM messages"), 600);
    // Six kernels of each rank transfer for 100 µs each, which cannot be told from waiting.
    let unexplained_ns = run.report["waits"]["unexplained_ns"].as_i64().unwrap();
    assert!(unexplained_ns >= 2 * 6 * 100_000, "{}", run.report["waits"]);
}

#[test]
fn a_nested_group_that_nccl_ends_too_early_is_still_one() {
    require!(Tool("nvidia"));
    let lab = lab_with_cases(&["dlsym"]);
    let run = profile(&lab, "nested", &["./dlsym", BY_CALLBACK]);
    assert_all_matched(&run, 2);
    assert_eq!(run.rows("SELECT bytes, count(*) FROM events WHERE kind = 'kernel' GROUP BY 1"), ["30 6"]);
    assert_eq!(run.number("SELECT count(*) FROM messages"), 30);
}

#[test]
fn collectives_on_the_copy_engines_are_marked_and_their_waiting_is_said_to_be_unknown() {
    require!(Tool("nvidia"));
    let lab = lab_with_cases(&["linked", "dlsym"]);
    let run = profile(&lab, "copy_engines", &[NO_PLUGIN, "./linked", "./dlsym"]);
    assert_eq!(
        run.rows("SELECT name, count(*) FROM events WHERE details ->> 'copy_engines' GROUP BY rank, name"),
        ["ncclAllGather 13"; 3]
    );
    assert_eq!(run.rows("SELECT bytes, count(*) FROM events WHERE name LIKE 'ncclDev%' GROUP BY 1"), ["7 6"]);
    assert!(
        run.warnings().starts_with("ranks 0-2: some NCCL collectives ran on the copy engines"),
        "{}",
        run.warnings()
    );
    // Rank 1 is late by 20 ms a step.
    let report = &run.report;
    let figures = [
        &report["efficiency"]["waiting"],
        &report["ranks"][0]["useful_ns"],
        &report["ranks"][0]["waited_ns"],
    ];
    assert!(figures.iter().all(|figure| figure.is_null()), "{figures:?}");
    assert!(lab.ok("rankscope report run0").contains("Cannot tell"));
}
