// Two ranks smooth a field on their GPUs and add up its first value after every step. Rank 1 makes
// four times as many passes, so rank 0 spends most of the run waiting for it in MPI_Allreduce.
//
//   nvcc -c slow_gpu_rank.cu $(mpicc -show | grep -o -- ' -I[^ ]*')
//   mpicc slow_gpu_rank.o -o slow_gpu_rank -L"$CUDA_HOME/lib64" -lcudart_static -lstdc++ -ldl -lrt -lpthread
//   rankscope run -- mpirun -np 2 ./slow_gpu_rank
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <cuda_runtime.h>
#include <mpi.h>

#include <cstdio>
#include <utility>

constexpr int STEPS = 50, PASSES = 2, SLOW_RANK = 1, SLOW_PASSES = 8;
constexpr int BLOCKS = 16, THREADS = 256, CELLS = BLOCKS * THREADS;
constexpr long long PASS_NS = 5000000;

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "slow_gpu_rank: %s\n", cudaGetErrorString(status));
  MPI_Abort(MPI_COMM_WORLD, 1);
}

__device__ long long now_ns() {
  long long ns;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
  return ns;
}

// A pass lasts a set time, so that the imbalance is the same on every model of GPU.
template <class Real> __global__ void smooth(const Real *from, Real *to) {
  long long start = now_ns();
  int cell = blockIdx.x * blockDim.x + threadIdx.x;
  to[cell] = (from[(cell + CELLS - 1) % CELLS] + from[(cell + 1) % CELLS]) / 2 + 1;
  while (now_ns() - start < PASS_NS) {}
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  int rank, gpus;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  check(cudaGetDeviceCount(&gpus));
  check(cudaSetDevice(rank % gpus));

  float *field, *next;
  check(cudaMalloc(&field, CELLS * sizeof(float)));
  check(cudaMalloc(&next, CELLS * sizeof(float)));
  check(cudaMemset(field, 0, CELLS * sizeof(float)));
  MPI_Barrier(MPI_COMM_WORLD);

  float total = 0;
  for (int step = 0; step < STEPS; step++) {
    for (int pass = 0; pass < (rank == SLOW_RANK ? SLOW_PASSES : PASSES); pass++) {
      smooth<float><<<BLOCKS, THREADS>>>(field, next);
      std::swap(field, next);
    }
    check(cudaGetLastError());
    check(cudaDeviceSynchronize());
    float first;
    check(cudaMemcpy(&first, field, sizeof first, cudaMemcpyDeviceToHost));
    MPI_Allreduce(&first, &total, 1, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  }
  if (rank == 0) printf("total %g\n", total);
  MPI_Finalize();
}
