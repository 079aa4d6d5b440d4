// Compiled in with -include, this makes a program reach NCCL as JAX does: it opens the library and
// asks it for each function, so that no preloaded one is called.
#pragma once
#include <dlfcn.h>
#include <nccl.h>

#include "gpu.h"

#define BY_DLSYM(name) ((__typeof__(&name))dlsym(dlopen("libnccl.so.2", RTLD_NOW), #name))
#define gpu_set_nccl_time BY_DLSYM(gpu_set_nccl_time)
#define ncclAllGather BY_DLSYM(ncclAllGather)
#define ncclAllReduce BY_DLSYM(ncclAllReduce)
#define ncclAlltoAll BY_DLSYM(ncclAlltoAll)
#define ncclBcast BY_DLSYM(ncclBcast)
#define ncclBroadcast BY_DLSYM(ncclBroadcast)
#define ncclCommAbort BY_DLSYM(ncclCommAbort)
#define ncclCommDestroy BY_DLSYM(ncclCommDestroy)
#define ncclCommFinalize BY_DLSYM(ncclCommFinalize)
#define ncclCommGetAsyncError BY_DLSYM(ncclCommGetAsyncError)
#define ncclCommInitAll BY_DLSYM(ncclCommInitAll)
#define ncclCommInitRank BY_DLSYM(ncclCommInitRank)
#define ncclCommInitRankConfig BY_DLSYM(ncclCommInitRankConfig)
#define ncclCommInitRankScalable BY_DLSYM(ncclCommInitRankScalable)
#define ncclCommShrink BY_DLSYM(ncclCommShrink)
#define ncclCommSplit BY_DLSYM(ncclCommSplit)
#define ncclGather BY_DLSYM(ncclGather)
#define ncclGetUniqueId BY_DLSYM(ncclGetUniqueId)
#define ncclGroupEnd BY_DLSYM(ncclGroupEnd)
#define ncclGroupStart BY_DLSYM(ncclGroupStart)
#define ncclRecv BY_DLSYM(ncclRecv)
#define ncclReduce BY_DLSYM(ncclReduce)
#define ncclReduceConfig BY_DLSYM(ncclReduceConfig)
#define ncclReduceScatter BY_DLSYM(ncclReduceScatter)
#define ncclScatter BY_DLSYM(ncclScatter)
#define ncclSend BY_DLSYM(ncclSend)
