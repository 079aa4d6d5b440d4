// How the simulated GPUs report to the stand-in for CUPTI. Times are on the node's raw clock.
#pragma once
#include <cupti.h>

#include "../cupti/buffers.h"
#include "gpu.h"

// Where a piece of work ran, and what caused it.
typedef struct {
  uint32_t device, stream, correlation, graph, node;
} Origin;

// A copy of CUPTI. It leaves out the kinds that are not enabled, and then gives null.
typedef struct {
  Untimed *(*kernel)(Origin origin, const GpuKernel *kernel);
  Untimed *(*copy)(Origin origin, const GpuCopy *copy);
  Untimed *(*memset)(Origin origin, uint64_t bytes);
  void (*give_times)(Untimed *record, uint64_t start_ns, uint64_t end_ns);
  // These three are for calls that return now.
  void (*call)(CUpti_ActivityKind api, uint32_t id, uint32_t correlation, uint64_t start_ns);
  void (*event)(Origin origin, uint32_t event);
  void (*synchronization)(CUpti_ActivitySynchronizationType type, Origin origin, uint32_t event, uint64_t start_ns);
  // Calls the subscriber back, if it has asked for this function.
  void (*tell_subscriber)(CUpti_CallbackDomain domain, uint32_t id, CUpti_ApiCallbackSite site);
} Tool;

// The one copy that the driver reports to, or null. All copies in a process share this variable.
extern const Tool *_Atomic attached_tool;
#define REPORT(what, ...)                \
  do {                                   \
    const Tool *tool = attached_tool;    \
    if (tool) tool->what(__VA_ARGS__);   \
  } while (0)

uint64_t raw_ns(void);
// The index on the node of a GPU that the process sees.
int gpu_index_on_node(int device);
// Whether the process has given a GPU anything to do.
bool gpu_has_context(void);
