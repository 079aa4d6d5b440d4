"""PyTorch programs for run.sh: `torch_cases.py profiler`, or `torch_cases.py stuck` under torchrun."""

import os
import sys
import time

import torch
import torch.distributed as dist


def beside_profiler() -> None:
    """Runs 5 kernels, then 10 under torch.profiler, then 5 more. Prints how many the profiler saw."""
    values = torch.zeros(1024, device="cuda")

    def run(operation: str, count: int) -> None:
        for _ in range(count):
            getattr(values, operation)()
        torch.cuda.synchronize()

    run("cos_", 5)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run("sin_", 10)
    run("cos_", 5)
    seen = [event for event in profile.events() if event.device_type.name == "CUDA" and "sin_kernel" in event.name]
    print(f"{len(seen)} kernels, {sum(event.time_range.elapsed_us() > 0 for event in seen)} with times")


def stuck_collective() -> None:
    """Rank 1 leaves out the fourth all-reduce."""
    rank, gpus = int(os.environ["RANK"]), torch.cuda.device_count()
    if int(os.environ["WORLD_SIZE"]) > gpus:
        # NCCL refuses two ranks on one GPU, unless it takes them to be on different hosts.
        os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    device = torch.device("cuda", rank % gpus)
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    values = torch.ones(1024, device=device)
    for step in range(4):
        if (rank, step) == (1, 3):
            time.sleep(60)
        dist.all_reduce(values)
        torch.cuda.synchronize()
    dist.destroy_process_group()


if __name__ == "__main__":
    {"profiler": beside_profiler, "stuck": stuck_collective}[sys.argv[1]]()
