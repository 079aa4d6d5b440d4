// Uses NVTX in every way that rankscope knows, through the headers of version 2 or 3. With a number
// for an argument, it makes up that many names instead.
#define _GNU_SOURCE
#include <malloc.h>
#include <nvToolsExt.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define EVENT(type, field, value)                                                       \
  &(nvtxEventAttributes_t) {                                                            \
    .version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE, .category = 9,      \
    .messageType = NVTX_MESSAGE_TYPE_##type, .message.field = value                     \
  }

static void *helper(void *range) {
  nvtxNameOsThreadW(gettid(), L"hëlper");
  nvtxRangeEnd(*(nvtxRangeId_t *)range);
  nvtxRangePushA("left open by its thread");
  return NULL;
}

static int make_up_names(int count) {
  char name[32];
  nvtxMarkA("first");
  size_t before = mallinfo2().uordblks;
  for (int i = 0; i < count; i++) sprintf(name, "step %d", i), nvtxRangePushA(name), nvtxRangePop();
  size_t between = mallinfo2().uordblks;
  for (int i = 0; i < 4 * count; i++) sprintf(name, "batch %d", i), nvtxDomainRegisterStringA(NULL, name);
  nvtxMarkEx(EVENT(REGISTERED, registered, nvtxDomainRegisterStringA(NULL, "epoch 7")));
  printf("%zu %zu\n", (between - before) >> 20, (mallinfo2().uordblks - between) >> 20);
  return 0;
}

int main(int argc, char **argv) {
  if (argc > 1) return make_up_names(atoi(argv[1]));
  printf("%d\n", nvtxRangePushA("outer"));
  nvtxNameOsThreadA(pthread_self(), "trainer");
  nvtxRangePushW(L"wide ∑");
  nvtxMarkA("narrow mark");
  nvtxMarkW(L"wide mark");
  printf("%d\n", nvtxRangePop());

  nvtxDomainHandle_t solver = nvtxDomainCreateA("solver"), io = nvtxDomainCreateW(L"i/o \"é\"");
  nvtxDomainRangePushEx(solver, EVENT(REGISTERED, registered, nvtxDomainRegisterStringA(solver, "registered")));
  nvtxDomainRangePushEx(io, EVENT(UNICODE, unicode, L"outlasts"));
  nvtxDomainRangePop(solver);
  nvtxDomainMarkEx(io, EVENT(REGISTERED, registered, nvtxDomainRegisterStringW(io, L"registered wide")));
  nvtxDomainRangePop(io);
  nvtxDomainRangePop(io); // One too many.
  nvtxDomainRangeEnd(solver, nvtxDomainRangeStartEx(solver, EVENT(ASCII, ascii, "started")));

  nvtxRangeId_t handed_over = nvtxRangeStartA("handed over");
  pthread_t thread;
  pthread_create(&thread, NULL, helper, &handed_over);
  pthread_join(thread, NULL);

  char long_name[2000] = "";
  nvtxMarkA(memset(long_name, 'x', sizeof long_name - 1));
  nvtxMarkEx(NULL);
  nvtxRangeEnd(0);
  if (fork() == 0) nvtxMarkA("in a worker"), nvtxRangePop(), _exit(0);
  wait(NULL);
  nvtxRangePop();

  nvtxRangePushEx(EVENT(ASCII, ascii, "open at the kill"));
  nvtxRangeStartW(L"started before the kill");
  fflush(stdout);
  raise(SIGKILL);
}
