"""Loops in TensorFlow 2's SavedModels, compared with the same sums in NumPy."""

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

from support.cli import graphkit

X = np.arange(12, dtype="f").reshape(3, 2, 2)
W = np.float32([[1, 2], [0, -1]])


def mapped(x, w):
    return tf.map_fn(lambda rows: rows @ w, x)


def scanned(x, w):
    return tf.scan(lambda total, rows: total + rows @ w, x, tf.zeros_like(x[0]))


def repeated(x, w):
    return tf.while_loop(lambda n, _: n < 3, lambda n, y: (n + 1, y @ w), (0, x))[1]


def nested(x, w):
    return tf.map_fn(lambda rows: repeated(rows, w), x)


def looked_up(x, w):
    return tf.map_fn(lambda rows: rows + tf.gather(w, 1), x)


def branching(x, w):
    return tf.map_fn(lambda rows: tf.cond(rows[0, 0] > 0, lambda: rows @ w, lambda: rows), x)


EXPECTED = {
    mapped: X @ W,
    scanned: np.cumsum(X @ W, 0),
    repeated: X @ W @ W @ W,
    nested: X @ W @ W @ W,
    looked_up: X + W[1],
    branching: np.concatenate([X[:1], X[1:] @ W]),
}


def run(path):
    if path.suffix == ".onnx":
        return onnxruntime.InferenceSession(path).run(None, {"x": X})[0]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
        return session.run("y:0", {"x:0": X})


#: tf2onnx cannot convert the nested loops.
CASES = [(f, end) for f in EXPECTED for end in ("pb", "onnx") if (f, end) != (nested, "onnx")]


@pytest.mark.parametrize(
    ("loop", "suffix"),
    [c if c[0] is mapped else pytest.param(*c, marks=pytest.mark.slow) for c in CASES],
)
def test_a_loop_that_reads_a_variable_is_exported(tmp_path, loop, suffix):
    model = tf.Module()
    model.w = tf.Variable(W)
    inputs = [tf.TensorSpec([None, 2, 2], name="x")]
    serve = tf.function(lambda x: {"y": loop(x, model.w)}, inputs, autograph=False)
    tf.saved_model.save(model, str(tmp_path / "model"), serve)
    graphkit("export-ckpt", tmp_path / "model", "--output", tmp_path / f"out.{suffix}")
    np.testing.assert_allclose(run(tmp_path / f"out.{suffix}"), EXPECTED[loop])
