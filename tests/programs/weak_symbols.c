/* Says which optional functions it can see. With -DWHO it is a library, and asks in its constructor.
 * As a program it then loads the libraries that its arguments name. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

#define OPTIONAL(name) extern int name() __attribute__((weak));
#define SHOW(name) if (name) printf(" " #name);
#define ALL(each) \
    each(MPI_Init) each(PMPI_Send) each(MPI_Send_c) each(ncclAllReduce) each(cuptiSubscribe) each(acc_register_library)
ALL(OPTIONAL)

static int (*volatile in_data)() = MPI_Init;

static void ask(const char *who) {
    printf("%s has:", who);
    ALL(SHOW)
    if (in_data) printf(" MPI_Init=%d", in_data(0, 0));
    puts("");
    if (!dlsym(RTLD_DEFAULT, "MPI_Barrier")) puts(dlerror());
}

#ifdef WHO
__attribute__((constructor)) static void start(void) { ask(WHO); }
#else
int main(int count, char **words) {
    ask("main");
    for (int i = 1; i < count; i++)
        if (!dlopen(words[i], RTLD_NOW | RTLD_GLOBAL)) puts(dlerror());
    return 0;
}
#endif
