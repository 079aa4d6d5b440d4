#!/usr/bin/env python3
"""Long jobs on the tests' scripted GPU, with default settings. Exits with 1 if a target is missed.

wait: one rank of three writes a checkpoint for over five minutes, while the others wait in NCCL.
memory: two ranks train for 20 minutes.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import FLAT_MIB, REPOSITORY, descendant, judge, measure, whole_report

WAIT_S = 320
CHECKPOINT = f"""repeat 20 {{ range step {{
    at 10 {{ on 0 {{ range checkpoint {{ sleep {WAIT_S}s }} }} }}
    kernel forward 20ms; kernel backward 40ms
    wait stream=1 for=0; allreduce 64MiB 2ms stream=1; wait stream=0 for=1; kernel adam 2ms; sync
}} }}"""
# An epoch takes 10 s at least. In each, both ranks' buffers are held back for long enough to be copied.
EPOCH = """repeat 80 { range step {
    range load { sleep 5ms }; copy HtoD 1MiB 100us pinned async
    thread joined { repeat 200 { kernel layer 450us } }
    wait stream=1 for=0; allreduce 64MiB 5ms stream=1; wait stream=0 for=1; kernel adam 1ms; sync
} }
kernel validate 2s; sync"""
EPOCH_KERNELS = 80 * 202 + 1


def job(rankscope: Path, work: Path, ranks: int, script: str) -> list[str | Path]:
    measure("make", "-s", "-C", REPOSITORY / "tests/stand_ins/gpu_script", f"OUT={work}")
    (work / "script").write_text(script)
    return [rankscope, "run", "-o", "run", "--", "mpirun", "--oversubscribe", "-n", str(ranks), "./gpu-script", "script"]


def kernels(rankscope: Path, work: Path) -> int:
    query = "SELECT count(*) FROM events WHERE kind = 'kernel' AND details ->> 'times' IS NULL"
    return int(measure(rankscope, "sql", work / "run", query).output.split()[-1])


def wait(rankscope: Path, work: Path, _minutes: int) -> bool:
    measure(*job(rankscope, work, 3, CHECKPOINT), folder=work)
    report = whole_report(work / "run")
    first, caused_s, timed = report["findings"][0], report["ranks"][0]["caused_ns"] / 1e9, kernels(rankscope, work)
    figure = f"{timed} of 240 kernels timed; ranks {first['ranks']} in {first['where']} caused {caused_s:.1f} s of waiting"
    is_right = (timed, first["ranks"], first["where"]) == (240, [0], "checkpoint") and abs(caused_s - 2 * WAIT_S) < 2
    return judge(f"A wait of {WAIT_S} s", figure, f"rank 0's checkpoint, {2 * WAIT_S} s", is_right)


def own_mib(pid: int) -> float:
    """Resident memory but for files and the spool, whose size is fixed."""
    return int(re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def memory(rankscope: Path, work: Path, minutes: int) -> bool:
    epochs = 6 * minutes
    command = job(rankscope, work, 2, f"repeat {epochs} {{ {EPOCH} }}")
    readings: dict[str, list[float]] = {"rank": [], "agent": []}
    with subprocess.Popen(command, cwd=work, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as running:
        ends = time.monotonic() + 60 * minutes - 2
        time.sleep(5)
        rank, agent = descendant(running.pid, b"./gpu-script"), descendant(running.pid, b"agent")
        if rank is None or agent is None:
            sys.exit("the job did not start")
        while time.monotonic() < ends:
            readings["rank"].append(own_mib(rank))
            readings["agent"].append(own_mib(agent))
            time.sleep(1)
    whole_report(work / "run")
    recorded, launched = kernels(rankscope, work), 2 * epochs * EPOCH_KERNELS
    met = [judge(f"{minutes} minutes of training", f"{recorded:,} of {launched:,} kernels", "nothing lost", recorded == launched)]
    for name, mib in readings.items():
        early, late = max(mib[: len(mib) // 4]), max(mib)
        figure = f"at most {early:.1f} MiB in the first quarter, and {late:.1f} MiB in all"
        met.append(judge(f"Memory of the {name}", figure, "flat", late - early < FLAT_MIB))
    return all(met)


def main() -> None:
    cases = {"wait": wait, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=cases)
    parser.add_argument("rankscope", type=Path)
    parser.add_argument("--minutes", type=int, default=20, help="of the memory case")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        sys.exit(not cases[options.case](options.rankscope.resolve(), Path(work), options.minutes))


if __name__ == "__main__":
    main()
