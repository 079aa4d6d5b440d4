//! Each rank's memory, and a rise toward its limit.

use rankscope_analysis::FindingKind::MemoryGrowth;
use rankscope_analysis::{Evidence, Report, analyse};
use rankscope_trace::State::{Kernel, Running};
use rankscope_trace::{RankReading, RunTime, Timeline};

use crate::program::Program;
use crate::{blamed, given, report};

const MB: u64 = 1_000_000;
const LIMIT: u64 = 2000 * MB;

/// Six seconds, in which both ranks are under one limit and have so many megabytes at each millisecond.
fn using(limit: u64, megabytes: impl Fn(usize, u64) -> u64) -> Timeline {
    let mut program = Program::new(2, 0);
    for _ in 0..60 {
        for rank in 0..2 {
            program.spend(rank, Running, &["solve app.c:3", "main"], 95);
            program.spend(rank, Kernel, &["remember app.c:9", "main"], 5);
        }
        program.allreduce(1);
    }
    let reading = |rank: usize, ms: u64| RankReading {
        time: ms as i64,
        memory_bytes: Some(MB * megabytes(rank, ms)),
        private_bytes: Some(MB * megabytes(rank, ms)),
        peak_memory_bytes: (0..=ms).step_by(10).map(|ms| MB * megabytes(rank, ms)).max(),
        memory_limit_bytes: Some(limit),
        memory_left_bytes: Some(limit - MB * (megabytes(0, ms) + megabytes(1, ms))),
        ..Default::default()
    };
    let sketch = program.sketch_as(&[0, 1], |sketch, rank| {
        sketch.reading((0..=6000).step_by(100).map(|ms| reading(rank, ms)))
    });
    sketch.build().unwrap()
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
