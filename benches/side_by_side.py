"""Runs two jobs at once, on a CPU each, so that both meet the same changes in the machine's speed."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import descendants

# One CPU of a shared machine can be slower than the other for seconds, so the jobs change places this often.
SWAP_SECONDS = 0.1


def move(pid: int, cpu: int) -> None:
    """Binds every thread of a process and of those below it."""
    for process in (pid, *descendants(pid)):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for task in Path(f"/proc/{process}/task").iterdir():
                os.sched_setaffinity(int(task.name), [cpu])


def side_by_side(commands: list[tuple[list[str], Path]], cpus: list[int]) -> list[str]:
    """The output of each command. Each comes with its folder."""
    with contextlib.ExitStack() as stack:
        outputs = [stack.enter_context(tempfile.TemporaryFile("w+", errors="replace")) for _ in commands]
        jobs = [
            subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=folder)
            for (command, folder), output in zip(commands, outputs, strict=True)
        ]
        places = list(zip(jobs, cpus, strict=True))
        while running := [(job, cpu) for job, cpu in places if job.poll() is None]:
            for job, cpu in running:
                move(job.pid, cpu)
            time.sleep(SWAP_SECONDS)
            # Each is moved first in turn.
            (first, its_cpu), (second, other_cpu) = places
            places = [(second, its_cpu), (first, other_cpu)]
        for output in outputs:
            output.seek(0)
        texts = [output.read() for output in outputs]
    for job, text in zip(jobs, texts, strict=True):
        if job.returncode != 0:
            sys.exit(f"a job failed:\n{text[-2000:]}")
    return texts
