//! The report as a reader sees it.

use rankscope_analysis::analyse;
use rankscope_report::render;
use rankscope_trace::Timeline;
use rankscope_trace::sketch::{Sketch, barrier, kernel};

fn text(sketch: Sketch) -> String {
    render(&analyse(&sketch.build().unwrap(), None).unwrap())
}

#[test]
fn the_verdict_comes_first_and_the_trust_line_last() {
    let text = text(Timeline::sketch().rank(0, [barrier(250, 1000)]).rank(1, [barrier(750, 1000)]));
    let lines: Vec<&str> = text.lines().map(str::trim).collect();
    assert_eq!(
        lines[2],
        "25% of this job is spent waiting. Evening out rank 1 would save about 250 ms (25%)."
    );
    assert!(lines.contains(&"Where the time goes   useful 50% · waiting 25% · transfer 25%"), "{text}");
    assert!(
        lines.contains(&"0     n0    ██████░░░░░░░░░░░░░░░░░░  25%  250 ms  750 ms  500 ms    0 ns"),
        "{text}"
    );
    assert!(lines.contains(
        &"Parallel efficiency 50% = load balance 67% x communication 75% (serialisation 100% x transfer 75%)"
    ));
    assert_eq!(lines.last(), Some(&"2 of 2 ranks · no events lost · one clock"));
}

#[test]
fn a_run_too_short_for_a_finding_does_not_clear_the_rank_that_is_late() {
    // Each step has both ranks' work, and ends with a barrier that takes 1 ms more.
    let verdict = |steps: &[[i64; 2]]| {
        let rank = |sketch: Sketch, rank: u32| {
            let barriers = steps.iter().scan(0, |now, work| {
                let entry = *now + work[rank as usize];
                *now += work[0].max(work[1]) + 1;
                Some(barrier(entry, *now))
            });
            sketch.rank(rank, barriers)
        };
        text((0..2).fold(Timeline::sketch(), rank)).lines().nth(2).unwrap().trim().to_owned()
    };
    let unproven = "Rank 1 causes 75% of the waiting, but 20.0 ms is too short to tell that from chance.";
    assert!(verdict(&[[3, 9], [9, 7]]).starts_with(unproven));

    assert!(verdict(&[[5, 9], [9, 5]]).starts_with("Cannot tell whether a rank holds the others up. 20% of"));
    let slight = [[193, 199], [199, 197]];
    let long_with_a_hiccup = Vec::from_iter((0..60).map(|step| [20, if step == 17 { 80 } else { 20 }]));
    for steps in [&slight[..], &long_with_a_hiccup] {
        assert!(verdict(steps).starts_with("No rank holds the others up"), "{}", verdict(steps));
    }
}

#[test]
fn a_thousand_unlike_ranks_with_gpus_fit_on_one_screen() {
    let rank = |run: Sketch, rank: u32| {
        let work = i64::from(rank * 7919 % 1000);
        run.rank(rank, [kernel(&"long_name".repeat(3), 1, 0, work), barrier(work, 1000)]).on_node(
            &format!("n{}", rank / 8),
            0,
            0,
        )
    };
    let text = text((0..1000).fold(Timeline::sketch(), rank));
    assert!(text.lines().count() <= 45 && text.lines().all(|line| line.chars().count() <= 100), "{text}");
}

#[test]
fn a_name_cannot_reach_the_terminal_as_an_escape() {
    let run = Timeline::sketch()
        .rank(0, [barrier(10, 900)])
        .rank(1, [kernel("\x1b[2Jevil\n", 1, 0, 900), barrier(900, 900)]);
    let text =
        text(run.on_node("\x1b]0;x\x07", 0, 0).change(|process| process.warnings.push("\r\u{9b}".into())));
    assert!(
        text.contains("\\u{1b}[2Jevil\\n") && !text.contains(|c: char| c.is_control() && c != '\n'),
        "{text}"
    );
}

#[test]
fn no_rank_is_cleared_where_waiting_was_not_measured() {
    let rank = |run: Sketch, rank: u32| {
        let wait = kernel("nvshmemi_signal_wait_until_on_stream_kernel", 1, 600, 1000);
        run.rank(rank, [kernel("gemm", 1, 0, 600), wait])
    };
    let text = text((0..2).fold(Timeline::sketch(), rank)).split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        text.contains("Cannot tell whether a rank holds the others up.") && !text.contains("No rank"),
        "{text}"
    );
    assert!(
        text.contains("40% of the ranks' time lies in communication whose waiting was not measured."),
        "{text}"
    );
}

#[test]
fn no_rank_is_cleared_in_a_job_that_failed_outside_its_ranks() {
    let even = Timeline::sketch().rank(0, [barrier(990, 1000)]).rank(1, [barrier(990, 1000)]);
    let mut timeline = even.build().unwrap();
    let clears = |timeline: &Timeline| render(&analyse(timeline, None).unwrap()).contains("No rank holds");
    assert!(clears(&timeline));
    timeline.job.outcome = rankscope_trace::timeline::Outcome::Failed;
    assert!(!clears(&timeline));
}
