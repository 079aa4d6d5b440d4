// What all the stand-ins agree on: a node's GPUs, and how to give up.
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_GPUS = 16 };

#define REQUIRE(condition, ...)                \
  do {                                         \
    if (condition) break;                      \
    fprintf(stderr, "GPU stand-in: " __VA_ARGS__); \
    fputc('\n', stderr);                       \
    abort();                                   \
  } while (0)

// The first of these variables that is set, as a number.
static inline int first_number(const char *const *names, int fallback) {
  for (; *names; names++)
    if (getenv(*names)) return atoi(getenv(*names));
  return fallback;
}
#define FIRST_NUMBER(fallback, ...) first_number((const char *[]){__VA_ARGS__, NULL}, fallback)

static inline uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15u + 1;
  hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93u;
  return hash ^ hash >> 29;
}

static inline uint64_t mix_text(uint64_t hash, const char *text) {
  while (text && *text) hash = mix(hash, (unsigned char)*text++);
  return mix(hash, 256);
}

static inline int node_gpu_count(void) { return FIRST_NUMBER(4, "GPU_SCRIPT_GPUS"); }

// A hash of the node's name, and in the last byte the GPU's index on the node.
static inline void node_gpu_uuid(int index, unsigned char uuid[16]) {
  char host[256] = "";
  gethostname(host, sizeof host - 1);
  memset(uuid, 0, 16);
  memcpy(uuid, &(uint64_t){mix_text(0, host)}, 8);
  uuid[15] = index;
}
