// Prints the text of recordings/composed.jsonl.zst: records that the real recordings lack, laid out
// by NVIDIA's own structs. It needs the headers of CUPTI 13.5, and so is not part of the test run.
#include <cupti_activity.h>
#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#define PRINT(kind, record, strings, ...)                           \
  do {                                                              \
    printf("{\"kind\":\"%s\",\"fields\":{", kind);                  \
    printf(__VA_ARGS__);                                            \
    printf("},\"strings\":{%s},\"hex\":\"", strings);               \
    for (size_t i = 0; i < sizeof record; i++)                      \
      printf("%02x", ((const unsigned char *)&record)[i]);          \
    printf("\"}\n");                                                \
  } while (0)
#define TIMES "\"start\":%lu,\"end\":%lu"
// For a record with one string, its name.
#define PRINT_NAMED(kind, record, text, ...)                                             \
  do {                                                                                   \
    char strings[64];                                                                    \
    sprintf(strings, "\"%zu\":\"%s\"", offsetof(__typeof__(record), name), text);        \
    PRINT(kind, record, strings, __VA_ARGS__);                                           \
  } while (0)
#define ZEROED(type, name) type name; memset(&name, 0, sizeof name)

// Each UUID counts up from its first byte. An instance of 0 has none.
static void device(int id, int visible, int partitioned, int card, int instance) {
  ZEROED(CUpti_ActivityDevice6, r);
  r.kind = CUPTI_ACTIVITY_KIND_DEVICE;
  r.id = id, r.isCudaVisible = visible, r.isMigEnabled = partitioned;
  r.gpuInstanceId = 5, r.computeInstanceId = 6;
  for (int i = 0; i < 16; i++) r.uuid.bytes[i] = card + i, r.migUuid.bytes[i] = instance ? instance + i : 0;
  PRINT_NAMED("DEVICE", r, "Composed GPU", "\"id\":%d", id);
}

static void call(CUpti_ActivityKind kind, int id, const char *name, int correlation, uint64_t start, uint64_t end) {
  ZEROED(CUpti_ActivityAPI, r);
  r.kind = kind, r.cbid = id, r.threadId = 77, r.correlationId = correlation, r.start = start, r.end = end;
  PRINT(kind == CUPTI_ACTIVITY_KIND_DRIVER ? "DRIVER" : "RUNTIME", r, "", TIMES ",\"callbackName\":\"%s\"", start, end, name);
}
#define DRIVER(name, ...) call(CUPTI_ACTIVITY_KIND_DRIVER, CUPTI_DRIVER_TRACE_CBID_##name, #name, __VA_ARGS__)
#define RUNTIME(name, ...) call(CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_RUNTIME_TRACE_CBID_##name, #name, __VA_ARGS__)

// The fields that a graph's copy and memset share.
#define IN_GRAPH(r, from, to) \
  r.start = from, r.end = to, r.correlationId = 3, r.graphId = 8, r.deviceId = 1, r.contextId = 10, r.streamId = 14

static void kernel(int device, int correlation, uint64_t start, uint64_t end) {
  ZEROED(CUpti_ActivityKernel13, r);
  r.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  r.deviceId = device, r.contextId = 9, r.streamId = 7, r.correlationId = correlation, r.start = start, r.end = end;
  r.gridX = r.gridY = r.gridZ = r.blockX = r.blockY = r.blockZ = 1;
  PRINT_NAMED("CONCURRENT_KERNEL", r, "_Z4spinx", TIMES, start, end);
}

int main(void) {
  device(0, 1, 0, 0x00, 0);
  device(1, 1, 1, 0x10, 0xa0);
  device(2, 1, 1, 0x10, 0);
  device(0, 0, 0, 0xe0, 0);

  DRIVER(cuMemcpyPeerAsync_ptsz, 1, 1100, 1900);
  RUNTIME(cudaMemcpyPeerAsync_v4000, 1, 1000, 2000);
  ZEROED(CUpti_ActivityMemcpyPtoP5, peer);
  peer.kind = CUPTI_ACTIVITY_KIND_MEMCPY2, peer.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP;
  peer.srcKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, peer.dstKind = CUPTI_ACTIVITY_MEMORY_KIND_MANAGED;
  peer.bytes = 5000000000, peer.start = 3000, peer.end = 4000, peer.correlationId = 1, peer.graphId = 4;
  peer.deviceId = 0, peer.contextId = 9, peer.streamId = 13;
  peer.srcDeviceId = 1, peer.srcContextId = 10, peer.dstDeviceId = 2, peer.dstContextId = 11;
  PRINT("MEMCPY2", peer, "", TIMES, peer.start, peer.end);

  RUNTIME(cudaGraphAddMemcpyNode_v10000, 2, 4100, 4200);
  DRIVER(cuGraphLaunch, 3, 4300, 4400);
  ZEROED(CUpti_ActivityMemcpy7, copy);
  copy.kind = CUPTI_ACTIVITY_KIND_MEMCPY, copy.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
  copy.srcKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, copy.dstKind = CUPTI_ACTIVITY_MEMORY_KIND_PINNED;
  copy.bytes = 64, IN_GRAPH(copy, 5000, 6000);
  PRINT("MEMCPY", copy, "", TIMES, copy.start, copy.end);
  ZEROED(CUpti_ActivityMemset5, fill);
  fill.kind = CUPTI_ACTIVITY_KIND_MEMSET;
  fill.bytes = 32, IN_GRAPH(fill, 6000, 7000);
  PRINT("MEMSET", fill, "", TIMES, fill.start, fill.end);

  RUNTIME(cudaLaunchKernel_ptsz_v7000, 4, 7100, 7400);
  DRIVER(cuLaunchKernel, 4, 7200, 7300);
  kernel(2, 4, 8000, 9000);
  // This one runs for an hour, and so is still running at exit.
  DRIVER(cuLaunchKernel, 5, 9100, 9200);
  kernel(2, 5, 10000, 3600000000000);
}
