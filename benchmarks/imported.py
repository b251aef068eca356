"""How long a user's model takes to import, as it grows."""

import tempfile
import time
from pathlib import Path

import numpy as np

import graphkit
from benchmarks.common import print_table
from graphkit.runtime import load_tensorflow, own_process

_SIDE = 224
_DEPTHS = (30, 120, 480)
_MODELS = """
import tensorflow as tf
from tensorflow.contrib import slim

def chain(image, is_training):
    norm = {"is_training": is_training, "updates_collections": None}
    for index in range(DEPTH):
        image = slim.conv2d(
            image, 4, 1, normalizer_fn=slim.batch_norm, normalizer_params=norm, scope=f"l{index}"
        )
    return {"loss": tf.reduce_mean(image)}
"""


def import_rows(folder: Path) -> list[list[str]]:
    """From the file to the whole training graph: two traces, the rewriting and one tower."""
    from graphkit.graph.build import build_graph
    from graphkit.stage.settings import fit_to_data

    measured = []
    for depth in (2, *_DEPTHS):  # the first pays for TensorFlow's lazy imports
        (file := folder / f"chain{depth}.py").write_text(f"{_MODELS}\nDEPTH = {depth}")
        config = graphkit.Settings(values={"data.paths": [folder / "data.npz"]}).resolve(
            f"{file}:chain"
        )
        start = time.perf_counter()
        ops = len(build_graph(fit_to_data(config)).graph.get_operations())
        measured.append((depth, ops, time.perf_counter() - start))
    first = measured[1][2] / measured[1][1]
    return [[str(d), f"{n:,}", f"{s:.1f}", f"{s / n / first:.2f}"] for d, n, s in measured[1:]]


def main() -> None:
    own_process()
    load_tensorflow()
    rng = np.random.default_rng(0)
    images, labels = rng.random((80, _SIDE, _SIDE, 3), np.float32), rng.integers(0, 1000, 80)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.savez(folder / "data.npz", image=images, label=labels)
        print_table(
            "Importing a chain of convolutions with batch norm",
            ["Layers", "Ops", "Seconds", "Time per op, over the first row's"],
            import_rows(folder),
        )


if __name__ == "__main__":
    main()
