// A libcupti.so for machines without a GPU: it replays a recording in real time. README.md lists
// its settings. It shares no code or tables with the probe, so that it can catch the probe's errors.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "buffers.h"

enum { SUCCESS = 0, INVALID_PARAMETER = 1, INVALID_OPERATION = 7, NO_MORE_RECORDS = 12, NOT_INITIALIZED = 15, INVALID_KIND = 21 };
enum { KIND_MEMCPY = 1, KIND_MEMSET = 2, KIND_DRIVER = 4, KIND_RUNTIME = 5, KIND_DEVICE = 8 };
enum { KIND_KERNEL = 10, KIND_PEER_MEMCPY = 22, KINDS = 128 };
enum { DOMAIN_DRIVER = 1, DOMAIN_RUNTIME = 2, DOMAINS = 3, CALLS = 1024 };
enum { CALL_ID_AT = 4, THREAD_AT = 28, UUID_AT = 120, THREADS = 64, FIRST_LEAN_VERSION = 23, ZEROED_BUFFERS = 5 };

typedef struct {
  uint8_t *bytes;
  size_t size;
  size_t times_at; // where start and end lie; 0 in a record without them
  uint64_t start, end;
  uint64_t written; // when it took its place in a buffer
  uint64_t buffer;  // which one that was
  uint32_t correlation;
  bool is_work, delivered;
} Record;

static Record *records;
static size_t record_count;
static size_t size_of_kind[KINDS];
static const char *call_names[DOMAINS][CALLS];

static bool kind_enabled[KINDS], call_enabled[DOMAINS][CALLS], system_thread_ids;
static bool started;
static int64_t shift_ns;
static uint64_t (*client_clock)(void);
static pthread_mutex_t flushing = PTHREAD_MUTEX_INITIALIZER;
static size_t dropped;
static pid_t owner;
// Whoever made the first call is the main thread, and the other threads' ids count up from its.
static uint32_t threads[THREADS];

static void require(bool condition, const char *complaint) {
  if (condition) return;
  fprintf(stderr, "CUPTI stand-in: %s\n", complaint);
  abort();
}

static uint32_t u32_at(const uint8_t *bytes, size_t offset) {
  uint32_t value;
  memcpy(&value, bytes + offset, sizeof value);
  return value;
}

static uint64_t number_setting(const char *name, uint64_t fallback) {
  return getenv(name) ? strtoull(getenv(name), NULL, 10) : fallback;
}

static bool is_named_by(const char *setting, const char *function) {
  return getenv(setting) && strcmp(getenv(setting), function) == 0;
}

#define FAIL_IF_ASKED(function) \
  if (is_named_by("REPLAY_FAIL", function)) return NOT_INITIALIZED

static uint64_t wall_clock(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static int domain_of(uint32_t kind) {
  return kind == KIND_DRIVER ? DOMAIN_DRIVER : kind == KIND_RUNTIME ? DOMAIN_RUNTIME : 0;
}

// Reading the recording. Its lines have a fixed shape, and its strings hold no quotes.

static const char *after(const char *text, const char *marker) {
  const char *found = strstr(text, marker);
  return found ? found + strlen(marker) : NULL;
}

static uint64_t number_after(const char *text, const char *marker) {
  return after(text, marker) ? strtoull(after(text, marker), NULL, 10) : 0;
}

static char *up_to_quote(const char *text) { return strndup(text, strcspn(text, "\"")); }

static void unhex(const char *text, uint8_t *bytes, size_t size) {
  for (size_t i = 0; i < size; i++, text += 2) {
    if (*text == '-') text++;
    bytes[i] = strtoul((char[]){text[0], text[1], 0}, NULL, 16);
  }
}

static Record parse(const char *line) {
  const char *hex = after(line, "\"hex\":\""), *strings = after(line, "\"strings\":{");
  require(hex && strings, "a line of the recording is no record");
  Record record = {.size = strcspn(hex, "\"") / 2};
  record.bytes = malloc(record.size);
  unhex(hex, record.bytes, record.size);

  while (*strings == '"') {
    const char *quoted = after(strings, ":\"");
    char *text = up_to_quote(quoted);
    memcpy(record.bytes + atoi(strings + 1), &text, sizeof text);
    strings = quoted + strlen(text) + 2;
  }
  if (after(line, "\"start\":")) {
    record.start = number_after(line, "\"start\":");
    record.end = number_after(line, "\"end\":");
    const uint8_t *times = memmem(record.bytes, record.size, (uint64_t[]){record.start, record.end}, 16);
    require(times, "a record does not hold the times that its fields give");
    record.times_at = times - record.bytes;
  }
  record.written = record.end, record.buffer = number_after(line, "\"buffer\":");
  record.correlation = number_after(line, "\"correlationId\":");
  uint32_t kind = u32_at(record.bytes, 0);
  record.is_work = kind == KIND_MEMCPY || kind == KIND_MEMSET || kind == KIND_KERNEL || kind == KIND_PEER_MEMCPY;
  size_of_kind[kind] = record.size;
  const char *name = after(line, "\"callbackName\":\"");
  if (name) call_names[domain_of(kind)][u32_at(record.bytes, CALL_ID_AT)] = up_to_quote(name);
  if (kind == KIND_DEVICE && getenv("REPLAY_UUID")) unhex(getenv("REPLAY_UUID"), record.bytes + UUID_AT, 16);
  return record;
}

// Work takes its place during the call that launches it, whose record follows.
static void date_work_by_its_launch(void) {
  const Record *call = NULL;
  for (Record *record = records + record_count; record-- > records;) {
    if (domain_of(u32_at(record->bytes, 0))) call = record;
    bool is_launch = call && call->correlation && call->correlation == record->correlation;
    if (record->is_work) record->written = is_launch ? call->start : record->start;
  }
}

__attribute__((constructor)) static void load(void) {
  FILE *file = fopen(getenv("REPLAY_FILE") ? getenv("REPLAY_FILE") : "", "r");
  require(file, "REPLAY_FILE names no recording");
  char *line = NULL;
  for (size_t capacity = 0; getline(&line, &capacity, file) > 0; record_count++) {
    if (record_count % 4096 == 0) records = realloc(records, (record_count + 4096) * sizeof *records);
    records[record_count] = parse(line);
  }
  free(line);
  fclose(file);
  date_work_by_its_launch();
  dropped = number_setting("REPLAY_DROPPED", 0);
  owner = getpid();
}

// Replaying it.

// As in the real library, the clock is the one that was registered when tracing began.
static void start(void) {
  if (started) return;
  started = true;
  if (!client_clock) client_clock = wall_clock;
  uint64_t first = UINT64_MAX, first_call = UINT64_MAX;
  for (const Record *record = records; record < records + record_count; record++) {
    if (record->times_at && record->start < first) first = record->start;
    if (domain_of(u32_at(record->bytes, 0)) && record->start < first_call) {
      first_call = record->start;
      threads[0] = u32_at(record->bytes, THREAD_AT);
    }
  }
  // Nodes share only the wall clock. The quickest of several readings ties the two clocks best.
  int64_t client_minus_wall = 0;
  for (uint64_t attempt = 0, quickest = UINT64_MAX; attempt < 16; attempt++) {
    uint64_t before = client_clock(), wall = wall_clock(), took = client_clock() - before;
    if (took < quickest) quickest = took, client_minus_wall = before + took / 2 - wall;
  }
  shift_ns = number_setting("REPLAY_WALL_SHIFT", wall_clock() - first) + client_minus_wall;
}

static bool is_enabled(const Record *record) {
  uint32_t kind = u32_at(record->bytes, 0);
  return kind_enabled[kind] || (domain_of(kind) && call_enabled[domain_of(kind)][u32_at(record->bytes, CALL_ID_AT)]);
}

static uint32_t system_thread_id(uint32_t recorded) {
  size_t index = 0;
  while (index < THREADS - 1 && threads[index] && threads[index] != recorded) index++;
  threads[index] = recorded;
  return owner + index;
}

// Each recorded buffer was one thread's, where the release has buffers by thread.
static void add(Record *record) {
  uint64_t times[2] = {record->start + shift_ns, record->end + shift_ns};
  if (record->times_at) memcpy(record->bytes + record->times_at, times, sizeof times);
  if (system_thread_ids && domain_of(u32_at(record->bytes, 0)))
    memcpy(record->bytes + THREAD_AT, &(uint32_t){system_thread_id(u32_at(record->bytes, THREAD_AT))}, 4);
  if (!record->is_work) return buffers_add(record->buffer, record->bytes, record->size);
  buffers_give_times(buffers_add_untimed(record->buffer, record->bytes, record->size, record->times_at), times[0], times[1]);
}

// Catches up with the recording first.
static void flush(bool forced) {
  uint64_t now = client_clock();
  for (Record *record = records; record < records + record_count; record++) {
    if (record->delivered || !is_enabled(record) || (record->times_at && record->written + shift_ns > now)) continue;
    record->delivered = true;
    add(record);
  }
  buffers_flush(forced, now, 0);
}

// CUPTI's interface.

int cuptiGetVersion(uint32_t *version) {
  FAIL_IF_ASKED(__func__);
  *version = number_setting("REPLAY_VERSION", 130001);
  return SUCCESS;
}

int cuptiGetResultString(int result, const char **text) {
  *text = result == NOT_INITIALIZED ? "CUPTI_ERROR_NOT_INITIALIZED" : "<unknown>";
  return SUCCESS;
}

int cuptiGetCallbackName(uint32_t domain, uint32_t id, const char **name) {
  if (domain >= DOMAINS || id >= CALLS || !call_names[domain][id]) return INVALID_PARAMETER;
  *name = call_names[domain][id];
  return SUCCESS;
}

int cuptiActivityRegisterTimestampCallback(uint64_t (*clock)(void)) {
  FAIL_IF_ASKED(__func__);
  if (!started) client_clock = clock;
  return SUCCESS;
}

int cuptiSetThreadIdType(uint32_t type) {
  FAIL_IF_ASKED(__func__);
  if (!started) system_thread_ids = type == 1;
  return SUCCESS;
}

int cuptiActivityRegisterCallbacks(RequestBuffer *request, CompleteBuffer *complete) {
  FAIL_IF_ASKED(__func__);
  buffers_register(request, complete);
  return SUCCESS;
}

int cuptiActivitySetAttribute(uint32_t attribute, size_t *size, const uint8_t *value) {
  if (attribute != ZEROED_BUFFERS || *size != 1) return INVALID_PARAMETER;
  buffers_promise_zeros(*value);
  return SUCCESS;
}

int cuptiActivityEnable(uint32_t kind) {
  char with_kind[64];
  snprintf(with_kind, sizeof with_kind, "%s(%u)", __func__, kind);
  FAIL_IF_ASKED(with_kind);
  if (kind >= KINDS) return INVALID_PARAMETER;
  start();
  kind_enabled[kind] = true;
  return SUCCESS;
}

int cuptiActivityDisable(uint32_t kind) {
  if (kind >= KINDS) return INVALID_PARAMETER;
  kind_enabled[kind] = false;
  return SUCCESS;
}

static int enable_call(int domain, uint32_t id, uint8_t enable) {
  require(number_setting("REPLAY_VERSION", 130001) >= FIRST_LEAN_VERSION, "this version cannot enable one call");
  if (id >= CALLS) return INVALID_PARAMETER;
  start();
  call_enabled[domain][id] = enable;
  return SUCCESS;
}

int cuptiActivityEnableRuntimeApi(uint32_t id, uint8_t enable) {
  FAIL_IF_ASKED(__func__);
  return enable_call(DOMAIN_RUNTIME, id, enable);
}

int cuptiActivityEnableDriverApi(uint32_t id, uint8_t enable) {
  FAIL_IF_ASKED(__func__);
  return enable_call(DOMAIN_DRIVER, id, enable);
}

int cuptiActivityFlushAll(uint32_t flags) {
  require(getpid() == owner, "a forked child asked for a flush");
  FAIL_IF_ASKED(__func__);
  while (is_named_by("REPLAY_HANG", __func__)) pause();
  if (!buffers_have_client()) return INVALID_OPERATION;
  pthread_mutex_lock(&flushing);
  if (started) flush(flags & 1);
  pthread_mutex_unlock(&flushing);
  return SUCCESS;
}

int cuptiActivityGetNextRecord(uint8_t *buffer, size_t filled, uint8_t **record) {
  uint8_t *next = *record ? *record + size_of_kind[u32_at(*record, 0)] : buffer;
  if (next >= buffer + filled) return NO_MORE_RECORDS;
  if (u32_at(next, 0) == 0) return INVALID_KIND;
  *record = next;
  return SUCCESS;
}

int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *count) {
  if (context || stream) return INVALID_PARAMETER;
  *count = __atomic_exchange_n(&dropped, 0, __ATOMIC_RELAXED);
  return SUCCESS;
}
