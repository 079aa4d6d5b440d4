/* causes CASE [LATE]: jobs whose loss has one known cause. Rank LATE needs 40 ms a round, and the others 10 ms. */
#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef RANGES
#include <nvToolsExt.h>
#endif

#define WORLD MPI_COMM_WORLD
enum { ROUNDS = 20, COUNT = 1024 };
static int rank, size, late = -1, word;
static double own[COUNT], gathered[8 * COUNT];
static volatile double sink;

static void work(void) { usleep(rank == late ? 40000 : 10000); }
static void agree(void) { MPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_INT, MPI_SUM, WORLD); }
#define EACH_ROUND for (int round = 0; round < ROUNDS; round++)

static void barrier(void) { EACH_ROUND work(), MPI_Barrier(WORLD); }
static void bcast(void) { EACH_ROUND work(), MPI_Bcast(own, COUNT, MPI_DOUBLE, 0, WORLD), agree(); }
static void gather(void) { EACH_ROUND work(), MPI_Gather(own, COUNT, MPI_DOUBLE, gathered, COUNT, MPI_DOUBLE, 0, WORLD); }
static void reduce(void) { EACH_ROUND work(), MPI_Reduce(own, gathered, COUNT, MPI_DOUBLE, MPI_SUM, 0, WORLD); }
static void scatter(void) { EACH_ROUND work(), MPI_Scatter(gathered, COUNT, MPI_DOUBLE, own, COUNT, MPI_DOUBLE, 0, WORLD); }

static MPI_Win window(void) {
    MPI_Win made;
    int *memory;
    MPI_Win_allocate(64, sizeof *memory, MPI_INFO_NULL, WORLD, &memory, &made);
    return made;
}

static void fence(void) {
    MPI_Win shared = window();
    EACH_ROUND work(), MPI_Win_fence(0, shared);
    MPI_Win_free(&shared);
}

/* The late rank holds the lock while it works. */
static void lock(void) {
    MPI_Win shared = window();
    EACH_ROUND {
        if (rank != late) work();
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, shared);
        if (rank == late) work();
        MPI_Win_unlock(0, shared);
        MPI_Barrier(WORLD);
    }
    MPI_Win_free(&shared);
}

static void file(void) {
    MPI_File out;
    MPI_Datatype comb;
    MPI_File_open(WORLD, "out", MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &out);
    MPI_Type_vector(16, 1, size, MPI_DOUBLE, &comb);
    MPI_Type_commit(&comb);
    MPI_File_set_view(out, 8 * rank, MPI_DOUBLE, comb, "native", MPI_INFO_NULL);
    EACH_ROUND work(), MPI_File_write_all(out, own, 16, MPI_DOUBLE, MPI_STATUS_IGNORE);
    MPI_File_close(&out);
}

/* Rank 2 broadcasts to ranks 0 and 1 over an intercommunicator. */
static void inter(void) {
    MPI_Comm side, bridge;
    MPI_Comm_split(WORLD, rank / 2, rank, &side);
    MPI_Intercomm_create(side, 0, WORLD, rank < 2 ? 2 : 0, 1, &bridge);
    int root = rank < 2 ? 0 : rank == 2 ? MPI_ROOT : MPI_PROC_NULL;
    EACH_ROUND work(), MPI_Bcast(&word, 1, MPI_INT, root, bridge), MPI_Barrier(bridge);
}

/* Rank 0's small sends fill the queue while rank 1 is away for 1 s. */
static void queue(void) {
    if (rank == 1) sleep(1);
    for (int sent = 0; sent < 100000; sent++) {
        if (rank == 0) MPI_Send(&word, 1, MPI_INT, 1, 0, WORLD);
        else MPI_Recv(&word, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        if (sent % 100 == 0) usleep(100);
    }
    MPI_Barrier(WORLD);
}

/* Three blocks pass down the ranks, so each rank works for three of six stages. */
static void wavefront(void) {
    for (int block = 0; block < 30; block++) {
        if (rank > 0) MPI_Recv(&word, 1, MPI_INT, rank - 1, 0, WORLD, MPI_STATUS_IGNORE);
        work();
        if (rank + 1 < size) MPI_Send(&word, 1, MPI_INT, rank + 1, 0, WORLD);
        if (block % 3 == 2) agree();
    }
}

static void *spin(void *nothing) {
    for (;;) sink++;
    return nothing;
}

/* Nothing waits for the threads that share each rank's core. */
static void helpers(void) {
    pthread_t threads[2];
    for (int nth = 0; nth < 2; nth++) pthread_create(&threads[nth], NULL, spin, NULL);
    barrier();
}

static void *await_word(void *nothing) {
    MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    return nothing;
}

static void listener(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, await_word, NULL);
    EACH_ROUND usleep(40000), MPI_Barrier(WORLD);
    MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF);
    pthread_join(thread, NULL);
}

__attribute__((noinline)) void force(long usual, long extra) {
    for (long step = 0; step < usual; step++) sink += step;
    sink = 0;
    for (long step = 0; step < extra; step++) sink -= step; /* the late line */
}

static void line(void) { EACH_ROUND force(8000000, rank == late ? 6000000 : 0), MPI_Barrier(WORLD); }

/* The late rank is late in the first 25 of 60 marked steps. */
static void early(void) {
#ifdef RANGES
    for (int step = 0; step < 60; step++) {
        nvtxRangePushA("step");
        if (step == 25) late = -1;
        work(), agree();
        nvtxRangePop();
    }
#endif
}

#define CASE(name) if (!strcmp(argv[1], #name)) name()
int main(int argc, char **argv) {
    int level;
    MPI_Init_thread(&argc, &argv, strcmp(argv[1], "listener") ? MPI_THREAD_FUNNELED : MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    if (argc > 2) late = atoi(argv[2]);
    CASE(barrier); CASE(bcast); CASE(gather); CASE(reduce); CASE(scatter); CASE(fence); CASE(lock); CASE(file);
    CASE(inter); CASE(queue); CASE(wavefront); CASE(helpers); CASE(listener); CASE(line); CASE(early);
    return MPI_Finalize();
}
