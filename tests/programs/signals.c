/* Writes its pid to `pid`, and then prints the number of each signal that it gets, until SIGTERM. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
    sigset_t all;
    int got = 0;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    FILE *file = fopen("pid", "w");
    fprintf(file, "%d\n", getpid());
    fclose(file);
    while (got != SIGTERM && !sigwait(&all, &got)) {
        printf("%d\n", got);
        fflush(stdout);
    }
}
