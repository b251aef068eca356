"""Repeating ops and variables gives the graph that TensorFlow's own functions would build."""

from contextlib import nullcontext

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit import Settings
from graphkit.graph.build import build_graph
from graphkit.stage.settings import make_stage
from graphkit.tf_private.building import quick_graph
from graphkit.tf_private.variables import quick_variables
from support import imported
from support.stages import OVERRIDES


def contents(graph):
    """The nodes, and all that Python keeps beside them. Callbacks are numbered by the process."""
    nodes = graph.as_graph_def(add_shapes=True).node
    for node in nodes:
        node.input.sort(key=lambda name: name if name[0] == "^" else "")  # these come from sets
        for name in ("token", "_gradient_op_type"):
            node.attr.pop(name, None)
        if "f" in node.attr or node.op.endswith("Dataset"):
            node.attr.clear()  # and so are functions
    stored = {key: graph.get_collection(key) for key in graph.collections}
    variables = {
        key: [(item.to_proto(), item.device) for item in items if isinstance(item, tf.Variable)]
        for key, items in stored.items()
    }
    return list(nodes), variables


def assert_same_step(config, monkeypatch):
    quick = contents(build_graph(make_stage(config)).graph)
    monkeypatch.setattr("graphkit.graph.build.quick_graph", lambda: tf.Graph().as_default())
    monkeypatch.setattr("graphkit.graph.build.quick_variables", nullcontext)
    plain = contents(build_graph(make_stage(config)).graph)
    for ours, theirs in zip(quick[0], plain[0], strict=True):
        assert ours == theirs
    assert quick[1] == plain[1]


@pytest.mark.parametrize(
    "stage", [s if s == "rpn" else pytest.param(s, marks=pytest.mark.slow) for s in OVERRIDES]
)
def test_a_stages_step_is_the_same_node_for_node(stage, monkeypatch):
    values = {"devices.towers": 2, "train.batch_size": 4}
    assert_same_step(
        Settings(overrides=OVERRIDES[stage], values=values).resolve(stage), monkeypatch
    )


def test_so_is_that_of_a_users_model_with_loops_branches_and_reference_variables(
    tmp_path, monkeypatch
):
    body = """
        for _ in range(2):
            x = tf.layers.batch_normalization(tf.layers.dense(x, 3), training=tf.size(x) > 0)
        cell = tf.nn.rnn_cell.MultiRNNCell([tf.nn.rnn_cell.GRUCell(3) for _ in range(2)])
        x, _ = tf.nn.dynamic_rnn(cell, tf.stack([x, x], 1), dtype=tf.float32)
        return {"loss": tf.reduce_mean((x * tf.Variable(2.0) + tf.Variable(2.0)) ** 2)}
    """
    settings = Settings(overrides=["data.fields.x={shape: [3], dtype: float32}"])
    assert_same_step(settings.resolve(imported.function(tmp_path, body, "x")), monkeypatch)


def test_arguments_that_only_compare_equal_give_their_own_constants():
    values = [1, 1.0, True, 0.0, -0.0, "a", b"a", [1], [1.0], (1, 2), [[1, 2]], np.float64(1)]
    values += [np.int8([1]), np.uint8([1]), np.zeros([1, 2]), np.zeros([2, 1])]

    def built(opened):
        with opened as graph:
            for value in values * 2:
                tf.identity(tf.constant(value))
                tf.expand_dims(value, 0)
        return contents(graph)

    assert built(quick_graph()) == built(tf.Graph().as_default())


def test_a_repeated_call_is_refused_as_a_first_one_is():
    with quick_graph(), quick_variables():
        square, other = tf.ones([2, 2]), tf.ones([3, 3])
        for _ in range(2):
            tf.matmul(square, square)
        with pytest.raises(ValueError, match="Dimensions must be equal"):
            tf.matmul(square, other)
        with pytest.raises(TypeError, match="does not match"):
            tf.matmul(square, tf.ones([2, 2], tf.float64))
        with pytest.raises(ValueError, match="shape"):
            tf.get_variable("w", [2], initializer=lambda *_, **__: tf.ones([3]))
