"""Prints the scores: a line for each run, and a table in Markdown at the end."""

import statistics
import textwrap

from runs import Finding, Run
from scoring import MOST_BLAME, SAVING_TOLERANCE, EvenRun, Score, Tally, UnevenRun


def seconds(nanoseconds: float | None) -> str:
    return "unknown" if nanoseconds is None else f"{nanoseconds / 1e9:.2f} s"


def describe(finding: Finding) -> str:
    path = f" ({' > '.join(finding.path)})" if finding.path else ""
    return f"{finding.kind}, ranks {finding.ranks}, in {finding.where or 'no named code'}{path}"


def run_line(run: Run, misses: list[str], said: str) -> str:
    verdict = f"MISSED {', '.join(misses)}" if misses else "right"
    return f"  {run.name:<10}{seconds(run.length_ns):>8}  {verdict}: {said}"


def uneven_line(judged: UnevenRun, score: Score) -> str:
    if judged.first is None:
        return run_line(judged.run, ["all"], "no finding")
    misses = judged.wrong + (["saving"] if score.saving and not judged.is_saving_right else [])
    said = f"{describe(judged.first)}; saves {seconds(judged.first.saving_ns)}"
    if score.truth.rank_printed_as:
        said += f"; the program printed ranks {judged.true_ranks}"
    return run_line(judged.run, misses, said)


def even_line(judged: EvenRun) -> str:
    said = f"{describe(judged.worst)}; saves {judged.blame:.1%}" if judged.worst else "no rank is blamed"
    return run_line(judged.run, [] if judged.is_right else ["blame"], said)


def print_application(score: Score) -> None:
    truth = score.truth
    ranks = "the rank that it prints" if truth.rank_printed_as else f"ranks {truth.ranks}"
    code = f", in /{truth.code}/" if truth.code else ""
    work = "" if truth.is_same_work else ", with different work"
    print(f"{truth.name}: {' or '.join(truth.kinds)}, {ranks}{code}; gains {seconds(score.gain_ns)}{work}")
    for uneven in score.uneven:
        print(uneven_line(uneven, score))
    for even in score.even:
        print(even_line(even))
    for failed in score.failed:
        print(f"  {failed.name:<10}FAILED: {failed.reason}")
        print(textwrap.indent("\n".join(failed.output.splitlines()[-5:]), "    "))
    print(flush=True)


def fraction(tally: Tally | None) -> str:
    return f"{tally.right} of {tally.runs}" if tally else "different work"


def summary_row(score: Score) -> list[str]:
    savings = [judged.first.saving_ns if judged.first else 0 for judged in score.uneven]
    return [
        f"`{score.truth.name}`",
        fraction(score.cause),
        seconds(statistics.median(savings) if savings else None),
        seconds(score.gain_ns),
        fraction(score.saving),
        fraction(score.no_blame),
        f"{max(judged.blame for judged in score.even):.1%}" if score.even else "unknown",
        "met" if score.is_met else "MISSED",
    ]


def print_summary(scores: list[Score]) -> None:
    heads = [
        "Application",
        "Ranks and cause",
        "Median saving",
        "Measured gain",
        f"Saving within {SAVING_TOLERANCE:.0%}",
        f"Even: blame at most {MOST_BLAME:.0%}",
        "Most blame",
        "Target",
    ]
    rows = [summary_row(score) for score in scores]
    widths = [max(map(len, column)) for column in zip(heads, *rows)]
    for row in [heads, ["-" * width for width in widths], *rows]:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths)), "|")
