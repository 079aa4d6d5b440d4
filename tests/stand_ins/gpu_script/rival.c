// Another CUPTI client within the program, which sets up and tears down as torch.profiler does. It
// counts on CUPTI's defaults: the wall clock, and pthread ids.
#define _GNU_SOURCE
#include "rival.h"

#include <cupti.h>
#include <dlfcn.h>
#include <pthread.h>
#include <time.h>

#include "node.h"

#define CHECK(call) REQUIRE((call) == CUPTI_SUCCESS, "the rival's %s failed", #call)

static uint8_t buffers[64][1 << 16] __attribute__((aligned(8)));
static _Atomic int lent, kernels, flawed, unknown_buffers;
static uint64_t began_ns;
static uint32_t thread;
static bool is_hidden;

static uint64_t wall_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static void lend(uint8_t **buffer, size_t *size, size_t *most) { *buffer = buffers[lent++ % 64], *size = sizeof *buffers, *most = 0; }

static void take_back(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t filled) {
  (void)context, (void)stream, (void)size;
  if (buffer < buffers[0] || buffer > buffers[63]) {
    unknown_buffers++;
    return;
  }
  for (CUpti_Activity *record = NULL; cuptiActivityGetNextRecord(buffer, filled, &record) == CUPTI_SUCCESS;) {
    if (record->kind == CUPTI_ACTIVITY_KIND_RUNTIME) flawed += !is_hidden && ((CUpti_ActivityAPI *)record)->threadId != thread;
    if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) continue;
    uint64_t end_ns = ((CUpti_ActivityKernel13 *)record)->end;
    kernels++;
    flawed += is_hidden ? end_ns == 0 : end_ns < began_ns || end_ns > wall_ns();
  }
}

static void ignore(void *user, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *call) {
  (void)user, (void)domain, (void)id, (void)call;
}

void rival_start(bool hidden) {
  is_hidden = hidden, began_ns = wall_ns(), thread = (uint32_t)pthread_self();
  __typeof__(&cuptiActivityRegisterCallbacks) register_callbacks = cuptiActivityRegisterCallbacks;
  if (hidden) register_callbacks = dlsym(dlopen("libcupti.so.13", RTLD_NOW), "cuptiActivityRegisterCallbacks");
  else CHECK(cuptiSubscribe(&(CUpti_SubscriberHandle){0}, ignore, NULL));
  CHECK(register_callbacks(lend, take_back));
  CHECK(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
  CHECK(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_RUNTIME));
}

void rival_stop(void) {
  CHECK(cuptiActivityDisable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
  CHECK(cuptiActivityDisable(CUPTI_ACTIVITY_KIND_RUNTIME));
  CHECK(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
  printf("rival: %d kernels, %d flawed records, %d unknown buffers\n", kernels, flawed, unknown_buffers);
}
