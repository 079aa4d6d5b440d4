/* Two ranks whose threads all send and receive at once, on one tag, while communicators come and go.
 * Then more short threads than a process has rings. */
#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>

enum { THREADS = 4, ROUNDS = 500, SHORT_THREADS = 300 };
static int other;

static void *talk(void *own) {
    int out[2] = {0}, in[2];
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Request requests[2];
        MPI_Irecv(in, 2, MPI_INT, round % 2 ? other : MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, requests);
        MPI_Isend(out, 1, MPI_INT, other, 1, MPI_COMM_WORLD, requests + 1);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        if (round % 50 == 0) {
            MPI_Comm copy;
            MPI_Comm_dup(*(MPI_Comm *)own, &copy);
            MPI_Sendrecv(out, 2, MPI_INT, other, 2, in, 2, MPI_INT, other, 2, copy, MPI_STATUS_IGNORE);
            MPI_Comm_free(&copy);
        }
    }
    return NULL;
}

static void *once(void *unused) {
    MPI_Barrier(MPI_COMM_SELF);
    return unused;
}

int main(int argc, char **argv) {
    int provided;
    pthread_t threads[THREADS];
    MPI_Comm own[THREADS];
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    if (provided != MPI_THREAD_MULTIPLE) exit(3);
    MPI_Comm_rank(MPI_COMM_WORLD, &other);
    other = 1 - other;
    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(MPI_COMM_WORLD, own + i);
    for (int i = 0; i < THREADS; i++) pthread_create(threads + i, NULL, talk, own + i);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < SHORT_THREADS; i++) pthread_create(threads, NULL, once, NULL), pthread_join(*threads, NULL);
    return MPI_Finalize();
}
