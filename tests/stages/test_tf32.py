"""Geometry, solvers and the filter under a GPU's rounding of float32 products, emulated."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from scipy.spatial.transform import Rotation

from graphkit import Context, Settings
from graphkit.geometry.products import keep_to_float32, matmul
from graphkit.graph.build import build_graph
from graphkit.stage.settings import make_stage
from graphkit.stages.deepv2d.geometry import se3
from graphkit.stages.deepv2d.geometry.camera import Camera, project
from graphkit.stages.deepv2d.published.motion import lift_depth
from graphkit.stages.deepv2d.published.options import MotionOptions
from graphkit.stages.deepv2d.published.solver import Matches, joint_step
from graphkit.stages.deepv2d.published.views import Views
from graphkit.stages.odometry import ekf
from graphkit.stages.odometry.network import measurement
from support.gpus import float32_products, tf32_session
from support.stages import OVERRIDES


@pytest.mark.parametrize("seed", range(3))
def test_a_product_and_its_gradient_keep_their_digits(seed):
    a, b, dy = np.random.default_rng(seed).normal(size=(3, 2, 5, 5)).astype("f")
    with tf.Graph().as_default():
        left = tf.constant(a)
        products = [multiply(left, b, transpose_b=True) for multiply in (matmul, tf.matmul)]
        ends = [[y, tf.gradients(y, left, dy)[0]] for y in products]
        with tf32_session(ends) as session:
            ours, stock = session.run(ends)
    expected = np.array([np.float64(a) @ b.swapaxes(1, 2), np.float64(dy) @ b])
    assert np.abs(ours - expected).max() < 1e-6 < 1e-4 < np.abs(stock - expected).max()


def solve_globally(exact):
    """Failed solves and the worst pose entry's error, for four frames of 120x160 at 480 pixels."""
    rng, views = np.random.default_rng(0), Views.all_pairs(4)
    truth = np.tile(np.eye(4, dtype="f"), (1, 4, 1, 1))
    truth[0, 1:, :3, :3] = Rotation.from_rotvec(rng.normal(0, 0.03, (3, 3))).as_matrix()
    truth[0, 1:, :3, 3] = rng.normal(0, 0.1, (3, 3))
    with tf.Graph().as_default() as graph:
        if not exact:
            keep_to_float32(graph)
        camera = Camera.from_intrinsics(tf.constant([[130.0, 130, 80, 60]]))
        depth = tf.constant(rng.uniform(1, 4, (1, 4, 120, 160)), tf.float32)
        points = lift_depth(camera, views.per_edge(depth))[0]
        pixels = project(camera, views.relative(tf.constant(truth)), points).pixels
        matches, poses, failed = Matches(pixels, tf.ones_like(pixels)), se3.identity(1, 4), 0
        for _ in range(5):
            seen = project(camera, views.relative(poses), points)
            poses, _, newly = joint_step(
                Context(), MotionOptions(), views, poses, camera, points, seen, matches, False
            )
            failed += newly
        with tf32_session(poses, failed) as session:
            poses, failed = session.run([poses, failed])
    return failed, np.abs(poses @ np.linalg.inv(poses[0, 0]) - truth).max()


def test_the_joint_solver_finds_the_poses_where_float32_products_fail():
    failed, error = solve_globally(exact=True)
    assert failed == 0 and error < 1e-5
    failed, error = solve_globally(exact=False)
    assert failed > 0 or error > 1e-4


def test_the_filter_is_untouched_and_its_covariance_stays_positive():
    rng = np.random.default_rng(0)
    imu = np.float32(rng.normal([0, 0, 0, 0, 0, 9.8], 0.1, (12, 1, 6)))
    motions = np.float32(rng.normal([1, 0, 0, 0, 0, 0], 0.01, (12, 1, 6)))
    with tf.Graph().as_default():
        start = ekf.Belief(tf.zeros([1, 17]), tf.constant(ekf.COLD_COVARIANCE[None]))
        seen = measurement(tf.constant(motions), tf.fill(motions.shape, 1e-3))
        given = start, seen, tf.constant(imu), tf.fill([12, 1], 0.1), tf.fill([12], 1e-6)
        ends = [ekf.run_filter(*given, portable) for portable in (False, True)]
        with tf.Session() as session:
            plain = session.run(ends[0])
        with tf32_session(ends) as session:
            ours, rounded = session.run(ends)
    np.testing.assert_array_equal(ours.covariance, plain.covariance)
    assert np.linalg.eigvalsh(np.float64(ours.covariance)).min() > 0
    assert not np.abs(rounded.mean - plain.mean).max() < 1e-4


@pytest.mark.parametrize(
    ("stage", "settings", "layers"),
    [
        ("stage2", ["model.motion.calibrated=false"], ()),
        ("odometry", ["model.filter=true", "model.initializer=true"], ("rnn_layer", "/fc")),
    ],
)
def test_on_a_gpu_only_a_networks_layers_multiply_in_float32(stage, settings, layers):
    overrides = [*OVERRIDES[stage], *settings, "devices.gpus=1"]
    graph = build_graph(make_stage(Settings(overrides=overrides).resolve(stage)))
    names = [op.name for op in float32_products(graph.update.gradient_norm)]
    assert [name for name in names if not any(layer in name for layer in layers)] == []
    assert bool(names) == bool(layers)
