"""What a GAN's turns cost: graphkit's round over a bare loop's, on the same code."""

import statistics
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np

import graphkit
from benchmarks.common import print_table, seconds_of
from graphkit.runtime import load_tensorflow, own_process
from graphkit.trusted import trust

_FILE = Path(__file__).parents[1] / "examples/gan/gan.py"
_BATCH, _ROUNDS = 64, 100


def bare_round(pictures: np.ndarray, repeats: int) -> Callable[[], None]:
    """Return a function that takes one round as the author's script would, with `feed_dict`.

    `pictures` is [N, H, W, 1], and the critic takes `repeats` turns.
    """
    import tensorflow.compat.v1 as tf

    from graphkit.tf1_shim.behaviour import tensorflow_1
    from graphkit.tf1_shim.importer import Importer

    with tensorflow_1(), tf.Graph().as_default():
        image = tf.placeholder(tf.float32, [_BATCH, *pictures.shape[1:]])
        trust(f"{_FILE}:model", remember=False)
        distance = Importer(_FILE, "model", _FILE.parent).load().model(image)["distance"]
        critic, generator = tf.get_collection(tf.GraphKeys.TRAIN_OP)
        session = tf.Session()
        session.run(tf.global_variables_initializer())
    rng = np.random.default_rng(0)

    def one_round() -> None:
        for fetches in [*([critic, distance] for _ in range(repeats)), [generator, distance]]:
            session.run(fetches, {image: pictures[rng.integers(len(pictures), size=_BATCH)]})

    return one_round


def round_row(folder: Path, pictures: np.ndarray, repeats: int) -> list[str]:
    """Time the two kinds of round in turn, and return a row of the table."""
    values = {
        "data.paths": [folder / "data.npz"],
        "train.batch_size": _BATCH,
        "optimizer.turns": [f"critic*{repeats}", "generator"],
    }
    bare, settings = bare_round(pictures, repeats), graphkit.Settings(values=values)
    with closing(graphkit.train(f"{_FILE}:model", settings, folder / f"run{repeats}")) as run:
        steps = (event for event in run if isinstance(event, graphkit.Stepped))
        times = [(seconds_of(bare), seconds_of(lambda: next(steps))) for _ in range(_ROUNDS + 2)]
    times = times[2:]  # the first rounds optimise the graphs
    low, middle, high = statistics.quantiles(ours / theirs for theirs, ours in times)
    medians = (f"{1000 * statistics.median(seconds):.1f}" for seconds in zip(*times, strict=True))
    return [str(repeats), *medians, f"{middle:.2f}", f"{low:.2f} to {high:.2f}"]


def main() -> None:
    own_process()
    load_tensorflow()
    pictures = np.random.default_rng(0).random((2000, 16, 16, 1), np.float32)
    with tempfile.TemporaryDirectory() as name:
        np.savez(Path(name) / "data.npz", image=pictures)
        print_table(
            f"The example GAN, {_BATCH} pictures of 16x16, rounds in turn",
            ["Critic's turns", "Bare loop, ms", "graphkit, ms", "Median ratio", "Its quartiles"],
            [round_row(Path(name), pictures, repeats) for repeats in (1, 5)],
        )


if __name__ == "__main__":
    main()
