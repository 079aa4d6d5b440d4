/* Preloaded, this does to a process what an NFS client does: a file that was once missing stays missing, unless
 * the process itself creates it. Each path that it opens is added to the file $OPENED. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char *missing[4096];
static int count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void note(const char *path) {
    int log = getenv("OPENED") ? openat(AT_FDCWD, getenv("OPENED"), O_WRONLY | O_APPEND | O_CREAT, 0644) : -1;
    if (log >= 0) dprintf(log, "%s\n", path), close(log);
}

static int is_remembered(const char *path, int is_missing_now) {
    int found = 0;
    pthread_mutex_lock(&lock);
    for (int i = 0; i < count; i++) found |= strcmp(missing[i], path) == 0;
    if (is_missing_now && !found && count < 4096) missing[count++] = strdup(path);
    pthread_mutex_unlock(&lock);
    return found;
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    note(path);
    if (!(flags & O_CREAT) && (is_remembered(path, 0) || (access(path, F_OK) && (is_remembered(path, 1), 1))))
        return errno = ENOENT, -1;
    return openat(AT_FDCWD, path, flags, mode);
}
