#!/usr/bin/env python3
"""How soon a running job's fault is named, and what is left of a job far past its size budget.

`alarm` and `healthy` need Slurm with four nodes, and a working folder that they share. Exits with 1 if a target is missed.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import REPOSITORY, judge, measure

ON_FOUR_NODES = "slurm: {nodes: 4}\nranks: 4\nlauncher_args: [--mpi=pmix]"
ALARM = """profile: {on_finding: 'echo "$(date +%s.%N) $RANKSCOPE_RANKS" >>alarms; touch stop'}"""


def start(rankscope: Path, folder: Path, arguments: str, settings: str) -> subprocess.Popen[str]:
    """Starts passing.c in a new folder."""
    folder.mkdir()
    (folder / "job.yaml").write_text(f"command: ../passing {arguments}\n{settings}\n")
    with (folder / "messages").open("w") as messages:
        command: list[str | Path] = [rankscope, "run", "job.yaml", "-o", "run"]
        return subprocess.Popen(command, cwd=folder, text=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=messages)


def printed(job: subprocess.Popen[str], folder: Path) -> dict[str, float]:
    output, _ = job.communicate()
    if job.returncode != 0:
        sys.exit(f"the job failed:\n{(folder / 'messages').read_text()}")
    return {name: float(value) for name, value in map(str.split, output.splitlines())}


def alarms(folder: Path) -> list[list[str]]:
    path = folder / "alarms"
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def alarm(rankscope: Path, work: Path) -> bool:
    chance = random.Random(1)
    delays: list[float] = []
    for number in range(20):
        folder, rank, onset = work / str(number), chance.randrange(4), chance.uniform(6, 10)
        job = start(rankscope, folder, f"40 {rank} {onset} 99", f"{ON_FOUR_NODES}\n{ALARM}")
        began = printed(job, folder)["began"]
        first = next(iter(alarms(folder)), [])
        delays.append(float(first[0]) - began if first[1:] == [str(rank)] else float("inf"))
    in_time = sum(0 < delay <= 15 for delay in delays)
    figure = f"{in_time} of 20 within 15 s; median {statistics.median(delays):.1f} s, longest {max(delays):.1f} s"
    return judge("A straggler that begins in mid-run is named", figure, "19 of 20", in_time >= 19)


def healthy(rankscope: Path, work: Path) -> bool:
    folder = work / "healthy"
    job = start(rankscope, folder, "1200 0 0 0", f"{ON_FOUR_NODES}\n{ALARM}")
    seconds: list[float] = []
    windows = 0
    while job.poll() is None:
        time.sleep(30)
        cost = measure(rankscope, "status", "--json", folder / "run")
        status = json.loads(cost.output)
        if "live" in status:
            seconds.append(cost.seconds)
            windows = status["windows"]["count"]
    printed(job, folder)
    count = len(alarms(folder))
    return all([
        judge("A healthy job of 20 minutes", f"{count} alarms in {windows} windows", "none", count == 0 and windows > 0),
        judge("status", f"{seconds[0]:.3f} s at first, {seconds[-1]:.3f} s at last, at most {max(seconds):.3f} s",
              "under 1 s", max(seconds) < 1),
    ])


def size(folder: Path) -> int:
    """A file may go while it is counted, of which `du` complains."""
    return int((subprocess.run(["du", "-sb", folder], capture_output=True, check=False).stdout.split() or [b"0"])[0])


def budget(rankscope: Path, work: Path) -> bool:
    arguments, settings = "100 1 90 999 2000", "launcher: mpirun\nranks: 2\nprofile:"
    printed(start(rankscope, work / "whole", arguments, f"{settings} {{live: false}}"), work / "whole")
    budget_bytes, folder = size(work / "whole/run") // 50, work / "thinned"
    job = start(rankscope, folder, arguments, f"{settings} {{size_budget: {budget_bytes}}}")
    most_bytes = 0
    while job.poll() is None:
        most_bytes = max(most_bytes, size(folder / "run") - size(folder / "run/probe"))
        time.sleep(0.5)
    # Of two ranks, evening out saves half of what the late one added.
    expected_s = printed(job, folder)["added"] / 2
    findings = json.loads((folder / "run/report.json").read_text())["findings"]
    named = [it for it in findings if it["ranks"] == [1] and it["where"] == "extra_work"]
    error = sum(it["saving_ns"] for it in named) / 1e9 / expected_s - 1
    share = size(folder / "run") / budget_bytes
    return all([
        judge(f"A job that makes 50 times its budget of {budget_bytes / 2**20:.1f} MiB",
              f"{share:.0%} of it at the end, and {most_bytes / budget_bytes:.0%} at most", "within it", max(share, most_bytes / budget_bytes) <= 1),
        judge("The saving of a fault in its last tenth", f"off by {error:+.1%}", "within 15%", abs(error) <= 0.15),
    ])


def main() -> None:
    cases = {"alarm": alarm, "healthy": healthy, "budget": budget}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=cases)
    parser.add_argument("rankscope", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=".") as name:
        work = Path(name).resolve()
        # A finding must save 2% of the whole job, which takes a larger fault in a tenth of it.
        extra_us = 40_000 if options.case == "budget" else 10_000
        measure("mpicc", "-O2", "-g", f"-DEXTRA_US={extra_us}", "-o", work / "passing", REPOSITORY / "tests/programs/passing.c")
        sys.exit(not cases[options.case](options.rankscope.resolve(), work))


if __name__ == "__main__":
    main()
