// gpu-script FILE, or gpu-script -e TEXT: runs a script on every rank. README.md lists the commands.
#define _GNU_SOURCE
#include <mpi.h>
#include <nccl.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <signal.h>

#include "exchange.h"
#include "gpu.h"
#include "node.h"
#include "rival.h"
#include "script.h"

#define IS(name) (strcmp(word(s, 0), name) == 0)
#define NUMBER(index) number(word(s, index))
#define OPTION(name, fallback) number(option(s, name, fallback))
#define NCCL(call) REQUIRE((call) == ncclSuccess, "%s failed", #call)

// The place of a communicator, graph, event or domain that the script has named.
static void **named(const char *kind, const char *name) {
  static struct {
    uint64_t key;
    void *value;
  } places[256];
  uint64_t key = mix_text(mix_text(0, kind), name);
  int i = 0;
  while (places[i].key && places[i].key != key) REQUIRE(++i < 256, "the script has too many names");
  places[i].key = key;
  return &places[i].value;
}

static GpuStream stream_of(const Statement *s) { return gpu_stream(OPTION("stream", "0")); }

// Whether a list such as 0,2-3 holds the value.
static bool is_among(int value, const char *list) {
  char *copy = strdupa(list);
  for (char *item; (item = strsep(&copy, ","));) {
    char *dash = *item == '$' ? NULL : strchr(item, '-');
    if (dash) *dash = 0;
    if (number(item) <= value && value <= number(dash ? dash + 1 : item)) return true;
  }
  return false;
}

static void run_if(bool condition, const Statement *s) {
  if (condition) run_block(s->block);
  else if (s->next && strcmp(word(s->next, 0), "else") == 0) run_block(s->next->block);
}

typedef struct {
  const Statement *block;
  int round, device;
} Errand;

static void *run_errand(void *argument) {
  Errand errand = *(Errand *)argument;
  free(argument);
  script_round = errand.round, gpu_set_device(errand.device);
  run_block(errand.block);
  return NULL;
}

static void run_thread(const Statement *s) {
  pthread_t thread;
  Errand *errand = malloc(sizeof *errand);
  *errand = (Errand){s->block, script_round, gpu_device()};
  REQUIRE(pthread_create(&thread, NULL, run_errand, errand) == 0, "cannot start a thread");
  has_word(s, "joined") ? pthread_join(thread, NULL) : pthread_detach(thread);
}

static bool run_host(const Statement *s) {
  if (IS("repeat")) {
    int outer = script_round;
    for (int64_t round = 0, rounds = NUMBER(1); round < rounds; round++) script_round = round, run_block(s->block);
    script_round = outer;
  } else if (IS("on")) run_if(is_among(script_rank, word(s, 1)), s);
  else if (IS("at")) run_if(is_among(script_round, word(s, 1)), s);
  else if (IS("thread")) run_thread(s);
  else if (IS("sleep")) host_sleep(NUMBER(1));
  else if (IS("spin")) host_spin(NUMBER(1));
  else if (IS("touch")) {
    FILE *file = fopen(word(s, 1), "a");
    REQUIRE(file && fprintf(file, "%d\n", script_rank) > 0 && fclose(file) == 0, "cannot write %s", word(s, 1));
  } else if (IS("await")) while (access(word(s, 1), F_OK) != 0) host_sleep(2 * GPU_MS);
  else if (IS("kill")) raise(SIGKILL);
  else if (IS("exit")) exit(NUMBER(1));
  else if (IS("mpi_barrier")) MPI_Barrier(MPI_COMM_WORLD);
  else if (IS("mpi_allreduce")) MPI_Allreduce(MPI_IN_PLACE, &(double){1}, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  else return IS("else");
  return true;
}

static void read_shape(const char *text, int shape[3]) { sscanf(text, "%d,%d,%d", &shape[0], &shape[1], &shape[2]); }

static GpuEvent event_named(const char *name) {
  void **event = named("event", name);
  return *event ? *event : (*event = gpu_event());
}

static bool run_cuda(const Statement *s) {
  if (IS("kernel")) {
    GpuKernel kernel = {.name = word(s, 1), .duration_ns = NUMBER(2), .registers = OPTION("registers", "32"),
                        .static_shared_bytes = OPTION("shared", "0"), .dynamic_shared_bytes = OPTION("dynamic_shared", "0")};
    read_shape(option(s, "grid", "1056"), kernel.grid);
    read_shape(option(s, "block", "256"), kernel.block);
    gpu_launch(stream_of(s), kernel);
  } else if (IS("copy")) {
    GpuDirection direction = has_word(s, "HtoD") ? GPU_HTOD : has_word(s, "DtoH") ? GPU_DTOH : GPU_DTOD;
    REQUIRE(direction != GPU_DTOD || has_word(s, "DtoD"), "`%s` is no direction", word(s, 1));
    gpu_copy(stream_of(s), (GpuCopy){direction, NUMBER(2), NUMBER(3), has_word(s, "pinned"), has_word(s, "async")});
  } else if (IS("memset")) gpu_memset(stream_of(s), NUMBER(1), NUMBER(2));
  else if (IS("sync")) option(s, "stream", NULL) ? gpu_stream_synchronize(stream_of(s)) : gpu_device_synchronize();
  else if (IS("record")) gpu_event_record(event_named(word(s, 1)), stream_of(s));
  else if (IS("wait") && option(s, "event", NULL)) gpu_event_wait(stream_of(s), event_named(option(s, "event", NULL)));
  else if (IS("wait")) gpu_stream_wait(stream_of(s), gpu_stream(OPTION("for", "0")));
  else if (IS("device")) gpu_set_device(NUMBER(1));
  else if (IS("call_time")) gpu_set_call_time(NUMBER(1));
  else if (IS("cuda_init")) gpu_init();
  else if (IS("profiler")) gpu_profile(has_word(s, "start"));
  else if (IS("rival")) has_word(s, "start") ? rival_start(has_word(s, "hidden")) : rival_stop();
  else if (IS("capture")) {
    gpu_begin_capture();
    run_block(s->block);
    *named("graph", word(s, 1)) = gpu_end_capture();
  } else if (IS("launch")) {
    REQUIRE(*named("graph", word(s, 1)), "no graph is called %s", word(s, 1));
    gpu_graph_launch(*named("graph", word(s, 1)));
  } else return false;
  return true;
}

static bool run_nvtx(const Statement *s) {
  if (!IS("range") && !IS("push") && !IS("pop") && !IS("mark")) return false;
  const char *domain_name = option(s, "domain", NULL);
  void **domain = named("domain", domain_name);
  if (domain_name && !*domain) *domain = nvtxDomainCreateA(domain_name);
  char name[256];
  const char *given = IS("pop") ? "" : word(s, 1), *round = strstr(given, "$i");
  if (round) snprintf(name, sizeof name, "%.*s%d%s", (int)(round - given), given, script_round, round + 2);
  nvtxEventAttributes_t event = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                 .messageType = NVTX_MESSAGE_TYPE_ASCII, .message.ascii = round ? name : given};
  if (IS("mark")) nvtxDomainMarkEx(*domain, &event);
  if (IS("range") || IS("push")) nvtxDomainRangePushEx(*domain, &event);
  run_block(s->block);
  if (IS("range") || IS("pop")) nvtxDomainRangePop(*domain);
  return true;
}

static ncclComm_t communicator_of(const Statement *s) {
  ncclComm_t *world = (ncclComm_t *)named("communicator", "world");
  if (!*world) {
    ncclUniqueId id = {0};
    snprintf(id.internal, sizeof id.internal, "%lx", exchange_launch());
    NCCL(ncclCommInitRank(world, script_size, id, script_rank));
  }
  ncclComm_t comm = *named("communicator", option(s, "comm", "world"));
  REQUIRE(comm, "this rank is not in the communicator %s", option(s, "comm", ""));
  return comm;
}

static int size_of(const Statement *s) {
  int size;
  NCCL(ncclCommCount(communicator_of(s), &size));
  return size;
}

static bool run_nccl(const Statement *s) {
// Sizes are those of the whole buffer, as nccl-tests counts them.
#define WHOLE NUMBER(1) / 4, ncclFloat
#define SHARE NUMBER(1) / 4 / size_of(s), ncclFloat
#define PLACE communicator_of(s), stream_of(s)
  gpu_set_nccl_time(s->count > 2 && !IS("split") ? (uint64_t)NUMBER(2) : 100 * GPU_US);
  if (IS("nccl_init")) communicator_of(s);
  else if (IS("nccl_abort")) NCCL(ncclCommAbort(communicator_of(s)));
  else if (IS("split")) NCCL(ncclCommSplit(communicator_of(s), NUMBER(2), OPTION("key", "$rank"), (ncclComm_t *)named("communicator", word(s, 1)), NULL));
  else if (IS("group")) {
    communicator_of(s);
    NCCL(ncclGroupStart());
    run_block(s->block);
    NCCL(ncclGroupEnd());
  } else if (IS("allreduce")) NCCL(ncclAllReduce(NULL, NULL, WHOLE, ncclSum, PLACE));
  else if (IS("allgather")) NCCL(ncclAllGather(NULL, NULL, SHARE, PLACE));
  else if (IS("reducescatter")) NCCL(ncclReduceScatter(NULL, NULL, SHARE, ncclSum, PLACE));
  else if (IS("alltoall")) NCCL(ncclAlltoAll(NULL, NULL, SHARE, PLACE));
  else if (IS("broadcast")) NCCL(ncclBroadcast(NULL, NULL, WHOLE, OPTION("root", "0"), PLACE));
  else if (IS("reduce")) NCCL(ncclReduce(NULL, NULL, WHOLE, ncclSum, OPTION("root", "0"), PLACE));
  else if (IS("send")) NCCL(ncclSend(NULL, WHOLE, OPTION("to", "-1"), PLACE));
  else if (IS("recv")) NCCL(ncclRecv(NULL, WHOLE, OPTION("from", "-1"), PLACE));
  else return false;
  return true;
}

void run_block(const Statement *first) {
  for (const Statement *s = first; s; s = s->next)
    REQUIRE(run_host(s) || run_cuda(s) || run_nvtx(s) || run_nccl(s), "`%s` is no command", word(s, 0));
}

int main(int argc, char **argv) {
  char *text = argc == 3 && strcmp(argv[1], "-e") == 0 ? argv[2] : NULL;
  FILE *file = argc == 2 ? fopen(argv[1], "r") : NULL;
  REQUIRE(text || (file && getdelim(&text, &(size_t){0}, 0, file) > 0), "usage: gpu-script FILE | -e TEXT");
  const Statement *script = parse_script(text);
  script_rank = FIRST_NUMBER(0, "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID");
  script_size = FIRST_NUMBER(1, "WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS");
  bool uses_mpi = strstr(text, "mpi_");
  if (uses_mpi) MPI_Init(NULL, NULL);
  run_block(script);
  return uses_mpi ? MPI_Finalize() : 0;
}
