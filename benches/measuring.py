"""What the benchmarks share: running a command for its cost, intervals, and the check of a target."""

import contextlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parent.parent
# Memory counts as flat if it grows by less than this after the first quarter of the run.
FLAT_MIB = 2


@dataclass
class Cost:
    """What a command took. The memory is that of its largest process."""

    seconds: float
    cpu_seconds: float
    mib: float
    output: str


def measure(*command: str | Path, folder: Path | None = None) -> Cost:
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, cwd=folder)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if child.returncode != 0:
            sys.exit(f"{command[0]} failed:\n{errors.read().decode(errors='replace')[-3000:]}")
        return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output.read().decode())


def descendants(pid: int) -> list[int]:
    """The processes below one, each before its own children."""
    children: list[int] = []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            children += map(int, (task / "children").read_text().split())
    return [it for child in children for it in (child, *descendants(child))]


def descendant(pid: int, word: bytes) -> int | None:
    """A process below this one that has the word as its program or its first argument."""
    named = (it for it in descendants(pid) if word in Path(f"/proc/{it}/cmdline").read_bytes().split(b"\0")[:2])
    return next(named, None)


def whole_report(run: Path) -> dict[str, Any]:
    """The run's report.json. A run that lost events or ranks would be cheap, so it ends the benchmark."""
    report = json.loads((run / "report.json").read_text())
    trust = report["trust"]
    is_cut = "windows" in report or any("size budget" in warning for warning in trust["warnings"])
    if is_cut or trust["events_lost"] != 0 or trust["ranks_captured"] != trust["ranks_expected"]:
        sys.exit(f"the profile is not whole: {trust}")
    return report


def interval(values: list[float]) -> tuple[float, float]:
    """The mean of two or more values, and half the width of its 95% interval by Student's t."""
    freedom = len(values) - 1
    t = [12.71, 4.30, 3.18, 2.78, 2.57][freedom - 1] if freedom <= 5 else 1.96 + 2.4 / freedom + 3.1 / freedom**2
    return statistics.fmean(values), t * statistics.stdev(values) / math.sqrt(len(values))


def judge(what: str, figure: str, target: str, is_met: bool) -> bool:
    """Prints a line of the table of results."""
    print(f"{what}: {figure}. Target: {target}, {'met' if is_met else 'MISSED'}.", flush=True)
    return is_met
