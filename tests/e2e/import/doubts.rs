//! Where a trace is too faulty to judge, the verdict says so, and a fault that contradicts nothing makes up no finding.

use serde_json::json;

use super::made_up::{ALL_REDUCE, BEGIN_US, STEPS, Trace, training, write};
use super::{assert_refused, import, items};
use crate::support::Lab;

const UNCERTAIN: &str = "Who waits for whom is uncertain";

/// The report on one line.
fn said(lab: &Lab, traces: &[Trace]) -> String {
    let text = lab.ok(&format!("rankscope import -o said {} && rm -r said", write(lab, traces)));
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn lose_collective(trace: &mut Trace, step: usize) {
    let lost = trace.nth(ALL_REDUCE, step).clone();
    trace.events.retain(|event| *event != lost);
}

#[test]
fn a_job_that_is_mostly_left_out_is_not_cleared() {
    let (lab, mut traces) = (Lab::without_jobs(), training());
    assert!(!said(&lab, &traces).contains("leave out"));
    for step in 0..STEPS as usize {
        let kernel = traces[0].nth(ALL_REDUCE, step);
        (kernel["ts"], kernel["dur"]) = (0.into(), 0.into());
    }
    let said = said(&lab, &traces);
    assert!(
        said.contains("of the job, in which events were lost") && !said.contains("No rank holds"),
        "{said}"
    );
}

#[test]
fn a_missing_collective_casts_doubt_on_the_pairing() {
    let lab = Lab::without_jobs();
    assert!(!said(&lab, &training()).contains(UNCERTAIN));
    for (step, warning) in [(0, "with 3 operations left over"), (5, "should leave together")] {
        let mut traces = training();
        lose_collective(&mut traces[1], step);
        let said = said(&lab, &traces);
        assert!(said.contains(UNCERTAIN) && said.contains(warning), "step {step}: {said}");
    }
}

#[test]
fn a_clock_that_is_off_within_its_bound_casts_doubt_too() {
    let (lab, mut traces) = (Lab::without_jobs(), training());
    // Rank 2 then comes 10 ms before the end of each collective, which hides an error of that much.
    for step in 0..STEPS as usize {
        for (name, key, by_us) in [("gemm", "dur", -10_000), ("relu", "ts", -10_000)]
            .into_iter()
            .chain([(ALL_REDUCE, "ts", -10_000), (ALL_REDUCE, "dur", 10_000)])
        {
            let time = &mut traces[2].nth(name, step)[key];
            *time = (time.as_i64().unwrap() + by_us).into();
        }
    }
    assert!(!said(&lab, &traces).contains(UNCERTAIN));
    traces[1].skew(8000, 0);
    assert!(said(&lab, &traces).contains(UNCERTAIN));
}

#[test]
fn real_ranks_leave_their_collectives_together() {
    let lab = Lab::without_jobs();
    let (run, _) = import(&lab, "\"$REPOSITORY/tests/fixtures/kineto/ddp-h100\"");
    assert!(!run.warnings().contains("leave together"), "{}", run.warnings());
}

#[test]
fn a_few_events_long_after_the_other_traces_make_no_straggler() {
    let lab = Lab::without_jobs();
    for (name, place, key) in
        [("aten::mm", 7, "ts"), ("ProfilerStep", 7, "ts"), ("cudaStreamSync", 19, "dur")]
    {
        let mut traces = training();
        let time = &mut traces[1].nth(name, place)[key];
        *time = (time.as_i64().unwrap() + 5_000_000).into();
        let (run, _) = import(&lab, write(&lab, &traces));
        assert!(run.warnings().contains("rank 1: a few events go on for"), "{name}: {}", run.warnings());
        let finding = &run.report["findings"][0];
        assert_eq!(items(&finding["ranks"]), [2], "{name}");
        assert!(run.report["window_ns"].as_i64().unwrap() <= 640_000_000, "{name}");
    }
}

#[test]
fn a_rank_that_works_on_after_the_others_is_measured_to_its_end() {
    let (lab, mut traces) = (Lab::without_jobs(), training());
    for at in (0..100).map(|kernel| BEGIN_US + 640_000 + kernel * 10_000) {
        traces[1].kernel("evaluate", at, at + 10, 9900, json!({}));
    }
    let (run, _) = import(&lab, write(&lab, &traces));
    assert_eq!(run.warnings(), "");
    assert!(run.report["window_ns"].as_i64().unwrap() > 1_600_000_000);
}

#[test]
fn files_that_only_touch_are_not_one_job() {
    let lab = Lab::without_jobs();
    for (name, begin) in [("a", BEGIN_US), ("b", BEGIN_US + 49_000)] {
        let mut trace = Trace::default();
        (0..50)
            .map(|step| begin + step * 1000)
            .for_each(|at| trace.kernel("gemm", at, at + 10, 900, json!({})));
        trace.write(&lab, &format!("touch/{name}.json"));
    }
    assert_refused(&lab, "touch", &["a.json and", "b.json overlap for only 0.00091"]);
}
