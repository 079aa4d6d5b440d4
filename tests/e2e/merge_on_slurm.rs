//! `merge --slurm` gives what the local merge gives, whatever befalls its tasks.

use crate::support::Need::Cluster;
use crate::support::{Lab, require};

/// Leaves the journals of six ranks on four nodes in `spread`, and the local merge of a copy in `local`.
fn lab_with_a_run() -> Lab {
    lab_with_settings("")
}

/// Every merge has these variables.
fn lab_with_settings(settings: &str) -> Lab {
    let lab = Lab::on_cluster();
    lab.compile("examples/imbalance.c");
    lab.ok("srun --mpi=pmix -N4 -n6 rankscope exec -o spread ./imbalance 4 60 10 8 && cp -r spread local");
    lab.write("settings", settings);
    lab.ok("env $(<settings) rankscope merge local >local.txt");
    assert_eq!(lab.run("local").report["findings"][0]["ranks"], serde_json::json!([4]));
    lab
}

/// Merges on three nodes. Each task runs `prolog` first, after it has noted its node in `tasks`. Returns
/// rankscope's own messages.
fn merge_with(lab: &Lab, prolog: &str) -> Vec<String> {
    let note = "echo \"$SLURM_STEP_ID $SLURM_PROCID\" >>tasks";
    lab.write(
        "prolog",
        &format!("#!/bin/bash\ncd '{}' || exit\n{note}\n{prolog}\nexit 0\n", lab.path("").display()),
    );
    let srun = lab.ok("command -v srun");
    lab.write(
        "bin/srun",
        &format!("#!/bin/bash\nexec {} --task-prolog=\"$PWD/prolog\" \"$@\"\n", srun.trim()),
    );
    lab.ok("env $(<settings) salloc -N3 rankscope merge --slurm spread >spread.txt 2>messages");
    assert_eq!(lab.read("spread/report.json"), lab.read("local/report.json"));
    assert_eq!(lab.read("spread.txt"), lab.read("local.txt"));
    let files = |run: &str| lab.ok(&format!("cd {run} && find . -type f | sort"));
    assert_eq!(files("spread"), files("local"));
    assert!(!files("spread").contains(".journal"));
    lab.read("messages")
        .lines()
        .filter_map(|line| line.strip_prefix("rankscope: "))
        .map(String::from)
        .collect()
}

#[test]
fn a_task_that_is_killed_is_tried_again_and_the_report_is_the_local_one() {
    require!(Cluster);
    let lab = lab_with_a_run();
    let kill = "((SLURM_PROCID == 1 && SLURM_STEP_ID % 2 == 0)) && kill -KILL \"$SLURM_TASK_PID\"";
    let again = "1 task did not finish; trying again";
    assert_eq!(
        merge_with(&lab, kill),
        ["merging", "sharing 4 hosts among 3 tasks", again, "sharing 6 ranks among 3 tasks", again]
    );
    assert_eq!(lab.read("tasks").lines().count(), 4 * 3);
}

#[test]
fn the_tasks_match_and_judge_the_segments_of_a_large_run() {
    require!(Cluster);
    // Each rank has 34 events.
    let lab = lab_with_settings("RANKSCOPE_SEGMENT_EVENTS=50");
    let kill = "((SLURM_PROCID == 1 && SLURM_STEP_ID == 2)) && kill -KILL \"$SLURM_TASK_PID\"";
    let sharing = ["4 hosts", "6 ranks", "4 segments"].map(|items| format!("sharing {items} among 3 tasks"));
    assert_eq!(
        merge_with(&lab, kill)[1..],
        [&sharing[..], &["1 task did not finish; trying again".into()]].concat()
    );
    let messages = |run| lab.ok(&format!("rankscope sql {run} 'select * from messages order by send_ns'"));
    let (spread, local) = (messages("spread"), messages("local"));
    assert_eq!((spread.lines().count(), &spread), (1 + 6 * 8, &local));
}

#[test]
fn work_that_no_task_survives_is_done_by_the_merge_itself() {
    require!(Cluster);
    let lab = lab_with_a_run();
    let messages = merge_with(&lab, "kill -KILL \"$SLURM_TASK_PID\"");
    let given_up = messages.iter().filter(|it| *it == "3 tasks failed 3 times, so that work is done here");
    assert_eq!(given_up.count(), 2, "{messages:?}");
}

#[test]
fn journals_that_a_task_cannot_read_are_converted_by_the_merge_itself() {
    require!(Cluster);
    let lab = lab_with_a_run();
    let hidden = "mv spread/journals hidden; srun \"$@\"; mv hidden spread/journals";
    let srun = lab.ok("command -v srun");
    lab.write("bin/srun", &format!("#!/bin/bash\n{}\n", hidden.replace("srun", srun.trim())));
    lab.ok("salloc -N3 rankscope merge --slurm spread");
    assert_eq!(lab.read("spread/report.json"), lab.read("local/report.json"));
}

#[test]
fn outside_an_allocation_it_says_how_to_get_one() {
    let lab = Lab::local();
    let output = lab.sh(r#"cp -r "$REPOSITORY/tests/fixtures/run-1" run && rankscope merge --slurm run"#);
    assert_eq!(output.status.code(), Some(2));
    assert!(
        String::from_utf8_lossy(&output.stderr)
            .contains("`salloc -N4 --exclusive rankscope merge --slurm run`")
    );
}

#[test]
fn a_merge_with_many_threads_does_not_run_out_of_file_descriptors() {
    let lab = Lab::without_jobs();
    crate::viewer::halo::Halo::new(160, 0).write(&lab.path("run")).unwrap();
    lab.ok("ulimit -n 128; RAYON_NUM_THREADS=40 rankscope merge run");
    lab.run("run").assert_whole(160);
}
