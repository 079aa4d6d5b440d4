#!/usr/bin/env python3
"""How much slower real programs run, with a 95% interval. Exits with 1 unless all of it lies under the target.

lammps: LAMMPS on one rank, bare and with default settings.
sampling: the same, with and without CPU samples.
control: the same, bare on both sides, which shows what the method adds by itself.
python, training: a loop in pure Python and a training step with DDP, bare and with default settings.
pair, hpcc: LAMMPS or hpcc on two ranks, bare and with default settings.

There is a CPU for each rank and none for the agent, as on a full node. In a round, jobs of one rank run side
by side. Those of two run one after the other, which leaves a wider interval.
"""

import argparse
import json
import math
import os
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from measuring import REPOSITORY, interval, judge, measure, whole_report
from side_by_side import side_by_side

HPCC_INPUT = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")
SLAB = REPOSITORY / "examples" / "slab-balanced.in"
LAMMPS = ["lmp", "-in", str(SLAB), "-log", "none", "-var", "steps"]
PYTHON = [str(REPOSITORY / "target/tools/pytorch/bin/python"), str(REPOSITORY / "benches/python_loop.py")]
MPIRUN = ["mpirun", "--bind-to", "none", "-n"]

# The job file's key of that name, or `None` for a bare run.
Profile = dict[str, bool] | None


@dataclass
class Case:
    what: str
    target_percent: int
    ranks: int
    command: list[str]
    profiles: tuple[Profile, Profile] = ({}, None)


# hpcc prints nothing, so its time is that of mpirun, in the words that LAMMPS has for its own.
HPCC = ["bash", "-c", 'TIMEFORMAT="Loop time of %R"; { time "$@"; } 2>&1', "-", *MPIRUN, "2", "hpcc"]
CASES = {
    "lammps": Case("LAMMPS with default settings", 1, 1, [*MPIRUN, "1", *LAMMPS]),
    "sampling": Case("LAMMPS with sampling", 1, 1, [*MPIRUN, "1", *LAMMPS], ({}, {"cpu": False})),
    "control": Case("LAMMPS beside itself", 1, 1, [*MPIRUN, "1", *LAMMPS], (None, None)),
    "python": Case("A Python loop with default settings", 2, 1, [*PYTHON, "loop"]),
    "training": Case("A training step with default settings", 2, 1, [*PYTHON, "training"]),
    "pair": Case("LAMMPS on two ranks with default settings", 1, 2, [*MPIRUN, "2", *LAMMPS]),
    "hpcc": Case("hpcc with default settings", 5, 2, HPCC),
}


def prepare(rankscope: Path, case: Case, steps: int, profile: Profile, folder: Path) -> tuple[list[str], Path]:
    folder.mkdir()
    if case.command == HPCC:
        (folder / "hpccinf.txt").write_text(re.sub(r"2(\s+Ps)", r"1\1", HPCC_INPUT.read_text()))
    command = case.command if case.command == HPCC else [*case.command, str(steps)]
    if profile is None:
        return command, folder
    (folder / "job.yaml").write_text(json.dumps({"command": command, "launcher": "none", "profile": profile}))
    return [str(rankscope), "run", "-o", "run", "job.yaml"], folder


def one_round(rankscope: Path, case: Case, steps: int, is_reversed: bool) -> float:
    """The logarithm of the ratio of the two times."""
    with tempfile.TemporaryDirectory() as work:
        jobs = [prepare(rankscope, case, steps, it, Path(work) / str(side)) for side, it in enumerate(case.profiles)]
        order = -1 if is_reversed else 1
        if case.ranks == 1:
            outputs = side_by_side(jobs[::order], sorted(os.sched_getaffinity(0)))
        else:
            outputs = [measure(*command, folder=folder).output for command, folder in jobs[::order]]
        first, second = (float(re.findall(r"Loop time of (\S+)", output)[0]) for output in outputs[::order])
        for profile, (_, folder) in zip(case.profiles, jobs, strict=True):
            if profile is not None:
                report = whole_report(folder / "run")
                if len(report["ranks"]) != case.ranks or bool(report["hotspots"]) != profile.get("cpu", True):
                    sys.exit(f"the profile is not what was asked for: {report['sampling_notes']}")
    return math.log(first / second)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("rankscope", type=Path)
    parser.add_argument("--rounds", type=int, default=8, help="at least 2")
    parser.add_argument("--steps", type=int, default=6000, help="A short run is sampled more densely")
    options = parser.parse_args()
    case, cpus = CASES[options.case], sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        sys.exit("this needs two CPUs")
    os.sched_setaffinity(0, cpus)
    rankscope, rounds = options.rankscope.resolve(), max(options.rounds, 2)
    mean, margin = interval([one_round(rankscope, case, options.steps, it % 2 == 1) for it in range(rounds)])
    low, added, high = (100 * math.expm1(value) for value in (mean - margin, mean, mean + margin))
    figure = f"{added:.2f}% slower (95% interval {low:.2f}% to {high:.2f}%, {rounds} rounds)"
    if low < case.target_percent <= high:
        figure += ", which needs more rounds to tell from the target"
    sys.exit(not judge(case.what, figure, f"under {case.target_percent}%", high < case.target_percent))


if __name__ == "__main__":
    main()
