// Loads and drives a profiler plugin when and where releases 2.28 to 2.30 do, with their faults.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>

#include "nccl_parts.h"

static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
static void *library;
static Profiler *plugin;
static int users, mask;
static bool has_failed;

static __thread struct {
  void *event;
  // The groups that were open at the first call, and that of the current call. Later ones are not
  // counted, but their ends are.
  int depth;
  bool is_ending;
} group;

static void *open_library(const char *prefix, const char *name) {
  char path[256];
  if (name && strcasecmp(name, "STATIC_PLUGIN") == 0) return dlopen(NULL, RTLD_NOW | RTLD_LOCAL);
  if (name && *name) snprintf(path, sizeof path, "%s", name);
  else snprintf(path, sizeof path, "%s.so", prefix);
  void *found = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (found || !name || !*name || strchr(name, '/')) return found;
  snprintf(path, sizeof path, "%s-%s.so", prefix, name);
  return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

// Returns the version of the interface. Releases before 2.28 look only for older ones, which no test has.
static int load(void) {
  const char *name = getenv("NCCL_PROFILER_PLUGIN");
  if (nccl_version() < 22300 || (name && strcasecmp(name, "none") == 0)) return 0;
  library = open_library("libnccl-profiler", name);
  if (!library) library = open_library("libnccl-net", getenv("NCCL_NET_PLUGIN"));
  if (!library) return 0;
  if (nccl_version() >= 22900 && (plugin = dlsym(library, "ncclProfiler_v6"))) return 6;
  if (nccl_version() >= 22800 && (plugin = dlsym(library, "ncclProfiler_v5"))) return 5;
  return dlclose(library), 0;
}

// Like NCCL's own, the file's settings give way to the environment's.
static void read_settings(void) {
  FILE *file = getenv("NCCL_CONF_FILE") ? fopen(getenv("NCCL_CONF_FILE"), "r") : NULL;
  char name[128], value[256];
  while (file && fscanf(file, " %127[^=]=%255[^\n]", name, value) == 2) setenv(name, value, false);
  if (file) fclose(file);
}

void profiler_init(ncclComm_t comm) {
  static int version;
  pthread_mutex_lock(&loading);
  if (!plugin && !has_failed) read_settings(), has_failed = !(version = load());
  if (plugin) {
    users++;
    REQUIRE(plugin->init(&comm->profiler_context, comm->hash, &mask, NULL, 1, comm->size, comm->rank, NULL) == ncclSuccess,
            "the plugin's init failed");
    REQUIRE(!(mask & PROFILE_COSTLY), "the plugin asked for events that slow a job down");
    if (version < 6) mask &= ~PROFILE_CE_COLL;
  }
  pthread_mutex_unlock(&loading);
}

void profiler_finalize(ncclComm_t comm) {
  pthread_mutex_lock(&loading);
  if (plugin && comm->profiler_context) plugin->finalize(comm->profiler_context);
  if (plugin && --users == 0) dlclose(library), plugin = NULL;
  pthread_mutex_unlock(&loading);
}

// NCCL's translation from one version to another fills in only the fields of the event's own type.
static ProfilerEvent blank(uint64_t type, void *parent) {
  ProfilerEvent event;
  memset(&event, 0xa5, sizeof event);
  event.type = type, event.parent = parent;
  return event;
}

// An event is also reported to a plugin that asks only for its descendants.
static void *start(ncclComm_t comm, ProfilerEvent event, int descendants) {
  void *handle = NULL;
  if (plugin && mask & (event.type | descendants)) plugin->start(comm->profiler_context, &handle, &event);
  return handle;
}

void profiler_stop(void *handle) {
  if (plugin && handle) plugin->stop(handle);
}

static void record_group_state(int state) {
  if (plugin && group.event) plugin->record_state(group.event, state, NULL);
}

static const char *name_of(ncclDataType_t type) {
  return (const char *[]){"ncclInt8", "Unknown", "ncclInt32", "ncclUint32", "ncclInt64", "ncclUint64", "ncclFloat16", "ncclFloat32",
                          "ncclFloat64", "ncclBfloat16", "ncclFloat8e4m3", "ncclFloat8e5m2"}[type];
}

void profiler_enter_call(void) { group.depth += group.depth > 0; }

void profiler_add(Task *task, int depth) {
  if (!plugin || !mask || (task->kind == COPY_ENGINES && nccl_version() < 22900)) return;
  if (group.depth == 0) {
    ProfilerEvent event = blank(PROFILE_GROUP_API, NULL);
    event.group_api.is_captured = is_capturing(), event.group_api.depth = depth;
    group.event = start(task->comm, event, ~0), group.depth = depth, group.is_ending = false;
    record_group_state(GROUP_START_RETURNS);
  }
  bool is_message = task->kind == SEND || task->kind == RECEIVE;
  ProfilerEvent event = blank(is_message ? PROFILE_P2P_API : PROFILE_COLL_API, group.event);
  if (is_message) event.p2p_api = (typeof(event.p2p_api)){task->function, task->count, name_of(task->type), task->stream, is_capturing()};
  else event.coll_api = (typeof(event.coll_api)){task->function, task->count, name_of(task->type), task->peer, task->stream, is_capturing()};
  task->group_event = group.event, task->call_event = start(task->comm, event, is_message ? PROFILE_P2P : PROFILE_COLL);
  profiler_stop(task->call_event);
  // From 2.29 on a broadcast's task is made anew, without the mask and the handles.
  task->is_profiled = nccl_version() < 22900 || strcmp(task->function, "Broadcast") != 0;
}

void profiler_begin_group_end(void) {
  group.depth -= group.depth > 0;
  if (group.depth == 0 && !group.is_ending) group.is_ending = true, record_group_state(GROUP_END_BEGINS);
}

void profiler_finish_group_end(void) {
  if (group.depth == 0) profiler_stop(group.event), group.event = NULL;
}

static const Task *first_profiled(const Task *tasks, int count) {
  for (int i = 0; i < count; i++)
    if (tasks[i].is_profiled) return &tasks[i];
  return NULL;
}

void *profiler_start_launch(const Task *tasks, int count) {
  const Task *task = first_profiled(tasks, count);
  if (!task) return NULL;
  ProfilerEvent event = blank(PROFILE_KERNEL_LAUNCH, task->group_event);
  event.kernel_launch.stream = task->stream;
  return start(task->comm, event, 0);
}

void *profiler_start_copy_engines(const Task *task) { return start(task->comm, blank(PROFILE_CE_COLL, task->call_event), 0); }

void profiler_report_plan(const Task *tasks, int count) {
  if (!first_profiled(tasks, count)) return;
  void *plan = start(tasks->comm, blank(PROFILE_GROUP, NULL), PROFILE_COLL | PROFILE_P2P), *handles[count];
  for (int i = 0; i < count; i++) {
    const Task *task = &tasks[i];
    ProfilerEvent event = blank(task->kind == COLLECTIVE ? PROFILE_COLL : PROFILE_P2P, task->call_event);
    if (task->kind != COLLECTIVE) event.p2p = (typeof(event.p2p)){task->function, NULL, name_of(task->type), task->count, task->peer};
    handles[i] = task->is_profiled ? start(task->comm, event, 0) : NULL;
  }
  for (int i = 0; i < count; i++) profiler_stop(handles[i]);
  profiler_stop(plan);
}
