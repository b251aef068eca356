"""What a tower gets: random numbers, starting weights and recomputation."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

import graphkit
from graphkit import layers
from graphkit.tower.variables import model_scope


def test_an_examples_random_numbers_depend_on_its_position_alone(session):
    def draw(size, position, name="noise", seed=0):
        return graphkit.Context(batch_size=size, position=position, seed=seed).uniform(
            [3, 167], name
        )

    whole, tail, *others = session.run(
        [draw(6, 10), draw(2, 14), draw(6, 10, "x"), draw(6, 10, seed=1)]
    )
    np.testing.assert_array_equal(whole[4:], tail)
    assert len(np.unique(whole)) > 0.99 * whole.size and abs(whole.mean() - 0.5) < 0.02
    assert all(abs(np.corrcoef(whole.ravel(), other.ravel())[0, 1]) < 0.07 for other in others)


def test_starting_weights_depend_on_name_and_seed_alone():
    def start(seed, ops_before):
        with tf.Graph().as_default(), tf.Session() as session, model_scope(seed):
            for _ in range(ops_before):
                tf.constant(0)
            made = [tf.get_variable(name, [30, 20]) for name in "ab"]
            session.run(tf.global_variables_initializer())
            return np.array(session.run(made))

    first = start(0, 0)
    np.testing.assert_array_equal(first, start(0, 5))
    assert (first != start(1, 0)).all() and (first[0] != first[1]).all()
    assert abs(first).max() == pytest.approx(np.sqrt(6 / 50), rel=0.02)


def test_recomputation_changes_no_gradient_and_asks_for_each_update_once(session):
    x = tf.constant(np.random.default_rng(0).normal(size=(2, 4, 4, 3)), tf.float32)
    results = []
    for save_memory in (False, True):
        context = graphkit.Context(training=True, batch_size=2, save_memory=save_memory)

        def block(x, context=context):
            x = layers.dropout(context, layers.batch_norm(context, x, "norm"), 0.5, "drop")
            return layers.conv(context, x, 2, 3, "conv")

        with model_scope(0):
            loss = tf.reduce_sum(tf.sin(context.recompute(block, x)))
        updates = [value for _, value in context.updates.values()]
        assert not any("gradients" in value.name for value in updates)
        results.append([*tf.gradients(loss, [x, *tf.trainable_variables()]), *updates])
    session.run(tf.global_variables_initializer())
    for plain, recomputed in zip(*session.run(results), strict=True):
        np.testing.assert_allclose(recomputed, plain, atol=1e-5)
