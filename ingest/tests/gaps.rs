//! Whatever a full spool drops, the messages and collectives that were recorded whole match as they did in MPI,
//! and nothing else matches.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rankscope_ingest::journal::{Removal, convert_all};
use rankscope_spool::mpi::{ANY, Action, Part};
use rankscope_spool::record::{Header, Kind};
use rankscope_spool::{
    Communicator, Definition, Dependent, Drain, Geometry, Process, Producer, RankRuns, Spool, journal,
};
use rankscope_trace::Timeline;
use rankscope_trace::merge::{Inputs, merge};
use rankscope_trace::sql::Database;

const RANKS: usize = 3;
/// What a library returns for every send that it completes at once.
const SHARED_REQUEST: u64 = 99;

struct Rank<'a> {
    spool: &'a Spool,
    definitions: Producer<'a>,
    calls: Producer<'a>,
    journal: journal::Writer,
    /// As in MPI, a handle is used again as soon as it is free.
    handles: BTreeSet<u64>,
    made: u64,
}

/// A message or a collective. Its size tells it from all others.
#[derive(Clone, Copy)]
struct Truth {
    is_message: bool,
    is_recorded: bool,
    first_ns: u64,
    last_ns: u64,
}

/// A request that has been posted.
struct Open {
    rank: usize,
    status: Part,
    /// The operation whose end its completion is.
    ends: Option<usize>,
    is_persistent: bool,
}

/// A send and a receive that can be started again and again.
#[derive(Clone, Copy)]
struct Persistent {
    ranks: [usize; 2],
    requests: [u64; 2],
    tag: i32,
}

struct Job<'a> {
    ranks: Vec<Rank<'a>>,
    random: StdRng,
    now_ns: u64,
    truths: Vec<Truth>,
    open: Vec<Open>,
    persistent: Vec<Persistent>,
}

impl<'a> Job<'a> {
    fn new(spools: &'a [Spool], dir: &Path, seed: u64) -> Job<'a> {
        fs::create_dir(journal::folder(dir)).unwrap();
        let rank = |(rank, spool): (u32, &'a Spool)| {
            let (mut definitions, calls) = (spool.add_ring().unwrap(), spool.add_ring().unwrap());
            let process = Process { host: "n".into(), awake: true, start_ns: 1, ..Process::default() };
            let world = Definition::MpiWorld { rank, size: RANKS as u32, library: "test".into() };
            for definition in [Definition::Process(process), world] {
                assert!(definitions.try_push(&definition.to_record()));
            }
            let journal = journal::Writer::open(&journal::path(dir, &format!("n{rank}"), "test")).unwrap();
            Rank { spool, definitions, calls, journal, handles: BTreeSet::new(), made: 0 }
        };
        let (ranks, random) = ((0..).zip(spools).map(rank).collect(), StdRng::seed_from_u64(seed));
        let mut job = Job { ranks, random, now_ns: 100, truths: vec![], open: vec![], persistent: vec![] };
        (1..=2).for_each(|handle| job.make_communicator(handle));
        job
    }

    fn make_communicator(&mut self, handle: u64) {
        self.now_ns += 10;
        let groups = Some((RankRuns(vec![(0, 1, RANKS as u32)]), RankRuns::default()));
        let made = Communicator { time_ns: self.now_ns, handle, parent: None, label: String::new(), groups };
        for rank in &mut self.ranks {
            assert!(rank.definitions.try_push(&Definition::Communicator(made.clone()).to_record()));
            rank.spool.count_meaning();
        }
    }

    /// Returns whether it was recorded. It begins 10 ns after the last began, and lasts 5.
    fn call(&mut self, rank: usize, part: Part) -> bool {
        self.now_ns += 10;
        self.ranks[rank].made += 1;
        let head = [Header::new(Kind::MpiCall, 0, 8).0, self.now_ns, self.now_ns + 5, 0];
        self.ranks[rank].calls.push_or_count(&[head, part.to_words()].concat(), 1)
    }

    fn handle(&mut self, rank: usize) -> u64 {
        let handles = &mut self.ranks[rank].handles;
        let free = (100..).find(|handle| !handles.contains(handle)).unwrap();
        handles.insert(free);
        free
    }

    fn begin(&mut self, is_message: bool) -> usize {
        self.truths.push(Truth { is_message, is_recorded: true, first_ns: self.now_ns + 10, last_ns: 0 });
        self.truths.len() - 1
    }

    /// A call that an operation cannot match without.
    fn vital_call(&mut self, id: usize, rank: usize, part: Part) {
        self.truths[id].is_recorded &= self.call(rank, part);
        self.truths[id].last_ns = self.now_ns + 5;
    }

    fn pair(&mut self) -> [usize; 2] {
        let sender = self.random.random_range(0..RANKS);
        [sender, (sender + self.random.random_range(1..RANKS)) % RANKS]
    }

    fn send_now(&mut self, [sender, receiver]: [usize; 2], communicator: u64, tag: i32) {
        let id = self.begin(true);
        let part = |action, peer: usize| Part {
            peer: peer as i32,
            tag,
            bytes: id as u64,
            ..Part::new(action, communicator)
        };
        self.vital_call(id, sender, part(Action::Send, receiver));
        self.vital_call(id, receiver, part(Action::Receive, sender));
    }

    fn post_message(&mut self, [sender, receiver]: [usize; 2], communicator: u64, tag: i32) {
        let id = self.begin(true);
        let request = if self.random.random() { SHARED_REQUEST } else { self.handle(sender) };
        let send = Part {
            peer: receiver as i32,
            tag,
            bytes: id as u64,
            request,
            ..Part::new(Action::Send, communicator)
        };
        self.vital_call(id, sender, send);
        self.await_later(sender, Part { peer: 7, ..send }, None, false);
        let status =
            Part { action: Action::Receive, peer: sender as i32, request: self.handle(receiver), ..send };
        let [peer, tag] =
            [status.peer, tag].map(|exact| if self.random.random_bool(0.3) { ANY } else { exact });
        self.vital_call(id, receiver, Part { peer, tag, ..status });
        self.await_later(receiver, status, Some(id), false);
    }

    fn await_later(&mut self, rank: usize, part: Part, ends: Option<usize>, is_persistent: bool) {
        let status = Part { action: Action::Complete, object: 0, ..part };
        self.open.push(Open { rank, status, ends, is_persistent });
    }

    fn collective(&mut self, communicator: u64, blocks: bool) {
        let id = self.begin(false);
        for rank in 0..RANKS {
            let request = if blocks { 0 } else { self.handle(rank) };
            let part = Part { bytes: id as u64, request, ..Part::new(Action::Collective, communicator) };
            self.vital_call(id, rank, part);
            if !blocks {
                self.await_later(rank, part, Some(id), false);
            }
        }
    }

    fn prepare(&mut self, ranks: [usize; 2], tag: i32) {
        let requests = ranks.map(|rank| self.handle(rank));
        let part =
            Part { tag, request: requests[0], peer: ranks[1] as i32, ..Part::new(Action::PrepareSend, 1) };
        self.call(ranks[0], part);
        self.call(ranks[1], Part { action: Action::PrepareReceive, peer: ANY, request: requests[1], ..part });
        self.persistent.push(Persistent { ranks, requests, tag });
    }

    /// Starts a persistent pair that is idle, or frees it.
    fn use_persistent(&mut self) {
        let is_active = |it: &Persistent, open: &Open| {
            (0..2).any(|i| (open.rank, open.status.request) == (it.ranks[i], it.requests[i]))
        };
        let idle = self.persistent.iter().position(|it| !self.open.iter().any(|open| is_active(it, open)));
        let Some(pair @ Persistent { ranks, requests, tag }) =
            idle.map(|place| self.persistent.remove(place))
        else {
            return;
        };
        if self.random.random_bool(0.2) {
            for (rank, request) in ranks.into_iter().zip(requests) {
                self.call(rank, Part { request, ..Part::new(Action::Free, 0) });
                self.ranks[rank].handles.remove(&request);
            }
            return;
        }
        let id = self.begin(true);
        for (i, ends) in [None, Some(id)].into_iter().enumerate() {
            let start = Part { request: requests[i], ..Part::new(Action::Start, 0) };
            self.vital_call(id, ranks[i], start);
            self.await_later(
                ranks[i],
                Part { peer: ranks[0] as i32, tag, bytes: id as u64, ..start },
                ends,
                true,
            );
        }
        self.persistent.push(pair);
    }

    fn complete_one(&mut self) {
        let Open { rank, status, ends, is_persistent } =
            self.open.remove(self.random.random_range(0..self.open.len()));
        match ends {
            Some(id) => self.vital_call(id, rank, status),
            None => drop(self.call(rank, status)),
        }
        if !is_persistent {
            self.ranks[rank].handles.remove(&status.request);
        }
    }

    /// Fills a rank's ring and backlog with records of no kind.
    fn jam(&mut self, rank: usize) {
        for words in [256, 4] {
            let mut noise =
                || [vec![15 | words << 14], (1..words).map(|_| self.random.random()).collect()].concat();
            while self.ranks[rank].calls.try_push(&noise()) {}
        }
    }

    fn drain(&mut self, rank: usize) {
        let Rank { spool, journal, .. } = &mut self.ranks[rank];
        Drain::default().pass(spool, journal).unwrap();
    }

    fn step(&mut self) {
        let (pair, communicator, tag) =
            (self.pair(), self.random.random_range(1..=2), self.random.random_range(0..2));
        match self.random.random_range(0..200) {
            0 => self.jam(pair[0]),
            1..6 => self.drain(pair[0]),
            6..8 => self.ranks[pair[0]].spool.tidy(),
            8..11 => self.make_communicator(2),
            11..15 => self.prepare(pair, tag),
            15..35 => self.use_persistent(),
            35..60 => self.send_now(pair, communicator, tag),
            60..85 => self.post_message(pair, communicator, tag),
            85..100 => self.collective(communicator, tag == 0),
            _ if !self.open.is_empty() => self.complete_one(),
            _ => {}
        }
    }

    /// Ends the job, and checks its timeline against what happened.
    fn check(mut self, dir: &Path) -> u64 {
        while !self.open.is_empty() {
            self.complete_one();
        }
        for rank in 0..RANKS {
            self.ranks[rank].spool.mark_exited();
            self.drain(rank);
        }
        assert_eq!(convert_all(dir, dir, Removal::Never, &|_| ()), [""; 0]);
        let ranks =
            fs::read_dir(rankscope_ingest::ranks_folder(dir)).unwrap().map(|it| it.unwrap().path()).collect();
        let path = dir.join("timeline.db");
        merge(Inputs { ranks, ..Inputs::default() }, &path, &|_, _| ()).unwrap();

        let expected = |is_message: bool| -> Vec<String> {
            let whole = self
                .truths
                .iter()
                .enumerate()
                .filter(|(_, it)| it.is_recorded && it.is_message == is_message);
            whole.map(|(id, it)| format!("{id} {}", it.last_ns - it.first_ns)).collect()
        };
        let database = Database::open(&path).unwrap();
        let rows = |sql: &str| {
            let mut rows = Vec::new();
            database
                .query(sql, |_, row| {
                    rows.push(row[0].as_str()?.to_owned());
                    Ok(())
                })
                .unwrap();
            rows
        };
        assert_eq!(
            rows("SELECT bytes || ' ' || (recv_ns - send_ns) FROM messages ORDER BY bytes"),
            expected(true)
        );
        assert_eq!(
            rows("SELECT bytes || ' ' || (last_leave_ns - first_enter_ns) FROM collectives ORDER BY bytes"),
            expected(false)
        );
        let timeline = Timeline::open(&path).unwrap();
        let lost: u64 =
            timeline.ranks.iter().flat_map(|rank| &rank.gaps).map(|gap| gap.events.unwrap()).sum();
        let made: u64 = self.ranks.iter().map(|rank| rank.made).sum();
        assert_eq!(rows("SELECT count(*) || '' FROM events"), [(made - lost).to_string()]);
        lost
    }
}

/// Returns how many calls were lost.
fn run(seed: u64, program: impl FnOnce(&mut Job)) -> u64 {
    let dir = tempfile::tempdir().unwrap();
    let spools = [(); RANKS].map(|()| Spool::private(Geometry::with_ring_bytes(0)).unwrap());
    let mut job = Job::new(&spools, dir.path(), seed);
    program(&mut job);
    job.check(dir.path())
}

#[test]
fn random_programs_with_random_gaps() {
    let lost: u64 = (0..40).map(|seed| run(seed, |job| (0..1000).for_each(|_| job.step()))).sum();
    assert!(lost > 5000, "{lost}");
}

#[test]
fn fifty_rings_of_calls_that_nobody_drains_are_kept() {
    let program = |job: &mut Job| (0..50_000).for_each(|_| job.send_now([0, 1], 1, 0));
    assert_eq!(run(0, program), 0);
}

#[test]
fn a_persistent_collective_keeps_its_order_whether_it_was_made_before_a_gap_or_in_it() {
    const LOST_RUNS: u64 = 5;
    const REQUEST: u64 = 50;
    let prepare = |job: &mut Job| {
        for rank in 0..RANKS {
            let made =
                Dependent { time_ns: job.now_ns + 10, handle: 3, communicator: 1, label: String::new() };
            assert!(job.ranks[rank].definitions.try_push(&Definition::Dependent(made).to_record()));
            job.ranks[rank].spool.count_meaning();
            job.call(
                rank,
                Part { bytes: LOST_RUNS, request: REQUEST, ..Part::new(Action::PrepareAllToAll, 3) },
            );
        }
    };
    let run_once = |job: &mut Job| {
        let id = job.begin(false);
        for action in [Action::Start, Action::Complete] {
            (0..RANKS)
                .for_each(|rank| job.vital_call(id, rank, Part { request: REQUEST, ..Part::new(action, 0) }));
        }
    };
    for is_made_in_gap in [false, true] {
        let program = |job: &mut Job| {
            if is_made_in_gap {
                job.jam(0);
            }
            prepare(job);
            job.jam(0);
            (0..LOST_RUNS).for_each(|_| run_once(job));
            job.drain(0);
            run_once(job);
        };
        assert_eq!(run(0, program), 2 * LOST_RUNS + u64::from(is_made_in_gap));
    }
}

#[test]
fn a_gap_in_which_each_tag_is_used_once() {
    let program = |job: &mut Job| {
        job.jam(0);
        (0..100_000).for_each(|tag| {
            job.send_now([0, 1], 1, tag);
            if tag % 10_000 == 0 {
                job.drain(1);
            }
        });
        job.drain(0);
        (100_000..100_010).chain([0, 1]).for_each(|tag| job.send_now([0, 1], 1, tag));
        job.collective(1, true);
    };
    assert_eq!(run(0, program), 100_000);
}
