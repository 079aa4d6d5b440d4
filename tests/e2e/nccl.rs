//! NCCL calls through the real probe, against the stand-in of `tests/stand_ins/gpu_script`.

mod plugin;

use rankscope_trace::{Kind, Timeline};

use crate::support::Need::{Cluster, Tool};
use crate::support::{Lab, Run, require};

/// What [`members_by_size`] must give for the communicators that the tour makes from others.
const SPLIT_MEMBERS: [&str; 9] = [
    "301 [3, 2, 0]",
    "302 [0, 2]",
    "302 [1, 3]",
    "303 [0, 1]",
    "303 [2, 3]",
    "305 [0, 1, 3]",
    "401 [0, 1, 2, 3]",
    "402 [0, 3]",
    "402 [1, 2]",
];

/// For each size that a kernel moved, the members of each communicator on which one did.
fn members_by_size(lab: &Lab, run: &Run, sizes: std::ops::Range<u64>) -> Vec<String> {
    let timeline = Timeline::open(&lab.path(&format!("{}/timeline.db", run.name))).unwrap();
    let kernels = timeline.ranks.iter().flat_map(|rank| timeline.events(rank, |it| it.kind == Kind::Kernel));
    let operations = kernels.flat_map(|it| it.unwrap().1.operations);
    let used: std::collections::BTreeSet<_> = operations
        .filter_map(|it| Some((it.bytes.filter(|it| sizes.contains(it))?, it.communicator.0)))
        .collect();
    let describe = |(bytes, id): (u64, u32)| {
        let communicator = &timeline.communicators[id as usize - 1];
        assert!(communicator.label.starts_with("nccl"));
        format!("{bytes} {:?}", communicator.members.iter().collect::<Vec<_>>())
    };
    let mut lines: Vec<String> = used.into_iter().map(describe).collect();
    lines.sort();
    lines
}

#[test]
fn every_call_is_tied_to_its_kernel_and_its_communicator_across_nodes() {
    require!(Cluster, Tool("nvidia"));
    check_tour("GPU_SCRIPT_NCCL_NETWORK=1");
}

#[test]
fn the_interposer_does_so_alone_with_an_nccl_that_has_no_plugins() {
    require!(Cluster, Tool("nvidia"));
    check_tour("GPU_SCRIPT_NCCL_VERSION=22203");
}

fn check_tour(variable: &str) {
    let lab = Lab::on_cluster().with_gpus();
    lab.compile_for_gpus("tests/programs/nccl_tour.c");
    let run = lab.profile(&format!("env {variable} srun --mpi=pmix -N4 -n4 ./nccl_tour"));
    run.assert_whole(4);
    let of_rank_0 = |columns: &str, counts: &str| {
        run.rows(&format!(
            "SELECT {columns} FROM events call LEFT JOIN events work
                ON work.rank = 0 AND work.gpu IS NOT NULL AND work.correlation = call.correlation
            WHERE call.kind = 'nccl' AND call.rank = 0 AND call.details ->> 'count' BETWEEN {counts}
            ORDER BY call.start_ns"
        ))
    };

    // These are on the reversed communicator, so NCCL's root 1 is the world's rank 2.
    assert_eq!(
        of_rank_0(
            "call.name, call.details ->> 'datatype' AS type, call.bytes, call.peer, work.bytes AS moved,
            work.peer AS root, work.details ->> 'nccl' AS operations, call.details ->> 'error' AS error",
            "100 AND 199"
        ),
        [
            r#"ncclAllReduce float32 404 - 404 - ["AllReduce"] -"#,
            r#"ncclAllGather bfloat16 816 - 816 - ["AllGather"] -"#,
            r#"ncclReduceScatter float64 3296 - 3296 - ["ReduceScatter"] -"#,
            r#"ncclBroadcast int32 416 2 416 2 ["Broadcast"] -"#,
            r#"ncclBcast uint8 105 1 105 1 ["Broadcast"] -"#,
            r#"ncclReduce int64 848 0 848 0 ["Reduce"] -"#,
            r#"ncclAlltoAll float16 856 - 856 - ["AlltoAll"] -"#,
            r#"ncclGather float8e4m3 432 2 432 2 ["Gather"] -"#,
            r#"ncclScatter uint64 3488 1 3488 1 ["Scatter"] -"#,
            r#"ncclReduceConfig uint32 440 2 440 2 ["Reduce"] -"#,
            "ncclSend float8e5m2 - - - - - 4",
        ]
    );
    assert_eq!(of_rank_0("DISTINCT call.details ->> 'nccl_rank', work.stream", "100 AND 110"), ["3 8"]);

    let tied = "call.name, call.peer, work.stream, work.details ->> 'nccl'";
    assert_eq!(
        of_rank_0(tied, "200 AND 299"),
        [
            r#"ncclAllGather - 9 ["AllGather"]"#,
            r#"ncclSend 3 7 ["Send","Recv"]"#,
            r#"ncclRecv 1 7 ["Send","Recv"]"#
        ]
    );
    assert_eq!(
        run.rows("SELECT sender, receiver FROM messages WHERE bytes = 202 ORDER BY 1"),
        ["0 3", "1 0", "2 1", "3 2"]
    );

    assert_eq!(members_by_size(&lab, &run, 300..403), SPLIT_MEMBERS);
    assert_eq!(
        of_rank_0("work.name, work.details ->> 'nccl'", "304 AND 304"),
        [r#"Memcpy DtoD ["Auxiliary"]"#]
    );

    // One graph is launched three times and the other twice.
    assert_eq!(of_rank_0("call.details ->> 'captured', work.name", "500 AND 599"), ["1 -"; 4]);
    assert_eq!(
        run.rows("SELECT bytes, count(*) FROM events WHERE details ->> 'graph' > 0 GROUP BY 1"),
        ["- 20", "501 12", "502 12", "503 8", "504 8"]
    );
    assert_eq!(members_by_size(&lab, &run, 501..503), ["501 [0, 1, 2, 3]", "502 [3, 2, 1, 0]"]);

    assert_eq!(
        run.number("SELECT count(*) FROM events WHERE name LIKE 'ncclDevKernel%' AND bytes IS NULL"),
        0
    );
    assert_eq!(run.number("SELECT unmatched FROM steps"), 0);
    assert_eq!(run.rows("SELECT DISTINCT peer FROM events WHERE name = 'MPI_Bcast' AND bytes = 4"), ["3"]);
    assert_eq!(
        run.rows("SELECT DISTINCT details FROM events WHERE kind = 'range'"),
        [r#"{"domain":"NCCL"}"#]
    );
    assert_eq!(
        run.rows("SELECT name, count(*) FROM events WHERE rank = 0 AND kind = 'nccl' AND details IS NULL GROUP BY 1"),
        [
            "ncclCommAbort 1",
            "ncclCommDestroy 1",
            "ncclCommFinalize 1",
            "ncclCommInitRank 1",
            "ncclCommInitRankConfig 1",
            "ncclCommInitRankScalable 1",
            "ncclCommShrink 1",
            "ncclCommSplit 5",
            "ncclGroupEnd 2"
        ]
    );
}

#[test]
fn one_process_may_hold_several_ranks_of_a_communicator() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    lab.compile_for_gpus("tests/programs/nccl_one_process.c");
    let run = lab.profile("./nccl_one_process");
    run.assert_whole(1);
    let kernels = "SELECT substr(gpu, -1), bytes FROM events WHERE kind = 'kernel' ORDER BY 1";
    assert_eq!(run.rows(kernels), ["0 10", "1 11", "2 12"]);
    assert_eq!(members_by_size(&lab, &run, 10..11), ["10 [0, 0, 0]"]);
    assert_eq!(run.rows("SELECT collectives, unmatched FROM steps"), ["1 0"]);
    assert_eq!(run.number("SELECT count(*) FROM events WHERE name = 'ncclGroupEnd'"), 1);
}

#[test]
fn a_call_that_never_returns_shows() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    // The second rank never comes.
    lab.write("job", "#!/bin/bash\nRANK=0 WORLD_SIZE=2 gpu-script -e nccl_init &\nuntil [[ -e go ]]; do sleep 0.01; done\nkill -9 $!");
    let job = lab.start("rankscope run -o run -- ./job");
    // Only a rank within the call has made this file.
    crate::support::eventually("the call", || lab.sh("ls .gpu-script-*").status.success().then_some(()));
    lab.write("go", "");
    job.wait();
    let unfinished = lab.run("run").rows("SELECT kind, name FROM events WHERE unfinished ORDER BY 1");
    assert_eq!(unfinished, ["nccl ncclCommInitRank", "range ncclCommInitRank"]);
}

/// As two Python extensions may, each outside the global scope.
#[test]
fn each_library_keeps_its_own_nccl_and_a_missing_function_is_an_error() {
    let lab = Lab::local();
    lab.write("nccl.c", "int ncclGroupEnd(void) { return ANSWER; }");
    lab.write(
        "extension.c",
        "#include <stdio.h>
        int ncclGroupEnd(void), ncclAlltoAll() __attribute__((weak));
        void report(void) { printf(\"%d %d \", ncclGroupEnd(), ncclAlltoAll ? ncclAlltoAll() : 5); }",
    );
    lab.write(
        "host.c",
        "#include <dlfcn.h>
        int main(void) {
            void *both[] = {dlopen(\"./extension1.so\", RTLD_NOW), dlopen(\"./extension2.so\", RTLD_NOW)};
            for (int i = 0; i < 2; i++) ((void (*)(void))dlsym(both[i], \"report\"))();
        }",
    );
    lab.ok(
        "cc -o host host.c -ldl && for n in 1 2; do cc -shared -fPIC -DANSWER=$n -o libnccl$n.so nccl.c &&
            cc -shared -fPIC -o extension$n.so extension.c $PWD/libnccl$n.so || exit; done",
    );
    assert_eq!(lab.ok("./host"), "1 5 2 5 ");
    assert_eq!(lab.ok("rankscope run -o run -- ./host"), "1 5 2 5 ");
    assert_eq!(
        lab.run("run").rows("SELECT name, details ->> 'error' FROM events"),
        ["ncclGroupEnd 1", "ncclGroupEnd 2"]
    );
}

#[test]
fn sources_can_be_switched_off_and_are_totalled_past_the_size_budget() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    let profile = |name: &str, settings: &str, first: &str| {
        let script = format!("nccl_init; {first}; repeat 50 {{ range step {{ allreduce 4 }} }}; sync");
        lab.write("job.yaml", &format!("command: [gpu-script, -e, '{script}']\nprofile: {{{settings}}}"));
        lab.ok(&format!("rankscope run job.yaml -o {name}"));
        lab.run(name)
    };
    let kinds = "SELECT DISTINCT kind FROM events ORDER BY 1";
    assert_eq!(profile("no-nccl", "nccl: false", "").rows(kinds), ["cuda_api", "memcpy", "range"]);
    assert_eq!(profile("only-nccl", "gpu: false, nvtx: false", "").rows(kinds), ["nccl"]);

    // Whatever was not kept as an event is in the totals. NCCL adds a range to each of its calls.
    let run = profile("budget", "size_budget: 1, live: false", "sleep 600ms");
    let count = |kind: &str| {
        let late = format!(
            "SELECT sum(value ->> 'count') FROM ranks, json_each(late_totals) WHERE value ->> 'kind' = '{kind}'"
        );
        run.number(&late) + run.number(&format!("SELECT count(*) FROM events WHERE kind = '{kind}'"))
    };
    assert_eq!([count("nccl"), count("range")], [51, 101]);
}
