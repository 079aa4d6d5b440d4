"""The right answer for an application's uneven input, from apps/NAME.toml."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

APPS = Path(__file__).resolve().parent / "apps"


@dataclass(frozen=True)
class Truth:
    name: str
    kinds: list[str]
    is_same_work: bool
    ranks: list[int] | None = None
    # In place of `ranks`, where only the run decides: a pattern for the script's output, whose group is the rank.
    rank_printed_as: str | None = None
    # A pattern for `where` or an entry of `path`. There is none where the cause is not in the code.
    code: str | None = None

    def ranks_in(self, output: str) -> list[int] | None:
        if self.rank_printed_as is None:
            return self.ranks
        printed = re.search(self.rank_printed_as, output)
        return [int(printed[1])] if printed else None


def read_truth(name: str) -> Truth:
    return Truth(name=name, **tomllib.loads((APPS / f"{name}.toml").read_text()))
