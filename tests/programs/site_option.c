/* A site's own Slurm plugin. It adds --flavour to srun and sbatch, and notes each value in ./flavours.
 * The struct is `spank_option` of slurm/spank.h. */
#include <stdio.h>

const char plugin_name[] = "flavour", plugin_type[] = "spank";
const unsigned plugin_version = VERSION;

struct option {
    const char *name, *argument, *usage;
    int has_argument, value;
    int (*callback)(int, const char *, int);
};

int spank_option_register(void *handle, struct option *option);

static int note(int value, const char *argument, int remote) {
    FILE *file = fopen("flavours", "a");
    (void)value, (void)remote;
    return file ? (fprintf(file, "%s\n", argument), fclose(file)) : 0;
}

int slurm_spank_init(void *handle, int count, char **arguments) {
    static struct option flavour = {"flavour", "NAME", "what the job tastes of", 1, 0, note};
    (void)count, (void)arguments;
    return spank_option_register(handle, &flavour);
}
