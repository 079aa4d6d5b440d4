"""What is read from the folder of one run of an application."""

import json
from dataclasses import dataclass
from pathlib import Path

INPUTS = ("uneven", "even")
# What the script printed.
OUTPUT = "output.txt"
# Present if the script failed, with the reason.
FAILED = "failed.txt"


@dataclass(frozen=True)
class Finding:
    kind: str
    ranks: list[int]
    where: str
    path: list[str]
    saving_ns: int
    saving_share: float


@dataclass(frozen=True)
class Run:
    name: str
    output: str
    length_ns: int
    findings: list[Finding]


@dataclass(frozen=True)
class FailedRun:
    name: str
    output: str
    reason: str


def read_run(folder: Path) -> Run | FailedRun:
    output = (folder / OUTPUT).read_text(errors="replace")
    if (folder / FAILED).exists():
        return FailedRun(folder.name, output, (folder / FAILED).read_text())
    try:
        report = json.loads((folder / "run/report.json").read_text())
    except FileNotFoundError:
        return FailedRun(folder.name, output, "there is no report")
    if report["window_ns"] is None:
        return FailedRun(folder.name, output, "the report has no window")
    findings = [
        Finding(
            kind=finding["kind"],
            ranks=sorted(finding["ranks"]),
            where=finding["where"] or "",
            path=finding.get("path") or [],
            saving_ns=finding["saving_ns"],
            saving_share=finding["saving_share"] or 0.0,
        )
        for finding in report["findings"]
    ]
    return Run(folder.name, output, report["window_ns"] + (report["warmup_ns"] or 0), findings)


def read_runs(folder: Path, kind: str) -> list[Run | FailedRun]:
    numbered = sorted(folder.glob(f"{kind}-[0-9]*"), key=lambda run: (len(run.name), run.name))
    return [read_run(run) for run in numbered]
