"""Pose algebra, range images, the losses' range, and the synthetic drives' own consistency."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.stages.odometry.composition import compose
from graphkit.stages.odometry.ekf import Belief
from graphkit.stages.odometry.encoder import _leaky_relu
from graphkit.stages.odometry.losses import measurement_loss, motion_loss
from graphkit.stages.odometry.options import ModelOptions
from graphkit.stages.odometry.oxts import move_imu
from graphkit.stages.odometry.poses import (
    GRAVITY,
    chain,
    from_motions,
    steps_between,
    to_motions,
    to_pose_vectors,
)
from graphkit.stages.odometry.range_image import cell_directions, range_image
from graphkit.stages.odometry.synthetic import SyntheticDrive
from support.odometry import compute, random_poses


@pytest.mark.parametrize("seed", range(3))
def test_true_motions_rebuild_any_trajectory(seed):
    poses = random_poses(np.random.default_rng(seed), 6)
    motions, vectors = to_motions(steps_between(poses)), to_pose_vectors(poses)
    np.testing.assert_allclose(poses[0] @ chain(from_motions(motions)), poses, atol=1e-9)

    start, steps = np.float32(vectors[:1]), np.float32(motions[:, None])
    composed = compute(lambda: compose(tf.constant(start), tf.constant(steps)))[:, 0]
    composed[:, 3:] *= np.sign(composed[:, 3:4])
    np.testing.assert_allclose(composed, vectors[1:], atol=1e-5)


def test_the_motion_loss_keeps_small_variances_small():
    def build():
        variance = tf.constant(1e-5)
        belief = Belief(tf.zeros([1, 1, 6]), variance * tf.eye(6, batch_shape=[1, 1]))
        loss = motion_loss(belief, tf.zeros([1, 1, 6]), 50)
        return loss, tf.gradients(loss, variance)[0]

    np.testing.assert_allclose(compute(build), [6 * np.log(2e-5), 6 / 2e-5], rtol=1e-4)


def test_the_measurement_loss_pulls_by_errors_over_deviations():
    deviations = np.float32([0.5, 0.01, 0.01, 0.002, 0.002, 0.002])

    def build():
        mean = tf.constant(3 * deviations[None, None])
        belief = Belief(mean, tf.constant(np.diag(deviations**2)[None, None]))
        loss = measurement_loss(belief, tf.zeros_like(mean))
        return loss, tf.gradients(loss, mean)[0]

    loss, gradient = compute(build)
    assert loss == pytest.approx(6 * 9 + 2 * np.log(deviations).sum(), abs=1e-3)
    np.testing.assert_allclose(gradient[0, 0], [6, 6, 6, 60, 60, 60], rtol=1e-5)


def test_the_leaky_activation_and_its_gradient():
    def build():
        x = tf.constant([-5.0, 3.0])
        y = _leaky_relu(x)
        return y, tf.gradients(y, x, tf.constant([10.0, 7.0]))[0]

    np.testing.assert_allclose(compute(build), [[-1, 3], [2, 7]])


def test_every_cell_is_reached_by_its_own_direction():
    ranges = np.random.default_rng(0).uniform(2, 50, 8 * 32)
    points = np.column_stack([cell_directions((8, 32)) * ranges[:, None], ranges / 50])
    expected = np.column_stack([ranges, ranges / 50 - 0.5]).reshape(8, 32, 2)
    np.testing.assert_allclose(range_image(points, (8, 32)), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("x", "y", "column"), [(5, -0.01, 4), (0.01, 5, 2), (-5, 0.0, 0), (-5, 0.01, 0), (-5, -0.01, 7)]
)
def test_columns_run_from_behind_over_the_left_to_behind(x, y, column):
    image = range_image(np.array([[x, y, 0, 0.5], [1, 0, 5, 0.5]]), (29, 8))
    assert np.argwhere(image[..., 0]).tolist() == [[3, column]]


def test_row_fill_interpolates_and_holds_the_ends():
    points = np.column_stack([cell_directions((2, 6))[[1, 4]] * [[4], [10]], [0.5, 0.8]])
    image = range_image(points, (2, 6), fill_rows=True)
    np.testing.assert_allclose(image[..., 0], [[4, 4, 6, 8, 10, 10], [10] * 6], atol=1e-5)
    np.testing.assert_allclose(image[..., 1], [[0, 0, 0.1, 0.2, 0.3, 0.3], [-0.5] * 6], atol=1e-6)


def test_the_lever_arm_runs_from_the_imu_to_the_body():
    # The IMU spins on the spot. The body is 2 m along its x axis, which is the body's y axis.
    imu_to_body = np.array([[0, -1, 0, 0], [1, 0, 0, -2], [0, 0, 1, 0], [0, 0, 0, 1.0]])
    moved = move_imu(np.array([[0, 0, 3.0]]), np.array([[0, 0, GRAVITY]]), imu_to_body)
    np.testing.assert_allclose(moved, [[0, 0, 3, 0, -18, GRAVITY]])


def test_the_synthetic_imu_is_that_of_the_poses():
    drive = SyntheticDrive(ModelOptions(), 321, 0, False)
    rates, forces, dt = np.split(drive.imu, [3, 6], axis=1)
    turns = to_motions(steps_between(drive.poses))[:, :2:-1] / dt
    assert np.std(turns - rates) < 0.004 < 0.1 * np.std(turns[:, 2])

    velocities = np.diff(drive.poses[:, :3, 3], axis=0) / dt
    in_world = np.diff(velocities, axis=0) / ((dt[1:] + dt[:-1]) / 2) + [0, 0, GRAVITY]
    expected = np.einsum("nji,nj->ni", drive.poses[1:-1, :3, :3], in_world)
    assert np.abs(expected - (forces[1:] + forces[:-1]) / 2).mean() < 0.12
    assert expected[:, :2].std(axis=0).min() > 0.5
