//! What the other tests take for granted of the cluster of `slurm/cluster.sh`.

use crate::support::Need::Cluster;
use crate::support::{Lab, require};

/// `MPI_Init` ends with the same fence. Where it does not wait, one launch in a hundred crashes.
#[test]
fn the_fence_of_mpi_finalize_waits_for_every_node() {
    require!(Cluster);
    let lab = Lab::on_cluster();
    lab.write(
        "late.c",
        r#"#include <mpi.h>
        #include <stdio.h>
        #include <unistd.h>
        int main(void) {
            int rank;
            MPI_Init(NULL, NULL);
            MPI_Comm_rank(MPI_COMM_WORLD, &rank);
            if (rank == 2) usleep(500000), fopen("arrived", "w");
            MPI_Finalize();
            puts(access("arrived", F_OK) ? "early" : "waited");
        }"#,
    );
    assert_eq!(lab.ok("mpicc -o late late.c && srun --mpi=pmix -N4 ./late"), "waited\n".repeat(4));
}
