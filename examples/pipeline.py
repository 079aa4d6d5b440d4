"""Trains a model in pipeline stages on CPUs, with several copies of the pipeline, and plants a fault.

    rankscope run -- torchrun --nproc-per-node 4 examples/pipeline.py stage

Each layer also sleeps, as a host waits for its GPU, so the ranks need no core each.
"""

import argparse
import random
import time

import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

WIDTH, ROWS, LAYERS, MICRO_BATCHES, SECONDS = 32, 8, 2, 6, 0.004


class Layer(torch.nn.Linear):  # type: ignore[misc]
    seconds = SECONDS

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        time.sleep(Layer.seconds)
        return super().forward(rows).relu()


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "fault",
        choices=["none", "stage", "rank", "batches"],
        help="the last stage has twice the layers; the last rank takes twice as long; or so does any copy, now and then",
    )
    parser.add_argument("--stages", type=int, default=2)
    parser.add_argument("--steps", type=int, default=24)
    return parser.parse_args()


def main() -> None:
    options = read_options()
    dist.init_process_group("gloo")
    copies = dist.get_world_size() // options.stages
    mesh = dist.device_mesh.init_device_mesh("cpu", (options.stages, copies), mesh_dim_names=("stage", "copy"))
    number, copy = mesh.get_coordinate()
    is_last = number == options.stages - 1
    layers = 2 * LAYERS if options.fault == "stage" and is_last else LAYERS
    model = torch.nn.Sequential(*(Layer(WIDTH, WIDTH) for _ in range(layers)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    stage = PipelineStage(model, number, options.stages, torch.device("cpu"), group=mesh.get_group("stage"))
    schedule = Schedule1F1B(stage, MICRO_BATCHES, loss_fn=torch.nn.functional.mse_loss)
    rows, chance = torch.randn(MICRO_BATCHES * ROWS, WIDTH), random.Random(1)

    began = time.perf_counter()
    for _ in range(options.steps):
        is_slow = options.fault == "rank" and is_last and copy == copies - 1
        has_long_batch = options.fault == "batches" and chance.randrange(copies) == copy
        Layer.seconds = 2 * SECONDS if is_slow or has_long_batch else SECONDS
        schedule.step(*([rows] if number == 0 else []), target=rows if is_last else None)
        gradients = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
        dist.all_reduce(gradients, group=mesh.get_group("copy"))
        optimizer.step()
        optimizer.zero_grad()

    print(f"rank {dist.get_rank()}: {time.perf_counter() - began:.3f} s")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
