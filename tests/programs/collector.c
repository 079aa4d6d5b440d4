/* collector: rank 0 only waits for the results. Ranks 1-3 exchange in a ring, in which rank 2 takes 40 ms
 * a turn and the others 10 ms. Rank 1 writes the file "turns" after 110 of them. They never finish. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, out = 0, in;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) MPI_Recv(&in, 1, MPI_INT, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int turn = 0;; turn++) {
        usleep(rank == 2 ? 40000 : 10000);
        MPI_Sendrecv(&out, 1, MPI_INT, rank % 3 + 1, 0, &in, 1, MPI_INT, (rank + 1) % 3 + 1, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        if (rank == 1 && turn == 110) {
            FILE *turns = fopen("turns", "w");
            fprintf(turns, "%d\n", turn);
            fclose(turns);
        }
    }
}
