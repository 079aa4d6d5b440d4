/* A solver for the sweep's tests, which edit `extra_ms` between commits: solver CELLS
 *
 * Its work is mostly sleep, so that a busy machine changes little. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static int rank, cells;

static int extra_ms(void) { return 0; }

static inline __attribute__((always_inline)) struct timespec lasting(int ms) {
    return (struct timespec){ms / 1000, ms % 1000 * 1000000L};
}

__attribute__((noinline)) void assemble(void) {
    struct timespec left = lasting(60);
    while (nanosleep(&left, &left)) {}
}

__attribute__((noinline)) void relax(void) {
    struct timespec left = lasting(40 + extra_ms());
    while (nanosleep(&left, &left)) {}
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    cells = atoi(argv[1]);
    for (int step = 0; step < 2; step++) {
        assemble();
        relax();
        MPI_Barrier(MPI_COMM_WORLD);
    }
    if (rank == 0) printf("solved %d cells\n", cells);
    return MPI_Finalize();
}
