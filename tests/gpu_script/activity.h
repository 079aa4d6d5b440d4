// How the simulated GPUs report to the stand-in for CUPTI. Times are on the node's raw clock.
#pragma once
#include <cupti.h>

#include "gpu.h"

// A record that CUPTI holds until it is flushed.
typedef struct Activity Activity;

// Where a piece of work ran, and what caused it.
typedef struct {
  uint32_t device, stream, correlation, graph, node;
} Origin;

uint64_t raw_ns(void);
// The index on the node of a GPU that the process sees.
int gpu_index_on_node(int device);

// These give null while their kind is not enabled.
Activity *activity_of_kernel(Origin origin, const GpuKernel *kernel);
Activity *activity_of_copy(Origin origin, const GpuCopy *copy);
Activity *activity_of_memset(Origin origin, uint64_t bytes);
// Gives work its times as they become known. The end may lie in the future.
void activity_starts(Activity *activity, uint64_t start_ns);
void activity_ends(Activity *activity, uint64_t end_ns);

void activity_of_call(CUpti_ActivityKind api, uint32_t id, uint32_t correlation, uint64_t start_ns, uint64_t end_ns);
// Calls the subscriber back, if it has asked for this function.
void tell_subscriber(CUpti_CallbackDomain domain, uint32_t id, CUpti_ApiCallbackSite site);
