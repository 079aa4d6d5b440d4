"""Has PyTorch write its own records of a gloo job in which rank 1 is late: a profiler's trace, or a dump of a hang."""

import contextlib
import datetime
import os
import sys
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=30))
rank = dist.get_rank()
os.makedirs("records", exist_ok=True)
if sys.argv[1] == "trace":
    with torch.profiler.profile() as profiler:
        for _ in range(20):
            time.sleep(0.04 * rank)
            dist.all_reduce(torch.ones(8))
        # Rank 0 works while this one is open, and so does not wait for it.
        time.sleep(0.3 * rank)
        work = dist.all_reduce(torch.ones(8), async_op=True)
        while not work.is_completed():
            torch.ones(64, 64).sum()
            time.sleep(0.002)
    profiler.export_chrome_trace(f"records/rank{rank}.json")
else:
    dist.all_reduce(torch.ones(8))
    time.sleep(0.2)
    if rank == 0:
        with contextlib.suppress(RuntimeError):
            dist.all_reduce(torch.ones(8), async_op=True).wait(datetime.timedelta(seconds=1))
    dump = torch._C._distributed_c10d._dump_fr_trace_json if rank else torch._C._distributed_c10d._dump_fr_trace
    with open(f"records/trace_{rank}", "wb") as file:
        file.write(dump())
    time.sleep(2 * rank)
os._exit(0)
