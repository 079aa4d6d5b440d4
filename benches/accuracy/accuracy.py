#!/usr/bin/env python3
"""Runs real applications with an uneven and an even input, and prints what rankscope said beside the truth.

Exits with 1 if a target is missed. docs/accuracy.md gives the method.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from runs import FAILED, INPUTS, OUTPUT, read_runs
from scoring import score
from table import print_application, print_summary
from truth import APPS, read_truth

TIMEOUT_SECONDS = 300


def run_application(rankscope: Path, name: str, count: int, folder: Path) -> None:
    """Alternates the inputs, so that a drift in the machine's speed falls on both."""
    environment = os.environ | {"RANKSCOPE": str(rankscope), "BARE": ""}
    for earlier in (run for kind in INPUTS for run in folder.glob(f"{kind}-[0-9]*")):
        shutil.rmtree(earlier)
    for number in range(1, count + 1):
        for kind in INPUTS:
            work = folder / f"{kind}-{number}"
            work.mkdir(parents=True)
            with (work / OUTPUT).open("w") as output:
                script = subprocess.run(
                    ["timeout", "--kill-after=10", str(TIMEOUT_SECONDS), str(APPS / f"{name}.sh"), kind],
                    cwd=work,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    check=False,
                )
            if script.returncode != 0:
                (work / FAILED).write_text(f"the script exited with {script.returncode}")


def merge_again(rankscope: Path, folder: Path) -> None:
    for run in sorted(folder.glob("*/run")):
        # A merge that fails must not leave the last build's answer to be scored.
        (run / "report.json").unlink(missing_ok=True)
        merge = subprocess.run([rankscope, "merge", run], capture_output=True, text=True, check=False)
        if merge.returncode != 0:
            print(f"{run}: {merge.stderr.strip()}", file=sys.stderr)


def main() -> int:
    known = sorted(script.stem for script in APPS.glob("*.sh"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rankscope", type=Path)
    parser.add_argument("--runs", type=int, default=10, metavar="N", help="runs of each input (default: 10)")
    parser.add_argument("--only", nargs="+", choices=known, metavar="NAME", help=f"some of: {', '.join(known)}")
    folders = parser.add_mutually_exclusive_group()
    folders.add_argument("--keep", type=Path, metavar="DIR", help="keep the runs here, in place of earlier ones")
    folders.add_argument("--judge", type=Path, metavar="DIR", help="merge and score kept runs, and run nothing")
    arguments = parser.parse_args()
    rankscope = Path(shutil.which(arguments.rankscope) or arguments.rankscope).resolve()
    if not rankscope.is_file():
        parser.error(f"there is no {rankscope}")
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    names = arguments.only or [name for name in known if not arguments.judge or (arguments.judge / name).is_dir()]
    if not names:
        parser.error(f"{arguments.judge} holds no kept runs")

    scores = []
    for name in names:
        truth = read_truth(name)
        with tempfile.TemporaryDirectory() as scratch:
            folder = (arguments.judge or arguments.keep or Path(scratch)) / name
            if arguments.judge:
                merge_again(rankscope, folder)
            else:
                run_application(rankscope, name, arguments.runs, folder)
            scores.append(score(truth, read_runs(folder, "uneven"), read_runs(folder, "even")))
        print_application(scores[-1])
    print_summary(scores)
    return 0 if all(result.is_met for result in scores) else 1


if __name__ == "__main__":
    sys.exit(main())
