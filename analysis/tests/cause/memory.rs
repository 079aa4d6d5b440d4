//! Each rank's memory, and a rise toward its limit.

use rankscope_analysis::FindingKind::MemoryGrowth;
use rankscope_analysis::{Evidence, Report, analyse};
use rankscope_trace::sketch::Sketch;
use rankscope_trace::{Death, NodeTime, RankReading, RunTime, Timeline};

use crate::program::Program;
use crate::{blamed, given, report};

const MB: u64 = 1_000_000;
const LIMIT: u64 = 2000 * MB;

/// Six seconds, in which both ranks are under one limit and have so many megabytes at each millisecond.
fn sketch(
    limit: u64,
    megabytes: impl Fn(usize, u64) -> u64,
    change: impl Fn(&mut RankReading<i64>),
    killed: Option<usize>,
) -> Timeline {
    let mut program = Program::new(2, 0);
    for _ in 0..60 {
        program.all_work(|_| 100);
        program.allreduce(1);
    }
    let reading = |rank: usize, ms: u64| {
        let own = Some(MB * megabytes(rank, ms));
        let mut reading = RankReading {
            time: ms as i64,
            memory_bytes: own,
            private_bytes: own,
            allocated_bytes: own,
            peak_memory_bytes: (0..=ms).step_by(10).map(|ms| MB * megabytes(rank, ms)).max(),
            memory_limit_bytes: Some(limit),
            memory_left_bytes: Some(limit - MB * (megabytes(0, ms) + megabytes(1, ms))),
            ..Default::default()
        };
        change(&mut reading);
        reading
    };
    let finish = |sketch: Sketch, rank| {
        let sketch = sketch.reading((0..=6000).step_by(100).map(|ms| reading(rank, ms)));
        let sketch =
            sketch.faulting("allocate app.c:2", 5000, 0, 900).faulting("remember app.c:9", 600, 0, 6000);
        sketch.change(|process| {
            let by = NodeTime(process.wall.raw.0 + 4_000_000_000);
            let (signal, exit_code, is_alone) = (Some("SIGKILL".into()), None, None);
            let death = Death { after: by, by, signal, exit_code, out_of_memory: Some(true), is_alone };
            process.death = (killed == Some(rank)).then_some(death);
        })
    };
    program.sketch_as(&[0, 1], finish).build().unwrap()
}

fn using(limit: u64, megabytes: impl Fn(usize, u64) -> u64) -> Timeline {
    sketch(limit, megabytes, |_| (), None)
}

fn judged(limit: u64, megabytes: impl Fn(usize, u64) -> u64) -> Report {
    analyse(&using(limit, megabytes), None).unwrap()
}

fn seconds_left(report: &Report) -> f64 {
    let Evidence::MemoryGrowth(growth) = &report.findings[0].evidence else {
        panic!("{:?}", report.findings)
    };
    (growth.time_left_ns.unwrap() as f64 / 1e9).round()
}

#[test]
fn a_steady_rise_is_named_with_the_time_until_the_limit() {
    let one = judged(LIMIT, |rank, ms| 100 + rank as u64 * ms / 20);
    assert_eq!(
        (blamed(&one), one.findings[0].place.clone()),
        (vec![(MemoryGrowth, vec![1])], Some(given("remember")))
    );
    assert_eq!(seconds_left(&one), (2000.0 - 500.0) / 50.0);
    let both = judged(LIMIT, |_, ms| 100 + ms / 20);
    assert_eq!(
        (blamed(&both), seconds_left(&both)),
        (vec![(MemoryGrowth, vec![0, 1])], (2000.0 - 800.0) / 100.0)
    );
    let under_a_sawtooth = judged(LIMIT, |rank, ms| 100 + rank as u64 * (ms / 20 + ms % 500 / 2));
    assert_eq!(blamed(&under_a_sawtooth), [(MemoryGrowth, vec![1])]);
}

#[test]
fn memory_that_levels_off_or_comes_and_goes_or_will_never_run_out_is_no_finding() {
    let shapes: [fn(u64) -> u64; 5] = [
        |ms| ms.min(3500) / 10,
        |ms| ms % 1000 / 2,
        |ms| ms / 3000 * 400,
        |ms| ms.saturating_sub(4500) / 3,
        |ms| ms / 1000,
    ];
    for (index, shape) in shapes.into_iter().enumerate() {
        assert_eq!(blamed(&judged(LIMIT, |_, ms| 100 + shape(ms))), [], "{index}");
    }
    assert_eq!(blamed(&judged(1_000_000 * MB, |rank, ms| 100 + rank as u64 * ms / 100)), []);
}

#[test]
fn filling_what_was_allocated_is_a_finding_only_if_it_will_not_fit() {
    let filling = |allocated: u64| {
        let timeline = sketch(
            LIMIT,
            |rank, ms| 100 + rank as u64 * ms / 20,
            |it| it.allocated_bytes = Some(allocated * MB),
            None,
        );
        blamed(&analyse(&timeline, None).unwrap())
    };
    assert_eq!([filling(500), filling(5000)], [vec![], vec![(MemoryGrowth, vec![1])]]);
}

#[test]
fn a_kill_is_put_down_to_the_rank_that_rose_to_the_limit_and_to_no_other_rise() {
    // Rank 1 stands still once rank 0 has been killed.
    let with_limit = |megabytes: u64| {
        let timeline =
            sketch(megabytes * MB, |rank, ms| [500, 100 + ms.min(4000) / 20][rank], |_| (), Some(0));
        analyse(&timeline, None).unwrap()
    };
    let reached = with_limit(800);
    assert!(
        matches!(&reached.findings[0].evidence, Evidence::MemoryGrowth(it) if (it.rank, it.time_left_ns) == (1, None))
    );
    assert_eq!(blamed(&with_limit(2000)), []);
}

#[test]
fn a_peak_between_two_readings_counts_for_the_run_and_for_its_own_stretch_only() {
    let mut timeline = using(LIMIT, |_, ms| if ms == 1050 { 700 } else { 100 });
    let peak = |timeline: &Timeline| {
        analyse(timeline, None).unwrap().ranks[0].resources.peak_memory_bytes.unwrap() / MB
    };
    assert_eq!(peak(&timeline), 700);
    for (from_s, expected) in [(1, 700), (2, 100)] {
        timeline.look_only_at(RunTime(from_s * 1_000_000_000), RunTime(4_000_000_000));
        assert_eq!(peak(&timeline), expected);
    }
    assert_eq!(report(Program::new(1, 0).sketch()).ranks[0].resources.peak_memory_bytes, None);
}
