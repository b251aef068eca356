import numpy as np
import pytest
import tensorflow as tf
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

from graphkit.stages.deepv2d.geometry import se3


def hat(twist):
    x, y, z, a, b, c = twist
    return np.array([[0, -c, b, x], [c, 0, -a, y], [-b, a, 0, z], [0, 0, 0, 0]], float)


def random_poses(seed, count=20):
    return np.float32([expm(hat(t)) for t in np.random.default_rng(seed).normal(size=(count, 6))])


@pytest.mark.parametrize("angle", [0, 1e-7, 1e-4, 1e-3, 1e-2, 0.3, 1.5])
def test_exp_is_the_matrix_exponential_at_every_scale(angle):
    twists = np.float32(np.random.default_rng(0).normal(size=(20, 6)) * ([1] * 3 + [angle] * 3))
    expected = [expm(hat(twist)) for twist in twists]
    np.testing.assert_allclose(se3.exp(tf.constant(twists)), expected, atol=3e-6)


def test_exp_is_differentiated_as_if_at_zero():
    rng = np.random.default_rng(1)
    twist, g = tf.constant(rng.normal(size=6), "float32"), np.float32(rng.normal(size=(4, 4)))
    with tf.GradientTape() as tape:
        tape.watch(twist)
        loss = tf.reduce_sum(se3.exp(twist) * g)
    expected = [*g[:3, 3], g[2, 1] - g[1, 2], g[0, 2] - g[2, 0], g[1, 0] - g[0, 1]]
    np.testing.assert_allclose(tape.gradient(loss, twist), expected, atol=1e-6)


def test_inverse_matches_numpy():
    poses = random_poses(2)
    np.testing.assert_allclose(se3.inverse(tf.constant(poses)), np.linalg.inv(poses), atol=2e-6)


def test_adjoint_moves_a_twist_across_a_pose():
    poses, twist = random_poses(3), np.random.default_rng(4).normal(size=6)
    for pose, adjoint in zip(poses, se3.adjoint(tf.constant(poses)).numpy(), strict=True):
        moved = expm(hat(adjoint @ twist)) @ pose
        np.testing.assert_allclose(moved, pose @ expm(hat(twist)), atol=1e-5)


def test_euler_angles_compose_x_then_y_then_z_and_stop_at_pi():
    vectors = np.float32(np.random.default_rng(5).normal(0, 2, (30, 6)))
    poses = se3.from_euler(tf.constant(vectors)).numpy()
    rotations = Rotation.from_euler("XYZ", vectors[:, 3:].clip(-np.pi, np.pi)).as_matrix()
    np.testing.assert_allclose(poses[:, :3, :3], rotations, atol=2e-6)
    np.testing.assert_array_equal(poses[:, :, 3], np.c_[vectors[:, :3], np.ones(30)])
