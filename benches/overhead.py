#!/usr/bin/env python3
"""The time that rankscope adds to an MPI call, and the bytes it stores an event. Exits with 1 if a target is missed.

A round runs calls.c bare, under rankscope, under floor.c and under EZTrace, so that all four meet the same
machine. A run's figure is the mean of all its calls, so it includes whatever time the agent takes from the
ranks. Of each kind the fastest run counts, since a shared machine's other users only ever add time.
"""

import argparse
import re
import shutil
import sys
import tempfile
from pathlib import Path

from measuring import REPOSITORY, judge, measure, whole_report

CALLS = 2_000_000
CASES = {"allreduce": 1, "sendrecv": 1, "pingpong": 2}


def bytes_an_event(rankscope: Path, run: Path) -> tuple[float, str]:
    events = int(measure(rankscope, "sql", run, "SELECT count(*) FROM events").output.split()[-1])
    in_ranks = sum(file.stat().st_size for file in (run / "ranks").glob("*.db")) / events
    in_timeline = (run / "timeline.db").stat().st_size / events
    return in_ranks, f"{in_ranks:.1f} bytes in the rank databases and {in_timeline:.1f} in the timeline, of {events:,}"


def time_calls(rankscope: Path, work: Path, mode: str, rounds: int) -> bool:
    launcher, program = ["mpirun", "-n", str(CASES[mode])], ["./calls", mode, str(CALLS)]

    def call_ns(*command: str | Path) -> float:
        return float(re.findall(r"mean (\S+)", measure(*command, folder=work).output)[0])

    def one_round() -> list[float]:
        for folder in ["run", "calls_trace"]:
            shutil.rmtree(work / folder, ignore_errors=True)
        bare = call_ns(*launcher, *program)
        ours = call_ns(rankscope, "run", "-o", "run", "--", *launcher, *program)
        whole_report(work / "run")
        floor = call_ns(*launcher, "env", "LD_PRELOAD=./floor.so", *program)
        theirs = call_ns(*launcher, "eztrace", "-t", "openmpi", *program)
        return [bare, ours, floor, theirs]

    bare, *traced = map(min, zip(*(one_round() for _ in range(rounds)), strict=True))
    ours, floor, theirs = (ns - bare for ns in traced)
    print(f"{mode}: {bare:.0f} ns bare; rankscope adds {ours:.0f}, the floor {floor:.0f} and EZTrace {theirs:.0f}. "
          f"{bytes_an_event(rankscope, work / 'run')[1]} events.")
    return all([
        judge(f"{mode}, beside EZTrace", f"{ours / theirs:.3f} of its cost", "at most 0.125", ours <= theirs / 8),
        judge(f"{mode}, beside the floor", f"{ours / floor:.2f} of its cost", "at most 1", ours <= floor),
    ])


def size_of_lammps(rankscope: Path, work: Path) -> bool:
    lammps = ["lmp", "-in", str(REPOSITORY / "examples" / "slab-balanced.in"), "-var", "steps", "2000", "-log", "none"]
    measure(rankscope, "run", "-o", "lammps", "--", "mpirun", "-n", "2", *lammps, folder=work)
    whole_report(work / "lammps")
    size, figure = bytes_an_event(rankscope, work / "lammps")
    return judge("An event of LAMMPS", figure, "at most 8 in the rank databases", size <= 8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rankscope", type=Path)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    rankscope, sources = options.rankscope.resolve(), REPOSITORY / "benches"
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        measure("mpicc", "-O2", "-o", work / "calls", sources / "calls.c")
        measure("mpicc", "-O2", "-shared", "-fPIC", "-o", work / "floor.so", sources / "floor.c")
        met = [time_calls(rankscope, work, mode, options.rounds) for mode in CASES]
        sys.exit(not all([*met, size_of_lammps(rankscope, work)]))


if __name__ == "__main__":
    main()
