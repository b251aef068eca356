"""Ops that mean something else in ONNX or TFLite, compared with values worked out by hand."""

import numpy as np
import onnxruntime
import pytest
import tensorflow.compat.v1 as tf
from ai_edge_litert.interpreter import Interpreter

from graphkit.export import onnx_ops
from graphkit.tf_private import v1_control_flow
from graphkit.tower.control_flow import use_v1_control_flow
from support.cli import graphkit

BIG = 2**24 + 1
BOXES = np.float32([[0, 0, 1, 1], [0, 0, 1, 2], [3, 3, 3, 4], [0, 0, 1, 1]])


def export(folder, build, given, format, status=0):
    """Save `build` of an input like `given`, of any sizes, and export it. Return what was said."""
    with tf.Graph().as_default() as graph, tf.Session() as session:
        use_v1_control_flow(graph)
        tf.identity(build(tf.placeholder(given.dtype, [None] * given.ndim, "x")), "y")
        session.run(tf.Variable(1.0).initializer)
        tf.train.Saver().save(session, str(folder / "net"))
    flags = ["--outputs", "y", "--output", folder / f"out.{format}"]
    return " ".join(graphkit("export-ckpt", folder / "net", *flags, status=status).stderr.split())


def result(folder, given, format):
    path = str(folder / f"out.{format}")
    if format == "onnx":
        return onnxruntime.InferenceSession(path).run(None, {"x": given})[0]
    return Interpreter(path).get_signature_runner()(x=given)["y"]


def halved_twice(x):
    return tf.while_loop(lambda n, _: n < 2, lambda n, x: (n + 1, x // 2), (0, x))[1]


def halved_in_old_loop(x):
    with v1_control_flow():
        return halved_twice(x)


def first_positives(x, size=None):
    """Copy as many elements as are positive, and leave the rest unwritten, as an RNN does."""
    with v1_control_flow():
        count = tf.maximum(tf.reduce_sum(tf.cast(x > 0, tf.int32)), 1)
        copy = lambda n, rows: (n + 1, rows.write(n, x[n]))  # noqa: E731
        start = (0, tf.TensorArray(tf.float32, size or tf.size(x), element_shape=[]))
        return tf.while_loop(lambda n, _: n < count, copy, start)[1].stack()


def first_positives_of_three(x):
    return first_positives(tf.reshape(tf.pad(x, [[0, 3]])[:3], [3]), size=3)


def crop(boxes):
    picture = np.float32([[0, 1], [2, 3]]).reshape(1, 2, 2, 1)
    owners = tf.zeros(tf.size(boxes), tf.int32)
    return tf.image.crop_and_resize(picture, boxes[:, None] * [0, 0, 1, 1], owners, [2, 2])[..., 0]


def widest(scores):
    boxes = tf.gather(BOXES, tf.range(tf.size(scores)) % 4)
    return tf.image.non_max_suppression(boxes, scores, 6, 0.5)


#: The format, the graph, an input, and its result.
CASES = {
    "one_hot": ("onnx", lambda x: tf.one_hot(x, 2), np.int32([-1, 1, 2]), [[0, 0], [0, 1], [0, 0]]),
    "one_hot first": (
        "onnx",
        lambda x: tf.one_hot(x, 2, axis=0),
        np.int64([-2, 0]),
        [[0, 1], [0, 0]],
    ),
    "floor division": ("onnx", lambda x: [x // 3, x % 3], np.int32([-7, 7]), [[-3, 2], [2, 1]]),
    "truncated remainder": ("onnx", lambda x: tf.truncatemod(x, 3), np.int32([-7, 7]), [-1, 1]),
    "in a loop": ("onnx", halved_in_old_loop, np.int32([-5, 5]), [-2, 1]),
    "comparison": ("onnx", lambda x: x > BIG - 1, np.int32([BIG, BIG - 1]), [True, False]),
    "top_k": ("onnx", lambda x: tf.nn.top_k(x)[0], np.int64([BIG - 1, BIG]), [BIG]),
    "guarded division": (
        "onnx",
        lambda x: tf.where_v2(tf.equal(x, 0), 7.0, 1 / x),
        np.float32([0, 2]),
        [7, 0.5],
    ),
    "padded segments": (
        "onnx",
        lambda x: tf.unsorted_segment_sum(tf.ones_like(x, tf.float32), x, 3),
        np.int32([-1, 1, 1]),
        [0, 2, 0],
    ),
    "skipped segments": (
        "onnx",
        lambda x: tf.segment_mean(tf.cast(x, tf.float32) + 1, x),
        np.int32([0, 2]),
        [1, 0, 3],
    ),
    "repeated places": (
        "onnx",
        lambda x: tf.scatter_nd(x[:, None], tf.ones_like(x, tf.float32), [3]),
        np.int32([2, 2, 0]),
        [1, 0, 2],
    ),
    "nearest pixel": (
        "onnx",
        lambda x: tf.image.resize_nearest_neighbor(x[None, None, :, None], [1, 6])[0, 0, :, 0],
        np.arange(42, dtype="f"),
        [0, 7, 14, 21, 28, 35],
    ),
    "unwritten rows": ("onnx", first_positives, np.float32([3, -1, -2]), [3, 0, 0]),
    "unwritten rows of three": ("onnx", first_positives_of_three, np.float32([3, 2]), [3, 2, 0]),
    "log of sigmoid": (
        "onnx",
        lambda x: tf.log(tf.sigmoid(x) + 1e-30),
        np.float32([-30, -20, 0]),
        [-30, -20, -np.log(2)],
    ),
    "crop": ("onnx", crop, np.float32([0.5]), [[[0, 0.5], [1, 1.5]]]),
    "diagonal": ("onnx", tf.linalg.diag, np.float32([[1, 2]]), [[[1, 0], [0, 2]]]),
    "softplus": ("tflite", tf.nn.softplus, np.float32([100, 0]), [100, np.log(2)]),
    "suppression": ("tflite", widest, np.float32([1, 1, 2, 1]), [2, 0, 1]),
}
QUICK = ("one_hot", "floor division", "comparison", "guarded division", "softplus")


@pytest.mark.parametrize(
    "case", [c if c in QUICK else pytest.param(c, marks=pytest.mark.slow) for c in CASES]
)
def test_an_export_gives_tensorflows_result_at_the_edges(tmp_path, case):
    format, build, given, expected = CASES[case]
    export(tmp_path, build, given, format)
    found = result(tmp_path, given, format)
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, 1e-6 if found.dtype.kind == "f" else 0)


@pytest.mark.parametrize(
    ("case", "op"),
    [("one_hot", "OneHot"), ("floor division", "FloorDiv"), ("diagonal", "MatrixDiagV3")],
)
def test_an_op_that_is_right_only_on_the_sample_is_found_and_named(tmp_path, monkeypatch, case, op):
    monkeypatch.delitem(onnx_ops.EQUIVALENTS, op)
    format, build, given, _ = CASES[case]
    assert f"The op {op} (at " in export(tmp_path, build, given, format, status=2)
    assert not (tmp_path / "out.onnx").exists()


def test_a_comparison_of_strings_is_refused_by_name(tmp_path):
    said = export(tmp_path, lambda x: tf.equal(x, "a"), np.array(["a"], object), "onnx", status=2)
    assert "Equal of strings" in said


def test_inputs_that_tensorflow_rejects_or_that_are_too_small_refuse_nothing(tmp_path):
    def build(x):
        rows = tf.gather(np.float32([[1], [2], [3]]), x)[..., None]
        return tf.nn.conv2d(rows, np.ones((3, 1, 1, 1), "f"), [1, 2, 1, 1], "VALID")[..., 0, 0]

    given = np.int32([[0, 1, 2]])
    export(tmp_path, build, given, "onnx")
    assert result(tmp_path, given, "onnx").tolist() == [[6]]


@pytest.mark.slow
def test_a_tie_that_rounding_breaks_refuses_nothing(tmp_path):
    given = np.float32([[1, 2, 3]])
    export(tmp_path, lambda x: tf.round(tf.reduce_mean(x[:, :3] / 3, 1) * 9), given, "tflite")
    assert result(tmp_path, given, "tflite").tolist() == [6]
