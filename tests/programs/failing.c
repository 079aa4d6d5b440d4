/* failing HOW: the ranks meet at a barrier every 20 ms, and HOW happens to rank 1 before the tenth.
 * Each rank writes its pid to ready.RANK at the fifth. With "tidy", SIGTERM makes them exit with 1. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HOW(name) (strcmp(how, name) == 0)

static void leave(int signal) { _exit(signal > 0); }

__attribute__((noinline)) static void fail(const char *how) {
    usleep(200000);
    if (HOW("kill")) raise(SIGKILL);
    if (HOW("segv")) *(volatile int *)8 = 0;
    if (HOW("abort")) abort();
    if (HOW("exit")) exit(3);
    if (HOW("return")) exit(0);
    if (HOW("mpi-abort")) MPI_Abort(MPI_COMM_WORLD, 6);
    for (int megabytes = 0; HOW("memory") || HOW("large"); megabytes++) {
        volatile char *block = malloc(1 << 20);
        for (int i = 0; i < 1 << 20; i += 4096) block[i] = 1;
        if (HOW("large") && megabytes == 400) raise(SIGKILL);
    }
}

int main(int argc, char **argv) {
    int rank;
    const char *how = argv[1];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (HOW("tidy")) signal(SIGTERM, leave);
    for (int i = 0; i < (HOW("well") ? 20 : 5000); i++) {
        usleep(20000);
        if (i == 5) {
            char name[32];
            sprintf(name, "ready.%d", rank);
            FILE *ready = fopen(name, "w");
            fprintf(ready, "%d\n", getpid());
            fclose(ready);
        }
        if (i == 9 && rank == 1) fail(how);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
