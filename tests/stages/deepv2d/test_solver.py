"""Gauss-Newton on exact matches, where the answer is known."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from scipy.spatial.transform import Rotation

from graphkit.stages.deepv2d.geometry import se3
from graphkit.stages.deepv2d.geometry.camera import Camera, project
from graphkit.stages.deepv2d.published.motion import lift_depth
from graphkit.stages.deepv2d.published.options import MotionOptions
from graphkit.stages.deepv2d.published.solver import (
    Matches,
    drop_large_gradients,
    edge_step,
    joint_step,
    solve,
)
from graphkit.stages.deepv2d.published.views import Views
from graphkit.tower.context import Context

RNG = np.random.default_rng(0)
DEPTHS = np.float32(RNG.uniform(1, 4, (1, 3, 12, 16)))
POSES = np.tile(np.eye(4, dtype="f"), (1, 3, 1, 1))
POSES[0, 1:, :3, :3] = Rotation.from_rotvec(RNG.normal(0, 0.1, (2, 3))).as_matrix()
POSES[0, 1:, :3, 3] = RNG.normal(0, 0.2, (2, 3))


def camera_of(focal):
    return Camera.from_intrinsics(tf.constant([[focal, focal, 7.5, 5.5]]))


def look(views, camera, poses):
    points = lift_depth(camera, views.per_edge(tf.constant(DEPTHS[:, views.anchors])))[0]
    return points, project(camera, views.relative(poses), points)


def exact_matches(views, weight=1.0):
    pixels = look(views, camera_of(15.0), tf.constant(POSES))[1].pixels
    return Matches(pixels, tf.fill(pixels.shape, weight))


@pytest.mark.parametrize("portable", [False, True])
def test_edge_steps_reach_the_true_poses(portable):
    views, camera, poses = Views.keyframe(3), camera_of(15.0), se3.identity(1, 3)
    for _ in range(5):
        seen = look(views, camera, poses)[1]
        options = MotionOptions(damping=1e-3)
        step, _ = edge_step(Context(portable=portable), options, camera, seen, exact_matches(views))
        poses = tf.concat([poses[:, :1], step @ poses[:, 1:]], 1)
    np.testing.assert_allclose(poses, POSES, atol=1e-4)


@pytest.mark.parametrize(
    "views", [Views.keyframe(3), Views.all_pairs(3)], ids=["keyframe", "global"]
)
@pytest.mark.parametrize("hold_keyframe", [True, False])
def test_joint_steps_reach_the_true_poses_and_focal_length(views, hold_keyframe):
    options, matches = MotionOptions(calibrated=False), exact_matches(views, 1000.0)
    camera, poses = camera_of(18.0), se3.identity(1, 3)
    for _ in range(8):
        points, seen = look(views, camera, poses)
        poses, camera, _ = joint_step(
            Context(), options, views, poses, camera, points, seen, matches, hold_keyframe
        )
    np.testing.assert_allclose(poses.numpy() @ np.linalg.inv(poses[0, 0]), POSES, atol=1e-3)
    np.testing.assert_allclose(camera.focal.numpy().ravel(), [15, 15], rtol=1e-3)
    assert np.array_equal(poses[0, 0], np.eye(4)) == hold_keyframe


@pytest.mark.parametrize("portable", [False, True])
def test_solutions_are_limited_and_a_broken_matrix_gives_no_step(portable):
    matrices = np.float32([[[2, 1], [1, 2]], [[0, 0], [0, 0]], [[np.nan, 0], [0, 1]]])
    vectors = np.float32([[[6.5], [4]]] * 3)
    found, failed = solve(Context(portable=portable), tf.constant(matrices), tf.constant(vectors))
    np.testing.assert_allclose(found, [[1, 0.5], [0, 0], [0, 0]], atol=1e-6)
    assert failed.numpy() == 2


def test_the_solves_gradient_matches_tensorflows_and_survives_a_failed_factorisation():
    root = np.float32(RNG.normal(size=(2, 4, 4)))
    matrices = root @ root.transpose(0, 2, 1) + np.float32([5, -50])[:, None, None] * np.eye(
        4, dtype="f"
    )
    with tf.Graph().as_default(), tf.Session() as session:
        inputs = [tf.constant(matrices), tf.constant(RNG.normal(size=(2, 4, 1)), "float32")]
        ours, stock = session.run(
            [
                tf.gradients(tf.sin(solution), inputs)
                for solution in (solve(Context(), *inputs)[0], tf.linalg.solve(*inputs))
            ]
        )
    for found, expected in zip(ours, stock, strict=True):
        np.testing.assert_allclose(found[0], expected[0], atol=1e-6)
        assert not found[1].any()


def test_large_gradients_are_dropped_not_clipped():
    with tf.Graph().as_default(), tf.Session() as session:
        x, dy = tf.zeros([4]), tf.constant([-9e-4, 2e-3, -2e-3, np.nan])
        found = session.run(tf.gradients(drop_large_gradients(x), x, dy)[0])
    np.testing.assert_allclose(found, [-9e-4, 0, 0, 0])
