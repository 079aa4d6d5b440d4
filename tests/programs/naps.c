/* Every rank sleeps for two seconds in one piece, and writes its pid to pid.RANK. Then all meet every 10 ms until
 * there is a file `done`. Each writes to pause.RANK the longest time between two of its looks at the clock, in ns. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static void tell(const char *what, int rank, long value) {
    char name[32];
    sprintf(name, "%s.%d", what, rank);
    FILE *file = fopen(name, "w");
    fprintf(file, "%ld\n", value);
    fclose(file);
}

int main(void) {
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    sleep(2);
    double last = MPI_Wtime(), longest = 0;
    tell("pid", rank, getpid());
    for (int is_done = 0; !is_done;) {
        usleep(10000);
        is_done = !access("done", F_OK);
        MPI_Allreduce(MPI_IN_PLACE, &is_done, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
        double now = MPI_Wtime();
        if (now - last > longest) longest = now - last;
        last = now;
    }
    tell("pause", rank, longest * 1e9);
    return MPI_Finalize();
}
