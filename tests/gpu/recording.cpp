// Writes CUPTI's records as tests/stand_ins/cupti/README.md describes them. The structs are those of the oldest
// release that rankscope reads, whose fields later ones keep in place.
#include <cupti.h>

#include <cstddef>
#include <cstdio>
#include <cstring>
#include <string>

namespace {

struct Line {
  const char *kind = nullptr;
  std::string fields, strings;

  static void add(std::string &object, const std::string &key, const std::string &value) {
    object += (object.empty() ? "\"" : ",\"") + key + "\":" + value;
  }
  // Names of kernels, functions and GPUs hold nothing that JSON would escape.
  void text(const char *key, const char *value) { add(fields, key, '"' + std::string(value) + '"'); }
  void name(const char *value, size_t offset) {
    text("name", value);
    add(strings, std::to_string(offset), '"' + std::string(value) + '"');
  }
};

#define AS(Struct, label) \
  using Record = Struct;  \
  auto &it = *(Record *)record; \
  line.kind = label
#define FIELD(field) Line::add(line.fields, #field, std::to_string(it.field))
#define WORK FIELD(start), FIELD(end), FIELD(deviceId), FIELD(contextId), FIELD(streamId), FIELD(correlationId)

Line describe(CUpti_Activity *record) {
  Line line;
  if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
    AS(CUpti_ActivityKernel8, "CONCURRENT_KERNEL");
    line.name(it.name, offsetof(Record, name));
    WORK, FIELD(gridX), FIELD(gridY), FIELD(gridZ), FIELD(blockX), FIELD(blockY), FIELD(blockZ), FIELD(registersPerThread);
    FIELD(staticSharedMemory), FIELD(dynamicSharedMemory), FIELD(graphId), FIELD(graphNodeId);
  } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
    AS(CUpti_ActivityMemcpy5, "MEMCPY");
    WORK, FIELD(copyKind), FIELD(srcKind), FIELD(dstKind), FIELD(bytes);
  } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
    AS(CUpti_ActivityMemset4, "MEMSET");
    WORK, FIELD(bytes);
  } else if (record->kind == CUPTI_ACTIVITY_KIND_RUNTIME || record->kind == CUPTI_ACTIVITY_KIND_DRIVER) {
    bool is_runtime = record->kind == CUPTI_ACTIVITY_KIND_RUNTIME;
    AS(CUpti_ActivityAPI, is_runtime ? "RUNTIME" : "DRIVER");
    FIELD(start), FIELD(end), FIELD(cbid), FIELD(processId), FIELD(threadId), FIELD(correlationId), FIELD(returnValue);
    const char *function = nullptr;
    cuptiGetCallbackName(is_runtime ? CUPTI_CB_DOMAIN_RUNTIME_API : CUPTI_CB_DOMAIN_DRIVER_API, it.cbid, &function);
    if (function) line.text("callbackName", function);
  } else if (record->kind == CUPTI_ACTIVITY_KIND_SYNCHRONIZATION) {
    AS(CUpti_ActivitySynchronization, "SYNCHRONIZATION");
    FIELD(start), FIELD(end), FIELD(type), FIELD(correlationId), FIELD(contextId), FIELD(streamId), FIELD(cudaEventId);
  } else if (record->kind == CUPTI_ACTIVITY_KIND_CUDA_EVENT) {
    AS(CUpti_ActivityCudaEvent, "CUDA_EVENT");
    FIELD(correlationId), FIELD(contextId), FIELD(streamId), FIELD(eventId);
  } else if (record->kind == CUPTI_ACTIVITY_KIND_DEVICE) {
    AS(CUpti_ActivityDevice4, "DEVICE");
    line.name(it.name, offsetof(Record, name));
    FIELD(id), FIELD(numMultiprocessors), FIELD(globalMemorySize), FIELD(computeCapabilityMajor), FIELD(computeCapabilityMinor);
    FIELD(maxWarpsPerMultiprocessor), FIELD(maxRegistersPerMultiprocessor);
    // Recordings are published, and need not say which card it was.
    memset(&it.uuid, 0x5a, sizeof it.uuid);
  }
  return line;
}

} // namespace

// `end` is where the next record begins.
void write_record(FILE *file, long buffer, CUpti_Activity *record, const uint8_t *end) {
  Line line = describe(record);
  if (!line.kind) return;
  fprintf(file, R"({"buffer":%ld,"kind":"%s","fields":{%s},"strings":{%s},"hex":")", buffer, line.kind, line.fields.c_str(),
          line.strings.c_str());
  for (auto byte = (const uint8_t *)record; byte < end; byte++) fprintf(file, "%02x", *byte);
  fputs("\"}\n", file);
}
