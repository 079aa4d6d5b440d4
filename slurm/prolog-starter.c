/* Turns `env`, as Slurm's task prolog, into task-prolog.sh. probe/src/inheritance/srun.rs says why.
 * It is loaded through LD_AUDIT, and so runs before any library that the user preloads. */
#include <string.h>
#include <unistd.h>

/* In any other program, the loader then drops this library without a word. */
unsigned la_version(unsigned version) {
    (void)version;
    return 0;
}

/* Empties a variable, given with its `=`, and returns what it held. */
static char *take(char **variables, char *name) {
    for (; *variables; variables++) {
        if (strncmp(*variables, name, strlen(name)) != 0) continue;
        char *value = *variables + strlen(name);
        *variables = name;
        return value;
    }
    return "";
}

__attribute__((constructor)) static void start(int count, char **words, char **variables) {
    if (count != 1 || strcmp(words[0], "/usr/bin/env") != 0 || access("/bin/sh", X_OK) != 0) return;
    char *shell[] = {"sh", "-c", ". \"${SLURM_RANKSCOPE_PROBE%/*}/task-prolog.sh\" || :", "sh",
                     take(variables, "LD_PRELOAD="), take(variables, "LD_AUDIT="), 0};
    execve("/bin/sh", shell, variables);
}
