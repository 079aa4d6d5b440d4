//! Python's stacks and lines, on each release of CPython that is read.

use std::collections::BTreeSet;

use crate::support::Need::{Program, Tool};
use crate::support::{AGENT_PID, Lab, require, tools};

fn python(tool: &str) -> String {
    format!("'{}'", tools().join(tool).join("bin/python").display())
}

/// Each stack's functions without their classes, and its microseconds.
fn folded(lab: &Lab) -> Vec<(String, u64)> {
    let text = lab.ok("rankscope export run --format folded -o folded >&2 && cat folded");
    let rows = text.lines().filter_map(|line| line.rsplit_once(' '));
    rows.map(|(stack, weight)| (stack.replace("Model.", ""), weight.parse().unwrap())).collect()
}

fn assert_stacks_are_pythons_own(tool: &'static str) {
    require!(Tool(tool));
    let lab = Lab::local();
    lab.ok(&format!("rankscope run -o run -- {} \"$REPOSITORY/tests/programs/stacks.py\"", python(tool)));
    let stacks = folded(&lab);
    // Each has 300 ms.
    for part in [
        "main;step;größe_λ;spin",
        ";main;in_child;spin",
        ";in_thread;spin",
        ";main;tidy;[garbage collection]",
    ] {
        let found_us: u64 = stacks.iter().filter(|(stack, _)| stack.contains(part)).map(|(_, us)| us).sum();
        assert!((100_000..500_000).contains(&found_us), "{found_us} µs in {part}: {stacks:?}");
    }
    let shown = lab.ok("rankscope status run --stacks");
    let lines = shown
        .rsplit_once("asleep in:")
        .expect(&shown)
        .1
        .split_whitespace()
        .filter(|it| it.starts_with("(stacks.py:"));
    let expected = format!("(stacks.py:{})\n{}", lab.read("line").trim(), lab.read("expected"));
    assert_eq!(Vec::from_iter(lines), Vec::from_iter(expected.lines()));
}

macro_rules! releases {
    ($($name:ident $tool:literal)*) => {
        $(#[test] fn $name() { assert_stacks_are_pythons_own($tool) })*
    };
}

releases! {
    stacks_of_3_9 "python39"
    stacks_of_3_10 "python310"
    stacks_of_the_systems_python "python"
    stacks_of_3_12 "python312"
    stacks_of_3_13 "python313"
    stacks_of_3_14 "python314"
    stacks_of_3_15 "python315"
}

#[test]
fn a_collection_is_named_though_the_agent_reads_its_samples_late() {
    require!(Tool("python"));
    let lab = Lab::local();
    lab.write(
        "job.py",
        "import gc, os, time\nkept = [[] for _ in range(300_000)]\ndef tidy():\n    end = time.thread_time() + 1\n    \
         while time.thread_time() < end:\n        gc.collect()\nprint(1, file=open('ready', 'w'), flush=True)\ntidy()\nos._exit(os.remove('ready') or 0)\n",
    );
    let job = lab.start(&format!("rankscope run -o run -- {} job.py", python("python")));
    lab.await_file("ready");
    lab.ok(&format!("set -e; agent={AGENT_PID}
        for _ in {{1..1000}}; do [ -e ready ] || break; kill -STOP $agent; sleep 0.04; kill -CONT $agent; sleep 0.002; done"));
    assert!(job.wait().status.success());
    let stacks = folded(&lab);
    let within =
        |part| stacks.iter().filter(|(stack, _)| stack.contains(part)).map(|(_, us)| us).sum::<u64>();
    assert!(within(";tidy;[garbage collection]") > 500_000, "{stacks:?}");
}

#[test]
fn a_torn_read_makes_up_no_function_and_never_harms_the_job() {
    require!(Tool("python313"));
    let lab = Lab::local();
    let said = lab.ok(&format!(
        "rankscope run -o run -- {} \"$REPOSITORY/tests/programs/churn.py\"",
        python("python313")
    ));
    assert_eq!(said, "whole\n");
    let own = "SELECT DISTINCT function FROM stacks WHERE file LIKE '%churn.py' OR file = 'made.py'";
    let names = BTreeSet::from_iter(lab.run("run").rows(own));
    let known =
        ["<module churn.py>", "<module made.py>", "churn", "dive", "made", "make"].map(String::from).into();
    assert!(names.is_subset(&known) && names.contains("dive"), "{names:?}");
}

#[test]
fn freeing_what_a_script_leaves_is_named_as_the_exit() {
    require!(Tool("python"));
    let lab = Lab::local();
    lab.write("job.py", "kept = [[number] for number in range(3_000_000)]\n");
    let report = lab.profile(&format!("{} job.py", python("python"))).report;
    let functions = Vec::from_iter(report["hotspots"].as_array().unwrap().iter().map(|it| &it["function"]));
    assert!(functions.contains(&&"[Python's exit]".into()), "{functions:?}");
}

#[test]
fn a_call_through_mpi4py_has_its_python_line_and_the_late_rank_its_function() {
    require!(Tool("python"), Program("mpirun"));
    let lab = Lab::local();
    lab.write(
        "job.py",
        "from mpi4py import MPI\nimport time\ndef rebuild_index():\n    end = time.time() + 0.02\n    while time.time() < end:\n        \
         sum(range(1000))\nfor step in range(40):\n    if MPI.COMM_WORLD.rank == 1:\n        rebuild_index()\n    MPI.COMM_WORLD.Barrier()\n",
    );
    let run = lab.profile(&format!("mpirun -n 2 {} job.py", python("python")));
    let finding = &run.report["findings"][0];
    assert_eq!((&finding["ranks"][0], &finding["where"]), (&1.into(), &"rebuild_index".into()), "{finding}");
    assert_eq!(run.report["waits"]["sites"][0]["site"], "job.py:10");
    // It imports for longer than it works.
    assert!(run.report["window_ns"].as_i64() < Some(1_200_000_000));
}

/// What Yama then allows is the kernel's part, and this machine's may not have it.
#[test]
fn python_and_its_forked_workers_name_the_agent_alone_as_their_tracer() {
    require!(Tool("python"), Program("cc"));
    let lab = Lab::local();
    lab.write("job.py", "import os\nprint(os.getpid(), flush=True)\nif os.fork() == 0:\n    print(os.getpid())\nelse:\n    os.wait()\n");
    let pids = lab.ok(&format!(
        "cc -shared -fPIC -o ptracer.so \"$REPOSITORY/tests/programs/ptracer.c\" && export LD_PRELOAD=$PWD/ptracer.so
         rankscope run -o run -- sh -c \"sleep 0.01; {} job.py\"",
        python("python")
    ));
    let tracers = lab.read("tracers");
    let named = tracers
        .lines()
        .map(|line| line.split_once(' ').filter(|(_, command)| command.contains("rankscope agent ")));
    assert_eq!(Vec::from_iter(named.map(|it| it.expect(&tracers).0)), Vec::from_iter(pids.lines()));
}
