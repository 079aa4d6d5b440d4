/* gated FILE...: 20 barriers, and 20 more after each of these files has appeared. Rank 0 writes the
 * count so far to ./barriers whenever it stops. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int part = 1; part <= argc; part++) {
        for (int i = 0; i < 20; i++) MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0) {
            FILE *file = fopen("barriers", "w");
            fprintf(file, "%d\n", 20 * part);
            fclose(file);
        }
        while (part < argc && access(argv[part], F_OK)) usleep(20000);
    }
    return MPI_Finalize();
}
