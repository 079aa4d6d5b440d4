/* Spends its time in known ways, prints how long each took by its own clocks, and is then killed.
 * Built with -DPLUGIN it is the library that it loads. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <omp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

static long long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

#define FOR_CPU_MS(ms) for (long long end = now(CLOCK_THREAD_CPUTIME_ID) + ms * 1000000LL; now(CLOCK_THREAD_CPUTIME_ID) < end;)
#define BURN(ms) FOR_CPU_MS(ms) for (volatile int i = 0; i < 500000; i++)
#define APART __attribute__((noinline))

#ifdef PLUGIN
void *late(void *unused) {
    BURN(300);
    return unused;
}
#else
APART void alone_in_a_region(void) { BURN(300); }

APART void deep(int depth) {
    volatile char frame[1024];
    frame[0] = 0;
    if (depth > 0) deep(depth - 1);
    else BURN(400);
    frame[1] = frame[0];
}

APART void in_kernel(void) {
    static char zeros[1 << 22];
    int file = open("/dev/zero", O_RDONLY);
    FOR_CPU_MS(300) if (read(file, zeros, sizeof zeros) < 0) return;
}

APART long long nap(void) {
    long long began = now(CLOCK_MONOTONIC);
    usleep(400000);
    return now(CLOCK_MONOTONIC) - began;
}

static void *unlock(void *file) {
    usleep(300000);
    flock(*(int *)file, LOCK_UN);
    return NULL;
}

APART long long await_file(void) {
    int held = open("lock", O_CREAT | O_RDWR, 0600), wanted = open("lock", O_RDWR);
    pthread_t holder;
    flock(held, LOCK_EX);
    pthread_create(&holder, NULL, unlock, &held);
    long long began = now(CLOCK_MONOTONIC);
    flock(wanted, LOCK_EX);
    return now(CLOCK_MONOTONIC) - began;
}

int main(void) {
    pthread_t thread;
    deep(24);
    in_kernel();
    long long asleep = nap(), io = await_file();
    pthread_create(&thread, NULL, (void *(*)(void *))dlsym(dlopen("./plugin.so", RTLD_NOW), "late"), NULL);
    pthread_join(thread, NULL);
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num() == 0) alone_in_a_region();
    printf("%lld %lld %lld\n", asleep, io, now(CLOCK_THREAD_CPUTIME_ID));
    fflush(stdout);
    raise(SIGKILL);
}
#endif
