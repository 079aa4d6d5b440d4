// The client's buffers, handled as CUPTI did on an H100. Both stand-ins use this.
//
// - A record takes its place when its work is launched, and gets its times later.
// - Any flush closes the buffers that are being filled. So does a record that does not fit.
// - Work that has not ended holds its whole buffer back. A forced flush brings it with zeros for times.
// - From CUPTI 13 on, each thread fills a buffer of its own.
//
// Nobody has measured whether work that has ended gets its times while its buffer is held. Here it does
// not, unless CUPTI_TIMES_EARLY is set.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

typedef void RequestBuffer(uint8_t **buffer, size_t *size, size_t *most_records);
typedef void CompleteBuffer(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t filled);

// A record that awaits its times.
typedef struct Untimed Untimed;

// Buffers go back to whoever registered last, even those that another client lent.
void buffers_register(RequestBuffer *request, CompleteBuffer *complete);
bool buffers_have_client(void);
// Whether the client has promised that its buffers hold only zeros. A broken promise ends the process.
void buffers_promise_zeros(bool is_promised);

// `filler` is whatever has a buffer to itself: a thread, or zero for all.
void buffers_add(uint64_t filler, const void *record, size_t size);
// Start and end will go at `times_at` within the record.
Untimed *buffers_add_untimed(uint64_t filler, const void *record, size_t size, size_t times_at);
// To be called once. The end may lie in the future.
void buffers_give_times(Untimed *record, uint64_t start_ns, uint64_t end_ns);

// `lead_ns` is added to the times that are written.
void buffers_flush(bool is_forced, uint64_t now_ns, int64_t lead_ns);

#pragma GCC visibility pop
