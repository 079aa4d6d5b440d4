/* passing SECONDS RANK FROM TO [CALLS [spin]]: steps of 20 ms for so many seconds, each with CALLS exchanges around a
 * ring and then a sum. From FROM to TO seconds, RANK has EXTRA_US more to do in each, in `extra_work`.
 * Work is sleep unless `spin` is given. Each step's exchanges have a new tag, and one more has its receive posted a step ahead.
 *
 * A FROM of -1 has the fault last for as long as the file `fault` exists, and the file `stop` always ends the job.
 * Rank 0 prints when the fault began on the wall clock. The late rank prints the seconds that it added, and the steps. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { STEP_US = 20000, TAGS = 30000 };
#ifndef EXTRA_US
#define EXTRA_US 10000
#endif
static int spins;

static inline __attribute__((always_inline)) void take(int microseconds) {
    if (!spins) usleep(microseconds);
    for (double end = MPI_Wtime() + microseconds / 1e6; spins && MPI_Wtime() < end;) continue;
    __asm__ volatile("");
}

__attribute__((noinline)) void usual_work(void) { take(STEP_US); }
__attribute__((noinline)) void extra_work(void) { take(EXTRA_US); }

int main(int argc, char **argv) {
    int rank, size, in, out = 0, was_late = 0, flags[2] = {0, 0}, tag = 0, steps = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int late = atoi(argv[2]), calls = argc > 5 ? atoi(argv[5]) : 1, before = (rank + size - 1) % size, next = (rank + 1) % size;
    double seconds = atof(argv[1]), from = atof(argv[3]), to = atof(argv[4]), start = MPI_Wtime(), added = 0;
    spins = argc > 6;
    MPI_Request ahead;
    MPI_Irecv(&in, 1, MPI_INT, before, TAGS, MPI_COMM_WORLD, &ahead);
    for (; !flags[1]; steps++) {
        usual_work();
        if (flags[0] && rank == late) {
            added -= MPI_Wtime();
            extra_work();
            added += MPI_Wtime();
        }
        MPI_Send(&out, 1, MPI_INT, next, TAGS, MPI_COMM_WORLD);
        MPI_Wait(&ahead, MPI_STATUS_IGNORE);
        MPI_Irecv(&in, 1, MPI_INT, before, TAGS, MPI_COMM_WORLD, &ahead);
        for (int call = 0; call < calls; call++, tag = (tag + (call == calls)) % TAGS)
            MPI_Sendrecv_replace(&out, 1, MPI_INT, next, tag, before, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        double now = MPI_Wtime() - start;
        flags[0] = rank == 0 && (from < 0 ? access("fault", F_OK) == 0 : now >= from && now < to);
        flags[1] = rank == 0 && (now >= seconds || access("stop", F_OK) == 0);
        MPI_Allreduce(MPI_IN_PLACE, flags, 2, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        if (flags[0] && !was_late++ && rank == 0) {
            struct timespec wall;
            clock_gettime(CLOCK_REALTIME, &wall);
            printf("began %ld.%09ld\n", (long)wall.tv_sec, wall.tv_nsec);
            fflush(stdout);
        }
    }
    MPI_Send(&out, 1, MPI_INT, next, TAGS, MPI_COMM_WORLD);
    MPI_Wait(&ahead, MPI_STATUS_IGNORE);
    if (rank == late) printf("added %f\nsteps %d\n", added, steps);
    return MPI_Finalize();
}
