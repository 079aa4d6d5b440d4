#define _GNU_SOURCE
#include "exchange.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "node.h"

enum { SLOTS = 1 << 18 };

static struct Table {
  _Atomic uint32_t version;
  struct Slot {
    _Atomic uint64_t key;
    uint64_t value;
    _Atomic bool is_filled;
  } slots[SLOTS];
} *table;

uint64_t exchange_launch(void) {
  const char *names[] = {"RANKSCOPE_RUN_ID", "SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE", "GPU_SCRIPT_LAUNCH"};
  uint64_t hash = 0;
  for (size_t i = 0; i < sizeof names / sizeof *names; i++) hash = mix_text(hash, getenv(names[i]));
  return hash;
}

static void map_table(void) {
  char path[64];
  snprintf(path, sizeof path, ".gpu-script-%016lx", exchange_launch());
  int file = open(path, O_RDWR | O_CREAT, 0666);
  REQUIRE(file >= 0 && ftruncate(file, sizeof *table) == 0, "cannot make %s", path);
  table = mmap(NULL, sizeof *table, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  REQUIRE(table != MAP_FAILED, "cannot map %s", path);
  // Otherwise each first touch of a page reads far ahead, which shows as a late rank.
  madvise(table, sizeof *table, MADV_RANDOM);
  close(file);
}

static struct Table *shared(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, map_table);
  return table;
}

// Where the key is, or else where it would go.
static struct Slot *slot_of(uint64_t key) {
  for (uint64_t tried = 0;; tried++) {
    REQUIRE(tried < SLOTS, "a launch can hold only %d meetings of kernels", SLOTS);
    struct Slot *slot = &shared()->slots[(key + tried) % SLOTS];
    uint64_t found = slot->key;
    if (found == key || found == 0) return slot;
  }
}

bool exchange_offer(uint64_t key, uint64_t value) {
  for (;;) {
    struct Slot *slot = slot_of(key);
    uint64_t found = 0;
    if (atomic_compare_exchange_strong(&slot->key, &found, key)) {
      slot->value = value;
      slot->is_filled = true;
      exchange_announce_change();
      return true;
    }
    if (found == key) return false;
  }
}

void exchange_put(uint64_t key, uint64_t value) {
  REQUIRE(exchange_offer(key, value), "two ranks took one seat. A second launch needs a GPU_SCRIPT_LAUNCH of its own");
}

bool exchange_get(uint64_t key, uint64_t *value) {
  struct Slot *slot = slot_of(key);
  if (slot->key != key || !slot->is_filled) return false;
  *value = slot->value;
  return true;
}

uint64_t exchange_await(uint64_t key) {
  for (;;) {
    uint32_t version = exchange_version();
    uint64_t value;
    if (exchange_get(key, &value)) return value;
    exchange_await_change(version);
  }
}

uint32_t exchange_version(void) { return shared()->version; }

void exchange_await_change(uint32_t version) { syscall(SYS_futex, &shared()->version, FUTEX_WAIT, version, NULL); }

void exchange_announce_change(void) {
  shared()->version++;
  syscall(SYS_futex, &table->version, FUTEX_WAKE, INT_MAX);
}
