"""Holds an application's runs against its truth."""

import re
import statistics
from dataclasses import dataclass

from runs import FailedRun, Finding, Run
from truth import Truth

SAVING_TOLERANCE = 0.25
MOST_BLAME = 0.05


@dataclass(frozen=True)
class Tally:
    right: int
    runs: int

    @property
    def is_met(self) -> bool:
        return self.runs > 0 and 10 * self.right >= 9 * self.runs


@dataclass(frozen=True)
class UnevenRun:
    run: Run
    first: Finding | None
    true_ranks: list[int] | None
    # Which of "kind", "ranks" and "code" the first finding has wrong.
    wrong: list[str]
    is_saving_right: bool

    @property
    def is_cause_right(self) -> bool:
        return self.first is not None and not self.wrong


@dataclass(frozen=True)
class EvenRun:
    run: Run
    # Of the findings that name ranks, the one that saves most.
    worst: Finding | None

    @property
    def blame(self) -> float:
        return self.worst.saving_share if self.worst else 0.0

    @property
    def is_right(self) -> bool:
        return self.blame <= MOST_BLAME


@dataclass(frozen=True)
class Score:
    truth: Truth
    uneven: list[UnevenRun]
    even: list[EvenRun]
    failed: list[FailedRun]
    gain_ns: float | None
    cause: Tally
    # None where the two inputs do different work.
    saving: Tally | None
    no_blame: Tally

    @property
    def is_met(self) -> bool:
        return self.cause.is_met and self.no_blame.is_met and (self.saving is None or self.saving.is_met)


def judge_uneven(truth: Truth, run: Run, gain_ns: float | None) -> UnevenRun:
    true_ranks = truth.ranks_in(run.output)
    if not run.findings:
        return UnevenRun(run, None, true_ranks, [], is_saving_right=False)
    first = run.findings[0]
    checks = {
        "kind": first.kind in truth.kinds,
        "ranks": first.ranks == true_ranks,
        "code": truth.code is None or any(re.search(truth.code, name) for name in [first.where, *first.path]),
    }
    is_saving_right = gain_ns is not None and abs(first.saving_ns - gain_ns) <= SAVING_TOLERANCE * gain_ns
    return UnevenRun(
        run, first, true_ranks, [part for part, is_right in checks.items() if not is_right], is_saving_right
    )


def judge_even(run: Run) -> EvenRun:
    blaming = (finding for finding in run.findings if finding.ranks)
    return EvenRun(run, max(blaming, key=lambda finding: finding.saving_share, default=None))


def median_length_ns(runs: list[Run]) -> float:
    return statistics.median(run.length_ns for run in runs)


def score(truth: Truth, all_uneven: list[Run | FailedRun], all_even: list[Run | FailedRun]) -> Score:
    """A run that failed counts as a miss."""
    uneven_runs = [run for run in all_uneven if isinstance(run, Run)]
    even_runs = [run for run in all_even if isinstance(run, Run)]
    gain_ns = median_length_ns(uneven_runs) - median_length_ns(even_runs) if uneven_runs and even_runs else None
    uneven = [judge_uneven(truth, run, gain_ns) for run in uneven_runs]
    even = [judge_even(run) for run in even_runs]
    return Score(
        truth=truth,
        uneven=uneven,
        even=even,
        failed=[run for run in all_uneven + all_even if isinstance(run, FailedRun)],
        gain_ns=gain_ns,
        cause=Tally(sum(run.is_cause_right for run in uneven), len(all_uneven)),
        saving=Tally(sum(run.is_saving_right for run in uneven), len(all_uneven)) if truth.is_same_work else None,
        no_blame=Tally(sum(run.is_right for run in even), len(all_even)),
    )
