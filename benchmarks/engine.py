"""What the engine costs over a bare loop, beside other trainers.

Each contender has a process of its own, since tensorpack turns eager execution off. They take
turns in short rounds, so that a change in the machine's speed hits all alike.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.common import headline, print_table
from graphkit.runtime import load_tensorflow

_ROUNDS, _STEPS = 60, 50
NAMES = (
    "bare `Session.run` loop",
    "graphkit, with progress and logging",
    "graphkit, with a data set that has no `whole_batch`",
    "tensorpack 0.11",
    "Keras 3, MirroredStrategy",
)


def serve(number: int) -> None:
    """For each line of input, time a round and print its seconds per step."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the contenders' own printing must not reach the answers
    load_tensorflow()
    from benchmarks import contenders

    step = (
        contenders.bare,
        contenders.with_graphkit,
        lambda: contenders.with_graphkit(contenders.SmallNetByExample),
        contenders.with_tensorpack,
        contenders.with_keras,
    )[number]()
    for _ in sys.stdin:
        start = time.perf_counter()
        for _ in range(_STEPS):
            step()
        print((time.perf_counter() - start) / _STEPS, file=answers, flush=True)


def main() -> None:
    times: list[list[float]] = [[] for _ in NAMES]
    with tempfile.TemporaryFile("w+") as log:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "text": True}
        command = [sys.executable, "-m", "benchmarks.engine"]
        children = [subprocess.Popen([*command, str(n)], **pipes) for n in range(len(NAMES))]
        try:
            for _ in range(_ROUNDS + 1):
                for child, own in zip(children, times, strict=True):
                    print(file=child.stdin, flush=True)
                    if not (answer := child.stdout.readline()):
                        log.seek(0)
                        sys.exit(log.read()[-4000:])
                    own.append(float(answer))
        finally:
            for child in children:
                child.kill()
    rows = []
    for name, own in zip(NAMES, times, strict=True):
        ratio = statistics.median(
            mine / bare for mine, bare in zip(own[1:], times[0][1:], strict=True)
        )
        rows.append((name, f"{statistics.median(own[1:]) * 1e3:.2f}", f"{ratio:.2f}"))
    print_table("A small net on two towers", ["Trainer", "ms per step", "Over the bare loop"], rows)
    _, own, _, tensorpack, keras = (row[2] for row in rows)
    peers = f"tensorpack: {tensorpack}; Keras: {keras}"
    headline("Small net on two towers, over a bare loop", own, "1.05", "1", peers)


if __name__ == "__main__":
    serve(int(sys.argv[1])) if sys.argv[1:] else main()
