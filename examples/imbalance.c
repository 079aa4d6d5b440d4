/* A ring of ranks in which one has more to do: imbalance [SLOW_RANK [SLOW_MS [USUAL_MS [STEPS]]]]
 *
 * The work is a sleep, so the answer is known on any machine. With N ranks, the load balance is
 * (SLOW_MS + (N - 1) * USUAL_MS) / (N * SLOW_MS). */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static int argument(int argc, char **argv, int at, int fallback) {
    return at < argc ? atoi(argv[at]) : fallback;
}

static void work(int ms) {
    struct timespec length = {ms / 1000, ms % 1000 * 1000000L};
    while (nanosleep(&length, &length)) {}
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int slow_rank = argument(argc, argv, 1, 2), steps = argument(argc, argv, 4, 10);
    int ms = rank == slow_rank ? argument(argc, argv, 2, 150) : argument(argc, argv, 3, 50);

    double edge = rank, halo, total = 0;
    for (int step = 0; step < steps; step++) {
        work(ms);
        MPI_Request request;
        MPI_Irecv(&halo, 1, MPI_DOUBLE, (rank + size - 1) % size, 0, MPI_COMM_WORLD, &request);
        MPI_Send(&edge, 1, MPI_DOUBLE, (rank + 1) % size, 0, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Allreduce(&halo, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    if (rank == 0) printf("total %g after %d steps\n", total, steps);
    return MPI_Finalize();
}
