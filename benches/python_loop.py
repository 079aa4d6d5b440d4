"""What slowdown.py times for Python: python_loop.py loop|training STEPS."""

import sys
import time
from collections.abc import Callable


def fibonacci(number: int) -> int:
    return number if number < 2 else fibonacci(number - 1) + fibonacci(number - 2)


def training() -> Callable[[], object]:
    import torch
    import torch.distributed as dist

    torch.set_num_threads(1)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.TransformerEncoderLayer(64, 4, 256, batch_first=True))
    optimizer, batch = torch.optim.AdamW(model.parameters()), torch.randn(4, 64, 64)

    def step() -> None:
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def main() -> None:
    step = training() if sys.argv[1] == "training" else lambda: fibonacci(23)
    began = time.perf_counter()
    for _ in range(int(sys.argv[2])):
        step()
    print(f"Loop time of {time.perf_counter() - began} s")


if __name__ == "__main__":
    main()
