// What goes on inside ranks. Each rank ends by writing what it has counted itself to counts.RANK.
//   counted  writes and reads a file in four ways, between large messages, and has a short peak of memory
//   alone    rank 0 writes large blocks for all, in every fifth step
//   small    every rank writes eight bytes at a time
//   leak     rank 1 keeps a mebibyte in every step, for ever
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

enum { MIB = 1 << 20 };
static char block[4 * MIB], other[4 * MIB], name[32];
static long written, read_back;
static char *volatile kept;

__attribute__((noinline)) static void compute(double seconds) {
    for (double until = MPI_Wtime() + seconds; MPI_Wtime() < until;)
        for (volatile int i = 0; i < 20000; i++) {}
}

static void counted(int rank, int size, int file) {
    FILE *stream = fdopen(dup(file), "w");
    for (int step = 0; step < 10; step++) {
        struct iovec parts[] = {{block, 1000 + rank}, {block, 77}};
        written += write(file, block, 100003) + pwrite(file, block, 5, 0) + writev(file, parts, 2);
        written += fprintf(stream, "step %d\n", step);
        read_back += pread(file, other, 90001, 0);
        MPI_Sendrecv(block, MIB, MPI_CHAR, (rank + 1) % size, 0, other, MIB, MPI_CHAR, (rank + size - 1) % size, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    fclose(stream);
    kept = malloc((100L + 100 * rank) * MIB);
    memset(kept, 1, (100L + 100 * rank) * MIB);
    free(kept);
}

__attribute__((noinline)) static void dump(int file, int pieces, int bytes) {
    for (int piece = 0; piece < pieces; piece++) written += pwrite(file, block, bytes, 0);
}

__attribute__((noinline)) static void remember(void) {
    kept = malloc(MIB);
    memset(kept, 1, MIB);
    kept[0] = 2;
}

static long peak_kib(void) {
    char line[200];
    long kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %ld", &kib);
    fclose(status);
    return kib;
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    sprintf(name, "data.%d", rank);
    int file = open(name, O_RDWR | O_CREAT | O_TRUNC, 0644), is_leak = !strcmp(argv[1], "leak");
    if (!strcmp(argv[1], "counted")) counted(rank, size, file);
    else
        for (int step = 0; step < 50 || is_leak; step++) {
            if (!strcmp(argv[1], "alone") && rank == 0 && step % 5 == 0) dump(file, 250, sizeof block);
            if (!strcmp(argv[1], "small")) dump(file, 30000, 8);
            if (is_leak && rank == 1) remember();
            compute(0.01);
            MPI_Barrier(MPI_COMM_WORLD);
        }
    MPI_Finalize();
    sprintf(name, "counts.%d", rank);
    FILE *counts = fopen(name, "w");
    fprintf(counts, "%12ld %12ld %12ld\n", written + 39, read_back, 1024 * peak_kib());
    return fclose(counts);
}
