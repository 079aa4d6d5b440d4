#!/usr/bin/env python3
"""How fast and in how much memory rankscope imports PyTorch profiler traces. Exits with 1 if a target is missed.

speed: import and report on relabelled copies of one rank's trace, beside Holistic Trace Analysis
(HTA), which is installed under target/tools. The targets are 15 times its speed and a third of its memory.
memory: import of one trace that repeats the given one's events up to a size. The target is 500 MiB.
"""

import argparse
import gzip
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import REPOSITORY, Cost, measure

TOOLS = REPOSITORY / "target" / "tools"
HTA = "holistictraceanalysis==0.5.0"
# What it imports. It also asks for JupyterLab, which is most of the installation.
HTA_NEEDS = ["pandas<3", "plotly", "networkx", "psutil", "pydot", "pyyaml"]
# Prints the seconds of its load and analyses, which leave out Python's start and its imports.
HTA_PROGRAM = """
import sys, time
from hta.trace_analysis import TraceAnalysis
if __name__ == "__main__":
    start = time.perf_counter()
    analysis = TraceAnalysis(trace_dir=sys.argv[1])
    analysis.get_temporal_breakdown(visualize=False)
    analysis.get_comm_comp_overlap(visualize=False)
    analysis.get_gpu_kernel_breakdown(visualize=False)
    analysis.get_potential_stragglers()
    print(time.perf_counter() - start)
"""


def read_trace(path: Path) -> bytes:
    content = path.read_bytes()
    return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content


def write_copies(trace: bytes, copies: int, folder: Path) -> None:
    for rank in range(copies):
        labels = b'"rank": %d, "world_size": %d' % (rank, copies)
        copy, found = re.subn(rb'"rank": \d+, "world_size": \d+', labels, trace, count=1)
        if not found:
            sys.exit("the trace must have `distributedInfo`")
        (folder / f"rank{rank}.json.gz").write_bytes(gzip.compress(copy, compresslevel=6))


def write_long(trace: bytes, size: float, folder: Path) -> None:
    """Each repeat comes later than the one before, and has correlations of its own."""
    first = trace.index(b"[", trace.index(b'"traceEvents"')) + 1
    last = trace.rindex(b"]", 0, trace.rindex(b'"traceName"'))
    pieces = re.split(rb'("ts": |"correlation": )(\d+)', trace[first:last])
    keys, numbers = pieces[1::3], [int(number) for number in pieces[2::3]]
    ranges = {key: [n for k, n in zip(keys, numbers, strict=True) if k == key] for key in set(keys)}
    strides = {key: max(values) - min(values) + 1000 for key, values in ranges.items()}
    with (folder / "long.json").open("wb") as out:
        out.write(trace[:first])
        repeat = 0
        while out.tell() < size:
            pieces[2::3] = [b"%d" % (n + repeat * strides[k]) for k, n in zip(keys, numbers, strict=True)]
            out.write((b"," if repeat else b"") + b"".join(pieces))
            repeat += 1
        out.write(trace[last:])


def install_hta() -> Path:
    prefix = TOOLS / "hta"
    if not (prefix / ".complete").exists():
        subprocess.run([sys.executable, "-m", "venv", prefix], check=True)
        for packages in (HTA_NEEDS, ["--no-deps", HTA]):
            subprocess.run([prefix / "bin" / "pip", "install", "-q", "--no-compile", *packages], check=True)
        # Python compiles what is used now, and not while it is timed.
        subprocess.run([prefix / "bin" / "python", "-c", "import hta.trace_analysis"], check=True)
        (prefix / ".complete").write_text(" ".join([HTA, *HTA_NEEDS]))
    return prefix / "bin" / "python"


def import_and_report(rankscope: Path, traces: Path, run: Path) -> Cost:
    shutil.rmtree(run, ignore_errors=True)
    costs = [measure(rankscope, "import", traces, "-o", run), measure(rankscope, "report", run)]
    events = measure(rankscope, "sql", run, "SELECT count(*) FROM events").output.split()[-1]
    seconds, cpu_seconds = (sum(cost.seconds for cost in costs), sum(cost.cpu_seconds for cost in costs))
    return Cost(seconds, cpu_seconds, max(cost.mib for cost in costs), events)


def speed(rankscope: Path, python: Path, traces: Path, run: Path, rounds: int) -> bool:
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(import_and_report(rankscope, traces, run))
        hta = measure(python, "-c", HTA_PROGRAM, traces)
        theirs.append(Cost(float(hta.output.split()[-1]), hta.cpu_seconds, hta.mib, ""))
    seconds = [statistics.median(cost.seconds for cost in costs) for costs in (ours, theirs)]
    cpu = [statistics.median(cost.cpu_seconds for cost in costs) for costs in (ours, theirs)]
    mib = [max(cost.mib for cost in costs) for costs in (ours, theirs)]
    print(f"{ours[0].output} events imported; the median of {rounds} rounds, and the most memory")
    print(f"rankscope {seconds[0]:8.2f} s {cpu[0]:8.2f} s of CPU {mib[0]:6.0f} MiB")
    print(f"HTA       {seconds[1]:8.2f} s {cpu[1]:8.2f} s of CPU {mib[1]:6.0f} MiB")
    print(f"{seconds[1] / seconds[0]:.1f} times as fast, in {mib[0] / mib[1]:.2f} of the memory")
    return seconds[1] >= 15 * seconds[0] and 3 * mib[0] <= mib[1]


def memory(rankscope: Path, traces: Path, run: Path) -> bool:
    cost = import_and_report(rankscope, traces, run)
    size = (traces / "long.json").stat().st_size
    print(
        f"{size / 1e9:.2f} GB, {cost.output} events: {cost.seconds:.1f} s, {cost.cpu_seconds:.1f} s of CPU, {cost.mib:.0f} MiB"
    )
    return cost.mib < 500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=["speed", "memory"])
    parser.add_argument("rankscope", type=Path, help="a release build")
    parser.add_argument("trace", type=Path, help="one rank's trace, plain or gzip")
    parser.add_argument("--copies", type=int, default=8, help="for speed [default: 8]")
    parser.add_argument("--rounds", type=int, default=3, help="for speed [default: 3]")
    parser.add_argument("--gigabytes", type=float, default=2, help="for memory, in $TMPDIR [default: 2]")
    parser.add_argument("--prepare", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.prepare and options.mode == "speed":
        write_copies(read_trace(options.trace), options.copies, options.prepare)
    elif options.prepare:
        write_long(read_trace(options.trace), options.gigabytes * 1e9, options.prepare)
    else:
        python = install_hta() if options.mode == "speed" else None
        with tempfile.TemporaryDirectory() as work:
            rankscope, traces, run = (options.rankscope.resolve(), Path(work, "traces"), Path(work, "run"))
            traces.mkdir()
            # A child's peak memory starts at its parent's, so the large texts are handled apart.
            measure(sys.executable, *sys.argv, "--prepare", traces)
            # Else the first database to be committed waits for the traces to reach the disk.
            os.sync()
            if python:
                is_met = speed(rankscope, python, traces, run, options.rounds)
            else:
                is_met = memory(rankscope, traces, run)
        sys.exit(None if is_met else "Missed a target.")


if __name__ == "__main__":
    main()
