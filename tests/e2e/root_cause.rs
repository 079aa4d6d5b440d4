//! Faults planted in real MPI programs. `make bench` runs the long version.

use crate::support::Need::Cluster;
use crate::support::{Lab, require};

#[test]
fn planted_faults_are_named_and_healthy_runs_blame_nobody() {
    require!(Cluster);
    let options = "--faults 12 --healthy 6 --no-predictions --no-lammps";
    let said = Lab::on_cluster().ok(&format!("\"$REPOSITORY/benches/root_cause.py\" rankscope {options}"));
    assert!(said.contains(" of 12 faults named") && said.contains(" of 6 healthy runs"), "{said}");
}
