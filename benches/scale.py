#!/usr/bin/env python3
"""How the merge and the analysis scale, on runs that the example `halo` makes up. Exits with 1 if a target is missed.

`halo` and `decode` must have been built beside rankscope, or be in the folder of `--examples`. Every merge runs on two
CPUs, may open 1,024 files, and must find the straggler. It includes report.json, report.html and the viewer's index.

  long    1,024 ranks and 100 million events, and how the cost grows towards that
  wide    16,384 and 100,000 ranks
  slurm   the long run again, with `merge --slurm` on four nodes; see on_cluster.sh
"""

import argparse
import json
import os
import resource
import shlex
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


@dataclass
class Bench:
    rankscope: Path
    examples: Path
    run: Path

    def merge(self, ranks: int, events: float) -> Merged:
        shutil.rmtree(self.run, ignore_errors=True)
        straggler = int(measure(self.examples / "halo", self.run, str(ranks), str(events)).output)
        # The machine's speed may change meanwhile, so the floor is measured on both sides.
        decoded = [measure(self.examples / "decode", self.run).output.split()]
        cost = measure(self.rankscope, "merge", self.run)
        decoded.append(measure(self.examples / "decode", self.run).output.split())
        findings = json.loads((self.run / "report.json").read_text())["findings"]
        if not findings or findings[0]["ranks"] != [straggler] or "stencil" not in findings[0]["where"]:
            sys.exit(f"rank {straggler}'s stencil was not found among {ranks} ranks:\n{cost.output}")
        merged = Merged(cost, int(decoded[0][1]), statistics.fmean(float(seconds) for seconds, _ in decoded))
        print(f"{ranks:7,} ranks, {merged.events:11,} events: {cost.seconds:6.1f} s ({cost.cpu_seconds:6.1f} s of CPU), "
              f"{cost.mib:5.0f} MiB; bare decode {merged.decode_seconds:.2f} s; straggler found", flush=True)
        return merged


def long(bench: Bench) -> list[bool]:
    fewer_events, fewer_ranks, full = bench.merge(1024, 1e7), bench.merge(102, 1e7), bench.merge(1024, 1e8)
    floors = full.cost.seconds / full.decode_seconds
    by_events, by_ranks = (full.cost.seconds / it.cost.seconds for it in (fewer_events, fewer_ranks))
    memory = full.cost.mib / fewer_events.cost.mib
    return [
        judge("Merge and analysis", f"{floors:.1f} times the bare decode", "at most 12", floors <= 12),
        judge("Their memory", f"{full.cost.mib:.0f} MiB", "under 1 GiB", full.cost.mib < 1024),
        judge("Ten times the events", f"{by_events:.1f} times the time", "at most 12", by_events <= 12),
        judge("Ten times the events", f"{memory:.2f} times the memory", "at most 2", memory <= 2),
        judge("Ten times the ranks", f"{by_ranks:.1f} times the time", "at most 12", by_ranks <= 12),
    ]


def wide(bench: Bench) -> list[bool]:
    lines = bench.merge(16384, 0).cost.output.splitlines()
    width, mib = max(map(len, lines)), bench.merge(100_000, 0).cost.mib
    return [
        judge("The report of 16,384 ranks", f"{len(lines)} lines of up to {width} columns",
              f"{LINES} by {COLUMNS}", len(lines) <= LINES and width <= COLUMNS),
        judge("The memory for 100,000 ranks", f"{mib:.0f} MiB", "under 4 GiB", mib < 4096),
    ]


def slurm(bench: Bench) -> list[bool]:
    local = bench.merge(1024, 1e8)
    expected = (bench.run / "report.json").read_bytes()
    # Slurm's daemons start the tasks, so a stand-in for srun has each note its own CPU time.
    folder = bench.run.parent
    timed, log = folder / "timed", folder / "tasks.log"
    timed.write_text(f'#!/bin/bash\nTIMEFORMAT="%U %S"\n{{ time "$@" 2>&3; }} 3>&2 2>>{shlex.quote(str(log))}\n')
    (folder / "srun").write_text(f'#!/bin/bash\nexec {shutil.which("srun")} "${{@:1:$#-3}}" {shlex.quote(str(timed))} "${{@: -3}}"\n')
    for script in (timed, folder / "srun"):
        script.chmod(0o755)
    os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"
    (bench.run / "report.json").unlink()
    first = measure("salloc", "-N4", "--exclusive", bench.rankscope, "merge", "--slurm", bench.run)
    if (bench.run / "report.json").read_bytes() != expected:
        sys.exit("the report differs from that of the local merge")
    tasks = log.read_text().splitlines()
    in_all = first.cpu_seconds + sum(float(seconds) for task in tasks for seconds in task.split())
    print(f"{len(tasks)} tasks; {in_all:.1f} s of CPU in all, {in_all / local.cost.cpu_seconds:.2f} times the local "
          f"merge's; {first.cpu_seconds:.1f} s and {first.mib:.0f} MiB in the first process; the same report")
    share = first.cpu_seconds / in_all
    return [judge("CPU time in the first process", f"{share:.1%}", "under 15%", share < 0.15)]


def main() -> None:
    cases = {case.__name__: case for case in (long, wide, slurm)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=cases)
    parser.add_argument("rankscope", type=Path)
    parser.add_argument("--examples", type=Path, metavar="DIR")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="where to leave the last run")
    options = parser.parse_args()
    rankscope = options.rankscope.resolve()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    if options.keep and options.keep.exists():
        sys.exit(f"{options.keep} exists")
    # The nodes must see the run.
    with tempfile.TemporaryDirectory(dir=Path.cwd() if options.case == "slurm" else None) as work:
        bench = Bench(rankscope, options.examples or rankscope.parent / "examples", options.keep or Path(work) / "run")
        sys.exit(not all(cases[options.case](bench)))


if __name__ == "__main__":
    main()
