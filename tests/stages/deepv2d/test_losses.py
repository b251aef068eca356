import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.stages.deepv2d.published.losses import depth_losses, motion_losses
from graphkit.stages.deepv2d.published.motion import Iterate
from graphkit.stages.deepv2d.published.options import LossOptions
from graphkit.stages.deepv2d.published.towers import input_probability, renorm_limits


def sideways(distance):
    pose = np.eye(4, dtype="f")[None, None].copy()
    pose[..., 0, 3] = distance
    return tf.constant(pose)


def motion(options, estimated_focal=40.0):
    """A wall 2 m away and a camera that moves 0.4 m: 2 pixels, at a focal length of 40 / 4."""
    maps = tf.zeros([1, 1, 2, 16])
    grid = np.indices((4, 4), "f")[::-1].reshape(1, 1, 2, 16)
    estimated = tf.constant([[estimated_focal, estimated_focal, 8, 8]])
    iterate = Iterate(None, sideways(0.2), estimated, maps, maps, tf.constant(grid), maps + 3, 0)
    depth, given = tf.fill([1, 1, 4, 4], 2.0), tf.constant([[40.0, 40, 8, 8]])
    losses = motion_losses(options, sideways(0), [iterate], sideways(0.4), depth, given)
    return {name: float(value) for name, value in losses.items()}


def test_motion_terms_by_hand_on_a_map_of_fewer_than_2048_pixels():
    expected = {"pose": (2 + 1) / 2, "residual": 0.045, "confidence": 0.01 * np.log(2), "flow": 3}
    assert motion(LossOptions(flow_weight=3)) == pytest.approx(expected, rel=1e-4)


def test_the_estimated_focal_length_counts_only_when_asked_for():
    # Twice the focal length makes up for half the motion.
    assert motion(LossOptions(), 80.0)["pose"] == pytest.approx(1.5, rel=1e-4)
    assert motion(LossOptions(estimated_intrinsics=True), 80.0)["pose"] == pytest.approx(
        1, rel=1e-4
    )


def test_depth_terms_by_hand():
    truth = tf.constant([[[1.0, 2], [0, 3]]])
    heads = [tf.ones([1, 2, 2]), tf.constant([[[1.0, 2], [7, 6]]])]
    losses = depth_losses(LossOptions(depth_weight=2, smoothness_weight=0.1), heads, truth)
    assert float(losses["depth"]) == pytest.approx(2 * (0.5 * 1 + 1))
    assert float(losses["smoothness"]) == pytest.approx(2 * 0.1 * (1 / 2 + 6 / 2))


@pytest.mark.parametrize(
    ("step", "chance", "rmax", "dmax"),
    [(0, 1, 1, 0), (2500, 1, 1.5, 0.8), (48_000, 2 * 0.02**0.5, 5, 8), (96_000, 0.04, 5, 8)],
)
def test_schedules(step, chance, rmax, dmax):
    step = tf.constant(step, tf.int64)
    limits = renorm_limits(step, 5000)
    found = [float(x) for x in (input_probability(step, 120_000), limits.scale, limits.shift)]
    assert found == pytest.approx([chance, rmax, dmax], rel=1e-5)
