"""Running many cases in a few minutes, though each is timed with the machine to itself.

Building and compiling take far longer than timing. So the cases' processes do that side by side,
as far as the cores and the card's memory go, and all others are paused while one is timed.
"""

import json
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from benchmarks.gpu.cases import Case, Figures
from benchmarks.gpu.work import Job

#: A case's figures, or why it has none.
Outcome = Figures | str

CHILD = [sys.executable, "-m", "benchmarks.gpu.child"]
_POLL_SECONDS = 0.1
_MOST_TIMING_SECONDS = 120
_LACKS_MEMORY = re.compile(
    "[Oo]ut of memory|OUT_OF_MEMORY|OOM when|RESOURCE_EXHAUSTED|ALLOC_FAILED|Dst tensor is not"
)
_OUT_OF_TIME = "The time ran out. Name fewer cases, or give more --minutes."


@dataclass(frozen=True)
class Limits:
    """How many `processes` may exist at once, the GB that they share, and the time for all."""

    processes: int
    gigabytes: float
    seconds: float


class _Child:
    """The process of one job. One that must be `alone` shares the card with no other."""

    def __init__(self, job: Job, alone: bool) -> None:
        self.job, self.alone = job, alone
        self.phase: Literal["building", "warming"] = "building"
        #: Whether another process had the card at any time while this one did.
        self.has_shared = False
        job.folder.mkdir(exist_ok=True)
        for marker in ("built", "warm"):  # of an earlier attempt
            (job.folder / marker).unlink(missing_ok=True)
        with (job.folder / "output").open("wb") as output:
            self.process = subprocess.Popen(
                [*CHILD, json.dumps(asdict(job), default=str)],
                cwd=Path(__file__).parents[2],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                bufsize=0,
            )

    def has_reached(self, marker: str) -> bool:
        return (self.job.folder / marker).exists()

    def go_on(self) -> None:
        with suppress(BrokenPipeError):  # it has died, which `poll` will tell
            self.process.stdin.write(b"\n")

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()

    def outcome(self) -> Outcome:
        """Return the figures of a process that has ended, or else the end of what it printed."""
        if (status := self.process.returncode) == 0:
            return Figures(**json.loads((self.job.folder / "figures.json").read_text()))
        how = f"was ended by {signal.Signals(-status).name}" if status < 0 else "failed"
        return f"The process {how}.\n{self.printed()[-4000:]}".strip()

    def printed(self) -> str:
        return (self.job.folder / "output").read_text(errors="replace")


def run_jobs(jobs: Sequence[Job], limits: Limits) -> Iterator[tuple[Case, Outcome]]:
    """Yield each job's case with its outcome, as soon as that is known.

    A job that runs out of memory beside others is tried once more, last and alone.
    """
    deadline = time.monotonic() + limits.seconds
    waiting = [(job, False) for job in jobs]
    children: list[_Child] = []
    try:
        while (waiting or children) and time.monotonic() < deadline:
            while waiting and len(children) < limits.processes:
                children.append(_Child(*waiting.pop(0)))
            _admit(children, limits.gigabytes)
            if warm := next((child for child in children if child.has_reached("warm")), None):
                _time_alone(warm, children)
            for child in [child for child in children if child.process.poll() is not None]:
                child.end()
                children.remove(child)
                failed = child.process.returncode != 0
                if failed and child.has_shared and _LACKS_MEMORY.search(child.printed()):
                    waiting.append((child.job, True))
                else:
                    yield child.job.case, child.outcome()
            time.sleep(_POLL_SECONDS)
    finally:
        for child in children:
            child.end()
    for job in [*(child.job for child in children), *(job for job, _ in waiting)]:
        yield job.case, _OUT_OF_TIME


def _admit(children: Sequence[_Child], gigabytes: float) -> None:
    """Let the children that have built their graphs onto the card, in order, while they fit."""
    for child in children:
        if child.phase != "building" or not child.has_reached("built"):
            continue
        together = [child, *(other for other in children if other.phase == "warming")]
        if len(together) > 1:
            needed = sum(each.job.case.gigabytes for each in together)
            if needed > gigabytes or any(each.alone for each in together):
                return  # smaller cases that passed it could keep a large one waiting to the end
            for each in together:
                each.has_shared = True
        child.phase = "warming"
        child.go_on()


def _time_alone(child: _Child, children: Sequence[_Child]) -> None:
    """Pause the other `children`, and let `child` take its timed steps and end."""
    others = [other for other in children if other is not child]
    for other in others:
        other.process.send_signal(signal.SIGSTOP)
    child.go_on()
    try:
        child.process.wait(_MOST_TIMING_SECONDS)
    except subprocess.TimeoutExpired:
        child.end()
    for other in others:
        other.process.send_signal(signal.SIGCONT)
