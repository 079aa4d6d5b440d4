/* bursts KIND COUNT: so many calls back to back, and then 30 iterations in which the last rank is 30 ms late.
 *   self   each rank sends to nobody
 *   pool   16 threads of rank 0 do that, five times each
 *   all    all ranks reduce
 *   ring   all ranks exchange with their neighbours, without blocking and with a wildcard
 * The iterations use a reduction and an exchange, on the same communicator and tag as the burst.
 * If there is a file `hold`, each rank writes `ready.RANK` before the burst and `burst.RANK` after it, and each time
 * waits for the next of the files `go` and `on`. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, size;
static long count;

static void *send_to_nobody(void *rounds) {
    for (long round = 0; round < (long)rounds; round++) {
        for (long i = 0; i < count; i++) MPI_Send(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_SELF);
        usleep(20000);
    }
    return NULL;
}

static void reduce(void) {
    int value = 0;
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
}

static void exchange(void) {
    int out = 0, in;
    MPI_Request requests[2];
    MPI_Irecv(&in, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(&out, 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void hold(const char *reached, const char *until) {
    char name[32];
    if (access("hold", F_OK)) return;
    sprintf(name, "%s.%d", reached, rank);
    FILE *file = fopen(name, "w");
    fprintf(file, "%d\n", getpid());
    fclose(file);
    while (access(until, F_OK)) usleep(1000);
}

int main(int argc, char **argv) {
    int level;
    pthread_t threads[16];
    const char *kind = argv[1];
    count = atol(argv[2]);
    MPI_Init_thread(&argc, &argv, strcmp(kind, "pool") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    hold("ready", "go");
    if (!strcmp(kind, "self")) send_to_nobody((void *)1);
    if (!strcmp(kind, "pool") && rank == 0) {
        for (int t = 0; t < 16; t++) pthread_create(&threads[t], NULL, send_to_nobody, (void *)5);
        for (int t = 0; t < 16; t++) pthread_join(threads[t], NULL);
    }
    void (*step)(void) = !strcmp(kind, "all") ? reduce : !strcmp(kind, "ring") ? exchange : NULL;
    for (long i = 0; step && i < count; i++) step();
    hold("burst", "on");
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < 30; i++) {
        usleep(rank == size - 1 ? 40000 : 10000);
        exchange();
        reduce();
    }
    if (rank == 0) puts("done");
    return MPI_Finalize();
}
