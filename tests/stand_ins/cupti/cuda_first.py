"""Starts CUDA, as a CUDA-aware MPI does, and only then imports ./client.so. Lists the copies of CUPTI in ./copies."""

import ctypes
from pathlib import Path

print("cuInit:", ctypes.CDLL("libcuda.so.1").cuInit(0), flush=True)
ctypes.CDLL("./client.so").use_cupti()
paths = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "libcupti" in line}
Path("copies").write_text(" ".join(sorted(Path(path).parent.name for path in paths)))
