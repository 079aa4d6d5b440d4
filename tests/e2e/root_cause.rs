//! Faults planted in real MPI programs. `make bench` runs the long version.

use serde_json::json;

use crate::support::Need::{Cluster, Tool};
use crate::support::{Lab, require};

#[test]
fn planted_faults_are_named_and_healthy_runs_blame_nobody() {
    require!(Cluster);
    let options = "--faults 12 --healthy 6 --no-predictions --no-lammps";
    let said = Lab::on_cluster().ok(&format!("\"$REPOSITORY/benches/root_cause.py\" rankscope {options}"));
    assert!(said.contains(" of 12 faults named") && said.contains(" of 6 healthy runs"), "{said}");
}

#[test]
fn each_documented_example_gives_its_finding() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    lab.compile("examples/patterns.c");
    for (flaw, tasks, kind, ranks) in [
        ("straggler", 4, "straggler", json!([2])),
        ("jitter", 4, "jitter", json!([0, 1, 2, 3])),
        ("growing", 4, "growing_imbalance", json!([1])),
        ("serial", 4, "serial", json!([0])),
        ("node", 8, "slow_node", json!([6, 7])),
    ] {
        let run =
            lab.profile(&format!("srun --mpi=pmix -N4 --ntasks-per-node={} ./patterns {flaw}", tasks / 4));
        let first = &run.report["findings"][0];
        assert_eq!((&first["kind"], &first["ranks"]), (&json!(kind), &ranks), "{first}");
    }
}

#[test]
fn a_node_with_a_throttled_network_is_named() {
    require!(Cluster);
    struct Throttle<'a>(&'a Lab);
    impl Drop for Throttle<'_> {
        fn drop(&mut self) {
            self.0.on_node("n3", "tc qdisc del dev eth0 root");
        }
    }
    let lab = Lab::on_cluster();
    lab.compile("examples/patterns.c");
    let _throttle = Throttle(&lab);
    lab.on_node("n3", "tc qdisc add dev eth0 root tbf rate 20mbit burst 4k latency 1s");
    let run = lab.profile("srun --mpi=pmix -N4 ./patterns link");
    let first = &run.report["findings"][0];
    assert_eq!((&first["kind"], &first["where"]), (&json!("slow_link"), &json!("n3")), "{first}");
}

#[test]
fn a_slow_kernel_is_named_through_a_send_and_a_third_ranks_allreduce() {
    require!(Cluster, Tool("nvidia"));
    let lab = Lab::on_cluster().with_gpus();
    lab.compile_for_gpus("tests/programs/mixed.c");
    let run = lab.profile("srun --mpi=pmix -N3 ./mixed");
    let (first, cause) = (&run.report["findings"][0], &run.report["causes"][0]);
    assert_eq!((&first["ranks"], &first["where"]), (&json!([0]), &json!("stencil")), "{first}");
    assert_eq!((&cause["kind"], &cause["name"]), (&json!("kernel"), &json!("stencil")));
    let ranks = &run.report["ranks"];
    let waited = ranks[1]["waits"]["late_sender_ns"].as_f64().unwrap()
        + ranks[2]["waits"]["collective_ns"].as_f64().unwrap();
    assert!(cause["caused_ns"].as_f64().unwrap() > 0.8 * waited, "{cause} {ranks}");
}

#[test]
fn a_slow_loader_is_named_by_its_range_and_moving_lateness_is_jitter() {
    require!(Cluster, Tool("nvidia"));
    let lab = Lab::on_cluster().with_gpus();
    let train = |late: &str| {
        let load =
            format!("at 0 {{ on 1 {{ sleep 400ms }} }}; on {late} {{ sleep 35ms }} else {{ sleep 5ms }}");
        let step = format!("range load {{ {load} }}; kernel forward 10ms; allreduce 64MiB 1ms; sync");
        lab.write("train", &format!("allreduce 8; sync; repeat 17 {{ range step {{ {step} }} }}"));
        lab.profile("srun -N4 -n4 gpu-script train").report
    };
    let steady = train("2");
    let first = &steady["findings"][0];
    assert_eq!(
        [&first["kind"], &first["ranks"], &first["where"]],
        [&json!("straggler"), &json!([2]), &json!("load")]
    );
    assert!((27_000_000..=35_000_000).contains(&first["late_ns"].as_i64().unwrap()), "{first}");
    assert_eq!((&steady["iterations"]["name"], &steady["iterations"]["warmup"]), (&json!("step"), &json!(1)));
    // 64 MiB in 1 ms, times 2 (n - 1) / n.
    let bus = steady["nccl"][0]["bus_gb_per_s"].as_f64().unwrap();
    assert!((bus / (67.108864 * 1.5) - 1.0).abs() < 0.1, "{}", steady["nccl"]);

    let first = &train("$i%4")["findings"][0];
    assert_eq!((&first["kind"], &first["where"]), (&json!("jitter"), &json!("load")), "{first}");
}
