"""Ranks that use only gloo on CPUs, with data-loader workers that use NVTX and the scripted GPU."""

import ctypes
import os

import nvtx
import torch
import torch.distributed as dist


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        with nvtx.annotate("decode"):
            ctypes.CDLL("bin/libcupti.so.13").gpu_device_synchronize()
        return index


def main():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    # Rank 0 sleeps throughout, rank 1 wakes only after its worker has, and rank 2 before.
    if rank == 2:
        nvtx.mark("early")
    start = {0: "spawn", 1: "fork", 2: "fork"}.get(rank)
    batches = torch.utils.data.DataLoader(Samples(), num_workers=1, multiprocessing_context=start) if start else []
    total = torch.tensor(float(sum(batches)))
    dist.all_reduce(total)
    if rank == 1:
        nvtx.mark("late")
    with open(f"pid{rank}", "w") as file:
        file.write(f"{os.getpid()} {total.item()}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
