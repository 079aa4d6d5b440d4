// CUPTI's activity interface, over the simulated GPUs. All declarations and records are NVIDIA's own.
#define _GNU_SOURCE
#include <pthread.h>
#include <time.h>

#include "activity.h"
#include "node.h"

enum { CALLS = 2048 };

struct Activity {
  Activity *next;
  uint8_t *times;            // where they go in its buffer; null in a record without times
  uint64_t start_ns, end_ns; // zero until known
  bool is_given_up;          // by a forced flush, before it had an end
};

// A record takes its place in the client's buffer at once, and gets its times there as that is handed back.
typedef struct Buffer {
  struct Buffer *next;
  uint8_t *bytes;
  size_t size, filled;
  Activity *activities;
} Buffer;

static const struct {
  CUpti_CallbackDomain domain;
  uint32_t id;
  const char *name;
} NAMES[] = {
#define RUNTIME(name) {CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_##name, #name}
    RUNTIME(cudaLaunchKernel_v7000),
    RUNTIME(cudaMemcpy_v3020),
    RUNTIME(cudaMemcpyAsync_v3020),
    RUNTIME(cudaMemsetAsync_v3020),
    RUNTIME(cudaStreamWaitEvent_v3020),
    RUNTIME(cudaStreamSynchronize_v3020),
    RUNTIME(cudaDeviceSynchronize_v3020),
    RUNTIME(cudaStreamBeginCapture_v10000),
    RUNTIME(cudaStreamEndCapture_v10000),
    RUNTIME(cudaGraphLaunch_v10000),
    {CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx, "cuLaunchKernelEx"},
    {CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, "cuLaunchKernel"},
};

static _Atomic bool kind_enabled[CUPTI_ACTIVITY_KIND_COUNT], runtime_enabled[CALLS], driver_enabled[CALLS];
static bool has_system_thread_ids;
static CUpti_TimestampCallbackFunc client_clock;
static CUpti_BuffersCallbackRequestFunc request_buffer;
static CUpti_BuffersCallbackCompleteFunc complete_buffer;

// The buffers that have not been handed back, oldest first. Work comes before the call that caused it.
static pthread_mutex_t holding = PTHREAD_MUTEX_INITIALIZER, flushing = PTHREAD_MUTEX_INITIALIZER;
static Buffer *held, **held_end = &held, *filling;

static Activity *hold(const void *record, size_t size, size_t times_at, uint64_t start_ns, uint64_t end_ns) {
  if (!request_buffer) return NULL;
  Activity *activity = calloc(1, sizeof *activity);
  pthread_mutex_lock(&holding);
  if (!filling || filling->filled + size > filling->size) {
    *held_end = filling = calloc(1, sizeof *filling), held_end = &filling->next;
    request_buffer(&filling->bytes, &filling->size, &(size_t){0});
    REQUIRE(filling->bytes && filling->size >= size, "the client gave no usable buffer");
  }
  uint8_t *place = memcpy(filling->bytes + filling->filled, record, size);
  *activity = (Activity){filling->activities, times_at ? place + times_at : NULL, start_ns, end_ns, false};
  filling->filled += size, filling->activities = activity;
  pthread_mutex_unlock(&holding);
  return activity;
}
#define HOLD_TIMED(record) hold(&record, sizeof record, offsetof(__typeof__(record), start), 0, 0)
#define ORIGIN(origin)                                                                     \
  .deviceId = origin.device, .contextId = origin.device + 1, .streamId = origin.stream, \
  .correlationId = origin.correlation, .graphId = origin.graph,                         \
  .graphNodeId = (uint64_t)origin.graph << 32 | origin.node

static int at_least_one(int count) { return count ? count : 1; }

Activity *activity_of_kernel(Origin origin, const GpuKernel *kernel) {
  if (!kind_enabled[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL]) return NULL;
  CUpti_ActivityKernel13 record = {
      .kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
      ORIGIN(origin),
      .name = kernel->name,
      .gridX = at_least_one(kernel->grid[0]),
      .gridY = at_least_one(kernel->grid[1]),
      .gridZ = at_least_one(kernel->grid[2]),
      .blockX = at_least_one(kernel->block[0]),
      .blockY = at_least_one(kernel->block[1]),
      .blockZ = at_least_one(kernel->block[2]),
      .registersPerThread = kernel->registers,
      .staticSharedMemory = kernel->static_shared_bytes,
      .dynamicSharedMemory = kernel->dynamic_shared_bytes,
  };
  return HOLD_TIMED(record);
}

Activity *activity_of_copy(Origin origin, const GpuCopy *copy) {
  if (!kind_enabled[CUPTI_ACTIVITY_KIND_MEMCPY]) return NULL;
  uint8_t host = copy->pinned ? CUPTI_ACTIVITY_MEMORY_KIND_PINNED : CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
  uint8_t directions[] = {CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, CUPTI_ACTIVITY_MEMCPY_KIND_DTOD};
  CUpti_ActivityMemcpy7 record = {
      .kind = CUPTI_ACTIVITY_KIND_MEMCPY,
      ORIGIN(origin),
      .bytes = copy->bytes,
      .copyKind = directions[copy->direction],
      .srcKind = copy->direction == GPU_HTOD ? host : CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
      .dstKind = copy->direction == GPU_DTOH ? host : CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
      .flags = copy->async ? CUPTI_ACTIVITY_FLAG_MEMCPY_ASYNC : 0,
  };
  return HOLD_TIMED(record);
}

Activity *activity_of_memset(Origin origin, uint64_t bytes) {
  if (!kind_enabled[CUPTI_ACTIVITY_KIND_MEMSET]) return NULL;
  CUpti_ActivityMemset5 record = {.kind = CUPTI_ACTIVITY_KIND_MEMSET, ORIGIN(origin), .bytes = bytes};
  return HOLD_TIMED(record);
}

void activity_starts(Activity *activity, uint64_t start_ns) {
  if (!activity) return;
  pthread_mutex_lock(&holding);
  activity->start_ns = start_ns;
  pthread_mutex_unlock(&holding);
}

void activity_ends(Activity *activity, uint64_t end_ns) {
  if (!activity) return;
  pthread_mutex_lock(&holding);
  if (activity->is_given_up) free(activity);
  else activity->end_ns = end_ns;
  pthread_mutex_unlock(&holding);
}

void activity_of_call(CUpti_ActivityKind api, uint32_t id, uint32_t correlation, uint64_t start_ns, uint64_t end_ns) {
  if (!kind_enabled[api] && !(api == CUPTI_ACTIVITY_KIND_RUNTIME ? runtime_enabled : driver_enabled)[id]) return;
  uint32_t thread = has_system_thread_ids ? (uint32_t)gettid() : (uint32_t)pthread_self();
  CUpti_ActivityAPI record = {.kind = api, .cbid = id, .threadId = thread, .correlationId = correlation};
  hold(&record, sizeof record, offsetof(CUpti_ActivityAPI, start), start_ns, end_ns);
}

// The figures are those that an H100 gave in tests/cupti/recordings.
static void hold_device(int device) {
  CUpti_ActivityDevice6 record = {
      .kind = CUPTI_ACTIVITY_KIND_DEVICE,
      .id = device,
      .name = "NVIDIA H100 80GB HBM3",
      .isCudaVisible = 1,
      .globalMemorySize = 85017493504,
      .l2CacheSize = 50 << 20,
      .numThreadsPerWarp = 32,
      .coreClockRate = 1980000,
      .numMultiprocessors = 132,
      .maxWarpsPerMultiprocessor = 64,
      .maxBlocksPerMultiprocessor = 32,
      .maxSharedMemoryPerMultiprocessor = 228 << 10,
      .maxRegistersPerMultiprocessor = 65536,
      .maxRegistersPerBlock = 65536,
      .maxSharedMemoryPerBlock = 48 << 10,
      .maxThreadsPerBlock = 1024,
      .computeCapabilityMajor = 9,
  };
  node_gpu_uuid(gpu_index_on_node(device), (unsigned char *)record.uuid.bytes);
  hold(&record, sizeof record, 0, 0, 0);
}

static uint64_t wall_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

// How far the client's clock is ahead of the raw one. Without a clock of its own it gets the wall clock.
static int64_t client_lead_ns(void) {
  uint64_t before = raw_ns(), client = client_clock ? client_clock() : wall_ns(), after = raw_ns();
  return before <= client && client <= after ? 0 : client - after;
}

static bool has_ended(const Activity *activity, uint64_t now_ns) {
  return !activity->times || (activity->end_ns && activity->end_ns <= now_ns);
}

// Takes the buffers that are due off the list, with the times filled in of all that has ended.
static Buffer *take_due(bool forced) {
  Buffer *due = NULL, **due_end = &due;
  int64_t lead_ns = client_lead_ns();
  pthread_mutex_lock(&holding);
  uint64_t now_ns = raw_ns();
  for (held_end = &held; *held_end;) {
    Buffer *buffer = *held_end;
    bool is_complete = true;
    for (Activity *it = buffer->activities; it; it = it->next) is_complete &= has_ended(it, now_ns);
    if (!is_complete && !forced) {
      held_end = &buffer->next;
      continue;
    }
    for (Activity *it = buffer->activities, *next; it; it = next) {
      next = it->next;
      if (it->times && has_ended(it, now_ns)) memcpy(it->times, (uint64_t[]){it->start_ns + lead_ns, it->end_ns + lead_ns}, 16);
      if (it->times && !it->end_ns) it->is_given_up = true;
      else free(it);
    }
    if (buffer == filling) filling = NULL;
    *held_end = buffer->next, buffer->next = NULL, *due_end = buffer, due_end = &buffer->next;
  }
  pthread_mutex_unlock(&holding);
  return due;
}

// Buffers go to whoever registered last, even those that another client lent.
CUptiResult cuptiActivityFlushAll(uint32_t flags) {
  if (!request_buffer) return CUPTI_ERROR_INVALID_OPERATION;
  pthread_mutex_lock(&flushing);
  for (Buffer *due = take_due(flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED), *next; due; due = next) {
    complete_buffer(NULL, 0, due->bytes, due->size, due->filled);
    next = due->next;
    free(due);
  }
  pthread_mutex_unlock(&flushing);
  return CUPTI_SUCCESS;
}

static size_t size_of(const CUpti_Activity *record) {
  switch (record->kind) {
  case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: return sizeof(CUpti_ActivityKernel13);
  case CUPTI_ACTIVITY_KIND_MEMCPY: return sizeof(CUpti_ActivityMemcpy7);
  case CUPTI_ACTIVITY_KIND_MEMSET: return sizeof(CUpti_ActivityMemset5);
  case CUPTI_ACTIVITY_KIND_DEVICE: return sizeof(CUpti_ActivityDevice6);
  default: return sizeof(CUpti_ActivityAPI);
  }
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t filled, CUpti_Activity **record) {
  uint8_t *next = *record ? (uint8_t *)*record + size_of(*record) : buffer;
  if (next >= buffer + filled) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = (CUpti_Activity *)next;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  if (kind == CUPTI_ACTIVITY_KIND_DEVICE && !kind_enabled[kind])
    for (int device = 0; device < gpu_count(); device++) hold_device(device);
  kind_enabled[kind] = true;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  kind_enabled[kind] = false;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId id, uint8_t enable) {
  runtime_enabled[id] = enable;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId id, uint8_t enable) {
  driver_enabled[id] = enable;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request, CUpti_BuffersCallbackCompleteFunc complete) {
  request_buffer = request, complete_buffer = complete;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
  client_clock = clock;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) {
  has_system_thread_ids = type == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM;
  return CUPTI_SUCCESS;
}

static CUpti_CallbackFunc subscriber;
static bool callback_enabled[CUPTI_CB_DOMAIN_SIZE][CALLS];

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback, void *user) {
  if (subscriber || user || getenv("GPU_SCRIPT_SUBSCRIBED")) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  subscriber = callback, *handle = (CUpti_SubscriberHandle)&subscriber;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
  if (handle != (CUpti_SubscriberHandle)&subscriber) return CUPTI_ERROR_INVALID_PARAMETER;
  subscriber = NULL, memset(callback_enabled, 0, sizeof callback_enabled);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  if (handle != (CUpti_SubscriberHandle)&subscriber) return CUPTI_ERROR_INVALID_PARAMETER;
  callback_enabled[domain][id] = enable;
  return CUPTI_SUCCESS;
}

void tell_subscriber(CUpti_CallbackDomain domain, uint32_t id, CUpti_ApiCallbackSite site) {
  if (subscriber && callback_enabled[domain][id]) subscriber(NULL, domain, id, &(CUpti_CallbackData){.callbackSite = site});
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *dropped) {
  *dropped = 0;
  return context || stream ? CUPTI_ERROR_INVALID_PARAMETER : CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
  for (size_t i = 0; i < sizeof NAMES / sizeof *NAMES; i++)
    if (NAMES[i].domain == domain && NAMES[i].id == id) return *name = NAMES[i].name, CUPTI_SUCCESS;
  return CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiGetVersion(uint32_t *version) {
  *version = FIRST_NUMBER(CUPTI_API_VERSION, "GPU_SCRIPT_CUPTI_VERSION");
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **text) {
  *text = result == CUPTI_SUCCESS ? "CUPTI_SUCCESS" : "<unknown>";
  return CUPTI_SUCCESS;
}
