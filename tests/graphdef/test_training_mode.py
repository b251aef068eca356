"""Stored graphs and live ops get the same answer to whether they take batch statistics."""

import pytest
import tensorflow.compat.v1 as tf
import tf_keras

from graphkit.graph import training_mode as live
from graphkit.graphdef import training_mode as stored
from graphkit.graphdef.nodes import GraphView


def normalised(x, axes):
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, axes, keepdims=True), None, None, 0.1)


def fused(x, is_training):
    ones = tf.Variable(tf.ones([2]))
    return tf.nn.fused_batch_norm(x, ones, ones, ones, ones, is_training=is_training)[0]


def by_products(x):
    mean = tf.reduce_mean(x, 0)
    return (x - mean) / tf.sqrt(tf.reduce_mean(x * x, 0) - mean * mean)


#: A layer, and how many times it takes statistics of the batch.
LAYERS = {
    "fused batch norm": (lambda x: fused(x, True), 1),
    "fused batch norm in inference": (lambda x: fused(x, False), 0),
    "moments over the batch": (lambda x: normalised(x, [0, 1, 2]), 1),
    "two layers": (lambda x: normalised(fused(x, True), [0]), 2),
    "a variance from products": (by_products, 1),
    "instance norm": (lambda x: normalised(x, [1, 2]), 0),
    "Keras's layer norm": (lambda x: tf_keras.layers.LayerNormalization(name="ln")(x), 0),
    "a mean alone": (lambda x: x - tf.reduce_mean(x, 0), 0),
    "a squared error beside a mean": (
        lambda x: tf.reduce_mean((x - 1) ** 2) + tf.reduce_mean(x),
        0,
    ),
}


@pytest.mark.parametrize("batch", [None, 5])
@pytest.mark.parametrize("name", LAYERS)
def test_batch_statistics_are_counted_alike(name, batch):
    layer, expected = LAYERS[name]
    with tf.Graph().as_default() as graph:
        layer(tf.placeholder(tf.float32, [batch, 4, 3, 2]))
    nodes = GraphView(graph.as_graph_def(add_shapes=True)).nodes
    assert len(stored.batch_statistics(nodes)) == expected
    assert len(live.batch_statistics(graph.get_operations())) == expected
