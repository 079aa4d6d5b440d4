/* A Slurm plugin for srun that takes its image from the environment, as Pyxis does and under a name of its own
 * too. Rankscope is not in that image, so the step fails. */
#include <stdlib.h>

const char plugin_name[] = "container", plugin_type[] = "spank";
const unsigned plugin_version = VERSION;

int slurm_spank_init_post_opt(void *handle, int count, char **arguments) {
    (void)handle, (void)count, (void)arguments;
    int has_image = getenv("PYXIS_CONTAINER_IMAGE") || getenv("SITE_IMAGE") ||
                    getenv("_SLURM_SPANK_OPTION_pyxis_container_image");
    return has_image ? -1 : 0;
}
