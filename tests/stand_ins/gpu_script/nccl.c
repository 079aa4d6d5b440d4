// A libnccl.so.2 over the simulated GPUs, with the declarations of NVIDIA's nccl.h. It moves no data.
// Like the real one it does its work when the outermost group ends, and marks its calls with NVTX ranges
// in a domain of its own.
#define _GNU_SOURCE
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>

#include "exchange.h"
#include "nccl_parts.h"

enum { MAX_TASKS = 1024, MAX_COMMUNICATORS = 256 };

typedef struct {
  Task tasks[MAX_TASKS];
  int count;
} Group;

// The lowest free one is taken, so handles come round again as they do from malloc.
static struct ncclComm communicators[MAX_COMMUNICATORS];
static __thread Group *group;
static __thread int depth;
static __thread uint64_t transfer_ns = 100 * GPU_US;

void gpu_set_nccl_time(uint64_t ns) { transfer_ns = ns; }

// NCCL's hash of a communicator takes in some fields one after another.
typedef struct {
  uint64_t a, b;
} Hasher;

static Hasher take_in(Hasher h, const void *field, size_t size) {
  h.a ^= size;
  for (size_t done = 0; done < size; done += 8) {
    uint64_t word = 0, a = h.a + h.b, b = h.b ^ a;
    memcpy(&word, (const char *)field + done, size - done < 8 ? size - done : 8);
    h = (Hasher){(a ^ a >> 31) * 0x9de62bbc8cef3ce3 + word, (b ^ b >> 32) * 0x485cd6311b599e79};
  }
  return h;
}

static uint64_t hash_from(Hasher h) {
  uint64_t sum = (h.a ^ h.a >> 31) * 0xbac3bd562846de6b + h.b;
  return (sum ^ sum >> 32) * 0x995a187a14e7b445;
}

static uint64_t hash_of_child(ncclComm_t parent, int split, int color) {
  Hasher h = take_in((Hasher){1, 1}, &parent->hash, sizeof parent->hash);
  return hash_from(take_in(take_in(h, &split, sizeof split), &color, sizeof color));
}

static ncclComm_t make(struct ncclComm made) {
  made.is_used = true;
  made.state = ncclSuccess;
  made.splits = 0, made.profiler_context = NULL;
  for (ncclComm_t comm = communicators; comm < communicators + MAX_COMMUNICATORS; comm++)
    if (!__atomic_exchange_n(&comm->is_used, true, __ATOMIC_SEQ_CST)) return *comm = made, comm;
  REQUIRE(false, "too many communicators");
}

static uint64_t key_of_split(const Task *task) { return mix(mix_text(task->comm->key, "split"), task->split); }

static void finish_split(const Task *task) {
  struct ncclComm child = *task->comm;
  child.key = mix(key_of_split(task), ~task->color), child.hash = hash_of_child(task->comm, task->split, task->color);
  child.rank = child.size = 0;
  for (int other = 0; other < task->comm->size; other++) {
    uint64_t choice = exchange_await(mix(key_of_split(task), other));
    int color = choice >> 32, key = choice;
    child.size += color == task->color;
    child.rank += color == task->color && (key < task->key || (key == task->key && other < task->comm->rank));
  }
  if (task->color == NCCL_SPLIT_NOCOLOR) return;
  ncclComm_t made = make(child);
  profiler_init(made);
  __atomic_store_n(task->made, made, __ATOMIC_RELEASE);
}

static void *carry_out(void *argument) {
  Group *work = argument;
  Task *end = work->tasks + work->count;
  // One thread may hold several ranks, so all say their part before any waits.
  for (Task *task = work->tasks; task < end; task++) {
    if (task->kind == JOIN) exchange_put(mix(~task->comm->key, task->comm->rank), 1);
    if (task->kind == SPLIT) exchange_put(mix(key_of_split(task), task->comm->rank), (uint64_t)task->color << 32 | (uint32_t)task->key);
  }
  for (Task *task = work->tasks; task < end; task++) {
    for (int rank = 0; task->kind == JOIN && rank < task->comm->size; rank++) exchange_await(mix(~task->comm->key, rank));
    if (task->kind == JOIN) profiler_init(task->comm);
    if (task->kind == SPLIT) finish_split(task);
  }
  launch_tasks(work->tasks, work->count);
  for (Task *task = work->tasks; task < end; task++) task->comm->state = ncclSuccess;
  free(work);
  return NULL;
}

// Late enough for the call to have returned.
static void *carry_out_later(void *work) {
  host_sleep(200 * GPU_US);
  return carry_out(work);
}

static ncclResult_t launch_group(void) {
  Group *work = group;
  group = NULL;
  if (work->tasks[0].comm->is_blocking) return carry_out(work), ncclSuccess;
  for (int i = 0; i < work->count; i++) work->tasks[i].comm->state = ncclInProgress;
  pthread_t thread;
  REQUIRE(pthread_create(&thread, NULL, carry_out_later, work) == 0, "cannot start a thread");
  pthread_detach(thread);
  return ncclInProgress;
}

static ncclResult_t end_group(void) {
  if (depth == 0) return ncclInvalidUsage;
  profiler_begin_group_end();
  ncclResult_t result = --depth == 0 && group ? launch_group() : ncclSuccess;
  profiler_finish_group_end();
  return result;
}

static _Atomic nvtxDomainHandle_t domain;

// Each call is a group of its own, within a range named after the function.
static void begin_call(const char *function, ncclComm_t comm) {
  if (!domain) domain = nvtxDomainCreateA("NCCL");
  nvtxDomainRangePushEx(domain, &(nvtxEventAttributes_t){.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                                        .messageType = NVTX_MESSAGE_TYPE_ASCII, .message.ascii = function});
  REQUIRE(comm->state == ncclSuccess, "%s was called before the communicator was ready", function);
  depth++;
}

static ncclResult_t end_call(void) {
  ncclResult_t result = end_group();
  nvtxDomainRangePop(domain);
  return result;
}

static Task *add(Task task) {
  if (!group) group = malloc(sizeof *group), group->count = 0;
  REQUIRE(group->count < MAX_TASKS, "a group can hold only %d tasks", MAX_TASKS);
  group->tasks[group->count] = task;
  return &group->tasks[group->count++];
}

static ncclResult_t create(const char *function, Task task) { return begin_call(function, task.comm), add(task), end_call(); }

ncclResult_t ncclGetVersion(int *version) { return *version = nccl_version(), ncclSuccess; }

ncclResult_t ncclGroupStart(void) { return depth++, ncclSuccess; }

ncclResult_t ncclGroupEnd(void) { return end_group(); }

// Communicators.

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  static _Atomic int made;
  char host[64] = "";
  gethostname(host, sizeof host - 1);
  memset(id, 0, sizeof *id);
  snprintf(id->internal, sizeof id->internal, "%s %d %d", host, getpid(), made++);
  return ncclSuccess;
}

static struct ncclComm member(const ncclUniqueId *id, int rank, int size, int device, const ncclConfig_t *config) {
  uint64_t hash = hash_from(take_in((Hasher){1, 1}, id, sizeof *id));
  return (struct ncclComm){.key = hash, .hash = hash, .rank = rank, .size = size, .device = device, .is_blocking = !config || config->blocking != 0,
                           .prefers_copy_engines = config && config->CTAPolicy == NCCL_CTA_POLICY_ZERO};
}

static ncclResult_t join(const char *function, ncclComm_t *made, int size, const ncclUniqueId *id, int rank, const ncclConfig_t *config) {
  if (!made || rank < 0 || rank >= size) return ncclInvalidArgument;
  gpu_init();
  *made = make(member(id, rank, size, gpu_device(), config));
  return create(function, (Task){.kind = JOIN, .comm = *made});
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank) {
  return join(__func__, comm, size, &id, rank, NULL);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank, ncclConfig_t *config) {
  return join(__func__, comm, size, &id, rank, config);
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t *comm, int size, int rank, int id_count, ncclUniqueId *ids, ncclConfig_t *config) {
  return id_count > 0 ? join(__func__, comm, size, ids, rank, config) : ncclInvalidArgument;
}

// The real one calls its own public functions here too.
ncclResult_t ncclCommInitAll(ncclComm_t *comms, int count, const int *devices) {
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  gpu_init();
  ncclGroupStart();
  for (int rank = 0; rank < count; rank++) profiler_init(comms[rank] = make(member(&id, rank, count, devices ? devices[rank] : rank, NULL)));
  return ncclGroupEnd();
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *made, ncclConfig_t *config) {
  (void)config;
  *made = NCCL_COMM_NULL;
  return create(__func__, (Task){.kind = SPLIT, .comm = comm, .made = made, .split = ++comm->splits, .color = color, .key = key});
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int *excluded, int count, ncclComm_t *made, ncclConfig_t *config, int flags) {
  (void)config, (void)flags;
  struct ncclComm rest = *comm;
  uint64_t sum = 0;
  for (int i = 0; i < count; i++) rest.rank -= excluded[i] < comm->rank, sum += mix(0, excluded[i]);
  rest.key = mix(mix_text(comm->key, "shrink"), sum), rest.hash = hash_of_child(comm, 0, 0), rest.size -= count, rest.is_blocking = true;
  *made = make(rest);
  return create(__func__, (Task){.kind = JOIN, .comm = *made});
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) { return comm ? ncclSuccess : ncclInvalidArgument; }

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm) profiler_finalize(comm), comm->is_used = false;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (comm) gpu_abort(comm->key), profiler_finalize(comm), comm->is_used = false;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state) { return *state = comm->state, ncclSuccess; }

// The real ones print a warning for a communicator that is not ready.
static ncclResult_t answer(ncclComm_t comm, int *to, int value) {
  REQUIRE(comm->is_used && comm->state == ncclSuccess, "a communicator was asked about before it was ready");
  return *to = value, ncclSuccess;
}

ncclResult_t ncclCommCount(const ncclComm_t comm, int *count) { return answer(comm, count, comm->size); }

ncclResult_t ncclCommUserRank(const ncclComm_t comm, int *rank) { return answer(comm, rank, comm->rank); }

ncclResult_t ncclCommCuDevice(const ncclComm_t comm, int *device) { return answer(comm, device, comm->device); }

// Operations. A collective's kernel waits for all the ranks that take part, whatever its root.

#pragma GCC diagnostic ignored "-Wunused-parameter"

static void add_operation(Task task) { profiler_add(add(task), depth); }

static void add_message(Task task, bool is_send, int peer) {
  task.kind = is_send ? SEND : RECEIVE, task.function = is_send ? "Send" : "Recv", task.kernel = "SendRecv", task.peer = peer;
  // No test has buffers, so what a rank sends to itself is in place.
  task.is_in_place = peer == task.comm->rank;
  add_operation(task);
}

// Those without a kernel of their own become sends and receives.
static void add_collective(Task task) {
  ncclComm_t comm = task.comm;
  bool is_gather = strcmp(task.function, "Gather") == 0, is_scatter = strcmp(task.function, "Scatter") == 0;
  if (task.count == 0) return;
  if (comm->size == 1) {
    gpu_copy(task.stream, (GpuCopy){.direction = GPU_DTOD, .bytes = 1, .duration_ns = GPU_US, .async = true});
  } else if (comm->prefers_copy_engines && (!task.kernel || strcmp(task.function, "AllGather") == 0)) {
    task.kind = COPY_ENGINES, add_operation(task);
  } else if (task.kernel) {
    add_operation(task);
  } else if (is_gather || is_scatter) {
    if (is_gather) add_message(task, true, task.peer);
    for (int rank = 0; comm->rank == task.peer && rank < comm->size; rank++) add_message(task, is_scatter, rank);
    if (is_scatter) add_message(task, false, task.peer);
  } else {
    for (int rank = 0; rank < comm->size; rank++) add_message(task, true, rank), add_message(task, false, rank);
  }
}

static ncclResult_t operate(const char *function, Task task) {
  if (!task.comm || task.type >= ncclNumTypes || task.peer < 0 || task.peer >= task.comm->size) return ncclInvalidArgument;
  task.duration_ns = transfer_ns;
  profiler_enter_call();
  begin_call(function, task.comm);
  task.kind == COLLECTIVE ? add_collective(task) : add_message(task, task.kind == SEND, task.peer);
  return end_call();
}

#define OPERANDS .comm = comm, .count = count, .type = type, .stream = stream
#define FUNCTION(name, operation, kernel_name, root, ...)                                                                 \
  ncclResult_t name(__VA_ARGS__) {                                                                                        \
    return operate(#name, (Task){.kind = COLLECTIVE, .function = operation, .kernel = kernel_name, .peer = root, OPERANDS}); \
  }
#define DATA const void *from, void *to, size_t count, ncclDataType_t type
#define PLACE ncclComm_t comm, cudaStream_t stream
// Each also has a form that takes settings for the one call.
#define FUNCTIONS(name, kernel, root, ...)               \
  FUNCTION(nccl##name, #name, kernel, root, __VA_ARGS__) \
  FUNCTION(nccl##name##Config, #name, kernel, root, __VA_ARGS__, const ncclCollConfig_t *config)

FUNCTIONS(AllReduce, "AllReduce_Sum_f32_RING_LL", 0, DATA, ncclRedOp_t op, PLACE)
FUNCTIONS(ReduceScatter, "ReduceScatter_Sum_f32_RING_LL", 0, DATA, ncclRedOp_t op, PLACE)
FUNCTIONS(AllGather, "AllGather_RING_LL", 0, DATA, PLACE)
FUNCTIONS(Reduce, "Reduce_Sum_f32_RING_LL", root, DATA, ncclRedOp_t op, int root, PLACE)
FUNCTIONS(Broadcast, "Broadcast_RING_LL", root, DATA, int root, PLACE)
FUNCTION(ncclBcast, "Broadcast", "Broadcast_RING_LL", root, void *buffer, size_t count, ncclDataType_t type, int root, PLACE)
FUNCTIONS(AlltoAll, NULL, 0, DATA, PLACE)
FUNCTIONS(Gather, NULL, root, DATA, int root, PLACE)
FUNCTIONS(Scatter, NULL, root, DATA, int root, PLACE)

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer, PLACE) {
  return operate(__func__, (Task){.kind = SEND, .peer = peer, OPERANDS});
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, PLACE) {
  return operate(__func__, (Task){.kind = RECEIVE, .peer = peer, OPERANDS});
}
