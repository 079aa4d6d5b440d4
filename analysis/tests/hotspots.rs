//! Hotspots and placement on runs that are small enough to work out from the definitions.

use rankscope_analysis::hotspots::{CpuProfile, profile};
use rankscope_analysis::{Evidence, Finding, FindingKind, analyse};
use rankscope_trace::cpu::{CpuSet, Placement, ThreadPlacement};
use rankscope_trace::sketch::{MS, Sketch, barrier, running, sampled};
use rankscope_trace::{State, Timeline};

fn of(sketch: Sketch) -> CpuProfile {
    let timeline = sketch.build().unwrap();
    profile(&timeline, &timeline.ranks).unwrap()
}

#[test]
fn self_and_total_time_by_function_by_line_and_over_ranks() {
    let relax = ["relax a.c:5", "relax a.c:8", "main a.c:20", "__libc_start_main@/lib/libc.so.6"];
    let sine = ["sin@/lib/libm.so.6", "relax a.c:6", "main a.c:20"];
    let found = of(Timeline::sketch()
        .rank(0, [running(&relax, 0, 500), running(&sine, 500, 800), running(&["main a.c:21"], 800, 1000)])
        .rank(1, [running(&relax, 0, 250), sampled(State::Asleep, &sine, 250, 1000)]));
    let functions: Vec<_> = found
        .hotspots
        .iter()
        .map(|it| (&*it.function, it.line, it.times.self_share, it.times.total_share))
        .collect();
    assert_eq!(
        functions,
        [("relax", Some(5), 0.6, 0.84), ("sin", None, 0.24, 0.24), ("main", Some(20), 0.16, 1.0)]
    );
    let lines: Vec<_> =
        found.hot_lines.iter().map(|it| (it.line, it.times.self_ns / MS, it.times.total_ns / MS)).collect();
    assert_eq!(lines, [(5, 750, 750), (6, 300, 300), (21, 200, 200), (20, 0, 1050), (8, 0, 750)]);

    let by_rank = |index: usize| {
        let time = found.hotspots[index].times.self_by_rank;
        [time.min_ns, time.mean_ns, time.max_ns].map(|ns| ns / MS)
    };
    assert_eq!([by_rank(0), by_rank(1)], [[250, 375, 500], [0, 150, 300]]);
    let relax = &found.hotspots[0];
    assert_eq!(relax.callers.iter().map(|it| (&*it.function, it.share)).collect::<Vec<_>>(), [("main", 1.0)]);
    assert!((relax.max_speedup.unwrap() - 5.0).abs() < 1e-9 && found.hotspots[2].max_speedup.is_none());
}

#[test]
fn waiting_on_the_cpu_is_not_work_even_without_a_stack() {
    let strokes = [
        running(&["work"], 0, 100),
        sampled(State::Kernel, &[], 100, 120),
        barrier(120, 200),
        sampled(State::Kernel, &[], 120, 200),
        running(&["x@/lib/libcuda.so.1", "cudaDeviceSynchronize", "work"], 200, 230),
        running(&["x@/lib/libgomp.so.1"], 100, 140).on_thread(2),
    ];
    let found = of(Timeline::sketch().rank(0, strokes));
    let cpu = found.cpu.unwrap();
    assert_eq!(
        [Some(cpu.work_ns), cpu.mpi_ns, cpu.gpu_wait_ns, cpu.openmp_wait_ns],
        [120, 80, 30, 40].map(|ms| Some(ms * MS))
    );
    assert_eq!(found.hotspots.iter().map(|it| &*it.function).collect::<Vec<_>>(), ["work", "[kernel]"]);
}

/// Ranks that run for a second on a node of 8 CPUs. Each thread has its CPUs, and its milliseconds on
/// and waiting for them.
fn crowding(ranks: &[&[(&str, i64, i64)]]) -> Option<Finding> {
    let add = |sketch: Sketch, (rank, threads): (u32, &&[(&str, i64, i64)])| {
        let thread = |&(cpus, on, off): &(&str, i64, i64)| ThreadPlacement {
            cpus: CpuSet::parse(cpus),
            running_ns: Some(on * MS),
            runnable_ns: Some(off * MS),
            ..ThreadPlacement::default()
        };
        let work_ms = threads[0].1 + threads[0].2;
        let threads: Vec<_> = threads.iter().map(thread).collect();
        let cpus = threads.iter().flat_map(|it| it.cpus.0.clone()).collect();
        sketch.rank(rank, [barrier(work_ms, 1000)]).placed(Placement {
            cpus,
            node_cpus: 8,
            threads,
            numa_nodes: vec![0],
        })
    };
    let report = analyse(&(0..).zip(ranks).fold(Timeline::sketch(), add).build().unwrap(), None).unwrap();
    report.findings.into_iter().find(|it| it.kind == FindingKind::SharedCores)
}

#[test]
fn ranks_or_threads_on_the_same_cores_get_the_option_that_parts_them() {
    let ranks = crowding(&[&[("0", 500, 500)], &[("1", 500, 0)], &[("0", 500, 500)]]).unwrap();
    assert_eq!((&ranks.ranks[..], ranks.saving_ns), (&[0, 2][..], 500 * MS));
    let threads = crowding(&[&[("2", 250, 750); 4]]).unwrap();
    assert_eq!(threads.saving_ns, 750 * MS);
    assert!(matches!(threads.evidence, Evidence::SharedCores(shared) if shared.rank_threads == 4));
    let too_many =
        crowding(&[&[("0-1", 500, 500); 4], &[("2-3", 500, 500); 4], &[("4-5", 500, 500); 4]]).unwrap();
    let Evidence::SharedCores(shared) = too_many.evidence else { panic!("{too_many:?}") };
    assert_eq!(too_many.ranks, [0, 1, 2]);
    assert_eq!((shared.node_threads, shared.node_cpus / shared.rank_threads), (12, 2));
}

#[test]
fn threads_that_share_a_core_are_found_without_mpi() {
    let cpus = CpuSet::parse("2");
    let (running_ns, runnable_ns) = (Some(250 * MS), Some(750 * MS));
    let thread =
        ThreadPlacement { cpus: cpus.clone(), running_ns, runnable_ns, ..ThreadPlacement::default() };
    let placement = Placement { cpus, node_cpus: 8, threads: vec![thread; 4], numa_nodes: vec![0] };
    let sketch = Timeline::sketch()
        .rank(0, [running(&["main"], 0, 1000)])
        .change(|it| it.mpi_library = None)
        .placed(placement);
    let first = &analyse(&sketch.build().unwrap(), None).unwrap().findings[0];
    assert_eq!((first.kind, first.saving_ns), (FindingKind::SharedCores, 750 * MS));
}

#[test]
fn shared_cores_cost_nothing_where_nobody_waits_for_the_threads_that_share_them() {
    assert!(crowding(&[&[("0", 500, 500)], &[("1", 1000, 0)], &[("0", 500, 500)]]).is_none());
    assert!(crowding(&[&[("0", 1000, 0), ("1", 500, 500), ("1", 500, 500)]]).is_none());
}

#[test]
fn unpinned_ranks_idle_helpers_and_a_shared_socket_are_no_finding() {
    assert!(crowding(&[&[("0-7", 500, 500); 16]]).is_none());
    assert!(crowding(&[&[("0", 600, 400), ("0", 5, 5)]]).is_none());
    assert!(crowding(&[&[("0-3", 700, 300)], &[("0-3", 700, 300)]]).is_none());
}
