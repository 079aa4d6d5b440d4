"""Trains a small language model with DDP on CPUs, and plants a fault on one rank. It has no annotations.

    rankscope run -- torchrun --nproc-per-node 2 examples/slow_rank.py loader
"""

import argparse
import gc
import os
import tempfile
import threading
import time

import torch
import torch.distributed as dist

FAULTS = ["none", "loader", "garbage", "checkpoint", "function", "length", "gil", "compile", "hang"]
WORDS, WIDTH, BATCH = 256, 64, 8


class Texts(torch.utils.data.Dataset):  # type: ignore[misc]
    def __init__(self, count: int, length: int, seconds: float) -> None:
        self.count, self.length, self.seconds = count, length, seconds

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(self.seconds)
        return torch.randint(WORDS, (self.length,))


class Model(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.embed = torch.nn.Embedding(WORDS, WIDTH)
        self.layer = torch.nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True)
        self.predict = torch.nn.Linear(WIDTH, WORDS)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.predict(self.layer(self.embed(tokens)))


def count_words(rounds: int) -> int:
    total = 0
    for number in range(rounds):
        total += number % 7
    return total


def tidy_up() -> None:
    gc.collect()


def write_checkpoint(model: torch.nn.Module, history: list[torch.Tensor]) -> None:
    with tempfile.TemporaryFile() as file:
        torch.save({"model": model.state_dict(), "history": history}, file)


def log_forever() -> None:
    while True:
        count_words(1_000_000)
        time.sleep(0.05)


def smooth(loss: torch.Tensor, step: int) -> torch.Tensor:
    return loss + len([0] * step) * 0.0


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("fault", choices=FAULTS)
    parser.add_argument("--rank", type=int, default=1, help="that has the fault; -1 for all")
    parser.add_argument("--steps", type=int, default=80)
    return parser.parse_args()


def main() -> None:
    options = read_options()
    fault = options.fault if options.rank in (-1, int(os.environ["RANK"])) else "none"
    model: torch.nn.Module = Model()
    optimizer = torch.optim.AdamW(model.parameters())
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
    texts = Texts(options.steps * BATCH, 256 if fault == "length" else 128, 0.02 if fault == "loader" else 0.0)
    history = [torch.zeros(4) for _ in range(3000)]
    compiled = torch.compile(smooth, backend="eager", dynamic=False) if fault == "compile" else smooth
    torch._dynamo.config.cache_size_limit = options.steps
    if fault == "gil":
        threading.Thread(target=log_forever, daemon=True).start()

    began = time.perf_counter()
    for step, tokens in enumerate(torch.utils.data.DataLoader(texts, BATCH, num_workers=1)):
        loss = torch.nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        compiled(loss, step).backward()
        optimizer.step()
        optimizer.zero_grad()
        if fault == "function":
            count_words(600_000)
        if fault == "garbage" and step % 4 == 0:
            tidy_up()
        if fault == "checkpoint" and step % 4 == 0:
            write_checkpoint(model, history)
        if fault == "hang" and step == 10:
            time.sleep(600)
        dist.all_reduce(loss.detach())

    print(f"rank {dist.get_rank()}: {time.perf_counter() - began:.3f} s")
    # A thread of gloo's that outlives the interpreter now and then aborts the process.
    del model
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
