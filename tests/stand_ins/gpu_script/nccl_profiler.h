// Versions 5 and 6 of NCCL's profiler interface, as far as the stand-in uses them. The wheel has no header.
#pragma once
#include <nccl.h>
#include <stdbool.h>
#include <stdint.h>

enum {
  PROFILE_GROUP = 1 << 0,
  PROFILE_COLL = 1 << 1,
  PROFILE_P2P = 1 << 2,
  // The proxy's, the kernel channels' and the network's. They change what a job's threads and kernels do.
  PROFILE_COSTLY = 0x1f << 3,
  PROFILE_GROUP_API = 1 << 8,
  PROFILE_COLL_API = 1 << 9,
  PROFILE_P2P_API = 1 << 10,
  PROFILE_KERNEL_LAUNCH = 1 << 11,
  PROFILE_CE_COLL = 1 << 12,
};

enum { GROUP_START_RETURNS = 23, GROUP_END_BEGINS = 24 };

typedef struct {
  uint64_t type;
  void *parent;
  int rank;
  union {
    struct { bool is_captured; int depth; } group_api;
    struct { const char *function; size_t count; const char *datatype; int root; void *stream; bool is_captured; } coll_api;
    struct { const char *function; size_t count; const char *datatype; void *stream; bool is_captured; } p2p_api;
    struct { void *stream; } kernel_launch;
    struct { const char *function; void *buffer; const char *datatype; size_t count; int peer; } p2p;
    char all[88];
  };
} ProfilerEvent;

typedef struct {
  const char *name;
  ncclResult_t (*init)(void **context, uint64_t hash, int *mask, const char *name, int nodes, int size, int rank, void *logger);
  ncclResult_t (*start)(void *context, void **handle, ProfilerEvent *event);
  ncclResult_t (*stop)(void *handle);
  ncclResult_t (*record_state)(void *handle, int state, void *arguments);
  ncclResult_t (*finalize)(void *context);
} Profiler;
