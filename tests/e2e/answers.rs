//! Real MPI jobs whose loss has one known cause. `tests/programs/causes.c` plants each.

use serde_json::{Value, json};

use crate::support::Need::{Program, Tool};
use crate::support::{Lab, repository, require};

const FOUR: &str = "mpirun --oversubscribe -n 4 ./causes";
/// What the late rank adds to a job of 20 rounds.
const DELAY_MS: f64 = 20.0 * 30.0;

fn lab() -> Lab {
    let lab = Lab::local();
    lab.compile("tests/programs/causes.c");
    lab
}

/// An entry's share of the time after start-up.
fn share(report: &Value, kind: &str) -> f64 {
    let of = |kind| report["account"].as_array().unwrap().iter().find(|entry| entry["kind"] == kind).unwrap();
    of(kind)["share"].as_f64().unwrap() / (1.0 - of("startup")["share"].as_f64().unwrap())
}

#[track_caller]
fn assert_late(case: &str, finding: &Value, rank: u32, delay_ms: f64) {
    assert_eq!(finding["ranks"], json!([rank]), "{case}: {finding}");
    let saving_ms = finding["saving_if_removed_ns"].as_f64().unwrap() / 1e6;
    assert!((0.7..1.3).contains(&(saving_ms / delay_ms)), "{case}: {finding}");
}

#[track_caller]
fn assert_blames_nobody(report: &Value) {
    let blames = |it: &Value| it["kind"] != "pipeline" && it["kind"] != "jitter" && it["ranks"] != json!([]);
    assert!(!report["findings"].as_array().unwrap().iter().any(blames), "{}", report["findings"]);
}

#[test]
fn a_late_rank_is_named_whichever_call_the_others_wait_in() {
    require!(Program("mpirun"));
    let lab = lab();
    let rooted = [("bcast", 2), ("gather", 0), ("gather", 2), ("reduce", 0), ("reduce", 2), ("scatter", 2)];
    for (case, late) in rooted.into_iter().chain(["fence", "lock", "file", "inter"].map(|case| (case, 2))) {
        let report = lab.profile(&format!("{FOUR} {case} {late}")).report;
        assert_late(case, &report["findings"][0], late, DELAY_MS);
        assert!(report["verdict"]["kind"] == "loss" && share(&report, "waiting") > 0.4, "{case}: {report}");
    }
}

#[test]
fn small_sends_that_find_the_queue_full_wait_for_the_receiver() {
    require!(Program("mpirun"));
    let report = lab().profile("mpirun --oversubscribe -n 2 ./causes queue").report;
    assert_late("queue", &report["findings"][0], 1, 1000.0);
}

#[test]
fn an_even_wavefront_is_a_pipeline_and_nobodys_fault() {
    require!(Program("mpirun"));
    let report = lab().profile(&format!("{FOUR} wavefront")).report;
    assert_eq!(report["findings"][0]["kind"], "pipeline");
    assert_blames_nobody(&report);
    assert!((0.35..0.6).contains(&share(&report, "by_design")), "{}", report["account"]);
}

#[test]
fn threads_that_nothing_waits_for_cost_nothing() {
    require!(Program("mpirun"));
    let report = lab().profile("mpirun -n 2 --bind-to core ./causes helpers 1").report;
    assert_late("helpers", &report["findings"][0], 1, DELAY_MS);
}

#[test]
fn a_thread_that_is_parked_in_a_receive_is_not_waiting() {
    require!(Program("mpirun"));
    let report = lab().profile(&format!("{FOUR} listener")).report;
    assert_blames_nobody(&report);
    assert!(share(&report, "useful") > 0.8, "{}", report["account"]);
}

#[test]
fn the_line_that_makes_a_rank_late_is_named_and_not_the_hottest() {
    require!(Program("mpirun"));
    let source = std::fs::read_to_string(repository().join("tests/programs/causes.c")).unwrap();
    let line = source.lines().position(|line| line.contains("the late line")).unwrap() + 1;
    let (lab, place) = (lab(), format!("causes.c:{line}"));
    let first = &lab.profile("mpirun -n 2 ./causes line 1").report["findings"][0];
    assert_eq!(first["ranks"], json!([1]), "{first}");
    assert!(
        first["where"].as_str().unwrap().contains("force")
            && first["text"].as_str().unwrap().contains(&place),
        "{first}"
    );
    assert!(lab.ok("rankscope report run0").contains(&place));
}

#[test]
fn a_straggler_in_the_first_steps_is_not_warm_up() {
    require!(Program("mpirun"), Tool("nvidia"));
    let lab = Lab::local();
    let headers = r#"-I"$REPOSITORY/target/tools/nvidia/include/nvtx3""#;
    lab.ok(&format!(
        r#"mpicc -g -O1 -pthread -DRANGES {headers} -o causes "$REPOSITORY/tests/programs/causes.c" -ldl"#
    ));
    assert_late("early", &lab.profile(&format!("{FOUR} early 2")).report["findings"][0], 2, 25.0 * 30.0);
}

#[test]
fn every_step_is_judged_and_not_only_the_longest() {
    require!(Program("mpirun"));
    let lab = lab();
    lab.compile("tests/programs/steady.c");
    let steps = format!("{FOUR} barrier 1; mpirun -n 2 ./steady 150 0 10000; {FOUR} barrier 1");
    let report = lab.profile(&format!("sh -c '{steps}'")).report;
    assert_eq!((&report["step"], &report["verdict"]["kind"]), (&json!(1), &json!("loss")));
    let findings = report["findings"].as_array().unwrap();
    for step in [0, 2] {
        assert_late("steps", findings.iter().find(|it| it["step"] == step).unwrap(), 1, DELAY_MS);
    }
    assert!(report["verdict"]["text"].as_str().unwrap().contains("steps 0,2"), "{}", report["verdict"]);
    if crate::support::is_met(Tool("browser")) {
        let page = lab.browse("summary_words.js", &["run0/report.html"]);
        assert!(
            page.contains("rankscope view --step 2") && page.contains("Waiting for another rank"),
            "{page}"
        );
    }
}

#[test]
fn a_job_that_stood_still_is_told_so_and_no_rank_is_blamed() {
    require!(Program("mpirun"));
    let lab = Lab::local();
    lab.compile("tests/programs/steady.c");
    let job = lab.start("rankscope run -o run -- mpirun --oversubscribe -n 4 ./steady 100 0 10000");
    let ranks =
        Vec::from_iter((0..4).map(|rank| lab.await_file(&format!("pid.{rank}")).trim().to_owned())).join(" ");
    lab.ok(&format!("sleep 0.3; kill -STOP {ranks}; sleep 1.5; kill -CONT {ranks}"));
    assert!(job.wait().status.success());
    let report = lab.run("run").report;
    assert_blames_nobody(&report);
    assert!((1.3e9..2e9).contains(&report["steps"][0]["paused_ns"].as_f64().unwrap()), "{}", report["steps"]);
    assert!(report["verdict"]["text"].as_str().unwrap().contains("stood still"), "{}", report["verdict"]);
}
