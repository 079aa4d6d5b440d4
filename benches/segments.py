#!/usr/bin/env python3
"""Holds the report of runs that are cut as finely as can be against that of the whole. Exits with 1 if they differ.

The runs are those that `make accuracy` has kept, or any others. They are copied, and stay as they are.
"""

import argparse
import contextlib
import json
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path

from measuring import judge, measure

Savings = dict[tuple[str, tuple[int, ...], str], int]
MORE_THAN_ANY_RUN = 1 << 60


def savings(rankscope: Path, run: Path, segment_events: int) -> Savings:
    measure("env", f"RANKSCOPE_SEGMENT_EVENTS={segment_events}", rankscope, "merge", run)
    findings = json.loads((run / "report.json").read_text())["findings"]
    return {(it["kind"], tuple(it["ranks"]), it["where"]): it["saving_ns"] for it in findings}


def is_cut(run: Path) -> bool:
    with contextlib.closing(sqlite3.connect(run / "timeline.db")) as timeline:
        return timeline.execute("SELECT 1 FROM row_blocks WHERE name = 'cuts'").fetchone() is not None


def error(rankscope: Path, original: Path) -> float | None:
    """The most that a saving is off by, which is all of it for a finding that only one has. None if it has no cut."""
    with tempfile.TemporaryDirectory() as work:
        run = Path(shutil.copytree(original, Path(work) / "run"))
        whole, cut = (savings(rankscope, run, events) for events in (MORE_THAN_ANY_RUN, 1))
        errors = [abs(cut[key] / max(whole[key], 1) - 1) if key in cut and key in whole else 1 for key in whole | cut]
        return max(errors, default=0) if is_cut(run) else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rankscope", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    options = parser.parse_args()
    errors = []
    for run in options.runs:
        worst = error(options.rankscope, run)
        print(f"{run}: {'no cut' if worst is None else f'savings off by {worst:.3%} at most'}", flush=True)
        errors += [] if worst is None else [worst]
    figure = f"{len(errors)} of {len(options.runs)} runs are cut, and off by {max(errors, default=0):.3%} at most"
    sys.exit(not judge("Segments against the whole", figure, "within 5%", bool(errors) and max(errors) <= 0.05))


if __name__ == "__main__":
    main()
