#!/usr/bin/env python3
"""Holds the sum of a job's windows against an analysis of the same events at once. Exits with 1 if they differ.

Each job runs under a size budget that keeps nothing, and its journals are saved by a second link before they go.
The jobs are the faults of examples/planted.c, or else the named scripts of accuracy/apps.
"""

import argparse
import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from measuring import REPOSITORY, judge, measure, whole_report
from root_cause import PATTERNS

Report = dict[str, Any]


def both_ways(rankscope: Path, folder: Path, command: list[str]) -> tuple[Report, Report]:
    """The command has $RANKSCOPE leave a run in `run`."""
    run, whole, wrapper = folder / "run", folder / "whole", folder / "rankscope"
    (whole / "journals").mkdir(parents=True)
    wrapper.write_text(f'#!/bin/bash\nexec {shlex.quote(str(rankscope))} run --size-budget 1 "${{@:2}}"\n')
    wrapper.chmod(0o755)
    with (folder / "output").open("w") as output:
        job = subprocess.Popen(command, cwd=folder, env={**os.environ, "RANKSCOPE": str(wrapper)}, stdin=subprocess.DEVNULL,
                               stdout=output, stderr=output)
    while job.poll() is None:
        for journal in run.glob("journals/*.journal"):
            with contextlib.suppress(FileExistsError, FileNotFoundError):
                os.link(journal, whole / "journals" / journal.name)
        time.sleep(0.005)
    if job.returncode != 0:
        sys.exit(f"{shlex.join(command)} failed:\n{(folder / 'output').read_text()[-3000:]}")
    shutil.copy(run / "run.json", whole)
    measure(rankscope, "merge", whole)
    # This fails if a journal went before it was seen.
    return json.loads((run / "report.json").read_text()), whole_report(whole)


def agree(name: str, summed: Report, whole: Report) -> bool:
    ours, theirs = ({(it["kind"], tuple(it["ranks"]), it["where"]): it["saving_ns"] for it in report["findings"]}
                    for report in (summed, whole))
    errors = [ours[key] / max(saving_ns, 1) - 1 for key, saving_ns in theirs.items() if key in ours]
    count = summed.get("windows", {}).get("count", 0)
    others = [f"; only {which}: {key} {savings[key] / 1e9:.2f} s" for which, savings in [("in windows", ours), ("at once", theirs)]
              for key in savings if key not in ours or key not in theirs]
    print(f"{name}: {count} windows; savings off by {', '.join(f'{it:+.1%}' for it in errors)}{''.join(others)}", flush=True)
    return count > 0 and not others and all(abs(error) <= 0.05 for error in errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rankscope", type=Path)
    parser.add_argument("apps", nargs="*")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="where to leave the runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        measure("mpicc", "-O2", "-g", "-DSTEPS=400", "-o", work / "planted", REPOSITORY / "examples/planted.c")
        launch = ["./rankscope", "run", "-o", "run", "--", "mpirun", "--oversubscribe", "--mca", "mpi_yield_when_idle", "1", "-n", "4"]
        jobs = {it: [str(REPOSITORY / f"benches/accuracy/apps/{it}.sh"), "uneven"] for it in options.apps} or {
            pattern: [*launch, str(work / "planted"), pattern, str(1 + number % 3), "diffuse", "sleep", "20"]
            for number, pattern in enumerate(PATTERNS)
        }
        results = [agree(job, *both_ways(options.rankscope.resolve(), (options.keep or work) / job, command))
                   for job, command in jobs.items()]
    sys.exit(not judge("The same findings, with savings within 5%", f"{sum(results)} of {len(results)} jobs", "all", all(results)))


if __name__ == "__main__":
    main()
