/* A library that passes prctl on, and writes down the command line of each process that is named as a tracer. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/prctl.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

int prctl(int option, unsigned long a, unsigned long b, unsigned long c, unsigned long d) {
    if (option == PR_SET_PTRACER) {
        char path[64], words[4096];
        snprintf(path, sizeof path, "/proc/%lu/cmdline", a);
        int in = open(path, O_RDONLY), out = open("tracers", O_WRONLY | O_APPEND | O_CREAT, 0600);
        ssize_t length = read(in, words, sizeof words - 1);
        for (ssize_t at = 0; at < length; at++) words[at] = words[at] ? words[at] : ' ';
        dprintf(out, "%d %.*s\n", getpid(), (int)(length > 0 ? length : 0), words);
        close(in);
        close(out);
    }
    return (int)syscall(SYS_prctl, option, a, b, c, d);
}
