#!/usr/bin/env python3
"""Plants faults in real MPI programs, and checks what the report says about them.

Run it in a folder that the nodes share. It exits with 1 if a target is missed.
"""

import argparse
import json
import random
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
PATTERNS = ["ring", "halo", "pipeline", "master", "split", "polling"]
FUNCTIONS = ["advect", "diffuse", "project"]
RANKS = 4

Report = dict[str, Any]


@dataclass
class Fault:
    pattern: str
    rank: int
    function: str
    manner: str
    ms: int

    def arguments(self) -> list[str]:
        return [self.pattern, str(self.rank), self.function, self.manner, str(self.ms)]


@dataclass
class Profiler:
    rankscope: str
    folder: Path
    runs: int = 0

    def run(self, command: list[str]) -> tuple[Report, str]:
        self.runs += 1
        out = self.folder / f"run{self.runs}"
        done = subprocess.run(
            [self.rankscope, "run", "-o", str(out), "--", *command], capture_output=True, text=True, check=False
        )
        if done.returncode != 0:
            sys.exit(f"{shlex.join(command)} failed:\n{done.stderr}")
        return json.loads((out / "report.json").read_text()), done.stdout


def is_found(fault: Fault, report: Report, output: str) -> bool:
    """Whether the first finding names the rank, with the function, or the two call sites if a sleep has no stacks."""
    first = next(iter(report["findings"]), None)
    if first is None or first["ranks"] != [fault.rank]:
        return False
    if fault.manner == "compute":
        return bool(first["where"] == fault.function)
    if first["path"]:
        return fault.function in first["path"]
    return re.findall(r"planted\.c:(\d+)", first["where"] or "") == re.findall(r"\d+", output)


def summary(report: Report) -> str:
    return "; ".join(f"{it['kind']} {it['ranks']} {it['where']}" for it in report["findings"]) or "no finding"


def verdict(is_met: bool, text: str) -> bool:
    print(f"{'met   ' if is_met else 'MISSED'} {text}", flush=True)
    return is_met


def planted(profiler: Profiler, options: argparse.Namespace) -> bool:
    program = str(profiler.folder / "planted")
    subprocess.run(["mpicc", "-O2", "-g", "-o", program, str(EXAMPLES / "planted.c")], check=True)
    launch = [*shlex.split(options.launcher), "-n", str(RANKS), program]

    alarms = 0
    usual_ns: dict[str, list[int]] = {}
    for index in range(options.healthy):
        pattern = PATTERNS[index % len(PATTERNS)]
        report, _ = profiler.run([*launch, pattern])
        usual_ns.setdefault(pattern, []).append(report["window_ns"] + (report["warmup_ns"] or 0))
        if any(finding["ranks"] for finding in report["findings"]):
            alarms += 1
            print(f"run{profiler.runs}, healthy {pattern}: {summary(report)}", flush=True)

    found = 0
    errors: list[float] = []
    chance = random.Random(options.seed)
    for index in range(options.faults):
        manner = ["compute", "sleep"][(index + index // len(PATTERNS)) % 2]
        pattern = PATTERNS[index % len(PATTERNS)]
        fault = Fault(pattern, chance.randrange(RANKS), chance.choice(FUNCTIONS), manner, chance.randint(10, 30))
        report, output = profiler.run([*launch, *fault.arguments()])
        if is_found(fault, report, output):
            found += 1
        else:
            print(f"run{profiler.runs}, {' '.join(fault.arguments())}: {summary(report)}", flush=True)
        length_ns = report["window_ns"] + (report["warmup_ns"] or 0)
        real_ns = length_ns - statistics.median(usual_ns.get(pattern, [length_ns]))
        if real_ns >= 0.2 * length_ns and options.predictions:
            predicted_ns = next((it["saving_if_removed_ns"] or 0 for it in report["findings"]), 0)
            errors.append(predicted_ns / real_ns - 1)
            if abs(errors[-1]) > 0.15:
                print(f"run{profiler.runs}, {' '.join(fault.arguments())}: saving off by {errors[-1]:+.0%}", flush=True)

    # A short version is allowed one miss of each kind, since 5% of it is less than one run.
    verdicts = [
        verdict(options.faults - found <= max(1, options.faults // 20), f"{found} of {options.faults} faults named"),
        verdict(alarms <= max(1, options.healthy // 25), f"{alarms} of {options.healthy} healthy runs blame a rank"),
    ]
    if errors:
        sizes = [abs(error) for error in errors]
        text = f"{sum(size <= 0.15 for size in sizes)} of {len(sizes)} predicted savings within 15%"
        verdicts.append(verdict(max(sizes) <= 0.15, f"{text}; median {statistics.median(sizes):.1%}, worst {max(sizes):.1%}"))
    return all(verdicts)


def lammps(profiler: Profiler) -> bool:
    """Compares the saving predicted for slab.in with what slab-balanced.in gains."""
    inputs = ["slab.in", "slab-balanced.in"]
    reports: list[list[Report]] = [[], []]
    for _ in range(10):
        for name, runs in zip(inputs, reports):
            runs.append(profiler.run(["mpirun", "-n", "2", "lmp", "-in", str(EXAMPLES / name), "-log", "none"])[0])

    def length_ns(report: Report) -> int:
        return int(report["window_ns"] + (report["warmup_ns"] or 0))

    uneven, even = (min(runs, key=length_ns) for runs in reports)
    gain_ns, predicted_ns = length_ns(uneven) - length_ns(even), uneven["findings"][0]["saving_ns"]
    error = predicted_ns / gain_ns - 1
    return verdict(abs(error) <= 0.25, f"LAMMPS: predicted {predicted_ns / 1e9:.2f} s, gained {gain_ns / 1e9:.2f} s, {error:+.0%}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rankscope")
    parser.add_argument("--launcher", default="srun --mpi=pmix --kill-on-bad-exit -N4", help="without the number of ranks")
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--healthy", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--predictions", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--lammps", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--keep", action="store_true", help="leave the runs in their folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=".") as temporary:
        folder = tempfile.mkdtemp(prefix="planted-", dir=".") if options.keep else temporary
        profiler = Profiler(options.rankscope, Path(folder).resolve())
        verdicts = [planted(profiler, options), not options.lammps or lammps(profiler)]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
