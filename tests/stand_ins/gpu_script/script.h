// A script, as README.md describes it, and what its commands need to read their arguments.
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum { MAX_WORDS = 24 };

typedef struct Statement {
  struct Statement *next, *block;
  // Without the `name=value` options, which follow them.
  int count, option_count;
  char *words[MAX_WORDS], *options[MAX_WORDS];
} Statement;

// The values of $rank, $size and $i.
extern int script_rank, script_size;
extern __thread int script_round;

Statement *parse_script(const char *text);
void run_block(const Statement *first);

// Gives up if it is missing.
const char *word(const Statement *statement, int index);
const char *option(const Statement *statement, const char *name, const char *fallback);
bool has_word(const Statement *statement, const char *wanted);
// Works an expression out from left to right. Times come in nanoseconds and sizes in bytes.
int64_t number(const char *expression);
