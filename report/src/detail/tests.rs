//! Levels of detail against the events that they stand for.

use std::collections::BTreeMap;

use rankscope_trace::merge::{Inputs, merge};
use rankscope_trace::{Event, Kind, NodeTime, ProcessInfo, RankWriter, Track};
use tempfile::TempDir;

use super::slice::Slice;
use super::{Index, Request};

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
    let index = Index::build(&path, None, Some(&folder.path().join("view.db"))).unwrap().0;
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
