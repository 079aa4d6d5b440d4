/* Preloaded, it puts the wall clock of Slurm task N ahead by N times 50 ms. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <time.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    static int (*real)(clockid_t, struct timespec *);
    if (!real) real = (int (*)(clockid_t, struct timespec *))dlsym(RTLD_NEXT, "clock_gettime");
    int result = real(clock, time);
    if (clock == CLOCK_REALTIME && getenv("SLURM_PROCID")) {
        long ns = time->tv_nsec + 50000000L * atoi(getenv("SLURM_PROCID"));
        time->tv_sec += ns / 1000000000, time->tv_nsec = ns % 1000000000;
    }
    return result;
}
