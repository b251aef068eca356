"""What it costs that a model is imported: its step over a bare loop's, and the time to import."""

import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np

import graphkit
from benchmarks.common import print_table, seconds_of
from graphkit.runtime import load_tensorflow, own_process
from graphkit.trusted import trust

_BATCH, _SIDE, _ROUNDS, _RATE = 8, 224, 30, 1e-4
_DEPTHS = (30, 120, 480)
_MODELS = """
import tensorflow as tf
from tensorflow.contrib import slim
from tensorflow.contrib.slim.nets import resnet_v1

def resnet(image, label, is_training):
    with slim.arg_scope(resnet_v1.resnet_arg_scope()):
        logits, _ = resnet_v1.resnet_v1_50(image, 1000, is_training)
    return {"loss": tf.losses.sparse_softmax_cross_entropy(label, tf.reshape(logits, [-1, 1000]))}

def chain(image, is_training):
    norm = {"is_training": is_training, "updates_collections": None}
    for index in range(DEPTH):
        image = slim.conv2d(
            image, 4, 1, normalizer_fn=slim.batch_norm, normalizer_params=norm, scope=f"l{index}"
        )
    return {"loss": tf.reduce_mean(image)}
"""


def bare_step(file: Path, images: np.ndarray, labels: np.ndarray) -> Callable[[], object]:
    """The same file, trained as its author's script would."""
    import tensorflow.compat.v1 as tf

    from graphkit.tf1_shim.behaviour import tensorflow_1
    from graphkit.tf1_shim.importer import Importer

    with tensorflow_1(), tf.Graph().as_default():
        image = tf.placeholder(tf.float32, [_BATCH, _SIDE, _SIDE, 3])
        label = tf.placeholder(tf.int32, [_BATCH])
        trust(f"{file}:resnet", remember=False)
        Importer(file, "resnet", file.parent).load().resnet(image, label, True)
        loss = tf.losses.get_total_loss()
        with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
            train = tf.train.MomentumOptimizer(_RATE, 0.9).minimize(loss)
        session = tf.Session()
        session.run(tf.global_variables_initializer())
    return lambda: session.run([train, loss], {image: images[:_BATCH], label: labels[:_BATCH]})


def step_row(folder: Path, images: np.ndarray, labels: np.ndarray) -> list[str]:
    (file := folder / "models.py").write_text(_MODELS)
    values = {
        "data.paths": [folder / "data.npz"],
        "train.batch_size": _BATCH,
        "optimizer.name": "momentum",
        "optimizer.learning_rate": _RATE,
    }
    bare, times = bare_step(file, images, labels), []
    with closing(
        graphkit.train(f"{file}:resnet", graphkit.Settings(values=values), folder / "run")
    ) as run:
        steps = (event for event in run if isinstance(event, graphkit.Stepped))
        for _ in range(_ROUNDS + 2):
            times.append([seconds_of(bare), seconds_of(lambda: next(steps))])
    theirs, ours = zip(*times[2:], strict=True)
    ratios = [mine / other for other, mine in times[2:]]
    low, middle, high = statistics.quantiles(ratios)
    medians = (f"{statistics.median(seconds):.2f}" for seconds in (theirs, ours))
    return [*medians, f"{middle:.3f}", f"{low:.3f} to {high:.3f}"]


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
        print_table(
            f"slim's ResNet-50, {_BATCH} pictures of {_SIDE}x{_SIDE}, steps in turn",
            ["Bare loop, s", "graphkit, s", "Median ratio", "Its quartiles"],
            [step_row(folder, images, labels)],
        )


if __name__ == "__main__":
    main()
