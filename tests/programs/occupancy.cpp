// NVIDIA's own answer for a launch's occupancy, from cuda_occupancy.h.
//
// Reads lines of: major minor warps shared_bytes_per_multiprocessor threads registers shared_bytes.
// Writes for each: how many blocks fit, and what limits them.

#include <cuda_occupancy.h>

#include <cstdio>

int main() {
  cudaOccDeviceProp gpu;
  cudaOccFuncAttributes kernel;
  cudaOccDeviceState state;
  int warps, threads;
  while (std::scanf("%d %d %d %zu %d %d %zu", &gpu.computeMajor, &gpu.computeMinor, &warps,
                    &gpu.sharedMemPerMultiprocessor, &threads, &kernel.numRegs, &kernel.sharedSizeBytes) == 7) {
    gpu.warpSize = 32;
    gpu.numSms = 100;
    gpu.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024;
    gpu.maxThreadsPerMultiprocessor = warps * gpu.warpSize;
    gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536;
    gpu.sharedMemPerBlock = 48 << 10;
    gpu.reservedSharedMemPerBlock = gpu.computeMajor >= 8 ? 1024 : 0;
    gpu.sharedMemPerBlockOptin = gpu.sharedMemPerMultiprocessor - gpu.reservedSharedMemPerBlock;
    kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;

    cudaOccResult result;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, threads, 0)) return 1;
    unsigned limits = result.limitingFactors;
    std::printf("%d%s%s%s%s\n", result.activeBlocksPerMultiprocessor,
                limits & OCC_LIMIT_WARPS ? " Warps" : "", limits & OCC_LIMIT_REGISTERS ? " Registers" : "",
                limits & OCC_LIMIT_SHARED_MEMORY ? " SharedMemory" : "", limits & OCC_LIMIT_BLOCKS ? " Blocks" : "");
  }
}
