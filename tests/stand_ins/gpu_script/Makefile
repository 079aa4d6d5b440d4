# make -C tests/stand_ins/gpu_script OUT=folder: builds the stand-ins and gpu-script, which find each other there.

OUT ?= ../../../target/tmp/gpu-script
NVIDIA ?= ../../../target/tools/nvidia/include
FLAGS = -O1 -g -Wall -Wextra -Werror -Wno-deprecated-declarations -pthread -isystem $(NVIDIA) -Wl,-rpath,'$$ORIGIN'
LIBRARY = cc $(FLAGS) -shared -fPIC -Wl,-soname,$(@F) -o $@ $(filter-out %.h Makefile,$^) -ldl
COMMON = $(wildcard *.h) ../cupti/buffers.h Makefile

$(shell mkdir -p $(OUT))

all: $(OUT)/gpu-script $(OUT)/libnvidia-ml.so.1

$(OUT)/libcupti.so.13: gpu.c cupti.c exchange.c ../cupti/buffers.c $(COMMON)
	$(LIBRARY) -Wl,-Bsymbolic-functions

$(OUT)/libnccl_static.o: nccl.c nccl_launch.c nccl_profiler.c $(COMMON)
	cc $(FLAGS) -r -fPIC -o $@ $(filter %.c,$^)

$(OUT)/libnccl.so.2: $(OUT)/libnccl_static.o $(OUT)/libcupti.so.13
	$(LIBRARY)

$(OUT)/libcuda.so.1: driver.c $(OUT)/libcupti.so.13 $(COMMON)
	$(LIBRARY)

$(OUT)/libnvidia-ml.so.1: nvml.c $(COMMON)
	$(LIBRARY)

$(OUT)/gpu-script: commands.c script.c rival.c $(OUT)/libcuda.so.1 $(OUT)/libnccl.so.2 $(OUT)/libcupti.so.13 $(COMMON)
	mpicc $(FLAGS) -Wl,--no-as-needed -o $@ $(filter-out %.h Makefile,$^) -ldl
