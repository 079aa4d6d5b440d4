"""Four ranks in two tensor-parallel pairs, whose neighbours also exchange halos as no pipeline does."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, mesh = dist.get_rank(), dist.device_mesh.init_device_mesh("cpu", (2, 2), mesh_dim_names=("tensor", "data"))
neighbours = [other for other in (rank - 1, rank + 1) if 0 <= other < 4]
for _ in range(5):
    for _ in range(4):
        dist.all_reduce(torch.ones(8), group=mesh.get_group("tensor"))
    dist.all_reduce(torch.ones(8), group=mesh.get_group("data"))
    for work in [post(torch.ones(100), other) for post in (dist.isend, dist.irecv) for other in neighbours]:
        work.wait()
dist.barrier()
dist.destroy_process_group()
