/* The hottest line is the same on every rank, and another makes rank 2 late. With an argument, rank 2 gets stuck, and with two, rank 3 as well. */
#include <mpi.h>
#include <unistd.h>

static volatile double sink;

__attribute__((noinline)) void force(long all, long extra) {
    for (long i = 0; i < all; i++) sink += i; /* every rank */
    sink = 0;
    for (long i = 0; i < extra; i++) sink -= i; /* only the late rank */
}

__attribute__((noinline)) void get_stuck(void) { sleep(600); }

int main(int count, char **arguments) {
    int rank;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 12; step++) {
        if (count == 1) force(5000000, rank == 2 ? 12000000 : 0);
        else if ((rank == 2 || (rank == 3 && count > 2)) && step == 6) get_stuck();
        MPI_Barrier(MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
