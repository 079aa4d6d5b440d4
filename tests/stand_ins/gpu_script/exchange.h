// Numbers that the ranks of a launch share, through a file in their working directory. The test
// cluster's nodes run on one kernel, so they can map it and wake each other.
#pragma once
#include <stdbool.h>
#include <stdint.h>

// The same for all ranks of a launch.
uint64_t exchange_launch(void);
// Each key is put once.
void exchange_put(uint64_t key, uint64_t value);
// False if somebody was first.
bool exchange_offer(uint64_t key, uint64_t value);
bool exchange_get(uint64_t key, uint64_t *value);
uint64_t exchange_await(uint64_t key);

// To sleep until something changes: take the version, look, and wait for the version to pass.
uint32_t exchange_version(void);
void exchange_await_change(uint32_t version);
void exchange_announce_change(void);
