"""Users' own models on graphkit, beside the TensorFlow 1.15 that they are leaving.

`python -m benchmarks.tf115 PYTHON [NET ...]`, where PYTHON is an interpreter with TensorFlow 1.15.
Three processes hold the same model, and take one step each in turn: `nets/loop.py` on 1.15, the
same file under `graphkit run`, and its model under `graphkit train`. The data is synthetic.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

import graphkit
from benchmarks.common import print_table
from graphkit.runtime import own_process

_FOLDER = Path(__file__).parent / "nets"
_WARM_STEPS, _LEAST_STEPS, _SECONDS = 2, 5, 3.0


class Net(NamedTuple):
    """A function of `nets/models.py`, and its data."""

    title: str
    function: str
    x: tuple[int, ...]  # the shape of a batch
    label_axes: int  # how many of x's leading axes the labels have
    classes: int
    reads_words: bool = False


SMALL = {
    "conv": Net("Two 3x3 layers, 128 channels, 32x32", "two_layers", (4, 32, 32, 128), 1, 10),
    "conv-1": Net("The same", "two_layers", (1, 32, 32, 128), 1, 10),
    "conv-3d": Net(
        "Two 3x3x3 layers, 32 channels, 8x16x16", "two_layers", (4, 8, 16, 16, 32), 1, 10
    ),
}
USUAL = {
    "vgg": Net("VGG-16, 224x224", "vgg", (4, 224, 224, 3), 1, 1000),
    "resnet": Net("ResNet-50, 224x224", "resnet", (8, 224, 224, 3), 1, 1000),
    "mobilenet": Net("MobileNet, 224x224", "mobilenet", (8, 224, 224, 3), 1, 1000),
    "u-net": Net("U-Net, 256x256", "u_net", (1, 256, 256, 3), 3, 4),
    "u-net-3d": Net("3-D U-Net, 32x32x32", "u_net_3d", (2, 32, 32, 32, 1), 4, 4),
    "lstm": Net("LSTM, 2 layers of 650, 35 words", "lstm", (20, 35), 2, 10000, True),
    "transformer": Net(
        "Transformer, 4 layers of 512, 64 words", "transformer", (16, 64), 2, 8000, True
    ),
}
_NOTHING = Net("", "nothing", (2, 8, 8, 3), 1, 10)


class Measured(NamedTuple):
    """One entry for each of 1.15, `graphkit run` and `graphkit train`."""

    seconds: list[list[float]]  # of each step
    peak_bytes: list[float]


def train_on_request(function: str, data: str, batch: str) -> None:
    """Do what `nets/loop.py` does, through `graphkit.train`."""
    own_process()
    values = {"data.paths": [data], "train.batch_size": int(batch), "train.steps": 10**6}
    stage, folder = f"{_FOLDER / 'models.py'}:{function}", Path(data).parent / "run"
    with closing(graphkit.train(stage, graphkit.Settings(values=values), folder)) as run:
        steps = (event for event in run if isinstance(event, graphkit.Stepped))
        while sys.stdin.readline():
            seconds = next(steps).seconds
            print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, flush=True)


def write_data(net: Net, path: Path) -> None:
    """Write two batches of noise, with labels."""
    rng, shape = np.random.default_rng(0), (2 * net.x[0], *net.x[1:])
    words = rng.integers(0, net.classes, shape, np.int32)
    x = words if net.reads_words else rng.random(shape, np.float32)
    np.savez(path, x=x, y=rng.integers(0, net.classes, shape[: net.label_axes], np.int32))


def measure(net: Net, old_python: str) -> Measured:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        write_data(net, data := Path(folder) / "data.npz")
        log = stack.enter_context((Path(folder) / "log").open("w+"))
        programs = (
            [old_python, _FOLDER / "loop.py"],
            [sys.executable, "-m", "graphkit", "run", _FOLDER / "loop.py"],
            [sys.executable, "-m", "benchmarks.tf115", "--child"],
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "text": True}
        children = [
            stack.enter_context(
                subprocess.Popen([*program, net.function, data, str(net.x[0])], **pipes)
            )
            for program in programs
        ]

        def step(child: subprocess.Popen) -> list[float]:
            print(file=child.stdin, flush=True)
            if not (line := child.stdout.readline()):
                sys.exit(f"{child.args} failed:\n{Path(log.name).read_text()}")
            return [float(word) for word in line.split()]

        rounds = [list(map(step, children)) for _ in range(_WARM_STEPS)]
        count = max(_LEAST_STEPS, min(100, int(_SECONDS / rounds[-1][0][0])))
        timed = np.array([list(map(step, children)) for _ in range(count)])
    return Measured(timed[..., 0].T.tolist(), timed[-1, :, 1].tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the path of a Python with TensorFlow 1.15")
    parser.add_argument("nets", nargs="*", help=f"some of {', '.join(SMALL | USUAL)}")
    given = parser.parse_args()
    if unknown := set(given.nets) - {*SMALL, *USUAL}:
        parser.error(f"There is no net {', '.join(sorted(unknown))}.")
    libraries = np.array(measure(_NOTHING, given.python).peak_bytes)
    rows, usual = [], []
    for name in given.nets or SMALL | USUAL:
        net = (SMALL | USUAL)[name]
        (old, *new), peaks = measure(net, given.python)
        times = [np.median(np.divide(own, old)) for own in new]
        old_bytes, *new_bytes = peaks - libraries
        ratios = [f"{time:.2f}" for time in times]
        memory = [f"{old_bytes / 1e6:,.0f}", *(f"{own / old_bytes:.2f}" for own in new_bytes)]
        rows.append([net.title, net.x[0], f"{statistics.median(old) * 1e3:,.0f}", *ratios, *memory])
        usual += [times] if name in USUAL else []
    if len(usual) == len(USUAL):
        means = [f"{statistics.geometric_mean(own):.2f}" for own in zip(*usual, strict=True)]
        rows.append([f"Geometric mean of the last {len(USUAL)}", "", "", *means, "", "", ""])
    heading = [
        "Net",
        "Batch",
        "1.15's step, ms",
        "`run`",
        "`train`",
        "1.15's MB",
        "`run`",
        "`train`",
    ]
    print_table("graphkit's step and memory, divided by TensorFlow 1.15's", heading, rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        train_on_request(*sys.argv[2:])
    else:
        main()
