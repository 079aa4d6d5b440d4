#!/usr/bin/env python3
"""How the merge and the analysis scale, on runs that the example `halo` makes up. Exits with 1 if a target is missed.

`halo` and `decode` must have been built beside rankscope. Every merge runs on two CPUs, may open 1,024 files,
and must find the straggler. It includes report.json, report.html and the viewer's index.
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from measuring import Cost, judge, measure

# The terminal that the report must fit.
LINES, COLUMNS = 60, 100


@dataclass
class Merged:
    cost: Cost
    events: int
    decode_seconds: float


def merge(rankscope: Path, run: Path, ranks: int, events: float) -> Merged:
    examples = rankscope.parent / "examples"
    shutil.rmtree(run, ignore_errors=True)
    straggler = int(measure(examples / "halo", run, str(ranks), str(events)).output)
    # The machine's speed may change meanwhile, so the floor is measured on both sides.
    decoded = [measure(examples / "decode", run).output.split()]
    cost = measure(rankscope, "merge", run)
    decoded.append(measure(examples / "decode", run).output.split())
    findings = json.loads((run / "report.json").read_text())["findings"]
    if not findings or findings[0]["ranks"] != [straggler] or "stencil" not in findings[0]["where"]:
        sys.exit(f"rank {straggler}'s stencil was not found among {ranks} ranks:\n{cost.output}")
    merged = Merged(cost, int(decoded[0][1]), statistics.fmean(float(seconds) for seconds, _ in decoded))
    print(f"{ranks:6,} ranks, {merged.events:11,} events: {cost.seconds:6.1f} s ({cost.cpu_seconds:6.1f} s of CPU), "
          f"{cost.mib:5.0f} MiB; bare decode {merged.decode_seconds:.2f} s; straggler found", flush=True)
    return merged


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rankscope", type=Path)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="where to leave the largest run")
    options = parser.parse_args()
    rankscope = options.rankscope.resolve()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    if options.keep and options.keep.exists():
        sys.exit(f"{options.keep} exists")
    with tempfile.TemporaryDirectory() as work:
        run = Path(work) / "run"
        fewer_events, fewer_ranks = merge(rankscope, run, 1024, 1e7), merge(rankscope, run, 102, 1e7)
        full = merge(rankscope, options.keep or run, 1024, 1e8)
        wide = merge(rankscope, run, 16384, 0)
    floors = full.cost.seconds / full.decode_seconds
    by_events, by_ranks = (full.cost.seconds / it.cost.seconds for it in (fewer_events, fewer_ranks))
    memory = full.cost.mib / fewer_events.cost.mib
    lines = wide.cost.output.splitlines()
    width = max(map(len, lines))
    sys.exit(not all([
        judge("Merge and analysis", f"{floors:.1f} times the bare decode", "at most 12", floors <= 12),
        judge("Their memory", f"{full.cost.mib:.0f} MiB", "under 1 GiB", full.cost.mib < 1024),
        judge("Ten times the events", f"{by_events:.1f} times the time", "at most 12", by_events <= 12),
        judge("Ten times the events", f"{memory:.2f} times the memory", "at most 2", memory <= 2),
        judge("Ten times the ranks", f"{by_ranks:.1f} times the time", "at most 12", by_ranks <= 12),
        judge("The report of 16,384 ranks", f"{len(lines)} lines of up to {width} columns",
              f"{LINES} by {COLUMNS}", len(lines) <= LINES and width <= COLUMNS),
    ]))


if __name__ == "__main__":
    main()
