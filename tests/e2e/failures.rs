//! The report names the first rank to fail. `tests/programs/failing.c` is the job, and rank 1 the culprit.

use serde_json::{Value, json};

use crate::support::Need::{Cluster, MemoryCgroup, Tool};
use crate::support::{Cgroup, Lab, Mpi, Turn, is_met, require};

fn compiled(lab: Lab) -> Lab {
    lab.compile("tests/programs/failing.c");
    lab
}

/// The reports of jobs that mostly sleep, and so run at the same time. Each is the end of a command line.
fn reports<const N: usize>(lab: &Lab, jobs: [&str; N]) -> [Value; N] {
    let start = |index: usize| lab.start(&format!("rankscope run -o run{index} {}", jobs[index]));
    std::array::from_fn::<_, N, _>(start).into_iter().for_each(|job| drop(job.wait()));
    std::array::from_fn(|index| serde_json::from_str(&lab.read(&format!("run{index}/report.json"))).unwrap())
}

/// The rank, the signal, the exit code and whether it was for memory.
fn ending(report: &Value) -> Value {
    eprintln!("{:#}", report["ending"]);
    ["rank", "signal", "exit_code", "out_of_memory"].map(|key| report["ending"][key].clone()).into()
}

#[test]
fn each_way_to_fail_is_named_under_open_mpi() {
    let lab = compiled(Lab::local());
    lab.ok("mpifort -g -o fortran \"$REPOSITORY/tests/programs/failing.f90\"");
    lab.write("wrapper", "#!/bin/sh\n\"$@\"\necho done\n");
    let [segv, abort, exit, mpi_abort, fortran] = reports(
        &lab,
        [
            "-- mpirun -n 2 ./failing segv",
            "-- mpirun -n 2 ./wrapper ./failing abort",
            "-- mpirun -n 2 ./failing exit",
            "-- mpirun -n 2 ./failing mpi-abort",
            "-- mpirun -n 2 ./fortran",
        ],
    );
    assert_eq!(ending(&segv), json!([1, "SIGSEGV", null, false]));
    assert_eq!(ending(&abort), json!([1, "SIGABRT", null, false]));
    assert_eq!(ending(&exit), json!([1, null, 3, false]));
    assert_eq!(ending(&mpi_abort), json!([1, null, 6, false]));
    assert_eq!(ending(&fortran), json!([1, null, 7, false]));
    let place = |report: &Value| json!(["call", "in_call", "site"].map(|key| &report["ending"][key]));
    assert_eq!(place(&segv), json!(["MPI_Barrier", false, "failing.c:45"]));
    assert_eq!(place(&mpi_abort), json!(["MPI_Abort", true, "failing.c:21"]));
    assert!(segv["ending"]["stack"].to_string().contains("main (failing.c:"), "{}", segv["ending"]);
}

#[test]
fn a_killed_step_comes_first_though_its_script_exits_with_zero_and_another_step_is_longer() {
    require!(Cluster);
    let (lab, _turn) = (compiled(Lab::on_cluster()), Turn::at_the_kill_counter());
    let steps =
        "srun --mpi=pmix --kill-on-bad-exit ./failing kill\nsrun --mpi=pmix ./failing well\necho finished";
    lab.write("job.sbatch", &format!("#!/bin/bash\n#SBATCH --nodes=2 --nodelist=n1,n2\n{steps}\n"));
    lab.ok("rankscope submit job.sbatch -o run --wait");
    let report = lab.run("run").step(1);
    assert_eq!(ending(&report), json!([1, "SIGKILL", null, false]));
    assert_eq!(json!([report["ending"]["step"], report["job"]["exit_code"]]), json!([0, 0]));
    let text = lab.ok("rankscope report run --step 1");
    let lines: Vec<&str> = text.lines().map(str::trim).collect();
    assert!(lines[0].ends_with("ended badly (exit code 0)"), "{text}");
    assert!(lines[2].starts_with("Rank 1 of step 0 on n2 was killed by SIGKILL"), "{text}");
    assert!(!text.contains("No rank holds") && !text.contains("of this job"), "{text}");
    assert!(lab.ok("rankscope report run --step 0").contains("At the end:"));
    if is_met(Tool("browser")) {
        let first = lab.browse("first_words.js", &["run/report.html"]);
        assert_eq!(first.trim(), lab.run("run").report["ending"]["text"]);
    }
}

#[test]
fn a_monitor_that_the_script_stops_is_no_failure() {
    require!(Cluster);
    let lab = compiled(Lab::on_cluster());
    let steps = "srun --overlap -n1 -N1 sh -c 'touch began; exec sleep 100' & monitor=$!
        until [ -e began ]; do sleep 0.05; done; srun --overlap --mpi=pmix ./failing well; kill $monitor; wait";
    lab.write("job.sbatch", &format!("#!/bin/bash\n#SBATCH --nodes=2 --ntasks=2\n{steps}\n"));
    lab.ok("rankscope submit job.sbatch -o run --wait");
    let report = lab.run("run").report;
    assert_eq!(json!([report["ending"], report["stopped"], report["step"]]), json!([null, null, 1]));
}

#[test]
fn mpich_kills_the_others_at_once_and_they_are_not_the_first() {
    require!(Tool("mpich"));
    let lab = compiled(Lab::local().with(Mpi::Mpich));
    let jobs = [
        "-- mpirun -n 2 ./failing segv",
        "-- mpirun -n 2 ./failing return",
        "--no-agent -- mpirun -n 2 ./failing exit",
    ];
    let [segv, deserted, unwatched] = reports(&lab, jobs);
    assert_eq!(ending(&segv), json!([1, "SIGSEGV", null, false]));
    assert_eq!(ending(&deserted), json!([1, null, 0, false]));
    assert_eq!(ending(&unwatched), json!([1, null, 3, false]));
}

#[test]
fn a_python_exception_is_named_under_torchrun() {
    require!(Tool("pytorch"));
    let lab = Lab::local();
    lab.write(
        "rank.py",
        "import os, time\ntime.sleep(1 if os.environ['RANK'] == '1' else 100)\nraise ValueError\n",
    );
    let torchrun = "-- $REPOSITORY/target/tools/pytorch/bin/torchrun --standalone --nproc-per-node 2 rank.py";
    assert_eq!(ending(&reports(&lab, [torchrun])[0]), json!([1, null, 1, false]));
}

#[test]
fn ranks_that_answer_a_scripts_timeout_by_exiting_are_not_blamed() {
    let lab = compiled(Lab::local());
    // If mpirun passed the signal on, it would kill the second rank as soon as the first had gone, answered or not.
    let script = "mpirun -n 2 ./failing tidy & until [ -s ready.0 -a -s ready.1 ]; do sleep 0.05; done; kill $(cat ready.*); wait";
    assert_eq!(reports(&lab, [&format!("-- sh -c '{script}'")])[0]["ending"]["rank"], json!(null));
}

#[test]
fn with_no_agent_or_an_old_kernel_nothing_is_guessed() {
    let lab = compiled(Lab::local());
    lab.ok("cc -o old_kernel \"$REPOSITORY/tests/programs/old_kernel.c\"");
    let old = lab.start("./old_kernel rankscope run -o old -- mpirun -n 2 ./failing large");
    let [unwatched] = reports(&lab, ["--no-agent -- sh -c 'mpirun -n 2 ./failing kill; echo done'"]);
    old.wait();
    assert_eq!(ending(&lab.run("old").report), json!([1, "SIGKILL", null, false]));
    // Ranks save every half second, so their last data may lie too close together for an order.
    assert!([json!([1, null, null, null]), json!([null, null, null, null])].contains(&ending(&unwatched)));
    assert!(unwatched["ending"]["text"].as_str().unwrap().contains("no agent saw the end"));
}

#[test]
fn a_kill_for_memory_is_told_from_another_in_the_same_moment() {
    require!(MemoryCgroup);
    let (lab, cgroup) = (compiled(Lab::local()), Cgroup::with_limit(150 << 20).unwrap());
    let _turn = Turn::at_the_kill_counter();
    lab.write("confined", &cgroup.starter());
    let [memory, other] =
        reports(&lab, ["-- mpirun -n 2 ./confined ./failing memory", "-- mpirun -n 2 ./failing kill"]);
    lab.write("wrapper", "#!/bin/sh\nsleep 0.5; perl -e 'push @all, 1 x 1e6 while 1'\nexit\n");
    lab.ok("rankscope run -o wrapped -- mpirun -n 1 ./confined ./wrapper || true");
    assert_eq!(lab.run("wrapped").report["ending"]["out_of_memory"], true);
    assert_eq!(ending(&memory), json!([1, "SIGKILL", null, true]));
    assert_eq!(ending(&other), json!([1, "SIGKILL", null, false]));
    assert_eq!(other["job"]["outcome"], "failed");
}
