//! However a job ends, or fails to, it has a profile. `tests/programs/endings.c` is the job.

use std::os::unix::process::ExitStatusExt;

use serde_json::{Value, json};

use crate::support::Need::Cluster;
use crate::support::{Lab, Run, Started, eventually, require};

const SRUN: &str = "srun --mpi=pmix --kill-on-bad-exit -N4 ./endings";

fn lab() -> Lab {
    let lab = Lab::on_cluster();
    lab.compile("tests/programs/endings.c");
    lab
}

/// No call that had returned is lost.
#[track_caller]
fn assert_kept(run: &Run, outcome: &str) {
    run.assert_whole(4);
    assert_eq!(run.report["job"]["outcome"], outcome);
    if outcome == "killed" {
        assert_eq!(json!([run.report["ending"], run.report["stopped"]["step"]]), json!([null, 0]));
    }
    let returned = "SELECT count(*) FROM events WHERE name = 'MPI_Allreduce' AND bytes = 4 AND NOT unfinished GROUP BY rank";
    assert_eq!(run.rows(returned), ["100"; 4]);
}

fn last_calls(report: &Value) -> Vec<&str> {
    report["ranks"].as_array().unwrap().iter().map(|rank| rank["last_call"].as_str().unwrap_or("-")).collect()
}

/// Waits until `status` shows a hang, and returns that report.
fn await_hang(lab: &Lab) -> Value {
    lab.await_file("ready.3");
    eventually("a hang", || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        let report: Value = serde_json::from_str(&lab.ok("rankscope status run --json")).unwrap();
        (report["findings"][0]["kind"] == "hang").then_some(report)
    })
}

fn without_numbers(text: &Value) -> String {
    let words = text.as_str().unwrap().split(' ');
    words
        .map(|word| {
            if word.contains('.') && word.parse::<f64>().is_ok() && !word.ends_with('.') { "N" } else { word }
        })
        .collect::<Vec<_>>()
        .join(" ")
}

fn start(lab: &Lab, how: &str) -> Started {
    lab.start(&format!("exec rankscope run -o run -- {SRUN} {how}"))
}

#[test]
fn a_rank_that_ends_badly_leaves_the_same_output_and_code_as_unprofiled() {
    require!(Cluster);
    let lab = lab();
    let cases =
        [("abort", "failed"), ("segfault", "failed"), ("sigkill", "failed"), ("no-finalize", "completed")];
    for (how, outcome) in cases {
        let plain = lab.sh(&format!("{SRUN} {how}"));
        let profiled = lab.sh(&format!("salloc -Q -N4 rankscope run -o {how} -- {SRUN} {how}"));
        assert_eq!((profiled.status.code(), &profiled.stdout), (plain.status.code(), &plain.stdout), "{how}");
        let run = lab.run(how);
        assert_kept(&run, outcome);
        assert_eq!(run.report["job"]["exit_code"], json!(plain.status.code()));
        if how != "no-finalize" {
            assert_eq!(run.report["ending"]["rank"], 3, "{}", run.report["ending"]);
            let last = if how == "abort" { "MPI_Abort" } else { "-" };
            assert_eq!(last_calls(&run.report), ["MPI_Allreduce", "MPI_Allreduce", "MPI_Allreduce", last]);
            assert!(
                run.report["findings"].as_array().unwrap().iter().all(|finding| finding["kind"] != "hang")
            );
        }
    }
    assert_eq!(lab.sh("rankscope run -o fail -- srun --mpi=pmix -N4 ./endings fail").status.code(), Some(5));
    assert_kept(&lab.run("fail"), "failed");
    // Slurm may take seconds to clean up after srun's own allocation, and only then says how that ended.
    let cleaning = "echo >>asked; (($(wc -l <asked) > 6)) || exec echo COMPLETING";
    lab.write("site/squeue", &format!("#!/bin/bash\n{cleaning}\nPATH=${{PATH#*:}} exec squeue \"$@\"\n"));
    let said = lab.sh(&format!("PATH=$PWD/site:$PATH rankscope run -o own -- {SRUN} segfault")).stderr;
    assert_eq!(String::from_utf8_lossy(&said).matches("waiting for Slurm to say how job").count(), 1);
    assert_kept(&lab.run("own"), "failed");
}

#[test]
fn a_deadlock_shows_while_it_lasts_and_after_scancel() {
    require!(Cluster);
    let lab = lab();
    lab.write("job.sbatch", &format!("#!/bin/bash\n#SBATCH -N4\n{SRUN} deadlock\necho carrying on\n"));
    let job = lab.ok("rankscope submit job.sbatch -o run").replace("Submitted batch job ", "");
    let live = await_hang(&lab);
    assert_eq!((&live["job"]["outcome"], &live["findings"][0]["ranks"]), (&json!("running"), &json!([3])));
    assert_eq!(
        without_numbers(&live["findings"][0]["text"]),
        "Ranks 0-2 have been in MPI_Allreduce for N s, waiting for rank 3; rank 3 has been in MPI_Recv for N s, \
         waiting for rank 0, which never sent. This is a deadlock: ranks 0 → 3 → 0 each wait for the next."
    );
    assert!(lab.ok("rankscope status run").contains("This job has been deadlocked by rank 3 for"));
    assert!(!lab.path("run/timeline.db").exists(), "status changes nothing");

    lab.ok(&format!("scancel {job}"));
    lab.await_jobs();
    let run = lab.run("run");
    assert_kept(&run, "killed");
    assert_eq!(last_calls(&run.report), ["MPI_Allreduce", "MPI_Allreduce", "MPI_Allreduce", "MPI_Recv"]);
    assert_eq!(
        (&run.report["findings"][0]["kind"], &run.report["findings"][0]["ranks"]),
        (&json!("hang"), &json!([3]))
    );
    assert!(!lab.has_spools("run", "n4"));
}

#[test]
fn the_time_limit_leaves_a_report_that_names_who_never_came() {
    require!(Cluster);
    let lab = lab();
    lab.write("job.yaml", &format!("command: {SRUN} absent naps\nslurm: {{nodes: 4, time: 5}}\n"));
    let job = lab.start("rankscope run job.yaml -o run");
    await_hang(&lab);
    // Brings the limit forward, which Slurm notices within half a minute.
    lab.ok(&format!("scontrol update job={} EndTime=now+1", lab.await_file("run/logs/slurm-job-id")));
    let output = job.wait();
    assert!(String::from_utf8(output.stderr).unwrap().contains("DUE TO TIME LIMIT"));
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(128 + libc::SIGTERM), &b"halfway\n"[..]));
    let run = lab.run("run");
    assert_kept(&run, "killed");
    assert_eq!(run.report["findings"][0]["ranks"], json!([3]));
    assert!(
        without_numbers(&run.report["findings"][0]["text"])
            .contains("rank 3 had been outside MPI for N s, after MPI_Barrier")
    );
}

#[test]
fn report_finishes_the_work_of_a_job_that_was_killed_outright() {
    require!(Cluster);
    let lab = lab();
    lab.write("job.sbatch", &format!("#!/bin/bash\n#SBATCH -N4\n{SRUN} ring\n"));
    let job = lab.ok("rankscope submit job.sbatch -o run").replace("Submitted batch job ", "");
    await_hang(&lab);
    let supervisor: Value = serde_json::from_str(&lab.read("run/run.json")).unwrap();
    lab.on_node(
        supervisor["supervisor"][0].as_str().unwrap(),
        &format!("kill -KILL {}", supervisor["supervisor"][1]),
    );
    lab.sh(&format!("scancel {job}"));
    lab.await_jobs();
    assert!(!lab.path("run/timeline.db").exists());
    let run = lab.run("run");
    assert_eq!(run.outcome(), json!(["job", "killed", null]));
    assert_eq!(run.report["findings"][0]["ranks"], json!([0, 1, 2, 3]));
    assert!(
        run.report["findings"][0]["text"].as_str().unwrap().contains("ranks 0 → 1 → 2 → 3 → 0 each wait")
    );
    assert!(lab.path("run/report.json").exists());
}

#[test]
fn ctrl_c_stops_srun_as_it_would_have() {
    require!(Cluster);
    let lab = lab();
    let interrupt = |job: Started| {
        lab.await_file("ready.3");
        eventually("the output", || job.stdout().contains("halfway").then_some(()));
        // The first only makes srun ask for a second, so a signal that came twice would show.
        job.signal_group(libc::SIGINT);
        eventually("srun's answer", || job.stderr().contains("one more within 1 sec").then_some(()));
        std::thread::sleep(std::time::Duration::from_millis(300));
        assert!(!job.stderr().contains("sending Ctrl-C"));
        eventually("srun to give in", || {
            job.signal_group(libc::SIGINT);
            std::thread::sleep(std::time::Duration::from_millis(300));
            job.stderr().contains("sending Ctrl-C").then_some(())
        });
        let output = job.wait();
        lab.ok("rm ready.*");
        (output.status.code(), output.status.signal(), output.stdout)
    };
    // With --kill-on-bad-exit, Slurm's SIGTERM for the first rank's death races Ctrl-C to the last rank.
    let srun = "srun --mpi=pmix -N4 ./endings absent";
    let plain = interrupt(lab.start(&format!("exec {srun}")));
    assert_eq!(plain.0, Some(128 + libc::SIGINT));
    assert_eq!(interrupt(lab.start(&format!("exec rankscope run -o run -- {srun}"))), plain);
    assert_kept(&lab.run("run"), "killed");
}

#[test]
fn ctrl_c_cancels_a_job_that_run_has_queued() {
    require!(Cluster);
    let lab = lab();
    lab.write("job.yaml", &format!("command: {SRUN} polling\nslurm: {{nodes: 4}}\n"));
    let job = lab.start("exec rankscope run job.yaml -o run");
    let text = without_numbers(&await_hang(&lab)["findings"][0]["text"]);
    assert!(
        text.contains(
            "rank 3 has been in MPI_Test on an MPI_Irecv for N s, waiting for rank 1, which never sent"
        ),
        "{text}"
    );
    job.signal_group(libc::SIGINT);
    assert!(String::from_utf8(job.wait().stderr).unwrap().contains("This job ended after being deadlocked"));
    assert_kept(&lab.run("run"), "killed");
}

#[test]
fn a_cancelled_script_does_not_go_on_to_its_next_line() {
    require!(Cluster);
    let lab = lab();
    // The rank takes a moment to stop, as Slurm's own signals to the step and the script also race.
    lab.write("rank", "#!/bin/bash\ntrap 'sleep 0.04; exit 1' TERM\necho up >started\nsleep 100 & wait\n");
    lab.write("job.sbatch", "#!/bin/bash\nsrun ./rank\ntouch went-on\n");
    let job = lab.ok("rankscope submit job.sbatch -o run").replace("Submitted batch job ", "");
    lab.await_file("started");
    lab.ok(&format!("scancel {job}"));
    lab.await_jobs();
    assert!(!lab.path("went-on").exists());
    let run = lab.run("run");
    assert_eq!(run.outcome(), json!(["job", "killed", 143]));
    assert_eq!(run.report["job"]["slurm_job"], job.trim());
}

#[test]
fn scancel_of_sruns_own_allocation_is_a_kill() {
    require!(Cluster);
    let lab = lab();
    let job = start(&lab, "absent");
    await_hang(&lab);
    let manifest: Value = serde_json::from_str(&lab.read("run/run.json")).unwrap();
    lab.ok(&format!("scancel {}", manifest["slurm_job_id"]));
    assert_eq!(job.wait().status.code(), Some(128 + libc::SIGTERM));
    assert_kept(&lab.run("run"), "killed");
}

#[test]
fn a_signal_for_rankscope_alone_is_passed_on() {
    require!(Cluster);
    let lab = lab();
    let job = start(&lab, "absent");
    lab.await_file("ready.3");
    job.signal(libc::SIGTERM);
    assert!(!job.wait().status.success());
    assert_eq!(lab.run("run").report["job"]["outcome"], "killed");
}

#[test]
fn a_hang_timeout_warns_and_cancels_only_if_asked() {
    require!(Cluster);
    let lab = lab();
    lab.write(
        "warn.yaml",
        &format!("command: {SRUN} deadlock\nslurm: {{nodes: 4}}\nprofile: {{hang_timeout: 3s}}\n"),
    );
    let job = lab.start("exec rankscope run warn.yaml -o run");
    eventually("the warning", || {
        job.stderr().contains("the job seems to hang. Ranks 0-2 have been in MPI_Allreduce").then_some(())
    });
    std::thread::sleep(std::time::Duration::from_secs(3));
    assert_eq!(
        (lab.run("run").report["job"]["outcome"].as_str(), job.stderr().matches("seems to hang").count()),
        (Some("running"), 1)
    );
    job.signal(libc::SIGINT);
    job.wait();

    lab.write("job.sbatch", &format!("#!/bin/sh\n#SBATCH -N4\n{SRUN} deadlock\n"));
    assert!(
        !lab.sh("rankscope submit job.sbatch --wait -o cancelled --hang-timeout 3s --cancel-on-hang")
            .status
            .success()
    );
    let run = lab.run("cancelled");
    assert_eq!(run.warnings(), "the job was cancelled after profile.hang_timeout");
    assert_eq!(
        (&run.report["job"]["outcome"], &run.report["findings"][0]["kind"]),
        (&json!("killed"), &json!("hang"))
    );
}

/// Submits an array of two whose first task waits for `go`, and lets `end` end the second, which runs `last`.
/// That one has the array's own id, by which Slurm's commands mean all of its tasks.
fn assert_the_last_task_ends_alone(last: &str, options: &str, end: impl Fn(&Lab, &str)) {
    let lab = lab();
    let first = "echo up >first; until [[ -e go ]]; do sleep 0.05; done; exit";
    lab.write(
        "job.sbatch",
        &format!(
            "#!/bin/bash\n#SBATCH --array=1-2 -N4 --mem=100\n((SLURM_ARRAY_TASK_ID == 2)) || {{ {first}; }}
until [[ -e first ]]; do sleep 0.05; done; echo $SLURM_JOB_ID >id\n{last}\n"
        ),
    );
    let array = lab.ok(&format!("rankscope submit job.sbatch -o run {options}"));
    let id = lab.await_file("id");
    assert_eq!(array.trim(), format!("Submitted batch job {id}"));
    end(&lab, &format!("{id}_2"));
    lab.await_file("run/task-2/report.json");
    lab.write("go", "");
    lab.await_jobs();
    let outcome = |task| lab.run(&format!("run/task-{task}")).report["job"]["outcome"].clone();
    assert_eq!([outcome(1), outcome(2)], ["completed", "killed"]);
}

#[test]
fn a_cancelled_task_of_an_array_is_killed_even_if_it_exits_happily() {
    require!(Cluster);
    let last = "trap 'exit 0' TERM; echo up >trapped; sleep 100 & wait";
    assert_the_last_task_ends_alone(last, "", |lab, task| {
        lab.await_file("trapped");
        lab.ok(&format!("scancel {task}"));
    });
}

#[test]
fn a_hang_in_an_array_cancels_that_task_alone() {
    require!(Cluster);
    assert_the_last_task_ends_alone(
        &format!("{SRUN} deadlock"),
        "--hang-timeout 3s --cancel-on-hang",
        |_, _| (),
    );
}
