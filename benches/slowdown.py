#!/usr/bin/env python3
"""How much slower real programs run, with a 95% interval. Exits with 1 unless all of it lies under the target.

lammps, hpcc: two ranks, bare and with default settings.
sampling: LAMMPS on one rank, with and without CPU samples.
control: LAMMPS bare on both sides, which shows what the method adds by itself.

In a round the two jobs take turns. There is a CPU for each rank and none for the agent, as on a full node.
"""

import argparse
import json
import math
import os
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from measuring import REPOSITORY, interval, judge, whole_report
from turns import in_turns

HPCC_INPUT = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")
SLAB = REPOSITORY / "examples" / "slab-balanced.in"
LAMMPS = ["lmp", "-in", str(SLAB), "-log", "none", "-var", "steps"]
LAMMPS_LOOP = ("Step +Temp", "Loop time of")
MPIRUN = ["mpirun", "--bind-to", "none", "-n"]

# The job file's key of that name, or `None` for a bare run.
Profile = dict[str, bool] | None


@dataclass
class Case:
    what: str
    target_percent: int
    ranks: int
    command: list[str]
    marks: tuple[str, str]
    profiles: tuple[Profile, Profile] = ({}, None)


# hpcc prints nothing, so its time is that of mpirun.
HPCC = ["bash", "-c", 'echo began; "$@"; echo ended', "-", *MPIRUN, "2", "hpcc"]
CASES = {
    "lammps": Case("LAMMPS with default settings", 1, 2, [*MPIRUN, "2", *LAMMPS], LAMMPS_LOOP),
    "hpcc": Case("hpcc with default settings", 3, 2, HPCC, ("began", "ended")),
    "sampling": Case("LAMMPS with sampling", 1, 1, [*MPIRUN, "1", *LAMMPS], LAMMPS_LOOP, ({}, {"cpu": False})),
    "control": Case("LAMMPS beside itself", 1, 2, [*MPIRUN, "2", *LAMMPS], LAMMPS_LOOP, (None, None)),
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
        first, second = in_turns(jobs[::order], *case.marks)[::order]
        for profile, (_, folder) in zip(case.profiles, jobs, strict=True):
            if profile is not None:
                report = whole_report(folder / "run")
                if len(report["ranks"]) != case.ranks or bool(report["hotspots"]) != profile.get("cpu", True):
                    sys.exit(f"the profile is not what was asked for: {report['sampling_notes']}")
    return math.log(first / second)


def rounds_on(cpus: list[int], count: int, rankscope: Path, case: Case, steps: int) -> list[float]:
    os.sched_setaffinity(0, cpus)
    return [one_round(rankscope, case, steps, it % 2 == 1) for it in range(count)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("rankscope", type=Path)
    parser.add_argument("--rounds", type=int, default=8, help="at least 2. On one rank, each CPU makes so many")
    parser.add_argument("--steps", type=int, default=6000, help="of LAMMPS. A short run is sampled more densely")
    options = parser.parse_args()
    case, cpus = CASES[options.case], sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        sys.exit("this needs two CPUs")
    places = [cpus] if case.ranks == 2 else [cpus[:1], cpus[1:]]
    with ProcessPoolExecutor(len(places)) as pool:
        task = (max(options.rounds, 2), options.rankscope.resolve(), case, options.steps)
        ratios = [ratio for share in [pool.submit(rounds_on, it, *task) for it in places] for ratio in share.result()]
    (mean, margin), rounds = interval(ratios), len(ratios)
    low, added, high = (100 * math.expm1(value) for value in (mean - margin, mean, mean + margin))
    figure = f"{added:.2f}% slower (95% interval {low:.2f}% to {high:.2f}%, {rounds} rounds)"
    if low < case.target_percent <= high:
        figure += ", which needs more rounds to tell from the target"
    sys.exit(not judge(case.what, figure, f"under {case.target_percent}%", high < case.target_percent))


if __name__ == "__main__":
    main()
