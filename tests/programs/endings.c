/* endings HOW [naps]: four ranks make 100 all-reduces, each rank writes its pid to ready.RANK, and then HOW happens.
 * With `naps`, a long hang leaves the CPUs to others. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define HOW(name) (strcmp(argv[1], name) == 0)

static int naps;

/* Open MPI calls this while it waits. */
int sched_yield(void) { return naps ? usleep(2000) : syscall(SYS_sched_yield); }

int main(int argc, char **argv) {
    int rank, value = 0, flag = 0;
    char name[32];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    for (int i = 0; i < 100; i++) MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, WORLD);
    if (rank == 0) puts("halfway"), fflush(stdout);
    sprintf(name, "ready.%d", rank);
    FILE *ready = fopen(name, "w");
    fprintf(ready, "%d\n", getpid());
    fclose(ready);
    /* Nobody leaves this before all have returned from the hundredth. */
    MPI_Barrier(WORLD);

    naps = argc > 2;
    if (HOW("no-finalize")) return 0;
    if (HOW("fail")) return MPI_Finalize(), rank == 1 ? 5 : 0;
    if (rank == 3) {
        usleep(100000);
        if (HOW("abort")) MPI_Abort(WORLD, 6);
        if (HOW("segfault")) signal(SIGSEGV, SIG_DFL), raise(SIGSEGV);
        if (HOW("sigkill")) raise(SIGKILL);
        if (HOW("deadlock")) MPI_Recv(&value, 1, MPI_INT, 0, 9, WORLD, MPI_STATUS_IGNORE);
        if (HOW("polling")) {
            MPI_Request request;
            MPI_Irecv(&value, 1, MPI_INT, 1, 9, WORLD, &request);
            while (!flag) MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
        }
        while (HOW("absent")) pause();
    }
    if (HOW("ring")) MPI_Ssend(&value, 1, MPI_INT, (rank + 1) % 4, 9, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_MAX, WORLD);
    return MPI_Finalize();
}
