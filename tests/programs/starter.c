/* starter threads|hidden: becomes, by a detour, a program that works for half a second.
 *
 * With `threads` it execs many times from a second thread, and leaves the probe behind. With `hidden` the work is
 * done by a child, which is at first ./unreadable, a copy that no profiler may watch, and then a launcher's rank. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { EXECS = 40 };

static volatile double sink;

__attribute__((noinline)) static void work(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC / 2; clock() < end;)
        for (int i = 0; i < 1000000; i++) sink += i;
}

/* The count of execs so far is the length of the second argument. */
static void *exec_again(void *so_far) {
    char more[EXECS + 2] = "";
    memset(more, 'x', strlen(so_far) + 1);
    usleep(12000);
    execve("./starter", (char *[]){"./starter", strlen(more) < EXECS ? "threads" : "work", more, NULL}, (char *[]){NULL});
    abort();
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (!strcmp(argv[1], "work")) {
        work();
    } else if (!strcmp(argv[1], "threads")) {
        if (argc < 3) usleep(60000);
        pthread_create(&thread, NULL, exec_again, argc < 3 ? "" : argv[2]);
        pthread_join(thread, NULL);
    } else if (!strcmp(argv[1], "hidden")) {
        if (!fork()) execl("./unreadable", "./unreadable", "wait", NULL);
        wait(NULL);
    } else {
        usleep(500000);
        setenv("PMI_RANK", "0", 1);
        execl("./starter", "./starter", "work", NULL);
    }
    return 0;
}
