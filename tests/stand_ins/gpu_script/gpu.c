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

enum { STREAMS = 16, LAUNCH_LATENCY_NS = 3000, GAP_NS = 1000, LEAVING_NS = 5000 };

// A piece of work, or a wait for another stream.
typedef struct Work {
  struct Work *next;
  enum { KERNEL, COPY, MEMSET, WAIT, MEETING } kind;
  GpuStream stream;
  GpuStream awaited; // in a graph, where a wait is for that stream's latest work
  struct Work *awaited_work;
  GpuKernel kernel;
  GpuCopy copy; // for a memset too
  // From its launch on.
  int holders;
  const Tool *tool;
  Untimed *record;
  uint64_t *turns; // a key for each meeting
  uint64_t earliest_ns, start_ns, end_ns;
  bool is_aborted;
} Work;

struct CUstream_st {
  int device, number;
  Work *untimed, *last; // the first without an end, and the latest
  uint64_t free_ns;
};

struct CUevent_st {
  uint32_t id;
  GpuStream stream;
  Work *work;
};

typedef struct HostCall {
  struct HostCall *next;
  void (*function)(void *), *argument;
} HostCall;

struct CUgraph_st {
  uint32_t id;
  HostCall *host_calls;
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
const Tool *_Atomic attached_tool;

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

static Origin on_stream(GpuStream stream, Origin origin) {
  origin.device = stream->device, origin.stream = 100 * stream->device + 7 + stream->number;
  return origin;
}

bool gpu_has_context(void) { return correlations > 0; }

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

static Work *hold(Work *work) {
  if (work) work->holders++;
  return work;
}

static void let_go(Work *work) {
  if (!work || --work->holders > 0) return;
  let_go(work->awaited_work);
  free((void *)work->kernel.meetings), free(work->turns), free(work);
}

static uint64_t abort_key(uint64_t communicator) { return mix_text(communicator, "aborted"); }

// When the last of those that it meets arrived, or zero if one is missing.
static uint64_t all_there_ns(const Work *work) {
  uint64_t from_ns = work->start_ns, told_ns;
  for (int i = 0; i < work->kernel.meeting_count; i++)
    for (int seat = 0; seat < work->kernel.meetings[i].seats; seat++) {
      if (!exchange_get(mix(work->turns[i], seat), &told_ns)) return 0;
      from_ns = later(from_ns, told_ns + node_lead_ns);
    }
  bool is_deserted = work->kernel.meeting_count && exchange_get(abort_key(work->kernel.communicator), &told_ns) &&
                     told_ns + node_lead_ns < from_ns;
  return is_deserted ? 0 : from_ns;
}

static bool give_times(Work *work) {
  if (work->kind == WAIT) {
    if (work->awaited_work && !work->awaited_work->end_ns) return false;
    work->end_ns = later(later(work->stream->free_ns, 1), work->awaited_work ? work->awaited_work->end_ns : 0);
    let_go(work->awaited_work), work->awaited_work = NULL;
    return true;
  }
  if (!work->start_ns) {
    work->start_ns = later(work->earliest_ns, work->stream->free_ns + GAP_NS);
    for (int i = 0; i < work->kernel.meeting_count; i++)
      exchange_put(mix(work->turns[i], work->kernel.meetings[i].seat), work->start_ns - node_lead_ns);
  }
  uint64_t from_ns = all_there_ns(work), duration_ns = work->kind == KERNEL ? work->kernel.duration_ns : work->copy.duration_ns;
  if (work->is_aborted) work->end_ns = later(work->start_ns, raw_ns()) + LEAVING_NS;
  else if (from_ns && duration_ns < GPU_FOREVER) work->end_ns = from_ns + duration_ns;
  else return false;
  if (work->record) work->tool->give_times(work->record, work->start_ns, work->end_ns);
  return true;
}

static void advance(void) {
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (int device = 0; device < MAX_GPUS; device++)
      for (GpuStream stream = streams[device]; stream < streams[device] + STREAMS; stream++)
        for (Work *work; (work = stream->untimed) && give_times(work); has_moved = true)
          stream->free_ns = work->end_ns, stream->untimed = work->next, let_go(work);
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

static void *copy_of(const void *original, size_t size) { return size ? memcpy(malloc(size), original, size) : NULL; }

// The stream holds the work until it has its times, and for as long as it is the latest.
static void enqueue(const Work *plan, Origin origin) {
  Work *work = copy_of(plan, sizeof *work);
  GpuStream stream = work->stream;
  origin = on_stream(stream, origin);
  work->next = NULL, work->holders = 2, work->earliest_ns = raw_ns() + LAUNCH_LATENCY_NS;
  const Tool *tool = work->tool = attached_tool;
  if (tool && work->kind == KERNEL) work->record = tool->kernel(origin, &work->kernel);
  if (tool && work->kind == COPY) work->record = tool->copy(origin, &work->copy);
  if (tool && work->kind == MEMSET) work->record = tool->memset(origin, work->copy.bytes);
  if (work->kind == WAIT) work->awaited_work = hold(work->awaited ? work->awaited->last : work->awaited_work);
  work->kernel.meetings = copy_of(plan->kernel.meetings, plan->kernel.meeting_count * sizeof(GpuMeeting));
  work->turns = calloc(work->kernel.meeting_count, sizeof *work->turns);
  for (int i = 0; i < work->kernel.meeting_count; i++) work->turns[i] = next_turn(work->kernel.meetings[i]);
  if (stream->untimed) stream->last->next = work;
  else stream->untimed = work;
  let_go(stream->last), stream->last = work;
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

#define END_CALL(began, name) \
  REPORT(call, CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_RUNTIME_TRACE_CBID_##name, began.correlation, began.start_ns)

static void end_synchronization(Call call, CUpti_ActivitySynchronizationType type, GpuStream stream, GpuEvent event) {
  const uint32_t none = CUPTI_SYNCHRONIZATION_INVALID_VALUE;
  Origin origin = {.device = gpu_device(), .stream = none, .correlation = call.correlation};
  if (!capture) REPORT(synchronization, type, stream ? on_stream(stream, origin) : origin, event ? event->id : none, call.start_ns);
}

static int by_text(const void *a, const void *b) { return strcmp(a, b); }

// As in CUPTI, all the records of a kernel point to one copy of its name. `simulating` is held.
static const char *lasting(const char *name) {
  static void *names;
  char **known = tfind(name, &names, by_text);
  return known ? *known : *(char **)tsearch(strdup(name), &names, by_text);
}

static void submit(Call call, Work work) {
  pthread_mutex_lock(&simulating);
  if (work.kind == KERNEL) work.kernel.name = lasting(work.kernel.name);
  if (capture) {
    work.kernel.meetings = copy_of(work.kernel.meetings, work.kernel.meeting_count * sizeof(GpuMeeting));
    *capture->end = copy_of(&work, sizeof work);
    capture->end = &(*capture->end)->next;
  } else {
    enqueue(&work, (Origin){.correlation = call.correlation});
    advance();
  }
  pthread_mutex_unlock(&simulating);
}

// `simulating` is held, and so is the work. Both are let go.
static void await_work(Work *work) {
  while (work && !work->end_ns) pthread_cond_wait(&timed, &simulating);
  uint64_t end_ns = work ? work->end_ns : 0;
  let_go(work);
  pthread_mutex_unlock(&simulating);
  sleep_until(end_ns);
}

static void await_stream(GpuStream stream) {
  pthread_mutex_lock(&simulating);
  await_work(hold(stream->last));
}

void gpu_launch(GpuStream stream, GpuKernel kernel) {
  Call call = begin_call();
  submit(call, (Work){.kind = KERNEL, .stream = or_default(stream), .kernel = kernel});
  uint32_t id = kernel.with_plain_launch ? CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel : CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx;
  if (kernel.through_driver) REPORT(call, CUPTI_ACTIVITY_KIND_DRIVER, id, call.correlation, call.start_ns);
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

GpuEvent gpu_event(void) {
  static _Atomic uint32_t events;
  return copy_of(&(struct CUevent_st){.id = ++events}, sizeof(struct CUevent_st));
}

void gpu_event_record(GpuEvent event, GpuStream stream) {
  Call call = begin_call();
  pthread_mutex_lock(&simulating);
  let_go(event->work);
  event->stream = or_default(stream), event->work = hold(event->stream->last);
  pthread_mutex_unlock(&simulating);
  if (!capture) REPORT(event, on_stream(event->stream, (Origin){.correlation = call.correlation}), event->id);
  END_CALL(call, cudaEventRecord_v3020);
}

void gpu_event_wait(GpuStream stream, GpuEvent event) {
  Call call = begin_call();
  submit(call, (Work){.kind = WAIT, .stream = or_default(stream), .awaited = capture ? event->stream : NULL, .awaited_work = capture ? NULL : event->work});
  end_synchronization(call, CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_WAIT_EVENT, or_default(stream), event);
  END_CALL(call, cudaStreamWaitEvent_v3020);
}

void gpu_stream_wait(GpuStream stream, GpuStream other) {
  GpuEvent event = gpu_event();
  gpu_event_record(event, other);
  gpu_event_wait(stream, event);
  pthread_mutex_lock(&simulating);
  let_go(event->work), free(event);
  pthread_mutex_unlock(&simulating);
}

void gpu_stream_meet(GpuStream stream, GpuMeeting meeting) {
  submit(begin_call(), (Work){.kind = MEETING, .stream = or_default(stream), .kernel = {.meetings = &meeting, .meeting_count = 1}});
}

static void *make_host_calls(void *first) {
  for (HostCall *call = first; call; call = call->next) call->function(call->argument);
  return NULL;
}

static void await_host_calls(HostCall *first) {
  pthread_t thread;
  if (first) REQUIRE(pthread_create(&thread, NULL, make_host_calls, first) == 0 && pthread_join(thread, NULL) == 0, "cannot start a thread");
}

void gpu_launch_host(void (*function)(void *), void *argument) {
  HostCall call = {NULL, function, argument};
  if (!capture) return await_host_calls(&call);
  HostCall **end = &capture->host_calls;
  while (*end) end = &(*end)->next;
  *end = copy_of(&call, sizeof call);
}

void gpu_stream_synchronize(GpuStream stream) {
  Call call = begin_call();
  await_stream(or_default(stream));
  end_synchronization(call, CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE, or_default(stream), NULL);
  END_CALL(call, cudaStreamSynchronize_v3020);
}

void gpu_device_synchronize(void) {
  Call call = begin_call();
  for (int number = 0; number < STREAMS; number++) await_stream(gpu_stream(number));
  end_synchronization(call, CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_CONTEXT_SYNCHRONIZE, NULL, NULL);
  END_CALL(call, cudaDeviceSynchronize_v3020);
}

void gpu_abort(uint64_t communicator) {
  Work *latest = NULL;
  pthread_mutex_lock(&simulating);
  for (int device = 0; device < MAX_GPUS; device++)
    for (GpuStream stream = streams[device]; stream < streams[device] + STREAMS; stream++)
      for (Work *work = stream->untimed; work; work = work->next)
        if (work->kernel.meeting_count && work->kernel.communicator == communicator) work->is_aborted = true, latest = work;
  if (latest) exchange_offer(abort_key(communicator), raw_ns() - node_lead_ns);
  hold(latest);
  advance();
  await_work(latest);
}

void gpu_profile(bool on) {
  gpu_init();
  uint32_t outer = on ? CUPTI_RUNTIME_TRACE_CBID_cudaProfilerStart_v4000 : CUPTI_RUNTIME_TRACE_CBID_cudaProfilerStop_v4000;
  uint32_t inner = on ? CUPTI_DRIVER_TRACE_CBID_cuProfilerStart : CUPTI_DRIVER_TRACE_CBID_cuProfilerStop;
  REPORT(tell_subscriber, CUPTI_CB_DOMAIN_RUNTIME_API, outer, CUPTI_API_ENTER);
  REPORT(tell_subscriber, CUPTI_CB_DOMAIN_DRIVER_API, inner, CUPTI_API_ENTER);
  REPORT(tell_subscriber, CUPTI_CB_DOMAIN_DRIVER_API, inner, CUPTI_API_EXIT);
  REPORT(tell_subscriber, CUPTI_CB_DOMAIN_RUNTIME_API, outer, CUPTI_API_EXIT);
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
  await_host_calls(graph->host_calls);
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
