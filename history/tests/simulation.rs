//! The rates of false alarms and of detection, in seeded simulations of whole histories.
//!
//! `cargo test -p rankscope-history --test simulation -- --nocapture` prints them.

use std::f64::consts::TAU;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rankscope_history::statistics::{Judgement, Series, Verdict, judge};
use rankscope_history::{Better, Criteria};

#[derive(Clone, Copy)]
struct World {
    points: usize,
    earlier_nights: u32,
    repeats: usize,
    /// Multiplies 2% between repeats and 1% between nights.
    noise: f64,
    /// Whether all points share each night's luck.
    shared_nights: bool,
    /// A further factor on the noise of each point.
    unevenness: fn(usize) -> f64,
}

const USUAL: World = World {
    points: 20,
    earlier_nights: 10,
    repeats: 5,
    noise: 1.0,
    shared_nights: false,
    unevenness: |_| 1.0,
};

fn normal(random: &mut SmallRng) -> f64 {
    (-2.0 * (1.0 - random.random::<f64>()).ln()).sqrt() * (TAU * random.random::<f64>()).cos()
}

impl World {
    /// A history in which point 0 takes `factor(night)` times its usual time, and 2% of all runs 30% more.
    fn history(&self, random: &mut SmallRng, factor: impl Fn(u32) -> f64) -> Vec<Series> {
        let shared: Vec<f64> = (0..=self.earlier_nights).map(|_| normal(random)).collect();
        let series = |point: usize| {
            let noise = self.noise * (self.unevenness)(point);
            let night = |night: u32| {
                let luck = if self.shared_nights { shared[night as usize] } else { normal(random) };
                let usual = (1 + point) as f64 * if point == 0 { factor(night) } else { 1.0 };
                let run = |_| {
                    let outlier = if random.random_bool(0.02) { 1.3 } else { 1.0 };
                    usual * outlier * (noise * (0.01 * luck + 0.02 * normal(random))).exp()
                };
                (night, (0..self.repeats).map(run).collect())
            };
            let nights = (0..=self.earlier_nights).map(night).collect();
            Series { measure: 0, better: Better::Lower, nights, baseline_from: 0 }
        };
        (0..self.points).map(series).collect()
    }

    fn rate(
        &self,
        what: &str,
        trials: u32,
        factor: impl Fn(u32) -> f64,
        is_hit: impl Fn(&[Judgement]) -> bool,
    ) -> f64 {
        let mut random = SmallRng::seed_from_u64(8);
        let hits = (0..trials).filter(|_| is_hit(&verdicts(&self.history(&mut random, &factor)))).count();
        let rate = hits as f64 / f64::from(trials);
        println!("{what}: {:.2}% of {trials}", rate * 100.0);
        rate
    }

    fn false_alarms(&self, what: &str, trials: u32) -> f64 {
        self.rate(what, trials, |_| 1.0, |all| all.iter().any(|it| it.verdict == Verdict::Regressed))
    }

    fn caught(&self, what: &str, slowdown: f64) -> f64 {
        let factor = |night| if night == self.earlier_nights { 1.0 + slowdown } else { 1.0 };
        self.rate(what, 1000, factor, |all| all[0].verdict == Verdict::Regressed)
    }
}

fn verdicts(history: &[Series]) -> Vec<Judgement> {
    judge(history, Criteria::default().threshold)
}

#[test]
fn healthy_nights_seldom_raise_an_alarm() {
    assert!(USUAL.false_alarms("false alarms", 10_000) < 0.01);
}

#[test]
fn nor_do_they_at_four_times_the_noise() {
    assert!(World { noise: 4.0, ..USUAL }.false_alarms("false alarms at 4x the noise", 10_000) < 0.01);
}

#[test]
fn nor_in_worlds_that_the_method_was_not_made_for() {
    let worlds = [
        ("one point", World { points: 1, ..USUAL }, 4000),
        ("a single earlier night", World { earlier_nights: 1, ..USUAL }, 2000),
        ("two earlier nights", World { earlier_nights: 2, ..USUAL }, 2000),
        (
            "two earlier nights of one noisy point",
            World { earlier_nights: 2, points: 1, noise: 4.0, ..USUAL },
            4000,
        ),
        ("five earlier nights", World { earlier_nights: 5, ..USUAL }, 2000),
        ("sixty earlier nights", World { earlier_nights: 60, points: 4, ..USUAL }, 1000),
        ("three repeats", World { repeats: 3, ..USUAL }, 2000),
        ("nights that all points share", World { shared_nights: true, ..USUAL }, 2000),
        (
            "noise from 0.5x to 5x",
            World { unevenness: |point| 0.5 * 1.13f64.powi(point as i32), ..USUAL },
            2000,
        ),
    ];
    let rates =
        worlds.map(|(what, world, trials)| world.false_alarms(&format!("false alarms, {what}"), trials));
    assert!(rates.iter().all(|&rate| rate < 0.015), "{rates:?}");
}

#[test]
fn a_slowdown_is_caught_on_its_first_night() {
    let rates = [
        USUAL.caught("10% caught", 0.1),
        World { shared_nights: true, ..USUAL }.caught("10% caught, nights that all points share", 0.1),
        World { noise: 1.0 / 7.0, ..USUAL }.caught("3% caught at a seventh of the noise", 0.03),
        World { earlier_nights: 1, ..USUAL }.caught("50% caught against one night", 0.5),
        World { earlier_nights: 1, points: 1, ..USUAL }
            .caught("50% caught against one night, one point", 0.5),
    ];
    assert!(rates.iter().all(|&rate| rate >= 0.95), "{rates:?}");
}

#[test]
fn an_odd_run_on_the_second_night_does_not_hide_a_job_that_takes_sixteen_times_as_long_on_the_third() {
    let series = |nights: [[f64; 2]; 3]| Series {
        measure: 0,
        better: Better::Lower,
        nights: (1..).zip(nights.map(Vec::from)).collect(),
        baseline_from: 0,
    };
    // Milliseconds of a real sweep, but for the odd runs.
    for (steady_odd, slowed_odd) in [(209.67, 205.29), (400.0, 205.29), (201.7, 400.0), (400.0, 400.0)] {
        let steady = series([[202.09, 201.98], [201.68, steady_odd], [202.65, 202.67]]);
        let slowed = series([[201.75, 203.74], [202.49, slowed_odd], [3400.2, 3402.2]]);
        let found = verdicts(&[steady, slowed]).swap_remove(1);
        assert_eq!(found.verdict, Verdict::Regressed, "{steady_odd} {slowed_odd}: {found:?}");
    }
}

#[test]
fn the_interval_holds_the_true_change() {
    let holds = |all: &[Judgement]| {
        all[0].effect.is_some_and(|it| it.low < 0.2 && 0.2 < it.high && it.high - it.low < 0.2)
    };
    assert!(
        USUAL.rate("intervals that hold 20%", 300, |night| if night == 10 { 1.2 } else { 1.0 }, holds) > 0.98
    );
}

#[test]
fn creep_of_half_a_percent_a_night_is_caught() {
    let world = World { earlier_nights: 30, ..USUAL };
    let creep = |night: u32| 1.005f64.powi(night.saturating_sub(10) as i32);
    assert!(
        world.rate("creep caught in 20 nights", 200, creep, |all| all[0].verdict == Verdict::Regressed)
            > 0.95
    );
}

#[test]
fn a_lasting_regression_stays_one_and_keeps_its_first_night() {
    for (began, earlier_nights) in [(10, 11), (10, 60), (1, 2), (1, 20)] {
        let world = World { earlier_nights, points: 5, ..USUAL };
        let is_found =
            |all: &[Judgement]| all[0].verdict == Verdict::Regressed && all[0].change_points[0] == began;
        let what = format!("50% from night {began}, found on night {earlier_nights}");
        assert!(world.rate(&what, 100, |night| if night >= began { 1.5 } else { 1.0 }, is_found) > 0.95);
    }
}

/// The verdict on point 0, whose nights are at these levels.
fn story(levels: &[f64], change: impl FnOnce(&mut Series)) -> Judgement {
    let world = World { earlier_nights: levels.len() as u32 - 1, ..USUAL };
    let mut history = world.history(&mut SmallRng::seed_from_u64(1), |night| levels[night as usize]);
    change(&mut history[0]);
    verdicts(&history).swap_remove(0)
}

#[test]
fn the_baseline_moves_only_by_acceptance_or_a_lasting_improvement() {
    let verdict = |later: &[f64]| story(&[&[1.0; 6], later].concat(), |_| ()).verdict;
    assert_eq!(story(&[1.0], |_| ()).verdict, Verdict::Baseline);
    assert_eq!(verdict(&[1.3, 1.3, 1.0]), Verdict::Unchanged);
    assert_eq!(verdict(&[1.3, 1.3, 1.3, 1.15]), Verdict::Regressed);
    assert_eq!(verdict(&[0.7]), Verdict::Improved);
    assert_eq!(verdict(&[0.7, 1.0]), Verdict::Unchanged);
    assert_eq!(verdict(&[0.7, 0.7, 0.7, 0.7]), Verdict::Unchanged);
    assert_eq!(verdict(&[0.7, 0.7, 0.7, 0.85]), Verdict::Regressed);

    let twice = [1.0, 1.0, 1.0, 1.0, 1.0, 1.3, 1.3, 1.3, 1.6, 1.6];
    assert_eq!(story(&twice, |_| ()).change_points, [5, 8]);
    assert_eq!(story(&twice, |series| series.baseline_from = 5).change_points, [8]);
    assert_eq!(story(&twice, |series| series.baseline_from = 8).verdict, Verdict::Unchanged);
}

#[test]
fn a_regression_begins_after_the_last_one_that_was_undone() {
    let quiet = |levels: &[f64]| {
        let world = World { earlier_nights: levels.len() as u32 - 1, noise: 0.1, ..USUAL };
        let history = world.history(&mut SmallRng::seed_from_u64(1), |night| levels[night as usize]);
        verdicts(&history).swap_remove(0).change_points
    };
    for back in [0.99, 1.0, 1.01, 1.04] {
        let levels = [&[1.0; 5][..], &[1.3; 3], &[back; 4], &[1.3]].concat();
        assert_eq!(quiet(&levels), [12], "{back}");
    }
    // A step that is too small for an alarm is named only if it is a fair part of the whole.
    assert_eq!(quiet(&[&[1.0; 6][..], &[1.015; 4], &[1.3]].concat()), [10]);
    assert_eq!(quiet(&[&[1.0; 6][..], &[1.015; 4], &[1.03]].concat()), [6, 10]);
    assert_eq!(quiet(&[&[1.0; 6][..], &[1.3; 2], &[1.2; 2], &[1.3]].concat()), [6, 8, 10]);

    let world = World { earlier_nights: 18, ..USUAL };
    let dated = |slow: f64, began: u32| {
        let factor = |night| if night < 10 || night == 14 { 1.0 } else { slow };
        let what = format!("x{slow} from night 10, undone for night 14, dated to night {began}");
        world.rate(&what, 200, factor, |all| all[0].change_points.first() == Some(&began))
    };
    assert!(dated(1.3, 15) > 0.95);
    // So small a change may pass for noise, but is seldom laid at the wrong door.
    assert!(dated(1.1, 10) < 0.1);
}

#[test]
fn a_disturbed_night_that_nothing_recorded_hides_no_regression() {
    for (earlier_nights, disturbed, points) in [(2, 1, 1), (3, 2, 1), (3, 2, 20), (4, 2, 1), (10, 9, 20)] {
        let world = World { earlier_nights, points, ..USUAL };
        let factor = |night| match night {
            _ if night == disturbed => 2.0,
            _ if night == earlier_nights => 1.5,
            _ => 1.0,
        };
        let is_found = |all: &[Judgement]| {
            all[0].verdict == Verdict::Regressed && all[0].change_points == [earlier_nights]
        };
        let what =
            format!("50% on night {earlier_nights} of {points} points, after 100% on night {disturbed}");
        assert!(world.rate(&what, 200, factor, is_found) > 0.95);
    }
}

#[test]
fn a_rate_regresses_downward() {
    let rate = story(&[1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.8], |series| series.better = Better::Higher);
    assert_eq!(rate.verdict, Verdict::Regressed);
    assert!((rate.effect.unwrap().change + 0.2).abs() < 0.04);
}

#[test]
fn three_slow_runs_of_five_are_a_doubt_and_not_an_alarm() {
    let split = story(&[1.0; 8], |series| series.nights[7].1 = vec![1.3, 1.0, 1.31, 0.99, 1.29]);
    assert_eq!(split.verdict, Verdict::Inconclusive);
}

#[test]
fn a_number_that_never_varies_is_judged_by_the_threshold() {
    let last = |value: f64| {
        let nights = (0..8).map(|night| (night, vec![if night == 7 { value } else { 100.0 }; 3])).collect();
        verdicts(&[Series { measure: 0, better: Better::Lower, nights, baseline_from: 0 }])[0].verdict
    };
    assert_eq!([100.0, 101.0, 103.0].map(last), [Verdict::Unchanged, Verdict::Unchanged, Verdict::Regressed]);
}
