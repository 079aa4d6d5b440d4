/* Six ways to communicate, with one delay planted in one rank and one function.
 *
 *   planted ring|halo|pipeline|master|split|polling [RANK FUNCTION compute|sleep MS]
 *
 * FUNCTION is advect, diffuse or project. The usual work is mostly a sleep, so that the ranks need no
 * cores of their own. The slow rank prints the lines of the two MPI calls around its delay. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifndef STEPS
#define STEPS 16
#endif
enum { USUAL_MS = 7 };
#define WORLD MPI_COMM_WORLD

static int rank, size, step, is_master;
static int slow_rank = -1, computes, delay_ms;
static const char *slow_function = "";
static int last_line, line_before_delay;
static volatile double sink;

static void note(int line) {
    if (line_before_delay && step == STEPS / 2 + 1) printf("delay between lines %d and %d\n", line_before_delay, line);
    line_before_delay = 0;
    last_line = line;
}
/* The statement after the call keeps it from becoming a jump, which would leave no trace of its line. */
#define AT(call) (note(__LINE__), call, sink++)

static double cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static void doze(int ms) {
    struct timespec length = {ms / 1000, ms % 1000 * 1000000L};
    while (nanosleep(&length, &length)) {}
}

#define PHASE(name)                                                                  \
    __attribute__((noinline)) static void name(void) {                               \
        int is_slow = rank == slow_rank && !strcmp(slow_function, #name);            \
        double end = cpu_ms() + (is_master ? 0 : 0.2) + (is_slow && computes ? delay_ms : 0); \
        while (cpu_ms() < end)                                                       \
            for (int i = 0; i < 20000; i++) sink += i * sizeof #name;                \
        int ms = (is_master ? 0 : USUAL_MS) + (is_slow && !computes ? delay_ms : 0); \
        if (ms) doze(ms);                                                            \
        if (is_slow) line_before_delay = last_line;                                  \
    }
PHASE(advect)
PHASE(diffuse)
PHASE(project)

static double out[2], in[2];
static int left, right;
static MPI_Comm half;

static void ring(void) {
    advect(), diffuse();
    AT(MPI_Sendrecv(out, 1, MPI_DOUBLE, right, 0, in, 1, MPI_DOUBLE, left, 0, WORLD, MPI_STATUS_IGNORE));
    project();
    AT(MPI_Send(out, 1, MPI_DOUBLE, right, 1, WORLD));
    AT(MPI_Recv(in, 1, MPI_DOUBLE, left, 1, WORLD, MPI_STATUS_IGNORE));
}

static void halo(void) {
    MPI_Request requests[4];
    advect(), diffuse();
    AT(MPI_Irecv(&in[0], 1, MPI_DOUBLE, left, 0, WORLD, &requests[0]));
    AT(MPI_Irecv(&in[1], 1, MPI_DOUBLE, right, 1, WORLD, &requests[1]));
    AT(MPI_Isend(&out[0], 1, MPI_DOUBLE, right, 0, WORLD, &requests[2]));
    AT(MPI_Isend(&out[1], 1, MPI_DOUBLE, left, 1, WORLD, &requests[3]));
    project();
    MPI_Status statuses[4];
    AT(MPI_Waitall(4, requests, statuses));
}

static void pipeline(void) {
    if (rank > 0) AT(MPI_Recv(in, 1, MPI_DOUBLE, left, 0, WORLD, MPI_STATUS_IGNORE));
    advect(), diffuse(), project();
    if (rank < size - 1) AT(MPI_Send(out, 1, MPI_DOUBLE, right, 0, WORLD));
}

static void master(void) {
    if (is_master) {
        advect(), diffuse(), project();
        for (int worker = 1; worker < size; worker++) AT(MPI_Send(out, 1, MPI_DOUBLE, worker, 0, WORLD));
        for (int worker = 1; worker < size; worker++)
            AT(MPI_Recv(in, 1, MPI_DOUBLE, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE));
    } else {
        AT(MPI_Recv(in, 1, MPI_DOUBLE, 0, 0, WORLD, MPI_STATUS_IGNORE));
        advect(), diffuse(), project();
        AT(MPI_Send(out, 1, MPI_DOUBLE, 0, 0, WORLD));
    }
}

static void split(void) {
    advect();
    AT(MPI_Allreduce(out, in, 1, MPI_DOUBLE, MPI_SUM, half));
    diffuse(), project();
    AT(MPI_Barrier(half));
    if (step % 4 == 3) AT(MPI_Barrier(WORLD));
}

static void polling(void) {
    MPI_Request request;
    int done = 0;
    advect();
    AT(MPI_Irecv(in, 1, MPI_DOUBLE, left, 0, WORLD, &request));
    diffuse(), project();
    AT(MPI_Send(out, 1, MPI_DOUBLE, right, 0, WORLD));
    while (!done) AT(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*step)(void);
    } patterns[] = {{"ring", ring},     {"halo", halo},   {"pipeline", pipeline},
                    {"master", master}, {"split", split}, {"polling", polling}};
    void (*chosen)(void) = NULL;
    for (size_t i = 0; argc > 1 && i < sizeof patterns / sizeof *patterns; i++)
        if (!strcmp(argv[1], patterns[i].name)) chosen = patterns[i].step;
    if (!chosen || (argc != 2 && argc != 6)) {
        fputs("usage: planted ring|halo|pipeline|master|split|polling [RANK FUNCTION compute|sleep MS]\n", stderr);
        return 2;
    }
    if (argc == 6) {
        slow_rank = atoi(argv[2]), slow_function = argv[3];
        computes = !strcmp(argv[4], "compute"), delay_ms = atoi(argv[5]);
    }

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    /* No message may reach a rank that is still in MPI_Init: see docs/slurm.md. */
    doze(50);
    MPI_Comm_split(WORLD, rank % 2, rank, &half);
    left = (rank + size - 1) % size, right = (rank + 1) % size, is_master = chosen == master && rank == 0;
    for (step = 0; step < STEPS; step++) chosen();
    return MPI_Finalize();
}
