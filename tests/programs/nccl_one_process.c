// Drives three GPUs from one thread. The operation's count tells each GPU's call from the others.
#include <nccl.h>

#include "gpu.h"

int main(void) {
  ncclComm_t comms[3];
  const int devices[] = {2, 0, 1};
  if (ncclCommInitAll(comms, 3, devices)) return 1;
  ncclGroupStart();
  for (int rank = 0; rank < 3; rank++) {
    gpu_set_device(devices[rank]);
    ncclAllReduce(NULL, NULL, 10 + devices[rank], ncclInt8, ncclSum, comms[rank], gpu_stream(0));
  }
  if (ncclGroupEnd()) return 1;
  for (int device = 0; device < 3; device++) gpu_set_device(device), gpu_device_synchronize();
  return 0;
}
