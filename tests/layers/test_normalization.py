"""A folded batch norm against a convolution and a batch norm in NumPy."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.layers import batch_norm, fold_batch_norm
from graphkit.tower.context import Context
from graphkit.tower.variables import assign, by_name


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("folded", [True, False])
def test_folded_or_not_it_is_the_textbook_layer(session, seed, training, folded):
    rng = np.random.default_rng(seed)
    x = rng.normal(2, 3, (3, 2, 4, 5)).astype(np.float32)
    kernel, biases = np.float32(rng.normal(size=(5, 6))), np.float32(rng.normal(size=6))
    names = ("gamma", "beta", "moving_mean", "moving_variance")
    weights = {f"norm/{name}": rng.uniform(0.5, 2, 6) for name in names}
    context, product = Context(training=training), x @ kernel + biases
    if folded:
        given = tf.constant(x), tf.constant(kernel[None, None])
        one, shift = fold_batch_norm(context, *given, "norm", biases=tf.constant(biases), decay=0.9)
        y = tf.nn.conv2d(x, one, 1, "VALID") + shift
    else:
        y = batch_norm(context, tf.constant(product), "norm", decay=0.9)
    assign(session, by_name(tf.global_variables()), weights)
    y, moved = session.run([y, {name: value for name, (_, value) in context.updates.items()}])

    gamma, beta, *moving = weights.values()
    batch = product.mean((0, 1, 2)), product.var((0, 1, 2))
    mean, variance = batch if training else moving
    expected = (product - mean) / np.sqrt(variance + 1e-3) * gamma + beta
    np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-4)
    followed = 0.9 * np.array(moving) + 0.1 * np.array(batch) if training else []
    np.testing.assert_allclose(list(moved.values()), followed, rtol=1e-4)
