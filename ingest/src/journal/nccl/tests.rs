use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rankscope_spool::nccl::{Function, Membership, SUCCESS, Task, UNKNOWN_PEER};
use rankscope_spool::record::{self, Header};
use rankscope_trace::merge::{Inputs, merge};
use rankscope_trace::{Event, Kind, ProcessInfo, Timeline, Track};

use super::*;

const THREAD: u32 = 1;
const HANDLE: u64 = 0xc0;

/// A rank in a communicator of two. Its call number `n` moves `n` bytes and lasts from `10n` to `10n + 4`.
struct Rank {
    folder: tempfile::TempDir,
    writer: RankWriter,
    nccl: NcclEvents,
}

impl Rank {
    fn new() -> Rank {
        let folder = tempfile::tempdir().unwrap();
        let (mut writer, mut nccl) = (RankWriter::create(folder.path()).unwrap(), NcclEvents::default());
        let member =
            Membership { label: "nccl test".into(), rank: 0, size: 2, device: Some(0), launch_order: None };
        nccl.communicators.define(&mut writer, NodeTime(0), HANDLE, Some(member)).unwrap();
        Rank { folder, writer, nccl }
    }

    fn record(&mut self, record: &[u64]) {
        self.nccl.add(&mut self.writer, THREAD, record, |_, _| StringId(0)).unwrap();
    }

    fn call(&mut self, n: u64, returns: bool) {
        let entry =
            Entry { start_ns: 10 * n, communicator: HANDLE, count: n, ..Entry::of(Function::AllReduce, 0) };
        self.record(&entry.to_record());
        if returns {
            self.record(&entry.to_return(10 * n + 4, SUCCESS));
        }
    }

    fn launch(&mut self, thread: u32, time: u64, correlation: u64) {
        self.nccl
            .add_cuda_call(&mut self.writer, (thread, NodeTime::from_ns(time)), correlation, true)
            .unwrap();
    }

    fn kernel(&mut self, name: &str, correlation: u64) {
        let (name, start) = (self.writer.intern(name), NodeTime::from_ns(10 * correlation));
        let event = Event { name, start, end: start, correlation, ..Event::default() };
        let work = Work { track: Track::on_stream(Kind::Kernel, 0, 7), event, node: None };
        self.nccl.add_work(&mut self.writer, work).unwrap();
    }

    fn events(mut self, kind: Kind) -> Vec<Event> {
        self.nccl.finish(&mut self.writer, Some(NodeTime(1 << 40))).unwrap();
        self.writer
            .finish("rank.db", &ProcessInfo { ranks: 1, active: true, ..ProcessInfo::default() })
            .unwrap();
        let [rank, path] = ["rank.db", "timeline.db"].map(|name| self.folder.path().join(name));
        merge(Inputs { ranks: vec![rank], ..Inputs::default() }, &path, &|_, _| {}).unwrap();
        let timeline = Timeline::open(&path).unwrap();
        timeline.events(&timeline.ranks[0], |track| track.kind == kind).map(|it| it.unwrap().1).collect()
    }
}

#[test]
fn kernels_find_their_calls_however_late_and_in_either_order_with_bounded_memory() {
    const CALLS: u64 = 70_000;
    const LAG: u64 = 5_000;
    let mut rank = Rank::new();
    for n in 1..=CALLS + 2 * LAG {
        if n <= CALLS {
            rank.call(n, true);
        }
        // Odd kernels are reported long before their launches, and even ones long after.
        for (lag, kernel_parity) in [(LAG, 1), (2 * LAG, 0)] {
            match n.checked_sub(lag).filter(|late| (1..=CALLS).contains(late)) {
                Some(late) if late % 2 == kernel_parity => rank.kernel("ncclDevKernel_AllReduce", late),
                Some(late) => rank.launch(THREAD, 10 * late + 2, late),
                None => {}
            }
        }
    }
    assert!(rank.nccl.written > 0 && rank.nccl.causes.len() + rank.nccl.batches.len() <= MAX_HELD);
    let sizes =
        rank.events(Kind::Kernel).into_iter().map(|kernel| (kernel.correlation, kernel.bytes_begun()));
    assert!(sizes.eq((1..=CALLS).map(|n| (n, Some(n)))));
}

#[test]
fn only_work_that_was_launched_within_a_call_and_on_its_thread_is_communication() {
    let mut rank = Rank::new();
    rank.call(1, true);
    for (thread, time, correlation) in [(THREAD, 12, 1), (THREAD, 16, 2), (THREAD + 1, 12, 3)] {
        rank.launch(thread, time, correlation);
        rank.kernel("scale", correlation);
    }
    let operations: Vec<usize> = rank.events(Kind::Kernel).iter().map(|it| it.operations.len()).collect();
    assert_eq!(operations, [1, 0, 0]);
}

#[test]
fn a_call_whose_return_was_lost_is_not_taken_for_a_hung_one() {
    let mut rank = Rank::new();
    rank.call(1, false);
    rank.nccl.note_loss(THREAD);
    rank.call(2, false);
    let calls: Vec<_> = rank.events(Kind::Nccl).iter().map(|it| (it.bytes_begun(), it.unfinished)).collect();
    assert_eq!(calls, [(Some(2), true)]);
}

/// A graph may be launched for the first time long after its capture, and only then does NCCL tell the peer.
#[test]
fn a_captured_send_learns_its_peer_after_its_call_has_been_written() {
    let mut rank = Rank::new();
    let send = Entry {
        start_ns: 5,
        communicator: HANDLE,
        count: 7,
        peer: UNKNOWN_PEER,
        graph: 1,
        ..Entry::of(Function::Send, 0)
    };
    rank.record(&send.to_record());
    rank.record(&send.to_return(6, SUCCESS));
    (1..=MAX_HELD as u64 + 1).for_each(|n| rank.call(n, true));
    assert!(rank.nccl.written > 1 && rank.nccl.tasks.count() <= MAX_HELD + 1);

    rank.record(&Task { time_ns: 1 << 30, call: 5, plan: 1 << 30, peer: 0 }.to_record());
    let (name, start) = (rank.writer.intern("ncclDevKernel_SendRecv"), NodeTime(1 << 31));
    let event = Event { name, start, end: start, ..Event::default() };
    let work = Work { track: Track::on_stream(Kind::Kernel, 0, 7), event, node: Some((2, 0)) };
    rank.nccl.add_work(&mut rank.writer, work).unwrap();
    let operation = rank.events(Kind::Kernel)[0].operations[0];
    assert_eq!((operation.bytes, operation.peer.rank()), (Some(7), Some(0)));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn damaged_records_still_give_a_timeline(
        records in vec((prop_oneof![4 => 0..64u16, 1 => Just(1020), 1 => Just(1022)], vec(prop_oneof![0..3u64, Just(HANDLE), Just(1 << 32), any::<u64>()], 8)), 400),
    ) {
        let mut rank = Rank::new();
        for (detail, body) in records {
            let length = match detail {
                1020 => 3,
                1022 => 5,
                _ if detail % 2 == 0 => 8,
                _ => 3,
            };
            let body = &body[..length];
            rank.record(&[&[Header::new(record::Kind::Nccl, detail, 1 + body.len()).0], body].concat());
            rank.launch(body[1] as u32, body[0], body[2] % 8);
            rank.kernel("ncclDevKernel_SendRecv", body[1] % 8);
        }
        prop_assert_eq!(rank.events(Kind::Kernel).len(), 400);
    }
}

#[test]
fn the_world_is_the_first_of_the_largest_communicators() {
    let Rank { folder: _folder, mut writer, mut nccl } = Rank::new();
    for (label, rank, size) in [("nccl world", 5, 8), ("nccl reversed", 2, 8), ("nccl stage", 1, 4)] {
        let member = Membership { label: label.into(), rank, size, device: None, launch_order: None };
        nccl.communicators.define(&mut writer, NodeTime(0), 0, Some(member)).unwrap();
    }
    assert_eq!(nccl.communicators.world_rank().map(|it| (it.rank, it.size)), Some((5, 8)));
}
