// What the parts of the NCCL stand-in share.
#pragma once
#include "gpu.h"
#include "nccl_profiler.h"
#include "node.h"

#pragma GCC visibility push(hidden)

struct ncclComm {
  // The first is ours and the second NCCL's, which is not always unique.
  uint64_t key, hash;
  int splits, rank, size, device;
  _Atomic bool is_used;
  bool is_blocking, prefers_copy_engines;
  _Atomic ncclResult_t state;
  void *profiler_context;
};

typedef struct {
  enum { JOIN, SPLIT, COLLECTIVE, COPY_ENGINES, SEND, RECEIVE } kind;
  ncclComm_t comm, *made;
  // Of a split.
  int split, color, key;
  // Of an operation. Its peer is a collective's root.
  const char *function, *kernel;
  size_t count;
  ncclDataType_t type;
  int peer;
  bool is_in_place;
  cudaStream_t stream;
  uint64_t duration_ns;
  // The plugin's handles, and whether it is told any more of the task.
  void *group_event, *call_event;
  bool is_profiled;
} Task;

// The release that the stand-in behaves like.
static inline int nccl_version(void) { return FIRST_NUMBER(NCCL_VERSION_CODE, "GPU_SCRIPT_NCCL_VERSION"); }

// nccl_launch.c: puts a group's operations on the GPU.
void launch_tasks(const Task *tasks, int count);
bool is_capturing(void);

// nccl_profiler.c: a communicator is made, or is freed.
void profiler_init(ncclComm_t comm);
void profiler_finalize(ncclComm_t comm);
// A call begins; adds a task at this depth of groups; any group begins to end; and has ended.
void profiler_enter_call(void);
void profiler_add(Task *task, int depth);
void profiler_begin_group_end(void);
void profiler_finish_group_end(void);
// Each returns the handle to stop, or null.
void *profiler_start_launch(const Task *tasks, int count);
void *profiler_start_copy_engines(const Task *task);
void profiler_stop(void *handle);
void profiler_report_plan(const Task *tasks, int count);

#pragma GCC visibility pop
