/* The least that a tracer built on clock_gettime can do, for the calls of calls.c: it reads the clock twice and
 * keeps 32 bytes, which go to a file 2 MiB at a time. Build it with mpicc -shared, and preload it. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ROOM = 1 << 16 };
static struct record {
    uint64_t start, end, site;
    uint32_t function, count;
} records[ROOM];
static size_t used;

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

__attribute__((destructor)) static void save(void) {
    static FILE *file;
    if (!used) return;
    if (!(file || (file = tmpfile())) || fwrite(records, sizeof *records, used, file) != used) abort();
    used = 0;
}

#define RECORDED(function, call)                                                                       \
    uint64_t start = now();                                                                            \
    int code = call;                                                                                   \
    records[used++] = (struct record){start, now(), (uintptr_t)__builtin_return_address(0), function, count}; \
    if (used == ROOM) save();                                                                          \
    return code

int MPI_Send(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
    RECORDED(1, PMPI_Send(data, count, type, to, tag, comm));
}

int MPI_Recv(void *data, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm, MPI_Status *status) {
    RECORDED(2, PMPI_Recv(data, count, type, from, tag, comm, status));
}

int MPI_Allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    RECORDED(3, PMPI_Allreduce(in, out, count, type, op, comm));
}

int MPI_Sendrecv(const void *out, int count, MPI_Datatype type, int to, int tag, void *in, int room,
                 MPI_Datatype in_type, int from, int in_tag, MPI_Comm comm, MPI_Status *status) {
    RECORDED(4, PMPI_Sendrecv(out, count, type, to, tag, in, room, in_type, from, in_tag, comm, status));
}
