// A simulated CUDA for tests. Each function stands for one CUDA call, and CUPTI reports the call and
// its work as it would on an H100. Times are nanoseconds. GPU time costs no CPU.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define GPU_US 1000ull
#define GPU_MS 1000000ull
// Work of this duration never ends.
#define GPU_FOREVER (1ull << 60)

// The same types as cudaStream_t, cudaGraph_t and cudaEvent_t. A null stream is number 0 of the current GPU.
typedef struct CUstream_st *GpuStream;
typedef struct CUgraph_st *GpuGraph;
typedef struct CUevent_st *GpuEvent;

// Where a kernel meets kernels of other ranks. Its duration counts from when all have started.
typedef struct {
  uint64_t channel; // the same for all who meet
  int seat, seats;
} GpuMeeting;

typedef struct {
  const char *name; // copied
  uint64_t duration_ns;
  int grid[3], block[3]; // a zero counts as 1
  int registers, static_shared_bytes, dynamic_shared_bytes;
  bool through_driver; // launched by cuLaunchKernelEx, and not by cudaLaunchKernel
  bool with_plain_launch; // and then by cuLaunchKernel
  const GpuMeeting *meetings; // copied
  int meeting_count;
  uint64_t communicator; // the same for all who meet, and what gpu_abort goes by
} GpuKernel;

typedef enum { GPU_HTOD, GPU_DTOH, GPU_DTOD } GpuDirection;

typedef struct {
  GpuDirection direction;
  uint64_t bytes, duration_ns;
  bool pinned, async;
} GpuCopy;

// Starts the library in CUDA_INJECTION64_PATH, as cuInit does. The first of any call does this.
void gpu_init(void);
// The GPUs that the process sees. A thread starts on its local rank's, modulo their number.
int gpu_count(void);
int gpu_device(void);
void gpu_set_device(int device);
// A stream of the current GPU. CUPTI calls it 100 * device + 7 + number.
GpuStream gpu_stream(int number);

void gpu_launch(GpuStream stream, GpuKernel kernel);
// As in CUDA, a copy to or from pageable memory holds the host up even if it is asynchronous.
void gpu_copy(GpuStream stream, GpuCopy copy);
void gpu_memset(GpuStream stream, uint64_t bytes, uint64_t duration_ns);
GpuEvent gpu_event(void);
// The event stands for what the stream has been given so far.
void gpu_event_record(GpuEvent event, GpuStream stream);
// What `stream` is given from now on waits for that.
void gpu_event_wait(GpuStream stream, GpuEvent event);
// Both at once, with a new event.
void gpu_stream_wait(GpuStream stream, GpuStream other);
// The stream waits for other ranks' streams without a kernel, as in cuStreamBatchMemOp. CUPTI reports nothing.
void gpu_stream_meet(GpuStream stream, GpuMeeting meeting);
// Calls a function on another thread, as cudaLaunchHostFunc does: now, or at each launch of the graph that captures it.
void gpu_launch_host(void (*function)(void *), void *argument);
void gpu_stream_synchronize(GpuStream stream);
void gpu_device_synchronize(void);

// The communicator's kernels leave, whether they are running or queued, and the call returns once they
// have. From then on, those of its other ranks wait for ever.
void gpu_abort(uint64_t communicator);

// cudaProfilerStart or cudaProfilerStop, in a runtime that is linked statically.
void gpu_profile(bool on);

// In between, work for any stream goes into a graph.
void gpu_begin_capture(void);
GpuGraph gpu_end_capture(void);
void gpu_graph_launch(GpuGraph graph);

// How long each later call takes on the host: 2 µs at first.
void gpu_set_call_time(uint64_t ns);
// In libnccl.so.2: how long the transfer of this thread's later operations takes. 100 µs at first.
void gpu_set_nccl_time(uint64_t ns);

void host_sleep(uint64_t ns);
// Uses this much CPU time.
void host_spin(uint64_t ns);
