"""Jobs that look like pipelines and are none: gloo_grid.py tensor|sharded|ring|feed STORE.

The first two have four ranks in two pairs, which share layers or shard their parameters.
"""

import sys

import torch
import torch.distributed as dist

kind = sys.argv[1]
size = 4 if kind in ("tensor", "sharded") else 2
row = torch.ones(100)


def grid(rank, mesh):
    for _ in range(4):
        if kind == "sharded":
            dist.all_gather([row.clone(), row.clone()], row, group=mesh.get_group("inner"))
        dist.all_reduce(row, group=mesh.get_group("inner"))
    dist.all_reduce(row, group=mesh.get_group("outer"))
    neighbours = [other for other in (rank - 1, rank + 1) if 0 <= other < size]
    for work in [post(row.clone(), other) for post in (dist.isend, dist.irecv) for other in neighbours]:
        work.wait()


def ring(rank, _):
    calls = [(dist.send, (rank + 1) % size), (dist.recv, (rank - 1) % size)]
    for call, other in calls[:: -1 if rank % 2 else 1]:
        call(row, other)


def feed(rank, _):
    (dist.recv if rank else dist.send)(row, 1 - rank)
    dist.all_reduce(row)


def start(rank):
    dist.init_process_group("gloo", "file://" + sys.argv[2], world_size=size, rank=rank)
    mesh = dist.device_mesh.init_device_mesh("cpu", (2, 2), mesh_dim_names=("inner", "outer")) if size == 4 else None
    for _ in range(5):
        {"ring": ring, "feed": feed}.get(kind, grid)(rank, mesh)
    dist.barrier()
    dist.destroy_process_group()


# Forked ranks import PyTorch once, which is most of the job.
torch.multiprocessing.start_processes(start, (), size, start_method="fork")
