//! Levels of detail against the events that they stand for.

use std::collections::BTreeMap;

use rankscope_trace::merge::{Inputs, merge};
use rankscope_trace::sketch::{Sketch, barrier, kernel, mpi, recv, running, sampled, send};
use rankscope_trace::{
    Ending, Event, Kind, NodeTime, ProcessInfo, RankReading, RankWriter, State, StringId, Timeline, Track,
};
use tempfile::TempDir;

use super::Indexer;
use super::counters::Owner;
use super::slice::{Lane, Slice};
use super::{Index, Request, Sort, Wanted};

const ZERO: i64 = 1_000_000_000;
const LENGTH: i64 = 100_000_000_000;

/// Ranks that each have a range around everything, a kernel every 10 ms, and in the middle a burst of
/// 60,000 calls within 60 ms. With `unique` names, each call has a name of its own.
fn bursty(ranks: u32, unique: bool) -> (TempDir, Index) {
    let folder = TempDir::new().unwrap();
    let write = |rank: u32| {
        let mut writer = RankWriter::create(folder.path()).unwrap();
        let mut add = |track, name: &str, start: i64, length: i64| {
            let (name, start, end) =
                (writer.intern(name), NodeTime(ZERO + start), NodeTime(ZERO + start + length));
            writer.add(track, Event { name, start, end, ..Event::default() }).unwrap();
        };
        add(Track::on_thread(Kind::Range, 1), "all", 0, LENGTH);
        (0..10_000).for_each(|n| {
            add(Track::on_stream(Kind::Kernel, 0, 7), "k", n * 10_000_000, 1000 + n * n % 9973)
        });
        for n in 0..60_000i64 {
            let name = format!("call {}", if unique { n.wrapping_mul(0x5851_f42d_4c95_7f2d) } else { n % 3 });
            add(Track::on_thread(Kind::Range, 1), &name, LENGTH / 2 + n * 1000, 100 + n * n % 809);
        }
        let (start, end) = (NodeTime(ZERO), NodeTime(ZERO + LENGTH));
        let process =
            ProcessInfo { host: "n0".into(), rank, ranks, active: true, start, end, ..Default::default() };
        writer.finish(&format!("{rank}.db"), &process).unwrap();
        folder.path().join(format!("{rank}.db"))
    };
    let path = folder.path().join("timeline.db");
    merge(Inputs { ranks: (0..ranks).map(write).collect(), ..Inputs::default() }, &path, &|_, _| ()).unwrap();
    let index = finished(Indexer::open(&path, None, Some(&folder.path().join("view.db"))).unwrap());
    (folder, index)
}

fn slices(index: &Index, from: i64, to: i64, resolution: i64) -> Vec<Slice> {
    let request = Request { place: 0, from, to, resolution, is_summary: false, most_messages: 0 };
    index.slices(request).unwrap().into_iter().filter(|it| it.lane.track().is_some()).collect()
}

/// The count and the busy time on each lane.
fn sums<'a>(slices: impl IntoIterator<Item = &'a Slice>) -> BTreeMap<u32, (u64, i64)> {
    let mut sums: BTreeMap<u32, (u64, i64)> = BTreeMap::new();
    for slice in slices {
        let (count, busy) = sums.entry(slice.lane.0).or_default();
        (*count, *busy) = (*count + slice.folded + 1, *busy + slice.busy);
    }
    sums
}

fn finished(mut indexer: Indexer) -> Index {
    let report = rankscope_analysis::analyse_with(&indexer.timeline, None, Default::default(), &mut |span| {
        indexer.spans.add(span)
    });
    indexer.finish(&report.unwrap()).unwrap()
}

#[test]
fn every_zoom_accounts_for_the_events_in_view_with_few_slices() {
    let (_folder, index) = bursty(1, false);
    let all = slices(&index, 0, LENGTH, 0);
    assert_eq!((all.len(), sums(&all).len()), (70_001, 3));
    for length in (0..9).map(|power| LENGTH / 7i64.pow(power)) {
        let from = (LENGTH / 2 + 30_000_000 - length / 2).max(0);
        let (to, resolution) = (from + length, length / 300);
        let folded = slices(&index, from, to, resolution);
        assert!(folded.len() <= 3 * 2 * 300, "{} slices for {length} ns", folded.len());

        // A fold at the edge may bring along events that lie just outside.
        let within =
            |margin| sums(all.iter().filter(|it| it.end >= from - margin && it.start <= to + margin));
        let (least, found, most) = (within(0), sums(&folded), within(4 * resolution));
        for (lane, least) in least {
            assert!(least.0 <= found[&lane].0 && found[&lane].0 <= most[&lane].0, "{length} ns");
            assert!(least.1 <= found[&lane].1 && found[&lane].1 <= most[&lane].1, "{length} ns");
        }
        assert!(folded.iter().any(|it| (it.start, it.end, it.folded) == (0, LENGTH, 0)), "the outer range");
    }
}

#[test]
fn a_page_keeps_to_its_limit_however_many_names_there_are() {
    let (_folder, index) = bursty(2, true);
    let whole = crate::html(&index, usize::MAX).unwrap().len();
    for limit in [whole / 2, 250_000] {
        let size = crate::html(&index, limit).unwrap().len();
        assert!(size <= limit, "{size} bytes for a limit of {limit}");
    }
}

#[test]
fn an_index_is_used_again_only_for_the_same_timeline_and_step() {
    let (folder, _) = bursty(1, false);
    let (timeline, cache) = (folder.path().join("timeline.db"), folder.path().join("view.db"));
    let again = Index::cached(&timeline, None, &cache).unwrap();
    assert_eq!(sums(&slices(&again, 0, LENGTH, LENGTH / 100)).values().map(|it| it.0).sum::<u64>(), 70_001);
    assert!(Index::cached(&timeline, Some(0), &cache).is_none());
    std::fs::File::open(&timeline).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert!(Index::cached(&timeline, None, &cache).is_none());
}

#[test]
fn a_large_run_is_read_in_part_and_the_rest_when_it_is_shown() {
    let folder = TempDir::new().unwrap();
    let (path, late) = (folder.path().join("timeline.db"), 157);
    let work = |rank| if rank == late { 900 } else { 100 };
    let strokes = |rank| [kernel("k", 7, 0, work(rank)), barrier(work(rank), 901)];
    (0..200).fold(Timeline::sketch(), |run, rank| run.rank(rank, strokes(rank))).build_at(&path).unwrap();
    let index = finished(Indexer { enough_slices: 0, ..Indexer::open(&path, None, None).unwrap() });
    let is_read = |place: usize| index.overview.ranks[place].is_some();
    assert_eq!(index.unread_ranks(), 200 - 64);
    assert!(is_read(late as usize) && (0..24).all(is_read));
    assert!((0..200).step_by(20).all(|first| (first..first + 20).any(is_read)));

    crate::html(&index, crate::MAX_HTML_BYTES).unwrap();
    assert_eq!(index.unread_ranks(), 200 - 64, "a file needs no more");
    let place = (0..200).rfind(|&place| !is_read(place)).unwrap();
    let request = Request { place, from: 0, to: LENGTH, resolution: 0, is_summary: false, most_messages: 0 };
    let mut lengths: Vec<i64> = index.slices(request).unwrap().iter().map(|it| it.busy / 1_000_000).collect();
    lengths.sort_unstable();
    assert_eq!(
        lengths,
        [0, 0, 100, 800, 801],
        "MPI_Init and MPI_Finalize, its kernel, its wait and its barrier"
    );

    index.read_the_rest().unwrap();
    let (names, ranks) = index.names();
    let kernels = names.iter().find(|it| it.kind == Sort::Event(Kind::Kernel)).unwrap();
    assert_eq!((ranks, kernels.count, kernels.time_ns), (200, 200, (199 * 100 + 900) * 1_000_000));
}

#[test]
fn an_instance_has_every_rank_that_waits_in_it() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("timeline.db");
    // In the first barrier rank 1 waits longest of all, and the others wait less than they do in the second.
    let entries = [[800, 1500], [10, 1500], [800, 1500], [900, 1900]];
    let strokes = |[first, second]: [i64; 2]| [barrier(first, 901), barrier(second, 1901)];
    let run = (0..).zip(entries).fold(Timeline::sketch(), |run, (rank, it)| run.rank(rank, strokes(it)));
    run.build_at(&path).unwrap();
    let index = finished(Indexer::open(&path, None, None).unwrap());
    let worst = &index.overview.report["findings"][0]["worst"];
    let mut waiting: Vec<u32> = serde_json::from_value(worst["waiting"].clone()).unwrap();
    waiting.sort_unstable();
    assert_eq!((worst["rank"].as_u64(), waiting), (Some(3), vec![0, 1, 2]));
}

#[test]
fn a_file_and_the_server_get_the_same_messages() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("timeline.db");
    let run = Timeline::sketch().rank(0, [10, 20, 30].map(|at| send(1, at, at + 1)));
    run.rank(1, [10, 20, 30].map(|at| recv(0, at, at + 2))).build_at(&path).unwrap();
    let index = finished(Indexer::open(&path, None, None).unwrap());
    index.read_the_rest().unwrap();
    let ms = 1_000_000;
    for (most_messages, expected) in [(2, Some(vec![20 * ms, 30 * ms])), (1, None)] {
        let request =
            Request { place: 1, from: 15 * ms, to: LENGTH, resolution: 0, is_summary: false, most_messages };
        for rows in [index.messages_of(&[request]).unwrap().remove(0), index.filed_messages(request).unwrap()]
        {
            assert_eq!(rows.map(|rows| rows.iter().map(|row| row[0]).collect::<Vec<_>>()), expected);
        }
    }
}

#[test]
fn an_index_that_is_given_up_leaves_no_file() {
    let (folder, cache) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let path = folder.path().join("timeline.db");
    Timeline::sketch().rank(0, [kernel("k", 7, 0, 10)]).build_at(&path).unwrap();
    let files = || cache.path().read_dir().unwrap().count();
    let indexer = Indexer::open(&path, None, Some(&cache.path().join("view.db"))).unwrap();
    assert!(files() > 0);
    drop(indexer);
    assert_eq!(files(), 0);
}

fn indexed(sketch: Sketch) -> Index {
    let folder = TempDir::new().unwrap();
    sketch.build_at(&folder.path().join("timeline.db")).unwrap();
    finished(Indexer::open(&folder.path().join("timeline.db"), None, None).unwrap())
}

/// The functions on one of rank 0's lanes, each with its start and end in milliseconds.
fn functions(index: &Index, thread: usize, depth: Option<usize>) -> String {
    let request =
        Request { place: 0, from: 0, to: LENGTH, resolution: 0, is_summary: false, most_messages: 0 };
    let own =
        index.slices(request).unwrap().into_iter().filter(|it| it.lane.stack() == Some((thread, depth)));
    let write = |it: Slice| {
        format!("{} {}-{}", index.text(StringId(it.name)), it.start / 1_000_000, it.end / 1_000_000)
    };
    Vec::from_iter(own.map(write)).join(", ")
}

#[test]
fn a_function_stays_while_its_thread_has_no_core_but_not_through_a_sleep_or_a_loss() {
    let solve = |start, end| running(&["sin@/lib/libm.so.6", "solve a.c:7", "main a.c:20"], start, end);
    let strokes = [
        solve(0, 10),
        sampled(State::Runnable, &[], 10, 15),
        solve(15, 20),
        sampled(State::Asleep, &[], 20, 30),
        solve(30, 40),
        solve(50, 60),
        sampled(State::Io, &["save a.c:12", "main a.c:21"], 60, 70),
        running(&["fetch", "main"], 0, 35).on_thread(2),
        sampled(State::Asleep, &["idle", "main"], 0, 70).on_thread(3),
    ];
    let index = indexed(Timeline::sketch().rank(0, strokes));
    assert_eq!(functions(&index, 0, Some(0)), "main 0-20, [asleep] 20-30, main 30-40, main 50-70");
    assert_eq!(functions(&index, 0, Some(1)), "solve 0-20, solve 30-40, solve 50-60, save 60-70");
    assert!(functions(&index, 0, Some(2)).ends_with("sin 50-60, [waiting for files] 60-70"));
    assert_eq!(
        functions(&index, 0, None),
        "solve 0-10, [no core] 10-15, solve 15-20, [asleep] 20-30, solve 30-40, solve 50-60, save 60-70"
    );
    assert_eq!([1, 2].map(|thread| functions(&index, thread, None)), ["fetch 0-35", ""]);
}

#[test]
fn time_without_a_core_in_a_recorded_call_is_that_calls() {
    let solve = |start| running(&["solve a.c:7", "step a.c:15", "main a.c:20"], start, start + 10);
    let strokes = [
        solve(0),
        barrier(10, 30),
        sampled(State::Runnable, &[], 10, 30),
        solve(30),
        barrier(40, 60),
        running(&["MPI_Barrier@/lib/libmpi.so.40", "step a.c:16", "main a.c:20"], 40, 45),
        sampled(State::Runnable, &[], 45, 60),
        solve(60),
    ];
    let index = indexed(Timeline::sketch().rank(0, strokes));
    assert_eq!(functions(&index, 0, Some(1)), "step 0-70");
    assert_eq!(
        functions(&index, 0, Some(2)),
        "solve 0-10, MPI_Barrier 10-30, solve 30-40, MPI_Barrier 40-60, solve 60-70"
    );
}

#[test]
fn the_deepest_row_keeps_its_function_while_the_thread_has_no_core() {
    let deep = Vec::from_iter((0..40).map(|n| format!("f{n}")).chain(["main".into()]));
    let deep = Vec::from_iter(deep.iter().map(String::as_str));
    let strokes = [running(&deep, 0, 10), sampled(State::Runnable, &[], 10, 20), running(&deep, 20, 30)];
    let index = indexed(Timeline::sketch().rank(0, strokes));
    assert_eq!(functions(&index, 0, Some(Lane::FRAMES - 1)), "f0 0-30");
}

#[test]
fn a_hang_with_no_culprit_leads_to_the_calls_that_never_returned() {
    let rank = |run: Sketch, (rank, name)| {
        let calls = [barrier(0, 500), mpi(name, 1000, 9000).unfinished()];
        run.rank(rank, calls).change(|process| process.ending = Ending::Killed)
    };
    let index =
        indexed([(0, "MPI_Barrier"), (1, "MPI_Allreduce")].into_iter().fold(Timeline::sketch(), rank));
    let hang = &index.overview.report["findings"][0];
    assert!(hang["kind"] == "hang" && hang["ranks"] == serde_json::json!([]));
    assert_eq!([&hang["worst"]["start_ns"], &hang["worst"]["end_ns"]], [1_000_000_000i64, 9_000_000_000]);
}

#[test]
fn a_function_that_calls_itself_counts_once_and_a_rare_deep_stack_keeps_its_top() {
    let deep = Vec::from_iter(
        ["leaf".into()].into_iter().chain((0..40).map(|n| format!("f{n}"))).chain(["main".into()]),
    );
    let deep = Vec::from_iter(deep.iter().map(String::as_str));
    let strokes = [
        running(&["even", "odd", "even", "main"], 0, 200),
        running(&["even", "main"], 200, 300),
        running(&deep, 300, 301),
    ];
    let index = indexed(Timeline::sketch().rank(0, strokes));
    let totals = index.totals(&[0], 150_000_000, 250_000_000).unwrap();
    let of = |name: &str| {
        totals
            .iter()
            .find(|it| index.text(StringId(it.name)) == name)
            .map(|it| (it.kind, it.time_ns, it.longest.0))
    };
    assert_eq!(of("even"), Some((Sort::Function, 100_000_000, 100_000_000)));
    assert_eq!(of("odd"), Some((Sort::Function, 50_000_000, 50_000_000)));
    assert_eq!([4, 5, 6].map(|depth| functions(&index, 0, Some(depth))), ["[…] 300-301", "leaf 300-301", ""]);
}

#[test]
fn a_search_visits_all_matches_once_in_either_direction() {
    let rank = |run: Sketch, rank| {
        run.rank(rank, [5, 900 + i64::from(rank % 2)].map(|at| kernel("Gemm", 7, at, at + 1)))
    };
    let (index, wanted) = (indexed((0..3).fold(Timeline::sketch(), rank)), Wanted::Name("gEm".into()));
    let mut expected = vec![(5, 0), (5, 1), (5, 2), (900, 0), (900, 2), (901, 1)];
    for (is_backward, edge) in [(false, 0), (true, LENGTH)] {
        let next = |from| index.find(&[0, 1, 2], &wanted, from, is_backward).unwrap();
        let all =
            std::iter::successors(next((edge, -1, 0)), |it| next((it.start, it.rank.into(), it.lane.into())));
        assert_eq!(Vec::from_iter(all.map(|it| (it.start / 1_000_000, it.rank))), expected);
        expected.reverse();
    }
}

#[test]
fn only_counters_that_move_get_a_row() {
    let reading = |time: i64| RankReading {
        time,
        memory_bytes: Some(1 << 30),
        read_bytes: Some(time as u64),
        written_bytes: Some((time as u64) << 20),
        ..RankReading::default()
    };
    let index = indexed(Timeline::sketch().rank(0, [barrier(0, 100)]).reading([0, 50, 100].map(reading)));
    assert_eq!(index.outline(0).unwrap().0.layout.counters, [(Owner::Rank, 0), (Owner::Rank, 2)]);
}
