//! Jobs that outgrow their size budget, and are judged as they run.

use serde_json::{Value, json};

use crate::support::Need::{Cluster, Tool};
use crate::support::{Lab, Run, eventually, require};

/// How many events have this name, whether they were kept or not.
fn count(run: &Run, name: &str) -> i64 {
    let totals = run.report["after_size_budget"].as_array().unwrap();
    let gone: i64 = totals.iter().filter(|it| it["name"] == name).filter_map(|it| it["count"].as_i64()).sum();
    gone + run.number(&format!("SELECT coalesce(sum(count), 0) FROM events WHERE name = '{name}'"))
}

fn first_finding(report: &Value) -> Value {
    json!([report["findings"][0]["ranks"], report["findings"][0]["where"]])
}

/// Some events are gone, those at both ends are there, and those after the gaps have the right partners.
#[track_caller]
fn assert_thinned(run: &Run, ranks: u64) {
    let kept: Vec<[i64; 2]> = serde_json::from_value(run.report["windows"]["kept"].clone()).unwrap();
    let end_ns = run.number("SELECT max(end_ns) FROM ranks");
    assert!(kept.len() > 1 && kept[0][0] == 0 && kept[kept.len() - 1][1] == end_ns, "{kept:?} {end_ns}");
    let trust = &run.report["trust"];
    let figures = ["ranks_captured", "events_lost", "causality_violations"].map(|key| trust[key].as_u64());
    assert_eq!(figures, [ranks, 0, 0].map(Some));
    assert_eq!(run.report["windows"]["skipped_ns"], 0);
    // A step takes under a second, and each has a new tag, so only its own calls can be partners.
    let last = "SELECT count(*) FROM messages WHERE recv_ns > (SELECT max(start_ns) FROM events WHERE name = 'MPI_Irecv')";
    assert_eq!(run.number(&format!("SELECT ({last}) >= 100")), 1);
    assert_eq!(run.number("SELECT count(*) FROM messages WHERE recv_ns - send_ns > 1e9"), 0);
}

#[test]
fn a_fault_at_the_end_is_named_and_every_call_is_counted() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    lab.compile("tests/programs/passing.c");
    // The budget is spent about halfway, and has room for twice the slices at the ends and at the fault.
    let job = "command: ./passing 16 2 11 99 150\nslurm: {nodes: 2}\nranks: 3\nlauncher_args: [--mpi=pmix]\nprofile: {size_budget: 2400K}";
    lab.write("job.yaml", job);
    let output = lab.ok("rankscope run job.yaml -o run");
    let steps: i64 = output.lines().find_map(|line| line.strip_prefix("steps ")).unwrap().parse().unwrap();
    let run = lab.run("run");
    assert_thinned(&run, 3);
    assert_eq!(["MPI_Allreduce", "MPI_Sendrecv_replace"].map(|it| count(&run, it)), [3 * steps, 450 * steps]);
    assert_eq!(lab.ok("ls run/journals; ls run | grep windows; true"), "");
    let findings = run.report["findings"].as_array().unwrap();
    assert!(
        findings.iter().any(|it| it["ranks"] == json!([2]) && it["where"] == "extra_work"),
        "{findings:?}"
    );

    // What the windows came to is a part of the run, wherever its timeline is.
    lab.ok("mv run/timeline.db alone.db; rm run/report.json; rankscope merge run");
    assert_eq!(lab.run("run").report, run.report);
    assert_eq!(lab.run("alone.db").report["findings"], run.report["findings"]);
}

#[test]
fn nccl_and_graphs_keep_their_partners_and_each_launch_has_its_own_windows() {
    require!(Tool("nvidia"));
    let lab = Lab::local().with_gpus();
    let step = |late| {
        let work = format!(
            "repeat 300 {{ kernel small 5us }}; on {late} {{ kernel layer 40ms }} else {{ kernel layer 2ms }}"
        );
        format!("{work}; wait stream=1 for=0; allreduce 1MiB 1ms stream=1; wait stream=0 for=1")
    };
    lab.write("first", &format!("nccl_init; repeat 100 {{ range step {{ {}; sync }} }}", step(0)));
    // A graph's kernels take so little room that all of them could be kept, and nothing would then be summed.
    let bulky = "repeat 300 { kernel small 5us }; launch step; sync";
    lab.write("second", &format!("nccl_init; capture step {{ {} }}; repeat 100 {{ {bulky} }}", step(1)));
    lab.write("both", "mpirun -n 2 gpu-script first && mpirun -n 2 gpu-script second");
    lab.ok("rankscope run -o run --size-budget 800K -- bash both");
    let run = lab.run("run");
    for step in 0..2 {
        let report = run.step(step);
        assert_eq!(first_finding(&report), json!([[step], "layer"]));
        assert_eq!(json!([report["trust"]["events_lost"], report["windows"]["skipped_ns"]]), json!([0, 0]));
        // In each step the other rank waits 38 ms, half of which evening out would save.
        let saving_ns = report["findings"][0]["saving_ns"].as_f64().unwrap();
        assert!((0.8..1.1).contains(&(saving_ns / 1.9e9)), "{saving_ns}");
    }
    let bytes: u64 = lab.ok("du -sb run | cut -f1").trim().parse().unwrap();
    assert!(bytes <= 800 << 10, "{bytes}");
    // The last to come takes 1 ms, and would take a step more or less with the wrong partner.
    let right =
        "SELECT count(*) > 0, sum(last_leave_ns - last_enter_ns NOT BETWEEN 0 AND 20e6) FROM collectives";
    assert_eq!(
        run.rows(&format!("{right} WHERE first_enter_ns > (SELECT max(end_ns) - 1e9 FROM ranks)")),
        ["1 0"]
    );
    let gone =
        "SELECT sum(value ->> 'count') FROM ranks, json_each(late_totals) WHERE value ->> 'name' = 'small'";
    assert_eq!(
        run.number(gone) + run.number("SELECT count(*) FROM events WHERE name = 'small'"),
        6 * 100 * 300
    );
}

#[test]
fn a_job_that_is_killed_with_all_that_watches_it_keeps_its_verdict() {
    let lab = Lab::local();
    lab.compile("tests/programs/passing.c");
    let job = lab.start("rankscope run -o run --size-budget 600K -- mpirun -n 2 ./passing 100 1 0 99 400");
    let named = json!([[1], "extra_work"]);
    eventually("a verdict on slices that are gone", || {
        let status: Value =
            serde_json::from_slice(&lab.sh("sleep 0.5; rankscope status run --json").stdout).ok()?;
        (first_finding(&status) == named && lab.path("run/windows/thinned").exists()).then_some(())
    });
    assert_eq!(first_finding(&lab.run("run").report), named);

    let tree = r#"tree() { echo "$1"; for child in $(pgrep -P "$1"); do tree "$child"; done; }"#;
    lab.ok(&format!("{tree}; kill -KILL $(tree {})", job.id()));
    job.wait();
    lab.ok("rankscope merge run");
    let run = lab.run("run");
    assert_eq!(first_finding(&run.report), named);
    assert!(run.report["windows"]["count"].as_u64() > Some(1));
}

#[test]
fn journals_that_a_killed_follower_has_not_read_are_kept_and_the_report_says_so() {
    let lab = Lab::local();
    lab.compile("tests/programs/passing.c");
    let job = lab.start("rankscope run -o run --size-budget 400K -- mpirun -n 2 ./passing 100 1 0 99 400");
    eventually("slices in place of the journals", || lab.path("run/windows/thinned").exists().then_some(()));
    lab.ok(r#"kill -KILL "$(pgrep -f "[f]ollow $PWD/run ")""#);
    eventually("the agent to notice", || lab.path("run/windows/stopped").exists().then_some(()));
    lab.ok("touch stop");
    assert!(job.wait().status.success());
    for again in ["true", "rankscope merge run"] {
        lab.ok(again);
        assert!(lab.run("run").warnings().contains("the last data of 1 node is left out"));
        assert_ne!(lab.ok("find run/journals -size +0 -name '*.journal'"), "");
    }
}

/// `tests/fixtures/thinned_make.sh` says what the run is.
#[test]
fn a_stored_run_that_was_thinned_keeps_what_its_windows_came_to() {
    let lab = Lab::without_jobs();
    lab.ok(r#"cp -r "$REPOSITORY/tests/fixtures/thinned-1" run"#);
    let printed = |name: &str| -> f64 {
        let line = lab.read("run/printed").lines().find_map(|line| line.strip_prefix(name)).map(String::from);
        line.unwrap().trim().parse().unwrap()
    };
    for again in ["true", "rm run/timeline.db; rankscope merge run"] {
        lab.ok(again);
        let run = lab.run("run");
        assert_thinned(&run, 2);
        assert_eq!(first_finding(&run.report), json!([[1], "extra_work"]));
        assert_eq!(count(&run, "MPI_Allreduce") as f64, 2.0 * printed("steps"));
        let saving_s = run.report["findings"][0]["saving_ns"].as_f64().unwrap() / 1e9;
        assert!((saving_s / (printed("added") / 2.0) - 1.0).abs() < 0.15, "{saving_s}");
    }
}
