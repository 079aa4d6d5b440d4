//! From one file or command to the right answer.

use serde_json::{Value, json};

use crate::support::Need::{Cluster, Program, Tool};
use crate::support::{Lab, Mpi, Run, require};

fn load_balance(run: &Run) -> f64 {
    run.report["efficiency"]["load_balance"].as_f64().unwrap()
}

/// `examples/imbalance.c` on four ranks, of which rank 2 sleeps 300 ms a step and the others 100.
const UNEVEN: &str = "./imbalance 2 300 100 6";

fn check_uneven(run: &Run) {
    run.assert_whole(4);
    assert!(
        (load_balance(run) - (300.0 + 3.0 * 100.0) / (4.0 * 300.0)).abs() < 0.03,
        "{}",
        load_balance(run)
    );
    let finding = &run.report["findings"][0];
    assert_eq!((&finding["kind"], &finding["ranks"]), (&json!("straggler"), &json!([2])));
    // A sleep has stacks only where they can be sampled.
    let places = ["work", "between MPI_Allreduce (imbalance.c:34) and MPI_Irecv (imbalance.c:31)"];
    assert_eq!(finding["where"], places[usize::from(finding["path"] == json!([]))], "{finding}");
    assert_eq!(finding["state"], "asleep");
    let calls = [("Allreduce", 6), ("Finalize", 1), ("Init", 1), ("Irecv", 6), ("Send", 6), ("Wait", 6)];
    for rank in 0..4 {
        assert_eq!(run.calls(rank), calls.map(|(name, count)| (format!("MPI_{name}"), count)).into());
    }
    let messages =
        run.rows("SELECT sender, receiver, tag, bytes, count(*) FROM messages GROUP BY 1, 2, 3, 4");
    assert_eq!(messages, ["0 1 0 8 6", "1 2 0 8 6", "2 3 0 8 6", "3 0 0 8 6"]);
    assert_eq!(
        run.rows("SELECT name, ranks, count(*) FROM collectives GROUP BY 1, 2"),
        ["MPI_Allreduce 4 6"]
    );
}

#[test]
fn a_slow_rank_is_named_on_a_laptop() {
    require!(Program("mpirun"));
    let lab = Lab::local();
    lab.compile("examples/imbalance.c");
    let output = lab.sh(&format!("rankscope run -o run -- mpirun -n 4 {UNEVEN}"));
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), &b"total 6 after 6 steps\n"[..]));
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(said.contains("Evening out rank 2 would save") && !said.contains('\x1b'));
    let run = lab.run("run");
    check_uneven(&run);
    assert_eq!(serde_json::from_str::<Value>(&lab.read("run/report.json")).unwrap(), run.report);
    assert_eq!(lab.ok("ls run/ranks | cut -d. -f1 | xargs; ls run/journals"), "rank0 rank1 rank2 rank3\n");
}

#[test]
fn an_even_job_gets_no_finding() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    lab.compile("examples/imbalance.c");
    let run = lab.profile("srun --mpi=pmix -N4 ./imbalance 2 300 300 6");
    run.assert_whole(4);
    assert!(load_balance(&run) > 0.97);
    assert_eq!(run.report["findings"], json!([]));
}

#[test]
fn a_yaml_job_is_queued_and_its_clocks_are_found() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    lab.compile("examples/imbalance.c");
    lab.write(
        "job.yaml",
        &format!(
            "command: {UNEVEN}\nranks: 4\nlauncher_args: [--mpi=pmix]\nslurm: {{nodes: 4, time: 10:00}}\n"
        ),
    );
    assert_eq!(lab.ok("rankscope run job.yaml -o run"), "total 6 after 6 steps\n");
    let run = lab.run("run");
    check_uneven(&run);
    assert_eq!(run.outcome(), json!(["job", "completed", 0]));

    let truth: std::collections::BTreeMap<String, i64> = lab.clock_offsets().into_iter().collect();
    let nodes = run.report["nodes"].as_array().unwrap();
    let reference =
        nodes.iter().find(|node| node["clock"]["method"] == "reference").unwrap()["name"].as_str().unwrap();
    assert_eq!(nodes.iter().filter(|node| node["clock"]["method"] == "ping").count(), 3);
    for node in nodes {
        let error = node["clock"]["offset_ns"].as_i64().unwrap()
            - (truth[node["name"].as_str().unwrap()] - truth[reference]);
        assert!(
            error.abs() <= node["clock"]["bound_ns"].as_i64().unwrap().min(10_000),
            "{node} is off by {error} ns"
        );
    }
    assert_eq!(run.number("SELECT count(*) FROM messages WHERE recv_ns < send_ns"), 0);
}

#[test]
fn srun_and_mpirun_work_inside_and_outside_an_allocation() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    lab.compile("examples/imbalance.c");
    lab.write("job.yaml", &format!("command: {UNEVEN}\nranks: 4\nlauncher: mpirun\n"));
    let lines = [
        format!("rankscope run -o run0 -- srun --mpi=pmix -N4 {UNEVEN}"),
        format!("salloc -N4 rankscope run -o run1 -- srun --mpi=pmix {UNEVEN}"),
        "salloc -N4 --ntasks-per-node=1 rankscope run -o run2 job.yaml".into(),
    ];
    for (number, line) in lines.iter().enumerate() {
        assert_eq!(lab.ok(line), "total 6 after 6 steps\n");
        let run = lab.run(&format!("run{number}"));
        check_uneven(&run);
        assert_eq!(run.rows("SELECT method, count(*) FROM nodes GROUP BY 1"), ["ping 3", "reference 1"]);
    }
}

#[test]
fn mpich_gives_the_same_answer() {
    require!(Cluster, Tool("mpich"));
    let lab = Lab::on_cluster().with(Mpi::Mpich);
    lab.compile("examples/imbalance.c");
    check_uneven(&lab.profile(&format!("srun --mpi=pmi2 -N4 {UNEVEN}")));
}

#[test]
fn lammps_on_four_nodes_blames_only_the_ranks_that_hold_atoms() {
    require!(Cluster, Program("lmp"));
    let lab = Lab::on_cluster();
    lab.ok("cp -r \"$REPOSITORY\"/{configs,examples} .");
    assert!(lab.ok("rankscope run configs/lammps-slab.yaml -o run").contains("on 8 procs for 500 steps"));
    let run = lab.run("run");
    run.assert_whole(8);
    assert_eq!(run.number("SELECT count(DISTINCT node) FROM events"), 4);
    assert_eq!(run.number("SELECT unmatched FROM steps"), 0);
    let findings = run.report["findings"].as_array().unwrap();
    let blamed: Vec<u64> = findings
        .iter()
        .flat_map(|it| it["ranks"].as_array().unwrap())
        .map(|it| it.as_u64().unwrap())
        .collect();
    assert!(!blamed.is_empty() && blamed.iter().all(|&rank| rank <= 3), "{blamed:?}");
    let cards =
        ["Efficiency", "Waiting over time", "Who sends to whom", "MPI calls", "Flame graph", "Clocks"];
    crate::viewer::follow_first_finding(&lab, &run, "mpi", &cards);
}

#[test]
fn lammps_own_timing_table_agrees_with_our_load_balance() {
    require!(Program("mpirun"), Program("lmp"));
    let lab = Lab::local();
    for input in ["slab.in", "slab-balanced.in"] {
        let run = lab.profile(&format!("mpirun -n 2 lmp -in \"$REPOSITORY/examples/{input}\" -log log"));
        let log = lab.read("log");
        let numbers = |start: &str| -> Vec<f64> {
            log.lines()
                .find(|line| line.starts_with(start))
                .unwrap()
                .split([' ', '|'])
                .filter_map(|word| word.parse().ok())
                .collect()
        };
        let (total, comm) = (numbers("Loop time")[0], numbers("Comm "));
        let theirs = (total - comm[1]) / (total - comm[0]);
        eprintln!("{input}: ours {}, LAMMPS's {theirs}", load_balance(&run));
        assert!((load_balance(&run) - theirs).abs() < 0.03);
    }
}

#[test]
fn the_other_example_files_run() {
    require!(Program("mpirun"));
    let lab = Lab::local();
    lab.ok("cp -r \"$REPOSITORY\"/{configs,examples} .");
    assert_eq!(
        lab.ok("ls configs/*.yaml | xargs"),
        "configs/gpu-demo.yaml configs/lammps-scaling.yaml configs/lammps-slab.yaml configs/laptop.yaml configs/starter.yaml\n"
    );
    lab.ok("rankscope run configs/laptop.yaml -o laptop");
    assert_eq!(lab.run("laptop").report["findings"][0]["ranks"], json!([2]));
    assert_eq!(
        lab.ok("rankscope init && cmp job.yaml configs/starter.yaml && rankscope run job.yaml")
            .lines()
            .count(),
        2
    );
    assert_eq!(lab.ok("ls rankscope-runs/job-*/ranks | wc -l"), "2\n");
}
