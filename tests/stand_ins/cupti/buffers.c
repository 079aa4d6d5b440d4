#include "buffers.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct Untimed {
  Untimed *next;
  uint8_t *times;
  uint64_t start_ns, end_ns; // zero until known
  bool is_given_up;          // by a forced flush, before they were
};

typedef struct Buffer {
  struct Buffer *next;
  uint8_t *bytes;
  size_t size, filled;
  uint64_t filler;
  bool is_closed;
  Untimed *untimed;
} Buffer;

static pthread_mutex_t holding = PTHREAD_MUTEX_INITIALIZER, flushing = PTHREAD_MUTEX_INITIALIZER;
static RequestBuffer *request_buffer;
static CompleteBuffer *complete_buffer;
static bool are_zeros_promised;
// Oldest first.
static Buffer *held;

static void require(bool condition, const char *complaint) {
  if (condition) return;
  fprintf(stderr, "CUPTI stand-in: %s\n", complaint);
  abort();
}

void buffers_register(RequestBuffer *request, CompleteBuffer *complete) { request_buffer = request, complete_buffer = complete; }

bool buffers_have_client(void) { return request_buffer; }

void buffers_promise_zeros(bool is_promised) { are_zeros_promised = is_promised; }

// Returns the buffer that the record now ends. `holding` is held.
static Buffer *append(uint64_t filler, const void *record, size_t size) {
  Buffer **place = &held;
  for (; *place; place = &(*place)->next) {
    if ((*place)->filler != filler) continue;
    (*place)->is_closed |= (*place)->filled + size > (*place)->size;
    if (!(*place)->is_closed) break;
  }
  if (!*place) {
    Buffer *fresh = *place = calloc(1, sizeof *fresh);
    fresh->filler = filler;
    request_buffer(&fresh->bytes, &fresh->size, &(size_t){0});
    require(fresh->bytes && (uintptr_t)fresh->bytes % 8 == 0 && fresh->size >= size, "the client gave no usable buffer");
    if (!are_zeros_promised) memset(fresh->bytes, 0, fresh->size);
  }
  uint8_t *to = (*place)->bytes + (*place)->filled;
  require(to[0] == 0 && memcmp(to, to + 1, size - 1) == 0, "the client promised zeros, and gave a used buffer");
  memcpy(to, record, size);
  (*place)->filled += size;
  return *place;
}

void buffers_add(uint64_t filler, const void *record, size_t size) {
  if (!request_buffer) return;
  pthread_mutex_lock(&holding);
  append(filler, record, size);
  pthread_mutex_unlock(&holding);
}

Untimed *buffers_add_untimed(uint64_t filler, const void *record, size_t size, size_t times_at) {
  if (!request_buffer) return NULL;
  Untimed *untimed = calloc(1, sizeof *untimed);
  pthread_mutex_lock(&holding);
  Buffer *buffer = append(filler, record, size);
  untimed->times = memset(buffer->bytes + buffer->filled - size + times_at, 0, 2 * sizeof(uint64_t));
  untimed->next = buffer->untimed, buffer->untimed = untimed;
  pthread_mutex_unlock(&holding);
  return untimed;
}

void buffers_give_times(Untimed *record, uint64_t start_ns, uint64_t end_ns) {
  if (!record) return;
  pthread_mutex_lock(&holding);
  if (record->is_given_up) free(record);
  else record->start_ns = start_ns, record->end_ns = end_ns;
  pthread_mutex_unlock(&holding);
}

static bool has_ended(const Untimed *record, uint64_t now_ns) { return record->end_ns && record->end_ns <= now_ns; }

static void write_times(Buffer *buffer, uint64_t now_ns, int64_t lead_ns) {
  for (Untimed **place = &buffer->untimed, *record; (record = *place);) {
    if (!has_ended(record, now_ns)) {
      place = &record->next;
      continue;
    }
    memcpy(record->times, (uint64_t[]){record->start_ns + lead_ns, record->end_ns + lead_ns}, 2 * sizeof(uint64_t));
    *place = record->next;
    free(record);
  }
}

// Closes the buffers, and takes those that are due off the list.
static Buffer *take_due(bool is_forced, uint64_t now_ns, int64_t lead_ns) {
  Buffer *due = NULL, **due_end = &due;
  pthread_mutex_lock(&holding);
  for (Buffer **place = &held, *buffer; (buffer = *place);) {
    bool is_complete = buffer->is_closed = true;
    for (Untimed *record = buffer->untimed; record; record = record->next) is_complete &= has_ended(record, now_ns);
    if (is_complete || is_forced || getenv("CUPTI_TIMES_EARLY")) write_times(buffer, now_ns, lead_ns);
    if (!is_complete && !is_forced) {
      place = &buffer->next;
      continue;
    }
    for (Untimed *record = buffer->untimed, *next; record; record = next) {
      next = record->next;
      if (record->end_ns) free(record);
      else record->is_given_up = true;
    }
    *place = buffer->next, buffer->next = NULL, *due_end = buffer, due_end = &buffer->next;
  }
  pthread_mutex_unlock(&holding);
  return due;
}

void buffers_flush(bool is_forced, uint64_t now_ns, int64_t lead_ns) {
  pthread_mutex_lock(&flushing);
  for (Buffer *due = take_due(is_forced, now_ns, lead_ns), *next; due; due = next) {
    complete_buffer(NULL, 0, due->bytes, due->size, due->filled);
    next = due->next;
    free(due);
  }
  pthread_mutex_unlock(&flushing);
}
