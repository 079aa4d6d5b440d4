//! Damaged spools, journals and databases go through every reader without a panic.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rankscope_analysis::analyse;
use rankscope_ingest::journal::{Removal, convert_all};
use rankscope_spool::mpi::{Action, Part};
use rankscope_spool::record::{Header, Kind};
use rankscope_spool::{Communicator, Definition, Drain, Geometry, Process, RankRuns, Spool, journal};
use rankscope_trace::Timeline;
use rankscope_trace::merge::{Inputs, merge};
use rankscope_trace::sql::Database;

const CALLS: u64 = 60;

/// Leaves a spool in `dir` in which a rank sends to itself, and the journal's folder.
fn record(dir: &Path, more: &[Vec<u64>]) -> PathBuf {
    fs::create_dir(journal::folder(dir)).unwrap();
    let spool = Spool::in_file(dir, Geometry::with_ring_bytes(0), |_| true).unwrap();
    let (mut definitions, mut calls) = (spool.add_ring().unwrap(), spool.add_ring().unwrap());
    let groups = Some((RankRuns(vec![(0, 1, 1)]), RankRuns::default()));
    for definition in [
        Definition::Process(Process { host: "n".into(), awake: true, start_ns: 1, ..Process::default() }),
        Definition::MpiFunctions(vec!["MPI_Sendrecv".into()]),
        Definition::MpiWorld { rank: 0, size: 1, library: "test".into() },
        Definition::Communicator(Communicator {
            time_ns: 0,
            handle: 1,
            parent: None,
            label: "world".into(),
            groups,
        }),
    ] {
        assert!(definitions.try_push(&definition.to_record()));
    }
    let parts = [Action::Send, Action::Receive]
        .map(|action| Part { peer: 0, tag: 0, bytes: 8, ..Part::new(action, 1) }.to_words());
    for call in 1..=CALLS {
        assert!(
            calls.try_push(
                &[
                    &[Header::new(Kind::MpiCall, 0, 12).0, 100 * call, 100 * call + 50, 0],
                    parts.as_flattened()
                ]
                .concat()
            )
        );
    }
    more.iter().for_each(|record| assert!(calls.try_push(record)));
    files(dir).into_iter().find(|path| path.is_file()).unwrap()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

fn convert(dir: &Path, spool: &Path) {
    if let Ok(spool) = Spool::open(spool) {
        Drain::default()
            .pass(&spool, &mut journal::Writer::open(&journal::path(dir, "n", "test")).unwrap())
            .unwrap();
    }
    convert_all(dir, dir, Removal::Never, &|_| ());
}

fn merged(dir: &Path) -> PathBuf {
    let path = dir.join("timeline.db");
    merge(
        Inputs { ranks: files(&rankscope_ingest::ranks_folder(dir)), ..Inputs::default() },
        &path,
        &|_, _| (),
    )
    .unwrap();
    path
}

/// The number of messages, if the timeline can be read to its end.
fn read(timeline: &Path) -> anyhow::Result<u64> {
    analyse(&Timeline::open(timeline)?, None)?;
    let (database, mut messages) = (Database::open(timeline)?, 0);
    database.query("SELECT * FROM events", |_, _| Ok(()))?;
    database.query("SELECT * FROM messages", |_, _| {
        messages += 1;
        Ok(())
    })?;
    Ok(messages)
}

/// Changes bytes that are in use, where damage is most likely to matter.
fn damage(path: &Path, blows: &[(usize, u8)]) {
    let used: Vec<usize> = fs::read(path)
        .unwrap()
        .iter()
        .take(2 << 20)
        .enumerate()
        .filter(|(_, byte)| **byte != 0)
        .map(|(at, _)| at)
        .collect();
    let file = fs::File::options().write(true).open(path).unwrap();
    for &(which, byte) in blows {
        file.write_all_at(&[byte], (used[which % used.len()] + which % 3) as u64).unwrap();
    }
}

fn blows() -> impl Strategy<Value = Vec<(usize, u8)>> {
    vec(any::<(usize, u8)>(), 1..8)
}

/// Records of any kind, whose words are small, near a real time, or anything at all.
fn strange_records() -> impl Strategy<Value = Vec<Vec<u64>>> {
    let word = prop_oneof![0..16u64, 6000..9000u64, Just(u64::MAX), any::<u64>()];
    vec(
        (2..14u64, 0..4u64, vec(word, 0..16)).prop_map(|(kind, detail, body)| {
            [vec![kind | detail << 4 | (body.len() as u64 + 1) << 14], body].concat()
        }),
        1..30,
    )
}

#[test]
fn undamaged_everything_arrives() {
    let dir = tempfile::tempdir().unwrap();
    convert(dir.path(), &record(dir.path(), &[]));
    assert_eq!(read(&merged(dir.path())).unwrap(), CALLS);
}

#[test]
fn a_journal_that_another_merge_removes_half_way_leaves_no_partial_database() {
    let dir = tempfile::tempdir().unwrap();
    convert(dir.path(), &record(dir.path(), &[]));
    fs::remove_dir_all(rankscope_ingest::ranks_folder(dir.path())).unwrap();
    // Journals are opened in order of name, and opening a pipe waits for its other end.
    let [whole, second, before, after] = ["test", "x", "y", "z"].map(|it| journal::path(dir.path(), "n", it));
    fs::copy(whole, &second).unwrap();
    assert!(std::process::Command::new("mkfifo").args([&before, &after]).status().unwrap().success());
    let rival = std::thread::spawn(move || {
        fs::write(before, "").unwrap();
        fs::remove_file(second).unwrap();
        fs::write(after, "").unwrap();
    });
    let warnings = convert_all(dir.path(), dir.path(), Removal::IfAllEnded, &|_| ());
    rival.join().unwrap();
    assert!(warnings.iter().any(|it| it.ends_with("its journals were removed meanwhile")), "{warnings:?}");
    assert_eq!(files(&rankscope_ingest::ranks_folder(dir.path())), Vec::<PathBuf>::new());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_spool_still_merges(blows in blows()) {
        let dir = tempfile::tempdir().unwrap();
        let spool = record(dir.path(), &[]);
        damage(&spool, &blows);
        convert(dir.path(), &spool);
        prop_assert!(read(&merged(dir.path())).unwrap() <= CALLS);
    }

    #[test]
    fn strange_records_do_not_cost_the_good_ones_before_them(records in strange_records()) {
        let dir = tempfile::tempdir().unwrap();
        convert(dir.path(), &record(dir.path(), &records));
        let path = merged(dir.path());
        read(&path).unwrap();
        let timeline = Timeline::open(&path).unwrap();
        prop_assert!(timeline.events(&timeline.ranks[0], |_| true).count() as u64 >= CALLS);
    }

    #[test]
    fn a_damaged_rank_database_is_read_or_named(blows in blows(), cut in proptest::option::weighted(0.2, 0..8000u64)) {
        let dir = tempfile::tempdir().unwrap();
        convert(dir.path(), &record(dir.path(), &[]));
        let database = files(&rankscope_ingest::ranks_folder(dir.path())).remove(0);
        damage(&database, &blows);
        cut.inspect(|&length| fs::File::options().write(true).open(&database).unwrap().set_len(length).unwrap());
        let path = merged(dir.path());
        read(&path).unwrap();
        let timeline = Timeline::open(&path).unwrap();
        prop_assert_eq!(timeline.ranks.len() + timeline.job.warnings.len(), 1);
    }

    #[test]
    fn a_damaged_timeline_gives_an_error_or_no_more_than_it_held(blows in blows()) {
        let dir = tempfile::tempdir().unwrap();
        convert(dir.path(), &record(dir.path(), &[]));
        let path = merged(dir.path());
        damage(&path, &blows);
        prop_assert!(read(&path).unwrap_or(0) <= CALLS);
    }
}
