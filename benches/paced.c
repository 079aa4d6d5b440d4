/* paced SECONDS: one rank sends itself a message every microsecond, and prints how many it sent. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank, out = 1, in;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    long calls = atol(argv[1]) * 1000000, call = 0;
    for (double start = MPI_Wtime(); call < calls; call++) {
        while (MPI_Wtime() - start < call * 1e-6) {}
        MPI_Sendrecv(&out, 1, MPI_INT, rank, 0, &in, 1, MPI_INT, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    printf("%ld\n", call);
    return MPI_Finalize();
}
