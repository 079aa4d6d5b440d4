/* A job for the sweep's tests, which suffers what it is told to: troubled TROUBLE
 *
 * Each rank spins for 100 ms by the clock and sleeps for 300, so that a busy machine changes little. Then all meet.
 *   none     nothing else happens
 *   slow     it sleeps five times as long
 *   pause    it is stopped for a second
 *   stray    it first spins for 800 ms, on the core that a hog has
 *   files    rank 1 first writes a file over and over for a second
 *
 * `troubled hog` is no part of a job. It spins until there is a file `calm`, for a minute at most. */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

__attribute__((noinline)) void spin(double seconds) {
    for (double end = now() + seconds; now() < end;) {}
}

static void be_stopped(void) {
    if (fork() == 0) {
        kill(getppid(), SIGSTOP);
        sleep(1);
        kill(getppid(), SIGCONT);
        _exit(0);
    }
    wait(NULL);
}

static void take_first_core(void) {
    cpu_set_t cpus;
    int first = 0;
    sched_getaffinity(0, sizeof cpus, &cpus);
    while (!CPU_ISSET(first, &cpus)) first++;
    CPU_ZERO(&cpus);
    CPU_SET(first, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
}

static int hog(void) {
    take_first_core();
    for (double end = now() + 60; now() < end && access("calm", F_OK);) spin(0.01);
    return 0;
}

static void share_core(void) {
    take_first_core();
    setpriority(PRIO_PROCESS, 0, 15);
    spin(0.8);
}

static void rewrite(void) {
    static char piece[1 << 18];
    MPI_File file;
    MPI_File_open(MPI_COMM_SELF, "pieces", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    for (double end = now() + 1; now() < end;) MPI_File_write_at(file, 0, piece, sizeof piece, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
}

int main(int argc, char **argv) {
    int rank;
    if (!strcmp(argv[1], "hog")) return hog();
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!strcmp(argv[1], "pause")) be_stopped();
    if (!strcmp(argv[1], "stray")) share_core();
    if (!strcmp(argv[1], "files") && rank == 1) rewrite();
    spin(0.1);
    usleep(strcmp(argv[1], "slow") ? 300000 : 1500000);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
