"""The unit of time, and tables."""

import statistics
import time
from collections.abc import Callable, Sequence

import numpy as np

from graphkit.runtime import load_tensorflow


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
        return median_seconds(lambda: session.run(product), 15)


def print_table(title: str, heading: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """As Markdown, ready for docs/performance.md."""
    print(f"\n{title}\n")
    for row in (heading, ["---"] * len(heading), *rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
