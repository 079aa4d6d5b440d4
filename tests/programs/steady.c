/* steady ROUNDS CALLS PAUSE_US: in each round, CALLS barriers of one rank, an exchange around the
 * ring, a barrier of all, and a pause. Each rank writes its pid to pid.RANK first. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, value = 0;
    char name[32];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    sprintf(name, "pid.%d", rank);
    FILE *file = fopen(name, "w");
    fprintf(file, "%d\n", getpid());
    fclose(file);
    for (int round = 0; round < atoi(argv[1]); round++) {
        for (int call = atoi(argv[2]); call > 0; call--) MPI_Barrier(MPI_COMM_SELF);
        MPI_Sendrecv_replace(&value, 1, MPI_INT, (rank + 1) % size, 0, (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Barrier(MPI_COMM_WORLD);
        usleep(atoi(argv[3]));
    }
    if (rank == 0) puts("done");
    return MPI_Finalize();
}
