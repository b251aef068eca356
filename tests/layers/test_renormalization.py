import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.layers.renormalization import RenormLimits, batch_renorm
from graphkit.tower.context import Context
from graphkit.tower.variables import assign

RNG = np.random.default_rng(0)
X, DY = np.float32(RNG.normal([3, 0], [4, 0.1], (2, 3, 4, 2, 2))), RNG.normal(size=(2, 3, 4, 2, 2))
WEIGHTS = {
    "gamma": [1.5, -0.5],
    "beta": [0.2, 0.3],
    "moving_mean": [0.5, -0.5],
    "moving_variance": [2.0, 3.0],
    "moving_stddev": [1.4, 1.7],
    "renorm_mean": [0.1, 0.2],
    "renorm_stddev": [1.1, 0.9],
}
W = {name: np.array(values) for name, values in WEIGHTS.items()}
AXES = (0, 1, 2, 3)


def run(training, limits=None):
    with tf.Graph().as_default(), tf.Session() as session:
        x, context = tf.constant(X), Context(training=training)
        y = batch_renorm(context, x, "norm", limits=limits, decay=0.9, renorm_decay=0.8)
        assign(
            session, {v.op.name.removeprefix("norm/"): v for v in tf.global_variables()}, WEIGHTS
        )
        updates = {name.removeprefix("norm/"): u for name, (_, u) in context.updates.items()}
        return session.run([y, tf.gradients(y, x, np.float32(DY))[0], updates])


@pytest.mark.parametrize("limits", [RenormLimits(1.0, 0.0), RenormLimits(2.0, 0.5), None])
def test_training_corrects_the_batch_within_limits_and_without_gradient(limits):
    y, dx, updates = run(True, limits)
    mean, stddev = X.mean(AXES), np.sqrt(X.var(AXES) + 1e-3)
    most_r, most_d = (limits.scale, limits.shift) if limits else (np.inf, np.inf)
    r = np.clip(stddev / W["renorm_stddev"], 1 / most_r, most_r)
    d = np.clip((mean - W["renorm_mean"]) / W["renorm_stddev"], -most_d, most_d)
    standard = (X - mean) / stddev
    np.testing.assert_allclose(y, W["gamma"] * (r * standard + d) + W["beta"], atol=1e-5)
    projected = DY - DY.mean(AXES) - standard * (DY * standard).mean(AXES)
    np.testing.assert_allclose(dx, W["gamma"] * r / stddev * projected, atol=1e-4)
    moving_stddev = 0.9 * W["moving_stddev"] + 0.1 * stddev
    expected = {
        "moving_mean": 0.9 * W["moving_mean"] + 0.1 * mean,
        "moving_stddev": moving_stddev,
        "moving_variance": moving_stddev**2 - 1e-3,
        "renorm_mean": 0.8 * W["renorm_mean"] + 0.2 * mean,
        "renorm_stddev": 0.8 * W["renorm_stddev"] + 0.2 * stddev,
    }
    assert updates == {name: pytest.approx(value, rel=1e-5) for name, value in expected.items()}


def test_inference_uses_the_moving_statistics_and_changes_none():
    y, _, updates = run(False)
    standard = (X - W["moving_mean"]) / np.sqrt(W["moving_variance"] + 1e-3)
    np.testing.assert_allclose(y, W["gamma"] * standard + W["beta"], atol=1e-5)
    assert updates == {}
