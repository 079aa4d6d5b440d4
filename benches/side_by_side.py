"""Times jobs that take turns on the machine, so that all of them meet the same changes in its speed."""

import contextlib
import os
import re
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

from measuring import descendants

# A shared machine's speed can double within a second. In shorter turns, stopping a job would cost too much.
TURN_SECONDS = 0.05


class Job:
    """A running command. Its `seconds` count only the turns that it has had."""

    def __init__(self, command: list[str], folder: Path) -> None:
        self.output, writer = os.pipe()
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=writer, stderr=writer, cwd=folder)
        os.close(writer)
        self.text, self.seconds = "", 0.0
        self.pids = [self.process.pid]

    def send(self, number: signal.Signals) -> None:
        """An agent comes before the ranks in `pids`, and so never sees one stopped."""
        for pid in reversed(self.pids) if number == signal.SIGCONT else self.pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def read(self) -> bool:
        more = os.read(self.output, 1 << 16)
        self.text += more.decode(errors="replace")
        return bool(more)

    def take_turn(self, mark: str, seconds: float) -> bool:
        """Lets it run for so long, or until it has printed the pattern `mark`. Returns whether it has."""
        began = time.perf_counter()
        self.send(signal.SIGCONT)
        while not re.search(mark, self.text) and (left := began + seconds - time.perf_counter()) > 0:
            if select.select([self.output], [], [], left)[0] and not self.read():
                sys.exit(f"a job ended early:\n{self.text[-2000:]}")
        self.send(signal.SIGSTOP)
        self.seconds += time.perf_counter() - began
        known, self.pids = self.pids, [self.process.pid, *descendants(self.process.pid)]
        if self.pids != known:
            self.send(signal.SIGSTOP)
        return bool(re.search(mark, self.text))

    def finish(self) -> None:
        self.send(signal.SIGCONT)
        while self.read():
            pass
        os.close(self.output)
        if self.process.wait() != 0:
            sys.exit(f"a job failed:\n{self.text[-2000:]}")


def in_turns(commands: list[tuple[list[str], Path]], first_mark: str, last_mark: str) -> list[float]:
    """Each command's seconds between two patterns of its output. Each comes with its folder."""
    jobs = []
    with contextlib.ExitStack() as endings:
        for command, folder in commands:
            jobs.append(job := Job(command, folder))
            endings.callback(job.finish)
            if not job.take_turn(first_mark, 60):
                sys.exit(f"a job did not start:\n{job.text[-2000:]}")
            job.seconds = 0
        running = jobs
        while running:
            running = [job for job in running if not job.take_turn(last_mark, TURN_SECONDS)]
    return [job.seconds for job in jobs]
