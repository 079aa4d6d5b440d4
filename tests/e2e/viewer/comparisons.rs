//! The pages that are about several runs.

use rankscope_trace::Timeline;
use rankscope_trace::sketch::{barrier, running};

use crate::support::Need::{Program, Tool};
use crate::support::{Lab, require};

#[test]
fn compare_writes_a_page_and_overwrites_nothing_else() {
    require!(Tool("browser"), Program("node"));
    let lab = Lab::without_jobs();
    for (name, late) in [("before.db", 10), ("after.db", 30)] {
        let strokes = |work| [running(&["<b>relax</b>", "main"], 0, work), barrier(work, late + 1)];
        Timeline::sketch().rank(0, strokes(10)).rank(1, strokes(late)).build_at(&lab.path(name)).unwrap();
    }
    let printed = lab.ok("rankscope compare before.db after.db");
    assert_eq!(lab.ok("touch page.html && rankscope compare before.db after.db -o page.html"), printed);
    lab.browse("comparison.js", &["page.html"]);
    lab.write("report.html", "precious");
    for taken in ["before.db", "report.html"] {
        assert_eq!(
            lab.sh(&format!("rankscope compare before.db after.db -o {taken}")).status.code(),
            Some(2)
        );
    }
    assert_eq!(lab.read("report.html"), "precious");
}

#[test]
fn a_run_that_failed_early_is_not_headed_as_faster() {
    let lab = Lab::local();
    lab.ok("rankscope run -o whole -- sleep 0.5; ! rankscope run -o cut -- false");
    let text = lab.ok("rankscope compare whole/timeline.db cut/timeline.db -o page.html");
    assert!(
        text.lines().nth(2).unwrap().starts_with("  The run `cut/timeline.db` did not complete (failed)"),
        "{text}"
    );
    let page = lab.read("page.html");
    assert!(page.contains(r#""headline">The run <code>cut"#) && page.contains("cut/report.html"));
}

#[test]
fn the_trend_page_shows_failed_points_and_builds_and_blames_no_commit_that_stayed() {
    require!(Tool("browser"), Program("node"), Program("git"), Program("mpirun"));
    let lab = Lab::local();
    let (long, sweep) = ("a_long_name_".repeat(9), "rankscope sweep troubled.yaml -o history --local");
    lab.write(
        "troubled.yaml",
        &format!(
            "name: troubled\ncommand: sh -c 'sleep 0.1; cat {{{{ file }}}}'\nlauncher: mpirun\nranks: 1\nsweep:\n  build: test ! -e broken\n  \
             repeats: 2\n  warmup: 0\n  retries: 0\n  threshold: 50%\n  matrix: {{file: [{long}, other]}}\n  figures: {{rate: {{pattern: 'rate (\\d+)', better: higher}}}}\n"
        ),
    );
    let commit = "git -c user.name=t -c user.email=t@localhost commit -q --allow-empty -m night && git rev-parse --short=7 HEAD";
    let first = lab.ok(&format!("git init -q . && {commit}"));
    lab.ok(&format!("echo rate 1000 | tee {long} >other; {sweep}"));
    assert_eq!(lab.sh(&format!("echo rate 10 >{long}; rm other; {sweep}")).status.code(), Some(3));
    let second = lab.ok(commit);
    assert_eq!(lab.sh(&format!("touch broken; {sweep}")).status.code(), Some(1));
    lab.browse("troubled_trends.js", &[first.trim(), second.trim()]);
    assert!(
        lab.ok("rankscope history history").contains(&format!("at {}, `sweep.build` failed", second.trim()))
    );
}
