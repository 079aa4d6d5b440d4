use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rankscope_spool::record::{self, Header};

use rankscope_spool::gpu::{Api, Call, Launch};
use rankscope_trace::merge::{Inputs, merge};
use rankscope_trace::{Ending, Timeline};

use super::*;

const SECOND: u64 = 1_000_000_000;
const KERNEL: u32 = 1;
const LAUNCH: u32 = 2;
const SYNCHRONISE: u32 = 3;

fn kernel(correlation: u32) -> Work {
    let launch =
        Launch { grid: [1; 3], block: [1; 3], registers: 1, static_shared_bytes: 0, dynamic_shared_bytes: 0 };
    Work { correlation, device: 0, stream: 7, graph: 0, node: 0, task: Task::Kernel { name: KERNEL, launch } }
}

fn call(name: u32, correlation: u32) -> Activity {
    Activity::Call(Call { api: Api::Runtime, name, thread: 1, correlation })
}

fn during(seconds: std::ops::Range<u64>, activity: Activity) -> Record {
    Record { start_ns: seconds.start * SECOND, end_ns: seconds.end * SECOND, activity }
}

/// The kernels of a process that is killed after 100 s, each as its correlation, its length in seconds, and
/// what is known of that. The news of held buffers comes before the records.
fn kernels_of(news: &[Held], records: &[Record]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let (mut writer, mut gpu) = (RankWriter::create(folder.path()).unwrap(), GpuEvents::default());
    for (id, text) in [(KERNEL, "k"), (LAUNCH, "cudaLaunchKernel"), (SYNCHRONISE, "cudaDeviceSynchronize")] {
        gpu.define_text(id, text.into());
    }
    let mut words = Vec::new();
    for held in news {
        held.write(SECOND, &mut words);
        gpu.add(&mut writer, &words).unwrap();
    }
    for record in records {
        record.write(&mut words);
        gpu.add(&mut writer, &words).unwrap();
    }
    let end = NodeTime::from_ns(100 * SECOND);
    let mut info =
        ProcessInfo { ranks: 1, active: true, end, ending: Ending::Killed, ..ProcessInfo::default() };
    gpu.finish(&mut writer, &mut info).unwrap();
    writer.finish("rank.db", &info).unwrap();
    let [rank, path] = ["rank.db", "timeline.db"].map(|name| folder.path().join(name));
    merge(Inputs { ranks: vec![rank], ..Inputs::default() }, &path, &|_, _| {}).unwrap();
    let timeline = Timeline::open(&path).unwrap();
    let describe = |event: Event| {
        let details: serde_json::Value = serde_json::from_str(timeline.string(event.details)).unwrap();
        let times = details["times"].as_str().unwrap_or(if event.unfinished { "stuck" } else { "measured" });
        format!("{} {} {times}", event.correlation, (event.end - event.start) / SECOND as i64)
    };
    timeline
        .events(&timeline.ranks[0], |track| track.kind == Kind::Kernel)
        .map(|it| describe(it.unwrap().1))
        .collect()
}

#[test]
fn a_kernel_that_was_forced_out_lasts_from_its_launch_until_the_wait_for_it_returns() {
    let forced = [during(1..20, Activity::Running(kernel(1))), during(2..3, call(LAUNCH, 1))];
    assert_eq!(kernels_of(&[], &forced), ["1 98 stuck"]);
    let returned = [&forced[..], &[during(3..32, call(SYNCHRONISE, 2))]].concat();
    assert_eq!(kernels_of(&[], &returned), ["1 30 estimated"]);
}

#[test]
fn the_latest_copy_of_a_record_counts_until_its_buffer_comes_back() {
    let copy = |buffer, index, record| Held::Copy { buffer, index, record };
    let untimed = |correlation| during(1..1, Activity::Running(kernel(correlation)));
    let timed = [during(1..4, Activity::Work(kernel(1))), during(4..9, Activity::Work(kernel(2)))];
    let mut news = vec![copy(5, 0, untimed(1)), copy(5, 1, untimed(2)), copy(6, 0, untimed(3))];
    assert_eq!(kernels_of(&news, &[]), ["1 0 unknown"]);
    news.push(copy(5, 0, timed[0]));
    assert_eq!(kernels_of(&news, &[]), ["1 3 measured", "2 96 stuck"]);
    news.push(Held::Returned { buffer: 5 });
    assert_eq!(kernels_of(&news, &timed), ["1 3 measured", "2 5 measured", "3 91 stuck"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn damaged_records_still_give_a_database_that_opens(
        records in vec((any::<bool>(), 0..10u16, vec(prop_oneof![0..3u64, any::<u64>()], 0..16)), 400),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let (mut writer, mut gpu) = (RankWriter::create(folder.path()).unwrap(), GpuEvents::default());
        gpu.define_text(1, "_ZN3cut".into());
        for (is_call, detail, body) in records {
            let kind = if is_call { record::Kind::GpuCall } else { record::Kind::GpuWork };
            let header = Header::new(kind, detail, 1 + body.len()).0;
            gpu.add(&mut writer, &[&[header], &body[..]].concat()).unwrap();
        }
        let mut info = ProcessInfo { ranks: 1, ..ProcessInfo::default() };
        gpu.finish(&mut writer, &mut info).unwrap();
        writer.finish("rank.db", &info).unwrap();
        prop_assert!(rankscope_trace::RankFile::open(&folder.path().join("rank.db")).is_ok());
    }
}
