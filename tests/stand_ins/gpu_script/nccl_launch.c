// Cuts a group's operations into plans, one to a kernel, and launches them in NCCL's order.
#define _GNU_SOURCE
#include <cuda.h>

#include "nccl_parts.h"

// The real limit is the room in a kernel's arguments and in NCCL's queue of work. It is some hundreds.
enum { TASKS_A_KERNEL = 128 };

// A task, with what decides its place.
typedef struct {
  Task task;
  // Communicators go by hash, or before 2.26 by first use. One process's ranks of one go latest first.
  uint64_t clique;
  int first_use;
  // Copy engines, collectives, then messages.
  int stage;
  // Collectives go by size. Messages go in rounds: one to each rank in turn, and one from each.
  uint64_t round;
  int call;
} Ordered;

typedef struct {
  int count;
  Task tasks[];
} Plan;

CUresult cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus *, cuuint64_t *, CUgraph *, const CUgraphNode **, size_t *);

bool is_capturing(void) {
  CUstreamCaptureStatus status;
  cuStreamGetCaptureInfo_v2(NULL, &status, NULL, NULL, NULL, NULL);
  return status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

static bool is_message(const Task *task) { return task->kind == SEND || task->kind == RECEIVE; }

static Ordered place(const Task *tasks, int call) {
  const Task *task = &tasks[call];
  ncclComm_t comm = task->comm;
  Ordered ordered = {*task, .clique = comm->hash, .stage = task->kind == COPY_ENGINES ? 0 : 1 + is_message(task), .call = call};
  int earlier = 0;
  for (int i = call; i >= 0; i--) {
    if (tasks[i].comm == comm) ordered.first_use = i;
    if (tasks[i].comm->key == comm->key && nccl_version() < 22600) ordered.clique = i;
    earlier += i < call && tasks[i].comm == comm && tasks[i].kind == task->kind && tasks[i].peer == task->peer;
  }
  int distance = (comm->size + (task->kind == SEND ? task->peer - comm->rank : comm->rank - task->peer)) % comm->size;
  ordered.round = is_message(task) ? (uint64_t)earlier * comm->size + distance : task->kind == COLLECTIVE ? task->count : 0;
  return ordered;
}

static int by_launch(const void *left, const void *right) {
  const Ordered *a = left, *b = right;
  if (a->clique != b->clique) return a->clique < b->clique ? -1 : 1;
  if (a->first_use != b->first_use) return b->first_use - a->first_use;
  if (a->stage != b->stage) return a->stage - b->stage;
  return a->round != b->round ? (a->round < b->round ? -1 : 1) : a->call - b->call;
}

static GpuMeeting meeting_of(const Task *task) {
  ncclComm_t comm = task->comm;
  if (task->kind == SEND) return (GpuMeeting){mix(mix(comm->key, ~comm->rank), task->peer), 0, 2};
  if (task->kind == RECEIVE) return (GpuMeeting){mix(mix(comm->key, ~task->peer), comm->rank), 1, 2};
  return (GpuMeeting){comm->key, comm->rank, comm->size};
}

static void report(void *plan) { profiler_report_plan(((Plan *)plan)->tasks, ((Plan *)plan)->count); }

// The first task names the kernel, so a collective does if there is one.
static void launch_kernel(Plan *plan) {
  const Task *first = plan->tasks;
  GpuMeeting meetings[plan->count];
  char name[128];
  snprintf(name, sizeof name, "_Z%zuncclDevKernel_%s24ncclDevKernelArgsStorageILm4096EE", strlen("ncclDevKernel_") + strlen(first->kernel), first->kernel);
  GpuKernel kernel = {.name = name, .grid = {24}, .block = {544}, .registers = 96, .static_shared_bytes = 21568, .dynamic_shared_bytes = 82240,
                      .through_driver = true, .meetings = meetings, .meeting_count = plan->count, .communicator = first->comm->key};
  for (int i = 0; i < plan->count; i++) meetings[i] = meeting_of(&first[i]), kernel.duration_ns = first[i].duration_ns;

  // The proxy thread has to be given a plan's work for the network anew at each launch of a graph.
  bool is_captured = is_capturing();
  bool has_callback = getenv("GPU_SCRIPT_NCCL_NETWORK") && (is_captured || FIRST_NUMBER(0, "CUDA_LAUNCH_BLOCKING"));
  if (has_callback) gpu_launch_host(report, plan);
  void *event = profiler_start_launch(first, plan->count);
  gpu_launch(first->stream, kernel);
  profiler_stop(event);
  if (!has_callback) report(plan);
  if (!has_callback || !is_captured) free(plan);
}

// The stream waits for all ranks, copies this rank's shares to them, and waits for all again.
static void launch_copies(const Task *task) {
  ncclComm_t comm = task->comm;
  int copies = strcmp(task->function, "Gather") == 0 ? 1 : strcmp(task->function, "Scatter") != 0 || task->peer == comm->rank ? comm->size : 0;
  void *event = profiler_start_copy_engines(task);
  gpu_stream_meet(task->stream, meeting_of(task));
  for (int i = 0; i < copies; i++)
    gpu_copy(task->stream, (GpuCopy){.direction = GPU_DTOD, .bytes = task->count, .duration_ns = task->duration_ns / copies, .async = true});
  gpu_stream_meet(task->stream, meeting_of(task));
  profiler_stop(event);
}

// How many of the tasks go into the next kernel. A send and a receive of one round stay together.
static int plan_length(const Ordered *first, int count) {
  int length = 1;
  for (const Ordered *next = first + 1; length < count && next->task.comm == first->task.comm; next++, length++) {
    bool is_paired = is_message(&next[-1].task) && next->round == next[-1].round;
    if (length >= TASKS_A_KERNEL && !is_paired) break;
  }
  return length;
}

void launch_tasks(const Task *tasks, int all) {
  Ordered *ordered = malloc(all * sizeof *ordered);
  int count = 0, device = gpu_device();
  for (int i = 0; i < all; i++)
    if (tasks[i].kind != JOIN && tasks[i].kind != SPLIT && !tasks[i].is_in_place) ordered[count++] = place(tasks, i);
  qsort(ordered, count, sizeof *ordered, by_launch);
  for (int done = 0; done < count;) {
    gpu_set_device(ordered[done].task.comm->device);
    if (ordered[done].task.kind == COPY_ENGINES) {
      launch_copies(&ordered[done++].task);
      continue;
    }
    int length = plan_length(ordered + done, count - done);
    Plan *plan = malloc(sizeof *plan + length * sizeof(Task));
    for (plan->count = 0; plan->count < length; plan->count++) plan->tasks[plan->count] = ordered[done++].task;
    launch_kernel(plan);
  }
  gpu_set_device(device);
  free(ordered);
}
