"""Starting `trials.child`, watching it, and saying how it ended."""

import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import psutil

from graphkit.config import Config

Outcome = Literal["ok", "out of memory", "crashed", "failed", "too slow"]

_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Trial:
    """The result of trying training steps in a child process."""

    outcome: Outcome
    #: What the child was doing last, such as "loading TensorFlow".
    phase: str
    message: str
    #: The signal's name, if one ended it.
    signal: str | None
    peak_bytes: int
    #: What the child reported before it ended: `gpus`, `no_gpu_cause`, `device`, `loss`, `seconds`.
    facts: Mapping[str, Any]


def run_trial(
    config: Config,
    budget: int,
    seconds: float = math.inf,
    environment: Mapping[str, str] | None = None,
) -> Trial:
    """Take two training steps from random weights in a child process, and return how it went.

    The child is killed once it holds more than `budget` bytes or has run for `seconds`.
    `environment` adds to its environment variables.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        settings, reports, printed = folder / "config", folder / "reports", folder / "printed"
        settings.write_text(json.dumps(config.model_dump(mode="json")))
        reports.touch()
        command = [sys.executable, "-P", "-m", "graphkit.trials.child", str(settings), str(reports)]
        variables = {**os.environ, **(environment or {})}
        with (
            printed.open("wb") as out,
            subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=out, stderr=out, env=variables
            ) as child,
        ):
            try:
                peak, is_late = _watch(child, budget, time.monotonic() + seconds)
            finally:
                child.kill()
        facts: dict[str, Any] = {}
        for line in reports.read_text().splitlines():
            facts |= json.loads(line)
        last_line = printed.read_text(errors="replace").strip().rpartition("\n")[2]
    peak, code = max(peak, facts.pop("peak_bytes", 0)), child.returncode
    ended_by = signal.Signals(-code).name if code < 0 else None
    phase, error = facts.pop("phase", "starting Python"), facts.pop("error", None)
    outcome: Outcome
    if is_late:
        outcome, message = "too slow", f"It had not ended after {seconds:g} s."
    elif peak > budget or ended_by == "SIGKILL" or facts.pop("out_of_memory", False):
        outcome, message = "out of memory", f"It ran out of memory, holding {peak / 1e9:.1f} GB."
    elif ended_by:
        outcome, message = "crashed", f"The process was ended by {ended_by}."
    elif code or "loss" not in facts:
        outcome, message = "failed", error or last_line or f"It exited with status {code}."
    else:
        outcome, message = "ok", ""
    return Trial(outcome, phase, message, ended_by, peak, facts)


def _watch(child: subprocess.Popen[bytes], budget: int, deadline: float) -> tuple[int, bool]:
    """Wait until `child` exits, exceeds `budget` bytes or passes the monotonic `deadline`.

    Returns its peak resident memory in bytes, and whether the deadline passed.
    """
    process, peak = psutil.Process(child.pid), 0
    while child.poll() is None and peak <= budget:
        if time.monotonic() > deadline:
            return peak, True
        with suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(_POLL_SECONDS)
    return peak, False
