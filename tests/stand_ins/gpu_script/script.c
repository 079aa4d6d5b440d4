// Reads a script.
#define _GNU_SOURCE
#include "script.h"

#include "gpu.h"
#include "node.h"

int script_rank, script_size;
__thread int script_round;

static void add_word(Statement *statement, const char **text) {
  REQUIRE(statement->count + statement->option_count < MAX_WORDS, "`%s` has too many words", statement->words[0]);
  bool is_quoted = **text == '"';
  size_t length = strcspn(*text + is_quoted, is_quoted ? "\"" : " \t\n;{}");
  char *found = strndup(*text + is_quoted, length);
  *text += is_quoted + length;
  *text += is_quoted && **text;
  if (!is_quoted && strchr(found, '=')) statement->options[statement->option_count++] = found;
  else statement->words[statement->count++] = found;
}

static Statement *parse_block(const char **text) {
  Statement *first = NULL, **end = &first, *open = NULL;
  for (;;) {
    *text += strspn(*text, " \t");
    if (**text == '#') *text += strcspn(*text, "\n");
    if (!**text) return first;
    if (!strchr(";\n{}", **text)) {
      if (!open) open = *end = calloc(1, sizeof *open), end = &open->next;
      add_word(open, text);
      continue;
    }
    char mark = *(*text)++;
    if (mark == '}') return first;
    REQUIRE(mark != '{' || open, "a block belongs to no command");
    if (mark == '{') open->block = parse_block(text);
    open = NULL;
  }
}

Statement *parse_script(const char *text) {
  Statement *first = parse_block(&text);
  REQUIRE(!text[strspn(text, " \t\n")], "a } closes no block");
  return first;
}

const char *word(const Statement *statement, int index) {
  REQUIRE(index < statement->count, "`%s` needs more arguments", statement->count ? statement->words[0] : "");
  return statement->words[index];
}

const char *option(const Statement *statement, const char *name, const char *fallback) {
  for (int i = 0; i < statement->option_count; i++) {
    const char *given = statement->options[i];
    if (strncmp(given, name, strlen(name)) == 0 && given[strlen(name)] == '=') return given + strlen(name) + 1;
  }
  return fallback;
}

bool has_word(const Statement *statement, const char *wanted) {
  for (int i = 1; i < statement->count; i++)
    if (strcmp(statement->words[i], wanted) == 0) return true;
  return false;
}

static bool take(const char **text, const char *prefix) {
  bool is_there = strncmp(*text, prefix, strlen(prefix)) == 0;
  *text += is_there ? strlen(prefix) : 0;
  return is_there;
}

static int64_t term(const char **text) {
  static const struct {
    const char *name;
    double factor;
  } UNITS[] = {{"ns", 1}, {"us", 1e3}, {"ms", 1e6}, {"s", 1e9}, {"KiB", 1 << 10}, {"MiB", 1 << 20}, {"GiB", 1 << 30}, {"", 1}};
  if (take(text, "$rank")) return script_rank;
  if (take(text, "$size")) return script_size;
  if (take(text, "$i")) return script_round;
  if (take(text, "forever")) return GPU_FOREVER;
  char *rest;
  double value = strtod(*text, &rest);
  REQUIRE(rest != *text, "`%s` is no number", *text);
  *text = rest;
  for (int i = 0;; i++)
    if (take(text, UNITS[i].name)) return value * UNITS[i].factor + (value < 0 ? -0.5 : 0.5);
}

int64_t number(const char *expression) {
  const char *text = expression;
  int64_t value = term(&text);
  while (*text) {
    char sign = *text++;
    REQUIRE(strchr("+-*/%", sign), "`%s` is no number", expression);
    int64_t next = term(&text);
    value = sign == '+' ? value + next : sign == '-' ? value - next : sign == '*' ? value * next : sign == '/' ? value / next : value % next;
  }
  return value;
}
