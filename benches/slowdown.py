#!/usr/bin/env python3
"""How much slower real programs run, with a 95% interval. Exits with 1 unless all of it lies under the target.

lammps, hpcc: two ranks, bare and with default settings. A round is four runs in the order bare, profiled,
profiled, bare, which cancels a steady change in the machine's speed.
sampling: LAMMPS on one rank, with and without CPU samples. The two run at the same time on a CPU each, and
swap CPUs halfway through a round. Each agent shares its rank's CPU, as on a full node.
"""

import argparse
import json
import math
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measuring import REPOSITORY, interval, judge, measure, whole_report

HPCC_INPUT = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")
LAMMPS = ["lmp", "-in", str(REPOSITORY / "examples" / "slab-balanced.in"), "-log", "none", "-var", "steps"]
LOOP_TIME = r"Loop time of (\S+)"

# A round gives the logarithm of the ratio of two times.
Round = Callable[[], float]


def seconds(pattern: str, output: str) -> float:
    found = re.search(pattern, output)
    return float(found[1]) if found else sys.exit(f"no time in:\n{output[-2000:]}")


def in_turn(rankscope: Path, work: Path, command: list[str], pattern: str) -> Round:
    def once(is_profiled: bool) -> float:
        shutil.rmtree(work / "run", ignore_errors=True)
        wrapper = [str(rankscope), "run", "-o", "run", "--"] if is_profiled else []
        output = measure(*wrapper, *command, folder=work).output
        if is_profiled:
            whole_report(work / "run")
        return math.log(seconds(pattern, output))

    return lambda: (-once(False) + once(True) + once(True) - once(False)) / 2


def lammps(rankscope: Path, work: Path) -> Round:
    return in_turn(rankscope, work, ["mpirun", "-n", "2", *LAMMPS, "500"], LOOP_TIME)


def hpcc(rankscope: Path, work: Path) -> Round:
    """It has no time of its own for the whole, so this is that of mpirun."""
    (work / "hpccinf.txt").write_text(re.sub(r"2(\s+Ps)", r"1\1", HPCC_INPUT.read_text()))
    return in_turn(rankscope, work, ["bash", "-c", "{ time -p mpirun -n 2 hpcc; } 2>&1"], r"real (\S+)")


def sampling(rankscope: Path, work: Path) -> Round:
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        sys.exit("this needs two CPUs")

    def once(is_sampled: bool, cpu: int) -> float:
        run, job = work / f"run{cpu}", work / f"job{cpu}.yaml"
        shutil.rmtree(run, ignore_errors=True)
        job.write_text(json.dumps({"command": [*LAMMPS, "300"], "launcher": "none", "profile": {"cpu": is_sampled}}))
        output = measure("taskset", "-c", str(cpu), rankscope, "run", "-o", run, job).output
        if is_sampled and "PairLJCut::compute" not in (run / "report.json").read_text():
            sys.exit("the run has no samples of LAMMPS")
        return math.log(seconds(LOOP_TIME, output))

    def side_by_side(order: list[int]) -> float:
        with ThreadPoolExecutor(2) as pool:
            sampled, unsampled = pool.map(once, [True, False], order)
        return sampled - unsampled

    return lambda: (side_by_side(cpus) + side_by_side(cpus[::-1])) / 2


CASES = {
    "lammps": (lammps, "LAMMPS with default settings", 1),
    "hpcc": (hpcc, "hpcc with default settings", 3),
    "sampling": (sampling, "LAMMPS with sampling", 1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("rankscope", type=Path)
    parser.add_argument("--rounds", type=int, default=30, help="at least 2")
    options = parser.parse_args()
    prepare, what, target = CASES[options.case]
    with tempfile.TemporaryDirectory() as work:
        one_round = prepare(options.rankscope.resolve(), Path(work))
        mean, margin = interval([one_round() for _ in range(max(options.rounds, 2))])
    low, added, high = (100 * math.expm1(value) for value in (mean - margin, mean, mean + margin))
    figure = f"{added:.2f}% slower (95% interval {low:.2f}% to {high:.2f}%, {options.rounds} rounds)"
    if low < target <= high:
        figure += ", which needs more rounds to tell from the target"
    sys.exit(not judge(what, figure, f"under {target}%", high < target))


if __name__ == "__main__":
    main()
