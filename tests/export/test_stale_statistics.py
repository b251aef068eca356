"""Batch norm whose moving statistics are still 0 and 1."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.tf_private import v1_control_flow
from graphkit.tower.control_flow import use_v1_control_flow
from support.cli import graphkit, sets
from support.imported import arrays, predicted

X = np.random.default_rng(0).normal(3, 2, (3, 4, 4, 2)).astype("f")
OUTPUTS = sets(model__outputs="[y]")


def batch_norm(x, training, is_fused):
    """Return the layer's result. `training` is a boolean or a placeholder."""
    beta = tf.Variable(tf.zeros([2]), name="bn/beta")
    moving = [
        tf.Variable(tf.fill([2], start), False, name=f"bn/moving_{name}")
        for name, start in (("mean", 0.0), ("variance", 1.0))
    ]

    def normalised(mean, variance):
        if is_fused:
            return tf.nn.fused_batch_norm(x, [1.0, 1.0], beta, mean, variance, is_training=False)[0]
        return tf.nn.batch_normalization(x, mean, variance, beta, None, 1e-3)

    if training is False:
        return normalised(*moving)
    batch = tf.nn.moments(x, [0, 1, 2])
    for variable, value in zip(moving, batch, strict=True):
        variable.assign_sub(0.1 * (variable - value))  # nothing runs this
    in_training = lambda: tf.nn.batch_normalization(x, *batch, beta, None, 1e-3)  # noqa: E731
    return tf.cond(training, in_training, lambda: normalised(*moving))


def save(folder, is_fused, has_switch=False, has_optimiser=False, beta=0.5):
    with tf.Graph().as_default() as graph, tf.Session() as session, v1_control_flow():
        use_v1_control_flow(graph)
        training = has_switch and tf.placeholder(tf.bool, [], "is_training")
        x = tf.placeholder(tf.float32, [None, 4, 4, 2], "x")
        y = tf.identity(batch_norm(x, training, is_fused), "y")
        if has_optimiser:
            tf.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_mean(y * y))
        session.run(tf.global_variables_initializer())
        tf.trainable_variables()[0].load([beta, beta], session)
        tf.train.Saver().save(session, str(folder / "net"))
    return folder / "net", arrays(folder / "x.npz", x=X)


@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize("has_switch", [False, True])
def test_trained_weights_with_initial_statistics_are_refused(tmp_path, is_fused, has_switch):
    net, data = save(tmp_path, is_fused, has_switch, has_optimiser=has_switch)
    export = ["export-ckpt", net, "--outputs", "y", "--output", tmp_path / "out.pb"]
    for command in (export, ["predict", net, data, "--output", tmp_path / "out", *OUTPUTS]):
        said = " ".join(graphkit(*command, status=2).stderr.split())
        assert "bn/moving_variance" in said and "UPDATE_OPS" in said


DIVISORS = {
    "power": lambda variance: (variance + 3) ** 0.5,
    "negative power": lambda variance: 1 / tf.pow(variance + 3, -0.5),
    "maximum": lambda variance: tf.sqrt(tf.maximum(variance, 4.0)),
    "epsilon after the root": lambda variance: tf.sqrt(variance) + 1,
    "square": lambda variance: (variance + 1) ** 2 / 2,
}


@pytest.mark.parametrize("divisor", DIVISORS)
def test_a_variance_is_known_however_its_root_is_written(tmp_path, divisor):
    with tf.Graph().as_default(), tf.Session() as session:
        beta, variance = tf.Variable(tf.zeros([2])), tf.Variable(tf.ones([2]), False, name="spread")
        x = tf.placeholder(tf.float32, [None, 4, 4, 2], "x")
        tf.add(x / DIVISORS[divisor](variance), beta, "y")
        session.run(tf.global_variables_initializer())
        beta.load([1, 1], session)
        net = tf.train.Saver().save(session, str(tmp_path / "net"))
    if divisor == "square":
        found = predicted(net, arrays(tmp_path / "x.npz", x=X), tmp_path, *OUTPUTS)["y"]
        np.testing.assert_allclose(found, X / 2 + 1, rtol=1e-5)
    else:
        export = ["export-ckpt", net, "--outputs", "y", "--output", tmp_path / "out.pb"]
        said = " ".join(graphkit(*export, status=2).stderr.split())
        assert "spread of" in said and "never updated" in said


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({"has_optimiser": True}, []),
        ({"has_switch": True, "beta": 0}, []),
        ({}, sets(model__as_built="true")),
    ],
    ids=["frozen in training too", "untrained", "as built"],
)
def test_initial_statistics_that_are_meant_are_used(tmp_path, options, flags):
    net, data = save(tmp_path, True, **options)
    found = predicted(net, data, tmp_path, *OUTPUTS, *flags)["y"]
    np.testing.assert_allclose(found, X / np.sqrt(1.001) + options.get("beta", 0.5), rtol=1e-5)


FUNCTION = """
import tensorflow as tf

def model(x, label, is_training):
    y = tf.layers.batch_normalization(x, training=MODE, name="bn")
    return {"y": y, "loss": tf.losses.mean_squared_error(label, y)}
"""


@pytest.mark.parametrize("mode", ["is_training", "False"])
def test_a_function_shows_whether_training_used_the_initial_statistics(tmp_path, mode):
    (tmp_path / "model.py").write_text(FUNCTION.replace("MODE", mode))
    values = {"gamma": 2, "beta": 0, "moving_mean": 0, "moving_variance": 1}
    net = arrays(tmp_path / "net.npz", **{f"bn/{n}": np.full(2, v, "f") for n, v in values.items()})
    data, stage = arrays(tmp_path / "x.npz", x=X), ["--stage", f"{tmp_path}/model.py:model"]
    if mode == "is_training":
        said = graphkit("predict", net, data, "--output", tmp_path / "out", *stage, status=2).stderr
        assert "bn/moving_variance" in said
        stage += sets(model__as_built="true")
    found = predicted(net, data, tmp_path, *stage)["y"]
    np.testing.assert_allclose(found, 2 * X / np.sqrt(1.001), rtol=1e-5)
