#!/usr/bin/env python3
"""What rankscope costs a job outside its MPI calls. Exits with 1 if a target is missed.

start: the time added to the start of a process that uses no MPI or CUDA.
sustained: a rank that makes a million calls a second for a minute, with default settings.
short: the time added to a short job on four nodes, from command to report. It needs Slurm.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import (
    FLAT_MIB,
    REPOSITORY,
    descendant,
    interval,
    judge,
    measure,
    whole_report,
)

# Starts a program in turn with and without the probe, and prints the seconds of each pair.
STARTS = """
import os, subprocess, time
bare = {name: value for name, value in os.environ.items() if name not in ["LD_PRELOAD", "RANKSCOPE_RUN_DIR"]}
for environment, status in (os.environ, 0), (bare, 1):
    assert subprocess.call(["/bin/grep", "-q", "librankscope", "/proc/self/maps"], env=environment) == status
def once(environment):
    start = time.perf_counter()
    os.waitpid(os.posix_spawn("/bin/true", ["true"], environment), 0)
    return time.perf_counter() - start
for _ in range(1000):
    print(once(dict(os.environ)), once(bare))
"""
SECONDS = 60


def start(rankscope: Path, work: Path) -> bool:
    lines = measure(rankscope, "run", "-o", work / "run", "--", sys.executable, "-c", STARTS).output.splitlines()
    pairs = [[1e3 * float(word) for word in line.split()] for line in lines]
    added, margin = interval([probed - bare for probed, bare in pairs])
    bare_ms = statistics.fmean(bare for _, bare in pairs)
    figure = f"{added:.2f} ± {margin:.2f} ms added to {bare_ms:.2f} ms"
    return judge("Start of a plain process", figure, "under 1 ms", added + margin < 1)


def usage(pid: int) -> tuple[float, float]:
    """The CPU seconds of all a process's threads so far, and its resident MiB."""
    tasks = Path(f"/proc/{pid}/task").iterdir()
    cpu_ns = sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return cpu_ns / 1e9, pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def sustained(rankscope: Path, work: Path) -> bool:
    measure("mpicc", "-O2", "-o", work / "paced", REPOSITORY / "benches" / "paced.c")
    command = [str(rankscope), "run", "-o", "run", "--", "mpirun", "-n", "1", "./paced", str(SECONDS)]
    with subprocess.Popen(command, cwd=work, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
        time.sleep(SECONDS / 4)
        agent, rank = descendant(job.pid, b"agent"), descendant(job.pid, b"./paced")
        if agent is None or rank is None:
            sys.exit("the job did not start")
        began, before = time.perf_counter(), [usage(agent), usage(rank)]
        time.sleep(SECONDS * 3 / 4 - 1)
        length, after = time.perf_counter() - began, [usage(agent), usage(rank)]
        made = int(job.communicate()[0])
    report = whole_report(work / "run")
    query = "SELECT count(*) FROM events WHERE name = 'MPI_Sendrecv'"
    recorded = int(measure(rankscope, "sql", work / "run", query).output.split()[-1])
    share = 100 * (after[0][0] - before[0][0]) / length
    grown = max(late[1] - early[1] for early, late in zip(before, after, strict=True))
    memory = f"agent {before[0][1]:.1f} to {after[0][1]:.1f} MiB, rank {before[1][1]:.1f} to {after[1][1]:.1f} MiB"
    calls = f"{recorded:,} of {made:,} calls recorded in {report['window_ns'] / 1e9:.1f} s"
    has_kept_pace = report["window_ns"] < 1.02e9 * SECONDS
    return all([
        judge("A million calls a second", calls, "nothing lost", recorded == made and has_kept_pace),
        judge("Its agent", f"{share:.1f}% of a core", "under 10%", share < 10),
        judge("Its memory", memory, "flat", grown < FLAT_MIB),
    ])


def short(rankscope: Path, work: Path) -> bool:
    measure("mpicc", "-O2", "-o", work / "imbalance", REPOSITORY / "examples" / "imbalance.c")
    job = ["srun", "--mpi=pmix", "-N4", "-n4", "./imbalance", "2", "40", "10", "10"]

    def once(is_profiled: bool) -> float:
        shutil.rmtree(work / "run", ignore_errors=True)
        # The last job must have left its nodes, or this one waits for the scheduler's next round.
        while measure("squeue", "--me", "--noheader", "--name=imbalance").output:
            time.sleep(0.1)
        wrapper = [str(rankscope), "run", "-o", "run", "--"] if is_profiled else []
        seconds = measure(*wrapper, *job, folder=work).seconds
        if is_profiled and whole_report(work / "run")["findings"][0]["ranks"] != [2]:
            sys.exit("the report does not name the slow rank")
        return seconds

    pairs = [(once(True), once(False)) for _ in range(10)]
    added, margin = interval([profiled - bare for profiled, bare in pairs])
    figure = f"{added:.2f} ± {margin:.2f} s added to {statistics.fmean(bare for _, bare in pairs):.2f} s"
    return judge("A short job on four nodes", figure, "under 1.5 s", added + margin < 1.5)


def main() -> None:
    cases = {"start": start, "sustained": sustained, "short": short}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=cases)
    parser.add_argument("rankscope", type=Path)
    options = parser.parse_args()
    # Nodes must see the folder.
    with tempfile.TemporaryDirectory(dir=Path.cwd() if options.case == "short" else None) as work:
        sys.exit(not cases[options.case](options.rankscope.resolve(), Path(work)))


if __name__ == "__main__":
    main()
