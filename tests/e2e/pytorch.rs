//! Faults in real PyTorch jobs on CPUs that have no annotations, and the calls to gloo that show them.

use serde_json::{Value, json};

use crate::support::Need::Tool;
use crate::support::{Lab, Run, require};

pub const WITH_PYTORCH: &str = r#"export PATH=$PATH:$REPOSITORY/target/tools/pytorch/bin OMP_NUM_THREADS=1;"#;
const TOUR: &str =
    r#""$REPOSITORY/target/tools/pytorch/bin/python" "$REPOSITORY/tests/programs/gloo_tour.py""#;

fn report(options: &str, ranks: u32, example: &str) -> Value {
    profile(&Lab::local(), options, ranks, example).report
}

fn profile<'a>(lab: &'a Lab, options: &str, ranks: u32, example: &str) -> Run<'a> {
    lab.sh(&format!(
        "{WITH_PYTORCH} rankscope run -o run {options} -- torchrun --standalone --nproc-per-node {ranks} \"$REPOSITORY\"/examples/{example}"
    ));
    lab.run("run")
}

fn grid(kind: &str) -> Value {
    let lab = Lab::local();
    let job = format!(r#"python "$REPOSITORY/tests/programs/gloo_grid.py" {kind} "$PWD/store""#);
    lab.ok(&format!(
        r#"OMP_NUM_THREADS=1 rankscope run -o run -- "$REPOSITORY"/target/tools/pytorch/bin/{job}"#
    ));
    lab.run("run").report
}

#[track_caller]
fn assert_first(report: &Value, expected: Value) {
    let first = &report["findings"][0];
    assert!(
        expected.as_object().unwrap().iter().all(|(key, value)| first[key] == *value),
        "{:#}",
        report["findings"]
    );
}

macro_rules! faults {
    ($($name:ident: $arguments:literal => $expected:tt)*) => {$(
        #[test]
        fn $name() {
            require!(Tool("pytorch"));
            assert_first(&report("", 2, concat!("slow_rank.py ", $arguments)), json!($expected));
        }
    )*};
}

/// The worker loads while the rank trains, so its 160 ms a batch are a fault only where a step takes less. One takes about 40.
#[test]
fn a_slow_dataset_is_found_in_the_worker_and_read_on_the_timeline() {
    require!(Tool("pytorch"));
    let lab = Lab::local();
    let run = profile(&lab, "", 2, "slow_rank.py --steps 20 loader");
    assert_first(&run.report, json!({"ranks": [1], "cause": "data_loader", "where": "Texts.__getitem__"}));
    crate::viewer::read_culprit(&lab, &run);
}

faults! {
    a_dataset_that_is_slow_on_all_ranks_blames_none: "loader --rank -1 --steps 20" => {"kind": "data_loading", "ranks": [], "where": "Texts.__getitem__"}
    garbage_collection_is_named: "garbage --steps 40" => {"ranks": [1], "cause": "garbage_collection", "where": "tidy_up"}
    a_checkpoint_is_named: "checkpoint --rank 0 --steps 40" => {"ranks": [0], "cause": "checkpoint", "where": "write_checkpoint"}
    a_slow_function_has_no_other_cause: "function --steps 40" => {"ranks": [1], "cause": null, "where": "count_words"}
    longer_sequences_lengthen_both_passes: "length --steps 40" => {"ranks": [1], "cause": "larger_batch"}
    the_gil_is_laid_on_the_thread_that_holds_it: "gil --steps 40" => {"ranks": [1], "cause": "gil", "where": "count_words"}
    compiling_again_and_again_is_named: "compile --steps 40" => {"ranks": [1], "cause": "compilation"}
}

#[test]
fn a_skipped_collective_is_cancelled_with_the_rank_and_its_line() {
    require!(Tool("pytorch"));
    let report = report("--hang-timeout 2s --cancel-on-hang", 2, "slow_rank.py hang");
    assert_first(&report, json!({"kind": "hang", "ranks": [1], "path": ["<module slow_rank.py>", "main"]}));
    let source = include_str!("../../examples/slow_rank.py");
    let line = 1 + source.lines().position(|line| line.contains("time.sleep(600)")).unwrap();
    assert!(
        report["findings"][0]["text"].as_str().unwrap().ends_with(&format!("in main (slow_rank.py:{line})."))
    );
}

#[test]
fn a_long_stage_is_told_from_a_slow_rank() {
    require!(Tool("pytorch"));
    let [long, slow] =
        ["stage", "rank"].map(|fault| report("", 4, &format!("pipeline.py --steps 12 {fault}")));
    assert_first(&long, json!({"kind": "imbalance", "ranks": [2, 3], "stage": 1}));
    assert_first(&slow, json!({"kind": "straggler", "ranks": [3], "stage": 1}));
    assert_eq!(slow["parallelism"], json!({"stages": 2, "data": 2, "tensor": 1}));
    assert_eq!(slow["ranks"][2]["parallel"], json!({"stage": 1, "data": 0, "tensor": 0}));
    // Twelve all-reduces bound eleven steps. The first has none before it, and may count as start-up.
    assert!((11..=12).contains(&slow["iterations"]["each"].as_array().unwrap().len()));
}

#[test]
fn the_group_that_meets_in_each_layer_is_tensor_parallel_and_a_halo_exchange_is_no_pipeline() {
    require!(Tool("pytorch"));
    let report = grid("tensor");
    assert_eq!(report["parallelism"], json!({"stages": 1, "data": 2, "tensor": 2}));
    assert_eq!(report["ranks"][2]["parallel"], json!({"stage": 0, "data": 0, "tensor": 1}));
}

#[test]
fn sharded_parameters_a_ring_and_a_rank_that_feeds_another_have_no_layout() {
    require!(Tool("pytorch"));
    for (kind, ranks) in [("sharded", 4), ("ring", 2), ("feed", 2)] {
        let report = grid(kind);
        assert_eq!(
            json!([report["job"]["outcome"], report["trust"]["ranks_captured"], report["parallelism"]]),
            json!(["completed", ranks, null]),
            "{kind}"
        );
    }
}

#[test]
fn a_child_that_makes_a_group_of_its_own_is_a_worker_and_a_few_barriers_clear_nobody() {
    require!(Tool("pytorch"));
    let lab = Lab::local();
    lab.ok(&format!("{WITH_PYTORCH} rankscope run -o run -- {TOUR} aside \"$PWD/store\""));
    let run = lab.run("run");
    run.assert_whole(3);
    assert!(
        run.report["verdict"]["text"].as_str().unwrap().contains("another library"),
        "{}",
        run.report["verdict"]
    );
}

#[test]
fn a_wait_that_had_nothing_left_to_wait_for_does_not_shift_the_steps() {
    require!(Tool("pytorch"));
    let lab = Lab::local();
    lab.ok(&format!("{WITH_PYTORCH} rankscope run -o run -- {TOUR} race \"$PWD/store\""));
    let report = lab.run("run").report;
    assert_first(&report, json!({"ranks": [2]}));
    // Sharing 16 delays of 78 ms among three saves 0.83 s.
    assert!(report["findings"][0]["saving_ns"].as_i64() > Some(740_000_000), "{}", report["findings"][0]);
}

#[test]
fn each_call_to_gloo_is_recorded_once_and_matched_and_a_wait_is_seen_however_it_is_made() {
    require!(Tool("pytorch"));
    let lab = Lab::local();
    // With this, PyTorch's functions are bound at their first call.
    let said = lab.ok(&format!(
        "{WITH_PYTORCH} TORCH_USE_RTLD_GLOBAL=1 rankscope run -o run -- {TOUR} tour \"$PWD/store\" | sort"
    ));
    assert_eq!(said, "0 True\n1 True\n2 True\n");
    let run = lab.run("run");
    run.assert_whole(3);
    assert_eq!(run.rows("SELECT collectives, messages, unmatched FROM steps"), ["8 1 0"]);
    let posts = "SELECT substr(name, 6), bytes FROM events WHERE rank = 2 AND name NOT IN ('gloo:wait', 'gloo:done', 'gloo:init') \
                 AND bytes IS NOT NULL ORDER BY start_ns";
    let sizes = ["all_reduce", "broadcast", "all_gather", "reduce", "all_to_all", "all_reduce"]
        .map(|name| format!("{name} 24"));
    assert_eq!(run.rows(posts), [&sizes[..], &["send 400".into(), "all_reduce 24".into()]].concat());
    assert_eq!(run.rows("SELECT sender, receiver, tag FROM messages"), ["2 1 5"]);

    let source = include_str!("../programs/gloo_tour.py");
    let line = |comment: &str| 1 + source.lines().position(|line| line.ends_with(comment)).unwrap();
    let long = "SELECT rank, substr(site, instr(site, '.py:') + 4) FROM events \
                WHERE name = 'gloo:wait' AND end_ns - start_ns > 200000000 ORDER BY 1, start_ns";
    let (future, anybody) = (line("# through a future"), line("# from anybody"));
    assert_eq!(run.rows(long), [format!("0 {future}"), format!("1 {future}"), format!("1 {anybody}")]);
}

#[test]
fn ranks_that_end_at_gloos_own_timeout_hung_on_the_one_that_never_came() {
    require!(Tool("pytorch"));
    let lab = Lab::local();
    assert!(
        !lab.sh(&format!("{WITH_PYTORCH} rankscope run -o run -- {TOUR} skip \"$PWD/store\""))
            .status
            .success()
    );
    assert_first(&lab.run("run").report, json!({"kind": "hang", "ranks": [1]}));
}
