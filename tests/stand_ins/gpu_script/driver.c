// A libcuda.so.1 with what cudarc needs to run examples/spin.ptx. It cannot run PTX: it checks that the
// text has the kernel, and then does what that kernel is meant to. Device memory is host memory.
#define _GNU_SOURCE
#include "activity.h"
#include "node.h"

static __thread CUcontext current;

// The probe calls this to see whether its records still arrive, and to get a callback.
CUresult cuDriverGetVersion(int *version) {
  const uint32_t id = CUPTI_DRIVER_TRACE_CBID_cuDriverGetVersion;
  uint64_t start_ns = raw_ns();
  REPORT(tell_subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id, CUPTI_API_ENTER);
  REPORT(tell_subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id, CUPTI_API_EXIT);
  REPORT(call, CUPTI_ACTIVITY_KIND_DRIVER, id, 0, start_ns);
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

// The real driver starts the injection even where there is no GPU.
CUresult cuInit(unsigned flags) {
  if (flags) return CUDA_ERROR_INVALID_VALUE;
  gpu_init();
  return gpu_count() ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
  *text = error == CUDA_ERROR_INVALID_PTX ? "a PTX JIT compilation failed" : "an error of the stand-in";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) { return *count = gpu_count(), CUDA_SUCCESS; }

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return *device = ordinal, ordinal < gpu_count() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

// It has no optional feature, such as memory pools.
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  return (void)attribute, (void)device, *value = 0, CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  return *context = (CUcontext)(intptr_t)(device + 1), CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *is_active) {
  return *flags = 0, *is_active = gpu_has_context(), device < gpu_count() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return (void)device, CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = current, CUDA_SUCCESS; }

CUresult cuCtxSetCurrent(CUcontext context) {
  if ((current = context)) gpu_set_device((intptr_t)context - 1);
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *text) {
  if (!current) return CUDA_ERROR_INVALID_CONTEXT;
  if (getenv("GPU_SCRIPT_REFUSES_PTX") || !strstr(text, "\n.version ")) return CUDA_ERROR_INVALID_PTX;
  return *module = (CUmodule)strdup(text), CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) { return free(module), CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  char entry[256];
  snprintf(entry, sizeof entry, ".entry %s(", name);
  if (!strstr((char *)module, entry)) return CUDA_ERROR_NOT_FOUND;
  return *function = (CUfunction)strdup(name), CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *memory, size_t bytes) {
  return *memory = (uintptr_t)memset(malloc(bytes), 0xa5, bytes), CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr memory) { return free((void *)memory), CUDA_SUCCESS; }

CUresult cuMemsetD8Async(CUdeviceptr memory, unsigned char value, size_t bytes, CUstream stream) {
  memset((void *)memory, value, bytes);
  return gpu_memset(stream, bytes, GPU_US), CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *host, CUdeviceptr memory, size_t bytes, CUstream stream) {
  memcpy(host, (void *)memory, bytes);
  return gpu_copy(stream, (GpuCopy){GPU_DTOH, bytes, 2 * GPU_US, .async = true}), CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared_bytes, CUstream stream, void **parameters, void **extra) {
  if (!parameters || extra) return CUDA_ERROR_INVALID_VALUE;
  **(uint32_t **)parameters[0] += gx * gy * gz * bx * by * bz;
  gpu_launch(stream, (GpuKernel){.name = (char *)function, .duration_ns = *(uint64_t *)parameters[1], .grid = {gx, gy, gz},
                                 .block = {bx, by, bz}, .registers = 8, .dynamic_shared_bytes = shared_bytes,
                                 .through_driver = true, .with_plain_launch = true});
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) { return gpu_stream_synchronize(stream), CUDA_SUCCESS; }

// With one stream, events order nothing.
CUresult cuEventCreate(CUevent *event, unsigned flags) { return (void)flags, *event = (CUevent)1, CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent event, CUstream stream) { return (void)event, (void)stream, CUDA_SUCCESS; }
CUresult cuEventDestroy(CUevent event) { return (void)event, CUDA_SUCCESS; }

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return (void)stream, (void)event, (void)flags, CUDA_SUCCESS;
}
