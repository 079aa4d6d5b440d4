// A library that uses CUPTI as PyTorch's does. It is linked to one copy, and needs a function of 12.5.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

int cuptiGetVersion(uint32_t *version);
int cuptiActivityEnableDriverApi(uint32_t id, uint8_t enable);
int cuptiActivityRegisterCallbacks(void (*request)(void), void (*complete)(void));
int cuptiSetThreadIdType(uint32_t type);

static void nothing(void) {}

// With no GPU the calls fail, and CUPTI 13 with another error than 12. So the errors show who was called.
void use_cupti(void) {
  uint32_t version = 0;
  Dl_info copy;
  cuptiGetVersion(&version);
  dladdr(cuptiGetVersion, &copy);
  printf("%s is version %u, and answers %d", copy.dli_fname, version, cuptiActivityEnableDriverApi(2, 1));
  printf(" %d", cuptiActivityRegisterCallbacks(nothing, nothing));
  printf(" %d\n", cuptiSetThreadIdType(0));
}
