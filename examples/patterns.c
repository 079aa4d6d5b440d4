/* One flaw for each kind of finding: patterns straggler|jitter|growing|serial|node|link|hang
 *
 * The work is a sleep, so the answer is the same on any machine. It needs at least four ranks. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { STEPS = 20, USUAL_MS = 15 };
static const char *flaw = "";
static char message[1 << 15];

static int is(const char *name) { return !strcmp(flaw, name); }

static void work(int ms) {
    struct timespec length = {ms / 1000, ms % 1000 * 1000000L};
    while (nanosleep(&length, &length)) {}
}

/* Whether this rank shares a node with the last. */
static int is_on_last_node(int rank, int size) {
    MPI_Comm node;
    int highest;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &node);
    MPI_Allreduce(&rank, &highest, 1, MPI_INT, MPI_MAX, node);
    return highest == size - 1;
}

int main(int argc, char **argv) {
    if (argc == 2) flaw = argv[1];
    if (!(is("straggler") || is("jitter") || is("growing") || is("serial") || is("node") || is("link") || is("hang"))) {
        fputs("usage: patterns straggler|jitter|growing|serial|node|link|hang\n", stderr);
        return 2;
    }
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    work(50); /* No message may reach a rank that is still in MPI_Init: see docs/slurm.md. */
    int is_slow = is("straggler") ? rank == 2 : is("node") && is_on_last_node(rank, size);

    double part = rank, total = 0;
    for (int step = 0; step < STEPS; step++) {
        int ms = is_slow ? 3 * USUAL_MS : USUAL_MS;
        if (is("jitter") && step % size == rank) ms += 2 * USUAL_MS;
        if (is("growing") && rank == 1) ms += 3 * step;
        work(ms);
        /* Each rank in turn sends to the next, which answers. */
        for (int from = 0; is("link") && from < size; from++) {
            int to = (from + 1) % size;
            if (rank == from) MPI_Send(message, sizeof message, MPI_CHAR, to, 0, MPI_COMM_WORLD);
            if (rank == from || rank == to)
                MPI_Recv(message, sizeof message, MPI_CHAR, from + to - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            if (rank == to) MPI_Send(message, sizeof message, MPI_CHAR, from, 0, MPI_COMM_WORLD);
        }
        if (is("hang") && rank == 3 && step == 5) MPI_Recv(&part, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (is("serial")) {
            MPI_Reduce(&part, &total, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
            if (rank == 0) work(USUAL_MS);
            MPI_Bcast(&total, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
        } else {
            MPI_Allreduce(&part, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        }
    }
    return MPI_Finalize();
}
