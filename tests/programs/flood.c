/* Every rank has 100 messages of 4,000 bytes in flight to every other, which fills Open MPI's shared memory. */
#include <mpi.h>
#include <stdio.h>

enum { MESSAGES = 100, BYTES = 4000, MAX_RANKS = 8 };
static char out[BYTES], in[MAX_RANKS * MESSAGES][BYTES];

int main(int argc, char **argv) {
    int rank, size, posted = 0;
    MPI_Request requests[2 * MAX_RANKS * MESSAGES];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 0; i < size * MESSAGES; i++) MPI_Isend(out, BYTES, MPI_CHAR, i % size, 0, MPI_COMM_WORLD, &requests[posted++]);
    for (int i = 0; i < size * MESSAGES; i++) MPI_Irecv(in[i], BYTES, MPI_CHAR, i % size, 0, MPI_COMM_WORLD, &requests[posted++]);
    MPI_Waitall(posted, requests, MPI_STATUSES_IGNORE);
    if (rank == 0) puts("done");
    return MPI_Finalize();
}
