"""What `graphkit run` adds to a program's start and steps, against `python` on the same file.

The file uses only `tf.compat.v1`, so that today's TensorFlow runs it too.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import headline, print_table

_ROUNDS = 11
_PROGRAM = """
import json, statistics, time
import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_v2_behavior()
tf.Session().run(tf.constant(0))
measured = {"started": time.time()}

for name, side, width, steps in [("tiny", 4, 2, 2000), ("convolutional", 32, 32, 60)]:
    net = image = tf.placeholder(tf.float32, [None, side, side, width])
    for _ in range(3):
        kernel = tf.Variable(tf.random_normal([3, 3, width, width], stddev=0.05))
        net = tf.nn.relu(tf.nn.conv2d(net, kernel, [1] * 4, "SAME"))
    step = tf.train.AdamOptimizer().minimize(tf.reduce_mean(tf.square(net - image)))
    pictures, times = np.random.rand(16, side, side, width).astype("f"), []
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for _ in range(steps):
            start = time.perf_counter()
            session.run(step, {image: pictures})
            times.append(time.perf_counter() - start)
    measured[name] = statistics.median(times)

start, total = time.perf_counter(), 0
for number in range(1_000_000):
    total = (total + number * 3) % 7
measured["arithmetic"] = time.perf_counter() - start
print(json.dumps(measured))
"""


def measure(*command: str | Path) -> dict[str, float]:
    """Return the seconds until the program's first `Session.run` ended, and those of its steps."""
    environment = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1"}  # graphkit's default on every CPU
    start = time.time()
    done = subprocess.run(
        [sys.executable, *command], capture_output=True, check=True, env=environment
    )
    measured = json.loads(done.stdout)
    return {"start": measured.pop("started") - start, **measured}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "program.py"
        file.write_text(_PROGRAM)
        pairs = [
            (measure(file), measure("-m", "graphkit", "run", file)) for _ in range(_ROUNDS + 1)
        ]
    pairs = pairs[1:]  # the first fills the caches
    titles = {
        "start": "Start",
        "tiny": "A tiny net's step",
        "convolutional": "A small CNN's step",
        "arithmetic": "Three million operators in plain Python",
    }
    rows = []
    for name, title in titles.items():
        medians = [
            statistics.median(run[name] for run in runs) for runs in zip(*pairs, strict=True)
        ]
        ratios = sorted(ours[name] / theirs[name] for theirs, ours in pairs)
        spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
        times = [f"{1000 * seconds:,.{0 if name == 'start' else 2}f}" for seconds in medians]
        rows.append([title, *times, f"{statistics.median(ratios):.2f}", spread])
    heading = ["", "python, ms", "graphkit run, ms", "Median ratio", "Its range"]
    print_table(f"A whole program, {_ROUNDS} runs of each in turn", heading, rows)
    added = statistics.median(ours["start"] - theirs["start"] for theirs, ours in pairs)
    headline("What `graphkit run` adds to a start", f"{added:+.1f} s", "3 s")


if __name__ == "__main__":
    main()
