// Plays an OpenACC runtime that reports what the standard allows and GCC leaves out: lines, names, copies
// and waits. Its structs are those of GCC's acc_prof.h, and its GPU is the scripted one.
//
// It registers the libraries of ACC_PROFLIB, and with an argument also the first acc_register_library
// that the loader finds.

#define _GNU_SOURCE
#include <acc_prof.h>
#include <dlfcn.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "gpu.h"

enum { MOST_TOOLS = 8 };
static acc_prof_callback callbacks[acc_ev_last][MOST_TOOLS];

// Unlike a real runtime it does not notice a callback that is registered twice, so that a test does.
static void add(acc_event_t event, acc_prof_callback callback, acc_register_t how) {
  int tool = 0;
  while (callbacks[event][tool]) tool++;
  if (how == acc_reg) callbacks[event][tool] = callback;
}

static void start_tool(void *library) {
  typeof(&acc_register_library) start = dlsym(library, "acc_register_library");
  if (start) start(add, NULL, NULL);
}

static acc_prof_info info = {.valid_bytes = _ACC_PROF_INFO_VALID_BYTES, .src_file = "/src/flow.f90", .func_name = "advect"};
static acc_construct_t construct;

static void emit(acc_event_t type, acc_event_info event) {
  info.event_type = event.event_type = type;
  event.other_event.parent_construct = construct;
  for (int tool = 0; callbacks[type][tool]; tool++) callbacks[type][tool](&info, &event, NULL);
}

static void plain(acc_event_t type, int implicit) {
  emit(type, (acc_event_info){.other_event = {.valid_bytes = _ACC_OTHER_EVENT_INFO_VALID_BYTES, .implicit = implicit}});
}

static void directive(acc_event_t type, acc_construct_t kind, int line, long queue) {
  construct = kind, info.line_no = line, info.end_line_no = line + 5, info.async = queue, info.async_queue = 99;
  plain(type, 0);
}

static void copy(acc_event_t type, const char *name, size_t bytes) {
  // The same buffer holds each name in turn.
  static char variable[16];
  acc_event_info event = {.data_event = {.valid_bytes = _ACC_DATA_EVENT_INFO_VALID_BYTES, .var_name = strcpy(variable, name), .bytes = bytes}};
  emit(type, event);
  gpu_copy(NULL, (GpuCopy){type == acc_ev_enqueue_upload_start ? GPU_HTOD : GPU_DTOH, bytes, 10 * GPU_US});
  emit(type + 1, event);
}

int main(int argc, char **argv) {
  (void)argv;
  if (argc > 1) start_tool(RTLD_DEFAULT);
  char *libraries = strdup(getenv("ACC_PROFLIB") ?: "");
  for (char *path = strtok(libraries, ";"); path; path = strtok(NULL, ";")) start_tool(dlopen(path, RTLD_LAZY));

  directive(acc_ev_enter_data_start, acc_construct_data, 10, acc_async_sync);
  copy(acc_ev_enqueue_upload_start, "u", 5000000000);
  copy(acc_ev_enqueue_upload_start, "v", 24);
  plain(acc_ev_enter_data_end, 0);

  for (int step = 0; step < 3; step++) {
    directive(acc_ev_compute_construct_start, acc_construct_kernels, 20, 7);
    acc_event_info launch = {.launch_event = {.valid_bytes = _ACC_LAUNCH_EVENT_INFO_VALID_BYTES, .kernel_name = "advect_20_gpu", .num_gangs = 64}};
    emit(acc_ev_enqueue_launch_start, launch);
    gpu_launch(NULL, (GpuKernel){"advect_20_gpu", 5 * GPU_MS, .through_driver = true});
    emit(acc_ev_enqueue_launch_end, launch);
    plain(acc_ev_compute_construct_end, 0);

    directive(acc_ev_wait_start, acc_construct_wait, 30, 7);
    gpu_stream_synchronize(NULL);
    plain(acc_ev_wait_end, 0);
  }

  directive(acc_ev_update_start, acc_construct_update, 40, acc_async_sync);
  copy(acc_ev_enqueue_download_start, "u", 800);
  plain(acc_ev_wait_start, 1);
  plain(acc_ev_wait_end, 1);
  plain(acc_ev_update_end, 0);

  // An end with no start, and a runtime that fills in too little to have a file.
  plain(acc_ev_update_end, 0);
  info.valid_bytes = offsetof(acc_prof_info, src_file);
  info.src_file = (const char *)1;
  directive(acc_ev_exit_data_start, acc_construct_exit_data, 50, acc_async_sync);
  plain(acc_ev_exit_data_end, 0);
}
