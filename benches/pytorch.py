#!/usr/bin/env python3
"""Plants the faults of examples/slow_rank.py and examples/pipeline.py in torchrun jobs, and scores the first finding.

Exits with 1 unless each is right in 9 runs of 10. With --slurm the ranks are on two nodes: see on_cluster.sh.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import REPOSITORY, judge

# The ranks, the example with its arguments, and what the first finding must say. `None` is for a job that blames nobody.
CASES: dict[str, tuple[int, str, dict[str, object] | None]] = {
    "loader": (2, "slow_rank.py loader", {"ranks": [1], "where": "Texts.__getitem__", "cause": "data_loader"}),
    "garbage": (2, "slow_rank.py garbage", {"ranks": [1], "where": "tidy_up", "cause": "garbage_collection"}),
    "checkpoint": (2, "slow_rank.py checkpoint --rank 0", {"ranks": [0], "where": "write_checkpoint"}),
    "function": (2, "slow_rank.py function", {"ranks": [1], "where": "count_words"}),
    "length": (2, "slow_rank.py length", {"ranks": [1]}),
    "hang": (2, "slow_rank.py hang", {"ranks": [1], "kind": "hang"}),
    "healthy": (2, "slow_rank.py none", None),
    "stage": (4, "pipeline.py stage", {"ranks": [2, 3], "kind": "imbalance", "stage": 1}),
    "rank": (4, "pipeline.py rank", {"ranks": [3], "kind": "straggler", "stage": 1}),
    "bubble": (4, "pipeline.py none", None),
}
ON_NODE = """export GLOO_SOCKET_IFNAME=$(ip -o -4 address show scope global | awk '{ print $2; exit }')
exec "$0" --nnodes 2 --node-rank "$SLURM_NODEID" --master-addr "$(scontrol show hostnames | head -n 1)" "$@" """


def is_run_right(rankscope: Path, name: str, uses_slurm: bool) -> bool:
    """A run that is judged wrongly is kept."""
    ranks, example, _ = CASES[name]
    script, *arguments = example.split()
    torchrun = str(REPOSITORY / "target/tools/pytorch/bin/torchrun")
    launcher = ["srun", "-N2", "-n2", "bash", "-c", ON_NODE, torchrun] if uses_slurm else [torchrun, "--standalone"]
    launcher += ["--nproc-per-node", str(ranks // 2 if uses_slurm else ranks), str(REPOSITORY / "examples" / script)]
    timeout = ["--hang-timeout", "2s", "--cancel-on-hang"] if name == "hang" else []
    with tempfile.TemporaryDirectory(dir="." if uses_slurm else None) as work:
        command = [str(rankscope), "run", "-o", "run", *timeout, "--", *launcher, *arguments]
        variables = os.environ | {"OMP_NUM_THREADS": "1"}
        job = subprocess.run(command, cwd=work, env=variables, capture_output=True, check=False)
        if job.returncode != 0 and not timeout:
            sys.exit(f"{name} failed:\n{job.stderr.decode(errors='replace')[-2000:]}")
        found = json.loads(Path(work, "run/report.json").read_text())["findings"]
        if not is_right(name, found):
            kept = shutil.move(Path(work, "run"), tempfile.mkdtemp(prefix=f"{name}-"))
            print(f"  wrong in {kept}:", [(it["kind"], it["ranks"], it["where"]) for it in found], flush=True)
        return is_right(name, found)


def is_right(name: str, found: list[dict[str, object]]) -> bool:
    expected = CASES[name][2]
    if expected is None:
        return not any(finding["ranks"] for finding in found)
    return bool(found) and all(found[0][key] == value for key, value in expected.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rankscope", type=Path)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--slurm", action="store_true")
    options = parser.parse_args()
    are_met = []
    for name in options.only:
        right = sum(is_run_right(options.rankscope.resolve(), name, options.slurm) for _ in range(options.runs))
        are_met.append(judge(name, f"right in {right} of {options.runs}", "9 of 10", right >= 0.9 * options.runs))
    sys.exit(not all(are_met))


if __name__ == "__main__":
    main()
