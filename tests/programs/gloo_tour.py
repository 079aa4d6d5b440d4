"""Makes each kind of gloo call on three ranks, which it starts itself. Rank 2 is 300 ms late for two of them."""

import datetime
import multiprocessing
import sys
import time

import torch
import torch.distributed as dist


def tour(rank):
    row = torch.ones(6)
    odd_ones_out = dist.new_group([1, 2])
    dist.all_reduce(row)
    dist.broadcast(row, 1)
    dist.all_gather([torch.ones(6) for _ in range(3)], row)
    dist.reduce(row, 2)
    dist.all_to_all_single(torch.ones(6), row)
    if rank == 2:
        time.sleep(0.3)
    dist.all_reduce(row, async_op=True).get_future().wait()  # through a future
    if rank == 2:
        time.sleep(0.3)
        dist.send(torch.ones(100), 1, group=odd_ones_out, tag=5)
    if rank == 1:
        assert dist.recv(torch.ones(100), group=odd_ones_out, tag=5) == 2  # from anybody
    unheeded = dist.all_reduce(row, async_op=True)
    while not unheeded.is_completed():
        time.sleep(0.01)
    dist.barrier()
    print(rank, row[0].item() > 0)


def skip(rank):
    for step in range(6):
        if rank == 1 and step == 3:
            time.sleep(60)
        dist.all_reduce(torch.ones(4))


def race(rank):
    """Rank 2 is late in every fourth step. Once, the others find an operation over before they wait for it."""
    for step in range(64):
        time.sleep(0.08 if rank == 2 and step % 4 == 0 else 0.002)
        work = dist.all_reduce(torch.ones(4), async_op=True)
        if rank != 2 and step == 2:
            time.sleep(0.05)
        work.wait()


def save(rank):
    dist.init_process_group("gloo", f"file://{sys.argv[2]}.savers", world_size=3, rank=rank)
    dist.barrier()
    dist.destroy_process_group()


def aside(rank):
    """Starts a process as asynchronous checkpoints do."""
    saver = multiprocessing.get_context("spawn").Process(target=save, args=(rank,))
    saver.start()
    saver.join()
    assert saver.exitcode == 0
    dist.barrier()


def start(rank, mode):
    timeout = datetime.timedelta(seconds=4 if mode == "skip" else 60)
    dist.init_process_group("gloo", "file://" + sys.argv[2], timeout, 3, rank)
    {"tour": tour, "skip": skip, "aside": aside, "race": race}[mode](rank)
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(start, (sys.argv[1],), 3, start_method="fork")
