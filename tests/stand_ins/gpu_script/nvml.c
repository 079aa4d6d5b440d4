// A libnvidia-ml.so.1 for the simulated GPUs. All declarations and structs are those of NVIDIA's nvml.h.
// README.md lists its settings.
#define _GNU_SOURCE
#include <nvml.h>
#include <stdbool.h>
#include <time.h>

#include "node.h"

enum { FULL_CLOCK_MHZ = 1980, THROTTLED_CLOCK_MHZ = 990, IDLE_CLOCK_MHZ = 345, LIMIT_MW = 700000, IDLE_MW = 70000 };

#define INDEX ((int)(intptr_t)device - 1)
#define GIVE(place, value) \
  return is("lost", device) ? NVML_ERROR_GPU_IS_LOST : is("bare", device) ? NVML_ERROR_NOT_SUPPORTED : (*place = value, NVML_SUCCESS)

// Whether GPU_SCRIPT_NVML has `INDEX=state` or `NODE:INDEX=state`.
static bool is(const char *state, nvmlDevice_t device) {
  char host[256] = "", anywhere[64], here[320];
  gethostname(host, sizeof host - 1);
  snprintf(anywhere, sizeof anywhere, "%d=%s", INDEX, state);
  snprintf(here, sizeof here, "%s:%s", host, anywhere);
  char *list = strdupa(getenv("GPU_SCRIPT_NVML") ? getenv("GPU_SCRIPT_NVML") : "");
  for (char *item; (item = strsep(&list, ","));)
    if (strcmp(item, anywhere) == 0 || strcmp(item, here) == 0) return true;
  return false;
}

nvmlReturn_t nvmlInit_v2(void) { return FIRST_NUMBER(NVML_SUCCESS, "GPU_SCRIPT_NVML_ERROR"); }
nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) { return *count = node_gpu_count(), NVML_SUCCESS; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *text, unsigned length) {
  return snprintf(text, length, "580.65.06"), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
  *device = (nvmlDevice_t)(intptr_t)(index + 1);
  return is("forbidden", *device) ? NVML_ERROR_NO_PERMISSION : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *text, unsigned length) {
  if (length < NVML_DEVICE_UUID_V2_BUFFER_SIZE) return NVML_ERROR_INSUFFICIENT_SIZE;
  unsigned char uuid[16];
  node_gpu_uuid(INDEX, uuid);
  text += sprintf(text, "GPU");
  for (int i = 0; i < 16; i++) text += sprintf(text, i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-%02x" : "%02x", uuid[i]);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *text, unsigned length) {
  return (void)device, snprintf(text, length, "NVIDIA H100 80GB HBM3"), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *processes) {
  (void)processes;
  return (*count = is("foreign", device)) ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
  while (is("hung", device)) pause();
  GIVE(rates, is("idle", device) ? (nvmlUtilization_t){0} : ((nvmlUtilization_t){.gpu = 97, .memory = 41}));
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
  // The version holds the size of the caller's struct.
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  unsigned long long used = is("idle", device) ? 0 : 30ull << 30;
  GIVE(memory, ((nvmlMemory_v2_t){.version = nvmlMemory_v2, .total = 80ull << 30, .reserved = 1 << 29, .used = used,
                                  .free = (80ull << 30) - (1 << 29) - used}));
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *mhz) {
  unsigned own = is("idle", device) ? IDLE_CLOCK_MHZ : is("throttled", device) ? THROTTLED_CLOCK_MHZ : FULL_CLOCK_MHZ;
  GIVE(mhz, type == NVML_CLOCK_SM ? own : type == NVML_CLOCK_MEM ? 2619 : 1);
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *mhz) {
  GIVE(mhz, type == NVML_CLOCK_SM ? FULL_CLOCK_MHZ : 1);
}

static unsigned power_mw(nvmlDevice_t device) { return is("idle", device) ? IDLE_MW : is("throttled", device) ? LIMIT_MW : 500000; }

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *mw) { GIVE(mw, power_mw(device)); }
nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned *mw) { GIVE(mw, LIMIT_MW); }

// By the wall clock, which all nodes share. So the energy of two nodes' GPUs shows how they were aligned.
nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *mj) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  GIVE(mj, (now.tv_sec * 1000ull + now.tv_nsec / 1000000) * (power_mw(device) / 1000));
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned *celsius) {
  if (sensor != NVML_TEMPERATURE_GPU) return NVML_ERROR_INVALID_ARGUMENT;
  GIVE(celsius, is("idle", device) ? 30 : is("throttled", device) ? 88 : 60);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long *reasons) {
  GIVE(reasons, is("idle", device)        ? nvmlClocksEventReasonGpuIdle
                : is("throttled", device) ? nvmlClocksEventReasonSwPowerCap | nvmlClocksEventReasonSwThermalSlowdown
                : is("every", device)     ? nvmlClocksEventReasonAll
                                          : nvmlClocksEventReasonNone);
}
