// The simulated GPUs. Nothing runs: a piece of work gets its times as soon as they follow from its
// launch, from the work ahead of it, and from the kernels that it meets.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <search.h>
#include <time.h>

#include "activity.h"
#include "exchange.h"
#include "node.h"

enum { STREAMS = 16, LAUNCH_LATENCY_NS = 3000, GAP_NS = 1000 };

// A piece of work, or a wait for another stream.
typedef struct Work {
  struct Work *next;
  enum { KERNEL, COPY, MEMSET, WAIT } kind;
  GpuStream stream, awaited;
  GpuKernel kernel;
  GpuCopy copy; // for a memset too
  // From its launch on.
  Activity *activity;
  struct Work *awaited_work;
  uint64_t *turns; // a key for each meeting
  uint64_t earliest_ns, start_ns, end_ns;
} Work;

struct CUstream_st {
  int device, number;
  Work *untimed, *last; // the first without an end, and the latest
  uint64_t free_ns;
};

struct CUgraph_st {
  uint32_t id;
  Work *first, **end;
};

static pthread_mutex_t simulating = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t timed = PTHREAD_COND_INITIALIZER;
static struct CUstream_st streams[MAX_GPUS][STREAMS];
static GpuGraph capture;
static _Atomic uint32_t correlations;
static uint64_t call_ns = 2000;
// How far this node's clock is ahead of the machine's, on which ranks tell each other times.
static int64_t node_lead_ns;
static __thread int current_device = -1;

static uint64_t clock_ns(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

uint64_t raw_ns(void) { return clock_ns(CLOCK_MONOTONIC_RAW); }

static uint64_t later(uint64_t a, uint64_t b) { return a > b ? a : b; }

static void sleep_until(uint64_t end_ns) {
  for (uint64_t now_ns; (now_ns = raw_ns()) < end_ns;)
    nanosleep(&(struct timespec){(end_ns - now_ns) / 1000000000, (end_ns - now_ns) % 1000000000}, NULL);
}

void host_sleep(uint64_t ns) { sleep_until(raw_ns() + ns); }

void host_spin(uint64_t ns) {
  for (uint64_t end_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) + ns; clock_ns(CLOCK_THREAD_CPUTIME_ID) < end_ns;)
    for (volatile int i = 0; i < 2000; i++) {}
}

// Devices and streams.

int gpu_index_on_node(int device) {
  const char *list = getenv("CUDA_VISIBLE_DEVICES");
  if (!list) return device < node_gpu_count() ? device : -1;
  for (; list && device > 0; device--) list = strchr(list, ',') ? strchr(list, ',') + 1 : NULL;
  return list && *list ? atoi(list) : -1;
}

int gpu_count(void) {
  int count = 0;
  while (count < MAX_GPUS && gpu_index_on_node(count) >= 0) count++;
  return count;
}

int gpu_device(void) {
  if (current_device < 0) {
    REQUIRE(gpu_count() > 0, "no GPU is visible");
    current_device = FIRST_NUMBER(0, "LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID") % gpu_count();
  }
  return current_device;
}

void gpu_set_device(int device) {
  REQUIRE(device >= 0 && device < gpu_count(), "there is no GPU %d", device);
  current_device = device;
}

GpuStream gpu_stream(int number) {
  REQUIRE(number >= 0 && number < STREAMS, "there is no stream %d", number);
  GpuStream stream = &streams[gpu_device()][number];
  stream->device = gpu_device(), stream->number = number;
  return stream;
}

static GpuStream or_default(GpuStream stream) { return stream ? stream : gpu_stream(0); }

static void start_driver(void) {
  FILE *offsets = fopen("/proc/self/timens_offsets", "r");
  long seconds, nanoseconds;
  if (offsets && fscanf(offsets, "%*s %ld %ld", &seconds, &nanoseconds) == 2) node_lead_ns = seconds * 1000000000 + nanoseconds;
  if (offsets) fclose(offsets);
  const char *path = getenv("CUDA_INJECTION64_PATH");
  if (!path) return;
  void *injection = dlopen(path, RTLD_NOW);
  int (*initialize)(void) = injection ? (int (*)(void))dlsym(injection, "InitializeInjection") : NULL;
  REQUIRE(initialize && initialize(), "%s did not start", path);
}

void gpu_init(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_driver);
}

// Giving work its times. `simulating` is held.

static bool give_times(Work *work) {
  if (work->kind == WAIT) {
    if (work->awaited_work && !work->awaited_work->end_ns) return false;
    work->end_ns = later(later(work->stream->free_ns, 1), work->awaited_work ? work->awaited_work->end_ns : 0);
    return true;
  }
  const GpuMeeting *meetings = work->kernel.meetings;
  if (!work->start_ns) {
    work->start_ns = later(work->earliest_ns, work->stream->free_ns + GAP_NS);
    activity_starts(work->activity, work->start_ns);
    for (int i = 0; i < work->kernel.meeting_count; i++)
      exchange_put(mix(work->turns[i], meetings[i].seat), work->start_ns - node_lead_ns);
  }
  uint64_t from_ns = work->start_ns, arrival_ns;
  for (int i = 0; i < work->kernel.meeting_count; i++)
    for (int seat = 0; seat < meetings[i].seats; seat++) {
      if (!exchange_get(mix(work->turns[i], seat), &arrival_ns)) return false;
      from_ns = later(from_ns, arrival_ns + node_lead_ns);
    }
  uint64_t end_ns = from_ns + (work->kind == KERNEL ? work->kernel.duration_ns : work->copy.duration_ns);
  work->end_ns = end_ns < GPU_FOREVER ? end_ns : GPU_FOREVER;
  activity_ends(work->activity, work->end_ns);
  return true;
}

static void advance(void) {
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (int device = 0; device < MAX_GPUS; device++)
      for (GpuStream stream = streams[device]; stream < streams[device] + STREAMS; stream++)
        for (; stream->untimed && give_times(stream->untimed); has_moved = true)
          stream->free_ns = stream->untimed->end_ns, stream->untimed = stream->untimed->next;
  }
  pthread_cond_broadcast(&timed);
}

// Other ranks wait for this one's next kernel even while its host is busy or asleep.
static void *follow_other_ranks(void *unused) {
  for (;;) {
    uint32_t version = exchange_version();
    pthread_mutex_lock(&simulating);
    advance();
    pthread_mutex_unlock(&simulating);
    exchange_await_change(version);
  }
  return unused;
}

typedef struct {
  uint64_t seat, turns;
} Counter;

static int by_seat(const void *a, const void *b) { return memcmp(a, b, sizeof(uint64_t)); }

// Those who meet take their turns on a channel in the same order.
static uint64_t next_turn(GpuMeeting meeting) {
  static void *counters;
  if (!counters) REQUIRE(pthread_create(&(pthread_t){0}, NULL, follow_other_ranks, NULL) == 0, "cannot start a thread");
  Counter *fresh = calloc(1, sizeof *fresh);
  fresh->seat = mix(meeting.channel, meeting.seat);
  Counter *counter = *(Counter **)tsearch(fresh, &counters, by_seat);
  if (counter != fresh) free(fresh);
  return mix(meeting.channel, counter->turns++);
}

// Work is never freed, since a wait may point to it.
static Work *enqueue(const Work *plan, Origin origin) {
  Work *work = memcpy(malloc(sizeof *work), plan, sizeof *work);
  GpuStream stream = work->stream;
  origin.device = stream->device, origin.stream = 100 * stream->device + 7 + stream->number;
  work->next = NULL, work->earliest_ns = raw_ns() + LAUNCH_LATENCY_NS;
  if (work->kind == KERNEL) work->activity = activity_of_kernel(origin, &work->kernel);
  if (work->kind == COPY) work->activity = activity_of_copy(origin, &work->copy);
  if (work->kind == MEMSET) work->activity = activity_of_memset(origin, work->copy.bytes);
  if (work->kind == WAIT) work->awaited_work = work->awaited->last;
  work->turns = calloc(work->kernel.meeting_count, sizeof *work->turns);
  for (int i = 0; i < work->kernel.meeting_count; i++) work->turns[i] = next_turn(work->kernel.meetings[i]);
  if (stream->last) stream->last->next = work;
  if (!stream->untimed) stream->untimed = work;
  return stream->last = work;
}

// The calls.

typedef struct {
  uint32_t correlation;
  uint64_t start_ns;
} Call;

static Call begin_call(void) {
  gpu_init();
  Call call = {++correlations, raw_ns()};
  while (raw_ns() < call.start_ns + call_ns) {}
  return call;
}

#define END_CALL(call, name) \
  activity_of_call(CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_RUNTIME_TRACE_CBID_##name, call.correlation, call.start_ns, raw_ns())

static void submit(Call call, Work work) {
  pthread_mutex_lock(&simulating);
  if (capture) {
    *capture->end = memcpy(malloc(sizeof work), &work, sizeof work);
    capture->end = &(*capture->end)->next;
  } else {
    enqueue(&work, (Origin){.correlation = call.correlation});
    advance();
  }
  pthread_mutex_unlock(&simulating);
}

static void await_stream(GpuStream stream) {
  pthread_mutex_lock(&simulating);
  const Work *last = stream->last;
  while (last && !last->end_ns) pthread_cond_wait(&timed, &simulating);
  pthread_mutex_unlock(&simulating);
  if (last) sleep_until(last->end_ns);
}

void gpu_launch(GpuStream stream, GpuKernel kernel) {
  Call call = begin_call();
  size_t size = kernel.meeting_count * sizeof *kernel.meetings;
  kernel.name = strdup(kernel.name);
  if (size) kernel.meetings = memcpy(malloc(size), kernel.meetings, size);
  submit(call, (Work){.kind = KERNEL, .stream = or_default(stream), .kernel = kernel});
  uint32_t id = kernel.with_plain_launch ? CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel : CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx;
  if (kernel.through_driver) activity_of_call(CUPTI_ACTIVITY_KIND_DRIVER, id, call.correlation, call.start_ns, raw_ns());
  else END_CALL(call, cudaLaunchKernel_v7000);
}

void gpu_copy(GpuStream stream, GpuCopy copy) {
  Call call = begin_call();
  submit(call, (Work){.kind = COPY, .stream = or_default(stream), .copy = copy});
  if (!capture && copy.direction != GPU_DTOD && !(copy.async && copy.pinned)) await_stream(or_default(stream));
  if (copy.async) END_CALL(call, cudaMemcpyAsync_v3020);
  else END_CALL(call, cudaMemcpy_v3020);
}

void gpu_memset(GpuStream stream, uint64_t bytes, uint64_t duration_ns) {
  Call call = begin_call();
  submit(call, (Work){.kind = MEMSET, .stream = or_default(stream), .copy = {.bytes = bytes, .duration_ns = duration_ns}});
  END_CALL(call, cudaMemsetAsync_v3020);
}

void gpu_stream_wait(GpuStream stream, GpuStream other) {
  Call call = begin_call();
  submit(call, (Work){.kind = WAIT, .stream = or_default(stream), .awaited = or_default(other)});
  END_CALL(call, cudaStreamWaitEvent_v3020);
}

void gpu_stream_synchronize(GpuStream stream) {
  Call call = begin_call();
  await_stream(or_default(stream));
  END_CALL(call, cudaStreamSynchronize_v3020);
}

void gpu_device_synchronize(void) {
  Call call = begin_call();
  for (int number = 0; number < STREAMS; number++) await_stream(gpu_stream(number));
  END_CALL(call, cudaDeviceSynchronize_v3020);
}

void gpu_profile(bool on) {
  gpu_init();
  uint32_t outer = on ? CUPTI_RUNTIME_TRACE_CBID_cudaProfilerStart_v4000 : CUPTI_RUNTIME_TRACE_CBID_cudaProfilerStop_v4000;
  uint32_t inner = on ? CUPTI_DRIVER_TRACE_CBID_cuProfilerStart : CUPTI_DRIVER_TRACE_CBID_cuProfilerStop;
  tell_subscriber(CUPTI_CB_DOMAIN_RUNTIME_API, outer, CUPTI_API_ENTER);
  tell_subscriber(CUPTI_CB_DOMAIN_DRIVER_API, inner, CUPTI_API_ENTER);
  tell_subscriber(CUPTI_CB_DOMAIN_DRIVER_API, inner, CUPTI_API_EXIT);
  tell_subscriber(CUPTI_CB_DOMAIN_RUNTIME_API, outer, CUPTI_API_EXIT);
}

void gpu_set_call_time(uint64_t ns) { call_ns = ns; }

// Graphs. As in the recordings, their work carries the number of the executable graph, which comes
// after that of the captured one, and its nodes count from zero.

void gpu_begin_capture(void) {
  static uint32_t graphs;
  Call call = begin_call();
  REQUIRE(!capture, "a capture is already under way");
  capture = calloc(1, sizeof *capture);
  capture->id = 2 * graphs++ + 1, capture->end = &capture->first;
  END_CALL(call, cudaStreamBeginCapture_v10000);
}

GpuGraph gpu_end_capture(void) {
  Call call = begin_call();
  GpuGraph graph = capture;
  capture = NULL;
  END_CALL(call, cudaStreamEndCapture_v10000);
  return graph;
}

void gpu_graph_launch(GpuGraph graph) {
  Call call = begin_call();
  Origin origin = {.correlation = call.correlation, .graph = graph->id + 1};
  pthread_mutex_lock(&simulating);
  for (const Work *work = graph->first; work; work = work->next) {
    enqueue(work, origin);
    origin.node += work->kind != WAIT;
  }
  advance();
  pthread_mutex_unlock(&simulating);
  END_CALL(call, cudaGraphLaunch_v10000);
}

// cuda.h gives this name of the driver's only to the driver's own build.
CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                   const CUgraphNode **dependencies, size_t *dependency_count) {
  (void)stream, (void)dependencies, (void)dependency_count;
  *status = capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  if (capture && id) *id = 1000 + capture->id;
  if (capture && graph) *graph = capture;
  return CUDA_SUCCESS;
}

CUptiResult cuptiGetGraphId(CUgraph graph, uint32_t *id) {
  if (!graph) return CUPTI_ERROR_INVALID_PARAMETER;
  *id = graph->id;
  return CUPTI_SUCCESS;
}
