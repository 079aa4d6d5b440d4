//! Faults planted in real MPI programs. `make bench` runs the long version.

use serde_json::json;

use crate::support::Need::Cluster;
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
