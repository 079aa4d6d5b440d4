// Starts three ranks by itself, each on the GPU of its number, with no launcher to name them.
#include <nccl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpu.h"

int main(void) {
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  for (int rank = 2; rank >= 0; rank--) {
    if (fork() != 0) continue;
    ncclComm_t comm;
    gpu_set_device(rank);
    if (ncclCommInitRank(&comm, 3, id, rank) || ncclAllReduce(NULL, NULL, 1, ncclInt8, ncclSum, comm, NULL)) return 1;
    gpu_device_synchronize();
    return 0;
  }
  for (int status; wait(&status) > 0;)
    if (status != 0) return 1;
  return 0;
}
