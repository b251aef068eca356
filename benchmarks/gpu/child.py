"""The process of one case. It stops twice for the parent, which decides who may use the card."""

import ctypes
import json
import os
import signal
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from benchmarks.gpu import card
from benchmarks.gpu.cases import TORCH, Case, Figures
from benchmarks.gpu.work import Job, Start, Work

_WARM_STEPS = 3  # XLA and cuDNN's search for algorithms are done after the first or the second
#: nvidia-smi's utilisation looks back for up to a second, so that long goes by untimed.
_SETTLING_SECONDS, _TIMED_SECONDS, _SAMPLE_SECONDS = 1.0, 2.0, 0.4
_LEAST_TIMED_STEPS = 3
_PR_SET_PDEATHSIG = 1


def main(job: Job) -> None:
    """Build, warm up and time the case, and write its figures to `figures.json` in its folder."""
    # The parent may have paused this process, which would then hold the card for ever.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    start = _prepare(job)
    _wait_for_parent(job.folder / "built")
    work = start()
    for _ in range(1 if job.rehearsal else _WARM_STEPS):
        work.step()
    _wait_for_parent(job.folder / "warm")
    figures = _rehearse(work) if job.rehearsal else measure(work)
    (job.folder / "figures.json").write_text(json.dumps(asdict(figures)))


def measure(work: Work) -> Figures:
    """Time `work` on the GPU, which no other process may be using."""
    work.peak_bytes()  # forgets what the search for algorithms took
    # Batches that were loaded during the wait would hide a slow reader.
    _take_steps(work, work.loaded_ahead, _SETTLING_SECONDS)
    with _sampled_utilisation() as percentages:
        seconds, input_wait = _take_steps(work, _LEAST_TIMED_STEPS, _TIMED_SECONDS)
    if not (peak := work.peak_bytes()):
        raise RuntimeError("The steps took no memory on the GPU, so they did not run there.")
    busy = statistics.mean(percentages) / 100 if percentages else None
    return Figures(work.examples, seconds, input_wait, busy, peak)


def _rehearse(work: Work) -> Figures:
    return Figures(work.examples, *_take_steps(work, 2, 0), busy=None, peak_bytes=None)


def _take_steps(work: Work, least_steps: int, least_seconds: float) -> tuple[float, float | None]:
    """Return the mean seconds of a step, and the share of them that was spent waiting for input."""
    start, waits = time.perf_counter(), [work.step()]
    while len(waits) < least_steps or time.perf_counter() - start < least_seconds:
        waits.append(work.step())
    seconds = time.perf_counter() - start
    return seconds / len(waits), None if None in waits else sum(waits) / seconds


@contextmanager
def _sampled_utilisation() -> Iterator[list[float]]:
    """Yield a list that gains samples of the percentage of time in which some kernel ran."""
    samples: list[float] = []
    ended = threading.Event()

    def sample() -> None:
        while not ended.is_set():
            if (value := card.query("utilization.gpu")) is not None and not ended.is_set():
                samples.append(value)
            ended.wait(_SAMPLE_SECONDS)

    thread = threading.Thread(target=sample, daemon=True)
    thread.start()
    try:
        yield samples
    finally:
        ended.set()
        thread.join()


def _prepare(job: Job) -> Start:
    """Import only the case's own framework, since the two may bring different CUDA libraries."""
    if job.case.subject == TORCH:
        from benchmarks.gpu import torch_resnet

        return torch_resnet.prepare(job)
    from graphkit.runtime import load_tensorflow, tune_allocator

    sys.modules["jax"] = None  # only another benchmark needs it, but TensorFlow would import it
    tune_allocator(low_memory=False)
    load_tensorflow()
    from benchmarks.gpu import tensorflow_cases

    return tensorflow_cases.prepare(job)


def _wait_for_parent(marker: Path) -> None:
    marker.touch()
    if not sys.stdin.readline():
        os._exit(1)


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    data = given["data"] and Path(given["data"])
    main(Job(Case(**given["case"]), Path(given["folder"]), given["rehearsal"], data))
    os._exit(0)  # the others are waiting, and there is nothing to save
