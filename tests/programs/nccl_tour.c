// Uses NCCL in every way that rankscope knows, on four ranks. Each operation has a count of its own,
// by which tests/e2e/nccl.rs finds it.
#include <mpi.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>

#include "gpu.h"

#define OK(call) \
  if ((call) != ncclSuccess) fprintf(stderr, "%s failed\n", #call), exit(1)
#define SUM(count, comm) ncclAllReduce(NULL, NULL, count, ncclInt8, ncclSum, comm, NULL)

static int rank;

static ncclUniqueId shared_id(void) {
  ncclUniqueId id;
  OK(ncclGetUniqueId(&id));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  return id;
}

static void finish(ncclResult_t result, ncclComm_t comm) {
  while (result == ncclInProgress) host_sleep(100 * GPU_US), ncclCommGetAsyncError(comm, &result);
  OK(result);
}

static void every_operation(ncclComm_t comm) {
  cudaStream_t stream = gpu_stream(1);
  ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
  OK(ncclAllReduce(NULL, NULL, 101, ncclFloat32, ncclMax, comm, stream));
  OK(ncclAllGather(NULL, NULL, 102, ncclBfloat16, comm, stream));
  OK(ncclReduceScatter(NULL, NULL, 103, ncclFloat64, ncclSum, comm, stream));
  OK(ncclBroadcast(NULL, NULL, 104, ncclInt32, 1, comm, stream));
  OK(ncclBcast(NULL, 105, ncclUint8, 2, comm, stream));
  OK(ncclReduce(NULL, NULL, 106, ncclInt64, ncclProd, 3, comm, stream));
  OK(ncclAlltoAll(NULL, NULL, 107, ncclFloat16, comm, stream));
  OK(ncclGather(NULL, NULL, 108, ncclFloat8e4m3, 1, comm, stream));
  OK(ncclScatter(NULL, NULL, 109, ncclUint64, 2, comm, stream));
  OK(ncclReduceConfig(NULL, NULL, 110, ncclUint32, ncclSum, 1, comm, stream, &config));
  if (ncclSend(NULL, 111, ncclFloat8e5m2, 99, comm, stream) != ncclInvalidArgument) exit(1);
  gpu_device_synchronize();
}

// In the reversed communicator each rank sends to the next, which in the world is the one before.
static void nested_groups(ncclComm_t reversed, ncclComm_t world) {
  int own = 3 - rank;
  OK(ncclGroupStart());
  OK(ncclAllGather(NULL, NULL, 201, ncclInt8, world, gpu_stream(2)));
  OK(ncclGroupStart());
  OK(ncclSend(NULL, 202, ncclInt8, (own + 1) % 4, reversed, NULL));
  OK(ncclRecv(NULL, 202, ncclInt8, (own + 3) % 4, reversed, NULL));
  OK(ncclGroupEnd());
  OK(ncclGroupEnd());
  gpu_device_synchronize();
}

static void children(ncclComm_t world) {
  ncclComm_t some, halves, columns, alone, rest;
  OK(ncclCommSplit(world, rank == 1 ? NCCL_SPLIT_NOCOLOR : 7, -rank, &some, NULL));
  if (some) OK(SUM(301, some));
  OK(ncclGroupStart());
  OK(ncclCommSplit(world, rank / 2, rank, &halves, NULL));
  OK(ncclCommSplit(world, rank % 2, rank, &columns, NULL));
  OK(ncclGroupEnd());
  OK(SUM(302, columns));
  OK(SUM(303, halves));
  OK(ncclCommSplit(halves, rank, 0, &alone, NULL));
  OK(SUM(304, alone));
  gpu_device_synchronize();

  ncclComm_t freed = halves;
  OK(ncclCommAbort(halves));
  if (rank != 2) {
    OK(ncclCommShrink(world, (int[]){2}, 1, &rest, NULL, NCCL_SHRINK_DEFAULT));
    if (rest != freed) fprintf(stderr, "the handle was not used again\n"), exit(1);
    OK(SUM(305, rest));
  }
  gpu_device_synchronize();
}

static void without_blocking(void) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t comm, pair;
  ncclResult_t result = ncclCommInitRankConfig(&comm, 4, shared_id(), rank, &config);
  finish(result, comm);
  finish(SUM(401, comm), comm);
  finish(ncclCommSplit(comm, rank == 0 || rank == 3, rank, &pair, &config), comm);
  finish(SUM(402, pair), pair);
  gpu_device_synchronize();
}

static void graphs(ncclComm_t world, ncclComm_t reversed) {
  GpuGraph graphs[2];
  for (int i = 0; i < 2; i++) {
    gpu_begin_capture();
    gpu_launch(NULL, (GpuKernel){.name = "work", .duration_ns = GPU_US});
    OK(SUM(501 + 2 * i, world));
    OK(SUM(502 + 2 * i, reversed));
    graphs[i] = gpu_end_capture();
  }
  for (int launch = 0; launch < 5; launch++) gpu_graph_launch(graphs[launch % 2]);
  gpu_device_synchronize();
}

int main(void) {
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  ncclComm_t world, reversed;
  OK(ncclCommInitRank(&world, 4, shared_id(), rank));
  ncclUniqueId ids[] = {shared_id(), shared_id()};
  OK(ncclCommInitRankScalable(&reversed, 4, 3 - rank, 2, ids, NULL));

  // MPI's communicators are numbered among NCCL's.
  MPI_Comm backward;
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &backward);
  MPI_Bcast(&(int){0}, 1, MPI_INT, 0, backward);

  every_operation(reversed);
  nested_groups(reversed, world);
  children(world);
  without_blocking();
  graphs(world, reversed);
  OK(ncclCommFinalize(world));
  OK(ncclCommDestroy(world));
  return MPI_Finalize();
}
