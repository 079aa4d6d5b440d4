// CUPTI's activity interface, over the simulated GPUs. All declarations and records are NVIDIA's own.
#define _GNU_SOURCE
#include <pthread.h>
#include <time.h>

#include "activity.h"
#include "node.h"

enum { CALLS = 2048 };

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
    RUNTIME(cudaEventRecord_v3020),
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
static uint32_t version = CUPTI_API_VERSION;

__attribute__((constructor)) static void read_version(void) { version = FIRST_NUMBER(version, "GPU_SCRIPT_CUPTI_VERSION"); }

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

// Records.

static uint64_t filler(void) { return version >= 130000 ? (uint64_t)pthread_self() : 0; }

#define ADD(record) buffers_add(filler(), &record, sizeof record)
#define ADD_UNTIMED(record) buffers_add_untimed(filler(), &record, sizeof record, offsetof(__typeof__(record), start))
#define UNTIL_NOW(start_ns) .start = start_ns + lead_ns, .end = raw_ns() + lead_ns
#define ORIGIN(origin)                                                                     \
  .deviceId = origin.device, .contextId = origin.device + 1, .streamId = origin.stream, \
  .correlationId = origin.correlation, .graphId = origin.graph,                         \
  .graphNodeId = (uint64_t)origin.graph << 32 | origin.node

static int at_least_one(int count) { return count ? count : 1; }

static Untimed *add_kernel(Origin origin, const GpuKernel *kernel) {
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
  return ADD_UNTIMED(record);
}

static Untimed *add_copy(Origin origin, const GpuCopy *copy) {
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
  return ADD_UNTIMED(record);
}

static Untimed *add_memset(Origin origin, uint64_t bytes) {
  if (!kind_enabled[CUPTI_ACTIVITY_KIND_MEMSET]) return NULL;
  CUpti_ActivityMemset5 record = {.kind = CUPTI_ACTIVITY_KIND_MEMSET, ORIGIN(origin), .bytes = bytes};
  return ADD_UNTIMED(record);
}

static void add_call(CUpti_ActivityKind api, uint32_t id, uint32_t correlation, uint64_t start_ns) {
  if (!kind_enabled[api] && !(api == CUPTI_ACTIVITY_KIND_RUNTIME ? runtime_enabled : driver_enabled)[id]) return;
  uint32_t thread = has_system_thread_ids ? (uint32_t)gettid() : (uint32_t)pthread_self();
  int64_t lead_ns = client_lead_ns();
  CUpti_ActivityAPI record = {.kind = api, .cbid = id, .threadId = thread, .correlationId = correlation, UNTIL_NOW(start_ns)};
  ADD(record);
}

static void add_event(Origin origin, uint32_t event) {
  if (!kind_enabled[CUPTI_ACTIVITY_KIND_CUDA_EVENT]) return;
  CUpti_ActivityCudaEvent3 record = {.kind = CUPTI_ACTIVITY_KIND_CUDA_EVENT, .correlationId = origin.correlation, .eventId = event,
                                     .deviceId = origin.device, .contextId = origin.device + 1, .streamId = origin.stream};
  ADD(record);
}

static void add_synchronization(CUpti_ActivitySynchronizationType type, Origin origin, uint32_t event, uint64_t start_ns) {
  if (!kind_enabled[CUPTI_ACTIVITY_KIND_SYNCHRONIZATION]) return;
  int64_t lead_ns = client_lead_ns();
  CUpti_ActivitySynchronization2 record = {.kind = CUPTI_ACTIVITY_KIND_SYNCHRONIZATION, .type = type, .correlationId = origin.correlation,
                                           .contextId = origin.device + 1, .streamId = origin.stream, .cudaEventId = event, UNTIL_NOW(start_ns)};
  ADD(record);
}

// The figures are those that an H100 gave in tests/fixtures/cupti.
static void add_device(int device) {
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
  ADD(record);
}

static CUpti_CallbackFunc subscriber;
static bool callback_enabled[CUPTI_CB_DOMAIN_SIZE][CALLS];

static void tell_subscriber(CUpti_CallbackDomain domain, uint32_t id, CUpti_ApiCallbackSite site) {
  if (subscriber && callback_enabled[domain][id]) subscriber(NULL, domain, id, &(CUpti_CallbackData){.callbackSite = site});
}

// The interface. A copy joins the driver when it is first set up, which fails while another copy is there.

static const Tool THIS_COPY = {add_kernel, add_copy, add_memset, buffers_give_times, add_call, add_event, add_synchronization, tell_subscriber};

#define ATTACH()                                                                                                     \
  if (!__atomic_compare_exchange_n(&attached_tool, &(const Tool *){NULL}, &THIS_COPY, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST) && \
      attached_tool != &THIS_COPY)                                                                                   \
  return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED

CUptiResult cuptiFinalize(void) {
  if (attached_tool == &THIS_COPY) attached_tool = NULL;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
  if (!buffers_have_client()) return CUPTI_ERROR_INVALID_OPERATION;
  buffers_flush(flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED, raw_ns(), client_lead_ns());
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t *size, void *value) {
  if (attribute != CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER || *size != 1) return CUPTI_ERROR_INVALID_PARAMETER;
  ATTACH();
  buffers_promise_zeros(*(uint8_t *)value);
  return CUPTI_SUCCESS;
}

static size_t size_of(const CUpti_Activity *record) {
  switch (record->kind) {
  case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: return sizeof(CUpti_ActivityKernel13);
  case CUPTI_ACTIVITY_KIND_MEMCPY: return sizeof(CUpti_ActivityMemcpy7);
  case CUPTI_ACTIVITY_KIND_MEMSET: return sizeof(CUpti_ActivityMemset5);
  case CUPTI_ACTIVITY_KIND_DEVICE: return sizeof(CUpti_ActivityDevice6);
  case CUPTI_ACTIVITY_KIND_CUDA_EVENT: return sizeof(CUpti_ActivityCudaEvent3);
  case CUPTI_ACTIVITY_KIND_SYNCHRONIZATION: return sizeof(CUpti_ActivitySynchronization2);
  default: return sizeof(CUpti_ActivityAPI);
  }
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t filled, CUpti_Activity **record) {
  uint8_t *next = *record ? (uint8_t *)*record + size_of(*record) : buffer;
  if (next >= buffer + filled) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  if (((CUpti_Activity *)next)->kind == CUPTI_ACTIVITY_KIND_INVALID) return CUPTI_ERROR_INVALID_KIND;
  *record = (CUpti_Activity *)next;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  ATTACH();
  if (kind == CUPTI_ACTIVITY_KIND_DEVICE && !kind_enabled[kind])
    for (int device = 0; device < gpu_count(); device++) add_device(device);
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
  ATTACH();
  buffers_register(request, (CompleteBuffer *)complete);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
  ATTACH();
  client_clock = clock;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) {
  has_system_thread_ids = type == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback, void *user) {
  ATTACH();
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

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *dropped) {
  *dropped = 0;
  return context || stream ? CUPTI_ERROR_INVALID_PARAMETER : CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
  for (size_t i = 0; i < sizeof NAMES / sizeof *NAMES; i++)
    if (NAMES[i].domain == domain && NAMES[i].id == id) return *name = NAMES[i].name, CUPTI_SUCCESS;
  return CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiGetVersion(uint32_t *answer) { return *answer = version, CUPTI_SUCCESS; }

CUptiResult cuptiGetResultString(CUptiResult result, const char **text) {
  *text = result == CUPTI_SUCCESS ? "CUPTI_SUCCESS" : "<unknown>";
  return CUPTI_SUCCESS;
}
