//! The call tree.

use rankscope_analysis::analyse;
use rankscope_analysis::hotspots::{self, Contrast, TreeNode};
use rankscope_trace::State::{Asleep, Runnable, Running};
use rankscope_trace::sketch::{MS, Sketch, barrier, running, sampled};
use rankscope_trace::{Frame, Timeline};

use crate::program::Program;
use crate::threads::region;

fn tree(sketch: Sketch) -> Vec<TreeNode> {
    let timeline = sketch.build().unwrap();
    hotspots::tree(&timeline, &timeline.ranks).unwrap()
}

/// Each path with its total, its own time and its time in MPI.
fn rows(tree: &[TreeNode]) -> Vec<String> {
    let row = |it: &TreeNode| {
        format!("{} {} {} {}", it.path.join(">"), it.total_ns / MS, it.self_ns / MS, it.mpi_ns / MS)
    };
    tree.iter().map(row).collect()
}

#[test]
fn a_library_folds_under_the_users_call_and_waiting_counts_on_the_cpu_or_off_it() {
    let blas =
        ["kernel@/lib/libblas.so", "dgemm_@/lib/libblas.so", "solve lu.c:8", "main", "start@/lib/libc.so.6"];
    let waiting = ["poll@/lib/libopen-pal.so.40", "MPI_Barrier@/lib/libmpi.so.40", "solve lu.c:9", "main"];
    let early = [
        running(&blas, 0, 100),
        sampled(Asleep, &["nap app.c:2", "main"], 100, 150),
        barrier(150, 400),
        sampled(Runnable, &[], 150, 250),
        running(&waiting, 250, 300),
        sampled(Asleep, &[], 300, 400),
    ];
    let late = [
        running(&blas, 0, 360),
        running(&["solve lu.c:7", "solve lu.c:5", "main"], 360, 400),
        barrier(400, 400),
    ];
    let tree = tree(Timeline::sketch().rank(0, early).rank(1, late));
    assert_eq!(
        rows(&tree),
        [
            "main 750 0 250",
            "main>solve 750 40 250",
            "main>solve>dgemm_ 460 460 0",
            "main>solve>MPI_Barrier 250 250 250"
        ]
    );
    let spread = tree[2].total_by_rank;
    assert_eq!(
        (spread.min_ns / MS, spread.mean_ns / MS, spread.max_ns / MS, spread.max_rank),
        (100, 230, 360, 1)
    );
    assert_eq!(
        (tree[1].line, tree[2].cpu_share, tree[2].total_share),
        (Some(8), 460.0 / 550.0, 460.0 / 750.0)
    );
}

#[test]
fn workers_go_under_the_call_that_began_their_region() {
    let mut program = Program::new(1, 0);
    region(&mut program, 0, "forces", &[100, 300], (Running, true));
    assert_eq!(
        rows(&tree(program.sketch())),
        ["main 600 0 0", "main>forces 600 400 0", "main>forces>[waiting in OpenMP] 200 200 0"]
    );
}

#[test]
fn a_region_with_two_callers_is_split_between_them_and_a_cut_stack_says_so() {
    let mut strokes = vec![running(&["deep"], 500, 600)];
    for (caller, start, end) in [("a", 0, 300), ("b", 300, 500)] {
        strokes.push(running(&["gemm", "x@/lib/libgomp.so.1", caller, "main"], start, end));
        strokes.push(running(&["gemm", "x@/lib/libgomp.so.1"], start + 1, end).on_thread(2));
    }
    let rows = rows(&tree(Timeline::sketch().rank(0, strokes)));
    let expected = ["main>a>gemm 599 599 0", "main>b>gemm 399 399 0", "[callers not seen]>deep 100 100 0"];
    assert!(expected.iter().all(|row| rows.contains(&row.to_string())), "{rows:?}");
}

#[test]
fn a_call_to_mpi_shows_under_its_line_of_python() {
    let line = format!("step train.py:4@{}", Frame::PYTHON);
    let interpreter = "PyObject_Vectorcall@/usr/bin/python3.11";
    let start = "start@/lib/libc.so.6";
    let strokes = [
        running(&[interpreter, &line, start], 0, 100),
        running(&["MPI_Barrier@/lib/libmpi.so.40", interpreter, &line, start], 100, 400),
    ];
    let rows = rows(&tree(Timeline::sketch().rank(0, strokes)));
    assert_eq!(rows, ["step 400 100 300", "step>MPI_Barrier 300 300 300"]);
}

#[test]
fn a_function_that_only_the_late_rank_calls_leads_though_no_way_to_it_takes_long() {
    let visit =
        |way: i64| running(&["visit a.c:3", &format!("way{way} a.c:5"), "main"], 4 * way, 4 * way + 4);
    let late = (0..200).map(visit).chain([running(&["save a.c:7", "main"], 800, 1000), barrier(1000, 1001)]);
    let timeline = Timeline::sketch()
        .rank(0, late)
        .rank(1, [running(&["main"], 0, 1), barrier(1, 1001)])
        .build()
        .unwrap();
    let report = analyse(&timeline, None).unwrap();
    let rows = Contrast::of(&timeline, &report, &report.findings[0]).unwrap().unwrap().by_path();
    assert_eq!(
        Vec::from_iter(rows.iter().map(|it| format!("{} {}", it.path.join(">"), it.blamed_ns / MS))),
        ["[other callers]>visit 800", "main>save 200"]
    );
}
