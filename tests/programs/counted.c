/* For -pg: functions whose calls are known, one static and one recursive. Rank r makes r + 1 rounds. */
#include <stdlib.h>

static volatile double sum;

__attribute__((noipa)) static void light(void) {
    for (int i = 0; i < 2000; i++) sum += i;
}

__attribute__((noipa)) void heavy(void) {
    for (int i = 0; i < 400000; i++) sum += i;
    light();
    sum += 1;
}

__attribute__((noipa)) void descend(int depth) {
    if (depth > 0) descend(depth - 1);
    light();
    sum += 1;
}

int main(void) {
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    for (int round = 0; round < 100 * (rank ? atoi(rank) + 1 : 1); round++) {
        heavy();
        descend(49);
    }
    return 0;
}
