"""The unit of time, peak memory, and tables."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphkit.runtime import load_tensorflow

#: The variable that names the file in which `make bench` gathers its last table.
HEADLINES = "GRAPHKIT_BENCH_HEADLINES"

# A child's peak starts from its parent's size, so the parent has to be a small process.
_MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=2); "
    "used = resource.getrusage(resource.RUSAGE_CHILDREN); "
    "print(used.ru_utime + used.ru_stime, used.ru_maxrss)"
)


class Usage(NamedTuple):
    """What a process took."""

    cpu_seconds: float
    seconds: float
    peak_bytes: int  # of resident memory


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    """After one call to warm up."""
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def unit_seconds() -> float:
    """The median time of a 2048 x 2048 float32 matrix product, with oneDNN, on every core."""
    load_tensorflow()
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default(), tf.device("/cpu:0"), tf.Session() as session:
        matrix = tf.Variable(np.random.default_rng(0).random((2048, 2048), np.float32))
        product = tf.matmul(matrix, matrix)[0, 0]
        session.run(matrix.initializer)
        return median_seconds(lambda: session.run(product), 7)


def usage_of(*arguments: object) -> Usage:
    """Run a new Python process with these arguments, and measure it."""
    command = [sys.executable, "-c", _MEASURE, sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    cpu_seconds, kilobytes = done.stdout.split()
    return Usage(float(cpu_seconds), time.perf_counter() - start, int(kilobytes) * 1024)


def peak_bytes(*arguments: object) -> int:
    """The peak resident memory of a new Python process with these arguments."""
    return usage_of(*arguments).peak_bytes


def headline(work: str, figure: str, target: str, floor: str = "", peer: str = "") -> None:
    """Add a row to the last table of `make bench`."""
    with Path(os.environ.get(HEADLINES, os.devnull)).open("a") as file:
        print(json.dumps([work, floor, peer, figure, target]), file=file)


def print_table(title: str, heading: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """As Markdown, ready for docs/performance.md."""
    print(f"\n{title}\n")
    for row in (heading, ["---"] * len(heading), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def seconds_of(work: Callable[[], object]) -> float:
    """Return the wall time of one call of `work`."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
