// Plays a CUDA program and its driver: starts the injection library as cuInit does, lets the replay
// run, and ends.
//
//   host MILLISECONDS [exit | kill | fork] [LIBRARY to load first]
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int fail(const char *reason) {
  fprintf(stderr, "host: %s\n", reason ? reason : "the probe is not in CUDA_INJECTION64_PATH");
  return 1;
}

int main(int argc, char **argv) {
  if (argc < 2) return fail("how many milliseconds?");
  const char *ending = argc > 2 ? argv[2] : "exit";
  if (argc > 3 && !dlopen(argv[3], RTLD_NOW)) return fail(dlerror());

  const char *path = getenv("CUDA_INJECTION64_PATH");
  void *injection = path ? dlopen(path, RTLD_NOW) : NULL;
  int (*initialize)(void) = injection ? (int (*)(void))dlsym(injection, "InitializeInjection") : NULL;
  if (!initialize) return fail(dlerror());
  if (!initialize()) return fail("InitializeInjection reported a failure");
  if (dlerror()) return fail("the injection left an error for the application to find");

  long ms = atol(argv[1]);
  if (nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000}, NULL)) return fail("the sleep was interrupted");

  if (strcmp(ending, "kill") == 0) raise(SIGKILL);
  if (strcmp(ending, "fork") == 0) {
    // The child leaves through the exit handlers that it inherited, as a data loader's worker may.
    pid_t child = fork();
    if (child == 0) {
      alarm(5);
      exit(0);
    }
    int status = -1;
    if (waitpid(child, &status, 0) != child || status != 0) return fail("the forked child did not end well");
  }
  return 0;
}
