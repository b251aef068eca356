import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit import layers
from graphkit.stages.rpn.losses import proposal_losses, shifted_overlap
from graphkit.stages.rpn.network import norm_decay, point_net, pooled_layer
from graphkit.stages.rpn.stage import Rpn
from graphkit.tower.context import Context
from graphkit.tower.variables import assign, model_scope
from support.rpn import TINY, rpn_config

REACHES = (1.5, 1.5, 0.5)


@pytest.fixture
def session():
    with tf.Graph().as_default(), model_scope(0), tf.Session() as session:
        yield session


def rows(objectness, offsets):
    count = len(objectness)
    batch = {"objectness": objectness, "offsets": offsets, "yaw": [0] * count}
    batch["size"] = [[4, 2, 1]] * count
    return {name: tf.constant(value, tf.float32) for name, value in batch.items()}


@pytest.mark.parametrize("training", [True, False])
def test_the_pooled_layer_equals_its_four_steps_in_turn(session, training):
    rng = np.random.default_rng(0)
    points = rng.normal(3, 2, (5, 1, 7, 4))
    points[:, :, 5:] = points[:, :, :2]  # repeats tie for the maximum
    x = tf.constant(points, tf.float32)
    ours, plain = Context(training=training), Context(training=training)
    pooled = pooled_layer(ours, x, 6, "layer", 0.8)
    mapped = layers.conv(plain, x, 6, 1, "layer")
    normalised = layers.batch_norm(plain, mapped, "layer/bn", decay=0.8)
    stepwise = tf.reduce_max(tf.nn.relu(normalised), axis=[1, 2])
    variables = {v.op.name: v for v in tf.global_variables()}
    weights = {name: rng.normal(size=v.shape) for name, v in variables.items()}
    weights["layer/bn/gamma"] = np.array([1, -1, 0.5, -2, 2, -0.3])  # negative gains reverse order
    weights["layer/bn/moving_variance"] **= 2
    assign(session, variables, weights)

    def results(y, context):
        dx, *gradients = tf.gradients(tf.sin(y), [x, *tf.trainable_variables()])
        statistics = [value for _, value in context.updates.values()]
        return session.run([y, dx[:, :, 2:5], tf.reduce_sum(dx, 2), *gradients, *statistics])

    for got, wanted in zip(results(pooled, ours), results(stepwise, plain), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=2e-5)


def test_inference_ignores_order_repeats_and_other_regions(session):
    points = tf.placeholder(tf.float32, [None, None, 3])
    context = Context()
    raw = point_net(context, points, rpn_config(*TINY).model)
    session.run(tf.global_variables_initializer())
    regions = np.random.default_rng(0).normal(size=(3, 9, 3))
    together = session.run(raw, {points: regions})
    alone = session.run(raw, {points: regions[1:2, [8, 7, 6, 5, 4, 3, 2, 1, 0, 3, 3]]})
    np.testing.assert_allclose(alone[0], together[1], atol=1e-6)
    assert np.abs(together[0] - together[1]).max() > 1e-3
    assert not context.updates


def test_recomputation_keeps_the_gradients_and_dropout_changes_them(session):
    points = tf.constant(np.random.default_rng(0).normal(size=(6, 16, 3)), tf.float32)

    def gradients(keep, save_memory):
        context = Context(training=True, batch_size=6, save_memory=save_memory)
        raw = point_net(context, points, rpn_config(*TINY, f"model.dropout_keep={keep}").model)
        return tf.concat(
            [tf.reshape(g, [-1]) for g in tf.gradients(raw**2, tf.trainable_variables())], 0
        )

    fetches = [gradients(0.7, False), gradients(0.7, True), gradients(1, False)]
    session.run(tf.global_variables_initializer())
    stored, recomputed, undropped = session.run(fetches)
    np.testing.assert_allclose(recomputed, stored, atol=1e-4)
    assert np.abs(undropped - stored).max() > 0.1


def test_losses_by_hand(session):
    batch = rows([1, 0], [[0.1, -0.5, 0], [0.9, 0.9, 0.9]])
    losses = session.run(proposal_losses(tf.zeros([2, 4]), batch, REACHES))
    wanted = {"objectness": 10 * np.log(2), "loc_x": 0.045 / 2, "loc_y": (0.5 - 1 / 18) / 2}
    assert losses == pytest.approx(wanted | {"loc_z": 0})


def test_a_confidently_wrong_answer_keeps_its_gradient(session):
    raw = tf.constant([[-60.0, 0, 0, 0], [60, 0, 0, 0]])
    loss = proposal_losses(raw, rows([1, 0], np.zeros((2, 3))), REACHES)["objectness"]
    value, (gradient,) = session.run([loss, tf.gradients(loss, raw)])
    assert value == pytest.approx(600)
    np.testing.assert_allclose(gradient[:, 0], [-5, 5])


def test_overlap_agrees_with_counting_points(session):
    rng = np.random.default_rng(0)
    shift, size, yaw = (
        rng.normal(0, 0.6, (12, 3)),
        rng.uniform(1, 4, (12, 3)),
        rng.uniform(-3, 3, 12),
    )
    overlap = session.run(shifted_overlap(*map(tf.constant, (shift, size, yaw))))
    for index in range(12):
        local = rng.uniform(-0.5, 0.5, (40_000, 3)) * size[index]
        heading = np.exp(1j * yaw[index])
        moved = ((local[:, 0] + 1j * local[:, 1]) * heading + complex(*shift[index, :2])) / heading
        moved = np.stack([moved.real, moved.imag, local[:, 2] + shift[index, 2]], axis=1)
        share = (np.abs(moved) < size[index] / 2).all(axis=1).mean()
        assert overlap[index] == pytest.approx(share / (2 - share), abs=0.01)


def test_overlap_mode_changes_the_score_target_alone(session):
    raw = tf.zeros([1, 4])
    batch = rows([1], [[2 / 3, 0, 0]])  # a 4 m box 1 m off: IoU = 3 / 5
    plain, overlap = (proposal_losses(raw, batch, REACHES, cutoff) for cutoff in (None, 0.8))
    (gradient,) = session.run(tf.gradients(overlap["objectness"], raw))
    np.testing.assert_allclose(gradient, [[10 * (0.5 - 0.6 / 0.8), 0, 0, 0]], rtol=1e-5)
    assert session.run(overlap["loc_x"]) == session.run(plain["loc_x"])


def test_the_tower_follows_the_overlap_setting(session):
    batch = rows([1, 1], [[1, 1, 1]] * 2) | {"points": tf.zeros([2, 16, 3])}
    stages = [Rpn(rpn_config(*TINY, f"loss.overlap={on}")) for on in (False, True)]
    losses = [stage.tower(batch, Context()).losses["objectness"] for stage in stages]
    session.run(tf.global_variables_initializer())
    biases = tf.trainable_variables()[-1]
    assign(session, {"biases": biases}, {"biases": np.array([2, 0, 0, 0])})
    shared = 2.5 * 0.5 * 0.5
    target = shared / (16 - shared) / 0.73
    wanted = [10 * (np.logaddexp(0, 2) - 2 * score) for score in (1, target)]
    np.testing.assert_allclose(session.run(losses), wanted, rtol=1e-5)


def test_schedules_tell_apart_steps_that_float32_cannot(session):
    steps = tf.constant([2**24, 2**24 + 1], tf.int64)
    np.testing.assert_allclose(session.run(norm_decay(steps, 2**24 + 1)), [0.5, 0.75])


@pytest.mark.parametrize(
    ("settings", "period"),
    [
        ((), 25_000),
        (("devices.towers=4",), 6_250),
        (("devices.towers=4", "train.batch_size=512"), 25_000),
        (("train.accumulate=2",), 12_500),
        (("optimizer.schedule.every=10",), 10),
    ],
)
def test_the_rate_period_counts_every_region_of_an_update(session, settings, period):
    rate = Rpn(rpn_config(*settings)).learning_rate(tf.constant([period - 1, period], tf.int64))
    np.testing.assert_allclose(session.run(rate), [0.005, 0.004], rtol=1e-6)
