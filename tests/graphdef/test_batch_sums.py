"""A share's loss, with its terms scaled, is the loss of a batch that repeats that share."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.graphdef.batch_sums import UnclearGrowthError, at_size, loss_terms
from graphkit.graphdef.model_graph import ModelGraph
from graphkit.graphdef.nodes import Port
from graphkit.graphdef.program import rewrite
from graphkit.tf1_shim.behaviour import tensorflow_1

SIZE, SHARES = 2, 3
X = np.random.default_rng(0).uniform(0.5, 2, (SIZE, 4, 5)).astype(np.float32)


def count(x, axis=0):
    return tf.to_float(tf.shape(x)[axis])


def over_examples(x):
    def add(index, total):
        return index + 1, total + tf.reduce_mean(x[index])

    return tf.while_loop(lambda index, _: index < tf.shape(x)[0], add, [0, 0.0])[1]


def over_time(x):
    def add(index, total):
        return index + 1, total + tf.reduce_sum(x[:, index])

    return tf.while_loop(lambda index, _: index < tf.shape(x)[1], add, [0, 0.0])[1]


#: Each takes [batch, time, 5], where only the last size is known, and gives a scalar.
TERMS = [
    tf.reduce_sum,
    tf.reduce_mean,
    tf.nn.l2_loss,
    tf.norm,
    lambda x: tf.norm(x) ** 2,
    lambda x: tf.reduce_sum(x / count(x)),
    lambda x: tf.reduce_sum(x) / count(x, 1),
    lambda x: tf.reduce_sum(x) / tf.to_float(tf.size(x)),
    lambda x: tf.reduce_sum(x * (x / tf.reduce_sum(x))),
    lambda x: tf.reduce_sum(tf.reduce_mean(x, 0)),
    lambda x: tf.reduce_mean(tf.reduce_sum(x, 0)),
    lambda x: tf.reduce_mean(tf.reduce_sum(x, [1, 2])),
    lambda x: tf.reduce_sum(tf.reduce_mean(tf.transpose(x, [1, 0, 2]), 1)),
    lambda x: tf.reduce_sum(tf.reduce_mean(tf.transpose(x, [1, 0, 2]), 0)),
    lambda x: tf.reduce_mean(tf.reduce_sum(tf.reshape(x, [-1, 5]), 1)),
    lambda x: tf.reduce_mean(x + 0.5 * tf.reduce_sum(x)),
    lambda x: tf.reduce_sum(tf.boolean_mask(x, x > 1)),
    lambda x: tf.reduce_sum(x) / count(tf.where(x > 1)),
    lambda x: tf.reduce_sum(x) / tf.maximum(tf.reduce_sum(tf.to_float(x > 1)), 1),
    lambda x: tf.losses.mean_squared_error(0 * x, x),
    lambda x: tf.losses.mean_squared_error(0 * x, x, reduction="weighted_sum"),
    lambda x: tf.losses.absolute_difference(0 * x, x, tf.to_float(x > 1)),
    lambda x: tf.reduce_mean(tf.matmul(x[:, 0], x[:, 1], transpose_a=True)),
    lambda x: tf.reduce_sum(tf.map_fn(tf.reduce_max, x)),
    lambda x: tf.reduce_mean(tf.square(tf.norm(tf.gradients(x * x, x)[0], axis=2) - 1)),
    lambda x: 1e4 * tf.reduce_mean(tf.gradients(tf.reduce_mean(tf.tanh(x)), x)[0] ** 2),
    lambda x: tf.reduce_sum(x * tf.fill(tf.shape(x), 1 / count(x))),
    lambda x: over_examples(x) / count(x),
    over_examples,
    over_time,
]


def scaled_and_whole(build):
    """The loss of X with its terms scaled, and the loss of X repeated."""
    with tensorflow_1(), tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder(tf.float32, [None, None, 5], "x")
        w = tf.get_variable("w", initializer=[1.5])
        loss = build(x * w, tf.nn.l2_loss(w))
        graph = ModelGraph(tf.train.export_meta_graph(), "graph")
        program = rewrite(graph, {"loss": Port.parse(loss.name)}, {"x": Port("x")}, updates=[])
        specs = {"x": tf.TensorSpec([None, 5])}
        sizes = [at_size(program, specs, size) for size in (SIZE, SIZE * SHARES)]
        factors = loss_terms(*sizes, SHARES, program.results["loss"], [])
        terms = [loss.graph.get_tensor_by_name(f"{p.node}:{p.output}") for p in factors]
        session.run(w.initializer)
        given = zip(terms, session.run(terms, {x: X}), factors.values(), strict=True)
        scaled = session.run(loss, {x: X} | {term: value * f for term, value, f in given})
        return scaled, session.run(loss, {x: np.tile(X, (SHARES, 1, 1))})


@pytest.mark.parametrize("index", range(len(TERMS)))
def test_each_kind_of_term(index):
    scaled, whole = scaled_and_whole(lambda x, _: TERMS[index](x))
    assert scaled == pytest.approx(whole, rel=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_random_mixtures_with_a_penalty(seed):
    rng = np.random.default_rng(seed)

    def build(x, penalty):
        first, second, third = (TERMS[i](x) for i in rng.integers(len(TERMS), size=3))
        inner = tf.add_n([first, 0.5 * second, penalty])
        return third - (inner / count(x) if seed % 2 else 2 * inner)

    scaled, whole = scaled_and_whole(build)
    assert scaled == pytest.approx(whole, rel=1e-4)


def test_an_axis_that_may_or_may_not_be_the_batch_is_not_guessed():
    def build(x, _):
        hidden = tf.reshape(x, [-1, tf.shape(x)[1]])
        return tf.reduce_mean(tf.reduce_sum(hidden, 0))

    with pytest.raises(UnclearGrowthError):
        scaled_and_whole(build)
